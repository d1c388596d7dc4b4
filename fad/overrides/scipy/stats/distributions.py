"""The formulas of the univariate distributions: in standard form, inside the support, for valid parameters."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array, ArrayLike
from fad.overrides.scipy.special.common import sc
from fad.overrides.scipy.special.gammas import polygamma_rise
from fad.overrides.scipy.special.incomplete import Beta, Gamma, Student
from fad.overrides.scipy.special.powers import power_times_exp
from fad.primitives.elementwise import stop_gradient

_LOG_2, _LOG_2_PI = math.log(2), math.log(2 * math.pi)


class Distribution:
    """A distribution at given shape parameters.

    A subclass defines any of `log_density`, `cdf`, `sf`, `ppf`, `isf`, `mean`, `var` and `entropy`. The density of a
    discrete distribution is its probability mass. One whose density is 0 somewhere in its support, or on the boundary
    of its parameters, also defines `density`, since the logarithm has no derivative there.
    """

    support: tuple[Any, Any] = (-np.inf, np.inf)
    open = False  # the density is 0 on the ends of the support, whatever its formula says
    a: Any  # the first shape parameter
    b: Any  # the second
    cdf: Any
    sf: Any

    def __init__(self, *shapes: ArrayLike) -> None:
        self.shapes = shapes
        self.a, self.b = (*shapes, None, None)[:2]

    def conditions(self) -> list[ArrayLike]:
        """The conditions that valid shape parameters satisfy."""
        return [shape > 0 for shape in self.shapes]

    def logcdf(self, z: Array) -> Array:
        return _log_probability(self.cdf(z), self.sf(z))

    def logsf(self, z: Array) -> Array:
        return _log_probability(self.sf(z), self.cdf(z))


def _log_probability(p: Array, complement: Array) -> Array:
    size = np.maximum(stop_gradient(p), 1e-300)  # keeps 1 / p**2, which overflows, out of the second derivative
    return np.where(p > 0.5, np.log1p(-complement), np.log(p / size) + np.log(size))


class _Symmetric(Distribution):
    ppf: Any

    def sf(self, z: Array) -> Array:
        return self.cdf(-z)

    @override
    def logsf(self, z: Array) -> Array:
        return self.logcdf(-z)

    def isf(self, q: Array) -> Array:
        return -self.ppf(q)


class _Positive(Distribution):
    support = (0, np.inf)


class Normal(_Symmetric):
    log_density = lambda self, z: -0.5 * (z * z + _LOG_2_PI)
    cdf = lambda self, z: sc.ndtr(z)
    logcdf = lambda self, z: sc.log_ndtr(z)
    ppf = lambda self, q: sc.ndtri(q)
    mean = lambda self: 0.0
    var = lambda self: 1.0
    entropy = lambda self: (_LOG_2_PI + 1) / 2


class _Student(_Symmetric):
    log_density = lambda self, z: Student.log_density(self.a, z)
    cdf = lambda self, z: sc.stdtr(self.a, z)
    ppf = lambda self, q: sc.stdtrit(self.a, q)
    mean = lambda self: np.where(self.a > 1, 0.0, np.inf)
    var = lambda self: np.where(self.a > 2, 1 + 2 / (self.a - 2), np.where(self.a > 1, np.inf, np.nan))

    def entropy(self) -> Array:
        spread = np.where(np.isinf(self.a), 0.5, (self.a + 1) / 2 * polygamma_rise(0, self.a / 2, 0.5))
        return spread - self.log_density(0.0)


class _Laplace(_Symmetric):
    log_density = lambda self, z: -np.abs(z) - _LOG_2
    cdf = lambda self, z: np.where(z > 0, 1 - np.exp(-z) / 2, np.exp(z) / 2)
    ppf = lambda self, q: np.where(q > 0.5, -np.log(2 * (1 - q)), np.log(2 * q))
    mean = lambda self: 0.0
    var = lambda self: 2.0
    entropy = lambda self: _LOG_2 + 1


class _Cauchy(_Symmetric):
    log_density = lambda self, z: -2 * np.log(np.hypot(1, z)) - math.log(math.pi)
    cdf = lambda self, z: np.arctan2(1, -z) / np.pi
    ppf = lambda self, q: np.where(q > 0.5, 1 / np.tan(np.pi * (1 - q)), -1 / np.tan(np.pi * q))
    mean = var = lambda self: np.nan
    entropy = lambda self: math.log(4 * math.pi)


class _Logistic(_Symmetric):
    log_density = lambda self, z: sc.log_expit(z) + sc.log_expit(-z)
    cdf = lambda self, z: sc.expit(z)
    logcdf = lambda self, z: sc.log_expit(z)
    ppf = lambda self, q: sc.logit(q)
    mean = lambda self: 0.0
    var = lambda self: math.pi**2 / 3
    entropy = lambda self: 2.0


class _Uniform(Distribution):
    support = (0, 1)
    log_density = lambda self, z: 0 * z  # NaN at NaN
    cdf = ppf = lambda self, z: z
    sf = isf = lambda self, z: 1 - z
    mean = lambda self: 0.5
    var = lambda self: 1 / 12
    entropy = lambda self: 0.0


class _Beta(Distribution):
    support = (0, 1)
    log_density = lambda self, z: Beta.log_density(self.a, self.b, z)
    density = lambda self, z: Beta.density(self.a, self.b, z)
    cdf = lambda self, z: sc.betainc(self.a, self.b, z)
    sf = lambda self, z: sc.betaincc(self.a, self.b, z)
    ppf = lambda self, q: sc.betaincinv(self.a, self.b, q)
    isf = lambda self, q: sc.betainccinv(self.a, self.b, q)
    mean = lambda self: self.a / (self.a + self.b)
    var = lambda self: self.a * self.b / ((self.a + self.b) ** 2 * (self.a + self.b + 1))

    def entropy(self) -> Array:
        a, b = self.shapes
        return sc.betaln(a, b) + (a - 1) * polygamma_rise(0, a, b) + (b - 1) * polygamma_rise(0, b, a)


class _Gamma(_Positive):
    log_density = lambda self, z: Gamma.log_density(self.a, z)
    density = lambda self, z: Gamma.density(self.a, z)
    cdf = lambda self, z: sc.gammainc(self.a, z)
    sf = lambda self, z: sc.gammaincc(self.a, z)
    ppf = lambda self, q: sc.gammaincinv(self.a, q)
    isf = lambda self, q: sc.gammainccinv(self.a, q)
    mean = var = lambda self: self.a
    entropy = lambda self: self.a + sc.gammaln(self.a) + (1 - self.a) * sc.psi(self.a)


class _ChiSquared(_Positive):
    """Twice a gamma variable."""

    def __init__(self, df: Array) -> None:
        super().__init__(df)
        self.half = _Gamma(df / 2)

    log_density = lambda self, z: self.half.log_density(z / 2) - _LOG_2
    density = lambda self, z: self.half.density(z / 2) / 2
    cdf = lambda self, z: self.half.cdf(z / 2)
    sf = lambda self, z: self.half.sf(z / 2)
    ppf = lambda self, q: 2 * self.half.ppf(q)
    isf = lambda self, q: 2 * self.half.isf(q)
    mean = lambda self: self.a
    var = lambda self: 2 * self.a
    entropy = lambda self: self.half.entropy() + _LOG_2


class _InverseGamma(_Positive):
    open = True
    log_density = lambda self, z: -(self.a + 1) * np.log(z) - 1 / z - sc.gammaln(self.a)
    cdf = lambda self, z: sc.gammaincc(self.a, 1 / z)
    sf = lambda self, z: sc.gammainc(self.a, 1 / z)
    ppf = lambda self, q: 1 / sc.gammainccinv(self.a, q)
    isf = lambda self, q: 1 / sc.gammaincinv(self.a, q)
    mean = lambda self: np.where(self.a > 1, 1 / (self.a - 1), np.inf)
    var = lambda self: np.where(self.a > 2, 1 / ((self.a - 1) ** 2 * (self.a - 2)), np.inf)
    entropy = lambda self: self.a + sc.gammaln(self.a) - (1 + self.a) * sc.psi(self.a)


class _Exponential(_Positive):
    log_density = logsf = lambda self, z: -z
    cdf = lambda self, z: -np.expm1(-z)
    sf = lambda self, z: np.exp(-z)
    ppf = lambda self, q: -np.log1p(-q)
    isf = lambda self, q: -np.log(q)
    mean = var = entropy = lambda self: 1.0


class _Weibull(_Positive):
    log_density = lambda self, z: np.log(self.a) + sc.xlogy(self.a - 1, z) - z**self.a
    density = lambda self, z: self.a * power_times_exp(self.a - 1, z, -(z**self.a))
    cdf = lambda self, z: -np.expm1(-(z**self.a))
    sf = lambda self, z: np.exp(-(z**self.a))
    logsf = lambda self, z: -(z**self.a)
    ppf = lambda self, q: (-np.log1p(-q)) ** (1 / self.a)
    isf = lambda self, q: (-np.log(q)) ** (1 / self.a)
    mean = lambda self: sc.gamma(1 + 1 / self.a)
    var = lambda self: sc.gamma(1 + 2 / self.a) - self.mean() ** 2
    entropy = lambda self: np.euler_gamma * (1 - 1 / self.a) - np.log(self.a) + 1


class _LogNormal(_Positive):
    open = True
    log_density = lambda self, z: -0.5 * ((np.log(z) / self.a) ** 2 + _LOG_2_PI) - np.log(self.a * z)
    cdf = lambda self, z: sc.ndtr(np.log(z) / self.a)
    sf = lambda self, z: sc.ndtr(-np.log(z) / self.a)
    logcdf = lambda self, z: sc.log_ndtr(np.log(z) / self.a)
    logsf = lambda self, z: sc.log_ndtr(-np.log(z) / self.a)
    ppf = lambda self, q: np.exp(self.a * sc.ndtri(q))
    isf = lambda self, q: np.exp(-self.a * sc.ndtri(q))
    mean = lambda self: np.exp(self.a**2 / 2)
    var = lambda self: np.exp(self.a**2) * np.expm1(self.a**2)
    entropy = lambda self: (_LOG_2_PI + 1) / 2 + np.log(self.a)


class _HalfNormal(_Positive):
    log_density = lambda self, z: _LOG_2 - 0.5 * (z * z + _LOG_2_PI)
    cdf = lambda self, z: sc.erf(z / math.sqrt(2))
    sf = lambda self, z: sc.erfc(z / math.sqrt(2))
    ppf = lambda self, q: math.sqrt(2) * sc.erfinv(q)
    isf = lambda self, q: math.sqrt(2) * sc.erfcinv(q)
    mean = lambda self: math.sqrt(2 / math.pi)
    var = lambda self: 1 - 2 / math.pi
    entropy = lambda self: (math.log(math.pi / 2) + 1) / 2


class _HalfCauchy(_Positive):
    log_density = lambda self, z: math.log(2 / math.pi) - 2 * np.log(np.hypot(1, z))
    cdf = lambda self, z: 2 / np.pi * np.arctan(z)
    sf = lambda self, z: 2 / np.pi * np.arctan2(1, z)
    ppf = lambda self, q: np.tan(np.pi / 2 * q)
    isf = lambda self, q: np.where(stop_gradient(q) > 0.5, self.ppf(1 - q), 1 / self.ppf(q))
    mean = var = lambda self: np.inf
    entropy = lambda self: _LOG_2_PI


class _Rayleigh(_Positive):
    log_density = lambda self, z: np.log(z) - z * z / 2
    density = lambda self, z: power_times_exp(1, z, -z * z / 2)
    cdf = lambda self, z: -np.expm1(-z * z / 2)
    sf = lambda self, z: np.exp(-z * z / 2)
    logsf = lambda self, z: -z * z / 2
    ppf = lambda self, q: np.sqrt(-2 * np.log1p(-q))
    isf = lambda self, q: np.sqrt(-2 * np.log(q))
    mean = lambda self: math.sqrt(math.pi / 2)
    var = lambda self: 2 - math.pi / 2
    entropy = lambda self: 1 + (np.euler_gamma - _LOG_2) / 2


class _Gumbel(Distribution):
    log_density = lambda self, z: -z - np.exp(-z)
    cdf = lambda self, z: np.exp(-np.exp(-z))
    sf = lambda self, z: -np.expm1(-np.exp(-z))
    logcdf = lambda self, z: -np.exp(-z)
    ppf = lambda self, q: -np.log(-np.log(q))
    isf = lambda self, q: -np.log(-np.log1p(-q))
    mean = lambda self: np.euler_gamma
    var = lambda self: math.pi**2 / 6
    entropy = lambda self: np.euler_gamma + 1


class _Poisson(_Positive):
    conditions = lambda self: [self.a >= 0]
    log_density = lambda self, k: Gamma.log_density(k + 1, self.a)
    density = lambda self, k: Gamma.density(k + 1, self.a)
    cdf = lambda self, k: sc.gammaincc(k + 1, self.a)
    sf = lambda self, k: sc.gammainc(k + 1, self.a)
    mean = var = lambda self: self.a


class _Binomial(Distribution):
    def __init__(self, n: ArrayLike, p: Array) -> None:
        super().__init__(n, p)
        self.n, self.p = np.floor(n), p  # n is a whole number, and has no derivative
        self.support = (0, self.n)

    @override
    def conditions(self) -> list[ArrayLike]:
        return [self.n >= 0, self.n == self.a, self.p >= 0, self.p <= 1]

    density = lambda self, k: Beta.density(k + 1, self.n - k + 1, self.p) / (self.n + 1)
    cdf = lambda self, k: sc.betaincc(k + 1, self.n - k, self.p)
    sf = lambda self, k: sc.betainc(k + 1, self.n - k, self.p)
    mean = lambda self: self.n * self.p
    var = lambda self: self.n * self.p * (1 - self.p)

    def log_density(self, k: Array) -> Array:
        return Beta.log_density(k + 1, self.n - k + 1, self.p) - np.log1p(self.n)


class _Bernoulli(_Binomial):
    def __init__(self, p: Array) -> None:
        super().__init__(np.float64(1), p)

    log_density = lambda self, k: sc.xlogy(k, self.p) + sc.xlog1py(1 - k, -self.p)
    density = lambda self, k: k * self.p + (1 - k) * (1 - self.p)
    entropy = lambda self: sc.entr(self.p) + sc.entr(1 - self.p)


class _NegativeBinomial(_Positive):
    conditions = lambda self: [self.a > 0, self.b > 0, self.b <= 1]
    log_density = lambda self, k: Beta.log_density(self.a, k + 1, self.b) + np.log(self.b / (self.a + k))
    density = lambda self, k: Beta.density(self.a, k + 1, self.b) * self.b / (self.a + k)
    cdf = lambda self, k: sc.betainc(self.a, k + 1, self.b)
    sf = lambda self, k: sc.betaincc(self.a, k + 1, self.b)
    mean = lambda self: self.a * (1 - self.b) / self.b
    var = lambda self: self.a * (1 - self.b) / self.b**2


FORMULAS: dict[str, type[Distribution]] = {
    "bernoulli": _Bernoulli,
    "beta": _Beta,
    "binom": _Binomial,
    "cauchy": _Cauchy,
    "chi2": _ChiSquared,
    "expon": _Exponential,
    "gamma": _Gamma,
    "gumbel_r": _Gumbel,
    "halfcauchy": _HalfCauchy,
    "halfnorm": _HalfNormal,
    "invgamma": _InverseGamma,
    "laplace": _Laplace,
    "logistic": _Logistic,
    "lognorm": _LogNormal,
    "nbinom": _NegativeBinomial,
    "norm": Normal,
    "poisson": _Poisson,
    "rayleigh": _Rayleigh,
    "t": _Student,
    "uniform": _Uniform,
    "weibull_min": _Weibull,
}
"""The distributions of this module, by their names in `scipy.stats`."""
