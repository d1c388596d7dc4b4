"""Writes LLVM IR as text, which is several times faster than building `llvmlite.ir` objects."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np


class Value(NamedTuple):
    """An SSA value: a scalar of the LLVM type `element`, or a vector of them if `width` is not 0.

    A complex value is two real ones, so that its arithmetic needs no shuffles. Its `name` holds both of theirs, and its
    `element` is their structure in memory. `Function` moves it as it does any other value.
    """

    element: str
    width: int
    name: str

    @property
    def type(self) -> str:
        return type_name(self.element, self.width)

    def __str__(self) -> str:
        return f"{type_name(self.element, self.width)} {self.name}"


def is_complex(element: str) -> bool:
    return element[0] == "{"


def _part_of(element: str) -> str:
    return element[1 : element.index(",")]


def paired(real: Value, imaginary: Value) -> Value:
    return Value(f"{{{real.element}, {real.element}}}", real.width, f"{real.name}|{imaginary.name}")


def parts(x: Value) -> list[Value]:
    """The real and imaginary parts of a complex value. A real one is its own only part."""
    return [Value(_part_of(x.element), x.width, name) for name in x.name.split("|")] if is_complex(x.element) else [x]


def type_name(element: str, width: int) -> str:
    return f"<{width} x {element}>" if width else element


def result_type(element: str, width: int) -> str:
    """The type in which a function returns a value. A complex operand is passed as two parameters."""
    part = type_name(_part_of(element) if is_complex(element) else element, width)
    return f"{{{part}, {part}}}" if is_complex(element) else part


@cache
def element_of(dtype: np.dtype[Any]) -> str:
    """The type of a value in a register. A dtype without arithmetic is moved as an integer of its size."""
    if dtype.kind == "f" and dtype.itemsize in (4, 8):
        return "float" if dtype.itemsize == 4 else "double"
    if dtype.kind == "c" and dtype.itemsize in (8, 16):
        return "{float, float}" if dtype.itemsize == 8 else "{double, double}"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def constant(element: str, number: Any, width: int = 0) -> Value:
    if is_complex(element):
        return paired(*[constant(_part_of(element), part, width) for part in (number.real, number.imag)])
    # A float is written as the bits of the equal double.
    text = "0x" + struct.pack(">d", number).hex() if element in ("float", "double") else str(int(number))
    return Value(element, width, f"splat ({element} {text})" if width else text)


def integers(numbers: Sequence[int], element: str = "i64") -> Value:
    return Value(element, len(numbers), "<" + ", ".join(f"{element} {n}" for n in numbers) + ">")


def i64(number: int) -> Value:
    return Value("i64", 0, str(number))


class Function:
    """One function's body. A Python number beside a value stands for a constant of that value's type."""

    def __init__(self, result: str, *parameters: str) -> None:
        self.result, self.attributes = result, "nounwind"
        self.parameters = [Value(type, 0, f"%p{n}") for n, type in enumerate(parameters)]
        self.declarations: dict[str, str] = {}
        self._variables: list[str] = []
        self._indirect: dict[str, None] = {}
        self._lines: list[str] = []
        self._known: dict[Hashable, Value] = {}  # results of `once` in the blocks that dominate the present one
        self._packed: dict[Value, Value] = {}  # complex scalars that also exist as a vector of their two parts

    def text(self, name: str) -> str:
        head = f"define {self.result} @{name}({', '.join(map(str, self.parameters))}) {self.attributes} {{"
        # Indirect callees are named in a block of their own, because LLVM's fast instruction selector (FastISel) gives
        # up on any block that names a far function.
        callees = [f"%{callee} = freeze ptr @{callee}" for callee in self._indirect]
        return "\n".join([head, *self._variables, *callees, "br label %start\nstart:", *self._lines, "}"])

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def new(self, element: str, width: int, instruction: str) -> Value:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return Value(element, width, name)

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """`make()`, or its result from an earlier place that is sure to have run. `key` must decide the value."""
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    # Arithmetic

    def binary(self, opcode: str, a: Value, b: Value | float) -> Value:
        return self.new(a.element, a.width, f"{opcode} {a}, {_like(a, b).name}")

    def compare(self, predicate: str, a: Value, b: Value | float) -> Value:
        opcode = "fcmp" if a.element in ("float", "double") else "icmp"
        return self.new("i1", a.width, f"{opcode} {predicate} {a}, {_like(a, b).name}")

    def select(self, condition: Value, a: Value, b: Value | float) -> Value:
        if is_complex(a.element):
            return paired(*[self.select(condition, x, y) for x, y in zip(parts(a), parts(_like(a, b)))])
        return self.new(a.element, a.width, f"select {condition}, {a}, {_like(a, b)}")

    def convert(self, opcode: str, x: Value, element: str) -> Value:
        return self.new(element, x.width, f"{opcode} {x} to {type_name(element, x.width)}")

    def call(self, name: str, element: str, width: int, *args: Value, indirect: bool = False) -> Value:
        """Call a function by `@name`, which is declared here, or through the pointer `%name`."""
        result, args = result_type(element, width), tuple([part for arg in args for part in parts(arg)])
        if name[0] == "@":
            self.declarations[name[1:]] = f"declare {result} {name}({', '.join(arg.type for arg in args)})"
        if indirect:
            self._indirect[name[1:]] = None
            name = "%" + name[1:]
        instruction = f"call {result} {name}({', '.join(map(str, args))})"
        if is_complex(element):
            both = self.new(result, 0, instruction)
            return paired(*[self.new(_part_of(element), width, f"extractvalue {both}, {n}") for n in range(2)])
        if element != "void":
            return self.new(element, width, instruction)
        self.do(instruction)
        return Value(element, 0, "")

    def intrinsic(self, name: str, x: Value, *others: Value | float) -> Value:
        return self.call(
            f"@llvm.{name}.{_suffix(x.element, x.width)}", x.element, x.width, x, *(_like(x, y) for y in others)
        )

    # Vectors

    def lane(self, x: Value, number: int) -> Value:
        if is_complex(x.element):
            (real, imaginary), both = parts(x), integers([number, x.width + number], "i32")
            return (
                self._unpacked(self.new(real.element, 2, f"shufflevector {real}, {imaginary}, {both}"))
                if x.width
                else x
            )
        return self.new(x.element, 0, f"extractelement {x}, i32 {number}") if x.width else x

    def vector(self, lanes: Sequence[Value]) -> Value:
        if all(lane in self._packed for lane in lanes) and len(lanes).bit_count() == 1:
            return self._deinterleaved(self._joined([self._packed[lane] for lane in lanes]))
        if is_complex(lanes[0].element):
            return paired(*map(self.vector, zip(*map(parts, lanes))))
        result = Value(lanes[0].element, len(lanes), "poison")
        for number, lane in enumerate(lanes):
            result = self.new(result.element, result.width, f"insertelement {result}, {lane}, i32 {number}")
        return result

    def shuffle(self, x: Value, lanes: Sequence[int]) -> Value:
        if is_complex(x.element):
            return paired(*[self.shuffle(part, lanes) for part in parts(x)])
        return self.new(x.element, len(lanes), f"shufflevector {x}, {x.type} poison, {integers(lanes, 'i32')}")

    def splat(self, x: Value, width: int) -> Value:
        if x.width == width:
            return x
        if is_complex(x.element):
            return paired(*[self.splat(part, width) for part in parts(x)])
        if x.name[0] != "%":
            return Value(x.element, width, f"splat ({x})")
        return self.shuffle(self.vector([x]), [0] * width)

    def _joined(self, vectors: Sequence[Value]) -> Value:
        if len(vectors) == 1:
            return vectors[0]
        low, high = self._joined(vectors[: len(vectors) // 2]), self._joined(vectors[len(vectors) // 2 :])
        return self.new(
            low.element, 2 * low.width, f"shufflevector {low}, {high}, {integers(range(2 * low.width), 'i32')}"
        )

    def _deinterleaved(self, both: Value) -> Value:
        return paired(*[self.shuffle(both, range(first, both.width, 2)) for first in range(2)])

    def _unpacked(self, both: Value) -> Value:
        """A complex scalar. If it is only moved, that takes one instruction and not two, and LLVM drops the rest."""
        z = paired(self.lane(both, 0), self.lane(both, 1))
        self._packed[z] = both
        return z

    def any(self, mask: Value) -> Value:
        """Whether any lane is true."""
        if not mask.width:
            return mask
        return self.compare("ne", self.new(f"i{mask.width}", 0, f"bitcast {mask} to i{mask.width}"), 0)

    # Memory

    def at(self, pointer: Value, offset: Value | int, element: str = "i64") -> Value:
        if offset == 0:
            return pointer
        return self.new(
            "ptr", 0, f"getelementptr {element}, {pointer}, {i64(offset) if isinstance(offset, int) else offset}"
        )

    def load(self, pointer: Value, element: str = "i64", width: int = 0) -> Value:
        if is_complex(element):
            if is_complex(pointer.element):  # a variable
                return paired(*[self.load(cell, _part_of(element), width) for cell in parts(pointer)])
            both = self.load(pointer, _part_of(element), 2 * (width or 1))
            return self._deinterleaved(both) if width else self._unpacked(both)
        return self.new(element, width, f"load {type_name(element, width)}, {pointer}, align 1")

    def store(self, pointer: Value, x: Value) -> None:
        if not is_complex(x.element):
            self.do(f"store {x}, {pointer}, align 1")
        elif is_complex(pointer.element):
            for cell, part in zip(parts(pointer), parts(x)):
                self.store(cell, part)
        elif not x.width:
            self.store(pointer, self._packed.get(x) or self.vector(parts(x)))
        else:
            (real, imaginary), n = parts(x), x.width
            order = integers([lane // 2 + lane % 2 * n for lane in range(2 * n)], "i32")
            self.store(pointer, self.new(real.element, 2 * n, f"shufflevector {real}, {imaginary}, {order}"))

    def load_atomic(self, pointer: Value) -> Value:
        return self.new("i64", 0, f"load atomic i64, {pointer} seq_cst, align 8")

    def store_atomic(self, pointer: Value, x: Value) -> None:
        self.do(f"store atomic {x}, {pointer} release, align 8")

    def atomic(self, operation: str, pointer: Value, x: int) -> Value:
        """An atomic read-modify-write of the word at `pointer`. Returns its old value."""
        return self.new("i64", 0, f"atomicrmw {operation} {pointer}, i64 {x} seq_cst")

    def variable(self, initial: Value) -> Value:
        """A pointer to a local, which LLVM will keep in a register."""
        if is_complex(initial.element):
            return paired(*map(self.variable, parts(initial)))
        pointer = Value("ptr", 0, f"%local{len(self._variables)}")
        self._variables.append(f"{pointer.name} = alloca {initial.type}")
        self.store(pointer, initial)
        return pointer

    # Control flow

    @contextmanager
    def when(self, condition: Value, *, is_rare: bool = False) -> Iterator[None]:
        """A branch that `is_rare` stays a branch, where LLVM would compute both sides and select."""
        label = f"b{len(self._lines)}"
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if is_rare else ""
        self.do(f"br {condition}, label %{label}.then, label %{label}.end{weights}\n{label}.then:")
        known = self._known.copy()
        yield
        self._known = known
        self.do(f"br label %{label}.end\n{label}.end:")

    def leave(self, x: Value) -> None:
        """Return early. What follows in the same block is unreachable."""
        self.do(f"ret {x}\nb{len(self._lines)}:")

    def finish(self, x: Value) -> None:
        if is_complex(x.element):
            both = Value(self.result, 0, "poison")
            for number, part in enumerate(parts(x)):
                both = self.new(self.result, 0, f"insertvalue {both}, {part}, {number}")
            x = both
        self.do(f"ret {x}")

    @contextmanager
    def forever(self) -> Iterator[None]:
        label = f"b{len(self._lines)}"
        self.do(f"br label %{label}\n{label}:")
        yield
        self.do(f"br label %{label}\n{label}.end:")

    @contextmanager
    def loop(self, start: Value, stop: Value, step: Value | int = 1) -> Iterator[Value]:
        """Count from `start` up to `stop`. The body runs at least once."""
        counter = self.variable(start)
        label = f"b{len(self._lines)}"
        self.do(f"br label %{label}\n{label}:")
        current = self.load(counter)
        yield current
        following = self.binary("add nsw", current, step)
        self.store(counter, following)
        self.do(f"br {self.compare('slt', following, stop)}, label %{label}, label %{label}.end\n{label}.end:")


def _like(x: Value, other: Value | float) -> Value:
    """`other`, or if it is a Python number, a constant of the same type as `x`."""
    return other if isinstance(other, Value) else constant(x.element, other, x.width)


def _suffix(element: str, width: int) -> str:
    """How a type is spelled in the name of an intrinsic."""
    return (f"v{width}" if width else "") + {"float": "f32", "double": "f64"}.get(element, element)
