"""The hooks that rewritten code calls. Each does what Python would, with a fast path for the common types."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.array.dynamic_slices import is_dynamic_slice
from fad.array.operands import holds_tracer
from fad.capture.analysis import outer_state
from fad.capture.analysis.observer import INERT, observers
from fad.capture.origins import is_hookable
from fad.capture.runtime import operators, parsing, scalars
from fad.capture.runtime.attributes import owner, updating_attribute, written_owner
from fad.capture.runtime.callees import resolve
from fad.capture.runtime.inspection import identical, retyping
from fad.capture.runtime.operators import special
from fad.capture.runtime.placeholders import (
    TRACED,
    classify_args,
    is_element,
    promote_if_unaliased,
    store,
    unwrapped,
)
from fad.capture.runtime.reporting import comparing, contains, escaping, opening
from fad.core.numerals import shown
from fad.core.tracing import CONSTANT, Tracer, strip_constant
from fad.core.tree import WRAPPERS

__all__ = [
    "comparing",
    "contains",
    "escaping",
    "identical",
    "opening",
    "owner",
    "promote_if_unaliased",
    "resolve",
    "retyping",
    "scalars",
    "updating_attribute",
    "written_owner",
]
globals().update(operators.HOOKS)


def getitem(x: Any, key: Any) -> Any:
    """The hook for `x[key]`. It also lets a traced key index a plain array."""
    kind = type(x)
    if kind is Tracer or kind is np.ndarray:
        if type(key) not in INERT:
            escaping(key)
        if kind is Tracer:
            return x._inner[key] if x._tag is None and is_element(x, key) else x[key]
        if type(key) is int:
            return x[key]
    elif kind in outer_state.CONTAINERS:
        if type(key) is not int and shown.get():
            parsing.looked_up(x, key)
        for observer in observers.get():
            observer.item(x, key)
        return x[key]
    else:
        return escaping(x)[escaping(key)] if (method := special(x, "__getitem__")) is None else method(key)
    found = classify_args([key])
    if found != TRACED:
        return x[unwrapped(key, strip_constant) if found else key]
    dynamic = any(map(is_dynamic_slice, key if type(key) is tuple else [key]))  # any other slice's bounds are guarded
    if x.dtype.kind not in "biufc" or not x.shape or not (dynamic or holds_tracer(key)):
        return x[key]
    table: Any = CONSTANT.lift(x)
    table._read_only = True  # a write through a view of it would not reach `x`
    part = table[key]
    return part if holds_tracer(key) or type(strip_constant(part)) is Tracer else x[key]


class _Target:
    """A proxy for `x` in `x[key] = value`, which assigns through `store`."""

    __slots__ = ("container", "store")

    def __init__(self, container: Any, store: Callable[[Any, Any, Any], None]) -> None:
        self.container, self.store = container, store

    def __getitem__(self, key: Any) -> Any:
        return getitem(self.container, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.store(self.container, key, value)


def _store_and_report(x: Any, key: Any, value: Any) -> None:
    """A built-in container only keeps the value, but an array, say, reads it."""
    if type(x) in outer_state.CONTAINERS:
        for observer in observers.get():
            observer.storing(x, value)
        x[comparing(key)] = opening(value) if type(key) is slice else value
    elif type(x) is Tracer and x._tag is None:
        store(x, escaping(key), escaping(value))
    else:
        escaping(x)[escaping(key)] = escaping(value)


def target(x: Any) -> Any:
    """The hook on `x` in `x[key] = value`."""
    if type(x) is not Tracer and (method := special(x, "__setitem__")) is not None:
        return _Target(x, method.__func__)
    if observers.get():
        return _Target(x, _store_and_report)
    return _Target(x, store) if type(x) is Tracer and x._tag is None else x


def updating(x: Any, key: Any, operation: operators.Operation, is_count: bool) -> Callable[[Any], None]:
    """`x[key] += value` in two steps, since Python reads the item before it evaluates the value.

    It `is_count` if the value is a literal.
    """
    if type(x) is np.ndarray and not holds_tracer(key):
        old = x[escaping(key)]  # a view that takes writes
    elif is_count and type(x) is dict and type(key) in outer_state.ATOMS and type(x.get(key)) in (int, float):
        old = x[key]
        for observer in observers.get():
            observer.counting(x, key, old)
    elif type(x) in WRAPPERS:  # a sparse matrix gives a new array of its elements, which must take a traced value
        old = promote_if_unaliased([getitem(x, key)])
    else:
        old = getitem(x, key)

    def update(value: Any) -> None:
        target(x)[key] = operation(old, value)

    return update


class _Manager:
    """A proxy for the object of a `with` statement, which calls its special methods hooked."""

    def __init__(self, x: Any) -> None:
        self.x = x

    def __enter__(self) -> Any:
        return special(self.x, "__enter__")()

    def __exit__(self, *error: Any) -> Any:
        return special(self.x, "__exit__")(*error)


def iterable(x: Any, depth: int) -> Any:
    """The hook on `x` in `for target in x`, where the target unpacks each item to this `depth`."""
    x = unpacking(x)
    return map(opening, x, itertools.repeat(depth)) if depth and observers.get() else x


def unpacking(x: Any, depth: int = 1) -> Any:
    """The hook on `x` in `*x` and in `a, b = x`."""
    if (hooked := operators.with_hooked_iteration(x)) is x:
        return opening(x, depth)
    return map(opening, hooked, itertools.repeat(depth - 1)) if depth > 1 and observers.get() else hooked


def manager(x: Any) -> Any:
    """The hook on `x` in `with x`."""
    is_hooked = is_hookable(type(x)) and special(x, "__enter__") and special(x, "__exit__")
    return _Manager(x) if is_hooked else escaping(x)
