"""Places a guard wherever a program would have to guess, and says in words what it asks for."""

from collections.abc import Sequence
from dataclasses import dataclass

import sympy

from torchkiln._axes import Axes
from torchkiln._guards import Guard, spelled
from torchkiln._tracing.choices import Path
from torchkiln._tracing.explorer import Findings
from torchkiln._tracing.formulas import formula_of
from torchkiln._tracing.program import Program, Statement
from torchkiln._tracing.steps import Answers, Decision, Pin, Step


@dataclass(eq=False)
class Refusal(Step):
    guard: Guard
    limits_inputs: bool  # Beyond their fixed sizes.


def guarded_statements(findings: Findings, axes: Axes) -> list[Statement]:
    """The statements that are needed, in order, with a refusal after the last decision of each untraced path."""
    program = findings.program
    order = {step: position for position, step in enumerate(program.statements)}
    untraced: list[Answers] = [{pin: False} for pin in program.answers if isinstance(pin, Pin)]
    untraced += findings.untraced
    untraced += _disagreements(program, program.needed([each for answers in untraced for each in answers]))

    refusals: dict[Step, list[Statement]] = {}
    for answers in untraced:
        decisions = sorted(answers, key=order.__getitem__)
        last = decisions[-1]
        wanted = " or ".join(_wording(decision, not answers[decision], program, axes) for decision in decisions)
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


def _wording(decision: Decision, answer: bool, program: Program, axes: Axes) -> str:
    formula = formula_of(decision, program.runs, axes)
    if formula is not None and formula.free_symbols:
        return spelled(formula if answer else sympy.Not(formula))
    place = f" at {decision.line.place}" if decision.line else ""
    if not isinstance(decision, Pin):
        return f"the condition{place} is {str(answer).lower()}"
    expected = decision.expected if isinstance(decision.expected, int | float) else "as it was"
    return f"the {decision.reading} that Python reads{place} is {expected}"
