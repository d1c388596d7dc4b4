"""The elementary functions of a complex argument `x + iy`, decomposed into real ones.

Special values follow Annex G of the C standard, as NumPy's do, and the sign of a zero picks the side of a branch cut.
Each function is a usual formula, and a `where` for the rare arguments at which that overflows or meets `0 * inf`.
The inverse functions follow Kahan, "Branch cuts for complex elementary functions" (1987).
"""

from __future__ import annotations

import math

import numpy as np

from fad.core.arrays import Array
from fad.primitives.complex_arithmetic import COMPLEX, Parts, joined, on_parts, parts
from fad.primitives.elementwise import UFUNCS
from fad.primitives.formulas import decomposes_for, exact_square, exact_sum
from fad.primitives.transcendental import sech2

_LN2 = math.log(2)
_MULTIPLIED_BELOW = 100  # NumPy takes whole powers by repeated squaring, up to this exponent


def _exp_limit(x: Array) -> int:
    """A whole number whose exponential is only just finite."""
    return int(math.log(np.finfo(x.dtype).max))


def _times_exp(x: Array, a: Array, b: Array, factor: float = 1) -> Parts:
    """`a` and `b` times `factor * exp(x)`, in three steps, since a product may be finite when `exp(x)` is not."""
    limit = _exp_limit(x)
    first = factor * np.exp(np.minimum(x, limit))
    second, third = (np.exp(np.minimum(np.maximum(x - k * limit, 0), limit)) for k in (1, 2))
    return a * first * second * third, b * first * second * third


def _is_rare(size: Array, y: Array, limit: float) -> Array:
    return ~((size <= limit) & np.isfinite(y))


@on_parts(np.exp)
def _exp(x: Array, y: Array) -> Array:
    cos, sin, growth = np.cos(y), np.sin(y), np.exp(x)
    real, imaginary = _times_exp(x, cos, sin)
    no_angle = np.isinf(x) & ~np.isfinite(y)
    real = np.where(no_angle, growth, real)
    imaginary = np.where((y == 0) | (no_angle & (x < 0)), np.copysign(0, y), imaginary)
    return np.where(_is_rare(x, y, _exp_limit(x)), joined(real, imaginary), joined(growth * cos, growth * sin))


on_parts(np.exp2)(lambda x, y: np.exp(joined(x * _LN2, y * _LN2)))
on_parts(np.expm1)(lambda x, y: (np.expm1(x) * np.cos(y) - 2 * np.square(np.sin(y / 2)), np.exp(x) * np.sin(y)))


@on_parts(np.cosh)
def _cosh(x: Array, y: Array) -> Array:
    cos, sin, side = np.cos(y), np.sin(y), np.copysign(1, x)
    usual = joined(np.cosh(x) * cos, np.sinh(x) * sin)
    real, imaginary = _times_exp(np.abs(x), cos, side * sin, 0.5)
    real = np.where(np.isinf(x) & ~np.isfinite(y), np.inf, real)
    imaginary = np.where(x == 0, 0, np.where(np.isnan(x) & (y == 0), y, imaginary))
    return np.where(_is_rare(np.abs(x), y, _exp_limit(x)), joined(real, imaginary), usual)


@on_parts(np.sinh)
def _sinh(x: Array, y: Array) -> Array:
    cos, sin, side = np.cos(y), np.sin(y), np.copysign(1, x)
    usual = joined(np.sinh(x) * cos, np.cosh(x) * sin)
    real, imaginary = _times_exp(np.abs(x), side * cos, sin, 0.5)
    real = np.where(x == 0, x, np.where(np.isinf(x) & ~np.isfinite(y), np.inf, real))
    return np.where(_is_rare(np.abs(x), y, _exp_limit(x)), joined(real, np.where(y == 0, y, imaginary)), usual)


