"""`resolve`: what hooked code calls in place of the callee that it names."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from fad.capture.authors import FAD, INSTALLED, PYTHON, USER, author_of_class, author_of_namespace
from fad.capture.buffers import TRACED, claim_variable, survey
from fad.capture.draws import SEEDING, seeding
from fad.capture.libraries import library_call
from fad.capture.recompiling import with_hooks
from fad.capture.sampling import FAMILIES, draw
from fad.capture.scalars import STAND_INS
from fad.capture.text import LOGGING
from fad.core.tracing import Tracer
from fad.core.twins import TWINS, has_twin
from fad.numpy.constructors import CONSTRUCTORS
from fad.numpy.dispatch import call_twin, call_untraced, name_of
from fad.numpy.loans import is_buffer, lend
from fad.numpy.operands import holds_tracer, operand

_KEEP_THEIR_ARGUMENTS = frozenset({"builtins", "_collections", "_functools", "_operator", "_warnings", "sys", "_heapq"})
_GENERATORS = (np.random.Generator, np.random.RandomState)
_ADAPTED = frozenset({FunctionType, collections.deque})
_MOST_REMEMBERED = 4096

_remembered: dict[int, tuple[Any, Any]] = {}  # for libraries' callees, by id: (the callee, what to call)


def resolve(f: Any) -> Any:
    known = _remembered.get(id(f))
    if known is not None:
        return known[1]
    kind = type(f)
    if kind is FunctionType and author_of_namespace(f.__globals__) is USER:
        return hook(f)
    if kind is MethodType:
        return _method(f)
    if kind is BuiltinFunctionType and not isinstance(f.__self__, ModuleType | None):
        return _builtin_method(f)
    if kind is functools.partial:
        return functools.partial(resolve(f.func), *f.args, **f.keywords)
    if issubclass(kind, type):
        if author_of_class(f) is USER:
            return _constructor(f)
    elif not callable(f):
        return f
    elif type(call := kind.__call__) is FunctionType:
        return _method(MethodType(call, f))
    stand_in = _of_library(f)
    is_global = kind is np.ufunc or (
        "<locals>" not in getattr(f, "__qualname__", "<locals>") and kind is not MethodWrapperType
    )
    if is_global:  # any other may be one of many, and hold the user's data
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[id(f)] = f, stand_in
    return stand_in


def hook(f: FunctionType) -> FunctionType:
    return with_hooks(f, sys.modules["fad.capture.hooks"])


def _method(f: MethodType) -> Any:
    owner, function = f.__self__, f.__func__
    if type(owner) is Tracer:  # a buffer's methods have been seen to by `owner`
        return f
    if getattr(function, "__name__", "") in FAMILIES and isinstance(owner, _GENERATORS):
        return library_call(f, draw)
    stand_in = resolve(function)
    return f if stand_in is function else MethodType(stand_in, owner)


def _builtin_method(f: Any) -> Any:
    owner, name = f.__self__, f.__name__
    kind = type(owner)
    if kind is np.ndarray:
        return MethodType(array_method(name), owner)
    if kind is np.ufunc:
        return library_call(f, _ufunc_at if name == "at" else _ufunc)
    if kind is list and name == "sort":
        return with_key(f)
    if name == "seed":
        return seeding(f)
    if name in FAMILIES and isinstance(owner, _GENERATORS):
        return library_call(f, draw)
    return f if kind.__module__ in ("builtins", "collections") else library_call(f, _directly)


@functools.cache
def array_method(name: str) -> Callable[..., Any]:
    """A method of ndarray, for a plain array or a buffer."""

    def route(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name == "view" and len(args) + len(kwargs) > 1 and is_buffer(args[0]):  # no tracer can share its bytes
            return method(lend(args[0]), *args[1:], **kwargs)
        if type(args[0]) is Tracer:
            return getattr(args[0], name)(*args[1:], **kwargs)
        if name in ("choose", "clip", "dot", "repeat", "searchsorted", "take"):
            return call_twin(getattr(np, name), args, kwargs)
        return method(*args, **kwargs)

    views = name not in ("__array__", "byteswap", "getfield")
    return library_call(getattr(np.ndarray, name), route, views=views, allocates=name == "copy")


def _constructor(cls: Any) -> Any:
    """What `type.__call__` does, with a hooked `__new__` and `__init__`."""
    if type(cls).__call__ is not type.__call__ or FunctionType not in (type(cls.__new__), type(cls.__init__)):
        return cls

    def construct(*args: Any, **kwargs: Any) -> Any:
        new = object.__new__(cls) if cls.__new__ is object.__new__ else _hook_method(cls.__new__)(cls, *args, **kwargs)
        if cls in type(new).__mro__ and type(new).__init__ is not object.__init__:
            _initialise(new, args, kwargs)
        return new

    return construct


def with_hooks_if_any(f: Any) -> Any:
    """`f`, hooked if it is a Python function of the user's or of an installed package."""
    return hook(f) if type(f) is FunctionType and author_of_namespace(f.__globals__) in (USER, INSTALLED) else f


