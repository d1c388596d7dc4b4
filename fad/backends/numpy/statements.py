"""The statements for each primitive that holds no program.

A writer takes the source, the equation and its operands' values, and returns the result's value. It returns None to
leave the equation to `call`, which runs the primitive's own implementation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.backends.numpy.storage import Source, Value, is_large
from fad.core.ir import Equation, Literal
from fad.primitives.products import is_long_product
from fad.primitives.windows import Window, as_slice

_OPERATORS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "where": "{1} if {0} else {2}",
}
#: These never return a view of an operand.
_ALLOCATING = frozenset({"sum", "max", "min", "einsum", "matmul", "where", "scale"})

Writer = Callable[..., Value | None]
_WRITERS: dict[str, Writer] = {}


def _writes(*names: str) -> Callable[[Writer], Writer]:
    def register(writer: Writer) -> Writer:
        _WRITERS.update(dict.fromkeys(names, writer))
        return writer

    return register


def write_equation(source: Source, equation: Equation, operands: Sequence[Value]) -> list[Value]:
    primitive = equation.primitive
    if primitive.name == "barrier":
        return [source.alias(x) for x in operands]
    if primitive.name == "guard" and not operands[0].type.shape:
        expected = source.refer(equation.params["expected"])
        source.write(f"if {operands[0]} != {expected}: {_invocation(source, equation, operands)}")
        return []
    writer = _elementwise if primitive.elementwise else _WRITERS.get(primitive.name)
    result = writer(source, equation, *operands) if writer else None
    return call(source, equation, operands) if result is None else [result]


def _invocation(
    source: Source, equation: Equation, operands: Sequence[Value | str], function: Callable[..., Any] | None = None
) -> str:
    keywords = [f"{name}={source.refer(param)}" for name, param in equation.params.items()]
    return f"{source.refer(function or equation.primitive.impl)}({', '.join([*map(str, operands), *keywords])})"


def _detached(result: np.ndarray, *operands: np.ndarray) -> np.ndarray:
    """`result`, copied if it may be a view of an operand, whose buffer will be reused."""
    return result.copy() if any(np.may_share_memory(result, x) for x in operands) else result


def call(source: Source, equation: Equation, operands: Sequence[Value]) -> list[Value]:
    """Write a call of the primitive's own implementation."""
    primitive = equation.primitive
    large = [x.name for x in operands if is_large(x.type)]
    # An effect may keep a reference to its operands, so it gets copies: their buffers will be reused.
    keeps = primitive.effect and primitive.name != "reject_nan"
    invocation = _invocation(source, equation, [f"{x}.copy()" if keeps and x.name in large else x for x in operands])
    results = [source.variable(v.type) for v in equation.outputs]
    targets = ", ".join(map(str, results))
    source.write(f"{f'[{targets}]' if primitive.multiple else targets} = {invocation}" if results else invocation)
    if primitive.name not in _ALLOCATING:
        for result in results:
            if not result.type.shape:
                source.write(f"{result} = {result}[()]")
            elif large:
                source.write(f"{result} = {source.refer(_detached)}({result}, {', '.join(large)})")
    return results


def _elementwise(source: Source, equation: Equation, *operands: Value) -> Value | None:
    name, out, ufunc = equation.primitive.name, equation.outputs[0].type, getattr(equation.primitive, "ufunc", None)
    if not out.shape:
        return source.assign(out, _OPERATORS[name].format(*operands)) if name in _OPERATORS else None
    if name == "cast" and is_large(out) and operands[0].type.dtype.kind != "c":
        result = source.allocate(out)
        source.write(f"{result}[...] = {operands[0]}")
        return result
    if not isinstance(ufunc, np.ufunc):
        return None
    # A ufunc is faster with a 0-d array than with a scalar.
    arguments = [
        source.refer(np.asarray(atom.value)) if isinstance(atom, Literal) else x.name
        for atom, x in zip(equation.inputs, operands)
    ]
    invocation = f"{source.refer(ufunc)}({', '.join(arguments)}"
    if not is_large(out):
        return source.assign(out, f"{invocation})")
    spent = next((x for x in operands if x.type == out and x.can_overwrite), None)
    result = source.alias(spent) if spent else source.allocate(out)
    source.write(f"{invocation}, out={result})")
    return result


@_writes("matmul")
def _matmul(source: Source, equation: Equation, a: Value, b: Value) -> Value | None:
    out = equation.outputs[0].type
    if not is_large(out) or equation.params or is_long_product(a.type):
        return None
    result = source.allocate(out)
    source.write(f"{source.refer(np.matmul)}({a}, {b}, {result})")
    return result


