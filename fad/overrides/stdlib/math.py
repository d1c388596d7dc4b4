"""`math` and `cmath`, whose own functions would turn a tracer into a plain number."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.array.checked import UNCATCHABLE, catching, made_finite, require
from fad.array.operands import converted, operand
from fad.array.operators import modular_power
from fad.array.squares import snapshot_with_square
from fad.capture.runtime.operators import HOOKS, ORDINARY, special
from fad.capture.runtime.placeholders import TRACED, classify_args
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import intercepts
from fad.core.tracing import WEAK, Tracer, known_value, strip_constant

# NumPy has these under the same names.
_IN_CMATH_TOO = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "sin", "sinh", "tan", "tanh"),
    *("exp", "log10", "sqrt", "isfinite", "isinf", "isnan"),
)
_IN_MATH_ONLY = (
    *("atan2", "cbrt", "copysign", "degrees", "radians", "exp2", "expm1", "log1p", "log2", "pow"),
    *("fabs", "fmod", "frexp", "modf"),
)


def python_scalar(x: ArrayLike) -> Any:
    """A scalar result, or a tuple of them, as Python scalars. A traced one becomes a weak tracer."""
    if type(x) is tuple:
        return tuple(map(python_scalar, x))
    x = strip_constant(x)
    if type(x) is not Tracer:
        return x.item()
    if x.dtype.kind == "i":
        x = converted(x, np.int64)
    x = snapshot_with_square(x)
    x._kind = WEAK
    return x


def _own_number(x: Any, dtype: type) -> Any:
    """The number that an object's own `__float__` or `__complex__` gives, run with hooks; else the object."""
    method = (dtype is complex and special(x, "__complex__")) or special(x, "__float__")
    return method() if method else x


def _number(x: ArrayLike, dtype: type) -> Array:
    x = operand(x if type(x) is Tracer else dtype(x))
    if x.size != 1:
        raise TypeError("only size-1 arrays can be converted to Python scalars")
    if dtype is float and x.dtype.kind == "c":
        raise TypeError("must be a real number, not complex")
    return converted(x.reshape(()) if x.shape else x, dtype)


def _evaluated(
    original: Any, formula: Callable[..., Any], args: Sequence[Any], numbers: Sequence[Any], options: dict[str, Any]
) -> Any:
    """`formula(*numbers)`, with the errors of `original(*args)` if the values are known or user code may catch them."""
    values = [known_value(x) for x in args]
    if is_known := all(value is not None for value in values):
        original(*[value.item() if type(x) is Tracer else x for x, value in zip(args, values, strict=True)], **options)
    if not catching.get():
        return python_scalar(formula(*numbers, **options))
    with np.errstate(all="ignore"):
        result = formula(*numbers, **options)
        if not is_known and original not in (float, complex):
            is_valid = made_finite(result if type(result) is tuple else [result], numbers)
            require(is_valid, FloatingPointError, f"a domain or range error in {original.__name__}. {UNCATCHABLE}")
    return python_scalar(result)


def override_scalar_function(original: Any, formula: Callable[..., Any], dtype: type = float) -> Callable[..., Any]:
    """Override `original` with `formula`, which gets the positional arguments as double-precision scalars."""

    def call(*args: Any, **options: Any) -> Any:
        if not ORDINARY.issuperset(map(type, args)):
            args = tuple([_own_number(x, dtype) for x in args])
        if Tracer not in map(type, args) or classify_args(args) != TRACED:
            return original(*args, **options)
        numbers = [_number(x, dtype) for x in args]
        return _evaluated(original, formula, args, numbers, options)

    intercepts(original)(call)
    return call


def override_for_iterables(original: Any, formula: Callable[..., Any], count: int = 1) -> None:
    """Override `original`, a function of `count` iterables, with `formula`, which gets them as float arrays."""

    def call(*iterables: Any, **options: Any) -> Any:
        if options or len(iterables) != count:
            return original(*iterables, **options)
        lists = [x if type(x) is Tracer else list(x) for x in iterables]
        if classify_args(lists) != TRACED:
            return original(*lists)
        return python_scalar(formula(*[converted(x, float) for x in lists]))

    intercepts(original)(call)


def _special(name: str) -> Callable[[Array], Array]:
    def formula(x: Array) -> Array:
        import scipy.special  # NumPy has none of these

        return getattr(scipy.special, name)(x)

    return formula


def _is_close(a: Array, b: Array, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Array:
    tolerance = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | (np.isfinite(a) & np.isfinite(b) & (abs(a - b) <= tolerance))


def _length(legs: ArrayLike) -> ArrayLike:
    """The Euclidean length. `hypot` is fastest for two; for more, only `norm` gives a square that is smooth at 0."""
    return np.hypot(*legs) if len(legs) == 2 else np.linalg.norm(operand(legs))


def _distance(p: Array, q: Array) -> Array:
    if p.shape != q.shape:
        raise ValueError("both points must have the same number of dimensions")
    return _length(p - q)


def _ldexp(x: Any, i: Any, /) -> Any:
    if classify_args((x, i)) != TRACED:
        return math.ldexp(x, i)
    return _evaluated(math.ldexp, np.ldexp, (x, i), (_number(x, float), i), {})


@intercepts(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return HOOKS["pow"](base, exp) if mod is None else modular_power(base, exp, mod)


def _logarithm(x: Array, base: Array | None = None) -> Array:
    return np.log(x) if base is None else np.log(x) / np.log(base)


for _name in _IN_CMATH_TOO + _IN_MATH_ONLY:
    override_scalar_function(getattr(math, _name), getattr(np, _name))
for _name in _IN_CMATH_TOO:
    override_scalar_function(getattr(cmath, _name), getattr(np, _name), complex)
for _name, _in_scipy in {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}.items():
    override_scalar_function(getattr(math, _name), _special(_in_scipy))
for _module, _dtype in ((math, float), (cmath, complex)):
    override_scalar_function(_module.log, _logarithm, _dtype)
    override_scalar_function(_module.isclose, _is_close, _dtype)
override_scalar_function(math.hypot, lambda *legs: _length(legs))
override_scalar_function(math.remainder, lambda x, y: x - np.rint(x / y) * y)
override_scalar_function(cmath.phase, np.angle, complex)
override_scalar_function(cmath.polar, lambda z: (abs(z), np.angle(z)), complex)
override_scalar_function(cmath.rect, lambda r, phi: r * np.exp(1j * phi))
intercepts(math.ldexp)(_ldexp)
override_for_iterables(math.fsum, np.sum)
override_for_iterables(math.dist, _distance, 2)
