"""Triangular solves and Cholesky factors, by substitution over the tiles of a product.

A panel of right-hand sides is packed once and solved in place. For each tile of its rows, a product gives the terms
from all earlier tiles, and only those within the tile are subtracted one by one. Panels are independent, so threads
share them. A Cholesky factor obeys the same recurrence, in which the triangle is the part of the result that is done.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fad.backends.llvm.builder import Function, Value, constant, i64
from fad.backends.llvm.library.products import chunk_count
from fad.backends.llvm.library.routines import Arguments, Word, address_of, counting, stack_words, strides_of
from fad.backends.llvm.library.tiles import Tile, Vectors, choose_tile, packer, sums_of_products
from fad.backends.llvm.machine import host
from fad.backends.loops.affine import Shape, contiguous
from fad.backends.loops.graph import Graph
from fad.backends.loops.nodes import Node
from fad.backends.loops.plan import Buffer, LibraryCall, Strided
from fad.core.ir import Type
from fad.primitives.linalg.compiled import pivot_margin

_ROW_CYCLES = 40  # to finish one row of a panel


class _System(NamedTuple):
    """The words of a call. The triangle has `n` rows, and there are `k` right-hand sides."""

    pack: Any
    n: Any
    k: Any
    a_down: Any
    a_across: Any
    b_down: Any
    b_across: Any
    direction: Any  # 1 for a lower triangle, and -1 for an upper one, which is solved from its last row
    unit: Any  # whether the diagonal is taken to be ones
    parts: Any  # tasks for each matrix
    tasks: Any
    chunks: Any
    scratch_bytes: Any


def substitution(graph: Graph, a: Node, b: Node, lower: bool, unit: bool = False) -> Node:
    """x in `a @ x = b`, for stacks that broadcast."""
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:])
    return _call(graph, a, b, shape, lower, unit)


def upper_cholesky(graph: Graph, a: Node) -> Node:
    """The transposed factor of the lower triangle of `a`. What lies below its diagonal is arbitrary."""
    return _call(graph, None, graph.swap(a), a.shape, lower=True, unit=False)


def _call(graph: Graph, a: Node | None, b: Node, shape: Shape, lower: bool, unit: bool) -> Node:
    *stack, n, k = shape
    tile, matrices = choose_tile(b.dtype, n, k, host()), math.prod(stack)
    panels = -(-k // tile.columns)
    cycles = matrices * panels * n * (n / tile.rows * tile.cycles / (6 if a is None else 2) + _ROW_CYCLES)
    parts = 1 if a is None else panels
    chunks = chunk_count(matrices * parts, cycles)
    scratch = Type((chunks, (n + tile.rows) * tile.columns), b.dtype)
    operands = [b] if a is None else [a, b]
    layouts = [graph.layout(x) for x in operands]

    def make(inputs: list[Buffer], results: list[Buffer]) -> LibraryCall:
        x = Strided(results[0], shape, contiguous(shape))
        given = [Strided(buffer, node.shape, offset) for buffer, node, (_, offset) in zip(inputs, operands, layouts)]
        arrays = [x if a is None else given[0], given[-1], x, Strided(results[1], (), 0)]
        a_down, a_across = strides_of(arrays[0])[-2:][:: -1 if a is None else 1]
        b_down, b_across = strides_of(arrays[1])[-2:]
        words = _System(
            packer(tile, b_down, b_across), n, k, a_down, a_across, b_down, b_across, 1 if lower else -1, unit,
            parts, matrices * parts, chunks, scratch.shape[1] * b.dtype.itemsize,
        )  # fmt: skip
        name, every = "cholesky" if a is None else "substitute", [*words, *stack_words(tuple(stack), arrays[:3])]
        return LibraryCall(name, address_of(_routine, tile, a is None), arrays, every, int(2 * cycles), chunks)

    return graph.call(make, [base for base, _ in layouts], [Type(shape, b.dtype), scratch])[0]


def _routine(tile: Tile, factors: bool) -> Function:
    """Its arrays are the triangle, the right-hand sides, the result, and a panel and a tile for each chunk."""
    arguments = Arguments(4)
    f, s, size = arguments.f, arguments.record(_System), tile.dtype.itemsize
    scratch, whole = arguments.arrays[3] + arguments.chunk * s.scratch_bytes, Vectors(f, tile)
    spare, first = scratch + s.n * tile.row_bytes, (s.n - 1).unless(s.direction > 0, 0)
    panel, panel_down = scratch + first * tile.row_bytes, s.direction * tile.row_bytes
    a_down, a_across, x_down = s.a_down * s.direction, s.a_across * s.direction, s.k * s.direction * size

    def remainder(row: Word, start: Word, triangle_row: Word) -> list[Value]:
        """A row of the panel, less the terms of all earlier rows. The tile that starts at `start` is in `spare`."""
        given, earlier = whole.load(panel + row * panel_down), whole.load(spare + (row - start) * tile.row_bytes)
        cells = [f.variable(f.binary("fsub", *pair)) for pair in zip(given, earlier)]
        with counting(f, start, row) as other:
            factor = whole.broadcast((triangle_row + other * a_across).pointer)
            negated = f.new(factor.element, factor.width, f"fneg {factor}")
            for cell, y in zip(cells, whole.load(panel + other * panel_down)):
                f.store(cell, f.intrinsic("fmuladd", negated, y, f.load(cell, y.element, y.width)))
        return [f.load(cell, whole.element, tile.lanes) for cell in cells]

    def pivot(here: Word, values: list[Value], column: Word, diagonal: Word) -> Value:
        """The factor's diagonal entry: a square root if the row crosses the diagonal at `column` of the panel."""
        with f.when(column > -1):
            entry = (here + column * size).pointer
            least = f.binary("fmul", f.intrinsic("fabs", f.load(entry, whole.element)), pivot_margin(tile.dtype))
            whole.store(here, values)
            square = f.load(entry, whole.element)
            f.store(diagonal.pointer, f.intrinsic("sqrt", f.select(f.compare("ogt", square, least), square, np.nan)))
        return f.load(diagonal.pointer, whole.element)

    with arguments.share_of(s.tasks, s.chunks) as task:
        a, b, x = arguments.matrices(task // s.parts, 3)
        a, x = a + first * (s.a_down + s.a_across), x + first * s.k * size
        with counting(f, task % s.parts * tile.columns, s.k, s.parts * tile.columns) as j:
            width = (s.k - j).at_most(tile.columns)
            height, part = j + width if factors else s.n, Vectors(f, tile, width)
            s.pack.call(scratch, tile.columns, b + j * s.b_across, s.b_down, s.b_across, height, width)
            with counting(f, 0, height, tile.rows) as i:
                rows = [a + (i + r).at_most(height - 1) * a_down for r in range(tile.rows)]
                for r, sums in enumerate(sums_of_products(f, tile, rows, a_across, panel, panel_down, i)):
                    whole.store(spare + r * tile.row_bytes, sums)
                with counting(f, i, (i + tile.rows).at_most(height)) as row:
                    here, diagonal = panel + row * panel_down, a + row * (a_down + a_across)
                    values = remainder(row, i, a + row * a_down)
                    divisor = (
                        pivot(here, values, row - j, diagonal) if factors else f.load(diagonal.pointer, whole.element)
                    )
                    divisors = f.splat(f.select(s.unit > 0, constant(whole.element, 1), divisor), tile.lanes)
                    values = [f.binary("fdiv", value, divisors) for value in values]
                    whole.store(here, values)
                    part.store(x + row * x_down + j * size, values)
                    if factors:  # the square divided by its root may have been rounded otherwise
                        f.store(diagonal.pointer, divisor)
    f.finish(i64(0))
    return f
