"""Making arrays: copies, conversions, and constants shaped like another array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fad.core.tracing import ARRAY, Array, Tracer, as_tracer, capturing, live
from fad.core.twins import twin
from fad.core.values import handed_out
from fad.numpy.indexing import fitted
from fad.numpy.layout import set_order
from fad.numpy.operands import as_shape, check_cast, converted, operand, result_type, unsupported
from fad.numpy.views import as_array, assign, view
from fad.primitives.arithmetic import imaginary_part
from fad.primitives.elementwise import as_dtype
from fad.primitives.movement import broadcast_to


def new_array(value: Array, like: Any, order: str | None = "K") -> Array:
    """`value` as an array of its own, which takes traced writes if `like` is traced. A plain value must not change."""
    like = live(like)
    if type(value) is not Tracer and type(like) is not Tracer:
        return np.array(value)
    result = as_array(as_tracer(value, like.trace) if type(like) is Tracer else value)
    set_order(result, order, like if like.shape == value.shape else value)
    return result


def check_device(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f'Device not understood. Only "cpu" is allowed, but received: {device}')


@twin(np.copy, aliases=True)
def copy(a: Any, order: str = "K", subok: bool = False) -> Array:
    x = operand(a)
    return new_array(x, x, order)


@twin(getattr(np, "astype", None), aliases=True)
def astype(
    x: Any,
    dtype: Any,
    order: str = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
    *,
    device: Any = None,
) -> Array:
    check_device(device)
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc":
        raise unsupported(f"converting to dtype {dtype}", "Keep traced values numeric")
    check_cast(x.dtype, dtype, casting)
    if not copy and dtype == x.dtype and order == "K":
        return x
    result = converted(x, dtype.newbyteorder("="))
    if x.kind is not ARRAY:
        return handed_out(result)
    return new_array(result, x, order) if type(result) is Tracer else result


@twin(np.full_like, aliases=True)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    check_device(device)
    x = operand(a)
    shape, dtype = x.shape if shape is None else as_shape(shape), np.dtype(x.dtype if dtype is None else dtype)
    fill = converted(fill_value, dtype)
    if type(fill) is not Tracer and dtype.kind not in "fc" and capturing.get() is None and x.trace.carries_values:
        return np.full(shape, fill, dtype, "F" if order == "F" else "C")  # plain, so that it can index plain arrays
    fill = fill if type(fill) is Tracer else fill.copy()
    return new_array(fitted(fill, shape, dtype), x, order)


def _constant_like(value: int) -> Callable[..., Array]:
    def constant_like(
        a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None, *, device: Any = None
    ) -> Array:
        return full_like(a, value, dtype, order, subok, shape, device=device)

    return constant_like


zeros_like = twin(np.zeros_like, np.empty_like, aliases=True)(_constant_like(0))
ones_like = twin(np.ones_like, aliases=True)(_constant_like(1))


def _real_part(x: Array) -> Array:
    return as_dtype(x, np.finfo(x.dtype).dtype)


@twin(np.real, aliases=True)
def real(val: Any) -> Array:
    x = operand(val)
    if x.dtype.kind != "c":
        return x
    if x.kind is not ARRAY:
        return _real_part(x)
    return view(x, _real_part, lambda x, new: assign(x, new + 1j * imaginary_part(x)))


@twin(np.imag, aliases=True)
def imag(val: Any) -> Array:
    x = operand(val)
    if x.dtype.kind != "c":
        return view(x, lambda x: broadcast_to(x.dtype.type(0), x.shape))
    if x.kind is not ARRAY:
        return imaginary_part(x)
    return view(x, imaginary_part, lambda x, new: assign(x, _real_part(x) + 1j * new))


# Questions about an array that do not depend on its values.
twin(np.shape)(lambda a: operand(a).shape)
twin(np.ndim)(lambda a: len(operand(a).shape))
twin(np.size)(lambda a, axis=None: np.size(np.broadcast_to(0, operand(a).shape), axis))
twin(np.result_type)(result_type)
twin(np.iscomplexobj)(lambda x: operand(x).dtype.kind == "c")
twin(np.isrealobj)(lambda x: operand(x).dtype.kind != "c")
