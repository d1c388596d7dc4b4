"""`odeint`: the Runge-Kutta pair of Dormand and Prince, of orders 5 and 4, written in fad's own loops."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from typing_extensions import override

from fad.array.operands import converted, operand
from fad.capture import hooked
from fad.core.arrays import Array, ArrayLike
from fad.core.context import staging_scope
from fad.core.errors import ArgumentError
from fad.core.ir import Program
from fad.core.primitive import Flags
from fad.core.tracing import Tracer, strip_constant
from fad.primitives.checks import check_that
from fad.primitives.elementwise import as_dtype, stop_gradient
from fad.solvers.ode_sensitivity import Flow, Method, with_tangents
from fad.solvers.recording import NUMBER, record
from fad.solvers.solving import at, compiled, constants, largest, program_of, require, rescaled
from fad.solvers.states import State
from fad.transforms.control.rules import vjp_program
from fad.transforms.control.scan import scan
from fad.transforms.control.while_loop import while_loop
from fad.transforms.masks import merge, nonzeros, select

_NODES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1.0, 1.0)
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),  # the step itself, whose slope starts the next
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)

_MOST_STEPS = 100_000  # between two of the given times
_FEW_INPUTS = 64  # up to this many, reverse mode solves for a batch of forward sensitivities

_PLACE = "at t = {:.9g}, with a step of {:.3g} and a residual (the local error) of {:.3g} times the tolerance"
_GAVE_UP = f"gave up after {_MOST_STEPS} steps {_PLACE}. If the equation is stiff, use SciPy's solvers"
_COLLAPSED = f"collapsed {_PLACE}. The solution or its slope may not be finite there"

Field = Callable[[Array, Array], Array]


def _run_quickly(f: Callable[..., Sequence[Array]], args: Sequence[Array]) -> Sequence[Array]:
    """`f(*args)`, compiled if nothing traces it."""
    args = [strip_constant(x) for x in args]
    if staging_scope.get() is not None or Tracer in map(type, args):
        return f(*args)
    return compiled(program_of(f, args))(*args)


def _combined(weights: Sequence[float], slopes: Sequence[Array]) -> Array:
    return functools.reduce(np.add, [w * k for w, k in zip(weights, slopes, strict=True) if w])


def _step(f: Field, y: Array, slope: Array, t: Array, h: Array) -> tuple[Array, Array, Array]:
    """The state at `t + h`, its slope, and an estimate of its error."""
    slopes, length = [slope], as_dtype(h, y.dtype)
    for node, weights in zip(_NODES, _STAGES, strict=True):
        new = y + length * _combined(weights, slopes)
        slopes.append(f(new, t + node * h))
    return new, slopes[-1], length * _combined(_ERROR, slopes)


@dataclasses.dataclass(frozen=True)
class _DormandPrince(Method):
    rtol: float
    atol: float
    name: str = "odeint"

    @override
    def solve(self, field: Program, *args: Array) -> list[Array]:
        *consts, y0, times = args
        return self._march([functools.partial(at, field, *consts)], [y0], times)

    @override
    def for_tangents(self) -> Self:
        return dataclasses.replace(self, name="odeint, in solving for sensitivities,")

    @override
    def tightened(self, tolerance: float) -> Self:
        return dataclasses.replace(self, rtol=min(self.rtol, tolerance), atol=min(self.atol, tolerance))

    @override
    def adjoint(
        self, field: Program, args: Sequence[Array], needs_grad: Flags, g: Array
    ) -> Sequence[Array | None] | None:
        """Reverse mode through the steps, which is stable where solving backwards in time is not.

        The step sizes must suit the sensitivities too, so those of the first two orders, in a random direction, are
        solved for alongside.
        """
        if sum(x.size for x in select(needs_grad, args[:-1])) <= _FEW_INPUTS:
            return None
        (method, watch), rng = self.watching(field, needs_grad[:-1]), np.random.default_rng(0)
        direction = merge(needs_grad, [rng.normal(size=x.shape).astype(x.dtype) for x in select(needs_grad, args[:-1])])

        def solve(*args: Array) -> list[Array]:
            *consts, y0, times = args
            fixed = constants(args)
            *d_consts, d_y0 = rescaled(fixed[:-1], direction)[0]
            probe, operands = with_tangents(field, fixed, [*d_consts, d_y0], watch=watch)
            d_consts += [None] * (len(operands) - len(args))
            d_start = None if d_y0 is None else np.pad(d_y0, (0, len(y0)))
            probe, (*probe_consts, probe_start, _) = with_tangents(probe, operands, [*d_consts, d_start], watch=False)
            fields = [functools.partial(at, field, *consts), functools.partial(at, probe, *probe_consts)]
            return method._march(fields, [y0, probe_start], times)[:1]

        def pull(g: Array, *args: Array) -> list[Array]:
            return nonzeros(vjp_program(program_of(solve, args), args, (*needs_grad, False), [g]))

        return merge(needs_grad, _run_quickly(pull, [g, *args]))

    def _error_ratio(self, old: Array, new: Array, error: Array) -> Array:
        """The worst error as a multiple of its tolerance, or infinity. A mean could hide it among small ones."""
        old, new, error = constants([old, new, error])
        tolerance = self.atol + self.rtol * np.maximum(np.abs(old), np.abs(new))
        ratio = as_dtype(largest(np.where(error == 0, 0, error / tolerance)), NUMBER.dtype)
        return np.where(np.isnan(ratio) | ~np.all(np.isfinite(new)), np.inf, ratio)

    def _attempt(self, fields: Sequence[Field], end: Array, state: Any) -> Any:
        """One step towards `end`, kept if its error allows. `points` has a state and its slope for each equation."""
        (t, h, points), count, _ = state
        lands = h >= np.abs(end - t)
        length = np.where(lands, np.abs(end - t), h)
        step = np.where(end < t, -length, length)
        trials = [_step(f, y, slope, t, step) for f, (y, slope) in zip(fields, points, strict=True)]
        pairs = list(zip(points, trials, strict=True))
        ratio = functools.reduce(np.maximum, [self._error_ratio(y, new, error) for (y, _), (new, _, error) in pairs])
        good, best = ratio <= 1, length * np.clip(0.9 * ratio**-0.2, 0.2, 10)
        t = np.where(good, np.where(lands, end, t + step), t)
        points = [[np.where(good, a, b) for a, b in zip(trial[:2], point, strict=True)] for point, trial in pairs]
        return (t, np.where(good & lands, np.maximum(h, best), best), points), count + 1, ratio

    def _advance(self, fields: Sequence[Field], carry: Any, end: Array) -> Any:
        """Step until `end` is reached, or else say why it cannot be."""

        def unfinished(state: Any) -> Array:
            (t, h, _), count, _ = state
            return (t != end) & (h > 2 * np.finfo(float).eps * np.abs(t) + np.finfo(float).tiny) & (count < _MOST_STEPS)

        attempt = functools.partial(self._attempt, fields, end)
        (t, h, points), count, ratio = while_loop(unfinished, attempt, (carry, 0, np.float64(0)))
        require((t == end) | (count < _MOST_STEPS), t, h, ratio, message=f"{self.name} {_GAVE_UP}")
        require(t == end, t, h, ratio, message=f"the step size of {self.name} {_COLLAPSED}")
        return (t, h, points), [y for y, _ in points]

    def _march(self, fields: Sequence[Field], starts: Sequence[Array], times: Array) -> list[Array]:
        """Solve several equations with the same steps, which land on each of the times."""
        times = stop_gradient(times)
        # Steps grow tenfold, so a cautious first one costs little.
        first = np.maximum(1e-6 * np.abs(times[-1] - times[0]), 100 * np.finfo(float).eps * np.abs(times[0]))
        points = [[y, f(y, times[0])] for f, y in zip(fields, starts, strict=True)]
        return scan(functools.partial(self._advance, fields), (times[0], first, points), times)[1]


def checked_times(t: ArrayLike, name: str) -> Array:
    """The times as a float64 vector, checked to be finite and monotonic."""
    times = operand(t)
    if times.ndim != 1 or not times.size or times.dtype.kind == "c":
        raise ArgumentError(f"the times of {name} must be a real vector that starts with the initial time")
    times = converted(times, NUMBER.dtype)
    gaps = np.diff(times)
    in_order = (np.all(gaps >= 0) | np.all(gaps <= 0)) & np.all(np.isfinite(times))
    check_that(in_order, f"the times of {name} must be finite, and must all increase or all decrease", ArgumentError)
    return times


def odeint(f: Callable[..., Any], y0: Any, t: ArrayLike, *params: Any, rtol: float = 1e-8, atol: float = 1e-8) -> Any:
    """Solve `dy/dt = f(y, t, *params)` from `y0` at `t[0]`. Each leaf of the result has the times on its first axis.

    It has derivatives with respect to `y0`, `t`, `params` and whatever `f` closes over. Their error is controlled too.

    >>> decay = lambda rate: fad.solvers.odeint(lambda y, t: -rate * y, 1.0, [0.0, 2.0])[-1]
    >>> print(round(decay(0.5), 6), round(fad.grad(decay)(0.5), 6))
    0.367879 -0.735759
    """
    plain = all(type(x) is not Tracer and isinstance(x, numbers.Real) and 0 <= x < math.inf for x in (rtol, atol))
    if not plain or not (rtol or atol):
        raise ArgumentError("rtol and atol must be plain numbers, neither negative nor both 0")
    state, times = State(y0, "odeint"), checked_times(t, "odeint")
    field, consts = record(
        lambda y, t: state.packed(hooked(f)(state.unpacked(y), t, *params)), [state.type, NUMBER], "odeint", [f, params]
    )
    return state.unpacked(Flow(field, _DormandPrince(float(rtol), float(atol)))([*consts, state.initial, times])[0])
