"""The primitives that a few of ONNX's operators compute, on real operands.

Each is listed for the dtypes at which ONNX Runtime has a kernel that gives NumPy's results. Where ONNX leaves a case
open, such as a NaN in a maximum or a position that is written twice, the nodes settle it. `formulas/` has the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.core.ir import Equation, Type
from fad.export.graph import BOOL, INDEX, Graph, Tensor
from fad.primitives.movement import Shape
from fad.primitives.windows import Window

Emit = Callable[..., str | Sequence[str]]
"""`emit(graph, result's type, *operands, **params)` adds nodes, and returns the name of each result."""


class Operator(NamedTuple):
    emit: Emit
    accepts: Callable[[Equation], bool]


OPERATORS: dict[str, list[Operator]] = {}


def _dtypes(characters: str) -> frozenset[np.dtype[Any]]:
    return frozenset(map(np.dtype, characters))


FLOATS, INTEGERS = _dtypes("fd"), _dtypes("iq")
NUMBERS = FLOATS | INTEGERS
STORED = NUMBERS | _dtypes("?bBhHIQe")


def _operator(
    names: str, dtypes: Collection[np.dtype[Any]], data: slice = slice(None), when: Callable[..., bool] | None = None
) -> Callable[[Emit], Emit]:
    """Register an emitter for equations whose operands in `data` have one of `dtypes`, all the same.

    `when(*types, **params)` may narrow that.
    """

    def accepts(equation: Equation) -> bool:
        types = [x.type for x in equation.inputs]
        found = {t.dtype for t in types[data]}
        return len(found) == 1 and found.pop() in dtypes and (when is None or when(*types, **equation.params))

    def register(emit: Emit) -> Emit:
        for name in names.split():
            OPERATORS.setdefault(name, []).append(Operator(emit, accepts))
        return emit

    return register


def _same_meaning(dtypes: Collection[np.dtype[Any]], **operators: str) -> None:
    for name, operator in operators.items():
        _operator(name, dtypes)(lambda g, out, *args, operator=operator: g(operator, *args))


# Elementwise

_same_meaning(NUMBERS, add="Add", subtract="Sub", multiply="Mul", negative="Neg", absolute="Abs", sign="Sign")
_same_meaning(NUMBERS, maximum="Max", minimum="Min", less="Less", greater="Greater")
_same_meaning(NUMBERS, less_equal="LessOrEqual", greater_equal="GreaterOrEqual")
_same_meaning(NUMBERS | {BOOL}, equal="Equal")
_same_meaning(FLOATS, divide="Div", reciprocal="Reciprocal", sqrt="Sqrt", power="Pow", isnan="IsNaN", isinf="IsInf")
_same_meaning(FLOATS, floor="Floor", ceil="Ceil", rint="Round", exp="Exp", log="Log", sin="Sin", cos="Cos", tanh="Tanh")
_same_meaning(_dtypes("f"), arctan="Atan", erf="Erf")
_same_meaning(INTEGERS, bitwise_and="BitwiseAnd", bitwise_or="BitwiseOr", bitwise_xor="BitwiseXor", invert="BitwiseNot")
_same_meaning({BOOL}, bitwise_and="And", bitwise_or="Or", bitwise_xor="Xor", invert="Not")

_operator("square", NUMBERS)(lambda g, out, x: g("Mul", x, x))
_operator("fmod", FLOATS)(lambda g, out, x, y: g("Mod", x, y, fmod=1))
_operator("cast", STORED, when=lambda x, dtype: dtype in STORED)(lambda g, out, x, dtype: g.cast(x, dtype))


@_operator("where", NUMBERS, slice(1, None), lambda condition, *_: condition.dtype == BOOL)
def _where(g: Graph, out: Type, condition: Tensor, a: Tensor, b: Tensor) -> str:
    """ONNX Runtime turns -0 into 0 in the first choice, so a value that may be -0 only ever comes second."""

    def is_safe(x: Tensor) -> bool:
        value = g.constants.get(x.name)
        return out.dtype.kind != "f" or (value is not None and not np.any(np.signbit(value) & (value == 0)))

    if is_safe(a):
        return g("Where", condition, a, b)
    opposite, one = g("Xor", condition, np.True_), out.dtype.type(1)  # the optimiser would swap a Not away
    if is_safe(b):
        return g("Where", opposite, b, a)
    return g("Mul", g("Where", opposite, one, a), g("Where", condition, one, b))


def _safe_divisor(g: Graph, y: Tensor) -> tuple[str, str]:
    """Whether `y` is 0 or -1, by which a processor may refuse to divide, and `y` with 1 in their place."""
    zero, one = map(y.type.dtype.type, (0, 1))
    is_special = g("Or", g("Equal", y, zero), g("Equal", y, -one))
    return is_special, g("Where", is_special, one, y)


_operator("remainder", INTEGERS)(lambda g, out, x, y: g("Mod", x, _safe_divisor(g, y)[1]))


@_operator("floor_divide", INTEGERS)
def _floor_divide(g: Graph, out: Type, x: Tensor, y: Tensor) -> str:
    """Div rounds towards 0, and Mod takes the sign of the divisor."""
    is_special, divisor = _safe_divisor(g, y)
    quotient = g("Div", x, divisor)
    rounded_up = g("Not", g("Equal", g("Sub", x, g("Mul", quotient, divisor)), g("Mod", x, divisor)))
    return g("Where", is_special, g("Mul", x, y), g("Sub", quotient, g.cast(rounded_up, out.dtype)))


# Movement

_operator("reshape", STORED)(lambda g, out, x, shape: g.reshape(x, shape))
_operator("broadcast", STORED)(lambda g, out, x, shape: g("Expand", x, shape))
_operator("transpose", STORED)(lambda g, out, x, axes: g("Transpose", x, perm=axes))
_operator("concatenate", STORED)(lambda g, out, *xs, axis: g("Concat", *xs, axis=axis))
_BEFORE_THE_FIRST = np.iinfo(INDEX).min  # as the end of a backward slice, where -1 would mean the last


def backwards(g: Graph, x: str) -> str:
    return g("Slice", x, [-1], [_BEFORE_THE_FIRST], [0], [-1])


@_operator("slice", STORED)
def _slice(g: Graph, out: Type, x: Tensor, index: Window) -> str:
    ranges = [i if isinstance(i, range) else range(i, i + 1) for i in index]
    ends = [r.stop if r.stop >= 0 else _BEFORE_THE_FIRST for r in ranges]
    window = g("Slice", x, [r.start for r in ranges], ends, range(len(ranges)), [r.step for r in ranges])
    return window if out.ndim == len(ranges) else g.reshape(window, out.shape)


@_operator("gather", STORED, slice(1), lambda *types, axes: len(axes) == 1)
def _gather(g: Graph, out: Type, x: Tensor, index: Tensor, axes: Shape) -> str:
    """Gather leaves the index's axes in place, and fad puts them first."""
    (axis,), n = axes, index.type.ndim
    window, order = g("Gather", x, index, axis=axis), [*range(axis, axis + n), *range(axis), *range(axis + n, out.ndim)]
    return g("Transpose", window, perm=order) if axis and n else window


