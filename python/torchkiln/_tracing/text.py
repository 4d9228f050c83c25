"""Tells `print(x.shape)` from code that computes with those sizes. Both read them in the same way."""

import dis
from functools import cache
from types import CodeType, FrameType

from torchkiln._tracing.places import instruction_of

_WRITERS = {"print", "str", "repr", "format"}


def is_making_text(frame: FrameType) -> bool:
    return _makes_text(*instruction_of(frame))


@cache
def _makes_text(code: CodeType, offset: int) -> bool:
    instructions = list(dis.get_instructions(code))
    span = next(each.positions for each in instructions if each.offset == offset)
    running = [each for each in instructions if each.positions == span]
    if any(each.opname.startswith(("FORMAT_", "CONVERT_VALUE")) or each.argrepr == "%" for each in running):
        return True
    start = span and (span.lineno, span.col_offset)
    parts = [
        each for each in instructions if each.positions and (each.positions.lineno, each.positions.col_offset) == start
    ]
    first = next((each for each in parts if each.opname.startswith("LOAD_")), None)
    if not first or not any(each.opname.startswith("CALL") for each in running):
        return False
    # A call of one of those functions, or of a method of a string, as in `"{}".format(x.shape)`.
    return isinstance(first.argval, str) and (first.opname == "LOAD_CONST" or first.argval in _WRITERS)
