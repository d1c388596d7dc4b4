"""`sin` and `cos`, from `|x| = n π/2 + r` with |r| ≤ π/4. They differ only at the end, so they come together."""

from __future__ import annotations

import math

from fad.backends.llvm.vector_math.coefficients import PI, fit, split
from fad.backends.llvm.vector_math.exponential import nearest_whole
from fad.backends.llvm.vector_math.lanes import DOUBLE, SINGLE, Lanes, call_libm, polynomial, where

# (sin(r) - r) / r³ and (cos(r) - 1 + r²/2) / r⁴, in r².
_SIN = fit(lambda k: -((-1) ** k) / math.factorial(2 * k + 3), 0, 0.6172, single=3, double=6)
_COS = fit(lambda k: (-1) ** k / math.factorial(2 * k + 4), 0, 0.6172, single=3, double=6)

# The reduction is exact enough while n has at most this many bits.
_QUOTIENT_BITS = {SINGLE: 12, DOUBLE: 22}


def sincos(x: Lanes) -> list[Lanes]:
    form, magnitude = x.format, abs(x)
    n, quadrant = nearest_whole(magnitude, 2 / math.pi)
    first, second, third, fourth = split(-PI / 2, form.mantissa + 1 - _QUOTIENT_BITS[form], parts=4)
    exact = n.fma(first, magnitude)
    rounded = n.fma(second, exact)
    lost = n.fma(second, exact - rounded)
    r = n.fma(fourth, rounded + n.fma(third, lost))

    square = r * r
    sine = (polynomial(square, _SIN[form]) * square).fma(r, r)
    cosine = polynomial(square, _COS[form]).fma(square, -0.5).fma(square, 1)
    is_odd = (quadrant << (form.bits - 1)) < 0
    sin = _flip_sign(where(is_odd, cosine, sine), (quadrant << (form.bits - 2)) ^ x.to_bits())
    cos = _flip_sign(where(is_odd, sine, cosine), (quadrant + 1) << (form.bits - 2))
    return _with_huge_lanes(x, {"sin": sin, "cos": cos})


def _flip_sign(x: Lanes, bits: Lanes) -> Lanes:
    """x, negated where the top bit of `bits` is set."""
    return (x.to_bits() ^ (bits & x.format.encode(-0.0))).to_float()


def _with_huge_lanes(x: Lanes, results: dict[str, Lanes]) -> list[Lanes]:
    """`results`, except that the C library computes the rare lanes that are too large for the range reduction."""
    builder = x.builder
    huge = abs(x) > 1.5 * 2.0 ** _QUOTIENT_BITS[x.format]
    usual = builder.block
    with builder.if_then(huge.any(), likely=False):
        corrected = [where(huge, call_libm(name, x), result) for name, result in results.items()]
        rare = builder.block
    merged = [builder.phi(x.value.type) for _ in results]
    for phi, result, correction in zip(merged, results.values(), corrected):
        phi.add_incoming(result.value, usual)
        phi.add_incoming(correction.value, rare)
    return list(map(x.new, merged))
