"""Sparse matrices from traced values, and the functions of `scipy.sparse` that rearrange them.

SciPy's own function is called with a serial number in place of each value, which shows where each value goes.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from fad.array.operands import holds_tracer, operand, result_type
from fad.core.arrays import Array
from fad.core.overrides import implements
from fad.core.sites import switches_for_caller
from fad.core.tracing import Tracer
from fad.overrides.scipy.signatures import implements_by_name
from fad.overrides.scipy.sparse.arithmetic import add, not_equal
from fad.overrides.scipy.sparse.dense import as_plain_array
from fad.overrides.scipy.sparse.entries import Entries, are_in_order, serial_numbers
from fad.overrides.scipy.sparse.indexing import plain_key
from fad.overrides.scipy.sparse.matrices import (
    CLASSES,
    AnySparse,
    Operand,
    as_sparse,
    is_sparse,
    is_spmatrix,
    scipy_class,
    storage_of,
)
from fad.overrides.scipy.sparse.products import SciPySparse
from fad.overrides.scipy.sparse.storage import LISTED, Storage, with_data


def _leaves(x: Any) -> list[Any]:
    if isinstance(x, list | tuple) or (type(x) is np.ndarray and x.dtype == object):
        return [leaf for item in x for leaf in _leaves(item)]
    return [] if x is None else [x if is_sparse(x) else operand(as_plain_array(x))]


def _numbered(x: Any, entries: Entries) -> Any:
    """Nested lists of arrays and sparse matrices, with their values moved to `entries` and replaced by numbers."""
    if isinstance(x, list | tuple) or (type(x) is np.ndarray and x.dtype == object):
        return [_numbered(item, entries) for item in x]
    if not is_sparse(x):
        return None if x is None else entries.add(as_plain_array(x))
    storage = storage_of(x).distinct().in_format("csr" if x.format in LISTED else None)
    return with_data(storage.numbers.copy(), entries.add(storage.entries.take(storage.numbers.data))).asformat(x.format)


def _filled(numbers: SciPySparse, entries: Entries, may_hold_zeros: bool) -> AnySparse:
    may_hold_zeros = may_hold_zeros and numbers.format != "dia"
    if numbers.format in LISTED:
        return as_sparse(Storage(numbers, entries, may_hold_zeros=may_hold_zeros))
    return as_sparse(Storage.of(numbers, entries.take(numbers.data), may_hold_zeros=may_hold_zeros))


def _from_first_argument(original: Callable[..., Any], *args: Any, **kwargs: Any) -> AnySparse:
    """Call a function that only places the values of its first argument, such as `diags`, `bmat` or `tril`."""
    given = inspect.signature(original).bind(*args, **kwargs)
    first, dtype = next(iter(given.arguments)), given.arguments.pop("dtype", None)
    leaves = _leaves(given.arguments[first])
    common = result_type(*{x.dtype for x in leaves})
    is_float = original in (scipy.sparse.diags, scipy.sparse.diags_array) and common.kind not in "fc"
    entries = Entries(np.dtype(dtype or (float if is_float else common)))
    given.arguments[first] = _numbered(given.arguments[first], entries)
    numbers = original(
        *given.args[:1], *plain_key(given.args[1:]), **{k: plain_key(x) for k, x in given.kwargs.items()}
    )
    is_exact = all(
        is_sparse(x) and x.format != "dia" and not storage_of(x).may_hold_zeros for x in leaves if holds_tracer(x)
    )
    return _filled(numbers, entries, not is_exact)


def _of_arrays(kind: Any, format: str, data: Any, places: Sequence[Any], shape: Any, copy: bool) -> Storage:
    """The matrix for `(data, (row, col))`, `(data, indices, indptr)` or `(data, offsets)`."""
    values = operand(data)
    if len(places) == 1 and format != "dia":  # other formats would add up the numbers of repeated entries
        kind = scipy.sparse.coo_matrix if issubclass(kind, scipy.sparse.spmatrix) else scipy.sparse.coo_array
        places = [tuple(np.array(plain_key(positions)) for positions in places[0])]
    else:
        places = [np.array(plain_key(positions)) for positions in places]
    numbers = kind((serial_numbers(values.shape), *places), shape)
    is_distinct = numbers.format != "coo" and getattr(numbers, "has_canonical_format", True)
    is_shared = type(data) is Tracer and not copy and numbers.data.shape == values.shape and are_in_order(numbers.data)
    return Storage.of(numbers, values if is_shared else Entries.of(values).take(numbers.data), is_distinct=is_distinct)


def _construct(
    kind: Any,
    arg1: Any,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    copy: bool = False,
    blocksize: tuple[int, int] | None = None,
) -> AnySparse:
    format, shape = kind.__name__[:3], plain_key(shape)
    options = {} if blocksize is None else {"blocksize": blocksize}
    if type(arg1) is tuple and not any(isinstance(n, list | tuple) or np.ndim(n) for n in arg1):
        return kind(plain_key(arg1), shape, dtype, **options)  # a shape, whose lengths are traced
    if is_sparse(arg1):
        storage = storage_of(arg1)
    elif type(arg1) is tuple:
        storage = _of_arrays(kind, format, arg1[0], arg1[1:], shape, copy)
    else:
        entries = Entries((values := operand(as_plain_array(arg1))).dtype)
        storage = Storage(kind(entries.add(values), **options), entries, may_hold_zeros=True)
    if shape is not None and tuple(shape) != storage.numbers.shape:
        raise ValueError(f"inconsistent shapes {shape} and {storage.numbers.shape}")
    storage = storage if format == "coo" else storage.in_format(format)
    a = as_sparse(storage.rearranged(lambda x: kind(x, copy=copy or format in LISTED, **options), is_pure=True))
    return a if dtype is None else a.astype(dtype, copy=False)


def as_sparse_matrix(x: Operand) -> AnySparse:
    return x if is_sparse(x) else _construct(scipy.sparse.coo_matrix, np.atleast_2d(operand(as_plain_array(x))))


@implements(scipy.sparse.kron)
def kron(A: Operand, B: Operand, format: str | None = None) -> AnySparse:
    a, b = storage_of(as_sparse_matrix(A)), storage_of(as_sparse_matrix(B))
    pattern = scipy.sparse.kron(a.distinct().ones(), b.distinct().ones(), format)
    (rows, columns, x), (inner_rows, inner_columns, y) = a.triplets(), b.triplets()
    height, width = b.numbers.shape
    rows, columns = np.add.outer(rows * height, inner_rows), np.add.outer(columns * width, inner_columns)
    return as_sparse(Storage.assembled(pattern, rows.ravel(), columns.ravel(), np.outer(x, y).ravel()))


@implements(scipy.sparse.kronsum)
def kronsum(A: Operand, B: Operand, format: str | None = None) -> AnySparse:
    a, b = as_sparse_matrix(A), as_sparse_matrix(B)
    if a.shape[0] != a.shape[1] or b.shape[0] != b.shape[1]:
        raise ValueError("A and B must be square")
    eye = scipy.sparse.eye if is_spmatrix(a) and is_spmatrix(b) else scipy.sparse.eye_array
    left, right = kron(eye(b.shape[0], dtype=a.dtype), a, "coo"), kron(b, eye(a.shape[0], dtype=b.dtype), "coo")
    return add(left, right).asformat(format)


@implements(scipy.sparse.find)
@switches_for_caller()
def find(A: Operand) -> tuple[np.ndarray, np.ndarray, Array]:
    a = as_sparse_matrix(A)
    rows, columns, _ = scipy.sparse.find(not_equal(a, 0))
    return rows, columns, np.ravel(as_plain_array(a.tocsr()[rows, columns])) if len(rows) else np.zeros(0, a.dtype)


def _class_test(original: Callable[[Any], bool], x: Any) -> bool:
    return original(scipy_class(x)((1, 1)) if is_sparse(x) else None)


for _name in "diags diags_array spdiags block_array block_diag bmat hstack vstack tril triu".split():  # noqa: SIM905
    implements(_original := getattr(scipy.sparse, _name))(functools.partial(_from_first_argument, _original))
for _name in ("issparse", "isspmatrix", *[name for name in scipy.sparse.__all__ if name.startswith("isspmatrix_")]):
    implements(_original := getattr(scipy.sparse, _name))(functools.partial(_class_test, _original))
for _kind in CLASSES:
    implements_by_name(_kind, ignored="maxprint")(functools.partial(_construct, _kind))
