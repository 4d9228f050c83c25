"""Spells Python values as a pipeline does."""

import json
import os
from collections.abc import Mapping
from typing import Any


def spell(value: Any) -> str:
    """One value. Text stays text: a `$` in it starts no variable."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_quote(str(key))} = {spell(item)}" for key, item in _set_in(value)) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(spell, value)) + "]"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, str | os.PathLike):
        return _quote(os.fspath(value).replace("$", "$$"))
    raise TypeError(f"a pipeline holds text, numbers, flags, lists and dictionaries, and not {value!r}")


def table(header: str, options: Mapping[str, Any]) -> str:
    """One entry of a list of tables, such as `[[stage]]`."""
    return f"[[{header}]]\n" + "".join(f"{key} = {spell(value)}\n" for key, value in _set_in(options)) + "\n"


def _set_in(options: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    return [(key, value) for key, value in options.items() if value is not None]


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
