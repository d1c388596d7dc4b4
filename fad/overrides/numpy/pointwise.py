"""The elementwise functions that are not ufuncs, and the tests for closeness and equality."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from fad.array.creation import new_array
from fad.array.operands import converted, inexact, operand, weak_type
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.sites import switches_for_caller
from fad.core.tracing import ARRAY, WEAK, Tracer
from fad.core.values import as_result, kind_of
from fad.primitives import arithmetic, nth_derivatives
from fad.primitives.checks import can_decide_type


@implements(np.sinc)
def sinc(x: ArrayLike) -> Array:
    return nth_derivatives.sinc(inexact(x), order=0)


@implements(np.i0)
def i0(x: ArrayLike) -> Array:
    x = inexact(x)
    if x.dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    return nth_derivatives.i0(x, order=0)


@implements(np.round, np.around)
@switches_for_caller()
def round_(a: ArrayLike, decimals: int = 0, out: None = None) -> Array:
    x, decimals = operand(a), operator.index(decimals)
    return np.rint(x) if decimals == 0 and x.dtype.kind == "f" else arithmetic.round_(x, decimals=decimals)


@implements(getattr(np, "fix", None))
@switches_for_caller()
def fix(x: ArrayLike, out: None = None) -> Array:
    return np.trunc(operand(x))


@implements(np.angle)
def angle(z: ArrayLike, deg: bool = False) -> Array:
    z = operand(z)
    radians = np.arctan2(z.imag, z.real) if z.dtype.kind == "c" else np.arctan2(0, z)
    return radians * (180 / np.pi) if deg else radians


@implements(np.nan_to_num, aliases=True)
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:
    """A replaced value has no derivative; its replacement may have one."""
    x = result = operand(x)
    if x.dtype.kind in "fc":
        limits = np.finfo(x.dtype)
        fills = nan, limits.max if posinf is None else posinf, limits.min if neginf is None else neginf

        def cleaned(part: Array) -> Array:
            for found, fill in zip((np.isnan(part), part == np.inf, part == -np.inf), fills, strict=True):
                part = np.where(found, np.broadcast_to(converted(fill, limits.dtype), part.shape), part)
            return part

        result = arithmetic.from_parts(cleaned(x.real), cleaned(x.imag)) if x.dtype.kind == "c" else cleaned(x)
    if not copy and kind_of(x) is ARRAY:
        x[...] = result
        return x if x.shape else as_result(x)
    return new_array(result, x) if x.shape else as_result(result)


@implements(np.real_if_close, aliases=True)
def real_if_close(a: ArrayLike, tol: float = 100) -> Array:
    """The result's dtype depends on the values, so this is a guard under `jit`."""
    x = operand(a)
    if x.dtype.kind != "c":
        return x
    return x.real if np.all(np.abs(x.imag) < (np.finfo(x.dtype).eps * tol if tol > 1 else tol)) else x


def _continued(x: ArrayLike, is_outside: Callable[[Array], ArrayLike]) -> Array:
    """`x`, made complex if any element is outside a function's real domain, or if Python cannot branch on that."""
    x = operand(x)
    if x.dtype.kind == "c" or (can_decide_type(outside := np.any(is_outside(x))) and not outside):
        return x
    return converted(x, np.complex64 if x.dtype.char in "fbBhH" else np.complex128)


def _continue(is_outside: Callable[[Array], ArrayLike], *ufuncs: np.ufunc) -> None:
    """Register overrides for the functions of `np.emath` that have the names of these ufuncs."""
    for ufunc in ufuncs:
        implements(getattr(np.emath, ufunc.__name__))(lambda x, f=ufunc: f(_continued(x, is_outside)))


_continue(lambda x: x < 0, np.sqrt, np.log, np.log2, np.log10)
_continue(lambda x: np.abs(x) > 1, np.arcsin, np.arccos, np.arctanh)


@implements(np.isreal)
def isreal(x: ArrayLike) -> Array:
    return np.imag(operand(x)) == 0


@implements(np.iscomplex)
def iscomplex(x: ArrayLike) -> Array:
    return np.imag(operand(x)) != 0


def _equals_infinity(x: ArrayLike, infinity: float) -> Array:
    x = operand(x)
    if x.dtype.kind == "c":
        raise TypeError(f"This operation is not supported for {x.dtype} values because it would be ambiguous")
    return x == infinity


implements(np.isposinf)(lambda x, out=None: _equals_infinity(x, np.inf))
implements(np.isneginf)(lambda x, out=None: _equals_infinity(x, -np.inf))


@implements(np.isclose)
@switches_for_caller()
def isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08, equal_nan: bool = False
) -> Array:
    a, b, rtol, atol = (x if weak_type(x) else operand(x) for x in (a, b, rtol, atol))
    b = b * 1.0 if weak_type(b) else inexact(b)
    with np.errstate(invalid="ignore"):
        close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


def python_scalar(x: ArrayLike) -> ArrayLike:
    """A newly computed bool or int64 scalar as Python's, traced or not, for where NumPy returns that."""
    if type(x) is not Tracer:
        return x.item()
    x._kind = WEAK
    return x


def _verdict(answers: ArrayLike) -> bool | Tracer:
    """Whether all are true, as a Python bool, traced or not."""
    return python_scalar(np.all(answers))


@implements(np.allclose)
@switches_for_caller()
def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08, equal_nan: bool = False
) -> bool | Tracer:
    return _verdict(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
@switches_for_caller()
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool | Tracer:
    if a1 is None or a2 is None:  # code that caches its last argument usually starts by comparing with None
        return False
    a, b = operand(a1), operand(a2)
    return a.shape == b.shape and _verdict((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b)


@implements(np.array_equiv)
@switches_for_caller()
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool | Tracer:
    a, b = operand(a1), operand(a2)
    return all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1])) and _verdict(a == b)
