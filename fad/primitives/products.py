"""The matrix product, with `np.matmul`'s own rules for vectors and for broadcast batches."""

from __future__ import annotations

import cmath
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.primitive import Flags, Params, Primitive
from fad.primitives.absorbing import corrected, flagged
from fad.primitives.elementwise import broadcast_shapes, scale
from fad.primitives.movement import Shape, moved, padded_batch, reshaped, sum_, unbroadcast
from fad.primitives.scaling import LARGE
from fad.primitives.summation import LONGEST_PRODUCT, WIDER, widened


def product_shape(a: Shape, b: Shape) -> Shape:
    """The shape of `np.matmul`'s result for operands of these shapes."""
    if not a or not b:
        raise ValueError("matmul: an operand does not have enough dimensions; use * for scalars")
    inner = b[-2] if len(b) > 1 else b[0]
    if a[-1] != inner:
        raise ValueError(f"matmul: shapes {a} and {b} are not aligned (size {a[-1]} is different from {inner})")
    return (*broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def swapped(x: Array) -> Array:
    """Each matrix of a stack, transposed."""
    return moved(x, len(x.shape) - 1, len(x.shape) - 2)


def _rows(x: Array) -> Array:
    return reshaped(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def is_long_product(a: Array | Type) -> bool:
    """Whether a matrix product with this left operand has too many terms in each sum to leave them to BLAS."""
    return a.shape[-1] > LONGEST_PRODUCT and a.dtype.char in WIDER


def edges_suffice(a: Array | Type, b: Array | Type, result: Array | Type) -> bool:
    """Whether to look for a factor that is not finite in just the first row and column of a large product.

    Such a factor spoils a whole row or a whole column.
    """
    return result.size > 4 * LARGE and a.ndim > 1 and b.ndim > 1 and min(result.shape[-2:]) >= 16


def _has_finite_edges(x: np.ndarray) -> bool:
    """A sum of squares is quicker than any reduction by a ufunc. If it overflows, the caller only looks closer."""
    row, column = x[..., 0, :].ravel(), x[..., 0].ravel()
    return cmath.isfinite(row.dot(row)) and cmath.isfinite(column.dot(column))


def _in_blocks(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b`, with each sum split into blocks whose totals are added in double precision."""
    length = LONGEST_PRODUCT // 4
    blocks = [slice(start, start + length) for start in range(0, a.shape[-1], length)]
    totals = (widened(a[..., k] @ (b[..., k, :] if b.ndim > 1 else b[k])) for k in blocks)
    return functools.reduce(np.add, totals).astype(a.dtype)


def _matmul(a: np.ndarray, b: np.ndarray, absorbing: Flags | None = None) -> np.ndarray:
    if absorbing:
        result = _matmul(a, b)
        if edges_suffice(a, b, result) and _has_finite_edges(result):
            return result
        return corrected(result, _matmul, a, b, absorbing)
    if a.ndim and is_long_product(a) and b.ndim and a.shape[-1] == b.shape[-min(b.ndim, 2)]:
        return _in_blocks(a, b)
    if a.ndim > 2 and b.ndim == 2 and a.shape[-1] == b.shape[0]:  # one large product instead of many small ones
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return (rows @ b).reshape(*a.shape[:-1], b.shape[1])
    return a @ b


def _batch(size: int, mapped: Flags, a: Array, b: Array, **params: Flags) -> Array:
    a_shape, b_shape = a.shape[mapped[0] :], b.shape[mapped[1] :]
    shape = (size, *product_shape(a_shape, b_shape))
    if not mapped[1] and len(b_shape) <= 2:
        return matmul(a, b, **params)
    if not mapped[0] and len(a_shape) <= 2 and len(b_shape) == 1:
        return matmul(b, swapped(a) if len(a_shape) == 2 else a, **{key: flags[::-1] for key, flags in params.items()})
    if len(a_shape) == len(b_shape) == 1 and a.dtype.kind != "b":
        return sum_(scale(a, b) if params else a * b, axes=(1,))
    if len(a_shape) == 1:
        a = reshaped(a, (*a.shape[:-1], 1, a.shape[-1]))
    if len(b_shape) == 1:
        b = reshaped(b, (*b.shape, 1))
    ndim = max(len(a_shape), len(b_shape), 2)
    a, b = (padded_batch(x, ndim) if m else x for x, m in zip((a, b), mapped, strict=True))
    return reshaped(matmul(a, b, **params), shape)


def _as_matrices(g: Array, a: Shape, b: Shape) -> tuple[Array, Shape, Shape]:
    """The cotangent and the operands' shapes once vectors are written as one row and one column."""
    a, b = a if len(a) > 1 else (1, *a), b if len(b) > 1 else (*b, 1)
    return reshaped(g, product_shape(a, b)), a, b


def _times(a: Array, b: Array, absorbing: Flags) -> Array:
    """`a @ b`. An outer product needs no sum, so it uses `scale`, in which zero times NaN is zero."""
    return scale(a, b) if a.shape[-1] == 1 else matmul(a, b, absorbing=absorbing)


def _left_cotangent(g: Array, a: Shape, b: Array, absorbing: Flags) -> Array:
    if len(a) == 1 and len(b.shape) <= 2:
        return matmul(b, g, absorbing=absorbing[::-1]) if g.shape else scale(g, b)
    g, matrix, b_shape = _as_matrices(g, a, b.shape)
    return reshaped(unbroadcast(_times(g, swapped(reshaped(b, b_shape)), absorbing), matrix), a)


def _right_cotangent(g: Array, a: Array, b: Shape, absorbing: Flags) -> Array:
    if len(b) == 1:
        return (
            matmul(reshaped(g, (math.prod(g.shape),)), _rows(a), absorbing=absorbing[::-1]) if g.shape else scale(g, a)
        )
    g, a_shape, _ = _as_matrices(g, a.shape, b)
    if len(b) == 2:  # the sum over the batch is part of the product
        return _times(swapped(_rows(a)), _rows(g), absorbing)
    return unbroadcast(_times(swapped(reshaped(a, a_shape)), g, absorbing), b)


class _Matmul(Primitive):
    differentiable = True

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return needs_grad[::-1], False

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Array | None:
        (da, db), (a, b) = tangents, args
        left = None if da is None else matmul(da, b, absorbing=flagged(params, 0))
        right = None if db is None else matmul(a, db, absorbing=flagged(params, 1))
        return right if left is None else left if right is None else left + right

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params
    ) -> Sequence[Array | None]:
        a, b = args
        return (
            _left_cotangent(g, a.shape, b, flagged(params, 0)) if needs_grad[0] else None,
            _right_cotangent(g, a, b.shape, flagged(params, 1)) if needs_grad[1] else None,
        )

    @override
    def explain_nan(self, args: Sequence[Any], results: Sequence[Any]) -> str | None:
        """Report a NaN that the plain product would make, even if a zero has absorbed it."""
        with np.errstate(all="ignore"):
            return super().explain_nan(args, [_matmul(*args)])


matmul: Primitive = _Matmul(
    "matmul", _matmul, lambda a, b, **params: Type(product_shape(a.shape, b.shape), a.dtype), _batch
)
