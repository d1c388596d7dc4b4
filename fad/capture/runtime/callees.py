"""`resolve`, the hook at each call site: hooked code runs `f(x)` as `resolve(f)(x)`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import sys
import weakref
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from fad.capture.analysis.observer import observers
from fad.capture.origins import FAD, INSTALLED, PYTHON, USER, Origin, origin_of_class, origin_of_namespace
from fad.capture.runtime import parsing, reporting
from fad.capture.runtime.libraries import (
    array_method,
    by_compiled,
    by_override,
    by_ufunc,
    by_ufunc_at,
    directly,
    library_call,
    new_array,
    without_dispatch,
)
from fad.capture.runtime.memos import LRU_CACHE, through_cache
from fad.capture.runtime.packages import PackageCall
from fad.capture.runtime.placeholders import promote_if_unaliased
from fad.capture.source.recompiling import has_all_hooks, with_hooks
from fad.core.overrides import (
    FALLBACKS,
    OVERRIDES,
    find_override,
    load_overrides,
)
from fad.core.tracing import Tracer

_KEEP_THEIR_ARGUMENTS = frozenset({"builtins", "_collections", "_functools", "_operator", "_warnings", "sys", "_heapq"})
_CALL_OTHER_CODE = frozenset({"collections", "colorsys", "functools"})  # or compute; the rest gain nothing from hooks
_CONTEXT_MANAGER = contextlib.contextmanager(iter).__code__  # every function that it decorates shares this
_DISPATCHER: Any = type(np.sum)
_MOST_REMEMBERED = 4096

# For libraries' callees, by id: the callee, what to call, and what to call while reads are observed.
_remembered: dict[int, tuple[Any, Any, Any]] = {}

CALLABLE_TYPES: dict[type, Callable[[Any], Any]] = {}
"""For a library's class of callable objects, such as Numba's functions, what gives the callee for one of them."""

SLOTS: dict[Any, Callable[..., Any]] = {
    vars(type)["__call__"]: lambda cls, /, *args, **kwargs: _instantiating(cls)(*args, **kwargs)
}
"""For each special method of a built-in class that may run Python code, an equivalent that hooks that code."""


def resolve(f: Any) -> Any:
    """What to call in place of `f`: its hooked version, its override, a wrapper for placeholders, or `f` itself."""
    known = _remembered.get(id(f))
    if known is not None:
        if type(callee := known[2] if observers.get() else known[1]) is PackageCall:
            return callee.selected()
        return callee
    kind = type(f)
    if kind is FunctionType and origin_of_namespace(f.__globals__) is USER:
        return entered(f)
    if kind is MethodType:
        return _method(f)
    if issubclass(kind, BuiltinFunctionType) and not isinstance(f.__self__, ModuleType | None):
        callee = _builtin_method(f)
        if f.__name__ in parsing.METHODS:
            callee = parsing.of_method(callee, f.__self__, f.__name__)
        return reporting.of_builtin_method(callee, f) if observers.get() else callee
    if kind is MethodWrapperType:
        unbound = vars(f.__objclass__).get(f.__name__)
        if unbound in SLOTS or f.__objclass__ is np.ndarray:
            return functools.partial(resolve(unbound), f.__self__)
    elif kind is WrapperDescriptorType or kind is MethodDescriptorType:
        if f in SLOTS:
            return SLOTS[f]
        if f.__objclass__ is np.ndarray:
            return reporting.unseen(array_method(f.__name__), None) if observers.get() else array_method(f.__name__)
    if kind is functools.partial:
        return functools.partial(resolve(f.func), *f.args, **f.keywords)
    if issubclass(kind, type):
        if origin_of_class(f) is USER:
            return _constructor(f)
    elif not callable(f):
        return f
    elif (wrap := _wrapper_for(kind)) is not None:
        return wrap(f)
    elif type(call := kind.__call__) is FunctionType:
        for observer in observers.get():
            observer.member(kind, "__call__")
        return _method(MethodType(call, f))
    callee, observed = _of_library(f)
    callee, observed = parsing.if_parser(callee, f), parsing.if_parser(observed, f)
    is_global = "<locals>" not in getattr(f, "__qualname__", "<locals>") and kind is not MethodWrapperType
    if is_global or kind is np.ufunc:  # caching a local callable would keep the user's data alive
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[id(f)] = f, callee, observed
    callee = observed if observers.get() else callee
    return callee.selected() if type(callee) is PackageCall else callee


def _wrapper_for(kind: type) -> Callable[[Any], Any] | None:
    if kind is FunctionType or kind is BuiltinFunctionType:
        return None
    load_overrides()
    return (
        next((CALLABLE_TYPES[base] for base in kind.__mro__ if base in CALLABLE_TYPES), None)
        if CALLABLE_TYPES
        else None
    )


def entered(f: FunctionType) -> Callable[..., Any]:
    """The hooked version of a Python function that is about to be called. Observers are told of it."""
    if f.__code__.co_qualname == "__create_fn__.<locals>.__init__":
        return functools.partial(_initialise_dataclass, f)
    hooked = with_hooks(f)
    if not observers.get():
        return hooked
    if not has_all_hooks(hooked.__code__):
        return reporting.unseen(hooked, f)
    for observer in observers.get():
        observer.enter(f, hooked)
    return hooked


def _method(f: MethodType) -> Any:
    owner, function = f.__self__, f.__func__
    if type(owner) is Tracer and origin_of_namespace(getattr(function, "__globals__", {})) is FAD:
        if function is Tracer.__array_namespace__:  # as for a plain array, so that the two can be mixed
            return np.empty(0).__array_namespace__
        if function is Tracer.__array__:
            return MethodType(array_method("__array__"), owner)
        # The `owner` hook has already wrapped a placeholder's methods.
        return reporting.unseen(f, None) if observers.get() else f
    callee = resolve(function)
    return f if callee is function else MethodType(callee, owner)


def _builtin_method(f: Any) -> Any:
    owner, name = f.__self__, f.__name__
    kind = type(owner)
    if issubclass(kind, np.ndarray) and name in vars(np.ndarray):
        return MethodType(array_method(name), owner)
    if owner is np.ndarray and name == "__new__":
        return library_call(f, new_array, views=True)
    if kind is np.ufunc:
        return library_call(f, by_ufunc_at if name == "at" else by_ufunc)
    is_standard = kind.__module__ in ("builtins", "collections")
    if not is_standard:
        load_overrides()
    if (method := getattr(kind, name, None)) in OVERRIDES:
        return MethodType(resolve(method), owner)
    return f if is_standard else library_call(f, by_compiled)


def _constructor(cls: Any) -> Any:
    """What calling a class does, hooked."""
    call = type(cls).__call__
    if type(call) is not FunctionType or origin_of_namespace(call.__globals__) not in (USER, INSTALLED):
        return _instantiating(cls) if call is type.__call__ else reporting.unseen(cls, cls) if observers.get() else cls
    for observer in observers.get():
        observer.member(type(cls), "__call__")
    return MethodType(resolve(call), cls)


def _instantiating(cls: Any) -> Any:
    """What `type.__call__` does, with a hooked `__new__` and `__init__`."""
    for observer in observers.get():
        for name in ("__new__", "__init__", "__post_init__"):
            observer.member(cls, name)
    if FunctionType not in (type(cls.__new__), type(cls.__init__)):
        callee = cls if type(cls).__call__ is type.__call__ else functools.partial(type.__call__, cls)
        is_bare = all(getattr(cls, name) is getattr(object, name) for name in ("__new__", "__init__"))
        return reporting.unseen(callee, cls) if observers.get() and not is_bare else callee

    def construct(*args: Any, **kwargs: Any) -> Any:
        if dataclasses.is_dataclass(cls):  # its fields may be written to
            box = list(args)
            del args
            args = tuple([promote_if_unaliased(box, i) for i in range(len(box))])
            kwargs = {name: promote_if_unaliased(kwargs, name) for name in kwargs}
        new = object.__new__(cls) if cls.__new__ is object.__new__ else resolve(cls.__new__)(cls, *args, **kwargs)
        kind: Any = type(new)
        for observer in observers.get() if cls.__new__ is object.__new__ else ():
            observer.created(new)
        if cls in kind.__mro__ and kind.__init__ is not object.__init__:
            resolve(kind.__init__)(new, *args, **kwargs)
        return new

    return construct


@functools.lru_cache(maxsize=1024)
def _signature(f: FunctionType) -> inspect.Signature:
    return inspect.signature(f)


def _initialise_dataclass(f: FunctionType, new: Any, /, *args: Any, **kwargs: Any) -> None:
    """Emulate the `__init__` that `dataclass` generates, which has no source, so that what it runs is hooked."""
    classes = [base for base in type(new).__mro__ if "__dataclass_fields__" in vars(base)]
    kind: Any = next((cls for cls in classes if inspect.unwrap(vars(cls).get("__init__", cls)) is f), None)
    if kind is None:
        return reporting.unseen(with_hooks(f), f)(new, *args, **kwargs)
    signature = _signature(f)
    given = signature.bind(new, *args, **kwargs).arguments
    store = resolve(object.__setattr__ if kind.__dataclass_params__.frozen else setattr)
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for name, field in fields.items():
        for observer in observers.get():
            observer.adopt(field.default)
        if field.init and name in given:
            store(new, name, given[name])
        elif field.default_factory is not dataclasses.MISSING:
            store(new, name, promote_if_unaliased([resolve(field.default_factory)()]))
        elif field.default is not dataclasses.MISSING and (field.init or "__slots__" in vars(kind)):
            store(new, name, field.default)
    if hasattr(kind, "__post_init__"):
        others = [f for f in kind.__dataclass_fields__.values() if f.name in signature.parameters.keys() - fields]
        resolve(new.__post_init__)(*[given.get(field.name, field.default) for field in others])
    return None


def _unwrapping(f: Any) -> Any:
    """For a user function under `singledispatch` or `contextmanager`, an equivalent that hooks it; otherwise `None`."""

    def dispatch(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        for observer in observers.get():
            observer.binding("{0}({1})", f.dispatch, x.__class__, f.dispatch(x.__class__), False)
        return resolve(f.dispatch(x.__class__))(x, *args, **kwargs)

    def manage(*args: Any, **kwargs: Any) -> Any:
        return contextlib.contextmanager(resolve(f.__wrapped__))(*args, **kwargs)

    return dispatch if hasattr(f, "dispatch") else manage if f.__code__ is _CONTEXT_MANAGER else None


def _of_library(f: Any) -> tuple[Any, Any]:
    """What to call for a callee that is not the user's, and the same with a report of what it reads.

    The first rule that applies decides:

    1. Its entry in the table of overrides.
    2. Its package's fallback.
    3. Its origin: an installed package is hooked, fad and the standard library run as they are, and compiled code
       gets the memory of any placeholder arrays.
    """
    callee: Any
    if type(f).__hash__ is None or type(f) is weakref.ref:  # a reference has its referent's hash, if any
        return (callee := library_call(f, directly)), reporting.unseen(callee, f)
    override = find_override(f)
    namespace = f.__globals__ if type(f) is FunctionType else {"__name__": getattr(f, "__module__", None)}
    module = str(namespace.get("__name__"))
    origin = origin_of_class(f) if isinstance(f, type) else origin_of_namespace(namespace)
    if override.at_call_site is not None:
        callee = override.at_call_site
    elif type(f) is np.ufunc:
        callee = library_call(f, by_ufunc)
    elif override.function is not None:
        callee = library_call(f, by_override, views=override.aliases, allocates=override.allocates)
    elif origin is not USER and (fallback := FALLBACKS.get(module.partition(".")[0])) is not None:
        callee = fallback(f)
    elif (callee := _hooking(f, origin)) is not None:
        return callee, callee
    elif origin is PYTHON and type(f) is FunctionType and module in _CALL_OTHER_CODE and f not in reporting.REPORTS:
        callee = installed(f, trusted=True)
    elif module.startswith("numpy") and (public := _dispatcher_of(f, module)):
        callee = library_call(f, functools.partial(without_dispatch, public), views=find_override(public).aliases)
    elif module.startswith("numpy") and type(f) in (FunctionType, _DISPATCHER):
        callee = installed(f, trusted=True) if type(f) is FunctionType else library_call(f, by_override)
    elif origin is FAD and not str(f.__module__).startswith(("fad.numpy", "fad.scipy")):
        return f, reporting.reporting(f, reporting.flattens)
    elif origin is FAD or (
        origin is PYTHON and (not isinstance(f, BuiltinFunctionType) or module in _KEEP_THEIR_ARGUMENTS)
    ):
        callee = f
    else:
        callee = _on_arrays(f) if origin is PYTHON else library_call(f, by_compiled)
    hooks_its_callback = override.function is not None and override.function is override.at_call_site
    return callee, reporting.of_library(callee, f) or reporting.unseen(callee, f, exempt=int(hooks_its_callback))


def _dispatcher_of(f: Any, module: str) -> Any:
    """The function of NumPy's whose `_implementation` is `f`, which an `__array_function__` may call; else `None`."""
    home = sys.modules.get(module) if type(f) is FunctionType else np
    public: Any = getattr(home, "__dict__", {}).get(getattr(f, "__name__", None))
    return public if type(public) is _DISPATCHER and public._implementation is f and public in OVERRIDES else None


