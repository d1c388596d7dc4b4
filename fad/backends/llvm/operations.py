"""The elementwise ops as LLVM instructions, with NumPy's results for NaN, overflow and division by zero."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from fad.backends.llvm.builder import Function, Value, constant, element_of
from fad.backends.llvm.vector_math import FUNCTIONS

Rule = Callable[..., Value]
MATH_PREFIX = "fad."
DTYPES = frozenset(map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]))


def _binary(opcode: str) -> Rule:
    return lambda f, a, b: f.binary(opcode, a, b)


def _intrinsic(name: str) -> Rule:
    return lambda f, *args: f.intrinsic(name, *args)


def _comparisons(*predicates: str) -> dict[str, Rule]:
    def rule(predicate: str) -> Rule:
        return lambda f, a, b: f.compare(predicate, a, b)

    return dict(zip(("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"), map(rule, predicates)))


def _truth(f: Function, x: Value) -> Value:
    return x if x.element == "i1" else f.compare("ne" if x.element[0] == "i" else "une", x, 0)


def _logical(opcode: str) -> Rule:
    return lambda f, a, b: f.binary(opcode, _truth(f, a), _truth(f, b))


def _always(answer: bool) -> Rule:
    return lambda f, x: constant("i1", answer, x.width)


def _extreme(predicate: str, keeps_nan: bool) -> Rule:
    def rule(f: Function, a: Value, b: Value) -> Value:
        second_if_nan = f.select(f.compare(predicate, a, b), a, b)
        return f.select(f.compare("uno", a if keeps_nan else b, 0), a, second_if_nan)

    return rule


def _scale(f: Function, a: Value, b: Value) -> Value:
    return f.select(f.binary("and", _truth(f, a), _truth(f, b)), f.binary("fmul", a, b), 0)


def _float_sign(f: Function, x: Value) -> Value:
    unit = f.intrinsic("copysign", constant(x.element, 1, x.width), x)
    return f.select(f.compare("one", x, 0), unit, f.binary("fadd", x, 0))


def _float_divmod(f: Function, a: Value, b: Value) -> tuple[Value, Value]:
    """Python's `divmod`, from the exact remainder of truncating division."""
    zero = constant(a.element, 0, a.width)
    rest = _math(f, "fmod", a, b)
    quotient = f.binary("fdiv", f.binary("fsub", a, rest), b)
    opposite = f.binary("and", _truth(f, rest), f.binary("xor", f.compare("olt", b, 0), f.compare("olt", rest, 0)))
    quotient = f.select(opposite, f.binary("fsub", quotient, 1), quotient)
    rest = f.select(opposite, f.binary("fadd", rest, b), rest)
    whole = f.intrinsic("floor", quotient)
    whole = f.select(f.compare("ogt", f.binary("fsub", quotient, whole), 0.5), f.binary("fadd", whole, 1), whole)
    ratio = f.binary("fdiv", a, b)
    whole = f.select(_truth(f, quotient), whole, f.intrinsic("copysign", zero, ratio))
    return f.select(_truth(f, b), whole, ratio), f.select(_truth(f, rest), rest, f.intrinsic("copysign", zero, b))


def _truncated_rest(f: Function, a: Value, b: Value) -> tuple[Value, Value]:
    """A divisor that cannot trap (1 in place of 0 or -1), and the remainder of dividing `a` by it."""
    safe = f.select(f.compare("ugt", f.binary("add", b, 1), 1), b, 1)
    return safe, f.binary("srem", a, safe)


def _signed_divmod(f: Function, a: Value, b: Value) -> tuple[Value, Value]:
    safe, rest = _truncated_rest(f, a, b)
    opposite = f.binary("and", _truth(f, rest), f.compare("slt", f.binary("xor", rest, b), 0))
    quotient = f.binary("sub", f.binary("sdiv", a, safe), f.convert("zext", opposite, a.element))
    quotient = f.select(f.compare("eq", safe, b), quotient, f.binary("mul", a, b))
    return quotient, f.select(opposite, f.binary("add", rest, b), rest)


