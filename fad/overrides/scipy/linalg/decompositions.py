"""Eigenvalues, singular values and QR factors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg
import scipy.optimize

from fad.array.operands import operand, unsupported
from fad.core.arrays import Array, ArrayLike
from fad.core.errors import UnsupportedError
from fad.overrides.numpy.linalg.systems import matrices
from fad.overrides.scipy.linalg.common import broadcast_stacks, checked, each_matrix, implements_lapack, square
from fad.primitives.checks import can_decide_type, check_that
from fad.primitives.elementwise import stop_gradient
from fad.primitives.linalg import spectra, ties
from fad.primitives.linalg.solves import solve
from fad.primitives.linalg.stacks import adjoint, hermitian, stacked

_STANDARD_DRIVERS = {None: "evr", "ev": "ev", "evd": "evd", "evr": "evr", "evx": "evx"}
_GENERAL_DRIVERS = {"gv": "ev", "gvd": "evd", "gvx": "evx"}


def _eigh(a: np.ndarray, *, uplo: str, driver: str, subset: tuple[int, int] | None) -> list[Any]:
    """The full decomposition, since the derivative needs every eigenvector.

    The eigenvectors in `subset` get the signs that LAPACK gives them when it is asked for that subset alone.
    """
    w, v = np.empty(a.shape[:-1], a.real.dtype), np.empty(a.shape, a.dtype)
    decompose = functools.partial(scipy.linalg.eigh, lower=uplo == "L", driver=driver, check_finite=False)
    for index in np.ndindex(a.shape[:-2]) if a.size else ():
        w[index], v[index] = decompose(a[index])
        if subset is not None:
            chosen = v[index][:, subset[0] : subset[1] + 1]
            chosen[:, np.sum(chosen.conj() * decompose(a[index], subset_by_index=subset)[1], 0).real < 0] *= -1
    return [w, v]


driven_eigh = stacked(
    "driven_eigh", _eigh, lambda a, **params: spectra.eigh.abstract(a, "L"), spectra.eigh_jvp, multiple=True
)
ties.DECOMPOSITIONS[driven_eigh] = ties.DECOMPOSITIONS[spectra.eigh]


def _driver(driver: str | None, general: bool, partial: bool) -> str:
    """The driver for the standard problem, to which LAPACK reduces a generalised one."""
    choices = _GENERAL_DRIVERS | {None: "evx" if partial else "evd"} if general else _STANDARD_DRIVERS
    if driver not in choices or (partial and choices[driver] in ("ev", "evd")):
        raise ValueError(f"the driver {driver!r} is unknown, or does not suit this problem or a subset of it")
    return choices[driver]


def _subset(a: Array, by_index: Sequence[Any] | None, by_value: Sequence[Any] | None) -> tuple[int, int]:
    """The indices of the first and the last eigenvalue that are asked for."""
    if by_index is not None and by_value is not None:
        raise ValueError("Either index or value subset can be requested.")
    if by_value is not None:
        if not by_value[0] < by_value[1] or a.ndim > 2:
            raise ValueError("subset_by_value takes a low and a high bound, and one matrix")
        w = np.linalg.eigvalsh(a)
        return int(np.sum(w <= by_value[0])), int(np.sum(w <= by_value[1])) - 1
    first, last = (0, a.shape[-1] - 1) if by_index is None else map(int, by_index)
    if by_index is not None and not 0 <= first <= last < a.shape[-1]:
        raise ValueError(f"Requested eigenvalue indices {by_index} are not valid for a matrix of shape {a.shape}")
    return first, last


@implements_lapack(scipy.linalg.eigh)
def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Sequence[Any] | None = None,
    subset_by_value: Sequence[Any] | None = None,
    driver: str | None = None,
) -> Any:
    a, *metric = (hermitian(square(x), lower) for x in checked(check_finite, *([a] if b is None else [a, b])))
    if metric:
        if type not in (1, 2, 3) or metric[0].shape[-1] != a.shape[-1]:
            raise ValueError("a generalised eigenproblem has a type of 1, 2 or 3, and two matrices of one size")
        factor = np.linalg.cholesky(metric[0])
        if type == 1:
            a = hermitian(solve(factor, adjoint(solve(factor, a, form="lower")), form="lower"))
        else:
            a = hermitian(adjoint(factor) @ a @ factor)
    partial = subset_by_index is not None or subset_by_value is not None
    driver, (first, last) = _driver(driver, bool(metric), partial), _subset(a, subset_by_index, subset_by_value)
    if eigvals_only:
        return np.linalg.eigvalsh(a)[..., first : last + 1]
    subset = (first, last) if partial and first <= last else None
    w, v = driven_eigh(a, uplo="L" if lower else "U", driver=driver, subset=subset)
    w, v = spectra.determined(w, v)
    v = v[..., first : last + 1]
    if metric:
        v = factor @ v if type == 3 else solve(adjoint(factor), v, form="upper")
    return w[..., first : last + 1], v


@implements_lapack(scipy.linalg.eigvalsh)
def eigvalsh(a: ArrayLike, b: ArrayLike | None = None, **options: Any) -> Array:
    return eigh(a, b, eigvals_only=True, **options)


def _as_in_scipy(a: np.ndarray, b: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The signed permutation that gives the unit eigenvectors `v` of `solve(b, a)` the order and signs of SciPy's."""
    overlaps = np.linalg.solve(v, scipy.linalg.eig(a, b)[1])
    places, matrix = scipy.optimize.linear_sum_assignment(-np.abs(overlaps)), np.zeros(a.shape)
    matrix[places] = np.copysign(1, overlaps[places].real)
    return matrix