def _writes_rows(buffer: Type, v: Type, *indices: Type, axes: Shape) -> bool:
    return axes == (0,) and indices[0].ndim == 1


@_operator("scatter", STORED, slice(2), _writes_rows)
def _scatter(g: Graph, out: Type, buffer: Tensor, v: Tensor, index: Tensor, axes: Shape) -> str:
    """ScatterND may write in any order, so every write to a row gets the values of the last."""
    rows: Tensor | str = v
    if (count := index.type.size) > 1:
        last = g("ScatterElements", g("Expand", 0, out.shape[:1]), index, g("Range", 0, count, 1), reduction="max")
        rows = g("Gather", v, g("Gather", last, index))
    return g("ScatterND", buffer, g.reshape(index, (count, 1)), rows)


@_operator("scatter_add", NUMBERS, slice(2), _writes_rows)
def _scatter_add(g: Graph, out: Type, buffer: Tensor, v: Tensor, index: Tensor, axes: Shape) -> str:
    positions = g("Expand", g.reshape(index, (index.type.size, *[1] * (out.ndim - 1))), v.type.shape)
    return g("ScatterElements", buffer, positions, v, reduction="add")


# Reductions, products and order. ONNX Runtime sums and multiplies integers as floats, so those have formulas.


def _reduce(g: Graph, operator: str, x: Tensor | str, axes: Shape) -> str:
    return g(operator, x, axes, keepdims=0, noop_with_empty_axes=1)


