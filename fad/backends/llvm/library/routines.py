"""What the routines share. A routine takes its sizes at run time, so a process compiles it once for all programs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from fad.backends.llvm.builder import Function, Value, i64
from fad.backends.llvm.machine import Library, compile_objects, host
from fad.backends.loops.affine import Shape, factor_of
from fad.backends.loops.plan import Strided
from fad.process.locks import first_use

Record = TypeVar("Record", bound=tuple[Any, ...])


@cache
def _compiled(emit: Callable[..., Function], *args: Hashable) -> tuple[Library, int]:
    library = Library(compile_objects({"routine": emit(*args)}, {}, host()))
    return library, library.address("routine")


def address_of(emit: Callable[..., Function], *args: Hashable) -> int:
    """The address of the function `emit(*args)`, which stays loaded for the life of the process."""
    with first_use:
        return _compiled(emit, *args)[1]


class Word:
    """A 64-bit integer or an address in a function, with Python's operators. Only what is not negative is divided."""

    def __init__(self, f: Function, value: Value) -> None:
        self.f, self.value = f, value

    def _with(self, opcode: str, other: Word | int) -> Word:
        return Word(self.f, self.f.binary(opcode, self.value, value_of(other)))

    def __add__(self, other: Word | int) -> Word:
        return self._with("add", other)

    def __sub__(self, other: Word | int) -> Word:
        return self._with("sub", other)

    def __mul__(self, other: Word | int) -> Word:
        return self._with("mul", other)

    def __floordiv__(self, other: Word | int) -> Word:
        return self._with("udiv", other)

    def __mod__(self, other: Word | int) -> Word:
        return self._with("urem", other)

    def __lt__(self, other: Word | int) -> Value:
        return self.f.compare("slt", self.value, value_of(other))

    def __gt__(self, other: Word | int) -> Value:
        return self.f.compare("sgt", self.value, value_of(other))

    def equals(self, other: Word | int) -> Value:
        return self.f.compare("eq", self.value, value_of(other))

    def at_most(self, other: Word | int) -> Word:
        return Word(self.f, self.f.intrinsic("smin", self.value, value_of(other)))

    def unless(self, condition: Value, other: Word | int) -> Word:
        """`other` if `condition`, and otherwise this word."""
        return Word(self.f, self.f.select(condition, value_of(other), self.value))

    @property
    def pointer(self) -> Value:
        return self.f.convert("inttoptr", self.value, "ptr")

    def word(self, number: Word | int = 0) -> Word:
        """The word that lies `number` words past this address."""
        return Word(self.f, self.f.load(self.f.at(self.pointer, value_of(number))))

    def call(self, *args: Word | int) -> Word:
        """Call the function of words at this address."""
        return Word(self.f, self.f.call(self.pointer.name, "i64", 0, *map(value_of, args)))


def value_of(x: Word | int) -> Value:
    return x.value if isinstance(x, Word) else i64(x)


def function_of_words(count: int) -> tuple[Function, list[Word]]:
    f = Function("i64", *["i64"] * count)
    return f, [Word(f, parameter) for parameter in f.parameters]


@contextmanager
def counting(f: Function, start: Word | int, stop: Word | int, step: Word | int = 1) -> Iterator[Word]:
    """A loop over `range(start, stop, step)`, which may be empty."""
    first, last = value_of(start), value_of(stop)
    with f.when(f.compare("slt", first, last)), f.loop(first, last, value_of(step)) as counter:
        yield Word(f, counter)


class Arguments:
    """What the runtime passes to the function of a `LibraryCall`, read in order: its arrays, and then its words."""

    def __init__(self, arrays: int) -> None:
        self.f, (bases, self.next, self.chunk) = function_of_words(3)
        self.arrays = [bases.word(self.word()) + self.word() for _ in range(arrays)]
        self.status = self.word()  # to return if the call's error is to be raised

    def word(self) -> Word:
        word, self.next = self.next.word(), self.next + 8
        return word

    def record(self, kind: type[Record]) -> Record:
        return kind._make(self.word() for _ in kind._fields)  # type: ignore[attr-defined]

    @contextmanager
    def share_of(self, tasks: Word, chunks: Word) -> Iterator[Word]:
        """A loop over this chunk's share of so many tasks."""
        with counting(self.f, tasks * self.chunk // chunks, tasks * (self.chunk + 1) // chunks) as task:
            yield task

    def matrices(self, number: Word, count: int) -> list[Word]:
        """The address of one matrix of the stack in each of the first `count` arrays. `stack_words` must come next."""
        f, table = self.f, self.next + 8
        cells = [f.variable(x.value) for x in (number, *self.arrays[:count])]
        with counting(f, 0, self.next.word()) as axis:
            row, (rest, *addresses) = table + axis * (8 * len(cells)), [Word(f, f.load(cell)) for cell in cells]
            f.store(cells[0], (rest // row.word()).value)
            for n, address in enumerate(addresses, 1):
                f.store(cells[n], (address + rest % row.word() * row.word(n)).value)
        return [Word(f, f.load(cell)) for cell in cells[1:]]


def strides_of(array: Strided) -> list[int]:
    """In bytes. An axis of length 1 has a stride of 0."""
    return [factor_of(array.offset, axis) * array.buffer.dtype.itemsize for axis in range(len(array.shape))]


def stack_words(stack: Shape, arrays: Sequence[Strided]) -> list[int]:
    """The number of axes of a stack, then from the last to the first, the length of each and its stride in each array.

    The arrays' leading axes broadcast to `stack`, and their last two are those of a matrix.
    """
    strides = [[0] * len(stack) + strides_of(array)[:-2] for array in arrays]
    rows = [
        [stack[axis], *[own[axis] for own in strides]] for axis in range(-1, -len(stack) - 1, -1) if stack[axis] > 1
    ]
    return [len(rows), *[word for row in rows for word in row]]
