"""The reduced resolvent, which gives the derivatives of eigenvectors and singular vectors.

For the eigenvalue w_j it is the inverse of w_j - A on the other eigenvectors. Its own derivative reads eigenpair j
alone, so a simple eigenvalue has derivatives of every order, whatever the others do. Singular vectors are the
eigenvectors of [[0, A], [Aᴴ, 0]]; the parameter `split` is then the row where u ends and v begins, and otherwise 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.primitive import Flags, Params, Primitive
from fad.primitives.elementwise import as_dtype, chain
from fad.primitives.linalg.solves import inverse_or_nan
from fad.primitives.linalg.stacks import adjoint, as_row, chain_matmul, column_sums, conjugated, stack_batch, total
from fad.primitives.products import swapped

A = TypeVar("A", bound=Array)


def rounding(x: Array) -> float:
    """The relative gap that rounding errors open in a repeated eigenvalue. NumPy solves in float64 for any dtype."""
    return max(4 * float(np.finfo(x.dtype).eps), 64 * float(np.finfo(np.float64).eps))


def resolution(w: Array) -> Array:
    """The smallest gap at which two of the eigenvalues `w` count as distinct."""
    return rounding(w) * np.max(np.abs(w), -1, keepdims=True, initial=0)


def gaps(w: Array) -> Array:
    """How far each value is from the nearest other."""
    distances = np.abs(w[..., None] - w[..., None, :])
    return np.min(np.where(np.eye(w.shape[-1], dtype=bool), np.inf, distances), -1, initial=np.inf)


def nearly_defective(left: np.ndarray) -> np.ndarray:
    """Which matrices of a stack have eigenvectors too nearly parallel to serve as a basis."""
    return ~(np.abs(left).max((-2, -1), initial=0) < np.finfo(left.dtype).eps ** -0.45)


def _over_gaps(c: np.ndarray, widths: np.ndarray, w: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`c / widths`. For a gap below `resolution(w)` it is 0 if `c` is only rounding error in `b`, and otherwise NaN."""
    closed = np.abs(widths) <= resolution(w)[..., None]
    quotient = c / np.where(closed, 1, widths)
    if closed.any():
        noise = rounding(b) * np.fmax.reduce(np.abs(b), (-2, -1), keepdims=True, initial=0)
        quotient = np.where(closed, np.where(np.abs(c) <= noise, 0, np.nan).astype(c.dtype), quotient)
    return quotient


def _over_differences(c: np.ndarray, w: np.ndarray, b: np.ndarray, sign: int = -1) -> np.ndarray:
    """c_ij / (w_j + sign * w_i), and 0 on the diagonal."""
    own = np.eye(w.shape[-1], dtype=bool)
    return _over_gaps(np.where(own, 0, c), np.where(own, np.inf, w[..., None, :] + sign * w[..., None]), w, b)


