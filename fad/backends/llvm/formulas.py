"""Emits an elementwise op from its primitive's decomposition, which is traced once, on scalars.

A complex op or a special function thus stays one op in the plan, and a long one is compiled once a process, as a
function that kernels call. Such a function computes a costly side of a `where` only if some lane takes it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from fad.backends.llvm.builder import Function, Value, constant, element_of
from fad.backends.loops.plan import cost_of
from fad.core.ir import Atom, Equation, Literal, Program, Var

Emit = Callable[[Function, Equation, Sequence[Value]], Value]
Region = tuple[tuple[Var, int], ...]
"""The `where`s that an equation is needed for alone, outermost first, each with the position of that operand."""

_WORTH_A_BRANCH = 16  # additions
_LONGEST_INLINE, _MOST_AVOIDABLE = 40, 32  # equations, and additions


@cache
def is_short(program: Program) -> bool:
    """Whether to write it out at each use: it is little code, and branches would spare it little work."""
    regions = _regions(program)
    avoidable = sum(cost_of(e.primitive.name) for e in program.equations if regions[e.outputs[0]])
    return len(program.equations) <= _LONGEST_INLINE and avoidable <= _MOST_AVOIDABLE


def inlined(f: Function, program: Program, args: Sequence[Value], emit: Emit) -> Value:
    """Straight-line code, which rounds after each operation."""
    values, width = dict(zip(program.inputs, args)), args[0].width
    for equation in program.equations:
        values[equation.outputs[0]] = emit(f, equation, [_read(values, x, width) for x in equation.inputs])
    return _read(values, program.outputs[0], width)


def _read(values: dict[Var, Value], x: Atom, width: int) -> Value:
    return constant(element_of(x.type.dtype), x.value.item(), width) if isinstance(x, Literal) else values[x]


class Body:
    """The body of a function of its own, in which costly sides are branches and Horner's steps are fused."""

    def __init__(self, f: Function, program: Program, args: Sequence[Value], emit: Emit) -> None:
        self._f, self._emit, self._width = f, emit, args[0].width
        self._values = dict(zip(program.inputs, args))
        self._made_by = {equation.outputs[0]: equation for equation in program.equations}
        self._readers = Counter(x for equation in program.equations for x in equation.inputs)
        self._equations: defaultdict[Region, list[Equation]] = defaultdict(list)
        self._costs: Counter[Region] = Counter()
        regions = _regions(program)
        for equation in program.equations:
            region = regions[equation.outputs[0]]
            self._equations[region].append(equation)
            for depth in range(len(region) + 1):
                self._costs[region[:depth]] += cost_of(equation.primitive.name)
        self._run(())
        self.result = self._value(program.outputs[0])

    def _value(self, x: Atom) -> Value:
        return _read(self._values, x, self._width)

    def _run(self, region: Region) -> None:
        for equation in self._equations[region]:
            (result,), name = equation.outputs, equation.primitive.name
            if name == "where":
                args = [self._value(equation.inputs[0]), *(self._side(region, equation, side) for side in (1, 2))]
            else:
                args = list(map(self._value, equation.inputs))
            self._values[result] = self._horner_step(equation) or self._emit(self._f, equation, args)

    def _side(self, outer: Region, where: Equation, side: int) -> Value:
        f, region, chosen = self._f, (*outer, (where.outputs[0], side)), where.inputs[side]
        if self._costs[region] < _WORTH_A_BRANCH:
            self._run(region)
            return self._value(chosen)
        condition, element = self._value(where.inputs[0]), element_of(chosen.type.dtype)
        cell = f.variable(constant(element, 0, self._width))
        with f.when(f.any(condition if side == 1 else f.binary("xor", condition, 1))):
            self._run(region)
            f.store(cell, self._value(chosen))
        return f.load(cell, element, self._width)

    def _horner_step(self, equation: Equation) -> Value | None:
        """A product plus a constant, as one instruction. A formula may rely on the rounding of other sums."""
        if equation.primitive.name != "add" or equation.outputs[0].type.dtype.kind != "f":
            return None
        term, addend = equation.inputs
        product = self._made_by.get(term) if isinstance(term, Var) and isinstance(addend, Literal) else None
        if product is None or product.primitive.name != "multiply" or self._readers[term] > 1:
            return None
        return self._f.intrinsic("fmuladd", *map(self._value, (*product.inputs, addend)))


def _regions(program: Program) -> dict[Atom, Region]:
    """For each value, the innermost region that holds all of its uses."""
    regions: dict[Atom, Region] = {program.outputs[0]: ()}
    for equation in reversed(program.equations):
        (result,) = equation.outputs
        is_choice = equation.primitive.name == "where" and equation.inputs[0].type.dtype.kind == "b"
        for position, x in enumerate(equation.inputs):
            region = (*regions[result], (result, position)) if is_choice and position else regions[result]
            while regions.setdefault(x, region)[: len(region)] != region:
                region = region[:-1]
            regions[x] = region
    return regions