def _hook_method(method: Any) -> Any:
    return (
        hook(method)
        if type(method) is FunctionType and author_of_namespace(method.__globals__) is not PYTHON
        else method
    )


def _initialise(new: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """A dataclass's `__init__` has no source, so its default factories and `__post_init__` are seen to here."""
    fields = vars(new) if dataclasses.is_dataclass(new) and type(new).__dictoffset__ else {}

    def finish(*args: Any) -> None:
        was_called = fields.pop("__post_init__", None)
        for name in fields:
            fields[name] = claim_variable(fields[name])
        if was_called:
            resolve(new.__post_init__)(*args)

    if hasattr(new, "__post_init__"):
        fields["__post_init__"] = finish
    _hook_method(type(new).__init__)(new, *args, **kwargs)
    fields.pop("__post_init__", None)
    finish()


def _of_library(f: Any) -> Any:
    if type(f).__hash__ is None:
        return library_call(f, _directly)
    if (stand_in := STAND_INS.get(f)) is not None:
        return stand_in
    if type(f) is np.ufunc:
        return library_call(f, _ufunc)
    namespace = f.__globals__ if type(f) is FunctionType else {"__name__": getattr(f, "__module__", None)}
    module, author = str(namespace.get("__name__")), author_of_namespace(namespace)
    if (name := getattr(f, "__name__", "")) in SEEDING and module.startswith(("numpy.random", "random")):
        return seeding(f)
    if author is FAD or (author is PYTHON and (type(f) is not BuiltinFunctionType or module in _KEEP_THEIR_ARGUMENTS)):
        return f
    if has_twin(f):
        return library_call(f, _twin, views=TWINS[f].aliases, allocates=f in CONSTRUCTORS)
    if (author is INSTALLED or module.startswith("numpy.polynomial")) and isinstance(f, FunctionType | type):
        return _installed(f)
    return library_call(f, _refusing if module.startswith("scipy.") and name != "issparse" else _directly)


def _installed(f: Any) -> Callable[..., Any]:
    """Other people's code is hooked only if it is passed a tracer, perhaps as an attribute of `self`."""

    def traced(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return (hook(f) if type(f) is FunctionType else _constructor(f))(*args, **kwargs)

    plain = library_call(f, traced)

    def call(*args: Any, **kwargs: Any) -> Any:
        held = survey(
            [vars(x) for x in args if type(x).__dictoffset__ and not isinstance(x, Tracer | type | ModuleType)]
        )
        return traced(f, args, kwargs) if held == TRACED else plain(*args, **kwargs)

    return call


def _directly(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return f(*args, **kwargs)


def _twin(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return call_twin(f, [_for_twin(x) for x in args] if not _ADAPTED.isdisjoint(map(type, args)) else args, kwargs)


def _for_twin(x: Any) -> Any:
    return list(x) if type(x) is collections.deque else with_hooks_if_any(x)


def _refusing(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if has_twin(f):  # its family of twins may have been loaded since
        return _twin(f, args, kwargs)
    package = ".".join(itertools.takewhile(lambda part: not part.startswith("_"), name_of(f).split(".")[:-1]))
    return call_untraced(f, args, kwargs, f"{package}.{getattr(f, '__qualname__', f)}")


def _ufunc(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return f(
        *[operand(x) if type(x) in (list, tuple) and holds_tracer(x) else x for x in map(_for_twin, args)], **kwargs
    )


def _ufunc_at(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _ufunc(functools.partial(f, *args[:2]), args[2:], kwargs)


def with_key(f: Any) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        return f(*args, **(options | {"key": resolve(options["key"])} if "key" in options else options))

    return call


STAND_INS |= LOGGING | {f: library_call(f, _directly) for f in (memoryview, bytes, bytearray)}
