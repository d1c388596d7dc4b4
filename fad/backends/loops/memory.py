"""Places the temporaries in one arena. Two share memory when no step lies in both of their lifetimes."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Collection

from fad.backends.loops.plan import Buffer, Step, While, blocks_of, buffers_of

ALIGNMENT = 64
_SMALL_ALIGNMENT = 16
_PAGE, _SKEW = 4096, 5 * ALIGNMENT


def place(steps: list[Step], outside: Collection[Buffer]) -> int:
    """Give an offset to every buffer that is neither `outside` nor constant, and return the arena's size in bytes."""
    events: defaultdict[int, tuple[list[Buffer], list[Buffer]]] = defaultdict(lambda: ([], []))
    for buffer, (first, last) in _lifetimes(steps).items():
        if buffer.data is None and buffer not in outside:
            events[first][0].append(buffer)
            events[last][1].append(buffer)
    arena = _Arena()
    for time in sorted(events):
        born, dying = events[time]
        for buffer in sorted(born, key=lambda buffer: -buffer.nbytes):
            arena.allocate(buffer)
        for buffer in dying:
            arena.release(buffer)
    return arena.size


def _lifetimes(steps: list[Step]) -> dict[Buffer, list[int]]:
    lifetimes: dict[Buffer, list[int]] = {}
    clock = itertools.count()

    def visit(block: list[Step]) -> set[Buffer]:
        touched = set()
        for step in block:
            start = next(clock)
            own = set(buffers_of(step))
            for buffer in buffers_of(step):
                lifetimes.setdefault(buffer, [start, start])[1] = start
            for inner in blocks_of(step):
                own |= visit(inner)
            if isinstance(step, While):
                # What exists before a loop, and what it hands on, must last through every turn.
                end = next(clock)
                for buffer in own.intersection(step.carried):
                    lifetimes[buffer][0] = min(lifetimes[buffer][0], start)
                for buffer in own:
                    if lifetimes[buffer][0] <= start:
                        lifetimes[buffer][1] = end
            touched |= own
        return touched

    visit(steps)
    return lifetimes


class _Arena:
    """First fit over sorted gaps. Small buffers are recycled by size instead, which keeps the gaps few."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []
        self._small: defaultdict[int, list[int]] = defaultdict(list)

    def allocate(self, buffer: Buffer) -> None:
        length = _padded(buffer)
        if length >= ALIGNMENT:
            buffer.offset = self._take(length)
            return
        if not self._small[length]:
            start = self._take(ALIGNMENT)
            self._small[length] += range(start, start + ALIGNMENT, length)
        buffer.offset = self._small[length].pop()

    def _take(self, length: int) -> int:
        for number, (start, stop) in enumerate(self._gaps):
            if stop - start >= length or stop == self.size:
                self._gaps[number : number + 1] = [(start + length, stop)] * (start + length < stop)
                break
        else:
            start = self.size
        self.size = max(self.size, start + length)
        return start

    def release(self, buffer: Buffer) -> None:
        assert buffer.offset is not None
        start, length = buffer.offset, _padded(buffer)
        if length < ALIGNMENT:
            self._small[length].append(start)
            return
        stop, gaps = start + length, self._gaps
        number = bisect.bisect(gaps, (start, stop))
        if number < len(gaps) and gaps[number][0] == stop:
            stop = gaps.pop(number)[1]
        if number and gaps[number - 1][1] == start:
            number -= 1
            start = gaps.pop(number)[0]
        gaps.insert(number, (start, stop))


def _padded(buffer: Buffer) -> int:
    if buffer.nbytes <= _SMALL_ALIGNMENT:
        return _SMALL_ALIGNMENT
    # Arrays a whole number of pages apart would compete for the same few places in the cache.
    return -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT + _SKEW * (buffer.nbytes % _PAGE == 0)
