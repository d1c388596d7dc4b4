"""Eigenvalues and singular values, with their vectors in the scale and phase that LAPACK gives them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.core.program import Type
from fad.core.tracing import Array
from fad.primitives.elementwise import as_dtype, chain, stop_gradient
from fad.primitives.products import swapped
from fad.primitives.resolvent import applied, column_dots, nearly_defective, resolution, resolvent, rounding
from fad.primitives.rules import Flags, Linear
from fad.primitives.solves import inverse_or_nan
from fad.primitives.stacks import (
    adjoint,
    as_row,
    column_sums,
    conjugated,
    masked,
    no_derivative_where,
    real_dtype,
    stack_batch,
    stacked,
)


def _repeated(w: Any) -> Any:
    if w.dtype.kind == "c":
        return np.sum(np.abs(w[..., None] - w[..., None, :]) <= resolution(w)[..., None], -1) > 1
    close, result = np.abs(np.diff(w)) <= resolution(w), np.zeros(w.shape, bool)  # real ones come sorted
    result[..., 1:] = close
    result[..., :-1] |= close
    return result


repeated = stacked("repeated", _repeated, lambda w: Type(w.shape, np.dtype(bool)))


def _tied_transpose(g: Array, wanted: Flags, dw: Type, ties: Array) -> Sequence[Array]:
    size = np.abs(stop_gradient(g))
    flat = size <= np.finfo(g.dtype).eps ** 0.5 * np.max(size, -1, keepdims=True, initial=0)
    return no_derivative_where(g, ties & flat), None


# The identity on the tangent of eigenvalues. The curvature of a function of tied ones is out of the chain rule's
# reach, and comes out NaN; this keeps it so where the function's slope is zero, which would erase that NaN.
_tied: Linear = Linear(
    "tied",
    lambda dw, ties: dw.copy(),
    lambda dw, ties: dw,
    lambda size, mapped, *args: stack_batch(_tied, size, mapped, args, {}),
    _tied_transpose,
    linear=slice(1),
)


def _one_hot(rows: Array, n: int) -> Array:
    return as_row(rows) == np.arange(n)[:, None]


def _first_entries(v: Array) -> Array:
    """Marks the entry of each column that LAPACK makes real: the first, unless it is too small to fix a phase."""
    large = np.abs(stop_gradient(v)) > np.finfo(v.dtype).eps ** (1 / 3)
    return _one_hot(np.argmax(large, -2), v.shape[-2])


def _phase(v: Array, dv: Array, anchors: Array) -> Array:
    """The c for which `dv + c * v` leaves the phase of each column's anchor alone."""
    return -1j * np.imag(chain(column_sums(masked(anchors, dv)), 1 / column_sums(masked(anchors, v))))


def eigh_jvp(a: Array, da: Array, out: Sequence[Array], uplo: str) -> list[Array]:
    w, v = out
    left, moved = conjugated(v), applied(da, v, 0)
    dv = resolvent(a, w, v, left, moved, split=0)
    if v.dtype.kind == "c" and v.size:
        anchors = _first_entries(v) if uplo == "L" else _first_entries(v[..., ::-1, :])[..., ::-1, :]
        dv = dv + chain(v, as_row(_phase(v, dv, anchors)))
    return [_tied(as_dtype(column_dots(moved, left), w.dtype), repeated(w)), dv]


# The operand must be Hermitian in full; `uplo` only decides the phases.
eigh = stacked(
    "eigh",
    lambda a, uplo: list(np.linalg.eigh(a, uplo)),
    lambda a, uplo: [Type(a.shape[:-1], real_dtype(a)), a],
    eigh_jvp,
    multiple=True,
)


def _left_vectors(a: Any, w: Any, v: Any) -> Any:
    """For one matrix with no basis of eigenvectors: those of the simple eigenvalues, and NaN for the others."""
    left = np.stack([np.linalg.svd(a - value * np.eye(len(a)))[0][:, -1].conj() for value in w], 1)
    overlaps = np.sum(left * v, 0)
    lost = _repeated(w) | (np.abs(overlaps) < rounding(w))
    return np.where(lost, np.nan, left / np.where(lost, 1, overlaps))


def _eig(a: Any) -> list[Any]:
    w, v = (x.astype(np.result_type(a, np.complex64)) for x in np.linalg.eig(a))
    left = inverse_or_nan.impl(v).mT.copy()
    for index in map(tuple, np.argwhere(nearly_defective(left))):
        left[index] = _left_vectors(a[index], w[index], v[index])
    return [w, v, left]


def _eig_types(a: Type) -> list[Type]:
    dtype = np.result_type(a.dtype, np.complex64)
    return [Type(a.shape[:-1], dtype), Type(a.shape, dtype), Type(a.shape, dtype)]


def _eig_jvp(a: Array, da: Array, out: Sequence[Array]) -> list[Array]:
    w, v, left = out
    if not v.size:
        return [None] * 3
    a, da = as_dtype(a, v.dtype), as_dtype(da, v.dtype)
    moved = applied(da, v, 0)
    dv = resolvent(a, w, v, left, moved, split=0)
    dleft = resolvent(swapped(a), w, left, v, applied(swapped(da), left, 0), split=0)
    # Each vector keeps its unit norm, and its largest entry stays real.
    anchors = _one_hot(np.argmax(np.abs(np.real(v)), -2), v.shape[-2])
    stretch = as_row(_phase(v, dv, anchors) - np.real(column_dots(dv, conjugated(v))))
    return [_tied(column_dots(moved, left), repeated(w)), dv + chain(v, stretch), dleft - chain(left, stretch)]


# The eigenvalues, the right eigenvectors and the left ones, always complex.
eig = stacked("eig", _eig, _eig_types, _eig_jvp, multiple=True)


def _svd_types(a: Type, full: bool = False) -> list[Type]:
    *stack, m, n = a.shape
    k = min(m, n)
    u, vh = ((m, m), (n, n)) if full else ((m, k), (k, n))
    return [Type((*stack, *u), a.dtype), Type((*stack, k), real_dtype(a)), Type((*stack, *vh), a.dtype)]


def _svd_jvp(a: Array, da: Array, out: Sequence[Array]) -> list[Array]:
    (u, s, vh), (m, n) = out, a.shape[-2:]
    if not s.size:
        return [None] * 3
    v = adjoint(vh)
    both = np.concatenate([u, v], -2)
    moved = applied(da, both, m)
    turned = resolvent(a, s, both, conjugated(both), moved, split=m)
    du, dv, change = turned[..., :m, :], turned[..., m:, :], column_dots(moved[..., :m, :], conjugated(u))
    if a.dtype.kind == "c":  # the shorter side has LAPACK's phases, and the other keeps the singular values real
        lag = chain(1j * np.imag(change), 1 / s)
        phase = _phase(v, dv, _first_entries(v)) if m >= n else _phase(u, du, _first_entries(u))
        du = du + chain(u, as_row(phase + lag if m >= n else phase))
        dv = dv + chain(v, as_row(phase if m >= n else phase - lag))
    return [du, _tied(as_dtype(change, s.dtype), repeated(s) | (s <= resolution(s))), adjoint(dv)]


svd = stacked("svd", lambda a: list(np.linalg.svd(a, False)), _svd_types, _svd_jvp, multiple=True)
full_svd_values = stacked(
    "full_svd_values", lambda a: list(np.linalg.svd(a)), lambda a: _svd_types(a, True), multiple=True
)
