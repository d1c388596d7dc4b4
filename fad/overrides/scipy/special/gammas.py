"""The gamma function and its kin: beta, polygamma, zeta and the binomial coefficient."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from fad.array.dispatch import call_untraced
from fad.array.operands import converted, inexact, operand, promoted
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.primitive import Rule
from fad.core.tracing import Tracer
from fad.overrides.scipy.special import gamma_formulas
from fad.overrides.scipy.special.common import no_derivative, real_only, sc
from fad.primitives.arithmetic import is_fixed
from fad.primitives.checks import check_that
from fad.primitives.elementwise import Elementwise, elementwise, stop_gradient
from fad.primitives.formulas import decomposes_for


def _decomposed(primitive: Elementwise, formula: Rule) -> Elementwise:
    """Give a primitive its formula. As in SciPy, float32 is computed in double precision, if the target has that."""

    @decomposes_for("f", primitive)
    def widened(*args: Array) -> Array:
        return converted(primitive(*[converted(x, np.float64) for x in args]), np.float32)

    decomposes_for("fd", primitive)(formula)
    return primitive


_polygamma: Elementwise = Elementwise(
    "polygamma",
    lambda n, x: sc.polygamma(n, x)[()],
    no_derivative("scipy.special.polygamma by its order"),
    lambda x, y: _polygamma(x + 1, y),
)


def _of_order(n: int) -> Elementwise:
    """A polygamma function of a fixed order, which keeps its operand's dtype."""
    factor = (-1) ** (n + 1) * math.factorial(n)
    primitive = Elementwise(f"polygamma_{n}", lambda x: factor * sc.zeta(n + 1, x), lambda x: _nth_psi(n + 1, x))
    return _decomposed(primitive, functools.partial(gamma_formulas.polygamma, n))


_LOW_ORDERS = {n: _of_order(n) for n in range(1, gamma_formulas.HIGHEST_ORDER + 1)}


def _nth_psi(n: int, x: Array) -> Array:
    """The nth derivative of digamma, in the precision of `x` if the order is low."""
    x = real_only(x, "scipy.special.digamma")
    return _LOW_ORDERS[n](x) if n in _LOW_ORDERS else _polygamma(np.int64(n), x)


@implements(sc.polygamma)
def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    n, x = operand(n), real_only(inexact(x), "scipy.special.digamma")
    if is_fixed(n) and n.item() in _LOW_ORDERS and x.dtype == np.float64:
        return _LOW_ORDERS[n.item()](x)
    return _polygamma(n, x)


def _rise(x: Array, step: Array) -> Array:
    plain = gamma_formulas.needs_no_rise(x, step)
    return _unless(plain, lambda: sc.psi(x + step) - sc.psi(x), gamma_formulas.digamma_rise(x, step))


@np.errstate(all="ignore")
def _rise_in_double(x: Array, step: Array) -> Array:
    return _rise(x.astype(np.float64), step.astype(np.float64)).astype(x.dtype)[()]


_digamma_rise = _decomposed(
    Elementwise("digamma_rise", _rise_in_double, lambda x, y: polygamma_rise(1, x, y), lambda x, y: _nth_psi(1, x + y)),
    _rise,
)


def polygamma_rise(n: int, x: Array, step: ArrayLike) -> Array:
    """polygamma(n, x + step) - polygamma(n, x), by the series about the midpoint where the two nearly cancel."""
    x, step = map(inexact, promoted(x, step))
    if not n:
        return _digamma_rise(x, step)
    dtype, x, step = x.dtype, converted(x, np.float64), converted(step, np.float64)
    close, middle = np.abs(step) < 1e-3 * x, x + step / 2

    def series() -> Array:
        return step * (_nth_psi(n + 1, middle) + step * step / 24 * _nth_psi(n + 3, middle))

    return converted(_unless(close, series, _nth_psi(n, x + step) - _nth_psi(n, x)), dtype)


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
_decomposed(elementwise(sc.gammaln, lambda x: sc.psi(x)), gamma_formulas.gammaln)
elementwise(sc.loggamma, lambda x: sc.psi(x))
elementwise(sc.gammasgn)
elementwise(sc.rgamma, _rgamma_slope)
_decomposed(elementwise(sc.psi, lambda x: _nth_psi(1, x)), gamma_formulas.digamma)
_decomposed(
    elementwise(sc.betaln, lambda x, y: -_digamma_rise(x, y), lambda x, y: -_digamma_rise(y, x)), gamma_formulas.betaln
)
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
