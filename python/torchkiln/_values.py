"""Walks the nested values that models take and give."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from enum import Enum
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn


def _members_of(value: Any, owners: tuple[Any, ...] = ()) -> dict[Any, Any] | None:
    """The items of a container, or those fields of an object that hold tensors. None for anything else."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    # A field that leads back to an owner has nothing of its own.
    outer = {id(owner) for owner in (*owners, value)}
    return {key: item for key, item in _fields_of(value).items() if _holds_tensors(item, set(outer))} or None


def leaves(value: Any, name: str = "", owners: tuple[Any, ...] = ()) -> dict[str, Any]:
    """Everything but None, by its dotted name, as `batch.ids` or `pair.0`."""
    if (members := _members_of(value, owners)) is not None:
        named = (leaves(member, _dotted(name, key), (*owners, value)) for key, member in members.items())
        return {key: leaf for found in named for key, leaf in found.items()}
    return {} if value is None else {name: value}


def tensors(value: Any) -> dict[str, Tensor]:
    return {name: leaf for name, leaf in leaves(value).items() if isinstance(leaf, Tensor)}


def map_tensors(
    value: Any, function: Callable[[str, Tensor], Tensor], name: str = "", owners: tuple[Any, ...] = ()
) -> Any:
    if (members := _members_of(value, owners)) is None:
        return function(name, value) if isinstance(value, Tensor) else value
    mapped = {key: map_tensors(each, function, _dotted(name, key), (*owners, value)) for key, each in members.items()}
    if isinstance(value, list | tuple):
        return type(value)(*mapped.values()) if hasattr(value, "_fields") else type(value)(mapped.values())
    is_field = not all(isinstance(owner, Mapping | list | tuple) for owner in owners)
    if isinstance(value, Mapping) and not (is_field and isinstance(value, MutableMapping)):
        return mapped
    other = copy.copy(value)
    for key, member in mapped.items():
        if isinstance(other, MutableMapping):
            other[key] = member
        else:
            object.__setattr__(other, key, member)  # It may be frozen.
    return other


def only_tensors(value: Any, owners: tuple[Any, ...] = ()) -> Any:
    """An input as a capture takes it. An object, such as a dataclass, becomes a dictionary of its tensors."""
    if (members := _members_of(value, owners)) is None:
        return value
    inner = {key: only_tensors(member, (*owners, value)) for key, member in members.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(inner.values())
    return {key: member for key, member in inner.items() if tensors(member)}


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


def _holds_tensors(value: Any, seen: set[int]) -> bool:
    if isinstance(value, Tensor) or id(value) in seen:
        return isinstance(value, Tensor)
    seen.add(id(value))
    members = value if isinstance(value, Mapping | list | tuple) else _fields_of(value)
    return any(_holds_tensors(each, seen) for each in (members.values() if isinstance(members, Mapping) else members))


def _fields_of(value: Any) -> dict[str, Any]:
    if isinstance(value, Tensor | nn.Module | Enum | FunctionType | MethodType | ModuleType | type):
        return {}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()) if name[:2] != "__"]
    return {name: getattr(value, name) for name in slots if hasattr(value, name)} | getattr(value, "__dict__", {})


def _dotted(name: str, key: Any) -> str:
    return f"{name}.{key}" if name else str(key)
