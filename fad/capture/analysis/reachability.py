"""A walk over all that a function can read besides its arguments: globals, cells, attributes and their contents."""

from __future__ import annotations

import collections
import functools
import importlib.util
import sys
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from fad.array.adapters import adapter_for
from fad.capture.analysis.bytecode import reads_of
from fad.capture.origins import FAD, INSTALLED, NUMERIC, PYTHON, USER, Origin, origin_of_class, origin_of_namespace
from fad.capture.source.recompiling import original_code
from fad.capture.source.sourceless import Namespace
from fad.core import tree
from fad.core.tracing import Tracer

MISSING: Any = object()
"""Stands for the value of a name that is not bound."""

MAPPINGS = (dict, MappingProxyType)
COLLECTIONS: tuple[Any, ...] = (list, tuple, set, frozenset, collections.deque, type({}.keys()), type({}.values()))

_ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None), np.float64, np.int64, np.ufunc, object})
_LOGS = frozenset({int, float, list, set, dict, collections.deque, collections.Counter, collections.defaultdict})
_PARTS: dict[Any, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    BuiltinFunctionType: ("__self__",),
    MethodWrapperType: ("__self__",),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.cached_property: ("func",),
}
_FOREIGN_STEPS = 4  # how far the walk goes into other people's objects and functions, which lead to everything
_FOREIGN_DEFINITIONS = 100  # the functions and classes that it opens in any one installed package, nearest first


