"""Calls a library function: directly, on the memory of placeholder arrays, or through its override."""

from __future__ import annotations

import collections
import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.array.adapters import adapter_for
from fad.array.dispatch import call_override, call_untraced, name_of
from fad.array.operands import holds_tracer, operand
from fad.array.shared_memory import export_memory, is_placeholder
from fad.capture.runtime.placeholders import (
    PLACEHOLDERS,
    PLAIN,
    as_placeholder,
    classify_args,
    promote_if_unaliased,
    unwrapped,
)
from fad.capture.source.recompiling import with_hooks_if_any
from fad.core.overrides import has_override
from fad.core.tracing import Tracer
from fad.core.tree import WRAPPERS, unwrap

_USUAL = frozenset({Tracer, np.ndarray, np.float64, float, int, str, type(None)})

Route = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
"""`route(f, args, kwargs)` calls `f`, or its override, on traced arguments."""


def library_call(f: Any, route: Route, *, views: bool = False, allocates: bool = False) -> Callable[..., Any]:
    """Wrap `f` for hooked code: it runs directly on plain and placeholder arguments, and by `route` on traced ones.

    With `views`, a call that returns a view of a placeholder also goes by `route`, so that the view follows traced
    writes. With `allocates`, a new array that `f` returns becomes a placeholder.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        found = max(classify_args(args), classify_args(kwargs.values())) if kwargs else classify_args(args)
        if found == PLAIN:
            if allocates and "copy" in kwargs:  # the result may then be an argument
                return promote_if_unaliased([f(*args, **kwargs)])
            return as_placeholder(f(*args, **kwargs)) if allocates else f(*args, **kwargs)
        if found == PLACEHOLDERS:
            result, is_view = _on_memory(f, args, kwargs)
            if not (views and is_view):
                return as_placeholder(result) if allocates and not is_view else result
            del result
        return route(f, args, kwargs)

    return call


def _on_memory(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, bool]:
    """Call `f` on the placeholders' memory. Returns its result, and whether anything still refers to that memory."""
    exports: dict[int, tuple[Tracer, np.ndarray]] = {}

    def array_of(placeholder: Tracer) -> np.ndarray:
        if id(placeholder) not in exports:
            exports[id(placeholder)] = placeholder, export_memory(placeholder)
        return exports[id(placeholder)][1]

    result = f(*unwrapped(args, array_of), **unwrapped(kwargs, array_of))
    result = next((placeholder for placeholder, array in exports.values() if array is result), result)  # as with out=
    references = [weakref.ref(array) for _, array in exports.values()]
    exports.clear()
    return result, any(array() is not None for array in references)


@functools.cache
def array_method(name: str) -> Callable[..., Any]:
    """A method of ndarray, wrapped to take a plain array or a placeholder."""

    def route(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A tracer cannot reinterpret bytes.
        if name == "view" and len(args) + len(kwargs) > 1 and is_placeholder(args[0]):
            return method(export_memory(args[0]), *args[1:], **kwargs)
        if type(args[0]) is Tracer:
            return getattr(args[0], name)(*args[1:], **kwargs)
        if name in ("choose", "clip", "dot", "repeat", "searchsorted", "take"):
            return call_override(getattr(np, name), args, kwargs)
        return method(*args, **kwargs)

    views = name not in ("__array__", "byteswap", "getfield")
    return library_call(getattr(np.ndarray, name), route, views=views, allocates=name == "copy")


def directly(f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return f(*args, **kwargs)


def by_override(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The `Route` that calls an override, or the adapter of the first argument's library."""
    if args and _USUAL.issuperset(map(type, args)):
        return call_override(f, args, kwargs)
    adapter = adapter_for(args[0] if args else kwargs.get("a"))
    if adapter and (result := adapter.apply_function(f, args, kwargs)) is not NotImplemented:
        return result
    return call_override(f, [_for_override(x) for x in args], kwargs)


def _for_override(x: Any) -> Any:
    if WRAPPERS and type(x) in (list, tuple):
        return type(x)(map(unwrap, x))
    return list(x) if type(x) is collections.deque else with_hooks_if_any(unwrap(x))


def by_override_or_refuse(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The `Route` for a function that had no override when it was resolved. It refuses to drop a derivative."""
    if has_override(f):  # its override may have been loaded since `f` was resolved
        return by_override(f, args, kwargs)
    package = ".".join(itertools.takewhile(lambda part: not part.startswith("_"), name_of(f).split(".")[:-1]))
    return call_untraced(f, args, kwargs, f"{package}.{getattr(f, '__qualname__', f)}")


def by_ufunc(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The `Route` for a ufunc. Lists that hold tracers are converted first, as NumPy's dispatch does not see them."""
    if _USUAL.issuperset(map(type, args)):
        return f(*args, **kwargs)
    if type(f) is np.ufunc and not kwargs and (adapter := next(filter(None, map(adapter_for, args)), None)):
        return adapter.apply_ufunc(f, args)
    operands = [operand(x) if type(x) in (list, tuple) and holds_tracer(x) else x for x in map(_for_override, args)]
    return f(*operands, **kwargs)


def by_ufunc_at(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return by_ufunc(functools.partial(f, *args[:2]), args[2:], kwargs)
