"""Built-in functions, and the few others that take or make objects: conversions, reductions and introspection.

A tracer answers `type`, `isinstance` and `hasattr` as the array or scalar that it represents would, or the user's code
would take another branch.
"""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from fad.array.mixed import selected, settled
from fad.array.operands import result_type, weak_type
from fad.capture.analysis.observer import observers
from fad.capture.runtime.attributes import owner
from fad.capture.runtime.hooks import getitem
from fad.capture.runtime.inspection import lacks
from fad.capture.runtime.libraries import directly, library_call
from fad.capture.runtime.operators import HOOKS, ORDINARY, special, unary_hook, with_hooked_iteration
from fad.capture.runtime.placeholders import promote_if_unaliased
from fad.capture.runtime.reporting import escaping
from fad.capture.source.rewriting import BINARY, UNARY
from fad.capture.source.uses import COMPARISONS
from fad.core.overrides import intercepts
from fad.core.tracing import ARRAY, Tracer, known_value
from fad.core.values import SubclassTracer
from fad.overrides.stdlib.higher_order import with_key
from fad.overrides.stdlib.math import override_scalar_function, python_scalar

STAND_INS: dict[type, Callable[[Any], type]] = {}
"""For each class of fad's that takes the place of a library's, a function that gives an instance's apparent class."""

override_scalar_function(float, lambda x: x)
override_scalar_function(complex, lambda real, imag=None: real if imag is None else real + 1j * imag, complex)


def _calling_special(original: Any, name: str) -> Callable[..., Any]:
    """A built-in function that calls a special method of its first argument, with hooks in that method."""

    def call(*args: Any, **options: Any) -> Any:
        if args and type(args[0]) not in ORDINARY and not options and (method := special(args[0], name)):
            return method(*args[1:]) if original is round else original(method())
        return original(*args, **options)

    return call


def _iterating(original: Any) -> Callable[..., Any]:
    """A built-in function that iterates over its arguments, with hooks in their own methods."""

    def call(*args: Any, **options: Any) -> Any:
        if len(args) == 1 and type(args[0]) in ORDINARY:
            return original(*args, **options)
        return original(*map(with_hooked_iteration, args), **options)

    return call


for _original, _method in {int: "__int__", round: "__round__"}.items():
    intercepts(_original)(_calling_special(_original, _method))
for _original in (list, tuple, zip, enumerate):
    intercepts(_original)(_iterating(_original))


@intercepts(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    # Not a list: a generator may yield the same array repeatedly, mutating it in between.
    rest = iter(with_hooked_iteration(iterable))
    first = list(itertools.islice(rest, 1))
    items = itertools.chain(first, rest)
    if not first or type(first[0]) in ORDINARY:
        return sum(map(escaping, items), escaping(start))
    return functools.reduce(HOOKS["add"], items, start)


def _extreme(original: Any, beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """`min` or `max`, using `np.where` if the values are unknown. That needs no guard in `jit`, and works in `vmap`."""

    def call(*args: Any, **options: Any) -> Any:
        if options or not args:
            return original(*args, **options)
        items = list(args[0]) if len(args) == 1 else args
        if all(type(x) is not Tracer or known_value(x) is not None for x in items):
            return original(items)
        if not all(weak_type(x) or isinstance(x, np.generic) for x in items) or result_type(*items).kind == "c":
            return original(items)
        best = items[0]
        for x in items[1:]:
            wins = beats(x, best)
            chosen = np.where(wins, x, best)[()]
            best = selected(python_scalar(chosen) if weak_type(x) and weak_type(best) else chosen, wins, x, best)
        return best

    return call


intercepts(min)(with_key(_extreme(min, np.less)))
intercepts(max)(with_key(_extreme(max, np.greater)))
intercepts(abs)(unary_hook(abs, "__abs__"))
for _name in [*UNARY.values(), *BINARY.values(), *[f"i{name}" for name in BINARY.values()]]:
    intercepts(getattr(operator, f"__{_name}__"))(HOOKS[_name])
for _name in COMPARISONS.values():
    intercepts(getattr(operator, _name))(HOOKS[_name])
intercepts(operator.getitem)(getitem)
intercepts(operator.abs)(unary_hook(abs, "__abs__"))


@intercepts(hasattr)
def _hasattr(x: Any, name: str, /) -> bool:
    return not lacks(x, name) if type(x) is Tracer else hasattr(owner(x), name)


@intercepts(getattr)
def _getattr(x: Any, name: str, /, *default: Any) -> Any:
    if type(x) is Tracer and name == "__array_priority__" and not lacks(x, name):  # a tracer's own outranks any other
        return (np.empty(0) if x._kind is ARRAY else x.dtype.type(0)).__array_priority__
    return default[0] if len(default) == 1 and lacks(x, name) else getattr(owner(x), name, *default)


@intercepts(setattr)
def _setattr(x: Any, name: str, value: Any, /) -> None:
    setattr(owner(x), name, value)


@intercepts(vars)
def _vars(*args: Any) -> Any:
    if not args:
        return sys._getframe(1).f_locals
    namespace = vars(*args)
    for observer in observers.get():
        observer.attribute(args[0], "__dict__")
    return namespace


@intercepts(isinstance)
def _isinstance(x: Any, classes: Any, /) -> bool:
    for observer in observers.get() if type(classes) is not type else ():
        observer.instance_test(x, classes)
    if type(x) in STAND_INS and classes is not type(x) and issubclass(STAND_INS[type(x)](x), classes):
        return True
    if type(x) is not Tracer or classes is Tracer:
        return isinstance(x, classes)
    try:
        is_instance = issubclass(x.__class__, classes)
        return is_instance if is_instance == issubclass(int, classes) else issubclass(settled(x).__class__, classes)
    except TypeError:  # a protocol with data members can be asked only about instances
        return isinstance(x, classes)


@intercepts(type)
def _type(*args: Any, **options: Any) -> type:
    if len(args) == 3:  # a new class takes its module from the frame that calls `type`
        args = (args[0], args[1], {"__module__": sys._getframe(1).f_globals.get("__name__"), **args[2]})
    if len(args) == 1 and type(args[0]) in STAND_INS:
        return STAND_INS[type(args[0])](args[0])
    is_traced = len(args) == 1 and type(args[0]) in (Tracer, SubclassTracer)
    return settled(args[0]).__class__ if is_traced else type(*args, **options)


@intercepts(SimpleNamespace)
def _namespace(*args: Any, **fields: Any) -> SimpleNamespace:
    return SimpleNamespace(*args, **{name: promote_if_unaliased(fields, name) for name in fields})


for _reads_memory in (memoryview, bytes, bytearray):
    intercepts(_reads_memory)(library_call(_reads_memory, directly))
