"""Arithmetic, comparisons and logic, as a table of partial derivatives."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Type
from fad.core.primitive import Primitive, Rule, decomposes
from fad.core.tracing import Tracer
from fad.primitives.elementwise import UFUNCS, Elementwise, Factors, chain, elementwise, stop_gradient
from fad.primitives.rows import difference

subtract = elementwise(np.subtract, 1, -1, impl=difference)
negative = elementwise(np.negative, -1, impl=operator.neg)
multiply = elementwise(np.multiply, lambda y: y, lambda x: x, impl=operator.mul)
divide = elementwise(
    np.divide, lambda y: 1 / y, lambda y, out: Factors(lambda: -1 / y, lambda: out), impl=operator.truediv
)
reciprocal = elementwise(np.reciprocal, lambda out: Factors(lambda: -out, lambda: out))
square = elementwise(np.square, lambda x: 2 * x)
sqrt = elementwise(np.sqrt, lambda out: 0.5 / out)
# out / (3 x) has half the rounding error of 1 / (3 out²), but is no use at 0 and at infinity.
cbrt = elementwise(np.cbrt, lambda x, out: np.where(_is_regular(x), out / x, 1 / np.square(out)) / 3)


def is_fixed(x: Array) -> bool:
    """Whether `x` is an untraced scalar, so that a rule may choose its formula from the value."""
    return type(x) is not Tracer and not x.shape


def _is_regular(x: Array) -> Array:
    return np.isfinite(x) & (x != 0)


_MOST_FACTORS = 8  # up to this exponent, repeated multiplication is quicker than np.power


def _power_partial_base(x: Array, y: ArrayLike, out: Array) -> Array | Factors:
    """The partial derivative of `x**y` with respect to `x`, which is `y x**(y - 1)`.

    For y below 1/2 it is computed as `y out / x`, since y - 1 may be rounded, and log(x) would magnify that error.
    For y below 0 it is further from 1 than both `x` and `out`, and so may be out of range when they are not.
    """
    if not (is_fixed(y) and y.dtype.kind == "f" and _is_regular(y)):
        regular = _is_regular(x)
        partial = np.where((y.real < 0.5) & regular, chain(out, y) / x, chain(x ** (y - 1), y))
        if type(y) is not Tracer and not np.any(y.real < 0):
            return partial
        negative = (stop_gradient(y).real < 0) & regular
        return Factors(lambda: np.where(negative, y / x, partial), lambda: np.where(negative, out, 1))
    if y < 0:
        return Factors(lambda: y / x, lambda: out)
    if y < 0.5:
        return np.where(_is_regular(x), y * out / x, 1 / np.abs(x))
    if y == 0.5:
        return y / out
    if y - 1 in range(1, _MOST_FACTORS + 1):
        return y * math.prod([x] * (int(y) - 2), start=x)
    return y * x ** (y - 1)


def _power_partial_exponent(x: Array, y: Array, out: Array) -> Array:
    return chain(out, np.log(x if is_fixed(x) and x != 0 else np.where((x == 0) & (y == 0), 1, x)))


# Both partials are 0 at 0 ** 0, and the second wherever the power is 0.
power = elementwise(np.power, _power_partial_base, _power_partial_exponent)


def _direction(x: Array, out: Array) -> Array:
    """The partial derivative of `abs`, taken to be 0 at 0."""
    return np.conjugate(x) / np.where(out == 0, np.inf, out) if x.dtype.kind == "c" else np.sign(x)


absolute = UFUNCS[np.fabs] = elementwise(np.absolute, _direction)
sign = elementwise(np.sign)
imaginary_part = Elementwise("imag", lambda x: x.imag.copy(), lambda: -1j)
copysign = elementwise(np.copysign, lambda x, out: np.sign(x) * np.sign(out), None)


def _from_parts(real: Array, imaginary: Array) -> Array:
    z = np.empty(np.broadcast(real, imaginary).shape, np.result_type(real, 1j))
    z.real, z.imag = real, imaginary
    return z[()]


# Unlike x + 1j * y, it does not turn an infinite part into NaN.
from_parts = Elementwise("complex", _from_parts, 1, lambda: 1j)


def _rescaled(x: Array, y: Array) -> tuple[Array, Array, Array]:
    """`x / m`, `(x² + y²) / m²` and `m`, where `m` is the larger magnitude, so no square overflows or underflows.

    The larger operand is replaced by its sign, a constant, so that its second derivative does not suffer cancellation.
    At the origin the results are 0, 1, 1.
    """
    larger = np.abs(stop_gradient(x)) >= np.abs(stop_gradient(y))
    size = np.abs(np.where(larger, x, y))
    origin = size == 0
    size = size + origin
    x, y = np.where(larger, np.sign(x), x / size), np.where(larger & np.isfinite(y), y / size, np.sign(y))
    return x, x * x + y * y + origin, size


def _over_radius(x: Array, y: Array) -> Array:
    x, squares, _ = _rescaled(x, y)
    return x / np.sqrt(squares)


def _over_squared_radius(x: Array, y: Array, sign: int) -> Factors:
    x, squares, size = _rescaled(x, y)
    return Factors(lambda: sign / size, lambda: x / squares)


hypot = elementwise(np.hypot, lambda x, y: _over_radius(x, y), lambda x, y: _over_radius(y, x))
arctan2 = elementwise(
    np.arctan2, lambda x, y: _over_squared_radius(y, x, 1), lambda x, y: _over_squared_radius(x, y, -1)
)


def _share(winner: Array, loser: Array) -> Array:
    """The partial derivative of a maximum: 1 where `winner` is larger, 0 where it is smaller, and 1/2 at a tie."""
    return np.where(winner == loser, 0.5, (winner > loser).astype(winner.real.dtype))


maximum = elementwise(np.maximum, lambda x, y: _share(x, y), lambda x, y: _share(y, x))
minimum = elementwise(np.minimum, lambda x, y: _share(y, x), lambda x, y: _share(x, y))


def _skipping_nan(ufunc: np.ufunc, share: Rule) -> Elementwise:
    def first(x: Array, y: Array) -> Array:
        return np.where(np.isnan(y), 1, share(x, y))

    return elementwise(ufunc, first, lambda x, y: 1 - first(x, y))


fmax = _skipping_nan(np.fmax, _share)
fmin = _skipping_nan(np.fmin, lambda x, y: _share(y, x))

floor_divide = elementwise(np.floor_divide)
remainder = elementwise(np.remainder, 1, lambda x, y: -np.floor_divide(x, y))
# Not trunc(x / y), which is one too many where the quotient rounds up to a whole number.
fmod = elementwise(np.fmod, 1, lambda x, y, out: np.rint((out - x) / y))
ldexp = elementwise(np.ldexp, lambda y, out: np.ldexp(out.dtype.type(1), y), None)
nextafter = elementwise(np.nextafter, 1, None)
binary_exponent = Elementwise("frexp_exponent", lambda x: np.frexp(x)[1])

round_: Primitive = Primitive(
    "round",
    lambda x, decimals: np.array(np.round(x, decimals))[()],
    lambda x, decimals: Type(x.shape, np.round(np.empty(0, x.dtype), decimals).dtype),
    lambda size, mapped, x, decimals: round_(x, decimals=decimals),
)


@decomposes(round_)
def _scaled_rint(x: Array, decimals: int) -> Any:
    """NumPy's own formula, where the power of 10 is exact."""
    if x.dtype.char not in "fd" or abs(decimals) > np.finfo(x.dtype).precision:
        return NotImplemented
    unit = 10.0 ** abs(decimals)
    return np.rint(x * unit) / unit if decimals >= 0 else np.rint(x / unit) * unit


for _piecewise_constant in (
    *(np.floor, np.ceil, np.trunc, np.rint, np.spacing, np.gcd, np.lcm, np.bitwise_count),
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    *(np.isnan, np.isinf, np.isfinite, np.signbit),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift),
):
    elementwise(_piecewise_constant)
