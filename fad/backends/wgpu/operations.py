"""The elementwise ops as WGSL expressions, with NumPy's results for NaN, overflow and division by zero."""

from __future__ import annotations

import re
from collections.abc import Sequence
from importlib import resources
from typing import Any

import numpy as np

from fad.backends.wgpu.arrays import width

DTYPES = frozenset(map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4"]))
_SINGLE, _COMPLEX = np.dtype(np.float32), np.dtype(np.complex64)

_LIBRARY = resources.files(__package__).joinpath("math.wgsl").read_text(encoding="utf-8")
_FUNCTIONS = {match[1]: match[0] for match in re.finditer(r"^fn (\w+).*?^}\n", _LIBRARY, re.MULTILINE | re.DOTALL)}

# In a rule, {0} and {1} are the operands, {T} is their type and {bits} their size.
_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_LOGICAL = {"logical_and": "{0} & {1}", "logical_or": "{0} | {1}", "logical_xor": "{0} != {1}", "logical_not": "!{0}"}
_ARITHMETIC = {"add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}", "square": "{0} * {0}"}
_FLOAT = {
    **_ARITHMETIC,
    **{name: f"ordered({{0}}, {{1}}) & ({{0}} {sign} {{1}})" for name, sign in _COMPARISONS.items()},
    **{name: f"np_copysign({name}({{0}}), {{0}})" for name in ("floor", "ceil", "trunc")},
    "rint": "np_copysign(round({0}), {0})",
    "not_equal": "!ordered({0}, {1}) | ({0} != {1})",
    "subtract": "{0} - distinct({1})",
    "divide": "{0} / distinct({1})",
    "reciprocal": "1.0 / {0}",
    "conjugate": "{0}",
}
_DIVISOR = "select({1}, {T}(1), ({1} == {T}(0)) | (({1} < {T}(0)) & ({1} == ~{T}(0))))"  # one that cannot trap
_REST = f"({{0}} - {{0}} / {_DIVISOR} * {_DIVISOR})"
_OPPOSITE = f"({_REST} != {{T}}(0)) & (({_REST} ^ {{1}}) < {{T}}(0))"
_SHIFTS = "u64({1}) < u64({bits})"
_INTEGER = {
    **_ARITHMETIC,
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _COMPARISONS.items()},
    **dict.fromkeys(("conjugate", "floor", "ceil", "trunc"), "{0}"),
    **dict.fromkeys(("maximum", "fmax"), "max({0}, {1})"),
    **dict.fromkeys(("minimum", "fmin"), "min({0}, {1})"),
    **dict.fromkeys(("isnan", "isinf"), "false"),
    "isfinite": "true",
    "scale": "{0} * {1}",
    "negative": "{T}(0) - {0}",
    "absolute": "select({0}, {T}(0) - {0}, {0} < {T}(0))",
    "sign": "{T}({0} > {T}(0)) - {T}({0} < {T}(0))",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "invert": "~{0}",
    "left_shift": f"select({{T}}(0), {{0}} << u32({{1}}), {_SHIFTS})",
    "right_shift": f"select({{T}}(0) - {{T}}({{0}} < {{T}}(0)), {{0}} >> u32({{1}}), {_SHIFTS})",
    "fmod": _REST,
    "remainder": f"{_REST} + select({{T}}(0), {{1}}, {_OPPOSITE})",
    "floor_divide": f"select({{0}} * {{1}}, {{0}} / {_DIVISOR} - {{T}}({_OPPOSITE}), {_DIVISOR} == {{1}})",
    "clamp": "select({1}, {0}, u64({0}) <= u64({1}))",
}
_PREDICATES = {*_COMPARISONS, "isnan", "isinf", "isfinite", "signbit"}


def computes(name: str, dtypes: list[np.dtype[Any]]) -> bool:
    """Complex numbers are only put together, taken apart and chosen. The rest of their arithmetic is decomposed."""
    if name in ("where", "cast") or name in _LOGICAL:
        return True
    if name == "complex" or _COMPLEX in dtypes:
        return dtypes == ([_SINGLE] * 2 if name == "complex" else [_COMPLEX] * (name == "imag"))
    rules = _FLOAT if dtypes[0].kind == "f" else _INTEGER
    return len(set(dtypes)) == 1 and (name in rules or (rules is _FLOAT and f"np_{name}" in _FUNCTIONS))


