"""Rewrites a heavy nest for vector registers, where the estimate of its time says that this pays.

Packing lays out a small array that is used many times so that the vector loop finds it contiguous. Jamming unrolls an
outer loop into the inner ones, so that its iterations share loads and sums. Together they tile a matrix product.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from fad.backends.llvm.order import choose_order
from fad.backends.loops.affine import Index, Shape, counter, factor_of, flatten, substitute, terms_of
from fad.backends.loops.bodies import renumber
from fad.backends.loops.nodes import neutral
from fad.backends.loops.plan import Buffer, Fill, Kernel, Nest, Op, Step

_HEAVY = 30_000  # the least work that is worth the search
_REUSE = 8  # the fewest uses of each element that are worth packing
_JAM, _JAMMED_OPS = 4, 12
_GAIN = 0.85  # a rewrite makes more code, so it must save a clear part of the time


def tune(kernel: Kernel, register_bytes: int) -> list[Step]:
    nest = kernel.nests[0]
    if len(kernel.nests) > 1 or len(nest.extents) < 2 or kernel.ordered or kernel.work < _HEAVY:
        return [kernel]
    # The choice is made on dummy buffers, so that equal kernels share one search.
    numbers: dict[Buffer, int] = {}
    body = [
        op._replace(buffer=_dummy_buffer(numbers.setdefault(op.buffer, len(numbers)), op.buffer.size, op.dtype))
        if op.buffer
        else op._replace(detail=None)
        for op in nest.body
    ]
    return _rewrite(nest, *_choose(nest.extents, tuple(body), register_bytes))


@lru_cache(maxsize=1024)
def _dummy_buffer(number: int, size: int, dtype: np.dtype[Any]) -> Buffer:
    return Buffer(size, dtype)


@lru_cache(maxsize=256)
def _choose(extents: Shape, body: tuple[Op, ...], register_bytes: int) -> tuple[int | None, int | None]:
    """The axis to pack for and the axis to jam."""
    nest, axes = Nest(extents, list(body)), range(len(extents))

    def time(choice: tuple[int | None, int | None]) -> float:
        kernels = [step for step in _rewrite(nest, *choice) if isinstance(step, Kernel)]
        total = sum(choose_order(kernel, part, register_bytes).time for kernel in kernels for part in kernel.nests)
        return total * (_GAIN if choice == (None, None) else 1)

    packed = [None, *(axis for axis in axes if _pack(nest, axis)[0])]
    jammed = [None, *(axis for axis in axes if _shares(nest, axis))]
    return min(((p, j) for p in packed for j in jammed if p is None or p != j), key=time)


def _rewrite(nest: Nest, packed: int | None, jammed: int | None) -> list[Step]:
    before, nest, after = ([], nest, []) if packed is None else _pack(nest, packed)
    return [*before, Kernel([nest] if jammed is None else _jam(nest, jammed)), *after]


def _pack(nest: Nest, axis: int) -> tuple[list[Step], Nest, list[Step]]:
    """The steps before, the nest with its strided accesses along `axis` made contiguous, and the steps after."""
    extents, body = nest.extents, list(nest.body)
    before: list[Step] = []
    after: list[Step] = []
    for number, op in enumerate(body):
        own = [other for other, _ in terms_of(op.offset) if other != axis] + [axis]
        shape = tuple(extents[other] for other in own)
        strided = op.name in ("load", "accumulate") and op.position is None and abs(factor_of(op.offset, axis)) > 1
        if not strided or math.prod(shape) * _REUSE > math.prod(extents):
            continue
        packed = Buffer(math.prod(shape), op.dtype)
        body[number] = op._replace(buffer=packed, offset=flatten(list(map(counter, own)), shape))
        counters = [counter(own.index(other)) if other in own else 0 for other in range(len(extents))]
        original, copy = renumber([op, body[number]], counters)
        if op.name == "load":
            before.append(Kernel([Nest(shape, [original, copy._replace(name="store", args=(0,))])]))
        else:
            before.append(Fill(packed, neutral(op.detail, op.dtype)))
            load = Op("load", op.dtype, (), packed, copy.offset)
            after.append(Kernel([Nest(shape, [load, original._replace(args=(0,))])]))
    return before, Nest(extents, body), after


def _shares(nest: Nest, axis: int) -> bool:
    """Whether `nest` is a sum with a short body, and has an access that is invariant along `axis`."""
    accesses = [op for op in nest.body if op.buffer is not None]
    return (
        len(nest.body) <= _JAMMED_OPS
        and nest.extents[axis] >= 2 * _JAM
        and any(op.name == "accumulate" for op in accesses)
        and all(op.position is None for op in accesses)
        and any(terms_of(op.offset) and not factor_of(op.offset, axis) for op in accesses)
    )


def _jam(nest: Nest, axis: int) -> list[Nest]:
    """Unroll and jam: the nest with `_JAM` iterations of `axis` in its body, and another for the remainder."""
    extents, body = nest

    def at(index: Index) -> list[Index]:
        return [index if other == axis else counter(other) for other in range(len(extents))]

    def with_extent(n: int, ops: list[Op]) -> Nest:
        return Nest((*extents[:axis], n, *extents[axis + 1 :]), ops)

    ops: dict[Op, int] = {}
    writes: dict[Op, int] = {}
    for iteration in range(_JAM):
        numbers: list[int] = []
        for op in body:
            offset = substitute(op.offset, at(counter(axis) * _JAM + iteration))
            op = op._replace(args=tuple(numbers[arg] for arg in op.args), offset=offset)
            if op.name in ("store", "accumulate"):
                place, (value,) = op._replace(args=()), op.args
                if place in writes:
                    value = ops.setdefault(Op(op.detail, op.dtype, (writes[place], value), detail="sum"), len(ops))
                writes[place] = value
                numbers.append(-1)
            else:
                numbers.append(ops.setdefault(op, len(ops)))
    whole, left = divmod(extents[axis], _JAM)
    jammed = with_extent(whole, [*ops, *(place._replace(args=(value,)) for place, value in writes.items())])
    return [jammed] + [with_extent(left, renumber(body, at(counter(axis) + whole * _JAM)))] * (left > 0)
