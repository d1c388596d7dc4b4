"""Sparse linear systems. Options such as the column ordering affect only rounding, so SciPy's defaults are used."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from typing_extensions import override

from fad.array.indexing import taken
from fad.array.operands import converted, inexact, promoted_arrays, unsupported
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.primitive import Flags, Params, Primitive
from fad.overrides.scipy.signatures import implements_by_name
from fad.overrides.scipy.sparse.matrices import AnySparse, as_sparse, is_sparse
from fad.overrides.scipy.sparse.products import columns_of, traced_product
from fad.primitives.linalg.stacks import total
from fad.primitives.movement import moved, reshaped, with_batch_axis
from fad.primitives.rules import Linear, unary_linear


@functools.lru_cache(maxsize=2)  # a loop of time steps solves with one matrix, and its derivative with the transpose
def _solver(n: int, dtype: np.dtype[Any], entries: bytes, rows: bytes, columns: bytes) -> Callable[[Any], Any]:
    places = np.frombuffer(rows, np.intp), np.frombuffer(columns, np.intp)
    matrix = scipy.sparse.csc_array((np.frombuffer(entries, dtype), places), (n, n))
    try:
        return scipy.sparse.linalg.splu(matrix).solve
    except RuntimeError:  # the matrix is singular, and spsolve then warns and returns NaN
        return functools.partial(scipy.sparse.linalg.spsolve, matrix)


def _solve(b: np.ndarray, *matrix: Any) -> np.ndarray:
    if not b.size:
        return b.copy()
    return _solver(len(b), b.dtype, *[x.tobytes() for x in matrix])(columns_of(b)).reshape(b.shape)


def _batch(size: int, mapped: Flags, b: Array, entries: Array, rows: Array, columns: Array) -> Array:
    if not mapped[1]:
        return moved(_sparse_solve(moved(b, 0, 1), entries, rows, columns), 1, 0)
    b = with_batch_axis(b, size, mapped[0])  # solve the batch as one block-diagonal system
    places = [(np.arange(size)[:, None] * b.shape[1] + x).ravel() for x in (rows, columns)]
    return _sparse_solve(b.reshape(size * b.shape[1], *b.shape[2:]), entries.ravel(), *places).reshape(b.shape)


class _SparseSolve(Primitive):
    """`sparse_solve(b, entries, rows, columns)` solves along the first axis of `b`."""

    differentiable = True

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return (False, True, True, True), needs_grad[1]

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Array, args: Sequence[Array], params: Params) -> Array:
        (db, d_entries, *_), (_, entries, rows, columns) = tangents, args
        change = None if d_entries is None else -traced_product(d_entries, rows, columns, len(out), out)
        return self(total(db, change), entries, rows, columns)

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Array, args: Sequence[Array], params: Params
    ) -> Sequence[Array | None]:
        _, entries, rows, columns = args
        y, others = self(g, entries, columns, rows), tuple(range(1, g.ndim))
        d_entries = -np.sum(taken(y, rows, 0) * taken(out, columns, 0), others) if needs_grad[1] else None
        return y, d_entries, None, None


_sparse_solve: Primitive = _SparseSolve("sparse_solve", _solve, lambda b, *matrix: b, _batch)


def _right_side(b: ArrayLike, shape: tuple[int, ...]) -> Array:
    b = inexact(b)
    if b.ndim not in (1, 2) or shape != (len(b), len(b)):
        raise ValueError(f"a system takes a square matrix and a vector or matrix, not shapes {shape} and {b.shape}")
    return b


def _solved(a: AnySparse, rhs: ArrayLike, trans: str = "N") -> Array:
    if not is_sparse(a) or is_sparse(rhs):
        raise unsupported("a dense matrix or a sparse right-hand side", "Use np.linalg.solve, or .toarray()")
    a = as_sparse(a) if trans == "N" else as_sparse(a).transpose()
    b, entries, _ = promoted_arrays(_right_side(rhs, a.shape), a.entries, np.float32(0))
    return _sparse_solve(b, entries.conj() if trans == "H" else entries, a.rows, a.columns)


@implements(scipy.sparse.linalg.spsolve)
def spsolve(A: AnySparse, b: ArrayLike, permc_spec: str | None = None, use_umfpack: bool = True) -> Array:
    x = _solved(A, b)
    return reshaped(x, x.shape[:1]) if x.shape[1:] == (1,) else x


@implements(scipy.sparse.linalg.factorized)
def factorized(A: AnySparse) -> Callable[..., Array]:
    return functools.partial(_solved, A)


@implements_by_name(scipy.sparse.linalg.splu, ignored="diag_pivot_thresh relax panel_size", refused="options")
def splu(A: AnySparse, permc_spec: str | None = None) -> SimpleNamespace:
    return SimpleNamespace(solve=factorized(A), shape=A.shape)


class _Factors:
    """The `SuperLU` factors of a constant matrix, made picklable. Being immutable, they are a primitive's parameter."""

    def __init__(self, lu: Any) -> None:
        self.lu = scipy.sparse.linalg.splu(lu) if scipy.sparse.issparse(lu) else lu

    def __reduce__(self) -> tuple[Any, ...]:
        return _Factors, ((self.lu.L @ self.lu.U)[self.lu.perm_r][:, self.lu.perm_c],)


_factored_solve: Linear = unary_linear(
    "factored_solve",
    lambda b, factors, transposed: factors.lu.solve(columns_of(b), "NT"[transposed]).reshape(b.shape),
    lambda b, **params: b,
    lambda size, b, **params: moved(_factored_solve(moved(b, 0, 1), **params), 1, 0),
    lambda g, b, factors, transposed: _factored_solve(g, factors=factors, transposed=not transposed),
)


@implements(scipy.sparse.linalg.SuperLU.solve)
def _solve_by_factors(self: scipy.sparse.linalg.SuperLU, rhs: ArrayLike, trans: str = "N") -> Array:
    b = _right_side(rhs, self.shape)
    dtype = self.solve(np.zeros((len(b), 0), b.dtype), trans).dtype  # SciPy checks the arguments too
    solve = functools.partial(_factored_solve, factors=_Factors(self), transposed=trans != "N")
    return solve(converted(b, dtype).conj()).conj() if trans == "H" else solve(converted(b, dtype))