def _unsigned_division(opcode: str) -> Rule:
    return lambda f, a, b: f.select(_truth(f, b), f.binary(opcode, a, f.intrinsic("umax", b, 1)), 0)


def _shift(opcode: str) -> Rule:
    return lambda f, a, b: f.select(f.compare("ult", b, int(a.element[1:])), f.binary(opcode, a, b), 0)


def _negate(f: Function, x: Value) -> Value:
    return f.binary("sub", constant(x.element, 0, x.width), x)


_same: Rule = lambda f, x: x
_ANY: dict[str, Rule] = {
    "where": lambda f, condition, a, b: f.select(_truth(f, condition), a, b),
    "logical_and": _logical("and"),
    "logical_or": _logical("or"),
    "logical_xor": _logical("xor"),
    "logical_not": lambda f, x: f.binary("xor", _truth(f, x), 1),
    "conjugate": _same,
}
_FLOAT: dict[str, Rule] = {
    **_ANY,
    **_comparisons("oeq", "une", "olt", "ole", "ogt", "oge"),
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
    "add": _binary("fadd"),
    "subtract": _binary("fsub"),
    "multiply": _binary("fmul"),
    "divide": _binary("fdiv"),
    "scale": _scale,
    "negative": lambda f, x: f.new(x.element, x.width, f"fneg {x}"),
    "reciprocal": lambda f, x: f.binary("fdiv", constant(x.element, 1, x.width), x),
    "square": lambda f, x: f.binary("fmul", x, x),
    "absolute": _intrinsic("fabs"),
    "sign": _float_sign,
    "maximum": _extreme("ogt", keeps_nan=True),
    "minimum": _extreme("olt", keeps_nan=True),
    "fmax": _extreme("ogt", keeps_nan=False),
    "fmin": _extreme("olt", keeps_nan=False),
    "floor_divide": lambda f, a, b: _float_divmod(f, a, b)[0],
    "remainder": lambda f, a, b: _float_divmod(f, a, b)[1],
    "isnan": lambda f, x: f.compare("uno", x, 0),
    "isinf": lambda f, x: f.compare("oeq", f.intrinsic("fabs", x), np.inf),
    "isfinite": lambda f, x: f.compare("olt", f.intrinsic("fabs", x), np.inf),
    "signbit": lambda f, x: f.compare("slt", f.convert("bitcast", x, "i32" if x.element == "float" else "i64"), 0),
}
_BITS: dict[str, Rule] = {
    **_ANY,
    **_comparisons("eq", "ne", "ult", "ule", "ugt", "uge"),
    **dict.fromkeys(("absolute", "floor", "ceil", "trunc"), _same),
    "bitwise_and": _binary("and"),
    "bitwise_or": _binary("or"),
    "bitwise_xor": _binary("xor"),
    "invert": lambda f, x: f.binary("xor", x, -1),
    "isnan": _always(False),
    "isinf": _always(False),
    "isfinite": _always(True),
}
_BOOL: dict[str, Rule] = {
    **_BITS,
    **dict.fromkeys(("add", "maximum", "fmax"), _binary("or")),
    **dict.fromkeys(("multiply", "scale", "minimum", "fmin"), _binary("and")),
}
_UNSIGNED: dict[str, Rule] = {
    **_BITS,
    **dict.fromkeys(("multiply", "scale"), _binary("mul")),
    **dict.fromkeys(("maximum", "fmax"), _intrinsic("umax")),
    **dict.fromkeys(("minimum", "fmin"), _intrinsic("umin")),
    **dict.fromkeys(("remainder", "fmod"), _unsigned_division("urem")),
    "add": _binary("add"),
    "subtract": _binary("sub"),
    "negative": _negate,
    "square": lambda f, x: f.binary("mul", x, x),
    "sign": lambda f, x: f.intrinsic("umin", x, 1),
    "floor_divide": _unsigned_division("udiv"),
    "left_shift": _shift("shl"),
    "right_shift": _shift("lshr"),
    "clamp": _intrinsic("umin"),
}
_SIGNED: dict[str, Rule] = {
    **_UNSIGNED,
    **_comparisons("eq", "ne", "slt", "sle", "sgt", "sge"),
    **dict.fromkeys(("maximum", "fmax"), _intrinsic("smax")),
    **dict.fromkeys(("minimum", "fmin"), _intrinsic("smin")),
    "absolute": lambda f, x: f.intrinsic("smax", x, _negate(f, x)),
    "sign": lambda f, x: f.intrinsic("smax", f.intrinsic("smin", x, 1), -1),
    "floor_divide": lambda f, a, b: _signed_divmod(f, a, b)[0],
    "remainder": lambda f, a, b: _signed_divmod(f, a, b)[1],
    "fmod": lambda f, a, b: _truncated_rest(f, a, b)[1],
    "right_shift": lambda f, a, b: f.binary("ashr", a, f.intrinsic("umin", b, int(a.element[1:]) - 1)),
}
_RULES = {"f": _FLOAT, "b": _BOOL, "u": _UNSIGNED, "i": _SIGNED}


