"""Special points under `jit`. Compiled code counts its close sites, and if there are any the interpreter inspects.

The count is one more result, so it needs nothing of a back end, and a program without sites is compiled as it is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.backends import compile_program
from fad.backends.on_device import on_host
from fad.core import state
from fad.core.arrays import Array
from fad.core.interpreter import evaluate, run_equation
from fad.core.ir import Atom, Equation, Program, Var, all_equations
from fad.core.sites import COMPARISONS, Site, no_sites
from fad.core.staging import guard, stage
from fad.core.tracing import Tracer
from fad.primitives.control import CondParams, ScanParams, WhileParams, control_params
from fad.transforms.control.cond import cond
from fad.transforms.control.scan import scan_like
from fad.transforms.control.while_loop import plain_while
from fad.transforms.special_points.closeness import is_close
from fad.transforms.special_points.inspection import inspect
from fad.transforms.special_points.neighbourhood import has_long_loops
from fad.transforms.special_points.schedule import Schedule

_COUNT = np.float32  # which every back end can sum
_NONE = _COUNT(0), _COUNT(0)
"""Counts come in pairs. The second is of the sites inside `while` loops, where a test of convergence is close a
different number of times in each call. So it says only whether any is."""


def _sum(a: Any, b: Any) -> tuple[Any, ...]:
    return tuple([x if y is _NONE[1] else x + y for x, y in zip(a, b, strict=True)])


def _holds(equation: Equation, wanted: Callable[[Equation], bool]) -> bool:
    return wanted(equation) or any(wanted(e) for inner in equation.subprograms() for e in all_equations(inner))


def _is_inspection(equation: Equation) -> bool:
    return equation.primitive is inspect


def without_inspections(equations: Sequence[Equation]) -> list[Equation]:
    """The equations as the user should see them."""

    def stripped(param: Any) -> Any:
        if type(param) is tuple:
            return tuple(map(stripped, param))
        if isinstance(param, Program):
            return Program(param.inputs, without_inspections(param.equations), param.outputs)
        return param

    return [
        e._replace(params={name: stripped(x) for name, x in e.params.items()}) if _holds(e, _is_inspection) else e
        for e in equations
        if not _is_inspection(e)
    ]


def _only(program: Program, wanted: Callable[[Equation], bool]) -> Program:
    """Some of a program's equations, and what they read."""
    needed: set[Atom] = set()
    kept = []
    for equation in reversed(program.equations):
        if not needed.isdisjoint(equation.outputs) or _holds(equation, wanted):
            needed.update(equation.inputs)
            kept.append(equation)
    return Program(program.inputs, kept[::-1], [])


def repeat_inspections(program: Program, args: Sequence[Array]) -> None:
    """Apply a program's inspections and sites alone, for a caller that goes on with a simplified copy of it."""
    if any(map(_is_inspection, all_equations(program))):
        evaluate(_only(program, lambda e: _is_inspection(e) or type(e.origin) is Site), args)


def _branched_on(program: Program) -> set[Atom]:
    """The comparisons that need no count: only a guard reads them, and no kink shares an operand with them.

    Whether such a path is thin is settled on the first call, since a call that takes another is traced anew.
    """
    read = {a for e in program.equations if e.primitive is not guard for a in e.inputs} | set(program.outputs)
    guarded = {e.inputs[0] for e in program.equations if e.primitive is guard} - read
    kinked = {e.inputs[0] for e in program.equations if e.primitive.name == "absolute"}
    return {
        e.outputs[0]
        for e in program.equations
        if e.primitive.name in COMPARISONS and e.outputs[0] in guarded and kinked.isdisjoint(e.inputs)
    }


def _weight(site: Any) -> Any:
    """What a close element adds to the count. It differs from line to line, so that new ties give a new count."""
    return _COUNT(1 + site.location.line % 61 / 64)


