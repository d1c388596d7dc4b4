"""The methods `reduce`, `accumulate` and `reduceat` of every ufunc of two operands."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fad.array.operands import converted, operand, sorted_axes
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.tracing import concrete
from fad.overrides.numpy import nan_reductions, reductions
from fad.overrides.numpy.arguments import Axes
from fad.overrides.numpy.cumulative import along, running
from fad.primitives.cumulative import EXTREMES
from fad.primitives.elementwise import UFUNCS
from fad.primitives.movement import broadcast_to, kept_shape, reshaped
from fad.primitives.reductions import merged_last

_FUNCTIONS: dict[Any, Callable[..., Array]] = {
    np.add: reductions.sum,
    np.multiply: reductions.prod,
    np.maximum: reductions.max,
    np.minimum: reductions.min,
    np.fmax: nan_reductions.nanmax,
    np.fmin: nan_reductions.nanmin,
    np.logical_or: reductions.max,
    np.logical_and: reductions.min,
}


def _prepared(method: Callable[..., Any], array: ArrayLike, axis: Axes, dtype: DTypeLike | None) -> Array:
    """The operand in the result's dtype, found by calling NumPy on one element, which raises NumPy's errors too."""
    x = operand(array)
    return converted(x, method(np.ones((1,) * x.ndim, x.dtype), axis, dtype).dtype)


def _running(ufunc: np.ufunc, rows: ArrayLike) -> Array:
    if rows.dtype.kind not in "fc" or ufunc in UFUNCS or ufunc in EXTREMES or rows.shape[-1] < 2:
        return running(ufunc, rows)
    return np.stack(list(itertools.accumulate(np.moveaxis(rows, -1, 0), ufunc)), -1)


def _in_halves(ufunc: np.ufunc, rows: Array) -> Array:
    """Reduce the last axis in any order, in a logarithmic number of elementwise steps."""
    while (n := rows.shape[-1]) > 1:
        pairs = ufunc(rows[..., : n // 2], rows[..., n // 2 : n - n % 2])
        rows = np.concatenate([pairs, rows[..., -1:]], -1) if n % 2 else pairs
    return rows[..., 0]


def _reduce_rows(ufunc: np.ufunc, rows: Array, initial: Array | None, mask: Array | None) -> Array:
    """Reduce the last axis with a ufunc that has no function of its own for that."""
    if ufunc.identity is not None:  # NumPy's ufuncs that have one are associative and commutative
        identity = ufunc.reduce(np.empty(0, rows.dtype), dtype=rows.dtype)
        rows = rows if mask is None else np.where(mask, rows, identity)
        total = _in_halves(ufunc, rows) if rows.shape[-1] else broadcast_to(identity, rows.shape[:-1])
        if initial is None and rows.shape[-1] != 1:
            return total
        return ufunc(identity if initial is None else initial, total)
    if initial is None:
        if mask is not None or not rows.shape[-1]:
            raise ValueError(f"reduction operation {ufunc.__name__} has no identity; give it an `initial`")
        return _running(ufunc, rows)[..., -1]
    if mask is None:
        return _running(ufunc, np.concatenate([broadcast_to(initial, (*rows.shape[:-1], 1)), rows], -1))[..., -1]
    total = broadcast_to(initial, rows.shape[:-1])
    for i in range(rows.shape[-1]):
        total = np.where(mask[..., i], ufunc(total, rows[..., i]), total)
    return total


@implements(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    array: ArrayLike,
    axis: Axes = 0,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> Array:
    x = _prepared(ufunc.reduce, array, axis, dtype)
    if ufunc in _FUNCTIONS:
        if initial is None and ufunc in (np.logical_or, np.logical_and):
            initial = ufunc.identity
        options = {"dtype": x.dtype} if ufunc in (np.add, np.multiply) else {}
        return _FUNCTIONS[ufunc](x, axis, keepdims=keepdims, initial=initial, where=where, **options)
    axes = sorted_axes(axis if x.shape else None, x.ndim)
    mask = None if where is True else merged_last(np.broadcast_to(converted(where, np.bool_), x.shape), axes)
    result = _reduce_rows(
        ufunc, merged_last(x, axes), initial if initial is None else converted(initial, x.dtype), mask
    )
    return reshaped(result, kept_shape(x.shape, axes)) if keepdims else result[()]


@implements(np.ufunc.accumulate)
def accumulate(
    ufunc: np.ufunc, array: ArrayLike, axis: int | None = 0, dtype: DTypeLike | None = None, out: None = None
) -> Array:
    return along(lambda rows: _running(ufunc, rows), _prepared(ufunc.accumulate, array, axis, dtype), axis)


@implements(np.ufunc.reduceat)
def reduceat(
    ufunc: np.ufunc,
    array: ArrayLike,
    indices: ArrayLike,
    axis: int | None = 0,
    dtype: DTypeLike | None = None,
    out: None = None,
) -> Array:
    """The segments of each length are gathered and reduced together."""
    starts = operand(indices)
    if starts.ndim != 1 or (starts.size and starts.dtype.kind not in "biu"):
        raise TypeError(f"the indices of {ufunc.__name__}.reduceat must be a sequence of integers")
    starts = concrete(converted(starts, np.int64))

    def segments(rows: Array) -> Array:
        n = rows.shape[-1]
        if np.any(outside := (starts < 0) | (starts >= n)):
            raise IndexError(f"index {starts[outside][0]} out-of-bounds in {ufunc.__name__}.reduceat [0, {n})")
        lengths = np.maximum(np.diff(starts, append=n), 1)
        parts = [rows[..., starts[lengths == 1]]]
        for length in np.unique(lengths[lengths > 1]):
            parts.append(reduce(ufunc, rows[..., starts[lengths == length, None] + np.arange(length)], -1, rows.dtype))
        return np.concatenate(parts, -1)[..., np.argsort(np.argsort(lengths, stable=True))]

    return along(segments, _prepared(ufunc.accumulate, array, axis, dtype), axis)
