"""Algebraic rewrites of one equation.

A rule takes the scope, the result's type, and the equation's operands and parameters. It returns an atom to use
instead, or None. Rules may change rounding, but never where a NaN or an infinity appears: `x * 0` and `x - x` stay,
and so does `x + 0`, which turns -0 into 0.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fad.core.ir import Atom, Literal, Type
from fad.core.primitive import Primitive

if TYPE_CHECKING:
    from fad.backends.passes.rewriter import Scope

Rule = Callable[..., Atom | None]
Shape = tuple[int, ...]
Window = tuple[int | range, ...]

#: The primitives that raise IndexError, each with the position of its first index operand.
INDEXED = {"gather": 1, "scatter": 2, "scatter_add": 2}

_LARGEST_EXPANDED_POWER, _LARGEST_TABLED_POWER = 16, 100
_RULES: dict[str, Rule] = {}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


@functools.cache
def rule_for(primitive: Primitive) -> Rule | None:
    if primitive.elementwise:
        return functools.partial(_elementwise, primitive.name)
    return _RULES.get(primitive.name)


def _broadcast_to(scope: Scope, x: Atom, shape: Shape) -> Atom:
    return x if x.type.shape == shape else scope.emit("broadcast", x, shape=shape)


def _filled(scope: Scope, out: Type, number: complex) -> Atom:
    return scope.constant(out.dtype.type(number))


def _number(x: Atom) -> Any:
    """The value of a real scalar constant, and NaN, which equals nothing, for anything else."""
    return x.value if isinstance(x, Literal) and not x.type.shape and x.type.dtype.kind in "fiub" else math.nan


# Elementwise. These rules may return a smaller shape, which `_elementwise` broadcasts.


def _elementwise(name: str, scope: Scope, out: Type, /, *operands: Atom, **params: Any) -> Atom | None:
    """Sink broadcasts: compute on the operands as they were before broadcasting, and broadcast the result."""
    sources = tuple(map(scope.unbroadcast, operands))
    if sources != operands:
        return _broadcast_to(scope, scope.emit(name, *sources, **params), out.shape)
    result = _RULES[name](scope, out, *operands, **params) if name in _RULES else None
    return None if result is None else _broadcast_to(scope, result, out.shape)


@_rule("stop_gradient")
def _identity(scope: Scope, out: Type, x: Atom) -> Atom:
    return x


@_rule("cast", "conjugate")
def _cast(scope: Scope, out: Type, x: Atom, **params: Any) -> Atom | None:
    unchanged = x.type.dtype == out.dtype if params else out.dtype.kind in "fiu"
    if params and out.dtype.kind == "f" and (pair := _parts(scope, x)) and pair[0].type.dtype == out.dtype:
        return pair[0]
    return x if unchanged else None


def _parts(scope: Scope, z: Atom) -> Sequence[Atom] | None:
    """The real and imaginary parts of `z`, if it was made from them. They may have smaller shapes."""
    if pair := scope.made_by("complex", z):
        return (
            pair.inputs
            if pair.inputs[0].type.dtype == pair.inputs[1].type.dtype == np.finfo(z.type.dtype).dtype
            else None
        )
    cast = scope.made_by("cast", z)
    if cast and z.type.dtype.kind == "c" and (real := cast.inputs[0]).type.dtype == np.finfo(z.type.dtype).dtype:
        return real, _filled(scope, real.type, 0)
    return None


@_rule("imag")
def _imaginary_part(scope: Scope, out: Type, z: Atom) -> Atom | None:
    return pair[1] if (pair := _parts(scope, z)) else None


@_rule("bitwise_and", "logical_and")
def _and(scope: Scope, out: Type, a: Atom, b: Atom) -> Atom | None:
    for x, y in ((a, b), (b, a)):
        if x.type.dtype.kind == y.type.dtype.kind == "b" and _number(y) in (0, 1):
            return x if _number(y) else y
    return None


@_rule("where")
def _where(scope: Scope, out: Type, condition: Atom, a: Atom, b: Atom) -> Atom | None:
    if a is b or _number(condition) == 1:
        return a
    return b if _number(condition) == 0 else None


@_rule("negative")
def _negative(scope: Scope, out: Type, x: Atom) -> Atom | None:
    if inner := scope.made_by("negative", x):
        return inner.inputs[0]
    factor, rest = _split_factor(scope, x)
    return None if rest is x else scope.emit("multiply", rest, _filled(scope, out, -factor))


@_rule("add")
def _add(scope: Scope, out: Type, a: Atom, b: Atom) -> Atom | None:
    for x, y in ((a, b), (b, a)):
        if _number(y) == 0 and (out.dtype.kind != "f" or np.signbit(_number(y))):
            return x
        if negated := scope.made_by("negative", y):
            return scope.emit("subtract", x, negated.inputs[0])
    return None


@_rule("subtract")
def _subtract(scope: Scope, out: Type, a: Atom, b: Atom) -> Atom | None:
    if negated := scope.made_by("negative", b):
        return scope.emit("add", a, negated.inputs[0])
    return a if _number(b) == 0 and not np.signbit(_number(b)) else None


def _split_factor(scope: Scope, x: Atom) -> tuple[Any, Atom]:
    """`(c, y)` such that the floating x is `c * y` with a constant c."""
    if x.type.dtype.kind == "f":
        if inner := scope.made_by("negative", x):
            return -1, inner.inputs[0]
        if inner := scope.made_by("multiply", x):
            for constant, rest in (inner.inputs, inner.inputs[::-1]):
                if np.isfinite(_number(constant)):
                    return _number(constant), rest
    return 1, x


def _is_power_of_two(number: Any) -> bool:
    return bool(abs(np.frexp(number)[0]) == 0.5)


@_rule("multiply")
def _multiply(scope: Scope, out: Type, a: Atom, b: Atom) -> Atom | None:
    for x, constant in ((a, b), (b, a)):
        outer = _number(constant)
        if outer == 1:
            return x
        if outer == -1:
            return scope.emit("negative", x)
        if outer == outer:
            inner, rest = _split_factor(scope, x)
            # One factor is exact, and neither can undo the other's overflow or underflow.
            exact = rest is not x and (_is_power_of_two(inner) or _is_power_of_two(outer))
            if exact and (inner == -1 or min(abs(inner), abs(outer)) >= 1):
                with np.errstate(over="ignore"):
                    product = inner * outer
                if np.isfinite(product):
                    return scope.emit("multiply", rest, _filled(scope, out, product))
    return None


@_rule("scale")
def _scale(scope: Scope, out: Type, a: Atom, b: Atom) -> Atom | None:
    if _number(a) == 0 or _number(b) == 0:
        return _filled(scope, out, 0)
    # If one factor is finite and nonzero, or both are the same, 0 never multiplies infinity or NaN.
    if a is b or any(isinstance(x, Literal) and np.isfinite(x.value).all() and x.value.all() for x in (a, b)):
        return scope.emit("multiply", a, b)
    return None


@_rule("divide")
def _divide(scope: Scope, out: Type, a: Atom, b: Atom) -> Atom | None:
    divisor = _number(b)
    if divisor == divisor and _is_power_of_two(divisor) and abs(divisor) >= np.finfo(out.dtype).tiny:
        return scope.emit("multiply", a, _filled(scope, out, 1 / divisor))
    if out.dtype.kind == "f" and _number(a) == -1:  # so that the derivative of `1 / y` shares its division
        return scope.emit("negative", scope.emit("divide", _filled(scope, out, 1), b))
    return None


@_rule("square")
def _square(scope: Scope, out: Type, x: Atom) -> Atom:
    return scope.emit("multiply", x, x)


@_rule("power")
def _power(scope: Scope, out: Type, x: Atom, exponent: Atom) -> Atom | None:
    """Small whole and half powers as products and a square root."""
    if isinstance(exponent, Literal) and not isinstance(x, Literal):
        if out.dtype.char in "FD" and not exponent.type.shape:
            return _complex_power(scope, x, complex(exponent.value))
        if out.dtype.char in "fd" and exponent.type.shape:
            return _table_of_powers(scope, x, exponent.value)
    n = float(_number(exponent))
    is_float = out.dtype.char in "fd"
    if not (abs(n) <= _LARGEST_EXPANDED_POWER and (2 * n).is_integer()) or isinstance(x, Literal):
        return None
    if not (is_float or (out.dtype.kind in "iu" and n >= 0)):
        return None
    if n == 0.5 and x.type.shape:  # as NumPy computes it for arrays
        return scope.emit("sqrt", x)
    result = (_whole_power if n.is_integer() else _half_more_power)(scope, x, int(abs(n)))
    return result if n >= 0 else scope.emit("divide", _filled(scope, out, 1), result)


def _complex_power(scope: Scope, z: Atom, exponent: complex) -> Atom | None:
    """A small whole power by NumPy's own steps, which decide where an infinity turns into NaN."""
    if exponent not in range(-_LARGEST_EXPANDED_POWER, _LARGEST_EXPANDED_POWER + 1) or not exponent:
        return None
    n, one, zero = int(exponent.real), _filled(scope, z.type, 1), _filled(scope, z.type, 0)
    factors, square = [] if 0 < n < 4 else [one], z
    for bit in range(abs(n).bit_length()):
        factors += [square] * (abs(n) >> bit & 1)
        square = scope.emit("multiply", square, square)
    product = functools.reduce(functools.partial(scope.emit, "multiply"), factors)
    of_zero = zero if n > 0 else _filled(scope, z.type, complex(math.nan, math.nan))
    result = product if n > 0 else scope.emit("divide", one, product)
    return scope.emit("where", scope.emit("equal", z, zero), of_zero, result)


