"""Checks for the errors that plain code would raise, and the bounds on traced Python ints that spare most of them.

A failed check raises one of `FAILURES`. `jit` then runs the call uncompiled, where Python and NumPy do as they always
do. Under `vmap` and in a loop's body there is no such way out, so the error reaches the caller.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from fad.core.arrays import Array, ArrayLike
from fad.core.errors import user_line
from fad.core.primitive import Primitive
from fad.core.tracing import Tracer, example, snapshot, strip_constant
from fad.core.values import MAX_INT, MIN_INT
from fad.primitives.checks import can_branch_on, check_that

Bounds = tuple[int, int]
"""The least and the greatest value that an integer may have."""

catching: ContextVar[bool] = ContextVar("catching", default=False)
"""True inside a hooked `try` that has handlers, or `contextlib.suppress`. Traced Python floats raise errors there."""

UNCATCHABLE = "Under vmap and in control flow no `except` can catch this: test for it, and use np.where or fad.cond"

_ACCUMULATING = frozenset({"sum", "prod", "cumsum", "cumprod", "matmul"})
_UNDERFLOWING = frozenset({"multiply", "divide", "square", "reciprocal", "power", "exp", "exp2", "ldexp", "cast"})
_DIVIDING = frozenset({"floor_divide", "remainder", "fmod"})


def require(condition: ArrayLike, error: type[Exception], message: str) -> None:
    """Check a condition when the program runs, and also at once if `jit` is tracing a call that fails it.

    Tracing must stop there, since the values that follow are not those of the plain function.
    """
    condition = strip_constant(condition)
    if type(condition) is not Tracer:
        check_that(condition, message, error)
        return
    if can_branch_on(condition) and (holds := example(condition)) is not None and not np.all(holds):
        raise condition._owner.refuse(error(message))
    check_that(condition, f"{message}\n  at {user_line()}", error)


def strong(x: Any) -> Any:
    """A traced Python scalar as a traced NumPy scalar, whose operators are unchecked. Anything else as it is."""
    if type(x) is not Tracer:
        return x
    x = snapshot(x)
    return Tracer(x._owner, x._inner, x._tag, x.shape, x.dtype)


def bounds_of(x: Tracer | int) -> Bounds:
    """What is known, while tracing, of a Python int or bool."""
    if type(x) is not Tracer:
        return int(x), int(x)
    return (0, 1) if x.dtype.kind == "b" else getattr(x, "_bounds", (MIN_INT, MAX_INT))


def require_within(x: Tracer, low: int, high: int, message: str) -> None:
    """Raise `OverflowError` unless `low <= x <= high`. A side that the bounds of `x` settle needs no check."""
    least, greatest = bounds_of(x)
    if least < low:
        require(strong(x) >= low, OverflowError, message)
    if greatest > high:
        require(strong(x) <= high, OverflowError, message)


def require_fit(x: Tracer, dtype: np.dtype[Any]) -> None:
    """NumPy's check on a Python int that becomes an integer of `dtype`."""
    limits = np.iinfo(dtype)
    require_within(x, limits.min, limits.max, f"a Python integer is out of bounds for {dtype}")


def _everywhere(test: Callable[[Any], Any], xs: Sequence[Array], *, elementwise: bool) -> Any:
    result: Any = np.True_
    for x in xs:
        result = result & (test(x) if elementwise else np.all(test(x)))
    return result


def _is_number(x: Array) -> Array:
    return x == x


def made_finite(results: Sequence[Array], args: Sequence[Array]) -> Array:
    """Whether scalar `results` have no NaN or infinity, other than one that comes from such an argument."""
    results, args = list(map(strong, results)), list(map(strong, args))
    verdict: Any = np.True_
    for test in (np.isfinite, _is_number):
        verdict = verdict & (_everywhere(test, results, elementwise=True) | ~_everywhere(test, args, elementwise=True))
    return verdict


def check_error_state(primitive: Primitive, args: Sequence[Array], result: Any) -> None:
    """After an operation is staged, check for the floating-point errors that `np.errstate` says to raise."""
    name, elementwise = primitive.name, primitive.elementwise
    if not (getattr(primitive, "ufunc", None) or name in _ACCUMULATING or name in _UNDERFLOWING):
        return
    if not (raised := {error for error, mode in np.geterr().items() if mode == "raise"}):
        return
    args = list(map(strong, args))
    with np.errstate(all="ignore"):  # which also exempts the operations below
        faults: list[Any] = []
        if result.dtype.kind in "fc":
            if "invalid" in raised:
                faults.append(np.isnan(result) & _everywhere(_is_number, args, elementwise=elementwise))
            if raised & {"divide", "over"}:
                infinite = np.isinf(result) & _everywhere(np.isfinite, args, elementwise=elementwise)
                if not raised >= {"divide", "over"}:
                    nonzero = _everywhere(_is_nonzero, args, elementwise=True) if elementwise else np.True_
                    overflows = nonzero & (name not in ("log1p", "arctanh"))
                    infinite = infinite & (overflows if "over" in raised else ~overflows)
                faults.append(infinite)
            if "under" in raised and name in _UNDERFLOWING:
                ordinary = _everywhere(lambda x: np.isfinite(x) & (x != 0), args, elementwise=True)
                faults.append((np.abs(result) < np.finfo(result.dtype).tiny) & ordinary)
        elif name in _DIVIDING and "divide" in raised:
            faults.append(args[1] == 0)
        for fault in faults:
            require(~fault, FloatingPointError, f"a floating-point error in {name}, under np.errstate. {UNCATCHABLE}")


def _is_nonzero(x: Array) -> Array:
    return x != 0
