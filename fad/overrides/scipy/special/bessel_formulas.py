"""The modified Bessel functions of orders 0 and 1 in elementary operations: the decompositions of their primitives.

Below `LARGE` each is its power series, in which nothing cancels. docs/reference/functions.md has the measured errors.
"""

from __future__ import annotations

import math

import numpy as np

from fad.core.arrays import Array
from fad.overrides.scipy.special.coefficients import I0E_TAIL, I1E_TAIL, LARGE
from fad.primitives.formulas import polynomial

_TERMS = {"f": 15, "d": 22}


def modified_bessel(order: int, scaled: bool, x: Array) -> Array:
    """`iv(order, x)`, or `ive(order, x)` if it is `scaled`."""
    size, precision = np.abs(x), x.dtype.char
    terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(_TERMS[precision])]
    near = polynomial(0.25 * x * x, terms) * (0.5 * size if order else 1)
    far = polynomial(2 * LARGE / size + -1, (I0E_TAIL, I1E_TAIL)[order][precision]) / np.sqrt(size)
    if scaled:
        result = np.where(size < LARGE, near * np.exp(-size), far)
    else:
        root = np.exp(0.5 * size)  # the result is finite somewhat longer than exp(x)
        result = np.where(size < LARGE, near, far * root * root)
    return np.copysign(result, x) if order else result
