"""Moves float64 arithmetic on scalar arguments to the host. A Python float is a float64, which the GPU lacks."""

from __future__ import annotations

from collections.abc import Sequence

from fad.backends.wgpu.arrays import is_double
from fad.core.ir import Atom, Equation, Literal, Program, Var
from fad.primitives.control import (
    control_params,
)


def split_off_numbers(program: Program) -> tuple[Program, Program]:
    """Split a program in two: one for the host and one for the device.

    The host's takes some of the inputs. The device's takes the host's results, and then all of the inputs.
    """
    early: list[Equation] = []
    (rest,), numbers = _hoist([program], {n: v for n, v in enumerate(program.inputs) if not v.type.shape}, early)
    needed: set[Atom] = set(numbers)
    kept = []
    for equation in reversed(early):
        if equation.outputs[0] in needed:
            needed.update(equation.inputs)
            kept.append(equation)
    return Program([v for v in program.inputs if v in needed], kept[::-1], numbers), rest


def _hoist(
    programs: Sequence[Program], given: dict[int, Var], early: list[Equation]
) -> tuple[list[Program], list[Var]]:
    """Move scalar equations into `early`, out of programs that take the same inputs.

    The host knows the inputs that are `given`. Returns the new programs, and the scalars that they now take first.
    """
    numbers: list[Var] = []
    parts = []
    for program in programs:
        known: dict[Atom, Var] = {program.inputs[n]: v for n, v in given.items()}
        moved: dict[Atom, Var] = {}
        equations = []
        for equation in program.equations:
            if _is_scalar(equation) and all(x in known or isinstance(x, Literal) for x in equation.inputs):
                (result,) = equation.outputs
                known[result] = Var(result.type)
                inputs = tuple(known.get(x, x) for x in equation.inputs)
                early.append(equation._replace(inputs=inputs, outputs=(known[result],)))
                if any(is_double(x.type.dtype) for x in (result, *inputs)):
                    moved[result] = known[result]
                    continue
            equation, inner = _hoist_inside(equation, known, early)
            numbers += [*inner, *(moved[x] for x in equation.inputs if x in moved)]
            equations.append(equation._replace(inputs=tuple(moved.get(x, x) for x in equation.inputs)))
        numbers += [moved[x] for x in program.outputs if x in moved]
        parts.append((program.inputs, equations, [moved.get(x, x) for x in program.outputs]))
    numbers = list(dict.fromkeys(numbers))
    return [Program([*numbers, *inputs], equations, outputs) for inputs, equations, outputs in parts], numbers


def _is_scalar(equation: Equation) -> bool:
    """Whether it is arithmetic on scalars that cannot fail, as a negative power of an integer does."""
    if not equation.primitive.elementwise or equation.outputs[0].type.shape:
        return False
    return equation.primitive.name != "power" or equation.outputs[0].type.dtype.kind in "fc"


def _hoist_inside(equation: Equation, known: dict[Atom, Var], early: list[Equation]) -> tuple[Equation, list[Var]]:
    if (params := control_params(equation)) is None:
        return equation, []
    consts, first = equation.inputs[params.consts], params.consts.start
    programs, numbers = _hoist(params.programs, {n: known[x] for n, x in enumerate(consts) if x in known}, early)
    inputs = *equation.inputs[:first], *numbers, *equation.inputs[first:]
    params = params.with_programs(programs, len(numbers) + len(consts))
    return equation._replace(inputs=inputs, params=params._asdict()), numbers