@_writes("reshape")
def _reshape(source: Source, equation: Equation, x: Value) -> Value:
    out = equation.outputs[0].type
    if not out.shape:
        return source.assign(out, f"{x}[{(0,) * x.type.ndim}]")
    return source.view(
        out, f"{x}.reshape({out.shape})" if x.type.shape else f"{x}[{(None,) * out.ndim}]", x, is_whole=True
    )


@_writes("transpose")
def _transpose(source: Source, equation: Equation, x: Value) -> Value:
    return source.view(equation.outputs[0].type, f"{x}.transpose({equation.params['axes']})", x)


@_writes("broadcast")
def _broadcast(source: Source, equation: Equation, x: Value) -> Value:
    out = equation.outputs[0].type
    if isinstance(equation.inputs[0], Literal):
        constant = np.broadcast_to(equation.inputs[0].value, out.shape)
        return source.assign(out, source.refer(constant if is_large(out) else constant.copy()))
    if is_large(out):
        return source.view(out, _invocation(source, equation, [x]), x)
    result = source.allocate(out)
    source.write(f"{result}[...] = {x}")
    return result


def _along(axis: int, start: int | str, stop: int | str) -> str:
    return f"[{':, ' * axis}{start}:{stop}]"


@_writes("roll")
def _roll(source: Source, equation: Equation, x: Value) -> Value:
    shift, axis = equation.params["shift"], equation.params["axis"]
    result = source.allocate(x.type)
    source.write(f"{result}{_along(axis, shift, '')} = {x}{_along(axis, '', -shift)}")
    source.write(f"{result}{_along(axis, '', shift)} = {x}{_along(axis, -shift, '')}")
    return result


@_writes("concatenate")
def _concatenate(source: Source, equation: Equation, *pieces: Value) -> Value:
    out = equation.outputs[0].type
    invocation = f"{source.refer(np.concatenate)}([{', '.join(map(str, pieces))}], {equation.params['axis']}"
    if not is_large(out):
        return source.assign(out, f"{invocation})")
    result = source.allocate(out)
    source.write(f"{invocation}, {result})")
    return result


def _window(index: Window) -> str:
    def text(entry: int | range) -> str:
        if not isinstance(entry, range):
            return str(entry)
        bounds = as_slice(entry)
        return f"{bounds.start}:{bounds.stop}:{bounds.step}"

    return f"[{', '.join(map(text, index)) or '()'}]"


def _subscript(equation: Equation, indices: Sequence[Value]) -> str | None:
    """The basic index of the window, unless it takes an integer array."""
    if "index" in equation.params:
        return _window(equation.params["index"])
    if any(index.type.shape for index in indices):
        return None
    by_axis = dict(zip(equation.params["axes"], map(str, indices)))
    return f"[{', '.join(by_axis.get(axis, ':') for axis in range(max(by_axis) + 1))}]"


def _take(x: np.ndarray, index: np.ndarray, axis: int, out: np.ndarray) -> None:
    # To raise for a bad index, np.take would work through a temporary.
    length = x.shape[axis]
    x.take(index, axis, out, "wrap" if -length <= index.min() and index.max() < length else "raise")


@_writes("slice", "gather")
def _read(source: Source, equation: Equation, x: Value, *indices: Value) -> Value | None:
    out = equation.outputs[0].type
    if (subscript := _subscript(equation, indices)) is not None:
        return source.view(out, f"{x}{subscript}", x)
    if equation.params["axes"] != (0,) or not is_large(out) or out.size < x.type.size:
        return None  # np.take may copy all of x
    result = source.allocate(out)
    source.write(f"{source.refer(_take)}({x}, {indices[0]}, 0, {result})")
    return result


@_writes("embed")
def _embed(source: Source, equation: Equation, v: Value) -> Value:
    out, index = equation.outputs[0].type, equation.params["index"]
    if not is_large(out):
        result = source.assign(out, f"{source.refer(np.zeros)}({out.shape}, {source.refer(out.dtype)})")
    else:
        result = source.allocate(out)
        if all(isinstance(entry, range) and entry.step == 1 and entry for entry in index):
            for axis, entry in enumerate(index):
                source.write(f"{result}{_along(axis, '', entry.start)} = {result}{_along(axis, entry.stop, '')} = 0")
        else:
            source.write(f"{result}.fill(0)")
    source.write(f"{result}{_window(index)} = {v}")
    return result


@_writes("set_slice", "add_slice", "scatter", "scatter_add")
def _update(source: Source, equation: Equation, buffer: Value, v: Value, *indices: Value) -> Value:
    result = source.writable(buffer, [v, *indices])
    if (subscript := _subscript(equation, indices)) is not None:
        source.write(f"{result}{subscript} {'+=' if 'add' in equation.primitive.name else '='} {v}")
    else:
        primitive: Any = equation.primitive
        source.write(_invocation(source, equation, [result, v, *indices], primitive.store))
    return result
