"""Applying a ufunc: NumPy's own choice of loop decides the dtypes, and then its primitive or its twin runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.core.tracing import Array, Tracer, bind, frozen
from fad.core.twins import TWINS, twin
from fad.core.values import handed_out
from fad.numpy.layout import inherit_order, inherit_stacking
from fad.numpy.operands import converted, operand, promoted, unsupported, weak_type
from fad.numpy.views import as_array
from fad.primitives import arithmetic, transcendental  # noqa: F401 (they fill UFUNCS)
from fad.primitives import elementwise as primitives
from fad.primitives.elementwise import NO_PARAMS, UFUNCS

BASIC: dict[Any, Any] = {u: UFUNCS[u] for u in (np.add, np.subtract, np.multiply, np.divide, np.power)}
_MODULI = frozenset({np.absolute, np.fabs, np.hypot})
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


@functools.cache
def _loop(ufunc: np.ufunc, kinds: tuple[Any, ...], dtype: Any, casting: Any) -> tuple[Any, ...]:
    """The operands' dtypes in NumPy's loop. A weak operand's kind is its Python type, in a tuple."""
    alone = all(type(kind) is tuple for kind in kinds)
    # A comparison with a Python int is exact, whatever the other operand's range.
    integers = ufunc in _COMPARISONS and not any(getattr(kind, "kind", "i") in "fc" for kind in kinds)
    given = [k if type(k) is not tuple else np.dtype(k[0]) if alone or integers or bool in k else k[0] for k in kinds]
    fixed: dict[str, Any] = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    return ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), casting=casting, **fixed)[: ufunc.nin]


def loop_operands(ufunc: np.ufunc, args: Sequence[Any], dtype: Any = None, casting: str = "same_kind") -> list[Array]:
    """The arguments as operands of the dtypes that NumPy would compute in."""
    first = args[0]
    if len(args) == 1 and type(first) is Tracer and dtype is None and first.dtype.char in "fd":
        return [first]
    values, kinds = [], []
    for x in args:
        weak = weak_type(x)
        values.append(x if weak else operand(x))
        kinds.append((weak,) if weak else values[-1].dtype)
    dtypes = _loop(ufunc, tuple(kinds), dtype if dtype is None else np.dtype(dtype), casting)
    return [converted(x, dtype) for x, dtype in zip(values, dtypes, strict=True)]


def apply_ufunc(ufunc: np.ufunc, args: Sequence[Any], dtype: Any = None, casting: str = "same_kind") -> Any:
    """A ufunc's twin, if it has one, gets operands of the loop's dtypes and no keywords."""
    if ufunc in TWINS:
        results = TWINS[ufunc].function(*loop_operands(ufunc, args, dtype, casting))
        results = [handed_out(x) for x in (results if ufunc.nout > 1 else [results])]
    elif ufunc in UFUNCS:
        operands = loop_operands(ufunc, args, dtype, casting)
        results = [bind(UFUNCS[ufunc], operands, NO_PARAMS)]
        if ufunc in _MODULI and type(results[0]) is Tracer:
            legs = [frozen(x) if type(x) is Tracer else x.copy() for x in operands]
            with_square(results[0], lambda: functools.reduce(np.add, map(squared_modulus, legs)))
    else:
        raise unsupported(f"the ufunc {ufunc.__name__}", "Give it a derivative with fad.custom_jvp")
    for result in results:
        if type(result) is Tracer and len(result.shape) > 1 and ufunc.signature is None:
            inherit_order(result, args, elementwise=True)
        elif type(result) is Tracer and len(result.shape) > 2:
            inherit_stacking(result, args)
    return tuple(results) if ufunc.nout > 1 else results[0]


def without_promotion(ufunc: np.ufunc, x: Tracer, y: Any, reflected: bool) -> Array | None:
    """Most of any program is `BASIC` arithmetic on floats of one dtype. This is its short cut; `None` for the rest."""
    dtype, kind = x.dtype, type(y)
    if dtype.kind != "f":
        return None
    if kind is float or kind is int:
        is_square = ufunc is np.power and y == 2 and not reflected
        y = dtype.type(y)
    elif (kind is Tracer or kind is np.ndarray or (kind is dtype.type and ufunc is not np.power)) and y.dtype is dtype:
        is_square = y is x and ufunc is np.multiply
    else:
        return None
    result = squared(x) if is_square else bind(BASIC[ufunc], (y, x) if reflected else (x, y), NO_PARAMS)
    if type(result) is Tracer and len(result.shape) > 1:
        inherit_order(result, (y, x) if reflected else (x, y), elementwise=True)
    return result


