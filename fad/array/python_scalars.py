"""The operators and methods of a traced Python bool, int, float or complex, where they differ from NumPy's."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from fad.array import conversions
from fad.array.checked import UNCATCHABLE, bounds_of, catching, require, require_within, strong
from fad.array.integers import int_operation, require_nonzero, weak_int
from fad.array.mixed import computed
from fad.array.operands import converted, weak_type
from fad.array.ufuncs import COMPARISONS, apply_ufunc, without_promotion
from fad.core.arrays import ArrayLike
from fad.core.tracing import WEAK, Tracer, as_tracer, known_value, strip_constant
from fad.core.values import MAX_INT, MIN_INT
from fad.primitives.checks import can_branch_on
from fad.primitives.elementwise import Elementwise

_LOGIC = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_DIVISIONS = (np.divide, np.floor_divide, np.remainder, np.divmod)
_EXACT = 2**53  # a float holds every int up to this

_OPERATOR_MODULES = frozenset({__name__, "fad.array.operators"})
_FOR_USER_CODE = ("fad.capture.", "fad.overrides.stdlib.")

in_loop_function: ContextVar[bool] = ContextVar("in_loop_function", default=False)
"""True in a function given to `scan`, `while_loop` or `fori_loop`, where `~done` is how a flag is negated.

`not` needs a value, which a carry lacks, and Python's `~` gives -1 or -2, which would make the loop endless.
"""


def weak(x: ArrayLike) -> Any:
    """A new scalar result as a traced Python scalar."""
    tracer = x if type(x) is Tracer else as_tracer(x)
    tracer._kind = WEAK
    return tracer


def is_user_operation() -> bool:
    """Whether the running operator is in the user's code or a library's, as opposed to fad's own.

    fad's overrides and derivative rules are array code that may be given a traced Python scalar. They mean NumPy's `~`,
    division by zero, and conversion of lists.
    """
    frame = sys._getframe(1)
    while (module := str(frame.f_globals.get("__name__"))) in _OPERATOR_MODULES and frame.f_back is not None:
        frame = frame.f_back
    return not module.startswith("fad.") or module.startswith(_FOR_USER_CODE)


def is_integral(x: object) -> bool:
    """Whether `x` is a Python int or bool, traced or not."""
    return weak_type(x) in (int, bool)


def python_value(x: Any) -> Any:
    """The value of a traced Python scalar, under a guard. It is refused if that would drop a derivative."""
    return conversions.plain_array(x, copy=True).item() if type(x) is Tracer else x


def _as_numpy_does(ufunc: np.ufunc, args: tuple[Any, ...]) -> Any:
    if ufunc not in COMPARISONS and ufunc not in _LOGIC and ufunc is not np.invert:
        args = tuple([converted(x, np.int64) if weak_type(x) is bool else x for x in args])  # True + True is 2
    results = apply_ufunc(ufunc, args)
    return tuple(map(_python_result, results)) if type(results) is tuple else _python_result(results)


def _python_result(x: Any) -> Any:
    """Under a derivative, a result that has none is plain. A bool is wrapped, so that fad's own `~` negates it."""
    return weak(x) if type(x) is Tracer or type(x) is np.bool_ else x.item() if is_user_operation() else x


