"""The passes that every back end shares. They take time in proportion to the program, and keep NaN and infinity.

What a back end may assume afterwards:

- No equation has an `inline` program, and none is a `stop_gradient`.
- No elementwise operand is the result of a `broadcast`, and a uniform constant is a `broadcast` of a scalar.
- An equation whose outputs are all unused has an effect or checks indices, and must still run.
"""

from __future__ import annotations

from fad.backends.simplify.dead_code import remove_dead_code
from fad.backends.simplify.rewriter import rewrite
from fad.core.program import Program


def simplify(program: Program) -> Program:
    """An equivalent program that does less work."""
    return remove_dead_code(rewrite(program))
