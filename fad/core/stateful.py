"""The staging trace for a function of the user's, which may draw random numbers and call back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import Any

from typing_extensions import override

from fad.core.arrays import Array
from fad.core.context import staging_scope
from fad.core.errors import user_line
from fad.core.ir import Equation, Program, Var
from fad.core.notes import current_notes
from fad.core.primitive import Primitive
from fad.core.staging import StagingTrace
from fad.core.state import DIRECT, MEMBER, Cell, State, TracedScope, load, replay, store
from fad.core.tracing import Tracer


class _StagedScope(TracedScope):
    trace: StatefulTrace

    @override
    def _from_parent(self, cell: Cell) -> State:
        return self.trace.loaded(cell)


class StatefulTrace(StagingTrace):
    """Its program loads the cells that the function uses, and stores their final values. See `fad.core.state`."""

    def __init__(self, name: str, *, has_examples: bool, stores_own: bool = False) -> None:
        """If it `has_examples`, the function may branch on what it draws, as it may on its inputs."""
        super().__init__(name)
        self.scope = _StagedScope(self, stores_own=stores_own)
        self._has_examples, self._notes = has_examples, current_notes.get()
        self._loads: list[Equation] = []  # kept apart, since in a loop they have no single value to compute

    def loaded(self, cell: Cell) -> State:
        outputs = Var(cell.type), Var(MEMBER)
        self._loads.append(Equation(load, (), outputs, {"cell": cell}, user_line()))
        if self._has_examples:
            parent, token = self.scope.parent, staging_scope.set(self._outer)
            try:
                self._examples.update(zip(outputs, State(cell.peek()) if parent is DIRECT else parent.read(cell)))
            finally:
                staging_scope.reset(token)
            self._varying.update(outputs)
        return State(*[Tracer(self, None, var, *var.type) for var in outputs])

    @override
    def process(self, primitive: Primitive, args: Sequence[Array], params: Mapping[str, Any]) -> Any:
        result = StagingTrace.process(self, primitive, args, params)
        if self._notes is not None and primitive.name not in self._notes.ALWAYS_FUSED:
            self._notes.staged(self._equations[-1])
        return result

    @override
    def concrete(self, tracer: Tracer) -> Any:
        guards = len(self._guarded)
        value = super().concrete(tracer)
        if self._notes is not None and len(self._guarded) > guards:
            self._notes.guarded(value)
        return value

    @override
    def _through_example(self, var: Var, ask: Callable[[Array], Any]) -> Any:
        with replay():
            return super()._through_example(var, ask)

    @override
    def finish(self, results: Sequence[Array]) -> tuple[Program, list[Tracer]]:
        for cell, value in self.scope.final_values().items():
            self._equations.append(Equation(store, (self._atom(value),), (), {"cell": cell}))
        self._equations[:0] = self._loads
        return super().finish(results)

    @override
    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.scope.close()
        del self.scope  # it refers back to this trace
        super().__exit__(kind, error, traceback)
