"""Finds state that a model keeps between calls, where three calls on the example would not show it."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from torch import Tensor

from torchkiln._borrow import EagerModel
from torchkiln._difference import difference
from torchkiln._errors import CaptureError
from torchkiln._kinds import Capture
from torchkiln._snapshot import reachable
from torchkiln._trials import Subject

KEEP_STATE = "keep that state in a buffer that is updated in place, or pass it in and return it"

# Far ahead, and a multiple of every period that people choose.
_MANY_CALLS = 720_720 * 1_000
_CALLS_TO_FILL = 32


def check_state(capture: Capture, eager: EagerModel, subject: Subject) -> None:
    """For a trace or an export, which keep only what is written into a tensor in place."""

    def is_unchanged() -> bool:
        eager.rewind(keeps_attributes=True)
        with suppress(Exception):
            return not difference(eager.outputs(subject.call), subject.example.expected)
        return False

    for prepare, what in _ways_to_age(eager, subject):
        if not all(is_unchanged() for _ in range(prepare())):
            raise _refusal(f"the model counts its calls in {what}, and its outputs depend on that")
    for run_side in capture.other_sides:
        eager.rewind()
        first = run_side()
        eager.rewind(keeps_attributes=True)
        if difference(run_side(), first) or not is_unchanged():
            raise _refusal(
                "the model keeps state between calls, on a side of a decision that the example does not take"
            )


def _ways_to_age(eager: EagerModel, subject: Subject) -> Iterator[tuple[Callable[[], int], str]]:
    """For what changes with every call: a function that readies the model and says how many calls to compare."""
    eager.rewind()
    # What changes in the first call alone is a cache.
    for container, key, step in _changes(eager, subject) and _changes(eager, subject):

        def prepare(container: Any = container, key: Any = key, step: Any = step) -> int:
            eager.first_outputs(subject.call)
            if key is None:
                return _CALLS_TO_FILL
            container[key] = container[key] * 0 + step * (_MANY_CALLS - 1)
            return 2

        yield prepare, "a list" if key is None else f"`{key}`"


def _changes(eager: EagerModel, subject: Subject) -> list[tuple[Any, Any, Any]]:
    """The numbers that one more call changes, with their steps, and the lists that it makes longer."""
    containers = [each for each in reachable(eager.model) if isinstance(each, dict | list | deque)]
    lengths = [(each, len(each)) for each in containers if not isinstance(each, dict)]
    tables = [each for each in containers if isinstance(each, dict)]
    numbers = [(table, key, value) for table in tables for key, value in table.items() if _is_number(value)]
    with suppress(Exception):
        eager.outputs(subject.call)
    steps = [(table, key, table[key] - old) for table, key, old in numbers if _is_number(table.get(key))]
    longer = [(each, None, None) for each, length in lengths if len(each) > length]
    return [each for each in steps if abs(each[2]) > 0] + longer[:1]


def _is_number(value: Any) -> bool:
    is_scalar = isinstance(value, Tensor) and value.numel() == 1 and value.dtype.is_signed and not value.is_meta
    return is_scalar or type(value) in (int, float)


def _refusal(cause: str) -> CaptureError:
    return CaptureError(cause, KEEP_STATE, status=3)
