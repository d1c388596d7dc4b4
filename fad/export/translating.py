"""Adds a program's equations to a graph. `scan` and `while` become Loop, and `cond` becomes If."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fad.core.ir import Atom, Equation, Literal, Program, Type, all_equations
from fad.export.complex_parts import emitter_of
from fad.export.graph import BOOL, INDEX, Graph, Subgraph, Tensor, stored_type
from fad.export.operators import backwards
from fad.primitives.control import CondParams, ScanParams, WhileParams, control_params

_INTEGER, _FLAG = Type((), INDEX), Type((), BOOL)


def has_nodes(equation: Equation) -> bool:
    """The `has_kernel` of ONNX."""
    return _is_vacuous(equation) or emitter_of(equation) is not None


def _is_vacuous(equation: Equation) -> bool:
    """Whether it reads or gives only empty arrays. Runtimes often fail on those, and the results are known anyway."""
    return not equation.has_effect and any(
        atoms and not any(x.type.size for x in atoms) for atoms in (equation.inputs, equation.outputs)
    )


def translate(g: Graph, program: Program, args: Sequence[Tensor]) -> list[Tensor]:
    values: dict[Atom, Tensor] = dict(zip(program.inputs, args, strict=True))

    def read(atoms: Sequence[Atom]) -> list[Tensor]:
        for x in atoms:
            if isinstance(x, Literal) and x not in values:
                values[x] = Tensor(g.constant(x.value), x.type)
        return [values[x] for x in atoms]

    for equation in program.equations:
        names = _results(g, equation, read(equation.inputs))
        values.update({var: Tensor(name, var.type) for var, name in zip(equation.outputs, names, strict=True)})
    return read(program.outputs)


def _results(g: Graph, equation: Equation, args: list[Tensor]) -> Sequence[str]:
    match params := control_params(equation):
        case ScanParams():
            return _scan(g, params, args)
        case WhileParams():
            return _while(g, params, args)
        case CondParams():
            return _cond(g, params, args)
    primitive, types = equation.primitive, [var.type for var in equation.outputs]
    if _is_vacuous(equation):
        if not any(t.size for t in types):
            return [g.constant(np.empty(*t)) for t in types]
        known = primitive.impl(*[np.empty(*x.type) for x in args], **equation.params)
        return list(map(g.constant, known if primitive.multiple else [known]))
    emit = emitter_of(equation)
    assert emit is not None
    names = emit(g, types[0] if types else None, *args, **equation.params)
    return [names] if isinstance(names, str) else names


def _has_checks(programs: Sequence[Program]) -> bool:
    return any(equation.primitive.effect for program in programs for equation in all_equations(program))


def _passed(g: Graph) -> Tensor:
    return Tensor(g.passed or g.constant(INDEX.type(0)), _INTEGER)


def _cond(g: Graph, params: CondParams, args: list[Tensor]) -> list[str]:
    predicate, operands = params.split(args)
    has_checks = _has_checks(params.programs)

    def branch(program: Program) -> Subgraph:
        inner = Graph(g)
        inner.passed = g.passed
        results = translate(inner, program, operands)
        return inner.as_body([], [*results, _passed(inner)] if has_checks else results)

    otherwise, then = map(branch, params.branches)
    names = g.several("If", len(params.output_types) + has_checks, predicate, then_branch=then, else_branch=otherwise)
    if has_checks:
        g.passed = names.pop()
    return names


class _Loop:
    """A Loop node in the making. Write its body in `inner`, from `step` and `carry`, and then call `finish`."""

    def __init__(self, g: Graph, programs: Sequence[Program], initial: list[Tensor]) -> None:
        self._outer, self.inner, self._has_checks = g, Graph(g), _has_checks(programs)
        self._initial = [_passed(g), *initial] if self._has_checks else initial
        self._inputs = [Tensor(g.new_name(), t) for t in (_INTEGER, _FLAG, *[x.type for x in self._initial])]
        self.step, self.running, *self.carry = self._inputs
        if self._has_checks:
            self.inner.passed = self.carry.pop(0).name

    def finish(self, count: str, starts: str, continues: Tensor, results: list[Tensor]) -> list[str]:
        """`results` are the next carry, and then the rows to stack. An empty name leaves out a test."""
        results = [_passed(self.inner), *results] if self._has_checks else results
        body = self.inner.as_body(self._inputs, [continues, *results])
        names = self._outer.several("Loop", len(results), count, starts, *self._initial, body=body)
        if self._has_checks:
            self._outer.passed = names.pop(0)
        return names


def _while(g: Graph, params: WhileParams, args: list[Tensor]) -> list[str]:
    consts, initial = params.split(args)
    (starts,) = translate(g, params.test, args)
    loop = _Loop(g, params.programs, initial)
    carry = translate(loop.inner, params.body, [*consts, *loop.carry])
    (continues,) = translate(loop.inner, params.test, [*consts, *carry])
    return loop.finish("", starts.name, continues, carry)


def _scan(g: Graph, params: ScanParams, args: list[Tensor]) -> list[str]:
    consts, initial, scanned = params.split(args)
    stacked = params.output_types[params.n_carry :]
    if not params.length:
        return [x.name for x in initial] + [g.constant(np.empty(*t)) for t in stacked]
    counted = params.count_in(args)
    count = g.cast(counted, INDEX) if counted else g.constant(INDEX.type(params.length))
    loop = _Loop(g, params.programs, initial)
    row = loop.inner("Sub", g("Sub", count, 1), loop.step) if params.reverse else loop.step
    rows = [Tensor(loop.inner("Gather", xs, row), Type(xs.type.shape[1:], xs.type.dtype)) for xs in scanned]
    results = translate(loop.inner, params.body, [*consts, *loop.carry, *rows])
    names = loop.finish(count, g.constant(np.True_), loop.running, results)

    def in_place(ys: str, type_: Type) -> str:
        """Loop stacks only the rows that it has run, in the order of running."""
        shape, dtype = stored_type(type_)
        if not type_.size:
            return g.constant(np.empty(*type_))
        ys = backwards(g, ys) if params.reverse else ys
        if not counted:
            return ys
        missing = g("Mul", g("Sub", params.length, count), [math.prod(shape[1:])])
        return g.reshape(g("Concat", g.reshape(ys, [-1]), g("Expand", dtype.type(0), missing), axis=0), shape)

    return names[: params.n_carry] + list(map(in_place, names[params.n_carry :], stacked))
