"""Chooses the order of a nest's loops and the one to vectorise, by estimating the time that each choice takes."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from fad.backends.loops.affine import CHUNK, factor_of, terms_of
from fad.backends.loops.chunks import GRANULE
from fad.backends.loops.plan import Kernel, Nest, Op, cost_of

_SMALL_BODY = 100  # a body that costs less is given two registers a value, which hides the latency of sums
_CACHE_BYTES, _LINE_BYTES = 1 << 15, 64
_MISS, _TURN, _LATENCY, _ACROSS, _CODE = 8, 2, 7, 8, 10  # costs, in additions


class Order(NamedTuple):
    """The loops from the outermost in. That over `vector` advances by `width`."""

    loops: tuple[int, ...]
    vector: int | None = None
    width: int = 0
    time: float = 0


def dependencies(body: list[Op]) -> list[frozenset[int]]:
    """The axes that each op varies along. For a write, those of the place that it writes to."""
    axes: list[frozenset[int]] = []
    for op in body:
        args = op.args[1:] if op.name in ("store", "accumulate") else op.args
        own = frozenset(axis for axis, _ in terms_of(op.offset) if axis != CHUNK)
        axes.append(own.union(*(axes[arg] for arg in args)))
    return axes


def choose_order(kernel: Kernel, nest: Nest, register_bytes: int) -> Order:
    extents, body = nest
    axes = dependencies(body)
    natural = tuple(range(len(extents)))
    varying = [op for op, own in zip(body, axes) if own]
    widest = max((op.dtype.itemsize for op in varying if op.dtype.kind == "f"), default=0)
    lanes = min(max(register_bytes // (widest or max((op.dtype.itemsize for op in varying), default=8)), 1), 16)
    small = sum(cost_of(op.name) for op in varying) < _SMALL_BODY
    arithmetic: Counter[frozenset[int]] = Counter()
    for op, own in zip(body, axes):
        arithmetic[own] += 0 if op.buffer else cost_of(op.name)
    accesses = [(op, own) for op, own in zip(body, axes) if op.buffer]
    sizes = [n / kernel.chunks if axis == kernel.axis else n for axis, n in enumerate(extents)]

    def time(order: Order) -> float:
        loops, vector, width, _ = order
        trips, turns = [1.0], 0.0
        for axis in loops:
            trips.append(trips[-1] * (-(-sizes[axis] // width) if axis == vector else sizes[axis]))
            turns += trips[-1] * _TURN
        depth = {axis: number + 1 for number, axis in enumerate(loops)}
        registers = -(-width // lanes) or 1

        def runs(own: frozenset[int]) -> float:
            return trips[max(map(depth.__getitem__, own), default=0)] + _CODE / kernel.chunks

        total = turns + sum(runs(own) * cost * (registers if vector in own else 1) for own, cost in arithmetic.items())
        floor = 0.0
        for op, own in accesses:
            moving = axes[op.position] if op.position is not None else frozenset()
            scattered = vector in moving or (vector is not None and abs(factor_of(op.offset, vector)) > 1)
            cost = 1.5 * width if scattered else registers if vector in own else 1
            total += runs(own) * cost * {"load": 1, "store": 1.5, "accumulate": 3}[op.name]
            if op.name == "accumulate" and len(own) < len(loops):
                total += trips[-1] * registers + runs(own) * _ACROSS * (vector is not None and vector not in own)
                floor = trips[-1] * _LATENCY
            moves = [axis for axis in loops if axis in own and (axis != vector or sizes[axis] > width)]
            if moves and op.buffer and op.buffer.nbytes > _CACHE_BYTES:
                step = abs(factor_of(op.offset, moves[-1])) * op.dtype.itemsize
                run = width * op.dtype.itemsize if vector in own and vector != moves[-1] and not scattered else 0
                if step >= max(_LINE_BYTES, 2 * run):
                    total += runs(own) * _MISS * (width if scattered and vector == moves[-1] else 1)
        return max(total, floor)

    orders = [natural] if kernel.ordered else [(*natural[:axis], *natural[axis + 1 :], axis) for axis in natural[::-1]]
    candidates = [Order(loops) for loops in orders]
    for axis in natural[: -2 if kernel.ordered and len(natural) > 1 else None : -1]:
        n = extents[axis]
        # LLVM keeps only powers of two in vector registers from one block to the next.
        widest = min(lanes * (1 + small), 1 << n.bit_length() - 1)
        widths = [widest] + [widest // 2] * (widest > 2 and n % widest > 0 and n < 4 * widest)
        if n > 1 and lanes > 1 and (kernel.chunks == 1 or axis != kernel.axis or n >= GRANULE * kernel.chunks):
            candidates += [Order(loops, axis, width) for loops in orders for width in widths]
    return min((order._replace(time=time(order)) for order in candidates), key=lambda order: order.time)
