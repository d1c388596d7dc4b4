"""The sets of inputs that array elements depend on. An element holds only its set's number, which is cheap to move.

A set that grows large is replaced by one symbol, a hub, that stands for its members. So an intermediate result in which
everything depends on everything, such as `x - x.mean()`, stays small, and only the hubs that reach a result are
written out.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csgraph, csr_array

from fad.primitives.movement import Shape, kept_shape

Ids = Any
"""An int64 array or scalar, with the number of a set for each element."""

ZERO, INDEPENDENT = np.int64(0), np.int64(1)
"""The two empty sets: of an element that is zero at every point, and of any other that depends on no input."""

_LARGEST_SET = 48
_LOW = (1 << 32) - 1  # pairs are sorted and compared as one integer, `high << 32 | low`


def _with_room(array: np.ndarray, size: int) -> np.ndarray:
    if size <= len(array):
        return array
    larger = np.empty(max(size, 2 * len(array)), array.dtype)
    larger[: len(array)] = array
    return larger


def _distinct(keys: np.ndarray) -> np.ndarray:
    keys.sort()
    return keys[np.concatenate([[True], keys[1:] != keys[:-1]])] if keys.size else keys


def _boolean_matrix(rows: np.ndarray, columns: np.ndarray, shape: Shape) -> csr_array:
    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape)


class Sets:
    """Sets of symbols, laid end to end. The first `n_inputs` symbols are the inputs, and the others are hubs."""

    def __init__(self, n_inputs: int) -> None:
        self.n_inputs, self.count = n_inputs, 2
        self._n_symbols = 0
        self._starts = np.zeros(3, np.int64)
        self._members = np.empty(0, np.uint32)
        self._hubs: list[tuple[np.ndarray, np.ndarray]] = []  # pairs of arrays: hubs, and a member of each
        self.inputs = self._singletons(self.new_symbols(n_inputs))

    @property
    def stored(self) -> int:
        return int(self._starts[self.count])

    def new_symbols(self, count: int) -> np.ndarray:
        self._n_symbols += count
        return np.arange(self._n_symbols - count, self._n_symbols)

    def _add(self, sizes: np.ndarray | list[int], members: np.ndarray | list[int]) -> Ids:
        first, start = self.count, self.stored
        self.count += len(sizes)
        self._starts = _with_room(self._starts, self.count + 1)
        self._members = _with_room(self._members, start + len(members))
        self._starts[first + 1 : self.count + 1] = start + np.add.accumulate(sizes)
        self._members[start : start + len(members)] = members
        return np.arange(first, self.count)

    def _singletons(self, symbols: np.ndarray) -> Ids:
        return self._add(np.ones(len(symbols), np.int64), symbols)

    def _sizes(self, ids: Ids) -> np.ndarray:
        return self._starts[1:][ids] - self._starts[ids]

    def _listed(self, owners: np.ndarray, ids: Ids) -> tuple[np.ndarray, np.ndarray]:
        """Two parallel arrays that list the members of the sets `ids`: the set's entry in `owners`, and the member."""
        sizes = self._sizes(ids)
        places = (self._starts[ids] - sizes.cumsum() + sizes).repeat(sizes)
        places += np.arange(len(places))
        return owners.repeat(sizes), self._members[places]

    def merged(self, owners: np.ndarray, ids: Ids, count: int) -> Ids:
        """A grouped union. For each `k` below `count`, the union of the sets `ids[owners == k]`."""
        largest = np.zeros(count, np.int64)
        np.maximum.at(largest, owners, self._sizes(ids) << 32 | ids)
        result = largest & _LOW
        mixed = np.zeros(count, bool)
        mixed[owners[(ids > INDEPENDENT) & (ids != result[owners])]] = True
        if not mixed.any():
            return result
        keys, members = self._listed(owners[mixed[owners]], ids[mixed[owners]])
        keys <<= 32
        keys |= members
        keys = _distinct(keys)
        owners, members = keys >> 32, keys.astype(np.uint32)
        sizes = np.bincount(owners, minlength=count)
        # A union that is no larger than one of its parts is that part. So a loop at its fixed point adds no sets.
        large = sizes > _LARGEST_SET
        grown = (sizes > largest >> 32) & ~large
        result[grown] = self._add(sizes[grown], members[grown[owners]])
        if large.any():
            hubs = self.new_symbols(int(large.sum()))
            self._hubs.append((hubs.astype(np.uint32).repeat(sizes[large]), members[large[owners]]))
            result[large] = self._singletons(hubs)
        return result

    def union(self, *operands: Ids) -> Ids:
        """The union, element by element, with broadcasting."""
        if not any(x.shape for x in operands):
            return functools.reduce(self._of_two, operands)
        varied = [x for x in operands if x.max(initial=0) > INDEPENDENT]
        result = functools.reduce(np.maximum, operands)
        if len(varied) < 2:
            return result
        parts = [np.broadcast_to(x, result.shape).ravel() for x in (*varied, result)]
        owners = np.flatnonzero(functools.reduce(np.logical_or, [(x > INDEPENDENT) & (x != parts[-1]) for x in parts]))
        ids = np.concatenate([x[owners] for x in parts[:-1]])
        result = result.ravel()
        result[owners] = self.merged(np.tile(np.arange(len(owners)), len(varied)), ids, len(owners))
        return result.reshape(np.broadcast_shapes(*[x.shape for x in operands]))

    def _of_two(self, a: Ids, b: Ids) -> Ids:
        """The union of two scalars' sets. It is the hot path of scalar loops, where Python's sets beat arrays."""
        if a <= INDEPENDENT or b <= INDEPENDENT or a == b:
            return max(a, b)
        first, second = (self._members[self._starts[i] : self._starts[i + 1]].tolist() for i in (a, b))
        members = {*first, *second}
        if len(members) > _LARGEST_SET:
            return self.merged(np.zeros(2, np.int64), np.array([a, b]), 1)[0]
        size, largest = max((len(first), a), (len(second), b))
        return largest if size == len(members) else self._add([len(members)], list(members))[0]

    def reduced(self, ids: Ids, axes: Sequence[int]) -> Ids:
        """The union along `axes`, which are kept."""
        shape = kept_shape(ids.shape, axes)
        owners = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), ids.shape)
        return self.merged(owners.ravel(), ids.ravel(), math.prod(shape)).reshape(shape)

    def of_hubs(self, hubs: np.ndarray) -> Ids:
        """For each hub, a set that holds only that hub."""
        return self._singletons(hubs.ravel()).reshape(hubs.shape)[()]

    def include(self, hubs: np.ndarray, ids: Ids) -> None:
        """Add to each hub the members of a set. That may hold the hub itself, as the carry of a loop does."""
        self._hubs.append(self._listed(hubs.ravel().astype(np.uint32), ids.ravel()))

    def keep_only(self, first: int, arrays: Sequence[Ids]) -> list[Ids]:
        """Forget the sets from number `first` on, but for those in `arrays`. Returns these with their new numbers."""
        used = np.zeros(self.count - first, bool)
        for ids in arrays:
            used[ids[ids >= first] - first] = True
        kept = np.flatnonzero(used) + first
        sizes, members = self._sizes(kept), self._listed(kept, kept)[1]
        self.count = first
        self._add(sizes, members)
        numbers = np.concatenate([[0], used.cumsum() + first - 1])
        return [np.where(ids < first, ids, numbers[np.maximum(ids - first + 1, 0)])[()] for ids in arrays]

    def matrix(self, ids: Ids, most: float = math.inf) -> tuple[csr_array, bool]:
        """The pattern of a vector of sets, with a row for each set and a column for each input, and if it is complete.

        Hubs are left out if expanding them may give more than `most` entries.
        """
        direct = _boolean_matrix(*self._listed(np.arange(len(ids)), ids), (len(ids), self._n_symbols))
        if not self._hubs:
            return direct, True
        n, size = self.n_inputs, self._n_symbols
        owners, members = map(np.concatenate, zip(*self._hubs))
        hubs = _boolean_matrix(owners, members, (size, size))[n:]
        # Hubs that hold each other stand for the same inputs, and become one.
        n_groups, groups = csgraph.connected_components(hubs[:, n:], connection="strong")
        grouping = _boolean_matrix(np.arange(size - n), groups, (size - n, n_groups))
        hubs = csr_array(grouping.T @ hubs)
        reached, members = _closure(direct[:, n:] @ grouping, hubs[:, n:] @ grouping, most), hubs[:, :n]
        complete = reached.nnz <= most and np.minimum(reached @ np.diff(members.indptr), n).sum() <= most
        pattern = direct[:, :n] + reached @ members if complete else direct[:, :n]
        pattern.sort_indices()
        return pattern, bool(complete)


def _closure(start: csr_array, edges: csr_array, most: float) -> csr_array:
    """For each row of `start`, all that a breadth-first search reaches from it. It stops beyond `most` entries."""
    rows = np.flatnonzero(np.diff(start.indptr))
    reached = frontier = start[rows]
    while frontier.nnz and reached.nnz <= most:
        frontier = (frontier @ edges) > reached
        reached = reached + frontier
    return _boolean_matrix(rows, np.arange(len(rows)), (start.shape[0], len(rows))) @ reached
