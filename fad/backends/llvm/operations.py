"""The elementwise ops as LLVM instructions, with NumPy's results for NaN, overflow and division by zero.

An op that has no rule here may come from `vector_math`, or from its primitive's decomposition.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from fad.backends.llvm.builder import Function, Value, constant, element_of, is_complex, paired, parts, result_type
from fad.backends.llvm.formulas import Body, inlined, is_short
from fad.backends.llvm.vector_math import FUNCTIONS, PAIRED
from fad.backends.llvm.vector_math.lanes import Lanes
from fad.backends.passes import simplify
from fad.backends.passes.decomposing import expansion_of
from fad.core.ir import Equation, Program, Type
from fad.core.primitive import PRIMITIVES, Primitive

Rule = Callable[..., Value]
MATH_PREFIX = "fad."
DTYPES = frozenset(map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]))
_COMPLEX = frozenset(map(np.dtype, ["c8", "c16"]))


def _binary(opcode: str) -> Rule:
    return lambda f, a, b: f.binary(opcode, a, b)


def _intrinsic(name: str) -> Rule:
    return lambda f, *args: f.intrinsic(name, *args)


def _comparisons(*predicates: str) -> dict[str, Rule]:
    def rule(predicate: str) -> Rule:
        return lambda f, a, b: f.compare(predicate, a, b)

    return dict(zip(("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"), map(rule, predicates)))


def _truth(f: Function, x: Value) -> Value:
    if is_complex(x.element):
        return f.binary("or", *[_truth(f, part) for part in parts(x)])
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
    product = f.binary("fmul", a, b)

    def absorbed() -> Value:
        return f.select(f.binary("and", _truth(f, a), _truth(f, b)), product, 0)

    if a.width:
        return absorbed()
    # A recurrence would wait for the comparisons, but not for a branch that is hardly ever taken.
    result = f.variable(product)
    with f.when(f.compare("uno", product, product), is_rare=True):
        f.store(result, absorbed())
    return f.load(result, a.element)


def _float_sign(f: Function, x: Value) -> Value:
    unit = f.intrinsic("copysign", constant(x.element, 1, x.width), x)
    return f.select(f.compare("one", x, 0), unit, f.binary("fadd", x, 0))


def _float_divmod(f: Function, a: Value, b: Value) -> tuple[Value, Value]:
    """Python's `divmod`, from the exact remainder of truncating division."""
    zero = constant(a.element, 0, a.width)
    rest = _math(f, "fmod", np.dtype("f4" if a.element == "float" else "f8"), a, b)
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


def _complex_product(f: Function, z: Value, w: Value) -> Value:
    """One product of each part is fused with the sum where the processor can, as in NumPy's loop."""
    (a, b), (c, d) = parts(z), parts(w)
    others = _FLOAT["negative"](f, f.binary("fmul", b, d)), f.binary("fmul", b, c)
    return paired(*[f.intrinsic("fmuladd", a, x, other) for x, other in zip((c, d), others)])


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
    "complex": lambda f, real, imaginary: paired(real, imaginary),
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
_PAIR: dict[str, Rule] = {
    **_ANY,
    "conjugate": lambda f, z: paired(parts(z)[0], _FLOAT["negative"](f, parts(z)[1])),
    "multiply": _complex_product,
    "imag": lambda f, z: parts(z)[1],
}
_RULES = {"c": _PAIR, "f": _FLOAT, "b": _BOOL, "u": _UNSIGNED, "i": _SIGNED}


def computes(name: str, dtypes: list[np.dtype[Any]]) -> bool:
    """Whether there is native code for the elementwise op `name` on operands of these dtypes.

    A short decomposition into real ops does not count: in the program itself, its steps can be shared with others.
    """
    dtype = dtypes[-1]
    if name != "where" and any(other != dtype for other in dtypes):  # as when int64 is compared with uint64
        return False
    if name == "cast" or name in _RULES[dtype.kind] or (dtype.kind == "f" and name in FUNCTIONS):
        return True
    formula = _formula(PRIMITIVES[name], dtype, len(dtypes)) if name in PRIMITIVES and dtype.kind in "fc" else None
    return formula is not None and (dtype.kind == "c" or not is_short(formula))


def _is_scalar_op(equation: Equation) -> bool:
    dtypes = [x.type.dtype for x in (*equation.outputs, *equation.inputs)]
    is_native = equation.primitive.elementwise and all(dtype in DTYPES or dtype in _COMPLEX for dtype in dtypes)
    return is_native and computes(equation.primitive.name, dtypes[1:])


@cache
def _formula(primitive: Primitive, dtype: np.dtype[Any], count: int) -> Program | None:
    """The decomposition of a primitive of `count` scalars, if it is made of elementwise ops that have native code."""
    expansion = expansion_of(primitive, (Type((), dtype),) * count, (), _is_scalar_op)
    formula = expansion and simplify(expansion)
    return formula if formula and all(map(_is_scalar_op, formula.equations)) else None


