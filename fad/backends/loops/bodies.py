"""Writes the loop nests of a group: every node that is not in memory is evaluated at the index that reads it."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.backends.loops.affine import Index, Point, Shape, counter, factor_of, substitute, terms_of, unflatten
from fad.backends.loops.fusion import Fusion, Group, spread, unroll
from fad.backends.loops.graph import SHORT
from fad.backends.loops.nodes import (
    BOOL,
    INT,
    Assign,
    Check,
    Constant,
    Counter,
    Map,
    Node,
    Patch,
    Read,
    Reduce,
    Source,
    Update,
    points_of,
)
from fad.backends.loops.plan import EFFECTS, Buffer, Nest, Op
from fad.backends.loops.windows import Box

_SPARSE_AXIS, _SPARSE_GAIN = 16, 2.5
_FOLDED: dict[str, Callable[..., np.generic]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "negative": operator.neg,
}


class _Body:
    """The ops of one nest, whose counters start at `corner`. Equal ops are merged (value numbering)."""

    def __init__(self, fusion: Fusion, group: Group, buffer_of: Callable[[Node], Buffer], corner: Shape) -> None:
        self.fusion, self.group, self.buffer_of = fusion, group, buffer_of
        self.corner = corner
        self.ops: list[Op] = []
        self._known: dict[Op | tuple[Op, Node], int] = {}
        self._elements: dict[tuple[Node, Point], int] = {}

    def op(self, op: Op, version: Node | None = None) -> int:
        """`version` tells apart the loads of a buffer before and after it is updated."""
        key = op if version is None else (op, version)
        number = self._known.setdefault(key, len(self.ops))
        if number == len(self.ops):
            self.ops.append(op)
        return number

    def constant(self, value: np.generic) -> int:
        return self.op(Op("constant", value.dtype, detail=value.tobytes()))

    def apply(self, name: str, dtype: np.dtype[Any], args: tuple[int, ...]) -> int:
        if name == "copy":
            return args[0]
        known = [np.frombuffer(op.detail, op.dtype)[0] for arg in args if (op := self.ops[arg]).name == "constant"]
        if name in _FOLDED and len(known) == len(args) and not any(known) and dtype != BOOL:
            return self.constant(_FOLDED[name](*known))
        if name in ("scale", "multiply") and known:
            value, other = known[0], args[self.ops[args[0]].name == "constant"]
            if value == 1 and (name == "scale" or dtype.kind != "c"):  # a complex 1 has a 0, which may meet infinity
                return other
            if name == "scale" and not all(known):
                return self.constant(dtype.type(0))
            name = "multiply" if np.isfinite(value) else name
        return self.op(Op(name, dtype, args))

    def element(self, node: Node, point: Point) -> int:
        number = self._elements.get((node, point))
        if number is None:
            number = self._elements[node, point] = self._evaluate(node, point)
        return number

    def load(self, node: Node, offset: Index, position: tuple[int, ...] = ()) -> int:
        buffer = self.buffer_of(node)
        if buffer.data is not None and isinstance(offset, int) and not position:
            return self.constant(buffer.data.flat[offset])
        if not position and (node, offset) in self.fusion.constants:
            return self.op(self.fusion.constants[node, offset])
        return self.op(Op("load", node.dtype, position, buffer, offset), node)

    def _evaluate(self, node: Node, point: Point) -> int:
        if isinstance(node, Constant):
            return self.constant(node.value)
        if isinstance(node, Counter):
            return self.op(Op("index", INT, offset=point[node.axis]))
        home = self.fusion.home.get(node, self.group)
        if home is not self.group or isinstance(node, Source | Update) or type(node) is Node:
            return self.load(node, self.fusion.offset(node, point))
        if isinstance(node, Patch):
            return self.element(*node.piece_at(point, self.corner))
        args = tuple([self.element(*read) for read in node.reads(point)])
        if isinstance(node, Map):
            return self.apply(node.name, node.dtype, args)
        if isinstance(node, Reduce):
            return self._combine(node.name, node.dtype, list(args))
        if isinstance(node, Read):
            source, offset = node.operands[0], substitute(node.offset, point)
            if isinstance(offset, int) and not args and source.size <= self.fusion.tiny:
                return self.element(source, unflatten(offset, source.shape))
            return self.load(source, offset, args)
        return args[0]

    def _combine(self, name: str, dtype: np.dtype[Any], terms: list[int]) -> int:
        """Reduce `terms` with the op `name`: in NumPy's order for a few terms, and pairwise for more."""
        if len(terms) == 1:
            return terms[0]
        half = len(terms) // 2 if len(terms) >= 2 * SHORT else -1
        return self.op(
            Op(name, dtype, (self._combine(name, dtype, terms[:half]), self._combine(name, dtype, terms[half:])))
        )

    def write(self, node: Node, points: list[Point]) -> None:
        """Compute and store one of the group's roots, at `points` of its iteration space."""
        if isinstance(node, Check):
            self.ops.append(Op("check", BOOL, tuple(self.element(x, ()) for x in node.operands), detail=node.error))
        elif isinstance(node, Assign):
            values = [[self.element(x, point) for point in points_of(x.shape)] for x in node.operands]
            for buffer, elements in zip(node.buffers, values):
                self.ops += [Op("store", buffer.dtype, (value,), buffer, n) for n, value in enumerate(elements)]
        elif isinstance(node, Update):
            name = "accumulate" if node.name else "store"
            for point in points:
                args = tuple(self.element(*read) for read in node.reads(point))
                self.ops.append(
                    Op(name, node.dtype, args, self.buffer_of(node), substitute(node.offset, point), node.name)
                )
        elif isinstance(node, Reduce) and not node.unrolled:
            terms: dict[Index, list[int]] = {}
            for point in points:
                kept = [index for axis, index in enumerate(point) if axis not in node.axes]
                terms.setdefault(self.fusion.offset(node, kept), []).append(self.element(node.operands[0], point))
            for offset, parts in terms.items():
                total = self._combine(node.name, node.dtype, parts)
                self.ops.append(Op("accumulate", node.dtype, (total,), self.buffer_of(node), offset, node.name))
        else:
            for point in points:
                value = self.element(node, point)
                if node in self.fusion.stored:
                    offset = self.fusion.offset(node, point)
                    self.ops.append(Op("store", node.dtype, (value,), self.buffer_of(node), offset))
                    if not self.group.extents and self.ops[value].name == "constant":
                        self.fusion.constants[node, offset] = self.ops[value]


