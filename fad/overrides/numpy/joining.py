"""Joining, splitting and rolling."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fad.array.indexing import taken
from fad.array.operands import as_shape, check_cast, converted, one_axis, operand, promoted_arrays
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.tracing import Tracer, strip_constant
from fad.overrides.numpy.arguments import Axes, Casting
from fad.overrides.numpy.shapes import raised_shape, with_ndim
from fad.primitives import movement
from fad.primitives.movement import flattened, reshaped


@implements(np.concatenate)
def concatenate(
    arrays: Iterable[ArrayLike],
    axis: int | None = 0,
    out: None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Array:
    parts = [operand(x) for x in arrays]
    if not parts:
        raise ValueError("need at least one array to concatenate")
    dtype = np.result_type(*{x.dtype for x in parts}) if dtype is None else dtype
    for source in {x.dtype for x in parts}:
        check_cast(source, dtype, casting)
    if axis is None:
        parts, axis = [flattened(x) for x in parts], 0
    first = parts[0].shape
    if not first:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = one_axis(axis, len(first))
    for x in parts:
        if len(x.shape) != len(first) or x.shape[:axis] + x.shape[axis + 1 :] != first[:axis] + first[axis + 1 :]:
            raise ValueError(f"arrays of shapes {first} and {x.shape} cannot be concatenated along axis {axis}")
    return movement.concatenate(*[converted(x, dtype) for x in parts], axis=axis)


@implements(np.stack)
def stack(
    arrays: Iterable[ArrayLike],
    axis: int = 0,
    out: None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Array:
    parts = [operand(x) for x in arrays]
    shape = parts[0].shape
    if any(x.shape != shape for x in parts):
        raise ValueError("all input arrays must have the same shape")
    axis = one_axis(axis, len(shape) + 1)
    rows = [reshaped(x, (*shape[:axis], 1, *shape[axis:])) for x in parts]
    if dtype is None and casting == "same_kind":
        return movement.concatenate(*promoted_arrays(*rows), axis=axis)
    return concatenate(rows, axis, dtype=dtype, casting=casting)


def _raised(arrays: ArrayLike, ndim: int) -> list[Array]:
    return [reshaped(x, raised_shape(x.shape, ndim)) for x in map(operand, arrays)]


@implements(np.vstack)
def vstack(tup: ArrayLike, *, dtype: DTypeLike | None = None, casting: Casting = "same_kind") -> Array:
    return concatenate(_raised(tup, 2), 0, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: ArrayLike, *, dtype: DTypeLike | None = None, casting: Casting = "same_kind") -> Array:
    parts = _raised(tup, 1)
    return concatenate(parts, 0 if parts and len(parts[0].shape) == 1 else 1, dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: ArrayLike) -> Array:
    return concatenate(_raised(tup, 3), 2)


@implements(np.column_stack)
def column_stack(tup: ArrayLike) -> Array:
    return concatenate([x if len(x.shape) > 1 else reshaped(x, (x.size, 1)) for x in map(operand, tup)], 1)


@implements(np.append)
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


@implements(np.block)
def block(arrays: ArrayLike) -> Array:
    leaves = list(_blocks(arrays, 0))
    depths = {depth for depth, _ in leaves}
    if len(depths) > 1:
        raise ValueError("List depths are mismatched: every block must be inside as many lists")
    depth = depths.pop()
    ndim = max(depth, *[len(x.shape) for _, x in leaves])
    blocks = (reshaped(x, (1,) * (ndim - len(x.shape)) + x.shape) for _, x in leaves)

    def joined(nest: Any, axis: int) -> Array:
        return concatenate([joined(part, axis + 1) for part in nest], axis) if axis else next(blocks)

    return joined(arrays, -depth)


def _blocks(nest: Any, depth: int) -> Iterator[tuple[int, Array]]:
    """Each block, and how many lists it is inside."""
    if isinstance(nest, tuple):
        raise TypeError("np.block cannot arrange a tuple. Use lists to arrange blocks, and arrays for the blocks")
    if not isinstance(nest, list):
        yield depth, operand(nest)
        return
    if not nest:
        raise ValueError("a list of blocks cannot be empty")
    for part in nest:
        yield from _blocks(part, depth + 1)


@implements(np.array_split, aliases=True)
def array_split(ary: ArrayLike, indices_or_sections: ArrayLike, axis: int = 0) -> list[Array]:
    x = operand(ary)
    axis = one_axis(axis, x.ndim)
    if np.ndim(indices_or_sections):
        cuts = [0, *as_shape(indices_or_sections), None]
    else:
        if (sections := int(indices_or_sections)) <= 0:
            raise ValueError("number sections must be larger than 0.")
        each, spare = divmod(x.shape[axis], sections)
        cuts = [i * each + min(i, spare) for i in range(sections + 1)]
    return [x[*[slice(None)] * axis, start:stop] for start, stop in itertools.pairwise(cuts)]


@implements(np.split, aliases=True)
def split(ary: ArrayLike, indices_or_sections: ArrayLike, axis: int = 0) -> list[Array]:
    if not np.ndim(indices_or_sections) and np.shape(ary)[axis] % int(indices_or_sections):
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


def _split_along(axis: int, least: int) -> Callable[..., list[Array]]:
    def split_along(ary: ArrayLike, indices_or_sections: ArrayLike) -> list[Array]:
        x = with_ndim(ary, least)
        return split(x, indices_or_sections, min(axis, x.ndim - 1))

    return split_along


implements(np.vsplit, aliases=True)(_split_along(0, least=2))
implements(np.hsplit, aliases=True)(_split_along(1, least=1))
implements(np.dsplit, aliases=True)(_split_along(2, least=3))


@implements(getattr(np, "unstack", None), aliases=True)
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(np.moveaxis(with_ndim(x, 1), axis, 0))


@implements(np.roll)
def roll(a: ArrayLike, shift: ArrayLike, axis: Axes = None) -> Array:
    x = operand(a)
    if axis is None:
        return reshaped(roll(flattened(x), shift, 0), x.shape)
    for steps, along in [(shift, axis)] if type(shift) is type(axis) is int else _shifts(shift, axis):
        along = one_axis(along, x.ndim)
        n = max(x.shape[along], 1)
        if type(steps) is Tracer:
            x = taken(x, (np.arange(x.shape[along]) - converted(steps, np.int64)) % n, along)
        elif steps := int(steps) % n:
            x = movement.roll(x, shift=steps, axis=along)
    return x


def _shifts(shift: ArrayLike, axis: Axes) -> list[tuple[ArrayLike, int]]:
    shifts = operand(shift)
    if len(shifts.shape) > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    # Plain shifts among traced ones stay plain.
    each = list(shift) if shifts.shape else [shifts]
    return [(strip_constant(each[i]), along) for i, along in np.broadcast(range(len(each)), as_shape(axis))]
