"""Linear systems and inverses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.primitive import Flags, Params, Primitive, Rule
from fad.primitives.elementwise import batch_broadcasting, chain, where
from fad.primitives.linalg import lapack
from fad.primitives.linalg.stacks import as_row, chain_matmul, diagonal_of, stack_batch, stacked, total
from fad.primitives.movement import unbroadcast
from fad.primitives.products import matmul, product_shape, swapped

_WORTH_A_CALL = 20  # the side from which a call of LAPACK for each matrix beats NumPy's loop over the stack


def _substitution(a: np.ndarray, b: np.ndarray, lower: bool) -> np.ndarray:
    """A triangular solve by LAPACK's `trtrs`, in double precision as in NumPy, which has no such solver of its own."""
    wide, (n, k) = np.promote_types(b.dtype, np.float64), b.shape[-2:]
    trtrs = lapack.routine("ztrtrs" if wide.kind == "c" else "dtrtrs") if k else None
    if trtrs is None or n < _WORTH_A_CALL:  # the general solver never pivots on an upper triangle
        flip = np.s_[:: -1 if lower else 1]
        x = np.ascontiguousarray(np.linalg.solve(a[..., flip, flip], b[..., flip, :])[..., flip, :])
        if trtrs is None or np.isfinite(x).all():  # it spreads a NaN to entries that do not depend on it
            return x
    a, x = np.broadcast_to(a, (*b.shape[:-2], n, n)), np.array(b.mT, wide, order="C")
    for index in np.ndindex(b.shape[:-2]):
        by_rows = not a[index].flags.f_contiguous  # LAPACK then sees the transpose
        matrix = np.require(a[index], wide, ["A", "C" if by_rows else "F"])
        side, transposition = b"L" if lower != by_rows else b"U", b"T" if by_rows else b"N"
        if lapack.call(trtrs, side, transposition, b"N", n, k, matrix, n, x[index], n):
            raise np.linalg.LinAlgError("Singular matrix")
    return np.array(x.mT, b.dtype, order="C")


def each_system(solver: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """`solver(a, b)`, with one factorisation if a single matrix meets a whole stack of right-hand sides."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if a.ndim > 2 or b.ndim > 2 else ()
    if not stack or math.prod(a.shape[:-2]) != 1:
        return solver(a, np.broadcast_to(b, (*stack, *b.shape[-2:])) if stack else b)
    n, k = b.shape[-2:]
    x = solver(a.reshape(a.shape[-2:]), np.moveaxis(b, -2, 0).reshape(n, math.prod(stack) * k))
    return np.moveaxis(x.reshape(n, *stack, k), 0, -2).copy()


_SOLVERS: dict[str, Rule] = {
    "full": np.linalg.solve,
    "transposed": np.linalg.solve,
    "lower": partial(_substitution, lower=True),
    "upper": partial(_substitution, lower=False),
}
_TRANSPOSED = {"full": "transposed", "transposed": "full", "lower": "upper", "upper": "lower"}


class Solve(Primitive):
    """x in `a @ x = b`, for stacks of matrices that broadcast. A subclass may store `a` in its own way."""

    differentiable = True

    def __init__(self, name: str, impl: Rule) -> None:
        super().__init__(
            name,
            impl,
            lambda a, b, **params: Type(product_shape((*a.shape[:-2], b.shape[-2], b.shape[-2]), b.shape), b.dtype),
            lambda size, mapped, *args, **params: batch_broadcasting(self, mapped, args, params),
        )

    def times(self, a: Array, x: Array, params: Params) -> Array:
        """`a @ x`, for `a` as this class stores it."""
        return matmul(a, x)

    def outer(self, y: Array, x: Array, params: Params) -> Array:
        """The transpose of `times` with respect to its matrix."""
        return matmul(y, swapped(x))

    def transposed_solve(self, a: Array, b: Array, params: Params) -> Array:
        return self(swapped(a), b, form=_TRANSPOSED[params["form"]])

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return (True, False), needs_grad[0]

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Array | None:
        da, db = tangents
        return self(args[0], total(db, None if da is None else -self.times(da, out, params)), **params)

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params
    ) -> Sequence[Array | None]:
        a, b = args
        y = self.transposed_solve(a, g, params)
        return (
            unbroadcast(self.outer(-y, out, params), a.shape) if needs_grad[0] else None,
            unbroadcast(y, b.shape) if needs_grad[1] else None,
        )


# With `form` "lower" or "upper", the other triangle must hold zeros. "transposed" is like "full", and tells a
# compiler that it has already factored the transpose of `a`.
solve = Solve("solve", lambda a, b, form: each_system(_SOLVERS[form], a, b))


class MatrixEquation(Primitive):
    """`self(a, b, c)` is x in a linear equation `f(x) = c`, in which `a` acts from the left and `b` from the right."""

    differentiable = True

    def __init__(self, name: str, impl: Rule) -> None:
        super().__init__(
            name, impl, lambda a, b, c: c, lambda size, mapped, *args: stack_batch(self, size, mapped, args, {})
        )

    def change(self, x: Array, args: Sequence[Array], da: Array | None, db: Array | None) -> Array | None:
        """The tangent of `-f(x)` for the tangents `da` and `db` of the coefficients, with `x` held fixed."""
        raise NotImplementedError

    def pulled(self, i: int, y: Array, x: Array, args: Sequence[Array]) -> Array:
        """The transpose of `change` with respect to operand `i`, applied to `y`."""
        raise NotImplementedError

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return (True, True, False), needs_grad[0] or needs_grad[1]

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Array | None:
        da, db, dc = tangents
        return self(args[0], args[1], total(dc, self.change(out, args, da, db)))

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params
    ) -> Sequence[Array | None]:
        y = self(swapped(args[0]), swapped(args[1]), g)
        return *[self.pulled(i, y, out, args) if needs_grad[i] else None for i in (0, 1)], y


def divided_by_upper(x: Array, r: Array) -> Array:
    """The tangent `x @ inv(r)`. From the first zero on the diagonal of `r`, its columns are NaN."""
    n = r.shape[-1]
    zero = as_row(diagonal_of(r) == 0)
    regular = where(zero & np.eye(n, dtype=bool), r.dtype.type(1), r)
    lost = np.any(zero & np.tri(n, dtype=bool), -1)
    return chain(swapped(solve(swapped(regular), swapped(x), form="lower")), as_row(np.where(lost, np.nan, 1.0)))


def _inverse_or_nan(a: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        if a.ndim == 2:
            return np.full(a.shape, np.nan, a.dtype)
        return np.stack([_inverse_or_nan(matrix) for matrix in a])


inv = stacked("inv", np.linalg.inv, lambda a: a, lambda da, out: -matmul(matmul(out, da), out))
inverse_or_nan = stacked(
    "inverse_or_nan", _inverse_or_nan, lambda a: a, lambda da, out: -chain_matmul(chain_matmul(out, da), out)
)
