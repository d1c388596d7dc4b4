"""Sorting and searching.

A sort is an `argsort` and a gather. Tied elements keep their order, and each keeps its own derivative: averaging them
would give a function that ignores the order, such as `sum(sort(x) ** 2)`, a wrong second derivative.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fad.array.operands import as_shape, converted, one_axis, operand, promoted_arrays
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.overrides.numpy.arguments import ShapeLike
from fad.overrides.numpy.cumulative import along
from fad.primitives import sorting
from fad.primitives.checks import check_that
from fad.primitives.gather import INDEX, gather
from fad.primitives.movement import moved


def picked(rows: Array, positions: Array) -> Array:
    """From each row, along the last axis, the elements at that row's positions."""
    counters = [i[..., None] for i in np.indices(rows.shape[:-1], INDEX, sparse=True)]
    return gather(rows, *counters, positions, axes=tuple(range(rows.ndim)))


def stable_order(rows: Array) -> Array:
    return sorting.argsort(rows, kind="stable")


def _sort_params(kind: Any, order: Any, stable: bool | None, descending: bool | None) -> dict[str, Any]:
    """The params of the `argsort` primitive. NumPy checks the keywords, and has `descending` from 2.5 on."""
    direction: dict[str, Any] = {} if descending is None else {"descending": descending}
    np.empty(0).sort(kind=kind, order=order, stable=stable, **direction)
    return {"kind": "stable" if stable else kind or "quicksort"} | ({"descending": True} if descending else {})


def _rearranged(a: ArrayLike, axis: int | None, order_of: Callable[[Array], Array]) -> Array:
    x = operand(a)
    return along(lambda rows: picked(rows, order_of(rows)), x, axis if axis is None else one_axis(axis, x.ndim))


@implements(np.sort)
def sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Array:
    params = _sort_params(kind, order, stable, descending) | {"kind": "stable"}
    return _rearranged(a, axis, lambda rows: sorting.argsort(rows, **params))


@implements(np.argsort)
def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Array:
    params = _sort_params(kind, order, stable, descending)
    return along(lambda rows: sorting.argsort(rows, **params), operand(a), axis)


@implements(np.sort_complex)
def sort_complex(a: ArrayLike) -> Array:
    x = sort(a)
    return converted(x, np.sort_complex(np.empty(0, x.dtype)).dtype)


@implements(np.lexsort)
def lexsort(keys: ArrayLike, axis: int = -1) -> ArrayLike:
    columns = [operand(key) for key in keys]
    if any(key.shape != columns[0].shape for key in columns):
        raise ValueError("all keys need to be the same shape")
    if not columns[0].shape:
        return np.int64(0)
    axis, last = one_axis(axis, columns[0].ndim), columns[0].ndim - 1
    order = stable_order(moved(columns[0], axis, last))
    for key in columns[1:]:
        order = picked(order, stable_order(picked(moved(key, axis, last), order)))
    return moved(order, last, axis)


def _partitioner(
    primitive: Callable[..., Array], kth: ShapeLike, kind: Any, order: Any, descending: bool | None
) -> Callable[[Array], Array]:
    """NumPy checks the keywords, and has `descending` from 2.6 on."""
    direction: dict[str, Any] = {} if descending is None else {"descending": descending}
    np.zeros(1).partition(0, kind=kind, order=order)
    np.zeros(1).partition(0, **direction)
    ranks = as_shape(kth)

    def order_of(rows: Array) -> Array:
        for k in ranks:
            if rows.size and not -rows.shape[-1] <= k < rows.shape[-1]:
                raise ValueError(f"kth(={k}) out of bounds ({rows.shape[-1]})")
        return primitive(rows, kth=ranks, **direction)

    return order_of


@implements(np.partition)
def partition(
    a: ArrayLike,
    kth: ShapeLike,
    axis: int | None = -1,
    kind: Any = "introselect",
    order: Any = None,
    descending: bool | None = None,
) -> Array:
    return _rearranged(a, axis, _partitioner(sorting.partition_order, kth, kind, order, descending))


@implements(np.argpartition)
def argpartition(
    a: ArrayLike,
    kth: ShapeLike,
    axis: int | None = -1,
    kind: Any = "introselect",
    order: Any = None,
    descending: bool | None = None,
) -> Array:
    return along(_partitioner(sorting.argpartition, kth, kind, order, descending), operand(a), axis)


@implements(np.searchsorted)
def searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None) -> Array:
    table, values = promoted_arrays(a, v)
    if table.ndim != 1:
        raise ValueError(f"searchsorted needs a sorted array of one dimension, but got shape {table.shape}")
    if side not in ("left", "right"):
        raise ValueError(f"search side must be 'left' or 'right' (got {side!r})")
    if sorter is not None:
        if (sorter := operand(sorter)).shape != table.shape or sorter.dtype.kind not in "iu":
            raise ValueError("sorter must hold an integer for each element of a")
        table = picked(table, converted(sorter, INDEX))
    return sorting.searchsorted(table, values, side=side)


@implements(np.digitize)
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Array:
    x, bins = operand(x), operand(bins)
    if "c" in (x.dtype.kind, bins.dtype.kind):
        raise TypeError("x and bins may not be complex")
    if bins.ndim != 1:
        raise ValueError(f"bins must have one dimension, but has shape {bins.shape}")
    falling = np.any(bins[1:] < bins[:-1])
    check_that(~(falling & np.any(bins[1:] > bins[:-1])), "bins must be monotonically increasing or decreasing")
    position = searchsorted(np.where(falling, bins[::-1], bins), x, "left" if right else "right")
    return np.where(falling, len(bins) - position, position)[()]
