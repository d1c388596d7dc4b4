"""Arithmetic, comparisons and logic, as a table of partial derivatives."""

from __future__ import annotations

import operator

import numpy as np

from fad.core.tracing import Array
from fad.primitives.elementwise import Elementwise, chain, elementwise

subtract = elementwise(np.subtract, 1, -1, impl=operator.sub)
negative = elementwise(np.negative, -1, impl=operator.neg)
multiply = elementwise(np.multiply, lambda y: y, lambda x: x, impl=operator.mul)
# -out / y, not -x / y**2, whose square overflows first.
divide = elementwise(np.divide, lambda y: 1 / y, lambda y, out: -out / y, impl=operator.truediv)
square = elementwise(np.square, lambda x: 2 * x)
sqrt = elementwise(np.sqrt, lambda out: 0.5 / out)

# Both partials are 0 at 0 ** 0, and the second wherever the power is 0.
power = elementwise(
    np.power,
    lambda x, y: chain(x ** (y - 1), y),
    lambda x, y, out: chain(out, np.log(np.where((x == 0) & (y == 0), 1, x))),
)


def _direction(x: Array, out: Array) -> Array:
    return np.conjugate(x) / np.where(out == 0, np.inf, out) if x.dtype.kind == "c" else np.sign(x)


absolute = elementwise(np.absolute, _direction)
sign = elementwise(np.sign)
imaginary_part = Elementwise("imag", lambda x: x.imag.copy(), lambda: -1j)


def _share(winner: Array, loser: Array) -> Array:
    """1 where the first is larger, 0 where it is smaller, and half at a tie."""
    return np.where(winner == loser, 0.5, (winner > loser).astype(winner.real.dtype))


maximum = elementwise(np.maximum, lambda x, y: _share(x, y), lambda x, y: _share(y, x))
minimum = elementwise(np.minimum, lambda x, y: _share(y, x), lambda x, y: _share(x, y))

floor_divide = elementwise(np.floor_divide)
remainder = elementwise(np.remainder, 1, lambda x, y: -np.floor_divide(x, y))

for _piecewise_constant in (
    *(np.floor, np.ceil, np.trunc, np.rint),
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    *(np.isnan, np.isinf, np.isfinite, np.signbit),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift),
):
    elementwise(_piecewise_constant)
