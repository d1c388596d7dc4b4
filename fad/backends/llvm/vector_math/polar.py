"""The polar coordinates of a point, `hypot` and `arctan2`, from the larger and the smaller of its magnitudes."""

from __future__ import annotations

import math

from fad.backends.llvm.vector_math.coefficients import PI, fit, split
from fad.backends.llvm.vector_math.lanes import Lanes, polynomial, where

# (arctan(u) - u) / u³ in u², for |u| ≤ 1/2.
_ARCTAN = fit(lambda k: -((-1) ** k) / (2 * k + 3), 0, 0.25, single=5, double=13, spare=16)


def _by_size(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Whether |y| > |x|, and the larger and the smaller magnitude. A NaN ends up in one of them."""
    is_steep = abs(y) > abs(x)
    return is_steep, where(is_steep, abs(y), abs(x)), where(is_steep, abs(x), abs(y))


def hypot(x: Lanes, y: Lanes) -> Lanes:
    """Far from 1 the operands are scaled by a power of 2, so that no square that matters leaves the range."""
    _, larger, smaller = _by_size(x, y)
    edge, shift = 2.0 ** (x.format.bias // 3), 2.0 ** (3 * x.format.bias // 4)
    is_huge, is_tiny = larger > edge, larger < 1 / edge
    factor, undo = (where(is_huge, x.like(1 / k), where(is_tiny, x.like(k), 1)) for k in (shift, 1 / shift))
    a, b = larger * factor, smaller * factor
    return where(larger.equals(math.inf) | smaller.equals(math.inf), x.like(math.inf), a.fma(a, b * b).sqrt() * undo)


def arctan2(y: Lanes, x: Lanes) -> Lanes:
    """`n π/4 ± arctan(u)`. Near a diagonal, u is the tangent of the angle from it, and its numerator is exact."""
    is_steep, larger, smaller = _by_size(x, y)
    is_tie = larger.equals(smaller)  # as for two zeros or two infinities, whose ratio is NaN
    is_diagonal = (smaller + smaller > larger) | (is_tie & (larger > 0))
    half = where(larger > 1, x.like(0.5), 1)  # so that the sum is finite
    top = where(is_diagonal, (smaller - larger) * half, smaller)
    u = where(is_tie, x.like(0), top / where(is_diagonal, larger.fma(half, smaller * half), larger))
    square = u * u
    small = (polynomial(square, _ARCTAN[x.format]) * square).fma(u, u)

    n = where(is_diagonal, x.like(1), 0)
    for mirrored, about in ((is_steep, 2), (x.to_bits() < 0, 4)):
        n, small = where(mirrored, x.like(about) - n, n), where(mirrored, -small, small)
    high, low = split(PI / 4, x.format.mantissa - 3)
    return n.fma(high, n.fma(low, small)).with_sign_of(y)


def arctan(x: Lanes) -> Lanes:
    return arctan2(x, x.like(1))
