"""Elliptic integrals, in Legendre's forms and in Carlson's, and Jacobi's elliptic functions.

The textbook derivatives divide by the parameter `m`, or by a difference of arguments. These are integrals of one sign
throughout, so they do not cancel at `m = 0`, or where two arguments are equal.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.core.arrays import Array, ArrayLike
from fad.overrides.scipy.special.common import real_only, sc
from fad.overrides.scipy.special.partials import ByPartials, by_partials, in_blocks, raised
from fad.primitives.elementwise import Elementwise, chain, elementwise, stop_gradient

_SPACING = 0.35  # of the nodes in log(t). The integrand's poles are π away, so the trapezoid rule is then exact
_NEGLIGIBLE = 38  # the fall in the integrand's logarithm at which the integral is cut off


def _elliptic_derivative(a: ArrayLike, n: ArrayLike, m: Any) -> Any:
    """The nth derivative of π/2 F(a, 1/2; 1; m), which is K for a = 1/2 and E for -1/2. It does not cancel at 0."""
    factor = np.pi / 2 * sc.poch(a, n) * sc.poch(0.5, n) / sc.gamma(n + 1)
    return (factor * sc.hyp2f1(a + n, 0.5 + n, 1 + n, m)).astype(m.dtype)


_elliptic: Elementwise = Elementwise(
    "elliptic_derivative", _elliptic_derivative, None, None, lambda x, y, z: _elliptic(x, y + 1, z)
)
elementwise(sc.ellipk, lambda x: _elliptic(np.float64(0.5), np.int64(1), x))
elementwise(sc.ellipe, lambda x: _elliptic(np.float64(-0.5), np.int64(1), x))


def _integrate(*args: np.ndarray, powers: tuple[float, ...]) -> np.ndarray:
    """The integral over t > 0 of the product of (t + args[i]) ** -powers[i]. It is NaN if an argument is negative."""
    logs, exponents = np.log(args), np.array(powers)[:, None]
    is_finite = np.isfinite(logs)
    rise = 1 - np.sum(exponents * np.isneginf(logs), 0)  # the power of t in the integrand near 0, over log(t)
    first = np.min(logs, 0, initial=np.inf, where=is_finite) - _NEGLIGIBLE / np.maximum(rise, 0.5)
    last = np.max(logs, 0, initial=-np.inf, where=is_finite) + _NEGLIGIBLE / (sum(powers) - 1)
    u = first + _SPACING * np.arange(np.max(last - first, initial=0) / _SPACING + 1)[:, None]
    integrand = np.exp(u - sum(power * np.logaddexp(u, x) for power, x in zip(powers, logs, strict=True)))
    return np.where(rise > 0, _SPACING * integrand.sum(0), np.inf)


def _raised_power(i: int, args: Sequence[Array], powers: tuple[float, ...], factor: float = 1) -> list[Array]:
    """The derivative with respect to argument `i` of `factor` times that integral."""
    args = [real_only(x, "an elliptic integral") for x in args]
    return [-factor * powers[i] * _carlson(*args, powers=raised(powers, i))[0]]


_carlson = ByPartials(
    "carlson_integral", in_blocks(_integrate), lambda i, out, *args, powers: _raised_power(i, args, powers)
)
by_partials(sc.elliprc)(lambda i, out, *args: _raised_power(i, args, (0.5, 1.0), 0.5))
by_partials(sc.elliprd)(lambda i, out, *args: _raised_power(i, args, (0.5, 0.5, 1.5), 1.5))
by_partials(sc.elliprj)(lambda i, out, *args: _raised_power(i, args, (0.5, 0.5, 0.5, 1.0), 1.5))


@by_partials(sc.elliprf)
def _elliprf(i: int, out: Sequence[Array], *args: Array) -> Sequence[Array]:
    return [sc.elliprd(args[i - 2], args[i - 1], args[i]) / -6]


@by_partials(sc.elliprg)
def _elliprg(i: int, out: Sequence[Array], *args: Array) -> Sequence[Array]:
    return [sc.elliprf(*args) / 4 - chain(args[i], sc.elliprd(args[i - 2], args[i - 1], args[i])) / 12]


def _integrand(a: float, n: int, phi: Array, m: Array) -> Array:
    """The nth derivative with respect to `m` of (1 - m sin(phi)**2) ** -a."""
    square = np.sin(phi) ** 2
    base = np.where(stop_gradient(m) < 0.5, 1 - m * square, np.cos(phi) ** 2 + (1 - m) * square)  # neither cancels
    return float(sc.poch(a, n)) * square**n * base ** (-a - n)


@in_blocks
def _incomplete_derivative(phi: np.ndarray, m: np.ndarray, *, a: float, n: int) -> np.ndarray:
    """The integral of `_integrand` from 0 to `phi`, for n > 0: whole periods, and the rest in Carlson's form."""
    periods = np.round(phi / np.pi)
    sine, x = np.sin(phi) * (-1) ** periods, np.cos(phi) ** 2
    y = x + (1 - m) * sine**2
    if n == 1:
        rest = (sc.elliprd(x, 1, y) if a > 0 else sc.elliprd(x, y, 1)) / 3
    else:
        rest = _integrate(x, y, np.ones_like(x), powers=(0.5, a + n, 1 - a)) / 2
    whole = np.where(periods == 0, 0, 2 * periods * _elliptic_derivative(a, n, m))
    return whole + sc.poch(a, n) * sine ** (2 * n + 1) * rest


def _incomplete_partials(i: int, out: Sequence[Array], phi: Array, m: Array, *, a: float, n: int = 0) -> list[Array]:
    return _incomplete(phi, m, a=a, n=n + 1) if i else [_integrand(a, n, phi, m)]


_incomplete = ByPartials("incomplete_elliptic_derivative", _incomplete_derivative, _incomplete_partials)
by_partials(sc.ellipkinc)(lambda *args: _incomplete_partials(*args, a=0.5))
by_partials(sc.ellipeinc)(lambda *args: _incomplete_partials(*args, a=-0.5))
elementwise(sc.ellipkm1, lambda x: sc.elliprd(0, 1, x) / -6)


@by_partials(sc.ellipj)
def _ellipj(i: int, out: Sequence[Array], u: Array, m: Array) -> Sequence[Array]:
    """The amplitude is the inverse of `ellipkinc`, and the other three follow from it."""
    sn, cn, dn, amplitude = out
    if i == 0:
        return cn * dn, -sn * dn, -m * sn * cn, dn
    rate = _incomplete(amplitude, m, a=0.5, n=1)[0]
    return -cn * dn * rate, sn * dn * rate, sn * (m * cn * rate - sn / (2 * dn)), -dn * rate
