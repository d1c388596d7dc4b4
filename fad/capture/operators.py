"""Hooked operators. They reach the special methods of the user's classes, sparse products, and lists of tracers."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from fad.capture.authors import FAD, PYTHON, USER, author_of_class
from fad.capture.buffers import TRACED, claim_result, store, survey, unwrapped
from fad.capture.callees import resolve
from fad.capture.libraries import STAND_INS, by_ufunc
from fad.capture.rewriting import BINARY, UNARY
from fad.capture.scalars import to_float
from fad.capture.text import percent
from fad.core.tracing import Tracer, released
from fad.core.twins import has_twin
from fad.numpy.loans import is_buffer, lend, value_in_order
from fad.numpy.operands import holds_tracer, is_pandas, operand

Operation = Callable[[Any, Any], Any]

NUMBERS = frozenset({float, int, bool, complex, np.ndarray, np.float64, np.float32, np.int64, np.complex128, np.bool_})
CONTAINERS = frozenset({list, tuple, dict, str, range})
_ORDINARY = NUMBERS | CONTAINERS | {Tracer}


def special(x: Any, name: str) -> Any:
    """A special method of `x` as hooked code should call it, or `None` if Python's own call will do."""
    kind = type(x)
    if kind in _ORDINARY or author_of_class(kind) in (PYTHON, FAD):
        return None
    method = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
    return MethodType(resolve(method), x) if type(method) is FunctionType else None


def _by_special_methods(name: str, a: Any, b: Any) -> Any:
    """Python's protocol for a binary operator, as far as hooks can help; `NotImplemented` leaves the rest to Python."""
    if type(a) is not type(b) and issubclass(type(b), type(a)):
        return NotImplemented
    left, right = special(a, f"__{name}__"), type(a) is not type(b) and special(b, f"__r{name}__")
    if left is None and right and type(a) in (Tracer, float, int, complex):
        if has_twin(getattr(type(b), f"__r{name}__")):
            return right(a)
        left = getattr(a, f"__{name}__", None)
    if not left:
        return NotImplemented
    result = left(b)
    return right(a) if result is NotImplemented and right else result


def _binary(operation: Operation, name: str, a: Any, b: Any) -> Any:
    if type(a) is str and name == "mod" and survey([b]):
        return percent(a, b)
    if (is_buffer(a) or is_buffer(b)) and survey((a, b)) != TRACED:
        if all(type(x) is Tracer or type(x) in NUMBERS for x in (a, b)):
            return claim_result(operation(*unwrapped((a, b), value_in_order)))  # 2 * np.ones(n) is as good a buffer
        if USER not in (author_of_class(type(a)), author_of_class(type(b))):
            return operation(*unwrapped((a, b), lend))
    if name == "matmul" and is_pandas(b) and holds_tracer(b):
        return by_ufunc(np.matmul, (a, b), {})
    if (result := _by_special_methods(name, a, b)) is not NotImplemented:
        return result
    if isinstance(a, np.ndarray | np.generic) and type(b) in (list, tuple) and holds_tracer(b):
        b = operand(b)
    elif isinstance(b, np.ndarray) and type(a) in (list, tuple) and holds_tracer(a):
        a = operand(a)
    return operation(a, b)


def _in_place(operation: Operation, name: str, a: Any, b: Any) -> Any:
    if not hasattr(type(a), f"__i{name}__") or (type(a) is Tracer and not isinstance(a, np.ndarray)):
        return _binary(getattr(operator, f"__{name}__"), name, a, b)
    if (method := special(a, f"__i{name}__")) and (result := method(b)) is not NotImplemented:
        return result
    if is_buffer(a) and survey([b]) != TRACED and not is_pandas(b):
        store(a, ..., operation(released(a).copy(), unwrapped(b, released)))
        return a
    return operation(a, b)


def _binary_hook(operation: Operation, name: str, general: Callable[..., Any]) -> Operation:
    def hook(a: Any, b: Any) -> Any:
        if (type(a) in NUMBERS or (type(a) is Tracer and a.tag is not None)) and (
            type(b) in NUMBERS or (type(b) is Tracer and b.tag is not None)
        ):
            return operation(a, b)
        return general(operation, name, a, b)

    STAND_INS[operation] = hook
    return hook


def _unary_hook(operation: Callable[[Any], Any], name: str) -> Callable[[Any], Any]:
    def hook(x: Any) -> Any:
        if type(x) is Tracer:
            return claim_result(operation(value_in_order(x))) if x.tag is None and is_buffer(x) else operation(x)
        return operation(x) if (method := special(x, name)) is None else method()

    STAND_INS[operation] = hook
    return hook


HOOKS: dict[str, Callable[..., Any]] = {}
for _name in BINARY.values():
    HOOKS[_name] = _binary_hook(getattr(operator, f"__{_name}__"), _name, _binary)
    HOOKS[f"i{_name}"] = _binary_hook(getattr(operator, f"__i{_name}__"), _name, _in_place)
for _name in UNARY.values():
    HOOKS[_name] = _unary_hook(getattr(operator, _name), f"__{_name}__")
_unary_hook(abs, "__abs__")


def _float(*args: Any) -> Any:
    is_own = len(args) == 1 and type(args[0]) not in _ORDINARY and (method := special(args[0], "__float__"))
    return to_float(method()) if is_own else to_float(*args)


def _sum(iterable: Any, /, start: Any = 0) -> Any:
    rest = iter(iterable)  # not a list: a generator may yield one array again and again, changed
    first = list(itertools.islice(rest, 1))
    items = itertools.chain(first, rest)
    if not first or type(first[0]) in _ORDINARY:
        return sum(items, start)
    return functools.reduce(HOOKS["add"], items, start)


STAND_INS.update({sum: _sum, float: _float})