def with_library(source: str) -> str:
    """`source`, after the functions of math.wgsl that it calls."""
    used: dict[str, str] = {}
    pending = [source]
    while pending:
        for name in re.findall(r"\b(\w+)\(", pending.pop()):
            if name in _FUNCTIONS and name not in used:
                pending.append(used.setdefault(name, _FUNCTIONS[name]))
    return "".join([*used.values(), source])


def type_name(dtype: np.dtype[Any]) -> str:
    """The WGSL type that holds a value. A dtype without arithmetic is held as an array of words."""
    if dtype not in DTYPES:
        return f"array<u32, {width(dtype)}>"
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{32 * width(dtype)}"


def decode(words: Sequence[str], dtype: np.dtype[Any]) -> str:
    if dtype not in DTYPES:
        return f"{type_name(dtype)}({', '.join(words)})"
    if dtype.kind == "b":
        return f"({words[0]} != 0u)"
    bits = words[0] if len(words) == 1 else f"u64({words[0]}) | (u64({words[1]}) << 32u)"
    return _wrapped(f"bitcast<{type_name(dtype)}>({bits})", dtype)


def encode(value: str, dtype: np.dtype[Any]) -> list[str]:
    if dtype not in DTYPES:
        return [f"{value}[{n}]" for n in range(width(dtype))]
    if dtype.kind == "f":
        return [f"bitcast<u32>({value})"]
    return [f"u32({value})", f"u32({value} >> 32u)"][: width(dtype)]


def _wrapped(value: str, dtype: np.dtype[Any]) -> str:
    """Wrap a 32-bit integer into the range of a narrower `dtype`."""
    spare = 32 - 8 * dtype.itemsize
    return f"((({value}) << {spare}u) >> {spare}u)" if spare > 0 else value


def _parts(value: str) -> list[str]:
    return [decode([word], _SINGLE) for word in encode(value, _COMPLEX)]


def _paired(*parts: str) -> str:
    return decode([encode(part, _SINGLE)[0] for part in parts], _COMPLEX)


def _truth(value: str, dtype: np.dtype[Any]) -> str:
    if dtype == _COMPLEX:
        return f"({' | '.join(_truth(part, _SINGLE) for part in _parts(value))})"
    if dtype.kind == "b":
        return value
    return f"nonzero({value})" if dtype.kind == "f" else f"({value} != {type_name(dtype)}(0))"


def _cast(value: str, source: np.dtype[Any], target: np.dtype[Any]) -> str:
    if target.kind == "b":
        return _truth(value, source)
    if source == _COMPLEX:
        return value if target == _COMPLEX else _cast(_parts(value)[0], _SINGLE, target)
    if target == _COMPLEX:
        return _paired(_cast(value, source, _SINGLE), "from_bits(0u)")
    if target.kind == "f":
        return f"rounded(f32({value}))"
    if source.kind == "f" and target == np.uint64:
        return f"select(u64({value}), u64(i64({value})), {value} < 0.0)"
    wide = f"u64({value})" if source.kind in "bu" else f"i64({value})"  # wgpu extends by the sign of the target
    return _wrapped(f"{type_name(target)}({wide})", target)


def apply(name: str, result: np.dtype[Any], args: Sequence[str], dtypes: Sequence[np.dtype[Any]]) -> str:
    """The op `name` on the variables `args`, which have `dtypes`."""
    dtype = dtypes[-1]
    if name == "cast":
        return _cast(args[0], dtype, result)
    if name == "where":
        choices = zip(_parts(args[1]), _parts(args[2])) if dtype == _COMPLEX else [(args[1], args[2])]
        chosen = [f"select({b}, {a}, {_truth(args[0], dtypes[0])})" for a, b in choices]
        return _paired(*chosen) if dtype == _COMPLEX else chosen[0]
    if name in ("complex", "imag"):
        return _paired(*args) if name == "complex" else _parts(args[0])[1]
    if name in _LOGICAL or (name == "invert" and dtype.kind == "b"):
        return _LOGICAL.get(name, "!{0}").format(*map(_truth, args, dtypes))
    if dtype.kind == "f":
        value = _FLOAT[name].format(*args) if name in _FLOAT else f"np_{name}({', '.join(args)})"
        return value if name in _PREDICATES else f"rounded({value})"
    if dtype.kind == "b":
        value = _INTEGER[name].format(*(f"u32({arg})" for arg in args), T="u32")
        return value if name in _PREDICATES else f"({value}) != 0u"
    value = _INTEGER[name].format(*args, T=type_name(dtype), bits=8 * dtype.itemsize)
    return value if name in _PREDICATES else _wrapped(value, dtype)
