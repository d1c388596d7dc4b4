"""The functions that hooked code calls. Each does what Python would, and first rules out the usual types quickly."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from fad.capture import operators
from fad.capture.authors import INSTALLED, USER, author_of_class
from fad.capture.buffers import TRACED, claim_result, claim_variable, is_element, store, survey, unwrapped
from fad.capture.callees import resolve
from fad.capture.inspection import lacks, retyping, singleton, unboxing
from fad.capture.libraries import STAND_INS, array_method
from fad.capture.memos import cache_test
from fad.capture.operators import CONTAINERS, NUMBERS, special
from fad.capture.sourceless import Attributes
from fad.core.tracing import CONSTANT, Tracer, released
from fad.core.tree import WRAPPERS
from fad.numpy.loans import is_buffer
from fad.numpy.moving_slices import may_move
from fad.numpy.operands import frames, holds_tracer

__all__ = ["cache_test", "claim_result", "claim_variable", "resolve", "retyping", "singleton", "unboxing"]
globals().update(operators.HOOKS, Eq=operator.eq, NotEq=operator.ne)

_NO_PROPERTIES = NUMBERS | CONTAINERS | {ModuleType}


def getitem(x: Any, key: Any) -> Any:
    kind = type(x)
    if kind is Tracer:
        return x.value[key] if x.tag is None and is_element(x, key) else x[key]
    if kind in CONTAINERS or (kind is np.ndarray and type(key) is int):
        return x[key]
    if kind is not np.ndarray:
        return x[key] if (method := special(x, "__getitem__")) is None else method(key)
    found = survey([key])
    if found != TRACED:
        return x[unwrapped(key, released) if found else key]
    moves = any(map(may_move, key if type(key) is tuple else [key]))  # any other slice's bounds are guarded
    if x.dtype.kind not in "biufc" or not x.shape or not (moves or holds_tracer(key)):
        return x[key]
    table: Any = CONSTANT.lift(x)
    table.read_only = True  # a write through a view of it would not reach `x`
    part = table[key]
    return part if holds_tracer(key) or type(released(part)) is Tracer else x[key]


class _Target:
    """Stands for an object on the left of an assignment to its items."""

    __slots__ = ("container", "store")

    def __init__(self, container: Any, store: Callable[[Any, Any, Any], None]) -> None:
        self.container, self.store = container, store

    def __getitem__(self, key: Any) -> Any:
        return getitem(self.container, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.store(self.container, key, value)


def target(x: Any) -> Any:
    if type(x) is Tracer:
        return _Target(x, store) if x.tag is None else x
    return x if (method := special(x, "__setitem__")) is None else _Target(x, method.__func__)


def updating(x: Any, key: Any, operation: operators.Operation) -> Callable[[Any], None]:
    """`x[key] += value` in two steps, since Python reads the item before it works out the value."""
    old = x[key] if type(x) is np.ndarray and not holds_tracer(key) else getitem(x, key)  # a view that takes writes

    def update(value: Any) -> None:
        target(x)[key] = operation(old, value)

    return update


class _Protocol:
    """Stands for an object in a `for` or `with` statement."""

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
        _Protocol(x) if author_of_class(type(x)) is USER and special(x, "__enter__") and special(x, "__exit__") else x
    )


def _buffer_attribute(x: Tracer, name: str) -> Any:
    if type(vars(np.ndarray).get(name)) is MethodDescriptorType and not name.startswith(("_", "resize", "setflags")):
        return MethodType(array_method(name), x)
    return getattr(x, name)


@functools.lru_cache(maxsize=1024)
def _properties(kind: type) -> dict[str, Any]:
    if author_of_class(kind) not in (USER, INSTALLED):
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
    """What an attribute is read from or set on: `x`, unless it is a buffer or has properties that need hooks."""
    kind: Any = type(x)
    if kind is Tracer:
        return Attributes(x, _buffer_attribute) if x.tag is None and is_buffer(x) else x
    if kind in WRAPPERS:
        return Attributes(x, frames().attribute)
    return x if kind in _NO_PROPERTIES or not _properties(kind) else Attributes(x, _get_property, _set_property)


def _getattr(x: Any, name: str, /, *default: Any) -> Any:
    return default[0] if len(default) == 1 and lacks(x, name) else getattr(owner(x), name, *default)


STAND_INS.update({getattr: _getattr, setattr: lambda x, name, value, /: setattr(owner(x), name, value)})
