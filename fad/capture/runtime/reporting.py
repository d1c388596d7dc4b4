"""Reports to the active `ReadObserver`s what hooked code does with objects, and what its callees may read."""

from __future__ import annotations

import collections
import functools
import itertools
import sys
import warnings
from collections.abc import Callable
from types import GeneratorType, SimpleNamespace
from typing import Any

from fad.capture.analysis.observer import INERT, ReadObserver, observers
from fad.capture.analysis.outer_state import CONTAINERS, MAPPINGS
from fad.capture.runtime import parsing
from fad.core.numerals import shown

Report = Callable[[ReadObserver, tuple[Any, ...], dict[str, Any]], None]
"""Tells an observer what a call with these arguments reads."""


def escaping(x: Any) -> Any:
    """The hook on a value that Python is about to use in a way that is not known to be safe."""
    if type(x) not in INERT:
        for observer in observers.get():
            observer.escape(x)
    return x


def opening(x: Any, depth: int = 1) -> Any:
    """The hook on a value that is unpacked, or whose truth is tested."""
    if type(x) not in INERT:
        for observer in observers.get():
            observer.open(x, depth)
    return x


def comparing(x: Any) -> Any:
    """The hook on an operand of a comparison, and on a key or a member of a set."""
    if shown.get():
        parsing.compared(x)
    if type(x) not in INERT:
        for observer in observers.get():
            observer.compare(x)
    return x


def contains(item: Any, container: Any) -> Any:
    """The hook for `item in container`."""
    if shown.get():
        parsing.compared(item)
        parsing.compared(container)
    for observer in observers.get():
        if type(container) in MAPPINGS:
            observer.item(container, item)
        else:
            observer.escape([item, container])
    return item in container


def reporting(callee: Callable[..., Any], report: Report) -> Callable[..., Any]:
    """`callee`, with a report before each call."""

    def call(*args: Any, **kwargs: Any) -> Any:
        for observer in observers.get():
            report(observer, args, kwargs)
        return callee(*args, **kwargs)

    return call


def unseen(callee: Callable[..., Any], f: Any, exempt: int = 0) -> Callable[..., Any]:
    """`callee`, which runs `f` where no hook sees its reads. All escapes, but for `exempt` leading functions."""

    def call(*args: Any, **kwargs: Any) -> Any:
        given = [x for x in (*args[exempt:], *kwargs.values()) if type(x) not in INERT]
        for observer in observers.get():
            observer.escape(f)
            for x in given:
                observer.escape(x)
            for x in args[:exempt]:
                observer.flatten(x)
        if GeneratorType in map(type, args):
            args = tuple([(escaping(item) for item in x) if type(x) is GeneratorType else x for x in args])
        del given
        return callee(*args, **kwargs)

    return call


def flattens(observer: ReadObserver, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    for x in (*args, *kwargs.values()):
        observer.flatten(x)


def _opens(observer: ReadObserver, args: tuple[Any, ...], kwargs: dict[str, Any], depth: int = 1) -> None:
    for x in args:
        observer.open(x, depth)


def _orders(observer: ReadObserver, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """`sorted`, `min` and `max` compare the items themselves, unless there is a `key`."""
    _opens(observer, args, kwargs) if kwargs.get("key") else observer.escape(args)


def _prints(observer: ReadObserver, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """What is printed has no effect on the result, unless the file is one that the function can read back."""
    observer.escape([print, kwargs.get("file")])


def _evaluating(original: Any) -> Callable[..., Any]:
    """`eval` or `exec`, which may read any of the names in their text."""

    def call(source: Any, globals_: Any = None, locals_: Any = None, /, **options: Any) -> Any:
        globals_, locals_ = options.pop("globals", globals_), options.pop("locals", locals_)
        if globals_ is None:
            globals_, locals_ = sys._getframe(1).f_globals, sys._getframe(1).f_locals if locals_ is None else locals_
        code = compile(source.strip(), "<string>", original.__name__) if isinstance(source, str | bytes) else source
        for observer in observers.get():
            observer.evaluate(code, globals_, locals_)
        return original(source, globals_, locals_, **options)

    return call


_READ_NOTHING = (
    *(super, locals, globals, id, callable, type, isinstance, issubclass, object, slice),
    *(getattr, hasattr, setattr, vars),  # these report for themselves
    *(functools.partial, functools.wraps, property, classmethod, staticmethod, SimpleNamespace),
    *(object.__init__, object.__new__, object.__setattr__, sys._getframe),
)
_OPEN_THEIR_ARGUMENTS = (
    *(len, bool, iter, next, list, tuple, collections.deque, enumerate, zip, reversed, map, filter, sum),
    *(functools.reduce, itertools.chain, itertools.product, itertools.islice, itertools.zip_longest),
    *(itertools.combinations, itertools.permutations, itertools.pairwise, itertools.cycle),
)

REPORTS: dict[Any, Report | None] = {
    **dict.fromkeys(_READ_NOTHING),
    **dict.fromkeys(_OPEN_THEIR_ARGUMENTS, _opens),
    **dict.fromkeys([sorted, min, max], _orders),
    dict: functools.partial(_opens, depth=2),
    print: _prints,
    warnings.warn: lambda observer, *_: observer.escape(warnings.warn),
}
"""The library functions that are known to read less than all of their arguments. `None` means nothing at all."""

_EVALUATORS = {original: _evaluating(original) for original in (eval, exec)}
_GROWING = frozenset({"append", "appendleft", "add", "extend"})
_OPENING = frozenset({"items", "keys", "values", "copy", "pop", "popleft", "popitem", "insert", "setdefault", "update"})


def of_library(callee: Callable[..., Any], f: Any) -> Callable[..., Any] | None:
    """`callee` with its report, if `f` is known to read less than all of its arguments."""
    if f in _EVALUATORS:
        return _EVALUATORS[f]
    if f not in REPORTS:
        return None
    return callee if (report := REPORTS[f]) is None else reporting(callee, report)


def of_builtin_method(callee: Callable[..., Any], method: Any) -> Callable[..., Any]:
    """`callee`, which runs a bound method of a compiled class, with its report."""
    owner, name = method.__self__, method.__name__
    if type(owner) not in CONTAINERS or not (name in _GROWING or name in _OPENING or name == "get"):
        return unseen(callee, owner)

    def report(observer: ReadObserver, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        for x in args:
            observer.storing(owner, x)
        if name == "get":
            observer.item(owner, args[0] if args else None)
            return
        observer.appending(owner) if name in _GROWING else observer.open(owner)
        if name in ("extend", "update"):
            _opens(observer, args, kwargs, 1 + (name == "update"))
        elif args and (name == "add" or type(owner) in MAPPINGS):
            observer.compare(args[0])

    return reporting(callee, report)
