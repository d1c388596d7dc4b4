"""Placeholder arrays: tracers that hold a plain array until a traced value is written to them.

An ndarray cannot hold a traced value, so an array that hooked code creates and may write to is *promoted* to a
placeholder. Until such a write, NumPy computes with it directly and nothing is traced.
"""

from __future__ import annotations

import collections
import copy
import weakref
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np

from fad.array.creation import writable
from fad.array.holders import PLACEHOLDERS, PLAIN, TRACED
from fad.array.shared_memory import is_placeholder, memory_of
from fad.array.subclasses import attributes_of, is_subclass, may_wrap_tracers, slots_of, with_data, wrapped_by
from fad.array.views import check_writable, root_of
from fad.capture.analysis.bytecode import MISSING
from fad.capture.analysis.outer_state import in_slot
from fad.capture.origins import INSTALLED, USER, origin_of_class
from fad.core.arrays import Array, ArrayLike
from fad.core.ownership import is_sole_holder, may_be_unaliased
from fad.core.tracing import ARRAY, CONSTANT, WEAK, Tracer, strip_constant
from fad.core.tree import WRAPPERS, unwrap
from fad.core.values import SubclassTracer, data_of

_NESTING = frozenset({Tracer, list, tuple, dict, slice, collections.deque})
_INTEGERS = frozenset({int, np.intp})
_SCALARS = _INTEGERS | {float, np.float64, complex, np.complex128}
_FLAT = _SCALARS | {np.ndarray, str, bool, type(None)}
_DEEPEST = 8  # lists may contain themselves


def _may_hold_tracers(kind: type) -> bool:
    return kind in _NESTING or kind in WRAPPERS or issubclass(kind, tuple) or may_wrap_tracers(kind)


def classify_args(values: Iterable[Any], depth: int = 0) -> int:
    """Whether `values`, and the containers among them, are `PLAIN` or hold `PLACEHOLDERS` or anything `TRACED`."""
    found = PLAIN
    for x in values:
        kind = type(x)
        if kind is Tracer:
            is_followed = x._tag is not None or x._owner.follows_constants
            if (is_followed and not x._owner.ended) or type(strip_constant(x)) is Tracer:
                return TRACED
            found = PLACEHOLDERS
        elif kind in _FLAT:
            continue
        elif kind in _NESTING or issubclass(kind, tuple):
            parts = x.values() if kind is dict else (x.start, x.stop, x.step) if kind is slice else x
            kinds = set(map(type, parts)) - _SCALARS
            if depth < _DEEPEST and kinds and any(map(_may_hold_tracers, kinds)):
                found = max(found, classify_args(parts, depth + 1))
                if found == TRACED:
                    return TRACED
        elif (kind in WRAPPERS and unwrap(x) is not x) or (
            may_wrap_tracers(kind) and (found := max(found, wrapped_by(x))) == TRACED
        ):
            return TRACED
    return found


def unwrapped(x: Any, array_of: Callable[[Tracer], Array]) -> Any:
    """`x`, which holds nothing traced, with its tracers replaced by plain values. `array_of` converts placeholders."""
    kind = type(x)
    if kind is Tracer:
        if is_placeholder(x):
            return array_of(x)
        value = strip_constant(x)
        if x._kind is ARRAY:  # it has no memory to export, so it is made read-only
            return np.broadcast_to(value, x.shape)
        return value.item() if x._kind is WEAK else value
    if kind is SubclassTracer:
        return with_data(x, unwrapped(data_of(x), array_of))
    if kind is slice or not classify_args([x]):
        return x
    if kind is dict:
        return {key: unwrapped(value, array_of) for key, value in x.items()}
    return getattr(kind, "_make", kind)([unwrapped(item, array_of) for item in x])


promoting: ContextVar[bool] = ContextVar("promoting", default=True)
"""False while a library is hooked only so that its reads are seen. It may keep the arrays that it makes."""

_found_aliased: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


def as_placeholder(new: Any) -> Any:
    """Promote an array that nothing else refers to into a placeholder, if a transform is running."""
    return writable(new, CONSTANT) if type(new) is np.ndarray and new.flags.writeable and promoting.get() else new


def promote_if_unaliased(box: Any, key: Any = 0) -> Any:
    """Take `box[key]`, and return a placeholder in its place unless another name, container or view refers to it.

    An alias would miss the placeholder's writes. A reference count cannot rule one out, since an interpreter may
    borrow references. So the array is copied and let go, and the copy is used only if the array is then freed.
    """
    if type(box[key]) is not np.ndarray:
        if issubclass(type(box[key]), np.ndarray):
            return _promote_instance(box, key)
        if type(box[key]) not in _FLAT and may_wrap_tracers(type(box[key])) and may_be_unaliased(box, key):
            _promote_contents(box[key])
        return box[key]
    if not may_be_unaliased(box, key) or id(box[key]) in _found_aliased:
        return box[key]
    x, box[key] = box[key], None
    is_whole = x.base is None or (type(x.base) is np.ndarray and x.base.base is None and x.flags.forc)
    if not is_whole or not x.flags.writeable or type(new := as_placeholder(x.copy("K"))) is not Tracer:
        return x
    array, memory = weakref.ref(x), weakref.ref(x if x.base is None else x.base)
    place = x.shape, x.dtype, x.strides, x.ctypes.data - memory().ctypes.data  # type: ignore[union-attr]
    del x
    if (base := memory()) is None:
        return new
    if (x := array()) is None:  # only its base has another reference
        return np.ndarray(place[0], place[1], base.ravel("K"), place[3], place[2])
    if x.size > 4096:  # a helper that is called in a loop must not copy it each time
        _found_aliased[id(x)] = x
    return x


