"""Rewrites into the forms that NumPy runs fastest.

NumPy has an overhead for each row, so an array whose last axis is short is computed with its longest axis last. The
transpose that restores it sinks through the operations that follow, and usually vanishes into a reduction.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.backends.numpy.private import PrivatePrimitive
from fad.backends.passes.algebra import Rule, Shape
from fad.backends.passes.dead_code import remove_dead_code
from fad.backends.passes.rewriter import Scope, rewrite
from fad.core.ir import Atom, Program, Type
from fad.core.primitive import Primitive
from fad.primitives.summation import is_too_long

_WORTHWHILE = 4096  # elements; on fewer, the calls cost more than the work
_SHORT_AXIS = 16
_PAIRWISE_BLOCK = 128  # NumPy too adds this many neighbours one after another


def lower(program: Program) -> Program:
    return remove_dead_code(rewrite(program, _rule_for))


@functools.cache
def _rule_for(primitive: Primitive) -> Rule | None:
    if primitive.elementwise:
        return functools.partial(_elementwise, primitive.name)
    return functools.partial(_reduction, primitive.name) if primitive.name in ("sum", "max", "min") else None


def _inverse(axes: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def _padded(x: Atom, ndim: int) -> Shape:
    return (1,) * (ndim - x.type.ndim) + x.type.shape


def _better_order(scope: Scope, out: Type, operands: Sequence[Atom]) -> Shape | None:
    """The order of axes in which to compute an elementwise result, if not their own."""
    full = [x for x in operands if x.type.size == out.size]
    if not full:
        is_short = out.shape[-1] <= _SHORT_AXIS and max(out.shape) >= 4 * _SHORT_AXIS
        return tuple(sorted(range(out.ndim), key=out.shape.__getitem__)) if is_short else None
    transposes = [scope.made_by("transpose", x) if x.type.shape == out.shape else None for x in full]
    orders = {_inverse(transpose.params["axes"]) if transpose else None for transpose in transposes}
    return orders.pop() if len(orders) == 1 else None


def _elementwise(name: str, scope: Scope, out: Type, /, *operands: Atom, **params: Any) -> Atom | None:
    if out.size < _WORTHWHILE:
        return None
    if order := _better_order(scope, out, operands):
        moved = [
            scope.emit("transpose", scope.emit("reshape", x, shape=_padded(x, out.ndim)), axes=order)
            if x.type.shape
            else x
            for x in operands
        ]
        return scope.emit("transpose", scope.emit(name, *moved, **params), axes=_inverse(order))
    return _sech2(scope, *operands) if name == "sech2" and out.dtype.char in "fd" else None


def _sech2(scope: Scope, x: Atom) -> Atom:
    """`(2e / (1 + e²))²` with `e = exp(-|x|)`, since NumPy's `exp` is several times faster than its `cosh`."""
    half = scope.constant(x.type.dtype.type(0.5))
    e = scope.emit("exp", scope.emit("negative", scope.emit("absolute", x)))
    denominator = scope.emit("add", scope.emit("multiply", scope.emit("square", e), half), half)
    return scope.emit("square", scope.emit("divide", e, denominator))


def _reduction(name: str, scope: Scope, out: Type, x: Atom, axes: Shape) -> Atom | None:
    if x.type.size < _WORTHWHILE:
        return None
    if transpose := scope.made_by("transpose", x):
        order = transpose.params["axes"]
        kept = [source for axis, source in enumerate(order) if axis not in axes]
        reduced = scope.emit(name, transpose.inputs[0], axes=tuple(sorted(order[axis] for axis in axes)))
        return scope.emit("transpose", reduced, axes=_inverse(_inverse(kept)))
    product = scope.made_by("multiply", x)
    if name == "sum" and product and out.dtype.char in "fd" and all(factor.type.shape for factor in product.inputs):
        return _sum_of_products(scope, out, product.inputs, x.type.shape, axes)
    return None


def _einsum(a: np.ndarray, b: np.ndarray, *, subscripts: str, shape: Shape) -> np.ndarray:
    return np.einsum(subscripts, a, b)


einsum = PrivatePrimitive("einsum", _einsum, lambda a, b, subscripts, shape: Type(shape, a.dtype))


def _sum_of_products(scope: Scope, out: Type, factors: Sequence[Atom], shape: Shape, axes: Shape) -> Atom | None:
    """One `einsum`, with no array of products, where that is as accurate as NumPy's pairwise sum."""
    innermost = itertools.takewhile(lambda axis: axis in axes or shape[axis] == 1, reversed(range(len(shape))))
    if math.prod(shape[axis] for axis in innermost) > _PAIRWISE_BLOCK or len(shape) > 26:
        return None
    if is_too_long(math.prod(shape[axis] for axis in axes), out.dtype):
        return None
    letters = [chr(ord("a") + axis) for axis in range(len(shape))]
    left, right = ("".join(letters[len(shape) - factor.type.ndim :]) for factor in factors)
    kept = "".join(letter for axis, letter in enumerate(letters) if axis not in axes)
    return scope.emit(einsum, *factors, subscripts=f"{left},{right}->{kept}", shape=out.shape)
