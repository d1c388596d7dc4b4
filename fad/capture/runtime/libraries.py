"""Calls a library function: directly, on the memory of placeholder arrays, or through its override."""

from __future__ import annotations

import collections
import functools
import inspect
import itertools
import re
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from fad.array import inherited
from fad.array.adapters import adapter_for
from fad.array.dispatch import call_override, call_untraced, name_of
from fad.array.foreign import dispatch_ufunc, foreign_among, inherited_function, is_foreign, numbers_of
from fad.array.holders import TRACED, held_by, retraction
from fad.array.operands import holds_tracer, operand, unsupported
from fad.array.shared_memory import export_memory, is_placeholder
from fad.array.subclasses import is_subclass
from fad.capture.runtime.placeholders import (
    PLACEHOLDERS,
    PLAIN,
    as_placeholder,
    classify_args,
    promote_if_unaliased,
    unwrapped,
)
from fad.capture.source.recompiling import with_hooks_if_any
from fad.core import tree
from fad.core.errors import FadError
from fad.core.overrides import has_override
from fad.core.tracing import Tracer
from fad.core.tree import WRAPPERS, unwrap
from fad.core.values import SubclassTracer, is_inexact

_USUAL = frozenset({Tracer, np.ndarray, np.float64, float, int, str, type(None)})

_WRONG_TYPE = re.compile(r"Tracer|No matching signature|can't unbox|incompatible function arguments")

Route = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
"""`route(f, args, kwargs)` calls `f`, or its override, on traced arguments."""

DTYPES: list[type] = []
"""The classes of objects that a compiler takes for dtypes, such as `numba.float64`, and NumPy does not."""

_by_indices: Route = lambda f, args, kwargs: NotImplemented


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
            try:
                return as_placeholder(f(*args, **kwargs)) if allocates else f(*args, **kwargs)
            except TypeError as error:
                if not any(isinstance(x, (*DTYPES,)) for x in (*args, *kwargs.values())):
                    _explain(error, f, (args, kwargs))
                    raise
            return call(*map(_as_dtype, args), **{name: _as_dtype(x) for name, x in kwargs.items()})
        if found == PLACEHOLDERS:
            result, is_view = _on_memory(f, args, kwargs)
            if not (views and is_view):
                return as_placeholder(result) if allocates and not is_view else result
            del result
        return route(f, args, kwargs)

    return call


def _as_dtype(x: Any) -> Any:
    return np.dtype(x.name) if isinstance(x, (*DTYPES,)) else x  # type: ignore[attr-defined]


def set_index_route(route: Route) -> None:
    """Set the `Route` for a compiled routine that returns only indices. For any other it gives `NotImplemented`."""
    global _by_indices
    _by_indices = route


def is_method(f: Any) -> bool:
    return not isinstance(getattr(f, "__self__", None), ModuleType | None)