def _counting(
    program: Program, args: Sequence[Array], is_counted: Callable[[Equation], bool], repeats: int = 1
) -> tuple[Any, Any]:
    """A program's results, and how many elements of its sites are close."""
    values, count = dict(zip(program.inputs, args, strict=True)), _NONE
    for equation in program.equations:
        operands = [values[a] if isinstance(a, Var) else a.value for a in equation.inputs]
        more: Any = None
        if is_counted(equation):
            close = is_close(equation.primitive, operands, equation.params, is_strict=True, repeats=repeats)
            if type(close) is Tracer or close.any():
                more = np.sum(np.where(close, _weight(equation.origin), _COUNT(0))), _NONE[1]
        inner = (
            not is_counted(equation)
            and _holds(equation, is_counted)
            and _counting_within(equation, operands, is_counted, repeats)
        )
        if inner:
            results, more = inner
            values.update(zip(equation.outputs, results, strict=True))
        else:
            run_equation(equation, values)
        count = count if more is None else _sum(count, more)
    return [values[a] if isinstance(a, Var) else a.value for a in program.outputs], count


def _counting_within(
    equation: Equation, args: list[Array], is_counted: Callable[[Equation], bool], repeats: int
) -> Any:
    """`_counting` for a loop, a branch or a checkpoint. It gives `None` for a function with a rule of its own."""
    run = functools.partial(
        _counting, is_counted=is_counted, repeats=repeats * max(equation.params.get("length", 1), 1)
    )
    match control_params(equation):
        case ScanParams() as scan:
            consts, init, xs = scan.split(args)

            def step(carry: Any, x: Any) -> Any:
                out, more = run(scan.body, consts + carry[0] + x)
                return (out[: len(init)], _sum(carry[1], more)), out[len(init) :]

            (final, count), ys = scan_like(step, (init, _NONE), xs, scan, args)
            return final + ys, count
        case WhileParams() as loop:
            consts, init = loop.split(args)

            def advance(carry: Any) -> Any:
                out, more = run(loop.body, consts + carry[0])
                return out, carry[1] + sum(_sum(more, run(loop.test, consts + carry[0])[1]))

            def goes_on(carry: Any) -> Any:
                return evaluate(loop.test, consts + carry[0])[0]

            first = run(loop.test, consts + init)[1]
            final, later = plain_while(goes_on, advance, (init, _COUNT(0)), limit=loop.limit)
            return final, _sum(first, (_NONE[1], later))
        case CondParams((if_false, if_true)):
            return cond(args[0], functools.partial(run, if_true), functools.partial(run, if_false), args[1:])
    return run(equation.params["inline"], args) if equation.primitive.name == "checkpoint" else None


def compile_watched(program: Program, backend: str, examples: Sequence[Any]) -> Callable[..., list[Any]]:
    """`compile_program`, for a program that may hold inspections."""
    replays = [e.params["replay"] for e in all_equations(program) if _is_inspection(e)]
    if not replays:
        return compile_program(program, backend, examples)
    order, inspections, schedule = max(r.order for r in replays), _only(program, _is_inspection), Schedule()
    plain = Program(program.inputs, without_inspections(program.equations), program.outputs)
    spared = _branched_on(plain)

    def is_counted(equation: Equation) -> bool:
        site = equation.origin
        return type(site) is Site and site.order <= order and equation.outputs[0] not in spared

    def counting(*args: Array) -> list[Array]:
        results, count = _counting(plain, args, is_counted)
        return [*results, count[0] + np.minimum(count[1], _COUNT(0.3))]

    def look(args: Sequence[Any]) -> None:
        with np.errstate(all="ignore"), state.replay():
            evaluate(inspections, list(map(on_host, args)))

    has_count = any(map(is_counted, all_equations(plain)))
    with no_sites():
        run = compile_program(stage(counting, plain.input_types, "jit")[0] if has_count else plain, backend, examples)
    # A thin branch or a bisection may escape the strict count, but shows on the first call.
    is_in_doubt = any(replay.expected or not has_long_loops(replay.program) for replay in replays)

    def watched(*args: Any) -> list[Any]:
        nonlocal is_in_doubt
        results = run(*args)
        count = float(results.pop()) if has_count else 0
        if count or is_in_doubt:
            is_in_doubt = schedule.run(count, args, lambda: look(args), is_costly=True) and is_in_doubt
        return results

    return watched
