"""The innermost code of products and triangular solves: a tile of sums in registers, and the panel that it reads.

A *panel* is a few vectors' width of the columns of the right operand, packed with its rows next to each other. The left
operand is read where it lies, one element at a time. All strides are in bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.backends.llvm.builder import Function, Value, constant, element_of, i64, integers
from fad.backends.llvm.library.routines import Word, address_of, counting, function_of_words
from fad.backends.llvm.machine import Processor

_MOST_ROWS = 8  # each needs a general register for its address
_WIDEST_SQUARE = 8  # a wider transposition is hardly quicker, and takes several times as long to compile
_BUSY = 8  # multiply-adds in flight that keep a core busy: two ports, and a latency of four cycles


class Tile(NamedTuple):
    """`rows` by `vectors` registers, each with `lanes` numbers."""

    dtype: np.dtype[Any]
    lanes: int
    rows: int
    vectors: int

    @property
    def columns(self) -> int:
        return self.lanes * self.vectors

    @property
    def row_bytes(self) -> int:
        return self.columns * self.dtype.itemsize

    @property
    def cycles(self) -> float:
        """An estimate for one term of all the tile's sums, at two multiply-adds or two loads a cycle."""
        return max(self.rows * self.vectors, self.rows + self.vectors, _BUSY) / 2 + (self.rows + self.vectors) / 16


