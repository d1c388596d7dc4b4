"""`exp` and related functions. All start from `exp(x) = 2ⁿ (1 + q)`, with n whole and `1 + q` within √2 of 1."""

from __future__ import annotations

import math

from fad.backends.llvm.vector_math.coefficients import LN2, fit, split
from fad.backends.llvm.vector_math.lanes import Lanes, polynomial, where

# (exp(r) - 1 - r) / r² for |r| ≤ ln(2) / 2, and (sinh(x) - x) / x³ in x² for |x| ≤ 1.
_EXP = fit(lambda k: 1 / math.factorial(k + 2), -0.3466, 0.3466, single=5, double=10)
_SINH = fit(lambda k: 1 / math.factorial(2 * k + 3), 0, 1, single=4, double=7)


def nearest_whole(x: Lanes, factor: float, offset: int = 0) -> tuple[Lanes, Lanes]:
    """`n = round(x * factor)` as a float, and an integer whose low bits are `n + offset`.

    Adding a number so large that its last place is 1 does the rounding, with no conversion instruction.
    """
    large = 1.5 * 2.0**x.format.mantissa + offset
    shifted = x.fma(factor, large)
    return shifted - large, shifted.to_bits()


def _small_expm1(r: Lanes) -> Lanes:
    return polynomial(r, _EXP[r.format]).fma(r * r, r)


def _reduce(x: Lanes, offset: int) -> tuple[Lanes, Lanes]:
    """q, and an integer whose low bits are `n + offset`."""
    n, exponent = nearest_whole(x, 1 / math.log(2), offset)
    high, low = split(LN2, x.format.mantissa - 11)
    return _small_expm1(n.fma(-low, n.fma(-high, x))), exponent


def _power_of_two(biased_exponent: Lanes) -> Lanes:
    return (biased_exponent << biased_exponent.format.mantissa).to_float()


def _scale(q: Lanes, twice_biased_exponent: Lanes) -> Lanes:
    """`2ⁿ (1 + q)`. With 2ⁿ as two factors, overflow and subnormal results come out of the last product."""
    half = twice_biased_exponent >> 1
    factor = _power_of_two(half)
    return q.fma(factor, factor) * _power_of_two(twice_biased_exponent - half)


def _saturation(x: Lanes) -> float:
    """Beyond plus or minus this exponent of 2, every result here has overflowed or is zero."""
    return x.format.bias + x.format.mantissa + 8


def _bounded_exp(x: Lanes, doublings: int = 0) -> Lanes:
    """`exp(x) * 2**doublings`, for x within saturation."""
    return _scale(*_reduce(x, 2 * x.format.bias + doublings))


def decay(x: Lanes, doublings: int = 0) -> Lanes:
    """`exp(-|x|) * 2**doublings`."""
    return _bounded_exp(-abs(x).at_most(_saturation(x) * math.log(2)), doublings)


def exp(x: Lanes) -> Lanes:
    limit = _saturation(x) * math.log(2)
    return _bounded_exp(x.at_least(-limit).at_most(limit))


def exp2(x: Lanes) -> Lanes:
    x = x.at_least(-_saturation(x)).at_most(_saturation(x))
    n, exponent = nearest_whole(x, 1.0, 2 * x.format.bias)
    return _scale(_small_expm1((x - n) * LN2), exponent)


def expm1(x: Lanes) -> Lanes:
    """`2 (h q + h - 1/2)` with `h = 2ⁿ⁻¹`, which is finite even where 2ⁿ is not."""
    bias, mantissa = x.format.bias, x.format.mantissa
    q, exponent = _reduce(x.at_least(-mantissa).at_most((bias + 1.25) * math.log(2)), bias - 1)
    h = _power_of_two(exponent)
    return where(abs(x) < 2.0 ** -(mantissa + 2), x, q.fma(h, h - 0.5) * 2)


def logistic(x: Lanes) -> Lanes:
    e = decay(x)
    return where(x < 0, e, 1) / (e + 1)


def sinhcosh(x: Lanes) -> list[Lanes]:
    a = abs(x)
    h, square = _bounded_exp(a.at_most(_saturation(a) * math.log(2)), doublings=-1), a * a
    near, inverse = (polynomial(square, _SINH[x.format]) * square).fma(a, a), 0.25 / h
    return [where(a < 1, near, h - inverse).with_sign_of(x), h + inverse]


def tanh(x: Lanes) -> Lanes:
    """`(1 - e) / (1 + e)` with `e = exp(-2|x|)`, each side formed from q so that nothing cancels."""
    q, exponent = _reduce(abs(x).at_most(x.format.mantissa) * -2, x.format.bias)
    power = _power_of_two(exponent)
    return (q.fma(power, power - 1) / q.fma(power, power + 1)).with_sign_of(x)


def sech2(x: Lanes) -> Lanes:
    """`f / (1 + f/4)²` with `f = 4 exp(-2|x|)`."""
    f = decay(x * 2, doublings=2)
    return f / f.fma(1 / 16, 0.5).fma(f, 1)
