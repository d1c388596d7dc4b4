"""Cholesky, QR and LU factors, and the pseudo-inverse."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.primitives.linalg.solves import MatrixEquation, divided_by_upper, solve
from fad.primitives.linalg.stacks import (
    adjoint,
    attaching,
    chain_matmul,
    diagonal_part,
    hermitian,
    lower,
    stacked,
    total,
    upper,
)
from fad.primitives.products import swapped


def _cholesky_jvp(da: Array, out: Array) -> Array:
    x = solve(out, adjoint(solve(out, hermitian(da), form="lower")), form="lower")  # L⁻¹ dA L⁻ᴴ
    n = out.shape[-1]
    return lower(out @ (x * (np.tri(n) - np.eye(n) / 2).astype(x.dtype)))


cholesky = stacked("cholesky", np.linalg.cholesky, lambda a: a, _cholesky_jvp)


def _qr_types(a: Type, mode: str) -> list[Type]:
    *stack, m, n = a.shape
    k = m if mode == "complete" else min(m, n)
    shapes = [(n, m), (k,)] if mode == "raw" else [(m, k), (k, n)]
    return [Type((*stack, *shape), a.dtype) for shape in shapes]


def qr_jvp(da: Array, out: Sequence[Array]) -> list[Array]:
    """The tangents of the reduced factors `out = (q, r)`."""
    q, r = out
    m, k = q.shape[-2:]
    c = divided_by_upper(da[..., :k], r[..., :k])
    x = chain_matmul(adjoint(q), c)
    rotation = lower(x, -1) - adjoint(lower(x, -1))  # Qᴴ dQ
    if q.dtype.kind == "c":  # LAPACK keeps the diagonal of R real
        rotation = rotation + 1j * diagonal_part(np.imag(x))
    dq = chain_matmul(q, rotation) if m == k else chain_matmul(q, rotation - x) + c
    return [dq, upper(chain_matmul(adjoint(q), da) - chain_matmul(rotation, r))]


qr = stacked("qr", lambda a: list(np.linalg.qr(a)), lambda a: _qr_types(a, "reduced"), qr_jvp, multiple=True)
qr_values = stacked("qr_values", lambda a, mode: list(np.linalg.qr(a, mode)), _qr_types, multiple=True)


def _lu_jvp(da: Array, out: Array) -> Array:
    m, n = out.shape[-2:]
    k = min(m, n)
    left, right = lower(out[..., :k], -1) + np.eye(m, k, dtype=out.dtype), upper(out[..., :k, :])
    y = solve(left[..., :k, :], da[..., :k, :], form="lower")
    f = lower(divided_by_upper(y[..., :k], right[..., :k]), -1)  # L⁻¹ dL
    du = upper(y - chain_matmul(f, right))
    top = chain_matmul(left[..., :k, :], f)
    if m < n:
        return np.concatenate([top + du[..., :k], du[..., k:]], -1)
    if m == n:
        return top + du
    return np.concatenate([top + du, divided_by_upper(da[..., k:, :] - chain_matmul(left[..., k:, :], du), right)], -2)


# L and U in one matrix, as a function of their product.
packed_lu = attaching("packed_lu", _lu_jvp)


def _stein(p: np.ndarray, q: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The sum of pᵏ c qᵏ, in which each pass doubles the number of terms."""
    limits, x = np.finfo(c.dtype), c.copy()
    for _ in range(limits.nmant + 10):
        sizes = [np.abs(m).sum(-1, keepdims=True).max(-2, keepdims=True, initial=0) for m in (p, q)]
        if not (sizes[0] * sizes[1] > limits.eps).any():
            break
        balance = np.maximum(sizes[1], limits.tiny)  # or the powers of one would overflow as the other's vanish
        p, q = p * balance, q / balance
        x += p @ x @ q
        p, q = p @ p, q @ q
    return x


class _Stein(MatrixEquation):
    """`stein(p, q, c)` solves `x - p @ x @ q = c`, where the spectral radii of `p` and `q` have a product below 1."""

    @override
    def change(self, x: Array, args: Sequence[Array], da: Array | None, db: Array | None) -> Array | None:
        return total(None if da is None else da @ x @ args[1], None if db is None else args[0] @ x @ db)

    @override
    def pulled(self, i: int, y: Array, x: Array, args: Sequence[Array]) -> Array:
        return swapped(args[0] @ x) @ y if i else y @ swapped(x @ args[1])


stein = _Stein("stein", _stein)


def _pinv_jvp(a: Array, da: Array, out: Sequence[Array]) -> list[Array]:
    """Golub and Pereyra's formula, with the terms in `cut` that singular values below the cutoff add to it."""
    x, null = out
    cut, gram, relative = a @ null, x @ adjoint(x), x @ da
    rotation = stein(adjoint(cut) @ cut, gram, null @ adjoint(relative) + adjoint(cut) @ da @ gram)
    outside = adjoint(da) - adjoint(da) @ a @ x + adjoint(cut @ rotation)
    return [(rotation - relative) @ x + gram @ outside, -rotation - adjoint(rotation)]


# `pseudo_inverse(a, x, null)` returns the constants `x` and `null` with their derivatives with respect to a tall `a`.
# `x` is the pseudo-inverse, and `null` projects onto the right singular vectors that are below the cutoff.
pseudo_inverse = stacked(
    "pseudo_inverse",
    lambda a, x, null: [x.copy(), null.copy()],
    lambda a, x, null: [x, null],
    _pinv_jvp,
    "a x null",
    multiple=True,
)
