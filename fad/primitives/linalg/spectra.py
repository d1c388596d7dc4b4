"""Eigenvalues and singular values, with their vectors in the scale and phase that LAPACK gives them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Type
from fad.core.primitive import Flags, Params, Primitive
from fad.primitives.elementwise import as_dtype, chain, stop_gradient, where
from fad.primitives.linalg.resolvent import (
    applied,
    column_dots,
    gaps,
    nearly_defective,
    resolution,
    resolvent,
    rounding,
)
from fad.primitives.linalg.solves import inverse_or_nan
from fad.primitives.linalg.stacks import (
    adjoint,
    as_row,
    column_sums,
    conjugated,
    masked,
    real_dtype,
    stack_batch,
    stacked,
)
from fad.primitives.products import swapped
from fad.primitives.rules import Linear


def _repeated(w: np.ndarray) -> np.ndarray:
    if w.dtype.kind == "c":
        return gaps(w) <= resolution(w)
    close, result = np.abs(np.diff(w)) <= resolution(w), np.zeros(w.shape, bool)  # real ones come sorted
    result[..., 1:] = close
    result[..., :-1] |= close
    return result


repeated = stacked("repeated", _repeated, lambda w: Type(w.shape, np.dtype(bool)))


# The identity on `dw`. Nothing stages it, but a pickled program may hold it.
_tied: Linear = Linear(
    "tied",
    lambda dw, ties: dw.copy(),
    lambda dw, ties: dw,
    lambda size, mapped, *args: stack_batch(_tied, size, mapped, args, {}),
    lambda g, needs_grad, dw, ties: (g, None),
    linear=slice(1),
)


def _unaccounted(w: np.ndarray, g: np.ndarray, ambiguous: np.ndarray) -> np.ndarray:
    """Where the cotangent `g` of the values suggests that they multiply their ambiguous vectors, as in `V f(w) Vᵀ`.

    `g` is harmless if it is the same for equal values, as that of a symmetric function is, and some other vector
    belongs to a simple value.
    """
    if not ambiguous.any():
        return np.zeros(ambiguous.shape, bool)
    differs = np.abs(g[..., None] - g[..., None, :]) > np.finfo(g.dtype).eps ** 0.5 * np.abs(g[..., None])
    uneven = np.any(differs & (w[..., None] == w[..., None, :]), -1)
    lone_zero = (w == 0) & ~_repeated(w)  # a singular value, whose vector is one of a larger null space
    return ambiguous & ((g != 0) & (uneven | lone_zero | ambiguous.all(-1).any(-1, keepdims=True)))[..., None, :]


unaccounted = stacked("unaccounted", _unaccounted, lambda w, g, ambiguous: ambiguous)


def _undetermined(dv: Array, ambiguous: Array) -> Array:
    """The tangent or cotangent `dv`, with NaN for its non-zero entries that are `ambiguous`."""
    return chain(dv, np.where(ambiguous, np.nan, 1.0))


def _out_of_subspaces(g: np.ndarray, w: np.ndarray, v: np.ndarray, ambiguous: np.ndarray) -> np.ndarray:
    """The cotangent of orthogonal vectors, less its part within each repeated value's subspace.

    That part, c = vᵀ g, is Hermitian if the function is invariant under a change of that subspace's basis, and then
    has no effect. Otherwise the cotangent is NaN.
    """
    if not ambiguous.any():
        return g.copy()
    tied, tolerance = _repeated(w)[..., None, :], np.finfo(g.dtype).eps ** 0.5
    together = tied & (np.abs(w[..., None] - w[..., None, :]) <= resolution(w)[..., None])
    duals = v.conj() / np.sum(np.abs(v) ** 2, -2, keepdims=True)
    size, c = np.max(np.abs(g * tied), (-2, -1), keepdims=True), together * (v.mT @ g)
    invariant = tied & np.all(np.abs(c - c.mT.conj()) <= tolerance * size, -2, keepdims=True)
    rest = g - duals @ c
    rest = np.where(np.abs(rest).max(-2, keepdims=True) <= rounding(g) * size, 0, rest)
    rest = rest - duals @ (together * (v.mT @ rest))  # the first pass left rounding errors of the size of g
    return np.where(invariant, rest, np.where(ambiguous & (g != 0), np.nan, g))


out_of_subspaces = stacked(
    "out_of_subspaces",
    _out_of_subspaces,
    lambda g, w, v, ambiguous: g,
    lambda dg, ambiguous: None if dg is None else _undetermined(dg, ambiguous),
    "g w v ambiguous",
)


class _Determined(Primitive):
    """`determined(w, v, ambiguous)` returns the values and vectors, with NaN derivatives for the ambiguous entries.

    An ambiguous vector is an arbitrary one of a subspace, and jumps when the matrix changes. So its product with an
    `f(w)` that is exactly 0 has a derivative that the chain rule misses, and that zero must not erase the NaN. But if
    the vectors are `orthogonal` and the values go unused, reverse mode can tell that a result depends only on the
    subspace.

    This matters in the body of a loop or a branch. Elsewhere `fad.transforms.autodiff.ties` finds the derivative.
    """

    differentiable = True

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return (True, True, True), False

    @override
    def jvp(
        self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params
    ) -> list[Array | None]:
        dw, dv, _ = tangents
        return [dw, None if dv is None else _undetermined(dv, args[2])]

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params
    ) -> Sequence[Array | None]:
        (gw, gv), (w, _, ambiguous) = g, args
        if gv is None:
            return gw, None, None
        if gw is None:
            return None, out_of_subspaces(gv, *args) if params["orthogonal"] else _undetermined(gv, ambiguous), None
        gv = where(unaccounted(w, gw, ambiguous), gv.dtype.type(np.nan), _undetermined(gv, ambiguous))
        return gw, gv, None


mark_ambiguous: Primitive = _Determined(
    "determined",
    lambda w, v, ambiguous, orthogonal: [w.copy(), v.copy()],
    lambda w, v, ambiguous, orthogonal: [w, v],
    lambda size, mapped, *args, **params: stack_batch(mark_ambiguous, size, mapped, args, params),
    multiple=True,
)


def determined(w: Array, v: Array, null: ArrayLike = False, *, orthogonal: bool = True) -> list[Array]:
    """The values `w` and vectors `v`, with NaN derivatives for the vectors of repeated values, and where `null`."""
    return mark_ambiguous(w, v, as_row(repeated(w)) | null, orthogonal=orthogonal)


def _one_hot(rows: Array, n: int) -> Array:
    return as_row(rows) == np.arange(n)[:, None]


def _first_entries(v: Array) -> Array:
    """Marks the entry of each column that LAPACK makes real: the first, unless it is too small to fix a phase."""
    large = np.abs(stop_gradient(v)) > np.finfo(v.dtype).eps ** (1 / 3)
    return _one_hot(np.argmax(large, -2), v.shape[-2])


def _phase(v: Array, dv: Array, anchors: Array) -> Array:
    """The c for which the tangent `dv + c * v` keeps the phase of each column's anchor, the entry that LAPACK fixes."""
    return -1j * np.imag(chain(column_sums(masked(anchors, dv)), 1 / column_sums(masked(anchors, v))))


