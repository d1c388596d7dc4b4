"""Making arrays: copies, conversions, and constants shaped like another array."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from fad.array.creation import filled, in_order, new_array, writable
from fad.array.layout import set_order
from fad.array.operands import (
    as_shape,
    check_cast,
    check_device,
    converted,
    holds_tracer,
    numeric_dtype,
    operand,
    result_type,
)
from fad.core.arrays import Array, ArrayLike
from fad.core.numerals import remember
from fad.core.overrides import implements
from fad.core.tracing import ARRAY, known_value
from fad.core.values import as_result
from fad.overrides.numpy.arguments import Casting, Order, ShapeLike
from fad.primitives.checks import check_that
from fad.primitives.elementwise import as_dtype, stop_gradient


@implements(np.copy, aliases=True, allocates=True)
def copy(a: ArrayLike, order: Order = "K", subok: bool = False) -> Array:
    if not holds_tracer(a):
        return writable(np.copy(a, order, subok))  # type: ignore[call-overload]
    x = operand(a)
    return new_array(x, x, order)


def _check_same_value(x: Array, dtype: np.dtype[Any], casting: Any) -> None:
    """Raise, now or when the program runs, if conversion changes a value. As in NumPy, anything may become a bool."""
    np.empty(0, x.dtype).astype(dtype, casting=casting)  # NumPy has this rule from 2.4 on
    if dtype.kind == "b":
        return
    x = stop_gradient(x)
    with np.errstate(all="ignore"):
        y = as_dtype(x, dtype)
        same = _is_same_number(x.real, y.real)
        if x.dtype.kind == "c":
            same = same & _is_same_number(x.imag, y.imag)
    check_that(same, f"could not cast 'same_value' {x.dtype} to {dtype}")


def _is_same_number(a: Array, b: Array) -> Array:
    """Exact equality of real numbers of any two dtypes, with NaN equal to NaN."""
    if a.dtype.kind == "f" and b.dtype.kind in "iu":
        a, b = b, a
    same = (a == b) | ((a != a) & (b != b))
    if a.dtype.kind in "iu" and b.dtype.kind == "f":  # that rounded the integer to a float, so compare as integers too
        return same & (b < np.float64(np.iinfo(a.dtype).max + 1)) & (a == as_dtype(b, a.dtype))
    return same


@implements(getattr(np, "astype", None), aliases=True)
def astype(
    x: ArrayLike,
    dtype: DTypeLike,
    order: Order = "K",
    casting: Casting | Literal["same_value"] = "unsafe",
    subok: bool = True,
    copy: bool = True,
    *,
    device: str | None = None,
) -> Array:
    check_device(device)
    x, dtype = operand(x), numeric_dtype(dtype)
    if casting == "same_value":
        _check_same_value(x, dtype, casting)
    else:
        check_cast(x.dtype, dtype, casting)
    if not copy and dtype == x.dtype and (same := in_order(x, order)) is not None:
        return same
    result = converted(x, dtype)
    return new_array(result, x, order) if x._kind is ARRAY else as_result(result)


@implements(np.full_like, aliases=True, allocates=True)
def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: Order = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
) -> Array:
    check_device(device)
    if not holds_tracer([a, fill_value]):
        return writable(np.full_like(a, fill_value, dtype, order, subok, shape))
    x = operand(a)
    shape = x.shape if shape is None else as_shape(shape)
    return set_order(filled(shape, fill_value, x.dtype if dtype is None else dtype, x), order, x)


def _constant_like(original: Callable[..., Any], value: int) -> Callable[..., Array]:
    def constant_like(
        a: ArrayLike,
        dtype: DTypeLike | None = None,
        order: Order = "K",
        subok: bool = True,
        shape: ShapeLike | None = None,
        *,
        device: str | None = None,
    ) -> Array:
        check_device(device)
        if not holds_tracer(a):
            return writable(original(a, dtype, order, subok, shape))
        return full_like(a, value, dtype, order, subok, shape)

    return constant_like


implements(np.zeros_like, np.empty_like, aliases=True, allocates=True)(_constant_like(np.zeros_like, 0))
implements(np.ones_like, aliases=True, allocates=True)(_constant_like(np.ones_like, 1))


def same_shape(a: ArrayLike) -> np.ndarray:
    """A plain array that takes no memory, for a NumPy function that reads only the shape."""
    return np.broadcast_to(0, operand(a).shape)


@implements(np.broadcast)
def broadcast(*args: Any) -> SimpleNamespace:
    """The shape attributes of `np.broadcast` only. To iterate, use `np.broadcast_arrays`."""
    shape = np.broadcast(*map(same_shape, args)).shape
    return SimpleNamespace(shape=shape, ndim=len(shape), nd=len(shape), size=math.prod(shape))


# Questions about an array that do not depend on its values.
implements(np.shape)(lambda a: operand(a).shape)
implements(np.ndim)(lambda a: len(operand(a).shape))
implements(np.size)(lambda a, axis=None: np.size(same_shape(a), axis))
implements(np.common_type)(lambda *arrays: np.common_type(*[np.empty(0, operand(x).dtype) for x in arrays]))
implements(np.result_type)(result_type)
implements(np.iscomplexobj)(lambda x: operand(x).dtype.kind == "c")
implements(np.isrealobj)(lambda x: operand(x).dtype.kind != "c")
implements(np.can_cast)(lambda from_, to, casting="safe": np.can_cast(from_.dtype, to, casting))


def _printed(original: Callable[..., str], a: ArrayLike, *args: Any, **options: Any) -> str:
    value = known_value(operand(a))
    return str(a) if value is None else remember(original(np.asarray(value), *args, **options), [a])


implements(np.array2string)(functools.partial(_printed, np.array2string))
implements(np.array_str)(functools.partial(_printed, np.array_str))
implements(np.array_repr)(lambda arr, *args, **options: _printed(np.array_repr, arr, *args, **options))
