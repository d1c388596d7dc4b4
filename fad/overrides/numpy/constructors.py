"""The array constructors. NumPy does not dispatch them to a tracer, so they are reached in other ways.

Those are `like=`, `fad.numpy` and call-site hooks, so these overrides also get plain arguments. While a transform is
running they return placeholder arrays, to which traced values can be written.
"""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fad.array.creation import filled, in_order, new_array, running_trace, writable
from fad.array.layout import set_order
from fad.array.mixed import gathered
from fad.array.operands import (
    as_shape,
    check_device,
    converted,
    holds_tracer,
    numeric_dtype,
    operand,
    result_type,
    unsupported,
    weak_type,
)
from fad.array.views import view_as
from fad.capture.runtime.libraries import by_override, library_call
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import (
    implements,
    intercepts,
)
from fad.core.tracing import ARRAY, Tracer
from fad.overrides.numpy.arguments import Order, ShapeLike
from fad.overrides.numpy.creation import same_shape
from fad.primitives.checks import check_that
from fad.primitives.movement import reshaped


def _same_nesting(x: ArrayLike) -> ArrayLike:
    """`x` with its lists and tuples kept, and a plain array of the same shape for each traced one."""
    if isinstance(x, list | tuple):
        return [_same_nesting(part) for part in x]
    return same_shape(x) if holds_tracer(x) else x


@implements(np.array, aliases=True, allocates=True)
def array(
    object: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: Order = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int | None = None,
    like: ArrayLike | None = None,
) -> Array:
    if isinstance(copy, enum.Enum):  # np._CopyMode, which SciPy passes
        copy = {"ALWAYS": True, "NEVER": False}.get(copy.name)
    limit: dict[str, Any] = {} if ndmax is None else {"ndmax": ndmax}  # NumPy has it from 2.4 on
    if not holds_tracer(object):
        plain = np.array(object, dtype, copy=copy, order=order, subok=subok, ndmin=ndmin, **limit)
        return writable(plain) if copy else plain
    x = operand(object)
    is_inferred, dtype = dtype is None, x.dtype if dtype is None else numeric_dtype(dtype)
    if limit:  # an array of numbers is the same with it as without, unless NumPy raises
        np.array(_same_nesting(object), ndmin=ndmin, **limit)
    result: Array | None = None
    if x is object and type(x) is Tracer and x._kind is ARRAY and dtype == x.dtype and not copy:
        result = in_order(x, None if order in ("A", "a") else order)
    if result is None:
        if copy is not None and not copy:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        result = new_array(converted(x, dtype), x, order)
        result = gathered(result, object) if is_inferred else result
    return view_as(result, (1,) * (ndmin - result.ndim) + result.shape) if ndmin > result.ndim else result


def _conversion(original: Callable[..., Any]) -> Callable[..., Array]:
    def convert(
        a: ArrayLike,
        dtype: DTypeLike | None = None,
        order: Order = None,
        *,
        device: str | None = None,
        copy: bool | None = None,
        like: ArrayLike | None = None,
    ) -> Array:
        check_device(device)
        return array(a, dtype, copy=copy, order=order, subok=original is np.asanyarray)

    return implements(original, aliases=True)(convert)


_asarray = _conversion(np.asarray)
_conversion(np.asanyarray)


@implements(np.ascontiguousarray, aliases=True)
def ascontiguousarray(a: ArrayLike, dtype: DTypeLike | None = None, *, like: ArrayLike | None = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray, aliases=True)
def asfortranarray(a: ArrayLike, dtype: DTypeLike | None = None, *, like: ArrayLike | None = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.asarray_chkfinite, aliases=True)
def asarray_chkfinite(a: ArrayLike, dtype: DTypeLike | None = None, order: Order = None) -> Array:
    x = _asarray(a, dtype, order)
    if x.dtype.kind in "fc":
        check_that(np.isfinite(x), "array must not contain infs or NaNs")
    return x


@implements(np.require, aliases=True)
def require(
    a: ArrayLike, dtype: DTypeLike | None = None, requirements: Any = None, *, like: ArrayLike | None = None
) -> Array:
    if not holds_tracer(a):
        return np.require(a, dtype, requirements)
    np.require((), None, requirements)  # NumPy checks their spelling; the first letter then identifies each
    required = {name[0].upper() for name in requirements or ()}
    x: ArrayLike = _asarray(a, dtype, "F" if "F" in required else "C" if "C" in required else "K")
    lacking = ("O" in required and not x.flags.owndata) or ("W" in required and not x.flags.writeable)
    return x.copy("F" if "F" in required else "C" if "C" in required else "A") if lacking else x


@implements(np.fromiter, aliases=True, allocates=True, always=True)  # a generator may hide tracers
def fromiter(iter: Iterable[ArrayLike], dtype: DTypeLike, count: int = -1, *, like: ArrayLike | None = None) -> Array:
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if not holds_tracer(items):
        return writable(np.fromiter(items, dtype, count))
    base, shape = np.dtype(dtype).subdtype or (dtype, ())
    if len(items) < count:
        raise ValueError(f"iterator too short: Expected {count} but iterator had only {len(items)} items.")
    if any(np.shape(operand(item)) != shape for item in items):
        raise ValueError("setting an array element with a sequence.")
    return array(items, base)


