"""Sparse matrices from traced values.

SciPy's own constructor is called with a serial number in place of each value, which shows where each value goes.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from fad.array.indexing import taken
from fad.array.operands import operand, promoted_arrays
from fad.core.arrays import Array
from fad.core.overrides import implements
from fad.core.tracing import concrete
from fad.overrides.scipy.signatures import implements_by_name
from fad.overrides.scipy.sparse.matrices import Operand, Sparse, as_sparse, is_sparse, merged
from fad.overrides.scipy.sparse.products import SciPySparse


def _numbered(values: Any, found: list[Array]) -> Any:
    """Replace the elements of an array, or of a list of arrays, by serial numbers, and append the values to `found`.

    The numbers start at 1, so that 0 still means no entry.
    """
    if isinstance(values, list | tuple):
        return [_numbered(part, found) for part in values]
    start, x = 1.0 + sum(map(len, found)), operand(values)
    found.append(x.ravel())
    return (start + np.arange(x.size)).reshape(x.shape)[()]


def _filled(numbered: SciPySparse, found: list[Array], dtype: DTypeLike | None) -> Sparse:
    """Replace the serial numbers in one of SciPy's sparse matrices by the values in `found`."""
    a = as_sparse(numbered)
    stored = a.entries > 0
    entries = taken(np.concatenate(promoted_arrays(*found)), a.entries[stored].astype(np.intp) - 1, 0)
    a = a._replace(entries=entries, rows=a.rows[stored], columns=a.columns[stored])
    return a if dtype is None else a.astype(dtype)


def _from_diagonals(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Sparse:
    given = inspect.signature(original).bind(*args, **kwargs)
    first, dtype = next(iter(given.arguments)), given.arguments.pop("dtype", None)
    found: list[Array] = []
    given.arguments[first] = _numbered(given.arguments[first], found)
    return _filled(original(*given.args, **given.kwargs), found, dtype)


def _positions(x: Any) -> Any:
    return tuple(map(_positions, x)) if type(x) is tuple and np.ndim(x[0]) else concrete(operand(x))


def _from_parts(
    kind: type, arg1: Any, shape: Sequence[int] | None = None, dtype: DTypeLike | None = None, copy: bool = False
) -> Sparse:
    found: list[Array] = []
    if isinstance(arg1, Sparse):
        a = arg1 if dtype is None else arg1.astype(dtype)
    elif isinstance(arg1, tuple):
        entries, *places = arg1
        is_coo = len(places) == 1 and not kind.__name__.startswith("dia")  # other formats would add up repeated entries
        numbered = (_numbered(operand(entries), found), *map(_positions, places))
        a = _filled((scipy.sparse.coo_array if is_coo else kind)(numbered, shape), found, dtype)
    else:
        a = _filled(kind(_numbered(operand(arg1), found)), found, dtype)
    if shape is not None and tuple(shape) != a.shape:
        raise ValueError(f"inconsistent shapes {shape} and {a.shape}")
    return a._replace(is_spmatrix=issubclass(kind, scipy.sparse.spmatrix))


def _numbered_blocks(blocks: Any, found: list[Array]) -> Any:
    if not is_sparse(blocks):
        if isinstance(blocks, list | tuple):
            return [_numbered_blocks(block, found) for block in blocks]
        return None if blocks is None else _numbered(blocks, found)
    a = merged(as_sparse(blocks))
    kind = scipy.sparse.coo_matrix if a.is_spmatrix else scipy.sparse.coo_array
    return kind((_numbered(a.entries, found), (a.rows, a.columns)), a.shape)


def _from_blocks(
    original: Callable[..., Any], blocks: Any, format: str | None = None, dtype: DTypeLike | None = None
) -> Sparse:
    found: list[Array] = []
    return _filled(original(_numbered_blocks(blocks, found)), found, dtype)


@implements(scipy.sparse.kron)
def kron(A: Operand, B: Operand, format: str | None = None) -> Sparse:
    factors = [x if is_sparse(x) else _from_parts(scipy.sparse.coo_matrix, operand(x)) for x in (A, B)]
    a, b = map(as_sparse, factors)
    rows, columns = np.add.outer(a.rows * b.shape[0], b.rows), np.add.outer(a.columns * b.shape[1], b.columns)
    shape = a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]
    entries = np.outer(a.entries, b.entries)
    return Sparse(entries.ravel(), rows.ravel(), columns.ravel(), shape, a.is_spmatrix and b.is_spmatrix)


for _original in (scipy.sparse.diags, scipy.sparse.diags_array, scipy.sparse.spdiags):
    implements(_original)(functools.partial(_from_diagonals, _original))
for _name in ("block_array", "bmat", "hstack", "vstack"):
    implements(getattr(scipy.sparse, _name))(functools.partial(_from_blocks, getattr(scipy.sparse, _name)))
implements(scipy.sparse.block_diag)(
    lambda mats, format=None, dtype=None: _from_blocks(scipy.sparse.block_diag, mats, format, dtype)
)
for _format in ("coo", "csc", "csr", "dia"):
    for _kind in (getattr(scipy.sparse, f"{_format}_{flavour}") for flavour in ("array", "matrix")):
        implements_by_name(_kind, ignored="maxprint")(functools.partial(_from_parts, _kind))
