"""The sparse matrix with traced entries, and the operators that it shares with SciPy's constant ones."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple, NoReturn

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike
from typing_extensions import override

from fad.array.indexing import taken
from fad.array.operands import converted, operand, promoted_arrays, unsupported, weak_type
from fad.core.arrays import Array
from fad.core.overrides import implements
from fad.overrides.scipy.sparse.products import SciPySparse, constant_product, traced_product
from fad.primitives.gather import gather, scatter_add
from fad.primitives.movement import moved

AnySparse = Any
"""A `Sparse` or a `SciPySparse`."""

Operand = Any
"""The other operand of a sparse matrix: an `AnySparse` or an `ArrayLike`."""


def is_sparse(a: object) -> bool:
    return isinstance(a, Sparse) or scipy.sparse.issparse(a)


def as_sparse(a: AnySparse) -> Sparse:
    """`a` as a `Sparse`, copied if it is one of SciPy's sparse matrices."""
    if isinstance(a, Sparse):
        return a
    if a.ndim != 2:
        raise unsupported("a sparse array that is not a matrix", "Use .toarray()")
    coo = a.tocoo()
    rows, columns = coo.row.astype(np.intp), coo.col.astype(np.intp)
    return Sparse(coo.data.copy(), rows, columns, tuple(map(int, a.shape)), _is_spmatrix(a))


def _is_spmatrix(a: AnySparse) -> bool:
    return a.is_spmatrix if isinstance(a, Sparse) else isinstance(a, scipy.sparse.spmatrix)


def _product(a: AnySparse, x: Array, axis: int) -> Array:
    if not x.shape or a.ndim > 2:
        raise unsupported("a sparse product with a scalar, or with a stack of matrices,", "Use * for a scalar")
    if x.shape[axis] != a.shape[-1]:
        raise ValueError(f"dimension mismatch: a sparse matrix of shape {a.shape} meets an array of {x.shape}")
    if a.ndim == 1:
        return np.sum(_product(a.reshape(1, -1), x, axis), axis)
    x = moved(x, axis, 0)
    if isinstance(a, Sparse):
        return moved(traced_product(a.entries, a.rows, a.columns, a.shape[0], x), 0, axis)
    return moved(constant_product(a, x), 0, axis)


def _sparse_product(a: Sparse, b: Sparse) -> Sparse:
    """Each entry (i, k) of `a` meets each entry (k, j) of `b`."""
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"dimension mismatch: sparse matrices of shapes {a.shape} and {b.shape}")
    pairs = (_selection(a.columns, a.shape[1]) @ _selection(b.rows, b.shape[0]).T).tocoo()
    entries = taken(a.entries, pairs.row, 0) * taken(b.entries, pairs.col, 0)
    return merged(Sparse(entries, a.rows[pairs.row], b.columns[pairs.col], (a.shape[0], b.shape[1]), a.is_spmatrix))


def _selection(positions: np.ndarray, n: int) -> SciPySparse:
    """The matrix that picks these elements of a vector of length `n`."""
    return scipy.sparse.eye_array(n, format="csr")[positions]


