"""Finds the answers for which a program is still a guess, since no run has had them together."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import Any

from torchkiln._tracing.choices import Choice, Entangled, Path, Test
from torchkiln._tracing.program import Program
from torchkiln._tracing.steps import Answers, Decision, Step

MOST_WAYS = 256
MOST_DECISIONS_IN_THREES = 8


def doubts_about(program: Program) -> list[Answers]:
    """Each way to each outcome of each step, with each answer to each earlier decision.

    That pairs every two decisions. Since one run serves many pairs, the runs grow only as their logarithm.
    """
    order = {step: position for position, step in enumerate(program.statements)}
    ways = _Ways(program)
    decisions = [test for test in program.explainer.tests if isinstance(test, Decision)]
    sides = [(each, way) for each in decisions for answer in (True, False) for way in _few(ways.to(each, answer, {}))]

    rules = {frozenset(way.items()): order[decision] for decision, way in sides}
    rules |= {frozenset(way.items()): position for step, position in order.items() for way in ways.through(step)}
    doubts = list(_among_flags(sides))
    others = [(order[decision], way, program.runs_with(way)) for decision, way in sides]
    for items, position in rules.items():
        rule = dict(sorted(items, key=lambda item: order[item[0]]))
        runs = program.runs_with(rule)
        unseen = [way for at, way, seen in others if at < position and not runs & seen and are_compatible(rule, way)]
        doubts += [rule | way for way in unseen] if runs else [rule]
    distinct = {frozenset(doubt.items()): doubt for doubt in sorted(doubts, key=len)}
    return [doubt for doubt in distinct.values() if not program.runs_with(doubt)]


def _among_flags(sides: Sequence[tuple[Decision, Answers]]) -> Iterator[Answers]:
    """Answers that Python keeps for later may have no effect until three of them agree, or all."""
    for three in combinations([way for _, way in sides], 3) if len(sides) <= 2 * MOST_DECISIONS_IN_THREES else ():
        if all(are_compatible(*pair) for pair in combinations(three, 2)):
            yield three[0] | three[1] | three[2]
    for answer in (True, False):
        yield {decision: answer for _, way in sides if set(way.values()) == {answer} for decision in way}


def are_compatible(first: Answers, second: Answers) -> bool:
    return all(first.get(decision, answer) == answer for decision, answer in second.items())


class _Ways:
    """Each method extends some answers, in every way that leads where it says."""

    def __init__(self, program: Program) -> None:
        self._statements, self._first_uses = program.statements, program.explainer.first_uses
        self._along: dict[Path, list[Answers]] = {}

    def through(self, step: Step) -> list[Answers]:
        """To the step, and on to each outcome of the choices that it is the first to need."""
        path, operands = self._statements[step].path, self._statements[step].operands
        if path not in self._along:
            self._along[path] = _few(self.along(path, {}))
        new = [each for each in (*operands, *(test for test, _ in path)) if self._first_uses.get(each) is step]
        found = list(self._along[path]) if path else []
        for choice in new:
            starts = self._along[path] if choice in operands else [{}]
            found += _few(way for start in starts for way, _ in self.into(choice, start, step))
        return found

    def along(self, path: Path, answers: Answers) -> Iterator[Answers]:
        if not path:
            yield answers
            return
        for way in self.to(*path[-1], answers):
            yield from self.along(path[:-1], way)

    def to(self, test: Test, answer: bool, answers: Answers) -> Iterator[Answers]:
        if isinstance(test, Choice):
            yield from (way for way, outcome in self.into(test, answers, None) if outcome is answer)
        elif test not in answers:
            yield from ({**way, test: answer} for way in self.along(self._statements[test].path, answers))
        elif answers[test] == answer:
            yield answers

    def into(self, expression: Any, answers: Answers, step: Step | None) -> Iterator[tuple[Answers, Any]]:
        """With a step, it stops at a choice that an earlier step has needed."""
        if not isinstance(expression, Choice) or (step and self._first_uses[expression] is not step):
            yield answers, expression
            return
        for answer in (True, False):
            for way in self.to(expression.test, answer, answers):
                yield from self.into(expression.side(answer), way, step)


def _few(ways: Iterator[Answers]) -> list[Answers]:
    found = list(islice(ways, MOST_WAYS))
    if len(found) == MOST_WAYS:
        raise Entangled
    return found
