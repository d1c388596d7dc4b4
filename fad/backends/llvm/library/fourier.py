"""Plans Fourier transforms along one axis as calls of the code in `butterflies.py`, for lengths with small factors.

That code wants many short lines. So a long or a lone line is taken as a matrix, in Cooley and Tukey's way, and a real
line as a complex one of half the length.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fad.backends.llvm.library.butterflies import Lines, butterflies, mirror_rows, transform_lines
from fad.backends.llvm.library.products import chunk_count
from fad.backends.llvm.library.routines import address_of, stack_words, strides_of
from fad.backends.llvm.machine import host
from fad.backends.loops.affine import Index, Shape, contiguous, counter, identity, substitute
from fad.backends.loops.graph import Graph
from fad.backends.loops.nodes import Node
from fad.backends.loops.plan import Buffer, LibraryCall, Strided
from fad.core.ir import Equation, Type
from fad.primitives.fourier import nearest_to_the_root, roots_of_unity, scale_of, small_factors

TRANSFORMS = ("fft", "ifft", "rfft", "irfft")

_LONGEST = 2048  # a group of longer lines would not stay in the second-level cache
_SHORT = 32  # up to here, splitting a line costs more than leaving lanes idle
_LARGEST_TABLE = 1 << 16  # of twiddle factors. A longer line is multiplied by two small tables
_MOST_LANES = 8  # each needs a general register for its address
_MOVING, _PASS = 16, 5  # cycles for each vector of elements


class _Complex(NamedTuple):
    """A complex array in the memory of `base`. If that is real, an element is two neighbours."""

    base: Node
    shape: Shape
    offset: Index


def transform(graph: Graph, equation: Equation, x: Node) -> Node | None:
    """The result of one of `TRANSFORMS`, if the routines can compute it."""
    name, axis, result = equation.primitive.name, equation.params["axis"], equation.outputs[0].type
    inverse, n = name[0] == "i", equation.params.get("n", x.shape[axis])
    if x.dtype.char not in "fdFD" or math.prod(small_factors(n)) != n or not x.size:
        return None
    scale = scale_of(inverse, equation.params["norm"], n)
    if name in ("fft", "ifft"):
        return _of_any_length(graph, _viewed(graph, x), axis, inverse, scale, result)
    halved = Type((*x.shape[:-1], n // 2), np.promote_types(x.dtype, np.complex64))
    if n % 2 or n // 2 <= _lanes(halved.dtype) or axis != len(x.shape) - 1:
        return None
    if inverse:
        return _of_any_length(graph, _viewed(graph, _mirrored(graph, x, halved)), axis, True, 2 * scale, result)
    pairs = _Complex(graph.memory(x), halved.shape, contiguous(halved.shape) * 2)
    return _mirrored(graph, _of_any_length(graph, pairs, axis, False, scale, halved), result)


def _viewed(graph: Graph, x: Node) -> _Complex:
    base, offset = graph.layout(x)
    return _Complex(base, x.shape, offset)


def _lanes(dtype: np.dtype[Any]) -> int:
    return min(2 * host().register_bytes // dtype.itemsize, _MOST_LANES)


def _of_any_length(graph: Graph, x: _Complex, axis: int, inverse: bool, scale: float, result: Type) -> Node:
    """The transform, in C order in the memory of an array of the type `result`."""
    n, dtype = x.shape[axis], np.promote_types(result.dtype, np.complex64)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if n <= _SHORT or (n <= _LONGEST and 2 * max((*before, *after, 1)) > _lanes(dtype)):
        return _of_lines(graph, x, axis, inverse, scale, result)
    rows = nearest_to_the_root(n)
    shape = (*before, rows, columns := n // rows, *after)
    point = identity(shape)
    offset = substitute(x.offset, [*point[:axis], point[axis] * columns + point[axis + 1], *point[axis + 2 :]])
    y = _of_any_length(graph, _Complex(x.base, shape, offset), axis, inverse, 1, Type(shape, dtype))
    run = columns if n <= _LARGEST_TABLE else nearest_to_the_root(columns)
    y = graph.reshape(y, (*before, rows, columns // run, run, *after))
    for table in _twiddles(rows, columns, run, inverse, dtype):
        y = graph.map("multiply", y, graph.reshape(_table(graph, table), table.shape + (1,) * len(after)))
    swapped = graph.transpose(graph.reshape(y, shape), [*range(axis), axis + 1, axis, *range(axis + 2, len(shape))])
    return _of_any_length(graph, _viewed(graph, swapped), axis, inverse, scale, result)


def _of_lines(graph: Graph, x: _Complex, axis: int, inverse: bool, scale: float, result: Type) -> Node:
    n, radices, dtype = x.shape[axis], small_factors(x.shape[axis]), np.promote_types(result.dtype, np.complex64)
    lanes, shape = _lanes(dtype), (*x.shape, 1)  # the added axis holds the lanes of a lone line
    others = [other for other in range(len(shape)) if other != axis]
    # The lanes go along the last axis that keeps most of them busy.
    across = max(others, key=lambda other: (min(shape[other] / (-(-shape[other] // lanes) * lanes), 0.75), other))
    order = [*(other for other in others if other != across), across, axis]
    stack, groups = tuple(shape[other] for other in order[:-2]), -(-shape[across] // lanes)
    tasks = math.prod(stack) * groups
    cycles = tasks * n * (_MOVING + _PASS * len(radices))
    chunks = chunk_count(tasks, cycles)

    def in_order(buffer: Buffer, offset: Index) -> Strided:
        counters = [counter(order.index(other)) for other in range(len(shape))]
        return Strided(buffer, (*stack, shape[across], n), substitute(offset, counters))

    def make(inputs: list[Buffer], results: list[Buffer]) -> LibraryCall:
        source = in_order(inputs[0], x.offset)
        target = in_order(results[0], contiguous(x.shape) * (dtype.itemsize // result.dtype.itemsize))
        bits = np.array([-1.0 if inverse else 1.0, scale]).view(np.int64).tolist()
        strides = (*strides_of(source)[-2:], *strides_of(target)[-2:])
        words = [*Lines._make([n, shape[across], groups, *strides, *bits, tasks, chunks, len(radices)])]
        for number, radix in enumerate(radices):
            blocks = math.prod(radices[:number])
            words += [address_of(butterflies, dtype, lanes, radix), n // blocks, blocks]
        arrays = [source, target, *(Strided(buffer, (), 0) for buffer in (results[1], *inputs[1:]))]
        words += stack_words(stack, arrays[:2])
        return LibraryCall("fft", address_of(transform_lines, dtype, lanes), arrays, words, 2 * cycles, chunks)

    tables = [_table(graph, table) for table in _roots_and_places(radices, dtype)]
    return graph.call(make, [x.base, *tables], [result, Type((chunks, n * lanes), dtype)])[0]


def _mirrored(graph: Graph, x: Node, result: Type) -> Node:
    """The spectra of real rows from the transforms of their pairs, which are one element shorter; or the reverse."""
    m, inverse = min(x.shape[-1], result.shape[-1]), x.shape[-1] > result.shape[-1]
    rows, lanes = math.prod(x.shape[:-1]), _lanes(x.dtype)
    cycles = x.size * _PASS // lanes
    chunks = chunk_count(rows, cycles)

    def make(inputs: list[Buffer], results: list[Buffer]) -> LibraryCall:
        arrays = [Strided(buffer, (), 0) for buffer in (inputs[0], results[0], inputs[1])]
        address = address_of(mirror_rows, x.dtype, lanes)
        return LibraryCall("mirror", address, arrays, [m, rows, chunks, int(inverse)], 2 * cycles, chunks)

    return graph.call(make, [graph.memory(x), _table(graph, _weights(m, inverse, x.dtype))], [result])[0]


def _table(graph: Graph, table: np.ndarray) -> Node:
    return graph.source(Buffer(table.size, table.dtype, table), table.shape)


@functools.lru_cache(maxsize=32)
def _roots_and_places(radices: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The roots of unity, and the place at which the passes leave each frequency: its digits reversed."""
    k = np.arange(math.prod(radices), dtype=np.int64)
    return roots_of_unity(k, k.size).astype(dtype), k.reshape(radices).T.ravel()


@functools.lru_cache(maxsize=8)
def _twiddles(rows: int, columns: int, run: int, inverse: bool, dtype: np.dtype[Any]) -> list[np.ndarray]:
    """The factors between the two steps of a split line: for the start of each run of columns, and within a run."""
    k, starts, within = np.ogrid[:rows, :columns:run, :run]
    steps = [within] if run == columns else [starts, within]
    return [roots_of_unity(-k * j if inverse else k * j, rows * columns).astype(dtype) for j in steps]


@functools.lru_cache(maxsize=2)
def _weights(m: int, inverse: bool, dtype: np.dtype[Any]) -> np.ndarray:
    if inverse:
        return _weights(m, False, dtype).conj()
    return (0.5 - 0.5j * roots_of_unity(np.arange(m), 2 * m)).astype(dtype)
