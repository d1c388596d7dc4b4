"""Builds the nodes of one block, in program order. Reshapes, transposes and slices become indexing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from fad.backends.constants import interned
from fad.backends.loops.affine import Index, Point, Shape, contiguous, counter, flatten, identity, substitute, terms_of
from fad.backends.loops.bounds import UNBOUNDED, Bounds, Interval
from fad.backends.loops.nodes import (
    BOOL,
    INT,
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
    Window,
    broadcast_point,
    neutral,
    taken_by,
)
from fad.backends.loops.plan import Buffer, ErrorMaker
from fad.core.ir import Type
from fad.core.ownership import compact

SHORT = 4  # an axis this short is unrolled
MAX_BOXES = 27  # the most nests that the edges of windows may cut a kernel into
_MAX_PIECES = 8
_SMALL_WINDOW = 8  # a window under 1/8 of its array is written in place

StaticIndex = Sequence[int | range]
N = TypeVar("N", bound=Node)


class Graph:
    """The nodes of one block. An array of at most `tiny` elements is computed element by element, in registers."""

    def __init__(self, tiny: int) -> None:
        self.tiny = tiny
        self.nodes: list[Node] = []
        self.bounds = Bounds()
        self._in_range: set[tuple[Node, int]] = set()  # each index that has been checked, with its axis's length

    def add(self, node: N) -> N:
        for operand in taken_by(node):
            operand.updated = True
        self.nodes.append(node)
        return node

    def constant(self, value: np.generic, shape: Shape = ()) -> Node:
        return self.add(Constant(shape, value.dtype, value=value))

    def zeros(self, shape: Shape, dtype: np.dtype[Any]) -> Node:
        return self.constant(np.zeros(1, dtype)[0], shape)

    def source(self, buffer: Buffer, shape: Shape, owned: bool = False, bounds: Interval = UNBOUNDED) -> Node:
        if not buffer.size:
            return self.zeros(shape, buffer.dtype)
        node = self.add(Source(shape, buffer.dtype, buffer=buffer, owned=owned))
        self.bounds.assume(node, bounds)
        return node

    def literal(self, value: np.ndarray) -> Node:
        if not value.size:
            return self.zeros(value.shape, value.dtype)
        data = interned(np.require(compact(value), requirements=["C", "A"]), value)
        if data.size == 1 or not data.reshape(-1).view(np.uint8).any():
            return self.constant(data.flat[0], value.shape)
        return self.broadcast(self.source(Buffer(data.size, data.dtype, data), data.shape), value.shape)

    def map(self, name: str, *operands: Node, dtype: np.dtype[Any] | None = None) -> Node:
        shapes = {x.shape for x in operands} - {()}
        shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
        return self.add(Map(shape, operands[-1].dtype if dtype is None else dtype, operands, name=name))

    def call(
        self,
        make: Callable[[list[Buffer], list[Buffer]], Any],
        operands: Sequence[Node],
        types: Sequence[Type],
        taken: int = 0,
    ) -> list[Node]:
        call = self.add(Call((), BOOL, tuple(operands), make=make, taken=taken))
        call.results = [Node(*type) for type in types]
        return [result if result.size else self.zeros(result.shape, result.dtype) for result in call.results]

    def check(self, holds: Node, error: ErrorMaker, culprit: Node | None = None) -> None:
        self.add(Check((), BOOL, (holds, culprit or self.zeros((), INT)), error=error))

    def reduce(self, name: str, x: Node, axes: Sequence[int], alone: bool = False) -> Node:
        shape = tuple(n for axis, n in enumerate(x.shape) if axis not in axes)
        if not x.size:
            return self.constant(neutral(name, x.dtype), shape)
        terms = math.prod(x.shape[axis] for axis in axes)
        unrolled = terms <= SHORT or (x.size <= SHORT * self.tiny and x.size <= terms * self.tiny)
        return self.add(Reduce(shape, x.dtype, (x,), name=name, axes=tuple(axes), unrolled=unrolled, alone=alone))

    def reduce_all(self, name: str, x: Node) -> Node:
        return self.reduce(name, x, range(len(x.shape))) if x.shape else x

    # Movement

    def view(self, x: Node, shape: Shape, point: Point) -> Node:
        if isinstance(x, Constant):
            return self.constant(x.value, shape)
        if 0 in shape:
            return self.zeros(shape, x.dtype)
        if _is_window(x):
            if isinstance(x, Read):
                return self.read(x.operands[0], shape, substitute(x.offset, point))
            ((x, point),) = x.reads(point)
        if shape == x.shape and point == identity(shape):
            return x
        return self.add(View(shape, x.dtype, (x,), point=point))

    def read(self, x: Node, shape: Shape, offset: Index, *position: Node) -> Node:
        if isinstance(x, Constant):
            return self.constant(x.value, shape)
        if shape == x.shape and not position and offset == contiguous(shape):
            return x
        return self.add(Read(shape, x.dtype, (x, *position), offset=offset))

    def layout(self, x: Node) -> tuple[Node, Index]:
        """The array whose memory holds `x`, and the offset there of each element of `x`."""
        if isinstance(x, Constant):
            return self.constant(x.value), 0
        if not _is_window(x):
            return x, contiguous(x.shape)
        base = x.operands[0]
        return base, x.offset if isinstance(x, Read) else flatten(x.reads(identity(x.shape))[0][1], base.shape)

    def dense_layout(self, x: Node) -> tuple[Node, Index]:
        """Like `layout`, but the array holds each element of `x` once and nothing else. It may be `x` itself."""
        (base, offset), size = self.layout(x), 1
        for axis, stride in sorted(terms_of(offset), key=lambda term: term[1]):
            size *= x.shape[axis] * (stride == size)
        return (base, offset) if size == base.size == x.size else (x, contiguous(x.shape))

    def memory(self, x: Node) -> Node:
        """`x`, or the array that it is a reshape of."""
        base, offset = self.layout(x) if _is_window(x) else (x, None)
        return base if base.size == x.size and offset == contiguous(x.shape) else x

    def broadcast(self, x: Node, shape: Shape) -> Node:
        return self.view(x, shape, broadcast_point(identity(shape), x.shape))

    def transpose(self, x: Node, axes: Sequence[int]) -> Node:
        shape = tuple(x.shape[axis] for axis in axes)
        counters = identity(shape)
        return self.view(x, shape, tuple(counters[axes.index(axis)] for axis in range(len(axes))))

    def swap(self, x: Node) -> Node:
        """Each matrix of a stack, transposed."""
        n = len(x.shape)
        return self.transpose(x, [*range(n - 2), n - 1, n - 2])

    def reshape(self, x: Node, shape: Shape) -> Node:
        x = self.memory(x)
        point = _split_axes(x.shape, shape) if x.size else ()
        if point is not None:
            return self.view(x, shape, point)
        base, offset = self.layout(x)
        start = substitute(offset, [0] * len(x.shape))
        if offset != contiguous(x.shape) + start:
            base, start = x, 0
        return self.read(base, shape, contiguous(shape) + start)

    def slice(self, x: Node, index: StaticIndex) -> Node:
        return self.view(x, *_window_point(index))

    def roll(self, x: Node, shift: int, axis: int) -> Node:
        n = x.shape[axis]
        halves = [self.slice(x, _along(x.shape, axis, span)) for span in (range(n - shift, n), range(n - shift))]
        return self.concatenate(halves, axis)

    def concatenate(self, parts: Sequence[Node], axis: int) -> Node:
        parts = [part for part in parts if part.size]
        first = parts[0]
        shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
        windows, start = [], 0
        for part in parts:
            windows.append(_along(shape, axis, range(start, start + part.shape[axis])))
            start += part.shape[axis]
        if len(parts) <= _MAX_PIECES or math.prod(shape) <= self.tiny:
            return self.add(Patch(shape, first.dtype, tuple(parts), windows=windows))
        result = self.add(Node(shape, first.dtype))
        for part, window in zip(parts, windows):
            result = self.update(result, part, flatten(_window_point(window)[1], shape), None)
        return result

    # Writes

    def update(self, x: Node, value: Node, offset: Index, name: str | None, *position: Node) -> Node:
        if not value.size:
            return x
        return self.add(Update(x.shape, x.dtype, (self.memory(x), value, *position), offset=offset, name=name))

    def write_in_place(self, x: Node, value: Node, index: StaticIndex, name: str | None) -> Node:
        return self.update(x, value, flatten(_window_point(index)[1], x.shape), name)

    def write_slice(self, x: Node, value: Node, index: StaticIndex, name: str | None = None) -> Node:
        """`x` with `value` put in a window, or combined with it by the op `name`."""
        window = tuple(range(i, i + 1) if isinstance(i, int) else i for i in index)
        window = tuple(range(span[0], span[0] + 1) if len(span) == 1 else span for span in window)
        if not value.size or (x.size > self.tiny and not _fuses(window, x.shape)):
            return self.write_in_place(x, value, index, name)
        if name:
            value = self.map(name, self.slice(x, index), value)
        pieces = self.reshape(value, tuple(map(len, window))), x
        return self.add(Patch(x.shape, x.dtype, pieces, windows=[window, tuple(map(range, x.shape))]))

    # Integer arrays

    def checked(self, index: Node, axis: int, n: int) -> Node:
        """`index` with a bounds check, and negative entries wrapped.

        It is also clamped, so that accesses stay in bounds wherever the check is scheduled.
        """
        least, most = self.bounds.of(index)
        if least >= 0 and most < n:
            return index
        zero, size = self.zeros((), INT), self.constant(np.int64(n))
        if least >= 0 and (run := _run_of(index)) and (last := int(self.bounds.of(run[2])[1])) < n:
            start, _, steps = run  # only the start needs a check, and the index stays a run
            end = self.map("add", start, self.constant(np.int64(last)))
            self.check(self.map("less", end, size, dtype=BOOL), partial(_out_of_bounds, axis, n), end)
            return self.map("add", self.map("clamp", start, self.constant(np.int64(n - 1 - last))), steps)
        if -n <= least and most < n:
            return self.map("where", self.map("less", index, zero, dtype=BOOL), self.map("add", index, size), index)
        if (index, n) not in self._in_range:
            self._in_range.add((index, n))
            lowest, highest = self.reduce_all("minimum", index), self.reduce_all("maximum", index)
            above = self.map("greater_equal", highest, size, dtype=BOOL)
            below = self.map("less", lowest, self.constant(np.int64(-n)), dtype=BOOL)
            holds = self.map("logical_not", self.map("logical_or", above, below))
            self.check(holds, partial(_out_of_bounds, axis, n), self.map("where", above, highest, lowest))
        wrapped = self.map("where", self.map("less", index, zero, dtype=BOOL), self.map("add", index, size), index)
        return self.map("clamp", wrapped, self.constant(np.int64(n - 1)))

    def _address(self, shape: Shape, offset: Index, axes: Sequence[int], indices: Sequence[Node]) -> tuple[Index, Node]:
        """The fixed and the computed part of the offsets in a window, for an array of `shape` laid out by `offset`."""
        others = tuple(n for axis, n in enumerate(shape) if axis not in axes)
        leading = np.broadcast_shapes(*(index.shape for index in indices))
        counters = iter(identity(leading + others)[len(leading) :])
        strides = {} if isinstance(offset, int) else dict(offset.terms)
        fixed = substitute(offset, [0 if axis in axes else next(counters) for axis in range(len(shape))])
        scaled = []
        for axis, index in zip(axes, indices):
            if (run := _run_of(index)) and index.shape == leading:  # a dynamic slice, which needs no gather
                index, fixed = run[0], run[1] * strides.get(axis, 0) + fixed
            scaled.append(self.map("multiply", index, self.constant(np.int64(strides.get(axis, 0)))))
        position, *terms = scaled
        for term in terms:
            position = self.map("add", position, term)
        return fixed, self.reshape(position, leading + (1,) * len(others)) if position.shape else position

    def gather(self, x: Node, axes: Sequence[int], indices: Sequence[Node], shape: Shape) -> Node:
        if not x.size or 0 in shape:
            return self.zeros(shape, x.dtype)
        base, offset = self.layout(x)
        return self.read(base, shape, *self._address(x.shape, offset, axes, indices))

    def scatter(self, x: Node, value: Node, axes: Sequence[int], indices: Sequence[Node], name: str | None) -> Node:
        if not x.size or not value.size:
            return x
        offset, position = self._address(x.shape, contiguous(x.shape), axes, indices)
        return self.update(x, value, offset, name, position)


def _is_window(x: Node) -> bool:
    """Whether `x` only rearranges an array that can still be read."""
    return isinstance(x, View | Read) and len(x.operands) == 1 and not x.operands[0].updated


def _run_of(index: Node) -> tuple[Node, Index, Node] | None:
    """The parts of a scalar plus constants that rise evenly from 0: the scalar, and the rest as an index and a node."""
    if not isinstance(index, Map) or index.name != "add" or len(index.shape) != 1:
        return None
    start, steps = sorted(index.operands, key=lambda x: len(x.shape))
    data = steps.buffer.data if isinstance(steps, Source) and not start.shape else None
    if data is None or data.size < 2 or data[1] <= 0 or not np.array_equal(data, data[1] * np.arange(data.size)):
        return None
    return start, counter(0) * int(data[1]), steps


def is_arange(x: Node) -> bool:
    """Whether `x` is the constant vector 0, 1, 2 and so on, of int64."""
    data = x.buffer.data if isinstance(x, Source) and x.dtype == INT and len(x.shape) == 1 else None
    return data is not None and np.array_equal(data.ravel(), np.arange(x.size))


def _out_of_bounds(axis: int, n: int, index: int) -> Exception:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {n}")


def _along(shape: Shape, axis: int, span: range) -> Window:
    return tuple(span if other == axis else range(n) for other, n in enumerate(shape))


def _window_point(index: StaticIndex) -> tuple[Shape, Point]:
    """The shape of a window, and where its elements lie in the whole array."""
    shape = tuple([len(span) for span in index if isinstance(span, range)])
    counters = iter(identity(shape))
    return shape, tuple([next(counters) * i.step + int(i.start) if isinstance(i, range) else int(i) for i in index])


def _fuses(window: Window, shape: Shape) -> bool:
    """Whether a window is better fused into its readers than written in place."""
    boxes = math.prod(1 + (0 not in span) + (n - 1 not in span) for span, n in zip(window, shape))
    large = math.prod(map(len, window)) * _SMALL_WINDOW >= math.prod(shape)
    return large and boxes <= MAX_BOXES and all(abs(span.step) == 1 for span in window)


def _split_axes(old: Shape, new: Shape) -> Point | None:
    """A reshape as an index of the old array, if it only splits axes. Merging them would take a division."""
    counters, point, axis = identity(new), [], 0
    for n in old:
        first, size = axis, 1
        while size < n:
            size, axis = size * new[axis], axis + 1
        if size != n:
            return None
        point.append(flatten(counters[first:axis], new[first:axis]))
    return tuple(point)
