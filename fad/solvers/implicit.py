"""The implicit function theorem: where `F(c, x) = 0`, `dx = -(∂F/∂x)⁻¹ ∂F/∂c dc`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from fad.core.arrays import Array
from fad.core.ir import Program
from fad.core.primitive import Flags
from fad.primitives.linalg.solves import inverse_or_nan
from fad.solvers.solving import at, constants, jacobian_of, largest, program_of, require, solver, tangent_of
from fad.transforms.control.rules import vjp_program
from fad.transforms.custom.rules import Pullback


class Root:
    """The derivative rule of a root of `residual(*consts, x)`, which is a vector like `x`.

    The first result of `solve(*consts, *others)` is the root. The other operands, such as a first guess, and the other
    results have no derivative.
    """

    def __init__(self, residual: Program, solve: Program, name: str) -> None:
        self.residual, self.solve, self.__name__ = residual, solve, name
        self.n_consts = len(residual.inputs) - 1

    def __call__(self, args: Sequence[Array]) -> list[Array]:
        return solver(*args, rule=self, inline=self.solve)

    def forward(
        self, args: Sequence[Array], tangents: Sequence[Array | None]
    ) -> tuple[list[Array], list[Array | None]]:
        out, given = self(args), tangents[: self.n_consts]
        result: list[Array | None] = [None] * len(out)
        if any(d is not None for d in given):
            point = [*args[: self.n_consts], out[0]]
            with np.errstate(all="ignore"):
                result[0] = -(self._inverse(point) @ tangent_of(self.residual, point, [*given, None]))
        return out, result

    def record(self, args: Sequence[Array], needs_grad: Flags) -> tuple[list[Array], Pullback]:
        out, needs_grad = self(args), needs_grad[: self.n_consts]
        point = [*args[: self.n_consts], out[0]]

        def pullback(g: Sequence[Array | None]) -> list[Array | None]:
            if g[0] is None or True not in needs_grad:
                return [None] * len(args)
            found = vjp_program(self.residual, point, (*needs_grad, False), [-(g[0] @ self._inverse(point))])
            return found[:-1] + [None] * (len(args) - self.n_consts)

        return out, pullback

    def _inverse(self, point: list[Array]) -> Array:
        jacobian = jacobian_of(self.residual, point, self.n_consts)
        inverse = inverse_or_nan(jacobian)
        self._require_regular(constants(point), *constants([jacobian, inverse]))
        return inverse

    def _require_regular(self, point: list[Array], jacobian: Array, inverse: Array) -> None:
        """Raise, when the program runs, if the Jacobian at the root is singular or nearly so."""
        # The spectral radius of |J⁻¹| |J| is the condition number in the best units for equations and unknowns.
        magnitudes, weights = (np.abs(inverse), np.abs(jacobian)), np.ones(len(inverse), inverse.dtype)
        for _ in range(3):
            weights = magnitudes[0] @ (magnitudes[1] @ (weights / largest(weights)))
        well_conditioned = largest(weights) * np.finfo(inverse.dtype).eps < 0.25
        # Solvers stop just short of a multiple root. There J is small, not 0, but one more Newton step halves it.
        residual = at(self.residual, *point)
        step = inverse @ residual
        direction = step / np.maximum(largest(step), np.finfo(step.dtype).tiny)
        beyond = tangent_of(self.residual, [*point[:-1], point[-1] - step], [*[None] * self.n_consts, direction])
        require(
            well_conditioned & (largest(inverse @ beyond - direction) < 0.25),
            largest(residual),
            message=f"the solution of {self.__name__} has no derivative, since the Jacobian there is singular or not "
            "finite (the residual is {:.3g}). Remove redundant equations, or stay away from multiple roots",
        )


def known_root(
    residual: Callable[..., Array], consts: Sequence[Array], x: Array, name: str, rule: type[Root] = Root
) -> Array:
    """`x`, which has already been found, with the derivatives of a root of `residual(*consts, x)`."""
    operands = [*consts, x]
    equations, solve = (program_of(f, operands) for f in (lambda *args: [residual(*args)], lambda *args: [args[-1]]))
    return rule(equations, solve, name)(operands)[0]
