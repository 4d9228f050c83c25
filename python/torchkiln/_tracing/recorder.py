"""Turns the nodes that PyTorch's tracer makes into steps, as they appear."""

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, TypeVar, cast

import torch
from torch import Tensor

from torchkiln._lines import Line, model_line
from torchkiln._tracing.origins import Origin, Origins
from torchkiln._tracing.places import Places, instruction_of
from torchkiln._tracing.steps import (
    Decision,
    Fixed,
    Input,
    Instruction,
    Operand,
    Operation,
    Pin,
    Result,
    Return,
    Run,
    Step,
    Wire,
)
from torchkiln._values import leaves, map_tensors, tensors

S = TypeVar("S", bound=Step)


class Abandon(BaseException):
    """Ends a trace before the tracer makes a method of it."""


@contextmanager
def untraced() -> Iterator[None]:
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)


class Catalogue:
    """The steps and constants of all runs, each once."""

    def __init__(self) -> None:
        self._steps: dict[Hashable, Step] = {}
        self._tensors: dict[Hashable, list[Tensor]] = {}

    def step(self, key: Hashable, make: Callable[[], S]) -> S:
        if key not in self._steps:
            self._steps[key] = make()
        return cast(S, self._steps[key])

    def content_of(self, constant: Any) -> Hashable:
        """Equal for equal constants."""
        if not isinstance(constant, Tensor):
            return repr(constant)
        with untraced():
            kind = constant.dtype, constant.layout, constant.shape
            known = self._tensors.setdefault(kind, [])
            for index, other in enumerate(known):
                if other is constant or (
                    constant.layout == torch.strided and other.cpu().allclose(constant.cpu(), 0, 0, equal_nan=True)
                ):
                    return kind, index
        known.append(constant)
        return kind, len(known) - 1


