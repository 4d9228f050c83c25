"""While a model is traced, its sizes are tensors of no dimensions, and so is what `item` gives here.

These rules make them behave as Python's own numbers do in an eager run.
"""

import builtins
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from torchkiln._lines import model_line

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

    def replacements(self) -> list[tuple[Any, str, Any]]:
        """For Python's functions that would not know these for numbers, or would fix them."""
        plain_isinstance = isinstance

        def is_instance(value: Any, kinds: Any) -> bool:
            if plain_isinstance(value, kinds):
                return True
            is_asked_by_model = value in self and model_line([sys._getframe(1)]) is not None
            return is_asked_by_model and plain_isinstance(0.0 if value.is_floating_point() else 0, kinds)

        def asking(name: str) -> Callable[[Any], bool]:
            plain = getattr(math, name)
            return lambda value: bool(getattr(torch, name)(value)) if value in self else plain(value)

        def rounding(name: str) -> Callable[[Any], Any]:
            plain = getattr(math, name)
            return lambda value: getattr(torch, name)(value).long() if value in self else plain(value)

        in_math: dict[str, Any] = {name: asking(name) for name in ("isnan", "isinf", "isfinite")}
        in_math |= {name: rounding(name) for name in ("ceil", "floor")}
        plain_math = {name: getattr(math, name) for name in in_math}

        def script(function: Any) -> Any:
            """Serves `script_if_tracing`. The compiler knows Python's functions by their identity."""
            with patch.multiple(math, **plain_math):
                return torch.jit.script(function)

        return [
            (builtins, "isinstance", is_instance),
            *((math, name, replacement) for name, replacement in in_math.items()),
            (torch.jit._trace, "script", script),
            (Tensor, "__round__", lambda number: number.round().long()),
        ]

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
