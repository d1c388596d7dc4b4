"""Calling a function that is not the user's: as it is, on the memory of buffers, or through its twin."""

from __future__ import annotations

import collections
import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.capture.buffers import BUFFERS, PLAIN, as_buffer, claim_result, survey, unwrapped
from fad.capture.recompiling import with_hooks_if_any
from fad.core.tracing import Tracer
from fad.core.tree import WRAPPERS, unwrap
from fad.core.twins import has_twin
from fad.numpy.dispatch import call_twin, call_untraced, name_of
from fad.numpy.loans import is_buffer, lend
from fad.numpy.operands import frames, holds_tracer, is_pandas, operand

_USUAL = frozenset({Tracer, np.ndarray, np.float64, float, int, str, type(None)})
_BOUNDS = {"a_min": "lower", "min": "lower", "a_max": "upper", "max": "upper"}
_LEFT_TO_PANDAS = frozenset(  # NumPy calls the method of this name, which skips NaN and keeps labels
    {np.sum, np.prod, np.mean, np.std, np.var, np.min, np.max, np.amin, np.amax, np.argmin, np.argmax, np.argsort}
    | {np.cumsum, np.cumprod, np.round, np.around, np.any, np.all, np.take, np.repeat, np.squeeze, np.transpose}
)

STAND_INS: dict[Any, Callable[..., Any]] = {}
"""What hooked code calls in place of a built-in or a library's function, whatever its arguments."""

Route = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
"""`route(f, args, kwargs)` calls `f`, or what stands in for it, on traced arguments."""


def library_call(f: Any, route: Route, *, views: bool = False, allocates: bool = False) -> Callable[..., Any]:
    """`f` for hooked code. With `views`, `route` also makes views of buffers; if `f` `allocates`, it gives buffers."""

    def call(*args: Any, **kwargs: Any) -> Any:
        found = max(survey(args), survey(kwargs.values())) if kwargs else survey(args)
        if found == PLAIN:
            return claim_result(f(*args, **kwargs)) if allocates else f(*args, **kwargs)
        if found == BUFFERS:
            result, is_view = _on_memory(f, args, kwargs)
            if not (views and is_view):
                return as_buffer(result) if allocates and not is_view else result
            del result
        return route(f, args, kwargs)

    return call


def _on_memory(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, bool]:
    """The result of `f` on the buffers' memory, and whether it keeps hold of any."""
    loans: dict[int, tuple[Tracer, np.ndarray]] = {}

    def array_of(buffer: Tracer) -> np.ndarray:
        if id(buffer) not in loans:
            loans[id(buffer)] = buffer, lend(buffer)
        return loans[id(buffer)][1]

    result = f(*unwrapped(args, array_of), **unwrapped(kwargs, array_of))
    result = next((buffer for buffer, array in loans.values() if array is result), result)  # as with out=
    lent = [weakref.ref(array) for _, array in loans.values()]
    loans.clear()
    return result, any(array() is not None for array in lent)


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


def directly(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return f(*args, **kwargs)


def by_twin(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if args and _USUAL.issuperset(map(type, args)):
        return call_twin(f, args, kwargs)
    first: Any = args[0] if args else kwargs.get("a")
    if is_pandas(first) and hasattr(first, "iloc"):  # an Index has no labels
        if f in _LEFT_TO_PANDAS:
            return f(*args, **kwargs)
        if f is np.clip and kwargs.keys() <= _BOUNDS.keys():
            return by_pandas(first.clip.__func__, args, {_BOUNDS[name]: x for name, x in kwargs.items()})
    return call_twin(f, [_for_twin(x) for x in args], kwargs)


def _for_twin(x: Any) -> Any:
    if WRAPPERS and type(x) in (list, tuple):
        return type(x)(map(unwrap, x))
    return list(x) if type(x) is collections.deque else with_hooks_if_any(unwrap(x))


def by_twin_or_refuse(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if has_twin(f):  # its family of twins may have been loaded since
        return by_twin(f, args, kwargs)
    package = ".".join(itertools.takewhile(lambda part: not part.startswith("_"), name_of(f).split(".")[:-1]))
    return call_untraced(f, args, kwargs, f"{package}.{getattr(f, '__qualname__', f)}")


def by_ufunc(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _USUAL.issuperset(map(type, args)):
        return f(*args, **kwargs)
    if type(f) is np.ufunc and not kwargs and any(map(is_pandas, args)):
        return frames().apply_labelled(f, args)
    operands = [operand(x) if type(x) in (list, tuple) and holds_tracer(x) else x for x in map(_for_twin, args)]
    return f(*operands, **kwargs)


def by_pandas(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return frames().call_pandas(f, args, kwargs)


def by_ufunc_at(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return by_ufunc(functools.partial(f, *args[:2]), args[2:], kwargs)


def _refuse_matrix(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return call_untraced(f, args, kwargs, "np.matrix", "Use np.array or np.block, and @ for products")


STAND_INS.update({f: library_call(f, _refuse_matrix) for f in (np.matrix, np.asmatrix, np.bmat)})
