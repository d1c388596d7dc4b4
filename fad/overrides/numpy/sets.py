"""Sets of values. Of equal elements the first is kept, with its derivative. A set's size is a guard under `jit`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.array.indexing import nonzero
from fad.array.operands import one_axis, operand, promoted_arrays
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.overrides.numpy.joining import concatenate
from fad.overrides.numpy.sorting import lexsort, picked, searchsorted, sort, stable_order
from fad.primitives.gather import gather
from fad.primitives.movement import flattened, moved, reshaped


def _order_and_starts(items: Array, equal_nan: bool) -> tuple[Array, Array]:
    """The order that sorts along the first axis, and which of the sorted items differ from the one before."""
    n, width = len(items), math.prod(items.shape[1:])
    table = reshaped(items, (n, width))
    order = lexsort(table.T[::-1]) if width else np.arange(n)
    ordered = gather(table, order, axes=(0,))
    differs = ordered[1:] != ordered[:-1]
    if equal_nan and items.ndim == 1:
        differs = differs & ~np.isnan(ordered[:-1])
    return order, concatenate([np.ones(min(n, 1), bool), np.any(differs, 1)])


@implements(np.unique)
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The result is always sorted. With `sorted=False`, NumPy leaves the order unspecified, and may give another."""
    x = operand(ar)
    along = 0 if axis is None else one_axis(axis, x.ndim)
    items = flattened(x) if axis is None else moved(x, along, 0)
    order, is_start = _order_and_starts(items, equal_nan)
    (starts,) = nonzero(is_start)
    first = picked(order, starts)
    results = [moved(gather(items, first, axes=(0,)), 0, along)]
    if return_index:
        results.append(first)
    if return_inverse:
        inverse = picked(np.cumsum(is_start) - 1, stable_order(order))
        results.append(reshaped(inverse, x.shape) if axis is None else inverse)
    if return_counts:
        results.append(concatenate([starts, [len(items)]])[1:] - starts)
    return tuple(results) if len(results) > 1 else results[0]


def _named(original: Callable[..., Any], *flags: bool) -> None:
    result_type = type(original(np.empty(0)))
    implements(original)(lambda x: result_type(*unique(x, *flags, equal_nan=False)))


_named(np.unique_all, True, True, True)
_named(np.unique_inverse, False, True, False)
_named(np.unique_counts, False, False, True)
implements(np.unique_values)(lambda x: unique(x, equal_nan=False))


def _search(elements: Array, table: Array) -> tuple[Array, Array]:
    """Whether each element is in a sorted table, and if so, where."""
    if not table.size:
        return np.zeros(elements.shape, bool), np.zeros(elements.shape, np.int64)
    position = np.minimum(searchsorted(table, elements), table.size - 1)
    return gather(table, position, axes=(0,)) == elements, position


@implements(np.isin)
def isin(
    element: ArrayLike, test_elements: ArrayLike, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Array:
    elements, tests = operand(element), operand(test_elements)
    np.isin(np.zeros(1, elements.dtype), np.zeros(1, tests.dtype), kind=kind)  # for NumPy's own errors
    found: ArrayLike = _search(elements, sort(tests, None))[0]
    return ~found if invert else found


def _members(x: ArrayLike, assume_unique: bool) -> Array:
    return flattened(operand(x)) if assume_unique else unique(x)


def _without(x: Array, others: ArrayLike) -> Array:
    return picked(x, *nonzero(isin(x, others, invert=True)))


@implements(np.union1d)
def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Array:
    return unique(concatenate([ar1, ar2], None))


@implements(np.intersect1d)
def intersect1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False) -> Any:
    x, y = promoted_arrays(ar1, ar2)
    (x, in_x), y = unique(x, return_index=True), flattened(y)
    order = stable_order(y)
    found, position = _search(x, picked(y, order))
    (common,) = nonzero(found)
    if not return_indices:
        return picked(x, common)
    return picked(x, common), picked(in_x, common), picked(order, picked(position, common))


@implements(np.setdiff1d)
def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    return _without(_members(ar1, assume_unique), ar2)


@implements(np.setxor1d)
def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    x, y = _members(ar1, assume_unique), _members(ar2, assume_unique)
    return sort(concatenate([_without(x, y), _without(y, x)]))
