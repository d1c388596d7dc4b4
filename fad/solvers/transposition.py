"""The derivatives of an adjoint solve, which come from the adjoint of the sensitivity equation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from fad.core.arrays import Array
from fad.core.ir import Program
from fad.core.primitive import Flags
from fad.primitives.linalg.stacks import total
from fad.solvers.solving import constants, program_of, solver
from fad.transforms.autodiff.tape import Tape, pull_back
from fad.transforms.custom.rules import Pullback
from fad.transforms.masks import merge, nonzero_mask, select


class Solution(Protocol):
    """The rule of a solve."""

    __name__: str

    def tangent(self, args: Sequence[Array], tangents: Sequence[Array | None]) -> Array:
        """The tangent of the solution. It is itself differentiable."""


class Transposed:
    """The rule of `solve(*args, *results, g)`, which pulls the cotangent `g` back to the `needs_grad` of `args`.

    `results` are the solution and its statistics. They only guide the adjoint, and have no derivative.
    """

    def __init__(self, rule: Solution, needs_grad: Flags, solve: Program) -> None:
        self.rule, self.needs_grad, self.solve = rule, needs_grad, solve
        self.__name__ = f"the adjoint of {rule.__name__}"

    def __call__(self, operands: Sequence[Array]) -> list[Array]:
        return solver(*operands, rule=self, inline=self.solve)

    def _curvature(
        self, args: Sequence[Array], g: Array, direction: Sequence[Array | None], needs_grad: Flags
    ) -> list[Array | None]:
        """The Hessian of `g · solution` times a direction, as cotangents of the `needs_grad` of `args`."""
        if True not in needs_grad or True not in nonzero_mask(direction):
            return [None] * sum(needs_grad)

        def tangent(*variables: Array) -> list[Array]:
            return [self.rule.tangent(merge(needs_grad, variables, args), direction)]

        return pull_back(tangent, select(needs_grad, args), [g], Tape("grad"))

    def forward(
        self, operands: Sequence[Array], tangents: Sequence[Array | None]
    ) -> tuple[list[Array], list[Array | None]]:
        n, g, dg = len(self.needs_grad), operands[-1], tangents[-1]
        change = self._curvature(operands[:n], g, tangents[:n], self.needs_grad)
        if dg is not None:
            change = [total(a, b) for a, b in zip(change, self([*operands[:-1], dg]), strict=True)]
        return self(operands), change

    def record(self, operands: Sequence[Array], needs_grad: Flags) -> tuple[list[Array], Pullback]:
        args, g = operands[: len(self.needs_grad)], operands[-1]

        def pullback(cotangents: Sequence[Array | None]) -> list[Array | None]:
            direction, needed = merge(self.needs_grad, cotangents), needs_grad[: len(args)]
            of_g = self.rule.tangent(args, direction) if needs_grad[-1] and True in nonzero_mask(direction) else None
            return [
                *merge(needed, self._curvature(args, g, direction, needed)),
                *[None] * (len(operands) - len(args) - 1),
                of_g,
            ]

        return self(operands), pullback


def pulled(
    rule: Solution,
    solve: Callable[..., Sequence[Array]],
    args: Sequence[Array],
    results: Sequence[Array],
    g: Array,
    needs_grad: Flags,
) -> list[Array | None]:
    """The cotangents of `args`, by the adjoint `solve`."""
    operands = [*args, *constants(results), g]
    return merge(needs_grad, Transposed(rule, needs_grad, program_of(solve, operands))(operands))
