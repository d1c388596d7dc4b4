"""Dense linear systems, by way of Cholesky and LU factors or without them, and least squares."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
import scipy.linalg

from fad.array.operands import converted, operand, unsupported
from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Type
from fad.core.overrides import implements
from fad.core.sites import switches_for_caller
from fad.overrides.numpy.linalg.systems import default_rtol, least_squares, matrices, solved, truncated_inverse
from fad.overrides.scipy.linalg.common import checked, implements_lapack, square
from fad.overrides.scipy.signatures import RELEASE
from fad.primitives.elementwise import stop_gradient, where
from fad.primitives.linalg import solves, stacks
from fad.primitives.linalg.factorisations import packed_lu
from fad.primitives.linalg.stacks import adjoint, conjugated, hermitian, stacked
from fad.primitives.movement import broadcast_to, reshaped
from fad.primitives.products import swapped

_TRANSPOSITIONS = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}


def _assumed(a: Array, structure: str | None, lower: bool) -> Array:
    """The matrix that SciPy reads from `a` when it is told its structure."""
    match structure:
        case None | "general" | "gen" | "banded":
            return a
        case "diagonal":
            return stacks.diagonal_part(a)
        case "tridiagonal":
            return stacks.lower(stacks.upper(a, -1), 1)
        case "upper triangular":
            return stacks.upper(a)
        case "lower triangular":
            return stacks.lower(a)
        case "symmetric" | "sym":
            below = np.tri(a.shape[-1], dtype=bool)
            return where(below if lower else below.T, a, swapped(a))
        case "hermitian" | "her" | "positive definite" | "pos":
            return hermitian(a, lower)
    raise ValueError(f"{structure} is not a recognized matrix structure")


def _columns(b: Array) -> Array:
    return reshaped(b, (*b.shape, 1)) if b.ndim == 1 else b


def _like(x: Array, b: Array) -> Array:
    """Undoes `_columns(b)` on the solution."""
    return reshaped(x, x.shape[:-1]) if b.ndim == 1 else x


def _by_cholesky(factor: Array, b: Array) -> Array:
    halfway = solved(solves.solve, factor, _columns(b), form="lower")
    return _like(solves.solve(adjoint(factor), halfway, form="upper"), b)


def _solve(a: Array, b: Array, structure: str | None, lower: bool) -> Array:
    a = _assumed(a, structure, lower)
    if structure in ("positive definite", "pos"):
        return _by_cholesky(np.linalg.cholesky(a), b)
    return solved(solves.solve, a, b, form="full")


@implements_lapack(scipy.linalg.solve)
def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    a, b = checked(check_finite, a, b)
    a, b = square(a), np.atleast_1d(b)
    if transposed and a.dtype.kind == "c":
        raise NotImplementedError("scipy.linalg.solve cannot solve a^T x = b or a^H x = b for complex matrices")
    if transposed and assume_a not in ("positive definite", "pos"):
        return _solve(swapped(_assumed(a, assume_a, lower)), b, None, lower)
    if a.size == 1 and b.ndim == 1:  # SciPy divides any number of right-hand sides by a scalar
        return _solve(a, stacks.as_row(b), assume_a, lower)[..., 0, :]
    return _solve(a, b, assume_a, lower)


@implements_lapack(scipy.linalg.inv)
def inv(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Array:
    a = square(*checked(check_finite, a))
    return solves.inv(a) if assume_a is None else _solve(a, np.eye(a.shape[-1], dtype=a.dtype), assume_a, lower)


@implements_lapack(scipy.linalg.det)
def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    a = square(*checked(check_finite, a))
    return np.linalg.det(converted(a, np.result_type(a.dtype, np.float64)))


def _triangular_solve(a: Array, b: Array, lower: bool, trans: int | str = 0, unit_diagonal: bool = False) -> Array:
    if trans not in _TRANSPOSITIONS:
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    a = stacks.lower(a) if lower else stacks.upper(a)
    if unit_diagonal:
        a = where(np.eye(a.shape[-1], dtype=bool), a.dtype.type(1), a)
    if _TRANSPOSITIONS[trans]:
        a, lower = swapped(conjugated(a) if _TRANSPOSITIONS[trans] == 2 else a), not lower
    return solved(solves.solve, a, b, form="lower" if lower else "upper")


@implements_lapack(scipy.linalg.solve_triangular)
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    a, b = checked(check_finite, a, b)
    return _triangular_solve(square(a), b, lower, trans, unit_diagonal)


@implements_lapack(scipy.linalg.cholesky)
def cholesky(a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return np.linalg.cholesky(square(*checked(check_finite, a)), upper=not lower)


@implements_lapack(scipy.linalg.cho_factor)
def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, Any]:
    """The other triangle keeps the argument's entries, as in LAPACK. SciPy 1.18 zeroes it unless it works in place."""
    a = square(*checked(check_finite, a))
    factor = np.linalg.cholesky(a, upper=not lower)
    if RELEASE < (1, 18) or (overwrite_a and a.ndim == 2):
        below = np.tri(a.shape[-1], dtype=bool)
        factor = where(below if lower else below.T, factor, a)
    return factor, lower if a.ndim == 2 else np.full(a.shape[:-2], lower)


