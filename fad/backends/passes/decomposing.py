"""Replaces each equation for which a target has no kernel by its primitive's decomposition into others."""

from __future__ import annotations

import contextvars
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.backends.passes import simplify
from fad.core.ir import Equation, Program, Type
from fad.core.primitive import Primitive, Rule
from fad.core.staging import StagingTrace
from fad.primitives.control import control_params

HasKernel = Callable[[Equation], bool]
"""Whether a target computes an equation itself. It is not asked about loops and branches, only about their bodies."""

Rules = Callable[[Primitive], Sequence[Rule]]
"""The decompositions to try for a primitive, in order. A target may add some that suit no other."""

_SHARED: Rules = operator.attrgetter("decompositions")


def decompose(program: Program, has_kernel: HasKernel, rules: Rules = _SHARED) -> Program:
    """A simplified program in which the target lacks as few kernels as possible. `program` must be simplified already.

    A decomposition is used only if the target can compute all of it, with the help of further decompositions: one
    call to the host is better than several.
    """
    marked = _with_inline_programs(program, has_kernel, rules)
    return program if marked is program else simplify(marked)


def _with_inline_programs(program: Program, has_kernel: HasKernel, rules: Rules) -> Program:
    """Give each equation that is to be decomposed the parameter `inline`, which `simplify` expands."""
    equations = []
    for equation in program.equations:
        params = None
        if (control := control_params(equation)) is not None:
            bodies = tuple(_with_inline_programs(body, has_kernel, rules) for body in control.programs)
            if bodies != control.programs:
                params = control.with_programs(bodies, len(equation.inputs[control.consts]))._asdict()
        elif rules(equation.primitive) and not has_kernel(equation):
            types, items = tuple(x.type for x in equation.inputs), tuple(equation.params.items())
            if expansion := expansion_of(equation.primitive, types, items, has_kernel, rules):
                params = {"inline": expansion}
        equations.append(equation if params is None else equation._replace(params=params))
    is_same = all(new is old for new, old in zip(equations, program.equations))
    return program if is_same else Program(program.inputs, equations, program.outputs)


@functools.lru_cache(maxsize=256)
def expansion_of(
    primitive: Primitive,
    types: tuple[Type, ...],
    params: tuple[tuple[str, Any], ...],
    has_kernel: HasKernel,
    rules: Rules = _SHARED,
) -> Program | None:
    """The first of the primitive's decompositions that applies, and that the target can compute."""
    for rule in rules(primitive):
        program = _by_rule(primitive, rule, types, dict(params))
        if program is not None:
            program = _with_inline_programs(program, has_kernel, rules)
            if _is_covered(program, has_kernel):
                return program
    return None


def staged(name: str, f: Callable[..., Any], types: Sequence[Type]) -> Program | None:
    """The program of a function that returns a list of results, unless it returns `NotImplemented`."""

    def stage() -> Program | None:
        with StagingTrace(name) as trace, np.errstate(all="ignore"):
            results = f(*map(trace.new_input, types))
            return None if results is NotImplemented else trace.finish(results)[0]

    # In an empty context, the traces that are running around this compilation see nothing of it.
    return contextvars.Context().run(stage)


def _by_rule(primitive: Primitive, rule: Rule, types: tuple[Type, ...], params: dict[str, Any]) -> Program | None:
    def listed(*args: Any) -> Any:
        results = rule(*args, **params)
        return results if primitive.multiple or results is NotImplemented else [results]

    program = staged(f"the decomposition of {primitive.name}", listed, types)
    if program is not None and program.output_types != primitive.output_types(types, params):
        raise TypeError(f"the decomposition of {primitive.name} gives {', '.join(map(str, program.output_types))}")
    return program


def _is_covered(program: Program, has_kernel: HasKernel) -> bool:
    return all(
        all(_is_covered(inner, has_kernel) for inner in equation.subprograms())
        if "inline" in equation.params or control_params(equation) is not None
        else has_kernel(equation)
        for equation in program.equations
    )
