"""Rolls the turns of unrolled Python loops up again, so that every later pass sees a short program.

It runs before simplification, which would make the first turns irregular, and takes a few microseconds an equation.
"""

from __future__ import annotations

from typing import Any

from fad.backends.passes.rolling.rewriting import with_scans
from fad.core.ir import Program


def roll_up(program: Program, shortest: int) -> Program:
    """An equivalent program, with scans in each block of at least `shortest` equations."""

    def rolled(param: Any) -> Any:
        if type(param) is tuple:
            return tuple(map(rolled, param))
        return roll_up(param, shortest) if isinstance(param, Program) else param

    while len(program.equations) >= shortest:  # each round rolls one level of nested loops
        shorter = with_scans(program)
        if len(shorter.equations) >= len(program.equations):
            break
        program = shorter
    equations = [
        e._replace(params={name: rolled(param) for name, param in e.params.items()}) if any(e.subprograms()) else e
        for e in program.equations
    ]
    return Program(program.inputs, equations, program.outputs)