class Recorder:
    """Fills in one run, while the tracer is active."""

    def __init__(self, run: Run, inputs: Mapping[str, Tensor], places: Places, catalogue: Catalogue) -> None:
        self._run, self._places, self._catalogue = run, places, catalogue
        self._graph = torch._C._get_tracing_state().graph()
        self._last = self._graph.return_node().prev()
        self._origins = Origins()
        self._operands: dict[int, Operand] = {}
        self._questions: dict[Hashable, Decision] = {}
        self._pinned: set[Hashable] = set()
        for name, tensor in inputs.items():
            value = torch._C._get_value_trace(tensor)
            self._operands[value.unique()] = Input(name)
            self._origins.add_input(value)

    def commit(self) -> set[int]:
        """Makes an operation of the new nodes, if there are any. Returns the values that they read."""
        nodes = self._new_nodes()
        if not nodes:
            return set()
        operands: list[Operand] = []
        results: dict[int, Wire] = {}
        instructions, effects, read = [], [], set()

        def wire(value: Any) -> Fixed | Wire:
            read.add(value.unique())
            operand = results.get(value.unique()) or self._operand(value)
            if isinstance(operand, Fixed | Wire):
                return operand
            operands.append(operand)
            return Wire("operand", len(operands) - 1)

        for node in nodes:
            inputs = list(node.inputs())
            name = node.kind() + (f".{node.s('name')}" if node.hasAttribute("name") else "")
            instructions.append(Instruction(name, tuple(map(wire, inputs)), node.outputsSize(), node))
            effects.append(self._origins.add_node(node, inputs))
            for value in node.outputs():
                results[value.unique()] = Wire("result", len(results))
        has_effect, writes_weights = map(any, zip(*effects, strict=True))
        code = tuple(instructions)
        step = self._add(code, operands, Operation, code, has_effect, writes_weights, self._graph)
        self._operands.update({unique: Result(step, each.index) for unique, each in results.items()})
        return read

    def bypass(self, *kinds: str) -> None:
        """Takes the new nodes of these kinds out, with their lists of sizes. Their users get their input instead."""
        for node in self._appended():
            if node.kind() in kinds:
                sizes = node.inputsAt(1).node()
                node.output().replaceAllUsesWith(node.inputsAt(0))
                node.destroy()
                sizes.destroy()

    def value_of(self, tensor: Tensor) -> Any:
        value = torch._C._get_value_trace(tensor)
        self.commit()
        self._operand(value)
        return value

    def varies(self, tensor: Tensor) -> bool:
        """Whether other inputs or weights may give it other values."""
        return self._origins.content_of(self.value_of(tensor)).varies

    def note_size(self, size: Tensor) -> None:
        value = self.value_of(size)
        self._origins.add_size(value, operator.index(size))
        self._run.sizes[self._operand(value)] = operator.index(size)

    def stride_of(self, tensor: Tensor, dimension: int) -> Tensor:
        """As the tracer gives a size."""
        inputs = [self.value_of(tensor), self._graph.insertConstant(dimension)]
        stride = (
            self._graph.insertNode(self._graph.create("aten::stride", inputs, 1)).output().setType(torch.IntType.get())
        )
        value = self._graph.insertNode(self._graph.create("prim::NumToTensor", [stride], 1)).output()
        with untraced():
            number = torch.tensor(tensor.stride(dimension))
        value.inferTypeFrom(number)
        torch._C._set_value_trace(number, value)
        self.note_size(number)
        return number

    def depends_on_values(self, tensor: Tensor) -> bool:
        return self._origins.content_of(self.value_of(tensor)).values

    def decide(self, condition: Tensor, truth: bool) -> bool:
        """The answer that Python gets, which is not the truth if this run is to see the other side."""
        value = self.value_of(condition)
        if not (origin := self._origins.content_of(value)).varies:
            return truth
        decision = self._add("decision", [self._operand(value)], Decision, *self._asker())
        first = self._questions.setdefault(self._origins.identity_of(value), decision)
        if first is not decision:
            self._run.repeats[decision], truth = first, self._run.answers[first]
        if self._run.sought.get(decision, truth) != truth:
            raise Abandon
        self._run.origins[decision] = origin
        return self._run.answers.setdefault(decision, self._run.forced.get(decision, truth))

    def pin_value(self, tensor: Tensor) -> None:
        value = self.value_of(tensor)
        with untraced():
            expected = tensor.item() if tensor.dim() == 0 else tensor.detach().clone()
        self._pin(value, self._origins.content_of(value), "value", 0, expected)

    def pin_size(self, tensor: Tensor, dimension: int) -> None:
        value = self.value_of(tensor)
        with untraced():
            size = tensor.size(dimension)
        origin = self._origins.size_of(value, dimension) | Origin(numbers=frozenset([size]))
        self._pin(value, origin, "size", dimension, size)

    def pin_rank(self, tensor: Tensor) -> None:
        """A rank varies only through `squeeze`."""
        for value in sorted(self._origins.squeezes_before(self.value_of(tensor)), key=lambda each: each.unique()):
            self._pin(value, Origin(sizes=True), "rank", 0, value.type().dim())

    def finish(self, outputs: Any) -> None:
        for name, leaf in leaves(outputs).items():
            if not isinstance(leaf, Tensor):
                raise TypeError(f"a trace returns only tensors, and the output `{name or 0}` is {leaf!r}")
        operands = tuple(self._operand(self.value_of(tensor)) for tensor in tensors(outputs).values())
        with untraced():
            structure = map_tensors(outputs, lambda *_: torch.empty(0))
        self._run.operands[self._catalogue.step(repr(structure), lambda: Return((), (), structure))] = operands

    def _pin(
        self, value: Any, origin: Origin, reading: Literal["value", "size", "rank"], dimension: int, expected: Any
    ) -> None:
        question = self._origins.identity_of(value), reading, dimension
        if not origin.varies or question in self._pinned:
            return
        self._pinned.add(question)
        key = reading, dimension, self._catalogue.content_of(expected)
        pin = self._add(key, [self._operand(value)], Pin, *self._asker(), reading, dimension, expected)
        self._run.origins[pin], self._run.answers[pin] = origin, True

    def _add(self, key: Hashable, operands: list[Operand], kind: Callable[..., S], *fields: Any) -> S:
        place, layers = self._places.advance()
        step = self._catalogue.step((place, key), lambda: kind(place, layers, *fields))
        self._run.operands[step] = tuple(operands)
        return step

    def _asker(self) -> tuple[Line | None, Hashable, bool]:
        frames = self._places.frames()
        asker = frames[1] if frames[0].f_code is torch._assert.__code__ else frames[0]
        return model_line(frames), instruction_of(asker), model_line([asker]) is not None

    def _appended(self) -> list[Any]:
        nodes, node = [], self._graph.return_node().prev()
        while node is not self._last:
            nodes.append(node)
            node = node.prev()
        return nodes[::-1]

    def _new_nodes(self) -> list[Any]:
        nodes: dict[Any, None] = {}

        def include(node: Any) -> None:
            if node not in nodes and node.kind() not in ("prim::Constant", "prim::TracedAttr"):
                # The tracer puts the conversion of a size to an argument further up, beside that size.
                for value in node.inputs():
                    if value.unique() not in self._operands:
                        include(value.node())
                nodes[node] = None

        for node in self._appended():
            include(node)
            self._last = node
        return list(nodes)

    def _operand(self, value: Any) -> Operand:
        if value.unique() in self._operands:
            return self._operands[value.unique()]
        node = value.node()
        if node.kind() == "prim::TracedAttr":
            content: Hashable = node.s("scope")
            self._origins.add_weight(value)
        else:
            constant = node.s("name") if node.hasAttribute("name") else value.toIValue()
            content = value.type().kind(), self._catalogue.content_of(constant)
            self._origins.add_constant(value, constant, content)
        return self._operands.setdefault(value.unique(), Fixed(content, value))
