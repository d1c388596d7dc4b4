"""Sums, products, means, extremes and logical reductions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fad.array.operands import converted, operand, sorted_axes
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.primitive import Primitive
from fad.core.sites import switches_for_caller
from fad.overrides.numpy.arguments import Axes
from fad.overrides.numpy.shapes import with_axis
from fad.primitives import reductions
from fad.primitives.elementwise import where as select
from fad.primitives.movement import broadcast_to, kept_shape, reshaped, sum_


def _reduced(
    primitive: Primitive, x: Array, axis: Axes, keepdims: bool, where: ArrayLike = True, neutral: ArrayLike = 0
) -> Array:
    """A reduction with NumPy's keywords. The elements outside `where` are replaced by `neutral`."""
    if not x.shape and axis in (0, -1):  # NumPy lets a scalar be reduced along an axis that it lacks
        axis = None
    axes = sorted_axes(axis, len(x.shape))
    if where is not True:
        x = select(np.broadcast_to(converted(where, np.bool_), x.shape), x, converted(neutral, x.dtype))
    result = primitive(x, axes=axes) if axes else x
    return reshaped(result, kept_shape(x.shape, axes)) if keepdims else result


def accumulator(x: Array, dtype: DTypeLike | None) -> Array:
    """`x` in the dtype that `sum` and `prod` work in: small integers and booleans are widened."""
    if dtype is None and x.dtype.kind in "biu":
        dtype = np.uint64 if x.dtype.kind == "u" else np.int64
    return x if dtype is None else converted(x, dtype)


@implements(np.sum)
def sum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> Array:
    x = accumulator(operand(a), dtype)
    total = _reduced(reductions.any_ if x.dtype.kind == "b" else sum_, x, axis, keepdims, where)
    return total if initial is None else total + converted(initial, x.dtype)


@implements(np.prod)
def prod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> Array:
    x = accumulator(operand(a), dtype)
    product = _reduced(reductions.all_ if x.dtype.kind == "b" else reductions.prod, x, axis, keepdims, where, 1)
    return product if initial is None else product * converted(initial, x.dtype)


def count(x: Array, axis: Axes, keepdims: bool, where: ArrayLike, dtype: DTypeLike) -> ArrayLike:
    """How many elements are reduced into each result."""
    if where is True:
        return math.prod(x.shape[i] for i in sorted_axes(axis, len(x.shape)))
    return converted(np.sum(broadcast_to(converted(where, np.bool_), x.shape), axis, keepdims=keepdims), dtype)


def present(x: Array, where: ArrayLike) -> ArrayLike:
    """A reduction's `where`, without the places where `x` is NaN."""
    if x.dtype.kind not in "fc":
        return where
    return ~np.isnan(x) if where is True else ~np.isnan(x) & broadcast_to(converted(where, np.bool_), x.shape)


@implements(np.mean)
def mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Array:
    x = operand(a)
    final = np.dtype(dtype or (x.dtype if x.dtype.kind in "fc" else np.float64))
    working = np.dtype(np.float32) if final == np.float16 and dtype is None else final
    total = sum(x, axis, working, keepdims=keepdims, where=where)
    return converted(total / count(x, axis, keepdims, where, working), final)


def loser(pairwise: np.ufunc, dtype: np.dtype[Any]) -> ArrayLike:
    """The identity of `np.maximum` or `np.minimum` for a dtype: its lowest or highest value."""
    lowest = pairwise is np.maximum
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min if lowest else np.iinfo(dtype).max)
    far = -np.inf if lowest else np.inf
    return dtype.type(not lowest if dtype.kind == "b" else complex(far, far) if dtype.kind == "c" else far)


def _extreme(primitive: Primitive, pairwise: np.ufunc) -> Callable[..., Array]:
    def extreme(
        a: ArrayLike,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike = True,
    ) -> Array:
        x = operand(a)
        empty = 0 in x.shape and count(x, axis, keepdims, True, int) == 0
        if initial is None:
            if empty or where is not True:
                raise ValueError(f"reduction operation {pairwise.__name__} has no identity; give it an `initial`")
            return _reduced(primitive, x, axis, keepdims)
        initial = converted(initial, x.dtype)
        if empty:
            return broadcast_to(initial, _reduced(sum_, x, axis, keepdims).shape)
        return pairwise(_reduced(primitive, x, axis, keepdims, where, loser(pairwise, x.dtype)), initial)

    return extreme


max = implements(np.max, np.amax)(_extreme(reductions.max_, np.maximum))
min = implements(np.min, np.amin)(_extreme(reductions.min_, np.minimum))


@implements(getattr(np, "minmax", None))
def minmax(
    a: ArrayLike, axis: Axes = None, out: None = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> tuple[Array, Array]:
    low, high = initial if type(initial) is tuple else (initial, initial)
    return min(a, axis, None, keepdims, low, where), max(a, axis, None, keepdims, high, where)


@implements(np.ptp)
def ptp(a: ArrayLike, axis: Axes = None, out: None = None, keepdims: bool = False) -> Array:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


def _logical(primitive: Primitive, neutral: bool) -> Callable[..., Array]:
    @switches_for_caller()
    def logical(
        a: ArrayLike, axis: Axes = None, out: None = None, keepdims: bool = False, *, where: ArrayLike = True
    ) -> Array:
        return _reduced(primitive, converted(a, np.bool_), axis, keepdims, where, neutral)

    return logical


implements(np.any)(_logical(reductions.any_, False))
implements(np.all)(_logical(reductions.all_, True))


def _position(primitive: Primitive) -> Callable[..., Array]:
    def position(a: ArrayLike, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> Array:
        x = operand(a)
        line, along = with_axis(x, axis)
        if not line.shape[along]:
            raise ValueError(f"attempt to get {primitive.name} of an empty sequence")
        result = primitive(line, axis=along)
        return reshaped(result, kept_shape(x.shape, sorted_axes(axis, x.ndim))) if keepdims else result

    return position


argmax = implements(np.argmax)(_position(reductions.argmax))
argmin = implements(np.argmin)(_position(reductions.argmin))
