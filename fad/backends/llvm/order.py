"""Chooses the order of a nest's loops and the one to vectorise, by estimating the time that each choice takes."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from fad.backends.loops.affine import CHUNK, terms_of
from fad.backends.loops.chunks import GRANULE
from fad.backends.loops.plan import Kernel, Nest, Op, cost_of

_SMALL_BODY = 100  # a cheaper body gets two registers for each value, which hides the latency of sums
_CACHE_BYTES, _PAGE_BYTES, _LINE_BYTES, _WAYS = 1 << 15, 4096, 64, 8

# Costs, in additions.
_ACCESS = {"load": 1, "store": 1.5, "accumulate": 3}
_LANE = 2  # the factor for moving one lane of a vector alone
_MISS, _NEAR_MISS = 24, 2  # a cache miss in a large array, and one on a line that an outer loop comes back to
_PAGE_MISS = 72  # a cache miss with a stride of whole pages
_ITERATION = 2
_LATENCY = 7  # the least that an iteration of a sum takes
_ACROSS = 14  # adding up the lanes of a vector
_CODE = 40  # an op's compile time is charged as this many iterations


class Order(NamedTuple):
    """The loops, outermost first. The loop over the axis `vector` is vectorised, and advances by `width`."""

    loops: tuple[int, ...]
    vector: int | None = None
    width: int = 0
    time: float = 0


class _Access(NamedTuple):
    name: str
    axes: int
    scattered: int  # the axes along which it is not contiguous
    jumps: tuple[int, ...]  # in bytes along each axis, or nothing if the array stays in the cache
    itemsize: int


class _Summary(NamedTuple):
    """All that the choice depends on, so that equal nests share one search."""

    extents: tuple[int, ...]
    cut: int
    chunks: int
    ordered: bool
    lanes: int  # of one register
    arithmetic: tuple[tuple[int, int], ...]  # the cost of the ops that vary along each mask of axes
    accesses: tuple[tuple[_Access, int], ...]  # with how many there are of each


def dependencies(body: list[Op]) -> list[int]:
    """The axes that each op varies along, as a bit mask. For a write, those of the place that it writes to."""
    masks: list[int] = []
    for op in body:
        mask = 0
        for arg in op.args[1:] if op.name in ("store", "accumulate") else op.args:
            mask |= masks[arg]
        for axis, _ in terms_of(op.offset):
            mask |= 0 if axis == CHUNK else 1 << axis
        masks.append(mask)
    return masks


@lru_cache(maxsize=256)
def depths(loops: tuple[int, ...]) -> dict[int, int]:
    """For each bit mask of axes, the least depth in `loops` at which all of their counters are defined."""
    table = {0: 0}
    for depth, axis in enumerate(loops, 1):
        table.update({mask | 1 << axis: depth for mask in table})
    return table


def choose_order(kernel: Kernel, nest: Nest, register_bytes: int) -> Order:
    extents, body = nest
    masks = dependencies(body)
    arithmetic: Counter[int] = Counter()
    accesses: Counter[_Access] = Counter()
    for op, mask in zip(body, masks):
        if op.buffer is None:
            arithmetic[mask] += cost_of(op.name)
            continue
        strides = {axis: abs(factor) for axis, factor in terms_of(op.offset) if axis != CHUNK}
        scattered = sum(1 << axis for axis, stride in strides.items() if stride > 1)
        scattered |= 0 if op.position is None else masks[op.position]
        large = op.buffer.nbytes > _CACHE_BYTES
        jumps = tuple([strides.get(axis, 0) * op.dtype.itemsize for axis in range(len(extents) * large)])
        accesses[_Access(op.name, mask, scattered, jumps, op.dtype.itemsize)] += 1
    varying = {op.dtype for op, mask in zip(body, masks) if mask}
    sizes = [(dtype.kind in "fc", dtype.itemsize // (2 if dtype.kind == "c" else 1)) for dtype in varying]
    widest = max(sizes)[1] if sizes else 8  # the parts of a complex number are in separate registers
    lanes = min(register_bytes // widest, GRANULE // 2)
    costs = tuple(arithmetic.items()), tuple(accesses.items())
    return _search(_Summary(extents, kernel.axis, kernel.chunks, kernel.ordered, lanes, *costs))


@lru_cache(maxsize=1024)
def _search(summary: _Summary) -> Order:
    extents, cut, chunks, ordered, lanes, arithmetic, accesses = summary
    natural = tuple(range(len(extents)))
    orders = [natural] if ordered else [(*natural[:axis], *natural[axis + 1 :], axis) for axis in natural[::-1]]
    candidates = [_timed(summary, loops) for loops in orders]
    small = sum(cost for mask, cost in arithmetic if mask) + sum(count for _, count in accesses) < _SMALL_BODY
    for axis in natural[-1:] if ordered else natural[::-1]:
        n = extents[axis]
        if n > 1 and lanes > 1 and (chunks == 1 or axis != cut or n >= GRANULE * chunks):
            # LLVM keeps only powers of two in vector registers from one block to the next.
            widest = min(lanes * (1 + small), 1 << n.bit_length() - 1)
            widths = [widest] + [widest // 2] * (widest > lanes or (widest > 2 and n % widest > 0))
            candidates += [_timed(summary, loops, axis, width) for loops in orders for width in widths]
    return min(candidates, key=lambda order: order.time)


def _timed(summary: _Summary, loops: tuple[int, ...], vector: int | None = None, width: int = 0) -> Order:
    """The order, with an estimate of the time that one chunk takes."""
    sizes = [n / summary.chunks if axis == summary.cut else n for axis, n in enumerate(summary.extents)]
    trips, depth = [1.0], depths(loops)
    for axis in loops:
        trips.append(trips[-1] * (-(-sizes[axis] // width) if axis == vector else sizes[axis]))
    bit, registers = (0, 1) if vector is None else (1 << vector, -(-width // summary.lanes))
    total, floor, code, rivals = sum(trips) * _ITERATION, 0.0, _CODE / summary.chunks, 0
    for mask, cost in summary.arithmetic:
        total += (trips[depth[mask]] + code) * cost * (registers if mask & bit else 1)
    for (name, mask, scattered, jumps, itemsize), count in summary.accesses:
        runs = trips[depth[mask]]
        cost = _LANE * width if scattered & bit else registers if mask & bit else 1
        total += (runs + code) * cost * _ACCESS[name] * count
        if name == "accumulate" and mask + 1 != 1 << len(loops):
            total += (trips[-1] * registers + runs * _ACROSS * bool(bit & ~mask)) * count
            floor = trips[-1] * _LATENCY
        moves = [axis for axis in loops if mask >> axis & 1 and (axis != vector or sizes[axis] > width)]
        if jumps and moves:
            run = width * itemsize if mask & ~scattered & bit else 0
            if jumps[moves[-1]] >= max(_LINE_BYTES, 2 * run):
                again = any(not mask >> axis & 1 for axis in loops[: depth[mask]])
                miss = _NEAR_MISS if again else _PAGE_MISS if _is_whole_pages(jumps[moves[-1]]) else _MISS
                total += runs * miss * (width if vector == moves[-1] else 1)
        if jumps and vector is not None and depth[mask] == len(loops) and _is_whole_pages(jumps[vector]):
            rivals += width * count
    if rivals > _WAYS:
        total += trips[-1] * rivals * _MISS
    return Order(loops, vector, width, max(total, floor))


def _is_whole_pages(jump: int) -> bool:
    """Whether cache lines this far apart compete for one set of the cache, which holds only `_WAYS` of them."""
    return jump > 0 and jump % _PAGE_BYTES == 0
