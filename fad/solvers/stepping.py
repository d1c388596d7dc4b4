"""Adaptive one-step methods for differential equations, written in fad's own loops: the control of the step size."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Program
from fad.core.primitive import Flags
from fad.primitives.elementwise import as_dtype, stop_gradient
from fad.solvers.checkpointing import Adjoint
from fad.solvers.ode_sensitivity import Method
from fad.solvers.recording import NUMBER
from fad.solvers.solving import at, largest, require
from fad.transforms.control.scan import plain_scan
from fad.transforms.control.while_loop import plain_while

MOST_STEPS = 100_000  # between two of the given times

_PLACE = "at t = {:.9g}, with a step of {:.3g} and a residual (the local error) of {:.3g} times the tolerance"
_COLLAPSED = f"collapsed {_PLACE}. The solution or its slope may not be finite there"

Field = Callable[[Array, Array], Array]
"""The slope, from the state and the time."""


class Trial(NamedTuple):
    """An attempt at a step."""

    y: Array
    ratio: Array
    """The error, as a multiple of the tolerance."""
    memory: list[Array]
    """What the next step needs, if this one is kept."""
    saved: list[Array]
    """What `pull` needs besides the state at the start. The state is on the last axis of each array."""
    cache: Any


class Scheme(Protocol):
    """One step of a method, for a field with given constants.

    Its `cache` holds what is costly but can be computed again, such as a factorisation, so no checkpoint stores it.
    """

    @property
    def saved_shapes(self) -> Sequence[tuple[int, ...]]:
        """The leading axes of the arrays that a trial saves."""

    def memory(self, y: Array, t: Array) -> Sequence[ArrayLike]: ...

    def empty_cache(self) -> Any: ...

    def trial(self, y: Array, memory: Sequence[Array], cache: Any, t: Array, h: Array) -> Trial: ...

    def pull(self, y: Array, saved: list[Array], cache: Any, t: Array, h: Array, g: Array, totals: Any) -> Any:
        """The cotangent of the state before a step, from `g` after it.

        Also returns the constants' cotangents added to `totals` (where not `None`), the cache, and whether it worked.
        """


class Progress(NamedTuple):
    """How far a solve has come. `h` is the length of the next step, and `ratio` the error of the last attempt."""

    t: Array
    h: Array
    y: Array
    memory: Sequence[Array]
    ratio: ArrayLike
    attempts: ArrayLike
    """Since the last of the given times."""

    def can_go_on(self) -> Array:
        shortest = 2 * np.finfo(float).eps * np.abs(self.t) + np.finfo(float).tiny
        return (self.h > shortest) & (self.attempts < MOST_STEPS)


@dataclasses.dataclass(frozen=True)
class Stepper(Method):
    """A one-step method with its tolerances, each of which is a number or has one for each unknown."""

    rtol: Any
    atol: Any
    name: str = "odeint"
    max_step: float = math.inf

    error_order: ClassVar[int]
    """The power of the step size to which the estimate of the error is proportional."""
    remedy: ClassVar[str]
    """What to do if it takes too many steps."""

    def scheme(self, field: Program, consts: Sequence[Array], f: Field) -> Scheme:
        """The step for `f`, which is `field` with these constants, followed by the slopes of any tangents."""
        raise NotImplementedError

    @override
    def for_tangents(self) -> Self:
        return dataclasses.replace(self, name="odeint, in solving for sensitivities,")

    @override
    def tightened(self, tolerance: float) -> Self:
        return dataclasses.replace(self, rtol=np.minimum(self.rtol, tolerance), atol=np.minimum(self.atol, tolerance))

    def tolerance(self, size: Array) -> Array:
        """The error that is allowed in a state, or in a state and its tangents, whose elements have this `size`."""
        rtol, atol = (np.resize(x, size.shape[-1]) if np.ndim(x) else x for x in (self.rtol, self.atol))
        real = size.dtype.type
        return real(atol) + real(rtol) * size

    def error_ratio(self, old: Array, new: Array, error: Array) -> Array:
        """The worst error as a multiple of its tolerance, or infinity. A mean could hide it among small ones."""
        tolerance = self.tolerance(np.maximum(np.abs(old), np.abs(new)))
        ratio = as_dtype(largest(np.where(error == 0, 0, error / tolerance)), NUMBER.dtype)
        return np.where(np.isnan(ratio) | ~np.all(np.isfinite(new)), np.inf, ratio)

    def start(self, scheme: Scheme, y0: Array, times: Array) -> Progress:
        # Steps grow tenfold, so a cautious first one costs little.
        first = np.maximum(1e-6 * np.abs(times[-1] - times[0]), 100 * np.finfo(float).eps * np.abs(times[0]))
        first = np.where(first > 0, np.minimum(first, self.max_step), 1)
        return Progress(times[0], first, y0, scheme.memory(y0, times[0]), np.float64(0), np.int64(0))

    def attempt(self, scheme: Scheme, end: Array, now: Progress, cache: Any) -> tuple[Progress, Array, Trial]:
        """One step towards `end`, kept if its error allows. Also returns its signed length, and the trial."""
        t, h = now.t, now.h
        lands = h >= np.abs(end - t)
        length = np.where(lands, np.abs(end - t), h)
        step = np.where(end < t, -length, length)
        trial = scheme.trial(now.y, now.memory, cache, t, step)
        good, best = trial.ratio <= 1, length * np.clip(0.9 * trial.ratio ** (-1 / self.error_order), 0.2, 10)
        t = np.where(good, np.where(lands, end, t + step), t)
        h = np.minimum(np.where(good & lands, np.maximum(h, best), best), self.max_step)
        y, *memory = (np.where(good, a, b) for a, b in zip([trial.y, *trial.memory], [now.y, *now.memory], strict=True))
        return Progress(t, h, y, memory, trial.ratio, np.where(t == end, 0, now.attempts + 1)), step, trial

    def require_arrival(self, arrived: Array, t: Array, h: Array, ratio: Array, attempts: Array) -> None:
        """Raise, when the program runs, with the reason why a solve stopped short."""
        gave_up = f"{self.name} gave up after {MOST_STEPS} steps {_PLACE}. {self.remedy}"
        require(arrived | (attempts < MOST_STEPS), t, h, ratio, message=gave_up)
        require(arrived, t, h, ratio, message=f"the step size of {self.name} {_COLLAPSED}")

    @override
    def solve(self, field: Program, *args: Array) -> list[Array]:
        *consts, y0, times = args
        scheme, times = self.scheme(field, consts, functools.partial(at, field, *consts)), stop_gradient(times)

        def advance(carry: Any, end: Array) -> Any:
            def step(carry: Any) -> Any:
                now, _, trial = self.attempt(scheme, end, *carry)
                return now, trial.cache

            now, cache = plain_while(lambda carry: (carry[0].t != end) & carry[0].can_go_on(), step, carry)
            self.require_arrival(now.t == end, now.t, now.h, now.ratio, now.attempts)
            return (now, cache), now.y

        return [plain_scan(advance, (self.start(scheme, y0, times), scheme.empty_cache()), times)[1]]

    @override
    def adjoint(self, field: Program, needs_grad: Flags) -> Callable[..., list[Array]]:
        method, watch = self.watching(field, needs_grad[:-2])

        def solve(*operands: Array) -> list[Array]:
            *args, g = operands
            adjoint = Adjoint(method, field, args, needs_grad, watch)
            cotangents, converged, ending, _ = adjoint.run(g, np.int64(len(g)))
            adjoint.method.require_arrival(*ending)
            require(converged, message=f"the adjoint of {self.name} did not converge. Tighten the tolerances")
            return cotangents

        return solve