def _table_of_powers(scope: Scope, x: Atom, exponents: np.ndarray) -> Atom | None:
    """Constant whole exponents, as in `t[:, None] ** np.arange(n)`: each picks its factors among a few powers of `x`.

    What exceeds the largest expanded power is one factor, which is left to `power` so that no error grows with it.
    """
    sizes = np.abs(exponents)
    if not (sizes.size and np.all(sizes <= _LARGEST_TABLED_POWER) and np.all(sizes == np.rint(sizes))):
        return None
    small = sizes.astype(np.int64) % (_LARGEST_EXPANDED_POWER + 1)
    large = sizes.astype(np.int64) - small
    if large.any() and x.type.size * len(np.unique(large)) > math.prod(np.broadcast_shapes(x.type.shape, sizes.shape)):
        return None
    result = one = _filled(scope, x.type, 1)
    choices = [(2**bit, small >> bit & 1 == 1) for bit in range(_LARGEST_EXPANDED_POWER.bit_length())]
    for n, mask in choices + [(n, large == n) for n in np.unique(large[large > 0])]:
        if mask.any():
            factor = scope.emit("power", x, _filled(scope, x.type, n))
            result = scope.emit("multiply", result, scope.emit("where", scope.constant(mask), factor, one))
    if np.any(exponents < 0):
        result = scope.emit("where", scope.constant(exponents < 0), scope.emit("divide", one, result), result)
    return result


