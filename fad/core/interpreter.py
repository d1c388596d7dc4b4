"""The interpreter: runs a `Program` by binding each of its equations again."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence

from fad.core import nans
from fad.core.arrays import Array
from fad.core.context import recording_lines
from fad.core.ir import Equation, Program, Var
from fad.core.sites import Site, run_at
from fad.core.state import Access, access
from fad.core.tracing import bind

_UNATTRIBUTED = contextlib.nullcontext()


def run_equation(equation: Equation, values: dict[Var, Array]) -> None:
    """Bind one equation, reading its inputs from the environment `values` and storing its outputs there."""
    args = [values[a] if isinstance(a, Var) else a.value for a in equation.inputs]
    if type(equation.primitive) is Access:
        result = access(equation.primitive, args, equation.params)
    elif equation.origin is None:
        result = bind(equation.primitive, args, equation.params)
    elif isinstance(equation.origin, Site):
        site = equation.origin
        with nans.attributed_to(site.location.describe()) if recording_lines.get() else _UNATTRIBUTED:
            result = run_at(site, equation.primitive, args, equation.params)
    else:
        with nans.attributed_to(equation.origin):
            result = bind(equation.primitive, args, equation.params)
    values.update(zip(equation.outputs, result if equation.primitive.multiple else [result], strict=True))


def evaluate(
    program: Program, args: Sequence[Array], edits: Mapping[Var, Callable[[Array], Array]] | None = None
) -> list[Array]:
    """Interpret a program. Each primitive is bound again, so a program can be transformed like any function.

    `edits` maps a variable to a function that replaces its value as soon as it has been computed.
    """
    values = dict(zip(program.inputs, args, strict=True))
    for equation, dying in zip(program.equations, program.last_uses, strict=True):
        run_equation(equation, values)
        if edits:
            values.update({var: edits[var](values[var]) for var in equation.outputs if var in edits})
        for var in dying:
            del values[var]
    return [values[a] if isinstance(a, Var) else a.value for a in program.outputs]
