"""The derivative of a polynomial's roots, by the implicit function theorem."""

from __future__ import annotations

import numpy as np

from fad.core.tracing import Array
from fad.primitives.elementwise import chain
from fad.primitives.movement import with_batch_axis
from fad.primitives.rules import Flags, Nonlinear, zeros


def _evaluated(p: Array, x: Array) -> Array:
    """Horner's rule, with the coefficients and the points each along the last axis."""
    total = zeros(x)
    for i in range(p.shape[-1]):
        total = chain(total, x) + p[..., i : i + 1]
    return total


def _jvp(dp: Array, p: Array, out: Array) -> Array:
    """Each root stands alone in `dp(r) + p'(r) dr = 0`, so a simple root is right beside repeated ones."""
    if dp is None:
        return None
    slopes = _evaluated(p[..., :-1] * np.arange(p.shape[-1] - 1, 0, -1).astype(p.dtype), out)
    return chain(_evaluated(dp, out), -1 / slopes)


def _batch(size: int, mapped: Flags, *args: Array) -> Array:
    return roots_of(*[with_batch_axis(x, size, m) for x, m in zip(args, mapped, strict=True)])


roots_of: Nonlinear = Nonlinear(
    "roots_of", lambda p, roots: roots.copy(), lambda p, roots: roots, _batch, "p roots", _jvp
)
"""The given `roots`, as a function of the coefficients `p`, which have the same dtype."""
