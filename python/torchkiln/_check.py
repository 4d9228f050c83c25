"""Compares a capture with the eager model, which the engine never sees."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from torchkiln._borrow import EagerModel, kept_outputs
from torchkiln._calls import Call
from torchkiln._detectors import difference_in_scores, finds_nothing
from torchkiln._difference import difference
from torchkiln._errors import CaptureError, summary
from torchkiln._guards import Rejected, rejection_in
from torchkiln._kinds import Capture
from torchkiln._stand_ins import pool_of
from torchkiln._state import KEEP_STATE
from torchkiln._trials import Subject, Trial

Runner = Callable[[Call], Any]


def check(capture: Capture, eager: EagerModel, subject: Subject) -> bool:
    """Raises unless the capture is right on every trial that it takes. Returns whether it takes all but size 1."""
    _check_calls_in_a_row(capture, eager, subject)
    if subject.takes_images:
        _check_scores(capture, eager, subject.example)
    is_whole = True
    if loud := subject.on_large_values():
        with suppress(Rejected):
            _check_trial(capture, eager, loud)
    for trial in [*subject.at_second_sizes, *subject.at_large_sizes(), *subject.at_size_one()]:
        try:
            _check_trial(capture, eager, trial)
        except Rejected as rejection:
            if not trial.has_size_one:
                _require_dynamic(capture, eager, subject, next(iter(trial.sizes)), rejection)
                is_whole = False
    for trial in subject.at_size_zero():
        try:
            _check_trial(capture, eager, trial)
        except Rejected as rejection:
            raise CaptureError(f"`{subject.call.method}` must run {trial.where}: {rejection}", status=3) from None
    return is_whole


def agrees(eager: EagerModel, runner: Runner, trial: Trial) -> bool:
    eager.rewind()
    with suppress(Exception):
        return not _mismatch(eager, outputs_of(runner, trial.call), trial)
    return False


def outputs_of(runner: Runner, call: Call) -> Any:
    try:
        with torch.jit.optimized_execution(False):
            return kept_outputs(runner(call.copied()))
    except Exception as error:
        raise rejection_in(error) or error from None


def _check_calls_in_a_row(capture: Capture, eager: EagerModel, subject: Subject) -> None:
    eager.rewind()
    runner, method = capture.open(), subject.call.method
    try:
        all_outputs = [_run(runner, trial) for trial in subject.in_a_row]
        for trial, outputs in zip(subject.in_a_row, all_outputs, strict=True):
            if how := _mismatch(eager, outputs, trial):
                _check_trial(capture, eager, Trial(trial.where, trial.call, eager.first_outputs(trial.call), {}))
                raise CaptureError(
                    f"`{method}` keeps state between calls, and the capture does not: on a later call {how}",
                    KEEP_STATE,
                    status=3,
                )
    except Rejected as rejection:
        raise CaptureError(f"`{method}` would take only values like the example's: {rejection}", status=3) from None


def _check_scores(capture: Capture, eager: EagerModel, trial: Trial) -> None:
    if not finds_nothing(trial.expected):
        return
    eager.rewind()
    if how := difference_in_scores(lambda: _run(capture.open(), trial), lambda: eager.first_outputs(trial.call)):
        raise CaptureError(f"`{trial.call.method}` differs from the model {trial.where}: {how}", status=3)


def _check_trial(capture: Capture, eager: EagerModel, trial: Trial) -> None:
    eager.rewind()
    if how := _mismatch(eager, _run(capture.open(), trial), trial):
        raise CaptureError(f"`{trial.call.method}` differs from the model {trial.where}: {how}", status=3)


def _run(runner: Runner, trial: Trial) -> Any:
    try:
        return outputs_of(runner, trial.call)
    except Rejected:
        raise
    except Exception as error:
        if trial.has_size_one:  # No wrong answer, and the axis varies all the same.
            raise Rejected(summary(error)) from error
        raise CaptureError(f"`{trial.call.method}` fails {trial.where}: {summary(error)}", status=3) from error


def _require_dynamic(capture: Capture, eager: EagerModel, subject: Subject, axis: str, rejection: Rejected) -> None:
    size = subject.sizes[axis]
    others = {size + 1, size + 2, size + 8, 2 * size, size - 1, size // 2} - {0, 1}
    for trial in filter(None, (subject.at({axis: other}) for other in sorted(others))):
        with suppress(Rejected):
            return _check_trial(capture, eager, trial)
    raise CaptureError(
        f"the axis `{axis}` would be fixed at {size}: {rejection}",
        f"use that size as it is, with no `int`, `float` or `range`, or move the code into a function marked "
        f"`@torch.jit.script_if_tracing`, or leave `{axis}` out of the dynamic axes (`dynamic={{}}`, `--dynamic none`)",
        status=3,
    )


def _mismatch(eager: EagerModel, outputs: Any, trial: Trial) -> str | None:
    """Two right ways to compute differ by more than the tolerance in a model that amplifies rounding."""
    how = difference(outputs, trial.expected)
    return how and difference(outputs, trial.expected, _in_float64(eager, trial.call))


def _in_float64(eager: EagerModel, call: Call) -> Any:
    if any(map(pool_of, eager.as_captured.tensors())):
        return None  # There would be no room for it.
    eager.rewind()
    try:
        for tensor in eager.as_captured.tensors():
            if tensor.is_floating_point():
                tensor.data = tensor.data.double()
        return eager.outputs(call.mapped(lambda _, tensor: tensor.double() if tensor.is_floating_point() else tensor))
    except Exception:
        return None
    finally:
        eager.rewind()
