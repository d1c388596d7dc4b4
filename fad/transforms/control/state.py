"""Loops and branches whose programs load and store cells: the state joins the carry, or the operands and results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fad.core import state
from fad.core.arrays import Array
from fad.core.interpreter import evaluate
from fad.core.ir import Program
from fad.core.primitive import Params, Primitive
from fad.core.state import Cell, cells_of, discharge
from fad.primitives.control import CondParams, ControlFlow, ControlParams, ScanParams, WhileParams
from fad.transforms.control.while_loop import plain_while


def _with_cells(
    primitive: Primitive, args: Sequence[Array], params: Params, cells: list[Cell], apply: Callable[..., list[Array]]
) -> list[Array]:
    """`apply(members, values)` binds the discharged form of `primitive[params](args)`."""
    state.current_scope().before_control(primitive, args, params)
    values, members = zip(*map(state.read, cells), strict=True)
    out = apply(members, values)
    for cell, value in zip(cells, out, strict=False):
        state.write(cell, value)
    return out[len(cells) :]


def apply_inline(primitive: Primitive, args: Sequence[Array], inline: Program) -> list[Array]:
    """Bind a primitive that runs the program `inline` on its operands."""
    if not (cells := cells_of(inline)):
        return primitive(*args, inline=inline)

    def apply(members: Sequence[Array], values: Sequence[Array]) -> list[Array]:
        return primitive(*members, *values, *args, inline=discharge(inline, cells, 0))

    return _with_cells(primitive, args, {"inline": inline}, cells, apply)


def _tested_in_body(args: Sequence[Array], params: WhileParams) -> list[Array]:
    """A test cannot change the carry. So it runs before the loop and at the end of the body, which carries it."""
    consts, init = params.split(args)

    def tested(carry: list[Array]) -> Any:
        return evaluate(params.test, consts + carry)[0], carry

    def step(carry: Any) -> Any:
        return tested(evaluate(params.body, consts + carry[1]))

    return plain_while(lambda carry: carry[0], step, tested(init))[1]


def _apply_control(primitive: ControlFlow[Any], args: Sequence[Array], params: ControlParams) -> list[Array]:
    if isinstance(params, WhileParams) and cells_of(params.test):
        return _tested_in_body(args, params)
    cells, consts = cells_of(*params.programs), params.consts
    n, count = len(cells), consts.stop - consts.start
    programs = [discharge(program, cells, count) for program in params.programs]
    if isinstance(params, WhileParams):
        programs[0] = Program(programs[0].inputs, programs[0].equations, programs[0].outputs[n:])
    pure = params.with_programs(programs, n + count + n * isinstance(params, CondParams))
    if isinstance(pure, ScanParams):
        pure = pure._replace(n_carry=n + pure.n_carry)

    def apply(members: Sequence[Array], values: Sequence[Array]) -> list[Array]:
        return primitive.apply([*args[: consts.start], *members, *args[consts], *values, *args[consts.stop :]], pure)

    return _with_cells(primitive, args, params._asdict(), cells, apply)


ControlFlow.apply_with_state = _apply_control
