"""Run each `scale` as a plain product, and notice afterwards if that was wrong.

`scale` is the chain rule's product, in which zero times anything is zero. It differs from `multiply` only where that
gives NaN. Most operations pass a NaN on, so it is enough to look for one where it could vanish: before a comparison,
say, and in the results. If there is one, the exact program runs instead. The same goes for a matrix product
that has the parameter `absorbing`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fad.backends.numpy.private import PrivatePrimitive
from fad.backends.retrying import NaNSeen, can_run_twice, plain_product
from fad.core.ir import Atom, Equation, Program, all_equations
from fad.primitives.control import (
    ControlParams,
    control_params,
)
from fad.primitives.elementwise import UFUNCS, scale

#: Primitives that propagate NaN: each element of the result is NaN if any that it depends on is.
_PASS_NAN_ON = frozenset(
    {"add", "subtract", "multiply", "scale", "divide", "negative", "absolute", "maximum", "minimum", "where", "cast"}
    | {"sqrt", "exp", "log", "log1p", "sin", "cos", "tanh", "sech2", "logistic"}
    | {"sum", "max", "min", "matmul", "reshape", "transpose", "broadcast", "roll", "concatenate"}
    | {"slice", "embed", "set_slice", "add_slice", "gather", "scatter", "scatter_add"}
)


def _reject_nan(x: np.ndarray) -> list[np.ndarray]:
    # Both probes are NaN only if an element is, and need no temporary. The first has less overhead.
    probe = np.vdot(x, x) if x.size < 4096 else np.maximum.reduce(x, None)
    if probe != probe:
        raise NaNSeen
    return []


reject_nan = PrivatePrimitive("reject_nan", _reject_nan, lambda x: [], is_check=True)


def speculate(program: Program) -> Program | None:
    """The speculative program; None if there is no `scale`, or if there is an effect that must not run twice."""
    if not any(map(_absorbs, all_equations(program))) or not can_run_twice(program):
        return None
    quick, doubtful = _with_products(program, [False] * len(program.inputs))
    return Program(quick.inputs, [*quick.equations, *_checks(quick.outputs, doubtful)], quick.outputs)


def _absorbs(equation: Equation) -> bool:
    return equation.primitive is scale or "absorbing" in equation.params


def _checks(atoms: Sequence[Atom], doubtful: set[Atom]) -> list[Equation]:
    checked = [atom for atom in dict.fromkeys(atoms) if atom in doubtful]
    doubtful.difference_update(checked)
    return [Equation(reject_nan, (atom,), (), {}) for atom in checked]


def _with_products(program: Program, doubtful_inputs: Sequence[bool]) -> tuple[Program, set[Atom]]:
    """The program with `multiply` for each `scale`, and its doubtful values: those that may hold a spurious NaN."""
    doubtful: set[Atom] = {v for v, flag in zip(program.inputs, doubtful_inputs) if flag and _is_real(v)}
    equations = []
    for equation in program.equations:
        name = equation.primitive.name
        flags = [atom in doubtful for atom in equation.inputs]
        if (control := control_params(equation)) is not None:
            if any(flags) or any(_absorbs(e) for p in equation.subprograms() for e in all_equations(p)):
                equation = equation._replace(params=_nested(control, flags)._asdict())
                doubtful.update(filter(_is_real, equation.outputs))
        elif name in _PASS_NAN_ON and _is_real(equation.outputs[0]):
            if _absorbs(equation) or any(flags):
                doubtful.add(equation.outputs[0])
            if name == "scale":
                equation = equation._replace(primitive=UFUNCS[np.multiply])
            elif name == "matmul":
                equation = plain_product(equation)
        else:
            equations += _checks(equation.inputs, doubtful)
        equations.append(equation)
    return Program(program.inputs, equations, program.outputs), doubtful


def _is_real(atom: Atom) -> bool:
    return atom.type.dtype.kind == "f"


def _nested(params: ControlParams, flags: list[bool]) -> ControlParams:
    flags[params.carry] = [True] * len(flags[params.carry])  # an earlier iteration may have made the NaN
    programs = [_with_products(program, flags[params.consts.start :])[0] for program in params.programs]
    return params.with_programs(programs, len(flags[params.consts]))
