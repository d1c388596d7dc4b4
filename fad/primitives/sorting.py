"""Finding the order of elements along the last axis. The results are positions, so none has a derivative."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.primitive import Flags, Primitive, Rule
from fad.primitives.gather import INDEX
from fad.primitives.movement import Shape, moved, with_batch_axis

_LONG = 500  # from this length on, it pays to try NumPy's vectorised sort before its slower stable one


def _permutation(name: str, impl: Rule) -> Primitive:
    primitive: Primitive = Primitive(
        name,
        lambda x, **params: impl(x, **params).astype(INDEX, copy=False),
        lambda x, **params: Type(x.shape, INDEX),
        lambda size, mapped, x, **params: primitive(x, **params),
    )
    return primitive


def _argsort(
    x: np.ndarray, *, kind: Literal["quicksort", "mergesort", "heapsort", "stable"], descending: bool = False
) -> np.ndarray:
    if descending:
        options: dict[str, Any] = {"descending": True}  # NumPy takes it from 2.5 on, and never together with `kind`
        return x.argsort(stable=kind == "stable", **options)
    if kind == "stable" and x.dtype.kind == "f" and x.shape[-1] >= _LONG:
        order = x.argsort()
        ordered = np.take_along_axis(x, order, -1)
        if np.all(ordered[..., :-1] < ordered[..., 1:]):  # without ties there is only one order
            return order
    return x.argsort(kind=kind)


def _partition_order(x: np.ndarray, *, kth: Shape, **direction: Any) -> np.ndarray:
    """Where `np.partition` takes each element from. `np.argpartition` may arrange the two sides in another way."""
    order, partitioned = np.empty(x.shape, INDEX), np.partition(x, kth, **direction)
    np.put_along_axis(order, _argsort(partitioned, kind="stable"), _argsort(x, kind="stable"), -1)
    return order


argsort = _permutation("argsort", _argsort)
argpartition = _permutation("argpartition", lambda x, kth, **direction: x.argpartition(kth, **direction))
partition_order = _permutation("partition_order", _partition_order)


def _searchsorted(table: np.ndarray, values: np.ndarray, *, side: Literal["left", "right"]) -> np.ndarray:
    if table.ndim == 1:
        return table.searchsorted(values, side).astype(INDEX, copy=False)
    if not values.size:
        return np.zeros(values.shape, INDEX)
    # Merge each row with its values by a stable sort, and count the row's entries that come before each value.
    flat, n = values.reshape(*table.shape[:-1], -1), table.shape[-1]
    order = np.concatenate((flat, table) if side == "left" else (table, flat), -1).argsort(kind="stable")
    before = np.empty(order.shape, INDEX)
    np.put_along_axis(before, order, np.cumsum(order >= flat.shape[-1] if side == "left" else order < n, -1), -1)
    return (before[..., : flat.shape[-1]] if side == "left" else before[..., n:]).reshape(values.shape)


def _searchsorted_batch(size: int, mapped: Flags, table: Array, values: Array, *, side: str) -> Array:
    if mapped[0]:
        return searchsorted(table, with_batch_axis(values, size, mapped[1]), side=side)
    stacked = len(table.shape) - 1
    return moved(searchsorted(table, moved(values, 0, stacked), side=side), stacked, 0)


searchsorted: Primitive = Primitive(
    "searchsorted", _searchsorted, lambda table, values, side: Type(values.shape, INDEX), _searchsorted_batch
)
"""`searchsorted(table, values, side=)`, of one dtype. A stack of tables shares its leading axes with the values."""


def _estimated_bins_batch(size: int, mapped: Flags, *args: Array, estimator: str) -> Array:
    members = [[x[i] if is_mapped else x for x, is_mapped in zip(args, mapped)] for i in range(size)]
    return np.array([], INDEX) if not size else np.stack([estimated_bins(*xs, estimator=estimator) for xs in members])


estimated_bins: Primitive = Primitive(
    "estimated_bins",
    lambda x, low, high, estimator: INDEX.type(len(np.histogram_bin_edges(x, estimator, (low, high))) - 1),
    lambda x, low, high, estimator: Type((), INDEX),
    _estimated_bins_batch,
)
"""How many bins one of NumPy's estimators, such as "auto", chooses. It becomes a length, so it cannot be mapped."""