def apply(f: Function, name: str, dtype: np.dtype[Any], *args: Value) -> Value:
    """The op `name` on values of one width, the last of which has `dtype`."""
    if rule := _RULES[dtype.kind].get(name):
        return rule(f, *args)
    if dtype.kind == "f" and name in PAIRED:
        both, place = PAIRED[name]
        return parts(_math(f, both.__name__, dtype, *args, result=np.promote_types(dtype, np.complex64)))[place]
    if dtype.kind == "f" and name in FUNCTIONS:
        return _math(f, name, dtype, *args)
    formula = _formula(PRIMITIVES[name], dtype, len(args))
    assert formula is not None
    if is_short(formula):
        return inlined(f, formula, args, _emit)
    return _math(f, name, dtype, *args, result=formula.output_types[0].dtype)


def _emit(f: Function, equation: Equation, args: Sequence[Value]) -> Value:
    name, dtype = equation.primitive.name, equation.inputs[-1].type.dtype
    return cast(f, args[0], dtype, equation.params["dtype"]) if name == "cast" else apply(f, name, dtype, *args)


def cast(f: Function, x: Value, source: np.dtype[Any], target: np.dtype[Any]) -> Value:
    element, signed = element_of(target), source.kind == "i"
    if target.kind == "b":
        return _truth(f, x)
    if element == x.element:
        return x
    if "c" in (source.kind, target.kind):
        given, wanted = (np.finfo(dtype).dtype if dtype.kind == "c" else dtype for dtype in (source, target))
        real, *imaginary = (cast(f, part, given, wanted) for part in parts(x)[: 1 + (target.kind == "c")])
        return paired(real, *(imaginary or [constant(real.element, 0, x.width)])) if target.kind == "c" else real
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


def _math(f: Function, name: str, dtype: np.dtype[Any], *args: Value, result: np.dtype[Any] | None = None) -> Value:
    """Call a function that is compiled once a process, from the text that `math_module` gives."""
    width, element = args[0].width, element_of(dtype if result is None else result)
    symbol = f"@{MATH_PREFIX}{name}.{dtype.char}.{width}.{len(args)}"
    f.declarations.update(_called_by(symbol[1:]))  # what is declared gets linked
    return f.once((symbol, args), lambda: f.call(symbol, element, width, *args, indirect=True))


@cache
def _called_by(symbol: str) -> dict[str, str]:
    """The declarations of the other such functions that one calls, at any depth."""
    pattern = rf"^declare [^@]*@({re.escape(MATH_PREFIX)}[\w.]+).*"
    return {match[1]: match[0] for match in re.finditer(pattern, math_module(symbol), re.MULTILINE)}


@cache
def math_module(symbol: str) -> str:
    """The text of a function that `_math` calls.

    Scalars go through the same formula as vectors, so that a value is the same wherever it is recomputed: the
    derivative of `max` depends on that.
    """
    name, character, lanes, count = symbol.removeprefix(MATH_PREFIX).split(".")
    dtype, width = np.dtype(character), int(lanes)
    pair = next((both for both, _ in PAIRED.values() if both.__name__ == name), None)
    if dtype.kind == "c" or not (pair or name in FUNCTIONS):
        formula = _formula(PRIMITIVES[name], dtype, int(count))
        assert formula is not None
        return _formula_module(symbol, formula, width)
    type = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    type = ir.VectorType(type, width) if width else type
    module, returned = ir.Module(), ir.LiteralStructType([type, type]) if pair else type
    function = ir.Function(module, ir.FunctionType(returned, [type] * int(count)), symbol)
    function.attributes.add("nounwind")
    builder = ir.IRBuilder(function.append_basic_block())
    if pair:
        first, second = (x.value for x in pair(Lanes(builder, *function.args)))
        builder.ret(builder.insert_value(builder.insert_value(returned(None), first, 0), second, 1))
    else:
        builder.ret(FUNCTIONS[name](builder, *function.args))
    return str(module)


def _formula_module(symbol: str, formula: Program, width: int) -> str:
    blanks = [parts(constant(element_of(type.dtype), 0, width)) for type in formula.input_types]
    result = result_type(element_of(formula.output_types[0].dtype), width)
    f = Function(result, *[part.type for operand in blanks for part in operand])
    names = (parameter.name for parameter in f.parameters)
    operands = [[part._replace(name=next(names)) for part in operand] for operand in blanks]
    f.finish(Body(f, formula, [paired(*x) if len(x) > 1 else x[0] for x in operands], _emit).result)
    return "\n".join([*f.declarations.values(), f.text(symbol)])