def merged(a: Sparse) -> Sparse:
    """`a` with its duplicate entries summed, so that each position has at most one."""
    places, numbers = np.unique(a.rows * a.shape[1] + a.columns, return_inverse=True)
    entries = scatter_add(np.zeros(len(places), a.dtype), a.entries, numbers, axes=(0,))
    return a._replace(entries=entries, rows=places // a.shape[1], columns=places % a.shape[1])


def _matmul(a: AnySparse, b: Operand) -> Any:
    if is_sparse(b):
        return _sparse_product(as_sparse(a), as_sparse(b))
    return _product(a, operand(b), max(operand(b).ndim - 2, 0))


def _rmatmul(a: AnySparse, b: Operand) -> Any:
    return _matmul(b, a) if is_sparse(b) else _product(a.T, operand(b), operand(b).ndim - 1)


def _dot(a: AnySparse, other: Operand) -> Any:
    if not is_sparse(other) and operand(other).ndim > 2:
        raise unsupported("a sparse matrix's dot with more than two dimensions", "Use @")
    return _matmul(a, other)


def _multiply(a: AnySparse, other: Operand) -> Sparse:
    a = as_sparse(a)
    if is_sparse(other) or np.broadcast_shapes(a.shape, operand(other).shape) != a.shape:
        raise unsupported("this elementwise product of a sparse matrix", "Use a dense factor that is no larger")
    factor = (
        gather(np.broadcast_to(operand(other), a.shape), a.rows, a.columns, axes=(0, 1))
        if operand(other).ndim
        else other
    )
    return a._replace(entries=a.entries * factor)


def _is_matrix_product(a: AnySparse, b: Operand) -> bool:
    return _is_spmatrix(a) and (is_sparse(b) or operand(b).ndim > 0)


def _mul(a: AnySparse, b: Operand) -> Any:
    return _matmul(a, b) if _is_matrix_product(a, b) else _multiply(a, b)


def _rmul(a: AnySparse, b: Operand) -> Any:
    return _mul(b, a) if is_sparse(b) else _rmatmul(a, b) if _is_matrix_product(a, b) else _multiply(a, b)


def _truediv(a: AnySparse, b: Operand) -> Sparse:
    return _multiply(a, b if is_sparse(b) else 1 / (b if weak_type(b) else operand(b)))


def _add(a: AnySparse, b: Operand) -> Any:
    if type(b) is int and not b:  # the built-in sum() starts from 0
        return a
    if not (is_sparse(a) and is_sparse(b)):
        raise unsupported("the sum of a sparse matrix and a dense one", "Use .toarray(), or scipy.sparse.diags")
    a, b = as_sparse(a), as_sparse(b)
    if a.shape != b.shape:
        raise ValueError(f"inconsistent shapes {a.shape} and {b.shape}")
    entries = np.concatenate(promoted_arrays(a.entries, b.entries))
    return a._replace(entries=entries, rows=np.append(a.rows, b.rows), columns=np.append(a.columns, b.columns))


def _radd(a: AnySparse, b: Operand) -> Any:
    return _add(b, a) if is_sparse(b) else _add(a, b)


def _sub(a: AnySparse, b: Operand) -> Any:
    return _add(a, -b)


def _rsub(a: AnySparse, b: Operand) -> Any:
    return _radd(-a, b)


class _Parts(NamedTuple):
    entries: Array  # as in COO format, entries at the same position are summed
    rows: np.ndarray
    columns: np.ndarray
    shape: tuple[int, ...]
    is_spmatrix: bool  # the older kind, for which * is the matrix product


class Sparse(_Parts):
    """An immutable sparse matrix with traced entries. It is a tuple so that a scan of arguments finds its tracer."""

    __slots__ = ()
    __array_ufunc__ = None
    ndim = 2

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.entries.dtype

    def transpose(self) -> Sparse:
        return self._replace(rows=self.columns, columns=self.rows, shape=self.shape[::-1])

    def astype(self, dtype: DTypeLike) -> Sparse:
        return self._replace(entries=converted(self.entries, dtype))

    def toarray(self) -> Array:
        return scatter_add(np.zeros(self.shape, self.dtype), self.entries, self.rows, self.columns, axes=(0, 1))

    def todense(self) -> Array:
        if self.is_spmatrix:
            raise unsupported(".todense(), which gives an np.matrix,", "Use .toarray()")
        return self.toarray()

    def diagonal(self) -> Array:
        (on,) = np.nonzero(self.rows == self.columns)
        return scatter_add(np.zeros(min(self.shape), self.dtype), taken(self.entries, on, 0), self.rows[on], axes=(0,))

    def sum(self, axis: int | None = None) -> Array:
        if axis is None:
            return np.sum(self.entries)
        if self.is_spmatrix:
            raise unsupported("a sum of a sparse matrix that gives an np.matrix", "Write A @ np.ones(n)")
        return _product(self if axis % 2 else self.T, np.ones(self.shape[axis], self.dtype), 0)

    def __neg__(self) -> Sparse:
        return self._replace(entries=-self.entries)

    @override
    def __getitem__(self, key: Any) -> Sparse:  # type: ignore[override]
        """Some rows and some columns: by slices, by one vector, or by `np.ix_`."""
        keys = key if isinstance(key, tuple) else (key, slice(None))
        rows, columns = (
            np.arange(n)[np.asarray(k) if np.ndim(k) else k] for n, k in zip(self.shape, keys, strict=True)
        )
        is_block = rows.ndim == columns.ndim == 1 and any(isinstance(k, slice) for k in keys)
        if not (is_block or rows.shape[1:] == columns.shape[:-1] == (1,)):
            raise unsupported("reading single elements or rows of a sparse matrix", "Use slices, or np.ix_")
        left, right = (_selection(k.ravel(), n).astype(bool) for k, n in zip((rows, columns), self.shape, strict=True))
        return _matmul(_matmul(left, self), right.T)._replace(is_spmatrix=self.is_spmatrix)

    def _same(self, copy: bool = False) -> Sparse:
        return self

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise unsupported(
            "changing, comparing or converting a sparse matrix", "Write A = A * c for A *= c, or use .toarray()"
        )

    T = mT = property(transpose)
    copy = tocoo = tocsc = tocsr = todia = _same
    __imul__ = __itruediv__ = __setitem__ = __array__ = __eq__ = __ne__ = _refuse
    __matmul__, __rmatmul__, dot, multiply, __truediv__ = _matmul, _rmatmul, _dot, _multiply, _truediv
    __mul__, __rmul__, __add__, __radd__, __sub__, __rsub__ = _mul, _rmul, _add, _radd, _sub, _rsub


_SHARED = "__matmul__ __rmatmul__ dot multiply __truediv__ __mul__ __rmul__ __add__ __radd__ __sub__ __rsub__"
for _format, _kind in itertools.product(("bsr", "coo", "csc", "csr", "dia", "dok", "lil"), ("array", "matrix")):
    for _name in _SHARED.split():
        implements(getattr(getattr(scipy.sparse, f"{_format}_{_kind}"), _name))(getattr(Sparse, _name))

# Every format but LIL inherits these, which change nothing in place: `A += B` means `A = A + B`.
implements(scipy.sparse.csr_array.__iadd__)(Sparse.__add__)
implements(scipy.sparse.csr_array.__isub__)(Sparse.__sub__)
