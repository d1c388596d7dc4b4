"""Medians, quantiles and percentiles. Each is one or two elements of the stably sorted data, so none needs a guard."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fad.array.operands import converted, inexact, operand, sorted_axes, weak_type
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.overrides.numpy.arguments import Axes
from fad.overrides.numpy.sorting import picked, stable_order
from fad.overrides.numpy.statistics import aligned_weights
from fad.primitives.checks import check_that
from fad.primitives.elementwise import chain
from fad.primitives.gather import INDEX
from fad.primitives.movement import broadcast_to, kept_shape, moved, reshaped
from fad.primitives.reductions import merged_last
from fad.primitives.sorting import searchsorted


def _plotting_position(alpha: float, beta: float) -> Callable[[Array, Array], Array]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _closest_observation(n: Array, q: Array) -> Array:
    """NumPy's releases differ on whether a rank halfway between two goes to the odd or the even one."""
    rank = n * q - 1.5
    parity = np.quantile([0, 1], 0.75, method="closest_observation")
    return np.where(rank % 2 == parity, np.floor(rank), np.floor(rank) + 1)


# The rank of quantile `q` among `n` elements, counted from 0 (Hyndman and Fan, 1996).
_WHOLE_RANKS: dict[str, Callable[[Array, Array], Array]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": _closest_observation,
}
_FRACTIONAL_RANKS: dict[str, Callable[[Array, Array], Array]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q - 1) + 1) / 2,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}


class _Ranked:
    """Order statistics of an array that is reduced along `axis`: each row's elements by rank. NaN ranks last."""

    def __init__(self, x: Array, axis: Axes, skip_nan: bool) -> None:
        self.shape, self.axes = x.shape, sorted_axes(axis, x.ndim)
        self.rows = merged_last(x, self.axes)
        if not self.rows.shape[-1]:  # no data counts as missing data
            self.rows = np.full((*self.rows.shape[:-1], 1), np.nan, np.result_type(x.dtype, 0.0))
        self.order = stable_order(self.rows)
        self.skip_nan = skip_nan and self.rows.dtype.kind in "fc"
        self.count = np.sum(~np.isnan(self.rows), -1, keepdims=True) if self.skip_nan else np.int64(self.rows.shape[-1])

    def at(self, rank: ArrayLike) -> Array:
        """The elements at ranks that lie along the last axis. A rank beyond either end is clipped."""
        rank = np.maximum(np.minimum(converted(rank, INDEX), self.count - 1), 0)
        return picked(self.rows, picked(self.order, rank if rank.shape else rank[None]))

    def between(self, rank: Array, dtype: DTypeLike) -> Array:
        """Linear interpolation, which is exact at both ends. On an element, the slope is that towards the next."""
        top = converted(self.count - 1, rank.dtype)
        rank = np.clip(rank, 0, np.maximum(top, 0))
        below = np.maximum(np.minimum(np.floor(rank), top - 1), 0)
        low, high = converted(self.at(below), dtype), converted(self.at(below + 1), dtype)
        upper = rank - below >= 0.5
        return np.where(upper, high, low) + chain(high - low, rank - below - upper)

    def weighted(self, weights: Array, q: Array) -> Array:
        """The first element whose share of the weight so far is positive and reaches `q`."""
        check_that(~(weights < 0), "Weights must be non-negative.")
        weights = merged_last(broadcast_to(converted(weights, np.float64), self.shape), self.axes)
        if self.skip_nan:
            weights = np.where(np.isnan(self.rows), 0, weights)
        totals = np.cumsum(picked(weights, self.order), -1)
        total = np.where(self.count == 0, 1, totals[..., -1:])
        check_that(np.isfinite(total) & (total > 0), "Weights included NaN, inf or were all zero.")
        shares = converted(totals / total, q.dtype)
        levels = broadcast_to(q, shares.shape[:-1] + q.shape)
        return self.at(searchsorted(np.where(shares == 0, -1, shares), levels, side="left"))

    def finished(self, result: Array, leading: tuple[int, ...], keepdims: bool) -> Array:
        """The result with NaN where NumPy has it, and with its last axis unfolded into the `leading` ones."""
        if self.skip_nan:
            result = np.where(self.count == 0, np.nan, result)
        elif self.rows.dtype.kind in "fc":
            last = self.at(self.count - 1)
            result = np.where(np.isnan(last), last, result)
        rest = kept_shape(self.shape, self.axes) if keepdims else result.shape[:-1]
        return reshaped(moved(result, result.ndim - 1, 0), leading + rest)


def _median(*, skip_nan: bool) -> Callable[..., Array]:
    def median(
        a: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
    ) -> Array:
        data = _Ranked(inexact(a), axis, skip_nan)
        low, high = data.at((data.count - 1) // 2), data.at(data.count // 2)
        return data.finished(np.where(data.count % 2 == 1, low, low / 2 + high / 2), (), keepdims)

    return median


implements(np.median)(_median(skip_nan=False))
implements(np.nanmedian)(_median(skip_nan=True))


@functools.cache
def _result_dtype(
    original: Callable[..., Array], dtype: DTypeLike, level: Any, ndim: int, method: str, weighted: bool
) -> np.dtype[Any]:
    """The result's dtype, from calling NumPy on one element, since releases differ. It raises NumPy's errors too."""
    q = np.zeros((1,) * ndim, level[0]) if type(level) is tuple else level(0)
    return original(np.zeros(1, dtype), q, method=method, weights=np.ones(1) if weighted else None).dtype


def _quantile(original: Callable[..., Any], whole: int, *, skip_nan: bool) -> None:
    @implements(original)
    def quantile(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike | None = None,
    ) -> Array:
        x, weak, q = operand(a), weak_type(q), operand(q)
        dtype = _result_dtype(original, x.dtype, weak or (q.dtype,), q.ndim, method, weights is not None)
        levels = np.ravel(inexact(q)) / whole
        check_that((levels >= 0) & (levels <= 1), f"{original.__name__}: q must be in the range [0, {whole}]")
        data = _Ranked(x, axis, skip_nan)
        n = converted(data.count, levels.dtype)
        if not x.size:
            dtype = np.result_type(dtype, 0.0)
        if weights is not None:
            result = data.weighted(aligned_weights(weights, x, axis), levels)
        elif method in _WHOLE_RANKS or dtype.kind != "f":
            result = data.at((_WHOLE_RANKS | _FRACTIONAL_RANKS)[method](n, levels))
        else:
            result = data.between(_FRACTIONAL_RANKS[method](n, levels), dtype)
        return converted(data.finished(result, q.shape, keepdims), dtype)


_quantile(np.quantile, 1, skip_nan=False)
_quantile(np.percentile, 100, skip_nan=False)
_quantile(np.nanquantile, 1, skip_nan=True)
_quantile(np.nanpercentile, 100, skip_nan=True)
