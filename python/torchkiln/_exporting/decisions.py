"""Notes Python's decisions on sizes during an export, and writes them into the program as assertions."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import sympy
import torch
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from torchkiln._axes import Axes, size_at
from torchkiln._guards import Guard, spelled
from torchkiln._lines import Line, model_line


@dataclass(frozen=True)
class Assumption:
    condition: sympy.Basic
    line: Line | None
    # Export takes every size to be at least 2. What follows from that, it does not even check.
    is_taken_for_granted: bool = False


@contextmanager
def noted_assumptions() -> Iterator[list[Assumption]]:
    noted: list[Assumption] = []
    ask = torch.SymBool.__bool__

    def note(question: torch.SymBool) -> bool:
        guards, caller = question.node.shape_env.guards, sys._getframe(1)
        if caller.f_code is torch.SymInt.__bool__.__code__ and caller.f_back:
            caller = caller.f_back
        known = len(guards)
        answer: bool = ask(question)
        if line := model_line([caller]):
            condition = question.node.expr if answer else sympy.Not(question.node.expr)
            noted.append(Assumption(condition, line, is_taken_for_granted=len(guards) == known))
        return answer

    with patch.object(torch.SymBool, "__bool__", note):
        yield noted


class Assertions:
    """Relates the program's symbols to the axes."""

    def __init__(self, program: torch.export.ExportedProgram, input_names: list[str], axes: Axes) -> None:
        self._module = program.graph_module
        self.guards: dict[sympy.Basic, Guard] = {}
        self._places: dict[sympy.Symbol, tuple[Any, int, str]] = {}
        placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
        self._start = placeholders[-1].next
        inputs = [node for node in placeholders if node.name in program.graph_signature.user_inputs]
        inputs = [node for node in inputs if isinstance(node.meta["val"], torch.Tensor)]
        for name, node in zip(input_names, inputs, strict=True):
            for dimension, axis in axes.get(name, {}).items():
                size = node.meta["val"].shape[dimension]
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    self._places.setdefault(size.node.expr, (node, dimension, axis))
                    self._symbols = size.node.shape_env

    def at_least_two(self, axis: str) -> list[Assumption]:
        return [Assumption(symbol >= 2, None) for symbol, (_, _, name) in self._places.items() if name == axis]

    def holds(self, condition: sympy.Basic, sizes: Mapping[str, int]) -> bool:
        values = {symbol: sympy.Integer(size_at(axis, sizes)) for symbol, (_, _, axis) in self._places.items()}
        return self._of_inputs(condition).xreplace(values) is not sympy.false

    def add(self, assumption: Assumption) -> None:
        """One that is not about the inputs' sizes alone is left to export's own guards."""
        condition = self._of_inputs(assumption.condition)
        if condition in self.guards or not condition.free_symbols or condition.free_symbols - self._places.keys():
            return
        guard = self.guards[condition] = Guard(self._spelled(condition), assumption.line)
        graph = self._module.graph
        before = self._start.prev
        with graph.inserting_before(self._start):
            sizes = {
                symbol: torch.fx.Proxy(graph.call_function(torch.ops.aten.sym_size.int, self._places[symbol][:2]))
                for symbol in sorted(condition.free_symbols, key=str)
            }
            holds = sympy_interp(PythonReferenceAnalysis, sizes, condition)
            assertion = graph.call_function(torch.ops.aten._assert_scalar.default, (holds.node, guard.message))
        while (before := before.next) is not assertion:
            before.meta["val"] = before.target(*torch.fx.map_arg(before.args, lambda node: node.meta["val"]))
        assertion.meta["val"] = None
        self._module.recompile()

    def _of_inputs(self, condition: sympy.Basic) -> sympy.Basic:
        """Export may have found later that two symbols are one."""
        return self._symbols.replace(condition) if self._places else sympy.true

    def _spelled(self, condition: sympy.Basic) -> str:
        names = {symbol: sympy.Symbol(axis, integer=True) for symbol, (_, _, axis) in self._places.items()}
        return spelled(condition.xreplace(names))