def computes(name: str, dtypes: list[np.dtype[Any]]) -> bool:
    """Whether there is native code for the elementwise op `name` on operands of these dtypes."""
    kind = dtypes[-1].kind
    mixed = name != "where" and any(dtype != dtypes[-1] for dtype in dtypes)  # as when int64 is compared with uint64
    return not mixed and (name == "cast" or name in _RULES[kind] or (kind == "f" and name in FUNCTIONS))


def apply(f: Function, name: str, dtype: np.dtype[Any], *args: Value) -> Value:
    """The op `name` on values of one width, the last of which has `dtype`."""
    rule = _RULES[dtype.kind].get(name)
    return rule(f, *args) if rule else _math(f, name, *args)


def cast(f: Function, x: Value, source: np.dtype[Any], target: np.dtype[Any]) -> Value:
    element, signed = element_of(target), source.kind == "i"
    if target.kind == "b":
        return _truth(f, x)
    if element == x.element:
        return x
    if source.kind == "b" and target.kind == "f":
        return f.select(x, constant(element, 1, x.width), 0)
    narrower = target.itemsize < source.itemsize
    if target.kind == "f":
        opcode = ("fptrunc" if narrower else "fpext") if source.kind == "f" else "sitofp" if signed else "uitofp"
        return f.convert(opcode, x, element)
    if source.kind != "f":
        return f.convert("trunc" if narrower else "sext" if signed else "zext", x, element)
    # C leaves the result open for NaN and out of range. Freezing makes it whatever the processor gives, as in NumPy.
    wide = "i64" if target.itemsize == 8 or target == np.uint32 else "i32"
    whole = f.convert("fptosi", x, wide)
    if target == np.uint64:
        whole = f.select(f.compare("olt", x, 0), whole, f.convert("fptoui", x, wide))
    whole = f.new(wide, x.width, f"freeze {whole}")
    return whole if wide == element else f.convert("trunc", whole, element)


def _math(f: Function, name: str, *args: Value) -> Value:
    element, width, _ = args[0]
    return f.call(f"@{MATH_PREFIX}{name}.{element}.{width}.{len(args)}", element, width, *args, indirect=True)


def math_module(symbol: str) -> str:
    """The text of a function that `_math` calls.

    Scalars go through the same formula as vectors, so that a value is the same wherever it is recomputed: the
    derivative of `max` depends on that.
    """
    name, element, width, count = symbol.removeprefix(MATH_PREFIX).split(".")
    type = ir.FloatType() if element == "float" else ir.DoubleType()
    type = ir.VectorType(type, int(width)) if int(width) else type
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(type, [type] * int(count)), symbol)
    function.attributes.add("nounwind")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(FUNCTIONS[name](builder, *function.args))
    return str(module)
