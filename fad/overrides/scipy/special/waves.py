"""The functions of wave problems: Airy's, the Fresnel, sine and cosine integrals, and the spherical harmonics."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.array.dispatch import call_override, call_untraced
from fad.array.operands import converted, inexact, operand
from fad.core import tree
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import has_override, implements
from fad.overrides.scipy.special.common import real_only, sc
from fad.overrides.scipy.special.partials import by_partials
from fad.primitives.elementwise import Elementwise, stop_gradient


@by_partials(sc.airy)
def _airy(i: int, out: Sequence[Array], z: Array) -> Sequence[Array]:
    ai, aip, bi, bip = out
    return aip, z * ai, bip, z * bi


@by_partials(sc.airye)
def _airye(i: int, out: Sequence[Array], z: Array) -> Sequence[Array]:
    (ai, aip, bi, bip), is_positive = out, stop_gradient(real_only(z, "scipy.special.airye")) >= 0
    rate = np.where(is_positive, np.sqrt(np.where(is_positive, z, 1)), 0)  # of the scaling, which is 1 below 0
    return aip + rate * ai, z * ai + rate * aip, bip - rate * bi, z * bi - rate * bip


@by_partials(sc.fresnel)
def _fresnel(i: int, out: Sequence[Array], z: Array) -> Sequence[Array]:
    phase = np.pi / 2 * z * z
    return np.sin(phase), np.cos(phase)


@by_partials(sc.sici)
def _sici(i: int, out: Sequence[Array], z: Array) -> Sequence[Array]:
    return np.sinc(z / np.pi), np.cos(z) / z


@by_partials(sc.shichi)
def _shichi(i: int, out: Sequence[Array], z: Array) -> Sequence[Array]:
    quotient = np.sinc(z * (1j / np.pi))  # sinh(z) / z
    return quotient if z.dtype.kind == "c" else quotient.real, np.cosh(z) / z


def _by_colatitude(n: Array, m: Array, theta: Array, times: int = 1) -> Array:
    """A derivative of the normalised Legendre function, from the neighbouring orders. It is finite at the poles."""
    if not times:
        return _legendre(n, m, theta)
    up, down = (np.sqrt(converted(np.maximum((n - k) * (n + k + 1), 0), theta.dtype)) / 2 for k in (m, -m))
    slope = up * _by_colatitude(n, m + 1, theta, times - 1) - down * _by_colatitude(n, m - 1, theta, times - 1)
    return np.where(np.sin(stop_gradient(theta)) < 0, -slope, slope)  # SciPy takes the sine's absolute value


_legendre: Elementwise = Elementwise(
    "sph_legendre_p",
    lambda n, m, theta: sc.sph_legendre_p(n, m, theta)[0].astype(theta.dtype),
    None,
    None,
    lambda x, y, z: _by_colatitude(x, y, z),
)


def _checked(original: Any, n: ArrayLike, m: ArrayLike, *angles: ArrayLike, diff_n: int) -> list[Array]:
    """The operands in the dtypes that SciPy computes in, which also checks their dtypes and `diff_n`."""
    args = [operand(x) for x in (n, m, *angles)]
    dtype = np.finfo(original(*[np.zeros((), x.dtype) for x in args], diff_n=diff_n)[0 if diff_n else ...].dtype).dtype
    return [converted(x, np.int64 if i < 2 else dtype) for i, x in enumerate(args)]


@implements(sc.sph_legendre_p)
def sph_legendre_p(n: ArrayLike, m: ArrayLike, theta: ArrayLike, *, diff_n: int = 0) -> Array:
    n, m, theta = _checked(sc.sph_legendre_p, n, m, theta, diff_n=diff_n)
    return np.stack([_by_colatitude(n, m, theta, times) for times in range(diff_n + 1)])


@implements(sc.sph_harm_y)
def sph_harm_y(n: ArrayLike, m: ArrayLike, theta: ArrayLike, phi: ArrayLike, *, diff_n: int = 0) -> Any:
    n, m, theta, phi = _checked(sc.sph_harm_y, n, m, theta, phi, diff_n=diff_n)
    rate = converted(m, phi.dtype) * 1j
    wave = np.exp(rate * phi)
    y, *slopes = (_by_colatitude(n, m, theta, times) * wave for times in range(diff_n + 1))
    if not slopes:
        return y
    gradient = np.stack([slopes[0], rate * y], -1)
    if diff_n == 1:
        return y, gradient
    return y, gradient, np.stack([np.stack([slopes[1], rate * slopes[0]], -1), rate[..., None] * gradient], -2)


def _table(n: int, m: int, *angles: ArrayLike) -> list[np.ndarray]:
    """Degrees down the first axis, and orders along the second, with the negative ones last."""
    n, m, ones = operator.index(n), operator.index(m), (1,) * max(operand(x).ndim for x in angles)
    if n < 0 or m < 0:
        raise ValueError("n and m must be nonnegative integers")
    return [np.arange(n + 1).reshape(-1, 1, *ones), np.r_[: m + 1, -m:0].reshape(-1, *ones)]


@implements(sc.sph_legendre_p_all)
def sph_legendre_p_all(n: int, m: int, theta: ArrayLike, *, diff_n: int = 0) -> Array:
    degrees, orders = _table(n, m, theta)
    return converted(sph_legendre_p(degrees, orders, theta, diff_n=diff_n), inexact(theta).dtype)


@implements(sc.sph_harm_y_all)
def sph_harm_y_all(n: int, m: int, theta: ArrayLike, phi: ArrayLike, *, diff_n: int = 0) -> Any:
    degrees, orders = _table(n, m, theta, phi)
    dtype = np.result_type(inexact(theta).dtype, inexact(phi).dtype, np.complex64)
    return tree.map(lambda y: converted(y, dtype), sph_harm_y(degrees, orders, theta, phi, diff_n=diff_n))


@implements(type(sc.sph_harm_y).__call__)
def _call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    """These functions are instances of a class, so what hooked code calls is its method."""
    if has_override(self):
        return call_override(self, args, kwargs)
    return call_untraced(self, args, kwargs, f"scipy.special.{getattr(self, '__name__', type(self).__name__)}")
