"""Writes a program into the tracer's graph, with its layers and its branches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, cast

import torch
from torch import Tensor

from torchkiln._guards import Guard
from torchkiln._tracing.branches import Branch, plain_type
from torchkiln._tracing.choices import Choice, Test
from torchkiln._tracing.guards import Refusal
from torchkiln._tracing.program import Statement
from torchkiln._tracing.recorder import untraced
from torchkiln._tracing.steps import Decision, Fixed, Input, Operation, Pin, Result, Return, Step


@dataclass(eq=False)
class _Fork:
    branch: Branch
    test: Test
    nesting: "_Nesting"
    last: int  # The position of the latest statement that its sides can read.
    outputs: dict[Any, Any] = field(default_factory=dict)


# The sides that enclose a node, outermost first.
_Nesting = tuple[tuple[_Fork, bool], ...]


class Writer:
    def __init__(self, statements: Sequence[Statement], inputs: Mapping[str, Tensor]) -> None:
        self._statements = statements
        self._state = torch._C._get_tracing_state()
        self._graph = self._state.graph()
        self._weights = {node.s("scope"): node.output() for node in self._graph.findAllNodes("prim::TracedAttr")}
        self._positions = {statement.step: position for position, statement in enumerate(statements)}
        self._values: dict[Any, tuple[Any, _Nesting]] = {
            Input(name): (torch._C._get_value_trace(tensor), ()) for name, tensor in inputs.items()
        }
        self._forks: dict[Test, list[_Fork]] = {}
        self._readiness: dict[Choice, int] = {}

    def write(self) -> Any:
        """Returns the outputs, as tensors that the tracer knows."""
        *body, last = self._statements
        self._check_dictionaries()
        self._write_all(body, (), 0)
        values = iter([self._value(operand, ()) for operand in last.operands])

        return self._returned(cast(Return, last.step).outputs, values)

    def _returned(self, structure: Any, values: Iterator[Any]) -> Any:
        """The tracer takes a list only of tensors, so any other list goes to it as one value."""
        if isinstance(structure, dict):
            return {key: self._returned(member, values) for key, member in structure.items()}
        if isinstance(structure, list | tuple) and (
            isinstance(structure, tuple) or all(isinstance(each, Tensor) for each in structure)
        ):
            return type(structure)(self._returned(member, values) for member in structure)
        with untraced():
            tensor = torch.empty(0)
        torch._C._set_value_trace(tensor, self._constructed(structure, values))
        return tensor

    def _constructed(self, structure: Any, values: Iterator[Any]) -> Any:
        if isinstance(structure, Tensor):
            return next(values)
        members = [self._constructed(each, values) for each in _members(structure)]
        types = [plain_type(each) for each in members]
        item = types[0] if types else torch.TensorType.get()
        is_uniform = all(each == item for each in types)
        if isinstance(structure, dict):
            if not is_uniform:
                raise TypeError("the members of a dictionary that a trace returns must be of one kind")
            keys = [self._graph.insertConstant(key) for key in structure]
            pairs = [each for pair in zip(keys, members, strict=True) for each in pair]
            key = keys[0].type() if keys else torch.StringType.get()
            return self._insert("prim::DictConstruct", pairs, torch.DictType(key, item))
        if isinstance(structure, list) and is_uniform:
            return self._insert("prim::ListConstruct", members, torch.ListType(item))
        return self._insert("prim::TupleConstruct", members, torch.TupleType(types))

    def _check_dictionaries(self) -> None:
        """A further member, such as one that was None, would be accepted and ignored."""
        for dictionary, reads in groupby(
            sorted(self._graph.findAllNodes("aten::__getitem__"), key=lambda node: node.inputsAt(0).unique()),
            key=lambda node: node.inputsAt(0),
        ):
            keys = [repr(node.inputsAt(1).toIValue()) for node in reads]
            length = self._insert("aten::len", [dictionary], torch.IntType.get())
            branch = Branch(self._graph, self._equals(length, len(keys)))
            branch.end_side(True)
            self._raise(Guard(f"a dictionary has just the keys {', '.join(keys)}", None))
            branch.end_side(False)

    def _write_all(self, statements: Sequence[Statement], nesting: _Nesting, depth: int) -> None:
        """Writes statements that are all inside these branches, and `depth` layers deep."""

        def test_of(unit: Sequence[Statement]) -> Test | None:
            tests = {each.path[len(nesting)][0] if len(each.path) > len(nesting) else None for each in unit}
            return tests.pop() if len(tests) == 1 else None

        for test, group in groupby(_units(statements, depth), test_of):
            if test is not None:
                self._write_branch(test, [each for unit in group for each in unit], nesting, depth)
                continue
            for unit in group:
                if len(unit[0].step.layers) > depth:
                    self._state.push_scope(f"__module.{unit[0].step.layers[depth][0]}")
                    self._write_all(unit, nesting, depth + 1)
                    self._state.pop_scope()
                else:
                    self._write_one(unit[0], nesting)

    def _write_branch(self, test: Test, statements: Sequence[Statement], nesting: _Nesting, depth: int) -> None:
        fork = self._open(test, nesting, max(self._positions[each.step] for each in statements))
        for answer in (True, False):
            side = [each for each in statements if each.path[len(nesting)][1] == answer]
            self._write_all(side, (*nesting, (fork, answer)), depth)
            fork.branch.end_side(answer)
        self._forks.setdefault(test, []).append(fork)

    def _write_one(self, statement: Statement, nesting: _Nesting) -> None:
        step, operands = statement.step, [self._value(operand, nesting) for operand in statement.operands]
        if isinstance(step, Refusal):
            self._raise(step.guard)
        elif isinstance(step, Decision):
            self._values[step] = self._answer(step, operands[0]), nesting
        elif isinstance(step, Operation):
            results: list[Any] = []
            for instruction in step.instructions:
                inputs = [
                    self._fixed(wire)
                    if isinstance(wire, Fixed)
                    else (operands if wire.to == "operand" else results)[wire.index]
                    for wire in instruction.inputs
                ]
                results += self._copy(instruction.node, inputs).outputs()
            self._values.update({Result(step, index): (value, nesting) for index, value in enumerate(results)})

    def _answer(self, decision: Decision, operand: Any) -> Any:
        if not isinstance(decision, Pin):
            return self._insert("aten::Bool", [operand], torch.BoolType.get())
        if decision.reading == "rank":
            return self._equals(self._insert("aten::dim", [operand], torch.IntType.get()), decision.expected)
        if decision.reading == "size":
            dimension = self._graph.insertConstant(decision.dimension)
            return self._equals(
                self._insert("aten::size", [operand, dimension], torch.IntType.get()), decision.expected
            )
        with untraced():
            expected = self._graph.insertConstant(decision.expected)
        if isinstance(decision.expected, Tensor):
            return self._insert("aten::equal", [operand, expected], torch.BoolType.get())
        is_equal = self._insert("aten::eq", [operand, expected], torch.TensorType.get())
        return self._insert("aten::Bool", [is_equal], torch.BoolType.get())

    def _value(self, expression: Any, nesting: _Nesting) -> Any:
        """An operand, a decision's answer or a choice of them, as a value that can be read inside these branches."""
        if isinstance(expression, bool):
            return self._graph.insertConstant(expression)
        if isinstance(expression, Fixed):
            return self._fixed(expression)
        if not isinstance(expression, Choice):
            return self._carried(*self._values[expression], nesting)
        answers = {fork.test: answer for fork, answer in nesting}
        if expression.test in answers:
            return self._value(expression.side(answers[expression.test]), nesting)
        fork = self._fork_for(expression, nesting)
        if expression not in fork.outputs:
            sides = []
            for answer in (True, False):
                with self._graph.insert_point_guard(fork.branch.ends[answer]):
                    sides.append(self._value(expression.side(answer), (*fork.nesting, (fork, answer))))
            fork.outputs[expression] = fork.branch.add_output(*sides)
        return self._carried(fork.outputs[expression], fork.nesting, nesting)

    def _fork_for(self, choice: Choice, nesting: _Nesting) -> _Fork:
        """The first branch on the choice's test that can give its outcomes, or else a new one."""
        answers = {(fork.test, answer) for fork, answer in nesting}
        enclosing = [fork for fork, _ in nesting]
        ready = self._ready_at(choice)
        for fork in self._forks.get(choice.test, []):
            is_taken_here = all((outer.test, answer) in answers for outer, answer in fork.nesting)
            is_earlier = fork not in enclosing and fork.branch.ends[False].isBefore(self._graph.insertPoint())
            if fork.last >= ready and is_taken_here and is_earlier:
                return fork
        fork = self._open(choice.test, nesting, ready)
        for answer in (True, False):
            fork.branch.end_side(answer)
        self._forks.setdefault(choice.test, []).append(fork)
        return fork

    def _carried(self, value: Any, home: _Nesting, nesting: _Nesting) -> Any:
        """Hands a value out of the branches that it was made in. Their other sides give a filler that nothing reads."""
        while home != nesting[: len(home)]:
            *outer, (fork, answer) = home
            if (fork, not answer) in nesting:
                return self._filler_for(value)
            if value.unique() not in fork.outputs:
                with self._graph.insert_point_guard(fork.branch.ends[not answer]):
                    sides = value, self._filler_for(value)
                fork.outputs[value.unique()] = fork.branch.add_output(*(sides if answer else sides[::-1]))
            value, home = fork.outputs[value.unique()], tuple(outer)
        return value

    def _ready_at(self, expression: Any) -> int:
        if not isinstance(expression, Choice):
            step = expression.step if isinstance(expression, Result) else expression
            return self._positions[step] if isinstance(step, Step) else -1
        if expression not in self._readiness:
            self._readiness[expression] = max(map(self._ready_at, (expression.test, expression.yes, expression.no)))
        return self._readiness[expression]

    def _open(self, test: Test, nesting: _Nesting, last: int) -> _Fork:
        return _Fork(Branch(self._graph, self._value(test, nesting)), test, nesting, last)

    def _filler_for(self, value: Any) -> Any:
        if value.type().kind() == "BoolType":
            return self._graph.insertConstant(False)
        return self._insert("prim::Uninitialized", [], plain_type(value))

    def _fixed(self, fixed: Fixed) -> Any:
        node = fixed.value.node()
        return self._weights[node.s("scope")] if node.kind() == "prim::TracedAttr" else self._copy(node, []).output()

    def _copy(self, node: Any, inputs: Sequence[Any]) -> Any:
        remaining = iter(inputs)
        return self._graph.insertNode(self._graph.createClone(node, lambda _: next(remaining)))

    def _equals(self, number: Any, expected: int) -> Any:
        return self._insert("aten::eq", [number, self._graph.insertConstant(expected)], torch.BoolType.get())

    def _raise(self, guard: Guard) -> None:
        texts = [self._graph.insertConstant(text) for text in (guard.message, "builtins.RuntimeError")]
        self._graph.insertNode(self._graph.create("prim::RaiseException", texts, 0))

    def _insert(self, kind: str, inputs: Sequence[Any], result_type: Any) -> Any:
        return self._graph.insertNode(self._graph.create(kind, inputs, 1)).output().setType(result_type)


def _members(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _units(statements: Sequence[Statement], depth: int) -> Iterator[list[Statement]]:
    """Each call of a layer at this depth, and each other statement by itself."""
    for _, unit in groupby(statements, lambda each: each.step.layers[depth : depth + 1] or each.step):
        yield list(unit)
