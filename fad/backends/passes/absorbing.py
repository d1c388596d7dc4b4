"""Replaces the products in which zero absorbs NaN with plain ones, which a kernel computes far faster."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fad.backends.retrying import NaNSeen, plain_product
from fad.core.ir import Atom, Equation, Program, Var, all_equations
from fad.core.primitive import PRIMITIVES
from fad.primitives.checks import check
from fad.primitives.control import control_params
from fad.primitives.products import edges_suffice, matmul


def has_absorbing_products(program: Program) -> bool:
    return any("absorbing" in equation.params for equation in all_equations(program))


def with_plain_products(
    program: Program, *, checked: bool, keep: Callable[[Equation], bool] = lambda _: False
) -> Program:
    """If `checked`, the new program raises `NaNSeen` wherever its results might differ from the old one's.

    The products to `keep` are left as they are, for a back end whose own routine does the same.
    """
    equations = []
    for equation in program.equations:
        if (control := control_params(equation)) is not None:
            programs = [with_plain_products(inner, checked=checked, keep=keep) for inner in control.programs]
            n_consts = len(equation.inputs[control.consts])
            equations.append(equation._replace(params=control.with_programs(programs, n_consts)._asdict()))
        elif "absorbing" in equation.params and not keep(equation):
            equations += [plain_product(equation), *(_rejecting_nan(equation) if checked else ())]
        else:
            equations.append(equation)
    return Program(program.inputs, equations, program.outputs)


def _rejecting_nan(product: Equation) -> list[Equation]:
    """Equations that raise unless the result is finite. They sum it, which vectorises better than `all` does."""
    equations = []

    def emit(name: str, *inputs: Atom, **params: Any) -> Var:
        result = Var(PRIMITIVES[name].abstract(*[x.type for x in inputs], **params))
        equations.append(Equation(PRIMITIVES[name], inputs, (result,), params))
        return result

    parts = (result,) = list(product.outputs)
    if product.primitive is matmul and edges_suffice(product.inputs[0].type, product.inputs[1].type, result.type):
        *stack, rows, columns = map(range, result.type.shape)
        parts = [emit("slice", result, index=(*stack, *edge)) for edge in ((0, columns), (rows, 0))]
    totals = [emit("sum", x, axes=tuple(range(x.type.ndim))) for x in parts]
    holds = emit("isfinite", emit("add", *totals) if len(totals) > 1 else totals[0])
    return [*equations, Equation(check, (holds,), (), {"error": NaNSeen, "message": ""})]
