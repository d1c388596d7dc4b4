"""Windows, indexing, reductions, searches and convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.primitive import Flags, Primitive
from fad.export.formulas.elementwise import absorbing_multiply
from fad.export.formulas.table import REAL, SIGNED, formula
from fad.primitives.checks import check_that
from fad.primitives.convolution import convolve
from fad.primitives.cumulative import EXTREMES, accumulate, cumsum
from fad.primitives.elementwise import as_dtype
from fad.primitives.gather import INDEX, gather, index_shape, scatter, scatter_add
from fad.primitives.movement import Shape, concatenate, flattened, moved, permuted, reshaped
from fad.primitives.reductions import max_, merged_last, min_
from fad.primitives.rules import zeros
from fad.primitives.windows import Window, set_slice, slice_
from fad.transforms.control.scan import plain_scan

# Windows


def _along(x: Array, axis: int, positions: range) -> Array:
    return slice_(x, index=tuple(positions if other == axis else range(n) for other, n in enumerate(x.shape)))


def _taken(x: Array, positions: Array, axis: int) -> Array:
    return moved(gather(x, positions, axes=(axis,)), 0, axis)


@formula("roll")
def _roll(x: Array, shift: int, axis: int) -> Array:
    positions = range(x.shape[axis])
    return concatenate(_along(x, axis, positions[-shift:]), _along(x, axis, positions[:-shift]), axis=axis)


@formula("set_slice")
def _set_slice(buffer: Array, v: Array, index: Window) -> Array:
    ranges = [i if isinstance(i, range) else range(i, i + 1) for i in index]

    def spliced(x: Array, axis: int) -> Array:
        """`x`, whose earlier axes are cut to the window already, with the window replaced."""
        if axis == x.ndim:
            return reshaped(v, x.shape)
        positions, n = ranges[axis], x.shape[axis]
        new = spliced(_along(x, axis, positions), axis + 1)
        if positions.step == 1:
            before, after = _along(x, axis, range(positions.start)), _along(x, axis, range(positions.stop, n))
            return concatenate(*[piece for piece in (before, new, after) if piece.size], axis=axis)
        sources = np.arange(n)
        sources[list(positions)] = n + np.arange(len(positions))
        return _taken(concatenate(x, new, axis=axis), sources, axis)

    return spliced(buffer, 0) if v.size else buffer


formula("add_slice")(lambda buffer, v, index: set_slice(buffer, slice_(buffer, index=index) + v, index=index))
formula("embed")(lambda v, index, shape: set_slice(zeros(Type(shape, v.dtype)), v, index=index))

# Indexing, which ONNX does along one axis


def _as_rows(x: Array, indices: Sequence[Array], axes: Shape) -> tuple[Array, Array, list[int]]:
    """`x` with its indexed axes first and merged, the position of each window along them, and that order of axes."""
    order, positions = [*axes, *[axis for axis in range(x.ndim) if axis not in axes]], indices[0]
    if len(axes) > 1:
        positions = np.zeros((), np.int64)
        for index, n in zip(indices, [x.shape[axis] for axis in axes]):
            check_that((index >= -n) & (index < n), f"an index is out of bounds for an axis with size {n}", IndexError)
            positions = positions * n + np.where(index < 0, index + n, index)
    x = permuted(x, order)
    return reshaped(x, (math.prod(x.shape[: len(axes)]), *x.shape[len(axes) :])), positions, order


formula("gather")(
    lambda x, *indices, axes: gather(*_as_rows(x, indices, axes)[:2], axes=(0,)) if len(axes) > 1 else NotImplemented
)


def _write_rows(write: Primitive, buffer: Array, v: Array, *indices: Array, axes: Shape) -> Any:
    if not v.size:
        return buffer
    if axes == (0,) and indices[0].ndim == 1:
        return NotImplemented
    rows, positions, order = _as_rows(buffer, indices, axes)
    rows = write(rows, reshaped(v, (positions.size, *rows.shape[1:])), flattened(positions), axes=(0,))
    return permuted(reshaped(rows, tuple(buffer.shape[axis] for axis in order)), np.argsort(order).tolist())


formula("scatter")(partial(_write_rows, scatter))
formula("scatter_add")(partial(_write_rows, scatter_add))


@formula("last_writes")
def _last_writes(*indices: Array, sizes: Shape) -> Array:
    shape, axes = index_shape(indices), tuple(range(len(sizes)))
    numbers = np.arange(math.prod(shape)).reshape(shape)
    return gather(scatter(zeros(Type(sizes, INDEX)), numbers, *indices, axes=axes), *indices, axes=axes) == numbers


# Reductions and running totals

formula("any", "?")(lambda x, axes: as_dtype(max_(as_dtype(x, np.int32), axes=axes), bool))
formula("all", "?")(lambda x, axes: as_dtype(min_(as_dtype(x, np.int32), axes=axes), bool))
formula("sum", SIGNED)(lambda x, axes: cumsum(merged_last(x, axes), reverse=False)[..., -1])
formula("prod", SIGNED)(lambda x, axes: accumulate(merged_last(x, axes), ufunc=np.multiply)[..., -1])


@formula("accumulate")
def _accumulate(x: Array, ufunc: np.ufunc) -> Any:
    """In order, for a ufunc that has no decomposition into parallel steps."""
    if ufunc in (np.add, np.multiply, np.logaddexp, *EXTREMES):
        return NotImplemented
    rows = moved(x, x.ndim - 1, 0)
    rest = plain_scan(lambda total, row: (as_dtype(ufunc(total, row), x.dtype),) * 2, rows[0], rows[1:])[1]
    return moved(concatenate(rows[:1], rest, axis=0), 0, x.ndim - 1)


@formula("searchsorted", REAL)
def _bisection(table: Array, values: Array, side: str) -> Array:
    """Finds the bits of the answer from the highest down. As in a sort, NaN comes last."""

    def precedes(a: Array, b: Array) -> Array:
        return (a < b) | (np.isnan(b) & ~np.isnan(a))

    stack, n = table.shape[:-1], table.shape[-1]
    starts = n * np.arange(math.prod(stack)).reshape(stack + (1,) * (values.ndim - len(stack)))
    found = zeros(Type(values.shape, INDEX))
    for bit in reversed(range(n.bit_length())):
        trial = found + 2**bit
        entry = gather(flattened(table), starts + np.minimum(trial, n) - 1, axes=(0,))
        is_before = precedes(entry, values) if side == "left" else np.invert(precedes(values, entry))
        found = np.where((trial <= n) & is_before, trial, found)
    return found


@formula("convolve")
def _convolve(a: Array, b: Array, window: tuple[range, ...], absorbing: Flags | None = None) -> Array:
    """A loop over the taps or over the results, whichever are fewer. ONNX Runtime has Conv in single precision only."""
    n, out = len(window), convolve.abstract(a, b, window=window)
    if not a.size or not b.size:
        return np.zeros(*out)
    if math.prod(a.shape[-n:]) < math.prod(b.shape[-n:]):
        a, b, absorbing = b, a, absorbing and absorbing[::-1]
    taps, results = b.shape[-n:], out.shape[-n:]

    def terms(positions: Sequence[Array], factors: Array) -> Array:
        """`factors` times the elements of `a` on a grid, and 0 where that leaves `a`, even if a factor is infinite."""
        part, inside = a, np.array(True)
        for axis, i in enumerate(positions, a.ndim - n):
            part = _taken(part, np.clip(i, 0, a.shape[axis] - 1), axis)
            inside = inside[..., None] & (i >= 0) & (i < a.shape[axis])
        return np.where(inside, absorbing_multiply(part, factors, absorbing), a.dtype.type(0))

    def add_tap(total: Array, j: tuple[Array, ...]) -> Any:
        positions = [np.arange(w.start, w.stop) - i for w, i in zip(window, j)]
        return total + terms(positions, b[..., *j][..., *[None] * n]), None

    def one_result(_: None, k: tuple[Array, ...]) -> Any:
        positions = [w.start + i - np.arange(m) for w, i, m in zip(window, k, taps)]
        return None, np.sum(terms(positions, b), tuple(range(-n, 0)), a.dtype)

    if math.prod(taps) <= math.prod(results):
        return plain_scan(add_tap, np.zeros(*out), tuple(np.indices(taps).reshape(n, -1)))[0]
    stacked = plain_scan(one_result, None, tuple(np.indices(results).reshape(n, -1)))[1]
    return reshaped(moved(stacked, 0, stacked.ndim - 1), out.shape)
