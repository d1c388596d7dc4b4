"""The distributions that are used mostly in likelihoods, and so define little more than their densities."""

from __future__ import annotations

import math

import numpy as np

from fad.core.arrays import Array
from fad.overrides.scipy.special.common import sc
from fad.overrides.scipy.special.powers import power_times_exp, two_powers_times_exp
from fad.overrides.scipy.stats.distributions import Distribution, Normal
from fad.primitives.elementwise import stop_gradient

_normal = Normal().log_density


def _log1p_over(c: Array, z: Array) -> Array:
    """log(1 + c z) / c, with its derivatives at c = 0."""
    return np.log(sc.inv_boxcox(z, c))


class _AnyShape(Distribution):
    conditions = lambda self: [np.isfinite(self.a)]


class _Extreme(_AnyShape):
    """The generalised extreme value distribution: that of a Box-Cox transform of a Gumbel variable."""

    support = property(
        lambda self: (np.where(self.a < 0, 1 / self.a, -np.inf), np.where(self.a > 0, 1 / self.a, np.inf))
    )
    logcdf = lambda self, z: -sc.inv_boxcox(-z, self.a)
    cdf = lambda self, z: np.exp(self.logcdf(z))
    sf = lambda self, z: -np.expm1(self.logcdf(z))
    ppf = lambda self, q: -sc.boxcox(-np.log(q), self.a)
    isf = lambda self, q: -sc.boxcox(-np.log1p(-q), self.a)

    def log_density(self, z: Array) -> Array:
        at_end = stop_gradient(self.a * z) >= 1
        inside = np.where(at_end, 0, z)
        value = self.logcdf(inside) + (1 - self.a) * _log1p_over(self.a, -inside)
        return np.where(at_end, np.where(stop_gradient(self.a) == 1, self.a * z - 1, -np.inf), value)

    def density(self, z: Array) -> Array:
        c = stop_gradient(self.a)
        # Below 0.25 the first two derivatives vanish where the support ends, and above 1 the density is unbounded.
        is_power = (c > 0.25) & (c <= 1)
        shape = np.where(is_power, self.a, 0.5)
        base = np.where(is_power, 1 - shape * z, 1)
        power = power_times_exp(1 / shape - 1, base, -(base ** (1 / shape)))
        return np.where(is_power, power, np.exp(self.log_density(z)))


class _Tail(Distribution):
    """A distribution that is defined by the logarithm of its survival function."""

    cdf = lambda self, z: -np.expm1(self.logsf(z))
    sf = lambda self, z: np.exp(self.logsf(z))


class _Excess(_AnyShape, _Tail):
    support = property(lambda self: (0, np.where(self.a < 0, -1 / self.a, np.inf)))
    logsf = lambda self, z: -_log1p_over(self.a, z)
    log_density = lambda self, z: (1 + self.a) * self.logsf(z)
    ppf = lambda self, q: -sc.boxcox1p(-q, -self.a)
    isf = lambda self, q: -sc.boxcox(q, -self.a)

    def density(self, z: Array) -> Array:
        bounded = stop_gradient(self.a) < -0.25  # above that, the first two derivatives vanish where the support ends
        return np.where(bounded, power_times_exp(-1 - 1 / self.a, 1 + self.a * z, 0), np.exp(self.log_density(z)))


class _Pareto(_Tail):
    support = (1, np.inf)
    logsf = lambda self, z: -self.a * np.log(z)
    log_density = lambda self, z: np.log(self.a) - (self.a + 1) * np.log(z)


class _LogLogistic(_Tail):
    support = (0, np.inf)
    logsf = lambda self, z: -np.log1p(z**self.a)
    log_density = lambda self, z: np.log(self.a) + sc.xlogy(self.a - 1, z) + 2 * self.logsf(z)
    density = lambda self, z: self.a * power_times_exp(self.a - 1, z, 2 * self.logsf(z))


class _Gompertz(_Tail):
    support = (0, np.inf)
    logsf = lambda self, z: -self.a * np.expm1(z)
    log_density = lambda self, z: np.log(self.a) + z + self.logsf(z)


class _Geometric(Distribution):
    support = (1, np.inf)
    conditions = lambda self: [self.a > 0, self.a <= 1]
    logsf = lambda self, z: sc.xlog1py(z, -self.a)
    log_density = lambda self, k: self.logsf(k - 1) + np.log(self.a)
    density = lambda self, k: self.a * self.sf(k - 1)
    sf = lambda self, k: two_powers_times_exp(0, k, self.a, 0)
    cdf = lambda self, k: np.where(stop_gradient(self.a) < 0.5, -np.expm1(self.logsf(k)), 1 - self.sf(k))


class _SkewNormal(_AnyShape):
    log_density = lambda self, z: math.log(2) + _normal(z) + sc.log_ndtr(self.a * z)


class _TruncatedNormal(Distribution):
    support = property(lambda self: self.shapes)
    conditions = lambda self: [self.a < self.b]

    def log_density(self, z: Array) -> Array:
        # The mass is measured in the left tail, where it does not cancel.
        low, high = (sc.log_ndtr(np.where(self.a > 0, -y, x)) for x, y in (self.shapes, self.shapes[::-1]))
        return _normal(z) - high - np.log(-np.expm1(low - high))


class _GeneralNormal(Distribution):
    log_density = lambda self, z: np.log(self.a / 2) - sc.gammaln(1 / self.a) - np.abs(z) ** self.a


class _ExponentialNormal(Distribution):
    log_density = lambda self, z: (0.5 / self.a - z) / self.a + sc.log_ndtr(z - 1 / self.a) - np.log(self.a)


class _InverseGaussian(Distribution):
    support, open = (0, np.inf), True
    log_density = lambda self, z: _normal((z / self.a - 1) / np.sqrt(z)) - 1.5 * np.log(z)


class _VonMises(Distribution):
    conditions = lambda self: [self.a >= 0]

    def log_density(self, z: Array) -> Array:
        small = stop_gradient(self.a) < 1  # i0e has a kink at 0
        scaled = np.where(small, sc.i0(np.where(small, self.a, 0)) * np.exp(-self.a), sc.i0e(self.a))
        return -2 * self.a * np.sin(z / 2) ** 2 - np.log(2 * np.pi * scaled)


class _BetaBinomial(Distribution):
    support = property(lambda self: (0, np.floor(self.a)))
    conditions = lambda self: [self.a >= 0, self.a == np.floor(self.a), self.b > 0, self.shapes[2] > 0]

    def log_density(self, k: Array) -> Array:
        n, (a, b) = np.floor(self.a), self.shapes[1:]
        return sc.betaln(k + a, n - k + b) - sc.betaln(a, b) - sc.betaln(k + 1, n - k + 1) - np.log1p(n)


FORMULAS: dict[str, type[Distribution]] = {
    "betabinom": _BetaBinomial,
    "exponnorm": _ExponentialNormal,
    "fisk": _LogLogistic,
    "genextreme": _Extreme,
    "gennorm": _GeneralNormal,
    "genpareto": _Excess,
    "geom": _Geometric,
    "gompertz": _Gompertz,
    "invgauss": _InverseGaussian,
    "pareto": _Pareto,
    "skewnorm": _SkewNormal,
    "truncnorm": _TruncatedNormal,
    "vonmises": _VonMises,
}
"""The distributions of this module, by their names in `scipy.stats`."""
