"""Kahan's compensated summation, for the cotangents that a long loop adds up in float32 or float16.

Each total is a pair: the `settled` part, and the `pending` part, to which an iteration adds its term. Moving the second
into the first leaves the rounding error behind, so the next iteration makes up for it.
"""

from __future__ import annotations

import numpy as np

from fad.core.arrays import Array
from fad.core.ir import Program
from fad.primitives.elementwise import stop_gradient, where
from fad.primitives.movement import sum_
from fad.primitives.products import matmul
from fad.primitives.rules import zeros
from fad.primitives.summation import is_too_long

Totals = list[Array | None]

_SMALL = 16  # elements


def initial(body: Program, g_consts: Totals, g_carry: Totals, iterations: int) -> Totals:
    """The settled parts for the cotangents of a body's constants and carry: zero, or `None` for no compensation.

    The cotangent of a carry is a plain sum only if the body passes it on unchanged. A large array of which an
    iteration may read only a few elements gets no compensation, since each step would pass over all of it.
    """
    dense = {a for e in body.equations if e.primitive.elementwise or e.primitive in (matmul, sum_) for a in e.inputs}
    carried = zip(g_carry, body.inputs[len(g_consts) :], body.outputs, strict=False)
    totals = [*g_consts, *[g if before is after else None for g, before, after in carried]]
    return [
        zeros(x) if x is not None and is_too_long(iterations, x.dtype) and (x.size <= _SMALL or var in dense) else None
        for x, var in zip(totals, body.inputs, strict=False)
    ]


def settle(settled: Totals, g_consts: Totals, g_carry: Totals) -> tuple[Totals, Totals, Totals]:
    """The same sums, with as much of each as possible in its settled part."""
    settled, pending = list(settled), g_consts + g_carry
    for i, (old, term) in enumerate(zip(settled, pending, strict=True)):
        if old is not None and term is not None:
            settled[i] = new = old + term
            pending[i] = where(np.isfinite(stop_gradient(new)), term - (new - old), new.dtype.type(0))
    return settled, pending[: len(g_consts)], pending[len(g_consts) :]


def finished(settled: Totals, pending: Totals) -> Totals:
    return [b if a is None or b is None else a + b for a, b in zip(settled, pending, strict=True)]