@on_parts(np.tanh)
def _tanh(x: Array, y: Array) -> Array:
    """`(sinh x cosh x + i sin y cos y) / (sinh² x + cos² y)`, in which nothing cancels."""
    cos, sin, sinh, decay = np.cos(y), np.sin(y), np.sinh(x), np.exp(-np.abs(x))
    bottom = sinh * sinh + cos * cos
    usual = joined(sinh * np.cosh(x) / bottom, sin * cos / bottom)
    is_defined = np.isinf(x) | (np.isfinite(x) & np.isfinite(y))
    real = np.where(is_defined, np.copysign(1, x), np.where(x == 0, x, np.nan))
    imaginary = np.where((y == 0) | (np.isinf(x) & ~np.isfinite(y)), np.copysign(0, y), 4 * sin * cos * decay * decay)
    return np.where(_is_rare(np.abs(x), y, _exp_limit(x) // 2), joined(real, imaginary), usual)


def _rotated(function: np.ufunc, x: Array, y: Array) -> Parts:
    """`-i function(iz)`, which turns a hyperbolic function into a circular one, and back."""
    real, imaginary = parts(function(joined(-y, x)))
    return imaginary, -real


@on_parts(np.sin)
def _sin(x: Array, y: Array) -> Parts:
    real, imaginary = _rotated(np.sinh, x, y)
    return real, np.where(np.isnan(real) & np.isinf(y), np.inf, imaginary)  # C leaves this sign open


on_parts(np.cos)(lambda x, y: np.cosh(joined(-y, x)))
on_parts(np.tan)(lambda x, y: _rotated(np.tanh, x, y))
decomposes_for(COMPLEX, sech2)(sech2.impl)


def _in_range(x: Array, y: Array) -> tuple[Array, Array]:
    """A power of 4 that keeps `|z| + |x|` away from overflow and from subnormal numbers, and its exponent over 2."""
    info, larger = np.finfo(x.dtype), np.maximum(np.abs(x), np.abs(y))
    is_huge, is_tiny, one = larger > info.max / 4, larger < info.tiny / info.eps, x.dtype.type(1)
    factor = np.where(is_huge, 0.25, np.where(is_tiny, 4.0**info.nmant, one))
    return factor, np.where(is_huge, -1, np.where(is_tiny, info.nmant, one - 1))


@on_parts(np.sqrt)
def _sqrt(x: Array, y: Array) -> Parts:
    factor, exponent = _in_range(x, y)
    inverse_root = np.where(exponent < 0, 2, np.where(exponent > 0, 0.5 ** np.finfo(x.dtype).nmant, factor))
    larger = np.sqrt(0.5 * (np.abs(x) * factor + np.hypot(x * factor, y * factor))) * inverse_root
    smaller = np.where(larger == 0, 0, np.abs(y) / (2 * larger))
    larger, smaller = (np.where(np.isinf(y), np.inf, part) for part in (larger, smaller))
    return np.where(x < 0, smaller, larger), np.copysign(np.where(x < 0, larger, smaller), y)


def _log_modulus(x: Array, y: Array) -> Array:
    factor, exponent = _in_range(x, y)
    return np.log(np.hypot(x * factor, y * factor)) - 2 * _LN2 * exponent


@on_parts(np.log)
def _log(x: Array, y: Array) -> Parts:
    """Near the unit circle the real part is `log1p(x² + y² - 1) / 2`, with the sum in twice the precision."""
    (first, first_error), (second, second_error) = exact_square(x), exact_square(y)
    total, error = exact_sum(first, second)
    small, smaller = exact_sum(first_error, second_error)
    near = 0.5 * np.log1p((((total - 1) + error) + small) + smaller)
    return np.where((total > 0.5) & (total < 2), near, _log_modulus(x, y)), np.arctan2(y, x)


def _log_times(factor: float, x: Array, y: Array) -> Parts:
    real, imaginary = parts(np.log(joined(x, y)))
    return real * factor, imaginary * factor


on_parts(np.log2)(lambda x, y: _log_times(math.log2(math.e), x, y))
on_parts(np.log10)(lambda x, y: _log_times(math.log10(math.e), x, y))
on_parts(np.log1p)(lambda x, y: np.log(joined(x + 1, y)))


def _infinite_product(z: Array, w: Array) -> Array:
    """`z * w` where the usual formula gives two NaNs. In C an infinity times anything but 0 is still an infinity."""
    (a, b), (c, d) = parts(z), parts(w)

    def direction(x: Array, is_infinite: Array) -> Array:
        return np.where(np.isinf(x), np.sign(x), np.where(is_infinite | np.isnan(x), 0, x))

    left, right = (joined(*[direction(x, np.isinf(v)) for x in parts(v)]) for v in (z, w))
    real, imaginary = parts(left * right)
    overflows = np.isinf(a * c) | np.isinf(b * d) | np.isinf(a * d) | np.isinf(b * c)
    size = np.where(np.isinf(z) | np.isinf(w) | overflows, a.dtype.type(np.inf), np.nan)
    return joined(real * size, imaginary * size)


def _by_squaring(z: Array, n: Array) -> Array:
    """`z ** n` for a whole n. NumPy's product starts from 1, which makes NaN of an infinity, unless n is 1, 2 or 3."""
    result, square, rest = z.dtype.type(1), z, np.abs(n)
    for _ in range(_MULTIPLIED_BELOW.bit_length()):
        half = np.floor(0.5 * rest)
        result, square, rest = np.where(rest != 2 * half, result * square, result), square * square, half
    result = np.where(n < 0, 1 / result, result)
    return np.where(n == 1, z, np.where(n == 2, z * z, np.where(n == 3, z * (z * z), result)))


@decomposes_for(COMPLEX, UFUNCS[np.power])
def _power(z: Array, w: Array) -> Array:
    logarithm, (n, turning) = np.log(z), parts(w)
    exponent = w * logarithm
    is_lost = np.isnan(parts(exponent)[0]) & np.isnan(parts(exponent)[1])
    general = np.exp(np.where(is_lost, _infinite_product(w, logarithm), exponent))
    is_whole = (turning == 0) & (n == np.rint(n)) & (np.abs(n) < _MULTIPLIED_BELOW)
    of_zero = np.where(n > 0, z.dtype.type(0), complex(np.nan, np.nan))
    return np.where(w == 0, 1, np.where(z == 0, of_zero, np.where(is_whole, _by_squaring(z, n), general)))


def _is_far(x: Array, y: Array) -> Array:
    """Whether 1 is negligible beside `z`, so that an inverse function takes its asymptotic form."""
    limit = 1 / np.finfo(x.dtype).eps
    return (np.abs(x) > limit) | (np.abs(y) > limit)


def _arcsin_parts(x: Array, y: Array) -> tuple[Parts, Parts, Array]:
    """`sqrt(1 - z)`, `sqrt(1 + z)`, and the imaginary part of `arcsin(z)`."""
    (a, b), (c, d) = parts(np.sqrt(joined(1 - x, -y))), parts(np.sqrt(joined(1 + x, y)))
    height = np.where(_is_far(x, y), _log_modulus(x, y) + _LN2, np.arcsinh(a * d - b * c))
    return (a, b), (c, d), np.copysign(height, y)


@on_parts(np.arcsin)
def _arcsin(x: Array, y: Array) -> Parts:
    (a, b), (c, d), height = _arcsin_parts(x, y)
    return np.where(x == 0, x, np.arctan2(x, np.where(_is_far(x, y), np.abs(y), a * c - b * d))), height


@on_parts(np.arccos)
def _arccos(x: Array, y: Array) -> Parts:
    (a, _), (c, _), height = _arcsin_parts(x, y)
    angle = np.where(_is_far(x, y), np.arctan2(np.abs(y), x), 2 * np.arctan2(a, c))
    return np.where(x == 0, math.pi / 2, angle), -height


@on_parts(np.arccosh)
def _arccosh(x: Array, y: Array) -> Parts:
    angle, height = parts(np.arccos(joined(x, y)))
    return np.abs(height), np.copysign(angle, y)


@on_parts(np.arctanh)
def _arctanh(x: Array, y: Array) -> Array:
    a, b, eps = np.abs(x), np.abs(y), np.finfo(x.dtype).eps
    near_pole = 0.5 * (_LN2 - np.log(b))  # where b² may underflow
    real = np.where((a == 1) & (b < eps), near_pole, 0.25 * np.log1p(4 * a / ((1 - a) * (1 - a) + b * b)))
    (first, first_error), (second, second_error) = exact_square(a), exact_square(b)
    total, error = exact_sum(first, second)
    angle = 0.5 * np.arctan2(2 * b, ((1 - total) - error) - (first_error + second_error))
    half_size = np.hypot(0.5 * a, 0.5 * b)
    far_real = np.where(half_size == np.inf, 0, 0.25 * a / half_size / half_size)
    far_angle = np.where(np.isnan(y) | (np.isnan(x) & np.isfinite(y)), np.nan, x.dtype.type(math.pi / 2))
    u, v = parts(np.where(_is_far(x, y), joined(far_real, far_angle), joined(real, angle)))
    return joined(np.copysign(np.where(x == 0, 0, u), x), np.copysign(v, y))


on_parts(np.arcsinh)(lambda x, y: _rotated(np.arcsin, x, y))
on_parts(np.arctan)(lambda x, y: _rotated(np.arctanh, x, y))
