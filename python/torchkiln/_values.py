"""Walks the nested values that models take and give."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor


def leaves(value: Any, name: str = "") -> dict[str, Any]:
    """Everything but None, by its dotted name, as `batch.ids` or `pair.0`."""
    if isinstance(value, Mapping | list | tuple):
        members = value.items() if isinstance(value, Mapping) else enumerate(value)
        named = (leaves(member, f"{name}.{key}" if name else str(key)) for key, member in members)
        return {key: leaf for found in named for key, leaf in found.items()}
    return {} if value is None else {name: value}


def tensors(value: Any) -> dict[str, Tensor]:
    return {name: leaf for name, leaf in leaves(value).items() if isinstance(leaf, Tensor)}


def map_tensors(value: Any, function: Callable[[str, Tensor], Tensor], name: str = "") -> Any:
    def member(key: Any, item: Any) -> Any:
        return map_tensors(item, function, f"{name}.{key}" if name else str(key))

    if isinstance(value, Mapping):
        return {key: member(key, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [member(index, item) for index, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return function(name, value) if isinstance(value, Tensor) else value


def plain(output: Any) -> Any:
    """An output as dictionaries and tuples, which every kind of capture can return. Absent members are left out."""
    if dataclasses.is_dataclass(output) and not isinstance(output, Mapping):
        output = {field.name: getattr(output, field.name) for field in dataclasses.fields(output)}
    if isinstance(output, Mapping):
        return {key: plain(item) for key, item in output.items() if item is not None}
    if isinstance(output, list | tuple):
        items = [plain(item) for item in output if item is not None]
        return items if isinstance(output, list) else tuple(items)
    return output
