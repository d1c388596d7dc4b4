"""Sparse linear systems. Options such as the column ordering affect only rounding, so SciPy's defaults are used."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from typing_extensions import override

from fad.array.indexing import taken
from fad.array.operands import converted, inexact, operand, promoted_arrays, unsupported
from fad.array.subclasses import is_subclass, new_instance
from fad.capture.runtime.callees import resolve
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.primitive import Flags, Params, Primitive
from fad.core.tracing import Tracer, strip_constant
from fad.core.values import class_of
from fad.overrides.scipy.signatures import implements_by_name
from fad.overrides.scipy.solver_calls import settled
from fad.overrides.scipy.sparse.constructors import as_sparse_matrix
from fad.overrides.scipy.sparse.dense import as_plain_array
from fad.overrides.scipy.sparse.matrices import AnySparse, Operand, is_sparse, scipy_class, storage_of
from fad.overrides.scipy.sparse.products import SciPySparse, columns_of, traced_product
from fad.primitives.checks import check_that
from fad.primitives.linalg.stacks import total
from fad.primitives.movement import moved, reshaped, with_batch_axis
from fad.primitives.rules import Linear, unary_linear

_TRANSPOSED = {"lower": "upper", "upper": "lower"}

Settings = tuple[tuple[str, Any], ...]
"""The keyword arguments of `spilu`."""


@functools.lru_cache(maxsize=2)  # a loop of time steps solves with one matrix
def _solver(
    n: int, dtype: np.dtype[Any], incomplete: Settings | None, entries: bytes, rows: bytes, columns: bytes
) -> Callable[[Any, str], Any]:
    places = np.frombuffer(rows, np.intp), np.frombuffer(columns, np.intp)
    matrix = scipy.sparse.csc_array((np.frombuffer(entries, dtype), places), (n, n))
    if incomplete is not None:
        return scipy.sparse.linalg.spilu(matrix, **dict(incomplete)).solve
    try:
        return scipy.sparse.linalg.splu(matrix).solve
    except RuntimeError:  # the matrix is singular, and spsolve then warns and returns NaN
        return lambda b, trans: scipy.sparse.linalg.spsolve(matrix if trans == "N" else matrix.T, b)


def _solve(b: np.ndarray, entries: np.ndarray, rows: np.ndarray, columns: np.ndarray, form: str = "") -> np.ndarray:
    if not b.size:
        return b.copy()
    if form:
        matrix = scipy.sparse.csc_array((entries, (rows.astype(np.intc), columns.astype(np.intc))), (len(b),) * 2)
        return scipy.sparse.linalg.spsolve_triangular(matrix, columns_of(b), form == "lower").reshape(b.shape)
    places = rows.tobytes(), columns.tobytes()  # sorted below, so that a matrix and its transpose share their factors
    solve = _solver(len(b), b.dtype, None, entries.tobytes(), *sorted(places))
    return solve(columns_of(b), "N" if places[0] <= places[1] else "T").reshape(b.shape)


def solver_for(matrix: SciPySparse) -> Callable[[Array], Array]:
    """A function that solves with a plain matrix. Its factors are kept, as those of a traced one are."""
    coo = matrix.tocoo()
    parts = coo.data, coo.row.astype(np.intp), coo.col.astype(np.intp)
    solve = _solver(matrix.shape[0], matrix.dtype, None, *[x.tobytes() for x in parts])
    return lambda b: solve(b, "N")


def _batch(size: int, mapped: Flags, b: Array, entries: Array, rows: Array, columns: Array, **params: str) -> Array:
    if not mapped[1]:
        return moved(_sparse_solve(moved(b, 0, 1), entries, rows, columns, **params), 1, 0)
    b = with_batch_axis(b, size, mapped[0])  # solve the batch as one block-diagonal system
    places = [(np.arange(size)[:, None] * b.shape[1] + x).ravel() for x in (rows, columns)]
    stacked = b.reshape(size * b.shape[1], *b.shape[2:])
    return _sparse_solve(stacked, entries.ravel(), *places, **params).reshape(b.shape)


class _SparseSolve(Primitive):
    """`sparse_solve(b, entries, rows, columns)` solves along the first axis of `b`.

    The optional parameter `form`, "lower" or "upper", says that the matrix is triangular.
    """

    differentiable = True

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return (False, True, True, True), needs_grad[1]

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Array, args: Sequence[Array], params: Params) -> Array:
        (db, d_entries, *_), (_, entries, rows, columns) = tangents, args
        change = None if d_entries is None else -traced_product(d_entries, rows, columns, len(out), out)
        return self(total(db, change), entries, rows, columns, **params)

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Array, args: Sequence[Array], params: Params
    ) -> Sequence[Array | None]:
        _, entries, rows, columns = args
        y = self(g, entries, columns, rows, **{name: _TRANSPOSED[form] for name, form in params.items()})
        others = tuple(range(1, g.ndim))
        d_entries = -np.sum(taken(y, rows, 0) * taken(out, columns, 0), others) if needs_grad[1] else None
        return y, d_entries, None, None


_sparse_solve: Primitive = _SparseSolve("sparse_solve", _solve, lambda b, *matrix, **params: b, _batch)


def _solve_roughly(b: np.ndarray, *matrix: np.ndarray, settings: Settings, transposed: bool) -> np.ndarray:
    solve = _solver(len(b), b.dtype, settings, *[x.tobytes() for x in matrix])
    return solve(columns_of(b), "NT"[transposed]).reshape(b.shape)


class _IncompleteSolve(Primitive):
    """`incomplete_solve(b, entries, rows, columns, settings=, transposed=)` applies the factors from `spilu`."""

    differentiable = True

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return (False, True, True, True), False

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Array, args: Sequence[Array], params: Params) -> Array:
        self._refuse(tangents[1] is not None)
        return self(tangents[0], *args[1:], **params)

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Array, args: Sequence[Array], params: Params
    ) -> Sequence[Array | None]:
        self._refuse(needs_grad[1])
        return self(g, *args[1:], settings=params["settings"], transposed=not params["transposed"]), None, None, None

    def _refuse(self, is_needed: bool) -> None:
        if is_needed:
            raise unsupported("the derivative of spilu's factors", "Use them as the M of an iterative solver")


def _batch_roughly(size: int, mapped: Flags, b: Array, entries: Array, *places: Array, **params: Any) -> Array:
    if not mapped[1]:
        return moved(_incomplete_solve(moved(b, 0, 1), entries, *places, **params), 1, 0)
    b = with_batch_axis(b, size, mapped[0])
    return np.stack([_incomplete_solve(b[i], entries[i], *places, **params) for i in range(size)])


_incomplete_solve: Primitive = _IncompleteSolve(
    "incomplete_solve", _solve_roughly, lambda b, *matrix, **params: b, _batch_roughly
)


def _right_side(b: Operand, shape: tuple[int, ...]) -> Array:
    b = inexact(as_plain_array(b))
    if b.ndim not in (1, 2) or shape != (len(b), len(b)):
        raise ValueError(f"a system takes a square matrix and a vector or matrix, not shapes {shape} and {b.shape}")
    return b


def _like(rhs: ArrayLike, solution: Array) -> Any:
    """`SuperLU` solves in a copy of `rhs`, so the solution has its class, and with that its mask or units."""
    return new_instance(class_of(rhs), solution, rhs) if is_subclass(type(rhs)) else solution


class Factorisation:
    """Takes the place of a `SuperLU` for a traced matrix, which is factorised when it is first solved with."""

    def __init__(self, a: Operand, incomplete: Settings | None = None) -> None:
        self._rows, self._columns, self.entries = storage_of(as_sparse_matrix(a)).triplets()
        self.shape, self._incomplete = tuple(a.shape), incomplete

    def solve(self, rhs: ArrayLike, trans: str = "N") -> Array:
        if trans not in ("N", "T", "H"):
            raise ValueError("trans must be N, T, or H")
        b, entries, _ = promoted_arrays(_right_side(rhs, self.shape), self.entries, np.float32(0))
        entries, places = entries.conj() if trans == "H" else entries, (self._rows, self._columns)
        if self._incomplete is not None:
            if type(plain := strip_constant(operand(rhs))) is not Tracer and not plain.any():
                return np.zeros(b.shape, b.dtype)  # as when a `LinearOperator` tries it, to learn its dtype
            return _incomplete_solve(b, entries, *places, settings=self._incomplete, transposed=trans != "N")
        return _like(rhs, _sparse_solve(b, entries, *places[:: 1 if trans == "N" else -1]))

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("L", "U", "perm_c", "perm_r", "nnz"):
            raise unsupported(f"the attribute {name} of a sparse factorisation", "Use its .solve")
        raise AttributeError(name)


@implements(scipy.sparse.linalg.spsolve)
def spsolve(A: Operand, b: Operand, permc_spec: str | None = None, use_umfpack: bool = True) -> Operand:
    x = Factorisation(as_sparse_matrix(A)).solve(b.toarray() if is_sparse(b) else b)
    if x.shape[1:] == (1,):
        return reshaped(x, x.shape[:1])
    if not is_sparse(b) or x.ndim == 1:
        return x
    is_compressed = is_sparse(A) and A.format in ("csc", "csr")  # SciPy converts any other
    return resolve(scipy_class(A) if is_compressed else scipy.sparse.csc_array)(x)


@implements(scipy.sparse.linalg.spsolve_triangular)
def spsolve_triangular(
    A: Operand,
    b: ArrayLike,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    a = as_sparse_matrix(A)
    rows, columns, entries = storage_of(a).distinct().triplets()
    b, entries, _ = promoted_arrays(_right_side(b, a.shape), entries, np.float32(0))
    below = (rows - columns) * (1 if lower else -1)
    message = f"spsolve_triangular needs a {'lower' if lower else 'upper'} triangular matrix. Use sparse.tril or triu"
    check_that(taken(entries, np.flatnonzero(below < 0), 0) == 0, message)
    kept = np.flatnonzero(below >= bool(unit_diagonal))
    rows, columns, entries = rows[kept], columns[kept], taken(entries, kept, 0)
    if unit_diagonal:
        rows, columns = (np.append(places, np.arange(len(b))) for places in (rows, columns))
        entries = np.concatenate([entries, np.ones(len(b), b.dtype)])
    return _sparse_solve(b, entries, rows, columns, form="lower" if lower else "upper")


@implements(scipy.sparse.linalg.factorized)
def factorized(A: AnySparse) -> Callable[..., Array]:
    return Factorisation(A).solve


@implements_by_name(scipy.sparse.linalg.splu, ignored="diag_pivot_thresh relax panel_size", refused="options")
def splu(A: AnySparse, permc_spec: str | None = None) -> Factorisation:
    return Factorisation(A)


@implements_by_name(scipy.sparse.linalg.spilu)
def spilu(A: AnySparse, **settings: Any) -> Factorisation:
    if settings.pop("options", None):
        raise unsupported("the argument options= of spilu")
    return Factorisation(A, tuple(settled(scipy.sparse.linalg.spilu, settings).items()))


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
    return _like(rhs, solve(converted(b, dtype).conj()).conj() if trans == "H" else solve(converted(b, dtype)))
