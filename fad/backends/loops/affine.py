"""Index arithmetic. An index is an int, or a constant plus whole multiples of loop counters."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple


class Affine(NamedTuple):
    """`constant + Σ factor * counter[axis]` over `terms`, one or more sorted `(axis, factor)` pairs."""

    constant: int
    terms: tuple[tuple[int, int], ...]

    def __add__(self, other: Index) -> Index:  # type: ignore[override]
        if isinstance(other, int):
            return Affine(self.constant + other, self.terms)
        factors = dict(self.terms)
        for axis, factor in other.terms:
            factors[axis] = factors.get(axis, 0) + factor
        terms = tuple(sorted(term for term in factors.items() if term[1]))
        return Affine(self.constant + other.constant, terms) if terms else self.constant + other.constant

    def __mul__(self, by: int) -> Index:  # type: ignore[override]
        if by in (0, 1):
            return self if by else 0
        return Affine(self.constant * by, tuple((axis, factor * by) for axis, factor in self.terms))

    def __radd__(self, other: int) -> Index:
        return self + other

    def __str__(self) -> str:
        parts = [("" if factor == 1 else f"{factor}*") + counter_name(axis) for axis, factor in self.terms]
        return " + ".join(parts + [str(self.constant)] * (self.constant != 0)).replace("+ -", "- ")


Index = int | Affine
Point = tuple[Index, ...]
Shape = tuple[int, ...]

#: The axis that counts the chunks of a parallel kernel.
CHUNK = -1


def counter(axis: int) -> Affine:
    return Affine(0, ((axis, 1),))


def counter_name(axis: int) -> str:
    return "chunk" if axis == CHUNK else f"i{axis}"


def constant_of(index: Index) -> int:
    return index if isinstance(index, int) else index.constant


def terms_of(index: Index) -> tuple[tuple[int, int], ...]:
    return () if isinstance(index, int) else index.terms


def factor_of(index: Index, axis: int) -> int:
    """The coefficient of the counter of `axis` in `index`: for an offset, the stride."""
    return next((factor for other, factor in terms_of(index) if other == axis), 0)


def substitute(index: Index, counters: Sequence[Index]) -> Index:
    """`index`, with the counter of each axis replaced by `counters[axis]`."""
    if isinstance(index, int):
        return index
    total: Index = index.constant
    for axis, factor in index.terms:
        total = counters[axis] * factor + total
    return total


@lru_cache(maxsize=1024)
def identity(shape: Shape) -> Point:
    """The index of every element of `shape`, with one counter for each axis."""
    return tuple(0 if n == 1 else counter(axis) for axis, n in enumerate(shape))


def flatten(point: Sequence[Index], shape: Shape) -> Index:
    """The offset of an element in C order."""
    total: Index = 0
    for index, n in zip(point, shape):
        total = total * n + index
    return total


def unflatten(offset: int, shape: Shape) -> Point:
    point = []
    for n in reversed(shape):
        offset, index = divmod(offset, n)
        point.append(index)
    return tuple(reversed(point))


@lru_cache(maxsize=1024)
def contiguous(shape: Shape) -> Index:
    """The offset of every element of a C-ordered array of `shape`."""
    return flatten(identity(shape), shape)
