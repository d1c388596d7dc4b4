"""The columns that complete a tall factor to a square one.

Any basis of the remaining space would do. LAPACK's comes from Householder reflections, and these rules follow it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.primitives.elementwise import chain, stop_gradient
from fad.primitives.linalg.factorisations import qr, qr_jvp
from fad.primitives.linalg.solves import inverse_or_nan
from fad.primitives.linalg.stacks import (
    adjoint,
    as_matrix,
    as_row,
    attaching,
    chain_matmul,
    diagonal_of,
    masked,
    stacked,
)


def _is_unique(out: Array) -> bool:
    """Whether the completion is a single real column, which is determined up to its sign."""
    return out.shape[-1] == 1 and out.dtype.kind != "c"


def _signs(q: np.ndarray) -> np.ndarray:
    k = q.shape[-1]
    top, signs = np.array(q[..., :k, :]), np.ones((*q.shape[:-2], 1, k), q.dtype)
    for j in range(k):  # the pivots of q₁ - I are -tau, which is 0 for no reflection, and otherwise at least 1 in size
        signs[..., 0, j] = np.where(np.abs(top[..., j, j] - 1) < 0.5, -1, 1)
        pivot = top[..., j, j, None, None] - signs[..., j, None]
        top[..., j + 1 :, j + 1 :] -= top[..., j + 1 :, j, None] * top[..., None, j, j + 1 :] / pivot
    return signs


# -1 for each column that LAPACK did not reflect, since it was already zero below the diagonal, and 1 for the others. At
# every nearby matrix it does reflect, which negates that column of q and leaves the completion continuous.
_reflection_signs = stacked("reflection_signs", _signs, lambda q: Type((*q.shape[:-2], 1, q.shape[-1]), q.dtype))


def _parts(q: Array) -> tuple[Array, Array, Array]:
    """The reflections multiply to I - Y T Yᴴ, so the columns after q are E₂ + (q - E₁) Zᴴ, with Z = q₂ (q₁ - I)⁻¹."""
    m, k = q.shape[-2:]
    shifted = q - np.eye(m, k, dtype=q.dtype)
    inverse = inverse_or_nan(shifted[..., :k, :])
    return shifted, inverse, chain_matmul(q[..., k:, :], inverse)


def _reflections_jvp(a: Array, da: Array, out: Array) -> Array:
    if _is_unique(out):
        return -chain_matmul(a, chain_matmul(adjoint(da), out))
    signs = _reflection_signs(a)
    k, da, (shifted, inverse, z) = a.shape[-1], chain(da, signs), _parts(a * signs)
    dz = chain_matmul(da[..., k:, :] - chain_matmul(z, da[..., :k, :]), inverse)
    return chain_matmul(da, adjoint(z)) + chain_matmul(shifted, adjoint(dz))


# The last columns of a product of reflections, as a function of its first ones.
of_reflections = attaching("completion_of_reflections", _reflections_jvp)


def _reflect(a: np.ndarray, others: np.ndarray) -> None:
    """Reflect the rows of `a` so that its first column is zero below the top, and the rows of `others` with them."""
    h, tau = np.linalg.qr(a[..., :1], "raw")
    h[..., 0] = 1
    for x in (a, others):
        x -= tau[..., None].conj() * h.mT * (h.conj() @ x)


def _bidiagonalise(a: np.ndarray) -> list[np.ndarray]:
    n = a.shape[-1]
    b, ph = np.array(a), np.broadcast_to(np.eye(n, dtype=a.dtype), (*a.shape[:-2], n, n)).copy()
    for j in range(n - 1):
        _reflect(b[..., j:, j:], b[..., j:, :0])
        rows = b[..., j:, j + 1 :].conj().mT.copy()
        _reflect(rows, ph[..., j + 1 :, :])
        b[..., j:, j + 1 :] = rows.conj().mT
    p = ph.conj().mT
    return [np.linalg.qr(a @ p).Q, p]


def _bidiagonalise_jvp(a: Array, da: Array, out: Sequence[Array]) -> list[Array]:
    """With K = Qᴴ dQ and J = Pᴴ dP, Qᴴ dA P = K B + dB - B J.

    As dB is real and bidiagonal, the columns of K and J can be solved for one after another.
    """
    q, p = out
    n, moved = p.shape[-1], chain_matmul(da, p)
    b, x = chain_matmul(chain_matmul(adjoint(q), a), p), chain_matmul(adjoint(q), moved)
    alpha, beta, rows = as_row(diagonal_of(b)), as_row(diagonal_of(b[..., 1:])), np.arange(n)[:, None]

    def column(y: Array, j: int, pivot: Array) -> Array:
        below = masked(rows > j, y)
        return chain(below + 1j * masked(rows == j, np.imag(y)) if y.dtype.kind == "c" else below, 1 / pivot)

    ks: list[Array] = []
    js: list[Array] = [np.zeros((*p.shape[:-1], 1), p.dtype)]
    for j in range(n):
        y = x[..., j : j + 1] + chain_matmul(b, js[j])
        ks.append(column(y - chain(ks[-1], beta[..., j - 1 : j]) if j else y, j, alpha[..., j : j + 1]))
        if j + 1 < n:
            y = adjoint(x[..., j : j + 1, :]) + chain_matmul(adjoint(b), ks[j]) - chain(js[j], alpha[..., j : j + 1])
            js.append(column(y, j + 1, beta[..., j : j + 1]))
    k, j = (t - adjoint(masked(rows > rows.T, t)) for t in (np.concatenate(ks, -1), np.concatenate(js, -1)))
    return [chain_matmul(q, k) + chain_matmul(moved - chain_matmul(q, x), inverse_or_nan(b)), chain_matmul(p, j)]


# Q and P, for which Qᴴ A P is real and upper bidiagonal.
_bidiagonal = stacked(
    "bidiagonalise",
    _bidiagonalise,
    lambda a: [a, Type((*a.shape[:-2], a.shape[-1], a.shape[-1]), a.dtype)],
    _bidiagonalise_jvp,
    multiple=True,
)


def _singular_vectors_jvp(a: Array, da: Array, out: Array) -> Array | None:
    m, n = a.shape[-2:]
    if not n:
        return None
    # LAPACK's gesdd begins with a QR factorisation if the matrix is this tall.
    tall = m >= (17 * n // 9 if a.dtype.kind == "c" else 11 * n // 6)
    factors = qr(a) if tall or _is_unique(out) else _bidiagonal(a)
    q, dq = factors[0], (qr_jvp(da, factors) if tall or _is_unique(out) else _bidiagonalise_jvp(a, da, factors))[0]
    tangent = _reflections_jvp(q, dq, out)
    if _is_unique(out):
        return tangent
    # If another LAPACK chose other columns, the answer is NaN.
    shifted, _, z = _parts(stop_gradient(q) * _reflection_signs(q))
    miss = np.max(np.abs(np.eye(m, m - n, -n) + shifted @ adjoint(z) - stop_gradient(out)), (-2, -1))
    return chain(tangent, as_matrix(np.where(miss < np.finfo(a.dtype).eps ** 0.4, 1.0, np.nan)))


# The last columns of the full U of a tall matrix, as a function of the matrix.
of_singular_vectors = attaching("completion_of_singular_vectors", _singular_vectors_jvp)
