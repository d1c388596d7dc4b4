"""LU factors by Gaussian elimination with partial pivoting, one panel of columns after another.

The order is left-looking: a panel receives the terms of all earlier columns, as a product in tiles, and is then
factored in the cache. As in LAPACK, the pivot is the first entry of largest magnitude.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fad.backends.llvm.builder import Function, Value, constant, i64, integers
from fad.backends.llvm.library.products import chunk_count
from fad.backends.llvm.library.routines import Arguments, Word, address_of, counting, stack_words, strides_of
from fad.backends.llvm.library.tiles import Tile, Vectors, choose_tile, packer, sums_of_products
from fad.backends.llvm.machine import host
from fad.backends.loops.affine import contiguous
from fad.backends.loops.graph import Graph
from fad.backends.loops.nodes import INT, Node
from fad.backends.loops.plan import Buffer, LibraryCall, Strided
from fad.core.ir import Type
from fad.primitives.linalg.compiled import pivot_margin

_UPDATE_CYCLES = 6  # to subtract a multiple of the pivot's row from one row of a panel


class _Stack(NamedTuple):
    """The words of a call."""

    pack: Any
    n: Any
    down: Any
    across: Any
    count: Any
    chunks: Any
    scratch_bytes: Any


def lu_factors(graph: Graph, a: Node) -> list[Node]:
    """The results of the primitive `lu_factors`. The last pivot is NaN if any may be zero with other rounding."""
    *stack, n, _ = a.shape
    tile, count = choose_tile(a.dtype, n, n, host()), math.prod(stack)
    cycles = count * n * n / 2 * (_UPDATE_CYCLES + 2 / 3 * n / tile.rows / tile.columns * tile.cycles)
    chunks = chunk_count(count, cycles)
    scratch = Type((chunks, (2 * n + tile.rows) * tile.columns), a.dtype)
    base, offset = graph.layout(a)

    def make(inputs: list[Buffer], results: list[Buffer]) -> LibraryCall:
        shapes = a.shape, (*stack, n, 1), (*stack, 1, 1), ()
        arrays = [Strided(inputs[0], a.shape, offset), *map(Strided, results, shapes, map(contiguous, shapes))]
        down, across = strides_of(arrays[0])[-2:]
        words = _Stack(packer(tile, down, across), n, down, across, count, chunks, scratch.shape[1] * a.dtype.itemsize)
        every = [*words, *stack_words(tuple(stack), arrays[:4])]
        return LibraryCall("lu", address_of(_routine, tile), arrays, every, int(2 * cycles), chunks)

    types = [Type(a.shape, a.dtype), Type(a.shape[:-1], INT), Type(a.shape[:-2], a.dtype), scratch]
    return graph.call(make, [base], types)[:3]


def _routine(tile: Tile) -> Function:
    """Its arrays are the matrices, the three results, and two panels and a tile for each chunk."""
    arguments = Arguments(5)
    f, s = arguments.f, arguments.record(_Stack)
    with arguments.share_of(s.count, s.chunks) as number:
        a, *results = arguments.matrices(number, 4)
        e = _Elimination(f, tile, s.n, arguments.arrays[4] + arguments.chunk * s.scratch_bytes, *results)
        with counting(f, 0, s.n, tile.columns) as j:
            width = (s.n - j).at_most(tile.columns)
            s.pack.call(e.packed, tile.columns, a + j * s.across, s.down, s.across, s.n, width)
            e.subtract_earlier_columns(j)
            e.factor_panel(j, width)
            part = Vectors(f, tile, width)
            with counting(f, 0, s.n) as row:
                part.store(e.entry(row, j), e.whole.load(e.panel_row(row)))
        with f.when(f.load(e.doubtful, "i1")):
            f.store(e.entry(s.n - 1, s.n - 1).pointer, constant(e.whole.element, np.nan))
    f.finish(i64(0))
    return f


class _Elimination:
    """Emits the steps for one matrix. `packed` holds a panel with its rows in the matrix's own order."""

    def __init__(self, f: Function, tile: Tile, n: Word, scratch: Word, lu: Word, order: Word, sign: Word) -> None:
        self.f, self.tile, self.n, self.lu, self.order, self.sign = f, tile, n, lu, order, sign
        self.whole, self.size = Vectors(f, tile), tile.dtype.itemsize
        self.panel, self.packed, self.spare = (scratch + n * (k * tile.row_bytes) for k in range(3))
        self.doubtful = f.variable(constant("i1", 0))
        f.store(sign.pointer, constant(self.whole.element, 1))
        with counting(f, 0, n) as row:
            f.store(f.at(order.pointer, row.value), row.value)

    def entry(self, row: Word, column: Word | int) -> Word:
        return self.lu + (row * self.n + column) * self.size

    def panel_row(self, row: Word) -> Word:
        return self.panel + row * self.tile.row_bytes

    def _number(self, row: Word, column: Word) -> Value:
        return self.f.load((row + column * self.size).pointer, self.whole.element)

    def subtract_earlier_columns(self, j: Word) -> None:
        """Fill the panel that starts at column `j`. Its first `j` rows are then those of U."""
        f, tile, whole = self.f, self.tile, self.whole
        with counting(f, 0, self.n, tile.rows) as i:
            rows = [self.entry((i + r).at_most(self.n - 1), 0) for r in range(tile.rows)]
            step = Word(f, i64(self.size))
            for r, sums in enumerate(sums_of_products(f, tile, rows, step, self.panel, tile.row_bytes, i.at_most(j))):
                whole.store(self.spare + r * tile.row_bytes, sums)
            with counting(f, i, (i + tile.rows).at_most(self.n)) as row:
                given = whole.load(self.packed + self.order.word(row) * tile.row_bytes)
                earlier = whole.load(self.spare + (row - i) * tile.row_bytes)
                whole.store(self.panel_row(row), [f.binary("fsub", *pair) for pair in zip(given, earlier)])
                with counting(f, i, row.at_most(j)) as other:
                    factor = f.load(self.entry(row, other).pointer, whole.element)
                    self._subtract(self.panel_row(row), factor, whole.load(self.panel_row(other)))

    def _subtract(self, row: Word, factor: Value, other: list[Value]) -> None:
        f = self.f
        negated = f.splat(f.new(factor.element, 0, f"fneg {factor}"), self.tile.lanes)
        self.whole.store(row, [f.intrinsic("fmuladd", negated, y, x) for x, y in zip(self.whole.load(row), other)])

    def _add_magnitudes(self, values: list[Value]) -> None:
        f, whole = self.f, self.whole
        totals = zip(whole.load(self.spare), values)
        whole.store(self.spare, [f.binary("fadd", total, f.intrinsic("fabs", x)) for total, x in totals])

    def factor_panel(self, j: Word, width: Word) -> None:
        """Meanwhile `spare` has the sum of magnitudes in each column of U, which bounds the terms of its pivot."""
        f, tile, whole = self.f, self.tile, self.whole
        whole.store(self.spare, [whole.zero] * tile.vectors)
        with counting(f, 0, j) as row:
            self._add_magnitudes(whole.load(self.panel_row(row)))
        with counting(f, 0, width) as column:
            top = j + column
            self._exchange(top, self._largest(top, column), j)
            pivot, done = self._number(self.panel_row(top), column), f.convert("trunc", column.value, "i32")
            least = f.binary("fmul", self._number(self.spare, column), pivot_margin(tile.dtype))
            is_small = f.compare("ule", f.intrinsic("fabs", pivot), least)
            is_odd = f.binary("or", is_small, f.compare("uno", f.binary("fmul", pivot, 0), 0))
            f.store(self.doubtful, f.binary("or", f.load(self.doubtful, "i1"), is_odd))
            columns = (integers(range(n, n + tile.lanes), "i32") for n in range(0, tile.columns, tile.lanes))
            masks = [f.compare("sgt", lanes, f.splat(done, tile.lanes)) for lanes in columns]
            rest = [f.select(mask, x, 0) for mask, x in zip(masks, whole.load(self.panel_row(top)))]
            self._add_magnitudes(rest)
            with counting(f, self.panel_row(top + 1), self.panel_row(self.n), tile.row_bytes) as row:
                factor = f.binary("fdiv", self._number(row, column), pivot)
                self._subtract(row, factor, rest)
                f.store((row + column * self.size).pointer, factor)

    def _largest(self, top: Word, column: Word) -> Word:
        """The row of the pivot. A branch is quicker here than a chain of selects, since it is seldom taken."""
        f = self.f
        chosen, largest = f.variable(top.value), f.variable(constant(self.whole.element, 0))
        with counting(f, top, self.n) as row:
            magnitude = f.intrinsic("fabs", self._number(self.panel_row(row), column))
            with f.when(f.compare("ogt", magnitude, f.load(largest, self.whole.element))):
                f.store(chosen, row.value)
                f.store(largest, magnitude)
        return Word(f, f.load(chosen))

    def _exchange(self, first: Word, second: Word, j: Word) -> None:
        """Exchange two rows in the panel, in the `j` columns of L before it, and in the order."""
        f, whole = self.f, self.whole

        def swap(here: Word, there: Word) -> None:
            x, y = whole.load(here), whole.load(there)
            whole.store(here, y)
            whole.store(there, x)

        with f.when(second > first):
            swap(self.panel_row(first), self.panel_row(second))
            with counting(f, 0, j, self.tile.columns) as column:
                swap(self.entry(first, column), self.entry(second, column))
            for row, number in ((first, self.order.word(second)), (second, self.order.word(first))):
                f.store(f.at(self.order.pointer, row.value), number.value)
            f.store(self.sign.pointer, f.binary("fmul", f.load(self.sign.pointer, whole.element), -1.0))
