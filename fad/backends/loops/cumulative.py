"""Running totals and linear recurrences along the last axis, as ordered kernels that load what they just stored."""

from __future__ import annotations

from fad.backends.loops.affine import Index, Point, counter, factor_of, flatten, substitute
from fad.backends.loops.graph import Graph
from fad.backends.loops.nodes import Node
from fad.backends.loops.plan import Buffer, Kernel, Nest, Op
from fad.core.ir import Type

_STEPS = 8  # steps between loads of the running total, since each load waits for the store before it


def cumulative(graph: Graph, name: str, terms: Node, links: Node | None = None, reverse: bool = False) -> Node:
    """`out[i] = name(out[i - 1], terms[i])`, where `out[i - 1]` is first scaled by `links[i - 1]` if they are given."""
    shape, dtype = terms.shape, terms.dtype
    n, last = shape[-1], len(shape) - 1
    if n == 1:
        return terms
    bases, offsets = zip(*[graph.layout(x) for x in (terms, links) if x is not None])
    # The loops and the result follow the memory of the terms, so a total down the columns is vectorised along the rows.
    order = sorted(range(len(shape)), key=lambda axis: (shape[axis] > 1, -abs(factor_of(offsets[0], axis))))
    stored = tuple(shape[axis] for axis in order)
    iteration = counter(order.index(last))

    def at(index: Index, length: int = n) -> Point:
        position = index * -1 + (length - 1) if reverse else index
        return (*[counter(order.index(axis)) for axis in range(last)], position)

    def nest(iterations: int, body: list[Op]) -> Nest:
        extents = tuple(iterations if axis == last else shape[axis] for axis in order)
        # Only the innermost loop of an ordered kernel is vectorised, so that must be another.
        return Nest((*extents, 1) if order[-1] == last else extents, body)

    def make(inputs: list[Buffer], results: list[Buffer]) -> Kernel:
        def load(number: int, point: Point) -> Op:
            return Op("load", dtype, (), inputs[number], substitute(offsets[number], point))

        def result(access: str, point: Point, *args: int) -> Op:
            return Op(access, dtype, args, results[0], flatten([point[axis] for axis in order], stored))

        def steps(start: int, iterations: int, count: int) -> Nest:
            """A loop that does `count` steps in each iteration, passing the total on in a register."""
            first = iteration * count + start
            body, total = [result("load", at(first))], 0
            for k in range(count):
                if links is not None:
                    body += [load(1, at(first + k, n - 1)), Op("scale", dtype, (total, len(body)))]
                    total = len(body) - 1
                body += [load(0, at(first + k + 1)), Op(name, dtype, (total, len(body)))]
                total = len(body) - 1
                body.append(result("store", at(first + k + 1), total))
            return nest(iterations, body)

        iterations, rest = divmod(n - 1, _STEPS) if order[-1] == last and n > 2 * _STEPS else (0, n - 1)
        nests = [steps(0, iterations, _STEPS)] * (iterations > 0) + [steps(iterations * _STEPS, rest, 1)] * (rest > 0)
        return Kernel([nest(1, [load(0, at(0)), result("store", at(0), 0)]), *nests], ordered=True)

    (total,) = graph.call(make, bases, [Type(stored, dtype)])
    return graph.transpose(total, [order.index(axis) for axis in range(len(shape))])
