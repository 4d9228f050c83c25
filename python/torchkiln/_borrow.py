"""Lends the user's model to a capture, and gives it back as it was."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


class Loan:
    """The model itself, since a copy fails on pruned weights and leaves closures pointing at the original."""

    def __init__(self, model: nn.Module, *, training: bool) -> None:
        self.model, self.training = model, training
        self._layers = [(layer, dict(vars(layer)), layer.training) for layer in model.modules()]
        # Weights, children, hooks and most caches are in dictionaries.
        tables = [value for _, own, _ in self._layers for value in own.values() if isinstance(value, dict)]
        self._tables = [(table, dict(table)) for table in tables]
        self._values = [(each, each.detach().to("cpu", copy=True)) for each in (*model.parameters(), *model.buffers())]
        self.device = self._values[0][0].device if self._values else torch.device("cpu")

    def rewind(self) -> None:
        """Readies the model for a run, each time from the same state and seed."""
        self.restore()
        _strip(self.model)
        # Going through train mode makes a layer drop what it has cached from its weights.
        self.model.train(True)
        self.model.train(self.training)
        torch.manual_seed(0)

    def restore(self) -> None:
        for layer, attributes, was_training in self._layers:
            vars(layer).clear()
            vars(layer).update(attributes)
            layer.training = was_training  # A scripted layer keeps this outside its attributes.
        for table, entries in self._tables:
            if [*map(id, table.values())] != [*map(id, entries.values())]:
                table.clear()
                table.update(entries)
        for tensor, value in self._values:
            if tensor.layout == torch.strided and not value.equal(tensor.cpu()):
                tensor.data.copy_(value)  # Through `data`, so that a pending backward pass sees no change.


def unwrapped(model: nn.Module) -> nn.Module:
    """The model inside any DataParallel, DistributedDataParallel and `torch.compile` wrappers."""
    if "_orig_mod" in model._modules:
        return unwrapped(model._orig_mod)
    return (
        unwrapped(model.module) if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel) else model
    )


@contextmanager
def borrowed(model: nn.Module, *, training: bool) -> Iterator[Loan]:
    with torch.inference_mode(False), torch.no_grad(), torch.compiler.set_stance("force_eager"):
        loan = Loan(unwrapped(model), training=training)
        devices = [loan.device] if loan.device.type == "cuda" else []
        with torch.random.fork_rng(devices), torch.autocast(loan.device.type, enabled=False):
            try:
                loan.rewind()
                yield loan
            finally:
                loan.restore()


def _strip(layer: nn.Module) -> None:
    """Takes off what only training needs: inner wrappers, compiled calls, and accelerate's mixed precision."""
    vars(layer).pop("_compiled_call_impl", None)
    if "_original_forward" in vars(layer):
        vars(layer).pop("forward", None)
    for name, child in list(layer._modules.items()):
        if child is not None:
            if unwrapped(child) is not child:
                layer._modules[name] = unwrapped(child)
            _strip(unwrapped(child))