def _half_more_power(scope: Scope, x: Atom, n: int) -> Atom:
    """`x ** (n + 1/2)`, which unlike a square root is inf at -inf, and 0 at -0."""
    infinity, lowest, zero = (_filled(scope, x.type, number) for number in (math.inf, -math.inf, 0))
    base = scope.emit("where", scope.emit("equal", x, lowest), infinity, scope.emit("add", x, zero))
    return scope.emit("multiply", _whole_power(scope, base, n), scope.emit("sqrt", base))


def _whole_power(scope: Scope, x: Atom, n: int) -> Atom:
    """One factor at a time: squaring would double each rounding error, and a derivative shares these products."""
    return scope.emit("multiply", _whole_power(scope, x, n - 1), x) if n else _filled(scope, x.type, 1)


# Data movement. Broadcasts sink below these primitives too.


def _repeated(scope: Scope, x: Atom) -> tuple[Atom, Shape] | None:
    """If x is a broadcast, its source and that source's shape with as many axes as x has."""
    source = scope.unbroadcast(x)
    return None if source is x else (source, (1,) * (x.type.ndim - source.type.ndim) + source.type.shape)


@_rule("broadcast")
def _broadcast(scope: Scope, out: Type, x: Atom, shape: Shape) -> Atom | None:
    if x.type.shape == shape:
        return x
    source = scope.unbroadcast(x)
    if source is not x:
        return scope.emit("broadcast", source, shape=shape)
    if x.type.size == 1 and x.type.shape:
        return scope.emit("broadcast", scope.emit("reshape", x, shape=()), shape=shape)
    return None


@_rule("reshape")
def _reshape(scope: Scope, out: Type, x: Atom, shape: Shape) -> Atom | None:
    if x.type.shape == shape:
        return x
    if inner := scope.made_by("reshape", x):
        return scope.emit("reshape", inner.inputs[0], shape=shape)
    if repeated := _repeated(scope, x):
        source, padded = repeated
        if not source.type.shape:
            return scope.emit("broadcast", source, shape=shape)
        if [n for n in shape if n != 1] == [n for n in x.type.shape if n != 1]:
            lengths = (length for length, n in zip(padded, x.type.shape) if n != 1)
            source = scope.emit("reshape", source, shape=tuple(1 if n == 1 else next(lengths) for n in shape))
            return scope.emit("broadcast", source, shape=shape)
    return None


