"""`np.lib.stride_tricks`: views in which one element may appear many times."""

from __future__ import annotations

import numpy as np
from numpy.lib import stride_tricks

from fad.array.indexing import cut, taken
from fad.array.operands import as_shape, one_axis, unsupported
from fad.array.views import flat_view, view, viewable
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.overrides.numpy.arguments import Axes, ShapeLike
from fad.overrides.numpy.creation import same_shape
from fad.primitives.movement import Shape, flattened, moved

_SHORT_WINDOW = 8  # windows up to this length are a stack of slices, which compiles to index arithmetic


def _windows(x: Array, axis: int, length: int) -> Array:
    count = x.shape[axis] - length + 1
    if 0 < length <= _SHORT_WINDOW:
        return np.stack([cut(x, axis, slice(start, start + count)) for start in range(length)], -1)
    return moved(taken(x, np.arange(count)[:, None] + np.arange(length), axis), axis + 1, len(x.shape))


@implements(stride_tricks.sliding_window_view, aliases=True)
def sliding_window_view(
    x: ArrayLike, window_shape: ShapeLike, axis: Axes = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    if writeable:
        raise unsupported("a writable sliding window, whose elements overlap,", "Write to the array itself")
    lengths = as_shape(window_shape)
    stride_tricks.sliding_window_view(same_shape(x), lengths, axis)  # NumPy checks the arguments
    x = viewable(x)
    axes: Shape = tuple(range(x.ndim)) if axis is None else tuple([one_axis(i, x.ndim) for i in as_shape(axis)])

    def read(x: Array) -> Array:
        for along, length in zip(axes, lengths, strict=True):
            x = _windows(x, along, length)
        return x

    return view(x, read, strides=lambda steps: (*steps, *[steps[i] for i in axes]))


def _offsets(shape: Shape, strides: Shape) -> np.ndarray:
    """How many bytes each element lies from the first."""
    terms = [i * stride for i, stride in zip(np.indices(shape, sparse=True), strides, strict=True)]
    return sum(terms, np.zeros((), np.int64))


def _positions(x: Array, offsets: np.ndarray) -> np.ndarray:
    """Which element of `x`, counted in C order, lies at each offset."""
    own = _offsets(x.shape, x.strides).ravel()
    if not np.isin(offsets, own).all():
        raise unsupported("as_strided beyond the array's own elements", "Take the strides from the array's .strides")
    order = np.argsort(own)
    return order[np.searchsorted(own, offsets, sorter=order)]


@implements(stride_tricks.as_strided, aliases=True)
def as_strided(
    x: ArrayLike,
    shape: ShapeLike | None = None,
    strides: ShapeLike | None = None,
    subok: bool = False,
    writeable: bool = True,
    *,
    check_bounds: bool | None = None,
) -> Array:
    """The view is read-only if its elements overlap. One that reaches beyond `x` is refused, even unchecked."""
    x = viewable(x)
    shape = x.shape if shape is None else as_shape(shape)
    if strides is None:  # NumPy then keeps the array's own only if they are not those of C order
        strides = np.empty(shape, x.dtype).strides if x.flags.c_contiguous else x.strides
    strides = as_shape(strides)
    if len(strides) != len(shape):
        raise ValueError("mismatch in length of strides and shape")
    offsets = _offsets(shape, strides)
    if check_bounds and x._view is None and x.size and np.any((offsets < 0) | (offsets > x.nbytes - x.itemsize)):
        raise ValueError("Given shape and strides would access memory out of bounds.")
    positions, steps = _positions(x, offsets), tuple([stride // x.itemsize for stride in strides])

    def write(parent: Array, new: Array) -> None:
        flat_view(parent)[positions] = new

    writeable = writeable and np.bincount(positions.ravel()).max(initial=0) <= 1
    return view(x, lambda x: taken(flattened(x), positions, 0), write if writeable else None, lambda _: steps)
