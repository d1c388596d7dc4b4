"""The implicit function theorem: where `F(c, x) = 0`, `dx = -(∂F/∂x)⁻¹ ∂F/∂c dc`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.ir import Program, Type, type_of
from fad.core.primitive import Flags
from fad.primitives.linalg.solves import inverse_or_nan
from fad.process.locks import cached_attribute
from fad.solvers.host import Host
from fad.solvers.solving import (
    MOST_DENSE,
    at,
    constants,
    has_scipy,
    jacobian_of,
    largest,
    program_of,
    pullback_program,
    pushforward_program,
    require,
    solver,
    tangent_of,
)
from fad.transforms.control.rules import vjp_program
from fad.transforms.custom.rules import Pullback

if TYPE_CHECKING:
    from fad.solvers.host_jacobian import HostJacobian


class Inverse(NamedTuple):
    """The inverse of a Jacobian at one point."""

    times: Callable[[Array], Array]
    transposed_times: Callable[[Array], Array]
    dense: tuple[Array, Array] | None = None
    """The Jacobian and its inverse, if they are small enough to form."""


class Jacobian:
    """The Jacobian of `residual(*consts, x)` with respect to `x`.

    A small one is inverted in the program. Systems with a large one are solved on the host.
    """

    def __init__(self, residual: Program) -> None:
        self.residual = residual
        self.is_large = residual.input_types[-1].size > MOST_DENSE and has_scipy()

    @cached_attribute
    def host(self) -> HostJacobian:
        from fad.solvers.host_jacobian import HostJacobian

        return HostJacobian(self.residual)

    def inverse(self, point: Sequence[Array]) -> Inverse:
        """It gives NaN if the Jacobian is singular."""
        if self.is_large:
            times, transposed = (functools.partial(self._solution, point, flag) for flag in (False, True))
            return Inverse(times, transposed)
        jacobian = jacobian_of(self.residual, point, len(point) - 1)
        inverse = inverse_or_nan(jacobian)
        return Inverse(lambda b: inverse @ b, lambda g: g @ inverse, (jacobian, inverse))

    @cached_attribute
    def _systems(self) -> dict[bool, Root]:
        return {}

    def _solution(self, point: Sequence[Array], transposed: bool, b: Array) -> Array:
        if transposed not in self._systems:
            self._systems[transposed] = _LinearSystem(self, transposed)
        return self._systems[transposed]([*point, b])[0]


class Root:
    """The derivative rule of a root of `residual(*consts, x)`, which is a vector like `x`.

    The first result of `solve(*consts, *others)` is the root. The other operands, such as a first guess, and the other
    results have no derivative.
    """

    _if_singular = "Remove redundant equations, or stay away from multiple roots"

    def __init__(self, residual: Program, solve: Program, name: str, jacobian: Jacobian | None = None) -> None:
        """`jacobian` is that of the residual, if the solve uses it too."""
        self.residual, self.solve, self.__name__ = residual, solve, name
        self.n_consts = len(residual.inputs) - 1
        if jacobian is not None:
            self.jacobian = jacobian

    @cached_attribute
    def jacobian(self) -> Jacobian:
        return Jacobian(self.residual)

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
                result[0] = -self._inverse(point).times(tangent_of(self.residual, point, [*given, None]))
        return out, result

    def record(self, args: Sequence[Array], needs_grad: Flags) -> tuple[list[Array], Pullback]:
        out, needs_grad = self(args), needs_grad[: self.n_consts]
        point = [*args[: self.n_consts], out[0]]

        def pullback(g: Sequence[Array | None]) -> list[Array | None]:
            if g[0] is None or True not in needs_grad:
                return [None] * len(args)
            found = vjp_program(
                self.residual, point, (*needs_grad, False), [-self._inverse(point).transposed_times(g[0])]
            )
            return found[:-1] + [None] * (len(args) - self.n_consts)

        return out, pullback

    def _inverse(self, point: list[Array]) -> Inverse:
        inverse = self.jacobian.inverse(point)
        self._require_regular(constants(point), inverse)
        return inverse

    def _require_regular(self, point: list[Array], inverse: Inverse) -> None:
        """Raise, when the program runs, if the Jacobian at the root is singular or nearly so."""
        x, still = point[-1], [None] * self.n_consts
        if inverse.dense is None:
            solve = self.jacobian.inverse(point).times
            condition = _estimated_condition(lambda v: tangent_of(self.residual, point, [*still, v]), solve, type_of(x))
        else:
            jacobian, matrix = constants(inverse.dense)
            solve, condition = functools.partial(np.matmul, matrix), _condition(jacobian, matrix)
        # Solvers stop just short of a multiple root. There J is small, not 0, but one more Newton step halves it.
        residual = at(self.residual, *point)
        step = solve(residual)
        direction = step / np.maximum(largest(step), np.finfo(step.dtype).tiny)
        beyond = tangent_of(self.residual, [*point[:-1], x - step], [*still, direction])
        require(
            (condition * np.finfo(x.dtype).eps < 0.25) & (largest(solve(beyond) - direction) < 0.25),
            largest(residual),
            message=f"the solution of {self.__name__} has no derivative, since the Jacobian there is singular or not "
            f"finite (the residual is {{:.3g}}). {self._if_singular}",
        )


def _condition(jacobian: Array, inverse: Array) -> Array:
    """The spectral radius of |J⁻¹| |J|, which is the condition number in the best units for equations and unknowns."""
    weights = np.ones(len(inverse), inverse.dtype)
    for _ in range(3):
        weights = np.abs(inverse) @ (np.abs(jacobian) @ (weights / largest(weights)))
    return largest(weights)


def _estimated_condition(product: Callable[[Array], Array], solve: Callable[[Array], Array], like: Type) -> Array:
    """`_condition`, from products alone. Signs keep them from cancelling: random for J, the last result's for J⁻¹."""
    rng = np.random.default_rng(0)
    weights: Array = rng.choice([-1, 1], like.shape).astype(like.dtype)
    for signs in rng.normal(size=(2, *like.shape)).astype(like.dtype):
        weights = solve(np.copysign(product(signs * weights / largest(weights)), weights))
    return largest(weights)


