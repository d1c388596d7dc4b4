"""Numba's functions. One that is given a traced value runs from its Python source, and any other call is compiled."""

from __future__ import annotations

import functools
import re
import types
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numba
import numba.typed
import numpy as np
from numba.experimental.jitclass.base import JitClassType
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from fad.array.holders import TRACED, held_by
from fad.array.operands import converted, operand, unsupported
from fad.array.trials import plain_copy
from fad.capture.runtime import reporting
from fad.capture.runtime.callees import CALLABLE_TYPES, entered, hooked_callee, resolve
from fad.capture.runtime.libraries import DTYPES, Route, directly, library_call
from fad.capture.runtime.placeholders import promoting
from fad.capture.source.recompiling import has_all_hooks
from fad.core import tree
from fad.core.context import current_trace
from fad.core.errors import warn
from fad.core.overrides import FALLBACKS, implements
from fad.core.tracing import Tracer, example
from fad.core.values import is_number

_from_source = ContextVar("from_source", default=False)
"""Whether the source of one of Numba's functions is running."""

_compared: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # the serial of the last trace that did


def _run(source: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    tokens = _from_source.set(True), promoting.set(True)
    try:
        return source(*args, **kwargs)
    finally:
        _from_source.reset(tokens[0])
        promoting.reset(tokens[1])


def _compiled_result(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What the code that Numba has compiled makes of the arguments' values, once in a trace; else `None`."""
    serial, leaves = getattr(current_trace.get(), "serial", 0), tree.leaves(args)
    if kwargs or not f.overloads or _compared.get(f) == serial:
        return None
    if not all(is_number(x) and (type(x) is not Tracer or example(x) is not None) for x in leaves):
        return None
    _compared[f] = serial
    values = tree.map(plain_copy, args)
    if list in map(type, values) or tuple(map(f.typeof_pyval, values)) not in f.overloads:
        return None
    return f(*values), values


def _agrees(expected: Any, got: Any) -> bool:
    if not is_number(expected) or not is_number(got) or (got := example(got)) is None:
        return True
    if np.shape(expected) != np.shape(got):
        return False
    expected, got = np.asarray(expected) * 1.0, np.asarray(got) * 1.0
    tolerance = max(np.finfo(x.dtype).eps for x in (expected, got)) ** (1 / 3)
    size = np.max(np.abs(expected), where=np.isfinite(expected), initial=1.0)
    return np.allclose(got, expected, tolerance, tolerance * size, equal_nan=True)


def _function(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The `Route` for a function under `jit` or `njit`."""
    if f.py_func.__globals__.get("__name__", "numba").startswith("numba.") and not has_all_hooks(f.py_func.__code__):
        raise unsupported(f"Numba's {f.py_func.__name__}", "Use arrays, or Python's own lists and dicts")
    if not f._can_compile and len(f.overloads) == 1 and not kwargs:  # it has a signature, to which Numba converts
        args = tuple([_as_type(x, kind) for x, kind in zip(args, *f.overloads, strict=False)])
    compiled = _compiled_result(f, args, kwargs)
    result = _run(entered(f.py_func), *args, **kwargs)
    if compiled is not None and not all(map(_agrees, tree.leaves(compiled), tree.leaves((result, args)))):
        warn(
            f"the source of {f.py_func.__name__}, which fad traces, gives another result than the code that Numba "
            "compiled from it. That code keeps the values that globals had then, and has its own random numbers and "
            "integer overflow. Pass such values as arguments"
        )
    return result


def _as_type(x: Any, kind: Any) -> Any:
    return converted(x, kind.name) if isinstance(kind, numba.types.Number) and is_number(x) else x


def _first_loop(f: Any, args: list[Any]) -> list[Any] | None:
    """The dtypes of the loop that Numba picks among the declared ones, or `None` if it compiles loops on demand."""
    loops = [loop.replace("->", "") for loop in f.types] if f._frozen else []
    return next((list(loop) for loop in loops if all(np.can_cast(x.dtype, t) for x, t in zip(args, loop))), None)


def _elementwise(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The `Route` for a function under `vectorize`."""
    source = f._dispatcher.py_func
    if kwargs or len(args) != source.__code__.co_argcount:
        raise unsupported(f"this call of {source.__name__}", "Pass only its inputs, by position")
    arrays = list(map(operand, args))
    dtypes = _first_loop(f, arrays) or [x.dtype for x in arrays]
    arrays = list(np.broadcast_arrays(*map(converted, arrays, dtypes)))
    items = zip(*[x.ravel() for x in arrays], strict=True)
    results = operand([_run(entered(source), *item) for item in items]).reshape(arrays[0].shape)
    return (converted(results, dtypes[-1]) if len(dtypes) > len(args) else results)[()]


def _generalised(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The `Route` for a function under `guvectorize`, which writes its results to its last arguments."""
    source = f.gufunc_builder.py_func
    inputs, outputs = (
        [re.findall(r"\w+", part) for part in re.findall(r"\(.*?\)", side)]
        for side in f.gufunc_builder.signature.split("->")
    )
    if kwargs or len(args) not in (len(inputs), len(inputs) + len(outputs)):
        raise unsupported(f"this call of {source.__name__}", "Pass its arguments by position")
    arrays, given = list(map(operand, args[: len(inputs)])), args[len(inputs) :]
    dtypes = _first_loop(f, arrays) or [x.dtype for x in (*arrays, *given)]
    sizes = {n: size for x, core in zip(arrays, inputs) for n, size in zip(core, x.shape[x.ndim - len(core) :])}
    batch = np.broadcast_shapes(*[x.shape[: x.ndim - len(core)] for x, core in zip(arrays, inputs)])
    shapes = [batch + tuple(sizes[name] for name in core) for core in inputs + outputs]
    arrays = [np.broadcast_to(converted(x, dtype), shape) for x, dtype, shape in zip(arrays, dtypes, shapes)]
    results = given or [resolve(np.zeros)(s, t) for s, t in zip(shapes[len(inputs) :], dtypes[len(inputs) :])]
    declared = f.gufunc_builder._sigs[0].args if f.gufunc_builder._sigs else [None] * len(inputs)
    for index in np.ndindex(batch):  # a scalar that is declared as an array arrives as a vector of one element
        parts = [
            x[(*index, None)] if not core and isinstance(kind, numba.types.Array) else x[index]
            for x, core, kind in zip(arrays, inputs, declared)
        ]
        _run(entered(source), *parts, *[x[index if core else (*index, None)] for x, core in zip(results, outputs)])
    return results[0][()] if len(results) == 1 else tuple([x[()] for x in results])


def _routed(route: Route, f: Any) -> Callable[..., Any]:
    """What hooked code calls for a function of Numba's. Compiled code reads nothing but its arguments."""
    if route is _function and has_all_hooks(f.py_func.__code__):  # defined in hooked code, which Numba cannot compile
        return functools.partial(_run, entered(f.py_func))
    compiled = reporting.unseen(library_call(f, route), None)

    def call(*args: Any, **kwargs: Any) -> Any:
        if held_by((args, kwargs)) == TRACED or (_from_source.get() and list in map(type, args)):
            return route(f, args, kwargs)
        return compiled(*args, **kwargs)

    return call


for _kind, _route in {numba.core.dispatcher.Dispatcher: _function, DUFunc: _elementwise, GUFunc: _generalised}.items():
    CALLABLE_TYPES[_kind] = functools.partial(_routed, _route)


@functools.cache
def _python_class(cls: Any) -> type:
    """An ordinary class with the methods and properties of a `jitclass`."""
    kind = cls.class_type
    members = {name: method.py_func for name, method in kind.jit_methods.items()}
    members |= {name: staticmethod(method.py_func) for name, method in kind.jit_static_methods.items()}
    for name, parts in kind.jit_props.items():
        members[name] = property(*[parts[part].py_func if part in parts else None for part in ("get", "set")])
    return type(cls.__name__, (), members | {"__module__": members["__init__"].__module__})


@implements(JitClassType.__call__, aliases=True)
def _instance(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _run(hooked_callee(_python_class(cls)), *args, **kwargs)


def _own_function(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The `Route` for Numba's own code: a cast such as `float64(x)`, or the wrapper of a method of a `jitclass`."""
    if isinstance(args[0], numba.types.Number) and len(args) == 2:
        return _as_type(args[1], args[0])
    if hasattr(args[0], "_numba_type_") and type(getattr(f, "__wrapped__", None)) is types.FunctionType:
        return _run(entered(f.__wrapped__), *args, **kwargs)
    return directly(f, args, kwargs)


def _callee(f: Any) -> Callable[..., Any]:
    """Numba's own Python code is a compiler, and runs with no hooks."""
    call = library_call(f, _own_function)
    if f is numba.typed.List:  # Python's own can hold traced values
        return lambda *args: list(*args) if _from_source.get() or held_by(args) == TRACED else call(*args)
    return call


FALLBACKS["numba"] = _callee
DTYPES.extend([numba.types.Number, numba.types.Boolean])