class Reachability:
    """Building one does the walk. A subclass learns what was found through `binding` and `found`."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._seen: dict[int, tuple[Any, int]] = {}
        self._pending = collections.deque([(root, 0) for root in roots])
        self._steps = 0  # the foreign steps that led to the object in hand
        # An attribute counts if any code that was reached names it, so the two lists grow in turn.
        self._attributes = {"__wrapped__": True}
        self._holders: list[tuple[Any, int, set[str]]] = []
        self._reflects = False
        self._opened: collections.Counter[str] = collections.Counter()
        while self._pending:
            while self._pending:
                x, self._steps = self._pending.popleft()
                if self._steps < self._seen.get(id(x), (x, _FOREIGN_STEPS + 1))[1]:
                    if id(x) not in self._seen:
                        self.found(x)
                    self._seen[id(x)] = x, self._steps
                    self._open(x)
            for holder, steps, done in self._holders:
                self._steps = steps
                self._read_attributes(holder, done)

    def found(self, x: Any) -> None:
        """`x` can be reached."""

    def binding(self, expression: str, holder: Any, value: Any) -> None:
        """`expression`, with `holder` in place of its `{}`, gives `value`."""

    def _follow(self, x: Any, foreign: bool = False) -> None:
        if type(x) not in _ATOMS:
            self._pending.append((x, self._steps + foreign))

    def _follow_all(self, items: Iterable[Any]) -> None:
        if not _ATOMS.issuperset(map(type, items)):
            for item in items:
                self._follow(item)

    def _read(self, expression: str, holder: Any, value: Any, used: bool = True, foreign: bool = False) -> None:
        if used or type(value) not in _LOGS:
            self.binding(expression, holder, value)
            self._follow(value, foreign)

    def _open(self, x: Any) -> None:
        kind = type(x)
        if kind is FunctionType:
            self._open_function(x)
        elif kind in _PARTS:
            self._follow_all([getattr(x, part) for part in _PARTS[kind]])
        elif kind is functools.partial or kind is functools.partialmethod:
            self._follow_all([x.func, *x.args, *x.keywords.values()])
        elif kind is weakref.ref:
            self._read("{}()", x, x())
        elif kind is ContextVar:
            self._read("{}.get(MISSING)", x, x.get(MISSING))
        elif kind is threading.local:
            self.binding("len({}.__dict__)", x, len(x.__dict__))
            for name, value in x.__dict__.items():
                self._read(f"getattr({{}}, {name!r}, MISSING)", x, value)
        elif issubclass(kind, ModuleType):
            if origin_of_namespace(vars(x)) in (USER, INSTALLED):
                self._holders.append((x, self._steps, set()))
        elif issubclass(kind, type):
            if (origin := origin_of_class(x)) is USER or (origin is INSTALLED and self._may_open(x.__module__)):
                self._holders.append((x, self._steps, set()))
                self._follow_all(x.__bases__)
        elif kind is not Tracer:
            if issubclass(kind, MAPPINGS):
                self._follow_all([*x, *x.values()])
            elif issubclass(kind, COLLECTIONS):
                self._follow_all(x)
            elif issubclass(kind, np.ndarray) and x.dtype.kind == "O":
                self._follow_all(x.ravel().tolist())
            if (kind.__dictoffset__ or hasattr(kind, "__slots__")) and not adapter_for(x):
                self._holders.append((x, self._steps, set()))
                self._follow(kind)

    def _may_open(self, module: str) -> bool:
        package = module.partition(".")[0]
        self._opened[package] += 1
        return self._opened[package] <= _FOREIGN_DEFINITIONS

    def _open_function(self, f: FunctionType) -> None:
        origin = origin_of_namespace(f.__globals__)
        cells = dict(zip(f.__code__.co_freevars, f.__closure__ or ()))
        foreign = origin is INSTALLED and self._may_open(f.__globals__["__name__"])
        if origin is not USER and not foreign:
            if origin is FAD or "__wrapped__" in vars(f):  # a wrapper, such as grad(f), holds its function in a cell
                self._follow_all([contents(cell) for cell in cells.values()])
            return
        reads = reads_of(original_code(f.__code__))
        self.binding("{}.__code__", f, f.__code__)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(f, name):
                self._read("{}." + name, f, getattr(f, name))
        for name, used in reads.globals.items():
            self._read_item(
                f.__globals__.real if type(f.__globals__) is Namespace else f.__globals__, name, used, foreign
            )
        for name, used in reads.cells.items():
            if name in cells:
                value = contents(cells[name])
                self._read("contents({})" if value is MISSING else "{}.cell_contents", cells[name], value, used)
        for name, used in reads.attributes.items():
            self._attributes[name] = used or self._attributes.get(name, False)
        if not foreign:
            self._reflects |= reads.reflects
            for name in reads.imports:
                self._read_import(name, f.__globals__.get("__package__"))
        if vars(f):
            self._holders.append((f, self._steps, set()))

    def _read_item(self, namespace: Any, name: str, used: bool, foreign: bool) -> None:
        value = namespace.get(name, MISSING)
        expression = f"{{}}.get({name!r}, MISSING)" if value is MISSING else f"{{}}[{name!r}]"
        self._read(expression, namespace, value, used, foreign)

    def _read_import(self, name: str, package: str | None) -> None:
        if package or not name.startswith("."):
            name = importlib.util.resolve_name(name, package)
            for module in (name, name.partition(".")[0]):
                if origin_of_namespace({"__name__": module}) in (USER, INSTALLED):
                    self._read_item(sys.modules, module, True, False)

    def _read_attributes(self, holder: Any, done: set[str]) -> None:
        """Follow those attributes of a module, class or instance that may be read, and have not been followed."""
        kind = holder if issubclass(type(holder), type) else type(holder)
        has_namespace = type(holder).__dictoffset__ != 0
        namespace = vars(holder) if has_namespace else {}
        origin = origin_of_namespace(namespace) if issubclass(kind, ModuleType) else origin_of_class(kind)
        inherited = {name: member for base in kind.__mro__[-2::-1] for name, member in vars(base).items()}
        for name in {**inherited, **namespace}:
            if name in done or type(name) is not str or not name.isidentifier():
                continue
            if name in namespace:
                expression, value = f"{{}}.__dict__[{name!r}]", namespace[name]
            elif type(inherited[name]) is MemberDescriptorType and holder is not kind and name[:2] != "__":
                expression, value = f"getattr({{}}, {name!r}, MISSING)", getattr(holder, name, MISSING)
            elif has_namespace and origin is USER and name in self._attributes:  # it may come to hide its class's
                expression, value = f"{{}}.__dict__.get({name!r}, MISSING)", MISSING
            else:
                continue
            if self._may_be_read(holder, origin, name, value):
                done.add(name)
                self._read(expression, holder, value, foreign=origin in (NUMERIC, INSTALLED))
        if self._reflects and origin is USER and has_namespace:
            self.binding("len({}.__dict__)", holder, len(namespace))

    def _may_be_read(self, holder: Any, origin: Origin, name: str, value: Any) -> bool:
        if name in self._attributes:
            return self._attributes[name] or type(value) not in _LOGS
        if name.startswith("__") and name.endswith("__"):
            return type(value) is FunctionType  # the operators and the constructor
        if issubclass(type(holder), type | ModuleType):
            return self._reflects and origin is USER
        if origin is FAD:
            return callable(value) or name == "_rules" or not name.startswith("_")  # its caches are private
        if issubclass(type(holder), Mapping | Sequence):  # one such as a UserDict keeps its items in an attribute
            return True
        if origin is PYTHON:
            return self._reflects and type(holder).__name__.endswith("Namespace")
        return self._reflects or origin is not USER or not tree.is_leaf(holder)  # libraries read what they like


class _Tracers(Reachability):
    def __init__(self, roots: Iterable[Any]) -> None:
        self.tracers: list[Tracer] = []
        super().__init__(roots)

    def found(self, x: Any) -> None:
        if type(x) is Tracer:
            self.tracers.append(x)


def reachable_tracers(roots: Iterable[Any]) -> list[Tracer]:
    return _Tracers(roots).tracers


def contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING
