"""Taking, choosing, deleting, inserting and repeating elements."""

from __future__ import annotations

import traceback
from typing import Any

import numpy as np

from fad.array.indexing import cycled, nonzero, taken
from fad.array.operands import as_shape, converted, holds_tracer, operand, promoted, sorted_axes
from fad.array.views import viewable
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.sites import switches_for_caller
from fad.core.tracing import Tracer, concrete, strip_constant
from fad.overrides.numpy.arguments import Axes, ShapeLike
from fad.overrides.numpy.pointwise import python_scalar
from fad.overrides.numpy.shapes import with_axis
from fad.primitives.checks import check_that
from fad.primitives.elementwise import broadcast_shapes, where
from fad.primitives.gather import INDEX, gather
from fad.primitives.movement import Shape, broadcast_to, concatenate, flattened, reshaped


def as_positions(indices: ArrayLike) -> Array:
    """Indices as an int64 array, which is plain unless their values are traced."""
    x = strip_constant(operand(indices))
    if x.dtype.kind not in "biu" and (x.size or isinstance(indices, np.ndarray)):
        raise TypeError(f"indices must be integers, but have dtype {x.dtype}")
    return converted(x, INDEX)


def by_mode(positions: Array, n: int, mode: str) -> Array:
    """Positions on an axis of length `n`, wrapped or clipped if `mode` says so."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    if mode == "raise" or not n:
        return positions
    return positions % n if mode == "wrap" else np.clip(positions, 0, n - 1)


def in_range(positions: Array, n: int, mode: str = "raise") -> Array:
    """As `by_mode`, for the functions that do not count negative positions from the end."""
    if mode == "raise":
        check_that((positions >= 0) & (positions < n), f"invalid entry among the indices, which must be in range({n})")
    return by_mode(positions, n, mode)


@implements(np.take)
def take(a: ArrayLike, indices: ArrayLike, axis: int | None = None, out: None = None, mode: str = "raise") -> Array:
    x, axis = with_axis(a, axis)
    return taken(x, by_mode(as_positions(indices), x.shape[axis], mode), axis)


def key_along_axis(shape: Shape, indices: ArrayLike, axis: int) -> tuple[Array, ...]:
    """The key that has `indices` for one axis, and counts through each of the others."""
    positions = strip_constant(operand(indices))
    if positions.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if len(positions.shape) != len(shape):
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    counters = np.indices(shape, INDEX, sparse=True)
    return (*counters[:axis], converted(positions, INDEX), *counters[axis + 1 :])


@implements(np.take_along_axis)
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Array:
    x, axis = with_axis(arr, axis)
    return gather(x, *key_along_axis(x.shape, indices, axis), axes=tuple(range(len(x.shape))))


@implements(np.choose)
def choose(a: ArrayLike, choices: ArrayLike, out: None = None, mode: str = "raise") -> Array:
    options, positions = promoted(*choices), as_positions(a)
    shape = broadcast_shapes(positions.shape, *[x.shape for x in options])
    stacked = concatenate(*[broadcast_to(x, (1, *shape)) for x in options], axis=0)
    positions = broadcast_to(in_range(positions, len(options), mode), (1, *shape))
    return reshaped(take_along_axis(stacked, positions, 0), shape)


@implements(np.select)
def select(condlist: ArrayLike, choicelist: ArrayLike, default: ArrayLike = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("list of cases must be same length as list of conditions, and not empty")
    *choices, result = promoted(*choicelist, default)
    for number in reversed(range(len(choices))):
        if (condition := operand(condlist[number])).dtype.kind != "b":
            raise TypeError(f"invalid entry {number} in condlist: should be boolean ndarray")
        result = where(condition, choices[number], result)
    return result


@implements(np.flatnonzero)
@switches_for_caller()
def flatnonzero(a: ArrayLike) -> Array:
    return nonzero(flattened(operand(a)))[0]


@implements(np.argwhere)
def argwhere(a: ArrayLike) -> Array:
    x = operand(a)
    return np.stack(nonzero(x), 1) if x.shape else np.empty((int(bool(x)), 0), INDEX)


_COUNT_IS_PYTHON_INT = type(np.count_nonzero(0)) is int  # before NumPy 2.3


@implements(np.count_nonzero, aliases=True)  # which keeps a Python int from becoming a NumPy scalar
@switches_for_caller()
def count_nonzero(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> ArrayLike:
    count = np.sum(converted(a, np.bool_), axis, INDEX, keepdims=keepdims)
    return python_scalar(count) if _COUNT_IS_PYTHON_INT and axis is None and not keepdims else count


@implements(np.compress)
def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: None = None) -> Array:
    if len(operand(condition).shape) != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, flatnonzero(condition), axis)


@implements(np.extract)
def extract(condition: ArrayLike, arr: ArrayLike) -> Array:
    return take(arr, flatnonzero(condition))


def _is_making_a_poly1d() -> bool:
    return any(frame.f_code is np.poly1d.__init__.__code__ for frame, _ in traceback.walk_stack(None))


@implements(np.trim_zeros, aliases=True)
@switches_for_caller()
def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Axes = None) -> Array:
    x, trim = viewable(filt), trim.lower()
    if trim not in ("fb", "bf", "f", "b"):
        raise ValueError(f"unexpected character(s) in `trim`: {trim!r}")
    if holds_tracer(strip_constant(x)) and _is_making_a_poly1d():  # a coefficient that is 0 still has a derivative
        return x
    key = [slice(None)] * x.ndim
    for i in sorted_axes(axis, x.ndim):
        used = np.any(x != 0, tuple([j for j in range(x.ndim) if j != i]))
        if not np.any(used):
            key[i] = slice(0)
        else:
            start = int(np.argmax(used)) if "f" in trim else 0
            key[i] = slice(start, x.shape[i] - int(np.argmax(used[::-1])) if "b" in trim else None)
    return x[tuple(key)]


def _known(obj: Any) -> Any:
    """Positions, a mask or a slice as a plain value that NumPy can take. Under `jit` a traced one adds a guard."""
    return concrete(operand(obj)) if holds_tracer(obj) else obj


def _one_traced_position(obj: Any, n: int, spare: int = 0) -> Array | None:
    """`obj` counted from the start, if it is one traced integer. The result's shape does not depend on its value."""
    if type(obj) is not Tracer or type(i := strip_constant(obj)) is not Tracer or i.shape or i.dtype.kind not in "iu":
        return None
    i = converted(i, INDEX)
    check_that((i >= -n) & (i < n + spare), f"an index is out of bounds for an axis with size {n}", IndexError)
    return np.where(i < 0, i + n, i)


