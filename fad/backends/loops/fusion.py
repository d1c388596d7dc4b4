"""Decides which nodes are stored, and which kernel computes each. All others are recomputed where they are read.

One pass runs from the last node to the first. On reaching a node it has seen every *use* of it: a kernel, an index
in that kernel's counters, and the bounds of those counters. So it knows how often each element would be computed.
"""

from __future__ import annotations

import itertools
import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from fad.backends.loops.affine import Index, Point, Shape, counter, flatten, identity, substitute, terms_of
from fad.backends.loops.graph import MAX_BOXES, SHORT, Graph
from fad.backends.loops.nodes import (
    Assign,
    Call,
    Check,
    Constant,
    Map,
    Node,
    Patch,
    Read,
    Reduce,
    Source,
    Update,
    View,
    points_of,
    taken_by,
)
from fad.backends.loops.plan import COSTLY, Op, cost_of
from fad.backends.loops.windows import Box, cuts_of, limits_of, pieces_of
from fad.process.locks import cached_attribute

_MAX_UNROLL = 9  # copies of a loop's body
_MAX_DEPTH = 64  # nodes between a store and its loads, which bounds the recursion that builds a body
_HELD_DEPTH = 12  # counted for each large temporary that fusion keeps alive, so that it keeps only a few
_MAX_CONE = 32
_MAX_COPIES = 300  # ops that recomputing one node may add to the code
_SHORT_ROW, _LONG_AXIS = 31, 200  # a short row wastes lanes, unless its length is a multiple of 8
_MAX_ROOTS = 12
_MAX_PARTS = 9  # of one axis
_MIN_SCALARS, _MAX_SCALARS = 160, 360  # nodes in a straight-line kernel: LLVM's time is superlinear in a block's length
_CUT_ONE_IN = 61
_SIBLING_RANGE = 16  # how many kernels back to look for a sibling: one with the same loops
_KERNEL_COST = 400  # in additions, like these costs of storing and loading one element
_CACHED_COST, _MEMORY_COST, _CACHE_BYTES = 5, 16, 1 << 18


@dataclass(eq=False)
class Group:
    """A kernel that stores `roots`, which are listed last first. With `extents` of None, a step of another kind.

    Groups of higher rank run first.
    """

    rank: int
    extents: Shape | None
    roots: list[Node] = field(default_factory=list)
    unrolled: tuple[int, ...] = ()
    cuts: set[tuple[int, int]] = field(default_factory=set)  # (axis, the counter at which a new nest starts)
    patched: bool = False
    ordered: bool = False
    closed: bool = False  # no more nodes may join it
    pinned: bool = False  # it cannot be moved earlier, since a group that it depends on is already placed

    @cached_attribute
    def counters(self) -> list[Point]:
        return unroll(self.extents or (), self.unrolled)

    @cached_attribute
    def box(self) -> Box:
        return tuple((0, 1 if axis in self.unrolled else n) for axis, n in enumerate(self.extents or ()))


Uses = dict[tuple[Group, Point | None], Box]  # an index of None asks for the whole array in memory


def unroll(extents: Shape, axes: tuple[int, ...]) -> list[Point]:
    """The loop counters in each copy of a body whose `axes` are unrolled."""
    return list(itertools.product(*(range(n) if axis in axes else [counter(axis)] for axis, n in enumerate(extents))))


def spread(counters: Point, shape: Shape) -> Point:
    """An index into `shape` from the counters of its axes that are longer than 1."""
    remaining = iter(counters)
    return tuple([0 if n == 1 else next(remaining) for n in shape])