def _by_elimination(a: np.ndarray, w: np.ndarray, right: np.ndarray, left: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For one matrix with no basis of eigenvectors: a linear system for each column."""
    x, size = np.zeros(b.shape, b.dtype), np.abs(a).max()
    for j in np.flatnonzero(b.any(0)):
        projector = np.outer(right[:, j], left[:, j])
        inverse = inverse_or_nan.impl(w[j] * np.eye(len(a)) - a + size * projector)
        x[:, j] = inverse @ (b[:, j] - projector @ b[:, j])
    return x


def _of_eigenvalues(a: np.ndarray, w: np.ndarray, right: np.ndarray, left: np.ndarray, b: np.ndarray) -> np.ndarray:
    x = right @ _over_differences(left.mT @ b, w, b)
    for index in map(tuple, np.argwhere(nearly_defective(left) | nearly_defective(right))):
        x[index] = _by_elimination(a[index], w[index], right[index], left[index], b[index])
    return x


def _of_singular_values(s: np.ndarray, right: np.ndarray, left: np.ndarray, b: np.ndarray, split: int) -> np.ndarray:
    bases, duals, parts = (_blocks(x, split) for x in (right, left, b))
    p, q = (dual.mT @ part for dual, part in zip(duals, parts, strict=True))
    even, odd = _over_differences((p + q) / 2, s, b), _over_differences((p - q) / 2, s, b, 1)
    blocks = []
    for basis, part, inside, rotation in zip(bases, parts, (p, q), (even + odd, even - odd), strict=True):
        blocks.append(basis @ rotation)
        if basis.shape[-2] > basis.shape[-1]:  # the rest of the longer side has the eigenvalue 0
            blocks[-1] += _over_gaps(part - basis @ inside, s[..., None, :], s, b)
    return np.concatenate(blocks, -2)


def _resolvent(
    a: np.ndarray, w: np.ndarray, right: np.ndarray, left: np.ndarray, b: np.ndarray, *, split: int
) -> np.ndarray:
    with np.errstate(all="ignore"):
        return _of_singular_values(w, right, left, b, split) if split else _of_eigenvalues(a, w, right, left, b)


def _blocks(x: A, split: int) -> list[A]:
    return [x[..., :split, :], x[..., split:, :]] if split else [x]


def applied(a: Array, x: Array, split: int) -> Array:
    """`a @ x`, or with `split`, `[[0, a], [aᴴ, 0]] @ x`."""
    if not split:
        return chain_matmul(a, x)
    u, v = _blocks(x, split)
    return np.concatenate([chain_matmul(a, v), chain_matmul(adjoint(a), u)], -2)


def _outer(y: Array, x: Array, split: int) -> Array:
    """The transpose of `applied` with respect to its matrix."""
    if not split:
        return chain_matmul(y, swapped(x))
    (y_u, y_v), (x_u, x_v) = _blocks(y, split), _blocks(x, split)
    return chain_matmul(y_u, swapped(x_v)) + conjugated(chain_matmul(x_u, swapped(y_v)))


def column_dots(x: Array, y: Array) -> Array:
    return column_sums(chain(x, y))


def _along(v: Array, x: Array, y: Array, split: int) -> Array:
    """Each column of `v` times the dot product of those of `x` and `y`, block by block."""
    blocks = zip(*[_blocks(z, split) for z in (v, x, y)], strict=True)
    parts = [chain(v, as_row(column_dots(x, y))) for v, x, y in blocks]
    return np.concatenate(parts, -2) if split else parts[0]


class _Resolvent(Primitive):
    """`resolvent(a, w, right, left, b)` applies the j-th reduced resolvent to column j of `b`; leftᵀ right = I."""

    differentiable = True

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        needs_out = any(needs_grad[:4])
        return (True, True, True, True, needs_out), needs_out

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Array | None:
        (da, dw, dright, dleft, db), (a, w, right, left, b), split = tangents, args, params["split"]
        source = total(
            db,
            None if da is None else applied(da, out, split),
            None if dw is None else -chain(out, as_row(dw)),
            None if dright is None else -_along(dright, left, b, split),
        )
        return total(
            None if source is None else self(a, w, right, left, source, split=split),
            None if dleft is None else -_along(right, dleft, out, split),
        )

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params
    ) -> Sequence[Array | None]:
        (a, w, right, left, b), split = args, params["split"]
        y = self(conjugated(a) if split else swapped(a), w, left, right, g, split=split)
        return (
            _outer(y, out, split) if needs_grad[0] else None,
            as_dtype(-column_dots(y, out), w.dtype) if needs_grad[1] else None,
            -_along(y, left, b, split) if needs_grad[2] else None,
            -_along(out, right, g, split) if needs_grad[3] else None,
            y,
        )


resolvent: Primitive = _Resolvent(
    "resolvent",
    _resolvent,
    lambda a, w, right, left, b, split: b,
    lambda size, mapped, *args, **params: stack_batch(resolvent, size, mapped, args, params),
)
