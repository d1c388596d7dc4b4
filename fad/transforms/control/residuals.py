"""What reverse mode saves of each iteration of a loop.

The backward pass runs the body again, from its saved carry. Saving a large array of which an iteration touches only a
little would take quadratic time and memory. So such an array is left *absent*, and the small parts that the body reads
from it are saved instead, also from inside inner loops and branches. In the backward pass, zeros take its place.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import NamedTuple

from fad.core.ir import Atom, Equation, Literal, Program, Type, Var, all_equations, bytes_of
from fad.core.primitive import Flags
from fad.primitives.control import CondParams, ControlFlow, ScanParams, control_params
from fad.primitives.gather import gather
from fad.primitives.movement import reshape, transpose
from fad.primitives.rules import zeros
from fad.primitives.windows import slice_
from fad.primitives.writes import Write
from fad.transforms.masks import select

_SMALL = 16  # elements; an array that is used is saved whole up to this size


class Saved(NamedTuple):
    """What is saved of an equation that reads an absent array."""

    results: Flags
    """Which results are saved. The others are absent too."""
    plans: tuple[Plan, ...] = ()
    """For a loop or a branch, those of its programs. Their residuals follow the results."""


class Plan(NamedTuple):
    """How to differentiate a program without some of its inputs."""

    program: Program
    whole: Flags
    """The inputs that are residuals themselves. Those are the arrays of a loop's carry that are not absent."""
    saved: dict[int, Saved]
    """By the number of the equation."""
    recording: Program
    """The program with the residuals as further outputs: the whole inputs, and then what is saved, in order."""

    @property
    def residuals(self) -> Sequence[Atom]:
        return self.recording.outputs[len(self.program.outputs) :]

    @property
    def nbytes(self) -> int:
        return sum(map(bytes_of, self.residuals))


class _Analysis:
    """Follows the absent inputs of a program through it. Each is known by its position."""

    def __init__(self, program: Program, absent: set[int], *, may_nest: bool) -> None:
        self.program, self._may_nest = program, may_nest
        self.origins: dict[Atom, int] = {program.inputs[i]: i for i in absent}
        self.needed: set[int] = set()  # the inputs that some equation needs whole
        self.costs: collections.Counter[int] = collections.Counter()  # the bytes that are saved in place of each
        self.saved: dict[int, Saved] = {}
        self.whole: set[int] = set()
        for number, equation in enumerate(program.equations):
            if found := {i: self.origins[a] for i, a in enumerate(equation.inputs) if a in self.origins}:
                self._visit(number, equation, found)

    def _visit(self, number: int, equation: Equation, found: dict[int, int]) -> None:
        primitive, control = equation.primitive, control_params(equation)
        is_read = primitive in (gather, slice_)
        if is_read or isinstance(primitive, Write) or primitive in (reshape, transpose):
            self.needed.update(origin for i, origin in found.items() if i)
            if 0 in found and is_read:
                self.saved[number] = Saved((True,))
                self.costs[found[0]] += bytes_of(equation.outputs[0])
            elif 0 in found:
                self.origins[equation.outputs[0]] = found[0]
        elif isinstance(control, ScanParams) and self._may_nest and max(found) < control.carry.stop:
            inner = _settled(control, {i for i in found if i < control.n_consts})
            start = control.n_consts
            passed = {i - start: origin for i, origin in found.items() if i >= start}
            self._nest(number, equation, found, [inner], passed, control.length)
        elif isinstance(control, CondParams) and self._may_nest and 0 not in found:
            found = {i - 1: origin for i, origin in found.items()}
            branches = [_Analysis(branch, set(found), may_nest=True) for branch in control.branches]
            passed = {
                k: found[branch.origins[atom]]
                for branch in branches
                for k, atom in enumerate(branch.program.outputs)
                if atom in branch.origins
            }
            self._nest(number, equation, found, branches, passed, 1)
        else:
            self.needed.update(found.values())

    def _nest(
        self,
        number: int,
        equation: Equation,
        found: dict[int, int],
        inner: list[_Analysis],
        passed: dict[int, int],
        times: int,
    ) -> None:
        """Note a loop or a branch. `found` maps the absent inputs of its programs, and `passed` its absent results."""
        self.needed.update(found[i] for analysis in inner for i in analysis.needed if i in found)
        self.origins.update({equation.outputs[k]: origin for k, origin in passed.items()})
        results = tuple([k not in passed for k in range(len(equation.outputs))])
        plans = tuple([analysis.plan() for analysis in inner])
        self.saved[number] = Saved(results, plans)
        cost = times * sum(plan.nbytes for plan in plans) + sum(map(bytes_of, select(results, equation.outputs)))
        for origin in (origins := set(found.values())):
            self.costs[origin] += cost // len(origins)

    def plan(self) -> Plan:
        program = self.program
        whole = tuple([i in self.whole for i in range(len(program.inputs))])
        equations, residuals = list(program.equations), list[Atom](select(whole, program.inputs))
        for number, (results, plans) in self.saved.items():
            equation = equations[number]
            equations[number] = _recording(equation, plans) if plans else equation
            residuals += [*select(results, equation.outputs), *equations[number].outputs[len(results) :]]
        return Plan(program, whole, self.saved, Program(program.inputs, equations, [*program.outputs, *residuals]))


def _recording(equation: Equation, plans: Sequence[Plan]) -> Equation:
    """A loop or a branch that also gives its residuals. A branch gives zeros for those of the other."""
    control = control_params(equation)
    assert control is not None

    def padded(plan: Plan) -> Program:
        extra = [x if other is plan else Literal(zeros(x.type)) for other in plans for x in other.residuals]
        return Program(plan.program.inputs, plan.recording.equations, [*plan.program.outputs, *extra])

    control = control.with_programs(list(map(padded, plans)), len(equation.inputs[control.consts]))
    types: list[Type] = control.output_types[len(equation.outputs) :]
    return equation._replace(outputs=(*equation.outputs, *map(Var, types)), params=control._asdict())


def _has_decompositions(program: Program) -> bool:
    """Whether the program may meet tied eigenvalues. Their derivative replays operations, which must then be real."""
    return any(
        e.primitive.multiple and e.primitive.differentiable and e.outputs and not isinstance(e.primitive, ControlFlow)
        for e in all_equations(program)
    )


def _settled(params: ScanParams, absent_consts: set[int]) -> _Analysis:
    """The analysis of a loop's body, with each array of the carry absent unless saving it whole costs less."""
    body, may_nest = params.body, not _has_decompositions(params.body)
    carry = set(range(params.carry.start, params.carry.stop))
    used = {atom for equation in body.equations for atom in equation.inputs}
    absent = {i for i in carry if body.inputs[i].type.size > _SMALL or body.inputs[i] not in used}
    while True:
        analysis = _Analysis(body, absent | absent_consts, may_nest=may_nest)
        costly = {i for i, cost in analysis.costs.items() if 2 * cost >= bytes_of(body.inputs[i])}
        if not (whole := absent & analysis.needed or absent & costly):
            analysis.whole = carry - absent
            return analysis
        absent -= whole


def plan_for_scan(params: ScanParams) -> Plan:
    return _settled(params, set()).plan()
