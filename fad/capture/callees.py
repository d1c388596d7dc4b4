"""`resolve`: what hooked code calls in place of the callee that it names."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import inspect
import sys
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from fad.capture.authors import FAD, INSTALLED, PYTHON, USER, author_of_class, author_of_namespace
from fad.capture.buffers import TRACED, claim_result, claim_variable, deep_copy, survey
from fad.capture.draws import SEEDING, seeding
from fad.capture.libraries import (
    STAND_INS,
    array_method,
    by_pandas,
    by_twin,
    by_twin_or_refuse,
    by_ufunc,
    by_ufunc_at,
    directly,
    library_call,
)
from fad.capture.memos import LRU_CACHE, through_cache
from fad.capture.recompiling import with_hooks
from fad.capture.sampling import DRAWS
from fad.capture.series import INTEGRALS, integrating
from fad.core.tracing import Tracer
from fad.core.twins import TAKE_FUNCTIONS, TWINS, has_twin
from fad.numpy.constructors import CONSTRUCTORS
from fad.numpy.operands import frames

_KEEP_THEIR_ARGUMENTS = frozenset({"builtins", "_collections", "_functools", "_operator", "_warnings", "sys", "_heapq"})
_GENERATORS = (np.random.Generator, np.random.RandomState)
_CONTEXT_MANAGER = contextlib.contextmanager(iter).__code__  # every function that it decorates shares this
_DISPATCHER: Any = type(np.sum)
_MOST_REMEMBERED = 4096

BORROWING = ContextVar("borrowing", default=False)
"""Whether the source of one of SciPy's functions is running hooked, and so that of its helpers should be too."""

_remembered: dict[int, tuple[Any, Any]] = {}  # for libraries' callees, by id: (the callee, what to call)


def resolve(f: Any) -> Any:
    known = _remembered.get(id(f))
    if known is not None:
        return known[1]
    kind = type(f)
    if kind is FunctionType and author_of_namespace(f.__globals__) is USER:
        return with_hooks(f)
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
    is_global = "<locals>" not in getattr(f, "__qualname__", "<locals>") and kind is not MethodWrapperType
    if is_global or kind is np.ufunc:  # any other may be one of many, and hold the user's data
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[id(f)] = f, stand_in
    return stand_in


def _method(f: MethodType) -> Any:
    owner, function = f.__self__, f.__func__
    if type(owner) is Tracer:  # a buffer's methods have been seen to by `owner`
        return f
    if getattr(function, "__name__", "") in DRAWS and isinstance(owner, _GENERATORS):
        return library_call(f, DRAWS[function.__name__])
    stand_in = resolve(function)
    return f if stand_in is function else MethodType(stand_in, owner)


def _builtin_method(f: Any) -> Any:
    owner, name = f.__self__, f.__name__
    kind = type(owner)
    if kind is np.ndarray:
        return MethodType(array_method(name), owner)
    if kind is np.ufunc:
        return library_call(f, by_ufunc_at if name == "at" else by_ufunc)
    if kind is list and name == "sort":
        return with_key(f)
    if name == "seed":
        return seeding(f)
    if name in DRAWS and isinstance(owner, _GENERATORS):
        return library_call(f, DRAWS[name])
    if name == "solve" and has_twin(method := getattr(kind, name, None)):  # of SciPy's sparse factors
        return MethodType(library_call(method, by_twin), owner)
    return f if kind.__module__ in ("builtins", "collections") else library_call(f, directly)


def _constructor(cls: Any) -> Any:
    """What `type.__call__` does, with a hooked `__new__` and `__init__`."""
    if type(cls).__call__ is not type.__call__ or FunctionType not in (type(cls.__new__), type(cls.__init__)):
        return cls

    def construct(*args: Any, **kwargs: Any) -> Any:
        if dataclasses.is_dataclass(cls):  # its fields may be written to
            args = tuple([claim_variable(args[i]) for i in range(len(args))])
            kwargs = {name: claim_variable(kwargs[name]) for name in kwargs}
        new = object.__new__(cls) if cls.__new__ is object.__new__ else resolve(cls.__new__)(cls, *args, **kwargs)
        kind: Any = type(new)
        if cls in kind.__mro__ and kind.__init__ is not object.__init__:
            (_initialise_dataclass if _generated_signature(kind) else resolve(kind.__init__))(new, *args, **kwargs)
        return new

    return construct


@functools.lru_cache(maxsize=1024)
def _generated_signature(cls: Any) -> inspect.Signature | None:
    """That of `__init__`, if the `dataclass` decorator wrote it for this very class."""
    code = getattr(vars(cls).get("__init__"), "__code__", None)
    is_generated = "__dataclass_fields__" in vars(cls) and code and code.co_qualname.startswith("__create_fn__")
    return inspect.signature(cls.__init__) if is_generated else None


def _initialise_dataclass(new: Any, /, *args: Any, **kwargs: Any) -> None:
    """What the `__init__` of a dataclass does. It has no source, so its factories and `__post_init__` need this."""
    kind: Any = type(new)
    signature: Any = _generated_signature(kind)
    given = signature.bind(new, *args, **kwargs).arguments
    store = object.__setattr__ if new.__dataclass_params__.frozen else setattr
    fields = {field.name: field for field in dataclasses.fields(new)}
    for name, field in fields.items():
        if field.init and name in given:
            store(new, name, given[name])
        elif field.default_factory is not dataclasses.MISSING:
            store(new, name, claim_result(resolve(field.default_factory)()))
        elif field.default is not dataclasses.MISSING and (field.init or "__slots__" in vars(kind)):
            store(new, name, field.default)
    if hasattr(kind, "__post_init__"):
        others = [f for f in new.__dataclass_fields__.values() if f.name in signature.parameters.keys() - fields]
        resolve(new.__post_init__)(*[given.get(field.name, field.default) for field in others])


