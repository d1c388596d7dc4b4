"""Follows the arrays that a loop's variables hold from one iteration to the next.

The carry holds values, where Python's variables hold arrays. The two agree unless an array is written to under one name
and read under another. So an array that the loop writes to must have only one name between iterations.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fad.core.tracing import ARRAY, Tracer
from fad.transforms.regions.images import Image, Slot
from fad.transforms.regions.obstacles import Mismatch, Obstacle
from fad.transforms.regions.paths import Path
from fad.transforms.regions.stager import Stager

_TWO_NAMES = "an array that it writes to has two names, or is also in a list"


def _ids(image: Image | None) -> set[int]:
    return set(map(id, image.sources)) if image else set()


class Identities:
    """For one loop. Raises an obstacle unless values can stand for its arrays.

    Each of the `slots` has an image for the start of an iteration, and one for the end of each path. `initial` are the
    same slots, with an image for the start of the loop.
    """

    def __init__(
        self, stager: Stager, initial: Sequence[Slot], slots: Sequence[Slot], paths: Sequence[Path], started: int
    ) -> None:
        self._stager = stager
        arrays = [k for k, slot in enumerate(slots) if slot.form.kind is ARRAY and any(map(_ids, slot.images))]
        self._first = {k: initial[k].images[0] for k in arrays}
        self._ends = {k: slots[k].images[1:] for k in arrays}
        inputs = {id(x.value): k for k in arrays if (x := slots[k].images[0]) is not None and not x.is_fixed}
        self._inputs = {k: slots[k].images[0].value for k in inputs.values()}  # type: ignore[union-attr]
        sources = {k: {id(s): s for image in self._ends[k] if image for s in image.sources} for k in arrays}
        self._from = {k: {inputs[key] for key in found if key in inputs} for k, found in sources.items()}
        self._outer = {
            k: [s for s in found.values() if type(s) is not Tracer or s._born < started] for k, found in sources.items()
        }
        self._new = {k: found.keys() - inputs.keys() - set(map(id, self._outer[k])) for k, found in sources.items()}
        written = {key for path in paths for key in path.changes}
        frozen = {id(x) for path in paths for x in path.facts.frozen}
        self.written = self._reaching({k for key, k in inputs.items() if key in written})
        """The slots whose array is written to, in this iteration or a later one."""
        self._frozen = self._reaching({k for key, k in inputs.items() if key in frozen})
        self._frozen |= {k for k in arrays if not frozen.isdisjoint(sources[k])}
        self._frozen_outer = [
            x for path in paths for x in path.facts.frozen if type(x) is not Tracer or x._born < started
        ]
        pinned = written - inputs.keys()
        if not pinned.isdisjoint(frozen) or any(id(s) in pinned for k in arrays for s in self._outer[k]):
            raise Obstacle(_TWO_NAMES)
        for k in self.written:
            if self._outer[k] or not frozen.isdisjoint(sources[k]):
                raise Obstacle(_TWO_NAMES)
            if any(_ids(a) & _ids(b) for j in arrays if j != k for a, b in zip(self._ends[k], self._ends[j])):
                raise Obstacle(_TWO_NAMES)
            first = self._first[k]
            if first is None or stager.aliases.is_frozen(first.sources):
                raise Mismatch("it writes to an array that fad did not make")
            if any(_ids(first) & _ids(self._first[j]) for j in arrays if j != k):
                raise Mismatch(_TWO_NAMES)
        self._pinned = pinned

    def _reaching(self, slots: set[int]) -> set[int]:
        """The `slots`, and those whose array comes to be in one of them."""
        while more := {k for j in slots for k in self._from[j]} - slots:
            slots = slots | more
        return slots

    def check_start(self, stale: set[int]) -> None:
        if any(_ids(first) & (self._pinned - stale) for first in self._first.values()):
            raise Mismatch(_TWO_NAMES)

    def overwritten(self) -> list[Tracer]:
        """The storages from before the loop that it writes to through its variables, and that so become stale."""
        return [self._first[k].sources[0] for k in self.written]  # type: ignore[union-attr]

    def _only_source(self, k: int) -> int | None:
        """The slot whose very array is in slot `k` after every path."""
        (j,) = self._from[k] if len(self._from[k]) == 1 else [None]
        is_moved = j is not None and all(image and image.value is self._inputs[j] for image in self._ends[k])
        return j if is_moved else None

    def swapped(self, count: int | None) -> dict[int, Tracer]:
        """For the slots that only trade arrays, which of those from before the loop each holds after `count` trades."""
        found = {}
        for k in self.written if count is not None else ():
            cycle = [k]
            while (j := self._only_source(cycle[-1])) is not None and j not in cycle:
                cycle.append(j)
            firsts: list[Any] = [self._first[j] for j in cycle]
            if j == k and all(first.value is first.sources[0] for first in firsts):
                found[k] = firsts[count % len(cycle)].value  # type: ignore[operator]
        return found

    def record(self, values: Sequence[Any], least: int) -> None:
        """Link the results of the loop, which ran at least `least` times, to the arrays that they may be."""
        aliases, objects = self._stager.aliases, dict[int, Any]()
        held: dict[int, set[Any]] = {}
        for k, first in self._first.items():
            objects |= {id(s): s for s in [*(first.sources if first else ()), *self._outer[k]]}
            held[k] = set(_ids(first))
        reach: dict[int, set[Any]] = {k: set() for k in held}
        span = len(held) + 1
        for steps in range(min(least, span) + span):
            for k in reach if steps >= min(least, span) else ():
                reach[k] |= held[k]
            # An array that the loop makes is known by its source and its age.
            aged = {k: {x if type(x) is int else (x[0], x[1] + 1) for x in found} for k, found in held.items()}
            held = {
                k: {*map(id, self._outer[k]), *[(x, 0) for x in self._new[k]]}.union(*[aged[j] for j in self._from[k]])
                for k in held
            }
        for k in reach.keys() - self.written:
            if type(values[k]) is Tracer:
                others = [values[j] for j in reach if j != k and type(values[j]) is Tracer and reach[j] & reach[k]]
                aliases.link(values[k], [objects[x] for x in reach[k] if type(x) is int] + others)
        for k in self._frozen:
            first = self._first[k]
            aliases.freeze([*(first.sources if first and k in self._inputs else ()), *self._outer[k]])
        aliases.freeze(
            [values[k] for k in self._frozen - self.written if self._was_frozen(k) and type(values[k]) is Tracer]
        )
        aliases.freeze(self._frozen_outer)

    def _was_frozen(self, k: int) -> bool:
        return bool(self._new[k] or self._from[k])
