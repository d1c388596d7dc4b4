"""`scipy.integrate.quad`, differentiated under the integral sign and with respect to the limits."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.integrate

from fad.array.operands import converted
from fad.capture import hooked
from fad.core.arrays import Array, ArrayLike
from fad.core.errors import ConvergenceError
from fad.core.ir import Program
from fad.core.overrides import OVERRIDES
from fad.core.primitive import Flags
from fad.core.values import as_result
from fad.overrides.scipy.solver_calls import (
    Host,
    Options,
    extra_arguments,
    implements_solver,
    on_host,
    refuse,
    refuse_solvers,
    settled,
)
from fad.primitives.elementwise import chain
from fad.solvers.discontinuities import needs_watching, refuse_moving_jumps, watchful_tolerance
from fad.solvers.recording import NUMBER, record
from fad.solvers.solving import at, program_of, pulled_by_columns, require, rescaled, solved, tangent_of
from fad.solvers.states import as_vector
from fad.transforms.custom.rules import Pullback
from fad.transforms.masks import merge, nonzero_mask


class _Integral:
    """Leibniz's rule for the derivative of `∫ f(c, x) dx` from `a` to `b`. The operands are `(*consts, a, b)`."""

    __name__ = "quad"

    def __init__(self, integrand: Program, options: Options) -> None:
        self.integrand, self.options = integrand, options

    def _quad(self, *args: Any) -> list[Any]:
        f = on_host(self.integrand, args[:-2])
        value, error, _, *trouble = scipy.integrate.quad(f, *args[-2:], full_output=True, **self.options)
        if trouble:
            raise ConvergenceError(f"quad stopped with an error of {error:.3g}: {' '.join(trouble[0].split())}")
        return [value, error]

    def __call__(self, args: Sequence[Array]) -> list[Array]:
        return solved(self, Host(self._quad, [NUMBER, NUMBER], "quad").bind, args)

    def _inside(self, args: Sequence[Array], tangents: Sequence[Array | None]) -> Array:
        """The integral of the integrand's tangent, from the tangents of the constants."""
        (directions, size), varying, n = rescaled(args[:-2], tangents), nonzero_mask(tangents), len(tangents)
        operands = [*args[:-2], *[d for d in directions if d is not None]]

        def integral(f: Callable[..., Array], options: Options) -> Array:
            def integrand(*xs: Array) -> list[Array]:
                return [f(self.integrand, [*xs[:n], xs[-1]], [*merge(varying, xs[n:-1]), None])]

            return _Integral(program_of(integrand, [*operands, NUMBER]), options)([*operands, *args[-2:]])[0]

        def checking_jumps(f: Program, point: list[Array], directions: list[Array]) -> Array:
            refuse_moving_jumps(f, point, directions)
            return at(f, *point)

        # To detect a jump that moves with the constants, integrate the integrand itself, so that quad subdivides near
        # the jump. The tangent would not show it, since that may be 0 on both sides.
        if needs_watching(self.integrand, (*varying, False)):
            tight = dict.fromkeys(("epsabs", "epsrel"), watchful_tolerance(NUMBER.dtype))
            value = integral(checking_jumps, self.options | tight | {"limit": 20 * self.options["limit"]})
            require(np.isfinite(value), message="the integral of quad is not finite")
        return size * integral(tangent_of, self.options)

    def _tangent(self, args: Sequence[Array], tangents: Sequence[Array | None]) -> ArrayLike:
        total = self._inside(args, tangents[:-2]) if True in nonzero_mask(tangents[:-2]) else np.float64(0)
        for sign, end, d in zip((-1, 1), args[-2:], tangents[-2:], strict=True):
            if d is not None:
                total = total + sign * chain(d, np.where(np.isinf(end), 0, at(self.integrand, *args[:-2], end))[()])
        return total

    def forward(
        self, args: Sequence[Array], tangents: Sequence[Array | None]
    ) -> tuple[list[Array], list[Array | None]]:
        with np.errstate(all="ignore"):
            return self(args), [self._tangent(args, tangents), None]

    def record(self, args: Sequence[Array], needs_grad: Flags) -> tuple[list[Array], Pullback]:
        push = functools.partial(self._tangent, args)
        pullback = lambda g: [None] * len(args) if g[0] is None else pulled_by_columns(push, args, needs_grad, g[0])
        return self(args), pullback


@implements_solver(scipy.integrate.quad)
def _quad(original: Callable[..., Any], f: Callable[..., Any], options: Options) -> tuple[Array, ...]:
    for name in ("full_output", "weight", "complex_func"):
        if options.pop(name):
            raise refuse(original, name, "Give it a real integrand that includes any weight, and take (value, error)")
    args, ends = extra_arguments(options), [converted(options.pop(end), NUMBER.dtype).reshape(())[()] for end in "ab"]
    integrand, consts = record(lambda x: as_vector(hooked(f)(x, *args), NUMBER, "quad"), [NUMBER], "quad", [f, args])
    return tuple(map(as_result, _Integral(integrand, settled(original, options))([*consts, *ends])))


@implements_solver(scipy.integrate.dblquad)
def _dblquad(original: Callable[..., Any], f: Callable[..., Any], options: Options) -> tuple[Array, ...]:
    """Two nested calls of `quad`. The error estimate is that of the outer integral alone."""
    quad, args = OVERRIDES[scipy.integrate.quad].function, tuple(options.pop("args"))
    assert quad is not None
    a, b, *bounds = (options.pop(name) for name in ("a", "b", "gfun", "hfun"))

    def inner(x: Array) -> Array:
        return quad(f, *[hooked(end)(x) if callable(end) else end for end in bounds], (x, *args), **options)[0]

    return quad(inner, a, b, **options)


refuse_solvers(scipy.integrate, "tplquad nquad", "Call quad inside the integrand of quad")
refuse_solvers(scipy.integrate, "quad_vec", "Use fad.vmap on quad")
refuse_solvers(scipy.integrate, "solve_bvp", "Find the missing initial values with fsolve around solve_ivp")
