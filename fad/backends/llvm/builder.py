"""Writes LLVM IR as text, which is several times faster than building `llvmlite.ir` objects."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np


class Value(NamedTuple):
    """An SSA value: a scalar of the LLVM type `element`, or a vector of them if `width` is not 0."""

    element: str
    width: int
    name: str

    @property
    def type(self) -> str:
        return type_name(self.element, self.width)

    def __str__(self) -> str:
        return f"{type_name(self.element, self.width)} {self.name}"


def type_name(element: str, width: int) -> str:
    return f"<{width} x {element}>" if width else element


@cache
def element_of(dtype: np.dtype[Any]) -> str:
    """The type of a value in a register. A dtype without arithmetic is moved as an integer of its size."""
    if dtype.kind == "f" and dtype.itemsize in (4, 8):
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def constant(element: str, number: float, width: int = 0) -> Value:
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
        self.result = result
        self.parameters = [Value(type, 0, f"%p{n}") for n, type in enumerate(parameters)]
        self.declarations: dict[str, str] = {}
        self._variables: list[str] = []
        self._indirect: dict[str, None] = {}
        self._lines: list[str] = []

    def text(self, name: str) -> str:
        head = f"define {self.result} @{name}({', '.join(map(str, self.parameters))}) nounwind {{"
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

    # Arithmetic

    def binary(self, opcode: str, a: Value, b: Value | float) -> Value:
        return self.new(a.element, a.width, f"{opcode} {a}, {_like(a, b).name}")

    def compare(self, predicate: str, a: Value, b: Value | float) -> Value:
        opcode = "fcmp" if a.element in ("float", "double") else "icmp"
        return self.new("i1", a.width, f"{opcode} {predicate} {a}, {_like(a, b).name}")

    def select(self, condition: Value, a: Value, b: Value | float) -> Value:
        return self.new(a.element, a.width, f"select {condition}, {a}, {_like(a, b)}")

    def convert(self, opcode: str, x: Value, element: str) -> Value:
        return self.new(element, x.width, f"{opcode} {x} to {type_name(element, x.width)}")

    def call(self, name: str, element: str, width: int, *args: Value, indirect: bool = False) -> Value:
        """Call a function by `@name`, which is declared here, or through the pointer `%name`."""
        result = type_name(element, width)
        if name[0] == "@":
            self.declarations[name[1:]] = f"declare {result} {name}({', '.join(arg.type for arg in args)})"
        if indirect:
            self._indirect[name[1:]] = None
            name = "%" + name[1:]
        instruction = f"call {result} {name}({', '.join(map(str, args))})"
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
        return self.new(x.element, 0, f"extractelement {x}, i32 {number}") if x.width else x

    def vector(self, lanes: Sequence[Value]) -> Value:
        result = Value(lanes[0].element, len(lanes), "poison")
        for number, lane in enumerate(lanes):
            result = self.new(result.element, result.width, f"insertelement {result}, {lane}, i32 {number}")
        return result

    def shuffle(self, x: Value, lanes: Sequence[int]) -> Value:
        return self.new(x.element, len(lanes), f"shufflevector {x}, {x.type} poison, {integers(lanes, 'i32')}")

    def splat(self, x: Value, width: int) -> Value:
        if x.width == width:
            return x
        if x.name[0] != "%":
            return Value(x.element, width, f"splat ({x})")
        return self.shuffle(self.vector([x]), [0] * width)

    # Memory

    def at(self, pointer: Value, offset: Value | int, element: str = "i64") -> Value:
        if offset == 0:
            return pointer
        return self.new(
            "ptr", 0, f"getelementptr {element}, {pointer}, {i64(offset) if isinstance(offset, int) else offset}"
        )

    def load(self, pointer: Value, element: str = "i64", width: int = 0) -> Value:
        return self.new(element, width, f"load {type_name(element, width)}, {pointer}, align 1")

    def store(self, pointer: Value, x: Value) -> None:
        self.do(f"store {x}, {pointer}, align 1")

    def load_atomic(self, pointer: Value) -> Value:
        return self.new("i64", 0, f"load atomic i64, {pointer} seq_cst, align 8")

    def store_atomic(self, pointer: Value, x: Value) -> None:
        self.do(f"store atomic {x}, {pointer} release, align 8")

    def atomic(self, operation: str, pointer: Value, x: int) -> Value:
        """An atomic read-modify-write of the word at `pointer`. Returns its old value."""
        return self.new("i64", 0, f"atomicrmw {operation} {pointer}, i64 {x} seq_cst")

    def variable(self, initial: Value) -> Value:
        """A pointer to a local, which LLVM will keep in a register."""
        pointer = Value("ptr", 0, f"%local{len(self._variables)}")
        self._variables.append(f"{pointer.name} = alloca {initial.type}")
        self.store(pointer, initial)
        return pointer

    # Control flow

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        label = f"b{len(self._lines)}"
        self.do(f"br {condition}, label %{label}.then, label %{label}.end\n{label}.then:")
        yield
        self.do(f"br label %{label}.end\n{label}.end:")

    def leave(self, x: Value) -> None:
        """Return early. What follows in the same block is unreachable."""
        self.do(f"ret {x}\nb{len(self._lines)}:")

    def finish(self, x: Value) -> None:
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