@implements(np.delete)
def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Array:
    x, axis = with_axis(arr, axis)
    if (position := _one_traced_position(obj, x.shape[axis])) is None:
        return taken(x, np.delete(np.arange(x.shape[axis]), _known(obj)), axis)
    kept = np.arange(x.shape[axis] - 1)
    return taken(x, kept + (kept >= position), axis)


@implements(np.insert)
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Array:
    x, axis = with_axis(arr, axis)
    new = converted(values, x.dtype)
    position = _one_traced_position(obj, x.shape[axis], spare=1)
    # Let NumPy insert the elements' flat positions, and then gather the values at those.
    numbers = np.arange(x.size).reshape(x.shape), x.size + np.arange(new.size).reshape(new.shape)
    sources = np.insert(numbers[0], _known(obj) if position is None else 0, numbers[1], axis)
    result = taken(concatenate(flattened(x), flattened(new), axis=0), sources, 0)
    if position is None:
        return result
    i, count = np.arange(result.shape[axis]), result.shape[axis] - x.shape[axis]
    return taken(result, np.where(i < position, i + count, np.where(i < position + count, i - position, i)), axis)


def _stretched(x: Array, spread: list[int], copies: list[int], shape: list[int]) -> Array:
    return reshaped(broadcast_to(reshaped(x, tuple(spread)), tuple(copies)), tuple(shape))


@implements(np.repeat)
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Array:
    x, axis = with_axis(a, axis)
    counts = concrete(as_positions(repeats))
    before, n, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if counts.shape or counts < 0:
        return taken(x, np.repeat(np.arange(n), counts), axis)
    copies = int(counts)
    return _stretched(x, [*before, n, 1, *after], [*before, n, copies, *after], [*before, n * copies, *after])


@implements(np.tile)
def tile(A: ArrayLike, reps: ShapeLike) -> Array:
    x, counts = operand(A), as_shape(reps)
    if min(counts, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, (1,) * (len(counts) - x.ndim) + x.shape, strict=True))
    spread = [length for _, n in pairs for length in (1, n)]
    return _stretched(x, spread, [length for pair in pairs for length in pair], [count * n for count, n in pairs])


@implements(np.resize)
def resize(a: ArrayLike, new_shape: ShapeLike) -> Array:
    x, shape = operand(a), as_shape(new_shape)
    if min(shape, default=0) < 0:
        raise ValueError("all elements of `new_shape` must be non-negative")
    return cycled(x if x.size else x.dtype.type(0), shape)


implements(np.nonzero)(nonzero)
