"""Factorisations of stacks of matrices in double precision, by calls of LAPACK. It works in place, by columns."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.backends.llvm.builder import Function, Value, constant, element_of, i64
from fad.backends.llvm.library.products import chunk_count
from fad.backends.llvm.library.routines import Arguments, Word, address_of, counting, value_of
from fad.backends.llvm.symbols import external
from fad.backends.loops.graph import Graph
from fad.backends.loops.nodes import INT, Node
from fad.backends.loops.plan import Buffer, LibraryCall, Strided
from fad.core.ir import Type
from fad.primitives.linalg.lapack import Routine, routine

_THREADED_FROM = 64  # the side of a matrix from which OpenBLAS may use its own threads
_LARGEST = 30_000  # the side beyond which the size of a workspace would overflow 32 bits


class _Stack(NamedTuple):
    """The words of a call."""

    n: Any
    count: Any
    chunks: Any
    scratch_words: Any  # for each chunk
    lower: Any


def can_factor(a: Node, name: str) -> bool:
    return a.dtype == np.float64 and a.shape[-1] <= _LARGEST and routine(name) is not None


def lu_factors(graph: Graph, a: Node) -> list[Node]:
    n, types = a.shape[-1], [Type(a.shape[:-1], INT), Type(a.shape[:-2], a.dtype)]
    lu, order, sign = _call(graph, "dgetrf", _getrf, graph.swap(a), types, n, 300 + 30 * n**2 + n**3 / 12)
    return [graph.swap(lu), order, sign]


def lower_cholesky(graph: Graph, a: Node) -> Node:
    """Above the diagonal, the result keeps the entries of `a`."""
    return _call(graph, "dpotrf", _potrf, a, [], 1, a.shape[-1] ** 3 / 24)[0]


def eigenpairs(graph: Graph, a: Node, lower: bool) -> list[Node]:
    n = a.shape[-1]
    words, cycles = _work_size(n) + 3 + 5 * n, 500 * n**2 + n**3
    v, w = _call(graph, "dsyevd", _syevd, graph.swap(a), [Type(a.shape[:-1], a.dtype)], words, cycles, lower)
    return [w, graph.swap(v)]


def _work_size(n: Any) -> Any:
    """What `dsyevd` needs, and room to reduce the matrix in blocks of 64 columns."""
    return n * n * 2 + n * 70 + 1


def _call(
    graph: Graph,
    name: str,
    emit: Callable[[Routine], Function],
    a: Node,
    types: Sequence[Type],
    scratch_words: int,
    cycles: float,
    lower: bool = True,
) -> list[Node]:
    """The call's arrays are a copy of `a`, which it overwrites, results of `types`, and scratch space."""
    found, n, count = routine(name), a.shape[-1], math.prod(a.shape[:-2])
    assert found is not None
    threaded = n >= _THREADED_FROM
    chunks = chunk_count(count, count * cycles) if found.reentrant and not threaded else 1
    scratch_words += -scratch_words % 16  # whole cache lines

    def make(_: list[Buffer], results: list[Buffer]) -> LibraryCall:
        arrays, words = [Strided(buffer, (), 0) for buffer in results], _Stack(n, count, chunks, scratch_words, lower)
        work = int(2 * count * cycles)
        return LibraryCall(name, address_of(emit, found), arrays, list(words), work, chunks, threaded=threaded)

    every = [Type(a.shape, a.dtype), *types, Type((chunks, scratch_words), INT)]
    return graph.call(make, [graph.memory(a)], every, taken=1)[:-1]


class _Caller:
    """Emits a loop over this chunk's matrices, and calls of a routine in it."""

    def __init__(self, found: Routine, arrays: int) -> None:
        self.found, self.integer, arguments = found, element_of(found.integer), Arguments(arrays)
        self.f, self.stack, self.arrays = arguments.f, arguments.record(_Stack), arguments.arrays
        self.scratch = self.arrays[-1] + arguments.chunk * self.stack.scratch_words * 8
        self.each_matrix = arguments.share_of(self.stack.count, self.stack.chunks)

    def item(self, array: int, number: Word, size: Word | int) -> Word:
        """The address in an array of one matrix's `size` words."""
        return self.arrays[array] + number * size * 8

    def reference(self, x: Word | int) -> Value:
        narrow = self.integer != "i64"
        return self.f.variable(self.f.convert("trunc", value_of(x), self.integer) if narrow else value_of(x))

    def call(self, letters: Sequence[Value], *pointers: Value) -> Value:
        """Call the routine, whose strings come first and whose `info` comes last. Returns whether it failed."""
        f, info = self.f, self.reference(0)
        address = external(f, self.found.name, self.found.address)
        f.call(address.name, "void", 0, *map(f.variable, letters), *pointers, info, *[i64(1)] * len(letters))
        return f.compare("ne", f.load(info, self.integer), 0)

    def spoil(self, failed: Value, a: Word) -> None:
        with self.f.when(failed):
            self.f.store(a.pointer, constant("double", np.nan))

    def finish(self) -> Function:
        self.f.finish(i64(0))
        return self.f


def _letter(letter: str) -> Value:
    return constant("i8", ord(letter))


def _getrf(found: Routine) -> Function:
    """LAPACK's pivots are a sequence of row exchanges, counted from 1. A zero pivot is left for its readers to meet."""
    c = _Caller(found, 4)
    f, n = c.f, c.stack.n
    with c.each_matrix as number:
        side, order, sign = c.reference(n), c.item(1, number, n).pointer, c.item(2, number, 1).pointer
        c.call([], side, side, c.item(0, number, n * n).pointer, side, c.scratch.pointer)
        f.store(sign, constant("double", 1))
        with counting(f, 0, n) as i:
            f.store(f.at(order, i.value), i.value)
        with counting(f, 0, n) as i:
            pivot = f.load(f.at(c.scratch.pointer, i.value, c.integer), c.integer)
            j = Word(f, pivot if c.integer == "i64" else f.convert("sext", pivot, "i64")) - 1
            with f.when(f.binary("and", j > i, j < n)):
                first, second = f.at(order, i.value), f.at(order, j.value)
                x, y = f.load(first), f.load(second)
                f.store(first, y)
                f.store(second, x)
                f.store(sign, f.binary("fmul", f.load(sign, "double"), -1.0))
    return c.finish()


def _potrf(found: Routine) -> Function:
    """The upper triangle by columns is the lower one by rows."""
    c = _Caller(found, 2)
    with c.each_matrix as number:
        side, a = c.reference(c.stack.n), c.item(0, number, c.stack.n * c.stack.n)
        c.spoil(c.call([_letter("U")], side, a.pointer, side), a)
    return c.finish()


def _syevd(found: Routine) -> Function:
    c = _Caller(found, 3)
    f, n = c.f, c.stack.n
    with c.each_matrix as number:
        side, a, w, size = c.reference(n), c.item(0, number, n * n), c.item(1, number, n), _work_size(n)
        letters = [_letter("V"), f.select(c.stack.lower > 0, _letter("L"), _letter("U"))]
        spaces = c.scratch.pointer, c.reference(size), (c.scratch + size * 8).pointer, c.reference(n * 5 + 3)
        c.spoil(c.call(letters, side, a.pointer, side, w.pointer, *spaces), a)
        c.spoil(f.compare("uno", f.load(w.pointer, "double"), 0), a)
    return c.finish()
