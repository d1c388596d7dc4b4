"""The functions that write to their first argument, and the ufunc methods `at` and `outer`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from fad.array.dispatch import store
from fad.array.indexing import cycled, fitted, scatter_into, select, taken
from fad.array.operands import check_cast, converted, one_axis, operand, result_type, weak_type
from fad.array.ufuncs import OUTER_KEEPS_SCALARS
from fad.array.views import assign, flat_view, viewable
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.tracing import Tracer, snapshot, strip_constant
from fad.overrides.numpy.arguments import Casting
from fad.overrides.numpy.selection import as_positions, by_mode, key_along_axis
from fad.primitives.checks import check_that
from fad.primitives.cumulative import EXTREMES
from fad.primitives.elementwise import stop_gradient
from fad.primitives.elementwise import where as choose
from fad.primitives.gather import scatter_add
from fad.primitives.movement import concatenate, flattened, reshaped

_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_ASSOCIATIVE = (np.add, np.multiply, np.logaddexp, np.logaddexp2, *EXTREMES, *_BITWISE)


@contextlib.contextmanager
def _destination(a: ArrayLike) -> Iterator[Tracer]:
    """The array to write to, as a tracer. A plain array gets the result afterwards, unless that drops a derivative."""
    if not isinstance(a, np.ndarray):
        raise TypeError(f"the array to write to must be numpy.ndarray, not {a.__class__.__name__}")
    x = viewable(a)
    yield x
    if x is not a:
        store(a, x)


@implements(np.copyto, aliases=True)
def copyto(dst: ArrayLike, src: ArrayLike, casting: Casting = "same_kind", where: ArrayLike = True) -> None:
    with _destination(dst) as x:
        check_cast(result_type(x, src) if weak_type(src) else operand(src).dtype, x.dtype, casting)
        new = fitted(src, x.shape, x.dtype)
        assign(x, new if where is True else choose(fitted(where, x.shape, np.bool_), new, x))


@implements(np.put, aliases=True)
def put(a: ArrayLike, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    with _destination(a) as x:
        x.flat[by_mode(flattened(as_positions(ind)), x.size, mode)] = v


def _flat_mask(mask: ArrayLike, x: Array) -> Array:
    mask = flattened(converted(mask, np.bool_))
    if mask.size != x.size:
        raise ValueError("mask and data must be the same size")
    return mask


@implements(np.putmask, aliases=True)
def putmask(a: ArrayLike, /, mask: ArrayLike, values: ArrayLike) -> None:
    with _destination(a) as x:
        if isinstance(values, np.ndarray):
            check_cast(values.dtype, x.dtype, "safe")
        mask, values = reshaped(_flat_mask(mask, x), x.shape), converted(values, x.dtype)
        if values.size:
            assign(x, choose(mask, cycled(values, x.shape), x))


@implements(np.place, aliases=True)
def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike) -> None:
    with _destination(arr) as x:
        mask, values = _flat_mask(mask, x), flattened(converted(vals, x.dtype))
        if values.size:
            new = taken(values, (np.cumsum(mask) - 1) % values.size, 0)
            assign(x, reshaped(choose(mask, new, flattened(x)), x.shape))
        else:
            check_that(~mask, "Cannot insert from an empty array!")


@implements(np.fill_diagonal, aliases=True)
def fill_diagonal(a: ArrayLike, val: ArrayLike, wrap: bool = False) -> None:
    with _destination(a) as x:
        if x.ndim < 2:
            raise ValueError("array must be at least 2-d")
        if x.ndim > 2 and len(set(x.shape)) > 1:
            raise ValueError("All dimensions of input must be of equal length")
        n = x.shape[1]
        x.flat[: None if wrap else n**x.ndim : sum(n**power for power in range(x.ndim))] = val


@implements(np.put_along_axis, aliases=True)
def put_along_axis(arr: ArrayLike, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    with _destination(arr) as x:
        x, axis = (flat_view(x), 0) if axis is None else (x, one_axis(axis, x.ndim))
        x[key_along_axis(x.shape, indices, axis)] = values


@implements(np.ufunc.at, aliases=True)
def at(ufunc: np.ufunc, a: ArrayLike, indices: ArrayLike, b: ArrayLike | None = None, /) -> None:
    if ufunc.nout != 1 or ufunc.signature is not None or ufunc.nin != (1 if b is None else 2):
        raise ValueError("at needs an elementwise ufunc with one result, and a second operand only for a binary one")
    with _destination(a) as x:
        selection = select(x.shape, indices)
        values = [] if b is None else [np.broadcast_to(operand(b), selection.shape)]
        # If not exact, the result of each step is rounded to the array's dtype, so the order of the steps matters.
        exact = bool(values) and np.can_cast(values[0].dtype, x.dtype, "same_kind")
        if not selection.arrays:
            x[indices] = ufunc(x[indices], *values)
        elif ufunc in (np.add, np.subtract) and exact and x.dtype.kind != "b":
            terms = converted(values[0], x.dtype)
            scatter_into(x, selection, terms if ufunc is np.add else -terms, scatter_add)
        else:
            positions = strip_constant(flattened(operand(viewable(np.arange(x.size).reshape(x.shape))[indices])))
            _apply_in_order(ufunc, flat_view(x), positions, [flattened(v) for v in values], exact)


def _apply_in_order(ufunc: np.ufunc, line: Tracer, positions: Array, values: list[Array], exact: bool) -> None:
    """`ufunc.at` on the flat array `line`, where positions may repeat.

    After a stable sort, the updates of each element form a run. The last update of a run accumulates the earlier ones,
    and its write is the one that survives.
    """
    order = np.argsort(positions, kind="stable")
    positions, values = taken(positions, order, 0), [taken(v, order, 0) for v in values]

    def within_runs(step: int) -> Array:
        return strip_constant(positions[step:] == positions[:-step])

    def updated(old: Array, step: int, new: Array, mask: Array) -> Array:
        return concatenate(old[:step], choose(mask, converted(new, old.dtype), old[step:]), axis=0)

    if ufunc in _ASSOCIATIVE and exact:  # a parallel prefix scan, which needs no guard
        totals, step = converted(values[0], line.dtype), 1
        while step < positions.size and (type(mask := within_runs(step)) is Tracer or mask.any()):
            totals, step = updated(totals, step, ufunc(totals[:-step], totals[step:]), mask), 2 * step
        before = snapshot(line)
        line[positions] = ufunc(line[positions], totals)
        if ufunc in EXTREMES and line.dtype.kind == "f":
            line[...] = _split_equally(snapshot(line), before, positions, converted(values[0], line.dtype))
        return
    results, rounds = converted(ufunc(line[positions], *values), line.dtype), 1
    while rounds < positions.size and np.any(within_runs(rounds)):
        results = updated(results, 1, ufunc(results[:-1], *[v[1:] for v in values]), within_runs(1))
        rounds += 1
    line[positions] = results


def _split_equally(best: Array, before: Array, positions: Array, values: Array) -> Array:
    """The extremes `best`, with the mean derivative of the candidates that tie for each."""
    counts, changes = [], []
    for x, extreme in ((before, best), (values, taken(best, positions, 0))):
        tied = (x == extreme) & np.isfinite(x)
        counts.append(converted(tied, best.dtype))
        x = choose(tied, x, best.dtype.type(0))
        changes.append(x - stop_gradient(x))  # zero, but with the derivative of x
    count, change = (scatter_add(*terms, positions, axes=(0,)) for terms in (counts, changes))
    return choose(count > 1, stop_gradient(best) + change / np.maximum(count, 1), best)


@implements(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: ArrayLike, b: ArrayLike, /, **options: Any) -> Array:
    if ufunc.nin != 2 or ufunc.signature is not None:
        raise ValueError("outer product only supported for binary elementwise functions")
    if OUTER_KEEPS_SCALARS and (weak_type(a) or weak_type(b)):
        return ufunc(*[x if weak_type(x) else operand(x) for x in (a, b)], **options)
    x, y = operand(a), operand(b)
    return ufunc(reshaped(x, x.shape + (1,) * len(y.shape)), y, **options)