def _promote_contents(x: Any, depth: int = 2) -> None:
    """Promote the floats inside another library's new array, which may be two objects deep, as xarray's are."""
    if is_subclass(type(x)) or origin_of_class(type(x)) not in (USER, INSTALLED):
        return
    for name in attributes_of(x):
        _promote_part(attributes_of(x), name, depth)
    for slot in slots_of(type(x)):
        if (box := [in_slot(x, slot)])[0] is not MISSING and type(box[0]) not in _SCALARS:
            slot.__delete__(x)
            try:
                _promote_part(box, 0, depth)
            finally:
                slot.__set__(x, box[0])


def _promote_part(box: Any, key: Any, depth: int) -> None:
    if type(box[key]) is np.ndarray and box[key].dtype.kind in "fc":
        box[key] = promote_if_unaliased(box, key)
    elif depth > 1 and may_wrap_tracers(type(box[key])) and may_be_unaliased(box, key):
        _promote_contents(box[key], depth - 1)


def _promote_instance(box: Any, key: Any) -> Any:
    """`promote_if_unaliased` for an instance of a subclass, whose attributes go to a `SubclassTracer`."""
    if not is_subclass(type(box[key])) or not may_be_unaliased(box, key) or not promoting.get():
        return box[key]
    x = owner = box[key]
    while isinstance(base := np.ndarray.base.__get__(owner), np.ndarray):  # type: ignore[attr-defined]
        owner = base
    data = data_of(x)
    if base is not None or not data.flags.writeable or not data.flags.forc or not data_of(owner).flags.forc:
        return x
    if type(new := as_placeholder(data.copy("K"))) is not Tracer:
        return x
    traced, instance, memory = with_data(x, new), weakref.ref(x), weakref.ref(owner)
    place = data.shape, data.dtype, data.strides, data.ctypes.data - data_of(owner).ctypes.data
    x = owner = data = box[key] = None
    if (owner := memory()) is None:
        return traced
    if (x := instance()) is None:  # only its base has another reference
        return with_data(traced, np.ndarray(place[0], place[1], data_of(owner).ravel("K"), place[3], place[2]))
    return x


def deep_copy(x: Any, memo: Any, read_memo: Callable[[dict[int, Any]], None]) -> Any:
    """`copy.deepcopy`, with placeholders for the arrays that the copy holds in lists, dicts and the user's objects.

    `read_memo` is shown the memo. It must not keep it: an array that the memo refers to cannot be promoted.
    """
    memo = {} if memo is None else memo
    result = [copy.deepcopy(x, memo)]
    fresh, pending = {id(part) for part in memo.values()}, [result]
    read_memo(memo)
    del memo
    while pending:
        holder: Any = pending.pop()
        for key in holder if type(holder) is dict else range(len(holder)):
            holder[key] = promote_if_unaliased(holder, key)
            if id(part := holder[key]) in fresh:
                fresh.remove(id(part))
                if type(part) in (list, dict):
                    pending.append(part)
                elif origin_of_class(type(part)) is USER and type(part).__dictoffset__:
                    pending.append(vars(part))
    return result[0]


def is_element(x: Tracer, key: Any) -> bool:
    """Whether `key` picks one element of `x`, a placeholder that is not a view. Loops over elements get a fast path."""
    if x._owner is not CONSTANT or x._view is not None:
        return False
    if type(key) is tuple:
        return len(key) == len(x.shape) > 0 and _INTEGERS.issuperset(map(type, key))
    return type(key) in _INTEGERS and len(x.shape) == 1


def store(x: Tracer, key: Any, value: ArrayLike) -> None:
    """`x[key] = value` for a tracer, done by NumPy if it is a placeholder and nothing traced is involved."""
    if type(value) in _SCALARS and is_element(x, key) and not x._read_only:
        check_writable(x)  # first, since a speculative run then keeps the old value
        if is_sole_holder(x, "_inner"):
            x._inner[key] = value
            x._version += 1
            return
    found = classify_args((key, value))
    if found != TRACED and is_placeholder(x):
        check_writable(root_of(x))
        key, value = unwrapped((key, value), lambda x: strip_constant(x).copy()) if found else (key, value)
        if (memory := memory_of(x)).flags.writeable:
            memory[key] = value
            return
        del memory
    x[key] = value
