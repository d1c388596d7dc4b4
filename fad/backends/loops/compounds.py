"""Primitives that are built from maps, reductions and gathers, and so fuse like any others."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fad.backends.loops.affine import Shape, identity
from fad.backends.loops.graph import SHORT, Graph
from fad.backends.loops.nodes import BOOL, INT, Counter, Node, Source, broadcast_point
from fad.core.primitive import Flags

_MOST_SPARSE_TERMS = 10_000  # beyond this, SciPy is quicker, even with the cost of calling it
_COMPLEX_WORK = 128  # a complex matrix product goes to a library at this many times fewer multiplications


def _terms(graph: Graph, a: Node, b: Node, absorbing: Flags | None) -> Node:
    """`a * b`, without the terms that a zero absorbs if `absorbing` is given. See `fad.primitives.absorbing`."""
    terms, zero = graph.map("multiply", a, b), graph.zeros((), a.dtype)
    for x, other, flag in zip((a, b), (b, a), absorbing or ()):
        absorbed = graph.map("equal", x, zero, dtype=BOOL)
        if not flag:
            absorbed = graph.map("logical_and", absorbed, graph.map("isinf", other, dtype=BOOL))
        terms = graph.map("where", absorbed, zero, terms)
    return terms


def matmul(graph: Graph, a: Node, b: Node, shape: Shape, most_products: int, absorbing: Flags | None) -> Node | None:
    a = graph.reshape(a, (1, *a.shape)) if len(a.shape) == 1 else a
    b = graph.reshape(b, (*b.shape, 1)) if len(b.shape) == 1 else b
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    sizes = rows, inner, columns
    most_products //= _COMPLEX_WORK if a.dtype.kind == "c" else 1
    if a.dtype.kind in "fc" and min(sizes) > SHORT and math.prod(sizes) > most_products:
        return None
    left, right = graph.reshape(a, (*a.shape, 1)), graph.reshape(b, (*b.shape[:-2], 1, inner, columns))
    terms = _terms(graph, left, right, absorbing)
    return graph.reshape(graph.reduce("add", terms, [len(terms.shape) - 2], alone=min(sizes) > SHORT), shape)


def sparse_matmul(
    graph: Graph, x: Node, csr: Sequence[Node], shape: Shape, transposed: bool, absorbing: Flags | None
) -> Node | None:
    """Each entry of a constant matrix takes a row of `x`, and adds it to a row of the result."""
    entries, *pattern = csr
    columns, starts = (part.buffer.data if isinstance(part, Source) else None for part in pattern)
    if columns is None or starts is None or entries.size * math.prod(shape[1:]) > _MOST_SPARSE_TERMS:
        return None
    rows = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    if len(rows) != len(columns):  # the CSR arrays have unused entries at the end
        return None
    read, written = (graph.literal(at.astype(INT)) for at in ((rows, columns) if transposed else (columns, rows)))
    taken = graph.gather(x, [0], [graph.checked(read, 0, x.shape[0])], (entries.size, *shape[1:]))
    terms = _terms(graph, taken, graph.reshape(entries, (entries.size, *[1] * len(shape[1:]))), absorbing)
    return graph.scatter(graph.zeros(shape, x.dtype), terms, [0], [graph.checked(written, 0, shape[0])], "add")


def convolve(
    graph: Graph, a: Node, b: Node, window: Sequence[range], shape: Shape, most_taps: float, absorbing: Flags | None
) -> Node | None:
    """`out[k] = Σ a[k - j] * b[j]` over the last axes, with `b` the smaller operand."""
    n = len(window)
    if math.prod(a.shape[-n:]) < math.prod(b.shape[-n:]):
        a, b, absorbing = b, a, absorbing and absorbing[::-1]
    taps = b.shape[-n:]
    if not (a.size and b.size) or (len(shape) == 1 and min(b.size, shape[0]) > most_taps):
        return None
    space = (*shape, *taps)
    counters = identity(space)
    batch, k, j = counters[: -2 * n], counters[-2 * n : -n], counters[-n:]
    before = [max(m - 1 - span.start, 0) for span, m in zip(window, taps)]
    padded = tuple(first + max(span.stop, m) for first, span, m in zip(before, window, a.shape[-n:]))
    point = [ki + ji * -1 + span.start + first for ki, ji, span, first in zip(k, j, window, before)]

    def shifted(x: Node) -> Node:
        if padded != x.shape[-n:]:
            inside = [*map(range, x.shape[:-n]), *(range(first, first + m) for first, m in zip(before, x.shape[-n:]))]
            x = graph.write_slice(graph.zeros((*x.shape[:-n], *padded), x.dtype), x, inside)
        return graph.view(x, space, broadcast_point((*batch, *point), x.shape))

    terms = _terms(graph, shifted(a), graph.view(b, space, broadcast_point((*batch, *j), b.shape)), absorbing)
    if padded != a.shape[-n:]:  # a zero of the padding must not meet an infinity of `b`
        ones, zero = graph.constant(a.dtype.type(1), a.shape[-n:]), graph.zeros((), a.dtype)
        terms = graph.map("where", graph.map("not_equal", shifted(ones), zero, dtype=BOOL), terms, zero)
    return graph.reduce("add", terms, range(len(shape), len(space)))


def first_extreme(graph: Graph, name: str, x: Node, axis: int) -> Node:
    """`argmax` if `name` is "maximum", else `argmin`: the first position that holds the extreme value or a NaN."""
    kept = identity(x.shape)[:axis] + identity(x.shape)[axis + 1 :]
    extreme = graph.view(graph.reduce(name, x, [axis]), x.shape, kept)
    found = graph.map("logical_or", graph.map("equal", x, extreme, dtype=BOOL), graph.map("isnan", x, dtype=BOOL))
    positions, last = graph.add(Counter(x.shape, INT, axis=axis)), graph.constant(np.int64(x.shape[axis] - 1))
    return graph.reduce("minimum", graph.map("where", found, positions, last), [axis])


def searchsorted(graph: Graph, table: Node, values: Node, side: str) -> Node:
    """Bisection without branches, so that it vectorises. NaN sorts last."""
    is_nan = graph.map("isnan", values, dtype=BOOL)

    def advanced(position: Node, ahead: int, by: int) -> Node:
        """`position + by` where `table[position + ahead]` sorts before the value, and `position` elsewhere."""
        entry = graph.gather(graph.slice(table, [range(ahead, table.size)]), [0], [position], values.shape)
        if side == "left":
            is_less = graph.map("less", entry, values, dtype=BOOL)
            passed = graph.map("where", is_nan, graph.map("equal", entry, entry, dtype=BOOL), is_less)
        else:
            passed = graph.map("logical_or", is_nan, graph.map("less_equal", entry, values, dtype=BOOL))
        return graph.map("where", passed, graph.map("add", position, graph.constant(np.int64(by))), position)

    position, remaining = graph.zeros(values.shape, INT), table.size
    while half := remaining // 2:
        position, remaining = advanced(position, half, half), remaining - half
    return advanced(position, 0, 1) if remaining else position
