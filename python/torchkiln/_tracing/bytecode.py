"""What a frame is doing with the number that it reads, as far as its instructions show."""

import dis
import sys
from functools import cache
from itertools import takewhile
from types import CodeType

Site = tuple[CodeType, int]

_WRITERS = {"print", "str", "repr", "format"}
_FORMATTERS = ("FORMAT_", "CONVERT_VALUE", "BINARY_MODULO")
_SINKS = ("STORE_ATTR", "STORE_SUBSCR", "POP_TOP")
_USES = ("STORE_", "COMPARE_", "CONTAINS_", "RETURN_", "YIELD_", "GET_ITER", "UNPACK_")


@cache
def makes_text(site: Site) -> bool:
    """`print(x.shape)` reads the sizes just as code that computes with them does."""
    running = _running(site)
    if any(each.opname.startswith(_FORMATTERS) or each.argrepr == "%" for each in running):
        return True
    first = next((each for each in _operands(site) if each.opname.startswith("LOAD_")), None)
    if not first or not _is_call(site):
        return False
    # A call of one of those functions, or of a method of a string, as in `"{}".format(x.shape)`.
    return isinstance(first.argval, str) and (first.opname == "LOAD_CONST" or first.argval in _WRITERS)


@cache
def only_stores(site: Site) -> bool:
    """As in `self.attention = weights.numpy()`, or `means.append(float(x.mean()))`."""
    code, offset = site
    for each in (each for each in dis.get_instructions(code) if each.offset > offset):
        if each.opname.startswith(_USES + _SINKS) or "JUMP" in each.opname:
            return each.opname in _SINKS
    return False


@cache
def calls_with_key(site: Site) -> bool:
    """A call hashes its argument if the function remembers its results, as under `lru_cache`."""
    return _is_call(site) and not any(each.argval in ("get", "pop", "set", "hash") for each in _operands(site))


@cache
def stores_under_key(site: Site) -> bool:
    return any(each.opname == "STORE_SUBSCR" for each in _running(site))


def _is_call(site: Site) -> bool:
    return any(each.opname.startswith("CALL") for each in _running(site))


def _running(site: Site) -> list[dis.Instruction]:
    """The instructions of the expression itself."""
    code, offset = site
    instructions = list(dis.get_instructions(code))
    current = [each for each in instructions if each.offset <= offset][-1]
    if sys.version_info < (3, 11):
        return [current]
    return [each for each in instructions if each.positions == current.positions]


def _operands(site: Site) -> list[dis.Instruction]:
    """The instructions that start where the expression does, such as those that find the function of a call."""
    if sys.version_info < (3, 11):
        return _operands_by_stack(site)

    def start(instruction: dis.Instruction) -> object:
        return instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)

    return [each for each in dis.get_instructions(site[0]) if start(each) == start(_running(site)[0])]


def _operands_by_stack(site: Site) -> list[dis.Instruction]:
    """Python 3.10 has no columns. An expression starts as far back as it takes to leave one value on the stack."""
    code, offset = site
    instructions = [each for each in dis.get_instructions(code) if each.offset <= offset]
    depth = 0
    for first in reversed(range(len(instructions))):
        depth += dis.stack_effect(instructions[first].opcode, instructions[first].arg, jump=False)
        if depth == 1:
            lookups = takewhile(lambda each: each.opname in ("LOAD_ATTR", "LOAD_METHOD"), instructions[first + 1 :])
            return [instructions[first], *lookups]
    return []
