"""One speculative run of a statement, with the journal that undoes it, and the trace that records it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Any, NamedTuple, Self

import numpy as np
from typing_extensions import override

from fad.array.checked import catching
from fad.backends.passes.algebra import INDEXED
from fad.capture.analysis.observer import observers
from fad.core.arrays import Array
from fad.core.context import current_trace, no_outer_writes_scope
from fad.core.ir import Equation, Var
from fad.core.primitive import Primitive
from fad.core.sites import watcher
from fad.core.state import Cell, State
from fad.core.stateful import StatefulTrace
from fad.core.tracing import Tracer, tick
from fad.transforms.regions.effects import EffectObserver
from fad.transforms.regions.obstacles import Obstacle
from fad.transforms.regions.places import Place
from fad.transforms.regions.stager import Stager
from fad.transforms.regions.variation import Level

MOST_PATHS = 65  # of one statement
_DEEPEST = 10
_SPECTRAL = ("eigh", "svd", "eig")
_FEW_DECOMPOSITIONS = 100

Counts = dict[int, tuple[int, int]]
"""For each staged list, by id, the least and the greatest number of items that are appended."""


class Fork(NamedTuple):
    """Python asked for a traced condition, when the run had recorded `position` equations."""

    position: int
    condition: Var
    answer: bool


class RegionTrace(StatefulTrace):
    """Records the body of a loop, or a statement with branches. The branches inside it share it."""

    is_speculative = True

    def __init__(self, stager: Stager, name: str) -> None:
        super().__init__(name, has_examples=False)
        self.stager, self.outer_scope, self.outer_staging = stager, no_outer_writes_scope.get(), self._outer
        self.counter: tuple[Var, Any, int | None] | None = None
        """For a loop: its counter, the number of iterations, and a bound on that."""
        self._was_catching = catching.get()
        self._loaded: dict[Cell, State] = {}

    @override
    def loaded(self, cell: Cell) -> State:
        """The state that a generator has when the region starts. It is the same on every path."""
        if cell not in self._loaded:
            self._loaded[cell] = super().loaded(cell)
        return self._loaded[cell]

    def _is_short(self) -> bool:
        return math.prod([loop.trips.bound or math.inf for loop in self.stager.loops]) <= _FEW_DECOMPOSITIONS

    def is_in_try(self) -> bool:
        """Whether the user's code would catch an error here. A `try` around a whole loop is left to the fallback."""
        return catching.get() and not (self._was_catching and self.stager.has_fallback and self.counter is not None)

    @override
    def process(self, primitive: Primitive, args: Sequence[Array], params: Mapping[str, Any]) -> Any:
        is_caught = primitive.name in INDEXED and self.is_in_try() and not self.stager.tolerates()
        if is_caught and any(map(self.stager.is_dynamic, args[INDEXED[primitive.name] :])):
            raise Obstacle("a `try` may catch an index that is out of bounds")
        if primitive.name in _SPECTRAL and self.stager.is_compiled and watcher.get() is not None and self._is_short():
            raise Obstacle(f"{primitive.name} is differentiated best at tied values when it is not staged")
        return super().process(primitive, args, params)

    @override
    def concrete(self, tracer: Tracer) -> Any:
        stager, var = self.stager, tracer._tag
        level = stager.variation.of(tracer)
        is_condition = tracer.dtype.kind == "b" and var.type.size == 1
        if is_condition and level >= (Level.DISCRETE if stager.is_exploring else Level.DATA):
            run = next(run for run in reversed(stager.runs) if run.trace is self)
            return np.full(tracer.shape, run.decide(var))[()]
        if level is Level.UNKNOWN:
            raise Obstacle("Python needs the value of an integer or a mask that varies, for a size, a key or the like")
        return super().concrete(tracer)

    def extend(self, equations: Sequence[Equation]) -> None:
        self._equations += equations

    def cut(self, start: int) -> list[Equation]:
        """Remove the equations from number `start` on, and return them."""
        removed = self._equations[start:]
        del self._equations[start:]
        for equation in removed[: max(self._indexed - start, 0)]:
            for var in equation.outputs:
                self._producers.pop(var, None)
        self._indexed = min(self._indexed, start)
        return removed

    def tracer(self, atom: Any) -> Tracer:
        return Tracer(self, None, atom, *atom.type)

    def atom(self, x: Array) -> Any:
        return self.lift(x)._tag

    @override
    def __enter__(self) -> Self:
        self._scope_token = no_outer_writes_scope.set(self)
        return super().__enter__()

    @override
    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        no_outer_writes_scope.reset(self._scope_token)
        self.escape = None  # the runs have dealt with it
        if not self.stager.runs:
            self.stager.forget_objects()
        super().__exit__(kind, error, traceback)
        if isinstance(error, Exception):  # nothing has been changed, so plain Python can still decide
            raise Obstacle.of(error) from error


