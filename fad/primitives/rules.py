"""The kinds of primitive, by how their derivative is stated. Forward and reverse mode both follow from one rule.

A tangent or cotangent that is `None` is zero. Rules are plain NumPy, so they can be traced for higher derivatives.
Batching rules see the batch axis first on each operand that is `mapped`, and put it first on the result.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.primitive import Flags, Params, Primitive, Rule
from fad.core.tracing import bind


def zeros(like: Array | Type) -> Array:
    """Zeros that take no memory, and cannot be written to."""
    return _zeros(like.shape, like.dtype)


@functools.lru_cache(maxsize=256)
def _zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return np.broadcast_to(dtype.type(0), shape) if shape else dtype.type(0)


class Cell:
    """Holds the one reference to an array, so that `is_sole_holder` can tell whether its memory may be reused."""

    __slots__ = ("value",)

    def __init__(self, value: Array | None) -> None:
        self.value: Any = value  # None while the cell is empty


class Deferred:
    """A cotangent that costs less to add to the running total, in place, than to write out in full."""

    def added_to(self, total: Cell) -> Array:
        """The new total. `total.value` may be `None`."""
        raise NotImplementedError


class Unmapped(NamedTuple):
    """From a batching rule: a result that is the same for the whole batch, and has no batch axis."""

    value: Array


class Linear(Primitive):
    """Linear in the operands that `linear` selects; the others, such as indices, have no derivative.

    `transpose(g, needs_grad, *args, **params)` gives a cotangent for each operand.
    """

    differentiable = True

    def __init__(
        self, name: str, impl: Rule, abstract: Rule, batch: Rule, transpose: Rule, linear: slice = slice(None)
    ) -> None:
        super().__init__(name, impl, abstract, batch)
        self.transpose, self.linear = transpose, linear

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        linear = range(len(needs_grad))[self.linear]
        return tuple(i not in linear for i in range(len(needs_grad))), False

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Array | None:
        operands = list(args)
        for i in range(len(args))[self.linear]:
            tangent = tangents[i]
            operands[i] = zeros(args[i]) if tangent is None else tangent
        return bind(self, operands, params)

    @override
    def forward(
        self, args: Sequence[Array], tangents: Sequence[Array | None], params: Params
    ) -> tuple[Array, Array | None]:
        return bind(self, args, params), self.jvp(tangents, None, args, params)

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params
    ) -> Sequence[Array | Deferred | None]:
        return self.transpose(g, needs_grad, *args, **params)


class _UnaryLinear(Linear):
    """Its `transpose` takes no `needs_grad`, and returns the one cotangent."""

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params
    ) -> Sequence[Array | Deferred | None]:
        return (self.transpose(g, args[0], **params),)


def unary_linear(name: str, impl: Rule, abstract: Rule, batch: Rule, transpose: Rule) -> Linear:
    """A linear primitive of one operand: `batch(size, x, **params)` and `transpose(g, x_type, **params)`."""
    return _UnaryLinear(name, impl, abstract, lambda size, mapped, x, **params: batch(size, x, **params), transpose)


class Nonlinear(Primitive):
    """States its JVP, which reverse mode transposes, so the rule may apply only linear operations to tangents.

    The rule's parameter names declare what it reads, and so the residuals that reverse mode keeps: any of the
    `operands`, the same names prefixed with `d` for their tangents, `out`, and the primitive's params.
    """

    differentiable = True

    def __init__(
        self, name: str, impl: Rule, abstract: Rule, batch: Rule, operands: str, jvp: Rule, *, multiple: bool = False
    ) -> None:
        super().__init__(name, impl, abstract, batch, multiple=multiple)
        self.operands, self.rule = operands.split(), jvp
        self.reads = tuple(inspect.signature(jvp).parameters)

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return tuple(name in self.reads for name in self.operands), "out" in self.reads

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Any:
        known = {"out": out, **params}
        for name, arg, tangent in zip(self.operands, args, tangents, strict=True):
            known[name], known["d" + name] = arg, tangent
        return self.rule(*[known[name] for name in self.reads])
