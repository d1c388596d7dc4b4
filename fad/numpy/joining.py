"""Joining, splitting, padding and rolling."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import numpy as np

from fad.core.tracing import Array
from fad.core.twins import twin
from fad.numpy.operands import as_shape, check_cast, converted, one_axis, operand, promoted_arrays, unsupported
from fad.primitives import movement
from fad.primitives.movement import reshaped
from fad.primitives.windows import embed


def flattened(x: Array) -> Array:
    return reshaped(x, (math.prod(x.shape),))


@twin(np.concatenate)
def concatenate(
    arrays: Any, axis: Any = 0, out: None = None, *, dtype: Any = None, casting: Any = "same_kind"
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


@twin(np.stack)
def stack(arrays: Any, axis: int = 0, out: None = None, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    parts = [operand(x) for x in arrays]
    shape = parts[0].shape
    if any(x.shape != shape for x in parts):
        raise ValueError("all input arrays must have the same shape")
    axis = one_axis(axis, len(shape) + 1)
    rows = [reshaped(x, (*shape[:axis], 1, *shape[axis:])) for x in parts]
    if dtype is None and casting == "same_kind":
        return movement.concatenate(*promoted_arrays(*rows), axis=axis)
    return concatenate(rows, axis, dtype=dtype, casting=casting)


@twin(np.array_split, aliases=True)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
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


@twin(np.split, aliases=True)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if not np.ndim(indices_or_sections) and np.shape(ary)[axis] % int(indices_or_sections):
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


@twin(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    x = operand(a)
    if axis is None:
        return reshaped(roll(flattened(x), shift, 0), x.shape)
    pairs = [(shift, axis)] if type(shift) is type(axis) is int else np.broadcast(as_shape(shift), as_shape(axis))
    for steps, along in pairs:
        along = one_axis(along, x.ndim)
        if steps := operator.index(steps) % max(x.shape[along], 1):
            x = movement.roll(x, shift=steps, axis=along)
    return x


@twin(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Array:
    x = operand(array)
    widths = np.broadcast_to(np.asarray(pad_width), (x.ndim, 2)).tolist()
    if any(width < 0 for pair in widths for width in pair):
        raise ValueError("index can't contain negative values")
    if mode in ("constant", "empty") and set(options) <= {"constant_values"}:
        return _pad_constant(x, widths, options.get("constant_values"))
    if mode not in ("edge", "wrap", "reflect", "symmetric") or options not in ({}, {"reflect_type": "even"}):
        raise unsupported(f"np.pad with mode={mode!r} and {options}")
    for axis, pair in enumerate(widths):  # NumPy pads the positions, and they select the values
        x = x[*[slice(None)] * axis, np.pad(np.arange(x.shape[axis]), pair, mode)]
    return x


def _pad_constant(x: Array, widths: list[list[int]], values: Any) -> Array:
    if values is None:
        index = tuple(range(before, before + n) for n, (before, _) in zip(x.shape, widths, strict=True))
        return embed(x, index=index, shape=tuple(n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)))
    values = np.broadcast_to(converted(values, x.dtype), (x.ndim, 2))
    for axis, pair in enumerate(widths):
        shapes = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in pair]
        before, after = (movement.broadcast_to(values[axis, side], shapes[side]) for side in (0, 1))
        x = movement.concatenate(before, x, after, axis=axis)
    return x
