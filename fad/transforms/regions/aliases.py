"""The identity of arrays across staged statements.

After `y = a if c else b`, one tracer stands for `y`, and whether it *is* `a` depends on the data. That is harmless
until one of them is written to. So `y` is *linked* to its *sources*, `a` and `b`, and a write makes every array that
may be the same one *stale*. Using a stale array is an obstacle, so the result is right or nothing is staged.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import override

from fad.array.views import root_of
from fad.core.context import active_stager
from fad.core.ownership import same_bits
from fad.core.tracing import Trace, Tracer, strip_constant
from fad.transforms.regions.obstacles import Obstacle

_AMBIGUOUS = "an array is written to under one name and read under another, which may or may not be the same array"


class _Stale(Trace):
    @override
    def escaped(self) -> BaseException:
        return super().escaped() if active_stager.get() is None else Obstacle(_AMBIGUOUS)


STALE = _Stale("a loop or a branch")
"""Owns the stale arrays. To `bind` they are tracers that have leaked."""
STALE.serial, STALE.ended = 0, True


def make_stale(root: Tracer) -> None:
    root._owner, root._inner, root._tag = STALE, None, True
    root._version += 1


class Facts(NamedTuple):
    """What is known of arrays' identity. Both lists only grow, except when a run is undone."""

    links: list[tuple[Tracer, list[Any]]]
    frozen: list[Any]
    """Arrays that a list holds a copy of, so that a write to them cannot be followed."""


class Aliases:
    def __init__(self) -> None:
        self.facts = Facts([], [])
        self._unchanged: dict[int, tuple[Any, np.ndarray]] = {}

    def mark(self) -> tuple[int, int]:
        return len(self.facts.links), len(self.facts.frozen)

    def cut(self, mark: tuple[int, int]) -> Facts:
        """Forget what was learnt since `mark`, and return it."""
        later = Facts(self.facts.links[mark[0] :], self.facts.frozen[mark[1] :])
        del self.facts.links[mark[0] :], self.facts.frozen[mark[1] :]
        return later

    def extend(self, facts: Facts) -> None:
        self.facts.links.extend(facts.links)
        self.facts.frozen.extend(facts.frozen)

    def sources(self, x: Any) -> list[Any]:
        """The storages that the array `x` may have: its own first. That of a plain array is the array."""
        root = root_of(x) if type(x) is Tracer else x
        return next(([root, *sources] for linked, sources in self.facts.links if linked is root), [root])

    def link(self, x: Tracer, sources: Iterable[Any]) -> None:
        if distinct := list({id(source): source for source in sources}.values()):
            self.facts.links.append((x, distinct))
            self._must_not_change(distinct)

    def freeze(self, sources: Iterable[Any]) -> None:
        self.facts.frozen.extend(sources := list(sources))
        self._must_not_change(sources)

    def _must_not_change(self, sources: list[Any]) -> None:
        """No hook sees a write to a plain array, so it is compared when the trace ends."""
        for x in sources:
            if type(x) is np.ndarray and x.flags.writeable and id(x) not in self._unchanged:
                self._unchanged[id(x)] = x, x.copy()

    def is_frozen(self, sources: Iterable[Any]) -> bool:
        """Whether a write to one of these could not be followed."""
        frozen = set(map(id, self.facts.frozen))
        return any(type(x) is not Tracer or id(x) in frozen for x in sources)

    def is_involved(self, root: Tracer) -> bool:
        return bool(self.facts.links or self.facts.frozen) and (self.is_frozen([root]) or bool(self._others(root)))

    def _others(self, root: Tracer) -> list[Any]:
        sources = self.sources(root)
        own = set(map(id, sources))
        sharing = [x for x, theirs in self.facts.links if x is not root and not own.isdisjoint(map(id, theirs))]
        return sources[1:] + sharing

    def made_stale_by_writing(self, root: Tracer) -> list[Tracer]:
        """The other arrays that a write to this one may change."""
        if root._owner is STALE:
            raise Obstacle(_AMBIGUOUS)
        if not (self.facts.links or self.facts.frozen):
            return []
        if self.is_frozen(self.sources(root)):
            raise Obstacle("an array is written to that may also be in a list, or may be one that fad did not make")
        return [x for x in self._others(root) if x._owner is not STALE]

    def exporting(self, root: Tracer) -> None:
        """A library gets the memory of a placeholder, and may write to it."""
        if self.is_involved(root) and id(root) not in self._unchanged:
            self._unchanged[id(root)] = root, np.array(strip_constant(root))

    def check(self) -> None:
        for x, before in self._unchanged.values():
            now = x if type(x) is not Tracer or x._owner is STALE else strip_constant(x)
            if type(now) is np.ndarray and not same_bits(now, before):
                raise Obstacle(_AMBIGUOUS)