def _unwrapping(f: Any) -> Any:
    """What stands for a function of the user's that a decorator of the standard library has wrapped, if anything."""
    if hasattr(f, "dispatch"):  # singledispatch
        return lambda x, /, *args, **kwargs: resolve(f.dispatch(x.__class__))(x, *args, **kwargs)
    if f.__code__ is _CONTEXT_MANAGER:
        return lambda *args, **kwargs: contextlib.contextmanager(resolve(f.__wrapped__))(*args, **kwargs)
    return f


def _of_library(f: Any) -> Any:
    if type(f).__hash__ is None or type(f) is weakref.ref:  # a reference has its referent's hash, if any
        return library_call(f, directly)
    if (stand_in := STAND_INS.get(f)) is not None:
        return stand_in
    if type(f) is np.ufunc:
        return library_call(f, by_ufunc)
    namespace = f.__globals__ if type(f) is FunctionType else {"__name__": getattr(f, "__module__", None)}
    module, author = str(namespace.get("__name__")), author_of_namespace(namespace)
    if (name := getattr(f, "__name__", "")) in SEEDING and module.startswith(("numpy.random", "random")):
        return seeding(f)
    if author is PYTHON and module == "statistics" and isinstance(f, FunctionType | type):
        return installed(f)
    if author is PYTHON and type(f) is FunctionType:
        return _unwrapping(f)
    if author is FAD or (author is PYTHON and (type(f) is not BuiltinFunctionType or module in _KEEP_THEIR_ARGUMENTS)):
        return f
    if has_twin(f):
        if f in TAKE_FUNCTIONS:
            return TWINS[f].function
        # Leftovers in an empty buffer would keep a compiler from seeing that it is uniform.
        f = {np.empty: np.zeros, np.empty_like: np.zeros_like}.get(f, f)
        return library_call(f, by_twin, views=TWINS[f].aliases, allocates=f in CONSTRUCTORS)
    if type(f) is LRU_CACHE and author in (USER, INSTALLED):
        return through_cache(f, resolve)
    if module.partition(".")[0] == "pandas":
        return _applying(f) if name in ("apply", "map", "pipe") else library_call(f, by_pandas)
    if module.startswith("numpy.polynomial") and name in INTEGRALS:
        return integrating(installed(f))
    if author is INSTALLED and type(f) is _DISPATCHER:  # as `polyval2d` is
        return installed(f.__wrapped__)
    if author is INSTALLED and isinstance(f, FunctionType | type):
        return installed(f)
    return (
        _of_scipy(f, module, name) if module.startswith("scipy.") and name != "issparse" else library_call(f, directly)
    )


def _of_scipy(f: Any, module: str, name: str) -> Callable[..., Any]:
    """What stands for a callee of SciPy's that has no twin."""
    public = getattr(sys.modules.get(".".join(module.split(".")[:2])), "__dict__", {}).get(name)
    if getattr(public, "__wrapped__", None) is f and has_twin(public) and public not in TAKE_FUNCTIONS:
        return resolve(public)  # with SCIPY_ARRAY_API set, the twin is that of a wrapper, which SciPy itself bypasses
    hooked, plain = installed(f), library_call(f, by_twin_or_refuse)
    if not isinstance(f, FunctionType | type):
        return plain
    return lambda *args, **kwargs: (hooked if BORROWING.get() else plain)(*args, **kwargs)


def _attributes(x: Any) -> Any:
    if type(x).__dictoffset__:
        return vars(x)
    return [getattr(x, name, None) for name in getattr(type(x), "__slots__", ())]


def installed(f: Any) -> Callable[..., Any]:
    """Other people's code is hooked only if it is passed a tracer, perhaps as an attribute of `self`."""

    def traced(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return (with_hooks(f) if type(f) is FunctionType else _constructor(f))(*args, **kwargs)

    plain = library_call(f, traced)

    def call(*args: Any, **kwargs: Any) -> Any:
        held = [_attributes(x) for x in args if not isinstance(x, Tracer | type | ModuleType)]
        return traced(f, args, kwargs) if survey(held) == TRACED else plain(*args, **kwargs)

    return call


def _applying(method: Any) -> Callable[..., Any]:
    """A method of pandas that calls a function, which may close over a tracer, or looks values up in a dict."""

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if method.__name__ == "map" and args and type(table := args[0]) is dict and survey([table]) == TRACED:
            args = (lambda key: table.get(key, np.nan), *args[1:])
        elif args and type(args[0]) in (FunctionType, MethodType, BuiltinFunctionType):
            args = (resolve(args[0]), *args[1:])
        return frames().with_columns(method(self, *args, **kwargs))

    return call


def with_key(f: Any) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        return f(*args, **(options | {"key": resolve(options["key"])} if "key" in options else options))

    return call


def _namespace(*args: Any, **fields: Any) -> SimpleNamespace:
    return SimpleNamespace(*args, **{name: claim_variable(fields[name]) for name in fields})


STAND_INS[SimpleNamespace] = _namespace
STAND_INS.update({copy.deepcopy: deep_copy} | {f: library_call(f, directly) for f in (memoryview, bytes, bytearray)})
