"""Sparse matrices from traced values. SciPy is given the values' serial numbers, and shows where each one goes."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np
import scipy.sparse

from fad.core.tracing import Array, concrete
from fad.core.twins import twin
from fad.numpy.indexing import taken
from fad.numpy.operands import operand, promoted_arrays
from fad.scipy.sparse.matrices import Sparse, as_sparse


def _numbered(values: Any, found: list[Array]) -> Any:
    """Arrays, perhaps in a list, with their elements numbered on from those `found` so far. The first is 1."""
    if isinstance(values, list | tuple):
        return [_numbered(part, found) for part in values]
    start, x = 1.0 + sum(map(len, found)), operand(values)
    found.append(x.ravel())
    return (start + np.arange(x.size)).reshape(x.shape)[()]


def _filled(numbered: Any, found: list[Array], dtype: Any) -> Sparse:
    a = as_sparse(numbered)
    stored = a.entries > 0
    entries = taken(np.concatenate(promoted_arrays(*found)), a.entries[stored].astype(np.intp) - 1, 0)
    a = a._replace(entries=entries, rows=a.rows[stored], columns=a.columns[stored])
    return a if dtype is None else a.astype(dtype)


def _from_diagonals(original: Any, *args: Any, **kwargs: Any) -> Sparse:
    given = inspect.signature(original).bind(*args, **kwargs)
    first, dtype = next(iter(given.arguments)), given.arguments.pop("dtype", None)
    found: list[Array] = []
    given.arguments[first] = _numbered(given.arguments[first], found)
    return _filled(original(*given.args, **given.kwargs), found, dtype)


def _positions(x: Any) -> Any:
    return tuple(map(_positions, x)) if type(x) is tuple and np.ndim(x[0]) else concrete(operand(x))


def _from_parts(kind: type, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> Sparse:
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


for _original in (scipy.sparse.diags, scipy.sparse.diags_array, scipy.sparse.spdiags):
    twin(_original)(functools.partial(_from_diagonals, _original))
for _format in ("coo", "csc", "csr", "dia"):
    for _kind in (getattr(scipy.sparse, f"{_format}_{flavour}") for flavour in ("array", "matrix")):
        twin(_kind)(functools.partial(_from_parts, _kind))
