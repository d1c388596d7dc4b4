"""The hooks for operators. They handle special methods of user classes, sparse products and lists of tracers."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

import numpy as np
from typing_extensions import override

from fad.array.adapters import adapter_for
from fad.array.foreign import foreign_operator, is_foreign
from fad.array.holders import held_by
from fad.array.operands import holds_tracer, operand
from fad.array.operators import ARITHMETIC, COMPARISON_OPERATORS
from fad.array.shared_memory import export_memory, is_placeholder, value_in_order
from fad.array.subclasses import is_subclass
from fad.capture.analysis.bytecode import MISSING
from fad.capture.analysis.observer import observers
from fad.capture.origins import FAD, PYTHON, USER, is_hookable, origin_of_class
from fad.capture.runtime.callees import resolve
from fad.capture.runtime.libraries import by_ufunc
from fad.capture.runtime.placeholders import (
    TRACED,
    as_placeholder,
    classify_args,
    store,
    unwrapped,
)
from fad.capture.runtime.reporting import comparing, escaping, opening
from fad.capture.source.rewriting import BINARY, UNARY
from fad.core.numerals import shown
from fad.core.overrides import has_override
from fad.core.tracing import Tracer, strip_constant
from fad.core.values import PYTHON_SCALARS, class_of

Operation = Callable[[Any, Any], Any]

NUMBERS = frozenset({float, int, bool, complex, np.ndarray, np.float64, np.float32, np.int64, np.complex128, np.bool_})
CONTAINERS = frozenset({list, tuple, dict, str, range})
ORDINARY = NUMBERS | CONTAINERS | {Tracer}


def lookup(kind: type, name: str) -> Any:
    """A member of a class or its bases, with no descriptor protocol; `MISSING` if there is none."""
    for base in kind.__mro__:
        if name in (members := vars(base)):
            return members[name]
    return MISSING


def special(x: Any, name: str) -> Any:
    """The special method `name` of `x`, bound and hooked; `None` if Python's own dispatch will do."""
    if type(x) in ORDINARY or origin_of_class(kind := class_of(x)) in (PYTHON, FAD):
        return None
    for observer in observers.get():
        observer.member(kind, name)
    method = lookup(kind, name)
    is_inherited = getattr(method, "__objclass__", None) is np.ndarray and is_subclass(kind)
    if type(method) is FunctionType or is_inherited:
        return MethodType(resolve(method), x)
    get = lookup(type(method), "__get__")
    if (get is property.__get__ or type(get) is FunctionType) and is_hookable(kind):  # as for a `partialmethod`
        return MethodType(lambda x, /, *args: resolve(resolve(get)(method, x, kind))(*args), x)
    return None


class _Iterable:
    """A proxy for an object whose `__iter__` is called hooked, and so is the `__next__` of what that returns."""

    def __init__(self, method: Callable[[], Any]) -> None:
        self.method = method

    def __iter__(self) -> Any:
        iterator = self.method()
        return iterator if (step := special(iterator, "__next__")) is None else _Iterator(step)


class _Iterator(_Iterable):
    @override
    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        return self.method()


def _by_position(item: Callable[[int], Any]) -> Iterator[Any]:
    for position in itertools.count():
        try:
            found = item(position)
        except IndexError:
            return
        yield found


def with_hooked_iteration(x: Any) -> Any:
    """`x`, or a proxy that iterates over it with hooks in its Python methods."""
    if type(x) in ORDINARY or not is_hookable(kind := class_of(x)):
        return x
    if method := special(x, "__iter__"):
        return _Iterable(method)
    if lookup(kind, "__iter__") is MISSING and (method := special(x, "__getitem__")):
        return _by_position(method)
    return x


