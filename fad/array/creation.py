"""Creates arrays into which traced values can be written."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fad.array.indexing import fitted
from fad.array.layout import UNKNOWN, is_contiguous, layout_of, set_order, strides_of
from fad.array.operands import converted, numeric_dtype
from fad.array.views import as_array, maybe_view
from fad.core.arrays import Array, ArrayLike
from fad.core.context import current_trace, no_outer_writes_scope, staging_scope
from fad.core.tracing import Trace, Tracer, as_tracer, strip_ended
from fad.core.values import is_number
from fad.primitives.movement import Shape


def running_trace() -> Trace | None:
    trace = current_trace.get()
    return None if trace is None or trace.ended else trace


def _owning_trace(dtype: np.dtype[Any], like: Any = None) -> Trace | None:
    """The trace that a new array must belong to in order to accept traced writes; `None` if none can occur."""
    like, trace = strip_ended(like), running_trace()
    if type(like) is Tracer and (trace is None or like._owner.serial > trace.serial):
        trace = like._owner
    if trace is None or dtype.kind in "fc" or not trace.carries_values:
        return trace
    # Differentiation alone never traces integers or booleans, and only plain ones can index plain arrays.
    return None if staging_scope.get() is None and no_outer_writes_scope.get() is None else trace


def writable(new: Any, owner: Trace | None = None) -> Array:
    """Wrap an array that NumPy has just created so that it accepts traced writes, if a transform is running."""
    if type(new) is not np.ndarray or not is_number(new) or not new.dtype.isnative:
        return new
    if (trace := _owning_trace(new.dtype)) is None:
        return new
    placeholder = as_array(as_tracer(new if new.shape else new[()], owner or trace))
    placeholder._layout = layout_of(new)
    return placeholder


def _own(value: Array, like: Any) -> Array:
    trace = _owning_trace(value.dtype, like)
    if type(value) is Tracer:
        return as_array(value)
    return np.array(value, order="C") if trace is None else as_array(as_tracer(value, trace))


def new_array(value: Array, like: Any, order: str | None = "K") -> Array:
    """`value` as a new array, which accepts traced writes if `like` is traced. A plain `value` must not change."""
    return set_order(_own(value, like), order, like if like.shape == value.shape else value)


def filled(shape: Shape, fill_value: ArrayLike, dtype: DTypeLike, like: Any = None) -> Array:
    """Like `np.full`: a new array in C order, with `fill_value` broadcast to `shape`."""
    if min(shape, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    dtype = numeric_dtype(dtype)
    fill = converted(fill_value, dtype)
    return _own(fitted(fill if type(fill) is Tracer else fill.copy(), shape, dtype), like)


def in_order(x: Tracer, order: str | None) -> Array | None:
    """`x` if it already has the memory order `order`; `None` if NumPy would have to copy it."""
    order, strides = (order or "K").upper(), strides_of(x)
    if order == "K":
        return x
    if strides is UNKNOWN:
        return set_order(maybe_view(x, x), order, x)
    steps = {"C": [1], "F": [-1], "A": [1, -1]}.get(order, [])
    return x if any(is_contiguous(x.shape[::step], strides[::step]) for step in steps) else None