@implements(np.full, aliases=True, allocates=True)
def full(
    shape: ShapeLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: Any = "C",
    *,
    device: str | None = None,
    like: ArrayLike | None = None,
) -> Array:
    check_device(device)
    if not holds_tracer(fill_value):
        kind = (np.asarray(fill_value).dtype if dtype is None else np.dtype(dtype)).kind
        if running_trace() is None or kind not in "biufc":
            return np.full(shape, fill_value, dtype, order)
    result = filled(as_shape(shape), fill_value, operand(fill_value).dtype if dtype is None else dtype)
    result = set_order(result, order, result)
    return gathered(result, fill_value) if dtype is None else result


def _constant(original: Callable[..., Any], value: int) -> Callable[..., Array]:
    def constant(
        shape: ShapeLike,
        dtype: DTypeLike | None = None,
        order: Order = "C",
        *,
        device: str | None = None,
        like: ArrayLike | None = None,
    ) -> Array:
        check_device(device)
        if running_trace() is None or np.dtype(dtype).kind not in "biufc":
            return original(shape, dtype, order)
        return full(shape, value, np.dtype(dtype), order)

    return constant


implements(np.zeros, aliases=True, allocates=True)(_constant(np.zeros, 0))
implements(np.empty, aliases=True, allocates=True)(_constant(np.empty, 0))
implements(np.ones, aliases=True, allocates=True)(_constant(np.ones, 1))


def _placeholder_from(original: Callable[..., Any], *args: Any, like: ArrayLike | None = None, **options: Any) -> Array:
    return writable(original(*args, **options))


for _original in (np.eye, np.identity, np.tri):
    implements(_original, aliases=True, allocates=_original is not np.tri)(
        functools.partial(_placeholder_from, _original)
    )


@implements(np.fromfunction, aliases=True)
def fromfunction(
    function: Callable[..., Any],
    shape: ShapeLike,
    *,
    dtype: DTypeLike = float,
    like: ArrayLike | None = None,
    **kw: Any,
) -> Any:
    return function(*np.indices(as_shape(shape), dtype), **kw)


@implements(np.arange, aliases=True)
def arange(
    start: ArrayLike = None,
    stop: ArrayLike = None,
    step: ArrayLike = None,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    like: ArrayLike | None = None,
) -> Array:
    check_device(device)
    if not holds_tracer([start, stop, step]):
        return np.arange(stop, step=step, dtype=dtype) if start is None else np.arange(start, stop, step, dtype=dtype)
    if start is None or stop is None:
        start, stop = 0, start if stop is None else stop
    bounds = [start, stop, 1 if step is None else step]
    if dtype is None:
        dtype = np.arange(*[(weak_type(x) or operand(x).dtype.type)(1) for x in bounds]).dtype
    start, stop, step = (converted(x, np.float64) for x in bounds)
    if np.dtype(dtype).kind == "c":
        raise unsupported("np.arange of complex numbers", "Write start + step * np.arange(n)")
    length = int(np.ceil((stop - start) / step))
    # NumPy takes the spacing from the first two elements, after their conversion.
    first, second = converted(bounds[0], dtype), converted(bounds[0] + bounds[2], dtype)
    return new_array(first + (second - first) * np.arange(length, dtype=dtype), operand(bounds))


@implements(type(np.r_).__getitem__)
def concatenated(self: Any, key: Any) -> Array:
    """`np.r_[key]` and `np.c_[key]`."""
    items = list(key) if type(key) is tuple else [key]
    if not any(holds_tracer([x.start, x.stop, x.step] if type(x) is slice else x) for x in items):
        return self[key]
    axis, ndmin, position = self.axis, self.ndmin, self.trans1d
    if isinstance(items[0], str):
        if items[0] in ("r", "c"):
            raise unsupported("making an np.matrix", "Leave the directive out, and use @ for products")
        numbers = [int(n) for n in items.pop(0).split(",")]
        axis, ndmin, position = numbers + [ndmin, position][len(numbers) - 1 :]
    items = [_range(x) if type(x) is slice else x for x in items]
    parts = [operand(x) for x in items]
    dtype = result_type(*[x if weak_type(x) else part for x, part in zip(items, parts, strict=True)])
    for i, x in enumerate(parts):
        if (missing := ndmin - x.ndim) > 0:
            before = min(position if position >= 0 else position + missing + 1, missing)
            x = reshaped(x, (1,) * before + x.shape + (1,) * (missing - before))
        parts[i] = converted(x, dtype)
    return np.concatenate(parts, axis)


def _range(bounds: slice) -> Array:
    start = 0 if bounds.start is None else bounds.start
    if np.iscomplexobj(bounds.step):
        return np.linspace(start, bounds.stop, int(abs(bounds.step)))
    return arange(start, bounds.stop, bounds.step)


# Hooked code gets zeros from `np.empty`: uninitialised memory would keep the compiler from seeing a uniform constant.
intercepts(np.empty)(library_call(np.zeros, by_override, views=True, allocates=True))
intercepts(np.empty_like)(library_call(np.zeros_like, by_override, views=True, allocates=True))
