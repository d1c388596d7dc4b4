"""The hooks that rewritten code calls. Each does what Python would, with a fast path for the common types."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from fad.array.adapters import adapter_for
from fad.array.dynamic_slices import is_dynamic_slice
from fad.array.operands import holds_tracer
from fad.array.shared_memory import is_placeholder
from fad.capture.origins import INSTALLED, USER, origin_of_class
from fad.capture.runtime import operators
from fad.capture.runtime.callees import resolve
from fad.capture.runtime.inspection import retyping, singleton, unboxing
from fad.capture.runtime.libraries import array_method
from fad.capture.runtime.memos import cache_test
from fad.capture.runtime.operators import CONTAINERS, NUMBERS, special
from fad.capture.runtime.placeholders import (
    TRACED,
    classify_args,
    is_element,
    promote_if_unaliased,
    promote_variable_if_unaliased,
    store,
    unwrapped,
)
from fad.capture.source.sourceless import Attributes
from fad.core.tracing import CONSTANT, Tracer, strip_constant
from fad.core.tree import WRAPPERS

__all__ = [
    "cache_test",
    "promote_if_unaliased",
    "promote_variable_if_unaliased",
    "resolve",
    "retyping",
    "singleton",
    "unboxing",
]
globals().update(operators.HOOKS, Eq=operator.eq, NotEq=operator.ne)

_NO_PROPERTIES = NUMBERS | CONTAINERS | {ModuleType}


def getitem(x: Any, key: Any) -> Any:
    """The hook for `x[key]`. It also lets a traced key index a plain array."""
    kind = type(x)
    if kind is Tracer:
        return x._inner[key] if x._tag is None and is_element(x, key) else x[key]
    if kind in CONTAINERS or (kind is np.ndarray and type(key) is int):
        return x[key]
    if kind is not np.ndarray:
        return x[key] if (method := special(x, "__getitem__")) is None else method(key)
    found = classify_args([key])
    if found != TRACED:
        return x[unwrapped(key, strip_constant) if found else key]
    dynamic = any(map(is_dynamic_slice, key if type(key) is tuple else [key]))  # any other slice's bounds are guarded
    if x.dtype.kind not in "biufc" or not x.shape or not (dynamic or holds_tracer(key)):
        return x[key]
    table: Any = CONSTANT.lift(x)
    table._read_only = True  # a write through a view of it would not reach `x`
    part = table[key]
    return part if holds_tracer(key) or type(strip_constant(part)) is Tracer else x[key]


class _Target:
    """A proxy for `x` in `x[key] = value`, which assigns through `store`."""

    __slots__ = ("container", "store")

    def __init__(self, container: Any, store: Callable[[Any, Any, Any], None]) -> None:
        self.container, self.store = container, store

    def __getitem__(self, key: Any) -> Any:
        return getitem(self.container, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.store(self.container, key, value)


def target(x: Any) -> Any:
    """The hook on `x` in `x[key] = value`."""
    if type(x) is Tracer:
        return _Target(x, store) if x._tag is None else x
    return x if (method := special(x, "__setitem__")) is None else _Target(x, method.__func__)


def updating(x: Any, key: Any, operation: operators.Operation) -> Callable[[Any], None]:
    """`x[key] += value` in two steps, since Python reads the item before it evaluates the value."""
    old = x[key] if type(x) is np.ndarray and not holds_tracer(key) else getitem(x, key)  # a view that takes writes

    def update(value: Any) -> None:
        target(x)[key] = operation(old, value)

    return update


class _Protocol:
    """A proxy for the object of a `for` or `with` statement, which calls its special methods hooked."""

    def __init__(self, x: Any) -> None:
        self.x = x

    def __iter__(self) -> Any:
        return special(self.x, "__iter__")()

    def __enter__(self) -> Any:
        return special(self.x, "__enter__")()

    def __exit__(self, *error: Any) -> Any:
        return special(self.x, "__exit__")(*error)


def iterable(x: Any) -> Any:
    return _Protocol(x) if special(x, "__iter__") else x


def manager(x: Any) -> Any:
    return (
        _Protocol(x) if origin_of_class(type(x)) is USER and special(x, "__enter__") and special(x, "__exit__") else x
    )


def _placeholder_attribute(x: Tracer, name: str) -> Any:
    if type(vars(np.ndarray).get(name)) is MethodDescriptorType and not name.startswith(("_", "resize", "setflags")):
        return MethodType(array_method(name), x)
    return getattr(x, name)


@functools.lru_cache(maxsize=1024)
def _properties(kind: type) -> dict[str, Any]:
    if origin_of_class(kind) not in (USER, INSTALLED):
        return {}
    members = {name: member for base in kind.__mro__[::-1] for name, member in vars(base).items()}
    if type(members["__getattribute__"]) is FunctionType:
        return {}
    return {
        n: m for n, m in members.items() if type(m) is functools.cached_property or (type(m) is property and m.fget)
    }


def _property_of(x: Any, name: str) -> Any:
    kind: Any = type(x)
    member = _properties(kind).get(name)
    return member if member is not None and getattr(kind, name, None) is member else None  # the class may have changed


def _get_property(x: Any, name: str) -> Any:
    if (member := _property_of(x, name)) is None:
        return getattr(x, name)
    try:
        if type(member) is property:
            return resolve(member.fget)(x)
        if name not in vars(x):  # a cached_property
            vars(x)[name] = resolve(member.func)(x)
        return vars(x)[name]
    except AttributeError:
        if (fallback := special(x, "__getattr__")) is None:
            raise
    return fallback(name)


def _set_property(x: Any, name: str, value: Any) -> None:
    setter = getattr(_property_of(x, name), "fset", None)
    if setter is not None and type(x).__setattr__ is object.__setattr__:
        resolve(setter)(x, value)
    else:
        setattr(x, name, value)


def owner(x: Any) -> Any:
    """The hook on `x` in `x.name`: `x` itself, or a proxy if it is a placeholder or its properties need hooks."""
    kind: Any = type(x)
    if kind is Tracer:
        return Attributes(x, _placeholder_attribute) if x._tag is None and is_placeholder(x) else x
    if kind in WRAPPERS and (adapter := adapter_for(x)):
        return Attributes(x, adapter.attribute)
    return x if kind in _NO_PROPERTIES or not _properties(kind) else Attributes(x, _get_property, _set_property)