class Run:
    """A context manager. Unless the run is committed, leaving it undoes all that it did, and removes its equations.

    With a `trace` it also decides that trace's conditions: by the `answers`, and then as true.
    """

    def __init__(self, stager: Stager, trace: RegionTrace | None = None, answers: Sequence[bool] = ()) -> None:
        self.stager, self.trace, self._answers = stager, trace, answers
        self.serial, self._start, self._mark = tick(), trace.size() if trace else 0, stager.aliases.mark()
        self._saved: dict[Any, tuple[Place, Any]] = {}
        self._is_committed = False
        self.states = dict(trace.scope.states) if trace else {}
        """Those of the random generators: at the start of the run, and once it is undone, at its end."""
        self.views: list[Any] = []  # those that hold a value which this run recorded
        self.forks: list[Fork] = []
        self.appends: Counts = {}
        self.text: str | None = None  # the line at which it turned a traced number into text
        self.equations: list[Equation] = []

    def save(self, place: Place, *, always: bool = False) -> None:
        if (always or place.born < self.serial) and place.key not in self._saved:
            self._saved[place.key] = place, place.get()

    def decide(self, condition: Var) -> bool:
        for run in self.stager.runs:
            for fork in run.forks:
                if fork.condition is condition:
                    return fork.answer
        assert self.trace is not None
        if sum(bool(run.forks) for run in self.stager.runs) > _DEEPEST:
            raise Obstacle("its branches lie too deep inside each other, as in a recursion")
        if (n := len(self.forks)) == MOST_PATHS:  # as in a `while`, which would be told to go on for ever
            raise Obstacle("it has too many paths")
        answer = self._answers[n] if n < len(self._answers) else True
        self.forks.append(Fork(self.trace.size() - self._start, condition, answer))
        return answer

    def count(self, appends: Counts) -> None:
        for key, (least, most) in appends.items():
            before = self.appends.get(key, (0, 0))
            self.appends[key] = before[0] + least, before[1] + most

    def changes(self) -> dict[Any, tuple[Place, Any]]:
        """Each place that has changed, with its value now."""
        parts = [part for place, old in self._saved.values() for part in place.changes(old)]
        return {part.key: (part, part.get()) for part in parts}

    def has_refused(self) -> Exception | None:
        """An error of fad's that the user's code has caught."""
        return next((trace.escape for trace, before in self._escapes if trace.escape is not before), None)

    def commit(self) -> None:
        """Keep what this run did, as a part of the run around it."""
        self._is_committed, parent = True, self.stager.runs[-2]
        for key, (place, old) in self._saved.items():
            if place.born < parent.serial:
                parent._saved.setdefault(key, (place, old))
        parent.views += self.views
        parent.text = parent.text or self.text
        parent.count(self.appends)

    def __enter__(self) -> Self:
        stager, trace, self._escapes = self.stager, current_trace.get(), []
        while trace is not None:
            self._escapes.append((trace, trace.escape))
            trace = trace.enclosing()
        if not stager.runs:
            self._token = observers.set((*observers.get(), EffectObserver(stager)))  # type: ignore[arg-type]
        stager.runs.append(self)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        stager = self.stager
        stager.runs.pop()
        is_outermost = len(stager.runs) == stager.is_tolerant
        has_written = is_outermost and stager.end_watch(restores=not self._is_committed)
        if self._is_committed:
            return
        for place, old in reversed(self._saved.values()):
            place.set(old)
        for view in self.views:
            view.seen = -1
        for trace, before in self._escapes:
            trace.escape = before
        self.facts = stager.aliases.cut(self._mark)
        if self.trace is not None:
            self.equations = self.trace.cut(self._start)
            self.states, self.trace.scope.states = self.trace.scope.states, self.states
        if not stager.runs:
            observers.reset(self._token)
        if has_written and error is None:
            raise Obstacle("it writes to an array that fad did not make")
