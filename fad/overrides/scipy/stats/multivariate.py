"""The multivariate normal, Student and Dirichlet distributions, frozen at parameters that may be traced."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import stats
from typing_extensions import override

from fad.array.operands import inexact, unsupported
from fad.core.arrays import Array, ArrayLike
from fad.core.errors import UnsupportedError
from fad.overrides.scipy.arguments import real_doubles
from fad.overrides.scipy.special.common import sc
from fad.primitives.checks import check_that
from fad.primitives.elementwise import stop_gradient


class _Frozen:
    name: str
    logpdf: Any

    def pdf(self, x: ArrayLike) -> Array:
        return np.exp(self.logpdf(x))

    def __getattr__(self, name: str) -> Any:
        if name in ("rvs", "cdf", "logcdf", "cov", "marginal"):
            raise unsupported(f"scipy.stats.{self.name}.{name}", "Give it a derivative with fad.custom_jvp")
        raise AttributeError(f"a frozen {self.name} with traced parameters has no attribute {name!r}")


class MultivariateNormal(_Frozen):
    """As in SciPy, only the lower triangle of `cov` is read."""

    name = "multivariate_normal"

    def __init__(
        self, mean: ArrayLike | None = None, cov: ArrayLike = 1, allow_singular: bool = False, seed: object = None
    ) -> None:
        cov = real_doubles(cov.covariance if isinstance(cov, stats.Covariance) else 1 if cov is None else cov)
        mean = np.zeros(cov.shape[0] if cov.ndim > 1 else 1) if mean is None else real_doubles(mean)
        self.dim = dim = mean.size
        if dim == 1:
            mean, cov = mean.reshape(1), cov.reshape(1, 1)
        if mean.shape != (dim,):
            raise ValueError(f"Array 'mean' must be a vector of length {dim}.")
        if cov.shape not in ((), (dim,), (dim, dim)):
            raise ValueError(f"Dimension mismatch: array 'cov' is of shape {cov.shape}, but 'mean' has length {dim}.")
        self.mean, self.cov = mean, cov if cov.ndim == 2 else cov * np.eye(dim)
        if allow_singular:  # below this threshold SciPy changes to a pseudo-inverse
            spectrum = np.linalg.eigvalsh(self.cov)
            message = "a singular covariance is not supported on traced arrays. Add a small multiple of the identity"
            check_that(spectrum[0] > 1e6 * np.finfo(float).eps * spectrum[-1], message, UnsupportedError)
        factor = np.linalg.cholesky(self.cov)
        self._whitening = np.linalg.inv(factor).T
        self._constant = dim / 2 * math.log(2 * math.pi) + np.sum(np.log(np.diagonal(factor)))

    def _squared_distance(self, x: ArrayLike) -> Array:
        x = real_doubles(x)
        deviation = (x[:, None] if x.ndim == 1 == self.dim else x) - self.mean
        return np.squeeze(np.sum(np.square(deviation @ self._whitening), axis=-1))[()]

    def logpdf(self, x: ArrayLike) -> Array:
        return -0.5 * self._squared_distance(x) - self._constant

    def entropy(self) -> Array:
        return self._constant + self.dim / 2


class MultivariateStudent(_Frozen):
    name = "multivariate_t"

    def __init__(
        self,
        loc: ArrayLike | None = None,
        shape: ArrayLike = 1,
        df: ArrayLike = 1,
        allow_singular: bool = False,
        seed: object = None,
    ) -> None:
        self._normal, self.df = MultivariateNormal(loc, shape, allow_singular), real_doubles(df)
        check_that((self.df > 0) & (self.df < np.inf), "'df' must be positive and finite")

    def logpdf(self, x: ArrayLike) -> Array:
        half, extra = self.df / 2, self._normal.dim / 2
        constant = sc.gammaln(extra) - sc.betaln(half, extra) - extra * np.log(half) - self._normal._constant
        return constant - (half + extra) * np.log1p(self._normal._squared_distance(x) / self.df)


class Dirichlet(_Frozen):
    name = "dirichlet"

    def __init__(self, alpha: ArrayLike, seed: object = None) -> None:
        self.alpha = alpha = inexact(alpha)
        if alpha.ndim != 1:
            raise ValueError(f"Parameter vector 'a' must be one dimensional, but a.shape = {alpha.shape}.")
        check_that(~(alpha <= 0), "All parameters must be greater than 0")

    def _log_beta(self) -> Array:
        return np.sum(sc.gammaln(self.alpha)) - sc.gammaln(np.sum(self.alpha))

    def _powers(self, x: ArrayLike) -> tuple[Array, Array]:
        """The exponents and the bases. The components run along the first axis, and `x` may leave out the last."""
        x = inexact(x)
        if x.ndim not in (1, 2) or len(self.alpha) - len(x) not in (0, 1):
            raise ValueError(f"'x' of shape {x.shape} must have as many rows as 'alpha' has entries, or one fewer")
        if len(x) < len(self.alpha):
            x = np.concatenate([x, 1 - np.sum(x, axis=0, keepdims=True)])
        alpha = self.alpha[:, None] if x.ndim == 2 else self.alpha
        check_that(~((x < 0) | (x > 1) | (np.abs(x.sum(0) - 1) > 1e-9)), "'x' must lie within the normal simplex")
        check_that(
            ~((x == 0) & (alpha < 1)), "Each entry in 'x' must be greater than zero if its alpha is less than one"
        )
        return alpha - 1, x

    def logpdf(self, x: ArrayLike) -> Array:
        return np.squeeze(np.sum(sc.xlogy(*self._powers(x)), axis=0) - self._log_beta())[()]

    @override
    def pdf(self, x: ArrayLike) -> Array:
        """A component that is 0 is a factor of its own, since its logarithm has no derivative."""
        exponents, x = self._powers(x)
        zero = stop_gradient(x) == 0
        others = np.exp(np.sum(sc.xlogy(exponents, np.where(zero, 1, x)), axis=0) - self._log_beta())
        return np.squeeze(others * np.prod(np.where(zero, x, 1) ** exponents, axis=0))[()]

    def mean(self) -> Array:
        return np.squeeze(self.alpha / np.sum(self.alpha))[()]

    def var(self) -> Array:
        return self.mean() * (1 - self.mean()) / (np.sum(self.alpha) + 1)

    def entropy(self) -> Array:
        return self._log_beta() + np.sum((self.alpha - 1) * (sc.psi(np.sum(self.alpha)) - sc.psi(self.alpha)))
