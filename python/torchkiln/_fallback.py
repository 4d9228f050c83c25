"""Tries the kinds of capture in turn, and gives one reason if none is right."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from torchkiln._borrow import EagerModel
from torchkiln._check import Runner, check, outputs_of
from torchkiln._errors import CaptureError, summary
from torchkiln._exporting import export
from torchkiln._kinds import Capture, Kind, script
from torchkiln._lines import line_of_error
from torchkiln._other_weights import check_other_weights
from torchkiln._state import check_state
from torchkiln._tracing import trace
from torchkiln._trials import Subject

KINDS: dict[Kind, Callable[[EagerModel, Sequence[Subject]], Capture]] = {
    "trace": trace,
    "export": export,
    "script": script,
}


@dataclass
class Attempts:
    eager: EagerModel
    subjects: Sequence[Subject]
    takes_checkpoints: bool
    further_check: Callable[[Runner], None] | None

    def best_of(self, kinds: Sequence[Kind]) -> tuple[Kind, Capture]:
        """The first that takes every size that was tried, or else the first that is right on those that it takes."""
        failures: dict[Kind, CaptureError] = {}
        narrow = None
        for kind in kinds:
            try:
                capture, is_whole = self._checked(kind)
            except CaptureError as failure:
                failures[kind] = failure
                continue
            if is_whole:
                return kind, capture
            narrow = narrow or (kind, capture)
        if narrow:
            return narrow
        raise self._refusal(failures)

    def _checked(self, kind: Kind) -> tuple[Capture, bool]:
        try:
            self.eager.rewind()
            capture = KINDS[kind](self.eager, self.subjects)
            is_whole = [check(capture, self.eager, subject) for subject in self.subjects]
            for subject in self.subjects if kind != "script" else ():  # A script keeps its attributes.
                check_state(capture, self.eager, subject)
            if self.further_check:
                self.eager.rewind()
                self.further_check(partial(outputs_of, capture.open()))
            if self.takes_checkpoints:
                check_other_weights(capture, self.eager, self.subjects)
        except CaptureError:
            raise
        except Exception as error:
            line = line_of_error(error)
            raise CaptureError(f"at {line}: {summary(error)}" if line else summary(error)) from error
        return capture, all(is_whole)

    def _refusal(self, failures: dict[Kind, CaptureError]) -> CaptureError:
        """It recommends another kind only after seeing that work."""
        kind, failure = next(iter(failures.items()))
        for other in [each for each in KINDS if each not in failures]:
            try:
                self._checked(other)
            except CaptureError as further:
                failures[other] = further
                continue
            flags = "-o model.pt2" if other == "export" else f"--as {other} -o model.pt"
            hint = f'it can be captured as `{other}`: use `{flags}`, or `kind="{other}"` with such a name'
            return _chained(f"the capture as `{kind}` failed: {failure.cause}", hint, failure)
        # A failure with a way out has been traced to the model's code. The others are PyTorch's own errors.
        failure = next((each for each in failures.values() if each.hint), failure)
        hint = failure.hint or "write that code with PyTorch's own operators, on tensors, and return only tensors"
        return _chained(f"the model cannot be captured: {failure.cause}", hint, failure)


def _chained(cause: str, hint: str, failure: CaptureError) -> CaptureError:
    error = CaptureError(cause, hint, status=failure.status)
    error.__cause__ = failure.__cause__
    return error
