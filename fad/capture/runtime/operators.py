"""The hooks for operators. They handle special methods of user classes, sparse products and lists of tracers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from fad.array.adapters import adapter_for
from fad.array.operands import holds_tracer, operand
from fad.array.shared_memory import export_memory, is_placeholder, value_in_order
from fad.capture.analysis.observer import observers
from fad.capture.origins import FAD, PYTHON, USER, origin_of_class
from fad.capture.runtime.callees import resolve
from fad.capture.runtime.libraries import by_ufunc
from fad.capture.runtime.placeholders import (
    TRACED,
    as_placeholder,
    classify_args,
    store,
    unwrapped,
)
from fad.capture.runtime.reporting import escaping, opening
from fad.capture.source.rewriting import BINARY, UNARY
from fad.core.overrides import has_override
from fad.core.tracing import Tracer, strip_constant

Operation = Callable[[Any, Any], Any]

NUMBERS = frozenset({float, int, bool, complex, np.ndarray, np.float64, np.float32, np.int64, np.complex128, np.bool_})
CONTAINERS = frozenset({list, tuple, dict, str, range})
ORDINARY = NUMBERS | CONTAINERS | {Tracer}


def special(x: Any, name: str) -> Any:
    """The special method `name` of `x`, bound and hooked; `None` if Python's own dispatch will do."""
    kind = type(x)
    if kind in ORDINARY or origin_of_class(kind) in (PYTHON, FAD):
        return None
    for observer in observers.get():
        observer.member(kind, name)
    method = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
    return MethodType(resolve(method), x) if type(method) is FunctionType else None


def _by_special_methods(name: str, a: Any, b: Any) -> Any:
    """Python's protocol for a binary operator, with hooked methods. `NotImplemented` leaves the rest to Python."""
    if type(a) is not type(b) and issubclass(type(b), type(a)):
        return NotImplemented
    left, right = special(a, f"__{name}__"), type(a) is not type(b) and special(b, f"__r{name}__")
    if left is None and right and type(a) in (Tracer, float, int, complex):
        if has_override(getattr(type(b), f"__r{name}__")):
            return right(a)
        left = getattr(a, f"__{name}__", None)
        if hasattr(type(b), "__array__"):
            escaping(b)
    if not left:
        return NotImplemented
    result = left(b)
    return right(a) if result is NotImplemented and right else result


def _report(a: Any, b: Any) -> None:
    """Python's own operator is about to run. Between built-in containers and ints, it reads only their items."""
    for x in (a, b) if observers.get() else ():
        (opening if {type(a), type(b)} <= {list, tuple, dict, int} else escaping)(x)


def _binary(operation: Operation, name: str, a: Any, b: Any) -> Any:
    if type(a) is str and name == "mod" and classify_args([b]):
        return resolve(str.__mod__)(a, b)
    if (is_placeholder(a) or is_placeholder(b)) and classify_args((a, b)) != TRACED:
        if all(type(x) is Tracer or type(x) in NUMBERS for x in (a, b)):
            # The result may be written to as well, as in `y = 2 * np.ones(n)`.
            return as_placeholder(operation(*unwrapped((a, b), value_in_order)))
        if USER not in (origin_of_class(type(a)), origin_of_class(type(b))):
            _report(a, b)
            return operation(*unwrapped((a, b), export_memory))
    if name == "matmul" and adapter_for(b) and holds_tracer(b):
        _report(a, b)
        return by_ufunc(np.matmul, (a, b), {})
    if (result := _by_special_methods(name, a, b)) is not NotImplemented:
        return result
    _report(a, b)
    if isinstance(a, np.ndarray | np.generic) and type(b) in (list, tuple) and holds_tracer(b):
        b = b if name == "mul" and isinstance(a, np.generic) else operand(b)  # a NumPy scalar repeats a list
    elif isinstance(b, np.ndarray) and type(a) in (list, tuple) and holds_tracer(a):
        a = operand(a)
    return operation(a, b)


def _in_place(operation: Operation, name: str, a: Any, b: Any) -> Any:
    if not hasattr(type(a), f"__i{name}__") or (type(a) is Tracer and not isinstance(a, np.ndarray)):
        return _binary(getattr(operator, f"__{name}__"), name, a, b)
    if (method := special(a, f"__i{name}__")) and (result := method(b)) is not NotImplemented:
        return result
    _report(a, b)
    for observer in observers.get():
        observer.storing(a, b)
    if is_placeholder(a) and classify_args([b]) != TRACED and not adapter_for(b):
        store(a, ..., operation(strip_constant(a).copy(), unwrapped(b, strip_constant)))
        return a
    return operation(a, b)


def _binary_hook(operation: Operation, name: str, general: Callable[..., Any]) -> Operation:
    def hook(a: Any, b: Any) -> Any:
        if (type(a) in NUMBERS or (type(a) is Tracer and a._tag is not None)) and (
            type(b) in NUMBERS or (type(b) is Tracer and b._tag is not None)
        ):
            return operation(a, b)
        return general(operation, name, a, b)

    return hook


def unary_hook(operation: Callable[[Any], Any], name: str) -> Callable[[Any], Any]:
    def hook(x: Any) -> Any:
        if type(x) is Tracer:
            return (
                as_placeholder(operation(value_in_order(x))) if x._tag is None and is_placeholder(x) else operation(x)
            )
        return operation(escaping(x)) if (method := special(x, name)) is None else method()

    return hook


HOOKS: dict[str, Callable[..., Any]] = {}
for _name in BINARY.values():
    HOOKS[_name] = _binary_hook(getattr(operator, f"__{_name}__"), _name, _binary)
    HOOKS[f"i{_name}"] = _binary_hook(getattr(operator, f"__i{_name}__"), _name, _in_place)
for _name in UNARY.values():
    HOOKS[_name] = unary_hook(getattr(operator, _name), f"__{_name}__")