def _nans_in(g: Graph, x: Tensor) -> str:
    return g.cast(g("IsNaN", x), np.dtype(np.int32))


def _extremes(name: str, reduction: str, position: str) -> None:
    def has_nan(g: Graph, x: Tensor, axes: Shape) -> str:
        return g.cast(_reduce(g, "ReduceMax", _nans_in(g, x), axes), BOOL)

    @_operator(name, NUMBERS)
    def extreme(g: Graph, out: Type, x: Tensor, axes: Shape) -> str:
        result = _reduce(g, reduction, x, axes)
        return g("Where", has_nan(g, x, axes), out.dtype.type(np.nan), result) if out.dtype in FLOATS else result

    @_operator(f"arg{name}", NUMBERS)
    def first_extreme(g: Graph, out: Type, x: Tensor, axis: int) -> str:
        result = g(position, x, axis=axis, keepdims=0)
        if x.type.dtype in INTEGERS:
            return result
        return g("Where", has_nan(g, x, (axis,)), g("ArgMax", _nans_in(g, x), axis=axis, keepdims=0), result)


_extremes("max", "ReduceMax", "ArgMax")
_extremes("min", "ReduceMin", "ArgMin")
_operator("sum", FLOATS)(lambda g, out, x, axes: _reduce(g, "ReduceSum", x, axes))
_operator("prod", FLOATS)(lambda g, out, x, axes: _reduce(g, "ReduceProd", x, axes))
_operator("cumsum", NUMBERS)(lambda g, out, x, reverse: g("CumSum", x, -1, reverse=int(reverse)))


@_operator("matmul", NUMBERS, when=lambda *types, **params: not params)
def _matmul(g: Graph, out: Type, a: Tensor, b: Tensor) -> str:
    """Vectors become matrices, since ONNX Runtime gets a product of a vector and a transposed matrix wrong."""
    if min(a.type.ndim, b.type.ndim) > 1:
        return g("MatMul", a, b)
    left = a if a.type.ndim > 1 else g.reshape(a, (1, a.type.size))
    right = b if b.type.ndim > 1 else g.reshape(b, (b.type.size, 1))
    return g.reshape(g("MatMul", left, right), out.shape)


@_operator("argsort", NUMBERS)
def _argsort(g: Graph, out: Type, x: Tensor, kind: str, descending: bool = False) -> str:
    """TopK is stable, but gives a NaN no place. So those are sorted as zeros, and a second sort moves them last."""

    def order_of(keys: Tensor | str, largest: bool) -> str:
        return g.several("TopK", 2, keys, out.shape[-1:], largest=int(largest))[1]

    if x.type.dtype in INTEGERS:
        return order_of(x, descending)
    order = order_of(g("Where", g("IsNaN", x), x.type.dtype.type(0), x), descending)
    return g("GatherElements", order, order_of(g("GatherElements", _nans_in(g, x), order, axis=-1), False), axis=-1)


def fourier_transform(g: Graph, out: Type, z: Tensor, axis: int, norm: str, is_inverse: bool) -> str:
    """The inverse is the transform between two conjugations, since ONNX Runtime scales its own in single precision."""
    n, shape = out.shape[axis], (math.prod(out.shape[:axis]), out.shape[axis], math.prod(out.shape[axis + 1 :]), 2)
    signs = np.array([1, -1 if is_inverse else 1], np.finfo(out.dtype).dtype)
    exponent = 0.5 if norm == "ortho" else (norm == "backward") == is_inverse
    result = g("DFT", g.reshape(g("Mul", z, signs), shape), axis=1)
    return g("Mul", g.reshape(result, (*out.shape, 2)), signs / n**exponent)


# Checks


@_operator("check", {BOOL}, slice(1))
def _check(g: Graph, out: None, condition: Tensor, *figures: Tensor, error: type[Exception], message: str) -> list[str]:
    """ONNX has no assertion, but an index out of range is an error, and a runtime reports the node's name."""
    if not np.all(g.constants.get(condition.name, False)):
        failed = g("ReduceMax", g.cast(g("Not", condition), INDEX), keepdims=0)
        name = f"{error.__name__}: {message.partition(chr(10))[0]} ({g.new_name()})"
        g.passed = g("Gather", [0], g("Add", failed, g.passed) if g.passed else failed, name=name)
    return []