def eigh_jvp(a: Array, da: Array, out: Sequence[Array], uplo: str | None) -> list[Array]:
    """The tangents of `out`, the eigenvalues and eigenvectors of a Hermitian matrix."""
    w, v = out
    left, moved = conjugated(v), applied(da, v, 0)
    dv = resolvent(a, w, v, left, moved, split=0)
    if v.dtype.kind == "c" and v.size:
        anchors = _first_entries(v) if uplo == "L" else _first_entries(v[..., ::-1, :])[..., ::-1, :]
        dv = dv + chain(v, as_row(_phase(v, dv, anchors)))
    return [as_dtype(column_dots(moved, left), w.dtype), dv]


# The operand must be Hermitian in full; `uplo` only decides the phases. For a real one, `None` allows any signs.
def _eigh(a: np.ndarray, uplo: Any) -> list[np.ndarray]:
    w, v = np.linalg.eigh(a, uplo or "L")
    if uplo is None and not np.isfinite(w).all():
        np.linalg.eigvalsh(a)  # whose routine raises for more of the matrices that are not finite
    return [w, v]


eigh = stacked(
    "eigh",
    _eigh,
    lambda a, uplo: [Type(a.shape[:-1], real_dtype(a)), a],
    eigh_jvp,
    multiple=True,
)


