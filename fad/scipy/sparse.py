"""A constant sparse matrix applied to a traced array, and systems with a traced right-hand side.

The matrix enters a primitive as the three arrays of its CSR form, so it is kept as any other constant is.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from fad.core.program import Type
from fad.core.tracing import Array
from fad.core.twins import twin
from fad.numpy.operands import converted, inexact, operand, unsupported
from fad.primitives.movement import moved, reshaped
from fad.primitives.rules import Flags, Linear
from fad.scipy import drop_ins


def _along_first_axis(name: str, action: Callable[[Any, Any], Any]) -> Linear:
    """A primitive that applies `action(matrix, columns)` along the first axis of an array."""

    def abstract(x: Type, *csr: Type, shape: tuple[int, int], transposed: bool) -> Type:
        return Type((shape[transposed], *x.shape[1:]), x.dtype)

    def impl(x: Any, *csr: Any, shape: tuple[int, int], transposed: bool) -> Any:
        matrix = scipy.sparse.csc_array(csr, shape[::-1]) if transposed else scipy.sparse.csr_array(csr, shape)
        columns = x if x.ndim == 1 else x.reshape(len(x), math.prod(x.shape[1:]))
        return action(matrix, columns).reshape(shape[transposed], *x.shape[1:])

    def batch(size: int, mapped: Flags, x: Array, *csr: Array, **params: Any) -> Array:
        return moved(primitive(moved(x, 0, 1), *csr, **params), 1, 0)

    def transpose(g: Array, wanted: Flags, x: Type, *csr: Array, shape: Any, transposed: bool) -> Sequence[Array]:
        return primitive(g, *csr, shape=shape, transposed=not transposed), None, None, None

    primitive = Linear(name, impl, abstract, batch, transpose, linear=slice(1))
    return primitive


def _solve(matrix: Any, b: Any) -> Any:
    # SuperLU sorts the indices in place.
    return scipy.sparse.linalg.spsolve(matrix.copy(), b).astype(b.dtype, copy=False) if b.size else b.copy()


sparse_matmul = _along_first_axis("sparse_matmul", lambda matrix, x: matrix @ x)
sparse_solve = _along_first_axis("sparse_solve", _solve)


def _applied(primitive: Linear, matrix: Any, x: Array, axis: int, transposed: bool = False) -> Array:
    if x.shape[axis] != matrix.shape[not transposed]:
        raise ValueError(f"dimension mismatch: a sparse matrix of shape {matrix.shape} meets an array of {x.shape}")
    # A transposed CSR matrix is CSC, and needs no conversion.
    matrix, transposed = (matrix.T, not transposed) if matrix.format == "csc" else (matrix.tocsr(), transposed)
    dtype = np.result_type(matrix.dtype, x.dtype, *[np.float32] * (x.dtype == np.float16))
    csr = matrix.data.astype(dtype, copy=False), matrix.indices, matrix.indptr
    shape = (int(matrix.shape[0]), int(matrix.shape[1]))
    return moved(primitive(moved(converted(x, dtype), axis, 0), *csr, shape=shape, transposed=transposed), 0, axis)


def _product(matrix: Any, x: Any, *, reflected: bool) -> Array:
    if isinstance(matrix, Scaled):
        return matrix.factor * _product(matrix.matrix, x, reflected=reflected)
    x = operand(x)
    if not x.shape or matrix.ndim > 2:
        raise unsupported("a sparse product with a scalar, or with a stack of matrices,", "Use * for a scalar")
    axis = x.ndim - 1 if reflected else max(x.ndim - 2, 0)
    if matrix.ndim == 2:
        return _applied(sparse_matmul, matrix, x, axis, reflected)
    return np.sum(_applied(sparse_matmul, matrix.reshape(1, -1), x, axis), axis)


def matmul(self: Any, other: Any) -> Array:
    return _product(self, other, reflected=False)


def rmatmul(self: Any, other: Any) -> Array:
    return _product(self, other, reflected=True)


def dot(self: Any, other: Any) -> Array:
    if np.ndim(other) > 2:
        raise unsupported("a sparse matrix's dot with more than two dimensions", "Use @")
    return matmul(self, other)


def multiply(self: Any, other: Any) -> Scaled:
    if np.ndim(other):
        raise unsupported("an elementwise product with a sparse array", "Use @ for the matrix product, or .toarray()")
    if isinstance(self, Scaled):
        return Scaled(self.matrix, self.factor * other)
    return Scaled(self.copy(), other * 1)


def _is_matrix_product(self: Any, other: Any) -> bool:
    return np.ndim(other) > 0 and isinstance(self.matrix if isinstance(self, Scaled) else self, scipy.sparse.spmatrix)


def mul(self: Any, other: Any) -> Any:
    return matmul(self, other) if _is_matrix_product(self, other) else multiply(self, other)


def rmul(self: Any, other: Any) -> Any:
    return rmatmul(self, other) if _is_matrix_product(self, other) else multiply(self, other)


def truediv(self: Any, other: Any) -> Scaled:
    return multiply(self, 1 / other)


class Scaled:
    """A traced number times a sparse matrix, waiting for the rest of `c * A @ x`."""

    __array_ufunc__ = None
    __matmul__, __rmatmul__, __mul__, __rmul__, __truediv__, dot = matmul, rmatmul, mul, rmul, truediv, dot

    def __init__(self, matrix: Any, factor: Array) -> None:
        self.matrix, self.factor, self.shape = matrix, factor, matrix.shape

    @property
    def T(self) -> Scaled:
        return Scaled(self.matrix.T, self.factor)

    def __neg__(self) -> Scaled:
        return Scaled(self.matrix, -self.factor)

    def toarray(self) -> Array:
        return self.factor * self.matrix.toarray()

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise unsupported("a sparse matrix with traced entries, outside a product,", "Write A @ x + c * B @ x")

    __add__ = __radd__ = __sub__ = __rsub__ = __getitem__ = __array__ = _refuse


_METHODS = {"__matmul__": matmul, "__rmatmul__": rmatmul, "dot": dot, "multiply": multiply}
_METHODS |= {"__mul__": mul, "__rmul__": rmul, "__truediv__": truediv}
for _format, _kind in itertools.product(("bsr", "coo", "csc", "csr", "dia", "dok", "lil"), ("array", "matrix")):
    for _name, _method in _METHODS.items():
        twin(getattr(getattr(scipy.sparse, f"{_format}_{_kind}"), _name))(_method)


@twin(scipy.sparse.linalg.spsolve)
def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Array:
    """The ordering and the library change no result but by rounding, and are left to SciPy's defaults."""
    if isinstance(A, Scaled):
        return spsolve(A.matrix, b) / A.factor
    if not scipy.sparse.issparse(A):
        raise unsupported("spsolve with a dense or traced matrix", "Use np.linalg.solve, or scipy.linalg.solve_banded")
    b = inexact(b)
    if A.ndim != 2 or A.shape[0] != A.shape[1] or b.ndim not in (1, 2):
        raise ValueError(f"spsolve takes a square matrix and a vector or matrix, not shapes {A.shape} and {b.shape}")
    x = _applied(sparse_solve, A, b, 0)
    return reshaped(x, b.shape[:1]) if b.shape[1:] == (1,) else x


drop_ins(__name__, "linalg")
