"""The tensors that a model keeps outside its checkpoint. A capture would take them for constants."""

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from torchkiln._borrow import EagerModel


@dataclass
class Attribute:
    """A plain attribute, or a buffer that is not persistent, with floats in it."""

    layer_name: str
    layer: nn.Module
    table: MutableMapping[str, Any]
    key: str

    @property
    def name(self) -> str:
        return f"{self.layer_name}.{self.key}".removeprefix(".")

    def floats(self) -> list[Tensor]:
        return list(_floats_in(self.table.get(self.key)))


def unsaved_attributes(model: nn.Module) -> list[Attribute]:
    found = []
    for name, layer in model.named_modules():
        own = [key for key in vars(layer) if key not in ("_parameters", "_buffers")]
        found += [Attribute(name, layer, vars(layer), key) for key in own]
        found += [Attribute(name, layer, layer._buffers, key) for key in layer._non_persistent_buffers_set]
    return [attribute for attribute in found if isinstance(attribute.table, dict) and attribute.floats()]


def are_equal(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    return len(first) == len(second) and all(
        a.device == b.device and a.equal(b) for a, b in zip(first, second, strict=True)
    )


def empty_caches(eager: EagerModel, runs: Sequence[Callable[[], Any]]) -> bool:
    """Empties what an earlier run has cached, so that the capture computes it, from the weights of any checkpoint.

    A cache is an attribute that a run leaves alone, but fills with the same values when it is empty. Returns whether
    there was one.
    """
    groups: dict[tuple[type, str], list[Attribute]] = {}
    for attribute in unsaved_attributes(eager.model):
        groups.setdefault((type(attribute.layer), attribute.key), []).append(attribute)
    before = eager.as_captured
    for group in groups.values():
        empty = next((way for way in (_clear, _delete) if _is_refilled(eager, runs, group, way)), None)
        if empty and not _is_refilled(eager, runs, group, lambda _: None):
            eager.rewind()
            for attribute in group:
                empty(attribute)
            eager.settle()
    eager.rewind()
    return eager.as_captured is not before


def _is_refilled(
    eager: EagerModel, runs: Sequence[Callable[[], Any]], group: Sequence[Attribute], empty: Callable[[Attribute], None]
) -> bool:
    eager.rewind()
    before = [tensor for attribute in group for tensor in attribute.floats()]
    with suppress(Exception):
        for attribute in group:
            empty(attribute)
        for run in runs:
            run()
        # A dictionary may have had entries for other inputs too.
        after = [tensor for attribute in group for tensor in attribute.floats()]
        is_new = all(tensor is not old for tensor in after for old in before)
        return bool(after) and is_new and all(any(are_equal([tensor], [old]) for old in before) for tensor in after)
    return False


def _clear(attribute: Attribute) -> None:
    attribute.table[attribute.key] = {} if type(attribute.table[attribute.key]) is dict else None


def _delete(attribute: Attribute) -> None:
    del attribute.table[attribute.key]


def _floats_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        if (value.is_floating_point() or value.is_complex()) and not isinstance(value, nn.Parameter):
            yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _floats_in(item)
