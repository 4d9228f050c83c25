"""Remembers all that a run, or a change of mode, can alter in a model."""

from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from torchkiln._stand_ins import pool_of

_SAMPLED = 1 << 12


class Snapshot:
    def __init__(self, model: nn.Module, earlier: "Snapshot | None" = None) -> None:
        """Shares its copies with `earlier`, where a tensor has not changed since."""
        self._modes = [(layer, layer.training) for layer in model.modules()]  # A scripted layer hides its own.
        self._containers: list[tuple[Any, list[Any]]] = []
        self._tensors: dict[int, _Saved] = {}
        for value in reachable(model):
            if not isinstance(value, Tensor):
                self._containers.append((value, _entries_of(value)))
            elif earlier and (saved := earlier._tensors.get(id(value))) and not saved.has_changed():
                self._tensors[id(value)] = saved
            else:
                self._tensors[id(value)] = _Saved(value)

    def tensors(self) -> list[Tensor]:
        return [saved.tensor for saved in self._tensors.values()]

    def values_of(self, tensor: Tensor) -> Tensor:
        """As they were, if it was there."""
        return self._tensors[id(tensor)].values if id(tensor) in self._tensors else tensor.detach()

    def restore(self) -> None:
        self.restore_attributes()
        self.restore_tensors(is_thorough=True)

    def restore_attributes(self) -> None:
        for container, entries in self._containers:
            if [*map(id, _flat(container, _entries_of(container)))] != [*map(id, _flat(container, entries))]:
                container.clear()
                container.update(entries) if isinstance(container, dict | set) else container.extend(entries)
        for layer, was_training in self._modes:
            if layer.training != was_training:
                layer.training = was_training

    def restore_tensors(self, *, is_thorough: bool) -> None:
        """Unless it is thorough, it takes a large tensor for unchanged if its version and a sample are."""
        for saved in self._tensors.values():
            saved.restore(is_thorough=is_thorough)


class _Saved:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self._data, self._requires_grad = tensor, tensor.data, tensor.requires_grad
        self._pool = pool_of(tensor)
        self.values = tensor.detach() if self._pool else tensor.detach().to("cpu", copy=True)
        self._version = self._present_version()

    def has_changed(self) -> bool:
        return not self.tensor.is_set_to(self._data) or not (self._pool or _is_same(self._data, self.values))

    def restore(self, *, is_thorough: bool) -> None:
        # All goes through `data`, so that a pending backward pass sees no change.
        if not self.tensor.is_set_to(self._data):
            self.tensor.data = self._data
        if self.tensor.requires_grad != self._requires_grad and self.tensor.is_leaf:
            self.tensor.requires_grad_(self._requires_grad)
        if self._pool:
            return self._pool.fill(0)
        present, values = self._data, self.values
        if not is_thorough and self._version == self._present_version() and present.is_contiguous():
            step = present.numel() // _SAMPLED | 1
            present, values = present.view(-1)[::step], values.view(-1)[::step]
        if not _is_same(present, values):
            self._data.copy_(self.values)
        self._version = self._present_version()

    def _present_version(self) -> int:
        return 0 if self.tensor.is_inference() else int(self.tensor._version)


def _is_same(present: Tensor, values: Tensor) -> bool:
    present = present.cpu()
    return bool(values.equal(present) or (values.is_floating_point() and values.allclose(present, 0, 0, True)))


def reachable(model: nn.Module) -> Iterator[Any]:
    """Its tensors and mutable containers, and those of the helper objects that its own packages define."""
    packages = {type(layer).__module__.partition(".")[0] for layer in model.modules()} - {"torch"}
    pending: list[Any] = [*model.parameters(), *model.buffers(), *map(vars, model.modules())]
    seen: dict[int, Any] = {}
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, Tensor):
            if value.layout == torch.strided and not (value.is_meta or value.is_nested):
                yield value
        elif isinstance(value, dict | list | set | deque):
            yield value
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, tuple):
            pending += value
        elif isinstance(value, SimpleNamespace | Namespace) or type(value).__module__.partition(".")[0] in packages:
            pending.append(getattr(value, "__dict__", None))


def _entries_of(container: Any) -> list[Any]:
    return list(container.items() if isinstance(container, dict) else container)


def _flat(container: Any, entries: list[Any]) -> list[Any]:
    return [part for entry in entries for part in entry] if isinstance(container, dict) else entries
