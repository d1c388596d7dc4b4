"""Scalars such as `max(0, t)`, which in Python are an int on some calls and a float on others.

A guard on each would make `jit` compile a variant for every combination. So they are traced as floats, and the guard is
recorded only if the user's code asks for the type, or writes to an array that was made of them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.array.operands import converted, weak_type
from fad.core.tracing import WEAK, Tracer, as_tracer

_KEEPING_INTS = frozenset(
    {np.add, np.subtract, np.multiply, np.floor_divide, np.remainder, np.power, np.negative, np.positive, np.absolute}
)


def int_test(x: Any) -> Callable[[], bool] | None:
    """A function that says, under guards, whether Python would have an int for `x`. `None` if it never would."""
    if weak_type(x) in (int, bool):
        return lambda: True
    return getattr(x, "_is_int", None) if type(x) is Tracer else None


def selected(result: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Mark `result`, which is `np.where` of the others, if it is a float that may stand for an int."""
    tests = int_test(if_false), int_test(if_true)
    if any(tests) and type(result) is Tracer and result.dtype.kind == "f":
        result._is_int = lambda: (test := tests[bool(condition)]) is not None and test()
    return result


def computed(result: Any, ufunc: np.ufunc, args: Sequence[Any]) -> Any:
    """Mark the float `result` of an operator if all its operands may be ints."""
    if ufunc in _KEEPING_INTS and type(result) is Tracer and result.dtype.kind == "f":
        tests = [int_test(x) for x in args]
        if all(tests):
            exponent = args[1] if ufunc is np.power else 0
            result._is_int = lambda: all(test and test() for test in tests) and bool(exponent >= 0)
    return result


def gathered(array: Any, numbers: Any) -> Any:
    """Mark a new `array`, whose dtype comes from the nested list `numbers`, if they may all be ints."""
    if type(array) is not Tracer or array.dtype.kind != "f":
        return array
    tests, pending = [], [numbers]
    while pending:
        if isinstance(x := pending.pop(), list | tuple):
            pending += x
        elif (test := int_test(x)) is None:
            return array
        else:
            tests.append(test)
    array._holds_ints = lambda: all(test() for test in tests)
    return array


def settled(x: Any) -> Any:
    """`x` as a traced Python int, if it is a float that stands for one in this call."""
    if type(x) is not Tracer or not hasattr(x, "_is_int") or not x._is_int():
        return x
    result = as_tracer(converted(x, np.int64))
    result._kind = WEAK
    return result