@_rule("transpose")
def _transpose(scope: Scope, out: Type, x: Atom, axes: Shape) -> Atom | None:
    moved = [axis for axis in axes if x.type.shape[axis] != 1]
    if moved == sorted(moved):
        return scope.emit("reshape", x, shape=out.shape)
    if inner := scope.made_by("transpose", x):
        return scope.emit("transpose", inner.inputs[0], axes=tuple(inner.params["axes"][axis] for axis in axes))
    if repeated := _repeated(scope, x):
        source = scope.emit("reshape", repeated[0], shape=repeated[1])
        return scope.emit("broadcast", scope.emit("transpose", source, axes=axes), shape=out.shape)
    return None


def _is_whole(index: Window, shape: Shape) -> bool:
    return all(i == range(n) or (n == 1 and i == 0) for i, n in zip(index, shape))


@_rule("slice")
def _slice(scope: Scope, out: Type, x: Atom, index: Window) -> Atom | None:
    if _is_whole(index, x.type.shape):
        return scope.emit("reshape", x, shape=out.shape)
    if out.size and (repeated := _repeated(scope, x)):
        source, padded = repeated
        index = tuple(i if n != 1 else range(1) if isinstance(i, range) else 0 for i, n in zip(index, padded))
        window = scope.emit("slice", scope.emit("reshape", source, shape=padded), index=index)
        return _broadcast_to(scope, window, out.shape)
    return None


@_rule("embed")
def _embed(scope: Scope, out: Type, v: Atom, index: Window, shape: Shape) -> Atom | None:
    return scope.emit("reshape", v, shape=shape) if _is_whole(index, shape) else None


@_rule("set_slice")
def _set_slice(scope: Scope, out: Type, array: Atom, v: Atom, index: Window) -> Atom | None:
    return _embed(scope, out, v, index, out.shape)


@_rule("add_slice")
def _add_slice(scope: Scope, out: Type, array: Atom, v: Atom, index: Window) -> Atom | None:
    whole = _embed(scope, out, v, index, out.shape)
    return None if whole is None else scope.emit("add", array, whole)


@_rule("concatenate")
def _concatenate(scope: Scope, out: Type, *pieces: Atom, axis: int) -> Atom | None:
    return next((piece for piece in pieces if piece.type == out), None)


# Reductions and products.


@_rule("max", "min", "prod", "any", "all")
def _reduction(scope: Scope, out: Type, x: Atom, axes: Shape) -> Atom | None:
    if x.type.dtype == out.dtype and all(x.type.shape[axis] == 1 for axis in axes):
        return scope.emit("reshape", x, shape=out.shape)
    return None


@_rule("sum")
def _sum(scope: Scope, out: Type, x: Atom, axes: Shape) -> Atom | None:
    if (unchanged := _reduction(scope, out, x, axes)) is not None:
        return unchanged
    if negated := scope.made_by("negative", x):  # taken from 0, since terms that cancel sum to 0 and not to -0
        return scope.emit("subtract", _filled(scope, out, 0), scope.emit("sum", negated.inputs[0], axes=axes))
    if out.dtype.char in "fd" and x.type.size and (repeated := _repeated(scope, x)):  # n copies: a product with n
        source, padded = repeated
        copies = math.prod(x.type.shape[axis] // padded[axis] for axis in axes)
        total = scope.emit("sum", scope.emit("reshape", source, shape=padded), axes=axes)
        return _broadcast_to(scope, scope.emit("multiply", total, _filled(scope, out, copies)), out.shape)
    return None


@_rule("matmul")
def _matmul(scope: Scope, out: Type, a: Atom, b: Atom, **params: Any) -> Atom | None:
    inner = a.type.shape[-1]
    if inner == 1:  # an outer product; a 1-d operand's axis is 1 long, and the reshape drops it
        return scope.emit("reshape", scope.emit("scale" if params else "multiply", a, b), shape=out.shape)
    if a.type.ndim > 2 >= b.type.ndim and inner and not scope.made_by("transpose", a):
        rows = scope.emit("reshape", a, shape=(a.type.size // inner, inner))  # one large product, not many small
        return scope.emit("reshape", scope.emit("matmul", rows, b, **params), shape=out.shape)
    return None
