"""Walks the nested values that models take and give."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from enum import Enum
from types import ModuleType
from typing import Any

from torch import Tensor


def members_of(value: Any) -> dict[Any, Any] | None:
    """The items of a container, or the fields of an object that holds tensors. None for anything else."""
    return _members_of(value, frozenset())


def leaves(value: Any, name: str = "") -> dict[str, Any]:
    """Everything but None, by its dotted name, as `batch.ids` or `pair.0`."""
    if (members := members_of(value)) is not None:
        named = (leaves(member, _dotted(name, key)) for key, member in members.items())
        return {key: leaf for found in named for key, leaf in found.items()}
    return {} if value is None else {name: value}


def tensors(value: Any) -> dict[str, Tensor]:
    return {name: leaf for name, leaf in leaves(value).items() if isinstance(leaf, Tensor)}


def map_tensors(value: Any, function: Callable[[str, Tensor], Tensor], name: str = "") -> Any:
    if (members := members_of(value)) is None:
        return function(name, value) if isinstance(value, Tensor) else value
    mapped = {key: map_tensors(member, function, _dotted(name, key)) for key, member in members.items()}
    if isinstance(value, Mapping):
        return mapped
    if isinstance(value, list | tuple):
        return type(value)(*mapped.values()) if hasattr(value, "_fields") else type(value)(mapped.values())
    other = copy.copy(value)
    for key, member in mapped.items():
        object.__setattr__(other, key, member)  # It may be frozen.
    return other


def plain(output: Any) -> Any:
    """An output as dictionaries and tuples, which every kind of capture can return. Absent members are left out."""
    if dataclasses.is_dataclass(output) and not isinstance(output, Mapping):
        output = _fields_of(output)
    if isinstance(output, Mapping):
        return {key: plain(item) for key, item in output.items() if item is not None}
    if isinstance(output, list | tuple):
        items = [plain(item) for item in output if item is not None]
        return items if isinstance(output, list) else tuple(items)
    return output


def _members_of(value: Any, owners: frozenset[int]) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, Tensor | Enum | ModuleType | type) or (callable(value) and not hasattr(value, "__len__")):
        return None
    fields = _fields_of(value)
    # A field that leads back to its owner has no name of its own.
    held = {key: item for key, item in fields.items() if _holds_tensors(item, owners | {id(value)})}
    return held or None


def _holds_tensors(value: Any, owners: frozenset[int]) -> bool:
    if isinstance(value, Tensor):
        return True
    members = None if id(value) in owners else _members_of(value, owners)
    return any(_holds_tensors(member, owners | {id(value)}) for member in (members or {}).values())


def _fields_of(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    return {name: getattr(value, name) for name in slots if hasattr(value, name)} | getattr(value, "__dict__", {})


def _dotted(name: str, key: Any) -> str:
    return f"{name}.{key}" if name else str(key)
