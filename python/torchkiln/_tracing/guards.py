"""Places a guard wherever a program would have to guess, and says in words what it asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torchkiln._axes import Axes, sizes_of
from torchkiln._guards import Guard
from torchkiln._tracing.choices import Path
from torchkiln._tracing.explorer import Findings
from torchkiln._tracing.program import Program, Statement
from torchkiln._tracing.steps import Answers, Decision, Fixed, Operand, Operation, Pin, Result, Run, Step, Wire

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "floor_divide": "//", "remainder": "%"}
_COMPARISONS = {
    "eq": ("==", "!="),
    "ne": ("!=", "=="),
    "lt": ("<", ">="),
    "le": ("<=", ">"),
    "gt": (">", "<="),
    "ge": (">=", "<"),
}


@dataclass(eq=False)
class Refusal(Step):
    guard: Guard
    limits_inputs: bool  # Beyond their fixed sizes.


def guarded_statements(findings: Findings, axes: Axes) -> list[Statement]:
    """The statements that are needed, in order, with a refusal after the last decision of each untraced path."""
    program = findings.program
    order = {step: position for position, step in enumerate(program.statements)}
    untraced = [*findings.untraced, *({pin: False} for pin in program.answers if isinstance(pin, Pin))]
    untraced += _disagreements(program, program.needed([each for answers in untraced for each in answers]))

    refusals: dict[Step, list[Statement]] = {}
    for answers in untraced:
        decisions = sorted(answers, key=order.__getitem__)
        last = decisions[-1]
        wanted = " or ".join(_Wording(program, axes).of(decision, not answers[decision]) for decision in decisions)
        limits_inputs = last.is_models_own and last not in program.leaders and bool(findings.dynamic & answers.keys())
        refusal = Refusal(last.place, last.layers, Guard(wanted, last.line), limits_inputs)
        refusals.setdefault(last, []).append(Statement(refusal, _path_with(program, decisions, answers), ()))

    needed = program.needed([decision for answers in untraced for decision in answers])
    kept = [statement for step, statement in program.statements.items() if step in needed]
    return [each for statement in kept for each in (statement, *refusals.get(statement.step, ()))]


def _disagreements(program: Program, needed: set[Step]) -> list[Answers]:
    """Layers that compared the same sizes in every run share one answer. That they always do is checked."""
    return [
        {leader: answer, follower: not answer}
        for follower, leader in program.leaders.items()
        if leader in needed and not all(follower in run.repeats for run in program.runs if follower in run.answers)
        for answer in (True, False)
    ]


def _path_with(program: Program, decisions: Sequence[Decision], answers: Answers) -> Path:
    literals = [each for decision in decisions for each in program.statements[decision].path]
    return tuple(dict.fromkeys([*literals, *((decision, answers[decision]) for decision in decisions)]))


class _Wording:
    """Writes a condition on sizes with the names of the axes, where a size was that of one axis in every run."""

    def __init__(self, program: Program, axes: Axes) -> None:
        self._runs, self._axes = program.runs, axes

    def of(self, decision: Decision, answer: bool) -> str:
        run = next(run for run in self._runs if decision in run.answers)
        [operand] = run.operands[decision]
        if isinstance(decision, Pin):
            if decision.reading == "rank":
                return f"`squeeze` leaves {decision.expected} dimensions"
            number = self._formula(run, operand) if decision.reading == "value" else None
            return f"{number or 'the ' + decision.reading + ' that Python reads'} is {_brief(decision.expected)}"
        name, operands = _instruction_of(run, operand)
        terms = [self._formula(run, each) for each in operands]
        if name in _COMPARISONS and all(terms):
            return f"{terms[0]} {_COMPARISONS[name][not answer]} {terms[1]}"
        if number := self._formula(run, operand):
            return f"{number} {'!=' if answer else '=='} 0"
        return f"the condition at {decision.line.place if decision.line else 'a check of PyTorch'} is {str(answer).lower()}"

    def _formula(self, run: Run, operand: Operand, *, is_inner: bool = False) -> str | None:
        if isinstance(operand, Fixed):
            constant = None if operand.value.node().kind() == "prim::TracedAttr" else operand.value.toIValue()
            return str(constant) if isinstance(constant, int | float) else None
        if operand in run.sizes:
            return self._name_of(operand)
        name, operands = _instruction_of(run, operand)
        terms = [self._formula(run, each, is_inner=True) for each in operands[:2]]
        if name not in _OPERATORS or not all(terms):
            return None
        text = f"{terms[0]} {_OPERATORS[name]} {terms[1]}"
        return f"({text})" if is_inner else text

    def _name_of(self, size: Operand) -> str:
        seen: list[tuple[int, Mapping[str, int]]] = [
            (run.sizes[size], sizes_of(run.call, self._axes)) for run in self._runs if size in run.sizes
        ]
        axes = [axis for axis in seen[0][1] if all(value == sizes[axis] for value, sizes in seen)]
        return (
            axes[0] if axes else str(seen[0][0]) if len({value for value, _ in seen}) == 1 < len(seen) else "the size"
        )


def _instruction_of(run: Run, operand: Operand) -> tuple[str, list[Operand]]:
    """The operator that gave an operand, and what it read."""
    if not isinstance(operand, Result) or not isinstance(step := operand.step, Operation):
        return "", []
    instruction = [each for each in step.instructions for _ in range(each.outputs)][operand.index]

    def source(wire: Fixed | Wire) -> Operand:
        if isinstance(wire, Fixed):
            return wire
        return run.operands[step][wire.index] if wire.to == "operand" else Result(step, wire.index)

    return instruction.name.removeprefix("aten::"), list(map(source, instruction.inputs))


def _brief(value: object) -> str:
    return str(value) if isinstance(value, int | float) else "as it was"
