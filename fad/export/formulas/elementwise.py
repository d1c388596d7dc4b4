"""Elementwise functions, from the few that ONNX Runtime has in double precision. They keep NumPy's special values."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.primitive import Flags
from fad.export.formulas.table import FLOAT, REAL, SIGNED, formula
from fad.primitives.checks import check_that
from fad.primitives.elementwise import as_dtype
from fad.primitives.gather import gather
from fad.primitives.transcendental import logistic, sech2
from fad.transforms.control.scan import plain_scan

_LN2 = math.log(2)
_WHOLE = REAL.rstrip("efd")

# Tests and choices

formula("not_equal", REAL)(lambda x, y: ~(x == y))
formula("isfinite", FLOAT)(lambda x: np.abs(x) < np.inf)
formula("isfinite", _WHOLE)(lambda x: np.ones(x.shape, bool))
formula("isnan isinf", _WHOLE)(lambda x: np.zeros(x.shape, bool))
formula("signbit", FLOAT)(lambda x: (x < 0) | (1 / x < 0))
formula("copysign", FLOAT)(lambda x, y: np.abs(x) * np.where(np.signbit(y), -1, x.dtype.type(1)))
formula("logical_and")(lambda x, y: as_dtype(x, bool) & as_dtype(y, bool))
formula("logical_or")(lambda x, y: as_dtype(x, bool) | as_dtype(y, bool))
formula("logical_xor")(lambda x, y: np.bitwise_xor(as_dtype(x, bool), as_dtype(y, bool)))
formula("logical_not")(lambda x: np.invert(as_dtype(x, bool)))
formula("fmax", REAL)(lambda x, y: np.where((x >= y) | np.isnan(y), x, y))
formula("fmin", REAL)(lambda x, y: np.where((x <= y) | np.isnan(y), x, y))
formula("resolved")(lambda x, y: np.broadcast_arrays(x, y)[0])
formula("barrier")(lambda *args, **params: args)


@formula("where")
def _where(condition: Array, a: Array, b: Array) -> Any:
    """A cast between int64 and uint64 keeps every bit."""
    if condition.dtype != bool:
        return np.where(as_dtype(condition, bool), a, b)
    if a.dtype == bool:
        return (condition & a) | (np.invert(condition) & b)
    if a.dtype.char not in REAL:
        return NotImplemented
    wide = np.float32 if a.dtype.kind == "f" else np.int64
    return as_dtype(np.where(condition, as_dtype(a, wide), as_dtype(b, wide)), a.dtype)


# Arithmetic


def absorbing_multiply(x: Array, y: Array, absorbing: Flags | None) -> Array:
    """One term of a product that has the parameter `absorbing`: see `fad.primitives.absorbing`."""
    if absorbing is None:
        return x * y
    left, right = [(a == 0) & (flag | np.isinf(b)) for a, b, flag in zip((x, y), (y, x), absorbing)]
    return np.where(left | right, 0, x * y)


formula("scale", FLOAT)(lambda x, y: np.where((x == 0) | (y == 0), 0, x * y))
formula("scale", SIGNED)(np.multiply)
formula("trunc", FLOAT)(lambda x: np.where(x < 0, np.ceil(x), np.floor(x)))
formula("floor ceil trunc", SIGNED)(lambda x: x)
formula("imag", REAL)(lambda x: np.zeros(x.shape, x.dtype))


def _has_wrong_sign(rest: Array, y: Array) -> Array:
    return (rest != 0) & ((y < 0) != (rest < 0))


@formula("remainder", FLOAT)
def _remainder(x: Array, y: Array) -> Array:
    rest = np.fmod(x, y)
    return np.where(rest == 0, np.copysign(0, y), np.where(_has_wrong_sign(rest, y), rest + y, rest))


@formula("floor_divide", FLOAT)
def _floor_divide(x: Array, y: Array) -> Array:
    """The quotient that goes with `remainder`, where `floor(x / y)` may be one too many."""
    rest = np.fmod(x, y)
    whole = np.rint((x - rest) / y) - as_dtype(_has_wrong_sign(rest, y), x.dtype)
    return np.where(y == 0, x / y, np.where(whole == 0, np.copysign(0, x / y), whole))


formula("fmod", SIGNED)(lambda x, y: np.where(_has_wrong_sign(x % y, x), x % y - y, x % y))


@formula("power", SIGNED)
def _by_squaring(x: Array, n: Array) -> Array:
    """ONNX Runtime takes the power of integers as floats."""
    check_that(n >= 0, "Integers to negative integer powers are not allowed.")

    def step(state: tuple[Array, Array], unit: Array) -> Any:
        result, square = state
        return (np.where((n & unit) != 0, result * square, result), square * square), None

    ones = np.ones(np.broadcast_shapes(x.shape, n.shape), x.dtype)
    return plain_scan(step, (ones, x), 2 ** np.arange(8 * x.dtype.itemsize - 1, dtype=x.dtype))[0][0]


def _unit(n: Array) -> Array:
    """`1 << n`. BitShift takes only unsigned integers."""
    bits = 8 * n.dtype.itemsize
    units = n.dtype.type(1) << np.arange(bits + 1, dtype=n.dtype)
    return gather(units, as_dtype(np.where(n < 0, bits, np.minimum(n, bits)), np.int64), axes=(0,))


formula("left_shift", SIGNED)(lambda x, n: x * _unit(n))
formula("right_shift", SIGNED)(lambda x, n: np.where(_unit(n) > 0, x // _unit(n), -as_dtype(x < 0, x.dtype)))


@formula("ldexp")
def _ldexp(x: Array, n: Array) -> Any:
    """In three factors, since `2 ** n` may be out of range when the product is not."""
    if x.dtype.char not in FLOAT:
        return NotImplemented
    limit, rest = np.finfo(x.dtype).maxexp - 2, as_dtype(n, x.dtype)
    last = np.clip(rest, -limit, limit)
    middle = np.clip(rest - last, -limit, limit)
    return x * np.exp2(np.clip(rest - last - middle, -limit, limit)) * np.exp2(middle) * np.exp2(last)


@formula("hypot", FLOAT)
def _hypot(x: Array, y: Array) -> Array:
    """The scale is a power of 2, so it rounds nothing."""
    larger, unit, one = np.maximum(np.abs(x), np.abs(y)), 2.0 ** (np.finfo(x.dtype).maxexp * 3 // 4), x.dtype.type(1)
    factor = np.where(larger > unit**0.5, 1 / unit, np.where(larger < unit**-0.5, unit, one))
    return np.where(np.isinf(x) | np.isinf(y), np.inf, np.sqrt(np.square(x * factor) + np.square(y * factor)) / factor)


@formula("cbrt", FLOAT)
def _cbrt(x: Array) -> Array:
    """1/3 is rounded, which a step of Newton's method makes up for."""
    root = np.copysign(np.abs(x) ** (1 / 3), x)
    return np.where((x == 0) | np.isinf(x), x, root + (x / (root * root) - root) / 3)


