"""Choices among outcomes, by the answers to decisions."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torchkiln._tracing.steps import Decision


@dataclass(eq=False)
class Choice:
    """`yes if test else no`. Each side is another choice, or an outcome: an operand, or whether a step happens."""

    test: "Test"
    yes: Any
    no: Any
    runs: Mapping[Hashable, int]  # Where it has each outcome. A set of runs is the bits of an integer.

    def side(self, answer: bool) -> Any:
        return self.yes if answer else self.no


# A choice between True and False stands for a condition such as `a or b`.
Test = Decision | Choice
# The answers under which something happens. Each test is asked only under the answers before it.
Path = tuple[tuple[Test, bool], ...]


class Entangled(Exception):
    """What a step does depends on too many decisions at once."""


def parts_of(expression: Any, seen: set[Choice]) -> Iterator[Any]:
    """The decisions and outcomes in a choice, less those in choices that were seen."""
    pending = [expression]
    while pending:
        part = pending.pop()
        if not isinstance(part, Choice):
            yield part
        elif part not in seen:
            seen.add(part)
            pending += [part.test, part.yes, part.no]
