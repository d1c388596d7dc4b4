"""Places the temporaries in one arena. Two share memory when no step lies in both of their lifetimes."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from fad.backends.arenas import ALIGNMENT
from fad.backends.loops.plan import Buffer, Kernel, Step, While, blocks_of, buffers_of

_SMALL_ALIGNMENT = 16
_PAGE, _SKEW = 4096, 5 * ALIGNMENT
_WORTH_SHARING = 1 << 14  # bytes

_Places = list[tuple[int, list[Step], int, Kernel]]  # the time of a kernel, its block and its position there


def place(steps: list[Step], inputs: Collection[Buffer], outputs: Collection[Buffer]) -> int:
    """Give every temporary its memory, and return the arena's size in bytes."""
    lifetimes, kernels = lifetimes_of(steps)
    for buffer in [buffer for buffer in lifetimes if buffer.data is not None or buffer in inputs]:
        del lifetimes[buffer]
    successors = _work_in_place(kernels, lifetimes, outputs)
    _last_through_stages(kernels, lifetimes)
    events: defaultdict[int, tuple[list[Buffer], list[Buffer]]] = defaultdict(lambda: ([], []))
    for buffer, (first, last) in lifetimes.items():
        if buffer not in outputs and buffer not in successors:
            events[first][0].append(buffer)
            events[last][1].append(buffer)
    arena = _Arena()
    large = [output for output in outputs if output in lifetimes and output.nbytes >= _WORTH_SHARING]
    busy_until = dict.fromkeys(sorted(large, key=lambda output: (output.nbytes, lifetimes[output])), -1)
    for time in sorted(events):
        born, dying = events[time]
        for buffer in sorted(born, key=lambda buffer: -buffer.nbytes):
            last = lifetimes[buffer][1]
            for output, busy in busy_until.items() if buffer.nbytes >= _WORTH_SHARING else ():
                if busy < time and last < lifetimes[output][0] and buffer.nbytes <= output.nbytes:
                    buffer.borrows, busy_until[output] = output, last
                    break
            else:
                arena.allocate(buffer)
        for buffer in dying:
            if not buffer.borrows:
                arena.release(buffer)
    for buffer, successor in reversed(successors.items()):
        buffer.offset, buffer.borrows = successor.offset, successor if successor in outputs else successor.borrows
    return arena.size


def _work_in_place(
    kernels: _Places, lifetimes: dict[Buffer, list[int]], outputs: Collection[Buffer]
) -> dict[Buffer, Buffer]:
    """Let an elementwise kernel store over a buffer that it is the last to load.

    Maps each such buffer to its successor: the buffer that takes over its memory.
    """
    successors: dict[Buffer, Buffer] = {}
    for time, block, number, kernel in kernels:
        ((extents, body),) = kernel.nests
        accesses: defaultdict[Buffer, set[tuple[Any, ...]]] = defaultdict(set)
        for op in body:
            if op.buffer in lifetimes and op.buffer.size == math.prod(extents) and op.buffer.nbytes >= _WORTH_SHARING:
                accesses[op.buffer].add((op.name, op.offset, op.position, op.dtype.itemsize))
        for successor in [buffer for buffer in accesses if lifetimes[buffer][0] == time]:
            loads = {("load", *rest) for name, *rest in accesses[successor] if name == "store" and rest[1] is None}
            # Integers are never overwritten, since a vector's repeated lanes may read them again as indices.
            floats = (b for b in accesses if b.dtype.kind == "f")
            dying = (b for b in floats if lifetimes[b][1] == time and b not in successors and b not in outputs)
            buffer = next((buffer for buffer in dying if accesses[buffer] == loads), None)
            if buffer and not kernel.ordered:
                successors[buffer], lifetimes[successor][0] = successor, lifetimes[buffer][0]
                block[number] = kernel._replace(in_place=True)
    return successors


def _last_through_stages(kernels: _Places, lifetimes: dict[Buffer, list[int]]) -> None:
    """Kernels that follow one another run at the same time, in different chunks."""
    starts: dict[int, int] = {}
    for time in [time for time, *_, kernel in kernels if kernel.follows]:
        starts[time] = starts.setdefault(time - 1, time - 1)
    ends = {start: time for time, start in starts.items()}
    for lifetime in lifetimes.values() if starts else ():
        first, last = lifetime
        lifetime[:] = starts.get(first, first), ends[starts[last]] if last in starts else last


def lifetimes_of(steps: list[Step]) -> tuple[dict[Buffer, list[int]], _Places]:
    """The first and last time at which each buffer is needed, and the kernels that have just one nest."""
    lifetimes: dict[Buffer, list[int]] = {}
    kernels: _Places = []
    clock = itertools.count()

    def visit(block: list[Step]) -> set[Buffer]:
        touched = set()
        for number, step in enumerate(block):
            start, buffers = next(clock), buffers_of(step)
            for buffer in buffers:
                lifetimes.setdefault(buffer, [start, start])[1] = start
            own = set(buffers).union(*map(visit, blocks_of(step)))
            if isinstance(step, Kernel) and len(step.nests) == 1 and step.nests[0].extents:
                kernels.append((start, block, number, step))
            if isinstance(step, While):
                # Buffers that are live before a loop, and its carries, must last through every iteration.
                end = next(clock)
                for buffer in own.intersection(step.carried):
                    lifetimes[buffer][0] = min(lifetimes[buffer][0], start)
                for buffer in own:
                    if lifetimes[buffer][0] <= start:
                        lifetimes[buffer][1] = end
            touched |= own
        return touched

    visit(steps)
    return lifetimes, kernels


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
