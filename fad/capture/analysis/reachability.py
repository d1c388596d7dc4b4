"""The walk over all that code can reach from an object, for code that runs where no hook sees its reads."""

from __future__ import annotations

import collections
import contextvars
import dataclasses
import gc
import io
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, GeneratorType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np
from typing_extensions import override

from fad.array.adapters import adapter_for
from fad.capture.analysis.bytecode import MISSING, reads_of
from fad.capture.analysis.outer_state import ATOMS, CONTAINERS, GENERATORS, OuterState, globals_of, is_python_class
from fad.capture.origins import FAD, INSTALLED, NUMERIC, USER, origin_of_class, origin_of_namespace
from fad.capture.source.recompiling import original_code
from fad.core.overrides import OVERRIDES
from fad.core.tracing import Tracer
from fad.core.values import is_instance_if_loaded

_LIBRARY_OBJECTS = 2000
"""How many objects are followed through the *code* of libraries, nearest first. That code leads to everything."""

_STATELESS = (BuiltinFunctionType, CodeType, np.dtype, type(list.append), type(int.__add__), MemberDescriptorType)
_DEFINITIONS = (FunctionType, BuiltinFunctionType, type, ModuleType)
_DISPATCHER: type = type(np.sum)


@dataclasses.dataclass
class _Walk:
    """The objects that are still to be opened, each with the attribute names that the code which reached it uses."""

    data: collections.deque[tuple[Any, frozenset[str] | None]]
    library: collections.deque[tuple[Any, frozenset[str] | None]]
    fresh: dict[int, Any]


def _is_output(x: Any) -> bool:
    """Whether `x` only takes text away, as a logger or a file that is open for writing does."""
    if issubclass(type(x), io.TextIOWrapper | io.BufferedWriter):
        return x.closed or not x.readable()
    return x is sys.stdout or x is sys.stderr or is_instance_if_loaded(x, "logging", "Filterer")


def _error_state() -> tuple[Any, ...]:
    return *np.geterr().values(), np.geterrcall(), np.getbufsize()


