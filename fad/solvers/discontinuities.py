"""Refusing a derivative with respect to something that moves a jump in a differential equation.

A moving jump adds a term that the sensitivity equation lacks. An adaptive solver takes ever shorter steps near each
jump that it crosses, so it is enough to look a short way along the tangent from each point that it visits.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.array.operands import converted
from fad.core.arrays import Array, ArrayLike
from fad.core.errors import UnsupportedError
from fad.core.ir import Program, all_equations
from fad.primitives.checks import check
from fad.solvers.solving import at, constants, largest, rescaled
from fad.solvers.steepness import may_jump
from fad.transforms.control.cond import cond
from fad.transforms.control.rules import jvp_program
from fad.transforms.control.while_loop import fori_loop

MOVING_JUMP = (
    "the function being integrated (at second order, its derivative) jumps or is singular at a place that depends on "
    "what is differentiated, which its sensitivities would miss. Smooth the jump, or solve up to it and start again "
    "from there"
)
_HALVINGS = 14  # which leave an interval of 1e-8 in float64: a solver cannot be relied on to resolve less


def _may_fail(program: Program) -> bool:
    """Whether it is unsafe to run at points that the solver did not ask for."""
    return any(
        (e.primitive.effect and e.params.get("message") != MOVING_JUMP) or e.primitive.name == "callback"
        for e in all_equations(program)
    )


def _unchecked(f: Program) -> Program:
    """`f` without its own checks, such as that of a table's bounds, which a point nearby might fail."""
    return Program(f.inputs, [e for e in f.equations if e.primitive is not check], f.outputs)


def needs_watching(f: Program, varying: Sequence[bool]) -> bool:
    """Whether to check `f` for moving jumps: the `varying` inputs may cause one, and the check is safe to run."""
    return may_jump(f, varying) and not _may_fail(_unchecked(f))


def watchful_tolerance(dtype: np.dtype[Any]) -> float:
    """A tolerance that brings a solver close enough to a jump for `refuse_moving_jumps` to see it: 2e-10 in float64."""
    return float(np.finfo(dtype).eps) ** 0.62


def refuse_moving_jumps(f: Program, args: Sequence[Array], tangents: Sequence[Array | None]) -> None:
    """Raise, when the program runs, if the field `f(*consts, y, t)` jumps close to `args` along `tangents`."""
    f, args = _unchecked(f), constants(args)
    directions, size = rescaled(args, tangents)
    reach = np.finfo(f.output_types[0].dtype).eps ** 0.25 * np.minimum(size, 1)
    directions = [d if d is None else converted(reach * constants([d])[0], d.dtype) for d in directions]

    def moved(s: ArrayLike) -> list[Array]:
        return [x if d is None else x + converted(s, d.dtype) * d for x, d in zip(args, directions, strict=True)]

    ((low,), (low_slope,)), ((high,), (high_slope,)) = (
        jvp_program(f, moved(s), directions, (True,)) for s in (-1.0, 1.0)
    )
    rounding = 1e3 * np.finfo(low.dtype).eps * largest(low)
    slopes, trend = np.abs(low_slope) + np.abs(high_slope), (low_slope + high_slope) / 2
    # Across a kink or a bend, the mean slope lies between those at the ends. A small jump must also stand out from
    # what the rounding of the state could cause.
    small = 2 * np.abs(high_slope - low_slope) + 1e-3 * slopes + watchful_tolerance(low.dtype) * largest(args[-2])
    low, high = low + trend, high - trend
    unexplained = np.abs(high - low) > np.minimum(5 * slopes, small) + rounding

    def gap(a: Array, b: Array) -> Array:
        return largest(np.where(unexplained, a - b, 0))

    def halved(_: Array, ends: Any) -> Any:
        (a, at_a), (b, at_b) = ends
        middle = (a + b) / 2
        value = at(f, *moved(middle)) - converted(middle, trend.dtype) * trend
        choose = functools.partial(np.where, gap(at_a, value) > gap(value, at_b))
        return (choose(a, middle), choose(at_a, value)), (choose(middle, b), choose(value, at_b))

    def look_closer() -> None:
        """Bisect the interval. Across a steep slope the difference then shrinks, and across a jump it does not."""
        (_, a), (_, b) = fori_loop(0, _HALVINGS, halved, ((np.float64(-1), low), (np.float64(1), high)))
        check(~(gap(a, b) > gap(low, high) / 2), error=UnsupportedError, message=MOVING_JUMP)

    cond(np.any(unexplained), look_closer, lambda: None)