def _explain(error: Exception, f: Any, arguments: Any) -> None:
    """Raise fad's own error in place of that of compiled code which was given a tracer for an array."""
    if not isinstance(error, FadError) and _WRONG_TYPE.search(str(error)) and held_by(arguments) == TRACED:
        raise unsupported(public_name(f), "It runs compiled code. Give it a derivative with fad.custom_jvp") from error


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
    """A method of ndarray, wrapped to take any array: plain, traced, a placeholder, or an instance of a subclass."""

    def route(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_subclass(type(args[0])):
            return inherited.method(name)(*args, **kwargs)
        if name == "view" and is_placeholder(args[0]) and _reinterprets(*args, **kwargs):
            return method(export_memory(args[0]), *args[1:], **kwargs)
        if name in ("__array__", "__array_wrap__", "__array_ufunc__", "__array_function__", "__float__", "__complex__"):
            return inherited.method(name)(*args, **kwargs)
        if type(args[0]) is Tracer:
            return getattr(args[0], name)(*args[1:], **kwargs)
        if name in ("choose", "repeat", "searchsorted", "take"):  # a method does not dispatch on its arguments
            args = numbers_of(args)
        if name in ("choose", "clip", "dot", "repeat", "searchsorted", "take"):
            return call_override(getattr(np, name), args, kwargs)
        return method(*args, **kwargs)

    views = name not in ("__array__", "byteswap", "getfield")
    call = library_call(getattr(np.ndarray, name), route, views=views, allocates=name == "copy")
    if name in ("byteswap", "getfield", "tobytes", "tofile", "__repr__", "__str__", "__reduce__"):
        return call
    return lambda *args, **kwargs: (
        inherited.method(name)(*args, **kwargs) if args and type(args[0]) is SubclassTracer else call(*args, **kwargs)
    )


def _reinterprets(x: Any, dtype: Any = None, type: Any = None) -> bool:
    """Whether this call of `view` reads the bytes as another dtype, which a tracer cannot."""
    return dtype is not None and not (inspect.isclass(dtype) and issubclass(dtype, np.ndarray)) and dtype != x.dtype


def new_array(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The `Route` for `np.ndarray.__new__`."""
    return inherited.construct(*args, **kwargs)


def directly(f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return f(*args, **kwargs)
    except (TypeError, ValueError) as error:
        _explain(error, f, (args, kwargs))
        raise


def by_compiled(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The `Route` for compiled code. It may take tracers as any objects; or else values, if it returns indices."""
    retract = retraction((args, kwargs))
    try:
        return f(*args, **kwargs)
    except (TypeError, ValueError) as error:
        if (result := _by_indices(f, args, kwargs)) is NotImplemented:
            _explain(error, f, (args, kwargs))
            raise
    retract()
    return result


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


def without_dispatch(public: Any, f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The `Route` for the implementation of NumPy's function `public`."""
    if foreign_among((*args, *kwargs.values())):
        return inherited_function(None, public, (), args, kwargs)
    return by_override(public, args, kwargs)


def by_override_or_refuse(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The `Route` for a function that had no override when it was resolved. It refuses to drop a derivative."""
    if has_override(f):  # its override may have been loaded since `f` was resolved
        return by_override(f, args, kwargs)
    if any(type(x) is Tracer and is_inexact(x) for x in tree.leaves((args, kwargs))):
        result = _by_indices(f, args, kwargs)
        if result is not NotImplemented:
            return result
    return call_untraced(f, args, kwargs, public_name(f))


def public_name(f: Any) -> str:
    """The name of a library's function, without its private modules."""
    package = ".".join(itertools.takewhile(lambda part: not part.startswith("_"), name_of(f).split(".")[:-1]))
    return f"{package}.{getattr(f, '__qualname__', f)}"


def by_ufunc(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The `Route` for a ufunc. Lists that hold tracers are converted first, as NumPy's dispatch does not see them."""
    if _USUAL.issuperset(map(type, args)) and _USUAL.issuperset(map(type, kwargs.values())):
        return f(*args, **kwargs)
    if type(f) is np.ufunc and not kwargs and (adapter := next(filter(None, map(adapter_for, args)), None)):
        return adapter.apply_ufunc(f, args)
    operands = [operand(x) if not is_foreign(x) and holds_tracer(x) else x for x in map(_for_override, args)]
    out = kwargs.get("out")
    if type(f) is not functools.partial and any(map(is_foreign, (*operands, *(out if type(out) is tuple else [out])))):
        ufunc, method = (f, "__call__") if type(f) is np.ufunc else (f.__self__, f.__name__)
        return dispatch_ufunc(ufunc, method, operands, kwargs)
    return f(*operands, **kwargs)


def by_ufunc_at(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if any(map(is_foreign, args)):
        return dispatch_ufunc(f.__self__, "at", args, kwargs)
    return by_ufunc(functools.partial(f, *args[:2]), args[2:], kwargs)
