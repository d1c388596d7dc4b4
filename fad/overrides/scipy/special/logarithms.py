"""Exponentials and logarithms: sigmoids, entropies, Box-Cox, Lambert's W, logsumexp and softmax."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fad.array.operands import converted, inexact, promoted
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.primitive import Rule
from fad.overrides.scipy.arguments import Axes
from fad.overrides.scipy.signatures import implements_by_name
from fad.overrides.scipy.special.common import sc
from fad.primitives.elementwise import UFUNCS, Elementwise, chain, elementwise, stop_gradient
from fad.primitives.formulas import decomposes_for
from fad.primitives.transcendental import logistic

implements(sc.expit)(logistic)
elementwise(sc.log_expit, lambda x: logistic(-x))
elementwise(sc.logit, lambda x: 1 / (x * (1 - x)))
implements(getattr(sc, "softplus", None))(lambda x, **options: np.logaddexp(0, inexact(x), **options))

for _name in ("expm1", "log1p", "exp2", "cbrt"):
    implements(getattr(sc, _name))(getattr(np, _name))
if sc.sinc is not np.sinc:
    implements(sc.sinc)(lambda x: np.sinc(x))
elementwise(sc.exp10, lambda out: math.log(10) * out)
elementwise(sc.expi, lambda x: np.exp(x) / x)
elementwise(sc.exp1, lambda x: -np.exp(-x) / x)

# Where x is 0 these do not depend on y, even at y = 0.
elementwise(sc.xlogy, lambda y: np.log(y), lambda x, y: chain(x, 1 / y))
elementwise(sc.xlog1py, lambda y: np.log1p(y), lambda x, y: chain(x, 1 / (1 + y)))
elementwise(sc.rel_entr, lambda x, y: np.log(x) - np.log(y) + 1, lambda x, y: -chain(x, 1 / y))
elementwise(sc.kl_div, lambda x, y: np.log(x) - np.log(y), lambda x, y: 1 - chain(x, 1 / y))
elementwise(sc.huber, lambda x, y: np.maximum(np.abs(y) - x, 0), lambda x, y: np.clip(y, -x, x))
elementwise(sc.pseudo_huber, lambda x, y, out: out**2 / (x * (out + x * x)), lambda x, y: y / np.hypot(1, y / x))
elementwise(sc.entr, lambda x: -1 - np.log(x))


def _logit(x: Array) -> Array:
    """Near 1/2 the ratio would be close to 1, so its excess over 1 is formed instead, from an exact numerator."""
    return np.where(x < 0.25, np.log(x / (1 - x)), np.log1p((2 * x - 1) / (1 - x)))


def _log_ratio(x: Array, y: Array) -> Array:
    """`log(x / y)`, also where the ratio is close to 1 or out of range."""
    ratio = x / y
    apart = np.where((ratio > np.finfo(x.dtype).tiny) & (ratio < np.inf), np.log(ratio), np.log(x) - np.log(y))
    return np.where((ratio > 0.5) & (ratio < 2), np.log1p((x - y) / y), apart)


def _relative_entropy(x: Array, y: Array) -> Array:
    edge = np.where(np.isnan(x) | np.isnan(y), np.nan, np.where((x == 0) & (y >= 0), 0, x.dtype.type(np.inf)))
    return np.where((x > 0) & (y > 0), x * _log_ratio(x, y), edge)


def _huber(delta: Array, r: Array) -> Array:
    return np.where(delta < 0, np.inf, np.where(np.abs(r) <= delta, 0.5 * r * r, delta * (np.abs(r) - 0.5 * delta)))


_FORMULAS: dict[np.ufunc, Rule] = {
    sc.xlogy: lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log(y)),
    sc.xlog1py: lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log1p(y)),
    sc.entr: lambda x: np.where(x < 0, -np.inf, np.where(x == 0, 0, -x * np.log(x))),
    sc.log_expit: lambda x: -np.logaddexp(0, -x),
    sc.logit: _logit,
    sc.huber: _huber,
    sc.rel_entr: _relative_entropy,
}
for _ufunc, _formula in _FORMULAS.items():
    decomposes_for("fd", UFUNCS[_ufunc])(_formula)


def _integrate_moment(n: ArrayLike, end: Any, rate: Any) -> Any:
    dtype, end, rate = rate.dtype, end.astype(np.float64), rate.astype(np.float64)
    with np.errstate(all="ignore"):
        exponent = rate * end
        decaying = sc.gamma(n + 1) * sc.gammainc(n + 1, -exponent) / (-rate) ** (n + 1)
        otherwise = end ** (n + 1) * sc.hyp1f1(n + 1, n + 2, np.clip(exponent, -1, 800)) / (n + 1)
        return np.where(exponent < -1, decaying, otherwise).astype(dtype)[()]


# The integral of t**n exp(rate t) from 0 to `end`. With n = 0 it is exprel(rate) for end = 1, and boxcox(x, rate) for
# end = log(x). Each derivative with respect to the rate raises n by one, and has no cancellation at rate = 0.
_moment: Elementwise = Elementwise(
    "exponential_moment",
    _integrate_moment,
    None,
    lambda x, y, z: chain(np.exp(y * z), y**x),
    lambda x, y, z: _moment(x + 1, y, z),
)


def _first_moment(end: Array, rate: Array) -> Array:
    return _moment(np.int64(1), end, rate)


elementwise(sc.exprel, lambda x: _first_moment(x.dtype.type(1), x))
elementwise(sc.boxcox, lambda x, y: x ** (y - 1), lambda x, y: _first_moment(np.log(x), y))
elementwise(sc.boxcox1p, lambda x, y: (1 + x) ** (y - 1), lambda x, y: _first_moment(np.log1p(x), y))
elementwise(
    sc.inv_boxcox, lambda y, out: out ** (1 - y), lambda y, out: -(out ** (1 - y)) * _first_moment(np.log(out), y)
)
elementwise(
    sc.inv_boxcox1p,
    lambda y, out: (1 + out) ** (1 - y),
    lambda y, out: -((1 + out) ** (1 - y)) * _first_moment(np.log1p(out), y),
)


_lambertw = Elementwise("lambertw", sc.lambertw, lambda out: np.exp(-out) / (1 + out), None)


@implements_by_name(sc.lambertw, refused="tol")
def lambertw(z: ArrayLike, k: ArrayLike = 0) -> Array:
    return _lambertw(converted(z, np.complex128), converted(k, np.int64))


def _shift(x: Array, axis: Axes) -> Array:
    """What to subtract before taking exponentials. The result does not depend on it, so it needs no derivative."""
    options: dict[str, Any] = {"initial": -np.inf} if 0 in x.shape else {}
    top = np.max(stop_gradient(x).real, axis, keepdims=True, **options)
    return np.where(np.isfinite(top), top, 0)


@implements(sc.logsumexp)
def logsumexp(
    a: ArrayLike, axis: Axes = None, b: ArrayLike | None = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """Where every term is -inf, so is the result, and its derivative is 0."""
    a, *weights = map(inexact, promoted(*((a,) if b is None else (a, b))))
    a = a if a.shape else a[None]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if b is None and a.dtype.kind == "f" and not return_sign:
            # The largest terms are exactly 1. Summing them apart keeps the digits of a result that is close to 0.
            shift = _shift(a, axis)
            largest = converted(a == shift, a.dtype)
            rest = np.sum(np.exp(a - shift) - largest, axis, keepdims=True)
            results = [shift + np.log1p(rest + (np.sum(largest, axis, keepdims=True) - 1))]
        else:
            weight = weights[0] if weights else a.dtype.type(1)
            shift = _shift(np.where(weight == 0, -np.inf, a), axis)
            total = np.sum(chain(np.exp(a - shift), weight), axis, keepdims=True)
            results = [shift + np.log(np.abs(total)), np.sign(total)] if return_sign else [shift + np.log(total)]
    if not keepdims:
        results = [np.squeeze(x, axis)[()] for x in results]
    return tuple(results) if return_sign else results[0]


@implements(sc.softmax)
def softmax(x: ArrayLike, axis: Axes = None) -> Array:
    x = inexact(x)
    terms = np.exp(x - np.max(stop_gradient(x), axis, keepdims=True))
    return terms / np.sum(terms, axis, keepdims=True)


@implements(sc.log_softmax)
def log_softmax(x: ArrayLike, axis: Axes = None) -> Array:
    x = inexact(x)
    shifted = x - _shift(x, axis)
    with np.errstate(divide="ignore"):
        return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))
