"""Rewrites a plan's kernels so that each is one dispatch, whose threads never race for an element."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fad.backends.loops.affine import CHUNK, Index, constant_of, contiguous, counter, factor_of, flatten
from fad.backends.loops.bodies import live
from fad.backends.loops.nodes import BOOL, INT, neutral
from fad.backends.loops.plan import EFFECTS, Buffer, Copy, Fill, Kernel, Nest, Op, Step, blocks_of, buffers_of
from fad.backends.wgpu.arrays import width
from fad.backends.wgpu.device import WORD, Device
from fad.core.errors import BackendError

THREADS = 64  # in a workgroup
_RUN = 128  # terms that a thread adds in a row: few, for accuracy, and since Mesa stops loops at 65,535 iterations
_LONG_RUN, _MANY_TERMS = 4096, 1 << 31  # beyond this many in all, short runs would leave too many partial results
_MAX_TERMS = 1 << 30  # the most that a shader's counter can reach
_ITERATION = np.dtype(np.uint32)


def rewrite(steps: list[Step], rule: Callable[[Any], Iterator[Step]]) -> None:
    """Replace each kernel, fill and copy, at any depth."""
    for step in steps:
        for block in blocks_of(step):
            rewrite(block, rule)
    steps[:] = [new for step in steps for new in (rule(step) if isinstance(step, Kernel | Fill | Copy) else [step])]


def is_reduction(op: Op) -> bool:
    """Whether it accumulates at places that do not depend on data, so that it needs no atomics."""
    return op.name == "accumulate" and op.position is None


def _absent(op: Op, nest: Nest) -> tuple[int, ...]:
    return tuple(axis for axis in range(len(nest.extents)) if not factor_of(op.offset, axis))


def axes_of(nest: Nest) -> tuple[list[int], list[int]]:
    """The axes that the reductions of a dispatch keep, and those that they combine."""
    combined = next((_absent(op, nest) for op in nest.body if is_reduction(op)), ())
    return [axis for axis in range(len(nest.extents)) if axis not in combined], list(combined)


def lanes_of(nest: Nest) -> int:
    """How many threads share one result. Neighbouring threads should read neighbouring elements."""
    kept, combined = ([nest.extents[axis] for axis in axes] for axes in axes_of(nest))
    if len(nest.extents) - 1 in axes_of(nest)[0] and math.prod(kept) >= THREADS // 2:
        return 1
    return min(THREADS, 1 << (math.prod(combined) // 32).bit_length())


def into_dispatches(step: Kernel | Fill | Copy) -> Iterator[Step]:
    """Split a step into kernels of one nest each."""
    if isinstance(step, Copy):
        yield _copy(step.buffer, 0, step.source, 0, step.buffer.size)
    elif isinstance(step, Fill):
        value = Op("constant", step.buffer.dtype, detail=step.value.tobytes())
        yield Kernel([Nest((step.buffer.size,), [value, Op("store", value.dtype, (0,), step.buffer, counter(0))])])
    else:
        for nest in step.nests:
            if not nest.extents:
                yield Kernel([nest])
            else:
                yield from _last_write_wins(nest) if step.ordered else _by_reduced_axes(nest)


def _copy(target: Buffer, to: int, source: Buffer, start: int, size: int) -> Kernel:
    load = Op("load", source.dtype, (), source, counter(0) + start)
    return Kernel([Nest((size,), [load, Op("store", source.dtype, (0,), target, counter(0) + to)])])


def _by_reduced_axes(nest: Nest) -> Iterator[Step]:
    """One pass for each set of axes that is reduced. Plain stores go with the last, since they may be in place."""
    first = tuple(axes_of(nest)[1])
    passes: defaultdict[tuple[int, ...], set[int]] = defaultdict(set)
    for number, op in enumerate(nest.body):
        if op.name in EFFECTS:
            passes[_absent(op, nest) if is_reduction(op) else first if op.name == "store" else ()].add(number)
    for own in [passes[axes] for axes in sorted(passes, key=first.__eq__)]:
        body = [
            op._replace(name="copy") if op.name in EFFECTS and n not in own else op for n, op in enumerate(nest.body)
        ]
        yield from _in_stages(Nest(nest.extents, live(body)))


def _in_stages(nest: Nest) -> Iterator[Step]:
    """Split a long reduction into one that stores partial results, and another that combines them."""
    kept, combined = axes_of(nest)
    shape = tuple(nest.extents[axis] for axis in kept)
    terms = math.prod(nest.extents[axis] for axis in combined)
    run = _RUN if terms * math.prod(shape) < _MANY_TERMS else _LONG_RUN
    chunks = -(-terms // (lanes_of(nest) * run))
    if chunks == 1:
        yield Kernel([nest])
        return
    if terms > _MAX_TERMS and len(combined) == 1:
        raise BackendError(f"a reduction of {terms:,} terms is past the GPU's limit of {_MAX_TERMS:,}. Do it in parts")
    axis, rows = (combined[0], nest.extents[combined[0]]) if terms > _MAX_TERMS else (CHUNK, chunks)
    place = flatten([counter(axis), *map(counter, kept)], (rows, *shape))
    body = list(nest.body)
    totals: list[Op] = []
    for number, op in enumerate(nest.body):
        if is_reduction(op):
            partial = Buffer(rows * math.prod(shape), op.dtype)
            yield from into_dispatches(Fill(partial, neutral(op.detail, op.dtype)))
            body[number] = op._replace(buffer=partial, offset=place)
            offset: Index = sum((counter(n + 1) * factor_of(op.offset, k) for n, k in enumerate(kept)), 0)
            load = Op("load", op.dtype, (), partial, contiguous((rows, *shape)))
            totals += [load, op._replace(args=(len(totals),), offset=offset + constant_of(op.offset))]
    yield from (
        [Kernel([Nest(nest.extents, body)], chunks=chunks)] if axis == CHUNK else _in_stages(Nest(nest.extents, body))
    )
    yield from _in_stages(Nest((rows, *shape), totals))


def _last_write_wins(nest: Nest) -> Iterator[Step]:
    """A scatter in which the last write to an element wins, as in NumPy.

    It takes three passes: clear the claim on each target element, let the latest iteration claim it (an atomic
    maximum), and let that iteration write.
    """
    *body, store = nest.body
    assert store.buffer is not None and store.position is not None
    claims, iteration, position = Buffer(store.buffer.size, _ITERATION), len(body) + 1, store.position
    body += [Op("index", INT, offset=contiguous(nest.extents)), Op("cast", _ITERATION, (iteration - 1,))]
    endings = [
        [
            Op("constant", _ITERATION, detail=bytes(WORD)),
            Op("store", _ITERATION, (iteration + 1, position), claims, store.offset),
        ],
        [Op("accumulate", _ITERATION, (iteration, position), claims, store.offset, "maximum")],
        [
            Op("load", _ITERATION, (position,), claims, store.offset),
            Op("equal", BOOL, (iteration, iteration + 1)),
            store._replace(args=(*store.args, iteration + 2)),  # a third argument is a condition
        ],
    ]
    for ending in endings:
        yield Kernel([Nest(nest.extents, live(body + ending))])


def within_bindings(kernel: Kernel, device: Device, is_pooled: Callable[[Buffer], bool]) -> Iterator[Step]:
    """Split off copies that pack the smallest operands together, until the kernel has no more than it can bind."""
    own = [buffer for buffer in dict.fromkeys(buffers_of(kernel)) if not is_pooled(buffer)]
    excess = len(own) + 1 - device.max_bindings
    packs: dict[np.dtype[Any], Buffer] = {}
    places: dict[Buffer | None, tuple[Buffer, int]] = {}
    ((extents, body),) = kernel.nests
    for buffer in sorted(own, key=lambda buffer: buffer.size):
        if excess <= 0:
            break
        pack = packs.get(buffer.dtype)
        if pack and (pack.size + buffer.size) * width(buffer.dtype) * WORD <= device.max_bytes:
            excess -= 1
        else:
            pack = packs[buffer.dtype] = Buffer(0, buffer.dtype)
        places[buffer] = pack, pack.size
        pack.size += buffer.size
        yield _copy(*places[buffer], buffer, 0, buffer.size)
    if excess > 0:
        raise BackendError(f"one kernel uses {len(own)} large arrays, which is past this GPU's limit. Use smaller ones")
    written = dict.fromkeys(op.buffer for op in body if op.name in EFFECTS and op.buffer in places)
    body = [
        op._replace(buffer=places[op.buffer][0], offset=op.offset + places[op.buffer][1]) if op.buffer in places else op
        for op in body
    ]
    yield kernel._replace(nests=[Nest(extents, body)])
    yield from (_copy(buffer, 0, *places[buffer], buffer.size) for buffer in written if buffer)
