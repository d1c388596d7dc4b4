"""Variances, weighted means and correlations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from fad.array.operands import converted, operand, promoted_arrays
from fad.array.squares import squared_modulus, with_square
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.sites import switches_for_caller
from fad.overrides.numpy import reductions
from fad.overrides.numpy.arguments import Axes
from fad.primitives.checks import check_that
from fad.primitives.elementwise import stop_gradient
from fad.primitives.movement import broadcast_to, permuted, reshaped


def _variance(
    x: Array, axis: Axes, dtype: DTypeLike | None, ddof: ArrayLike, keepdims: bool, where: ArrayLike, mean: ArrayLike
) -> tuple[Array, ArrayLike]:
    """The variance, and its degrees of freedom."""
    centre = reductions.mean(x, axis, dtype, keepdims=True, where=where) if mean is None else operand(mean)
    deviation = x - centre
    if where is not True:  # before squaring, so that what is left out cannot overflow or spread a NaN
        deviation = np.where(where, deviation, 0)
    total = reductions.sum(squared_modulus(deviation), axis, dtype, keepdims=keepdims)
    freedom = np.maximum(reductions.count(x, axis, keepdims, where, np.int64) - ddof, 0)
    return converted(total / converted(freedom, np.result_type(total.dtype, np.float32)), total.dtype), freedom


@switches_for_caller(order=2)
def _deviation(variance: Array) -> Array:
    """The square root. Like a norm it has a kink at 0, where all its derivatives are taken to be 0."""
    flat = variance == 0
    return converted(np.where(flat, 0, np.sqrt(np.where(flat, 1, variance)))[()], variance.dtype)


def _spread(*, root: bool, skip_nan: bool) -> Callable[..., Array]:
    @switches_for_caller(order=2)
    def spread(
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        ddof: ArrayLike = 0,
        keepdims: bool = False,
        *,
        where: ArrayLike = True,
        mean: ArrayLike | None = None,
        correction: ArrayLike | None = None,
    ) -> Array:
        if correction is not None:
            if ddof != 0:
                raise ValueError("ddof and correction can't be provided simultaneously.")
            ddof = correction
        x = operand(a)
        if skipping := skip_nan and x.dtype.kind in "fc":
            where = reductions.present(x, where)
        variance, freedom = _variance(x, axis, dtype, ddof, keepdims, where, mean)
        if skipping:
            variance = np.where(freedom > 0, variance, np.nan)[()]
        return with_square(_deviation(variance), lambda: variance) if root else variance

    return spread


implements(np.var)(_spread(root=False, skip_nan=False))
implements(np.std)(_spread(root=True, skip_nan=False))
implements(np.nanvar)(_spread(root=False, skip_nan=True))
implements(np.nanstd)(_spread(root=True, skip_nan=True))


def aligned_weights(weights: ArrayLike, x: Array, axis: Axes) -> Array:
    """Weights for all of `x`, or for the given axes in the given order, shaped to broadcast against `x`."""
    weights = operand(weights)
    if weights.shape == x.shape:
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = normalize_axis_tuple(axis, x.ndim)
    if weights.shape != tuple(x.shape[i] for i in axes):
        raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
    shape = tuple(n if i in axes else 1 for i, n in enumerate(x.shape))
    return reshaped(permuted(weights, np.argsort(axes).tolist()), shape)


@implements(np.average)
def average(
    a: ArrayLike, axis: Axes = None, weights: ArrayLike | None = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    x = operand(a)
    if weights is None:
        result = reductions.mean(x, axis, keepdims=keepdims)
        total = result.dtype.type(reductions.count(x, axis, keepdims, True, int))
    else:
        weights = aligned_weights(weights, x, axis)
        dtype = np.result_type(x.dtype, weights.dtype, x.dtype if x.dtype.kind in "fc" else np.float64)
        x, weights = converted(x, dtype), converted(weights, dtype)
        total = np.sum(weights, axis, keepdims=keepdims)
        check_that(total != 0, "Weights sum to zero, can't be normalized", ZeroDivisionError)
        result = np.sum(x * weights, axis, keepdims=keepdims) / total
    return (result, broadcast_to(total, result.shape)) if returned else result


def _variables(m: Array, rowvar: bool) -> Array:
    """A row for each variable."""
    if m.ndim > 2:
        raise ValueError("the observations have more than 2 dimensions")
    return reshaped(m, (1, m.size)) if m.ndim < 2 else m if rowvar else m.T


def _observation_weights(weights: ArrayLike, name: str, n: int) -> Array:
    weights = converted(weights, np.float64)
    if weights.shape != (n,):
        raise RuntimeError(f"incompatible numbers of samples and {name}: {n} and {weights.shape}")
    check_that(~(weights < 0), f"{name} cannot be negative")
    return weights


@implements(np.cov)
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: ArrayLike | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    ddof = int(not bias) if ddof is None else int(ddof)
    parts = promoted_arrays(m) if y is None else promoted_arrays(m, y)
    # NumPy takes a `y` of one row as one variable, whatever `rowvar` says.
    x: Array = np.concatenate([_variables(p, rowvar or (i == 1 and p.shape[:1] == (1,))) for i, p in enumerate(parts)])
    x = converted(x, np.result_type(x.dtype, np.float64) if dtype is None else dtype)
    n, weights = x.shape[1], None
    if fweights is not None:
        weights = _observation_weights(fweights, "fweights", n)
        check_that(weights == np.rint(weights), "fweights must be integer", TypeError)
    if aweights is not None:
        aweights = _observation_weights(aweights, "aweights", n)
        weights = aweights if weights is None else weights * aweights
    total = n if weights is None else np.sum(weights)
    freedom = total - (ddof if aweights is None else ddof * np.sum(weights * aweights) / total)
    x = converted(x - average(x, 1, weights, keepdims=True), x.dtype)
    products = x @ np.conjugate(x if weights is None else x * weights).T
    return np.squeeze(converted(products / np.maximum(freedom, 0), products.dtype))[()]


@implements(np.corrcoef)
def corrcoef(x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None) -> Array:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.shape:
        return c / c
    each = np.arange(len(c))
    deviations = np.sqrt(c[each, each].real)
    c = c / deviations[:, None] / deviations
    # The clip only mends rounding, so it must not cut off the curvature at a perfect correlation.
    value = stop_gradient(c)
    bounded = np.clip(value.real, -1, 1)
    if c.dtype.kind == "c":
        bounded = bounded + 1j * np.clip(value.imag, -1, 1)
    return c + (bounded - value)
