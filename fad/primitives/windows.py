"""Reading and writing a window: a part of an array that is selected by integers and slices known when tracing.

An `index` has an entry for each axis of the large array: a position, which drops the axis, or a `range` of positions.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.primitive import Flags
from fad.primitives.movement import Shape, with_batch_axis
from fad.primitives.rules import Deferred, Linear, unary_linear, zeros
from fad.primitives.writes import Erased, Sparse, Write

Window = tuple[int | range, ...]

# A view would prevent in-place writes to its base, so a window this many times smaller than the base is copied.
_COPY_RATIO = 8


def window_shape(index: Window) -> Shape:
    return tuple([len(entry) for entry in index if isinstance(entry, range)])


def as_slice(positions: range) -> slice:
    if not positions:
        return slice(0, 0)
    return slice(positions.start, positions.stop if positions.stop >= 0 else None, positions.step)


@functools.lru_cache(maxsize=4096)
def basic_index(index: Window) -> tuple[int | slice, ...]:
    return tuple([as_slice(entry) if isinstance(entry, range) else entry for entry in index])


def _slice(x: Array, *, index: Window) -> Array:
    window = x[basic_index(index)]
    return window.copy() if window.ndim and window.size * _COPY_RATIO <= x.size else window


slice_: Linear = unary_linear(
    "slice",
    _slice,
    lambda x, index: Type(window_shape(index), x.dtype),
    lambda size, x, index: slice_(x, index=(range(size), *index)),
    lambda g, x, index: Sparse(add_slice, (g,), {"index": index}, lambda: embed(g, index=index, shape=x.shape)),
)


def _embed(v: Array, *, index: Window, shape: Shape) -> Array:
    out = np.zeros(shape, v.dtype)
    out[basic_index(index)] = v
    return out if shape else out[()]


embed: Linear = unary_linear(
    "embed",
    _embed,
    lambda v, index, shape: Type(shape, v.dtype),
    lambda size, v, index, shape: embed(v, index=(range(size), *index), shape=(size, *shape)),
    lambda g, v, index, shape: slice_(g, index=index),
)


def _set(buffer: np.ndarray, v: Array, *, index: Window) -> None:
    buffer[basic_index(index)] = v


def _add(buffer: np.ndarray, v: Array, *, index: Window) -> None:
    buffer[basic_index(index)] += v


def _batch_write(size: int, mapped: Flags, *args: Array, index: Window) -> tuple[list[Array], dict[str, Any]]:
    operands = [with_batch_axis(x, size, m) for x, m in zip(args, mapped, strict=True)]
    return operands, {"index": (range(size), *index)}


def _set_transpose(
    g: Array, needs_grad: Flags, buffer: Type, v: Type, *, index: Window
) -> Sequence[Array | Deferred | None]:
    return (
        Erased(g, set_slice, (zeros(v),), {"index": index}) if needs_grad[0] else None,
        slice_(g, index=index) if needs_grad[1] else None,
    )


def _add_transpose(
    g: Array, needs_grad: Flags, buffer: Type, v: Type, *, index: Window
) -> Sequence[Array | Deferred | None]:
    return g, slice_(g, index=index) if needs_grad[1] else None


set_slice: Write = Write("set_slice", _set, _batch_write, _set_transpose)
add_slice: Write = Write("add_slice", _add, _batch_write, _add_transpose)


def with_length(x: Array, n: int, axis: int) -> Array:
    """`x` cut short, or padded with zeros, at the end of an axis."""
    if n == x.shape[axis]:
        return x
    shape = (*x.shape[:axis], n, *x.shape[axis + 1 :])
    if n < x.shape[axis]:
        return slice_(x, index=tuple(map(range, shape)))
    return embed(x, index=tuple(map(range, x.shape)), shape=shape)
