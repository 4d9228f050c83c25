"""How two sets of outputs differ."""

from typing import Any

import torch
from torch import Tensor

from torchkiln._values import leaves

TOLERANCE = 1e-4


def difference(actual: Any, expected: Any, exact: Any = None) -> str | None:
    """With `exact`, the outputs in float64, `actual` may also be up to twice as far from those as `expected` is."""
    actual, expected, exact = leaves(actual), leaves(expected), leaves(exact)
    if sorted(actual) != sorted(expected):
        return f"it gives the outputs {list(actual)}, not {list(expected)}"
    for name, wanted in expected.items():
        label, got = f"the output `{name}`" if name else "the output", actual[name]
        if not isinstance(wanted, Tensor) or not isinstance(got, Tensor):
            if type(got) is not type(wanted) or got != wanted:
                return f"{label} is {got!r}, not {wanted!r}"
        elif (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            return f"{label} is {got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
        elif not wanted.is_floating_point() and not wanted.is_complex():
            if not got.equal(wanted):
                return f"{label} has other integers"
        elif not (error := _relative_error(got, wanted)) <= TOLERANCE and not _is_rounding(
            got, wanted, exact.get(name)
        ):
            return f"{label} has a relative error of {error:.3g}"
    return None


def _is_rounding(got: Tensor, wanted: Tensor, exact: Tensor | None) -> bool:
    if exact is None or exact.shape != wanted.shape:
        return False
    return _relative_error(got, exact) <= 2 * _relative_error(wanted, exact) <= 100 * TOLERANCE


def _relative_error(got: Tensor, wanted: Tensor) -> float:
    """NaN and infinity count for nothing where they match, and give NaN or infinity where they do not."""
    if got.dtype == wanted.dtype and got.equal(wanted):
        return 0.0
    same = (got == wanted) | (got.isnan() & wanted.isnan())
    got, wanted = (tensor.to(torch.promote_types(tensor.dtype, torch.float64)) for tensor in (got, wanted))
    return float((got - wanted)[~same].norm() / (wanted[wanted.isfinite()].norm() or 1))
