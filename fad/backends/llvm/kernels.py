"""Emits a kernel as the function `status = kernel(bases, operands, chunk)`.

This file has the single ops and the straight-line kernels; `nests` has the kernels with loops.
`bases` is the table of a call's arrays, and `operands` is what the kernel's `Signature` says.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.backends.llvm import operations
from fad.backends.llvm.builder import Function, Value, constant, element_of, i64
from fad.backends.llvm.signature import CULPRIT, Signature
from fad.backends.loops.affine import Index, constant_of
from fad.backends.loops.plan import Buffer, Kernel, Op, While
from fad.backends.loops.recurrences import Recurrence, recurrences_of


def kernel_function() -> Function:
    return Function("i64", "ptr", "ptr", "i64")


class Emitter:
    def __init__(self, kernel: Kernel, signature: Signature) -> None:
        self.f = kernel_function()
        self.kernel, self.signature = kernel, signature
        self.values: dict[int, Value] = {}
        self._factors: dict[Value, Sequence[Value]] = {}

    def operand(self, position: int, element: str = "i64") -> Value:
        return self.f.load(self.f.at(self.f.parameters[1], position), element)

    def compute(self, body: list[Op], op: Op, args: Sequence[Value]) -> Value:
        if op.name == "constant":
            word = self.signature.words.get(op)
            return literal(op.detail, op.dtype) if word is None else self.operand(word, element_of(op.dtype))
        dtype = body[op.args[-1]].dtype
        if op.name == "cast":
            return operations.cast(self.f, args[0], dtype, op.dtype)
        if op.detail == "sum":
            return self.combine(op.name, dtype, *args)
        result = operations.apply(self.f, op.name, dtype, *args)
        if op.name == "multiply" and dtype.kind == "f":
            self._factors[result] = args
        return result

    def combine(self, name: str, dtype: np.dtype[Any], total: Value, term: Value) -> Value:
        """One step of a reduction.

        A multiply and an add are fused only here, so a value that is recomputed in two kernels is the same in both.
        """
        if name == "add" and term in self._factors:
            return self.f.intrinsic("fmuladd", *self._factors[term], total)
        return operations.apply(self.f, name, dtype, total, term)

    def load(self, pointer: Value, dtype: np.dtype[Any], width: int = 0) -> Value:
        x = self.f.load(pointer, stored_as(dtype), width)
        return self.f.compare("ne", x, 0) if dtype.kind == "b" else x

    def write(self, op: Op, pointer: Value, x: Value) -> None:
        if op.name == "accumulate":
            x = self.combine(op.detail, op.dtype, self.load(pointer, op.dtype, x.width), x)
        self.f.store(pointer, self.f.convert("zext", x, "i8") if x.element == "i1" else x)


class StraightEmitter(Emitter):
    def __init__(self, kernel: Kernel, signature: Signature) -> None:
        super().__init__(kernel, signature)
        self._bases: dict[int, Value] = {}
        self._recurrences: dict[Buffer, Recurrence] = {}
        self._held: dict[tuple[Buffer, int], Value] = {}  # the elements of their windows that are in registers

    def emit(self) -> None:
        self._body(self.kernel.nests[0].body, {})
        self.f.finish(i64(0))

    def emit_repeated(self, loop: While, iterations: int) -> None:
        """Emit `loop` around the kernel, which is its whole body, with tiny carries and recurrences in registers.

        The kernel returns 1 if the loop has not ended after `iterations`, and is then called again.
        """
        f, body = self.f, self.kernel.nests[0].body
        accesses = [op for op in body if op.buffer is not None]
        in_registers = set(loop.carried) - {op.buffer for op in accesses if op.position is not None}
        pointers = {(op.buffer, op.offset): (self._pointer(op), stored_as(op.dtype)) for op in accesses}
        cells = {key: f.variable(f.load(*pointers[key])) for key in pointers if key[0] in in_registers}
        self._recurrences = recurrences_of(body)
        windows = self._first_windows(body)
        left = f.variable(i64(iterations))
        with f.forever():
            self._held = {key: self.load(cell, key[0].dtype) for key, cell in windows.items()}
            self._body(body, cells)
            for (buffer, element), cell in windows.items():
                f.store(cell, self._held[buffer, element + self._recurrences[buffer].stride])
            f.store(left, f.binary("sub", f.load(left), 1))
            more = self.load(cells[loop.flag, 0], loop.flag.dtype)
            with f.when(f.binary("or", f.binary("xor", more, 1), f.compare("eq", f.load(left), 0))):
                for key, cell in cells.items():
                    f.store(pointers[key][0], f.load(cell, pointers[key][1]))
                f.leave(f.convert("zext", more, "i64"))
        f.finish(i64(0))

    def _first_windows(self, body: list[Op]) -> dict[tuple[Buffer, int], Value]:
        """A variable for each element that a recurrence carries, with its value before the first iteration."""
        f, windows = self.f, {}
        for buffer, (terms, _, elements, carried) in self._recurrences.items():
            pointer = self._pointer(body[min(elements)]._replace(offset=0))
            for load, factor in terms:
                term = f.binary("mul", f.load(self._pointer(body[load])), factor)
                pointer = f.at(pointer, term, stored_as(buffer.dtype))
            for element in carried:
                first = self.load(f.at(pointer, element, stored_as(buffer.dtype)), buffer.dtype)
                windows[buffer, element] = f.variable(first)
        return windows

    def _slide(self, number: int, op: Op, key: tuple[Buffer, int], pointer: Value) -> None:
        """An access to the window of a recurrence. A write also goes to memory, for the loads that lie outside."""
        if op.name != "store" and key not in self._held:
            self._held[key] = self.load(pointer, op.dtype)
        if op.name == "load":
            self.values[number] = self._held[key]
            return
        x = self.values[op.args[0]]
        self._held[key] = x if op.name == "store" else self.combine(op.detail, op.dtype, self._held[key], x)
        self.f.store(pointer, self._held[key])

    def _pointer(self, op: Op) -> Value:
        f, (slot, start) = self.f, self.signature.place(op)
        if slot not in self._bases:
            self._bases[slot] = f.load(f.at(f.parameters[0], slot), "ptr")
        word = self.signature.words.get((slot, start))
        return f.at(self._bases[slot], start if word is None else self.operand(word), "i8")

    def _body(self, body: list[Op], cells: dict[tuple[Buffer | None, Index], Value]) -> None:
        f = self.f
        for number, op in enumerate(body):
            args = [self.values[arg] for arg in op.args]
            if op.buffer is not None:
                pointer = cells.get((op.buffer, op.offset)) or self._pointer(op)
                if op.position is not None:
                    pointer = f.at(pointer, args[-1], stored_as(op.dtype))
                if (recurrence := self._recurrences.get(op.buffer)) and number in recurrence.elements:
                    self._slide(number, op, (op.buffer, recurrence.elements[number]), pointer)
                elif op.name == "load":
                    self.values[number] = self.load(pointer, op.dtype)
                else:
                    self.write(op, pointer, args[0])
            elif op.name == "check":
                with f.when(f.binary("xor", args[0], 1)):
                    f.store(f.at(f.parameters[0], CULPRIT), args[1])
                    f.leave(self.operand(self.signature.words[op.detail]))
            elif op.name == "index":
                self.values[number] = i64(constant_of(op.offset))
            else:
                self.values[number] = self.compute(body, op, args)


def stored_as(dtype: np.dtype[Any]) -> str:
    """The LLVM type of a value in memory, where a boolean takes a byte."""
    return "i8" if dtype.kind == "b" else element_of(dtype)


def literal(data: bytes, dtype: np.dtype[Any]) -> Value:
    element = element_of(dtype)
    if element[0] == "i":
        return constant(element, int.from_bytes(data, sys.byteorder, signed=True))
    return constant(element, np.frombuffer(data, dtype)[0].item())
