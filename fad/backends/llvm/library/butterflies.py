"""The native code of the Fourier transforms. `fourier.py` plans the calls.

Each lane of a vector holds a different line, so the butterflies need no shuffles, and a line's result does not depend
on the others. A group of lines is gathered into scratch memory, transformed there in place by decimation in frequency,
and scattered in the order of the frequencies.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.backends.llvm.builder import Function, Value, constant, element_of, i64, paired, parts
from fad.backends.llvm.library.routines import Arguments, Word, counting, function_of_words
from fad.backends.llvm.operations import apply
from fad.primitives.fourier import roots_of_unity


class Lines(NamedTuple):
    """The words of a call. After them come three for each pass: its address, its block's length, and n over that."""

    n: Any
    count: Any  # of lines along the axis of the lanes
    groups: Any
    source_across: Any
    source_along: Any
    target_across: Any
    target_along: Any
    sign: Any  # the bits of a float64, like `scale`. It is -1 for an inverse, which is conjugated before and after
    scale: Any
    tasks: Any
    chunks: Any
    passes: Any


class _Scratch:
    """The elements of a group of lines. Each is a vector of real parts and then one of imaginary parts."""

    def __init__(self, f: Function, dtype: np.dtype[Any], lanes: int, start: Word) -> None:
        self.f, self.lanes, self.start = f, lanes, start
        self.part, self.bytes = element_of(np.finfo(dtype).dtype), lanes * dtype.itemsize

    def _pointers(self, number: Word) -> list[Value]:
        pointer = (self.start + number * self.bytes).pointer
        return [pointer, self.f.at(pointer, self.lanes, self.part)]

    def load(self, number: Word) -> Value:
        return paired(*[self.f.load(pointer, self.part, self.lanes) for pointer in self._pointers(number)])

    def store(self, number: Word, z: Value) -> None:
        for pointer, part in zip(self._pointers(number), parts(z)):
            self.f.store(pointer, part)


