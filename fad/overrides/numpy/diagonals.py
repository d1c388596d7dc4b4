"""Diagonals and triangles."""

from __future__ import annotations

import operator

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fad.array.creation import new_array
from fad.array.indexing import cut
from fad.array.operands import operand
from fad.array.views import view
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.overrides.numpy.creation import same_shape
from fad.overrides.numpy.shapes import with_ndim
from fad.primitives.linalg.stacks import masked
from fad.primitives.movement import flattened, permuted, reshaped
from fad.primitives.windows import embed


def _diagonal_range(rows: int, columns: int, offset: int) -> range:
    """Where a diagonal lies in the flattened matrix."""
    row, column = max(-offset, 0), max(offset, 0)
    start, length = row * columns + column, min(rows - row, columns - column)
    return range(start, start + (length - 1) * (columns + 1) + 1, columns + 1) if length > 0 else range(0)


@implements(np.diagonal, aliases=True)
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    x = with_ndim(a, 2)
    pair = normalize_axis_tuple((axis1, axis2), x.ndim)
    others = [axis for axis in range(x.ndim) if axis not in pair]
    *stack, rows, columns = (x.shape[axis] for axis in (*others, *pair))
    places = _diagonal_range(rows, columns, operator.index(offset))

    def read(x: Array) -> Array:
        flat = reshaped(permuted(x, [*others, *pair]), (*stack, rows * columns))
        return cut(flat, len(stack), slice(places.start, places.stop, places.step))

    return view(x, read, strides=lambda steps: (*[steps[axis] for axis in others], steps[pair[0]] + steps[pair[1]]))


implements(np.linalg.diagonal, aliases=True)(lambda x, /, *, offset=0: diagonal(x, offset, -2, -1))


@implements(np.diagflat)
def diagflat(v: ArrayLike, k: int = 0) -> Array:
    x, k = flattened(operand(v)), operator.index(k)
    n = x.size + abs(k)
    return reshaped(embed(x, index=(_diagonal_range(n, n, k),), shape=(n * n,)), (n, n))


@implements(np.diag, aliases=True)
def diag(v: ArrayLike, k: int = 0) -> Array:
    x = operand(v)
    if x.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    return diagonal(x, k) if x.ndim == 2 else new_array(diagflat(x, k), x, "C")


def _height(x: Array) -> np.ndarray:
    """How far above the main diagonal each place of the last two axes is. A vector is repeated as rows."""
    if not x.shape:
        raise ValueError("a triangle cannot be taken of a scalar")
    rows, columns = (x.shape[-1], *x.shape)[-2:]
    return np.arange(columns) - np.arange(rows)[:, None]


@implements(np.tril)
def tril(m: ArrayLike, k: int = 0) -> Array:
    x = operand(m)
    return masked(_height(x) <= k, x)


@implements(np.triu)
def triu(m: ArrayLike, k: int = 0) -> Array:
    x = operand(m)
    return masked(_height(x) >= k, x)


implements(np.diag_indices_from)(lambda arr: np.diag_indices_from(same_shape(arr)))
implements(np.tril_indices_from)(lambda arr, k=0: np.tril_indices_from(same_shape(arr), k))
implements(np.triu_indices_from)(lambda arr, k=0: np.triu_indices_from(same_shape(arr), k))
