"""What the solvers of `scipy.sparse.linalg` share. SciPy finds the value, and the equations give the derivative."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from fad.capture.runtime.libraries import directly, library_call
from fad.capture.runtime.reporting import escaping
from fad.core.arrays import Array
from fad.core.context import current_trace
from fad.core.ir import Type, type_of
from fad.core.overrides import implements
from fad.core.primitive import Flags
from fad.overrides.scipy.arguments import by_name
from fad.overrides.scipy.solver_calls import Host, Options
from fad.overrides.scipy.sparse.operators import Operator, depends_on_tracers
from fad.primitives.linalg.stacks import conjugated
from fad.solvers.solving import solved
from fad.transforms.autodiff.forward import push_forward
from fad.transforms.autodiff.tape import transposed
from fad.transforms.custom.rules import Pullback
from fad.transforms.masks import merge, nonzero_mask, select

Tangents = Sequence[Array | None]


class Implicit:
    """A solve with its derivative rule. A subclass states the tangents, which reverse mode transposes."""

    __name__: str
    results: Sequence[Type]

    def find(self, *values: Any) -> Sequence[Any]:
        """The results, from plain operands."""
        raise NotImplementedError

    def tangents(self, args: Sequence[Array], out: Sequence[Array], given: Tangents, wanted: Flags) -> Tangents:
        """The tangents of the leading results. One that is not `wanted` may be `None`."""
        raise NotImplementedError

    def __call__(self, args: Sequence[Array]) -> list[Array]:
        return solved(self, Host(self.find, self.results, self.__name__).bind, args)

    def _padded(
        self, args: Sequence[Array], out: Sequence[Array], given: Tangents, wanted: Flags
    ) -> list[Array | None]:
        found = self.tangents(args, out, given, wanted)
        return [*found, *[None] * (len(out) - len(found))]

    def forward(self, args: Sequence[Array], tangents: Tangents) -> tuple[list[Array], list[Array | None]]:
        out = self(args)
        return out, self._padded(args, out, tangents, (True,) * len(out))

    def record(self, args: Sequence[Array], needs_grad: Flags) -> tuple[list[Array], Pullback]:
        out, types = self(args), [type_of(x) for x in select(needs_grad, args)]

        def pullback(g: Tangents) -> Tangents:
            def linear(*given: Array) -> Tangents:
                return self._padded(args, out, merge(needs_grad, given), nonzero_mask(g))

            return merge(needs_grad, transposed(linear, types, g, self.__name__))

        return out, pullback


def change(a: Operator, tangents: Tangents, x: Array) -> Array | None:
    """`da @ x`, for these tangents of the arrays of `a`."""
    if all(tangent is None for tangent in tangents):
        return None
    return push_forward(lambda *arrays: [a.form.times(arrays, x)], a.arrays, tangents)[1][0]


def adjoint_change(a: Operator, tangents: Tangents, x: Array) -> Array | None:
    """`daᴴ @ x`."""
    product = change(a.transposed(), tangents, conjugated(x))
    return None if product is None else conjugated(product)


def implements_with_operators(*originals: Any) -> Callable[[Callable[[Any, Options], Any]], Any]:
    """Register `solve(original, options)` for the calls in which something is traced, if only inside an operator."""

    def enter(original: Callable[..., Any], solve: Callable[[Any, Options], Any]) -> None:
        signature, plain = inspect.signature(original), library_call(original, directly)

        def call(*args: Any, **kwargs: Any) -> Any:
            if current_trace.get() is None or not depends_on_tracers([*args, *kwargs.values()]):
                escaping((args, kwargs))  # SciPy will call any operator's functions with no hooks
                return plain(*args, **kwargs)
            return solve(original, by_name(signature, args, kwargs))

        implements(original, aliases=True, always=True)(call)

    def register(solve: Callable[[Any, Options], Any]) -> Any:
        for original in originals:
            enter(original, solve)
        return solve

    return register
