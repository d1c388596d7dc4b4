"""Outer state: the objects that existed before a function was called, and that it reads apart from its arguments.

An object is *outer* if it was read from a module, a class, one of the roots, or another outer object. Any other was
made by the call itself, and cannot differ from one call to the next.
"""

from __future__ import annotations

import collections
import functools
import gc
import importlib.util
import random
import sys
from collections.abc import Iterable
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from fad.array.subclasses import attributes_of
from fad.capture.analysis.bytecode import MISSING, contents, reads_of
from fad.capture.origins import FAD, USER, origin_of_class, origin_of_namespace
from fad.capture.source.recompiling import original_code
from fad.capture.source.sourceless import Namespace
from fad.core.ir import Program
from fad.core.tracing import Trace, Tracer
from fad.core.values import SubclassTracer, class_of, data_of

ATOMS = frozenset(
    {bool, int, float, complex, str, bytes, range, type(None), type(...), object, np.ufunc}
    | {np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]}
)
"""The types whose objects never change, and refer to none that do."""

MAPPINGS = frozenset({dict, collections.defaultdict, collections.OrderedDict, MappingProxyType})
COLLECTIONS = frozenset({list, tuple, set, frozenset, collections.deque})
CONTAINERS = MAPPINGS | COLLECTIONS

GENERATORS = (
    np.random.Generator,
    np.random.RandomState,
    np.random.BitGenerator,
    np.random.SeedSequence,
    random.Random,
)
"""Random generators. Their state is not compared, since a draw is refused."""

_WRAPPERS = frozenset({MethodType, MethodWrapperType, staticmethod, classmethod, property})
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


def is_python_class(cls: type) -> bool:
    """Whether its attributes can be set, as those of a compiled class usually cannot."""
    return not cls.__flags__ & _IMMUTABLE_TYPE


def globals_of(f: FunctionType) -> dict[str, Any]:
    return f.__globals__.real if type(f.__globals__) is Namespace else f.__globals__


def in_slot(x: Any, slot: MemberDescriptorType) -> Any:
    try:
        return slot.__get__(x)
    except AttributeError:
        return MISSING


