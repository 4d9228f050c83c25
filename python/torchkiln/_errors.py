from collections.abc import Iterable
from itertools import takewhile
from typing import Any


class KilnError(Exception):
    """A failure, with the exit status that `kiln` gives it and the report of the run, if there was one."""

    def __init__(self, cause: str, hint: str = "", *, status: int = 1, report: dict[str, Any] | None = None) -> None:
        super().__init__(f"{cause}\n  help: {hint}" if hint else cause)
        self.cause, self.hint = cause, hint
        self.status = status
        self.report = report


class CaptureError(KilnError):
    """One kind of capture failed, or computes something else than the model. Another kind may work."""


def usage_error(cause: str, hint: str = "") -> KilnError:
    return KilnError(cause, hint, status=2)


def summary(error: BaseException) -> str:
    """The start of an error. PyTorch's run to pages, and the whole stays in the chain of exceptions."""
    lines = [line.rstrip() for line in str(error).splitlines() if line.strip()]
    if lines and lines[0].startswith("The following operation failed in the TorchScript interpreter"):
        return lines[-1]  # Before it come two tracebacks.
    lines = [*takewhile(lambda line: "Traceback (most recent" not in line, lines)] or lines[-1:]
    return f"{type(error).__name__}: " + "\n    ".join(line[:400] for line in lines[:8])


def listing(names: Iterable[Any], most: int = 12) -> str:
    quoted = [f"`{name}`" for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")
