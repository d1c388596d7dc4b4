"""The passes that every back end shares. A pass is a function from a `Program` to an equivalent one.

Each takes time in proportion to the program's length, and keeps NaN and infinity where they were.

What a back end may assume afterwards:

- No equation has an `inline` program, and none is a `stop_gradient`.
- No elementwise operand is the result of a `broadcast`, and a uniform constant is a `broadcast` of a scalar.
- An equation whose outputs are all unused has an effect or checks indices, and must still run.
"""

from __future__ import annotations

from collections.abc import Callable

from fad.backends.passes.dead_code import remove_dead_code
from fad.backends.passes.rewriter import rewrite
from fad.core.ir import Program

PASSES: tuple[Callable[[Program], Program], ...] = (rewrite, remove_dead_code)
"""In the order in which they run. A pass also applies itself to the programs that loops and branches hold."""


def simplify(program: Program) -> Program:
    """An equivalent program that does less work."""
    for run in PASSES:
        program = run(program)
    return program
