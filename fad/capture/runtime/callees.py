"""`resolve`, the hook at each call site: hooked code runs `f(x)` as `resolve(f)(x)`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import weakref
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from fad.capture.origins import FAD, INSTALLED, PYTHON, USER, origin_of_class, origin_of_namespace
from fad.capture.runtime.libraries import (
    array_method,
    by_override,
    by_ufunc,
    by_ufunc_at,
    directly,
    library_call,
)
from fad.capture.runtime.memos import LRU_CACHE, through_cache
from fad.capture.runtime.placeholders import (
    TRACED,
    classify_args,
    promote_if_unaliased,
    promote_variable_if_unaliased,
)
from fad.capture.source.recompiling import with_hooks
from fad.core.overrides import (
    FALLBACKS,
    OVERRIDES,
    find_override,
    load_overrides,
)
from fad.core.tracing import Tracer

_KEEP_THEIR_ARGUMENTS = frozenset({"builtins", "_collections", "_functools", "_operator", "_warnings", "sys", "_heapq"})
_CONTEXT_MANAGER = contextlib.contextmanager(iter).__code__  # every function that it decorates shares this
_DISPATCHER: Any = type(np.sum)
_MOST_REMEMBERED = 4096

_remembered: dict[int, tuple[Any, Any]] = {}  # for libraries' callees, by id: (the callee, what to call)


def resolve(f: Any) -> Any:
    """What to call in place of `f`: its hooked version, its override, a wrapper for placeholders, or `f` itself."""
    known = _remembered.get(id(f))
    if known is not None:
        return known[1]
    kind = type(f)
    if kind is FunctionType and origin_of_namespace(f.__globals__) is USER:
        return with_hooks(f)
    if kind is MethodType:
        return _method(f)
    if kind is BuiltinFunctionType and not isinstance(f.__self__, ModuleType | None):
        return _builtin_method(f)
    if kind is functools.partial:
        return functools.partial(resolve(f.func), *f.args, **f.keywords)
    if issubclass(kind, type):
        if origin_of_class(f) is USER:
            return _constructor(f)
    elif not callable(f):
        return f
    elif type(call := kind.__call__) is FunctionType:
        return _method(MethodType(call, f))
    callee = _of_library(f)
    is_global = "<locals>" not in getattr(f, "__qualname__", "<locals>") and kind is not MethodWrapperType
    if is_global or kind is np.ufunc:  # caching a local callable would keep the user's data alive
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[id(f)] = f, callee
    return callee


def _method(f: MethodType) -> Any:
    owner, function = f.__self__, f.__func__
    if type(owner) is Tracer:  # the `owner` hook has already wrapped a placeholder's methods
        return f
    callee = resolve(function)
    return f if callee is function else MethodType(callee, owner)


def _builtin_method(f: Any) -> Any:
    owner, name = f.__self__, f.__name__
    kind = type(owner)
    if kind is np.ndarray:
        return MethodType(array_method(name), owner)
    if kind is np.ufunc:
        return library_call(f, by_ufunc_at if name == "at" else by_ufunc)
    is_standard = kind.__module__ in ("builtins", "collections")
    if not is_standard:
        load_overrides()
    if (method := getattr(kind, name, None)) in OVERRIDES:
        return MethodType(resolve(method), owner)
    return f if is_standard else library_call(f, directly)


def _constructor(cls: Any) -> Any:
    """What `type.__call__` does, with a hooked `__new__` and `__init__`."""
    if type(cls).__call__ is not type.__call__ or FunctionType not in (type(cls.__new__), type(cls.__init__)):
        return cls

    def construct(*args: Any, **kwargs: Any) -> Any:
        if dataclasses.is_dataclass(cls):  # its fields may be written to
            args = tuple([promote_variable_if_unaliased(args[i]) for i in range(len(args))])
            kwargs = {name: promote_variable_if_unaliased(kwargs[name]) for name in kwargs}
        new = object.__new__(cls) if cls.__new__ is object.__new__ else resolve(cls.__new__)(cls, *args, **kwargs)
        kind: Any = type(new)
        if cls in kind.__mro__ and kind.__init__ is not object.__init__:
            (_initialise_dataclass if _generated_signature(kind) else resolve(kind.__init__))(new, *args, **kwargs)
        return new

    return construct


@functools.lru_cache(maxsize=1024)
def _generated_signature(cls: Any) -> inspect.Signature | None:
    """The signature of `__init__`, if the `dataclass` decorator generated it for this class and not for a base."""
    code = getattr(vars(cls).get("__init__"), "__code__", None)
    is_generated = "__dataclass_fields__" in vars(cls) and code and code.co_qualname.startswith("__create_fn__")
    return inspect.signature(cls.__init__) if is_generated else None


def _initialise_dataclass(new: Any, /, *args: Any, **kwargs: Any) -> None:
    """Emulate a dataclass's `__init__`, which has no source, so that its factories and `__post_init__` are hooked."""
    kind: Any = type(new)
    signature: Any = _generated_signature(kind)
    given = signature.bind(new, *args, **kwargs).arguments
    store = object.__setattr__ if new.__dataclass_params__.frozen else setattr
    fields = {field.name: field for field in dataclasses.fields(new)}
    for name, field in fields.items():
        if field.init and name in given:
            store(new, name, given[name])
        elif field.default_factory is not dataclasses.MISSING:
            store(new, name, promote_if_unaliased(resolve(field.default_factory)()))
        elif field.default is not dataclasses.MISSING and (field.init or "__slots__" in vars(kind)):
            store(new, name, field.default)
    if hasattr(kind, "__post_init__"):
        others = [f for f in new.__dataclass_fields__.values() if f.name in signature.parameters.keys() - fields]
        resolve(new.__post_init__)(*[given.get(field.name, field.default) for field in others])


