"""Functions that give a view of their argument in another shape or order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fad.array.layout import UNKNOWN, is_contiguous, layout_of, memory_order, reshaped_strides, strides_of
from fad.array.operands import as_shape, holds_tracer, one_axis, operand, sorted_axes, unsupported
from fad.array.views import as_array, maybe_view, transpose_view, view, view_as, viewable
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.tracing import Tracer, as_tracer
from fad.overrides.numpy.arguments import Axes, ShapeLike
from fad.primitives import movement
from fad.primitives.elementwise import broadcast_shapes
from fad.primitives.movement import Shape, flattened, reshaped


def _resolved(shape: Shape, size: int) -> Shape:
    """The shape with its -1 filled in."""
    unknown = [axis for axis, n in enumerate(shape) if n < 0]
    if len(unknown) > 1:
        raise ValueError("can only specify one unknown dimension")
    known = math.prod(n for n in shape if n >= 0)
    if (not known or size % known) if unknown else known != size:
        raise ValueError(f"cannot reshape array of size {size} into shape {shape}")
    return tuple([size // known if n < 0 else n for n in shape])


def _in_fortran_order(x: Tracer, order: str | None) -> bool:
    order = (order or "C").upper()
    if order not in ("C", "F", "A"):
        raise ValueError(f"order {order!r} is not permitted for reshaping")
    if order != "A" or len(x.shape) < 2:
        return order == "F"
    strides = _known(strides_of(x))
    return is_contiguous(x.shape[::-1], strides[::-1]) and not is_contiguous(x.shape, strides)


def _known(layout: Any) -> Any:
    if layout is None or layout is UNKNOWN:
        raise unsupported("an order that depends on this array's memory layout", "Ask for order 'C' or 'F'")
    return layout


@implements(np.reshape, aliases=True)
def reshape(
    a: ArrayLike,
    shape: ShapeLike | None = None,
    order: str = "C",
    *,
    newshape: ShapeLike | None = None,
    copy: bool | None = None,
) -> Array:
    x = viewable(a)
    shape = _resolved(as_shape(newshape if shape is None else shape), math.prod(x.shape))
    if _in_fortran_order(x, order):
        return transpose(reshape(transpose(x), shape[::-1], copy=copy))
    if not copy:
        if layout_of(x) is None or [n for n in x.shape if n != 1] == [n for n in shape if n != 1]:
            return view_as(x, shape)
        if strides_of(x) is UNKNOWN:
            return maybe_view(x, reshaped(x, shape))
        if reshaped_strides(x.shape, strides_of(x), shape) is not None:
            return view_as(x, shape)
        if copy is not None:
            raise ValueError("Unable to avoid creating a copy while reshaping.")
    return as_array(as_tracer(reshaped(x, shape), x._owner))


@implements(np.ravel, aliases=True)
def ravel(a: ArrayLike, order: str = "C") -> Array:
    x = viewable(a)
    if order in ("K", "k"):
        axes = _known(memory_order(x))
        x = transpose(x, [axis for axis in range(len(x.shape)) if axis not in axes] + axes)
    elif _in_fortran_order(x, order):
        x = transpose(x)
    flat, strides = (math.prod(x.shape),), strides_of(x)
    if strides is UNKNOWN:
        return maybe_view(x, reshaped(x, flat))
    return reshape(x, flat, copy=not is_contiguous(x.shape, strides))  # unlike reshape's, its result has no gaps


@implements(np.transpose, aliases=True)
def transpose(a: ArrayLike, axes: ShapeLike | None = None) -> Array:
    x = viewable(a)
    ndim = len(x.shape)
    if axes is not None and len(as_shape(axes)) != ndim:
        raise ValueError("axes don't match array")
    order = tuple(range(ndim))[::-1] if axes is None else normalize_axis_tuple(as_shape(axes), ndim)
    return transpose_view(x, order)


@implements(np.swapaxes, aliases=True)
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    axes = list(range(np.ndim(a)))
    i, j = one_axis(axis1, len(axes)), one_axis(axis2, len(axes))
    axes[i], axes[j] = j, i
    return transpose(a, axes)


@implements(np.moveaxis, aliases=True)
def moveaxis(a: ArrayLike, source: ShapeLike, destination: ShapeLike) -> Array:
    # Axis i of this empty array has length i, so the shape of NumPy's result is the permutation.
    return transpose(a, np.moveaxis(np.empty(range(np.ndim(a)), bool), source, destination).shape)


@implements(np.rollaxis, aliases=True)
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    return transpose(a, np.rollaxis(np.empty(range(np.ndim(a)), bool), axis, start).shape)


@implements(np.matrix_transpose, np.linalg.matrix_transpose, aliases=True)
def matrix_transpose(x: ArrayLike) -> Array:
    return swapaxes(with_ndim(x, 2), -1, -2)


def with_ndim(a: ArrayLike, least: int) -> Tracer:
    """`a` as a tracer that can be viewed, checked to have at least `least` dimensions."""
    x = viewable(a)
    if len(x.shape) < least:
        raise ValueError(f"the array must be at least {least}-dimensional, but it is {len(x.shape)}-dimensional")
    return x


def with_axis(a: ArrayLike, axis: int | None) -> tuple[Array, int]:
    """The operand and its axis. With `axis=None` it is flattened, and a scalar has one axis."""
    x = operand(a)
    if axis is None or not x.shape:
        x = flattened(x)
    return x, one_axis(0 if axis is None else axis, len(x.shape))


def raised_shape(shape: Shape, ndim: int) -> Shape:
    """The shape that `atleast_1d`, `atleast_2d` or `atleast_3d` gives."""
    if ndim == 3 and 0 < len(shape) < 3:
        shape = (*shape, 1)
    return (1,) * (ndim - len(shape)) + shape


def _at_least(ndim: int, original: Any) -> None:
    def raised(a: ArrayLike) -> Array:
        if not holds_tracer(a):
            return original(a)
        x = viewable(a)
        return x if len(x.shape) >= ndim else view_as(x, raised_shape(x.shape, ndim))

    implements(original, aliases=True)(lambda *arys: raised(*arys) if len(arys) == 1 else tuple(map(raised, arys)))


for _ndim, _original in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), 1):
    _at_least(_ndim, _original)


@implements(np.squeeze, aliases=True)
def squeeze(a: ArrayLike, axis: Axes = None) -> Array:
    shape = np.shape(a)
    axes = [i for i, n in enumerate(shape) if n == 1] if axis is None else sorted_axes(axis, len(shape))
    if any(shape[i] != 1 for i in axes):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return view_as(a, tuple([n for i, n in enumerate(shape) if i not in axes])) if axes else operand(a)


@implements(np.expand_dims, aliases=True)
def expand_dims(a: ArrayLike, axis: ShapeLike) -> Array:
    shape, new = list(np.shape(a)), as_shape(axis)
    for i in sorted_axes(new, len(shape) + len(new)):
        shape.insert(i, 1)
    return view_as(a, tuple(shape))


@implements(np.broadcast_to, aliases=True)
def broadcast_to(array: ArrayLike, shape: ShapeLike, subok: bool = False) -> Array:
    x, shape = viewable(array), as_shape(shape)
    if broadcast_shapes(x.shape, shape) != shape:
        raise ValueError(f"an array of shape {x.shape} cannot be broadcast to shape {shape}")
    old = x.shape

    def strides(parent: Shape) -> Shape:
        return (0,) * (len(shape) - len(old)) + tuple([s if n > 1 else 0 for s, n in zip(parent, old, strict=True)])

    return view(x, lambda x: movement.broadcast_to(x, shape), strides=strides)


@implements(np.broadcast_arrays, aliases=True)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    arrays = [viewable(x) if holds_tracer(x) else np.asarray(x) for x in args]
    shape = broadcast_shapes(*[x.shape for x in arrays])
    padded = [x if len(x.shape) == len(shape) else x[(None,) * (len(shape) - len(x.shape))] for x in arrays]
    return tuple([x if x.shape == shape else np.broadcast_to(x, shape) for x in padded])


@implements(np.flip, aliases=True)
def flip(m: ArrayLike, axis: Axes = None) -> Array:
    x = viewable(m)
    axes = sorted_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


implements(np.flipud, aliases=True)(lambda m: flip(with_ndim(m, 1), 0))
implements(np.fliplr, aliases=True)(lambda m: flip(with_ndim(m, 2), 1))


@implements(np.rot90, aliases=True)
def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    if len(axes) != 2:
        raise ValueError("len(axes) must be 2.")
    first, second = normalize_axis_tuple(as_shape(axes), np.ndim(m))
    quarters = int(k % 4)
    flipped = flip(m, [(), (second,), (first, second), (first,)][quarters])
    return swapaxes(flipped, first, second) if quarters % 2 else flipped
