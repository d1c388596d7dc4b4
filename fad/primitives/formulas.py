"""What the decompositions of elementwise functions share. All of it works in float32 and in float64."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.primitive import Primitive, Rule, decomposes


def decomposes_for(characters: str, *primitives: Primitive) -> Callable[[Rule], Rule]:
    """`decomposes`, for operands that all have one dtype, whose character is among these. The rule is unchanged."""

    def register(rule: Rule) -> Rule:
        @decomposes(*primitives)
        @functools.wraps(rule)
        def checked(*args: Array, **params: Any) -> Any:
            applies = args[0].dtype.char in characters and all(x.dtype == args[0].dtype for x in args)
            return rule(*args, **params) if applies else NotImplemented

        return rule

    return register


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """`c[0] + c[1] x + ...`. The tail of a long one is two Horner chains in x², which a processor runs side by side."""
    if len(coefficients) <= 10:
        return _horner(x, coefficients)
    square = x * x
    tail = _horner(square, coefficients[2::2]) + x * _horner(square, coefficients[3::2])
    return _horner(x, [*coefficients[:2], tail])


def _horner(x: Array, coefficients: Sequence[Any]) -> Array:
    return functools.reduce(lambda total, c: total * x + c, coefficients[::-1])


def exact_square(x: Array) -> tuple[Array, Array]:
    """`x * x` and its rounding error, by Dekker's product. The square must be well within the range."""
    spread = x * (2.0 ** ((np.finfo(x.dtype).nmant + 2) // 2) + 1)
    high = spread - (spread - x)
    low, square = x - high, x * x
    return square, ((high * high - square) + 2 * high * low) + low * low


def exact_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """`a + b` and its rounding error, by Knuth's two-sum."""
    total = a + b
    b_kept = total - a
    return total, (a - (total - b_kept)) + (b - b_kept)
