"""While a model is traced, its sizes are tensors of no dimensions, and so is what `item` gives here.

These rules make them behave as Python's own numbers do in an eager run.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

COMPARISONS = {name for each in ("eq", "ne", "lt", "le", "gt", "ge") for name in (each, f"__{each}__")}
_DIVISIONS = {"div", "true_divide", "__truediv__", "__rtruediv__", "__rdiv__"}
_ARITHMETIC = COMPARISONS | _DIVISIONS | {"add", "sub", "mul", "pow", "floor_divide", "remainder"}
_ARITHMETIC |= {f"__{side}{name}__" for name in ("add", "sub", "mul", "pow", "floordiv", "mod") for side in ("", "r")}

# `n += 1` must leave other names for the old number alone.
AUGMENTED: dict[str, Callable[..., Any]] = {
    "add_": operator.add,
    "sub_": operator.sub,
    "mul_": operator.mul,
    "div_": operator.truediv,
    "pow_": operator.pow,
    "floor_divide_": operator.floordiv,
    "remainder_": operator.mod,
    **{f"__i{name}__": getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "pow", "floordiv", "mod")},
}


class Numbers:
    """The tensors that stand for numbers."""

    def __init__(self) -> None:
        self._tensors: dict[int, Tensor] = {}

    def __contains__(self, value: object) -> bool:
        return id(value) in self._tensors

    def add(self, tensor: Tensor) -> Tensor:
        return self._tensors.setdefault(id(tensor), tensor)

    def specimen(self, number: Tensor) -> float:
        """A number of the type that it stands for."""
        return 0.0 if number.is_floating_point() else 0

    def with_pythons_types(self, name: str, args: Sequence[Any]) -> Sequence[Any]:
        """Python computes fractions in float64. But a fraction does not widen a tensor that it meets."""
        if name not in _ARITHMETIC or not any(each in self for each in args):
            return args
        tensors = [each for each in args if isinstance(each, Tensor) and each not in self]
        if tensors:
            dtype = torch.promote_types(tensors[0].dtype, torch.float32)
            if tensors[0].dim() == 0 and tensors[0].is_floating_point():
                dtype = tensors[0].dtype
            return [self._as(each, dtype) if each in self and each.is_floating_point() else each for each in args]
        has_fraction = any(isinstance(each, float) or (each in self and each.is_floating_point()) for each in args)
        if has_fraction or name in _DIVISIONS:
            return [self._as(each, torch.float64) if each in self else each for each in args]
        return args

    def _as(self, number: Tensor, dtype: torch.dtype) -> Tensor:
        return number if number.dtype == dtype else self.add(number.to(dtype))