class Fusion:
    """`groups` holds the kernels in running order, and `home` the group of each node that is not recomputed."""

    def __init__(self, graph: Graph) -> None:
        self.tiny = graph.tiny
        self.home: dict[Node, Group] = {}
        self.stored: set[Node] = set()
        self._layouts: dict[Node, Index] = {}  # of the stored nodes that are not in C order
        self.constants: dict[tuple[Node, Index], Op] = {}  # stored elements that bodies have found to be constant
        self.groups: list[Group] = []
        self._ranks = itertools.count()
        self._uses: defaultdict[Node, Uses] = defaultdict(dict)
        self._depth: dict[Node, int] = {}
        self._overwriter: dict[Node, Group] = {}
        self._scalars: Group | None = None  # the earliest straight-line kernel
        self._fence: Group | None = None  # the earliest group that can fail, which an earlier check must precede
        self._hash = 0
        self._cones: dict[Node, frozenset[Node]] = {}
        for node in graph.nodes:
            self._find_cone(node)
        pending = list(graph.nodes)
        while pending:
            node = pending.pop()
            if node in self._uses or isinstance(node, Call | Check | Assign):
                end = len(pending) - bool(pending and isinstance(pending[-1], Assign))  # which must stay last
                pending[end:end] = self._take_over(node)
                self._place(node)
        self.groups.sort(key=lambda group: -group.rank)

    def _take_over(self, node: Node) -> list[Node]:
        """Copy each operand that `node` would overwrite while another node still needs it. Returns the copies."""
        copies: list[Node] = []
        for number, x in enumerate(taken_by(node)):
            if isinstance(x, Constant):
                copy: Node = Constant(x.shape, x.dtype, value=x.value)
            elif x in self._uses or node.operands.count(x) > 1 or (isinstance(x, Source) and not x.owned):
                copy = Map(x.shape, x.dtype, (x,), name="copy")
            else:
                continue
            node.operands = (*node.operands[:number], copy, *node.operands[number + 1 :])
            copies.append(copy)
        return copies

    def _place(self, node: Node) -> None:
        if isinstance(node, Call):
            for result in node.results:
                self._pin(self._uses.pop(result, {}))
            group = self._fence = self._open(None)
        elif isinstance(node, Source):
            return
        else:
            uses = self._uses.pop(node, {})
            if type(node) is Node or isinstance(node, Constant):
                if all(point is not None for _, point in uses) and isinstance(node, Constant):
                    return
                group = self._open(None)
            elif math.prod(node.space) <= self.tiny and not self._is_looped_view(node, uses):
                group = self._scalar_group(node, uses)
            elif self._recomputes(node, uses):
                depth = self._depth.get(node, 0) + 1 + _HELD_DEPTH * any(map(_is_large_temporary, node.operands))
                for (group, point), box in uses.items():
                    assert point is not None
                    self._pass_on(node, group, point, box, depth)
                return
            else:
                group = self._loop_group(node, uses)
            self._pin(uses, group)
            if group.extents != () or any(other is not group or point is None for other, point in uses):
                self.stored.add(node)
                if not isinstance(node, Update) and group.extents and all(point is not None for _, point in uses):
                    self._choose_layout(node)
        group.roots.append(node)
        self.home[node] = group
        self._read_operands(node, group)

    def _read_operands(self, node: Node, group: Group) -> None:
        for x in taken_by(node):
            self._overwriter[x] = group
            self._uses[x][group, None] = ()
            group.pinned = True
        if group.extents is None:
            for x in node.operands:
                self._uses[x][group, None] = ()
        elif group.extents:
            for counters in group.counters:
                self._pass_on(node, group, spread(counters, node.space), group.box, 1)
        elif all(x.size <= self.tiny for x in node.operands):
            for x in node.operands:
                self._uses[x][group, ()] = ()
            if isinstance(node, Read) and len(node.operands) > 1:
                self._uses[node.operands[0]][group, None] = ()
        else:
            for point in points_of(node.space):
                self._pass_on(node, group, point, (), 1)

    def _pass_on(self, node: Node, group: Group, point: Point, box: Box, depth: int) -> None:
        """Record what `group` reads when it computes `node` at `point`."""
        if isinstance(node, Patch):
            group.patched = True
            group.cuts |= cuts_of(node, point, box)
            reads = [(*node.piece(number, point), inner) for number, inner in pieces_of(node, point, box)]
        else:
            reads = [(*read, box) for read in node.reads(point)]
            if isinstance(node, Read):
                self._uses[node.operands[0]][group, None] = ()
        for x, index, inner in reads:
            known = self._uses[x].setdefault((group, index), inner)
            if known != inner:
                self._uses[x][group, index] = tuple((min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(known, inner))
            if self._depth.get(x, 0) < depth:
                self._depth[x] = depth

    # Whether to store

    def _find_cone(self, node: Node) -> None:
        """Find the cone of `node`: the cheap nodes that recomputing it would evaluate, and the loads they need."""
        if node.size > self.tiny and _is_expression(node):
            cone = {node}
            for x in node.operands:
                if x in self._cones and _own_cost(x) < COSTLY:
                    cone |= self._cones[x]
                elif x.size > 1 and not isinstance(x, Constant):
                    cone.add(x)
            self._cones[node] = frozenset(itertools.islice(cone, _MAX_CONE))

    def _is_looped_view(self, node: Node, uses: Uses) -> bool:
        """Whether `node` is a view that only loops read. They index its base directly, however tiny it is."""
        return isinstance(node, View) and all(group.extents for group, _ in uses) and self._recomputes(node, uses)

    def _recomputes(self, node: Node, uses: Uses) -> bool:
        """Whether to inline `node` into each of its uses, rather than store it."""
        if not _is_expression(node) or self._depth.get(node, 0) > _MAX_DEPTH:
            return False
        if any(point is None for _, point in uses):
            return False
        for x in node.operands:
            if x in self._overwriter and any(group.rank <= self._overwriter[x].rank for group, _ in uses):
                return False
        if isinstance(node, Patch) and not _fits(node, uses):
            return False
        if isinstance(node, View) or (isinstance(node, Read) and len(node.operands) == 1):
            return True
        evaluations = sum(_count(point or (), box) for (_, point), box in uses.items())
        if evaluations <= node.size and len(uses) <= _MAX_UNROLL * SHORT:
            return True
        cone = self._cones[node]
        cost = _own_cost(node) + sum(_own_cost(x) if _own_cost(x) < COSTLY else 1 for x in cone if x is not node)
        if len(cone) == _MAX_CONE or (len(uses) - 1) * cost > _MAX_COPIES:
            return False
        storing = _CACHED_COST if node.size * node.dtype.itemsize <= _CACHE_BYTES else _MEMORY_COST
        return (evaluations - node.size) * (cost - 1) <= node.size * storing + _KERNEL_COST

    # How to store

    def offset(self, node: Node, point: Sequence[Index]) -> Index:
        """Where an element of a stored node lies in its buffer."""
        return substitute(self._layouts[node], point) if node in self._layouts else flatten(point, node.shape)

    def _choose_layout(self, node: Node) -> None:
        """An array with a short last axis is stored with its longest axis last, along which loops will vectorise."""
        lengths = [n for n in node.shape if n > 1]
        if lengths and lengths[-1] <= _SHORT_ROW and lengths[-1] % 8 and max(lengths) >= _LONG_AXIS:
            longest, counters = node.shape.index(max(lengths)), identity(node.shape)
            axes = sorted(range(len(node.shape)), key=lambda axis: axis == longest)
            self._layouts[node] = flatten([counters[a] for a in axes], tuple(node.shape[a] for a in axes))

    # Where to store

    def _open(self, extents: Shape | None) -> Group:
        self.groups.append(Group(next(self._ranks), extents))
        return self.groups[-1]

    def _pin(self, uses: Uses, home: Group | None = None) -> None:
        for group, _ in uses:
            group.pinned |= group is not home

    def _must_precede(self, node: Node) -> list[Group]:
        """The groups that overwrite an operand of `node`, and so must run after it."""
        return [self._overwriter[x] for x in node.operands if x in self._overwriter]

    def _scalar_group(self, node: Node, uses: Uses) -> Group:
        later = [group for group, _ in uses] + self._must_precede(node)
        if isinstance(node, Check) and self._fence:
            later.append(self._fence)
        group = self._scalars
        # Where a long run is cut depends on the last few nodes alone, so that repeated code gives equal kernels.
        self._hash = (2 * self._hash + zlib.crc32(str(getattr(node, "name", "")).encode(), node.size)) % (1 << 24)
        most = _MAX_SCALARS if self._hash % _CUT_ONE_IN else _MIN_SCALARS
        if group is None or len(group.roots) >= most or any(other.rank > group.rank for other in later):
            group = self._scalars = self._open(())
        if isinstance(node, Check):
            self._fence = group
        return group

    def _loop_group(self, node: Node, uses: Uses) -> Group:
        """A kernel with the same loops that may compute `node` too, or else a new one."""
        extents = tuple(n for n in node.space if n != 1)
        ordered = isinstance(node, Update) and node.name is None and any(x.size > 1 for x in node.operands[2:])
        alone = ordered or (isinstance(node, Reduce) and node.alone)
        latest = max(group.rank for group in [group for group, _ in uses] + self._must_precede(node))
        for group in [] if alone else reversed(self.groups[-_SIBLING_RANGE:]):
            if group.extents == extents and self._join(node, uses, group, latest):
                return group
        group = self._open(extents)
        group.ordered, group.closed = ordered, alone
        group.unrolled = () if alone else _short_axes(extents)
        return group

    def _join(self, node: Node, uses: Uses, group: Group, latest: int) -> bool:
        """Whether `group` can take `node`, which needs a rank of at least `latest`. The group is moved if need be."""
        moves = group.rank < latest
        if group.closed or (moves and group.pinned) or len(group.roots) >= _MAX_ROOTS:
            return False
        if group in self._must_precede(node) or self._depth.get(node, 0) > _MAX_DEPTH:
            return False
        own = [spread(counters, node.space) for counters in group.counters]
        if isinstance(node, Patch) and not _fits(node, {(group, point): group.box for point in own}):
            return False
        inside = [point for other, point in uses if other is group]
        chained = len(uses) == 1 and any(_adds_alike(node, other) for other in group.roots)
        if inside and not chained and not (_is_expression(node) and set(inside) <= set(own)):
            return False
        if moves:
            group.rank = next(self._ranks)
        return True


def _is_expression(node: Node) -> bool:
    """Whether each element of `node` can be computed on its own, so that it can be inlined."""
    return node.unrolled if isinstance(node, Reduce) else not isinstance(node, Update | Source | Constant | Call)


def _is_large_temporary(node: Node) -> bool:
    while isinstance(node, View | Read):
        node = node.operands[0]
    computed_apart = type(node) is Node or (isinstance(node, Reduce) and not node.unrolled)
    return computed_apart and node.size * node.dtype.itemsize > _CACHE_BYTES


def _adds_alike(first: Node, second: Node) -> bool:
    """Whether two nodes are successive scatter-adds along the same axes, whose terms may be interleaved."""
    return (
        isinstance(first, Update)
        and isinstance(second, Update)
        and second.operands[0] is first
        and len(first.operands) == len(second.operands) == 3
        and (first.name, first.offset, first.shape, first.space) == ("add", second.offset, second.shape, second.space)
        and second.name == "add"
    )


def _own_cost(node: Node) -> int:
    if isinstance(node, Map):
        return cost_of(node.name)
    if isinstance(node, Reduce) and node.unrolled:
        return 2 * node.operands[0].size // node.size
    return 0 if isinstance(node, View | Patch) else 1


def _count(point: Point, box: Box) -> int:
    """How often a loop over `box` evaluates the element at `point`. A loop-invariant one is hoisted."""
    return math.prod(high - low for low, high in box) if any(map(terms_of, point)) else 1


def _short_axes(extents: Shape) -> tuple[int, ...]:
    axes: list[int] = []
    for axis in reversed(range(len(extents))):
        copies = extents[axis] * math.prod(extents[other] for other in axes)
        if extents[axis] <= SHORT < max(extents) and copies <= _MAX_UNROLL:
            axes.append(axis)
    return tuple(axes)


def _fits(node: Patch, uses: Uses) -> bool:
    """Whether every kernel that reads `node` can be cut at the edges of its windows."""
    cuts: dict[Group, set[tuple[int, int]]] = {}
    for (group, point), box in uses.items():
        assert point is not None
        limits = (index for number in range(len(node.windows)) for index, _ in limits_of(node, number, point))
        if any(len(terms_of(index)) > 1 for index in limits):
            return False
        cuts.setdefault(group, set(group.cuts)).update(cuts_of(node, point, box))
    for group, edges in cuts.items():
        axes = [axis for axis, _ in edges]
        parts = [axes.count(axis) + 1 for axis in set(axes)]
        if edges != group.cuts and (group.ordered or math.prod(parts) > MAX_BOXES or max(parts) > _MAX_PARTS):
            return False
    return True
