"""Gives each of a plan's buffers a place in a GPU buffer. Temporaries with disjoint lifetimes share one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from fad.backends.loops.memory import lifetimes_of
from fad.backends.loops.plan import Buffer, Step
from fad.backends.wgpu.arrays import width

STATUS_WORDS = 3  # at the start of the pool: the number of the first failed check, and its bad value (int64)
_POOLED_WORDS = 256


@dataclass(eq=False)
class Storage:
    """A GPU buffer of this size, before it is allocated."""

    words: int


class _Place(NamedTuple):
    storage: Storage
    start: int


def words_in(buffer: Buffer) -> int:
    return buffer.size * width(buffer.dtype)


class Layout:
    """Small temporaries and constants lie in one `pool`, so that a kernel binds them all at once."""

    def __init__(self, outside: Collection[Buffer]) -> None:
        self.pool = Storage(STATUS_WORDS)
        self.places = {buffer: _Place(Storage(words_in(buffer)), 0) for buffer in outside}
        self._outside = set(outside)

    def is_pooled(self, buffer: Buffer) -> bool:
        return words_in(buffer) <= _POOLED_WORDS and buffer not in self._outside

    def place(self, steps: list[Step]) -> None:
        events = []
        for buffer, (first, last) in lifetimes_of(steps)[0].items():
            if buffer.data is not None:
                self.places[buffer] = self._new(buffer)
            elif buffer not in self._outside:
                events += [(first, False, buffer), (last, True, buffer)]
        free: defaultdict[int, list[_Place]] = defaultdict(list)
        for _, dies, buffer in sorted(events, key=lambda event: event[:2]):
            alike = free[words_in(buffer)]
            if dies:
                alike.append(self.places[buffer])
            else:
                self.places[buffer] = alike.pop() if alike else self._new(buffer)

    def _new(self, buffer: Buffer) -> _Place:
        if not self.is_pooled(buffer):
            return _Place(Storage(words_in(buffer)), 0)
        self.pool.words += words_in(buffer)
        return _Place(self.pool, self.pool.words - words_in(buffer))
