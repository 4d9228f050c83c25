"""Merges runs into one program, in which each step says under which answers it happens and what it then reads."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from torchkiln._tracing.choices import Choice, Path, parts_of
from torchkiln._tracing.explainer import Explainer
from torchkiln._tracing.steps import Answers, Decision, Operation, Result, Return, Run, Step


@dataclass
class Statement:
    step: Step
    path: Path
    operands: tuple[Any, ...]  # Each is an operand, or a choice of them.


class Program:
    """Does what each of the runs did. For other answers it is a guess, until no doubt is left."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        self.statements: dict[Step, Statement] = {}
        # Where each decision had each answer.
        self.answers: dict[Decision, dict[Hashable, int]] = {}
        # For a decision that many layers take, the first of them. It is the one that branches ask.
        self.leaders: dict[Decision, Decision] = {}
        self.explainer = Explainer((1 << len(runs)) - 1)
        self._questions: dict[Hashable, Decision] = {}

        readings: dict[Step, dict[tuple[Any, ...], int]] = {}
        for index, run in enumerate(runs):
            for step, operands in run.operands.items():
                seen = readings.setdefault(step, {})
                seen[operands] = seen.get(operands, 0) | 1 << index
        for step in sorted(readings, key=lambda step: (isinstance(step, Return), step.place)):
            self._add(step, readings[step])

    def runs_with(self, answers: Answers) -> int:
        runs = self.explainer.everywhere
        for decision, answer in answers.items():
            runs &= self.answers.get(decision, {}).get(answer, 0)
        return runs

    def with_followers(self, answers: Answers) -> Answers:
        return answers | {each: answers[leader] for each, leader in self.leaders.items() if leader in answers}

    def other_sides(self) -> list[Run]:
        """Runs that together take the branches that the first does not. Those on its inputs are preferred."""
        first, needed = self.runs[0], self.needed()
        left = {step for step in needed if isinstance(step, Operation)} - first.operands.keys()
        chosen = []
        for run in sorted(self.runs[1:], key=lambda run: run.call is not first.call):
            if not left.isdisjoint(run.operands):
                left -= run.operands.keys()
                chosen.append(run)
        return chosen

    def needed(self, asked: Sequence[Decision] = ()) -> set[Step]:
        """The steps that the outputs, the effects and the decisions that are `asked` depend on."""
        needed: set[Step] = set(asked)
        seen: set[Choice] = set()
        for step, statement in reversed(self.statements.items()):
            if step in needed or isinstance(step, Return) or (isinstance(step, Operation) and step.has_effect):
                needed.add(step)
                for expression in (*statement.operands, *(test for test, _ in statement.path)):
                    needed.update(
                        part.step if isinstance(part, Result) else part for part in parts_of(expression, seen)
                    )
        return needed & self.statements.keys()

    def _add(self, step: Step, readings: dict[tuple[Any, ...], int]) -> None:
        path = self.explainer.add_step(step, sum(readings.values()))
        operands = []
        for alternatives in zip(*readings, strict=True):
            outcomes: dict[Hashable, int] = {}
            for operand, runs in zip(alternatives, readings.values(), strict=True):
                outcomes[operand] = outcomes.get(operand, 0) | runs
            operands.append(self.explainer.explain(outcomes))
        self.statements[step] = Statement(step, path, tuple(operands))
        if isinstance(step, Decision):
            self._add_decision(step)

    def _add_decision(self, decision: Decision) -> None:
        taking = {index: run for index, run in enumerate(self.runs) if decision in run.answers}
        answers = self.answers[decision] = {}
        for index, run in taking.items():
            answers[run.answers[decision]] = answers.get(run.answers[decision], 0) | 1 << index
        if len(answers) == 1:
            return
        if leader := self._leader_of(decision, taking):
            self.leaders[decision] = self.leaders.get(leader, leader)
        else:
            self.explainer.add_test(decision, answers)

    def _leader_of(self, decision: Decision, taking: dict[int, Run]) -> Decision | None:
        """An earlier decision that asked the very same question, or had the same line compare the same sizes."""
        first = next(iter(taking.values())).repeats.get(decision)
        if first and all(run.repeats.get(decision) is first for run in taking.values()):
            is_in_step = all(run.answers[first] == run.answers[decision] for run in taking.values())
            return first if is_in_step else None
        origins = [run.origins[decision] for run in taking.values()]
        if any(origin.values or origin.weights for origin in origins):
            return None
        question = decision.site, frozenset(self.answers[decision].items()), tuple(origins)
        leader = self._questions.setdefault(question, decision)
        return None if leader is decision else leader
