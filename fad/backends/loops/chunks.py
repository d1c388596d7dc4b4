"""Splits large kernels into chunks that threads can share.

The split depends on shapes alone, so no sum depends on the number of threads.
"""

from __future__ import annotations

import itertools
import math

from fad.backends.loops.affine import CHUNK, counter, factor_of
from fad.backends.loops.nodes import neutral
from fad.backends.loops.plan import Buffer, Fill, Kernel, Nest, Op, Step, blocks_of
from fad.backends.loops.rows import are_independent, by_rows

MAX_CHUNKS = 64
GRANULE = 32  # the chunks of a long axis start at multiples of this, so that they hold whole vectors
_CHUNK_WORK = 80_000  # additions: a few microseconds
_FIRST_CHUNKS = 4  # these may be a quarter as long: a kernel on one thread would draw all its data to that core
_PARTIAL_COST = 10  # of clearing and adding up one element of one chunk's partial result, with a margin
_MOST_STAGES = 12  # kernels that a chunk goes through together, whose temporaries cannot share memory
_LINE = 128  # bytes that two threads should not share


def shares(units: float) -> int:
    """Into how many parts to cut work that amounts to so many `units`, each of which repays handing it to a thread."""
    return int(max(1, units, min(_FIRST_CHUNKS * units, _FIRST_CHUNKS)))


def _shared(kernel: Kernel, axis: int) -> dict[Buffer, Op]:
    """The writes by which different chunks of `axis` could race for one element."""
    ops = (op for nest in kernel.nests for op in nest.body if op.name in ("store", "accumulate"))
    return {op.buffer: op for op in ops if op.buffer and not factor_of(op.offset, axis)}


def _count(kernel: Kernel, axis: int) -> int:
    """How many chunks `axis` is worth splitting into: a power of two."""
    shared, work = _shared(kernel, axis), kernel.work
    if kernel.ordered or any(op.name == "store" for op in shared.values()):
        return 1
    extent = max(kernel.nests, key=lambda nest: math.prod(nest.extents)).extents[axis]
    innermost = axis == len(kernel.nests[0].extents) - 1
    rows = work // (_PARTIAL_COST * sum(buffer.size for buffer in shared) + 1)
    most = min(
        MAX_CHUNKS,
        shares(work / _CHUNK_WORK),
        max(rows // 8, min(rows, 2)),  # a second chunk saves half of the time, and further ones may save none
        extent // GRANULE if innermost or extent >= 8 * GRANULE else extent,
    )
    return 1 << max(most, 1).bit_length() - 1


def _spans(kernel: Kernel, axis: int) -> dict[Buffer, int]:
    """For each buffer, the length of the stretches that the chunks of `axis` divide among them."""
    extents, body = max(kernel.nests, key=lambda nest: math.prod(nest.extents))
    return {op.buffer: abs(factor_of(op.offset, axis)) * extents[axis] for op in body if op.buffer is not None}


def cut_into_chunks(steps: list[Step], spans: dict[Buffer, int] | None = None) -> None:
    """Cut the kernels of a block, and of those inside it. `spans` has those of the kernels so far."""
    spans = {} if spans is None else spans
    pending, steps[:] = steps[::-1], []
    while pending:
        step = pending.pop()
        for block in blocks_of(step):
            cut_into_chunks(block, spans)
        if not isinstance(step, Kernel) or (axis := _best_axis(step, spans)) is None:
            steps.append(step)
            continue
        stages = [step]
        if axis == 0 and len(step.nests) == 1 < len(step.nests[0].extents):
            steps += _take_stages(stages, pending)
        chunks, totals = _count(_together(stages), axis), list[Step]()
        for number, stage in enumerate(stages):
            spans.update(_spans(stage, axis))
            stages[number] = _cut(stage, axis, chunks, steps, totals)._replace(follows=number > 0)
        steps += [*stages, *totals]


def _best_axis(kernel: Kernel, spans: dict[Buffer, int]) -> int | None:
    """A kernel that divides its buffers as the earlier ones did finds them in each core's own cache."""
    counts = [_count(kernel, axis) for axis in range(len(kernel.nests[0].extents))]

    def bytes_at_hand(axis: int) -> int:
        return sum(b.nbytes for b, span in _spans(kernel, axis).items() if span and spans.get(b) == span)

    # An outer axis keeps each chunk's memory together, which is worth more than the last few chunks.
    axes = [axis for axis, count in enumerate(counts) if count >= max(2, max(counts) // 8)]
    return max(axes, key=bytes_at_hand, default=None)


def _together(stages: list[Kernel]) -> Kernel:
    return stages[0]._replace(nests=[nest for stage in stages for nest in stage.nests])


def _take_stages(stages: list[Kernel], pending: list[Step]) -> list[Step]:
    """Move to `stages` the next kernels that can follow them row by row. Returns the fills that begin their sums."""
    fills: list[Step] = []
    while len(stages) < _MOST_STAGES:
        own = list(itertools.takewhile(lambda step: isinstance(step, Fill) and step.neutral, reversed(pending)))
        step = pending[-1 - len(own)] if len(pending) > len(own) else None
        if not isinstance(step, Kernel) or (stage := by_rows(step, stages[0].nests[0].extents[0])) is None:
            break
        alone = max(_count(step, axis) for axis in range(len(step.nests[0].extents)))
        least = max(2, alone // 2, _count(_together(stages), 0) // 2)
        if not are_independent([*stages, stage]) or _count(_together([*stages, stage]), 0) < least:
            break
        stages.append(stage)
        fills += own
        del pending[-1 - len(own) :]
    return fills


def _cut(kernel: Kernel, axis: int, chunks: int, before: list[Step], totals: list[Step]) -> Kernel:
    """Each chunk accumulates into a row of its own. The steps that clear and add up those rows are appended."""
    rows = {}
    for buffer, op in _shared(kernel, axis).items():
        stride = -(-buffer.nbytes // _LINE) * _LINE // op.dtype.itemsize
        partial = Buffer(chunks * stride, op.dtype)
        rows[buffer] = partial, counter(CHUNK) * stride
        before.append(Fill(partial, neutral(op.detail, op.dtype)))
        load = Op("load", op.dtype, (), partial, counter(0) * stride + counter(1))
        totals.append(Kernel([Nest((chunks, buffer.size), [load, op._replace(args=(0,), offset=counter(1))])]))

    def redirect(op: Op) -> Op:
        if op.buffer not in rows:
            return op
        partial, row = rows[op.buffer]
        return op._replace(buffer=partial, offset=row + op.offset)

    nests = [Nest(extents, list(map(redirect, body))) for extents, body in kernel.nests]
    return Kernel(nests, axis=axis, chunks=chunks)
