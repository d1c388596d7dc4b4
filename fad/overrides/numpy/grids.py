"""Evenly spaced samples, coordinate grids, and conversions between flat positions and coordinates."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fad.array.creation import new_array
from fad.array.layout import UNKNOWN, dense_strides
from fad.array.operands import as_shape, check_device, converted, one_axis, operand, result_type, weak_type
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.tracing import Tracer
from fad.core.values import as_result
from fad.overrides.numpy.arguments import ShapeLike
from fad.overrides.numpy.selection import as_positions, in_range
from fad.primitives.checks import check_that
from fad.primitives.elementwise import broadcast_shapes, where
from fad.primitives.movement import Shape, broadcast_to, moved


def _counter(num: int, ndim: int, dtype: DTypeLike = int) -> np.ndarray:
    return np.arange(num, dtype=dtype).reshape(num, *[1] * ndim)


def _samples(y: Array, axis: int, dtype: DTypeLike | None) -> Array:
    """The result as a new array of `dtype`, with the samples moved from the first axis of `y` to `axis`."""
    result = new_array(moved(converted(y, y.dtype if dtype is None else dtype), 0, one_axis(axis, y.ndim)), y, "C")
    if type(result) is Tracer and y.ndim > 1:
        result._layout = UNKNOWN
    return result


@implements(np.linspace, aliases=True)
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: str | None = None,
) -> Any:
    check_device(device)
    if (num := operator.index(num)) < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    ends = [x if weak_type(x) else operand(x) for x in (start, stop)]
    working = result_type(*ends, 1.0)
    start, stop = (converted(x, working) for x in ends)
    intervals, span = num - 1 if endpoint else num, stop - start
    step = span / intervals if intervals > 0 else span
    y = _counter(num, span.ndim, working) * step + start
    if endpoint and num > 1:
        y = where(_counter(num, span.ndim) == num - 1, stop, y)
    y = _samples(np.floor(y) if dtype is not None and np.dtype(dtype).kind in "iu" else y, axis, dtype)
    return (y, as_result(step) if intervals > 0 else np.nan) if retstep else y


@implements(np.logspace, aliases=True)
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    if weak_type(base) not in (int, float):
        base, start, stop = operand(base), operand(start), operand(stop)
        start = broadcast_to(start, broadcast_shapes(start.shape, base.shape))
    return _samples(np.power(base, linspace(start, stop, num, endpoint)), axis, dtype)


@implements(np.geomspace, aliases=True)
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    start, stop = operand(start), operand(stop)
    check_that((start != 0) & (stop != 0), "Geometric sequence cannot include zero")
    working = np.result_type(start.dtype, stop.dtype, np.dtype(dtype), 1.0)
    start, stop = converted(start, working), converted(stop, working)
    sign = np.sign(start)
    y = sign * 10.0 ** linspace(np.log10(start / sign), np.log10(stop / sign), num, endpoint)
    number = _counter(len(y), y.ndim - 1)
    if endpoint:  # the ends are exact
        y = where(number == len(y) - 1, stop, y)
    return _samples(where(number == 0, start, y), axis, dtype)


def _along(x: ArrayLike, axis: int, ndim: int) -> Array:
    return np.reshape(operand(x), [-1 if i == axis else 1 for i in range(ndim)])


@implements(np.meshgrid, aliases=True)
def meshgrid(*xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = tuple([_along(x, axis, len(xi)) for x, axis in zip(xi, axes, strict=True)])
    if not sparse:
        grids = tuple(np.broadcast_arrays(*grids))
    return tuple([grid.copy() for grid in grids]) if copy else grids


@implements(np.ix_, aliases=True)
def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    arrays = [operand(x) if np.size(operand(x)) else np.empty(0, np.intp) for x in args]
    if any(len(x.shape) != 1 for x in arrays):
        raise ValueError("Cross index must be 1 dimensional")
    return tuple([_along(np.nonzero(x)[0] if x.dtype.kind == "b" else x, i, len(args)) for i, x in enumerate(arrays)])


def _strides(shape: Shape, order: str) -> Shape:
    if order not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    return dense_strides(shape, range(len(shape))[:: 1 if order == "C" else -1])


@implements(np.unravel_index)
def unravel_index(indices: ArrayLike, shape: ShapeLike, order: str = "C") -> tuple[Array, ...]:
    shape = as_shape(shape)
    flat = in_range(as_positions(indices), math.prod(shape))
    return tuple([flat // stride % n for stride, n in zip(_strides(shape, order), shape, strict=True)])


@implements(np.ravel_multi_index)
def ravel_multi_index(
    multi_index: ArrayLike, dims: ShapeLike, mode: str | Sequence[str] = "raise", order: str = "C"
) -> ArrayLike:
    shape = as_shape(dims)
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    if len(multi_index) != len(shape) or len(modes) != len(shape):
        raise ValueError(f"parameters multi_index and mode must be sequences of length {len(shape)}")
    axes = zip(multi_index, shape, modes, _strides(shape, order), strict=True)
    return sum(in_range(as_positions(i), n, how) * stride for i, n, how, stride in axes)
