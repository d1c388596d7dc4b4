"""What rewritten code holds for a `for` or a `while`. It stages the loop, or else unrolls it."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import override

from fad.array.checked import bounds_of
from fad.array.operands import converted
from fad.core.context import staging_scope
from fad.core.errors import Location, current_location, warn
from fad.core.notes import note
from fad.core.staging import StagingTrace
from fad.core.tracing import WEAK, Tracer, as_tracer, strip_constant
from fad.transforms.regions.blocks import BREAK, NEXT, RETURN, Block, Frame, Names, is_recoverable
from fad.transforms.regions.carry import Carry, Needless, Trips
from fad.transforms.regions.obstacles import Mismatch, Obstacle
from fad.transforms.regions.paths import Steps
from fad.transforms.regions.places import Outcome, Place, Variable
from fad.transforms.regions.ragged import Ragged
from fad.transforms.regions.ranges import extremes
from fad.transforms.regions.sequences import Indexed, indexed, iterator
from fad.transforms.regions.stager import Stager, current_stager
from fad.transforms.regions.variation import Level

_LONG, _LONG_NESTED = 20, 9
"""From this many iterations a loop is staged at once. A shorter one compiles to better code unrolled."""
_HEAVY = 600
"""A short loop is staged too, if its first iteration shows that the rest would record this many equations."""
_SLOW = 10_000  # equations, which take a second or more to trace and compile
_MOST_PEELED = 2  # iterations that run by themselves, so that types can settle
_MOST_FAILURES = 2  # of one loop in one trace, after which it is not tried again
_NO_ITEM: Any = object()


class Facts(NamedTuple):
    """What the source says of a loop. Each set is of the variables that it assigns."""

    names: Names = frozenset()
    live_at_entry: Names = frozenset()
    live_at_head: Names = frozenset()
    live_after: Names = frozenset()
    shared: Names = frozenset()
    has_exit: bool = False


def _recorded() -> int:
    scope = staging_scope.get()
    return scope.size() if isinstance(scope, StagingTrace) else 0


class Loop(Block):
    def __init__(self, frame: Frame | None, facts: Facts, site: Any) -> None:
        """`site` is equal for all the runs of one statement."""
        super().__init__(frame, facts.names)
        self._facts, self._site = facts, site
        self.go: Any = True
        self._done = self._attempts = 0
        self._obstacle: Obstacle | None = None
        self.may_pad: list[Any] | None = None
        """A list that need not be filled if its length varies. It is then left in `padded`."""
        self.padded: tuple[Ragged, bool] | None = None
        """The items of that list, and whether they are Python's numbers."""

    def leave(self) -> None:
        self.exit = BREAK

    def has_returned(self) -> Any:
        return self.exit == RETURN

    def is_exhausted(self) -> Any:
        return self.exit == NEXT

    @override
    def own_places(self, stager: Stager) -> list[Place]:
        return [Outcome(self, "go"), Outcome(self, "exit"), *super().own_places(stager)]

    @override
    def is_live(self, place: Place) -> bool:
        if isinstance(place, Outcome):
            return place.attribute != "value" or self.exit == RETURN
        facts = self._facts
        return place.name in {NEXT: facts.live_at_head, BREAK: facts.live_after}.get(self.exit, facts.shared)

    def reads(self, place: Place) -> bool:
        """Whether an iteration may read the value that one of its own places had before."""
        return isinstance(place, Variable) and place.name in self._facts.live_at_entry

    def leaves(self, place: Place) -> bool:
        """Whether one of its own places may be read after the loop."""
        if isinstance(place, Outcome):
            return place.attribute != "value"
        return place.name in self._facts.live_after

    def can_peel(self) -> bool:
        return self.frame is not None and self._attempts <= _MOST_PEELED

    def sources(self) -> Sequence[Any]:
        """The lists and arrays that it iterates over."""
        return ()

    def read_ahead(self) -> Sequence[Any]:
        """Those of the `sources` whose items Python reads before their iteration."""
        return ()

    def _trips(self, stager: Stager, cost: int) -> Trips | None:
        """The remaining iterations, if they should be staged now. Those so far have recorded `cost` equations."""
        raise NotImplementedError

    def _has_next(self) -> bool:
        raise NotImplementedError

    def _iteration(self, counter: Tracer | None = None) -> Steps[None]:
        raise NotImplementedError

    def _start(self, stager: Stager | None) -> Steps[None]:
        yield from ()

    def _must_be_staged(self, stager: Stager, trips: Trips) -> bool:
        """Whether unrolling would fork in every iteration."""
        raise NotImplementedError

    @override
    def __iter__(self) -> Iterator[None]:
        stager = current_stager()
        stager = None if staging_scope.get() is None else stager
        yield from self._start(stager)
        start, is_tried = _recorded(), stager is not None and self._is_worth_trying(stager)
        while True:
            peels = False
            if is_tried and stager is not None and (trips := self._trips(stager, _recorded() - start)) is not None:
                if (yield from self._staged(stager, trips)):
                    return
                is_tried = peels = self._goes_on_trying(stager, trips)
            if not self._has_next():
                return
            if stager is not None and stager.can_stage() and (peels or stager.runs):
                yield from self.merged(stager, self._iteration, may_open=peels)
            else:
                yield from self._iteration()
            self._done += 1
            if self.exit != NEXT:
                return
            if self._done == _LONG and not self._attempts and self._obstacle is not None and _recorded() > start:
                self._note_unrolled(current_location())
            if stager is not None and not stager.has_warned and _recorded() - start > _SLOW:
                self._warn(stager)

    def _is_worth_trying(self, stager: Stager) -> bool:
        failures, obstacle = (0, None) if stager.runs else stager.failures.get(self._site, (0, None))
        self._obstacle = stager.refusal or obstacle or self._obstacle
        return stager.can_stage() and failures < _MOST_FAILURES

    def _staged(self, stager: Stager, trips: Trips) -> Steps[bool]:
        location, was_exploring = current_location(), stager.is_exploring
        self._attempts += 1
        shortest = _LONG_NESTED if stager.runs else _LONG
        # An exploring stager keeps lengths and masks traced. If that is the obstacle, guards may still serve.
        for is_exploring in dict.fromkeys([was_exploring, was_exploring and bool(stager.loops)]):
            stager.is_exploring, mark = is_exploring, stager.aliases.mark()
            try:
                yield from Carry(stager, self, trips, seeds=not self._done).stage(self._iteration, shortest)
            except Obstacle as obstacle:
                if not is_recoverable(obstacle):
                    raise
                stager.aliases.cut(mark)
                stager.obstacle, self._obstacle = None, obstacle.with_traceback(None)
                if isinstance(obstacle, Mismatch | Needless):
                    break
            else:
                note("loop staged", location)
                return True
            finally:
                stager.is_exploring = was_exploring
        self._note_unrolled(location)
        return False

    def _note_unrolled(self, location: Location) -> None:
        assert self._obstacle is not None
        note(f"loop unrolled, because {self._obstacle.reason}", location)

    def _goes_on_trying(self, stager: Stager, trips: Trips) -> bool:
        """After an obstacle, whether to run one iteration by itself and then try again."""
        obstacle = self._obstacle
        assert obstacle is not None
        if not isinstance(obstacle, Needless) and self._attempts <= (
            _MOST_PEELED if isinstance(obstacle, Mismatch) else 1
        ):
            return True
        if self._must_be_staged(stager, trips):
            raise Obstacle(obstacle.reason, obstacle.line)
        if not stager.runs:
            stager.failures[self._site] = stager.failures.get(self._site, (0, None))[0] + 1, obstacle
        return False

    def _warn(self, stager: Stager) -> None:
        obstacle = self._obstacle
        if obstacle is not None and not isinstance(obstacle, Needless) and not stager.runs:
            stager.has_warned = True
            warn(
                f"this loop is unrolled, so the first call is slow. It cannot be staged, because {obstacle}\n"
                "Change that line or move it out of the loop. To print, use fad.debug.print"
            )


