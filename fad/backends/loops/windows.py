"""Finds where a loop crosses the edges of a `Patch`'s windows. Split there, the loop needs no bounds tests."""

from __future__ import annotations

from fad.backends.loops.affine import Affine, Index, Point
from fad.backends.loops.nodes import Patch

Box = tuple[tuple[int, int], ...]  # the start and stop of each counter


def _solve(index: Affine, span: range) -> tuple[int, int, int]:
    """The axis of an index with one term, and the bounds of the counters for which it lies in `span`."""
    ((axis, factor),) = index.terms
    low, high = sorted((span[0], span[-1]))
    if factor < 0:
        low, high = high, low
    return axis, -((index.constant - low) // factor), (high - index.constant) // factor + 1


def limits_of(node: Patch, number: int, point: Point) -> list[tuple[Index, range]]:
    """The indices that decide whether `point` is in a window."""
    return [(index, span) for index, span, n in zip(point, node.windows[number], node.shape) if len(span) < n]


def pieces_of(node: Patch, point: Point, box: Box) -> list[tuple[int, Box]]:
    """The windows that `point` can reach, and the bounds of the counters in each."""
    pieces = []
    for number in range(len(node.windows)):
        inner, limits = list(box), limits_of(node, number, point)
        for index, span in limits:
            if isinstance(index, Affine):
                axis, low, high = _solve(index, span)
                inner[axis] = max(low, inner[axis][0]), min(high, inner[axis][1])
        fixed = all(index in span for index, span in limits if isinstance(index, int))
        if fixed and all(low < high for low, high in inner):
            pieces.append((number, tuple(inner)))
            if tuple(inner) == box:
                break
    return pieces


def cuts_of(node: Patch, point: Point, box: Box) -> set[tuple[int, int]]:
    """Each axis and counter at which `point` passes from one window to another."""
    return {
        (axis, edge)
        for _, inner in pieces_of(node, point, box)
        for axis, (bounds, outer) in enumerate(zip(inner, box))
        for edge in bounds
        if outer[0] < edge < outer[1]
    }
