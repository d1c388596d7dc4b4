"""Matrix products on fad's own threads, so that no pool of BLAS's competes with them.

The result is divided into tasks, and each task into blocks of terms and panels of columns that fit the caches. How it
is divided among the threads has no effect on any sum.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

from fad.backends.llvm.builder import Function, i64
from fad.backends.llvm.library.routines import (
    Arguments,
    Word,
    address_of,
    counting,
    function_of_words,
    stack_words,
    strides_of,
)
from fad.backends.llvm.library.tiles import Tile, Vectors, choose_tile, packer, sums_of_products
from fad.backends.llvm.machine import cache_bytes, host
from fad.backends.llvm.threads import thread_limit
from fad.backends.loops.affine import Shape, contiguous, factor_of, identity, substitute
from fad.backends.loops.chunks import MAX_CHUNKS, shares
from fad.backends.loops.graph import Graph
from fad.backends.loops.nodes import BOOL, INT, Counter, Node
from fad.backends.loops.plan import Buffer, ErrorMaker, LibraryCall, Strided
from fad.core.ir import Type

_WORTH_SHARING = 20_000  # cycles for each thread
_WORTH_PACKING = 4  # tiles that read a panel, if they could read its rows in place
_PACKING, _TRANSPOSING = 1.5, 6  # cycles for each vector
_STRIDED_READ = 1  # cycles for each element
_CHUNKS_PER_THREAD = 4
_LEAST_SYMMETRIC = 160  # rows and terms, from which half of a product costs more than mirroring the other half
_DEEPEST = 512  # terms that are added one after another


class _Product(NamedTuple):
    """The words of a call. `a` has `m` rows and `k` columns, and `b` has `n` columns."""

    pack: Any
    multiply: Any
    m: Any
    n: Any
    k: Any
    a_down: Any
    a_across: Any
    b_down: Any
    b_across: Any
    itemsize: Any
    tile_rows: Any
    tile_columns: Any
    row_parts: Any
    column_parts: Any
    depth: Any  # the terms in a block
    packs: Any  # whether whole panels are packed too; the one at the edge always is
    upper: Any  # whether the tiles below the diagonal are left out
    tasks: Any
    chunks: Any
    scratch_bytes: Any


def product(graph: Graph, a: Node, b: Node, shape: Shape, error: ErrorMaker | None) -> Node:
    """`a @ b` for stacks of matrices. With an `error`, that is raised unless the product is finite.

    The result is the transpose of `b.T @ a.T` if that fills the vectors better or spares transposing a large operand.
    """
    (*stack, m, n), k = shape, a.shape[-1]

    if min(n, k) >= _LEAST_SYMMETRIC and a.shape[:-2] == b.shape[:-2] and m == n and _are_transposes(graph, a, b):
        upper = _product(graph, a, b, shape, error, upper=True)
        i, j = (graph.add(Counter((n, n), INT, axis=axis)) for axis in range(2))
        return graph.map("where", graph.map("less", j, i, dtype=BOOL), graph.swap(upper), upper)

    def cycles(rows: int, columns: int, right: Node, axis: int) -> float:
        tile = choose_tile(a.dtype, rows, columns, host())
        is_dense = factor_of(graph.layout(right)[1], len(right.shape) + axis) == 1
        packing = tile.vectors * (_PACKING if is_dense else _TRANSPOSING)
        return -(-columns // tile.columns) * k * (-(-rows // tile.rows) * tile.cycles + packing)

    if cycles(n, m, a, -2) + m * n * _STRIDED_READ < 0.9 * cycles(m, n, b, -1):
        return graph.swap(_product(graph, graph.swap(b), graph.swap(a), (*stack, n, m), error))
    return _product(graph, a, b, shape, error)


def _are_transposes(graph: Graph, a: Node, b: Node) -> bool:
    (base, offset), (*stack, i, j) = graph.layout(b), identity(b.shape)
    return graph.layout(a) == (base, substitute(offset, [*stack, j, i]))


def _product(graph: Graph, a: Node, b: Node, shape: Shape, error: ErrorMaker | None, upper: bool = False) -> Node:
    *stack, m, n = shape
    k, dtype, matrices = a.shape[-1], a.dtype, math.prod(stack)
    tile = choose_tile(dtype, m, n, host())
    blocks = -(-k // min(_DEEPEST, cache_bytes(2) // 8 // tile.row_bytes))
    depth = -(-k // blocks)
    row_parts, column_parts, chunks, cycles = _divide(tile, matrices, m, n, k, depth)
    if upper:  # its panels differ in length, so there are many tasks for the threads to claim
        column_parts = -(-n // tile.columns)
        chunks = chunk_count(matrices * row_parts * column_parts, cycles)
    scratch = Type((chunks, (depth + tile.rows) * tile.columns), dtype)
    (a_base, a_offset), (b_base, b_offset) = graph.layout(a), graph.layout(b)

    def make(inputs: list[Buffer], results: list[Buffer]) -> LibraryCall:
        left, right = Strided(inputs[0], a.shape, a_offset), Strided(inputs[1], b.shape, b_offset)
        arrays = [left, right, Strided(results[0], shape, contiguous(shape)), Strided(results[1], (), 0)]
        (a_down, a_across), (b_down, b_across) = strides_of(left)[-2:], strides_of(right)[-2:]
        words = _Product(
            packer(tile, b_down, b_across),
            address_of(_multiply_panel, tile),
            m, n, k, a_down, a_across, b_down, b_across,
            dtype.itemsize, tile.rows, tile.columns, row_parts, column_parts, depth,
            packs=b_across != dtype.itemsize or m > _WORTH_PACKING * tile.rows * row_parts,
            upper=upper,
            tasks=matrices * row_parts * column_parts,
            chunks=chunks,
            scratch_bytes=scratch.shape[1] * dtype.itemsize,
        )  # fmt: skip
        every = [*words, *stack_words(tuple(stack), arrays[:3])]
        return LibraryCall("matmul", address_of(_run_tasks), arrays, every, int(2 * cycles), chunks, error=error)

    return graph.call(make, [a_base, b_base], [Type(shape, dtype), scratch])[0]


def _divide(tile: Tile, matrices: int, m: int, n: int, k: int, depth: int) -> tuple[int, int, int, float]:
    """The parts into which the rows and the columns are cut, the number of chunks, and the cycles that all take.

    A task's block of the left operand is read again for each panel, so it must stay in the second-level cache.
    """
    down, across = -(-m // tile.rows), -(-n // tile.columns)
    cycles = matrices * down * across * k * tile.cycles
    threads = _thread_count(cycles)
    fewest = min(down, -(-m * depth * tile.dtype.itemsize // (cache_bytes(2) // 2))) if across > 1 else 1

    def time(parts: tuple[int, int]) -> float:
        panel = -(-down // parts[0]) * tile.cycles + _PACKING * tile.vectors
        # Rows are preferred, since the kernels before and after are shared among the threads by rows too.
        return (
            -(-matrices * math.prod(parts) // threads) * -(-across // parts[1]) * panel * (1.1 if parts[1] > 1 else 1)
        )

    rows = range(fewest, min(fewest + threads, down + 1))
    parts = min(((r, c) for r in rows for c in range(1, min(threads, across) + 1)), key=time)
    tasks = matrices * math.prod(parts)
    return *parts, chunk_count(tasks, cycles), cycles


def _thread_count(cycles: float) -> int:
    return min(thread_limit(), shares(cycles / _WORTH_SHARING))


def chunk_count(tasks: int, cycles: float) -> int:
    """Among how many chunks to share independent tasks that take so many cycles in all."""
    threads = _thread_count(cycles)
    return 1 if threads == 1 else min(tasks, _CHUNKS_PER_THREAD * threads, MAX_CHUNKS)


def _run_tasks() -> Function:
    """The routine. Its arrays are the two operands, the result, and a panel and a tile for each chunk."""
    arguments = Arguments(4)
    f, p = arguments.f, arguments.record(_Product)
    scratch, spoiled = arguments.arrays[3] + arguments.chunk * p.scratch_bytes, f.variable(i64(0))
    row_bytes, c_down = p.tile_columns * p.itemsize, p.n * p.itemsize

    def bounds(part: Word, parts: Word, length: Word, unit: Word) -> list[Word]:
        units = (length + unit - 1) // unit
        return [(units * edge // parts * unit).at_most(length) for edge in (part, part + 1)]

    with arguments.share_of(p.tasks, p.chunks) as task:
        a, b, c = arguments.matrices(task // p.column_parts // p.row_parts, 3)
        top, bottom = bounds(task // p.column_parts % p.row_parts, p.row_parts, p.m, p.tile_rows)
        left, right = bounds(task % p.column_parts, p.column_parts, p.n, p.tile_columns)
        with counting(f, 0, p.k, p.depth) as k, counting(f, left, right, p.tile_columns) as j:
            depth, width = (p.k - k).at_most(p.depth), (right - j).at_most(p.tile_columns)
            source, packs = b + k * p.b_down + j * p.b_across, f.binary("or", p.packs > 0, width < p.tile_columns)
            with f.when(packs):
                p.pack.call(scratch, p.tile_columns, source, p.b_down, p.b_across, depth, width)
            height = bottom.unless(p.upper > 0, bottom.at_most(j + width)) - top
            found = p.multiply.call(
                a + top * p.a_down + k * p.a_across, p.a_down, p.a_across,
                source.unless(packs, scratch), p.b_down.unless(packs, row_bytes),
                c + top * c_down + j * p.itemsize, c_down,
                height, width, depth, k, scratch + p.depth * row_bytes,
            )  # fmt: skip
            f.store(spoiled, f.binary("or", f.load(spoiled), found.value))
    f.finish(f.binary("mul", f.load(spoiled), arguments.status.value))
    return f


def _multiply_panel(tile: Tile) -> Function:
    """Multiply `height` rows by a panel, and store the result, or add it if `adds`. Returns 1 if a sum is not finite.

    A tile at the lower edge repeats the last row. One at an edge, or that is added, goes by way of `spare`.
    """
    f, (a, a_down, a_across, panel, panel_down, c, c_down, height, width, depth, adds, spare) = function_of_words(12)
    whole, part = Vectors(f, tile), Vectors(f, tile, width)
    probe = f.variable(whole.zero)  # the sum of 0 times each result, which is NaN if any is not finite

    with counting(f, 0, height, tile.rows) as i:
        rows = [a + (i + r).at_most(height - 1) * a_down for r in range(tile.rows)]
        sums = sums_of_products(f, tile, rows, a_across, panel, panel_down, depth)
        total = functools.reduce(lambda x, y: f.binary("fadd", x, y), [x for row in sums for x in row])
        f.store(probe, f.intrinsic("fmuladd", total, 0, f.load(probe, whole.element, tile.lanes)))
        corner, count = c + i * c_down, (height - i).at_most(tile.rows)
        inside = f.binary("and", count.equals(tile.rows), width.equals(tile.columns))
        indirect = f.binary("xor", f.binary("and", inside, adds.equals(0)), 1)
        target, down = corner.unless(indirect, spare), c_down.unless(indirect, tile.row_bytes)
        for row in sums:
            whole.store(target, row)
            target += down
        for vectors, condition in ((whole, width.equals(tile.columns)), (part, width < tile.columns)):
            with f.when(f.binary("and", indirect, condition)), counting(f, 0, count) as r:
                old, new = vectors.load(corner + r * c_down), whole.load(spare + r * tile.row_bytes)
                totals = [f.select(adds > 0, f.binary("fadd", x, y), y) for x, y in zip(old, new)]
                vectors.store(corner + r * c_down, totals)
    lanes = f.compare("uno", f.load(probe, whole.element, tile.lanes), 0)
    f.finish(
        f.convert("zext", f.compare("ne", f.new(f"i{tile.lanes}", 0, f"bitcast {lanes} to i{tile.lanes}"), 0), "i64")
    )
    return f
