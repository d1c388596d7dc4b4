"""Stages a loop: finds the places that it changes and their types, by running its body until they no longer grow."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fad.array.integers import weak_int
from fad.array.views import root_of
from fad.core.ir import Program, Var
from fad.core.tracing import ARRAY, Tracer, tick
from fad.core.values import MAX_INT
from fad.transforms.regions.blocks import assign, make_stale
from fad.transforms.regions.identities import Identities
from fad.transforms.regions.images import Camera, Image, Template
from fad.transforms.regions.lists import Buffer, Widen
from fad.transforms.regions.merging import finished, merge
from fad.transforms.regions.obstacles import Mismatch, Obstacle
from fad.transforms.regions.paths import Path, Steps, appended, explore, image_of
from fad.transforms.regions.places import Contents, Outcome, Place, Storage, Variable
from fad.transforms.regions.programs import COUNTER, LoopProgram
from fad.transforms.regions.runs import Counts, RegionTrace, Run
from fad.transforms.regions.stager import Stager

_MOST_ATTEMPTS = 10
_FIRST_FEW = 100
_FEWEST_STEPS, _MOST_STEPS, _MOST_BYTES = 256, 1 << 16, 1 << 25  # for a `while` that appends to lists


class Needless(Obstacle):
    """The loop is better off unrolled: it is short, or computes nothing traced."""


class Overflow(Obstacle):
    """A loop that has been applied needs more room for a list. Only a new trace can undo it."""

    loop = None


class Trips(NamedTuple):
    """How often a loop runs: up to `count` times, which may be traced or `None`, and from `least` to `bound` times."""

    count: Any
    least: int
    bound: int | None


class _Attempt(NamedTuple):
    """A recording of the body that is final. Each slot has an image for the start of the body, and of the loop."""

    program: LoopProgram
    places: list[Place]
    templates: list[Template]
    identities: Identities
    appends: Counts
    opened: list[list[Any]]
    """For each place, the mutable containers that it held before the loop, if the loop replaces them."""


def _changes_type(start: Image | None, ends: Sequence[Image]) -> bool:
    """Whether the first iteration has a number of another dtype than the floats that all the later ones have."""
    if start is None or start.form is None or not ends:
        return False
    forms, dtype = [x.form for x in ends], start.form.type.dtype
    return all(x and x.type.dtype.kind in "fc" and x.type.dtype != dtype and not x.may_be_int for x in forms)


def _varies(buffer: Buffer, appends: Counts) -> bool:
    least, most = appends.get(id(buffer.items), (0, 0))
    return least != most


class Carry:
    """The carry of a `Loop`. With `seeds`, the numbers that it assigns are traced from the first run on."""

    def __init__(self, stager: Stager, loop: Any, trips: Trips, *, seeds: bool) -> None:
        self.stager, self._loop, self.trips = stager, loop, trips
        self._own: list[Place] = loop.own_places(stager)
        self._found: dict[Any, Place] = {}
        self._samples: dict[Any, list[Image]] = {}
        self._stale: dict[Any, Storage] = {}
        self._lists: dict[int, tuple[list[Any], list[Image], int]] = {}  # each with its samples and its room
        self._buffers: list[Buffer] = []
        self._most_steps = trips.bound
        self.started = tick()
        for place in filter(loop.reads, self._own) if seeds else ():
            image = image_of(Camera(stager, self.started), place)
            if image.form is not None and image.form.kind is not ARRAY:
                self._samples[place.key] = [dataclasses.replace(image, is_fixed=False)]

    def stage(self, iteration: Callable[[Tracer], Steps[None]], shortest: int) -> Steps[None]:
        """Apply the loop, and set its places to its results. If this raises an obstacle, nothing has changed."""
        stager = self.stager
        stager.loops.append(self)
        try:
            for _ in range(_MOST_ATTEMPTS):
                try:
                    attempt = yield from self._attempt(iteration)
                except Widen as widen:
                    if widen.loop is not self:
                        raise
                    stager.obstacle, attempt = None, None
                    _, samples, room = self._lists.get(id(widen.items), (None, [], 0))
                    room = room or widen.room
                    self._lists[id(widen.items)] = widen.items, [*samples, widen.sample], room
                finally:
                    for key in self._lists:
                        stager.buffers.pop(key, None)
                if attempt is not None and self._applied(attempt, shortest):
                    return
        finally:
            stager.loops.pop()
        raise Obstacle("what it changes does not settle")

    def _initial(self, place: Place, own: set[Any]) -> Image | None:
        is_overwritten = self.trips.least and isinstance(place, Variable)
        if place.key in own and not self._loop.reads(place) and (is_overwritten or not self._loop.leaves(place)):
            return None
        image = image_of(Camera(self.stager, tick()), place)
        image.is_fixed = image.is_fixed and not any(place is buffer.length for buffer in self._buffers)
        return image

    def _attempt(self, iteration: Callable[[Tracer], Steps[None]]) -> Steps[_Attempt | None]:
        """Record the body once. `None` means that it must be recorded again, with what has been learnt."""
        stager, trips, own = self.stager, self.trips, {place.key for place in self._own}
        self._buffers = [Buffer(stager, self, *wanted) for wanted in self._lists.values()]
        stager.buffers |= {id(buffer.items): buffer for buffer in self._buffers}
        self._found = {key: place for key, place in self._found.items() if key not in self._stale}
        private = [place for buffer in self._buffers for place in buffer.places()]
        places = [*self._own, *self._found.values(), *private]
        is_read = [place.key not in own or self._loop.reads(place) for place in places]
        initial = [self._initial(place, own) for place in places]
        given = [
            Template(stager, [first, *self._samples.get(place.key, ())] if read else [None], place.name, 0)
            for place, first, read in zip(places, initial, is_read, strict=True)
        ]
        with RegionTrace(stager, "a loop") as trace:
            self.started = trace.serial
            with Run(stager) as setup:
                for place in self._own:
                    setup.save(place, always=True)
                counter = weak_int(trace.new_input(COUNTER), (0, (trips.bound or MAX_INT) - 1))
                trace.counter = counter._tag, trips.count, trips.bound
                inputs = [[trace.new_input(slot.form.type) for slot in template.slots] for template in given]
                values = [s.standing_for(x) for t, xs in zip(given, inputs) for s, x in zip(t.slots, xs, strict=True)]
                assign(stager, places, given, values)
                make_stale(stager, self._stale.values())
                camera = Camera(stager, self.started)
                starts = [image_of(camera, p) if read else x for p, read, x in zip(places, is_read, initial)]
                every = yield from explore(trace, self._own, lambda: iteration(counter))
                assert every is not None
                paths = [path for path in every if path.error is None]
                has_grown = self._discover(paths, places)
                for path in paths:
                    path.photograph(trace, places, self._loop.liveness(self._own), self.started)
                    if any(stager.born(x) < path.serial for x in path.containers):
                        raise Obstacle("it passes a container from one variable to another")
                templates = []
                for k, place in enumerate(places):
                    ends = [path.images[k] for path in paths]
                    templates.append(self._widened(place, starts[k], ends, has_sample=place not in private))
                    before = Template(stager, [starts[k]], place.name).signature()
                    has_grown |= is_read[k] and templates[k].signature() != before
                if has_grown:
                    return None
                slots = [slot for template in templates for slot in template.slots]
                for case, path in enumerate(paths, 1):
                    path.convert(trace, slots, case)
                body, captured = finished(trace, merge(trace, every))
        firsts = [slot for read, a, b in zip(is_read, given, templates) for slot in (a if read else b).slots]
        identities = Identities(stager, firsts, slots, paths, self.started)
        if new := [root for root in identities.overwritten() if id(root) not in self._stale]:
            self._stale |= {id(root): Storage(root) for root in new}
            return None
        identities.check_start(set(self._stale))
        carry = [
            var
            for read, template, xs in zip(is_read, templates, inputs, strict=True)
            for var in ([x._tag for x in xs] if read else [Var(slot.form.type) for slot in template.slots])
        ]
        body = Program([*body.inputs[: len(captured)], *carry, counter._tag], body.equations, body.outputs)
        go = self._go(places, templates)
        program = LoopProgram(body, captured, [slot.value(0) for slot in firsts], go)
        opened = [first.opened + last.opened for first, last in zip(given, templates, strict=True)]
        changed = {place.whole().key for place in self._found.values()} | self._lists.keys()
        if any(id(x) in changed for containers in opened for x in containers):
            raise Mismatch("it both replaces and changes a container")
        changed |= self._stale.keys()
        if any(id(root_of(x) if type(x) is Tracer else x) in changed for x in self._loop.read_ahead()):
            raise Obstacle("it changes a sequence whose items `product` or `pairwise` has already taken")
        return _Attempt(program, places, templates, identities, appended(paths), opened)

    def _discover(self, paths: Sequence[Path], places: list[Place]) -> bool:
        """Note the places that the paths change. Gives whether any is new."""
        known, before = {place.key for place in places}, (len(self._found), len(self._stale))
        for path in paths:
            self._stale |= {key: place for key, place in path.stale().items() if place.born < self.started}
            for key, (place, _) in path.changes.items():
                if key in known or key in self._stale or (isinstance(place, Storage) and place.born >= self.started):
                    continue
                if isinstance(place, Contents):
                    raise Mismatch(f"it changes the number of items in {place.name}")
                if place.born >= self.started:
                    raise Obstacle(f"it both replaces and changes {place.whole().name}")
                self._found[key] = place
        for place in self._found.values():
            if place.key not in known and not isinstance(place, Storage):
                image = image_of(Camera(self.stager, self.started), place)
                is_number = image.form is not None and image.form.kind is not ARRAY
                self._samples[place.key] = [dataclasses.replace(image, is_fixed=False)] * is_number
        return before != (len(self._found), len(self._stale))

    def _widened(self, place: Place, start: Image | None, ends: list[Image | None], *, has_sample: bool) -> Template:
        if has_sample:
            self._samples.setdefault(place.key, []).extend(filter(None, ends))
        if self.trips.least and self._loop.can_peel() and _changes_type(start, list(filter(None, ends))):
            raise Mismatch(f"{place.name} changes its type")  # so the first iteration is run by itself
        is_read = isinstance(start, Image) and not start.is_fixed
        return Template(self.stager, [start, *ends], place.name, None if is_read else 0)

    def _go(self, places: Sequence[Place], templates: Sequence[Template]) -> int | None:
        """The position in the carry of the flag that says whether the loop goes on. `None` if it always does."""
        k = next(k for k, place in enumerate(places) if isinstance(place, Outcome) and place.attribute == "go")
        if templates[k].slot is not None:
            return sum(len(template.slots) for template in templates[:k])
        if self.trips.count is None or templates[k].filled(iter(())) is not True:
            raise Needless("its condition never changes")
        return None

    def _applied(self, attempt: _Attempt, shortest: int) -> bool:
        """Apply the loop. False if it must be recorded again, with more room for a list."""
        program, (count, least, bound) = attempt.program, self.trips
        slots = [(place, slot) for place, template in zip(attempt.places, attempt.templates) for slot in template.slots]
        cramped = self._cramped(attempt.appends)
        part, kept = program.constant_part([k for k, (place, _) in enumerate(slots) if place.key in cramped])
        if (
            type(count) is not Tracer
            and len(part.body.equations) == len(program.body.equations)
            and len(kept) == len(slots)
        ):
            raise Needless("it computes nothing traced")
        wanted = [k for k in kept if self._is_wanted(slots[k][0])]
        known: dict[int, Any] = {}
        if part.multiplies_ints() and program.go is None and least:
            part.computed(min(least, _FIRST_FEW))  # an int that outgrows int64 is an obstacle
        if (
            type(count) is not Tracer
            and (program.go is None or part.go is not None)
            and (wanted or part.go is not None)
        ) and (computed := part.computed(count)) is not None:
            known, count, program = (
                dict(zip(kept, computed[0], strict=True)),
                computed[1],
                program._replace(go=None),
            )
            bound = self._most_steps = count
            if count < shortest and part.go is not None:
                raise Needless("it is short")
        is_exact = program.go is None and type(count) is not Tracer
        least = count if is_exact else least
        if is_capped := bool(attempt.appends) and bound is None:
            count = bound = self._cap(attempt)
        appends = {key: (low * least, high * (bound or 0)) for key, (low, high) in attempt.appends.items()}
        if not appends.keys().isdisjoint(map(id, self._loop.sources())):
            raise Obstacle("it appends to the list that it iterates over")
        if short := [x for x in self._buffers if x.room < appends.get(id(x.items), (0, 0))[1]]:
            self._lists |= {id(x.items): (*self._lists[id(x.items)][:2], appends[id(x.items)][1]) for x in short}
            return False
        if self.stager.runs and any(_varies(x, appends) and not self._pads(x, appends) for x in self._buffers):
            raise Obstacle("the length of a list varies")
        results = program.apply(count, bound)
        if is_capped and results[program.go]:  # type: ignore[index]
            raise Overflow(f"it appends to a list in more than {bound} iterations")
        finals = [slot.after(0) if least else slot for _, slot in slots]
        values = [slot.standing_for(known.get(k, x)) for k, (slot, x) in enumerate(zip(finals, results, strict=True))]
        self._set(attempt, values, appends, Trips(count if is_exact else None, least, bound))
        return True

    def _cramped(self, appends: Counts) -> set[Any]:
        """The keys of the arrays of those buffers that may yet turn out to be too short."""
        steps = self._most_steps
        return {
            place.key
            for buffer in self._buffers
            if (most := appends.get(id(buffer.items), (0, 0))[1]) and (steps is None or buffer.room < most * steps)
            for place in buffer.places()
            if place is not buffer.length
        }

    def _cap(self, attempt: _Attempt) -> int:
        """A bound for a `while` that appends to lists, since they need room. A guard sees that it ends within that."""
        size = sum(attempt.appends.get(id(x.items), (0, 0))[1] * x.item_bytes for x in self._buffers)
        cap = min(_MOST_STEPS, _MOST_BYTES // max(size, 1))
        if self.stager.runs or self.trips.count is not None or not self.stager.is_compiled or cap < _FEWEST_STEPS:
            raise Obstacle("it appends to a list, and nothing bounds its number of iterations")
        return cap

    def _pads(self, buffer: Buffer, appends: Counts) -> bool:
        """Whether a list is left as a padded array."""
        return buffer.items is self._loop.may_pad and _varies(buffer, appends) and buffer.can_pad()

    def _is_wanted(self, place: Place) -> bool:
        is_own = any(place is own for own in self._own)
        return self._loop.leaves(place) if is_own else not any(place is buffer.length for buffer in self._buffers)

    def _set(self, attempt: _Attempt, values: list[Any], appends: Counts, trips: Trips) -> None:
        stager = self.stager
        n = len(attempt.places) - sum(len(buffer.places()) for buffer in self._buffers)
        n_values = sum(len(template.slots) for template in attempt.templates[:n])
        supply = iter(values[n_values:])
        for place, template in zip(attempt.places[n:], attempt.templates[n:], strict=True):
            place.set(template.filled(supply))
        rows, filled = [], [x for x in self._buffers if not self._pads(x, appends)]
        for buffer in self._buffers:
            if buffer not in filled:
                self._loop.padded = buffer.padded()
                del appends[id(buffer.items)]
                continue
            low, high = appends.pop(id(buffer.items), (0, 0))
            rows.append(buffer.rows(len(buffer.items) + low if low == high else int(buffer.length.get())))
        # Nothing below can fail.
        swapped = attempt.identities.swapped(trips.count)
        make_stale(
            stager, [place for place in self._stale.values() if all(place.root is not x for x in swapped.values())]
        )
        for k, array in swapped.items():
            stager.writing(array)
            Storage(array).set(values[k])
            values[k] = array
        attempt.identities.record(values, trips.least)
        assign(stager, attempt.places[:n], attempt.templates[:n], values)
        for place, template, before in zip(attempt.places, attempt.templates, attempt.opened, strict=True):
            if before and not trips.least and self._is_wanted(place):
                stager.keep([*before, *template.containers_in(place.get())])
        for place in self._own:
            if isinstance(place, Variable) and not self._loop.leaves(place):
                stager.set(place, Template(stager, [None], place.name).filled(supply))
        for buffer, new in zip(filled, rows, strict=True):
            buffer.finish(new)
        if stager.runs:
            stager.runs[-1].count(appends)
        stager.has_staged = True