def _beside_foreign(name: str, a: Any, b: Any, in_place: bool = False) -> Any:
    """An operator of a plain array or NumPy scalar `a`, if `b` is a foreign array that holds tracers."""
    if type(a) not in NUMBERS or type(a) in PYTHON_SCALARS or not is_foreign(b) or not holds_tracer(b):
        return NotImplemented
    ufunc, mirror = COMPARISON_OPERATORS.get(name) or (ARITHMETIC[name], f"r{name}")
    if getattr(class_of(b), "__array_ufunc__", True) is None:
        return NotImplemented if in_place or not (right := special(b, f"__{mirror}__")) else right(a)
    return foreign_operator(a, b, ufunc, f"__{mirror}__", in_place=in_place)


def _by_special_methods(name: str, a: Any, b: Any) -> Any:
    """Python's protocol for a binary operator, with hooked methods. `NotImplemented` leaves the rest to Python."""
    first, second, mirror = class_of(a), class_of(b), f"__r{name}__"
    if (result := _beside_foreign(name, a, b)) is not NotImplemented:
        return result
    left, right = special(a, f"__{name}__"), first is not second and special(b, mirror)
    if first is not second and issubclass(second, first):
        if not left or (not right and hasattr(second, mirror)):
            return NotImplemented
        if right and lookup(second, mirror) is not lookup(first, mirror):  # a subclass goes first
            return left(b) if (result := right(a)) is NotImplemented else result
    if left is None and right:
        if first in (Tracer, float, int, complex):
            if has_override(getattr(second, mirror)):
                return right(a)
            left = getattr(a, f"__{name}__", None)
            if hasattr(second, "__array__") and not is_foreign(b):
                escaping(b)
        elif (
            (first in NUMBERS and getattr(second, "__array_ufunc__", True) is None)
            or not hasattr(first, f"__{name}__")
            or first in CONTAINERS - {str}
        ):
            return right(a)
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
        if USER not in (origin_of_class(type(a)), origin_of_class(type(b))) and held_by((a, b)) != TRACED:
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
    if not hasattr(class_of(a), f"__i{name}__") or (type(a) is Tracer and not isinstance(a, np.ndarray)):
        return _binary(getattr(operator, f"__{name}__"), name, a, b)
    if (method := special(a, f"__i{name}__")) and (result := method(b)) is not NotImplemented:
        return result
    if (result := _beside_foreign(name, a, b, in_place=True)) is not NotImplemented:
        return result
    _report(a, b)
    for observer in observers.get():
        observer.storing(a, b)
    if is_placeholder(a) and classify_args([b]) != TRACED and not adapter_for(b) and not is_foreign(b):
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


def _comparison_hook(name: str, mirror: str) -> Operation:
    operation = getattr(operator, name)

    def hook(a: Any, b: Any) -> Any:
        if type(a) in ORDINARY and type(b) in ORDINARY:
            return operation(comparing(a), comparing(b)) if observers.get() or shown.get() else operation(a, b)
        if (result := _beside_foreign(name, a, b)) is not NotImplemented:
            return result
        methods = [(special(a, f"__{name}__"), b), (special(b, f"__{mirror}__"), a)]
        if class_of(a) is not class_of(b) and issubclass(class_of(b), class_of(a)):
            methods.reverse()
        elif type(a) in (float, int, complex):  # their own methods decline any other type
            methods.pop(0)
        elif type(a) is Tracer and methods[1][0]:
            methods[0] = getattr(a, f"__{name}__"), comparing(b) if hasattr(class_of(b), "__array__") else b
        for method, other in itertools.takewhile(operator.itemgetter(0), methods):
            if (result := method(other)) is not NotImplemented:
                return result
        return operation(comparing(a), comparing(b))

    return hook


class Link:
    """An operand in a chain of comparisons, such as `a < b <= c`."""

    __slots__ = ("x",)

    def __init__(self, x: Any) -> None:
        self.x = x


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
for _name, _mirror in {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}.items():
    HOOKS[_name] = _comparison_hook(_name, _mirror)
    setattr(Link, f"__{_name}__", lambda a, b, hook=HOOKS[_name]: hook(a.x, b.x))
HOOKS["Link"] = Link
