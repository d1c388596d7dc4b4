"""Instances of ndarray's subclasses, such as masked arrays and astropy's quantities, whose numbers are traced.

A real instance keeps its numbers in memory, so a `SubclassTracer` stands in for it. The subclass's own methods run on
that, hooked. Where they reach ndarray's compiled ones, `fad.array.inherited` does what those would.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType
from typing import Any

import numpy as np

from fad.array.holders import PLACEHOLDERS, PLAIN, TRACED, held_by
from fad.core.arrays import Array
from fad.core.tracing import ARRAY, Tracer, snapshot
from fad.core.values import SubclassTracer, class_of, data_of

_OVERRIDDEN_PACKAGES = frozenset({"builtins", "fad", "numpy", "scipy", "pandas"})
_PROTOCOLS = ("__array__", "__array_ufunc__", "__array_function__")

_resolve: Callable[[Any], Any] = lambda f: f


def set_resolver(resolve: Callable[[Any], Any]) -> None:
    """Set the function that hooks a callee. `fad.capture` has it, and is a higher layer."""
    global _resolve
    _resolve = resolve


def resolved(f: Any) -> Any:
    """What hooked code would call in place of `f`."""
    return _resolve(f)


def for_each_class(test: Callable[[type], bool]) -> Callable[[type], bool]:
    """`test`, with its answers remembered."""
    return functools.lru_cache(maxsize=1024)(test)


def is_overridden_type(kind: type) -> bool:
    """Whether it belongs to a library whose arrays fad's overrides know."""
    return str(kind.__module__).partition(".")[0] in _OVERRIDDEN_PACKAGES


@for_each_class
def is_subclass(kind: type) -> bool:
    """Whether objects of this type are, or stand in for, instances of a subclass that may add a meaning."""
    return kind is SubclassTracer or (issubclass(kind, np.ndarray) and kind not in (np.ndarray, np.memmap, np.recarray))


@for_each_class
def may_wrap_tracers(kind: type) -> bool:
    """Whether this is an array type whose objects may keep tracers among their attributes, as xarray's do."""
    if is_subclass(kind):
        return True
    return not is_overridden_type(kind) and any(type(getattr(kind, name, None)) is FunctionType for name in _PROTOCOLS)


def wrapped_by(x: Any) -> int:
    """What an array for which `may_wrap_tracers` holds: `PLAIN`, `PLACEHOLDERS` or anything `TRACED`."""
    if not is_subclass(type(x)):
        return TRACED if held_by(x) == TRACED else PLAIN  # no memory could be put in place of a placeholder
    parts = [part for part in attributes_of(x).values() if type(part) in (Tracer, SubclassTracer)]
    if type(x) is SubclassTracer:
        return max(held_by([data_of(x), *parts]), PLACEHOLDERS)
    return TRACED if parts and held_by(parts) == TRACED else PLAIN


def attributes_of(x: Any) -> dict[Any, Any]:
    """The `__dict__` of an instance. That of a `SubclassTracer` also holds its slots, under their descriptors."""
    return object.__getattribute__(x, "__dict__") if type(x).__dictoffset__ else {}


def call_member(x: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call the method `name` of the class of `x`, hooked."""
    return _resolve(getattr(class_of(x), name))(x, *args, **kwargs)


def as_array_kind(data: Array) -> Any:
    """`data` as an array, even if it is a scalar."""
    if type(data) is not Tracer:
        return np.asarray(data)
    if data._kind is not ARRAY:
        data = snapshot(data)
        data._kind = ARRAY
    return data


def new_instance(cls: type, data: Array, template: Any) -> Any:
    """An instance of `cls` that shares `data`, finalised from `template`. It is a real one if `data` is plain."""
    data = as_array_kind(data)
    if cls is np.ndarray:
        return data
    if type(data) is Tracer:
        new: Any = SubclassTracer(cls, data)
    else:
        new = np.ndarray.view(data, cls)
        attributes_of(new).clear()  # NumPy has finalised it from `data`
    if getattr(cls, "__array_finalize__", None) not in (None, np.ndarray.__array_finalize__):
        call_member(new, "__array_finalize__", template)
    return new


def _is_slot(member: Any) -> bool:
    return type(member) is MemberDescriptorType and "__slots__" in vars(member.__objclass__)


def slots_of(cls: type) -> list[Any]:
    return [slot for base in cls.__mro__ for slot in vars(base).values() if _is_slot(slot)]


def with_data(x: Any, data: Any) -> Any:
    """An instance with the class and attributes of `x`, and these numbers, which may be traced or plain."""
    cls, attributes = class_of(x), dict(attributes_of(x))
    for slot in slots_of(cls) if type(x) is not SubclassTracer else ():
        if hasattr(x, slot.__name__):
            attributes[slot] = slot.__get__(x)
    if type(data) is Tracer:
        attributes_of(traced := SubclassTracer(cls, data)).update(attributes)
        return traced
    real: Any = np.ndarray.view(data, cls)
    for slot in attributes.keys() & slots_of(cls):
        slot.__set__(real, attributes.pop(slot))
    attributes_of(real).clear()
    attributes_of(real).update(attributes)
    return real
