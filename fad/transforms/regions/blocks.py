"""What rewritten code holds for a statement with branches, and for a function that returns in several places."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType, TracebackType
from typing import Any

from fad.core.context import current_trace
from fad.core.errors import current_location
from fad.core.interpreter import evaluate
from fad.core.notes import note
from fad.core.tracing import ARRAY, now
from fad.transforms.regions.images import Slot, Template
from fad.transforms.regions.merging import finished, merge
from fad.transforms.regions.obstacles import Mismatch, Obstacle
from fad.transforms.regions.paths import Path, Steps, appended, explore
from fad.transforms.regions.places import Outcome, Place, Storage, Variable
from fad.transforms.regions.runs import RegionTrace
from fad.transforms.regions.stager import Stager, current_stager, speculating

Names = frozenset[str]

NEXT, BREAK, RETURN = range(3)
"""How a block's statement ended."""


class Frame:
    """The variables of one call that its blocks assign. `reader` is a function that closes over them."""

    def __init__(self, reader: FunctionType, nonlocals: Names, has_globals: bool) -> None:
        self._reader, self._nonlocals, self._has_globals, self._born = reader, nonlocals, has_globals, now()
        if (stager := speculating()) is not None:
            for name, cell in self._cells():
                if name not in nonlocals:
                    stager.created(cell)
            for place in self.variables(stager, nonlocals):
                stager.save(place)
            self.save_globals(stager)

    def _cells(self) -> Iterable[tuple[str, Any]]:
        return zip(self._reader.__code__.co_freevars, self._reader.__closure__ or (), strict=True)

    def variables(self, stager: Stager, names: Names) -> list[Variable]:
        return [
            Variable(cell, name, stager.born(cell) if name in self._nonlocals else self._born)
            for name, cell in self._cells()
            if name in names
        ]

    def save_globals(self, stager: Stager) -> None:
        if self._has_globals:
            stager.changing(self._reader.__globals__)

    def shares(self, name: str) -> bool:
        return name in self._nonlocals


def assign(stager: Stager, places: Sequence[Place], templates: Sequence[Template], values: Iterable[Any]) -> None:
    """Set each place to its template, with the next of `values` in each slot."""
    supply = iter(values)
    for place, template in zip(places, templates, strict=True):
        stager.set(place, template.filled(supply))


def make_stale(stager: Stager, arrays: Iterable[Storage]) -> None:
    for place in arrays:
        if not place.is_stale():
            stager.writing(place.root)
            place.make_stale()


class Block:
    """Rewritten code runs its statement, inside `with block`, once for each item of the block."""

    def __init__(self, frame: Frame | None, names: Names, live: Names = frozenset()) -> None:
        """The statement assigns the variables `names`, of which those in `live` may be read after it."""
        self.frame, self.names, self._live = frame, names, live
        self.exit: Any = NEXT
        self.value: Any = None
        self._error: BaseException | None = None
        self._takes_errors = False

    def __iter__(self) -> Iterator[None]:
        stager = current_stager()
        if stager is None or not (stager.runs or stager.is_exploring) or not stager.can_stage():
            return iter([None])
        return self.merged(stager, self.trip, may_open=True)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> bool:
        """In a speculative run, an error goes to the generator that has the run open."""
        self._error = error if self._takes_errors else None
        return self._takes_errors

    def leave_with(self, value: Any) -> None:
        self.exit, self.value = RETURN, value

    def result(self) -> Any:
        value, self.value = self.value, None
        return value

    def trip(self) -> Steps[None]:
        """Have the statement run once."""
        stager = speculating()
        self._takes_errors, self.exit, self.value = stager is not None, NEXT, None
        if stager is not None and self.frame is not None:
            self.frame.save_globals(stager)
        yield
        if (error := self._error) is not None:
            self._error = None
            raise error

    def own_places(self, stager: Stager) -> list[Place]:
        """The places that the statement sets with no hook."""
        return [Outcome(self, "value"), *(self.frame.variables(stager, self.names) if self.frame else ())]

    def is_live(self, place: Place) -> bool:
        """Whether one of its own places may be read, given how the statement has ended."""
        if not isinstance(place, Variable):
            return True
        return place.name in self._live or (self.frame is not None and self.frame.shares(place.name))

    def liveness(self, own: Sequence[Place]) -> Callable[[Place], bool]:
        keys = {place.key for place in own}
        return lambda place: place.key not in keys or self.is_live(place)

    def merged(self, stager: Stager, body: Callable[[], Steps[None]], *, may_open: bool) -> Steps[None]:
        """Run `body`, with its paths joined at its end if they can be. Otherwise the region around it forks.

        Where there is no such region, it `may_open` one. If that fails, its branches are guarded.
        """
        trace = current_trace.get()
        try:
            if isinstance(trace, RegionTrace):
                with _dealt_with(stager, Obstacle if stager.tolerates() else Mismatch):
                    return (yield from self._merged_within(trace, body))
            elif may_open:
                return (yield from self.merged_apart(stager, body))
        except Obstacle as obstacle:
            if isinstance(trace, RegionTrace) or not is_recoverable(obstacle):
                raise
            stager.obstacle = None
            note(f"branches guarded, because {obstacle.reason}", current_location())
        return (yield from body())

    def _merged_within(self, trace: RegionTrace, body: Callable[[], Steps[None]]) -> Steps[None]:
        own = self.own_places(trace.stager)
        if (paths := (yield from explore(trace, own, body, may_commit=True))) is not None:
            join = _Join(trace, paths, self.liveness(own))
            join.apply(merge(trace, paths))

    def merged_apart(self, stager: Stager, body: Callable[[], Steps[None]]) -> Steps[None]:
        """Run `body` in a region of its own, whose program is then applied. Raises any obstacle."""
        own = self.own_places(stager)
        with RegionTrace(stager, "a branch") as trace:
            paths = yield from explore(trace, own, body)
            assert paths is not None
            join = _Join(trace, paths, self.liveness(own))
            program, captured = finished(trace, merge(trace, paths))
        join.apply(evaluate(program, captured))
        stager.has_staged = True


