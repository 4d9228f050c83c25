"""Finds the line of the model's own source that is behind a decision or an error."""

import linecache
import os
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from types import FrameType

_OURS = os.path.dirname(__file__) + os.sep
_SOURCES = _OURS + "_sources" + os.sep
_LIBRARIES = tuple(
    os.path.dirname(spec.origin) + os.sep for spec in map(find_spec, ("torch", "numpy")) if spec and spec.origin
)
_PYTHON = os.path.dirname(os.__file__)


@dataclass(frozen=True)
class Line:
    file: str
    number: int

    @property
    def place(self) -> str:
        """Without the folder, since artifacts quote it."""
        return f"{os.path.basename(self.file)}:{self.number}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    def __str__(self) -> str:
        return f"`{self.text}` ({self.place})" if self.text else self.place


def is_ours(file: str) -> bool:
    """What a source adds to a model, such as a pooling or a cache, counts as the model's own code."""
    return file.startswith(_OURS) and not file.startswith(_SOURCES)


def frames_from(frame: FrameType | None, until: FrameType | None = None) -> Iterator[FrameType]:
    """A frame and its callers."""
    while frame and frame is not until:
        yield frame
        frame = frame.f_back


def model_line(frames: Iterable[FrameType]) -> Line | None:
    """The first line, among frames that go outwards, that is not Python's, PyTorch's, NumPy's or ours."""
    return _first_foreign(Line(frame.f_code.co_filename, frame.f_lineno) for frame in frames)


def line_of_error(error: BaseException) -> Line | None:
    lines = [Line(frame.f_code.co_filename, number) for frame, number in traceback.walk_tb(error.__traceback__)]
    return _first_foreign(reversed(lines))


def _first_foreign(lines: Iterable[Line]) -> Line | None:
    for line in lines:
        is_python = os.path.dirname(line.file) == _PYTHON or line.file.startswith(("<frozen", "<eval_with_key"))
        if not (is_python or is_ours(line.file) or line.file.startswith(_LIBRARIES)):
            return line
    return None
