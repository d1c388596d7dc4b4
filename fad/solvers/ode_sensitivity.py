"""The sensitivities of `y' = f(c, y, t)`: the solution of `dy' = ∂f/∂y dy + ∂f/∂c dc`, by the same solver.

Since that is an equation like any other, its error is controlled too, and it can itself be differentiated.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from fad.core.arrays import Array
from fad.core.ir import Program, Type
from fad.core.primitive import Flags
from fad.core.tracing import Tracer
from fad.primitives.elementwise import as_dtype, chain
from fad.solvers.discontinuities import needs_watching, refuse_moving_jumps, watchful_tolerance
from fad.solvers.recording import NUMBER
from fad.solvers.solving import at, or_zeros, program_of, pulled_by_columns, rescaled, solved
from fad.solvers.transposition import pulled
from fad.transforms.batching.trace import BatchTrace
from fad.transforms.batching.vmap import vmap
from fad.transforms.control.rules import jvp_program
from fad.transforms.custom.rules import Pullback
from fad.transforms.masks import merge, nonzero_mask, nonzeros, select


class Method:
    """A way to integrate a program `field(*consts, y, t)`. The operands `args` are `(*consts, y0, times)`."""

    name: str

    def few_inputs(self, unknowns: int) -> int:
        """Up to this many, reverse mode solves for a batch of forward sensitivities in place of the adjoint."""
        raise NotImplementedError

    def solve(self, field: Program, *args: Array) -> list[Array]:
        """The state at each time, and then any statistics."""
        raise NotImplementedError

    def for_tangents(self) -> Self:
        """The method for a state of twice the length: `y` followed by its tangent."""
        raise NotImplementedError

    def tightened(self, tolerance: float) -> Self:
        """The method with neither of its tolerances above this."""
        raise NotImplementedError

    def watching(self, field: Program, varying: Flags) -> tuple[Self, bool]:
        """The method for derivatives with respect to `y0` and the `varying` constants, and whether jumps may move."""
        watch = needs_watching(field, (*varying, True, False))
        return self.tightened(watchful_tolerance(field.output_types[0].dtype)) if watch else self, watch

    def adjoint(self, field: Program, needs_grad: Flags) -> Callable[..., Sequence[Array]]:
        """A function from `(*args, *results, g)` to the cotangents of the `needs_grad` of `args`."""
        raise NotImplementedError


def with_tangents(
    field: Program, args: Sequence[Array], tangents: Sequence[Array | None], *, watch: bool
) -> tuple[Program, list[Array]]:
    """The field of `y` and its tangent laid end to end, and its operands, given the tangents of `(*consts, y0)`.

    With `watch`, the field raises at a jump whose place depends on what is differentiated.
    """
    *consts, y0, times = args
    varying, n = nonzero_mask(tangents[:-1]), len(y0)

    def joint(*inputs: Array) -> list[Array]:
        *given, z, t = inputs
        point, directions = [*given[: len(consts)], z[:n], t], [*merge(varying, given[len(consts) :]), z[n:], None]
        if watch:
            refuse_moving_jumps(field, point, directions)
        (slope,), (change,) = jvp_program(field, point, directions, (True,))
        return [np.concatenate([slope, change])]

    operands = [*consts, *nonzeros(tangents[:-1]), np.concatenate([y0, or_zeros(tangents[-1], y0)])]
    return program_of(joint, [*operands, NUMBER]), [*operands, times]


def _adjoints(g: Array, args: Sequence[Array]) -> int:
    """How many cotangents of one solution `g` stands for, as it does for the rows of a Jacobian."""
    if type(g) is not Tracer or not isinstance(batch := g._owner, BatchTrace):
        return 1
    mapped = batch.split([g, *args])[1]
    return batch.size if mapped[0] and True not in mapped[1:] else 1


class Flow:
    """The derivative rule of an initial value problem."""

    def __init__(self, field: Program, method: Method) -> None:
        self.field, self.method, self.__name__ = field, method, method.name

    def __call__(self, args: Sequence[Array]) -> list[Array]:
        return solved(self, functools.partial(self.method.solve, self.field), args)

    def _slopes(self, args: Sequence[Array], ys: Array) -> Array:
        return vmap(functools.partial(at, self.field, *args[:-2]))(ys, args[-1])

    def _tangent(self, args: Sequence[Array], tangents: Sequence[Array | None]) -> Array:
        """The tangent of the solution at fixed times, from those of `(*consts, y0)`."""
        tangents, size = rescaled(args[:-1], tangents)
        method, watch = self.method.watching(self.field, nonzero_mask(tangents[:-1]))
        field, operands = with_tangents(self.field, args, tangents, watch=watch)
        joint = Flow(field, method.for_tangents())(operands)[0]
        return as_dtype(joint[:, len(args[-2]) :] * size, joint.dtype)

    def tangent(self, args: Sequence[Array], tangents: Sequence[Array | None], ys: Array | None = None) -> Array:
        """The tangent of the solution `ys`."""
        *others, d_times = tangents
        with np.errstate(all="ignore"):
            if d_times is None:
                return self._tangent(args, others)
            # A later start is the same as starting from a state further back.
            drift = chain(self._slopes(args, self(args)[0] if ys is None else ys), d_times[:, None])
            return self._tangent(args, [*others[:-1], or_zeros(others[-1], args[-2]) - drift[0]]) + drift

    def forward(
        self, args: Sequence[Array], tangents: Sequence[Array | None]
    ) -> tuple[list[Array], list[Array | None]]:
        out = self(args)
        return out, [self.tangent(args, tangents, out[0]), *[None] * (len(out) - 1)]

    def _cotangents(
        self, args: Sequence[Array], out: Sequence[Array], g: Array, needs_grad: Flags
    ) -> list[Array | None]:
        """The cotangents of `(*consts, y0)`."""
        inputs = sum(x.size for x in select(needs_grad, args[:-1]))
        if inputs <= max(self.method.few_inputs(g.shape[1]), _adjoints(g, args) // 3):  # a column costs about 3 rows
            return self.by_columns(args, needs_grad, g)
        needs_grad = (*needs_grad, False)
        return pulled(self, self.method.adjoint(self.field, needs_grad), args, out, g, needs_grad)[:-1]

    def by_columns(self, args: Sequence[Array], needs_grad: Flags, g: Array) -> list[Array | None]:
        """The cotangents of `(*consts, y0)`, from a forward sensitivity for each number in them."""
        return pulled_by_columns(functools.partial(self._tangent, args), args[:-1], needs_grad, g)

    def record(self, args: Sequence[Array], needs_grad: Flags) -> tuple[list[Array], Pullback]:
        out, needed = self(args), (*needs_grad[:-2], needs_grad[-2] or needs_grad[-1])

        def pullback(gs: Sequence[Array | None]) -> list[Array | None]:
            if (g := gs[0]) is None:
                return [None] * len(args)
            found = self._cotangents(args, out, g, needed)
            if not needs_grad[-1]:
                return [*found, None]
            weights = np.concatenate([g[:1] - or_zeros(found[-1], Type(g.shape[1:], g.dtype)), g[1:]])
            return [*found, as_dtype(np.sum(chain(weights, self._slopes(args, out[0])), axis=1), NUMBER.dtype)]

        return out, pullback
