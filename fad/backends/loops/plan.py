"""The `Plan`: a program as loop nests over flat buffers. It knows no target, and every emitter reads it.

Offsets count elements. docs/internals/compiler.md explains the printed form.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fad.backends.loops.affine import Index, Shape, constant_of, counter_name, factor_of
from fad.core.ir import Equation, Type

ErrorMaker = Callable[[int], Exception]
"""Makes the exception of a failed check from the offending value, such as an index that is out of range."""


@dataclass(eq=False, slots=True)
class Buffer:
    """Flat memory: an input, an output, the constant `data`, or else a temporary.

    A temporary lies at byte `offset` of the arena, or borrows the memory of an output that is written after it.
    """

    size: int
    dtype: np.dtype[Any]
    data: np.ndarray | None = None
    offset: int | None = None
    borrows: Buffer | None = None

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Op(NamedTuple):
    """One scalar operation. `args` are the positions of earlier ops in the same body.

    name                 meaning
    constant             `detail`, the bytes of a scalar
    index                the value of `offset`
    load                 `buffer[offset + args[0]]`; `args` is empty unless the position depends on data
    store                `buffer[offset + args[1]] = args[0]`, likewise
    accumulate           the same, combined with what is there by the ufunc that `detail` names, in any order
    check                unless `args[0]`, stop the run and raise `detail(args[1])`
    clamp                `args[0]` if it lies in `[0, args[1]]`, else `args[1]`
    copy, cast, or the name of an elementwise primitive
    """

    name: str
    dtype: np.dtype[Any]
    args: tuple[int, ...] = ()
    buffer: Buffer | None = None
    offset: Index = 0
    detail: Any = None

    @property
    def position(self) -> int | None:
        """The op that adds to the offset of this access, if there is one."""
        values = self.name != "load"
        return self.args[values] if self.buffer is not None and len(self.args) > values else None


EFFECTS = ("store", "accumulate", "check")


class Nest(NamedTuple):
    """`body`, for every counter `i0, i1, ...` from 0 up to `extents`. With no extents it runs once, in order."""

    extents: Shape
    body: list[Op]

    @property
    def work(self) -> int:
        return math.prod(self.extents) * sum([cost_of(op.name) for op in self.body])


class Kernel(NamedTuple):
    """Nests whose iterations may run in any order, unless they are `ordered`.

    Only the innermost loop of an ordered nest may be vectorised, so along another it can load what it has stored.
    The counter of `axis` is cut into `chunks` parts, which never write to the same element. A kernel that works
    `in_place` stores where it has loaded, so each iteration must run just once, with its loads before its stores.
    If it `follows` the kernel before it, each chunk may start as soon as the same chunk of that one has ended.
    """

    nests: list[Nest]
    ordered: bool = False
    axis: int = 0
    chunks: int = 1
    in_place: bool = False
    follows: bool = False

    @property
    def work(self) -> int:
        return sum(nest.work for nest in self.nests)


class Fill(NamedTuple):
    """Set every element of `buffer` to `value`. A `neutral` fill initialises the sums of the next kernel."""

    buffer: Buffer
    value: np.generic
    neutral: bool = False


class Copy(NamedTuple):
    buffer: Buffer
    source: Buffer


class Strided(NamedTuple):
    """An array whose element `i0, i1, ...` is `buffer[offset]`."""

    buffer: Buffer
    shape: Shape
    offset: Index

    def viewer(self) -> Callable[[np.ndarray], np.ndarray]:
        """A function from the memory of the buffer to this array, as a view of it."""
        shape, dtype = self.shape, self.buffer.dtype
        start = constant_of(self.offset) * dtype.itemsize
        strides = tuple(factor_of(self.offset, axis) * dtype.itemsize for axis in range(len(shape)))
        return lambda memory: np.ndarray(shape, dtype, memory, start, strides)


class HostCall(NamedTuple):
    """An equation that no kernel covers, so its NumPy implementation runs on the host."""

    equation: Equation
    operands: list[Strided]
    results: list[Strided]
    rare: bool = False  # it is the fallback of kernels, for inputs that they cannot handle


class LibraryCall(NamedTuple):
    """A call of the native function at `address`, once for each chunk, on `arrays` and on the integers `words`.

    The target that made the call knows how they are passed. The function may ask for `error` to be raised.
    """

    name: str
    address: int
    arrays: list[Strided]
    words: list[int]
    work: int
    chunks: int = 1
    error: ErrorMaker | None = None
    threaded: bool = False  # whether the library may start threads of its own


class While(NamedTuple):
    """Repeat `body` while the boolean in `flag` is true. The `carried` buffers last from one iteration to the next."""

    flag: Buffer
    body: list[Step]
    carried: list[Buffer]
    iterations: int | None = None  # a scan's length: how often `flag` tests true, here or at a branch in the body


class Branch(NamedTuple):
    flag: Buffer
    if_false: list[Step]
    if_true: list[Step]


Step = Kernel | Fill | Copy | HostCall | LibraryCall | While | Branch


@dataclass(frozen=True, repr=False)
class Plan:
    inputs: list[Buffer]
    steps: list[Step]
    outputs: list[Buffer]
    arena_bytes: int

    def __repr__(self) -> str:
        names = {b: f"in{n}" for n, b in enumerate(self.inputs)} | {b: f"out{n}" for n, b in enumerate(self.outputs)}
        outside = len(names)

        def name(buffer: Buffer | None) -> str:
            assert buffer is not None
            return names.setdefault(buffer, f"{'tmp' if buffer.data is None else 'data'}{len(names) - outside}")

        return "\n".join(_render(self.steps, name))


_FREE = ("constant", "copy", "index")
_CHEAP = """load store accumulate check clamp cast where add subtract multiply negative square absolute sign maximum
minimum fmax fmin floor ceil trunc rint copysign equal not_equal less less_equal greater greater_equal logical_and
logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor invert left_shift right_shift isnan isinf isfinite
signbit complex imag conjugate"""
_COSTS = dict.fromkeys(_FREE, 0) | dict.fromkeys(_CHEAP.split(), 1) | {"scale": 2, "divide": 8, "reciprocal": 8}
COSTLY = 24


def cost_of(name: str) -> int:
    """Roughly how many additions an op is worth."""
    return _COSTS.get(name, COSTLY)


def blocks_of(step: Step) -> tuple[list[Step], ...]:
    if isinstance(step, Branch):
        return step.if_false, step.if_true
    return (step.body,) if isinstance(step, While) else ()


def buffers_of(step: Step) -> list[Buffer]:
    """What a step touches, apart from the steps inside it."""
    if isinstance(step, Kernel):
        return [op.buffer for nest in step.nests for op in nest.body if op.buffer is not None]
    if isinstance(step, HostCall):
        return [array.buffer for array in step.operands + step.results]
    if isinstance(step, LibraryCall):
        return [array.buffer for array in step.arrays]
    return [field for field in step if isinstance(field, Buffer)]


def walk(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for block in blocks_of(step):
            yield from walk(block)


def rewrite_kernels(steps: list[Step], rewrite: Callable[[Kernel], list[Step]]) -> None:
    """Replace each kernel that has loops, at any depth."""
    rewritten: list[Step] = []
    for step in steps:
        for block in blocks_of(step):
            rewrite_kernels(block, rewrite)
        rewritten += rewrite(step) if isinstance(step, Kernel) and step.nests[0].extents else [step]
    steps[:] = rewritten


def _render(steps: list[Step], name: Callable[[Buffer | None], str]) -> Iterator[str]:
    for step in steps:
        match step:
            case Fill(buffer, value):
                yield f"fill {name(buffer)} with {value}"
            case Copy(buffer, source):
                yield f"copy {name(source)} to {name(buffer)}"
            case HostCall(equation, operands, results):
                left, right = (", ".join(name(array.buffer) for array in arrays) for arrays in (results, operands))
                yield f"{left or '_'} = host {equation.primitive.name}({right})"
            case LibraryCall():
                yield f"call {step.name}({', '.join(name(array.buffer) for array in step.arrays)})"
            case Kernel(nests, _, axis, chunks, _, follows):
                yield (
                    "then " * follows
                    + "kernel"
                    + (f" in {chunks} chunks of {counter_name(axis)}" if chunks > 1 else "")
                )
                for extents, body in nests:
                    loops = ", ".join(f"{counter_name(axis)} < {n}" for axis, n in enumerate(extents))
                    yield f"  for {loops}" if loops else "  once"
                    yield from (f"    {_render_op(number, op, name)}" for number, op in enumerate(body))
            case _:
                headings = ["while"] if isinstance(step, While) else ["unless", "if"]
                for heading, block in zip(headings, blocks_of(step)):
                    yield f"{heading} {name(step.flag)}"
                    yield from (f"  {line}" for line in _render(block, name))


def _render_op(number: int, op: Op, name: Callable[[Buffer | None], str]) -> str:
    args = [f"v{arg}" for arg in op.args]
    if op.buffer is not None:
        place = f"{name(op.buffer)}[{op.offset}{'' if op.position is None else f' + v{op.position}'}]"
        if op.name == "load":
            return f"v{number} = {place}"
        return f"{place} {op.detail or ''}= {args[0]}"
    if op.name == "check":
        return f"check {args[0]}"
    if op.name in ("constant", "index"):
        return f"v{number} = {op.offset if op.name == 'index' else np.frombuffer(op.detail, op.dtype)[0]}"
    label = str(Type((), op.dtype))[:-2] if op.name == "cast" else op.name
    return f"v{number} = {label}({', '.join(args)})"
