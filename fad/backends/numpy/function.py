"""Write a whole program as one Python function, with its loops and branches inline."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fad.backends.arenas import idle_frames, new_arena
from fad.backends.numpy.statements import call, write_equation
from fad.backends.numpy.storage import Source, Value, is_large
from fad.core.ir import Atom, Equation, Literal, Program
from fad.primitives.control import (
    CondParams,
    ScanParams,
    WhileParams,
    control_params,
)

_DEEPEST = 16  # Python refuses more than 20 nested loops


def emit_function(program: Program) -> Callable[..., list[Any]]:
    source = Source()
    inputs = [source.variable(v.type) for v in program.inputs]
    header = f"def run({', '.join(['workspace', *map(str, inputs)])}):"
    for x in inputs:
        if not x.type.shape:
            source.write(f"{x} = {x}[()]")
    plan = source.finish(_inline(source, program, inputs))
    exec(compile("\n".join([header, *source.lines]), "<fad.jit>", "exec"), source.namespace)
    run = np.errstate(all="ignore")(source.namespace.pop("run"))
    idle = idle_frames(plan.nbytes, plan.workspace)

    def run_in_workspace(*args: Any) -> list[Any]:
        try:
            workspace = idle.pop()  # atomic, so each caller has a workspace to itself
        except IndexError:
            workspace = plan.workspace(new_arena(plan.nbytes))
        try:
            return run(workspace, *args)
        finally:
            idle.append(workspace)

    return run_in_workspace


def _inline(source: Source, program: Program, inputs: Sequence[Value]) -> list[Value]:
    """Write a program's statements. It releases its inputs, and the caller must release the values returned."""
    values: dict[Atom, Value] = dict(zip(program.inputs, inputs))

    def read(atom: Atom) -> Value:
        return Value(source.refer(atom.value), atom.type) if isinstance(atom, Literal) else values[atom]

    last_uses = program.last_uses
    read_somewhere = {*program.outputs, *(v for dying in last_uses for v in dying)}
    for unread in (v for v in program.inputs if v not in read_somewhere):
        source.release(values.pop(unread))
    for equation, dying in zip(program.equations, last_uses):
        for v in dying:
            if v in values:
                values[v].is_spent = True
        values.update(zip(equation.outputs, _write(source, equation, [read(atom) for atom in equation.inputs])))
        for v in dying:
            source.release(values.pop(v))
    results = [source.alias(read(atom)) for atom in program.outputs]
    _release(source, list(values.values()))
    return results


def _write(source: Source, equation: Equation, operands: Sequence[Value]) -> Sequence[Value]:
    if (params := control_params(equation)) is None:
        return write_equation(source, equation, operands)
    if source.depth > _DEEPEST:
        return call(source, equation, operands)
    return _CONTROL_FLOW[type(params)](source, params, operands)


def _release(source: Source, values: Sequence[Value]) -> None:
    for x in values:
        source.release(x)


@contextlib.contextmanager
def _overwritable(homes: Sequence[Value], spent: Sequence[Value]) -> Iterator[None]:
    """Let a loop's or branch's body overwrite the buffers of its `homes`, but never free them for reuse.

    A home is the value that will hold a result of the body. `spent` are the operands whose buffers the homes took.
    """
    holders = [(x, x.buffer) for x in dict.fromkeys([*homes, *spent]) if x.buffer is not None]
    for x, buffer in holders:
        buffer.pins += 1
        del buffer.holders[x]
    yield
    for x, buffer in holders:
        buffer.pins -= 1
        buffer.holders[x] = None


def _settle(source: Source, homes: Sequence[Value], results: Sequence[Value]) -> None:
    """Move a body's results to their homes as a parallel assignment, and release them."""
    occupied = {home.buffer for home in homes if home.buffer is not None}
    moves, spares = [], []
    for home, x in zip(homes, results):
        if home.buffer is None:
            moves.append(f"{home} = {x}")
        elif not (x.buffer is home.buffer and x.is_whole):
            if x.buffer in occupied:
                spares.append(x := source.copy(x))
            moves.append(f"{home}[...] = {x}")
    for move in moves:
        source.write(move)
    _release(source, [*results, *spares])


def _carries(source: Source, initial: Sequence[Value], operands: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """A home for each carry, holding its initial value, and the operands whose buffers those homes took over."""
    spent = [x for x in initial if x.can_overwrite and operands.count(x) == 1]
    return [source.copy(x) if is_large(x.type) and x not in spent else source.alias(x) for x in initial], spent


def _scan(source: Source, params: ScanParams, operands: Sequence[Value]) -> list[Value]:
    body, count, step = params.body, params.n_carry, f"i{source.depth}"
    consts, initial, xs = params.split(operands)
    carries, spent = _carries(source, initial, operands)
    ys = [source.allocate(t) for t in params.output_types[count:]]
    numbers = f"range({operands[-1]})[::{params.rows.step}]" if params.counted else params.rows
    with _overwritable(carries, spent), source.block(f"for {step} in {numbers}:"):
        rows = [
            source.view(row.type, f"{x}[{step}]", Value(x.name, x.type))
            for x, row in zip(xs, params.split(body.inputs)[2])
        ]
        results = _inline(source, body, [*map(source.borrow, consts), *map(source.alias, carries), *rows])
        for y, row in zip(ys, results[count:]):
            source.write(f"{y}[{step}] = {row}")
            source.release(row)
        _settle(source, carries, results[:count])
    return [*carries, *ys]


def _while(source: Source, params: WhileParams, operands: Sequence[Value]) -> list[Value]:
    (test, body), (consts, initial) = params.programs, params.split(operands)
    carries, spent = _carries(source, initial, operands)
    with _overwritable(carries, spent), source.block("while True:"):
        (proceed,) = _inline(source, test, [*map(source.borrow, [*consts, *carries])])
        source.write(f"if not {proceed}: break")
        source.release(proceed)
        _settle(source, carries, _inline(source, body, [*map(source.borrow, consts), *map(source.alias, carries)]))
    return carries


def _cond(source: Source, params: CondParams, operands: Sequence[Value]) -> list[Value]:
    predicate, arguments = params.split(operands)
    homes, spent = [], []
    for type in params.output_types:
        # A branch that updates its operand can then do so in place.
        donors = (x for x in arguments if x.type == type and x.can_overwrite and arguments.count(x) == 1)
        if donor := next(donors, None):
            spent.append(donor)
            homes.append(source.alias(donor))
        else:
            homes.append(source.allocate(type) if is_large(type) else source.variable(type))
    with _overwritable(homes, spent):
        for header, branch in zip([f"if not {predicate}:", "else:"], params.branches):
            with source.block(header):
                inputs = [source.alias(x) if x in spent else source.borrow(x) for x in arguments]
                _settle(source, homes, _inline(source, branch, inputs))
    return homes


_CONTROL_FLOW: dict[type, Callable[..., list[Value]]] = {ScanParams: _scan, WhileParams: _while, CondParams: _cond}
