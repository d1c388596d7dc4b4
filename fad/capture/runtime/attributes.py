"""The hook on `x` in `x.name`. It runs properties, descriptors and `__getattr__` hooked, and reports the read."""

from __future__ import annotations

import functools
from types import (
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from fad.array import inherited
from fad.array.adapters import adapter_for
from fad.array.shared_memory import is_placeholder
from fad.array.subclasses import attributes_of, for_each_class
from fad.capture.analysis.bytecode import MISSING
from fad.capture.analysis.observer import INERT, observers
from fad.capture.origins import INSTALLED, is_hookable, origin_of_class
from fad.capture.runtime.callees import SLOTS, resolve
from fad.capture.runtime.libraries import array_method
from fad.capture.runtime.operators import CONTAINERS, NUMBERS, lookup, special
from fad.capture.runtime.placeholders import promote_if_unaliased
from fad.capture.runtime.reporting import escaping
from fad.capture.source.sourceless import Attributes
from fad.core.tracing import Tracer
from fad.core.tree import WRAPPERS
from fad.core.values import SubclassTracer, class_of

_COMPILED_METHODS = (MethodDescriptorType, WrapperDescriptorType)
_NO_STATE = INERT | NUMBERS | CONTAINERS


def _placeholder_attribute(x: Tracer, name: str) -> Any:
    if type(vars(np.ndarray).get(name)) is MethodDescriptorType and not name.startswith(("_", "resize", "setflags")):
        return MethodType(array_method(name), x)
    return getattr(x, name)


def _is_python(method: Any) -> bool:
    return type(method) is FunctionType


def _runs_python(member: Any) -> bool:
    """Whether reading or setting this member of a class runs Python code."""
    kind = type(member)
    return issubclass(kind, property) or any(_is_python(lookup(kind, name)) for name in ("__get__", "__set__"))


@for_each_class
def _runs_code(kind: type) -> bool:
    """Whether reading or setting an attribute of such an object may run Python code that can be hooked."""
    return is_hookable(kind) and (
        any(_is_python(lookup(kind, name)) for name in ("__getattribute__", "__getattr__", "__setattr__"))
        or any(_runs_python(member) for base in kind.__mro__ for member in vars(base).values())
    )


def _property_get(member: property, x: Any, kind: Any = None, /) -> Any:
    return property.__get__(member, x, kind) if x is None or member.fget is None else resolve(member.fget)(x)


def _property_set(member: property, x: Any, value: Any, /) -> None:
    property.__set__(member, x, value) if member.fset is None else resolve(member.fset)(x, value)


def bound(member: Any, x: Any, kind: type) -> Any:
    """What the descriptor protocol makes of a member of the class `kind` for its instance `x`."""
    get = lookup(type(member), "__get__")
    if type(x) is SubclassTracer and type(member) in _COMPILED_METHODS and member.__objclass__ is np.ndarray:
        return MethodType(array_method(member.__name__), x)
    if type(member) is functools.cached_property:
        return vars(x).setdefault(member.attrname, resolve(member.func)(x))
    if _is_python(get):
        return resolve(get)(member, x, kind)
    return member if get is MISSING else SLOTS.get(get, get)(member, x, kind)


def _compiled_get(member: Any, x: Any, kind: Any = None, /) -> Any:
    """The `__get__` of a compiled attribute or a slot, which would not accept a tracer."""
    if type(x) is Tracer and member.__objclass__ is np.ndarray:
        return getattr(x, member.__name__)
    if type(x) is not SubclassTracer:
        return member.__get__(x, kind or type(x))
    if member.__objclass__ is np.ndarray:
        return inherited.attribute(x, member.__name__)
    if member.__name__ in ("__class__", "__dict__"):
        return class_of(x) if member.__name__ == "__class__" else attributes_of(x)
    if member not in attributes_of(x):
        raise AttributeError(f"{class_of(x).__name__!r} object has no attribute {member.__name__!r}")
    return attributes_of(x)[member]


def _compiled_set(member: Any, x: Any, value: Any, /) -> None:
    if type(x) not in (Tracer, SubclassTracer):
        member.__set__(x, value)
    elif member.__objclass__ is np.ndarray:
        inherited.set_attribute(x, member.__name__, value)
    elif member.__name__ == "__class__":
        object.__setattr__(x, "_traced_class", value)
    elif member.__name__ == "__dict__":
        object.__setattr__(x, "__dict__", value)
    else:
        attributes_of(x)[member] = value


def _of_instance(x: SubclassTracer, name: str) -> Any:
    member, own = lookup(class_of(x), name), attributes_of(x)
    if name in own and MISSING in (lookup(type(member), "__get__"), lookup(type(member), "__set__")):
        return own[name]
    if member is MISSING:
        raise AttributeError(f"{class_of(x).__name__!r} object has no attribute {name!r}")
    return bound(member, x, class_of(x))


def _generic_get(x: Any, name: str, get: Any = object.__getattribute__, /) -> Any:
    """`object.__getattribute__`, with hooks in the descriptor that it runs."""
    kind: Any = type(x)
    if kind is SubclassTracer:
        return _of_instance(x, name)
    member = lookup(kind, name)
    if type(member) is FunctionType or not _runs_python(member) or lookup(type(member), "__get__") is MISSING:
        return get(x, name)
    if lookup(type(member), "__set__") is MISSING and kind.__dictoffset__ and name in get(x, "__dict__"):
        return get(x, name)
    return bound(member, x, kind)


def _get(x: Any, name: str) -> Any:
    """Python's lookup of `x.name`, with hooks in the code that it runs."""
    kind: Any = class_of(x)
    get = lookup(kind, "__getattribute__")
    try:
        if issubclass(kind, type) and lookup(x, name) is not MISSING:
            return getattr(x, name)
        return resolve(get)(x, name) if _is_python(get) else _generic_get(x, name, get)
    except AttributeError:
        if lookup(kind, "__getattr__") is MISSING:
            raise
    return (special(x, "__getattr__") or MethodType(kind.__getattr__, escaping(x)))(name)


def _inherited(parent: Any, name: str) -> Any:
    """`super().name`, with hooks in the descriptor that it runs."""
    x, bases = parent.__self__, parent.__self_class__.__mro__
    later = bases[bases.index(parent.__thisclass__) + 1 :]
    member = next((vars(base)[name] for base in later if name in vars(base)), MISSING)
    if x is parent.__self_class__ or member is MISSING or not (_runs_python(member) or type(x) is SubclassTracer):
        return getattr(parent, name)
    return bound(member, x, parent.__self_class__)


def _generic_set(x: Any, name: str, value: Any, set_: Any = object.__setattr__, /) -> None:
    """`object.__setattr__`, with hooks in the descriptor that it runs."""
    member = lookup(class_of(x), name)
    method = lookup(type(member), "__set__")
    for observer in observers.get():
        observer.storing(x, value)
    if _is_python(method):
        resolve(method)(member, x, value)
    elif method in SLOTS:
        SLOTS[method](member, x, value)
    elif type(x) is SubclassTracer:
        attributes_of(x)[name] = value
    else:
        set_(x, name, value)


def write(x: Any, name: str, value: Any) -> None:
    """`x.name = value`, hooked."""
    set_ = lookup(class_of(x), "__setattr__")
    if not _is_python(set_):
        _generic_set(x, name, value, setattr)
    elif is_hookable(class_of(x)):
        special(x, "__setattr__")(name, value)
    else:
        setattr(escaping(x), name, escaping(value))


def _reporting_get(x: Any, name: str, /) -> Any:
    for observer in observers.get():
        observer.attribute(x, name)
    return _generic_get(x, name)


SLOTS.update({property.__get__: _property_get, property.__set__: _property_set})
for _kind in (GetSetDescriptorType, MemberDescriptorType):
    SLOTS.update({_kind.__get__: _compiled_get, _kind.__set__: _compiled_set})
SLOTS.update({object.__getattribute__: _reporting_get, object.__setattr__: _generic_set})


def read(x: Any, name: str) -> Any:
    """`x.name`, hooked and reported."""
    for observer in observers.get():
        observer.attribute(x, name)
    kind = type(x)
    if kind in WRAPPERS and (adapter := adapter_for(x)):
        return adapter.attribute(escaping(x), name)
    if kind is super and x.__self_class__ is not None:
        return _inherited(x, name)
    return _get(x, name) if kind is SubclassTracer or _runs_code(kind) else getattr(x, name)


def owner(x: Any) -> Any:
    """`x` itself, or a proxy through which its attribute is read or set."""
    kind: Any = type(x)
    if kind is Tracer:
        return Attributes(x, _placeholder_attribute) if x._tag is None and is_placeholder(x) else x
    if kind in _NO_STATE:
        return x
    if observers.get() or (
        kind is not ModuleType and (kind in (super, SubclassTracer) or kind in WRAPPERS or _runs_code(kind))
    ):
        return Attributes(x, read, write)
    return x


def _get_for_write(x: Any, name: str) -> Any:
    """`x.name`, whose array is promoted first. A package's object may have been made by code that had no hooks."""
    namespace: Any = object.__getattribute__(x, "__dict__") if type(x).__dictoffset__ else None
    is_array = type(namespace) is dict and issubclass(type(namespace.get(name)), np.ndarray)
    if is_array and not any(observer.is_outer(x) for observer in observers.get()):
        namespace[name] = promote_if_unaliased(namespace, name)
    return read(x, name)


def _has_unhooked_arrays(x: Any) -> bool:
    return type(x) in WRAPPERS or origin_of_class(type(x)) is INSTALLED


def written_owner(x: Any) -> Any:
    """The hook on `x` in `x.name`, where the attribute's array may be about to be written to."""
    return Attributes(x, _get_for_write, write) if _has_unhooked_arrays(x) else owner(x)


def _get_for_update(x: Any, name: str) -> Any:
    return escaping((_get_for_write if _has_unhooked_arrays(x) else read)(x, name))


def _get_for_count(x: Any, name: str) -> Any:
    namespace = vars(x) if type(x).__dictoffset__ and lookup(type(x), name) is MISSING else {}
    if type(count := namespace.get(name)) not in (int, float):
        return _get_for_update(x, name)
    for observer in observers.get():
        observer.counting(namespace if type(x) is ModuleType else x, name, count)
    return count


def updating_attribute(x: Any, is_count: bool) -> Any:
    """The hook on `x` in `x.name += value`. It `is_count` if the value is a literal."""
    if type(x) in _NO_STATE or not observers.get():
        return written_owner(x)
    return Attributes(x, _get_for_count if is_count else _get_for_update, write)
