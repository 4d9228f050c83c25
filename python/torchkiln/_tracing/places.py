"""Names each moment of a run, so that the same moment has the same name in a run that took other decisions."""

import dis
import sys
from collections.abc import Mapping
from functools import cache
from types import CodeType, FrameType
from typing import Any

from torch import nn

from torchkiln._lines import frames_from, is_ours

# For each Python frame, outermost first: its function, and how far it has come. Later moments have greater places.
Place = tuple[Any, ...]
# A layer's name, and which of its calls this is.
LayerCall = tuple[str, int]

_LAYER_CALL = nn.Module._slow_forward.__code__
_AFTER_RETURN: Place = ((chr(sys.maxunicode),),)


class Places:
    """Follows the frames that `root` calls."""

    def __init__(self, root: FrameType, layer_names: Mapping[int, str]) -> None:
        self._root, self._layer_names = root, layer_names
        self._stack: list[_Progress] = []

    def advance(self) -> tuple[Place, tuple[LayerCall, ...]]:
        """A new place for the present moment, and the layers that are running."""
        frames = self.frames()[::-1]
        if not frames:
            return _AFTER_RETURN, ()
        kept = 0
        while kept < min(len(frames), len(self._stack)) and self._stack[kept].frame is frames[kept]:
            kept += 1
        del self._stack[kept:]
        if self._stack:
            self._stack[-1].advance()
        for frame in frames[kept:]:
            layer = self._layer_names.get(id(frame.f_locals["self"]), "") if frame.f_code is _LAYER_CALL else ""
            self._stack.append(_Progress(frame, layer))
        place = tuple(each.position for each in self._stack)
        return place, tuple((each.layer, hash(place[:depth])) for depth, each in enumerate(self._stack) if each.layer)

    def frames(self) -> list[FrameType]:
        """Innermost first."""
        return [frame for frame in frames_from(sys._getframe(), self._root) if not is_ours(frame.f_code.co_filename)]


def instruction_of(frame: FrameType) -> tuple[CodeType, int]:
    """Python's optimiser moves a call among the instructions that make it up, so they count as one."""
    return frame.f_code, _first_offsets(frame.f_code)[frame.f_lasti // 2]


class _Progress:
    """How far one frame has come: the turn of each loop that it is in, its instruction, and how often that acted."""

    def __init__(self, frame: FrameType, layer: str) -> None:
        self.frame, self.layer = frame, layer
        self._turns: dict[int, int] = {}
        self._offset, self._repeats = -1, 0
        self.advance()

    def advance(self) -> None:
        code, offset = instruction_of(self.frame)
        loops = [(start, end) for start, end in _loops(code) if start <= offset <= end]
        if offset < self._offset:
            turning = max(start for start, end in loops if self._offset <= end)
            self._turns = {start: turns for start, turns in self._turns.items() if start <= turning}
            self._turns[turning] = self._turns.get(turning, 0) + 1
        self._repeats = self._repeats + 1 if offset == self._offset else 0
        self._offset = offset
        turns = (number for start, _ in loops for number in (start, self._turns.get(start, 0)))
        self.position = (code.co_filename, code.co_firstlineno, self.layer, *turns, offset, self._repeats)


@cache
def _loops(code: CodeType) -> list[tuple[int, int]]:
    """The first and last offset of each loop, outermost first. The whole function counts as one."""
    ends = {-1: len(code.co_code)}
    for instruction in dis.get_instructions(code):
        if instruction.opcode in (*dis.hasjrel, *dis.hasjabs) and instruction.argval <= instruction.offset:
            ends[_first_offsets(code)[instruction.argval // 2]] = instruction.offset
    return sorted(ends.items())


@cache
def _first_offsets(code: CodeType) -> list[int]:
    if sys.version_info < (3, 11):  # Its calls are one instruction.
        return list(range(0, len(code.co_code), 2))
    offsets: list[int] = []
    previous = None
    for index, position in enumerate(code.co_positions()):
        offsets.append(offsets[-1] if position == previous else 2 * index)
        previous = position
    return offsets
