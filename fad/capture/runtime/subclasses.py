"""Makes a `SubclassTracer` look its attributes and special methods up in the class that it stands in for."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from fad.array.foreign import dispatch_ufunc, foreign_among, foreign_function
from fad.capture.analysis.bytecode import MISSING
from fad.capture.runtime import attributes
from fad.capture.runtime.callees import resolve
from fad.capture.runtime.operators import lookup
from fad.core.values import SubclassTracer, class_of, data_of

_NOT_FORWARDED = frozenset(
    {"__new__", "__class_getitem__", "__doc__", "__array_interface__", "__array_struct__", "__array_priority__"}
    | {"__buffer__", "__release_buffer__", "__setstate__", "__sizeof__", "__array_namespace__"}
)


def _forwarding(name: str) -> Callable[..., Any]:
    def method(self: SubclassTracer, /, *args: Any, **kwargs: Any) -> Any:
        if (member := lookup(class_of(self), name)) is MISSING or member is None:
            raise TypeError(f"a {class_of(self).__name__} has no method {name}")
        return resolve(attributes.bound(member, self, class_of(self)))(*args, **kwargs)

    return method


def _attribute(self: SubclassTracer, name: str) -> Any:
    if name in ("__array_interface__", "__array_struct__"):  # NumPy then asks `__array__`, which can refuse
        raise AttributeError(name)
    if name == "__array__":
        return data_of(self).__array__
    value = attributes.read(self, name)
    return resolve(value) if type(value) is MethodType else value  # the caller has no hooks to do so


def _array_ufunc(self: SubclassTracer, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
    return dispatch_ufunc(ufunc, method, args, kwargs)


def _array_function(self: SubclassTracer, original: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return foreign_function(original, foreign_among((*args, *kwargs.values())) or [self], args, kwargs)


def install_subclass_behaviour() -> None:
    names = {name for name in vars(np.ndarray) if name.startswith("__")} - _NOT_FORWARDED | {"__round__"}
    members: dict[str, Any] = {name: _forwarding(name) for name in names}
    members |= {"__array_ufunc__": _array_ufunc, "__array_function__": _array_function}
    members |= {"__getattribute__": _attribute, "__setattr__": attributes.write}
    for name, member in members.items():
        setattr(SubclassTracer, name, member)
