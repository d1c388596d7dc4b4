"""`np.linalg`'s linear systems, inverses, determinants and least squares."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from fad.array.operands import converted, inexact, operand
from fad.array.squares import squared_modulus
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.overrides.numpy.pointwise import python_scalar
from fad.primitives.checks import can_decide_type
from fad.primitives.elementwise import broadcast_shapes, stop_gradient
from fad.primitives.linalg import determinants, solves, spectra, stacks
from fad.primitives.linalg.factorisations import pseudo_inverse
from fad.primitives.linalg.stacks import adjoint, as_row, masked
from fad.primitives.movement import flattened, permuted, reshaped

SlogdetResult: Any = type(np.linalg.slogdet(np.eye(0)))
_NOT_GIVEN: Any = object()


def _lapack_operands(*xs: ArrayLike) -> list[Array]:
    """The operands in their common dtype, in which integers count as float64."""
    arrays = [inexact(x) for x in xs]
    for x in arrays:
        if x.dtype.char not in "fdFD":
            raise TypeError(f"array type {x.dtype} is unsupported in linalg")
    dtype = np.result_type(*[x.dtype for x in arrays])
    return [converted(x, dtype) for x in arrays]


def matrices(a: ArrayLike) -> Array:
    """The operand as a stack of matrices, in a dtype that LAPACK takes."""
    (a,) = _lapack_operands(a)
    if a.ndim < 2:
        raise LinAlgError(f"{a.ndim}-dimensional array given. Array must be at least two-dimensional")
    return a


def square_matrices(a: ArrayLike) -> Array:
    a = matrices(a)
    if a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"Last 2 dimensions of the array must be square, but its shape is {a.shape}")
    return a


def solved(solver: solves.Solve, a: Array, b: Array, **params: Any) -> Array:
    """Apply a solver to `b`, which is one vector or a stack of matrices."""
    columns = reshaped(b, (*b.shape, 1)) if b.ndim == 1 else b
    if not b.shape or columns.shape[-2] != a.shape[-1]:
        raise ValueError(f"solve: the shapes {a.shape} and {b.shape} have a mismatch in their core dimension")
    broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    x = solver(a, columns, **params)
    return reshaped(x, x.shape[:-1]) if b.ndim == 1 else x


@implements(np.linalg.solve)
def solve(a: ArrayLike, b: ArrayLike) -> Array:
    return solved(solves.solve, *_lapack_operands(square_matrices(a), b), form="full")


@implements(np.linalg.inv)
def inv(a: ArrayLike) -> Array:
    return solves.inv(square_matrices(a))


@implements(np.linalg.det)
def det(a: ArrayLike) -> Array:
    return determinants.det(square_matrices(a))


@implements(np.linalg.slogdet)
def slogdet(a: ArrayLike) -> Any:
    return SlogdetResult(*determinants.slogdet(square_matrices(a)))


@implements(np.linalg.tensorsolve)
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    a, b = operand(a), operand(b)
    if axes is not None:
        if not set(axes) <= set(range(a.ndim)):
            raise ValueError(f"the axes {axes} are not all among those of an array of shape {a.shape}")
        a = permuted(a, [*[axis for axis in range(a.ndim) if axis not in axes], *axes])
    n = math.prod(a.shape[b.ndim :])
    if a.size != n * n:
        raise LinAlgError("Input arrays must satisfy the requirement prod(a.shape[b.ndim:]) == prod(a.shape[:b.ndim])")
    return reshaped(solve(reshaped(a, (n, n)), flattened(b)), a.shape[b.ndim :])


@implements(np.linalg.tensorinv)
def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    a = operand(a)
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    return reshaped(inv(a.reshape(math.prod(a.shape[ind:]), -1)), a.shape[ind:] + a.shape[:ind])


def _largest(s: Array) -> Array:
    return np.max(s, -1, keepdims=True, initial=0)


def truncated_inverse(a: Array, rtol: ArrayLike, atol: ArrayLike = 0) -> tuple[Array, Array, Array]:
    """The pseudo-inverse, the rank that it keeps, and the singular values."""
    if a.shape[-2] < a.shape[-1]:
        x, rank, s = truncated_inverse(adjoint(a), rtol, atol)
        return adjoint(x), rank, s
    u, s, vh = spectra.svd(a)
    u, values, vh = map(stop_gradient, (u, s, vh))
    kept = values > operand(atol)[..., None] + operand(rtol)[..., None] * _largest(values)
    unit = np.where(_largest(values) > 0, _largest(values), 1)  # the derivative multiplies three matrices of one scale
    x = adjoint(vh) * as_row(masked(kept, unit / np.where(kept, values, 1))) @ adjoint(u)
    x, _ = pseudo_inverse(a / as_row(unit), x, masked(as_row(~kept), adjoint(vh)) @ vh)
    return x / as_row(unit), np.sum(kept, -1), s


def default_rtol(a: Array) -> float:
    return max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)


@implements(np.linalg.pinv)
def pinv(
    a: ArrayLike, rcond: ArrayLike | None = None, hermitian: bool = False, *, rtol: ArrayLike = _NOT_GIVEN
) -> Array:
    a = stacks.hermitian(square_matrices(a)) if hermitian else matrices(a)
    if rcond is None:
        rcond = 1e-15 if rtol is _NOT_GIVEN else default_rtol(a) if rtol is None else rtol
    elif rtol is not _NOT_GIVEN:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    return truncated_inverse(a, rcond)[0]


def least_squares(a: Array, b: Array, rtol: ArrayLike) -> tuple[Array, Array, Array, Array]:
    """The solution, the residual of each column if `a` is tall and of full rank, the rank and the singular values.

    Where Python cannot branch on the rank, as under `vmap`, a tall matrix always gets its residuals.
    """
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        raise LinAlgError(
            f"Incompatible dimensions: a least-squares problem cannot have shapes {a.shape} and {b.shape}"
        )
    inverse, rank, s = truncated_inverse(a, rtol)
    x, full = inverse @ b, rank == a.shape[1]
    if a.shape[0] <= a.shape[1] or (can_decide_type(full) and not full):
        return x, np.zeros(0, s.dtype), rank, s
    return x, np.sum(squared_modulus(b - a @ x), 0), rank, s


@implements(np.linalg.lstsq)
def lstsq(a: ArrayLike, b: ArrayLike, rcond: ArrayLike | None = None) -> tuple[Array, Array, Array, Array]:
    a, b = _lapack_operands(matrices(a), b)
    eps = np.finfo(np.float64).eps  # NumPy solves in float64, and LAPACK replaces a cutoff outside (0, 1)
    rtol = eps * max(a.shape) if rcond is None else np.where((rcond > 0) & (rcond < 1), rcond, eps / 2)
    x, residuals, rank, s = least_squares(a, b, rtol)
    return x, flattened(residuals), converted(rank, np.int32), s


@implements(np.linalg.matrix_rank, aliases=True)  # which keeps a Python int from becoming a NumPy scalar
def matrix_rank(
    A: ArrayLike, tol: ArrayLike | None = None, hermitian: bool = False, *, rtol: ArrayLike | None = None
) -> Array:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    a = stop_gradient(operand(A))
    if a.ndim < 2:
        return python_scalar(converted(np.any(a != 0), np.int64))
    s = np.linalg.svd(a, compute_uv=False, hermitian=hermitian)
    if tol is None:
        return np.sum(s > _largest(s) * operand(default_rtol(matrices(a)) if rtol is None else rtol)[..., None], -1)
    return np.sum(s > operand(tol)[..., None], -1)
