"""The explicit Runge-Kutta pair of Dormand and Prince, of orders 5 and 4."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.ir import Program
from fad.primitives.elementwise import as_dtype
from fad.solvers.solving import at, program_of, pulled_back
from fad.solvers.stepping import Field, Scheme, Stepper, Trial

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


def _combined(weights: Sequence[float], slopes: Sequence[Array]) -> Array:
    return functools.reduce(np.add, [w * k for w, k in zip(weights, slopes, strict=True) if w])


def _step(f: Field, y: Array, slope: Array, t: Array, h: Array) -> tuple[Array, Array, Array]:
    """The state at `t + h`, its slope, and an estimate of its error."""
    slopes, length = [slope], as_dtype(h, y.dtype)
    for node, weights in zip(_NODES, _STAGES, strict=True):
        new = y + length * _combined(weights, slopes)
        slopes.append(f(new, t + node * h))
    return new, slopes[-1], length * _combined(_ERROR, slopes)


@dataclasses.dataclass
class _Explicit:
    """The `Scheme`. Its memory is the slope."""

    method: Stepper
    field: Program
    consts: Sequence[Array]
    f: Field
    saved_shapes = ()

    def memory(self, y: Array, t: Array) -> list[Array]:
        return [self.f(y, t)]

    def empty_cache(self) -> None:
        return None

    def trial(self, y: Array, memory: Sequence[Array], cache: None, t: Array, h: Array) -> Trial:
        new, slope, error = _step(self.f, y, memory[0], t, h)
        return Trial(new, self.method.error_ratio(y, new, error), [slope], [], None)

    def pull(self, y: Array, saved: list[Array], cache: None, t: Array, h: Array, g: Array, totals: Any) -> Any:
        def step(*args: Array) -> list[Array]:
            *consts, y, t, h = args
            f = functools.partial(at, self.field, *consts)
            return [_step(f, y, f(y, t), t, h)[0]]

        args = [*self.consts, y, t, h]
        *totals, g = pulled_back(program_of(step, args), args, g, totals, to_next=True)
        return g, totals, None, np.True_


@dataclasses.dataclass(frozen=True)
class DormandPrince(Stepper):
    error_order = 5
    remedy = 'If the equation is stiff, pass method="stiff"'

    @override
    def few_inputs(self, unknowns: int) -> int:
        return 64  # a batch of explicit steps costs little more than one

    @override
    def scheme(self, field: Program, consts: Sequence[Array], f: Field) -> Scheme:
        return _Explicit(self, field, consts, f)
