"""Records the reads that a function really makes while it is traced, as the hooks report them.

Hooked code can learn the state of an object in three ways: it reads an attribute or an item, it *opens* the object to
iterate over it or test its truth, or the object *escapes* to code that has no hooks. Only the first is followed place
by place. Whatever the rewrite does not know to be one of the first two counts as an escape.
"""

from __future__ import annotations

import abc
import collections
import dataclasses
import functools
from collections.abc import Iterable
from contextvars import ContextVar
from types import CodeType, FunctionType, MethodDescriptorType, ModuleType, TracebackType, WrapperDescriptorType
from typing import Any, Self

import numpy as np

from fad.capture.analysis.bytecode import MISSING, reads_of
from fad.capture.analysis.outer_state import ATOMS, CONTAINERS, MAPPINGS, globals_of, is_python_class
from fad.capture.analysis.reachability import Reachability
from fad.capture.origins import FAD, INSTALLED, USER, origin_of_class, origin_of_namespace
from fad.capture.source.recompiling import module_attributes, original_code
from fad.core import tree
from fad.core.tracing import Tracer
from fad.core.values import SubclassTracer, class_of

observers: ContextVar[tuple[ReadObserver, ...]] = ContextVar("observers", default=())
"""The observers of the functions that are running, outermost first."""

INERT = ATOMS | {Tracer}
"""The types that hooks need not report."""

_METHODS = frozenset({FunctionType, classmethod, staticmethod, MethodDescriptorType, WrapperDescriptorType})
_PROPERTIES = frozenset({property, functools.cached_property})
_OPENING = ("__bool__", "__len__", "__iter__", "__getitem__", "__reversed__", "__next__")
_COMPARING = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__hash__", "__index__")
_MOST_ITEMS = 16  # read one by one from a container, before it is quicker to compare them all


def _is_plain_key(key: Any) -> bool:
    return type(key) in ATOMS or (type(key) is tuple and all(map(_is_plain_key, key)))


def _runs_python(member: Any) -> bool:
    return type(member) in _PROPERTIES or type(getattr(type(member), "__get__", None)) is FunctionType


