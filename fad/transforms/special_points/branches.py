"""Recognises an input check, such as `assert isclose(p.sum(), 1)`, whose other branch is no part of the function."""

from __future__ import annotations

import dis
import functools
import sys
from types import CodeType, FrameType

from fad.core.errors import is_fads

_JUMPS = frozenset(dis.hasjrel) | frozenset(dis.hasjabs)
# What may take the truth value ahead of the jump, depending on the version of Python and on the hooks.
_TESTING = frozenset({"TO_BOOL", "COMPARE_OP", "PRECALL", "CALL", "EXTENDED_ARG", "UNARY_NOT"})
_REPORTING = frozenset({"print", "warn", "warning", "info", "debug", "error"})


def _raises(instructions: list[dis.Instruction]) -> bool:
    """Whether straight-line code ends in `raise`."""
    for instruction in instructions:
        if instruction.opname == "RAISE_VARARGS":
            return True
        if instruction.opcode in _JUMPS or instruction.opname.startswith(("RETURN", "YIELD")):
            break
    return False


def _only_reports(block: list[dis.Instruction]) -> bool:
    """Whether the body of an `if` assigns nothing, and prints, logs or warns."""
    is_pure = not any(x.opname.startswith(("STORE", "DELETE", "RETURN", "YIELD")) or x.opcode in _JUMPS for x in block)
    return is_pure and any(x.opcode in dis.hasname and x.argval in _REPORTING for x in block)


@functools.lru_cache(maxsize=256)
def _checks(code: CodeType) -> frozenset[int]:
    """The offsets at which the code takes the truth value of a test that has a branch which only raises or reports."""
    instructions = list(dis.get_instructions(code))
    positions = {instruction.offset: i for i, instruction in enumerate(instructions)}
    offsets: set[int] = set()
    for i, jump in enumerate(instructions):
        if not (jump.opname.startswith("POP_JUMP") and jump.opname.endswith(("TRUE", "FALSE"))):
            continue
        target = positions[jump.argval]
        if any(_raises(instructions[j : j + 200]) for j in (i + 1, target)) or _only_reports(
            instructions[i + 1 : target]
        ):
            first = i
            while instructions[first - 1].opname in _TESTING:
                first -= 1
            offsets.update(range(instructions[first].offset, jump.offset + 1))
    return frozenset(offsets)


def is_input_check() -> bool:
    """Whether the user's code is deciding an `assert`, or an `if` with a branch that only raises or reports."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_fads(frame):
        frame = frame.f_back
    return frame is not None and frame.f_lasti in _checks(frame.f_code)
