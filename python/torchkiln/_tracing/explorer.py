"""Chooses the runs that show both sides of every decision, and how the decisions act together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from torchkiln._axes import resized, sizes_of
from torchkiln._calls import Call
from torchkiln._errors import CaptureError, summary
from torchkiln._tracing.choices import Entangled
from torchkiln._tracing.doubts import are_compatible, doubts_about
from torchkiln._tracing.evidence import Evidence, pin_on_values
from torchkiln._tracing.program import Program
from torchkiln._tracing.steps import Answers, Decision, Ending, Operation, Pin, Run
from torchkiln._trials import Subject, other_values, sizes_near

# A `while` has ever another side. And ONNX files, being protocol buffers, cannot nest much deeper.
DEEPEST = 28
MOST_RETRIES = 3
MOST_ROUNDS = 24
MOST_SEARCHED_SIZES = 400

SCRIPT_IT = "move that code into a function marked `@torch.jit.script_if_tracing`"

# Traces a call with some answers forced. It ends early where an answer differs from the third argument's.
Trace = Callable[[Call, Answers, Answers], Run]


@dataclass
class Findings:
    program: Program
    untraced: list[Answers]  # Answers that no run had together, and that guards must therefore turn away.
    dynamic: set[Decision]  # Those that depend on the inputs' values or on a dynamic axis.


class Explorer:
    def __init__(self, trace: Trace, subject: Subject) -> None:
        self._trace, self._subject = trace, subject
        self._call, self._axes = subject.call, subject.axes
        self._other_sizes, self._other_values = subject.extreme_calls(), other_values(subject.call)
        self._seen = Evidence(subject.axes)
        self._tried: set[frozenset[tuple[Decision, bool]]] = set()
        self._rejected: list[Answers] = []  # The model itself raises on these.
        self._failed_wishes: list[Answers] = []
        self._failures: dict[Decision, str] = {}
        self._searched = 0

    def explore(self) -> Findings:
        first = self._trace(self._call, {}, {})
        if first.error:
            raise first.error
        if pin := pin_on_values(first):
            raise CaptureError(
                f"Python turns a value of the inputs into a number at {pin.line}, and a trace would fix that number",
                f"keep it in a tensor, or use `.item()` with no `int`, `float` or `range` around it, or {SCRIPT_IT}",
            )
        if not self._seen.admit(first):
            raise CaptureError(
                "it has a Python loop that a trace cannot follow, such as a `while` on values", SCRIPT_IT
            )
        try:
            return self._findings(self._settled_program())
        except Entangled:
            places = dict.fromkeys(each.line.place for run in self._seen.runs for each in run.answers if each.line)
            raise CaptureError(
                f"its decisions, at {', '.join([*places][:5])}, act together in too many ways to keep each",
                f"compute with `torch.where`, or {SCRIPT_IT}",
            ) from None

    def _settled_program(self) -> Program:
        for _ in range(MOST_ROUNDS):
            self._see_other_sides()
            program = Program(self._seen.runs)
            wishes = list(filter(self._is_open, doubts_about(program)))
            if not wishes:
                return program
            while wishes:
                wishes = self._grant_some(program, wishes)
        raise Entangled

    def _see_other_sides(self) -> None:
        while one_sided := [each for each in self._seen.one_sided() if frozenset([each[1:]]) not in self._tried]:
            if self._other_sizes and not all(self._seen.origin_of(decision).values for _, decision, _ in one_sided):
                self._admit_all(self._other_sizes)
                continue
            parent, first, answer = one_sided[0]
            kind = parent, first.site, answer, self._seen.is_dynamic(first)
            # All layers take the other side in one run.
            batch = [
                each for run, each, other in one_sided if (run, each.site, other, self._seen.is_dynamic(each)) == kind
            ]
            self._see_other_side(parent, batch, answer)

    def _see_other_side(self, parent: Run, batch: Sequence[Decision], answer: bool) -> None:
        first, origin = batch[0], self._seen.origin_of(batch[0])
        self._tried.add(frozenset([(first, answer)]))
        if self._seen.depths[first] >= DEEPEST:
            self._failures[first] = "it is a loop whose length depends on the inputs"
            return
        run = self._force(parent.call, parent.forced | dict.fromkeys(batch, answer))
        is_dynamic = self._seen.is_dynamic(first)
        if run.ending is Ending.RAISED:
            self._rejected += [{decision: answer} for decision in batch]
        elif not is_dynamic and not origin.weights:
            self._seen.admit_if_free(run, batch)
        elif (is_dynamic or not _writes_more(run, parent)) and self._seen.admit(run, self._seen.depths[first] + 1):
            return
        elif is_dynamic and (self._find_inputs({first: answer}) or origin.values):
            self._failures[first] = _failure_of(run)
            if len(batch) > 1 and origin.values:  # Another layer's side may have been the one that failed.
                self._see_other_side(parent, batch[: len(batch) // 2], answer)
            return
        self._tried.update(frozenset([(decision, answer)]) for decision in batch)

    def _grant_some(self, program: Program, wishes: Sequence[Answers]) -> list[Answers]:
        """Traces as many of the wishes as one run can have, and returns those that are still open."""
        together: Answers = {}
        packed = []
        for wish in wishes:
            if are_compatible(together, wish):
                together |= wish
                packed.append(wish)
        self._grant(program, packed)
        return list(filter(self._is_open, wishes))

    def _grant(self, program: Program, wishes: Sequence[Answers]) -> None:
        together = {decision: answer for wish in wishes for decision, answer in wish.items()}
        nearest = self._seen.nearest_to(together)
        run = self._force(nearest.call, program.with_followers(together))
        if self._seen.admit(run):
            granted = [wish for wish in wishes if wish.items() <= run.answers.items()]
            self._tried.update(frozenset(wish.items()) for wish in granted or wishes[:1])
        elif len(wishes) > 1:
            for half in (wishes[: len(wishes) // 2], wishes[len(wishes) // 2 :]):
                if still_open := list(filter(self._is_open, half)):
                    self._grant(program, still_open)
        elif run.ending in (Ending.RAISED, Ending.CRASHED):  # Each answer alone was traced, so they do not go together.
            self._failed_wishes.append(together)
            self._rejected.append(together)
        elif not self._find_inputs(together):
            self._failed_wishes.append(together)
            self._failures.update(dict.fromkeys(together, _failure_of(run)))

    def _force(self, call: Call, forced: Answers) -> Run:
        """A later decision may notice that the inputs do not belong on this path. It then gets the other answer too."""
        run = self._trace(call, forced, {})
        for _ in range(MOST_RETRIES):
            asked = [decision for decision in run.answers if not isinstance(decision, Pin)]
            if not run.error or not asked or asked[-1] in run.forced:
                return run
            retry = self._trace(call, run.forced | {asked[-1]: not run.answers[asked[-1]]}, {})
            if run.ending is not Ending.RAISED and retry.error:
                return run
            run = retry
        return run

    def _find_inputs(self, wish: Answers) -> bool:
        """Looks for inputs that really take these answers, since forcing them on the example has failed."""
        if any(self._seen.origin_of(decision).values for decision in wish):
            for run in self._admit_all(self._other_values):
                if run.error and self._subject.fails_on(run.call):
                    self._rejected.append(dict([*run.answers.items()][-1:]))
        for call in self._resized_for(wish):
            if self._seen.has_run_with(wish) or self._searched >= MOST_SEARCHED_SIZES:
                break
            self._searched += 1
            self._seen.admit(self._trace(call, {}, wish))
        return self._seen.has_run_with(wish)

    def _resized_for(self, wish: Answers) -> Iterator[Call]:
        nearest = self._seen.nearest_to(wish)
        sizes = sizes_of(nearest.call, self._axes)
        missed = [decision for decision, answer in wish.items() if nearest.answers.get(decision) != answer]
        for axis in [axis for axis in sizes if any(self._seen.moves_with(decision, axis) for decision in missed)]:
            numbers = {number for decision in missed for number in self._seen.origin_of(decision).numbers}
            for size in sizes_near(nearest.call, sizes, axis, numbers):
                yield resized(nearest.call, self._axes, {axis: size})

    def _admit_all(self, calls: list[Call]) -> list[Run]:
        """Uses the calls up."""
        runs = [self._trace(call, {}, {}) for call in calls]
        calls.clear()
        for run in runs:
            self._seen.admit(run)
        return runs

    def _findings(self, program: Program) -> Findings:
        untraced = [{decision: answer} for _, decision, answer in self._seen.one_sided()]
        for doubt in doubts_about(program):
            if not any(each.items() <= doubt.items() for each in untraced):
                untraced.append(doubt)
        for answers in untraced:
            is_check = any(each and each.items() <= answers.items() for each in self._rejected)
            for decision in () if is_check else answers:
                if self._seen.origin_of(decision).values and decision in self._failures:
                    raise CaptureError(
                        f"the model decides on its inputs' values at {decision.line}, "
                        f"and the other side cannot be traced: {self._failures[decision]}",
                        f"give an example that takes that side, or compute with `torch.where`, or {SCRIPT_IT}",
                    )
        return Findings(program, untraced, set(filter(self._seen.is_dynamic, program.answers)))

    def _is_open(self, wish: Answers) -> bool:
        is_hopeless = any(each.items() <= wish.items() for each in self._failed_wishes)
        return frozenset(wish.items()) not in self._tried and not is_hopeless and not self._seen.has_run_with(wish)


def _writes_more(run: Run, parent: Run) -> bool:
    """A flag among the weights often guards their one-time set-up, which has no place in an artifact."""
    return any(isinstance(step, Operation) and step.writes_weights for step in run.operands.keys() - parent.operands)


def _failure_of(run: Run) -> str:
    if run.error:
        return summary(run.error)
    if pin := pin_on_values(run):
        return f"Python turns a value into a number at {pin.line}"
    return "it returns other outputs, or depends on something that is no tensor"
