"""`log` and related functions. All start from `x = 2ᵏ (1 + f)`, with k whole and `1 + f` within √2 of 1."""

from __future__ import annotations

import math
from fractions import Fraction

from fad.backends.llvm.vector_math.coefficients import LN2, LN10, fit, split
from fad.backends.llvm.vector_math.exponential import decay, exp2
from fad.backends.llvm.vector_math.lanes import Lanes, Operand, polynomial, where

# (2 arctanh(s) - 2s) / s³ in s², for |s| ≤ (√2 - 1) / (√2 + 1).
_ARCTANH = fit(lambda k: 2 / (2 * k + 3), 0, 0.02944, single=3, double=7)


def _decompose_normal(x: Lanes) -> tuple[Lanes, Lanes]:
    """k and f of a positive, finite x that is not subnormal."""
    mantissa, encode = x.format.mantissa, x.format.encode
    root_half = encode(math.sqrt(0.5))
    bits = x.to_bits() + (encode(1) - root_half)  # the exponent now steps at √2 rather than at 2
    k = ((bits >> mantissa) | encode(2.0**mantissa)).to_float() - (2.0**mantissa + x.format.bias)
    return k, ((bits & (2**mantissa - 1)) + root_half).to_float() - 1


def _decompose(x: Lanes) -> tuple[Lanes, Lanes]:
    subnormal = x < 2.0 ** (1 - x.format.bias)
    k, f = _decompose_normal(where(subnormal, x * 2.0**x.format.mantissa, x))
    return k - where(subnormal, x.like(x.format.mantissa), 0), f


def _remainder(f: Lanes, addend: Operand) -> Lanes:
    """`log(1 + f) - f + addend`, from `log(1 + f) = 2 arctanh(s)` and `2s = f - s f` with `s = f / (2 + f)`."""
    s = f / (f + 2)
    square = s * s
    return polynomial(square, _ARCTANH[f.format]).fma(square, -f).fma(s, addend)


def _natural(k: Lanes, f: Lanes, addend: Operand) -> Lanes:
    high, low = split(LN2, k.format.mantissa - 11)
    return k.fma(high, f + _remainder(f, k.fma(low, addend)))


def _with_edges(x: Lanes, result: Lanes) -> Lanes:
    """`result` where x is positive and finite, and a logarithm's special values elsewhere."""
    not_positive = where(x.equals(0), x.like(-math.inf), math.nan)
    return where(x > 0, where(x < math.inf, result, x), not_positive)


def log(x: Lanes) -> Lanes:
    return _with_edges(x, _natural(*_decompose(x), -0.0))


def _in_base(x: Lanes, log_of_base: Fraction) -> Lanes:
    """The leading terms are exact products, summed with their rounding error, so powers of the base come out whole."""
    k, f = _decompose(x)
    half = x.format.mantissa // 2
    k_high, k_low = split(LN2 / log_of_base, half)
    f_high, f_low = split(1 / log_of_base, half)
    head = (f.to_bits() & -(2 ** (half + 1))).to_float()
    whole, fraction = k * k_high, head * f_high
    leading = whole + fraction
    rest = k.fma(k_low, head.fma(f_low, whole - leading + fraction))
    return _with_edges(x, leading + _remainder(f, f - head).fma(1 / log_of_base, rest))


def log2(x: Lanes) -> Lanes:
    return _in_base(x, LN2)


def log10(x: Lanes) -> Lanes:
    return _in_base(x, LN10)


def _finite_log1p(x: Lanes) -> Lanes:
    """`log(u) + (1 + x - u) / u`, where u is `1 + x` rounded. NaN passes through the second term."""
    u = x + 1
    return _natural(*_decompose_normal(u), (x - (u - 1)) / u)


def log1p(x: Lanes) -> Lanes:
    return _with_edges(x + 1, where(x.equals(0), x, _finite_log1p(x)))


def _gap(a: Lanes, b: Lanes) -> Lanes:
    """`a - b`, but 0 for equal infinities."""
    return where(a.equals(b), a.like(0), a - b)


def logaddexp(a: Lanes, b: Lanes) -> Lanes:
    return where(a > b, a, b) + _finite_log1p(decay(_gap(a, b)))


def logaddexp2(a: Lanes, b: Lanes) -> Lanes:
    return where(a > b, a, b) + _finite_log1p(exp2(-abs(_gap(a, b)))) / LN2
