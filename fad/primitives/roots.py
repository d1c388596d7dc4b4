"""The derivative of a polynomial's roots, by the implicit function theorem."""

from __future__ import annotations

import numpy as np

from fad.core.arrays import Array
from fad.primitives.elementwise import chain, stop_gradient
from fad.primitives.linalg.resolvent import gaps, rounding
from fad.primitives.linalg.stacks import stacked
from fad.primitives.rules import zeros


def _evaluated(p: Array, x: Array) -> Array:
    """Horner's rule, with the coefficients and the points each along the last axis."""
    total = zeros(x)
    for i in range(p.shape[-1]):
        total = chain(total, x) + p[..., i : i + 1]
    return total


def _consistent_slopes(p: Array, roots: Array) -> Array:
    """`p'` at each root, from its distances to the other roots; NaN where one of those is within rounding error.

    Close roots have large derivatives that cancel in a sum, which they would not do with the slopes of Horner's rule.
    """
    n = roots.shape[-1]
    distances = np.where(np.eye(n, dtype=bool), 1, roots[..., None] - roots[..., None, :])
    slopes = p[..., -n - 1, None] * np.prod(distances, -1)
    noise = rounding(p) * _evaluated(np.abs(p), np.abs(roots))
    return np.where(noise < np.abs(slopes) * gaps(roots), slopes, np.nan)


def _jvp(dp: Array | None, p: Array, out: Array) -> Array | None:
    """Solve `dp(r) + p'(r) dr = 0` for each root separately, so that repeated roots do not spoil a simple one."""
    if dp is None or not out.shape[-1]:
        return None
    slopes = _evaluated(p[..., :-1] * np.arange(p.shape[-1] - 1, 0, -1).astype(p.dtype), out)
    slopes = slopes - stop_gradient(slopes) + _consistent_slopes(stop_gradient(p), stop_gradient(out))
    return chain(_evaluated(dp, out), -1 / slopes)


roots_of = stacked("roots_of", lambda p, roots: roots.copy(), lambda p, roots: roots, _jvp, "p roots")
"""The given `roots`, as a function of the coefficients `p`, which have the same dtype."""