def nests_of(fusion: Fusion, group: Group, buffer_of: Callable[[Node], Buffer]) -> list[Nest]:
    """The loop nests that compute a group's roots: several if the loops are split at the edges of windows."""
    extents = group.extents
    if not extents:
        body = _Body(fusion, group, buffer_of, ())
        for node in reversed(group.roots):
            body.write(node, points_of(node.space))
        return [Nest((), live(body.ops))]

    def nest(bounds: Box, unrolled: tuple[int, ...]) -> Nest:
        corner = tuple(low for low, _ in bounds)
        body, copies = _Body(fusion, group, buffer_of, corner), unroll(extents, unrolled)
        for node in reversed(group.roots):
            body.write(node, [spread(counters, node.space) for counters in copies])
        loops = [axis for axis in range(len(extents)) if axis not in unrolled]
        shifted = [counter(loops.index(axis)) + low if axis in loops else 0 for axis, low in enumerate(corner)]
        return Nest(tuple(bounds[axis][1] - corner[axis] for axis in loops), renumber(live(body.ops), shifted))

    if not group.patched:
        whole = tuple((0, n) for n in extents)
        rolled = nest(whole, ())
        merged = merge_loops(rolled, group.ordered)
        if not group.unrolled or min(merged.extents) > SHORT:
            for axis in [] if group.ordered else _sparse_axes(rolled):
                folded = nest(whole, (axis,))
                if _SPARSE_GAIN * folded.work < rolled.work:
                    return [folded]
            return [merged]
    edges = [sorted({0, n} | {edge for cut, edge in group.cuts if cut == axis}) for axis, n in enumerate(extents)]
    nests = [nest(bounds, group.unrolled) for bounds in itertools.product(*map(itertools.pairwise, edges))]
    return [merge_loops(nests[0], group.ordered)] if len(nests) == 1 else nests


def _sparse_axes(nest: Nest) -> list[int]:
    """The short axes of a long nest along which it reads constant zeros, as a Jacobian does from its unit vectors."""
    if math.prod(nest.extents) < _SPARSE_AXIS**2:
        return []
    tables = [(op.buffer.data, terms_of(op.offset)) for op in nest.body if op.buffer and op.buffer.data is not None]
    axes = {
        terms[0][0] for data, terms in tables if len(terms) == 1 and data.size <= _SPARSE_AXIS**2 and not data.all()
    }
    return sorted(axis for axis in axes if nest.extents[axis] <= _SPARSE_AXIS)


def renumber(body: list[Op], counters: list[Index]) -> list[Op]:
    """`body`, with the counter of each axis replaced by `counters[axis]`."""
    return [op if isinstance(op.offset, int) else op._replace(offset=substitute(op.offset, counters)) for op in body]


def _in_memory_order(nest: Nest) -> Nest:
    """The loops, ordered as the axes of the largest array that they touch are in memory."""
    extents, body = nest
    accesses = [op.offset for op in reversed(body) if op.buffer is not None]
    terms = terms_of(max(accesses, key=lambda offset: math.prod(extents[axis] for axis, _ in terms_of(offset))))
    by_stride = iter(sorted(terms, key=lambda term: -abs(term[1])))
    order = [next(by_stride)[0] if axis in dict(terms) else axis for axis in range(len(extents))]
    counters: list[Index] = [counter(order.index(axis)) for axis in range(len(extents))]
    return Nest(tuple(extents[axis] for axis in order), renumber(body, counters))


def merge_loops(nest: Nest, ordered: bool) -> Nest:
    """Collapse two adjacent loops into one wherever every access is contiguous across them."""
    extents, body = nest if ordered or len(nest.extents) == 1 else _in_memory_order(nest)
    for outer in reversed(range(len(extents) - 1)):
        inner = outer + 1
        if all(factor_of(op.offset, outer) == factor_of(op.offset, inner) * extents[inner] for op in body):
            body = renumber(
                body, [0 if axis == outer else counter(axis - (axis > outer)) for axis in range(len(extents))]
            )
            extents = (*extents[:outer], extents[outer] * extents[inner], *extents[inner + 1 :])
    return Nest(extents, body)


def live(ops: list[Op]) -> list[Op]:
    """Dead code elimination: the ops that a store or a check depends on."""
    needed = [op.name in EFFECTS for op in ops]
    for number in reversed(range(len(ops))):
        if needed[number]:
            for arg in ops[number].args:
                needed[arg] = True
    if all(needed):
        return ops
    numbers = list(itertools.accumulate(needed, initial=0))
    return [op._replace(args=tuple([numbers[arg] for arg in op.args])) for op in itertools.compress(ops, needed)]
