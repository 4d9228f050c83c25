"""What a capture assumes of its inputs, and checks at every call."""

import re
from dataclasses import dataclass

import sympy
from torch.utils._sympy.printers import PythonPrinter

from torchkiln._lines import Line

# The engine knows the checks that it must never relax by these words.
_OPENING = "the model was captured only for"


@dataclass(frozen=True)
class Guard:
    """`condition` completes "inputs where"."""

    condition: str
    line: Line | None

    @property
    def message(self) -> str:
        return f"{_OPENING} inputs where {self.condition}" + (f", because of {self.line}" if self.line else "")


class Rejected(Exception):
    """A guard has turned an input away. The message says which."""


def spelled(condition: sympy.Basic) -> str:
    """As Python would write it."""
    return str(PythonPrinter().doprint(condition))


def rejection_in(error: BaseException) -> Rejected | None:
    """TorchScript ends its error with the guard's message, after code that may quote others."""
    found = re.search(f"{_OPENING}.*", str(error).strip().rpartition("\n")[2])
    return Rejected(found[0]) if found else None
