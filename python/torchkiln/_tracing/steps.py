"""What one traced run of the model did. Runs share the steps that they have in common."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Literal

from torchkiln._calls import Call
from torchkiln._lines import Line
from torchkiln._tracing.origins import Origin
from torchkiln._tracing.places import LayerCall, Place


@dataclass(eq=False)
class Step:
    place: Place
    layers: tuple[LayerCall, ...]


@dataclass(frozen=True)
class Fixed:
    """A constant or a weight. `value` is the tracer's, in the first run that met it."""

    content: Hashable
    value: Any = field(compare=False)


@dataclass(frozen=True)
class Input:
    name: str


@dataclass(frozen=True)
class Result:
    step: Step
    index: int


Operand = Fixed | Input | Result


@dataclass(frozen=True)
class Wire:
    """Leads to an operand of the same operation, or to one of its earlier results."""

    to: Literal["operand", "result"]
    index: int


@dataclass(frozen=True)
class Instruction:
    """One node of the tracer's graph."""

    name: str
    inputs: tuple[Fixed | Wire, ...]
    outputs: int
    node: Any = field(compare=False)


@dataclass(eq=False)
class Operation(Step):
    """One call of PyTorch. With another constant or weight it is another operation, so only tensors need merging."""

    instructions: tuple[Instruction, ...]
    has_effect: bool
    writes_weights: bool
    graph: Any  # Owns the nodes.


@dataclass(eq=False)
class Decision(Step):
    """Python asks whether its operand is true."""

    line: Line | None
    site: Hashable  # The instruction that asks, whichever layer it is running for.
    is_models_own: bool  # And not one of PyTorch's checks of its arguments.


@dataclass(eq=False)
class Pin(Decision):
    """Python takes a number from its operand, so what follows is right only if that is `expected`."""

    reading: Literal["value", "size", "rank"]
    dimension: int
    expected: Any


@dataclass(eq=False)
class Return(Step):
    outputs: Any  # Their structure. The operands are its tensors.


Answers = dict[Decision, bool]


class Ending(Enum):
    RETURNED = auto()
    RAISED = auto()  # By `raise` or `assert`, as it will on any input that takes this path.
    CRASHED = auto()  # Elsewhere in Python, as on a variable that this path never set.
    FAILED = auto()  # In an operator, perhaps only because these inputs do not belong on this path.


@dataclass(eq=False)
class Run:
    call: Call
    forced: Answers
    sought: Answers  # The run is of no use unless it gives these by itself.
    ending: Ending = Ending.RETURNED
    error: BaseException | None = None
    outputs: Any = None
    operands: dict[Step, tuple[Operand, ...]] = field(default_factory=dict)  # In order.
    answers: Answers = field(default_factory=dict)
    origins: dict[Decision, Origin] = field(default_factory=dict)
    repeats: dict[Decision, Decision] = field(default_factory=dict)  # The first to ask the very same question.
    sizes: dict[Operand, int] = field(default_factory=dict)

    def contradicts(self, other: "Run") -> bool:
        """Whether the two part ways, or return other structures, with no decision to account for it."""
        if next(reversed(self.operands)) is not next(reversed(other.operands)):
            return True
        for own, others in zip(self.operands.items(), other.operands.items(), strict=False):
            if own != others:
                return True
            if isinstance(own[0], Decision) and self.answers[own[0]] != other.answers[own[0]]:
                return False
        return False

    def is_in_order(self) -> bool:
        places = [step.place for step in self.operands][:-1]
        return places == sorted(places)

    def twins_in(self, other: "Run") -> dict[Step, Step]:
        """If other lines gave just the same graph, the operation of `other` that each of ours stands for."""
        if len(self.operands) != len(other.operands):
            return {}
        twins = {own: twin for own, twin in zip(self.operands, other.operands, strict=True) if own is not twin}
        are_alike = all(
            isinstance(own, Operation)
            and isinstance(twin, Operation)
            and own.instructions == twin.instructions
            and [name for name, _ in own.layers] == [name for name, _ in twin.layers]
            for own, twin in twins.items()
        )
        return twins if are_alike and self.renamed(twins).operands == other.operands else {}

    def renamed(self, twins: Mapping[Step, Step]) -> "Run":
        def operand(old: Operand) -> Operand:
            return Result(twins[old.step], old.index) if isinstance(old, Result) and old.step in twins else old

        operands = {twins.get(step, step): tuple(map(operand, old)) for step, old in self.operands.items()}
        return replace(self, operands=operands, sizes={operand(old): size for old, size in self.sizes.items()})
