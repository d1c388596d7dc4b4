"""Elementwise primitives, whose JVP and VJP both follow from their partial derivatives.

The few primitives that the chain rule itself uses, such as `scale`, `add` and `cast`, are defined here too. All
broadcast their operands, and the rules here undo that, so a partial derivative never has to.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import float64, ndarray  # for hot paths, since a look-up on `np` is slow
from numpy.typing import DTypeLike
from typing_extensions import override

from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Type
from fad.core.nans import has_nan
from fad.core.primitive import Flags, Params, Primitive, Rule
from fad.core.tracing import Tracer, bind, is_observed
from fad.core.values import PYTHON_SCALARS
from fad.primitives.movement import Shape, broadcast_to, padded_batch, unbroadcast
from fad.primitives.rules import Cell, Linear
from fad.primitives.scaling import LARGE, negated, quick_product, scaled

NO_PARAMS: Params = {}
UFUNCS: dict[np.ufunc, Elementwise] = {}
"""The primitive for each ufunc that has one of its own."""

_OPERANDS = ("x", "y", "z")


@functools.lru_cache(maxsize=1024)
def broadcast_shapes(*shapes: Shape) -> Shape:
    """`np.broadcast_shapes`, cached, and with the error message of a ufunc."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " ".join(str(shape).replace(" ", "") for shape in shapes)
        raise ValueError(f"operands could not be broadcast together with shapes {listed}") from None


def batch_broadcasting(primitive: Primitive, mapped: Flags, args: Sequence[Array], params: Params) -> Array:
    """The batching rule of a primitive that broadcasts its operands."""
    if len(args) > 1:
        ndims = [len(x.shape) - mapped[i] for i, x in enumerate(args)]
        ndim = max(ndims)
        for i, n in enumerate(ndims):
            if n < ndim and mapped[i]:
                args = [*args[:i], padded_batch(args[i], ndim), *args[i + 1 :]]
    return bind(primitive, args, params)


class Factors(NamedTuple):
    """A partial derivative as two factors, whose product may be out of range when the chain rule's result is not.

    A tangent is multiplied by `inner()` first, and a cotangent by `outer()` first. For `1 / x` they are `-1 / x` and
    the result, so the intermediate value is a relative change, which does not depend on the scale of `x`.
    """

    inner: Callable[[], Array]
    outer: Callable[[], Array]

    def times(self, d: Array, summed_to: Shape | None) -> Array:
        """The product with a tangent, or with a cotangent that the caller will sum to the shape `summed_to`."""
        if d.dtype.char == "e":  # float16 has too little range for any order to be safe
            return as_dtype(self.times(as_dtype(d, np.float32), summed_to), d.dtype)
        if summed_to is None:
            return chain_with(chain_with(d, self.inner, None), self.outer, None)
        inner = Cell(self.inner())
        if inner.value.shape == summed_to:  # it is the same for all the terms of the sum
            d = unbroadcast(chain_with(d, self.outer, summed_to), summed_to)
        else:
            d = chain_with(d, self.outer, None)
        return _chain_cell(d, inner, self.inner, summed_to)


class Elementwise(Primitive):
    """States one partial derivative for each operand, or none at all if its result is piecewise constant.

    A partial is 1, -1, `None` (zero), or a function whose parameters, among `x`, `y`, `z` and `out`, say what it reads.
    The function returns an array or `Factors`.
    For a real function of a complex operand it is `p` in `d out = real(p * dx)`.
    """

    elementwise = True

    def __init__(self, name: str, impl: Rule, *partials: Rule | int | None, ufunc: np.ufunc | None = None) -> None:
        super().__init__(
            name, impl, self._abstract, lambda size, mapped, *args: batch_broadcasting(self, mapped, args, NO_PARAMS)
        )
        self.ufunc, self.partials, self.differentiable = ufunc, partials, bool(partials)
        # Each partial's arguments, as positions in (*operands, out).
        self._reads = [
            [-1 if name == "out" else _OPERANDS.index(name) for name in inspect.signature(partial).parameters]
            if callable(partial)
            else []
            for partial in partials
        ]
        self._dtypes: dict[tuple[np.dtype[Any], ...], np.dtype[Any]] = {}

    def _abstract(self, *types: Type) -> Type:
        dtypes = tuple([t.dtype for t in types])
        if dtypes not in self._dtypes:
            self._dtypes[dtypes] = self.impl(*[np.empty(0, dtype) for dtype in dtypes]).dtype
        return Type(broadcast_shapes(*[t.shape for t in types]), self._dtypes[dtypes])

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        read = {i for reads, want in zip(self._reads, needs_grad, strict=True) if want for i in reads}
        return tuple(i in read for i in range(len(needs_grad))), -1 in read

    def _chain(self, i: int, d: Array, values: Sequence[Array], shape: Shape | None = None) -> Array | None:
        """`d` times the partial for operand `i`. If the caller will sum it to `shape`, that may be done already."""
        partial, reads = self.partials[i], self._reads[i]
        if not callable(partial):
            if partial == -1:
                return negated(d if shape is None else unbroadcast(d, shape))
            return None if partial is None else d
        if type(d) is ndarray and d.size > LARGE:
            return chain_with(d, functools.partial(partial, *map(values.__getitem__, reads)), shape)
        factor = partial(values[reads[0]]) if len(reads) == 1 else partial(*map(values.__getitem__, reads))
        if type(factor) is type(d) is float64 and not is_observed():  # the commonest case of `chain` in a long tape
            return scaled(d, factor)
        return factor.times(d, shape) if type(factor) is Factors else chain(d, factor)

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Array | None:
        values, total = (*args, out), None
        for i, tangent in enumerate(tangents):
            if tangent is not None and (term := self._chain(i, tangent, values)) is not None:
                total = term if total is None else total + term
        return None if total is None else broadcast_to(as_dtype(total, out.dtype), out.shape)

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params
    ) -> Sequence[Array | None]:
        values = [*args, out]
        cotangents: list[Array | None] = [None] * len(args)
        for i, x in enumerate(args):
            if needs_grad[i]:
                shape = x.shape
                term = g if self.partials[i] == 1 else self._chain(i, g, values, shape)
                if term is not None and (term.shape != shape or term.dtype is not x.dtype):
                    term = as_dtype(unbroadcast(term, shape), x.dtype)
                cotangents[i] = term
        return cotangents


