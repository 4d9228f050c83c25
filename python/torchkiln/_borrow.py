"""Lends the user's model to a capture, and gives it back as it was."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from torchkiln._calls import Call
from torchkiln._snapshot import Snapshot
from torchkiln._values import map_tensors, plain


class EagerModel:
    """The model itself, since a copy fails on pruned weights and leaves closures pointing at the original."""

    def __init__(self, model: nn.Module, *, training: bool) -> None:
        self.model, self.training = model, training
        self.as_given = self.as_trained = self.as_captured = Snapshot(model)
        weights = [*model.parameters(), *model.buffers()]
        self.device = weights[0].device if weights else torch.device("cpu")

    def prepare(self) -> None:
        _strip(self.model)
        # Going through train mode makes a layer drop what it has cached from its weights.
        self.model.train(True)
        self.as_trained = Snapshot(self.model, self.as_given)
        self.model.train(self.training)
        self.settle()

    def settle(self) -> None:
        """Makes the model's present state the one that every run starts from."""
        self.as_captured = Snapshot(self.model, self.as_trained)

    def rewind(self, *, keeps_attributes: bool = False) -> None:
        """Readies the model for a run, each time from the same state and seed."""
        if not keeps_attributes:
            self.as_captured.restore_attributes()
        self.as_captured.restore_tensors(is_thorough=False)
        torch.manual_seed(0)

    def outputs(self, call: Call) -> Any:
        """What the model gives in its present state."""
        return kept_outputs(call.copied().on(self.model))

    def first_outputs(self, call: Call) -> Any:
        self.rewind()
        return self.outputs(call)


def kept_outputs(outputs: Any) -> Any:
    """A copy that no later run can change."""
    return map_tensors(plain(outputs), lambda _, tensor: tensor.detach().to("cpu", copy=True))


def unwrapped(model: nn.Module) -> nn.Module:
    """The model inside any DataParallel, DistributedDataParallel and `torch.compile` wrappers."""
    if "_orig_mod" in model._modules:
        return unwrapped(model._orig_mod)
    return (
        unwrapped(model.module) if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel) else model
    )


@contextmanager
def borrowed(model: nn.Module, *, training: bool) -> Iterator[EagerModel]:
    with torch.inference_mode(False), torch.no_grad(), torch.compiler.set_stance("force_eager"), ExitStack() as stack:
        eager = EagerModel(unwrapped(model), training=training)
        stack.enter_context(torch.random.fork_rng([eager.device] if eager.device.type == "cuda" else []))
        stack.enter_context(torch.autocast(eager.device.type, enabled=False))
        for tensor in eager.as_given.tensors():
            if not tensor.is_inference():  # Its values come back, so a pending backward pass stays right.
                stack.enter_context(torch.autograd._unsafe_preserve_version_counter(tensor))
        stack.callback(eager.as_given.restore)
        eager.prepare()
        yield eager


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
