"""A decision on sizes, as a formula of the dynamic axes."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
from torch.utils._sympy.functions import FloorDiv, PythonMod

from torchkiln._axes import Axes, size_at, sizes_of, terms_of
from torchkiln._tracing.steps import Decision, Fixed, Operand, Operation, Pin, Result, Run, Wire

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "aten::add": operator.add,
    "aten::sub": operator.sub,
    "aten::rsub": lambda first, second: second - first,
    "aten::mul": operator.mul,
    "aten::floor_divide": FloorDiv,
    "aten::remainder": PythonMod,
    "aten::eq": sympy.Eq,
    "aten::ne": sympy.Ne,
    "aten::lt": sympy.Lt,
    "aten::le": sympy.Le,
    "aten::gt": sympy.Gt,
    "aten::ge": sympy.Ge,
}


def formula_of(decision: Decision, runs: Sequence[Run], axes: Axes) -> sympy.Basic | None:
    """None unless it is the same plain arithmetic in every run. A size counts as the axis that it always equalled."""
    formulas = _Formulas(runs, axes)
    if isinstance(decision, Pin) and decision.reading != "value":
        return None
    found = {formulas.of(run, run.operands[decision][0]) for run in runs if decision in run.answers}
    formula = found.pop() if len(found) == 1 else None
    if not isinstance(formula, sympy.Expr):
        return formula
    return sympy.Eq(formula, decision.expected) if isinstance(decision, Pin) else sympy.Ne(formula, 0)


class _Formulas:
    def __init__(self, runs: Sequence[Run], axes: Axes) -> None:
        self._runs = [(run, sizes_of(run.call, axes)) for run in runs]
        self._sums = [label for labels in axes.values() for label in labels.values() if "+" in label]

    def of(self, run: Run, operand: Operand) -> sympy.Basic | None:
        if isinstance(operand, Fixed):
            constant = None if operand.value.node().kind() == "prim::TracedAttr" else operand.value.toIValue()
            return sympy.Integer(constant) if type(constant) is int else None
        if operand in run.sizes:
            return self._size(operand)
        if not isinstance(operand, Result) or not isinstance(step := operand.step, Operation):
            return None
        instruction = [each for each in step.instructions for _ in range(each.outputs)][operand.index]
        if instruction.name not in _OPERATORS:
            return None
        terms = [self.of(run, _source(run, step, wire)) for wire in instruction.inputs]
        is_plain = all(isinstance(term, sympy.Expr) for term in terms) and terms[2:] in (
            [],
            [1],
        )  # The third is `alpha`.
        return _OPERATORS[instruction.name](*terms[:2]) if is_plain else None

    def _size(self, size: Operand) -> sympy.Expr | None:
        seen = [(run.sizes[size], axes) for run, axes in self._runs if size in run.sizes]
        values, moved = {value for value, _ in seen}, [len({axes[axis] for _, axes in seen}) > 1 for axis in seen[0][1]]
        if len(values) == 1:
            return sympy.Integer(values.pop()) if all(moved) else None
        labels = [*seen[0][1], *self._sums]
        label = next((each for each in labels if all(value == size_at(each, axes) for value, axes in seen)), None)
        return sum(map(self._symbol, terms_of(label))) if label else None

    def _symbol(self, axis: str) -> sympy.Symbol:
        is_ever_zero = any(axes[axis] == 0 for _, axes in self._runs)
        return sympy.Symbol(axis, integer=True, **{"nonnegative" if is_ever_zero else "positive": True})


def _source(run: Run, step: Operation, wire: Fixed | Wire) -> Operand:
    if isinstance(wire, Fixed):
        return wire
    return run.operands[step][wire.index] if wire.to == "operand" else Result(step, wire.index)
