"""Overrides of the ufuncs that are not simply one primitive, and of `where` and `clip`.

The override of a ufunc gets its operands already converted to the dtypes of the loop that NumPy would choose.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fad.array.layout import inherit_order
from fad.array.operands import converted, operand, promoted, weak_type
from fad.array.squares import squared
from fad.array.views import as_array
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.sites import switches_for_caller
from fad.core.tracing import Tracer
from fad.core.values import as_result
from fad.primitives import arithmetic
from fad.primitives import elementwise as primitives

implements(np.square)(squared)


@implements(np.power, np.float_power)
def power(x: Array, y: Array) -> Array:
    if arithmetic.is_fixed(y) and y == 2:
        return squared(x)
    return arithmetic.power(x, y)


@implements(np.positive)
def positive(x: Array) -> Array:
    return x


@implements(np.conjugate)
def conjugate(x: Array) -> Array:
    return primitives.conjugate(x) if x.dtype.kind == "c" else x


@implements(np.sign)
@switches_for_caller()
def sign(x: Array) -> Array:
    if x.dtype.kind != "c":
        return arithmetic.sign(x)
    fixed = primitives.stop_gradient(x)
    real, imaginary = (np.where(np.isinf(part), np.copysign(1, part), 0) for part in (np.real(fixed), np.imag(fixed)))
    is_on_axis = np.isinf(np.real(fixed)) != np.isinf(np.imag(fixed))  # one infinite part alone gives the direction
    x = np.where(is_on_axis, real + 1j * imaginary, x)
    return x / np.where(x == 0, np.inf, np.abs(x))


@implements(np.divmod)
def divmod_(x: Array, y: Array) -> tuple[Array, Array]:
    return x // y, x % y


@implements(np.deg2rad, np.radians)
def deg2rad(x: Array) -> Array:
    return x * np.deg2rad(x.dtype.type(1))


@implements(np.rad2deg, np.degrees)
def rad2deg(x: Array) -> Array:
    return x * np.rad2deg(x.dtype.type(1))


@implements(np.heaviside)
@switches_for_caller()
def heaviside(x: Array, at_zero: Array) -> Array:
    return primitives.where(x == 0, at_zero, np.maximum(np.sign(x), 0))


@implements(np.modf)
def modf(x: Array) -> tuple[Array, Array]:
    return np.fmod(np.where(np.isinf(x), np.sign(x), x), 1), np.trunc(x)


@implements(np.frexp)
def frexp(x: Array) -> tuple[Array, Array]:
    exponent = arithmetic.binary_exponent(x)
    return np.ldexp(x, -exponent), exponent


@implements(np.where)
@switches_for_caller()
def where(condition: ArrayLike, *choices: ArrayLike) -> Array | tuple[Array, ...]:
    if not choices:
        return np.nonzero(condition)
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    result = primitives.where(converted(condition, np.bool_), *promoted(*choices))
    return as_array(result) if type(result) is Tracer else result


_CLIP = np._core.umath.clip  # type: ignore[attr-defined]  # the ufunc behind np.clip and ndarray.clip


@implements(_CLIP)
@switches_for_caller()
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


@implements(np.clip, aliases=True)
@switches_for_caller()
def clip(
    a: ArrayLike,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
    out: Any = None,
    *,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    **options: Any,
) -> Array:
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise ValueError("Passing `min` or `max` keyword argument when `a_min` and `a_max` are provided is forbidden")
    a, low, high = operand(a), min if a_min is None else a_min, max if a_max is None else a_max
    if a.dtype.kind in "iu":  # a Python int beyond the dtype's range is no bound at all
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    if out is None and not options:
        result = as_result(_clipped(a, low, high))
        if type(result) is Tracer and len(result.shape) > 1:
            inherit_order(result, (a, low, high), elementwise=True)
        return result
    if high is None and low is not None:  # `a` can stand for a missing lower bound, but as an upper one it would win
        high = _clipped(a, low, None)
    bounds = [a if bound is None else bound if weak_type(bound) else operand(bound) for bound in (low, high)]
    return _CLIP(a, *bounds, out=out, **options)
