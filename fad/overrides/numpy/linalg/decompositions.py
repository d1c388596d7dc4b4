"""`np.linalg`'s factorisations: Cholesky, QR, eigenvalues and singular values."""

from __future__ import annotations

from typing import Any

import numpy as np

from fad.array.operands import unsupported
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.overrides.numpy.linalg.systems import matrices, square_matrices
from fad.primitives.checks import can_decide_type
from fad.primitives.elementwise import stop_gradient
from fad.primitives.linalg import completions, factorisations, solves, spectra, stacks
from fad.primitives.linalg.resolvent import resolution
from fad.primitives.linalg.stacks import adjoint, as_row, diagonal_of, lower
from fad.primitives.products import swapped
from fad.primitives.windows import with_length

# NumPy's result types have no public names.
EigResult: Any = type(np.linalg.eig(np.eye(0)))
EighResult: Any = type(np.linalg.eigh(np.eye(0)))
QRResult: Any = type(np.linalg.qr(np.eye(0)))
SVDResult: Any = type(np.linalg.svd(np.eye(0)))
_REAL_SPECTRA_ARE_REAL = np.linalg.eigvals(np.eye(1)).dtype.kind == "f"


@implements(np.linalg.cholesky)
def cholesky(a: ArrayLike, /, *, upper: bool = False) -> Array:
    a = square_matrices(a)
    return swapped(factorisations.cholesky(swapped(a))) if upper else factorisations.cholesky(a)


def _reflections(a: Array, q: Array, r: Array) -> tuple[Array, Array]:
    """LAPACK's own form of the QR factors. Its vectors Y are the L in the LU factors of Q - I, and -tau the pivots."""
    m, k = q.shape[-2:]
    h = factorisations.qr_values(stop_gradient(a), mode="raw")[0]
    shifted, y = q - np.eye(m, k, dtype=q.dtype), lower(swapped(h)[..., :k], -1)
    u = solves.solve(y[..., :k, :] + np.eye(k, dtype=q.dtype), stop_gradient(shifted)[..., :k, :], form="lower")
    packed = factorisations.packed_lu(shifted, y + _with_rows(stacks.upper(u), m))
    vectors = with_length(lower(packed, -1), a.shape[-1], a.ndim - 1)
    return swapped(vectors + _with_rows(r, m)), -diagonal_of(packed)


def _with_rows(x: Array, rows: int) -> Array:
    return with_length(x, rows, x.ndim - 2)


@implements(np.linalg.qr)
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    if mode in ("f", "full", "e", "economic"):
        raise unsupported(f"qr's deprecated mode {mode!r}", "Use 'reduced' or 'raw'")
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"Unrecognized mode '{mode}'")
    a = matrices(a)
    (m, n), (q, r) = a.shape[-2:], factorisations.qr(a)
    if mode == "complete" and m > n:
        rest = completions.of_reflections(q, factorisations.qr_values(stop_gradient(a), mode=mode)[0][..., n:])
        q, r = np.concatenate([q, rest], -1), _with_rows(r, m)
    return r if mode == "r" else _reflections(a, q, r) if mode == "raw" else QRResult(q, r)


def _hermitian_spectrum(a: ArrayLike, uplo: str, *, any_signs: bool = False) -> list[Array]:
    if uplo.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    a = stacks.hermitian(square_matrices(a), uplo.upper() == "L")
    return spectra.eigh(a, uplo=None if any_signs and a.dtype.kind == "f" else uplo.upper())


@implements(np.linalg.eigvalsh)
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> Array:
    return _hermitian_spectrum(a, UPLO, any_signs=True)[0]


@implements(np.linalg.eigh)
def eigh(a: ArrayLike, UPLO: str = "L") -> Any:
    w, v = _hermitian_spectrum(a, UPLO)
    return EighResult(*spectra.determined(w, v))


def _is_real(a: Array, w: Array) -> bool:
    """Whether NumPy gives real results. Where Python cannot branch on that, as under `vmap`, they stay complex."""
    if a.dtype.kind == "c" or not _REAL_SPECTRA_ARE_REAL:
        return False
    real = np.all(np.imag(w) == 0)
    return can_decide_type(real) and bool(real)


@implements(np.linalg.eigvals)
def eigvals(a: ArrayLike) -> Array:
    a = square_matrices(a)
    w = spectra.eig(a)[0]
    return np.real(w) if _is_real(a, w) else w


@implements(np.linalg.eig)
def eig(a: ArrayLike) -> Any:
    a = square_matrices(a)
    w, v, _ = spectra.eig(a)
    w, v = spectra.determined(w, v, orthogonal=False)
    return EigResult(np.real(w), np.real(v)) if _is_real(a, w) else EigResult(w, v)


def _hermitian_svd(a: ArrayLike) -> Any:
    w, v = eigh(a)
    order = np.argsort(np.abs(w))[..., ::-1]
    columns: ArrayLike = as_row(order)
    w, u = np.take_along_axis(w, order, -1), np.take_along_axis(v, columns, -1)
    return SVDResult(u, np.abs(w), adjoint(np.where(as_row(np.signbit(w)), -u, u)))


@implements(np.linalg.svd)
def svd(a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if hermitian:
        return _hermitian_svd(a) if compute_uv else _hermitian_svd(a).S
    a = matrices(a)
    (m, n), (u, s, vh) = a.shape[-2:], spectra.svd(a)
    if not compute_uv:
        return s
    # A vanishing singular value also joins the null space of the longer side.
    null = as_row(s <= resolution(s)) & np.repeat([m > n, m < n], [m, n])[:, None]
    s, both = spectra.determined(s, np.concatenate([u, adjoint(vh)], -2), null)
    u, v = both[..., :m, :], both[..., m:, :]
    if full_matrices and m != n:
        full_u, _, full_vh = spectra.full_svd_values(stop_gradient(a))
        if m > n:
            u = np.concatenate([u, completions.of_singular_vectors(a, full_u[..., n:])], -1)
        else:
            v = np.concatenate([v, completions.of_singular_vectors(adjoint(a), adjoint(full_vh)[..., m:])], -1)
    return SVDResult(u, s, adjoint(v))


@implements(np.linalg.svdvals)
def svdvals(x: ArrayLike, /) -> Array:
    return svd(x, compute_uv=False)
