"""Arithmetic on traced Python ints. They are held as int64, so whatever Python would do differently is checked.

Each result carries bounds, from interval arithmetic, and a check that they settle is left out. The checks use int64 and
float32 alone, so that a GPU can run them.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fad.array.checked import Bounds, bounds_of, require, require_within, strong
from fad.array.operands import converted
from fad.array.ufuncs import apply_ufunc
from fad.core.arrays import ArrayLike
from fad.core.tracing import WEAK, Tracer, as_tracer
from fad.core.values import MAX_INT, MIN_INT

_OVERFLOW = "a traced Python int exceeds int64. Use a float, or np.int64 if it should wrap around"
_UNKNOWN = (MIN_INT - 1, MAX_INT + 1)
_ADDITIVE = (np.add, np.subtract)


def weak_int(x: ArrayLike, bounds: Bounds) -> Tracer:
    """An int64 scalar as a traced Python int that lies within `bounds`."""
    result = as_tracer(x)
    result._kind, result._bounds = WEAK, (max(bounds[0], MIN_INT), min(bounds[1], MAX_INT))
    return result


def _span(*values: int) -> Bounds:
    return min(values), max(values)


def _result_bounds(ufunc: np.ufunc, first: Bounds, second: Bounds = (0, 0)) -> Bounds:
    """Bounds on Python's result. Those that reach outside int64 say only that it may overflow."""
    (a, b), (c, d) = first, second
    size = max(-a, b)
    match ufunc.__name__:
        case "add":
            return a + c, b + d
        case "subtract":
            return a - d, b - c
        case "multiply":
            return _span(a * c, a * d, b * c, b * d)
        case "floor_divide":
            return _span(a // c, a // d, b // c, b // d) if c > 0 else (-size, size)
        case "remainder":
            return min(c + 1, 0), max(d - 1, 0)
        case "power" if size <= 1 or d < 64:
            largest = max(size, 1) ** max(min(d, 64), 0)
            return 0 if a >= 0 else -largest, largest
        case "left_shift" if d < 64:
            return min(a, 0) << max(d, 0), max(b, 0) << max(d, 0)
        case "right_shift":
            return min(a, 0), max(b, 0)
        case "bitwise_and" if a >= 0 or c >= 0:
            return 0, min(high for low, high in (first, second) if low >= 0)
        case "bitwise_and" | "bitwise_or" | "bitwise_xor":
            reach = 1 << max(~a, b, ~c, d).bit_length()
            return 0 if min(a, c) >= 0 else -reach, reach - 1
        case "negative":
            return -b, -a
        case "absolute":
            return max(a, -b, 0), size
        case "invert":
            return ~b, ~a
        case "positive":
            return first
    return _UNKNOWN


def require_nonzero(divisor: Tracer | int) -> None:
    low, high = bounds_of(divisor)
    if low <= 0 <= high:
        require(strong(divisor) != 0, ZeroDivisionError, "division by zero")


def _require_no_overflow(ufunc: np.ufunc, args: tuple[Any, ...], values: list[Any], result: Any) -> None:
    a, b = values[0], values[-1]
    if ufunc in _ADDITIVE and type(args[1]) is not Tracer:
        step = args[1] if ufunc is np.add else -args[1]
        return require_within(args[0], MIN_INT - step, MAX_INT - step, _OVERFLOW)
    if ufunc in _ADDITIVE:
        fits = ((a ^ result) & (b ^ result if ufunc is np.add else a ^ b)) >= 0
    elif ufunc is np.left_shift:
        fits = (result >> b) == a
    elif ufunc is np.floor_divide:
        fits = (a != MIN_INT) | (b != -1)
    elif ufunc.nin == 1:
        fits = a != MIN_INT
    else:  # a result that wrapped around is off by at least 2**64, which even float32 shows
        x, y = converted(a, np.float32), converted(b, np.float32)
        estimate = x * y if ufunc is np.multiply else np.abs(x) ** y
        if ufunc is np.power:
            estimate = np.where((a < 0) & ((b & 1) == 1), -estimate, estimate)
        fits = np.abs(estimate - converted(result, np.float32)) < 2.0**62
    return require(fits, OverflowError, _OVERFLOW)


def int_operation(ufunc: np.ufunc, *args: Tracer | int) -> Tracer:
    """An operator whose operands and result are Python ints. A constant operand must fit int64."""
    bounds = _result_bounds(ufunc, *map(bounds_of, args))
    if ufunc in (np.floor_divide, np.remainder):
        require_nonzero(args[1])
    elif ufunc in (np.left_shift, np.right_shift, np.power) and bounds_of(args[1])[0] < 0:
        if ufunc is np.power:
            message = "a traced Python int has a negative exponent, under vmap or in control flow. Use a float base"
            require(strong(args[1]) >= 0, OverflowError, message)
        elif type(args[1]) is Tracer:
            require(strong(args[1]) >= 0, OverflowError, "negative shift count")
        else:
            raise ValueError("negative shift count")
    values = [converted(strong(x), np.int64) for x in args]
    with np.errstate(all="ignore"):
        result = apply_ufunc(ufunc, values)
        if bounds[0] < MIN_INT or bounds[1] > MAX_INT:
            _require_no_overflow(ufunc, args, values, result)
    return weak_int(result, bounds)


def counter_bounds(start: Any, stop: Any) -> Bounds:
    """Bounds on the counter of a loop over `range(start, stop)`, either of which may be traced."""
    low = MIN_INT if type(start) is Tracer else int(start)
    if type(stop) is not Tracer:
        return low, max(low, int(stop) - 1)
    return low, MAX_INT if type(start) is Tracer else min(low + 2**53 - 1, MAX_INT)  # no loop runs for that long
