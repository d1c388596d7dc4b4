"""Exponentials, logarithms and trigonometry, as a table of partial derivatives."""

from __future__ import annotations

import math

import numpy as np

from fad.core.arrays import Array
from fad.core.primitive import Rule
from fad.primitives.arithmetic import is_fixed
from fad.primitives.elementwise import Elementwise, Factors, elementwise, stop_gradient

_LN2 = math.log(2)

exp = elementwise(np.exp, lambda out: out)
exp2 = elementwise(np.exp2, lambda out: _LN2 * out)
expm1 = elementwise(np.expm1, lambda x: np.exp(x))  # out + 1 would be exactly 0 below -37
log = elementwise(np.log, lambda x: 1 / x)
log2 = elementwise(np.log2, lambda x: math.log2(math.e) / x)
log10 = elementwise(np.log10, lambda x: math.log10(math.e) / x)
log1p = elementwise(np.log1p, lambda x: 1 / (1 + x))

sin = elementwise(np.sin, lambda x: np.cos(x))
cos = elementwise(np.cos, lambda x: -np.sin(x))
tan = elementwise(np.tan, lambda x, out: sech2(1j * x) if x.dtype.kind == "c" else 1 + np.square(out))
sinh = elementwise(np.sinh, lambda x: np.cosh(x))
cosh = elementwise(np.cosh, lambda x: np.sinh(x))


def _sech2(x: Array) -> Array:
    if x.dtype.kind == "c":  # the reciprocal of a complex infinity is NaN
        decay = np.exp(np.where(x.real < 0, x, -x))
        return np.square(2 * decay / (1 + decay * decay))
    with np.errstate(over="ignore", under="ignore", divide="ignore"):
        if x.dtype != np.float32:
            return np.square(1 / np.cosh(x))
        growth = np.exp(x)  # several times faster than cosh in this precision
        return np.square(2 / (growth + 1 / growth))


# 1 - tanh(x)**2 would be exactly 0 beyond |x| = 19.
sech2: Elementwise = Elementwise("sech2", _sech2, lambda x, out: -2 * out * np.tanh(x))
tanh = elementwise(np.tanh, lambda x: sech2(x))


def _one_minus_square(x: Array) -> Array:
    """The product keeps its digits near ±1, but its derivative would lose them near 0."""
    return np.where(np.abs(x) < 0.5, 1 - x * x, (1 - x) * (1 + x))


def _arcsin_slope(x: Array) -> Array:
    if x.dtype.kind == "c":  # subtracting a real keeps the sign of a zero imaginary part, and so the side of the cut
        return 1 / np.sqrt(-(x - 1)) / np.sqrt(x - (-1))
    return 1 / np.sqrt(_one_minus_square(x))


def _arctanh_slope(x: Array) -> Array:
    return 1 / (1 - x) / (1 + x) if x.dtype.kind == "c" else 1 / _one_minus_square(x)


def _arctan_slope(x: Array) -> Array | Factors:
    if x.dtype.kind == "c":
        return _arctanh_slope(1j * x)
    square = x * x
    far = 1 + square == square  # the square may have overflowed
    return Factors(lambda: 1 / np.where(far, x, 1 + square), lambda: np.where(far, 1 / x, 1))


arcsin = elementwise(np.arcsin, _arcsin_slope)
arccos = elementwise(np.arccos, lambda x: -_arcsin_slope(x))
arctan = elementwise(np.arctan, _arctan_slope)
arcsinh = elementwise(np.arcsinh, lambda x: _arcsin_slope(1j * x) if x.dtype.kind == "c" else 1 / np.hypot(x, 1))
arccosh = elementwise(np.arccosh, lambda x: 1 / np.sqrt(x - 1) / np.sqrt(x - (-1)))
arctanh = elementwise(np.arctanh, _arctanh_slope)


def _logistic(x: Array) -> Array:
    decay = np.exp(-np.abs(x))
    return np.maximum(decay, x >= 0) / (1 + decay)


logistic: Elementwise = Elementwise("logistic", _logistic, lambda x: 0.25 * sech2(0.5 * x))


def _binary_logistic(x: Array) -> Array:
    """`logistic(x log 2)`, without rounding the product."""
    negative = x < 0
    decay = np.exp2(np.where(negative, x, -x))
    return np.where(negative, decay, 1) / (1 + decay)


def _weight(x: Array, y: Array, sigmoid: Rule, log_base: float) -> Array:
    """`bˣ / (bˣ + bʸ)`, which is `sigmoid(x - y)`, with equal infinities as a tie."""
    if is_fixed(y) and y == 0:
        return sigmoid(x)
    if is_fixed(x) and x == 0:
        return sigmoid(-y)
    gap = x - y
    weight = sigmoid(np.where(np.isinf(x) & (x == y), 0, gap))
    # Rounding the gap costs up to |gap| ulp. Knuth's two-sum finds what was lost, and one Taylor term restores it.
    x, y, gap = stop_gradient(x), stop_gradient(y), stop_gradient(gap)
    y_kept = x - gap
    lost = (x - (gap + y_kept)) + (y_kept - y)
    return weight + np.where(np.abs(lost) < 1, log_base * lost, 0) * weight * (1 - weight)


def _log_of_sum(ufunc: np.ufunc, sigmoid: Rule, log_base: float) -> Elementwise:
    return elementwise(
        ufunc, lambda x, y: _weight(x, y, sigmoid, log_base), lambda x, y: _weight(y, x, sigmoid, log_base)
    )


logaddexp = _log_of_sum(np.logaddexp, logistic, 1.0)
logaddexp2 = _log_of_sum(np.logaddexp2, _binary_logistic, _LN2)