@implements_lapack(scipy.linalg.cho_solve)
def cho_solve(
    c_and_lower: tuple[ArrayLike, ArrayLike], b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    c, lower = c_and_lower
    c, b = checked(check_finite, c, b)
    c = square(c)
    if type(lower) is bool:
        return _by_cholesky(stacks.lower(c if lower else adjoint(c)), b)
    return _by_cholesky(stacks.lower(np.where(stacks.as_matrix(operand(lower)), c, adjoint(c))), b)


def _lu_values(a: np.ndarray) -> list[Any]:
    lu, pivots = np.array(a), np.empty((*a.shape[:-2], min(a.shape[-2:])), np.int32)
    for index in np.ndindex(a.shape[:-2]) if a.size else ():
        lu[index], pivots[index] = scipy.linalg.lu_factor(a[index], check_finite=False)
    return [lu, pivots]


def _permutation(pivots: np.ndarray, *, rows: int) -> np.ndarray:
    """The permutation that LAPACK's sequence of row exchanges amounts to."""
    orders = np.empty((*pivots.shape[:-1], rows), np.int64)
    for index in np.ndindex(pivots.shape[:-1]):
        order = list(range(rows))
        for i, j in enumerate(pivots[index].tolist()):
            order[i], order[j] = order[j], order[i]
        orders[index] = order
    return orders


_packed_and_pivots = stacked(
    "lu_values", _lu_values, lambda a: [a, Type((*a.shape[:-2], min(a.shape[-2:])), np.dtype(np.int32))], multiple=True
)
_row_order = stacked(
    "row_order", _permutation, lambda pivots, rows: Type((*pivots.shape[:-1], rows), np.dtype(np.int64))
)


def _rows_in(order: ArrayLike, x: Array) -> Array:
    stack = np.broadcast_shapes(order.shape[:-1], x.shape[:-2])
    order = broadcast_to(order[..., None], (*stack, x.shape[-2], 1))
    return np.take_along_axis(broadcast_to(x, (*stack, *x.shape[-2:])), order, -2)


@implements_lapack(scipy.linalg.lu_factor)
def lu_factor(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Array]:
    a = matrices(*checked(check_finite, a))
    lu, pivots = _packed_and_pivots(stop_gradient(a))
    return packed_lu(_rows_in(_row_order(pivots, rows=a.shape[-2]), a), lu), pivots


@implements_lapack(scipy.linalg.lu)
def lu(
    a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True, p_indices: bool = False
) -> tuple[Array, ...]:
    packed, pivots = lu_factor(a, check_finite=check_finite)
    m, k = packed.shape[-2], pivots.shape[-1]
    left = stacks.lower(packed[..., :k], -1) + np.eye(m, k, dtype=packed.dtype)
    right, order = stacks.upper(packed[..., :k, :]), np.argsort(_row_order(pivots, rows=m))
    if permute_l:
        return _rows_in(order, left), right
    p = converted(order, np.int32) if p_indices else converted(order[..., None] == range(m), stacks.real_dtype(left))
    return p, left, right


@implements_lapack(scipy.linalg.lu_solve)
def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    packed, pivots = lu_and_piv
    packed, b = checked(False, packed, *checked(check_finite, b))
    packed, x = square(packed), _columns(b)
    if x.shape[-2:-1] != packed.shape[-1:]:
        raise ValueError(f"Shapes of lu {packed.shape} and b {b.shape} are incompatible")
    order = _row_order(operand(pivots), rows=packed.shape[-1])
    if not trans:
        return _like(_triangular_solve(packed, _triangular_solve(packed, _rows_in(order, x), True, 0, True), False), b)
    x = _triangular_solve(packed, _triangular_solve(packed, x, False, trans), True, trans, True)
    return _like(_rows_in(np.argsort(order), x), b)


@implements_lapack(scipy.linalg.pinv)
def pinv(
    a: ArrayLike,
    *,
    atol: ArrayLike | None = None,
    rtol: ArrayLike | None = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    a = matrices(*checked(check_finite, a))
    atol, rtol = 0.0 if atol is None else atol, default_rtol(a) if rtol is None else rtol
    if atol < 0 or rtol < 0:
        raise ValueError("atol and rtol values must be positive.")
    inverse, rank, _ = truncated_inverse(a, rtol, atol)
    return (inverse, rank) if return_rank else inverse


@implements_lapack(scipy.linalg.pinvh)
def pinvh(
    a: ArrayLike,
    atol: ArrayLike | None = None,
    rtol: ArrayLike | None = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    a = hermitian(square(*checked(check_finite, a)), lower)
    return pinv(a, atol=atol, rtol=rtol, return_rank=return_rank, check_finite=False)


@implements_lapack(scipy.linalg.lstsq)
def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    cond: ArrayLike | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[Array, ...]:
    a, b = checked(check_finite, a, b)
    if lapack_driver not in (None, "gelsd", "gelss") or a.ndim > 2:
        raise unsupported("lstsq on stacks, or by a driver with no SVD,", "Use fad.vmap, and the default driver")
    x, residuals, rank, s = least_squares(a, b, np.finfo(a.dtype).eps if cond is None or cond < 0 else cond)
    if RELEASE >= (1, 18):  # a tall matrix always has residuals, which are NaN if it is rank-deficient
        if a.shape[0] > a.shape[1]:
            residuals = np.where(rank == a.shape[1], residuals if residuals.size else np.zeros(b.shape[1:]), np.nan)
        residuals = converted(residuals, x.dtype)
    return x, residuals, rank, s


@implements(scipy.linalg.norm, aliases=True)
@switches_for_caller(order=2)
def norm(
    a: ArrayLike,
    ord: float | Literal["fro", "nuc"] | None = None,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    check_finite: bool = True,
) -> Array:
    checked(check_finite, a)
    return np.linalg.norm(operand(a), ord, axis, keepdims)