class ReadObserver(Reachability):
    """A context manager. Within it, hooked code reports its reads to the public methods here."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._entered: dict[tuple[int, int], Any] = {}
        self._items_read: collections.Counter[int] = collections.Counter()
        super().__init__(roots)

    def __enter__(self) -> Self:
        self._token = observers.set((*observers.get(), self))
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        observers.reset(self._token)

    def enter(self, f: FunctionType, hooked: FunctionType) -> None:
        """`f` is about to run as `hooked`. Its globals and cells are read with no hook, so they are noted here."""
        is_outer = self.is_outer(f) or original_code(f.__code__) is f.__code__
        key = (id(f), 0) if is_outer else (id(f.__code__), id(f.__globals__))
        if key in self._entered:
            return
        self._entered[key] = f.__code__
        self.variables(f, is_outer)
        reads = reads_of(original_code(f.__code__))
        names, assigned = reads.globals, reads.assigned
        cells = dict(zip(f.__code__.co_freevars, f.__closure__ or (), strict=True))
        for name in assigned & (names | cells.keys()):
            self.storing(cells.get(name) or globals_of(f), None)
        for name, attribute in module_attributes(hooked.__code__):
            if name in names and (module := globals_of(f).get(name, MISSING)) is not MISSING:
                self.attribute(module, attribute) if type(module) is ModuleType else self.escape(module)

    def created(self, x: Any) -> None:
        """`x` has just been made. That reads nothing, but staging needs to know."""

    def evaluate(self, code: CodeType, globals_: dict[str, Any], locals_: Any) -> None:
        """`code` is about to be run by `eval` or `exec`."""
        reads = reads_of(code)
        for namespace in (globals_, locals_ or {}):
            for name in reads.globals:
                is_outer = self.is_outer(namespace) and type(namespace) is dict
                self.escape(self.entry(namespace, name) if is_outer else namespace.get(name), reads.attributes)

    def cached_call(self, f: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        """A function with an `lru_cache` gave `result`. It is asked again, since the cache may have been cleared."""
        key = args, tuple(kwargs.items())
        if any(type(x) is Tracer for x in tree.leaves(key)):
            self.escape([f.__wrapped__, args, kwargs])
        else:
            self.binding("{0}(*{1}[0], **dict({1}[1]))", f, key, result, self.is_foreign(f))
        self.adopt(result)

    def attribute(self, x: Any, name: str) -> None:
        """`x.name` is about to be read. A property, descriptor or `__getattr__` that is not a library's runs hooked."""
        kind = type(x)
        if kind is SubclassTracer:
            if self.is_outer(x):
                self.escape(x)
            self.member(class_of(x), name)
            return
        if kind is super:
            for base in x.__self_class__.__mro__[x.__self_class__.__mro__.index(x.__thisclass__) + 1 :]:
                if _runs_python(self.member(base, name)) and origin_of_class(base) not in (USER, INSTALLED):
                    self.escape(x.__self__)
            return
        if issubclass(kind, ModuleType | type):
            self.adopt(x)
        if kind is ModuleType and name != "__dict__":
            if name not in vars(x) and origin_of_namespace(vars(x)) is FAD:
                getattr(x, name, None)  # fad loads its names on first use, which would look like a change
            if self.entry(vars(x), name, self.is_foreign(x)) is MISSING and not self.is_foreign(x):
                self.escape(self.entry(vars(x), "__getattr__"))
            return
        own = self.member(x, name) if issubclass(kind, type) else MISSING
        member = self.member(kind, name)
        if own is not MISSING and not hasattr(type(member), "__set__"):
            if _runs_python(own) and type(own) not in _PROPERTIES:
                self.escape(x)
            return
        is_shadowed = kind.__dictoffset__ and not hasattr(type(member), "__set__") and name in _own_dict(x)
        has_fallback = type(getattr(kind, "__getattr__", None)) is FunctionType
        runs_python = not is_shadowed and (_runs_python(member) or (member is MISSING and has_fallback))
        if type(kind.__getattribute__) is FunctionType or (
            runs_python and origin_of_class(kind) not in (USER, INSTALLED)
        ):
            self.escape(x)
        elif runs_python or (type(member) in _METHODS and not is_shadowed):
            if self.is_outer(x) and kind.__dictoffset__:
                self.binding("({1} in {0}.__dict__)", x, name, name in _own_dict(x))
        elif self.is_outer(x):
            value = getattr(x, name, MISSING)
            # A compiled getter may make a new object each time, which a later call could not be compared with.
            if value is getattr(x, name, MISSING) or _is_plain_key(value):
                self.attribute_value(x, name)
            else:
                self.escape(x)

    def item(self, container: Any, key: Any) -> None:
        """`container[key]` is about to be read, from a built-in container."""
        if not _is_plain_key(key):
            self.compare(key)
        if type(container) is collections.defaultdict and _is_plain_key(key) and key not in container:
            self.escape(self.attribute_value(container, "default_factory"))
        if not self.is_outer(container) or id(container) in self._opened:
            return
        self._items_read[id(container)] += (id(container), key) not in self._read if _is_plain_key(key) else _MOST_ITEMS
        if self._items_read[id(container)] >= _MOST_ITEMS:
            self.items(container)
        elif type(container) in MAPPINGS:
            self.entry(container, key)
        elif type(key) is int and -len(container) <= key < len(container):
            self._check_length(container)
            self.binding("{0}[{1}]", container, key, container[key])
        else:
            self.items(container)

    def open(self, x: Any, depth: int = 1) -> None:
        """`x` is about to be iterated over, or asked for its length or truth; to a `depth` of 2, its items too."""
        kind = type(x)
        if kind in CONTAINERS:
            if depth > 1:
                for part in self.items(x):
                    self.open(part, depth - 1)
            elif self.is_outer(x) and id(x) not in self._opened:
                self.items(x)
        elif not is_python_class(kind):
            if self.is_outer(x) and any(hasattr(kind, name) for name in _OPENING):
                self.escape(x)
        elif methods := [m for name in _OPENING if (m := self.member(kind, name)) is not MISSING]:
            is_builtin = issubclass(kind, tuple | list | dict) and FunctionType not in map(type, methods)
            self.items(x) if is_builtin and depth == 1 else self.escape(x)

    def instance_test(self, x: Any, classes: Any) -> None:
        """`isinstance(x, classes)` is about to be asked. A metaclass may answer it in any way."""
        for cls in classes if type(classes) is tuple else getattr(classes, "__args__", [classes]):
            if type(cls) is abc.ABCMeta:  # a class may be registered with it later
                self.binding("issubclass({1}, {0})", cls, x.__class__, issubclass(x.__class__, cls))
            elif type(cls) is not type:
                self.escape([x, cls])

    def compare(self, x: Any) -> None:
        """`x` is about to be compared or hashed. Most objects are then known by their identity alone."""
        kind = type(x)
        if any(getattr(kind, name, None) is not getattr(object, name, None) for name in _COMPARING):
            self.escape(x)

    def flatten(self, x: Any) -> None:
        """`x` is about to be taken as a pytree by one of fad's transforms, which hooks any function that it calls."""
        kind = type(x)
        if kind in INERT:
            return
        if kind in CONTAINERS or (issubclass(kind, tuple) and tree.is_standard_container(kind)):
            parts = self.items(x)
        elif dataclasses.is_dataclass(kind) and tree.is_standard_container(kind):
            parts = self._namespace(x) if kind.__dictoffset__ else []
            parts += [self.attribute_value(x, field.name) for field in dataclasses.fields(kind)]
        elif not tree.is_leaf(x):
            self.escape([x, *tree.functions_of(kind)])
            return
        else:
            is_passed_on = (
                is_python_class(kind) and origin_of_class(kind) in (USER, FAD) and not hasattr(kind, "__array__")
            )
            if not (is_passed_on or (callable(x) and kind is not np.ndarray)):
                self.escape(x)
            return
        for part in parts:
            self.flatten(part)

    def rebuild(self, structure: tree.Structure) -> None:
        """A pytree of this structure is about to be made, with its static data and any `unflatten` of the user's."""
        if structure.kind is None:
            return
        if structure.extra is not None or not tree.is_standard_container(structure.kind):
            self.adopt(structure.extra)
            self.escape([structure.extra, *tree.functions_of(structure.kind)[1:]])
        for child in structure.children:
            self.rebuild(child)


def _own_dict(x: Any) -> Any:
    return object.__getattribute__(x, "__dict__")
