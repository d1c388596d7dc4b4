"""The error function and the normal distribution in elementary operations: the decompositions of their primitives.

Each tail is `exp(-x²) erfcx(x)`, with the square in twice the precision, so it keeps its relative accuracy until it
underflows. docs/reference/functions.md has the measured errors.
"""

from __future__ import annotations

import math

import numpy as np

from fad.core.arrays import Array
from fad.overrides.scipy.special.coefficients import ERF, ERFCX, HAZARD_EXCESS, PIVOT
from fad.primitives.formulas import exact_square, polynomial

_ROOT_HALF = math.sqrt(0.5)
_BEYOND_RANGE = 40  # exp(-x² / 2) is 0 here
_FAR = 1e20  # x / (x + PIVOT) is 1 here


def _folded(x: Array) -> Array:
    """`x / (x + PIVOT)`, for x from 0 to infinity."""
    bounded = np.minimum(x, _FAR)
    return bounded / (bounded + PIVOT)


def _positive_erfcx(x: Array) -> Array:
    share = _folded(x)
    return (share * polynomial(2 * share + -1, ERFCX[x.dtype.char]) + 0.5) / (x + 0.5)


def _gaussian(x: Array, rate: float) -> Array:
    """`exp(rate x²)`, where the rate is plus or minus a power of 2."""
    square, error = exact_square(np.minimum(np.abs(x), _BEYOND_RANGE))
    rounded = np.exp(rate * square)
    return rounded + rounded * (rate * error) if rate < 0 else rounded * (rate * error + 1)


def erf(x: Array) -> Array:
    size, square = np.abs(x), x * x
    near = size + size * polynomial(square, ERF[x.dtype.char])
    return np.copysign(np.where(size < 1, near, -np.exp(-square) * _positive_erfcx(size) + 1), x)


def erfc(x: Array) -> Array:
    tail = _gaussian(x, -1) * _positive_erfcx(np.abs(x))
    return np.where(x < 0, 2 - tail, tail)


def erfcx(x: Array) -> Array:
    mirrored = _positive_erfcx(np.abs(x))
    return np.where(x < 0, 2 * _gaussian(x, 1) - mirrored, mirrored)


def _scaled_tail(x: Array) -> Array:
    """The probability beyond `|x|`, over `exp(-x² / 2)`."""
    return 0.5 * _positive_erfcx(np.abs(x) * _ROOT_HALF)


def ndtr(x: Array) -> Array:
    tail = _gaussian(x, -0.5) * _scaled_tail(x)
    return np.where(x < 0, tail, 1 - tail)


def log_ndtr(x: Array) -> Array:
    scaled = _scaled_tail(x)
    return np.where(x < 0, np.log(scaled) - 0.5 * x * x, np.log1p(-_gaussian(x, -0.5) * scaled))


def _left_hazard(x: Array, scaled_tail: Array) -> Array:
    gaussian = _gaussian(x, -0.5)
    return gaussian / math.sqrt(2 * math.pi) / (-gaussian * scaled_tail + 1)


def hazard(x: Array) -> Array:
    scaled = _scaled_tail(x)
    return np.where(x < 0, _left_hazard(x, scaled), np.where(x > _FAR, x, 1 / math.sqrt(2 * math.pi) / scaled))


def hazard_excess(x: Array) -> Array:
    """`hazard(x) - x`, which has a polynomial of its own where that cancels."""
    right = polynomial(2 * _folded(x) + -1, HAZARD_EXCESS[x.dtype.char]) / (x + 1.25)
    return np.where(x < 0, _left_hazard(x, _scaled_tail(x)) - x, right)