def choose_tile(dtype: np.dtype[Any], rows: int, columns: int, processor: Processor) -> Tile:
    """The tile that covers a result of this shape soonest, and leaves registers for a factor and a panel's row."""
    lanes, registers = processor.register_bytes // dtype.itemsize, processor.vector_registers
    tiles = [
        Tile(dtype, lanes, height, vectors)
        for vectors in range(1, registers // 8 + 1)
        for height in (4, min((registers - 2 - vectors) // vectors // 2 * 2, _MOST_ROWS))
    ]
    return min(tiles, key=lambda tile: -(-rows // tile.rows) * -(-columns // tile.columns) * tile.cycles)


class Vectors:
    """Loads and stores the vectors of one row of a tile. With a `width`, only so many columns are in memory."""

    def __init__(self, f: Function, tile: Tile, width: Word | None = None) -> None:
        self.f, self.tile, self.element = f, tile, element_of(tile.dtype)
        self.zero = constant(self.element, 0, tile.lanes)
        self._masks: list[Value] = []
        if width is not None:
            limit = f.splat(f.convert("trunc", width.value, "i32"), tile.lanes)
            starts = range(0, tile.columns, tile.lanes)
            self._masks = [f.compare("slt", integers(range(n, n + tile.lanes), "i32"), limit) for n in starts]

    def _pointers(self, row: Word) -> list[Value]:
        return [self.f.at(row.pointer, n * self.tile.lanes, self.element) for n in range(self.tile.vectors)]

    def _masked(self, name: str) -> str:
        return f"@llvm.masked.{name}.v{self.tile.lanes}f{8 * self.tile.dtype.itemsize}.p0"

    def load(self, row: Word) -> list[Value]:
        f, lanes, alignment = self.f, self.tile.lanes, Value("i32", 0, "1")
        if not self._masks:
            return [f.load(pointer, self.element, lanes) for pointer in self._pointers(row)]
        return [
            f.call(self._masked("load"), self.element, lanes, pointer, alignment, mask, self.zero)
            for pointer, mask in zip(self._pointers(row), self._masks)
        ]

    def store(self, row: Word, values: Sequence[Value]) -> None:
        for n, (pointer, x) in enumerate(zip(self._pointers(row), values)):
            if self._masks:
                self.f.call(self._masked("store"), "void", 0, x, pointer, Value("i32", 0, "1"), self._masks[n])
            else:
                self.f.store(pointer, x)

    def broadcast(self, pointer: Value) -> Value:
        return self.f.splat(self.f.load(pointer, self.element), self.tile.lanes)


def sums_of_products(
    f: Function, tile: Tile, rows: Sequence[Word], step: Word, panel: Word, panel_step: Word | int, depth: Word
) -> list[list[Value]]:
    """A tile of sums of `depth` terms. The left operand's `rows` advance by `step`, and the panel by `panel_step`."""
    vectors, pointers = Vectors(f, tile), [row.pointer for row in rows]
    totals = [[f.variable(vectors.zero) for _ in range(tile.vectors)] for _ in rows]
    along, down = f.variable(i64(0)), f.variable(panel.value)
    with counting(f, 0, depth):
        offset, here = Word(f, f.load(along)), Word(f, f.load(down))
        right = vectors.load(here)
        for pointer, cells in zip(pointers, totals):
            left = vectors.broadcast(f.at(pointer, offset.value, "i8"))
            for cell, x in zip(cells, right):
                f.store(cell, f.intrinsic("fmuladd", left, x, f.load(cell, x.element, x.width)))
        f.store(along, (offset + step).value)
        f.store(down, (here + panel_step).value)
    return [[f.load(cell, vectors.element, tile.lanes) for cell in cells] for cells in totals]


def packer(tile: Tile, down: int, across: int) -> int:
    """The address of `pack(panel, columns, source, down, across, depth, width)` for a source with these strides.

    That function copies `depth` rows of `width` columns. It fills the panel's other columns with zeros or with copies.
    """
    size = tile.dtype.itemsize
    if across == size:
        return address_of(_pack_rows, tile._replace(rows=0))
    return address_of(_pack_columns if down == size else _pack_elements, tile.dtype, tile.lanes)


def _pack_rows(tile: Tile) -> Function:
    f, (panel, _, source, down, _, depth, width) = function_of_words(7)
    whole, part = Vectors(f, tile), Vectors(f, tile, width)
    for vectors, condition in ((whole, width.equals(tile.columns)), (part, width < tile.columns)):
        with f.when(condition), counting(f, 0, depth) as k:
            whole.store(panel + k * tile.row_bytes, vectors.load(source + k * down))
    f.finish(i64(0))
    return f


def _copy_elements(f: Function, dtype: np.dtype[Any], words: Sequence[Word]) -> None:
    panel, columns, source, down, across, depth, width = words
    with counting(f, 0, depth) as k, counting(f, 0, columns) as j:
        x = f.load((source + k * down + j.at_most(width - 1) * across).pointer, element_of(dtype))
        f.store((panel + (k * columns + j) * dtype.itemsize).pointer, x)


def _pack_elements(dtype: np.dtype[Any], lanes: int) -> Function:
    f, words = function_of_words(7)
    _copy_elements(f, dtype, words)
    f.finish(i64(0))
    return f


def _pack_columns(dtype: np.dtype[Any], lanes: int) -> Function:
    """Transposes squares in registers. The last square steps back to end where the columns end."""
    f, words = function_of_words(7)
    (panel, columns, source, _, across, depth, width), size, lanes = words, dtype.itemsize, min(lanes, _WIDEST_SQUARE)
    with f.when(depth < lanes):
        _copy_elements(f, dtype, words)
        f.leave(i64(0))
    with counting(f, 0, columns, lanes) as j:
        starts = [source + (j + n).at_most(width - 1) * across for n in range(lanes)]
        with counting(f, 0, depth, lanes) as step:
            k = step.at_most(depth - lanes)
            square = [f.load((start + k * size).pointer, element_of(dtype), lanes) for start in starts]
            for n, row in enumerate(transposed(f, square)):
                f.store((panel + ((k + n) * columns + j) * size).pointer, row)
    f.finish(i64(0))
    return f


def transposed(f: Function, rows: Sequence[Value]) -> Sequence[Value]:
    """The transpose of a square of vectors. Interleaving its two halves log2(n) times amounts to that."""
    n, half = len(rows), len(rows) // 2
    orders = [integers([start + lane // 2 + lane % 2 * n for lane in range(n)], "i32") for start in (0, half)]
    for _ in range(n.bit_length() - 1):
        pairs = zip(rows[:half], rows[half:])
        rows = [f.new(a.element, n, f"shufflevector {a}, {b}, {order}") for a, b in pairs for order in orders]
    return rows
