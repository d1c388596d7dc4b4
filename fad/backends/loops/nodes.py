"""The graph that fusion works on. A node is an array, defined by how to compute the element at any index."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from fad.backends.loops.affine import Index, Point, Shape, substitute
from fad.backends.loops.plan import Buffer, ErrorMaker

BOOL, INT = np.dtype(bool), np.dtype(np.int64)
Window = tuple[range, ...]


@dataclass(eq=False, slots=True)
class Node:
    """An array. The base class itself is an uninitialised one. `updated` says that a later node may overwrite it."""

    shape: Shape
    dtype: np.dtype[Any]
    operands: tuple[Node, ...] = ()
    size: int = field(init=False)
    updated: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        self.size = math.prod(self.shape)

    @property
    def space(self) -> Shape:
        """The iteration space: what a kernel loops over to compute this node."""
        return self.shape

    def reads(self, point: Point) -> list[tuple[Node, Point]]:
        """The elements that the one at `point` is computed from."""
        return []


@dataclass(eq=False, slots=True, kw_only=True)
class Source(Node):
    """An array that is in memory when the block starts. Only an `owned` one may be overwritten."""

    buffer: Buffer
    owned: bool = False


@dataclass(eq=False, slots=True, kw_only=True)
class Constant(Node):
    """Every element is `value`."""

    value: np.generic


@dataclass(eq=False, slots=True, kw_only=True)
class Counter(Node):
    """Every element is its own index along `axis`."""

    axis: int


@dataclass(eq=False, slots=True, kw_only=True)
class Map(Node):
    """The op `name` on operands that broadcast."""

    name: str

    def reads(self, point: Point) -> list[tuple[Node, Point]]:
        return [(x, point if x.shape == self.shape else broadcast_point(point, x.shape)) for x in self.operands]


@dataclass(eq=False, slots=True, kw_only=True)
class View(Node):
    """The operand's element at `point`, which is written in this node's axes."""

    point: Point

    def reads(self, point: Point) -> list[tuple[Node, Point]]:
        return [(self.operands[0], tuple([substitute(index, point) for index in self.point]))]


@dataclass(eq=False, slots=True, kw_only=True)
class Read(Node):
    """The element at `offset` of the first operand's memory. A second operand adds to the offset."""

    offset: Index

    def reads(self, point: Point) -> list[tuple[Node, Point]]:
        return [(x, broadcast_point(point, x.shape)) for x in self.operands[1:]]


@dataclass(eq=False, slots=True, kw_only=True)
class Patch(Node):
    """An array that is pieced together: each operand fills its window. Where windows overlap, the first wins."""

    windows: list[Window]

    def piece(self, number: int, point: Point) -> tuple[Node, Point]:
        inside = [
            (index + -span.start) * span.step if abs(span.step) == 1 else span.index(index)  # type: ignore[arg-type]
            for index, span in zip(point, self.windows[number])
        ]
        return self.operands[number], broadcast_point(tuple(inside), self.operands[number].shape)

    def piece_at(self, point: Point, corner: Shape) -> tuple[Node, Point]:
        """What `point` reads, in a loop that starts with the counters at `corner` and stays inside one window."""
        first = [substitute(index, corner) for index in point]
        number = next(n for n, window in enumerate(self.windows) if all(i in span for i, span in zip(first, window)))
        return self.piece(number, point)


@dataclass(eq=False, slots=True, kw_only=True)
class Reduce(Node):
    """The operand, combined along `axes` by the op `name`. An `unrolled` one is written out term by term."""

    name: str
    axes: tuple[int, ...]
    unrolled: bool
    alone: bool  # it gets a kernel of its own, since it needs all the registers and its own loop order

    @property
    def space(self) -> Shape:
        return self.shape if self.unrolled else self.operands[0].shape

    def reads(self, point: Point) -> list[tuple[Node, Point]]:
        operand = self.operands[0]
        if not self.unrolled:
            return [(operand, point)]
        kept = iter(point)
        choices = [range(n) if axis in self.axes else [next(kept)] for axis, n in enumerate(operand.shape)]
        return [(operand, term) for term in itertools.product(*choices)]


@dataclass(eq=False, slots=True, kw_only=True)
class Update(Node):
    """An in-place update: the second operand is written into the first, at `offset` plus the third operand if any.

    With a `name`, it is combined with what is there by that op.
    """

    offset: Index
    name: str | None

    @property
    def space(self) -> Shape:
        return self.operands[1].shape

    def reads(self, point: Point) -> list[tuple[Node, Point]]:
        return [(x, broadcast_point(point, x.shape)) for x in self.operands[1:]]


@dataclass(eq=False, slots=True, kw_only=True)
class Check(Node):
    """If the first operand is false, the run stops and raises `error(second operand)`."""

    error: ErrorMaker


@dataclass(eq=False, slots=True, kw_only=True)
class Assign(Node):
    """A parallel assignment of tiny operands to `buffers`. It comes last in a block that also reads those buffers."""

    buffers: list[Buffer]


@dataclass(eq=False, slots=True, kw_only=True)
class Call(Node):
    """A step that is not fused, such as a loop or a host call. `make(operands, results)` builds it from the buffers.

    It overwrites its first `taken` operands, which become its first results.
    """

    make: Callable[[list[Buffer], list[Buffer]], Any]
    taken: int = 0
    results: list[Node] = field(default_factory=list)


def broadcast_point(point: Point, shape: Shape) -> Point:
    """The element of an operand of `shape` that broadcasting puts at `point`."""
    return tuple([0 if n == 1 else index for index, n in zip(point[len(point) - len(shape) :], shape)])


@cache
def points_of(shape: Shape) -> list[Point]:
    return list(itertools.product(*map(range, shape)))


def taken_by(node: Node) -> Iterator[Node]:
    """The operands whose memory `node` takes over."""
    yield from node.operands[: node.taken if isinstance(node, Call) else isinstance(node, Update)]


def neutral(name: str, dtype: np.dtype[Any]) -> np.generic:
    """The value that a reduction by the op `name` starts from."""
    if name in ("add", "multiply") or dtype == BOOL:
        return dtype.type(name in ("multiply", "minimum"))
    if dtype.kind == "f":
        return dtype.type(np.inf if name == "minimum" else -np.inf)
    return dtype.type(np.iinfo(dtype).max if name == "minimum" else np.iinfo(dtype).min)