class OuterState:
    """Keeps track of which objects are outer. A subclass learns of each read through the methods named `on_`."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._outer: dict[int, tuple[Any, bool]] = {}  # holding each object keeps its id from being reused
        self._read: dict[tuple[int, Any], Any] = {}
        self._before_counting: dict[tuple[int, Any], Any] = {}
        self._lengths_before_appending: dict[int, int] = {}
        self._opened: set[int] = set()
        for root in roots:
            self.adopt(root)

    def on_outer(self, x: Any, is_foreign: bool) -> None:
        """`x` is outer, and has been read. It `is_foreign` if it was first found inside a library."""

    def on_binding(self, expression: str, holder: Any, key: Any, value: Any) -> None:
        """`expression`, with `holder` and `key` in place of `{0}` and `{1}`, gave `value`."""

    def on_contents(self, container: Any) -> None:
        """All the items of a mutable built-in container were read."""

    def on_compiled_object(self, x: Any) -> None:
        """Whatever `x` holds outside its Python attributes may have been read."""

    def on_unrepeatable(self, x: Any) -> None:
        """Reading `x` again would give something else, as with an iterator."""

    def is_outer(self, x: Any) -> bool:
        return id(x) in self._outer

    def is_foreign(self, x: Any) -> bool:
        """Whether what is read from `x` is a library's private state, not the user's."""
        if issubclass(type(x), ModuleType):
            return origin_of_namespace(vars(x)) is not USER
        if type(x) in CONTAINERS or type(x) is CellType:
            return self._outer.get(id(x), (x, False))[1]
        cls = x if issubclass(type(x), type) else type(x)
        return self._outer.get(id(x), (x, False))[1] or (
            is_python_class(cls) and origin_of_class(cls) not in (USER, FAD)
        )

    def adopt(self, x: Any, is_foreign: bool = False) -> None:
        """Note that `x` is outer, and so is anything that it hands on when it is called."""
        kind = type(x)
        if kind in ATOMS or id(x) in self._outer:
            return
        self._outer[id(x)] = x, is_foreign
        self.on_outer(x, is_foreign)
        if kind in _WRAPPERS:
            self._adopt_all(gc.get_referents(x), is_foreign)
        elif issubclass(kind, BuiltinFunctionType):
            self.adopt(x.__self__, is_foreign)
        elif kind is functools.partial:
            self._adopt_all([x.func, *x.args, x.keywords], is_foreign)
            self.items(x.keywords)
        elif kind is FunctionType:
            if origin_of_namespace(x.__globals__) is FAD:
                self._adopt_all(map(contents, x.__closure__ or ()), is_foreign)
        elif kind is SubclassTracer:
            self._adopt_all([data_of(x), attributes_of(x)], is_foreign)
            self.items(attributes_of(x))
        elif is_python_class(kind) and kind is not Tracer and not issubclass(kind, type | ModuleType):
            self.on_binding("type({0})", x, None, kind)
            if origin_of_class(kind) is FAD:
                self.own_attributes(x)

    def _adopt_all(self, values: Iterable[Any], is_foreign: bool) -> None:
        for x in values:
            self.adopt(x, is_foreign)

    def own_attributes(self, x: Any) -> list[Any]:
        """Read the settings of one of fad's own objects, and the functions that it holds. Its caches are left out."""
        if type(x) is SubclassTracer:
            return [class_of(x), attributes_of(x)]
        if issubclass(type(x), Program | Trace) or not type(x).__dictoffset__:
            return []
        functions = [value for value in vars(x).values() if callable(value)]
        if self.is_outer(x):
            self._adopt_all(functions, False)
        names = [name for name in vars(x) if name == "_rules" or not name.startswith("_")]
        settings = [self.attribute_value(x, name) for name in names]
        return [*functions, *[part for value in settings for part in self.items(value) or [value]]]

    def binding(self, expression: str, holder: Any, key: Any, value: Any, is_foreign: bool | None = None) -> Any:
        """Note the first read of a place in an outer `holder`. Returns `value`."""
        place = id(holder), key
        if place not in self._read:
            self._read[place] = holder
            self.on_binding(expression, holder, key, self._before_counting.get(place, value))
        if type(value) not in ATOMS:
            self.adopt(value, self.is_foreign(holder) if is_foreign is None else is_foreign)
        return value

    def counting(self, holder: Any, key: Any, value: Any) -> bool:
        """Note `holder[key] += constant`, which is no read unless something else reads the count. False if no count."""
        if type(value) not in (int, float):
            return False
        self._before_counting.setdefault((id(holder), key), value)
        return True

    def appending(self, container: Any) -> None:
        """Note that a container grows, which is no read unless something else reads it."""
        if self.is_outer(container):
            self._lengths_before_appending.setdefault(id(container), len(container))

    def entry(self, mapping: Any, key: Any, is_foreign: bool | None = None) -> Any:
        """Read `mapping.get(key)`, from a mapping that is known to be outer."""
        return self.binding("{0}.get({1}, MISSING)", mapping, key, mapping.get(key, MISSING), is_foreign)

    def attribute_value(self, x: Any, name: str) -> Any:
        """Read an attribute that runs no Python code."""
        value = getattr(x, name, MISSING)
        return self.binding("getattr({0}, {1}, MISSING)", x, name, value) if self.is_outer(x) else value

    def slot_value(self, x: Any, slot: MemberDescriptorType) -> Any:
        """Read one of the `__slots__`. Unlike `getattr`, this does not call `__getattr__` if it is unset."""
        value = in_slot(x, slot)
        return self.binding("in_slot({0}, {1})", x, slot, value) if self.is_outer(x) else value

    def member(self, cls: type, name: str) -> Any:
        """Look a name up in a class and its bases, with no descriptor protocol. `MISSING` if it is not there."""
        if is_python_class(cls):
            self.binding("{0}.__mro__", cls, None, cls.__mro__)
        for base in cls.__mro__:
            value = vars(base).get(name, MISSING)
            if is_python_class(base):
                self.binding("{0}.__dict__.get({1}, MISSING)", base, name, value)
            if value is not MISSING:
                return value
        return MISSING

    def items(self, container: Any) -> list[Any]:
        """Read all the keys and items of a built-in container, and return those that are not atoms."""
        kind = type(container)
        if not issubclass(kind, (*CONTAINERS,)):
            return []
        base: Any = next(base for base in kind.__mro__ if base in CONTAINERS)  # a subclass's methods are not run
        parts = [*base.keys(container), *base.values(container)] if base in MAPPINGS else [*base.__iter__(container)]
        parts = [] if ATOMS.issuperset(map(type, parts)) else [x for x in parts if type(x) not in ATOMS]
        if self.is_outer(container) and id(container) not in self._opened:
            self._opened.add(id(container))
            self._check_length(container)
            if base not in (tuple, frozenset):
                self.on_contents(container)
            self._adopt_all(parts, self.is_foreign(container))
        return parts

    def _check_length(self, container: Any) -> None:
        if (length := self._lengths_before_appending.get(id(container))) is None:
            return
        if getattr(container, "maxlen", None) is not None:
            self.on_unrepeatable(container)
        self.on_binding("len({0})", container, None, length)

    def variables(self, f: FunctionType, with_cells: bool) -> list[Any]:
        """Read the globals that `f` names and the modules that it imports; `with_cells`, all that it holds itself."""
        reads, namespace = reads_of(original_code(f.__code__)), globals_of(f)
        is_foreign = origin_of_namespace(namespace) is not USER
        self.adopt(namespace, is_foreign)
        values = []
        for name in reads.globals:
            if name not in reads.counters or not self.counting(namespace, name, namespace.get(name)):
                value = self.entry(namespace, name)
                values.append(self.entry(f.__builtins__, name, True) if value is MISSING else value)  # type: ignore[attr-defined]
        for name, taken in reads.imports:
            values += self._imported(name, taken, namespace.get("__package__"))
        cells = dict(zip(f.__code__.co_freevars, f.__closure__ or (), strict=True))
        if not with_cells:
            return [*values, *map(contents, cells.values()), f.__defaults__, f.__kwdefaults__]
        self.adopt(f, is_foreign)
        self.binding("{0}.__code__", f, "__code__", f.__code__)
        for name, cell in cells.items():
            if name not in reads.counters or not self.counting(cell, None, contents(cell)):
                values.append(self.binding("contents({0})", cell, None, contents(cell), is_foreign))
        for name in ("__defaults__", "__kwdefaults__"):
            values += self.items(self.attribute_value(f, name)) if getattr(f, name) else []
        return values

    def _imported(self, name: str, taken: tuple[str, ...], package: str | None) -> list[Any]:
        if name.startswith(".") and not package:
            return []
        name = importlib.util.resolve_name(name, package)
        if name not in sys.modules:  # the call will import it, or never get that far
            self.on_binding("{0}.get({1}, MISSING)", sys.modules, name, MISSING)
            return []
        module = self.entry(sys.modules, name, True)
        if not taken:
            return [module, self.entry(sys.modules, name.partition(".")[0], True)]
        return [self.entry(getattr(module, "__dict__", {}), part, self.is_foreign(module)) for part in taken]