def site_of_caller() -> Any:
    frame = sys._getframe(2)
    return frame.f_code, frame.f_lineno


class For(Loop):
    def __init__(self, items: Any, depth: int, frame: Frame | None, facts: Facts, site: Any) -> None:
        super().__init__(frame, facts, site)
        self._items, self._depth, self._item = items, depth, None
        self._sequence: Indexed | None = None
        self._iterator: Iterator[Any] | None = None

    def take_item(self) -> Any:
        return self._item

    @override
    def sources(self) -> Sequence[Any]:
        return self._sequence.sources if self._sequence else ()

    @override
    def read_ahead(self) -> Sequence[Any]:
        return self._sequence.read_ahead if self._sequence else ()

    @override
    def __iter__(self) -> Iterator[None]:
        try:
            yield from super().__iter__()
        finally:  # a variable that is the only name for its array can be promoted
            self._items = self._item = self._sequence = self._iterator = None

    @override
    def _is_worth_trying(self, stager: Stager) -> bool:
        self._sequence = indexed(stager, self._items)
        if self._sequence is None:
            kind = type(self._items).__name__
            self._obstacle = Obstacle(f"it iterates over an object of type {kind}, whose items have no index")
            stager.obstacle = None
        return super()._is_worth_trying(stager) and self._sequence is not None

    @override
    def _trips(self, stager: Stager, cost: int) -> Trips | None:
        assert self._sequence is not None
        if self._done > 1 and not self._attempts:
            return None
        if (length := self._sequence.length()) is None:
            return Trips(None, 1, None) if self._facts.has_exit else None
        if type(length) is Tracer:
            least, most = extremes(length) or bounds_of(length)
            count = length - self._done if self._done else length
            return Trips(count, max(least - self._done, 0), max(most - self._done, 0) if most < 2**40 else None)
        count = length - self._done
        is_long = count >= (_LONG if not stager.loops else _LONG_NESTED)
        forks = self._facts.has_exit and bool(stager.runs)
        is_due = is_long or (count > 1 and (self._attempts > 0 or cost * count > _HEAVY or (forks and count > 3)))
        return Trips(count, 1 if self._facts.has_exit else count, count) if is_due else None

    @override
    def _must_be_staged(self, stager: Stager, trips: Trips) -> bool:
        is_unknown = type(trips.count) is Tracer and stager.variation.of(trips.count) is Level.UNKNOWN
        return is_unknown and bool(stager.runs) and (trips.bound is None or trips.bound >= _LONG_NESTED)

    @override
    def _has_next(self) -> bool:
        if self._iterator is None:
            self._iterator = iterator(current_stager(), self._items, self._depth)
        self._item = None
        self._item = next(self._iterator, _NO_ITEM)
        return self._item is not _NO_ITEM

    @override
    def _iteration(self, counter: Tracer | None = None) -> Steps[None]:
        if counter is not None:
            assert self._sequence is not None
            self._item = self._sequence.at(counter + self._done if self._done else counter)
        yield from self.trip()
        self.go = self.exit == NEXT