_arrangement = stacked(
    "eigenvector_arrangement", lambda a, b, v: each_matrix(_as_in_scipy, v, a, b, v), lambda a, b, v: v
)


def _generalised(a: ArrayLike, b: ArrayLike, check_finite: bool) -> tuple[Array, Array]:
    a, b = broadcast_stacks([square(x) for x in checked(check_finite, a, b)])
    w, v, _ = spectra.eig(np.linalg.solve(b, a))
    signs = _arrangement(*map(stop_gradient, (a, b, v)))
    return (w[..., None, :] @ (signs * signs))[..., 0, :], v @ signs


@implements_lapack(scipy.linalg.eigvals, refused="homogeneous_eigvals")
def eigvals(a: ArrayLike, b: ArrayLike | None = None, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return (spectra.eig(square(*checked(check_finite, a))) if b is None else _generalised(a, b, check_finite))[0]


@implements_lapack(scipy.linalg.eig, refused="left homogeneous_eigvals")
def eig(
    a: ArrayLike, b: ArrayLike | None = None, right: bool = True, check_finite: bool = True
) -> Array | tuple[Array, Array]:
    if not right:
        return eigvals(a, b, check_finite=check_finite)
    if b is None:
        a = square(*checked(check_finite, a))
        values, vectors = np.linalg.eig(a)
        if a.dtype.kind != "c" and vectors.dtype.kind == "c":  # NumPy 2.5 never makes them real, but SciPy does
            has_real_spectrum = np.all(values.imag == 0)
            vectors = vectors.real if can_decide_type(has_real_spectrum) and has_real_spectrum else vectors
        return values.astype(np.result_type(values.dtype, np.complex64)), vectors
    w, v = spectra.determined(*_generalised(a, b, check_finite), orthogonal=False)
    is_real = not (np.iscomplexobj(operand(a)) or np.iscomplexobj(operand(b)))
    message = "the complex eigenvectors of a generalised problem have arbitrary phases. Pass np.linalg.solve(b, a)"
    check_that((w.imag == 0) & is_real, message, UnsupportedError)
    return w, v.real


def _lower_bidiagonal(d: Array, e: Array) -> Array:
    """The lower triangle of the symmetric tridiagonal matrix with diagonal `d` and off-diagonal `e`, or of a stack."""
    if not d.ndim or e.shape[-1:] != (d.shape[-1] - 1,):
        raise ValueError(f"d, of shape {d.shape}, must have one more element than e, of shape {e.shape}")
    n, e = d.shape[-1], np.pad(e, [*[(0, 0)] * (e.ndim - 1), (0, 1)])
    return np.where(np.eye(n, dtype=bool), d[..., None, :], np.where(np.eye(n, k=-1, dtype=bool), e[..., None, :], 0))


@implements_lapack(scipy.linalg.eigh_tridiagonal, refused="tol lapack_driver")
def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Sequence[Any] | None = None,
    check_finite: bool = True,
) -> Any:
    """Calls `eigh` on the dense matrix, with a driver that ends in the same LAPACK routine and picks the same signs."""
    kind = {"a": None, "all": None, "i": "index", "index": "index", "v": "value", "value": "value"}[select]
    options: dict[str, Any] = {"driver": "evx", f"subset_by_{kind}": select_range} if kind else {"driver": "evd"}
    return eigh(
        _lower_bidiagonal(*checked(check_finite, d, e)), eigvals_only=eigvals_only, check_finite=False, **options
    )


@implements_lapack(scipy.linalg.eigvalsh_tridiagonal, refused="tol lapack_driver")
def eigvalsh_tridiagonal(
    d: ArrayLike, e: ArrayLike, select: str = "a", select_range: Sequence[Any] | None = None, check_finite: bool = True
) -> Array:
    return eigh_tridiagonal(d, e, True, select, select_range, check_finite)


@implements_lapack(scipy.linalg.svd)
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    if lapack_driver != "gesdd" and (compute_uv or lapack_driver != "gesvd"):
        raise unsupported(f"svd's lapack_driver={lapack_driver!r}, which picks other signs,", "Use the default")
    a = matrices(*checked(check_finite, a))
    return tuple(np.linalg.svd(a, full_matrices)) if compute_uv else np.linalg.svdvals(a)


@implements_lapack(scipy.linalg.svdvals)
def svdvals(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return svd(a, compute_uv=False, check_finite=check_finite)


@implements_lapack(scipy.linalg.qr)
def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Any, ...]:
    if pivoting:
        raise unsupported("qr with pivoting", "Find the order with fad.stop_gradient(a), and pass a[:, order]")
    if mode not in ("full", "qr", "r", "economic", "raw"):
        raise ValueError("Mode argument should be one of ['full', 'r', 'economic', 'raw']")
    a = matrices(*checked(check_finite, a))
    if mode == "raw":
        h, tau = np.linalg.qr(a, "raw")
        return (h.mT, tau), np.linalg.qr(a, "r")
    q, r = np.linalg.qr(a, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)
