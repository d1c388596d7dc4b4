"""The memory order that NumPy would have given a traced array. It decides whether `reshape` is a view or a copy.

A tracer that is not a view has a `_layout`: `None` for C order, its strides in elements, or `UNKNOWN`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Final

import numpy as np

from fad.core.arrays import Array
from fad.core.tracing import Tracer
from fad.primitives.movement import Shape

UNKNOWN: Final = "unknown"
Strides = Any  # a tuple of ints, or UNKNOWN

_REUSED_BYTES = 256 * 1024  # from this size an operator may overwrite a temporary operand, and so keep its order

REORDERING: Final = frozenset(
    {np.argwhere, np.cross, np.delete, np.histogram2d, np.histogramdd, np.nanpercentile, np.nanquantile}
    | {np.linalg.cross, np.linalg.qr, np.linalg.svd, np.unwrap}
)
"""The functions that may not give C order even though their arguments have it."""
ORDERING: Final = frozenset({np.dot, np.inner, np.tensordot})
"""The functions that give C order whatever their arguments have, unless one of those is a scalar."""


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """The strides of an array with no gaps, whose axes lie in memory in `order`, slowest first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def strides_of(x: Any) -> Strides:
    """The strides of an array or a tracer, in elements; `UNKNOWN` if they are not known."""
    if type(x) is not Tracer:
        return tuple([stride // x.itemsize for stride in x.strides])
    return x._view.strides if x._view is not None else x._layout or dense_strides(x.shape)


def layout_of(x: Any) -> Strides | None:
    """The layout for a tracer that replaces the argument `x`."""
    if type(x) is Tracer:
        return None if x._view is None and x._layout is None else strides_of(x)
    return None if not isinstance(x, np.ndarray) or x.flags.c_contiguous else strides_of(x)


def is_contiguous(shape: Shape, strides: Shape) -> bool:
    return 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, dense_strides(shape), strict=True))


def _extended(shape: Shape) -> list[int]:
    return [axis for axis, n in enumerate(shape) if n > 1]


def memory_order(x: Array) -> list[int] | None:
    """The axes of `x` that are longer than 1 and not broadcast, slowest first; `None` if the order is unknown."""
    axes = _extended(x.shape)
    strides = strides_of(x) if len(axes) > 1 else (1,) * len(x.shape)
    if strides is UNKNOWN:
        return None
    return sorted((axis for axis in axes if strides[axis]), key=lambda axis: -abs(strides[axis]))


def _unusual_orders(operands: Iterable[Any], elementwise: bool) -> bool:
    for x in operands:
        kind = type(x)
        if kind is float or (kind is Tracer and x._view is None and x._layout is None):
            continue
        if isinstance(x, list | tuple):
            if _unusual_orders(x, elementwise):
                return True
        elif isinstance(x, np.ndarray) and len(x.shape) > 1 and layout_of(x) is not None:
            order = memory_order(x)
            # Ufuncs ignore a broadcast axis, but copies and concatenations treat it as the fastest.
            if order is None or order != (sorted(order) if elementwise else _extended(x.shape)):
                return True
    return False


def inherit_order(result: Any, operands: Sequence[Any], *, elementwise: bool = False, reordered: bool = False) -> None:
    """Give a new traced array the layout that NumPy's order="K" would, or `UNKNOWN` if that is hard to predict."""
    if not reordered and not _unusual_orders(operands, elementwise):
        return
    result._layout = UNKNOWN
    if elementwise and not any(isinstance(x, list | tuple) for x in operands):
        arrays = tuple([(x.shape, strides_of(x)) for x in operands if isinstance(x, np.ndarray) and x.shape])
        if all(strides is not UNKNOWN for _, strides in arrays):
            result._layout = _ufunc_layout(result.shape, arrays, result.dtype.itemsize)


def inherit_stacking(result: Any, operands: Sequence[Any]) -> None:
    """Mark the layout of a batched matrix product unknown if an operand's batch axes are not in C order.

    NumPy keeps the batch axes in the memory order that the operands have.
    """
    for x in operands:
        if isinstance(x, np.ndarray) and len(x.shape) > 2 and layout_of(x) is not None:
            order = memory_order(x)
            stacking = [axis for axis in order or () if axis < len(x.shape) - 2]
            if order is None or stacking != sorted(stacking):
                result._layout = UNKNOWN


@functools.lru_cache(maxsize=1024)
def _ufunc_layout(shape: Shape, arrays: tuple[tuple[Shape, Shape], ...], itemsize: int) -> Strides | None:
    """The layout of a ufunc's result, found by running `np.nditer` on tiny operands with the same stride order."""
    if 0 in shape:
        return None
    probes = []
    for lengths, strides in arrays:
        ranks = [sorted({0, *map(abs, strides)}).index(abs(stride)) for stride in strides]
        probes.append(np.ndarray([min(n, 2) for n in lengths], bool, bytes(sum(ranks) + 1), 0, ranks))
    small = np.nditer([*probes, None]).operands[-1]
    order = [axis for axis in _slowest_first(small.strides) if shape[axis] > 1]
    if math.prod(shape) * itemsize >= _REUSED_BYTES:
        for lengths, strides in arrays:
            if lengths == shape and order != [axis for axis in _slowest_first(strides) if shape[axis] > 1]:
                return UNKNOWN
    return dense_strides(shape, order + [axis for axis, n in enumerate(shape) if n == 1])


def set_order(result: Any, order: str | None, like: Array) -> Array:
    """Give the new array `result` the layout that an `order=` argument asks for. "A" and "K" follow `like`."""
    order = (order or "K").upper()
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if len(result.shape) < 2:
        return result
    layout = _copy_layout(result.shape, order, like)
    if type(result) is Tracer:
        result._layout = layout
    elif layout is not None:
        return laid_out(result, layout)
    return result


def laid_out(x: np.ndarray, layout: Strides | None) -> np.ndarray:
    """A copy that owns its memory, with its axes in the order of a layout."""
    if layout is None or layout is UNKNOWN:
        return x.copy()
    steps = dense_strides(x.shape, _slowest_first(layout))
    copy = np.ndarray(x.shape, x.dtype, strides=[step * x.itemsize for step in steps]) if x.size else x.copy()
    copy[...] = x
    return copy


def _slowest_first(strides: Shape) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def _copy_layout(shape: Shape, order: str, like: Array) -> Strides | None:
    if order in "AK":
        if layout_of(like) is None or (order == "K" and len(like.shape) != len(shape)):
            return None
        if (strides := strides_of(like)) is UNKNOWN:
            return UNKNOWN
        if is_contiguous(like.shape, strides):
            return None
        if is_contiguous(like.shape[::-1], strides[::-1]):
            order = "F"
        elif order == "K":
            return dense_strides(shape, _slowest_first(strides))
    return dense_strides(shape[::-1])[::-1] if order == "F" else None


def reshaped_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """The strides of a reshaped view, or `None` if the elements cannot be reached without a copy."""
    if math.prod(shape) <= 1:
        return dense_strides(new_shape)
    runs: list[list[int]] = []  # [length, stride] of each run of axes that is evenly spaced in memory
    for n, stride in zip(shape, strides, strict=True):
        if n > 1 and runs and runs[-1][1] == n * stride:
            runs[-1] = [runs[-1][0] * n, stride]
        elif n > 1:
            runs.append([n, stride])
    result = []
    for n in new_shape:  # each new axis must be cut from a single run
        if n > 1 and runs[0][0] == 1:
            del runs[0]
        if runs[0][0] % n:
            return None
        runs[0][0] //= n
        result.append(runs[0][0] * runs[0][1])
    return tuple(result)
