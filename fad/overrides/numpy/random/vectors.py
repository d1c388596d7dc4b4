"""The distributions that draw whole vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from fad.array.operands import as_shape, converted, operand
from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.tracing import strip_constant
from fad.overrides.numpy.random.distributions import drawn
from fad.overrides.numpy.random.methods import is_legacy, is_traced, overrides_method, plain, sample, trial_generator
from fad.primitives.checks import can_branch_on, check_that
from fad.primitives.elementwise import stop_gradient
from fad.primitives.random.derivatives import without_covariance_derivative
from fad.primitives.random.draws import Sampler
from fad.transforms.control.cond import cond

_SMALL_ALPHA = 0.1  # where all are below this, gamma draws might all be 0, so a Generator breaks a stick


def _leading(size: Any) -> tuple[int, ...]:
    return () if size is None else as_shape(size)


@overrides_method("dirichlet")
def dirichlet(generator: Any, _: str, /, alpha: Any, size: Any = None) -> Array:
    alpha = converted(alpha, np.float64)
    if alpha.ndim != 1:
        raise ValueError("alpha must be a vector")
    shape = (*_leading(size), len(alpha))
    check_that(~(alpha <= 0) if is_legacy(generator) else ~(alpha < 0), "alpha must be positive")

    def by_gammas() -> Array:
        gammas = drawn(generator, "standard_gamma", shape, shape=alpha)
        return gammas * (1.0 / np.cumsum(gammas, axis=-1)[..., -1:])

    def by_stick_breaking() -> Array:
        remaining = np.cumsum(alpha[::-1])[::-1]
        shares = drawn(generator, "beta", (*shape[:-1], len(alpha) - 1), a=alpha[:-1], b=remaining[1:])
        one = np.ones((*shape[:-1], 1))
        return np.concatenate([one, np.cumprod(1.0 - shares, axis=-1)], -1) * np.concatenate([shares, one], -1)

    if is_legacy(generator) or not len(alpha):
        return by_gammas()
    is_small = np.max(stop_gradient(alpha)) < _SMALL_ALPHA
    if not is_traced(alpha) and is_small:
        sampler = Sampler("dirichlet", ("alpha",), (("size", shape[:-1]),), broadcasts=False)
        return sample(generator, sampler, [alpha], Type(shape, alpha.dtype))
    if can_branch_on(is_small):
        return by_stick_breaking() if is_small else by_gammas()
    return cond(is_small, by_stick_breaking, by_gammas)


def _numpy_factor(cov: Array, method: str) -> Array:
    if method == "cholesky":
        return np.linalg.cholesky(cov)
    spectrum, vectors = np.linalg.eigh(cov) if method == "eigh" else np.linalg.svd(cov)[1::-1]
    return vectors * np.sqrt(np.abs(spectrum))


@overrides_method("multivariate_normal")
def multivariate_normal(
    generator: Any, _: str, /, mean: Any, cov: Any, size: Any = None, *args: Any, **kwargs: Any
) -> Array:
    mean, cov, method = converted(mean, np.float64), converted(cov, np.float64), kwargs.get("method", "svd")
    known = np.eye(*cov.shape) if is_traced(cov) else strip_constant(cov)
    trial_generator(generator).multivariate_normal(np.zeros(mean.shape), known, None, *args, **kwargs)
    shape = (*_leading(size), len(mean))
    if is_traced(cov) and method != "cholesky":  # the other factors jump where two variances cross
        options = dict(zip(("check_valid", "tol"), args)) | kwargs | {"size": shape[:-1]}
        sampler = Sampler("multivariate_normal", ("mean", "cov"), tuple(options.items()), broadcasts=False)
        centred = sample(generator, sampler, [np.zeros(mean.shape), cov], Type(shape, mean.dtype))
        return mean + without_covariance_derivative(centred, np.sum(cov))
    unit = drawn(generator, "standard_normal", shape).reshape(-1, len(mean))
    if is_legacy(generator):
        spectrum, rows = np.linalg.svd(known)[1:]
        return (unit @ (np.sqrt(spectrum)[:, None] * rows) + mean).reshape(shape)
    return (mean + unit @ _numpy_factor(cov if is_traced(cov) else known, method).T).reshape(shape)


@overrides_method("multinomial")
def multinomial(generator: Any, _: str, /, n: Any, pvals: Any, size: Any = None) -> Array:
    n, pvals, size = operand(n), operand(pvals), None if size is None else as_shape(size)
    trial = trial_generator(generator).multinomial(np.zeros(n.shape, int)[()], np.zeros(pvals.shape), size)
    sampler = Sampler("multinomial", ("n", "pvals"), (("size", size),), broadcasts=False)
    return sample(generator, sampler, [n, pvals], Type(trial.shape, trial.dtype))


@overrides_method("multivariate_hypergeometric")
def _from_urn(
    generator: Any, name: str, /, colors: Any, nsample: Any, size: Any = None, method: Any = "marginals"
) -> Array:
    colors, shape = operand(colors), _leading(size)
    sampler = Sampler(name, ("colors", "nsample"), (("size", shape), ("method", plain(method))), broadcasts=False)
    return sample(generator, sampler, [colors, nsample], Type((*shape, *colors.shape), np.dtype(np.int64)))
