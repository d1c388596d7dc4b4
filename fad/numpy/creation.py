"""Making arrays: copies, conversions, and constants shaped like another array."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from fad.core.tracing import ARRAY, Array, Trace, Tracer, as_tracer, capturing, known_value, live, running, sealing
from fad.core.twins import twin
from fad.core.values import handed_out, is_number
from fad.numpy.indexing import fitted
from fad.numpy.layout import UNKNOWN, is_contiguous, layout_of, set_order, strides_of
from fad.numpy.operands import as_shape, check_cast, converted, holds_tracer, operand, result_type, unsupported
from fad.numpy.views import as_array, maybe_view
from fad.primitives.movement import Shape


def running_trace() -> Trace | None:
    trace = running.get()
    return None if trace is None or trace.ended else trace


def _buffer_trace(dtype: np.dtype[Any], like: Any = None) -> Trace | None:
    """The trace that a new array must belong to so as to take traced writes, if any could come."""
    like, trace = live(like), running_trace()
    if type(like) is Tracer and (trace is None or like.owner.serial > trace.serial):
        trace = like.owner
    if trace is None or dtype.kind in "fc" or not trace.carries_values:
        return trace
    # Under derivatives alone integers and booleans are never traced, and plain ones can index plain arrays.
    return None if capturing.get() is None and sealing.get() is None else trace


def writable(new: Any, owner: Trace | None = None) -> Array:
    """An array that NumPy has just made, as one that takes traced writes if a transform is running."""
    if type(new) is not np.ndarray or not is_number(new) or not new.dtype.isnative:
        return new
    if (trace := _buffer_trace(new.dtype)) is None:
        return new
    buffer: Any = as_array(as_tracer(new if new.shape else new[()], owner or trace))
    buffer.layout = layout_of(new)
    return buffer


def _own(value: Array, like: Any) -> Array:
    trace = _buffer_trace(value.dtype, like)
    if type(value) is Tracer:
        return as_array(value)
    return np.array(value, order="C") if trace is None else as_array(as_tracer(value, trace))


def new_array(value: Array, like: Any, order: str | None = "K") -> Array:
    """`value` as an array of its own, which takes traced writes if `like` is traced. A plain value must not change."""
    return set_order(_own(value, like), order, like if like.shape == value.shape else value)


def filled(shape: Shape, fill_value: Any, dtype: Any, like: Any = None) -> Array:
    """A new array in C order, of one value or of an array that is broadcast."""
    if min(shape, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    dtype = numeric_dtype(dtype)
    fill = converted(fill_value, dtype)
    return _own(fitted(fill if type(fill) is Tracer else fill.copy(), shape, dtype), like)


def in_order(x: Tracer, order: str | None) -> Tracer | None:
    """`x`, unless NumPy would have to copy it to meet `order`."""
    order, strides = (order or "K").upper(), strides_of(x)
    if order == "K":
        return x
    if strides is UNKNOWN:
        return set_order(maybe_view(x, x), order, x)
    steps = {"C": [1], "F": [-1], "A": [1, -1]}.get(order, [])
    return x if any(is_contiguous(x.shape[::step], strides[::step]) for step in steps) else None


def numeric_dtype(dtype: Any) -> np.dtype[Any]:
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc":
        raise unsupported(f"converting to dtype {dtype}", "Keep traced values numeric")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def check_device(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f'Device not understood. Only "cpu" is allowed, but received: {device}')


@twin(np.copy, aliases=True)
def copy(a: Any, order: str = "K", subok: bool = False) -> Array:
    if not holds_tracer(a):
        return writable(np.copy(a, order, subok))  # type: ignore[call-overload]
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
    x, dtype = operand(x), numeric_dtype(dtype)
    check_cast(x.dtype, dtype, casting)
    if not copy and dtype == x.dtype and (same := in_order(x, order)) is not None:
        return same
    result = converted(x, dtype)
    return new_array(result, x, order) if x.kind is ARRAY else handed_out(result)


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
    if not holds_tracer([a, fill_value]):
        return writable(np.full_like(a, fill_value, dtype, order, subok, shape))  # type: ignore[call-overload]
    x = operand(a)
    shape = x.shape if shape is None else as_shape(shape)
    return set_order(filled(shape, fill_value, x.dtype if dtype is None else dtype, x), order, x)


def _constant_like(original: Callable[..., Any], value: int) -> Callable[..., Array]:
    def constant_like(
        a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None, *, device: Any = None
    ) -> Array:
        check_device(device)
        if not holds_tracer(a):
            return writable(original(a, dtype, order, subok, shape))
        return full_like(a, value, dtype, order, subok, shape)

    return constant_like


twin(np.zeros_like, np.empty_like, aliases=True)(_constant_like(np.zeros_like, 0))
twin(np.ones_like, aliases=True)(_constant_like(np.ones_like, 1))


def same_shape(a: Any) -> np.ndarray:
    """A plain array that takes no memory, for a NumPy function that reads only the shape."""
    return np.broadcast_to(0, operand(a).shape)


@twin(np.broadcast)
def broadcast(*args: Any) -> SimpleNamespace:
    """Only what it says of the shape. To iterate, use `np.broadcast_arrays`."""
    shape = np.broadcast(*map(same_shape, args)).shape
    return SimpleNamespace(shape=shape, ndim=len(shape), nd=len(shape), size=math.prod(shape))


# Questions about an array that do not depend on its values.
twin(np.shape)(lambda a: operand(a).shape)
twin(np.ndim)(lambda a: len(operand(a).shape))
twin(np.size)(lambda a, axis=None: np.size(same_shape(a), axis))
twin(np.common_type)(lambda *arrays: np.common_type(*[np.empty(0, operand(x).dtype) for x in arrays]))
twin(np.result_type)(result_type)
twin(np.iscomplexobj)(lambda x: operand(x).dtype.kind == "c")
twin(np.isrealobj)(lambda x: operand(x).dtype.kind != "c")
twin(np.can_cast)(lambda from_, to, casting="safe": np.can_cast(from_.dtype, to, casting))


def _printed(original: Callable[..., str], a: Any, *args: Any, **options: Any) -> str:
    value = known_value(operand(a))
    return str(a) if value is None else original(np.asarray(value), *args, **options)


for _original in (np.array2string, np.array_repr, np.array_str):
    twin(_original)(functools.partial(_printed, _original))
