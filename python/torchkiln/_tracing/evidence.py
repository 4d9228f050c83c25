"""The runs that have been traced to their end, and what they show of each decision."""

import operator
from collections.abc import Iterator, Sequence
from functools import reduce

from torchkiln._axes import Axes, sizes_of
from torchkiln._tracing.formulas import formula_of
from torchkiln._tracing.origins import Origin
from torchkiln._tracing.program import Program
from torchkiln._tracing.steps import Answers, Decision, Pin, Run, Step


class Evidence:
    def __init__(self, axes: Axes) -> None:
        self.runs: list[Run] = []
        self.depths: dict[Decision, int] = {}  # How many other sides had to be traced to get there.
        self._axes = axes
        self._twins: dict[Step, Step] = {}
        self._needing_other_sizes: set[tuple[Decision, bool]] = set()

    def admit(self, run: Run, depth: int = 0) -> bool:
        """Keeps the run, unless one program cannot hold it with the others."""
        if run.error or pin_on_values(run):
            return False
        run = run.renamed(self._twins) if self._twins else run
        twins = next(filter(None, map(run.twins_in, self.runs)), {})
        if twins and not any(step in other.operands for step in twins for other in self.runs):
            self._twins |= twins
            run = run.renamed(twins)
        if not run.is_in_order() or any(run.contradicts(other) for other in self.runs):
            return False
        self.runs.append(run)
        self.depths = dict.fromkeys(run.answers, depth) | self.depths
        return True

    def admit_if_free(self, run: Run, batch: Sequence[Decision]) -> None:
        """A decision on fixed sizes gets no branch. It needs no guard either if its other side does the same."""
        if self.admit(run) and Program(self.runs).needed() & set(batch):
            self.runs.pop()
        self._needing_other_sizes.update((decision, run.forced[decision]) for decision in batch)

    def one_sided(self) -> Iterator[tuple[Run, Decision, bool]]:
        """Each decision with the first run that took it, and the answer that it never had."""
        seen = {item for run in self.runs for item in run.answers.items()}
        for run in self.runs:
            for decision, answer in run.answers.items():
                is_open = not isinstance(decision, Pin) and decision not in run.repeats
                if is_open and (decision, not answer) not in seen:
                    seen.add((decision, not answer))
                    yield run, decision, not answer

    def has_run_with(self, wish: Answers) -> bool:
        return any(wish.items() <= run.answers.items() for run in self.runs)

    def origin_of(self, decision: Decision) -> Origin:
        return reduce(operator.or_, (run.origins[decision] for run in self.runs if decision in run.origins), Origin())

    def is_dynamic(self, decision: Decision) -> bool:
        if all(self._needing_other_sizes & run.answers.items() for run in self.runs if decision in run.answers):
            return False
        if (formula := formula_of(decision, self.runs, self._axes)) is not None:
            return bool(formula.free_symbols)
        axes = sizes_of(self.runs[0].call, self._axes)
        return self.origin_of(decision).values or any(self.moves_with(decision, axis) for axis in axes)

    def moves_with(self, decision: Decision, axis: str) -> bool:
        """It may, unless it compared the same numbers at two sizes of the axis."""
        taking = [run for run in self.runs if decision in run.origins]
        if not taking[0].origins[decision].sizes:
            return False
        sizes = [(sizes_of(run.call, self._axes), run.origins[decision].numbers) for run in taking]
        apart = [
            numbers != others
            for own, numbers in sizes
            for other, others in sizes
            if {name for name in own if own[name] != other[name]} == {axis}
        ]
        return any(apart) or not apart

    def nearest_to(self, wish: Answers) -> Run:
        """Of the runs with no forced answer, the one that has most of these."""
        return max(
            (run for run in self.runs if not run.forced), key=lambda run: len(run.answers.items() & wish.items())
        )


def pin_on_values(run: Run) -> Pin | None:
    return next((each for each, origin in run.origins.items() if isinstance(each, Pin) and origin.values), None)
