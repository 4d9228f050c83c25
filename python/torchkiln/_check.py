"""Compares a capture with the eager model, which the engine never sees."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from torchkiln._axes import Axes, resized, sizes_of
from torchkiln._borrow import Loan
from torchkiln._calls import Call
from torchkiln._errors import CaptureError, KilnError, summary, usage_error
from torchkiln._kinds import Capture
from torchkiln._values import leaves, map_tensors, plain

TOLERANCE = 1e-4


def eager_outputs(loan: Loan, call: Call) -> Any:
    return _outputs(loan, lambda fresh: fresh.on(loan.model), call)


def check(capture: Capture, loan: Loan, call: Call, axes: Axes) -> None:
    """Raises unless they agree on the batch, at a second size of each axis, and on other values."""
    for where, trial, expected in _trials(loan, call, axes):
        try:
            with torch.jit.optimized_execution(False):
                difference = _difference(leaves(_outputs(loan, capture.run, trial)), leaves(expected))
        except Exception as error:
            raise CaptureError(f"`{call.method}` fails {where}: {summary(error)}", status=3) from error
        if difference:
            raise CaptureError(f"`{call.method}` differs from the model {where}: {difference}", status=3)


def is_dynamic(loan: Loan, call: Call, axes: Axes, axis: str) -> bool:
    try:
        _at_second_size(loan, call, axes, axis, sizes_of(call, axes)[axis])
    except KilnError:
        return False
    return True


def _trials(loan: Loan, call: Call, axes: Axes) -> Iterator[tuple[str, Call, Any]]:
    yield "on the batch itself", call, eager_outputs(loan, call)
    for axis, size in sizes_of(call, axes).items():
        yield _at_second_size(loan, call, axes, axis, size)
    # A branch on the data, which a trace drops, most often shows when the signs change.
    other = call.mapped(lambda _, tensor: -tensor if tensor.is_floating_point() else tensor.flip(*range(tensor.dim())))
    try:
        expected = eager_outputs(loan, other)
    except Exception:
        return
    yield "on other values of the same sizes", other, expected


def _at_second_size(loan: Loan, call: Call, axes: Axes, axis: str, size: int) -> tuple[str, Call, Any]:
    errors = []
    for second in (size + 1, 2 * size, size // 2 or 3):
        trial = resized(call, axes, {axis: second})
        try:
            return f"at {axis} = {second}", trial, eager_outputs(loan, trial)
        except Exception as error:
            errors.append(error)
    raise usage_error(
        f"the axis `{axis}` cannot be dynamic: the model itself fails at {axis} = {size + 1} with {summary(errors[0])}",
        "name the axes that may vary in `dynamic`; `dynamic={}` or `--dynamic none` fixes every size",
    ) from errors[0]


def _outputs(loan: Loan, run: Callable[[Call], Any], call: Call) -> Any:
    loan.rewind()
    return map_tensors(plain(run(call.copied())), lambda _, tensor: tensor.detach().to("cpu", copy=True))


def _difference(actual: dict[str, Any], expected: dict[str, Any]) -> str | None:
    if sorted(actual) != sorted(expected):
        return f"it gives the outputs {list(actual)}, not {list(expected)}"
    for name, wanted in expected.items():
        label, got = f"the output `{name}`" if name else "the output", actual[name]
        if not isinstance(wanted, Tensor):
            if got != wanted:
                return f"{label} is {got!r}, not {wanted!r}"
        elif (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            return f"{label} is {got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
        elif not wanted.is_floating_point() and not wanted.is_complex():
            if not got.equal(wanted):
                return f"{label} has other integers"
        elif not (error := _relative_error(got, wanted)) <= TOLERANCE:
            return f"{label} has a relative error of {error:.3g}"
    return None


def _relative_error(got: Tensor, wanted: Tensor) -> float:
    """NaN and infinity count for nothing where they match, and give NaN or infinity where they do not."""
    same = (got == wanted) | (got.isnan() & wanted.isnan())
    got, wanted = (tensor.to(torch.promote_types(tensor.dtype, torch.float64)) for tensor in (got, wanted))
    return float((got - wanted)[~same].norm() / (wanted[wanted.isfinite()].norm() or 1))
