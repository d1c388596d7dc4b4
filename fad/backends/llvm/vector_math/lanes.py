"""LLVM values with Python's operators, so that the code that emits a formula reads as the formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from llvmlite import ir


@dataclass(frozen=True)
class Format:
    """An IEEE binary format: a sign, an exponent stored plus `bias`, and `mantissa` bits of fraction."""

    dtype: type[np.floating[Any]]
    bits: int
    mantissa: int
    bias: int

    def encode(self, number: float) -> int:
        return int(self.dtype(number).view(f"i{self.bits // 8}"))


SINGLE = Format(np.float32, bits=32, mantissa=23, bias=127)
DOUBLE = Format(np.float64, bits=64, mantissa=52, bias=1023)


def _operator(on_floats: str | None, on_integers: str | None, *predicate: str) -> Callable[[Lanes, Operand], Lanes]:
    def emit(self: Lanes, other: Operand) -> Lanes:
        instruction = on_integers if isinstance(self.element, ir.IntType) else on_floats
        assert instruction is not None
        return self.new(getattr(self.builder, instruction)(*predicate, self.value, self.like(other).value))

    return emit


class Lanes:
    """A scalar or vector of floats, integers or booleans. A Python number beside it stands for a constant."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder = builder
        self.value = value
        self.is_vector = isinstance(value.type, ir.VectorType)
        self.element = value.type.element if self.is_vector else value.type

    @property
    def format(self) -> Format:
        return SINGLE if self.element in (ir.FloatType(), ir.IntType(32)) else DOUBLE

    def new(self, value: ir.Value) -> Lanes:
        return Lanes(self.builder, value)

    def like(self, other: Operand) -> Lanes:
        if isinstance(other, Lanes):
            return other
        return self.new(ir.Constant(self.value.type, other if isinstance(self.element, ir.IntType) else float(other)))

    __add__ = __radd__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv", None)
    __and__ = _operator(None, "and_")
    __or__ = _operator(None, "or_")
    __xor__ = _operator(None, "xor")
    __lshift__ = _operator(None, "shl")
    __rshift__ = _operator(None, "lshr")
    __lt__ = _operator("fcmp_ordered", "icmp_signed", "<")
    __gt__ = _operator("fcmp_ordered", "icmp_signed", ">")
    equals = _operator("fcmp_ordered", "icmp_signed", "==")

    def __rtruediv__(self, other: float) -> Lanes:
        return self.like(other) / self

    def __neg__(self) -> Lanes:
        return self.new(self.builder.fneg(self.value))

    def __abs__(self) -> Lanes:
        return self._intrinsic("fabs")

    def sqrt(self) -> Lanes:
        return self._intrinsic("sqrt")

    def with_sign_of(self, other: Lanes) -> Lanes:
        return self._intrinsic("copysign", other)

    def fma(self, factor: Operand, addend: Operand) -> Lanes:
        """`self * factor + addend`, rounded once where the processor can and twice elsewhere."""
        return self._intrinsic("fmuladd", factor, addend)

    def at_least(self, bound: float) -> Lanes:
        """NaN passes through, here and in `at_most`."""
        return where(self < bound, self.like(bound), self)

    def at_most(self, bound: float) -> Lanes:
        return where(self > bound, self.like(bound), self)

    def to_bits(self) -> Lanes:
        return self._reinterpret(ir.IntType(self.format.bits))

    def to_float(self) -> Lanes:
        """The float that has these bits."""
        return self._reinterpret(ir.FloatType() if self.format is SINGLE else ir.DoubleType())

    def any(self) -> ir.Value:
        if not self.is_vector:
            return self.value
        packed = self.builder.bitcast(self.value, ir.IntType(self.value.type.count))
        return self.builder.icmp_unsigned("!=", packed, packed.type(0))

    def _reinterpret(self, element: ir.Type) -> Lanes:
        target = ir.VectorType(element, self.value.type.count) if self.is_vector else element
        return self.new(self.builder.bitcast(self.value, target))

    def _intrinsic(self, name: str, *others: Operand) -> Lanes:
        width = f"v{self.value.type.count}" if self.is_vector else ""
        operands = [self.value, *(self.like(other).value for other in others)]
        return self.new(_call(self.builder, f"llvm.{name}.{width}f{self.format.bits}", operands))


Operand = Lanes | float | Fraction


def where(condition: Lanes, chosen: Lanes, otherwise: Operand) -> Lanes:
    return chosen.new(chosen.builder.select(condition.value, chosen.value, chosen.like(otherwise).value))


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """`c[0] + c[1] x + ...`. A long one is two Horner chains in x², which the processor runs side by side."""
    if len(coefficients) <= 6:
        return _horner(x, coefficients)
    square = x * x
    return _horner(square, coefficients[1::2]).fma(x, _horner(square, coefficients[::2]))


def _horner(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.fma(x, coefficient)
    return total


def call_libm(name: str, *operands: Lanes) -> Lanes:
    """Call a function of the C library on each lane."""
    first = operands[0]
    builder = first.builder
    name += "f" if first.format is SINGLE else ""
    if not first.is_vector:
        return first.new(_call(builder, name, [x.value for x in operands]))
    result = ir.Constant(first.value.type, None)
    for lane in map(ir.IntType(32), range(first.value.type.count)):
        scalar = _call(builder, name, [builder.extract_element(x.value, lane) for x in operands])
        result = builder.insert_element(result, scalar, lane)
    return first.new(result)


def _call(builder: ir.IRBuilder, name: str, operands: Sequence[ir.Value]) -> ir.Value:
    function = builder.module.globals.get(name)
    if function is None:
        function = ir.Function(builder.module, ir.FunctionType(operands[0].type, [x.type for x in operands]), name)
        # Nothing reads errno, so the calls may be merged, hoisted and dropped.
        function.attributes.add("readnone")
        function.attributes.add("nounwind")
    return builder.call(function, operands)
