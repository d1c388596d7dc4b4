"""Counting into bins. Which bin a sample falls in has no derivative; the weights, the edges and a density have one."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from fad.array.operands import check_cast, converted, operand, result_type
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.tracing import concrete
from fad.overrides.numpy.sorting import searchsorted
from fad.primitives.checks import can_branch_on, check_assumption, check_that
from fad.primitives.gather import INDEX, scatter_add
from fad.primitives.movement import broadcast_to, flattened, reshaped
from fad.primitives.sorting import estimated_bins


def _totals(positions: Array, weights: Array | None, length: int) -> Array:
    """The sum of the weights at each position, or without weights, the count."""
    if weights is None:
        one: ArrayLike = INDEX.type(1)
        weights = broadcast_to(one, positions.shape)
    elif weights.shape != positions.shape:
        raise ValueError(f"there are {positions.size} samples, but the weights have shape {weights.shape}")
    return scatter_add(broadcast_to(weights.dtype.type(0), (length,)), weights, positions, axes=(0,))


def _real_weights(weights: ArrayLike) -> Array | None:
    if weights is None:
        return None
    check_cast(operand(weights).dtype, np.float64, "safe")
    return converted(weights, np.float64)


@implements(np.bincount)
def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> Array:
    """Under `vmap` and inside `scan` the length cannot depend on `x`, so there it is `minlength`."""
    x, length = operand(x), operator.index(minlength)
    if x.ndim != 1 or length < 0:
        raise ValueError("bincount needs an array of one dimension, and a minlength that is not negative")
    if x.size:
        check_cast(x.dtype, INDEX, "same_kind")
    x = converted(x, INDEX)
    check_that(x >= 0, "bincount's first argument must have no negative elements")
    if length and not can_branch_on(x):
        check_assumption(x < length, "under vmap and in control flow, bincount needs a minlength above every element")
    else:
        length = int(concrete(np.max(x, initial=length - 1))) + 1
    return _totals(x, _real_weights(weights), length)


def _outer_edges(x: Array, limits: Sequence[ArrayLike] | None) -> tuple[ArrayLike, ArrayLike]:
    low, high = limits if limits is not None else (np.min(x), np.max(x)) if x.size else (0, 1)
    check_that(np.isfinite(low) & np.isfinite(high), "the range of a histogram must be finite")
    check_that(low <= high, "max must be larger than min in range parameter.")
    margin = converted(low == high, result_type(low, high, 0.0) if limits is None else np.float64) / 2
    return low - margin, high + margin


def _edges(x: Array, bins: ArrayLike, limits: Sequence[ArrayLike] | None, dtype: DTypeLike) -> Array:
    """The edges that `bins` lists, or for a number of bins, evenly spaced ones of this dtype."""
    if (bins := operand(bins)).ndim > 1:
        raise ValueError("`bins` must be 1d, when an array")
    if bins.ndim:
        check_that(~(bins[:-1] > bins[1:]), "`bins` must increase monotonically, when an array")
        return bins
    if (count := operator.index(bins)) < 1:
        raise ValueError("`bins` must be positive, when an integer")
    return converted(np.linspace(*_outer_edges(x, limits), count + 1), dtype)


def _binned(columns: Sequence[Array], edges: Sequence[Array], weights: Array | None) -> Array:
    """The totals in a grid of bins. A bin holds its left edge, and the last one its right edge too."""
    shape = tuple(max(len(e) - 1, 0) for e in edges)
    cell, inside = INDEX.type(0), np.True_
    for x, e, n in zip(columns, edges, shape, strict=True):
        cell = cell * n + searchsorted(e[1:-1], x, "right")
        inside = inside & (x >= e[0]) & (x <= e[-1])
    size = math.prod(shape)
    return reshaped(_totals(np.where(inside, cell, size), weights, size + 1)[:size], shape)


def _samples(a: ArrayLike, weights: ArrayLike) -> tuple[Array, Array | None]:
    x = operand(a)
    if weights is not None and (weights := operand(weights)).shape != x.shape:
        raise ValueError("weights should have the same shape as a.")
    x = converted(x, np.uint8) if x.dtype.kind == "b" else x
    return flattened(x), None if weights is None else flattened(weights)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(
    a: ArrayLike, bins: ArrayLike = 10, range: Sequence[ArrayLike] | None = None, weights: ArrayLike | None = None
) -> Array:
    x, weights = _samples(a, weights)
    if isinstance(bins, str):
        if weights is not None:
            raise TypeError("Automated estimation of the number of bins is not supported for weighted data")
        bins = int(estimated_bins(x, *_outer_edges(x, range), estimator=bins))
    dtype = result_type(x, *(() if range is None else range), 0.0)
    edges = _edges(x, bins, range, dtype)
    if not np.ndim(bins):
        check_that(edges[:-1] < edges[1:], "Too many bins for data range. Cannot create that many finite-sized bins.")
    return edges


@implements(np.histogram)
def histogram(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: Sequence[ArrayLike] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array]:
    x, weights = _samples(a, weights)
    edges = histogram_bin_edges(x, bins, range, weights)
    totals = _binned([x], [edges], weights)
    if density:
        totals = totals / converted(edges[1:] - edges[:-1], np.float64) / np.sum(totals)
    return totals, edges


@implements(np.histogramdd)
def histogramdd(
    sample: ArrayLike,
    bins: ArrayLike = 10,
    range: Sequence[ArrayLike] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, list[Array]]:
    points = operand(sample)
    if points.ndim > 2:
        raise ValueError(f"the sample must have at most two dimensions, but has shape {points.shape}")
    # An array has a row for each point, and a sequence an entry for each coordinate.
    columns = [flattened(points)] if points.ndim < 2 else list(points.T if hasattr(sample, "shape") else points)
    bins = bins if _length(bins) is not None else [bins] * len(columns)
    limits = [None] * len(columns) if range is None else range
    if not len(bins) == len(limits) == len(columns):
        raise ValueError("bins and range must each have one entry for each dimension of the sample")
    edges = [
        _edges(x, b, r, result_type(*((x,) if r is None else r), 0.0))
        for x, b, r in zip(columns, bins, limits, strict=True)
    ]
    totals = converted(_binned(columns, edges, _real_weights(weights)), np.float64)
    if density:
        totals = totals / np.sum(totals)
        for after, e in enumerate(reversed(edges)):
            totals = totals / reshaped(e[1:] - e[:-1], (len(e) - 1, *[1] * after))
    return totals, edges


def _length(bins: ArrayLike) -> int | None:
    return len(bins) if isinstance(bins, Sequence) or np.ndim(bins) else None


@implements(np.histogram2d)
def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: ArrayLike = 10,
    range: Sequence[ArrayLike] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array, Array]:
    if len(x) != len(y):
        raise ValueError("x and y must have the same length.")
    totals, edges = histogramdd([x, y], bins if _length(bins) in (None, 1, 2) else [bins] * 2, range, density, weights)
    return totals, edges[0], edges[1]
