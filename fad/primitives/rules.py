"""The kinds of primitive, by how their derivative is stated. It is stated once, and both modes follow.

A tangent or cotangent that is `None` is zero. Rules are plain NumPy, so they are traced at higher order.
Batching rules see the batch axis first on each operand that is `mapped`, and put it first on the result.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.core.primitive import Primitive
from fad.core.program import Type
from fad.core.tracing import Array, bind

Params = Mapping[str, Any]
Rule = Callable[..., Any]
Flags = tuple[bool, ...]


def zeros(like: Array | Type) -> Array:
    """Zeros that take no memory, and cannot be written to."""
    return _zeros(like.shape, like.dtype)


@functools.lru_cache(maxsize=256)
def _zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return np.broadcast_to(dtype.type(0), shape) if shape else dtype.type(0)


@np.errstate(all="ignore")
def _quietly(rule: Rule, *args: Any) -> Any:
    """A rule's own overflows and zeros times infinity are not the user's to be warned of."""
    return rule(*args)


class Cell:
    """Holds a cotangent while `is_sole_holder` asks whether anything else does."""

    __slots__ = ("value",)

    def __init__(self, value: Array) -> None:
        self.value = value


class Deferred:
    """A cotangent that costs less to add to the running total, in place, than to write out in full."""

    def added_to(self, total: Cell) -> Array:
        """The new total. `total.value` may be `None`."""
        raise NotImplementedError


class Unmapped(NamedTuple):
    """From a batching rule: a result that is the same for the whole batch, and has no batch axis."""

    value: Array


class Operation(Primitive):
    """What the transforms ask of a primitive. On its own, it is one with no derivative, like `argmax`.

    In `jvp` and `vjp`, an operand that `needs` did not ask for may be only its `Type`, and `out` may be `None`.
    """

    differentiable = False
    vjp: Rule | None = None
    """`vjp(g, wanted, out, args, params)` gives a cotangent for each operand. Without it, `jvp` is transposed."""

    def __init__(self, name: str, impl: Rule, abstract: Rule, batch: Rule, *, multiple: bool = False) -> None:
        """`batch(size, mapped, *args, **params)`."""
        super().__init__(name, impl, abstract)
        self.batch, self.multiple = batch, multiple

    def needs(self, wanted: Flags) -> tuple[Flags, bool]:
        """Which operands, and whether the result, the derivative with respect to the `wanted` operands reads."""
        return (True,) * len(wanted), True

    def active(self, wanted: Flags, params: Params) -> Sequence[bool] | None:
        """Which of several results depend on the `wanted` operands; `None` for all the floating ones."""
        return None

    def jvp(self, tangents: Sequence[Array], out: Any, args: Sequence[Array], params: Params) -> Any:
        raise NotImplementedError

    def forward(self, args: Sequence[Array], tangents: Sequence[Array], params: Params) -> tuple[Any, Any]:
        """The result and its tangent. Override it where computing them together is cheaper."""
        out = bind(self, args, params)
        return out, _quietly(self.jvp, tangents, out, args, params)

    def record(self, args: Sequence[Array], wanted: Flags, params: Params) -> tuple[Any, Any]:
        """For several results: they, and what `vjp` will get as `out`. Override it to keep more than the results."""
        out = bind(self, args, params)
        return out, out


class Linear(Operation):
    """Linear in the operands that `linear` selects; the others, such as indices, have no derivative.

    `transpose(g, wanted, *args, **params)` gives a cotangent for each operand.
    """

    differentiable = True

    def __init__(
        self, name: str, impl: Rule, abstract: Rule, batch: Rule, transpose: Rule, linear: slice = slice(None)
    ) -> None:
        super().__init__(name, impl, abstract, batch)
        self.transpose, self.linear = transpose, linear

    def needs(self, wanted: Flags) -> tuple[Flags, bool]:
        linear = range(len(wanted))[self.linear]
        return tuple(i not in linear for i in range(len(wanted))), False

    def jvp(self, tangents: Sequence[Array], out: Any, args: Sequence[Array], params: Params) -> Any:
        operands = list(args)
        for i in range(len(args))[self.linear]:
            operands[i] = zeros(args[i]) if tangents[i] is None else tangents[i]
        return bind(self, operands, params)

    def forward(self, args: Sequence[Array], tangents: Sequence[Array], params: Params) -> tuple[Any, Any]:
        return bind(self, args, params), self.jvp(tangents, None, args, params)

    def vjp(self, g: Array, wanted: Flags, out: Any, args: Sequence[Array], params: Params) -> Sequence[Array]:
        return self.transpose(g, wanted, *args, **params)


def unary_linear(name: str, impl: Rule, abstract: Rule, batch: Rule, transpose: Rule) -> Linear:
    """A linear primitive of one operand: `batch(size, x, **params)` and `transpose(g, x_type, **params)`."""
    return Linear(
        name,
        impl,
        abstract,
        lambda size, mapped, x, **params: batch(size, x, **params),
        lambda g, wanted, x, **params: (transpose(g, x, **params),),
    )


class Nonlinear(Operation):
    """States its JVP, which reverse mode transposes, so the rule must be visibly linear in the tangents.

    The rule's parameter names declare what it reads, and so what reverse mode keeps: any of the `operands`,
    the same names after `d` for their tangents, `out`, and the primitive's params.
    """

    differentiable = True

    def __init__(
        self, name: str, impl: Rule, abstract: Rule, batch: Rule, operands: str, jvp: Rule, *, multiple: bool = False
    ) -> None:
        super().__init__(name, impl, abstract, batch, multiple=multiple)
        self.operands, self.rule = operands.split(), jvp
        self.reads = tuple(inspect.signature(jvp).parameters)

    def needs(self, wanted: Flags) -> tuple[Flags, bool]:
        return tuple(name in self.reads for name in self.operands), "out" in self.reads

    def jvp(self, tangents: Sequence[Array], out: Any, args: Sequence[Array], params: Params) -> Any:
        known = {"out": out, **params}
        for name, arg, tangent in zip(self.operands, args, tangents, strict=True):
            known[name], known["d" + name] = arg, tangent
        return self.rule(*[known[name] for name in self.reads])