def is_recoverable(obstacle: Obstacle) -> bool:
    """Whether the block that meets this obstacle should deal with it. Otherwise it is meant for one further out."""
    return not hasattr(obstacle, "loop")


@contextlib.contextmanager
def _dealt_with(stager: Stager, kind: type[Obstacle]) -> Iterator[None]:
    try:
        yield
    except kind:
        stager.obstacle = None


class _Join:
    """The state after a statement, from that of its paths."""

    def __init__(self, trace: RegionTrace, paths: list[Path], is_live: Callable[[Place], bool]) -> None:
        self._stager = trace.stager
        self._paths = paths = [path for path in paths if path.error is None]
        self._stale = {key: place for path in paths for key, place in path.stale().items()}
        changed = {key: place for path in paths for key, (place, _) in path.changes.items() if key not in self._stale}
        self._places = [
            place for place in changed.values() if place.whole() is place or place.whole().key not in changed
        ]
        for path in paths:
            path.photograph(trace, self._places, is_live, path.serial)
        self._templates = [self._template(k, place) for k, place in enumerate(self._places)]
        self._slots: list[Slot] = [slot for template in self._templates for slot in template.slots]
        for case, path in enumerate(paths):
            path.convert(trace, self._slots, case)

    def _template(self, k: int, place: Place) -> Template:
        stager = self._stager
        try:
            return Template(stager, [path.images[k] for path in self._paths], place.name)
        except Mismatch:
            if not stager.is_tolerant or stager.runs or isinstance(place, Variable | Outcome):
                raise
        stager.obstacle = None
        return Template(stager, [None], place.name)

    def apply(self, outputs: Sequence[Any]) -> None:
        stager, slots = self._stager, self._slots
        values = [slot.standing_for(x, is_bounded=True) for slot, x in zip(slots, outputs, strict=True)]
        kept = [(p, t) for p, t in zip(self._places, self._templates) if not t.is_empty or _is_private(p)]
        assign(stager, [place for place, _ in kept], [template for _, template in kept], values)
        for place in self._stale.values():
            stager.save(place)
            place.make_stale()
        for slot, x in zip(slots, values, strict=True):
            if slot.form.kind is ARRAY:
                stager.aliases.link(x, [source for image in slot.images if image for source in image.sources])
        for path in self._paths:
            stager.aliases.freeze(path.facts.frozen)
        if stager.runs:
            stager.runs[-1].count(appended(self._paths))


def _is_private(place: Place) -> bool:
    return isinstance(place, Variable | Outcome)
