"""Exports one method, and keeps size 1 out wherever the program is wrong for it."""

from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from torchkiln._axes import Axes, sizes_of
from torchkiln._borrow import EagerModel
from torchkiln._calls import Call
from torchkiln._check import agrees
from torchkiln._errors import CaptureError
from torchkiln._exporting.decisions import Assertions, Assumption, noted_assumptions
from torchkiln._exporting.recurrent import recurrent_layers_by_shape
from torchkiln._exporting.rounding import spell_out_rounding
from torchkiln._guards import Rejected
from torchkiln._hush import hushed
from torchkiln._kinds import RECORD, Capture, adapter_for
from torchkiln._lengths import len_as_size
from torchkiln._lines import line_of_error
from torchkiln._trials import Subject
from torchkiln._values import tensors


def export(eager: EagerModel, subjects: Sequence[Subject]) -> Capture:
    if len(subjects) > 1:
        raise CaptureError("a .pt2 holds one method", status=2)
    [subject] = subjects
    inputs = subject.call.copied().inputs
    shapes = torch.export.ShapesCollection()
    for name, tensor in tensors(inputs).items():
        shapes[tensor] = dict.fromkeys(subject.axes.get(name, ()), torch.export.Dim.DYNAMIC)
    adapter = adapter_for(eager.model, subject.call)
    try:
        with hushed(), len_as_size(), recurrent_layers_by_shape(), noted_assumptions() as assumptions:
            program = torch.export.export(adapter, tuple(inputs.values()), dynamic_shapes=shapes, strict=False)
    except GuardOnDataDependentSymNode as error:
        raise CaptureError(
            f"the model decides on its inputs' values at {line_of_error(error)}, and a .pt2 needs `torch.cond` there"
        ) from error

    spell_out_rounding(program.graph_module)
    assertions = Assertions(program, list(tensors(inputs)), subject.axes)
    runner = _Runner(program.module(), assertions, subject.axes)
    for assumption in assumptions:
        if not assumption.is_taken_for_granted:
            assertions.add(assumption)
    _settle_size_one(eager, subject, runner, assertions, assumptions)
    return Capture(
        lambda: runner,
        lambda file, record: torch.export.save(program, file, extra_files={RECORD: record}),
        {subject.call.method: list(assertions.guards.values())},
    )


def _settle_size_one(
    eager: EagerModel, subject: Subject, runner: "_Runner", assertions: Assertions, assumptions: Sequence[Assumption]
) -> None:
    """The engine lets a size of 1 through, which export assumed away. Where that is wrong, this adds a guard."""
    for trial in subject.at_size_one():
        sizes = {**subject.sizes, **trial.sizes}
        if runner.broken_guard(sizes):
            continue
        broken = [each for each in assumptions if not assertions.holds(each.condition, sizes)]
        # The side that the program lacks may differ only when another axis is long.
        trials = [trial, *(subject.at_large_sizes(trial.sizes) if broken else ())]
        if not all(agrees(eager, runner, each) for each in trials if not runner.broken_guard({**sizes, **each.sizes})):
            for assumption in broken or [each for axis in trial.sizes for each in assertions.at_least_two(axis)]:
                assertions.add(assumption)


class _Runner:
    """Runs a program as the engine will: with our guards, and with export's own unless a size is 0 or 1."""

    def __init__(self, module: Any, assertions: Assertions, axes: Axes) -> None:
        self._module, self._assertions, self._axes = module, assertions, axes

    def __call__(self, call: Call) -> Any:
        sizes = sizes_of(call, self._axes)
        if message := self.broken_guard(sizes):
            raise Rejected(message)
        if min(sizes.values(), default=2) < 2:
            return self._unguarded(*call.inputs.values())
        try:
            return self._module(*call.inputs.values())
        except (AssertionError, RuntimeError) as error:
            if str(error).startswith(("Guard failed", "Expected input at", "Runtime assertion failed")):
                raise Rejected(str(error)) from error
            raise

    def broken_guard(self, sizes: dict[str, int]) -> str | None:
        guards = self._assertions.guards.items()
        return next((guard.message for each, guard in guards if not self._assertions.holds(each, sizes)), None)

    def _unguarded(self, *inputs: Any) -> Any:
        layers = self._module._modules
        with patch.dict(layers, {name: lambda *_: None for name in layers if name == "_guards_fn"}):
            return self._module.forward(*inputs)  # Older releases check in a hook.
