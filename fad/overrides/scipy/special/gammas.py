"""The gamma function and its kin: beta, polygamma, zeta and the binomial coefficient."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fad.array.dispatch import call_untraced
from fad.array.operands import converted, inexact, operand, promoted
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.tracing import Tracer
from fad.overrides.scipy.special.common import no_derivative, real_only, sc
from fad.primitives.checks import check_that
from fad.primitives.elementwise import Elementwise, elementwise, stop_gradient

_polygamma: Elementwise = Elementwise(
    "polygamma",
    lambda n, x: sc.polygamma(n, x)[()],
    no_derivative("scipy.special.polygamma by its order"),
    lambda x, y: _polygamma(x + 1, y),
)


@implements(sc.polygamma)
def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    return _polygamma(operand(n), real_only(inexact(x), "scipy.special.digamma"))


def polygamma_rise(n: int, x: Array, step: ArrayLike) -> Array:
    """polygamma(n, x + step) - polygamma(n, x), by the series about the midpoint where the two nearly cancel."""
    direct = polygamma(n, x + step) - polygamma(n, x) if n else sc.psi(x + step) - sc.psi(x)
    close, middle = np.abs(step) < 1e-3 * x, x + step / 2
    if type(close) is not Tracer and not close.any():
        return direct
    return np.where(close, step * (polygamma(n + 1, middle) + step * step / 24 * polygamma(n + 3, middle)), direct)


def _rgamma_slope(x: Array, out: Array) -> Array:
    """The derivative of 1 / gamma. Below 0.5 it uses the reflection formula, as digamma has a pole at each zero."""
    reflected = sc.gamma(1 - x) * (np.cos(np.pi * x) - np.sin(np.pi * x) * sc.psi(1 - x) / np.pi)
    return np.where(x.real < 0.5, reflected, -out * sc.psi(x))


def _is_pole(x: Array) -> Array:
    x = stop_gradient(x)
    return (x <= 0) & (x == np.floor(x))


def _unless(special: Array, there: Callable[[], Array], usual: Array) -> Array:
    return usual if type(special) is not Tracer and not special.any() else np.where(special, there(), usual)


def _over_gamma_slope(top: Array, bottom: Array) -> Array:
    """The derivative of `gamma(top + t) / gamma(bottom + t)` at `t = 0`, which holds at the poles of `bottom` too."""
    reciprocal = sc.rgamma(bottom)
    return sc.gamma(top) * (_rgamma_slope(bottom, reciprocal) + sc.psi(top) * reciprocal)


def _beta_slope(x: Array, y: Array, out: Array) -> Array:
    return _unless(_is_pole(x + y), lambda: sc.gamma(y) * _over_gamma_slope(x, x + y), -out * polygamma_rise(0, x, y))


def _poch_slope(x: Array, y: Array, out: Array) -> Array:
    def at_pole() -> Array:
        """If both gammas have a pole, `y` is whole, and `poch(x, y)` is `poch(1 - x - y, y)` up to its sign."""
        return np.where(_is_pole(x + y), -out * polygamma_rise(0, 1 - x - y, y), _over_gamma_slope(x + y, x))

    return _unless(_is_pole(x), at_pole, out * polygamma_rise(0, x, y))


elementwise(sc.gamma, lambda x, out: out * sc.psi(x))
elementwise(sc.gammaln, lambda x: sc.psi(x))
elementwise(sc.loggamma, lambda x: sc.psi(x))
elementwise(sc.gammasgn)
elementwise(sc.rgamma, _rgamma_slope)
elementwise(sc.psi, lambda x: polygamma(1, x))
elementwise(sc.betaln, lambda x, y: -polygamma_rise(0, x, y), lambda x, y: -polygamma_rise(0, y, x))
elementwise(sc.beta, _beta_slope, lambda x, y, out: _beta_slope(y, x, out))
elementwise(sc.poch, _poch_slope, lambda x, y, out: out * sc.psi(x + y))

_binom = elementwise(
    sc.binom,
    lambda x, y, out: out * polygamma_rise(0, x - y + 1, y),
    lambda x, y, out: out * (sc.psi(x - y + 1) - sc.psi(y + 1)),
)


@implements(sc.binom)
def binom(n: Array, k: Array) -> Array:
    """The coefficient is 0 where k or n - k is a negative integer. There the reflection formula gives derivatives."""
    low, value = np.minimum(k, n - k), _binom(n, k)
    whole = np.floor(low)
    with np.errstate(all="ignore"):
        reflected = -sc.beta(n + 1, -low) * np.cos(np.pi * whole) * np.sin(np.pi * (low - whole)) / np.pi
    return np.where((value == 0) & (low < 0) & (low == whole), reflected + 0, value)  # + 0 turns -0.0 into 0.0


@implements(sc.comb)
def comb(N: ArrayLike, k: ArrayLike, *, exact: bool = False, repetition: bool = False) -> Array:
    if exact:
        options = {"exact": exact, "repetition": repetition}
        return call_untraced(sc.comb, (N, k), options, "scipy.special.comb with exact=True")
    N, k = operand(N), operand(k)
    if repetition:
        return np.where((k == 0) & (N >= 0) & (N < 1), 1, sc.binom(N + k - 1, k))[()]
    return np.where((k <= N) & (N >= 0) & (k >= 0), sc.binom(N, k), 0)[()]


@implements(sc.factorial)
def factorial(n: ArrayLike, exact: bool = False, extend: str = "zero") -> Array:
    if exact or extend != "zero":
        options = {"exact": exact} if extend == "zero" else {"exact": exact, "extend": extend}
        return call_untraced(sc.factorial, (n,), options, "scipy.special.factorial with exact= or extend=")
    n = converted(real_only(operand(n), "scipy.special.factorial"), np.float64)
    return np.where(n < 0, 0, sc.gamma(n + 1))[()]


@implements(sc.multigammaln)
def multigammaln(a: ArrayLike, d: ArrayLike) -> Array:
    if np.ndim(d) or d != int(d):
        raise ValueError("d should be a positive integer (dimension)")
    a, d = inexact(a), int(d)
    check_that(~(a <= (d - 1) / 2), f"multigammaln needs a > (d - 1) / 2, which is {(d - 1) / 2}")
    terms = sc.gammaln(a[..., None] - np.arange(d, dtype=a.dtype) / 2)
    return converted(terms.sum(-1), np.float64) + d * (d - 1) / 4 * math.log(math.pi)


_TERMS = 12
_EULER_MACLAURIN = [float(b) / math.factorial(j) for j, b in enumerate(sc.bernoulli(16)) if j and j % 2 == 0]


def _zeta_slope(s: Array, q: ArrayLike) -> Array:
    """The Euler-Maclaurin formula for zeta(s, q), differentiated term by term with respect to s."""
    s, q = converted(s, np.float64), converted(q, np.float64)
    first, w = q[..., None] + np.arange(_TERMS), q + _TERMS
    # The rest of the sum is w**-s * rest. `rising` is s (s + 1) ... (s + 2 j) / w**(2 j + 1).
    rest, d_rest = w / (s - 1) + 0.5, -w / np.square(s - 1)
    rising, d_rising = s / w, 1 / w
    for j, coefficient in enumerate(_EULER_MACLAURIN):
        rest, d_rest = rest + coefficient * rising, d_rest + coefficient * d_rising
        factor, d_factor = (s + (2 * j + 1)) * (s + (2 * j + 2)) / (w * w), (2 * s + (4 * j + 3)) / (w * w)
        rising, d_rising = rising * factor, d_rising * factor + rising * d_factor
    return w**-s * (d_rest - np.log(w) * rest) - np.sum(np.log(first) * first ** -s[..., None], axis=-1)


def _riemann_slope(x: Array) -> Array:
    """The derivative of zeta. Below -0.5 it uses zeta(x) = 2 (2 pi)**(x - 1) gamma(1 - x) sin(pi x / 2) zeta(1 - x)."""
    left = real_only(x, "scipy.special.zeta") < -0.5
    slope, mirror, angle = _zeta_slope(np.where(left, 1 - x, x), np.float64(1)), _riemann(1 - x), np.pi / 2 * x
    inner = np.sin(angle) * ((math.log(2 * math.pi) - sc.psi(1 - x)) * mirror - slope)
    return np.where(
        left, 2 * (2 * np.pi) ** (x - 1) * sc.gamma(1 - x) * (inner + np.pi / 2 * np.cos(angle) * mirror), slope
    )


_riemann = Elementwise("riemann_zeta", sc.zeta, _riemann_slope)
_hurwitz: Elementwise = Elementwise(
    "hurwitz_zeta",
    sc.zeta,
    lambda x, y: _zeta_slope(real_only(x, "scipy.special.zeta"), y),
    lambda x, y: -x * _hurwitz(x + 1, y),
)


@implements(sc.zeta)
def zeta(x: ArrayLike, q: ArrayLike | None = None, out: None = None) -> Array:
    return _riemann(inexact(x)) if q is None else _hurwitz(*map(inexact, promoted(x, q)))
