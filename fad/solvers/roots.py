"""`root`, by Newton's method, and `fixed_point`, by iteration."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.capture import hooked
from fad.core.arrays import Array
from fad.core.ir import Program, type_of
from fad.solvers.implicit import Jacobian, Root
from fad.solvers.recording import record
from fad.solvers.solving import at, largest, program_of, require
from fad.solvers.states import State, as_vector
from fad.transforms.control.while_loop import while_loop

_NEWTON_STEPS = 200
_SHORTEST_STEP = 2.0**-40  # as a fraction of Newton's
_ITERATIONS = 100_000
_PATIENCE = 50  # iterations without progress, after which a small change is put down to rounding


def _newton(jacobian: Jacobian, *args: Array) -> list[Array]:
    """Newton's method, damped by the natural monotonicity test, which no scaling of the residual affects.

    A step is halved until the next correction, computed with the same Jacobian, is smaller than this one.
    """
    *consts, start = args
    f = functools.partial(at, jacobian.residual, *consts)
    tolerance = np.finfo(start.dtype).eps ** 0.5

    def step(state: Any) -> Any:
        count, x, *_ = state
        value, (solve, _, dense) = f(x), jacobian.inverse([*consts, x])
        is_finite = np.True_ if dense is None else np.all(np.isfinite(dense[0]))
        correction = np.where(np.all(value == 0), 0, np.where(is_finite, solve(value), np.nan))
        size, settled = largest(correction), np.all(np.abs(correction) <= tolerance * np.abs(x))

        def too_long(fraction: Array) -> Array:
            falls = largest(solve(f(x - fraction * correction))) < (1 - fraction / 4) * size
            return ~settled & ~falls & (fraction > _SHORTEST_STEP)

        fraction = while_loop(too_long, lambda fraction: fraction / 2, start.dtype.type(1))
        stuck = fraction <= _SHORTEST_STEP
        # Rounding, or a root at 0, may keep the correction from ever being small beside x itself.
        close = np.all(np.abs(correction) <= tolerance * (1 + np.abs(x)))
        return count + 1, np.where(stuck, x, x - fraction * correction), settled | stuck, close, np.isfinite(size)

    initial = 0, start, np.False_, np.False_, np.True_
    count, x, _, close, regular = while_loop(lambda s: ~s[2] & (s[0] < _NEWTON_STEPS), step, initial)
    figures = count, largest(f(x))
    where = "at step {} of Newton's method, where the residual is {:.3g}. Start nearer to a root"
    require(regular, *figures, message=f"root met a Jacobian that is singular, or a value that is not finite, {where}")
    require(close & np.isfinite(figures[1]), *figures, message=f"root did not converge, and stopped {where}")
    return [x]


def _iterate(f: Program, *args: Array) -> list[Array]:
    *consts, start = args
    eps = np.finfo(start.dtype).eps
    floor = eps**2 * largest(at(f, *consts, start) - start)  # for a fixed point at 0

    def step(state: Any) -> Any:
        count, x, least, idle, _ = state
        new = at(f, *consts, x)
        change, size = largest(new - x), np.abs(new)
        idle = np.where(change < least, 0, idle + 1)
        only_rounding = (idle > _PATIENCE) & (change <= eps**0.75 * largest(size))
        settled = np.all(np.abs(new - x) <= 4 * eps * size + floor) | only_rounding
        return count + 1, new, np.minimum(change, least), idle, settled & np.isfinite(change)

    def unfinished(state: Any) -> Array:
        return ~state[-1] & (state[0] < _ITERATIONS) & np.all(np.isfinite(state[1]))

    count, x, *_, settled = while_loop(unfinished, step, (0, start, start.dtype.type(np.inf), 0, np.False_))
    require(
        settled,
        count,
        largest(at(f, *consts, x) - x),
        message="fixed_point did not converge: after {} iterations the residual is {:.3g}. If the function is not a "
        "contraction, use fad.solvers.root on f(x) - x",
    )
    return [x]


def _recorded(
    f: Callable[[Any], Array], state: State, name: str, roots: list[object]
) -> tuple[Program, Sequence[Array], Array]:
    """`f` as a program of a real vector, the tracers that it captures, and the initial vector."""
    start = _real(state.initial)
    return *record(lambda x: _real(f(_unpacked(state, x))), [type_of(start)], name, roots), start


def _real(x: Array) -> Array:
    """Complex unknowns count as two real ones, so that the function need not be holomorphic."""
    return np.concatenate([x.real, x.imag]) if x.dtype.kind == "c" else x


def _unpacked(state: State, x: Array) -> Any:
    n = state.type.size
    return state.unpacked(x[:n] + 1j * x[n:] if state.type.dtype.kind == "c" else x)


def root(residual: Callable[..., Any], x0: Any, *params: Any) -> Any:
    """The `x` near `x0` at which `residual(x, *params)` is zero, by Newton's method. `x0` may be a pytree.

    Derivatives with respect to `params`, and to whatever `residual` closes over, come from the implicit function
    theorem.

    >>> sqrt = lambda a: fad.solvers.root(lambda x: x**2 - a, 1.0)
    >>> print(sqrt(4.0), fad.grad(sqrt)(4.0))
    2.0 0.25
    """
    state = State(x0, "root")
    program, consts, start = _recorded(
        lambda x: as_vector(hooked(residual)(x, *params), state.type, "root"), state, "root", [residual, params]
    )
    jacobian = Jacobian(program)
    solve = program_of(functools.partial(_newton, jacobian), program.input_types)
    return _unpacked(state, Root(program, solve, "root", jacobian)([*consts, start])[0])


def fixed_point(f: Callable[..., Any], x0: Any, *params: Any) -> Any:
    """The limit of `x = f(x, *params)` from `x0`, which may be a pytree. It is differentiated as `root` is.

    >>> total = lambda ratio: fad.solvers.fixed_point(lambda x: 1 + ratio * x, 0.0)
    >>> print(round(total(0.5), 12), round(fad.grad(total)(0.5), 12))
    2.0 4.0
    """
    state = State(x0, "fixed_point")
    program, consts, start = _recorded(lambda x: state.packed(hooked(f)(x, *params)), state, "fixed_point", [f, params])
    residual = program_of(lambda *args: [at(program, *args) - args[-1]], program.input_types)
    solve = program_of(functools.partial(_iterate, program), program.input_types)
    return _unpacked(state, Root(residual, solve, "fixed_point")([*consts, start])[0])
