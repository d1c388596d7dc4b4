"""Kernels for large arrays of many rows, where NumPy's overhead or its rounding error for each row adds up."""

from __future__ import annotations

import math

import numpy as np

from fad.primitives.summation import LONGEST_RUN, outer_terms

_MANY = 1000  # elements
_SHORT = 16
UNSPLIT = 128  # NumPy's pairwise summation does not split a sum this short
_FEW_COLUMNS = 4


def difference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a - b`, with a fast path for all pairs of rows, as in `x[:, None] - y[None]`.

    Repeating `a` first lets NumPy merge the last two axes into one long inner loop.
    """
    if a.ndim < 3 or a.shape[-2] != 1 or not 1 < b.ndim <= a.ndim or b.size != math.prod(b.shape[-2:]):
        return a - b
    if a.size * b.shape[-2] < _MANY or not a.shape[-1] == b.shape[-1] <= _SHORT:
        return a - b
    result = a.repeat(b.shape[-2], -2)
    result -= b
    return result


def _run_length(x: np.ndarray, axes: tuple[int, ...]) -> int:
    """The most terms that NumPy might add one after another."""
    return outer_terms(x.shape, axes) if x.flags.c_contiguous else math.prod([x.shape[axis] for axis in axes])


def _in_stages(x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Sum along the outermost of `axes` and then along the others. A long axis is first cut into slabs to be added."""
    axis = max(axes, key=lambda axis: abs(x.strides[axis]))
    n, before = x.shape[axis], (slice(None),) * axis
    if n <= LONGEST_RUN:
        return summed(summed(x, axes=(axis,)), axes=tuple([i - (i > axis) for i in axes if i != axis]))
    length, left = divmod(n, UNSPLIT)
    slabs = x[*before, left:].reshape(*x.shape[:axis], UNSPLIT, length, *x.shape[axis + 1 :])
    total = summed(summed(slabs, axes=(axis,)), axes=axes)
    return total + summed(x[*before, :left], axes=axes) if left else total


def summed(x: np.ndarray, *, axes: tuple[int, ...]) -> np.ndarray:
    """`np.sum`, but accurate along any axis. The short cuts are only for sums that NumPy does not add pairwise."""
    if x.dtype.char in "efF" and x.ndim > 1:
        if x.dtype.char == "e":
            return np.add.reduce(x, axes, np.float64).astype(x.dtype)
        if x.size > LONGEST_RUN and _run_length(x, axes) > LONGEST_RUN:
            return _in_stages(x, axes)
    if x.size < _MANY or x.dtype.char not in "fd" or len(axes) == x.ndim or not x.flags.c_contiguous:
        return np.add.reduce(x, axes, x.dtype)
    last, columns = x.ndim - 1, x.shape[-1]
    if axes == (last,) and columns <= _FEW_COLUMNS:
        total = x[..., 0] + 0  # a sum of negative zeros is 0
        for column in range(1, columns):
            total += x[..., column]
        return total
    if axes == (last - 1,) and 1 < columns <= _SHORT <= x.shape[-2]:
        return np.ones(x.shape[-2], x.dtype) @ x
    if (axes == (last,) and columns <= UNSPLIT) or (last not in axes and columns > 1):
        return np.einsum(x, range(x.ndim), [axis for axis in range(x.ndim) if axis not in axes])
    return np.add.reduce(x, axes, x.dtype)
