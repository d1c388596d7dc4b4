"""State under `vmap`. The members share a generator, and each draw is made for all of them at once.

That cannot work where they take different paths through a loop or a branch. Before one of those, the state is split:
each member gets a stream of its own, drawn from the shared one, for the rest of the function.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import TracebackType
from typing import Self

from typing_extensions import override

from fad.core.arrays import Array
from fad.core.ir import Atom, Program, all_equations
from fad.core.primitive import Flags, Params, Primitive
from fad.core.state import Cell, State, TracedScope, cells_of, load, member_scope
from fad.core.tracing import Tracer, strip_constant
from fad.primitives.callbacks import debug_callback
from fad.primitives.control import CondParams, ControlFlow, ScanParams
from fad.primitives.movement import broadcast_to
from fad.primitives.random.draws import diverged, draw
from fad.transforms.batching.trace import BatchTrace


class _Diverges(Exception):
    """Members may take different paths through operations on state."""


def _is_mapped(x: Array) -> bool:
    while type(x := strip_constant(x)) is Tracer:
        if isinstance(x._owner, BatchTrace):
            return True
        x = x._inner
    return False


def _may_differ(program: Program, flags: Sequence[bool]) -> Flags:
    """Which outputs may differ between members, if these inputs may."""
    found: set[Atom] = {var for var, flag in zip(program.inputs, flags, strict=False) if flag}
    for primitive, inputs, outputs, params, _ in program.equations:
        given = [a in found for a in inputs]
        if primitive is load or any(given):
            results = _through(primitive, given, params) or [True] * len(outputs)
            found.update(var for var, flag in zip(outputs, results, strict=True) if flag)
    return tuple([a in found for a in program.outputs])


def _through(primitive: Primitive, flags: list[bool], params: Params) -> Sequence[bool] | None:
    """`_may_differ` for one equation. `None` means all its results."""
    if not isinstance(primitive, ControlFlow):
        return _may_differ(params["inline"], flags) if "inline" in params else None
    control = primitive.params_class(**params)
    if isinstance(control, CondParams):
        out = list(map(max, *[_may_differ(branch, flags[1:]) for branch in control.branches]))
        forks = flags[0]
    else:
        while True:
            out, carried = list(_may_differ(control.body, flags)), flags[control.carry]
            out[: len(carried)] = flags[control.carry] = list(map(max, carried, out))
            if flags[control.carry] == carried:
                break
        is_scan = isinstance(control, ScanParams)
        forks = any(flags[len(control.body.inputs) :]) if is_scan else _may_differ(control.programs[0], flags)[0]
    if forks and any(e.primitive in (draw, debug_callback) for p in control.programs for e in all_equations(p)):
        raise _Diverges
    return None if forks else out


class MemberScope(TracedScope):
    """A context manager around the function of a `vmap`."""

    trace: BatchTrace

    @override
    def _from_parent(self, cell: Cell) -> State:
        value, member = self.parent.read(cell)
        return State(value, self.trace.wrap(broadcast_to(member, (self.trace.size,))))

    @override
    def before_control(self, primitive: Primitive, args: Sequence[Array], params: Params) -> None:
        try:
            _through(primitive, list(map(_is_mapped, args)), params)
        except _Diverges:
            programs = [x for param in params.values() for x in (param if type(param) is tuple else [param])]
            for cell in cells_of(*[x for x in programs if isinstance(x, Program)]):
                if cell not in self.own:
                    shared, private = cell.split(self.read(cell))
                    self.states[cell] = State(private)
                    self.own.add(cell)
                    self._split[cell] = shared

    def _pass_on(self, cell: Cell, value: Array) -> None:
        (inner,), (is_mapped,) = self.trace.split([strip_constant(value)])
        if is_mapped and cell not in self.own:
            raise diverged()
        if not is_mapped or self.trace.size:  # after a loop over the members, the last one's seed would be in force
            self.parent.write(cell, inner[-1] if is_mapped else inner)

    def __enter__(self) -> Self:
        self._split: dict[Cell, Array] = {}
        self._token = member_scope.set(self)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        member_scope.reset(self._token)
        try:
            finals = self._split | self.final_values() if error is None else {}
        finally:
            self.close()
        for cell, value in finals.items():
            self._pass_on(cell, value)
