"""Primitives that only move elements, and `sum`, which is the transpose of `broadcast`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Type
from fad.core.primitive import Flags
from fad.primitives.rows import summed
from fad.primitives.rules import Linear, unary_linear

Shape = tuple[int, ...]


def shifted(axes: Sequence[int]) -> tuple[int, ...]:
    """The same axes after a batch axis has been inserted before them."""
    return tuple(axis + 1 for axis in axes)


def reshaped(x: Array, shape: Shape) -> Array:
    return x if x.shape == shape else reshape(x, shape=shape)


def flattened(x: Array) -> Array:
    return reshaped(x, (math.prod(x.shape),))


def broadcast_to(x: Array, shape: Shape) -> Array:
    return x if x.shape == shape else broadcast(x, shape=shape)


def permuted(x: Array, axes: Sequence[int]) -> Array:
    return x if list(axes) == sorted(axes) else transpose(x, axes=tuple(axes))


def moved(x: Array, source: int, destination: int) -> Array:
    axes = [axis for axis in range(len(x.shape)) if axis != source]
    axes.insert(destination, source)
    return permuted(x, axes)


def with_batch_axis(x: Array, size: int, mapped: bool) -> Array:
    """`x` with a leading batch axis, which is made by broadcasting unless `x` is `mapped`."""
    return x if mapped else broadcast(x, shape=(size, *x.shape))


def padded_batch(x: Array, ndim: int) -> Array:
    """A batch of arrays, each given leading axes of length 1 until it has `ndim`, as broadcasting would."""
    return reshaped(x, (x.shape[0], *[1] * (ndim + 1 - len(x.shape)), *x.shape[1:]))


def kept_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    """The shape of a reduction with `keepdims`."""
    return tuple([1 if axis in axes else n for axis, n in enumerate(shape)])


def unbroadcast(g: Array, shape: Shape) -> Array:
    """Sum `g` over the axes along which an array of `shape` was stretched."""
    if g.shape == shape:
        return g
    extra = len(g.shape) - len(shape)
    axes = tuple([axis for axis, n in enumerate(g.shape) if axis < extra or n != shape[axis - extra]])
    return reshaped(sum_(g, axes=axes), shape)


def reduced_type(x: Type, *, axes: Sequence[int]) -> Type:
    return Type(tuple([n for axis, n in enumerate(x.shape) if axis not in axes]), x.dtype)


def _reshape(x: Array, *, shape: Shape) -> Array:
    return x.reshape(shape) if shape else x.reshape(())[()]


reshape: Linear = unary_linear(
    "reshape",
    _reshape,
    lambda x, shape: Type(shape, x.dtype),
    lambda size, x, shape: reshape(x, shape=(size, *shape)),
    lambda g, x, shape: reshape(g, shape=x.shape),
)

transpose: Linear = unary_linear(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda x, axes: Type(tuple([x.shape[axis] for axis in axes]), x.dtype),
    lambda size, x, axes: transpose(x, axes=(0, *shifted(axes))),
    lambda g, x, axes: transpose(g, axes=tuple(sorted(range(len(axes)), key=axes.__getitem__))),
)


def _broadcast(x: ArrayLike, *, shape: Shape) -> Array:
    if not x.shape:  # the start of every gradient of a sum; several times faster than np.broadcast_to
        return np.ndarray(shape, x.dtype, x.tobytes(), 0, (0,) * len(shape))
    return np.broadcast_to(x, shape)


broadcast: Linear = unary_linear(
    "broadcast",
    _broadcast,
    lambda x, shape: Type(shape, x.dtype),
    lambda size, x, shape: broadcast_to(padded_batch(x, len(shape)), (size, *shape)),
    lambda g, x, shape: unbroadcast(g, x.shape),
)

sum_: Linear = unary_linear(
    "sum",
    summed,
    reduced_type,
    lambda size, x, axes: sum_(x, axes=shifted(axes)),
    lambda g, x, axes: broadcast_to(reshaped(g, kept_shape(x.shape, axes)) if g.shape else g, x.shape),
)


def _roll(x: Array, *, shift: int, axis: int) -> Array:
    before = (slice(None),) * axis
    return np.concatenate([x[*before, -shift:], x[*before, :-shift]], axis)


roll: Linear = unary_linear(
    "roll",
    _roll,
    lambda x, shift, axis: x,
    lambda size, x, shift, axis: roll(x, shift=shift, axis=axis + 1),
    lambda g, x, shift, axis: roll(g, shift=x.shape[axis] - shift, axis=axis),
)


def _concatenated_type(*xs: Type, axis: int) -> Type:
    first = xs[0].shape
    return Type((*first[:axis], sum(x.shape[axis] for x in xs), *first[axis + 1 :]), xs[0].dtype)


def _concatenate_batch(size: int, mapped: Flags, *xs: Array, axis: int) -> Array:
    return concatenate(*[with_batch_axis(x, size, m) for x, m in zip(xs, mapped, strict=True)], axis=axis + 1)


def _concatenate_transpose(g: Array, needs_grad: Flags, *xs: Type, axis: int) -> list[Array | None]:
    edges = itertools.pairwise(itertools.accumulate((x.shape[axis] for x in xs), initial=0))
    before = (slice(None),) * axis
    return [g[*before, start:stop] if want else None for want, (start, stop) in zip(needs_grad, edges, strict=True)]


concatenate: Linear = Linear(
    "concatenate",
    lambda *xs, axis: np.concatenate(xs, axis),
    _concatenated_type,
    _concatenate_batch,
    _concatenate_transpose,
)