def squared_modulus(x: Array) -> Array:
    return np.square(np.real(x)) + np.square(np.imag(x)) if x.dtype.kind == "c" else arithmetic.square(x)


def with_square(root: Any, square: Callable[[], Array]) -> Array:
    if type(root) is Tracer:
        root.known_square = square  # type: ignore[attr-defined]
    return root


def known_square(x: Any) -> Callable[[], Array] | None:
    return None if getattr(x, "version", 0) else getattr(x, "known_square", None)


def frozen_with_square(x: Tracer) -> Tracer:
    return frozen(x) if (square := known_square(x)) is None else with_square(frozen(x), square)


@twin(np.square)
def squared(x: Array) -> Array:
    """A modulus or a norm knows its square, which is smooth at 0, where the chain rule would lose its curvature."""
    if (known := known_square(x)) is not None:
        return handed_out(known())
    return bind(arithmetic.square, (x,), NO_PARAMS)


@twin(np.power, np.float_power)
def power(x: Array, y: Array) -> Array:
    if arithmetic.is_fixed(y) and y == 2:
        return squared(x)
    return arithmetic.power(x, y)


@twin(np.positive)
def positive(x: Array) -> Array:
    return x


@twin(np.conjugate)
def conjugate(x: Array) -> Array:
    return primitives.conjugate(x) if x.dtype.kind == "c" else x


@twin(np.sign)
def sign(x: Array) -> Array:
    if x.dtype.kind != "c":
        return arithmetic.sign(x)
    return x / np.where(x == 0, np.inf, np.abs(x))


@twin(np.divmod)
def divmod_(x: Array, y: Array) -> tuple[Array, Array]:
    return x // y, x % y


@twin(np.deg2rad, np.radians)
def deg2rad(x: Array) -> Array:
    return x * np.deg2rad(x.dtype.type(1))


@twin(np.rad2deg, np.degrees)
def rad2deg(x: Array) -> Array:
    return x * np.rad2deg(x.dtype.type(1))


@twin(np.heaviside)
def heaviside(x: Array, at_zero: Array) -> Array:
    return primitives.where(x == 0, at_zero, np.maximum(np.sign(x), 0))


@twin(np.modf)
def modf(x: Array) -> tuple[Array, Array]:
    return np.fmod(np.where(np.isinf(x), np.sign(x), x), 1), np.trunc(x)


@twin(np.frexp)
def frexp(x: Array) -> tuple[Array, Array]:
    exponent = arithmetic.binary_exponent(x)
    return np.ldexp(x, -exponent), exponent


@twin(np.where)
def where(condition: Any, *choices: Any) -> Array:
    if not choices:
        return np.nonzero(condition)
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    result = primitives.where(converted(condition, np.bool_), *promoted(*choices))
    return as_array(result) if type(result) is Tracer else result


_CLIP = np._core.umath.clip  # type: ignore[attr-defined]  # the ufunc behind np.clip and ndarray.clip


@twin(_CLIP)
def _clipped(a: Array, low: Array | None, high: Array | None) -> Array:
    """On a bound the derivative goes to `a`. A NaN bound gives NaN, as in NumPy."""
    for bound, beyond in ((low, np.less), (high, np.greater)):
        if bound is not None:
            a, bound = promoted(a, bound)
            outside = beyond(a, bound)
            if type(bound) is Tracer or np.isnan(bound).any():
                outside = outside | np.isnan(bound)
            a = primitives.where(outside, bound, a)
    return a


@twin(np.clip, aliases=True)
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None, **options: Any
) -> Array:
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise ValueError("Passing `min` or `max` keyword argument when `a_min` and `a_max` are provided is forbidden")
    a, low, high = operand(a), min if a_min is None else a_min, max if a_max is None else a_max
    if a.dtype.kind in "iu":  # a Python int beyond the dtype's range is no bound at all
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    if out is None and not options:
        result = handed_out(_clipped(a, low, high))
        if type(result) is Tracer and len(result.shape) > 1:
            inherit_order(result, (a, low, high), elementwise=True)
        return result
    bounds = [a if bound is None else bound if weak_type(bound) else operand(bound) for bound in (low, high)]
    return _CLIP(a, *bounds, out=out, **options)
