"""Explains how runs differ by the decisions that they took. A set of runs is the bits of an integer."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from torchkiln._tracing.choices import Choice, Entangled, Path, Test
from torchkiln._tracing.steps import Decision, Result, Step

# The runs that had each outcome.
Outcomes = Mapping[Hashable, int]

MOST_GUESSES = 64


class Explainer:
    """Meets the steps in order. Of several explanations it takes the one by the latest decision."""

    def __init__(self, everywhere: int) -> None:
        self.everywhere = everywhere
        self.paths: dict[Step, Path] = {}
        self.tests: dict[Test, Outcomes] = {}  # Those that went both ways.
        self.first_uses: dict[Choice, Step] = {}
        self._step: Step
        self._choices: dict[Hashable, Choice] = {}
        self._giving: dict[Hashable, list[Choice]] = {}
        self._known_paths: dict[int, Path] = {}
        self._guesses = 0

    def add_step(self, step: Step, runs: int) -> Path:
        """The answers under which the step happens, given that it did in just these runs."""
        self._step, self._guesses = step, 0
        if runs not in self._known_paths:
            self._known_paths[runs] = self._path_for(runs)
        return self.paths.setdefault(step, self._known_paths[runs])

    def add_test(self, test: Test, answers: Outcomes) -> None:
        self.tests[test] = answers
        self._known_paths.clear()

    def explain(self, outcomes: Outcomes) -> Any:
        """For the latest step: the one outcome, or a choice that gives each outcome in the runs that had it."""
        first = next(iter(outcomes))
        # A variable that an earlier branch may have replaced has outcomes that these runs need not show.
        for choice in reversed(self._giving.get(first, [])):
            if all(runs & ~choice.runs.get(outcome, 0) == 0 for outcome, runs in outcomes.items()):
                return choice
        if len(outcomes) == 1:
            return first
        path, runs = self._best_split(outcomes)
        inside, outside = (self.explain(_restricted(outcomes, where)) for where in (runs, ~runs))
        for test, answer in reversed(path):
            inside = self._choice(test, inside, outside) if answer else self._choice(test, outside, inside)
        return inside

    def _path_for(self, runs: int) -> Path:
        if runs == self.everywhere:
            return ()
        if path := next((path for path, where in self._sides() if where == runs), None):
            return path
        presence = self.explain({True: runs, False: self.everywhere & ~runs})
        self.add_test(presence, presence.runs)
        return ((presence, True),)

    def _best_split(self, outcomes: Outcomes) -> tuple[Path, int]:
        """A path that some of the runs took, and all the runs that took it."""
        within = sum(outcomes.values())
        # Most often a variable has the result of the latest operation that assigned to it.
        results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
        for result in sorted(results, key=lambda each: each.step.place, reverse=True):
            path = self.paths[result.step]
            if (runs := self._runs_on(path)) & within == outcomes[result]:
                return path, runs
        sides = [(path, runs) for path, runs in self._sides() if runs & within not in (0, within)]
        if exact := next((side for side in sides if side[1] & within in outcomes.values()), None):
            return exact

        def merit(side: tuple[Path, int]) -> tuple[bool, int, bool]:
            inside = _restricted(outcomes, side[1])
            return len(inside) == 1, (side[1] & within).bit_count(), False not in inside

        self._guesses += 1
        if self._guesses > MOST_GUESSES or not sides:
            raise Entangled
        return max(sides, key=merit)

    def _sides(self) -> Iterator[tuple[Path, int]]:
        for test, answers in reversed(self.tests.items()):
            for answer in (True, False):
                yield (*(self.paths[test] if isinstance(test, Decision) else ()), (test, answer)), answers[answer]

    def _choice(self, test: Test, yes: Any, no: Any) -> Choice:
        if (test, yes, no) not in self._choices:
            runs: dict[Hashable, int] = {}
            taken = self.tests[test][True]
            for side, where in ((yes, taken), (no, self.everywhere & ~taken)):
                for outcome, found in (side.runs if isinstance(side, Choice) else {side: where}).items():
                    runs[outcome] = runs.get(outcome, 0) | (found & where)
            choice = self._choices[test, yes, no] = Choice(test, yes, no, runs)
            self.first_uses[choice] = self._step
            for outcome in runs.keys() - {True, False}:
                self._giving.setdefault(outcome, []).append(choice)
        return self._choices[test, yes, no]

    def _runs_on(self, path: Path) -> int:
        runs = self.everywhere
        for test, answer in path:
            runs &= self.tests[test][answer]
        return runs


def _restricted(outcomes: Outcomes, within: int) -> Outcomes:
    return {outcome: runs & within for outcome, runs in outcomes.items() if runs & within}