def elementwise(ufunc: np.ufunc, *partials: Rule | int | None, impl: Rule | None = None) -> Elementwise:
    """Define and register the primitive of a ufunc. `impl` may be its operator, which is far quicker on scalars."""
    UFUNCS[ufunc] = Elementwise(ufunc.__name__, impl or ufunc, *partials, ufunc=ufunc)
    return UFUNCS[ufunc]


def chain(d: Array, partial: ArrayLike) -> Array:
    """The chain rule's product of a tangent or cotangent `d` and a partial derivative, of any dtypes.

    It has the precision of `d`, and is 0 where either factor is 0, even if the other is infinite or NaN.
    """
    if type(partial) in PYTHON_SCALARS:
        partial = np.asarray(partial)[()]
    if partial.dtype is not d.dtype:
        dtype = np.promote_types(d.dtype, np.complex64) if partial.dtype.kind == "c" else d.dtype
        d, partial = as_dtype(d, dtype), as_dtype(partial, dtype)
    if type(d) is Tracer or type(partial) is Tracer or is_observed():
        return bind(scale, (d, partial), NO_PARAMS)
    return scaled(d, partial)


def chain_with(d: Array, partial: Callable[[], Array], summed_to: Shape | None) -> Array:
    """`chain(d, partial())`, with a fast path for large untraced arrays that may reuse the partial's memory.

    The fast path may also have summed the result to the shape `summed_to`.
    """
    factor = Cell(partial())
    return (
        factor.value.times(d, summed_to)
        if type(factor.value) is Factors
        else _chain_cell(d, factor, partial, summed_to)
    )


def _chain_cell(d: Array, factor: Cell, partial: Callable[[], Array], summed_to: Shape | None) -> Array:
    """`chain_with`, where `factor` already holds the result of `partial()`."""
    if type(d) is np.ndarray and d.size > LARGE and not is_observed():
        product = quick_product(d, factor, summed_to)
        if product is not None:
            return product
    return chain(d, partial() if factor.value is None else factor.value)


class _Scale(Elementwise):
    @override
    def explain_nan(self, args: Sequence[Any], results: Sequence[Any]) -> str | None:
        """Report a NaN in the ordinary product of the factors.

        `scale` would hide it if one factor is 0, and the factors come from plain NumPy, which is not checked.
        """
        with np.errstate(all="ignore"):
            is_nan = has_nan(args[0] * args[1])
        return "the chain rule met a NaN, or zero times infinity (otherwise taken as 0)" if is_nan else None


scale = _Scale("scale", scaled, lambda y: y, lambda x: x)


class _ElementwiseLinear(Linear):
    elementwise = True

    def __init__(self, name: str, impl: Rule, abstract: Rule, transpose: Rule, linear: slice = slice(None)) -> None:
        def batch(size: int, mapped: Flags, *args: Array, **params: Any) -> Array:
            return batch_broadcasting(self, mapped, args, params)

        super().__init__(name, impl, abstract, batch, transpose, linear)


def as_dtype(x: Array, dtype: DTypeLike) -> Array:
    return x if x.dtype == dtype else cast(x, dtype=np.dtype(dtype))


def _cast(x: Array, *, dtype: np.dtype[Any]) -> Array:
    return (x.real if x.dtype.kind == "c" and dtype.kind not in "cb" else x).astype(dtype)


class _Cast(_ElementwiseLinear):
    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Array | None:
        return super().jvp(tangents, out, args, params) if params["dtype"].kind in "fc" else None


cast = _Cast(
    "cast", _cast, lambda x, dtype: Type(x.shape, dtype), lambda g, needs_grad, x, dtype: (as_dtype(g, x.dtype),)
)


def _where(condition: Array, a: Array, b: Array) -> Array:
    chosen: Any = np.where(condition, a, b)
    return chosen[()]


def _where_transpose(g: Array, needs_grad: Flags, condition: Array, a: Type, b: Type) -> Sequence[Array | None]:
    zero = g.dtype.type(0)
    return (
        None,
        unbroadcast(where(condition, g, zero), a.shape) if needs_grad[1] else None,
        unbroadcast(where(condition, zero, g), b.shape) if needs_grad[2] else None,
    )


where: Linear = _ElementwiseLinear(
    "where",
    _where,
    lambda condition, a, b: Type(broadcast_shapes(condition.shape, a.shape, b.shape), a.dtype),
    _where_transpose,
    linear=slice(1, None),
)

conjugate: Linear = _ElementwiseLinear("conjugate", np.conjugate, lambda x: x, lambda g, needs_grad, x: (conjugate(g),))
stop_gradient = Elementwise("stop_gradient", lambda x: x)
add = elementwise(np.add, 1, 1, impl=operator.add)