@np.errstate(all="ignore")
def _left_vectors(a: np.ndarray, w: np.ndarray, v: np.ndarray, by_inverse: np.ndarray) -> np.ndarray:
    """The left eigenvectors of one nearly defective matrix; NaN where eigenvalues are equal within rounding error.

    Each is found separately, so that the others cannot spoil it. But ill-conditioned ones have large derivatives that
    cancel in a sum over all, which they do accurately only if they come from the inverse of `v`.
    """
    alone = np.stack([np.linalg.svd(a - value * np.eye(len(a)))[0][:, -1].conj() for value in w], 1)
    alone = alone / np.sum(alone * v, 0)
    uncertainties = rounding(w) * np.sum(np.abs(alone) * (np.abs(a) @ np.abs(v)), 0)
    lost = _repeated(w) | ~(uncertainties < gaps(w))
    if lost.any():
        return np.where(lost, np.nan, alone)
    return np.where(np.abs(alone).max(0) < np.finfo(w.dtype).eps ** -0.25, alone, by_inverse)


def _eig(a: np.ndarray) -> list[np.ndarray]:
    w, v = (x.astype(np.result_type(a, np.complex64)) for x in np.linalg.eig(a))
    left = inverse_or_nan.impl(v).mT.copy()
    for index in map(tuple, np.argwhere(nearly_defective(left))):
        left[index] = _left_vectors(a[index], w[index], v[index], left[index])
    return [w, v, left]


def _eig_types(a: Type) -> list[Type]:
    dtype = np.result_type(a.dtype, np.complex64)
    return [Type(a.shape[:-1], dtype), Type(a.shape, dtype), Type(a.shape, dtype)]


def eig_jvp(a: Array, da: Array, out: Sequence[Array]) -> list[Array | None]:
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
    return [column_dots(moved, left), dv + chain(v, stretch), dleft - chain(left, stretch)]


# The eigenvalues, the right eigenvectors and the left ones, always complex.
eig = stacked("eig", _eig, _eig_types, eig_jvp, multiple=True)


def _svd_types(a: Type, full: bool = False) -> list[Type]:
    *stack, m, n = a.shape
    k = min(m, n)
    u, vh = ((m, m), (n, n)) if full else ((m, k), (k, n))
    return [Type((*stack, *u), a.dtype), Type((*stack, k), real_dtype(a)), Type((*stack, *vh), a.dtype)]


def svd_jvp(a: Array, da: Array, out: Sequence[Array]) -> list[Array | None]:
    (u, s, vh), (m, n) = out, a.shape[-2:]
    if not s.size:
        return [None] * 3
    v = adjoint(vh)
    both = np.concatenate([u, v], -2)
    moved = applied(da, both, m)
    dboth = resolvent(a, s, both, conjugated(both), moved, split=m)
    du, dv, change = dboth[..., :m, :], dboth[..., m:, :], column_dots(moved[..., :m, :], conjugated(u))
    if a.dtype.kind == "c":  # the shorter side has LAPACK's phases, and the other keeps the singular values real
        lag = chain(1j * np.imag(change), 1 / s)
        phase = _phase(v, dv, _first_entries(v)) if m >= n else _phase(u, du, _first_entries(u))
        du = du + chain(u, as_row(phase + lag if m >= n else phase))
        dv = dv + chain(v, as_row(phase if m >= n else phase - lag))
    return [du, as_dtype(change, s.dtype), adjoint(dv)]


svd = stacked("svd", lambda a: list(np.linalg.svd(a, False)), _svd_types, svd_jvp, multiple=True)
full_svd_values = stacked(
    "full_svd_values", lambda a: list(np.linalg.svd(a)), lambda a: _svd_types(a, True), multiple=True
)
