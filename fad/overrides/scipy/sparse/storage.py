"""How a sparse matrix with traced values is held: as one of SciPy's, with a serial number in place of each value.

SciPy's own code then indexes, converts and writes to the matrix, in its own formats and with its own errors, and the
numbers show where each value went. Where values are added up, SciPy's result for matrices of ones gives the pattern.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fad.array.views import as_array, maybe_view, outer_write
from fad.core.arrays import Array
from fad.core.context import current_trace, explicit_body, no_outer_writes_scope, staging_scope
from fad.core.errors import NoValueError
from fad.core.sites import switches_for_caller
from fad.core.tracing import Tracer, as_tracer, concrete, example, strip_constant
from fad.overrides.scipy.sparse.entries import Entries, are_in_order, frozen, serial_numbers
from fad.overrides.scipy.sparse.products import SciPySparse
from fad.primitives.checks import check_that
from fad.primitives.gather import scatter_add

LISTED = ("lil", "dok")
"""The formats that hold their values in Python's containers, and not in an array `data`."""


def with_data(matrix: SciPySparse, data: Any) -> SciPySparse:
    """A matrix that shares the index arrays of `matrix`."""
    matrix = copy.copy(matrix)
    matrix.data = data
    return matrix


def numbers_at(numbers: SciPySparse, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The elements at these places of a matrix with no duplicate entries."""
    if not len(rows):
        return np.zeros(0)
    numbers = numbers.reshape(1, -1) if numbers.ndim == 1 else numbers
    numbers = numbers if numbers.format == "csc" else numbers.tocsr()
    numbers = numbers if numbers.has_sorted_indices else numbers.sorted_indices()  # for a binary search of each row
    return np.asarray(numbers[rows, columns]).ravel()


def decided(mask: Array) -> np.ndarray:
    """The value of a mask that decides a pattern. A batch or a loop must have the same one throughout."""
    mask, scope = strip_constant(mask), explicit_body()
    if type(mask) is not Tracer or scope is None or mask._owner.serial < scope.serial:
        return np.asarray(concrete(mask))
    expected = np.ones(mask.shape, bool) if (known := example(mask)) is None else np.array(known)
    message = (
        f"the pattern of a sparse matrix depends on which of its values are 0, and under {scope.name} that is not "
        "known in advance. Build the matrix from (data, (row, col)), which keeps its zeros"
    )
    check_that(mask == expected, message, NoValueError)
    return expected


class Storage:
    """The pattern and the values of one matrix."""

    def __init__(
        self, numbers: SciPySparse, entries: Entries, *, may_hold_zeros: bool = False, is_distinct: bool = True
    ) -> None:
        self._numbers, self.entries = numbers, entries
        self.data: Any = None
        """The array that the user sees as `data`. If there is one, the numbers count its elements in order."""
        self.may_hold_zeros = may_hold_zeros
        """Whether SciPy would have left out the values that are 0. They are kept, since they may have derivatives."""
        self.is_distinct = is_distinct
        """Whether no two entries have the same place."""
        self._born = getattr(current_trace.get(), "serial", 0)

    numbers: SciPySparse = property(lambda self: self._numbers)

    @classmethod
    def of(cls, pattern: SciPySparse, data: Array, **flags: bool) -> Storage:
        """The matrix with this array as its `data`, and the index arrays of `pattern`."""
        storage = cls(pattern, Entries(data.dtype), **flags)
        storage.set_data(data, pattern)
        return storage

    @classmethod
    def of_constant(cls, matrix: SciPySparse) -> Storage:
        """A copy of one of SciPy's matrices."""
        stored = matrix.tocsr() if matrix.format in LISTED else matrix.copy()
        entries = Entries(stored.dtype)
        numbers = with_data(stored, entries.add(stored.data)).asformat(matrix.format)
        return cls(numbers, entries, is_distinct=getattr(stored, "has_canonical_format", True))

    @classmethod
    def assembled(cls, pattern: SciPySparse, rows: np.ndarray, columns: np.ndarray, values: Array) -> Storage:
        """The matrix with the format and places of `pattern`, in which the values are added up at their places."""
        stored = pattern.tocsr() if pattern.format in LISTED else pattern
        numbers = with_data(stored, serial_numbers(stored.data.shape))
        places = numbers_at(numbers, rows, columns).astype(np.intp) - 1
        data = scatter_add(np.zeros(stored.data.size, values.dtype), values, places, axes=(0,))
        storage = cls.of(numbers, data.reshape(stored.data.shape), may_hold_zeros=True)
        return storage.in_format(pattern.format)

    def set_data(self, data: Array, pattern: SciPySparse | None = None) -> None:
        self._numbers = with_data(self._numbers if pattern is None else pattern, serial_numbers(data.shape))
        self.data, self.entries = data, Entries.of(data)

    def become(self, other: Storage) -> None:
        vars(self).update(vars(other) | {"_born": self._born})

    def check_writable(self) -> None:
        scope = no_outer_writes_scope.get()
        if scope is not None and not scope.ended and self._born < scope.serial:
            raise outer_write(scope.name)

    def triplets(self) -> tuple[np.ndarray, np.ndarray, Array]:
        """The rows, columns and values of the entries, among which places may repeat. A vector is one row."""
        coo = self._numbers.tocoo(copy=False)
        kept = slice(None) if coo.data.all() else coo.data != 0
        return coo.row[kept].astype(np.intp), coo.col[kept].astype(np.intp), self.entries.take(coo.data[kept])

    def ones(self) -> SciPySparse:
        """The pattern, with a 1 for each entry."""
        if self._numbers.format in LISTED:
            return Storage(self._numbers.tocsr(), self.entries).ones().asformat(self._numbers.format)
        ones = self._numbers.copy()
        np.minimum(ones.data, 1, out=ones.data)
        return ones

    def distinct(self) -> Storage:
        """The same matrix with its duplicate entries added up, as by `sum_duplicates`."""
        if self.is_distinct:
            return self
        pattern = self.ones()
        if pattern.format == "coo" and pattern.ndim == 2:  # SciPy's own way is a slow sort
            pattern.has_canonical_format = False
            pattern = pattern.tocsr().tocoo()
        pattern.sum_duplicates()
        self.is_distinct = pattern.format != "coo" and pattern.nnz == self._numbers.nnz
        return self if self.is_distinct else self._summed_into(pattern)

    def _summed_into(self, pattern: SciPySparse) -> Storage:
        storage = Storage.assembled(pattern, *self.triplets())
        storage.may_hold_zeros = self.may_hold_zeros
        return storage

    def in_format(self, format: str | None) -> Storage:
        """The matrix in another format, or itself."""
        if format in (None, self._numbers.format):
            return self
        if not self.is_distinct and self._numbers.format == "coo" and format in ("csr", "csc"):
            return self._summed_into(self.ones().asformat(format))
        source = self if format == "coo" else self.distinct()
        return source.rearranged(lambda numbers: numbers.asformat(format))

    def rearranged(self, f: Callable[[SciPySparse], SciPySparse], *, is_pure: bool = False) -> Storage:
        """`f` of the matrix, for an `f` of SciPy's that only moves, repeats or drops entries.

        `is_pure` says that it does not sort its argument in place. If its result then shares `data`, so does this one.
        """
        is_safe = is_pure or self._numbers.format in LISTED
        return self.holding(f(self._numbers if is_safe else self._numbers.copy()))

    def holding(self, numbers: SciPySparse) -> Storage:
        """The matrix of this one's values that have these numbers."""
        drops_zeros = self._numbers.format == "dia" != numbers.format
        flags = {"may_hold_zeros": self.may_hold_zeros or drops_zeros, "is_distinct": self.is_distinct}
        if numbers.format in LISTED:
            return Storage(numbers, self.entries if self._numbers.format in LISTED else self.entries.copy(), **flags)
        is_shared = self._numbers.format not in LISTED and np.may_share_memory(numbers.data, self._numbers.data)
        if is_shared and np.array_equal(numbers.data, self._numbers.data):
            return Storage.of(numbers, self.array(), **flags)
        return Storage.of(numbers, self.entries.take(numbers.data), **flags)

    def mapped(self, f: Callable[[Array], Array]) -> Storage:
        """The matrix with `f` applied to its stored values."""
        source = self.in_format("csr") if self._numbers.format in LISTED else self
        data = f(source.entries.take(source.numbers.data))
        flags = {"may_hold_zeros": self.may_hold_zeros, "is_distinct": self.is_distinct}
        return Storage.of(source.numbers.copy(), data, **flags).in_format(self._numbers.format)

    def array(self) -> Tracer:
        """The `data` array, which accepts traced writes."""
        if type(self.data) is not Tracer:
            with self._where_made():
                self.set_data(self._own(self.entries.take(self._numbers.data) if self.data is None else self.data))
        return self.data

    @contextlib.contextmanager
    def _where_made(self) -> Iterator[None]:
        """Record operations outside the body of any loop that is running, which the matrix will outlive."""
        scope: Any = staging_scope.get()
        while scope is not None and scope.serial > self._born:
            scope = getattr(scope, "_outer", None)
        token = staging_scope.set(scope)
        try:
            yield
        finally:
            staging_scope.reset(token)

    def _own(self, data: Array) -> Tracer:
        data = as_array(as_tracer(data))
        data._born = self._born
        return data

    @switches_for_caller()
    def drop_zeros(self) -> None:
        """Leave out the zeros that SciPy would have, before the user sees the pattern.

        The test is a site, so there is a warning if a value is 0 at this point only, and its derivative is lost.
        """
        format = self._numbers.format
        if not self.may_hold_zeros or format in ("bsr", "dia"):
            return
        numbers = self._numbers.tocsr() if format in LISTED else self._numbers.copy()
        with self._where_made():
            values = self.entries.take(numbers.data)
            kept = decided(values != 0) | (numbers.data == 0)
            if not kept.all():
                numbers.data = serial_numbers(kept.shape) * kept
                numbers.eliminate_zeros()
                data = self._own(Entries.of(values).take(numbers.data))
                data = maybe_view(self.data, data) if type(self.data) is Tracer else data  # a transpose may share it
                self.become(Storage.of(numbers, data, is_distinct=self.is_distinct).in_format(format))
        self.may_hold_zeros = False

    def write(self, assign: Callable[[SciPySparse], object]) -> None:
        """Let `assign` change the numbers in place. As in SciPy, entries that exist are overwritten in `data`."""
        if self.data is None:
            assign(self._numbers)
            return
        data, before = self.array(), self._numbers.data
        try:
            assign(self._numbers)
        finally:
            after, self.entries = self._numbers.data, self.entries.copy()
            if not are_in_order(before):
                order = serial_numbers(before.shape)
                changed = np.nonzero(before != order)
                data[changed] = self.entries.take(before[changed])
            self.data = None
            if after.shape == before.shape and np.may_share_memory(after, before):
                self.set_data(data)

    def to_scipy(self) -> SciPySparse | None:
        """The matrix as SciPy's own, unless a value is traced."""
        source = self.in_format("csr") if self._numbers.format in LISTED else self
        data = strip_constant(source.entries.take(source.numbers.data))
        if type(data) is Tracer:
            return None
        matrix = with_data(source.numbers.copy(), frozen(data))
        if self.may_hold_zeros and matrix.format != "dia":
            matrix.eliminate_zeros()
        return matrix.asformat(self._numbers.format)
