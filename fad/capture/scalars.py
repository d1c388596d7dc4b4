"""What stands in for the functions that need plain numbers: `math`, `cmath`, `statistics`, `float` and its like."""

from __future__ import annotations

import cmath
import functools
import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.capture.buffers import TRACED, survey
from fad.capture.libraries import STAND_INS
from fad.core.tracing import WEAK, Array, Tracer, known_value, released
from fad.core.values import handed_out
from fad.numpy.operands import converted, operand, result_type, weak_type
from fad.numpy.ufuncs import frozen_with_square

# NumPy has these under the same names.
_IN_CMATH_TOO = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "sin", "sinh", "tan", "tanh"),
    *("exp", "log10", "sqrt", "isfinite", "isinf", "isnan"),
)
_IN_MATH_ONLY = (
    *("atan2", "cbrt", "copysign", "degrees", "radians", "exp2", "expm1", "log1p", "log2", "pow"),
    *("fabs", "fmod", "frexp", "modf"),
)


def _python_scalar(x: Any) -> Any:
    if type(x) is tuple:
        return tuple(map(_python_scalar, x))
    x = released(x)
    if type(x) is not Tracer:
        return x.item()
    x = frozen_with_square(converted(x, np.int64) if x.dtype.kind == "i" else x)
    x.kind = WEAK
    return x


def _number(x: Any, dtype: type) -> Array:
    x = operand(x if type(x) is Tracer else dtype(x))
    if x.size != 1:
        raise TypeError("only size-1 arrays can be converted to Python scalars")
    if dtype is float and x.dtype.kind == "c":
        raise TypeError("must be a real number, not complex")
    return converted(x.reshape(()) if x.shape else x, dtype)


def _enter(original: Any, formula: Callable[..., Any], dtype: type = float) -> Callable[..., Any]:
    """`formula` is given its positional arguments as NumPy scalars of double precision."""

    def stand_in(*args: Any, **options: Any) -> Any:
        if Tracer not in map(type, args) or survey(args) != TRACED:
            return original(*args, **options)
        numbers = [_number(x, dtype) for x in args]
        values = [known_value(x) for x in numbers]
        if all(value is not None for value in values):
            original(*[value.item() for value in values], **options)  # for the error that math.log(-1) raises
        return _python_scalar(formula(*numbers, **options))

    STAND_INS[original] = stand_in
    return stand_in


def _enter_for_iterables(original: Any, formula: Callable[..., Any], count: int = 1) -> None:
    def stand_in(*iterables: Any, **options: Any) -> Any:
        if options or len(iterables) != count:
            return original(*iterables, **options)
        lists = [x if type(x) is Tracer else list(x) for x in iterables]
        if survey(lists) != TRACED:
            return original(*lists)
        return _python_scalar(formula(*[converted(x, float) for x in lists]))

    STAND_INS[original] = stand_in


def _special(name: str) -> Callable[[Array], Array]:
    def formula(x: Array) -> Array:
        import scipy.special  # NumPy has none of these

        return getattr(scipy.special, name)(x)

    return formula


def _is_close(a: Array, b: Array, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Array:
    tolerance = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | (np.isfinite(a) & np.isfinite(b) & (abs(a - b) <= tolerance))


def _length(legs: Any) -> Array:
    """`hypot` is the quickest for two, but only a norm knows the square of more."""
    return np.hypot(*legs) if len(legs) == 2 else np.linalg.norm(operand(legs))


def _distance(p: Array, q: Array) -> Array:
    if p.shape != q.shape:
        raise ValueError("both points must have the same number of dimensions")
    return _length(p - q)


def _ldexp(x: Any, i: Any, /) -> Any:
    return _python_scalar(np.ldexp(_number(x, float), i)) if survey((x, i)) == TRACED else math.ldexp(x, i)


def _logarithm(x: Array, base: Array = None) -> Array:
    return np.log(x) if base is None else np.log(x) / np.log(base)


for _name in _IN_CMATH_TOO + _IN_MATH_ONLY:
    _enter(getattr(math, _name), getattr(np, _name))
for _name in _IN_CMATH_TOO:
    _enter(getattr(cmath, _name), getattr(np, _name), complex)
for _name, _in_scipy in {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}.items():
    _enter(getattr(math, _name), _special(_in_scipy))
for _module, _dtype in ((math, float), (cmath, complex)):
    _enter(_module.log, _logarithm, _dtype)
    _enter(_module.isclose, _is_close, _dtype)
_enter(math.hypot, lambda *legs: _length(legs))
_enter(math.remainder, lambda x, y: x - np.rint(x / y) * y)
_enter(cmath.phase, np.angle, complex)
_enter(cmath.polar, lambda z: (abs(z), np.angle(z)), complex)
_enter(cmath.rect, lambda r, phi: r * np.exp(1j * phi))
to_float = _enter(float, lambda x: x)
_enter(complex, lambda real, imag=None: real if imag is None else real + 1j * imag, complex)
STAND_INS[math.ldexp] = _ldexp
_enter_for_iterables(math.fsum, np.sum)
_enter_for_iterables(math.dist, _distance, 2)


def _extreme(original: Any, beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Without values to compare, `min` and `max` select, which needs no guard under `jit` and works under `vmap`."""

    def stand_in(*args: Any, **options: Any) -> Any:
        if options or not args:
            return original(*args, **options)
        items = list(args[0]) if len(args) == 1 else args
        if all(type(x) is not Tracer or known_value(x) is not None for x in items):
            return original(items)
        if not all(weak_type(x) or isinstance(x, np.generic) for x in items) or result_type(*items).kind == "c":
            return original(items)
        best = items[0]
        for x in items[1:]:
            best = np.where(beats(x, best), x, best)[()]
        return _python_scalar(best) if all(map(weak_type, items)) else best

    return stand_in


smallest, largest = _extreme(min, np.less), _extreme(max, np.greater)


def _scalar_type(kind: Any) -> Callable[..., Any]:
    def stand_in(*args: Any) -> Any:
        if len(args) != 1 or survey(args) != TRACED:
            return kind(*args)
        x = operand(args[0])
        return x.astype(kind) if x.shape else handed_out(converted(x, kind))

    return stand_in


for _kind in {np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]}:
    STAND_INS[_kind] = _scalar_type(_kind)
for _mean in (statistics.fmean, statistics.mean):
    _enter_for_iterables(_mean, np.mean)
for _original, _formula, _ddof in [
    (statistics.pvariance, np.var, 0),
    (statistics.variance, np.var, 1),
    (statistics.pstdev, np.std, 0),
    (statistics.stdev, np.std, 1),
]:
    _enter_for_iterables(_original, functools.partial(_formula, ddof=_ddof))