def _unwrapping(f: Any) -> Any:
    """For a user function under `singledispatch` or `contextmanager`, an equivalent that hooks it; otherwise `f`."""
    if hasattr(f, "dispatch"):  # singledispatch
        return lambda x, /, *args, **kwargs: resolve(f.dispatch(x.__class__))(x, *args, **kwargs)
    if f.__code__ is _CONTEXT_MANAGER:
        return lambda *args, **kwargs: contextlib.contextmanager(resolve(f.__wrapped__))(*args, **kwargs)
    return f


def _of_library(f: Any) -> Any:
    """What to call for a callee that is not the user's. The first rule that applies decides.

    1. Its entry in the table of overrides.
    2. Its package's fallback.
    3. Its origin: an installed package is hooked, fad and the standard library run as they are, and compiled code
       gets the memory of any placeholder arrays.
    """
    if type(f).__hash__ is None or type(f) is weakref.ref:  # a reference has its referent's hash, if any
        return library_call(f, directly)
    override = find_override(f)
    if override.at_call_site is not None:
        return override.at_call_site
    if type(f) is np.ufunc:
        return library_call(f, by_ufunc)
    if override.function is not None:
        return library_call(f, by_override, views=override.aliases, allocates=override.allocates)
    namespace = f.__globals__ if type(f) is FunctionType else {"__name__": getattr(f, "__module__", None)}
    module, origin = str(namespace.get("__name__")), origin_of_namespace(namespace)
    if origin is not USER and (fallback := FALLBACKS.get(module.partition(".")[0])) is not None:
        return fallback(f)
    if origin is PYTHON and type(f) is FunctionType:
        return _unwrapping(f)
    if origin is FAD or (origin is PYTHON and (type(f) is not BuiltinFunctionType or module in _KEEP_THEIR_ARGUMENTS)):
        return f
    if type(f) is LRU_CACHE and origin in (USER, INSTALLED):
        return through_cache(f, resolve)
    if origin is INSTALLED and type(f) is _DISPATCHER:
        return installed(f.__wrapped__)
    if origin is INSTALLED and isinstance(f, FunctionType | type):
        return installed(f)
    return library_call(f, directly)


def _attributes(x: Any) -> Any:
    if type(x).__dictoffset__:
        return vars(x)
    return [getattr(x, name, None) for name in getattr(type(x), "__slots__", ())]


def installed(f: Any) -> Callable[..., Any]:
    """Wrap a third-party function. It is hooked only if it is passed a tracer, perhaps as an attribute of `self`."""

    def traced(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return (with_hooks(f) if type(f) is FunctionType else _constructor(f))(*args, **kwargs)

    plain = library_call(f, traced)

    def call(*args: Any, **kwargs: Any) -> Any:
        held = [_attributes(x) for x in args if not isinstance(x, Tracer | type | ModuleType)]
        return traced(f, args, kwargs) if classify_args(held) == TRACED else plain(*args, **kwargs)

    return call
