"""Interval analysis of int64 nodes, which shows that most indices in a loop need no check."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable

from fad.backends.loops.nodes import INT, Constant, Map, Node, Read, Source, View

Interval = tuple[float, float]
"""The least and the greatest value of any element."""

UNBOUNDED: Interval = (-math.inf, math.inf)

_LARGEST = 2**62  # a result that may be larger may also wrap around
_DEEPEST = 16
# Each takes its extremes where its operands take theirs.
_AT_CORNERS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
}


class Bounds:
    """The intervals of one block's nodes, found on demand."""

    def __init__(self) -> None:
        self._known: dict[Node, Interval] = {}

    def assume(self, x: Node, interval: Interval) -> None:
        if interval is not UNBOUNDED:
            self._known[x] = interval

    def of(self, x: Node, depth: int = _DEEPEST) -> Interval:
        if x.dtype != INT or not depth:
            return UNBOUNDED
        if x not in self._known:
            self._known[x] = self._found(x, depth - 1)
        return self._known[x]

    def _found(self, x: Node, depth: int) -> Interval:
        if isinstance(x, Constant):
            return int(x.value), int(x.value)
        if isinstance(x, Source) and x.buffer.data is not None:
            return int(x.buffer.data.min()), int(x.buffer.data.max())
        if isinstance(x, View | Read):
            return self.of(x.operands[0], depth)
        if not isinstance(x, Map):
            return UNBOUNDED
        parts = [self.of(operand, depth) for operand in x.operands]
        if x.name in ("minimum", "maximum"):
            pick = min if x.name == "minimum" else max
            return pick(low for low, _ in parts), pick(high for _, high in parts)
        if x.name == "where":
            return min(parts[1][0], parts[2][0]), max(parts[1][1], parts[2][1])
        if x.name == "remainder" and parts[1][0] > 0:
            return 0, parts[1][1] - 1
        if x.name in _AT_CORNERS and all(abs(end) < _LARGEST for part in parts for end in part):
            corners = list(itertools.starmap(_AT_CORNERS[x.name], itertools.product(*parts)))
            return (min(corners), max(corners)) if max(map(abs, corners)) < _LARGEST else UNBOUNDED
        return UNBOUNDED