def _on_ints(ufunc: np.ufunc, operation: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    if all(type(strip_constant(x)) is not Tracer for x in args):
        return operation(*map(python_value, args))
    if ufunc is np.divmod:
        return int_operation(np.floor_divide, *args), int_operation(np.remainder, *args)
    if ufunc is np.divide:
        if catching.get() or not in_loop_function.get():  # else it gives infinity, as floats do, for a `where` to drop
            require_nonzero(args[1])
        return _as_numpy_does(ufunc, args)
    if ufunc is np.power and (bounds := bounds_of(args[1]))[0] < 0:
        if bounds[1] < 0 or (can_branch_on(args[1]) and args[1] < 0):
            require_nonzero(args[0])
            return _as_numpy_does(ufunc, (weak(converted(strong(args[0]), np.float64)), args[1]))
        if can_branch_on(args[1]):  # the guard has settled the sign
            args = args[0], weak_int(args[1], (0, bounds[1]))
    return int_operation(ufunc, *args)


def _raising(ufunc: np.ufunc, operation: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """An operator on floats, with Python's errors in place of NumPy's infinities and warnings."""
    values = [known_value(x) for x in args]
    if is_known := all(value is not None for value in values):
        operation(*[value.item() if type(x) is Tracer else x for x, value in zip(args, values, strict=True)])
    with np.errstate(all="ignore"):
        if not is_known and ufunc in _DIVISIONS:
            require(strong(args[1]) != 0, ZeroDivisionError, f"division by zero. {UNCATCHABLE}")
        reflected = type(args[0]) is not Tracer
        x, y = args[::-1] if reflected else (args[0], args[-1])
        quick = without_promotion(ufunc, x, y, reflected) if ufunc in (np.power, np.multiply) else None  # for squares
        result = _as_numpy_does(ufunc, args) if quick is None else weak(quick)
        if not is_known and ufunc is np.power:
            base, exponent = [strong(x) if type(x) is Tracer else np.complex128(x) for x in args]
            fails = np.isinf(result) & np.isfinite(base) & np.isfinite(exponent)
            require(~fails, OverflowError, f"a power of Python floats overflows, or divides by zero. {UNCATCHABLE}")
    return result


def python_operation(ufunc: np.ufunc, operation: Callable[..., Any], *args: Any) -> Any:
    """`operation(*args)`, where all are Python scalars and some are traced. `ufunc` is NumPy's name for it."""
    integral = list(map(is_integral, args))
    if all(integral):
        if any(type(x) is int and not MIN_INT <= x <= MAX_INT for x in args):
            return operation(*map(python_value, args))
        is_logic = ufunc in _LOGIC or (ufunc is np.invert and in_loop_function.get())
        stays_bool = ufunc in COMPARISONS or (is_logic and all(weak_type(x) is bool for x in args))
        if not stays_bool and ufunc is not np.matmul and (ufunc is np.power or is_user_operation()):
            return _on_ints(ufunc, operation, args)
    elif ufunc in COMPARISONS:
        if True in integral:
            _require_exact_comparison(*(args if integral[0] else args[::-1]))
    elif catching.get() and is_user_operation():
        return computed(_raising(ufunc, operation, args), ufunc, args)
    return computed(_as_numpy_does(ufunc, args), ufunc, args)


def _require_exact_comparison(n: Any, x: Any) -> None:
    """Python compares an int and a float exactly, where NumPy first rounds the int."""
    if type(n) is Tracer and (type(x) is Tracer or _EXACT <= abs(x) < np.inf) and is_user_operation():
        require_within(n, -_EXACT, _EXACT, "a traced Python int is too large to compare with a float. Use float(n)")


def _rounded(x: Any, digits: Any) -> Any:
    x, digits = np.broadcast_arrays(x, digits)
    values = list(map(round, x.ravel().tolist(), digits.ravel().tolist()))
    return np.array(values, x.dtype).reshape(x.shape)[()]


round_decimal = Elementwise("round_decimal", _rounded)
"""Python's `round(x, digits)`, which rounds the exact value of `x`. NumPy's rounds the product `x * 10**digits`."""


def rounded(x: Tracer, digits: Any) -> Any:
    """`round(x, digits)` of a traced Python scalar."""
    if x.dtype.kind == "c":
        raise TypeError("type complex doesn't define __round__ method")
    digits = digits if digits is None or is_integral(digits) else operator.index(digits)
    if is_integral(x) and (digits is None or bounds_of(digits)[0] >= 0):
        return int_operation(np.positive, x)
    if digits is None:
        return int(np.rint(x))
    result = round_decimal(converted(x, np.int64) if is_integral(x) else x, converted(digits, np.int64))
    return weak(result) if type(result) is Tracer else result.item()


def scalar_attribute(name: str) -> property:
    """A property for an attribute that Python's or NumPy's scalars have and arrays lack, such as `bit_length`."""

    def get(self: Tracer) -> Any:
        kind: Any = self.__class__
        if not hasattr(kind, name):
            raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
        if name == "is_integer":
            return lambda: bool(np.isfinite(self) and self == np.floor(self))
        if name == "denominator":
            return 1
        if name in ("from_bytes", "fromhex", "from_number"):
            return getattr(kind, name)

        def value() -> Any:
            return kind(python_value(self))

        return value().numerator if name == "numerator" else lambda *a, **k: getattr(value(), name)(*a, **k)

    return property(get)


SCALAR_ATTRIBUTES = frozenset(
    name for kind in (int, float, complex) for name in dir(kind) if name[0] != "_" and not hasattr(np.ndarray, name)
)
