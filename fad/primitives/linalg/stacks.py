"""What the primitives of linear algebra share. They work on stacks of matrices, so a batch is one more leading axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Type
from fad.core.primitive import Flags, Params, Primitive, Rule
from fad.core.tracing import bind
from fad.primitives.elementwise import Elementwise, as_dtype, batch_broadcasting, conjugate, where
from fad.primitives.movement import reshaped, sum_, unbroadcast, with_batch_axis
from fad.primitives.products import product_shape, swapped
from fad.primitives.rules import Nonlinear


def conjugated(x: Array) -> Array:
    return conjugate(x) if x.dtype.kind == "c" else x


def adjoint(x: Array) -> Array:
    return conjugated(swapped(x))


def real_dtype(x: Array | Type) -> np.dtype[Any]:
    return np.finfo(x.dtype).dtype


def masked(mask: ArrayLike, x: Array) -> Array:
    """`x` where `mask` is true, and 0 elsewhere."""
    return where(mask, x, x.dtype.type(0))


def lower(x: Array, k: int = 0) -> Array:
    return masked(np.tri(x.shape[-2], x.shape[-1], k, bool), x)


def upper(x: Array, k: int = 0) -> Array:
    return masked(~np.tri(x.shape[-2], x.shape[-1], k - 1, bool), x)


def diagonal_part(x: Array) -> Array:
    return masked(np.eye(x.shape[-2], x.shape[-1], dtype=bool), x)


def diagonal_of(x: Array) -> Array:
    rows, columns = x.shape[-2:]
    return reshaped(x, (*x.shape[:-2], rows * columns))[..., : min(rows, columns) * (columns + 1) : columns + 1]


def hermitian(x: Array, from_lower: bool = True) -> Array:
    """The Hermitian matrix that LAPACK reads from one triangle of `x`."""
    n = x.shape[-1]
    full = where(np.tri(n, dtype=bool) if from_lower else ~np.tri(n, k=-1, dtype=bool), x, adjoint(x))
    if x.dtype.kind != "c":
        return full
    return where(np.eye(n, dtype=bool), as_dtype(as_dtype(x, real_dtype(x)), x.dtype), full)


def as_row(x: Array) -> Array:
    return reshaped(x, (*x.shape[:-1], 1, x.shape[-1]))


def as_matrix(x: Array) -> Array:
    """A number for each matrix of a stack, shaped to broadcast against it."""
    return reshaped(x, (*x.shape, 1, 1))


def column_sums(x: Array) -> Array:
    return sum_(x, axes=(x.ndim - 2,))


def total(*terms: Array | None) -> Array | None:
    """The sum of tangents, of which `None` is zero."""
    given = [term for term in terms if term is not None]
    return sum(given[1:], given[0]) if given else None


def stack_batch(primitive: Primitive, size: int, mapped: Flags, args: Sequence[Array], params: Params) -> Any:
    """The batching rule of a primitive whose operands have the same leading axes."""
    return bind(primitive, [with_batch_axis(x, size, m) for x, m in zip(args, mapped, strict=True)], params)


def stacked(
    name: str, impl: Rule, abstract: Rule, jvp: Rule | None = None, operands: str = "a", *, multiple: bool = False
) -> Primitive:
    """A primitive on stacks of matrices. Without `jvp` it has no derivative."""

    def batch(size: int, mapped: Flags, *args: Array, **params: Any) -> Any:
        return stack_batch(primitive, size, mapped, args, params)

    primitive: Primitive = (
        Primitive(name, impl, abstract, batch, multiple=multiple)
        if jvp is None
        else Nonlinear(name, impl, abstract, batch, operands, jvp, multiple=multiple)
    )
    return primitive


def attaching(name: str, jvp: Rule) -> Primitive:
    """A primitive `(a, value)` that returns `value`, a constant computed from `a`, with the derivative rule `jvp`."""
    return stacked(name, lambda a, value: value.copy(), lambda a, value: value, jvp, "a value")


def _chain_matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        product = a @ b
    if not np.isnan(product).any():
        return product
    finite_a, finite_b = np.isfinite(a), np.isfinite(b)
    hits = (~finite_a).astype("f4") @ (b != 0).astype("f4") + (a != 0).astype("f4") @ (~finite_b).astype("f4")
    return np.where(hits > 0, product, np.where(finite_a, a, 0) @ np.where(finite_b, b, 0))


class _ChainMatmul(Primitive):
    """The matrix product in which zero times NaN is zero, so that a column with no derivative spoils no other."""

    differentiable = True

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return needs_grad[::-1], False

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Array | None:
        (da, db), (a, b) = tangents, args
        return total(None if da is None else self(da, b), None if db is None else self(a, db))

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params
    ) -> Sequence[Array | None]:
        a, b = args
        return (
            unbroadcast(self(g, swapped(b)), a.shape) if needs_grad[0] else None,
            unbroadcast(self(swapped(a), g), b.shape) if needs_grad[1] else None,
        )


chain_matmul: Primitive = _ChainMatmul(
    "chain_matmul",
    _chain_matmul,
    lambda a, b: Type(product_shape(a.shape, b.shape), a.dtype),
    lambda size, mapped, *args: batch_broadcasting(chain_matmul, mapped, args, {}),
)

# `x` itself, with a NaN for its derivative where `y` is true.
no_derivative_where = Elementwise(
    "no_derivative_where", lambda x, y: where.impl(y, x, x), lambda y: np.where(y, np.nan, 1.0), None
)
