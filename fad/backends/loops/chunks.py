"""Splits large kernels into chunks that threads can share.

The split depends on shapes alone, so no sum depends on the number of threads.
"""

from __future__ import annotations

import math

from fad.backends.loops.affine import CHUNK, counter, factor_of
from fad.backends.loops.nodes import neutral
from fad.backends.loops.plan import Buffer, Fill, Kernel, Nest, Op, Step

MAX_CHUNKS = 64
GRANULE = 32  # the chunks of a long axis start at multiples of this, so that they hold whole vectors
_CHUNK_WORK = 80_000  # additions: a few microseconds
_FIRST_CHUNKS = 4  # these may be a quarter as long: a kernel on one thread would draw all its data to that core
_PARTIAL_COST = 10  # of clearing and adding up one element of one chunk's partial result, with a margin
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


def cut_into_chunks(kernel: Kernel, spans: dict[Buffer, int]) -> list[Step]:
    """`spans` has those of the earlier kernels. One that divides its buffers alike finds them in each core's cache."""
    counts = [_count(kernel, axis) for axis in range(len(kernel.nests[0].extents))]
    if max(counts) == 1:
        return [kernel]

    def bytes_at_hand(axis: int) -> int:
        return sum(b.nbytes for b, span in _spans(kernel, axis).items() if span and spans.get(b) == span)

    # An outer axis keeps each chunk's memory together, which is worth more than the last few chunks.
    axis = max((axis for axis, count in enumerate(counts) if count >= max(2, max(counts) // 8)), key=bytes_at_hand)
    chunks = counts[axis]
    spans.update(_spans(kernel, axis))

    # Each chunk accumulates into a row of its own, and the rows are added up afterwards.
    before: list[Step] = []
    totals, rows = [], {}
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
    return [*before, Kernel(nests, axis=axis, chunks=chunks), *totals]
