"""The values of a sparse matrix, each with a serial number by which its pattern refers to it."""

from __future__ import annotations

import array
import bisect
from typing import Any

import numpy as np

from fad.array.indexing import taken
from fad.array.operands import converted
from fad.core.arrays import Array, ArrayLike
from fad.core.tracing import Tracer, snapshot, strip_constant
from fad.primitives.movement import concatenate, reshaped


def frozen(x: Array) -> Array:
    """The present value of `x`, safe from later writes. It is plain unless it is traced."""
    x = strip_constant(x)
    return snapshot(x) if type(x) is Tracer else x.copy()


def serial_numbers(shape: tuple[int, ...], first: int = 1) -> np.ndarray:
    """Numbers for an array of values. They are floats, which every routine of SciPy's takes."""
    return np.arange(first, first + np.prod(shape, dtype=int), dtype=float).reshape(shape)


def are_in_order(numbers: np.ndarray) -> bool:
    flat = numbers.reshape(-1)
    return not flat.size or (flat[0] == 1 and flat[-1] == flat.size and bool(np.all(flat[1:] > flat[:-1])))


def _flat(x: Array) -> Array:
    return reshaped(x, (x.size,)) if type(x) is Tracer else x.reshape(-1)


class Entries:
    """A list of arrays that only grows, so a write to a matrix costs the same whatever its size. Number 0 is a zero."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.latest: Array | None = None
        """The traced array that came last. A search for the tracers that a function closes over finds this one."""
        self._arrays: list[Array] = [dtype.type(0)]
        self._starts = array.array("q", [0, 1])

    @classmethod
    def of(cls, data: Array) -> Entries:
        """The elements of `data`, numbered from 1. They follow later writes to it."""
        entries = cls(data.dtype)
        entries._append(data)
        return entries

    def _append(self, values: Array) -> int:
        first = self._starts[-1]
        self._arrays.append(values)
        self._starts.append(first + values.size)
        self.latest = values if type(values) is Tracer else self.latest
        return first

    def add(self, values: ArrayLike) -> Any:
        """Keep these values, and return their numbers. A plain zero gets 0, so SciPy treats it as it would a zero."""
        values = frozen(converted(values, self.dtype))
        first = self._append(values)
        numbers = serial_numbers(values.shape, first) if values.shape else np.float64(first)
        return numbers if type(values) is Tracer else numbers * (values != 0)

    def copy(self) -> Entries:
        """The same values under the same numbers, safe from later writes."""
        entries = Entries(self.dtype)
        for values in self._arrays[1:]:
            entries._append(frozen(values))
        return entries

    def one(self, number: float) -> Array:
        which = bisect.bisect_right(self._starts, number) - 1
        values = self._arrays[which]
        if not values.shape:
            return snapshot(values) if type(values) is Tracer else values
        return values[tuple(map(int, np.unravel_index(int(number) - self._starts[which], values.shape)))]

    def take(self, numbers: np.ndarray) -> Array:
        """A new array of the values that have these numbers. The cost is in proportion to how many they are."""
        numbers = np.asarray(numbers)
        if len(self._arrays) == 2 and numbers.size:
            data = self._arrays[1]
            if numbers.size == data.size and are_in_order(numbers):
                return (
                    reshaped(frozen(data), numbers.shape)
                    if type(data) is Tracer
                    else data.reshape(numbers.shape).copy()
                )
            if numbers.min() > 0:
                return _picked(_flat(data), numbers.astype(np.intp) - 1)
        return self._gathered(numbers.astype(np.intp)) if numbers.size else np.zeros(numbers.shape, self.dtype)

    def _gathered(self, numbers: np.ndarray) -> Array:
        wanted, places = np.unique(numbers, return_inverse=True)
        owners = np.searchsorted(np.frombuffer(self._starts, np.int64), wanted, "right") - 1
        firsts = np.flatnonzero(np.diff(owners, prepend=-1)).tolist()
        parts = []
        for first, last in zip(firsts, [*firsts[1:], len(wanted)], strict=True):
            values = _flat(self._arrays[owners[first]])
            is_whole = last - first == values.size
            parts.append(values if is_whole else _picked(values, wanted[first:last] - self._starts[owners[first]]))
        is_plain = Tracer not in map(type, parts)
        return _picked(
            np.concatenate(parts) if is_plain else concatenate(*parts, axis=0), places.reshape(numbers.shape)
        )


def _picked(values: Array, positions: np.ndarray) -> Array:
    return taken(values, positions, 0) if type(values) is Tracer else values[positions]