class Reachability(OuterState):
    """Adds `escape`, which counts everything that can be reached from an object as read."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._escaped: set[tuple[int, frozenset[str] | None]] = set()
        self._flat: dict[int, Any] = {}  # long containers of numbers that the call made, which need no second search
        self._library_objects = 0
        self.written: set[int] = set()  # the ids of the outer objects, namespaces and cells that were stored to
        super().__init__(roots)

    def escape(self, root: Any, names: frozenset[str] | None = None) -> None:
        """`root` goes to code whose reads cannot be seen. `names` are the attributes that this code names."""
        walk = _Walk(collections.deque([(root, names)]), collections.deque(), {})
        while walk.data or (walk.library and self._library_objects < _LIBRARY_OBJECTS):
            in_library = not walk.data
            x, names = (walk.library if in_library else walk.data).popleft()
            kind = type(x)
            names = names if issubclass(kind, type | ModuleType) else None
            if (
                kind in ATOMS
                or kind is Tracer
                or id(x) in self._flat
                or id(x) in walk.fresh
                or (id(x), names) in self._escaped
            ):
                continue
            if issubclass(kind, type | ModuleType):
                self.adopt(x)
            if self.is_outer(x):
                self._escaped.add((id(x), names))
            else:
                walk.fresh[id(x)] = x
            self._library_objects += in_library
            parts, names, is_library_code = self._parts(x, names)
            (walk.library if in_library or is_library_code else walk.data).extend([(part, names) for part in parts])

    def storing(self, container: Any, value: Any) -> None:
        """Note that hooked code puts `value` into a container, or an attribute of an object."""
        if self.is_outer(container):
            self.written.add(id(container))
        if type(value) not in ATOMS:
            self._flat.pop(id(container), None)

    def _parts(self, x: Any, names: frozenset[str] | None) -> tuple[list[Any], frozenset[str] | None, bool]:
        """Read what `x` holds. Also gives the attribute names that its code uses, and whether that is a library's."""
        kind = type(x)
        if kind is FunctionType:
            return self._of_function(x)
        if issubclass(kind, ModuleType):
            return self._of_module(x, names), names, origin_of_namespace(vars(x)) is not USER
        if issubclass(kind, type):
            return self._of_class(x, names), names, origin_of_class(x) is not USER
        if kind in CONTAINERS:
            parts = [part for part in self.items(x) if type(part) is not Tracer]
            if self.is_foreign(x):  # a package may write to its own tables where no hook sees it
                self.written.add(id(x))
            if not parts and len(x) > 64 and not self.is_outer(x):
                self._flat[id(x)] = x
            return (
                [*parts, self.attribute_value(x, "default_factory")] if hasattr(x, "default_factory") else parts,
                None,
                False,
            )
        return self._of_instance(x), None, False

    def _of_function(self, f: FunctionType) -> tuple[list[Any], frozenset[str] | None, bool]:
        namespace = globals_of(f)
        origin = origin_of_namespace(namespace)
        if origin is FAD:
            return gc.get_referents(*f.__closure__ or ()), frozenset(), False
        # Like a logger's settings, the warning filters decide only what is shown, and `catch_warnings` replaces them.
        if f in OVERRIDES or namespace.get("__name__") in ("warnings", "_py_warnings"):
            return [], None, True
        reads = reads_of(original_code(f.__code__))
        # A function that was defined in hooked code, and that nothing outer holds, belongs to this call.
        values = self.variables(f, self.is_outer(f) or original_code(f.__code__) is f.__code__)
        attributes = self._namespace(f) if vars(f) else []
        if origin not in (USER, INSTALLED):
            # NumPy, SciPy and the standard library are trusted to keep no state, except in their module's own data.
            own = [x for x in values if not isinstance(x, _DEFINITIONS) or getattr(x, "__globals__", None) is namespace]
            return [*own, *gc.get_referents(*f.__closure__ or ()), *attributes], reads.attributes, True
        if reads.reflects and origin is USER:  # as with globals()["rate"], whose key may be any of its strings
            strings = {c for c in f.__code__.co_consts if type(c) is str}
            names = frozenset(reads.attributes | {word for text in strings for word in _words(text)})
            return [*values, *attributes, *[self.entry(namespace, name) for name in names]], names, False
        return [*values, *attributes], reads.attributes, origin is INSTALLED

    def _of_module(self, module: ModuleType, names: frozenset[str] | None) -> list[Any]:
        namespace, is_foreign = vars(module), self.is_foreign(module)
        if names is None:
            names = frozenset() if is_foreign else frozenset(n for n in namespace if not n.startswith("__"))
        names = names & namespace.keys() if is_foreign else names | {"__getattr__"}
        return [self.entry(namespace, name, is_foreign) for name in names]

    def _of_class(self, cls: type, names: frozenset[str] | None) -> list[Any]:
        """All of a class of the user's. Of an installed one, its special methods and the members that they name."""
        origin = origin_of_class(cls)
        if not is_python_class(cls) or origin not in (USER, INSTALLED):
            return []
        members = vars(cls)
        if origin is USER:
            self.on_binding("len({0}.__dict__)", cls, None, len(members))
            wanted = [name for name in members if not name.startswith(("__", "_abc_")) or _is_special(members[name])]
        else:
            wanted = [
                name for name in members if name in (names or ()) or (name[:2] == "__" and _is_special(members[name]))
            ]
            for name in wanted:
                if (code := getattr(getattr(members[name], "fget", members[name]), "__code__", None)) is not None:
                    wanted += (members.keys() & code.co_names) - {*wanted}
        return [type(cls), *cls.__bases__, *[self.member(cls, name) for name in wanted]]

    def _namespace(self, x: Any) -> list[Any]:
        """Read all the attributes in the `__dict__` of `x`."""
        return self.items(self.attribute_value(x, "__dict__"))

    def _of_instance(self, x: Any) -> list[Any]:
        kind = type(x)
        if kind is np.ndarray:
            return self._adopted(x, x.ravel().tolist() if x.dtype.kind == "O" else [])
        if kind is _DISPATCHER:  # it only passes the call on, to an argument's type or to NumPy's implementation
            return [] if x in OVERRIDES else self._adopted(x, [x.__wrapped__])
        if issubclass(kind, BuiltinFunctionType):
            return [] if isinstance(x.__self__, ModuleType) else [x.__self__]
        if issubclass(kind, _STATELESS + GENERATORS) or _is_output(x):
            return []
        if is_python_class(kind) and origin_of_class(kind) is FAD:
            return self.own_attributes(x)
        if adapter_for(x):  # its internals change as it is read, so it is compared by value
            if self.is_outer(x):
                self.on_compiled_object(x)
            return []
        parts = [kind, *self.items(x)]
        if kind.__dictoffset__ and origin_of_class(kind) is NUMERIC:  # it adds attributes as caches, when it is read
            parts += [self.attribute_value(x, name) for name in list(vars(x))]
        elif kind.__dictoffset__ or issubclass(kind, threading.local):
            parts += self._namespace(x)
        for base in filter(is_python_class, kind.__mro__):
            parts += [self.slot_value(x, slot) for slot in vars(base).values() if type(slot) is MemberDescriptorType]
        return parts + self._of_compiled_base(x) if has_compiled_base(kind) else parts

    def _of_compiled_base(self, x: Any) -> list[Any]:
        kind, is_outer = type(x), self.is_outer(x)
        if issubclass(kind, weakref.ref):
            return [self.binding("{0}()", x, None, x())] if is_outer else [x()]
        if kind is contextvars.ContextVar and x.name == "numpy.ufunc.extobj":
            # NumPy's error state is a new object after each `seterr`, even one that restores it.
            self.binding("{0}()", _error_state, None, _error_state())
            return []
        if kind is contextvars.ContextVar:
            return [self.binding("{0}.get(MISSING)", x, None, x.get(MISSING))] if is_outer else []
        if issubclass(kind, Iterator) and is_outer and kind not in (io.StringIO, io.BytesIO):
            if not self.is_foreign(x):
                self.on_unrepeatable(x)
            return []
        if kind is GeneratorType:  # its code is hooked, or has escaped already
            return []
        if is_outer:
            self.on_compiled_object(x)
        return self._adopted(x, [part for part in gc.get_referents(x) if part is not kind])

    def _adopted(self, holder: Any, parts: list[Any]) -> list[Any]:
        if self.is_outer(holder):
            self._adopt_all(parts, self.is_foreign(holder))
        return parts


def _words(text: str) -> list[str]:
    return "".join([c if c.isalnum() or c == "_" else " " for c in text]).split()


def _is_special(member: Any) -> bool:
    return type(member) in (FunctionType, classmethod, staticmethod, property)


def has_compiled_base(kind: type) -> bool:
    """Whether its objects hold more than attributes and, for a built-in container, items."""
    return any(
        base is not object
        and base not in CONTAINERS
        and base not in ATOMS
        and "__slots__" not in vars(base)
        and (not is_python_class(base) or type(vars(base).get("__new__")) is BuiltinFunctionType)
        for base in kind.__mro__
    )


class _Tracers(Reachability):
    def __init__(self) -> None:
        self.tracers: list[Tracer] = []
        super().__init__([])

    @override
    def on_outer(self, x: Any, is_foreign: bool) -> None:
        if type(x) is Tracer:
            self.tracers.append(x)


def reachable_tracers(roots: list[Any]) -> list[Tracer]:
    """The tracers that the roots hold, or that the functions among them can read."""
    found = _Tracers()
    found.adopt(roots)
    found.escape(roots)
    return found.tracers
