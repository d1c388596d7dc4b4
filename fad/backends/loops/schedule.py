"""Turns a block's graph into steps: fuses it, gives each stored node a buffer, and delivers the results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fad.backends.loops.bodies import nests_of
from fad.backends.loops.fusion import Fusion
from fad.backends.loops.graph import Graph
from fad.backends.loops.nodes import BOOL, Assign, Call, Constant, Node, Reduce, Source, Update, neutral
from fad.backends.loops.plan import (
    Branch,
    Buffer,
    Copy,
    Fill,
    HostCall,
    Kernel,
    LibraryCall,
    Nest,
    Step,
    While,
    blocks_of,
    walk,
)

_LONGEST_ROTATION = 6  # copies of a loop's body, whose kernels share their code


def schedule(
    graph: Graph, results: Sequence[Node], outputs: Sequence[Buffer], read: bool = False, flag: Buffer | None = None
) -> list[Step]:
    """Steps that leave `results` in `outputs`.

    The block may `read` its outputs too, as a loop's body reads its carry. Such a body is repeated while `flag`.
    """
    pairs = [(graph.memory(x), buffer) for x, buffer in zip(results, outputs) if x.size]
    tiny = [(x, buffer) for x, buffer in pairs if read and x.size <= graph.tiny]
    pairs = [(x, buffer) for x, buffer in pairs if not read or x.size > graph.tiny]
    if tiny:
        graph.add(Assign((), BOOL, tuple(x for x, _ in tiny), buffers=[buffer for _, buffer in tiny]))
    targets = [buffer for _, buffer in pairs]
    end = Call((), BOOL, tuple(x for x, _ in pairs), make=lambda *_: None, taken=len(pairs))
    graph.add(end)
    fusion = Fusion(graph)

    # A node that overwrites an operand shares its buffer, so each buffer belongs to the first node of such a chain.
    origin: dict[Node, Node] = {}
    for node in graph.nodes:
        if isinstance(node, Update | Call):
            successors = node.results[: node.taken] if isinstance(node, Call) else [node]
            origin.update((successor, origin.get(x, x)) for successor, x in zip(successors, node.operands))
    buffers = {} if read else {origin.get(x, x): buffer for x, buffer in zip(end.operands, targets)}

    def buffer_of(node: Node) -> Buffer:
        node = origin.get(node, node)
        if node not in buffers:
            buffers[node] = node.buffer if isinstance(node, Source) else Buffer(node.size, node.dtype)
        return buffers[node]

    steps: list[Step] = []
    for group in fusion.groups:
        first = group.roots[0]
        if isinstance(first, Call):
            made = first.make([buffer_of(x) for x in first.operands], [buffer_of(x) for x in first.results])
            steps += [] if first is end else [made]
        elif isinstance(first, Constant):
            steps += [Fill(buffer_of(first), first.value)] * (first.size > 0)
        elif group.extents is not None:
            sums = [node for node in group.roots if isinstance(node, Reduce) and not node.unrolled]
            steps += [Fill(buffer_of(node), neutral(node.name, node.dtype), neutral=True) for node in sums]
            steps.append(Kernel(nests_of(fusion, group, buffer_of), group.ordered))
    sources = [buffer_of(x) for x in end.operands]
    if flag is None:
        return steps + _move(sources, targets)
    moves = {target: source for source, target in zip(sources, targets) if source is not target}
    return _without_copies(steps, moves, flag, {b for node, b in buffers.items() if not isinstance(node, Source)})


def _without_copies(
    body: list[Step], moves: dict[Buffer, Buffer], flag: Buffer, temporaries: set[Buffer]
) -> list[Step]:
    """Buffer rotation: a loop's body, unrolled until each carry is back in its own buffer without having been copied.

    `moves` maps each carry to the buffer in which `body` leaves its next value. A temporary takes the buffer of the
    carry whose old value is no longer needed, so a plain carry alternates between two, and a leapfrog among three.
    """
    rotation, period = dict(moves), 1
    for first in moves.keys() - moves.values():
        last = first
        while last in moves:
            last = moves[last]
        rotation[last] = first
    for start in rotation:
        buffer, length = rotation[start], 1
        while buffer is not start:
            buffer, length = rotation[buffer], length + 1
        period = math.lcm(period, length)
    if period > _LONGEST_ROTATION or any(isinstance(step, While) for step in walk(body)):
        return [*body, *_move(list(moves.values()), list(moves))]

    def unrolled(names: dict[Buffer, Buffer], left: int) -> list[Step]:
        steps = [_renamed(step, names) for step in body] if names else body
        if left == 1:
            return steps
        following = {buffer: Buffer(buffer.size, buffer.dtype) for buffer in temporaries}
        following |= {buffer: names.get(source, source) for buffer, source in rotation.items()}
        leaving = _move([following[carry] for carry in moves], list(moves))
        return [*steps, Branch(flag, leaving, unrolled(following, left - 1))]

    return unrolled({}, period)


def _renamed(step: Step, new: dict[Buffer, Buffer]) -> Step:
    def rename(x: Any) -> Any:
        return x._replace(buffer=new[x.buffer]) if x.buffer in new else x

    if isinstance(step, Kernel):
        return step._replace(nests=[Nest(extents, list(map(rename, body))) for extents, body in step.nests])
    if isinstance(step, HostCall):
        return step._replace(operands=list(map(rename, step.operands)), results=list(map(rename, step.results)))
    if isinstance(step, LibraryCall):
        return step._replace(arrays=list(map(rename, step.arrays)))
    if isinstance(step, Branch):
        return Branch(new.get(step.flag, step.flag), *([_renamed(x, new) for x in block] for block in blocks_of(step)))
    if isinstance(step, Copy):
        return Copy(*(new.get(buffer, buffer) for buffer in step))
    return rename(step)


def _move(sources: list[Buffer], targets: list[Buffer]) -> list[Step]:
    """A parallel move: a source that is also a target is first copied to a temporary."""
    moves = [(source, target) for source, target in zip(sources, targets) if source is not target]
    aside = {source: Buffer(source.size, source.dtype) for source, _ in moves if source in targets}
    moves = [*aside.items(), *((aside.get(source, source), target) for source, target in moves)]
    return [Copy(target, source) for source, target in moves]
