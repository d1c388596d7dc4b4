"""Determinants. `det` is a polynomial, so its derivatives of every order exist at singular matrices too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.primitive import Flags, Params, Primitive, Rule
from fad.primitives.elementwise import as_dtype, chain
from fad.primitives.linalg.solves import inverse_or_nan
from fad.primitives.linalg.stacks import real_dtype, stack_batch, stacked, total
from fad.primitives.movement import sum_
from fad.primitives.products import swapped

_CHECKERBOARD = np.array([[1, -1], [-1, 1]], np.int8)


def _products_of_others(s: np.ndarray) -> np.ndarray:
    before, after = np.ones_like(s), np.ones_like(s)
    before[..., 1:], after[..., :-1] = np.cumprod(s[..., :-1], -1), np.cumprod(s[..., :0:-1], -1)[..., ::-1]
    return before * after


def _by_singular_values(a: np.ndarray, *directions: np.ndarray) -> np.ndarray:
    """The cofactors of a product are the product of the cofactors, and those of a diagonal matrix need no division."""
    u, s, vh = np.linalg.svd(a)
    u, vh, eye = u.conj(), vh.conj(), np.eye(a.shape[-1], dtype=bool)
    if directions:
        e = u.mT @ directions[0] @ vh.mT
        pairs = np.where(eye, 0, _products_of_others(np.where(eye, 1, s[..., None, :])))
        middle = eye * (pairs @ e.diagonal(0, -2, -1)[..., None]) - pairs * e.mT
    else:
        middle = eye * _products_of_others(s)[..., None]
    return np.linalg.slogdet(u @ vh).sign.conj()[..., None, None] * (u @ middle @ vh)


def _row_by_row(a: np.ndarray, first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """The determinant is linear in each row, so its derivative is a sum with one row replaced at a time."""
    result = np.zeros(a.shape, a.dtype)
    for row in np.eye(a.shape[-1], dtype=bool)[..., None]:
        result += np.where(row, 0, _cofactors(np.where(row, first, a), *[np.where(row, 0, e) for e in others]))
    return result


def _cofactors(a: np.ndarray, *directions: np.ndarray) -> np.ndarray:
    n = a.shape[-1]
    if len(directions) >= n:
        return np.zeros(a.shape, a.dtype)
    if n == 3 and not directions:
        below, further = a[..., [1, 2, 0], :], a[..., [2, 0, 1], :]
        return np.ascontiguousarray(np.cross(below, further))
    if n <= 2:
        return np.ones_like(a) if n == 1 else (a, *directions)[-1][..., ::-1, ::-1] * _CHECKERBOARD
    if len(directions) > 1:
        return _row_by_row(a, *directions)
    with np.errstate(all="ignore"):
        determinant, b = np.linalg.det(a), inverse_or_nan.impl(a).mT
        result = b
        for e in directions:
            result = np.sum(b * e, (-2, -1), keepdims=True) * b - b @ e.mT @ b
        result = np.ascontiguousarray(determinant[..., None, None] * result)
        # The sum is the determinant's condition number, which no scaling of rows or columns changes.
        limits = np.finfo(a.dtype)
        sound = (np.abs(a * b).sum((-2, -1)) < n * limits.eps**-0.25) & (np.abs(determinant) > limits.tiny)
        redo = ~(sound & np.isfinite(determinant)) & np.isfinite(a).all((-2, -1))
        if redo.any():
            result[redo] = _by_singular_values(a[redo], *[e[redo] for e in directions])
    return result


class Gradient(Primitive):
    """`self(a, *directions)` is the gradient of a scalar function of a matrix, differentiated along each direction.

    Its inner product with one more matrix is symmetric in that matrix and the directions, so it is its own transpose.
    """

    differentiable = True

    def __init__(self, name: str, impl: Rule) -> None:
        super().__init__(
            name, impl, lambda a, *directions: a, lambda size, mapped, *args: stack_batch(self, size, mapped, args, {})
        )

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return (True, *[sum(needs_grad) > want for want in needs_grad[1:]]), False

    def _along(self, i: int, d: Array, args: Sequence[Array]) -> Array:
        return self(*args[:i], d, *args[i + 1 :]) if i else self(*args, d)

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Array | None:
        return total(*[self._along(i, d, args) for i, d in enumerate(tangents) if d is not None])

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params
    ) -> Sequence[Array | None]:
        return [self._along(i, g, args) if want else None for i, want in enumerate(needs_grad)]


cofactors = Gradient("cofactors", _cofactors)


def _paired(da: Array, gradient: Array) -> Array:
    return sum_(chain(da, gradient), axes=(da.ndim - 2, da.ndim - 1))


def _slogdet_jvp(a: Array, da: Array, out: Sequence[Array]) -> list[Array | None]:
    dlog = _paired(da, swapped(inverse_or_nan(a)))
    return [chain(np.imag(dlog), 1j * out[0]) if a.dtype.kind == "c" else None, as_dtype(dlog, real_dtype(a))]


det = stacked("det", np.linalg.det, lambda a: Type(a.shape[:-2], a.dtype), lambda a, da: _paired(da, cofactors(a)))
slogdet = stacked(
    "slogdet",
    lambda a: list(np.linalg.slogdet(a)),
    lambda a: [Type(a.shape[:-2], a.dtype), Type(a.shape[:-2], real_dtype(a))],
    _slogdet_jvp,
    multiple=True,
)