def transform_lines(dtype: np.dtype[Any], lanes: int) -> Function:
    """The routine. Its arrays are the operand, the result, the scratch memory, the roots of unity, and the places."""
    arguments = Arguments(5)
    f, p, element = arguments.f, arguments.record(Lines), element_of(dtype)
    memory, roots, places = arguments.arrays[2:]
    scratch = _Scratch(f, dtype, lanes, memory + arguments.chunk * p.n * (lanes * dtype.itemsize))
    passes, arguments.next = arguments.next, arguments.next + p.passes * 24
    sign, scale = (f.convert("bitcast", word.value, "double") for word in (p.sign, p.scale))
    sign, scale = (
        f.splat(x if scratch.part == "double" else f.convert("fptrunc", x, "float"), lanes) for x in (sign, scale)
    )

    def lines(first: Word, start: Word, across: Word) -> Iterator[list[Word]]:
        """Code for a group whose elements lie side by side, and for any other. Spare lanes repeat the last line."""
        is_dense = f.binary("and", across.equals(dtype.itemsize), p.count > first + (lanes - 1))
        with f.when(is_dense):
            yield [start + first * across]
        with f.when(f.binary("xor", is_dense, 1)):
            yield [start + (first + lane).at_most(p.count - 1) * across for lane in range(lanes)]

    with arguments.share_of(p.tasks, p.chunks) as task:
        (source, target), first = arguments.matrices(task // p.groups, 2), task % p.groups * lanes
        for starts in lines(first, source, p.source_across):
            with counting(f, 0, p.n) as j:
                offset = j * p.source_along
                loaded = [f.load((start + offset).pointer, element, lanes * (len(starts) == 1)) for start in starts]
                real, imaginary = parts(loaded[0] if len(starts) == 1 else f.vector(loaded))
                scratch.store(j, paired(real, f.binary("fmul", imaginary, sign)))
        with counting(f, 0, p.passes) as number:
            words = [passes.word(number * 3 + k) for k in range(3)]
            words[0].call(scratch.start, roots, p.n, *words[1:])
        for starts in lines(first, target, p.target_across):
            with counting(f, 0, p.n) as k:
                factors, offset = (scale, f.binary("fmul", scale, sign)), k * p.target_along
                z = paired(*[f.binary("fmul", *pair) for pair in zip(parts(scratch.load(places.word(k))), factors)])
                for lane, start in enumerate(starts):
                    f.store((start + offset).pointer, z if len(starts) == 1 else f.lane(z, lane))
    f.finish(i64(0))
    return f


def butterflies(dtype: np.dtype[Any], lanes: int, radix: int) -> Function:
    """One pass, which leaves `radix` shorter transforms to be done in each of the `blocks` of this `length`."""
    f, (memory, roots, n, length, blocks) = function_of_words(5)
    scratch, span = _Scratch(f, dtype, lanes, memory), length // radix
    with counting(f, 0, span) as p:
        pointers = [(roots + p * blocks * (k * dtype.itemsize)).pointer for k in range(1, radix)]
        twiddles = [
            paired(*[f.splat(f.load(f.at(x, k, scratch.part), scratch.part), lanes) for k in range(2)])
            for x in pointers
        ]
        with counting(f, p, n, length) as first:
            numbers = [first + span * k for k in range(radix)]
            total, *others = _small_transform(f, list(map(scratch.load, numbers)))
            scratch.store(first, total)
            with f.when(p.equals(0)):
                for number, z in zip(numbers[1:], others):
                    scratch.store(number, z)
            with f.when(p > 0):
                for number, z, twiddle in zip(numbers[1:], others, twiddles):
                    scratch.store(number, apply(f, "multiply", dtype, z, twiddle))
    f.finish(i64(0))
    return f


def _small_transform(f: Function, xs: Sequence[Value]) -> list[Value]:
    """The transform of 2, 4 or an odd number of values. Opposite frequencies share their sums and differences."""

    def each(opcode: str, z: Value, w: Value) -> Value:
        return paired(*[f.binary(opcode, a, b) for a, b in zip(parts(z), parts(w))])

    def opposites(even: Value, odd: Value) -> tuple[Value, Value]:
        """`even - i odd` and `even + i odd`."""
        (a, b), (c, d) = parts(even), parts(odd)
        return paired(f.binary("fadd", a, d), f.binary("fsub", b, c)), paired(
            f.binary("fsub", a, d), f.binary("fadd", b, c)
        )

    def weighted(total: Value | None, weights: Sequence[float], zs: Sequence[Value]) -> Value:
        for weight, z in zip(weights, zs):
            if total is None:
                total = paired(*[f.binary("fmul", x, weight) for x in parts(z)])
            else:
                total = paired(*[f.intrinsic("fmuladd", x, weight, y) for x, y in zip(parts(z), parts(total))])
        assert total is not None
        return total

    n = len(xs)
    if n == 2:
        return [each("fadd", *xs), each("fsub", *xs)]
    if n == 4:
        (even_sum, even_difference), (odd_sum, odd_difference) = (_small_transform(f, xs[k::2]) for k in range(2))
        (zeroth, second), (first, third) = (
            _small_transform(f, [even_sum, odd_sum]),
            opposites(even_difference, odd_difference),
        )
        return [zeroth, first, second, third]
    j = np.arange(1, n // 2 + 1)
    sums, differences = zip(*[_small_transform(f, [xs[k], xs[n - k]]) for k in j.tolist()])
    roots = roots_of_unity(j[:, None] * j, n).astype(np.complex64 if parts(xs[0])[0].element == "float" else complex)
    pairs = [
        opposites(weighted(xs[0], row.real.tolist(), sums), weighted(None, (-row.imag).tolist(), differences))
        for row in roots
    ]
    total = functools.reduce(functools.partial(each, "fadd"), sums, xs[0])
    return [total, *[low for low, _ in pairs], *[high for _, high in reversed(pairs)]]


def mirror_rows(dtype: np.dtype[Any], lanes: int) -> Function:
    """Turns the transform of a real row's m pairs, taken as complex numbers, into the row's own; or the inverse.

    Either way, element k is `c + weights[k] (z[k] - c)`, where c is the conjugate of `z[m - k]`. The arrays are the
    operand, the result and the weights, and the words are m, the numbers of rows and of chunks, and 1 for the inverse.
    """
    arguments = Arguments(3)
    f, (m, rows, chunks, inverse), element = arguments.f, [arguments.word() for _ in range(4)], element_of(dtype)
    size, (operand, result, weights) = dtype.itemsize, arguments.arrays
    with arguments.share_of(rows, chunks) as row:
        source, target = operand + row * (m + inverse) * size, result + row * (m + 1 - inverse) * size
        with counting(f, 1, m, lanes) as step:
            k = step.at_most(m - lanes)  # the last vector steps back
            z, weight = (f.load((x + k * size).pointer, element, lanes) for x in (source, weights))
            mirrored = f.shuffle(
                f.load((source + (m - k - (lanes - 1)) * size).pointer, element, lanes), range(lanes)[::-1]
            )
            c = apply(f, "conjugate", dtype, mirrored)
            change = apply(f, "multiply", dtype, weight, apply(f, "subtract", dtype, z, c))
            f.store((target + k * size).pointer, apply(f, "add", dtype, c, change))
        # The first and the last frequency are real, and share the first complex element.
        a, b = parts(f.load(source.pointer, element))
        with f.when(inverse.equals(0)):
            for place, opcode in ((target, "fadd"), (target + m * size, "fsub")):
                f.store(place.pointer, paired(f.binary(opcode, a, b), constant(a.element, 0)))
        with f.when(inverse > 0):
            last = f.load((source + m * size).pointer, a.element)
            f.store(target.pointer, paired(*[f.binary("fmul", f.binary(x, a, last), 0.5) for x in ("fadd", "fsub")]))
    f.finish(i64(0))
    return f
