"""The hook on `x` in `x.name`. It runs properties, descriptors and `__getattr__` hooked, and reports the read."""

from __future__ import annotations

import functools
from types import FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from fad.array.adapters import adapter_for
from fad.array.shared_memory import is_placeholder
from fad.capture.analysis.bytecode import MISSING
from fad.capture.analysis.observer import INERT, observers
from fad.capture.origins import INSTALLED, USER, origin_of_class
from fad.capture.runtime.callees import resolve
from fad.capture.runtime.libraries import array_method
from fad.capture.runtime.operators import CONTAINERS, NUMBERS, special
from fad.capture.runtime.reporting import escaping
from fad.capture.source.sourceless import Attributes
from fad.core.tracing import Tracer
from fad.core.tree import WRAPPERS

_NO_STATE = INERT | NUMBERS | CONTAINERS


def _placeholder_attribute(x: Tracer, name: str) -> Any:
    if type(vars(np.ndarray).get(name)) is MethodDescriptorType and not name.startswith(("_", "resize", "setflags")):
        return MethodType(array_method(name), x)
    return getattr(x, name)


def _member(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)


def _getter(member: Any) -> Any:
    """The Python function that reading this class member runs, if any."""
    getter = member.fget if type(member) is property else getattr(type(member), "__get__", None)
    return getter if type(getter) is FunctionType or type(member) is property else None


@functools.lru_cache(maxsize=1024)
def _runs_code(kind: type) -> bool:
    """Whether reading an attribute of such an object may run Python code that can be hooked."""
    if origin_of_class(kind) not in (USER, INSTALLED) or type(kind.__getattribute__) is FunctionType:
        return False
    return hasattr(kind, "__getattr__") or any(_getter(m) for base in kind.__mro__ for m in vars(base).values())


def _get(x: Any, name: str) -> Any:
    """Python's lookup of `x.name`, with hooks in the code that it runs."""
    kind: Any = type(x)
    member = _member(kind, name)
    has_own = kind.__dictoffset__ and not hasattr(type(member), "__set__") and name in vars(x)
    try:
        if issubclass(kind, type) and _member(x, name) is not MISSING:
            return getattr(x, name)
        if has_own or (getter := _getter(member)) is None:
            return kind.__getattribute__(x, name)
        if type(member) is property:
            return resolve(getter)(x)
        if type(member) is functools.cached_property:
            return vars(x).setdefault(name, resolve(member.func)(x))
        return resolve(getter)(member, x, kind)
    except AttributeError:
        if not hasattr(kind, "__getattr__"):
            raise
    return (special(x, "__getattr__") or MethodType(kind.__getattr__, escaping(x)))(name)


def _set(x: Any, name: str, value: Any) -> None:
    kind = type(x)
    member = _member(kind, name)
    has_own_setattr = type(kind.__setattr__) is FunctionType
    if type(member) is property and member.fset is not None and not has_own_setattr:
        resolve(member.fset)(x, value)
        return
    if has_own_setattr or type(getattr(type(member), "__set__", None)) is FunctionType:
        escaping([x, value])
    setattr(x, name, value)


def _report_and_get(x: Any, name: str) -> Any:
    for observer in observers.get():
        observer.attribute(x, name)
    kind = type(x)
    if kind in WRAPPERS and (adapter := adapter_for(x)):
        return adapter.attribute(escaping(x), name)
    is_hookable = origin_of_class(kind) in (USER, INSTALLED) and type(kind.__getattribute__) is not FunctionType
    return _get(x, name) if is_hookable else getattr(x, name)


def owner(x: Any) -> Any:
    """`x` itself, or a proxy through which its attribute is read or set."""
    kind: Any = type(x)
    if kind is Tracer:
        return Attributes(x, _placeholder_attribute) if x._tag is None and is_placeholder(x) else x
    if kind in _NO_STATE:
        return x
    if observers.get() or (kind is not ModuleType and (kind in WRAPPERS or _runs_code(kind))):
        return Attributes(x, _report_and_get, _set)
    return x


def _get_for_update(x: Any, name: str) -> Any:
    return escaping(_report_and_get(x, name))


def _get_for_count(x: Any, name: str) -> Any:
    namespace = vars(x) if type(x).__dictoffset__ and _member(type(x), name) is MISSING else {}
    if type(count := namespace.get(name)) not in (int, float):
        return _get_for_update(x, name)
    for observer in observers.get():
        observer.counting(namespace if type(x) is ModuleType else x, name, count)
    return count


def updating_attribute(x: Any, is_count: bool) -> Any:
    """The hook on `x` in `x.name += value`. It `is_count` if the value is a literal."""
    if type(x) in _NO_STATE or not observers.get():
        return owner(x)
    return Attributes(x, _get_for_count if is_count else _get_for_update, _set)
