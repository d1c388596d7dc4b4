"""Bessel functions. Their derivatives are neighbouring orders, which stay finite at 0 where `f(x) / x` would not."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.array.operands import converted, inexact, operand
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.primitive import Rule
from fad.overrides.scipy.special.bessel_formulas import modified_bessel
from fad.overrides.scipy.special.common import no_derivative, real_only, sc
from fad.primitives.elementwise import UFUNCS, Elementwise, chain, elementwise
from fad.primitives.formulas import decomposes_for

_NODES = 256


def _neighbours(function: Callable[..., Any], below: int, above: int) -> Rule:
    """The derivative with respect to `y` of the function of order `x`: half the signed sum of orders `x ± 1`."""
    return lambda x, y: (below * function(x - 1, y) + above * function(x + 1, y)) / 2


_j, _y = _neighbours(sc.jv, 1, -1), _neighbours(sc.yv, 1, -1)
_i, _k = _neighbours(sc.iv, 1, 1), _neighbours(sc.kv, -1, -1)
_ie, _ke = _neighbours(sc.ive, 1, 1), _neighbours(sc.kve, -1, -1)


def _scaled_slope(near: Array, order: ArrayLike, x: Array, out: Array, sign: int) -> Array:
    """The derivative of ive (`sign` -1) or kve (1).

    `near` is its value by the recurrence. That cancels at large `x`, where Hankel's asymptotic expansion replaces it.
    """
    if x.dtype.kind == "c":
        return near
    term, series, weighted = 1, 1, 0.5  # the terms go as x**(-k - 1/2)
    inverse = 1 / np.abs(x)
    for k in range(1, 8):
        term = term * (sign * (4 * order * order - (2 * k - 1) ** 2) / (8 * k)) * inverse
        series, weighted = series + term, weighted + (k + 0.5) * term
    return np.where(np.abs(x) > 150 + 15 * order * order, -out / x * weighted / series, near)


def _ive_slope(x: ArrayLike, y: Array, out: Array) -> Array:
    return _scaled_slope(_ie(x, y) - np.sign(real_only(y, "scipy.special.ive")) * out, x, y, out, -1)


for _function, _slope in [
    (sc.jv, _j),
    (sc.yv, _y),
    (sc.iv, _i),
    (sc.hankel1, _neighbours(sc.hankel1, 1, -1)),
    (sc.hankel2, _neighbours(sc.hankel2, 1, -1)),
    (sc.ive, _ive_slope),
]:
    elementwise(_function, no_derivative(f"scipy.special.{_function.__name__} by its order"), _slope)


def _integrate_kve(n: ArrayLike, order: ArrayLike, x: ArrayLike) -> Any:
    """The nth derivative of kve = integral of cosh(order t) exp(x - x cosh(t)) over t > 0, with respect to the order.

    The integrand is even and entire, so the midpoint rule converges geometrically.
    """
    dtype, order, x = x.dtype, order.astype(np.float64), x.astype(np.float64)
    size, end, total = np.abs(order), np.float64(0), np.float64(0)
    with np.errstate(all="ignore"):
        for _ in range(8):  # where the integrand has fallen to exp(-60)
            end = 2 * np.arcsinh(np.sqrt((60 + size * end) / (2 * x)))
        for nodes in (np.arange(_NODES).reshape(-1, 16) + 0.5) / _NODES:
            t = np.multiply.outer(nodes, np.broadcast_to(end, np.broadcast(n, end).shape))
            hyperbolic = np.expm1(-2 * size * t) * np.where(n % 2, -np.sign(order), 1) + 2 * (1 - n % 2)
            total = total + np.sum(t**n * hyperbolic * np.exp(size * t - 2 * x * np.sinh(t / 2) ** 2), axis=0)
        return (total * end / (2 * _NODES)).astype(dtype)


_kve_derivative: Elementwise = Elementwise(
    "kve_order_derivative",
    _integrate_kve,
    None,
    lambda x, y, z: _kve_derivative(x + 1, y, z),
    lambda x, y, z, out: out - (_kve_derivative(x, y - 1, z) + _kve_derivative(x, y + 1, z)) / 2,
)


def _kve_by_order(x: Array, y: Array) -> Array:
    return _kve_derivative(np.int64(1), x, real_only(y, "scipy.special.kv by its order"))


elementwise(sc.kv, lambda x, y: chain(np.exp(-y), _kve_by_order(x, y)), _k)
elementwise(sc.kve, _kve_by_order, lambda x, y, out: _scaled_slope(_ke(x, y) + out, x, y, out, 1))

# These two truncate their order to an integer.
elementwise(sc.yn, None, lambda x, y: _y(converted(x, np.int64), y))
elementwise(sc.kn, None, lambda x, y: _k(converted(x, np.int64), y))

elementwise(sc.j0, lambda x: -sc.j1(x))
elementwise(sc.y0, lambda x: -sc.y1(x))
elementwise(sc.k0, lambda x: -sc.k1(x))
elementwise(sc.j1, lambda x: _j(1.0, x))
elementwise(sc.y1, lambda x: _y(1.0, x))
elementwise(sc.i1, lambda x: _i(1.0, x))
elementwise(sc.k1, lambda x: _k(1.0, x))
elementwise(sc.i0e, lambda x, out: _scaled_slope(sc.i1e(x) - np.sign(x) * out, 0, x, out, -1))
elementwise(sc.i1e, lambda x, out: _ive_slope(1.0, x, out))
elementwise(sc.k0e, lambda x, out: _scaled_slope(out - sc.k1e(x), 0, x, out, 1))
elementwise(sc.k1e, lambda x, out: _scaled_slope(_ke(1.0, x) + out, 1, x, out, 1))
_i0 = Elementwise("bessel_i0", sc.i0, lambda x: sc.i1(x))  # NumPy has an i0 of its own
implements(sc.i0)(_i0)

for _order, _plain, _scaled in ((0, _i0, UFUNCS[sc.i0e]), (1, UFUNCS[sc.i1], UFUNCS[sc.i1e])):
    decomposes_for("fd", _plain)(functools.partial(modified_bessel, _order, False))
    decomposes_for("fd", _scaled)(functools.partial(modified_bessel, _order, True))


def _spherical(function: Callable[..., Any], below: int, above: int) -> None:
    def slope(x: Array, y: Array) -> Array:
        lower, upper = primitive(np.maximum(x - 1, 0), y), primitive(x + 1, y)
        return (chain(lower, below * x) + above * (x + 1) * upper) / (2 * x + 1)

    primitive = Elementwise(function.__name__, lambda n, z: function(n, z)[()], None, slope)

    @implements(function)
    def spherical(n: ArrayLike, z: ArrayLike, derivative: bool = False) -> Array:
        return (slope if derivative else primitive)(converted(operand(n), np.int64), inexact(z))


_spherical(sc.spherical_jn, 1, -1)
_spherical(sc.spherical_yn, 1, -1)
_spherical(sc.spherical_in, 1, 1)
_spherical(sc.spherical_kn, -1, -1)
