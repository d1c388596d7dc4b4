"""Decides whether a call can meet a tracer, so that a package's code that cannot may run without hooks.

A wrong answer costs time, or gives the error of a tracer that is used where there are no hooks.
"""

from __future__ import annotations

import dis
import functools
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

from fad.array.holders import TRACED, Search
from fad.capture.analysis.outer_state import globals_of
from fad.capture.origins import INSTALLED, USER, origin_of_class, origin_of_namespace
from fad.capture.source.code_objects import nested_codes

_MOST_SHARED_OBJECTS = 800
"""How many objects are searched in globals and classes, nearest first. Those lead to all of a package."""

_BACKWARD_JUMPS = frozenset(code for name, code in dis.opmap.items() if "BACKWARD" in name and "INTERRUPT" not in name)


@functools.lru_cache(maxsize=4096)
def _names(code: CodeType) -> tuple[str, ...]:
    return tuple(dict.fromkeys([name for part in nested_codes(code) for name in part.co_names]))


def repeats(code: CodeType) -> bool:
    """Whether the code has a loop or names itself, and so may run for long."""
    return code.co_name in _names(code) or any(
        not _BACKWARD_JUMPS.isdisjoint(part.co_code[::2]) for part in nested_codes(code)
    )


def _shared_with(definition: Any) -> list[Any]:
    """The globals that a function names, or the members of a module or a class."""
    if type(definition) is FunctionType:
        namespace = globals_of(definition)
        if origin_of_namespace(namespace) not in (USER, INSTALLED):
            return []
        return [namespace[name] for name in _names(definition.__code__) if name in namespace]
    if issubclass(type(definition), ModuleType):
        namespace = object.__getattribute__(definition, "__dict__")
        if origin_of_namespace(namespace) not in (USER, INSTALLED):
            return []
        return [value for name, value in list(namespace.items()) if name[:2] != "__"]
    if origin_of_class(definition) not in (USER, INSTALLED):
        return []
    return [*type.__getattribute__(definition, "__dict__").values(), *definition.__bases__]


@functools.lru_cache(maxsize=4096)
def _imports(code: CodeType) -> bool:
    return any(dis.opmap["IMPORT_NAME"] in part.co_code[::2] for part in nested_codes(code))


def through_globals(search: Search, f: Any) -> None:
    """Go on with the search for a call of `f`, in the nearest globals of the functions and classes that it met."""
    most = search.count + _MOST_SHARED_OBJECTS
    if type(f) is FunctionType and _imports(f.__code__):
        search.through([sys.modules.get(str(f.__module__).partition(".")[0])], most)
    for definition in search.definitions:  # the search adds to them
        if search.found == TRACED or search.count >= most:
            break
        search.through(_shared_with(definition), most)
