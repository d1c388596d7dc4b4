"""Run each `scale` as a plain product, and notice afterwards if that was wrong.

The two differ only where the product is NaN. Most operations pass a NaN on, so it is enough to look for one where it
could vanish: before a comparison, say, and in the results. If one turns up, the exact program runs instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.backends.numpy.private import PrivatePrimitive
from fad.core.primitive import PRIMITIVES
from fad.core.program import Atom, Equation, Program, all_equations

#: Each element of the result is NaN if any that it depends on is.
_PASS_NAN_ON = frozenset(
    {"add", "subtract", "multiply", "scale", "divide", "negative", "absolute", "maximum", "minimum", "where", "cast"}
    | {"sqrt", "exp", "log", "log1p", "sin", "cos", "tanh", "sech2", "logistic"}
    | {"sum", "max", "min", "matmul", "reshape", "transpose", "broadcast", "roll", "concatenate"}
    | {"slice", "embed", "set_slice", "add_slice", "gather", "scatter", "scatter_add"}
)
#: Effects that may happen twice.
_ONLY_RAISE = frozenset({"guard", "check"})


class NaNSeen(Exception):
    """A speculative run met a NaN, which an exact `scale` might not have made."""


def _reject_nan(x: Any) -> list[Any]:
    # Either is NaN only if an element is, and needs no temporary. The first is quicker to start.
    probe = np.vdot(x, x) if x.size < 4096 else np.maximum.reduce(x, None)
    if probe != probe:
        raise NaNSeen
    return []


reject_nan = PrivatePrimitive("reject_nan", _reject_nan, lambda x: [], is_check=True)


def speculate(program: Program) -> Program | None:
    """The quicker program, or None if there is no `scale`, or an effect that must not happen twice."""
    primitives = {equation.primitive for equation in all_equations(program)}
    if PRIMITIVES["scale"] not in primitives or any(p.effect and p.name not in _ONLY_RAISE for p in primitives):
        return None
    quick, doubtful = _with_products(program, [False] * len(program.inputs))
    return Program(quick.inputs, [*quick.equations, *_checks(quick.outputs, doubtful)], quick.outputs)


def _checks(atoms: Sequence[Atom], doubtful: set[Atom]) -> list[Equation]:
    checked = [atom for atom in dict.fromkeys(atoms) if atom in doubtful]
    doubtful.difference_update(checked)
    return [Equation(reject_nan, (atom,), (), {}) for atom in checked]


def _with_products(program: Program, doubtful_inputs: Sequence[bool]) -> tuple[Program, set[Atom]]:
    """The program with products for scales, and its values that may hold a wrong NaN."""
    doubtful: set[Atom] = {v for v, flag in zip(program.inputs, doubtful_inputs) if flag and _is_real(v)}
    equations = []
    for equation in program.equations:
        name = equation.primitive.name
        flags = [atom in doubtful for atom in equation.inputs]
        if name in ("scan", "while", "cond"):
            if any(flags) or any(e.primitive.name == "scale" for p in equation.subprograms() for e in all_equations(p)):
                equation = _nested(equation, flags)
                doubtful.update(filter(_is_real, equation.outputs))
        elif name in _PASS_NAN_ON and _is_real(equation.outputs[0]):
            if name == "scale":
                equation = equation._replace(primitive=PRIMITIVES["multiply"])
            if name == "scale" or any(flags):
                doubtful.add(equation.outputs[0])
        else:
            equations += _checks(equation.inputs, doubtful)
        equations.append(equation)
    return Program(program.inputs, equations, program.outputs), doubtful


def _is_real(atom: Atom) -> bool:
    return atom.type.dtype.kind == "f"


def _nested(equation: Equation, flags: list[bool]) -> Equation:
    params = dict(equation.params)
    if "branches" in params:
        params["branches"] = tuple(_with_products(branch, flags[1:])[0] for branch in params["branches"])
    else:
        first, count = params["n_consts"], params.get("n_carry", len(equation.outputs))
        flags[first : first + count] = [True] * count  # an earlier step may have made the NaN
        params.update({name: _with_products(params[name], flags)[0] for name in ("test", "body") if name in params})
    return equation._replace(params=params)
