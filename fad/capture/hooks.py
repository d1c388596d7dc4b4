"""The functions that hooked code calls. Each does what Python would, and first rules out the usual types quickly."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from fad.capture.authors import INSTALLED, USER, author_of_class
from fad.capture.buffers import TRACED, as_buffer, claim_result, claim_variable, survey, target, unwrapped
from fad.capture.callees import array_method, resolve
from fad.capture.text import percent
from fad.core.tracing import CONSTANT, Tracer, released
from fad.core.twins import has_twin
from fad.numpy.loans import is_buffer, lend
from fad.numpy.operands import holds_tracer, operand

__all__ = ["claim_result", "claim_variable", "getitem", "owner", "resolve", "target"]

_NUMBERS = frozenset({float, int, bool, complex, np.ndarray, np.float64, np.float32, np.int64, np.complex128, np.bool_})
_CONTAINERS = frozenset({list, tuple, dict, str, range})
_ORDINARY = _NUMBERS | _CONTAINERS | {ModuleType}


def _special(x: Any, name: str) -> Any:
    """A special method of `x`, if it is one that hooks can do something for: the user's, or one with a twin."""
    kind = type(x)
    if kind in _ORDINARY or kind is Tracer:
        return None
    method = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
    if type(method) is FunctionType and (author_of_class(kind) in (USER, INSTALLED) or has_twin(method)):
        return MethodType(resolve(method), x)
    return None


def _overloaded(operation: Callable[[Any, Any], Any], name: str, a: Any, b: Any) -> Any:
    """`operation(a, b)`, where the operands are not just numbers, arrays and tracers with something to trace."""
    if type(a) is str and name == "mod" and survey([b]):
        return percent(a, b)
    if type(a) is type(b) or not issubclass(type(b), type(a)):  # a subclass on the right goes first; Python sees to it
        left, right = _special(a, f"__{name}__"), _special(b, f"__r{name}__")
        if left and (result := left(b)) is not NotImplemented:
            return result
        if right and type(a) is not type(b) and (left or type(a) is Tracer or type(a) in (float, int, complex)):
            result = NotImplemented if left or has_twin(getattr(type(b), f"__r{name}__")) else _try(a, name, b)
            if result is not NotImplemented or (result := right(a)) is not NotImplemented:
                return result
    if is_buffer(a) or is_buffer(b):
        if survey((a, b)) != TRACED:
            # What is computed from a buffer, such as 2 * np.ones(n), is as likely to be written to.
            numbers = all(type(x) is Tracer or type(x) in _NUMBERS for x in (a, b))
            return claim_result(operation(*unwrapped((a, b), released if numbers else lend)))
    elif isinstance(a, np.ndarray | np.generic) and type(b) in (list, tuple) and holds_tracer(b):
        b = operand(b)
    elif isinstance(b, np.ndarray) and type(a) in (list, tuple) and holds_tracer(a):
        a = operand(a)
    return operation(a, b)


def _try(a: Any, name: str, b: Any) -> Any:
    method = getattr(a, f"__{name}__", None)
    return NotImplemented if method is None else method(b)


def _in_place(operation: Callable[[Any, Any], Any], name: str, a: Any, b: Any) -> Any:
    if not hasattr(type(a), f"__i{name}__"):
        return _overloaded(getattr(operator, name), name, a, b)
    if (method := _special(a, f"__i{name}__")) and (result := method(b)) is not NotImplemented:
        return result
    if is_buffer(a) and survey([b]) != TRACED:
        target(a)[...] = operation(released(a).copy(), unwrapped(b, released))
        return a
    return operation(a, b)


def _operator(operation: Callable[[Any, Any], Any], name: str, general: Callable[..., Any]) -> Callable[..., Any]:
    def hook(a: Any, b: Any) -> Any:
        if (type(a) in _NUMBERS or (type(a) is Tracer and a.tag is not None)) and (
            type(b) in _NUMBERS or (type(b) is Tracer and b.tag is not None)
        ):
            return operation(a, b)
        return general(operation, name, a, b)

    return hook


for _name in ("add", "sub", "mul", "truediv", "pow", "mod", "matmul"):
    globals()[_name] = _operator(getattr(operator, _name), _name, _overloaded)
    globals()["i" + _name] = _operator(getattr(operator, "i" + _name), _name, _in_place)


def neg(x: Any) -> Any:
    if type(x) is Tracer:
        return as_buffer(-released(x)) if x.tag is None and is_buffer(x) else -x
    return -x if (method := _special(x, "__neg__")) is None else method()


def getitem(x: Any, key: Any) -> Any:
    kind = type(x)
    if kind is Tracer or kind in _CONTAINERS or (kind is np.ndarray and type(key) is int):
        return x[key]
    if kind is not np.ndarray:
        return x[key] if (method := _special(x, "__getitem__")) is None else method(key)
    found = survey([key])
    if found != TRACED:
        return x[unwrapped(key, released) if found else key]
    parts = key if type(key) is tuple else (key,)
    if x.dtype.kind not in "biufc" or not x.shape or not holds_tracer(parts):  # the bounds of a slice are guarded
        return x[key]
    table: Any = CONSTANT.lift(x)
    table.read_only = True  # a write through a view of it would not reach `x`
    return table[key]


class _Owner:
    """Stands for an object while one of its attributes is read."""

    __slots__ = ("read",)

    def __init__(self, read: Callable[[str], Any]) -> None:
        self.read = read

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, "read")(name)


def _buffer_attribute(x: Tracer, name: str) -> Any:
    if type(vars(np.ndarray).get(name)) is type(np.ndarray.sum) and not name.startswith(("_", "resize", "setflags")):
        return MethodType(array_method(name), x)
    return getattr(x, name)


def _property(x: Any, name: str) -> Any:
    member = _properties(type(x)).get(name)
    if member is None or getattr(type(x), name, None) is not member:
        return getattr(x, name)
    if type(member) is property:
        return resolve(member.fget)(x)
    if name not in vars(x):
        vars(x)[name] = resolve(member.func)(x)
    return vars(x)[name]


@functools.lru_cache(maxsize=1024)
def _properties(kind: type) -> dict[str, Any]:
    if author_of_class(kind) not in (USER, INSTALLED) or type(kind.__getattribute__) is FunctionType:
        return {}
    members = {name: member for base in kind.__mro__[::-1] for name, member in vars(base).items()}
    return {
        n: m for n, m in members.items() if (type(m) is property and m.fget) or type(m) is functools.cached_property
    }


def owner(x: Any) -> Any:
    """What an attribute is read from: `x`, unless it is a buffer or has properties that need hooks."""
    kind = type(x)
    if kind is Tracer:
        return _Owner(functools.partial(_buffer_attribute, x)) if x.tag is None and is_buffer(x) else x
    return x if kind in _ORDINARY or not _properties(kind) else _Owner(functools.partial(_property, x))
