"""The operators and reductions of sparse matrices. Either operand may be traced, or one of SciPy's constant ones."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse.linalg
from numpy.typing import DTypeLike

from fad.array.indexing import taken
from fad.array.operands import converted, holds_tracer, one_axis, operand, promoted_arrays, unsupported, weak_type
from fad.core.arrays import Array
from fad.core.sites import switches_for_caller
from fad.overrides.scipy.sparse.dense import as_matrix, as_plain_array, is_matrix
from fad.overrides.scipy.sparse.indexing import setitem
from fad.overrides.scipy.sparse.matrices import (
    AnySparse,
    Operand,
    as_sparse,
    is_constant,
    is_sparse,
    is_spmatrix,
    storage_of,
    writable_storage,
)
from fad.overrides.scipy.sparse.products import SciPySparse, constant_product, traced_product
from fad.overrides.scipy.sparse.storage import LISTED, Storage, decided, numbers_at, with_data
from fad.primitives.gather import gather, scatter_add
from fad.primitives.movement import moved


def _dense(x: Operand) -> Array:
    return operand(as_plain_array(x))


def _is_operand(x: Operand) -> bool:
    """False for such as a `LinearOperator`, whose reflected method Python then tries."""
    return is_sparse(x) or hasattr(x, "__array__") or isinstance(x, int | float | complex | list | tuple | np.generic)


def _is_scalar(x: Operand) -> bool:
    return not is_sparse(x) and not _dense(x).ndim


def _as_dense_result(a: AnySparse, x: Array) -> Any:
    return as_matrix(x) if is_spmatrix(a) else x


def mapped(a: AnySparse, f: Callable[[Array], Array], *, is_linear: bool = False) -> AnySparse:
    """`f` of each element, for an `f` that takes 0 to 0."""
    storage = storage_of(a)
    return as_sparse((storage if is_linear else storage.distinct()).mapped(f))


def toarray(self: AnySparse, order: str | None = None) -> Array:
    storage = storage_of(self)
    if self.format in LISTED:
        x = storage.entries.take(storage.numbers.toarray())
    else:
        rows, columns, values = storage.triplets()
        x = scatter_add(np.zeros((1, *self.shape)[-2:], self.dtype), values, rows, columns, axes=(0, 1))
    return x.reshape(self.shape).copy(order or ("F" if self.format == "csc" else "C"))


def todense(self: AnySparse, order: str | None = None) -> Any:
    return _as_dense_result(self, toarray(self, order))


def _product(a: AnySparse, x: Array, axis: int, transposed: bool = False) -> Array:
    """`a @ x` or `a.T @ x`, along one axis of `x`."""
    if not x.shape or a.ndim > 2:
        raise unsupported("a sparse product with a scalar, or with a stack of matrices,", "Use * for a scalar")
    if x.shape[axis] != a.shape[0 if transposed else -1]:
        raise ValueError(f"dimension mismatch: a sparse matrix of shape {a.shape} meets an array of {x.shape}")
    if a.ndim == 1:
        return np.sum(_product(a.reshape(1, -1), x, axis), axis)
    x = moved(x, axis, 0)
    if is_constant(a):
        return moved(constant_product(a.T if transposed else a, x), 0, axis)
    rows, columns, values = a.storage.triplets()
    places = (columns, rows) if transposed else (rows, columns)
    return moved(traced_product(values, *places, a.shape[transposed], x), 0, axis)


def _sparse_product(a: AnySparse, b: AnySparse) -> Any:
    """Each entry (i, k) of `a` meets each entry (k, j) of `b`."""
    if a.ndim == 1 or b.ndim == 1:
        raise unsupported("the product of a sparse vector and a sparse array", "Use .toarray() for the vector")
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"dimension mismatch: sparse matrices of shapes {a.shape} and {b.shape}")
    left, right = storage_of(a), storage_of(b)
    pattern = left.ones() @ right.ones()
    (rows, inner, x), (starts, columns, y) = left.triplets(), right.triplets()
    by_row = scipy.sparse.csr_array((np.ones(len(y)), (starts, np.arange(len(y)))), (b.shape[0], len(y)))
    pairs = by_row[inner]
    i, j = np.repeat(np.arange(len(inner)), np.diff(pairs.indptr)), pairs.indices
    return as_sparse(Storage.assembled(pattern, rows[i], columns[j], taken(x, i, 0) * taken(y, j, 0)))


def matmul(self: AnySparse, other: Operand) -> Any:
    if is_sparse(other):
        return _sparse_product(self, other)
    if not _is_operand(other):
        return NotImplemented
    product = _product(self, x := _dense(other), max(x.ndim - 2, 0))
    return _as_dense_result(self, product) if is_matrix(other) else product


def rmatmul(self: AnySparse, other: Operand) -> Any:
    if is_sparse(other):
        return _sparse_product(other, self)
    if not _is_operand(other):
        return NotImplemented
    product = _product(self, x := _dense(other), x.ndim - 1, transposed=True)
    return _as_dense_result(self, product) if is_matrix(other) else product


def dot(self: AnySparse, other: Operand) -> Any:
    if not is_sparse(other) and _dense(other).ndim > 2:
        raise unsupported("a sparse matrix's dot with more than two dimensions", "Use @")
    return multiply(self, other) if _is_scalar(other) else matmul(self, other)


def _at(x: Operand, rows: np.ndarray, columns: np.ndarray) -> Array:
    """The elements of a sparse or dense operand, broadcast as far as these places."""
    shape = (1, *x.shape)[-2:]
    rows, columns = (i if n > 1 else np.zeros_like(i) for i, n in zip((rows, columns), shape, strict=True))
    if not is_sparse(x):
        return gather(x.reshape(shape), rows, columns, axes=(0, 1))
    storage = storage_of(x).distinct()
    return storage.entries.take(numbers_at(storage.numbers, rows, columns))


def multiply(self: AnySparse, other: Operand) -> AnySparse:
    if _is_scalar(other):
        factor = other if weak_type(other) else _dense(other)
        return mapped(self, lambda x: x * factor, is_linear=True)
    other = other if is_sparse(other) else _dense(other)
    if other.ndim > 2:
        raise unsupported("the elementwise product of a sparse matrix and a stack of matrices", "Use .toarray()")
    storage = storage_of(self).distinct()
    pattern = storage.ones().multiply(
        storage_of(other).ones() if is_sparse(other) else np.broadcast_to(1.0, other.shape)
    )
    if not is_sparse(pattern):
        return _as_dense_result(self, toarray(self) * other)
    coo = pattern.tocoo()
    rows, columns = (i[coo.data != 0].astype(np.intp) for i in (coo.row, coo.col))
    product = Storage.assembled(pattern, rows, columns, _at(self, rows, columns) * _at(other, rows, columns))
    product.may_hold_zeros = is_sparse(other) or storage.may_hold_zeros or self.format == "dia"
    return as_sparse(product)


def mul(self: AnySparse, other: Operand) -> Any:
    if not _is_operand(other):
        return NotImplemented
    return matmul(self, other) if is_spmatrix(self) and not _is_scalar(other) else multiply(self, other)


def rmul(self: AnySparse, other: Operand) -> Any:
    if is_sparse(other):
        return mul(other, self)
    return rmatmul(self, other) if is_spmatrix(self) and not _is_scalar(other) else multiply(self, other)


def truediv(self: AnySparse, other: Operand) -> AnySparse:
    if is_sparse(other):
        raise unsupported("dividing by a sparse matrix", "Use .toarray(), or multiply by B.power(-1)")
    is_widened = _is_scalar(other) and self.format not in LISTED and np.can_cast(self.dtype, np.float64)
    a = mapped(self, lambda x: converted(x, np.float64), is_linear=True) if is_widened else self  # as SciPy does
    return multiply(a, 1 / (other if weak_type(other) else _dense(other)))


def _sum(a: Operand, b: Operand, subtracts: bool) -> Any:
    if not (_is_operand(a) and _is_operand(b)):
        return NotImplemented
    if is_sparse(a) and is_sparse(b):
        left, right = storage_of(a), storage_of(b)
        pattern = left.ones() + right.ones()
        (*first, x), (*second, y) = left.triplets(), right.triplets()
        x, y = promoted_arrays(x, y)
        rows, columns = map(np.append, first, second)
        return as_sparse(Storage.assembled(pattern, rows, columns, np.concatenate([x, -y if subtracts else y])))
    matrix, other = (a, b) if is_sparse(a) else (b, a)
    if _is_scalar(other):
        if holds_tracer(other) or other:
            raise unsupported("the sum of a sparse matrix and a number other than 0", "Use .toarray()")
        return mapped(matrix, np.negative if subtracts and matrix is b else np.positive, is_linear=True)
    x, y = (toarray(z) if z is matrix else np.broadcast_to(_dense(z), matrix.shape) for z in (a, b))
    return _as_dense_result(matrix, x - y if subtracts else x + y)


def add(self: AnySparse, other: Operand) -> Any:
    return _sum(self, other, False)


def radd(self: AnySparse, other: Operand) -> Any:
    return _sum(other, self, False)


def sub(self: AnySparse, other: Operand) -> Any:
    return _sum(self, other, True)


def rsub(self: AnySparse, other: Operand) -> Any:
    return _sum(other, self, True)


def _replace(a: AnySparse, value: Operand) -> AnySparse:
    """`a[:, :] = value` for a LIL or DOK matrix, at a cost in proportion to the entries."""
    if not is_sparse(value):
        setitem(a, (slice(None), slice(None)), value)
        return a
    storage = storage_of(value).distinct().mapped(lambda x: converted(x, a.dtype)).in_format(a.format)
    writable_storage(a).become(storage.rearranged(type(storage_of(a).numbers)))
    return a


def _accumulating(operation: Callable[[AnySparse, Operand], Any]) -> Callable[[AnySparse, Operand], Any]:
    def method(self: AnySparse, other: Operand) -> Any:  # only a LIL matrix is changed in place
        return _replace(self, operation(self, other)) if self.format == "lil" else operation(self, other)

    return method


def _scaling(operation: Callable[[AnySparse, Operand], Any], factor: Callable[[Any], Any]) -> Callable[..., Any]:
    def method(self: AnySparse, other: Operand) -> Any:
        if not _is_scalar(other):
            return operation(self, other)
        if self.format in LISTED:
            return _replace(self, operation(self, other))
        data = writable_storage(self).array()
        data *= factor(other)
        return self

    return method


iadd, isub = _accumulating(add), _accumulating(sub)
imul, itruediv = _scaling(mul, lambda x: x), _scaling(truediv, lambda x: 1 / x)


@switches_for_caller()
def power(self: AnySparse, n: Any, dtype: DTypeLike | None = None) -> AnySparse:
    if not _is_scalar(n) or n == 0:
        raise NotImplementedError("the power of a sparse matrix must be a number other than 0")
    storage = storage_of(self).distinct()
    if not n > 0:
        storage.drop_zeros()
    storage = storage.in_format("csr" if self.format in LISTED or (self.format == "dia" and n < 0) else None)
    return as_sparse(storage.mapped(lambda x: (x if dtype is None else converted(x, dtype)) ** n))


def matrix_power(A: AnySparse, power: int) -> AnySparse:
    if A.shape[0] != A.shape[1] or (power := operator.index(power)) < 0:
        raise ValueError("the power of a sparse matrix needs a square matrix and an exponent that is not negative")
    if not power:
        return scipy.sparse.linalg.matrix_power(storage_of(A).ones(), 0).astype(A.dtype)
    return functools.reduce(operator.matmul, [A] * (power - 1), A.copy())


@switches_for_caller()
def pow_(self: AnySparse, exponent: Any) -> AnySparse:
    return matrix_power(self, exponent) if is_spmatrix(self) else power(self, exponent)


def sum_(self: AnySparse, axis: Any = None, dtype: DTypeLike | None = None) -> Any:
    rows, columns, values = storage_of(self).triplets()
    axes = {one_axis(i, self.ndim) for i in (range(self.ndim) if axis is None else np.atleast_1d(axis))}
    if len(axes) == self.ndim:
        return np.sum(values, dtype=dtype)
    values = converted(values, dtype or np.sum(np.zeros(0, self.dtype)).dtype)
    kept, shape = (columns, (1, self.shape[1])) if 0 in axes else (rows, (self.shape[0], 1))
    totals = scatter_add(np.zeros(shape[0] * shape[1], values.dtype), values, kept, axes=(0,))
    return as_matrix(totals.reshape(shape)) if is_spmatrix(self) else totals


def mean(self: AnySparse, axis: Any = None, dtype: DTypeLike | None = None) -> Any:
    total = sum_(self, axis, dtype)
    return total / (int(np.prod(self.shape)) // total.size)


def extreme(reduce: Callable[..., Array], self: AnySparse, axis: None = None) -> Array:
    if axis is not None:
        raise unsupported("the maximum or minimum of a sparse matrix along an axis", "Use .toarray()")
    values = storage_of(self).distinct().triplets()[2]
    return reduce(values) if len(values) == np.prod(self.shape) else reduce(values, initial=0)


def clamped(ufunc: np.ufunc, self: AnySparse, other: Operand) -> Any:
    """`maximum` or `minimum`."""
    if not is_sparse(other):
        if type(other) in (int, float) and ufunc(0, other) == 0:
            return mapped(self, lambda x: ufunc(x, other))
        if _is_scalar(other):
            raise unsupported(f"this {ufunc.__name__} of a sparse matrix, which may be dense,", "Use .toarray()")
        return _as_dense_result(self, ufunc(toarray(self), _dense(other)))
    pattern = storage_of(self).ones().maximum(storage_of(other).ones())
    rows, columns = (i.astype(np.intp) for i in pattern.reshape((1, *self.shape)[-2:]).nonzero())
    values = ufunc(_at(self, rows, columns), _at(other, rows, columns))
    return as_sparse(Storage.assembled(pattern, rows, columns, values))


def comparison(compare: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """The method for a comparison. Its result is a constant matrix of booleans, whose pattern `jit` guards."""

    @switches_for_caller()
    def method(self: AnySparse, other: Operand) -> SciPySparse:
        a, bound = (sub(self, other), 0) if is_sparse(other) else (self, other)
        if not _is_scalar(bound) or compare(0, bound):
            raise unsupported("a comparison of a sparse matrix whose result is dense", "Use .toarray()")
        storage = storage_of(a).distinct().in_format("csc" if a.format == "csc" else "csr")
        result = with_data(storage.numbers.copy(), decided(compare(storage.entries.take(storage.numbers.data), bound)))
        result.eliminate_zeros()
        return result

    return method


not_equal = comparison(operator.ne)


@switches_for_caller()
def nonzero(self: AnySparse) -> tuple[np.ndarray, ...]:
    storage = storage_of(self).in_format("coo")
    kept = decided(storage.entries.take(storage.numbers.data) != 0)
    return tuple(positions[kept] for positions in storage.numbers.coords)


@switches_for_caller()
def count_nonzero(self: AnySparse, axis: int | None = None) -> Any:
    return not_equal(self, 0).count_nonzero(axis)