# Exponentials and logarithms

formula("exp2", FLOAT)(lambda x: np.power(2, x))
formula("exp10", FLOAT)(lambda x: np.power(10, x))
formula("logistic", FLOAT)(logistic.impl)  # ONNX Runtime's Sigmoid has no relative accuracy near 0
formula("sech2", FLOAT)(sech2.impl)


def _logarithm(base: int) -> Callable[[Array], Array]:
    def rule(x: Array) -> Array:
        y = np.log(x) / math.log(base)
        return np.where(np.power(base, np.rint(y)) == x, np.rint(y), y)  # a count of digits takes its floor

    return rule


formula("log2", FLOAT)(_logarithm(2))
formula("log10", FLOAT)(_logarithm(10))


@formula("log1p", FLOAT)
def _log1p(x: Array) -> Array:
    """Kahan's formula: `log(u) / (u - 1)` barely feels the rounding of `u`."""
    u = 1 + x
    return np.where((u == 1) | (u == np.inf), x, np.log(u) * (x / (u - 1)))


@formula("expm1", FLOAT)
def _expm1(x: Array) -> Array:
    half = np.tanh(0.5 * x)
    tiny = np.abs(x) < np.finfo(x.dtype).eps / 2
    return np.where(tiny, x, np.where(np.abs(x) < 0.5, 2 * half / (1 - half), np.exp(x) - 1))


def _log_of_sum(power: np.ufunc, log_base: float) -> Callable[[Array, Array], Array]:
    return lambda x, y: np.maximum(x, y) + np.log1p(power(np.where(x == y, 0, -np.abs(x - y)))) / log_base


formula("logaddexp", FLOAT)(_log_of_sum(np.exp, 1))
formula("logaddexp2", FLOAT)(_log_of_sum(np.exp2, _LN2))


@formula("cosh", FLOAT)
def _cosh(x: Array) -> Array:
    root, growth = np.exp(0.5 * np.abs(x)), np.exp(np.abs(x))  # exp(x) overflows before cosh(x) does
    return np.where(growth == np.inf, (0.5 * root) * root, 0.5 * (growth + 1 / growth))


formula("sinh", FLOAT)(lambda x: np.tanh(x) * np.cosh(x))
formula("arctanh", FLOAT)(lambda x: np.copysign(0.5 * np.log1p(2 * np.abs(x) / (1 - np.abs(x))), x))


def _far_or(x: Array, near: Array) -> Array:
    """`log(2 x)`, which is both inverse hyperbolic functions where 1 is negligible beside x², and otherwise `near`."""
    return np.where(x > 1e9, np.log(x) + _LN2, near)


@formula("arcsinh", FLOAT)
def _arcsinh(x: Array) -> Array:
    return np.copysign(_far_or(np.abs(x), np.log1p(np.abs(x) + x * x / (1 + np.sqrt(1 + x * x)))), x)


formula("arccosh", FLOAT)(lambda x: _far_or(x, np.log1p((x - 1) + np.sqrt(x - 1) * np.sqrt(x + 1))))

# Trigonometry

formula("tan", FLOAT)(lambda x: np.sin(x) / np.cos(x))
formula("arcsin", FLOAT)(lambda x: np.arctan(x / np.sqrt((1 - x) * (1 + x))))
formula("arccos", FLOAT)(lambda x: 2 * np.arctan(np.sqrt((1 - x) / (1 + x))))


@formula("arctan", "d")
def _arctan(x: Array) -> Array:
    """The angle in single precision, plus the tangent of what it lacks, which is too small to differ from its angle."""
    guess, x = as_dtype(np.arctan(as_dtype(x, np.float32)), x.dtype), np.clip(x, -1e20, 1e20)
    sine, cosine = np.sin(guess), np.cos(guess)
    return guess - (sine - x * cosine) / (cosine + x * sine)


@formula("arctan2", FLOAT)
def _arctan2(y: Array, x: Array) -> Array:
    a, b = np.abs(y), np.abs(x)
    angle = np.arctan(np.where(a == b, np.sign(a), a / b))
    return np.copysign(np.where(np.signbit(x), np.pi - angle, angle), y)
