"""Reading and writing at positions that are held in integer arrays.

There is one int64 array for each of the sorted `axes`. They broadcast to one shape, and the window (the elements
read or written) has that shape followed by the remaining axes. Negative positions count from the end; those out of
range raise `IndexError`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.primitive import Flags, Primitive
from fad.primitives.elementwise import broadcast_shapes, where
from fad.primitives.movement import Shape, moved, padded_batch, reduced_type, reshaped, shifted, with_batch_axis
from fad.primitives.rules import Deferred, Linear, zeros
from fad.primitives.summation import is_too_long, widened
from fad.primitives.writes import Erased, Sparse, Write

INDEX = np.dtype(np.int64)


def index_shape(indices: Sequence[Array | Type]) -> Shape:
    try:
        return broadcast_shapes(*[i.shape for i in indices])
    except ValueError as error:
        raise IndexError(f"shape mismatch: indexing arrays: {error}") from None


def _gathered_type(x: Type, *indices: Type, axes: Shape) -> Type:
    return Type(index_shape(indices) + reduced_type(x, axes=axes).shape, x.dtype)


def _axes_first(x: np.ndarray, axes: Shape) -> np.ndarray:
    return x if axes[-1] == len(axes) - 1 else np.moveaxis(x, axes, range(len(axes)))


def _gather(x: np.ndarray, *indices: np.ndarray, axes: Shape) -> Array:
    if axes == (0,) and x.size and x.flags.c_contiguous:
        return x.take(indices[0], 0)
    window = _axes_first(x, axes)[indices]
    return window.copy() if window.base is not None and not indices[0].shape else window


def _batched_indices(size: int, mapped: Flags, indices: Sequence[Array]) -> list[Array]:
    """The indices with the batch as their first axis, preceded by a new index `arange(size)` for that axis."""
    ndim = max(len(i.shape) - m for i, m in zip(indices, mapped, strict=True))
    counter = np.arange(size, dtype=INDEX).reshape(size, *[1] * ndim)
    return [counter, *[padded_batch(i, ndim) if m else i for i, m in zip(indices, mapped, strict=True)]]


def _gather_batch(size: int, mapped: Flags, x: Array, *indices: Array, axes: Shape) -> Array:
    if not any(mapped[1:]):
        return moved(gather(x, *indices, axes=shifted(axes)), len(index_shape(indices)), 0)
    counter, *rest = _batched_indices(size, mapped[1:], indices)
    return gather(x, counter, *rest, axes=(0, *shifted(axes))) if mapped[0] else gather(x, *rest, axes=axes)


def _gather_transpose(
    g: Array, needs_grad: Flags, x: Type, *indices: Array, axes: Shape
) -> Sequence[Array | Deferred | None]:
    sparse = Sparse(scatter_add, (g, *indices), {"axes": axes}, lambda: scatter_add(zeros(x), g, *indices, axes=axes))
    return sparse, *[None] * len(indices)


gather: Linear = Linear("gather", _gather, _gathered_type, _gather_batch, _gather_transpose, linear=slice(1))


def _flat_positions(indices: Sequence[np.ndarray], sizes: Sequence[int]) -> np.ndarray:
    for index, n in zip(indices, sizes, strict=True):
        for end in (index.min(), index.max()) if index.size else ():
            if not -n <= end < n:
                raise IndexError(f"index {end} is out of bounds for an axis with size {n}")
    return np.ravel_multi_index(tuple(indices), tuple(sizes), mode="wrap")


def _set(buffer: np.ndarray, v: np.ndarray, *indices: np.ndarray, axes: Shape) -> None:
    # NumPy picks its order of writing from the strides; with all in C order, the last write is the last in C order.
    ordered = tuple([np.ascontiguousarray(i) if i.shape else i for i in indices])
    _axes_first(buffer, axes)[ordered] = np.ascontiguousarray(v) if v.shape else v


def _add_widely(target: np.ndarray, v: np.ndarray, indices: Sequence[np.ndarray]) -> bool:
    """Add in double precision if some position takes too many terms for the dtype. Returns whether it did."""
    sizes = target.shape[: len(indices)]
    rows = _flat_positions(indices, sizes).ravel()
    if math.prod(sizes) <= 4 * rows.size:  # counting is quicker than sorting
        distinct, places = np.arange(math.prod(sizes)), rows
    else:
        distinct, places = np.unique(rows, return_inverse=True)
    if not is_too_long(int(np.bincount(places).max()), v.dtype):
        return False
    at = np.unravel_index(distinct, sizes)
    totals = widened(target[at])
    _add(totals, widened(v).reshape(rows.size, *totals.shape[1:]), places, axes=(0,))
    target[at] = totals
    return True


def _add(buffer: np.ndarray, v: np.ndarray, *indices: np.ndarray, axes: Shape) -> None:
    target = _axes_first(buffer, axes)
    if not any(i.shape for i in indices):
        target[indices] += v
    elif is_too_long(math.prod(index_shape(indices)), v.dtype) and _add_widely(target, v, indices):
        return
    elif v.size > 500 and target.ndim > 1 and target.flags.c_contiguous:
        # np.add.at has a fast loop for one flat index only.
        rows = _flat_positions(indices, target.shape[: len(axes)]).ravel()
        matrix, v = target.reshape(-1, v.size // rows.size), v.reshape(rows.size, -1)
        if v.dtype.char in "fd" and v.shape[1] % 2 == 0 and v.flags.c_contiguous:  # add two columns at a time
            matrix, v = matrix.view(v.dtype.char.upper()), v.view(v.dtype.char.upper())  # as complex numbers
        if matrix.shape[1] <= 4:
            for column, terms in zip(matrix.T, v.T):
                np.add.at(column, rows, terms)
        elif v.size >= matrix.size:
            np.add.at(matrix.reshape(-1), np.arange(matrix.size).reshape(matrix.shape).take(rows, 0).ravel(), v.ravel())
        else:
            np.add.at(matrix.reshape(-1), (rows[:, None] * v.shape[1] + np.arange(v.shape[1])).ravel(), v.ravel())
    else:
        np.add.at(target, indices, v)


def _write_batch(
    size: int, mapped: Flags, buffer: Array, v: Array, *indices: Array, axes: Shape
) -> tuple[list[Array], dict[str, Any]]:
    buffer, v = with_batch_axis(buffer, size, mapped[0]), with_batch_axis(v, size, mapped[1])
    if not any(mapped[2:]):
        return [buffer, moved(v, 0, len(index_shape(indices))), *indices], {"axes": shifted(axes)}
    return [buffer, v, *_batched_indices(size, mapped[2:], indices)], {"axes": (0, *shifted(axes))}


def _last_writes(*indices: np.ndarray, sizes: Shape) -> Array:
    last = np.zeros(index_shape(indices), bool)
    if last.size:
        backwards = _flat_positions(indices, sizes).ravel()[::-1]
        last.reshape(-1)[last.size - 1 - np.unique(backwards, return_index=True)[1]] = True
    return last[()]


last_writes: Primitive = Primitive(
    "last_writes",
    _last_writes,
    lambda *indices, sizes: Type(index_shape(indices), np.dtype(bool)),
    lambda size, mapped, *indices, sizes: last_writes(*_batched_indices(size, mapped, indices), sizes=(size, *sizes)),
)
"""A mask of the positions that do not occur again later, and so of the writes of a `scatter` that survive."""


def _set_transpose(
    g: Array, needs_grad: Flags, buffer: Type, v: Type, *indices: Array, axes: Shape
) -> Sequence[Array | Deferred | None]:
    written = gather(g, *indices, axes=axes) if needs_grad[1] else None
    shape = index_shape(indices)
    if written is not None and math.prod(shape) > 1:
        # A one-element index, such as a loop counter, does not affect which positions repeat. With zero in its place,
        # the mask may be a constant.
        arrays = [zeros(i) if math.prod(i.shape) == 1 else i for i in indices]
        last = last_writes(*arrays, sizes=tuple([g.shape[axis] for axis in axes]))
        written = where(reshaped(last, shape + (1,) * (len(v.shape) - len(shape))), written, g.dtype.type(0))
    erased = Erased(g, scatter, (zeros(v), *indices), {"axes": axes}) if needs_grad[0] else None
    return erased, written, *[None] * len(indices)


def _add_transpose(
    g: Array, needs_grad: Flags, buffer: Type, v: Type, *indices: Array, axes: Shape
) -> Sequence[Array | Deferred | None]:
    return g, gather(g, *indices, axes=axes) if needs_grad[1] else None, *[None] * len(indices)


scatter: Write = Write("scatter", _set, _write_batch, _set_transpose)
scatter_add: Write = Write("scatter_add", _add, _write_batch, _add_transpose)


def _true_positions(mask: np.ndarray, *, count: int) -> np.ndarray:
    # A stable sort puts the true ones first in each row of a batch.
    positions = np.flatnonzero(mask) if mask.ndim == 1 else np.argsort(~mask, stable=True)
    return positions[..., :count].astype(INDEX, copy=False)


true_positions: Primitive = Primitive(
    "true_positions",
    _true_positions,
    lambda mask, count: Type((*mask.shape[:-1], count), INDEX),
    lambda size, mapped, mask, count: true_positions(mask, count=count),
)
"""Where a mask is true along its last axis. A guard has checked that exactly `count` elements are true."""