def _hooking(f: Any, origin: Origin) -> Any:
    """What to call for a library's callee that leads to Python code with hooks; `None` for any other."""
    if type(f) is LRU_CACHE and origin in (USER, INSTALLED):
        return parsing.checked(through_cache(f, resolve))
    if origin is INSTALLED and type(f) is _DISPATCHER:
        return PackageCall(f.__wrapped__, hooked_callee)
    if origin is INSTALLED and isinstance(f, FunctionType | type):
        return PackageCall(f, hooked_callee)
    return _unwrapping(f) if origin is PYTHON and type(f) is FunctionType else None


def _on_arrays(f: Any) -> Callable[..., Any]:
    """A compiled function of the standard library. It may read an array's memory, but never that of a list's items."""
    exporting = library_call(f, directly)

    def call(*args: Any, **kwargs: Any) -> Any:
        return (exporting if Tracer in map(type, (*args, *kwargs.values())) else f)(*args, **kwargs)

    return call


def hooked_callee(f: Any) -> Callable[..., Any]:
    """The hooked version of a Python function or a class."""
    return entered(f) if type(f) is FunctionType else _constructor(f)


def installed(f: Any, *, trusted: bool = False) -> Callable[..., Any]:
    """Wrap a package's function or class, so that it is hooked if it can meet a tracer. See `PackageCall`."""
    return PackageCall(f, hooked_callee, trusted=trusted).call