def _truth(x: Any) -> Any:
    """`bool(x)`, which stays traced."""
    if type(x) is not Tracer or x.size != 1 or type(strip_constant(x)) is not Tracer:
        return bool(x)
    go = as_tracer(converted(x.reshape(()) if x.shape else x, np.bool_))
    go._kind = WEAK
    return go


class While(Loop):
    """Each iteration ends with the next test, so a staged loop needs no branch around its body."""

    is_testing = False

    def test(self, condition: Any) -> None:
        self.go = _truth(condition)

    def _testing(self) -> Steps[None]:
        self.is_testing = True
        try:
            yield from self.trip()
        finally:
            self.is_testing = False

    @override
    def _start(self, stager: Stager | None) -> Steps[None]:
        if stager is not None and stager.runs and stager.can_stage():
            yield from self.merged(stager, self._testing, may_open=False)
        else:
            yield from self._testing()

    @override
    def _trips(self, stager: Stager, cost: int) -> Trips | None:
        level = stager.variation.of(self.go)
        if level is Level.CONSTANT and not (self._attempts or cost or (self._facts.has_exit and stager.runs)):
            return None
        if stager.is_dynamic(self.go):
            return Trips(None, 0, None)
        self.go = bool(self.go)
        return Trips(None, 1, None) if self.go else None

    @override
    def _must_be_staged(self, stager: Stager, trips: Trips) -> bool:
        return bool(stager.runs) and (stager.is_dynamic(self.go) or stager.variation.of(self.go) is Level.DATA)

    @override
    def _has_next(self) -> bool:
        return bool(self.go)

    @override
    def _iteration(self, counter: Tracer | None = None) -> Steps[None]:
        yield from self.trip()
        self.go = False
        if self.exit == NEXT:
            yield from self._testing()
