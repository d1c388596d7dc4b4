"""Which arrays share memory, whether they are plain or traced."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fad.array.views import ReshapeView, TransposeView, WindowView, root_of
from fad.core.tracing import ARRAY, Tracer
from fad.primitives.windows import as_slice

_FEW_PAIRS = 64  # up to this many, trying each pair is quicker than sorting the arrays by address
_MAX_WORK = 100_000  # the exact test can take exponential time; past this many steps, the arrays count as overlapping


def is_array(x: object) -> bool:
    """Whether `x` is an ndarray or a tracer for one. Unlike a scalar, it can be written to."""
    return x._kind is ARRAY if type(x) is Tracer else issubclass(type(x), np.ndarray)


def elements_of(x: Tracer) -> np.ndarray:
    """The flat positions in its storage that a traced array covers. For an unusual view, those of its parent."""
    root, chain = root_of(x), []
    while x is not root:
        chain.append(x._view)
        x = x._view.parent
    positions = np.arange(math.prod(root.shape)).reshape(root.shape)
    for view in reversed(chain):
        if type(view) is WindowView:
            positions = positions[(*[as_slice(e) if isinstance(e, range) else e for e in view.window], ...)]
        elif type(view) is TransposeView:
            positions = positions.transpose(view.axes)
        elif isinstance(view, ReshapeView):
            positions = positions.reshape(view.shape)
        else:
            break
    return positions


def overlap(a: Any, b: Any) -> bool:
    """Whether a write to the array `a` may show in the array `b`."""
    if type(a) is Tracer and type(b) is Tracer:
        first, second = root_of(a), root_of(b)
        if first is not second:
            return bool(first._may_alias) and first._may_alias is second._may_alias
        return bool(np.isin(elements_of(a), elements_of(b)).any())
    if type(a) is Tracer or type(b) is Tracer:
        return False
    try:
        return bool(np.shares_memory(a, b, _MAX_WORK))  # type: ignore[arg-type, call-overload, unused-ignore]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(x: Any) -> bool:
    """Whether two elements of a writable array may have one address, as `as_strided` can arrange."""
    if type(x) is Tracer or x.flags.forc or not x.flags.writeable:
        return False
    extent = x.itemsize
    for stride, n in sorted((abs(stride), n) for stride, n in zip(x.strides, x.shape, strict=True) if n > 1):
        if stride < extent:
            return True
        extent += stride * (n - 1)
    return False


def _neighbours(values: Sequence[Any]) -> Iterator[tuple[int, int]]:
    """The pairs of plain arrays whose ranges of addresses meet, and of traced arrays that may have one storage."""
    spans, storages = [], dict[int, list[int]]()
    for i, x in enumerate(values):
        if type(x) is Tracer:
            root = root_of(x)
            group = storages.setdefault(id(root._may_alias or root), [])
            yield from ((i, j) for j in group)
            group.append(i)
        elif is_array(x):
            spans.append((*byte_bounds(x), i))
    unfinished: list[tuple[int, int]] = []
    for start, stop, i in sorted(spans):
        unfinished = [(end, j) for end, j in unfinished if end > start]
        yield from ((i, j) for _, j in unfinished)
        unfinished.append((stop, i))


def find_overlap(values: Sequence[Any], written: Collection[int]) -> tuple[int, int] | None:
    """The position of a written array in `values`, and of another that overlaps it; `None` if there is no such pair."""
    if len(written) * len(values) <= _FEW_PAIRS:
        for i in written:
            for j, other in enumerate(values):
                if i != j and is_array(other) and overlap(values[i], other):
                    return i, j
        return None
    written = set(written)
    for i, j in _neighbours(values):
        if (i in written or j in written) and overlap(values[i], values[j]):
            return (i, j) if i in written else (j, i)
    return None
