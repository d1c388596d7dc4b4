"""`scipy.integrate.quad`, differentiated under the integral sign and with respect to the limits."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.integrate
from typing_extensions import override

from fad.array.operands import converted
from fad.capture import hooked
from fad.core.arrays import Array, ArrayLike
from fad.core.errors import ConvergenceError, UnsupportedError
from fad.core.ir import Program, Type, all_equations
from fad.core.overrides import OVERRIDES
from fad.core.primitive import Flags
from fad.core.values import as_result
from fad.overrides.scipy.integrate.subdivision import (
    MOST_SUSPECTS,
    Function,
    Range,
    discontinuity,
    is_rounding_error,
    subdivided,
)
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
from fad.primitives.checks import check
from fad.primitives.elementwise import chain
from fad.solvers.discontinuities import MOVING_JUMP
from fad.solvers.recording import NUMBER, record
from fad.solvers.solving import at, constants, program_of, pulled_by_columns, rescaled, solved, tangent_of
from fad.solvers.states import as_vector
from fad.transforms.custom.rules import Pullback
from fad.transforms.masks import merge, nonzero_mask, nonzeros

_BREAKS, _SUSPECTS = Type((8192,), NUMBER.dtype), Type((MOST_SUSPECTS, 2), NUMBER.dtype)
_FLAG = Type((), np.dtype(bool))
_NUDGE = 1e-4  # how far the constants move, relative to their size, to show whether a discontinuity moves with them


class _Integral:
    """Leibniz's rule for the derivative of `∫ f(c, x) dx` from `a` to `b`. The operands are `(*consts, a, b)`."""

    __name__ = "quad"

    def __init__(self, integrand: Program, options: Options) -> None:
        self.integrand, self.options = integrand, options

    def _quad(self, *args: Any) -> list[Any]:
        f = on_host(self.integrand, args[:-2])
        value, error, _, *trouble = scipy.integrate.quad(f, *args[-2:], full_output=True, **self.options)
        if trouble:
            raise _failure(error, trouble[0])
        return [value, error]

    def __call__(self, args: Sequence[Array]) -> list[Array]:
        return solved(self, Host(self._quad, [NUMBER, NUMBER], "quad").bind, args)

    def _first_breaks(self, f: Function, span: Range, consts: Sequence[Any]) -> list[float]:
        """Breaks that follow the panels on which SciPy integrates `f`."""
        visited: list[float] = []

        def noted(x: float) -> float:
            visited.append(x)
            return f(x)

        scipy.integrate.quad(noted, span.low, span.high, full_output=True, **self.options)
        return span.first_breaks(visited, () if self.options["points"] is None else self.options["points"])

    @np.errstate(all="ignore")
    def _subdivide(self, *args: Any) -> list[np.ndarray]:
        """The breaks that resolve the integrand, and the suspects for a discontinuity. NaN pads both."""
        f, span = on_host(self.integrand, args[:-2]), Range(*map(float, args[-2:]))
        breaks, suspects = np.full(_BREAKS.shape, np.nan), np.full(_SUSPECTS.shape, np.nan)
        if span.low < span.high:
            results = [v.type.dtype for e in all_equations(self.integrand) for v in e.outputs]
            eps = max(float(np.finfo(dtype).eps) for dtype in (NUMBER.dtype, *results) if dtype.kind in "fc")
            found, places = subdivided(f, span, self._first_breaks(f, span, args[:-2]), eps)
            if len(found) > len(breaks):
                raise ConvergenceError("the integrand of quad is too rough to differentiate. Split the range")
            breaks[: len(found)], suspects[: len(places)] = found, np.reshape(places, (-1, 2))
        return [breaks, suspects]

    @np.errstate(all="ignore")
    def _stays_put(self, varying: Flags, suspects: np.ndarray, *args: Any) -> list[bool]:
        """Whether each jump and singularity stays in its place when the constants move along their tangents."""
        consts, span = args[: len(varying)], Range(*map(float, args[-2:]))
        pairs = list(zip(consts, merge(varying, args[len(varying) : -2]), strict=True))

        def moved(step: float) -> Function:
            return on_host(self.integrand, [x if d is None else (x + step * d).astype(x.dtype) for x, d in pairs])

        f = on_host(self.integrand, consts)
        for x, radius in suspects[~np.isnan(suspects[:, 0])]:
            if change := discontinuity(f, span, x, radius):
                stays = any(discontinuity(moved(step), span, x, radius) > 1e-6 * change for step in (_NUDGE, -_NUDGE))
                if not stays and not is_rounding_error(f, span, x, radius, change):
                    return [False]
        return [True]

    def _inside(self, args: Sequence[Array], tangents: Sequence[Array | None]) -> Array:
        """The integral of the integrand's tangent, from the tangents of the constants."""
        (directions, size), varying, n = rescaled(args[:-2], tangents), nonzero_mask(tangents), len(tangents)
        operands, ends = [*args[:-2], *nonzeros(directions)], args[-2:]
        breaks, suspects = Host(self._subdivide, [_BREAKS, _SUSPECTS], "quad").bind(*constants(args))
        watch = Host(functools.partial(self._stays_put, varying), [_FLAG], "quad")
        check(*watch.bind(suspects, *constants([*operands, *ends])), error=UnsupportedError, message=MOVING_JUMP)

        def tangent(*xs: Array) -> list[Array]:
            return [tangent_of(self.integrand, [*xs[:n], xs[-1]], [*merge(varying, xs[n:-2]), None])]

        integral = _TangentIntegral(program_of(tangent, [*operands, _BREAKS, NUMBER]), self.options, len(operands))
        return size * integral([*operands, breaks, *ends])[0]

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


class _TangentIntegral(_Integral):
    """An integral over the panels that resolve another integrand. The constant at `position` holds their breaks."""

    def __init__(self, integrand: Program, options: Options, position: int) -> None:
        super().__init__(integrand, options)
        self.position = position

    def _breaks(self, consts: Sequence[Any]) -> list[float]:
        return [t for t in consts[self.position].tolist() if not math.isnan(t)]

    @override
    def _first_breaks(self, f: Function, span: Range, consts: Sequence[Any]) -> list[float]:
        return self._breaks(consts)

    @override
    def _quad(self, *args: Any) -> list[Any]:
        *consts, a, b = args
        if not (breaks := self._breaks(consts)):
            return [0.0, 0.0]
        f, span = on_host(self.integrand, consts), Range(float(a), float(b))
        farthest = min(abs(t) for t in breaks if t)

        def in_t(t: float) -> float:
            value = f(span.x(t))
            # A formula may overflow to NaN further out than the integral itself had to look.
            return 0.0 if abs(t) < farthest and not math.isfinite(value) else value / t / t

        options = self.options | {"points": breaks[1:-1] or None, "limit": self.options["limit"] + 4 * len(breaks)}
        integrand = in_t if span.is_infinite else f
        value, error, report, *trouble = scipy.integrate.quad(integrand, *span.ends, full_output=True, **options)
        if trouble and not error <= 1e-8 * np.abs(report["rlist"][: report["last"]]).sum():  # the panels may cancel
            raise _failure(error, trouble[0])
        return [value if a < b else -value, error]


def _failure(error: float, message: str) -> ConvergenceError:
    return ConvergenceError(f"quad stopped with an error of {error:.3g}: {' '.join(message.split())}")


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
