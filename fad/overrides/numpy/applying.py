"""The functions that apply a user's function to parts of an array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.array.creation import filled
from fad.array.indexing import fitted
from fad.array.layout import dense_strides
from fad.array.operands import as_shape, converted, holds_tracer, one_axis, operand
from fad.array.views import as_array, viewable
from fad.core.arrays import Array, ArrayLike
from fad.core.errors import FadError
from fad.core.ir import Literal, Type
from fad.core.overrides import implements
from fad.core.staging import stage
from fad.core.tracing import as_tracer, strip_constant
from fad.core.values import as_result
from fad.overrides.numpy.arguments import ShapeLike
from fad.primitives.movement import broadcast, concatenate, permuted, reshaped


@implements(np.apply_along_axis, aliases=True)
def apply_along_axis(func1d: Callable[..., ArrayLike], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any) -> Array:
    x = viewable(arr) if holds_tracer(arr) else np.asanyarray(arr)
    axis = one_axis(axis, x.ndim)
    lines = np.moveaxis(x, axis, -1)
    outer, parts = lines.shape[:-1], []
    if 0 in outer:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    for position in np.ndindex(outer):
        part = func1d(lines[*position, ...], *args, **kwargs)
        parts.append(as_result(operand(part)) if holds_tracer(part) else np.array(part, subok=True))
    if not holds_tracer(parts):  # they need not be numbers
        supply = iter(parts)
        return np.apply_along_axis(lambda line: next(supply), axis, np.broadcast_to(0, x.shape))
    shape, dtype = parts[0].shape, parts[0].dtype
    stacked = concatenate(*[reshaped(fitted(part, shape, dtype), (1, *shape)) for part in parts], axis=0)
    axes = [*range(axis), *range(len(outer), len(outer) + len(shape)), *range(axis, len(outer))]
    result = as_array(as_tracer(permuted(reshaped(stacked, outer + shape), axes)))
    result._layout = tuple([dense_strides(outer + shape)[i] for i in axes])
    return result


@implements(np.apply_over_axes, aliases=True)
def apply_over_axes(func: Callable[..., ArrayLike], a: ArrayLike, axes: ShapeLike) -> Array:
    x = viewable(a)
    ndim = x.ndim
    for axis in as_shape(axes):
        axis = axis + ndim if axis < 0 else axis
        x = func(x, axis)
        if x.ndim != ndim and (x := np.expand_dims(x, axis)).ndim != ndim:
            raise ValueError("function is not returning an array of the correct shape")
    return x


def _is_elementwise(f: Callable[[Array], Any], dtype: np.dtype[Any]) -> bool:
    """Whether `f` is elementwise, and does the same operations for inputs of different lengths."""

    def steps(n: int) -> list[Any] | None:
        program, captured = stage(lambda x: [operand(f(x))], [Type((n,), dtype)], "np.piecewise")
        equations = program.equations
        if any(x.shape for x in captured) or not all(
            e.primitive.elementwise or e.primitive is broadcast for e in equations
        ):
            return None
        atoms = [atom for e in equations for atom in e.inputs] + list(program.outputs)
        return [e.primitive for e in equations] + [repr(a.value) for a in atoms if isinstance(a, Literal)]

    try:
        return (first := steps(2)) is not None and first == steps(3)
    except (FadError, ValueError, IndexError):  # it branches on a value, or expects another length
        return False


@implements(np.piecewise)
def piecewise(
    x: ArrayLike, condlist: ArrayLike, funclist: Sequence[Callable[..., ArrayLike] | ArrayLike], *args: Any, **kw: Any
) -> Array:
    x = viewable(x)
    masks = converted(condlist, np.bool_)
    conditions = [masks] if not masks.shape or (x.shape and masks.ndim == 1) else list(masks)
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(np.stack(conditions), 0))
    if len(funclist) != len(conditions):
        n = len(conditions)
        raise ValueError(f"with {n} condition(s), either {n} or {n + 1} functions are expected")
    result = viewable(filled(x.shape, 0, x.dtype, x))
    for mask, piece in zip(map(strip_constant, conditions), funclist, strict=True):
        if not callable(piece):
            result[mask] = piece
            continue

        def f(part: Array, piece: Callable[..., ArrayLike] = piece) -> ArrayLike:
            return piece(part, *args, **kw)

        if holds_tracer(mask) and mask.shape == x.shape and _is_elementwise(f, x.dtype):
            with np.errstate(all="ignore"):  # applied everywhere, so that the selected elements need not be counted
                result[...] = np.where(mask, fitted(f(x.flatten()), (x.size,), x.dtype).reshape(x.shape), result)
        elif (part := x[mask]).size:
            result[mask] = f(part)
    return result
