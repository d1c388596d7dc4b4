"""The multivariate normal, Student and Dirichlet distributions, frozen at parameters that may be traced."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import stats
from typing_extensions import override

from fad.array.operands import as_shape, inexact, unsupported
from fad.capture.runtime.callees import resolve
from fad.core.arrays import Array, ArrayLike
from fad.core.tracing import strip_constant
from fad.overrides.numpy.random.distributions import distribution, drawn
from fad.overrides.numpy.random.methods import is_traced
from fad.overrides.numpy.random.vectors import dirichlet, multivariate_normal
from fad.overrides.scipy.arguments import real_doubles
from fad.overrides.scipy.special.common import sc
from fad.overrides.scipy.stats.sampling import generator_for
from fad.primitives.checks import check_that
from fad.primitives.elementwise import stop_gradient

_LOG_TAU = math.log(2 * math.pi)


class _Frozen:
    name: str
    logpdf: Any
    _draw: Any
    _seed: object = None

    def rvs(self, size: Any = 1, random_state: object = None) -> Array:
        self._seed = self._seed if random_state is not None else generator_for(self._seed, None)
        return self._draw(generator_for(random_state, self._seed), size)

    def pdf(self, x: ArrayLike) -> Array:
        return np.exp(self.logpdf(x))

    def __getattr__(self, name: str) -> Any:
        if name in ("cdf", "logcdf", "cov", "marginal"):
            raise unsupported(f"scipy.stats.{self.name}.{name}", "Give it a derivative with fad.custom_jvp")
        raise AttributeError(f"a frozen {self.name} with traced parameters has no attribute {name!r}")


class MultivariateNormal(_Frozen):
    """As in SciPy, only the lower triangle of `cov` is read."""

    name = "multivariate_normal"
    _colorize: Any = None

    def __init__(
        self, mean: ArrayLike | None = None, cov: ArrayLike = 1, allow_singular: bool = False, seed: object = None
    ) -> None:
        if isinstance(cov, stats.Covariance) and type(cov).__name__ != "CovViaPSD":
            self._colorize = cov.colorize
        self._seed = seed
        rank = int(cov.rank) if isinstance(cov, stats.Covariance) else None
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
        self._rank: Any = dim
        self._null: Array | None = None
        if rank == dim or (rank is None and not allow_singular):
            factor = np.linalg.cholesky(self.cov)
            self._whitening = np.linalg.inv(factor).T
            self._log_scale = np.sum(np.log(np.diagonal(factor)))
        else:
            self._factorise_on_range(rank)

    def _factorise_on_range(self, rank: int | None) -> None:
        """Factorise a covariance that may be singular, so that derivatives are those at constant rank.

        In its own eigenvectors, held constant, it is `w @ block @ w.T`, where `block` is the part on the range and
        `w` is the identity plus a small tilt towards the null space. No derivative divides by a gap of the spectrum.
        """
        symmetric, eye = np.tril(self.cov) + np.tril(self.cov, -1).T, np.eye(self.dim)
        spectrum, basis = np.linalg.eigh(stop_gradient(symmetric))
        least = 1e6 * np.finfo(float).eps * np.max(np.abs(spectrum))  # SciPy's threshold
        check_that(spectrum[0] >= -least, "The input matrix must be symmetric positive semidefinite.")
        kept = spectrum > least if rank is None else np.arange(self.dim) >= self.dim - rank
        rotated = basis.T @ symmetric @ basis
        factor = np.linalg.cholesky(np.where(kept[:, None] & kept, rotated, eye))
        inverse = np.linalg.inv(factor)
        tilt = np.where(~kept[:, None] & kept, rotated, 0) @ inverse.T @ inverse
        gram = eye + tilt.T @ tilt
        self._whitening = basis @ (eye * kept + tilt) @ np.linalg.solve(gram, inverse.T)
        self._log_scale = np.sum(np.log(np.diagonal(factor))) + np.linalg.slogdet(gram)[1] / 2
        self._rank, self._null, self._tolerance = np.sum(kept), basis * ~kept, 1e3 * least

    def _deviation(self, x: ArrayLike) -> Array:
        x = real_doubles(x)
        return (x[:, None] if x.ndim == 1 == self.dim else x) - self.mean

    def _squared_distance(self, x: ArrayLike) -> Array:
        return np.squeeze(np.sum(np.square(self._deviation(x) @ self._whitening), axis=-1))[()]

    def logpdf(self, x: ArrayLike) -> Array:
        density = -0.5 * (self._squared_distance(x) + self._rank * _LOG_TAU) - self._log_scale
        if self._null is None:
            return density
        distance = np.squeeze(np.linalg.norm(stop_gradient(self._deviation(x)) @ self._null, axis=-1))
        return np.where((distance < self._tolerance) | (self._rank == self.dim), density, -np.inf)[()]

    def _centred_draw(self, generator: Any, size: Any) -> Array:
        """SciPy's numbers. NumPy's factor of `cov` jumps where two variances cross, so they move with Cholesky's."""
        cov = stop_gradient(self.cov)
        x = multivariate_normal(generator, "", np.zeros(self.dim), cov if is_traced(cov) else strip_constant(cov), size)
        if not is_traced(self.cov):
            return x
        factor = np.linalg.cholesky(self.cov)
        return x + x @ np.linalg.inv(stop_gradient(factor)).T @ (factor - stop_gradient(factor)).T

    def _draw(self, generator: Any, size: Any) -> Array:
        if self._colorize is None:
            return np.squeeze(self.mean + self._centred_draw(generator, size))[()]
        return self.mean + resolve(self._colorize)(
            drawn(generator, "standard_normal", (*as_shape(size or ()), self.dim))
        )

    def entropy(self) -> Array:
        return self._log_scale + self._rank * (_LOG_TAU + 1) / 2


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
        self._seed = seed

    def _draw(self, generator: Any, size: Any) -> Array:
        spread = np.sqrt(distribution(generator, "chisquare", self.df, size) / self.df)
        return np.squeeze(self._normal.mean + self._normal._centred_draw(generator, size) / spread[..., None])[()]

    def logpdf(self, x: ArrayLike) -> Array:
        half, extra = self.df / 2, self._normal.dim / 2
        constant = (
            sc.gammaln(extra) - sc.betaln(half, extra) - extra * (np.log(half) + _LOG_TAU) - self._normal._log_scale
        )
        return constant - (half + extra) * np.log1p(self._normal._squared_distance(x) / self.df)


class Dirichlet(_Frozen):
    name = "dirichlet"

    def __init__(self, alpha: ArrayLike, seed: object = None) -> None:
        self.alpha = alpha = inexact(alpha)
        self._seed = seed
        if alpha.ndim != 1:
            raise ValueError(f"Parameter vector 'a' must be one dimensional, but a.shape = {alpha.shape}.")
        check_that(~(alpha <= 0), "All parameters must be greater than 0")

    def _draw(self, generator: Any, size: Any) -> Array:
        return dirichlet(generator, "", self.alpha, size)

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