class _LinearSystem(Root):
    """The solution `z` of `J z = b`, or of its transpose, for a large Jacobian. The operands are `(*point, b)`."""

    def __init__(self, jacobian: Jacobian, transposed: bool) -> None:
        self.matrix, self.transposed, types = jacobian, transposed, jacobian.residual.input_types
        self.__name__, self.n_consts = "a Jacobian's system", len(types) + 1
        host = Host(functools.partial(_solve_on_host, jacobian.host, transposed), types[-1:], self.__name__)
        self.solve = program_of(host.bind, [*types, types[-1]])

    @cached_attribute
    def residual(self) -> Program:  # type: ignore[override]
        f = self.matrix.residual
        product = pullback_program(f) if self.transposed else pushforward_program(f, len(f.inputs) - 1)
        return program_of(lambda *a: [at(product, *a[:-2], a[-1]) - a[-2]], [*product.input_types, f.input_types[-1]])

    @override
    def _inverse(self, point: list[Array]) -> Inverse:
        times, transposed_times, _ = self.matrix.inverse(point[:-2])
        return Inverse(transposed_times, times) if self.transposed else Inverse(times, transposed_times)


@np.errstate(all="ignore")
def _solve_on_host(jacobian: HostJacobian, transposed: bool, *args: Any) -> list[np.ndarray]:
    return [jacobian.solver(args[:-1])(args[-1], transposed)]


def known_root(
    residual: Callable[..., Array], consts: Sequence[Array], x: Array, name: str, rule: type[Root] = Root
) -> Array:
    """`x`, which has already been found, with the derivatives of a root of `residual(*consts, x)`."""
    operands = [*consts, x]
    equations, solve = (program_of(f, operands) for f in (lambda *args: [residual(*args)], lambda *args: [args[-1]]))
    return rule(equations, solve, name)(operands)[0]
