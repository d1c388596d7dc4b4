"""Guards on outer state: a check, on each call, that all that the traced function read is still as it was.

The reads are written out as one Python expression, such as `v0.get(v1, MISSING) is v2 and v3.tobytes() == v4`.
"""

from __future__ import annotations

import contextlib
import itertools
import keyword
import operator
import pickle
from collections.abc import Callable, Iterable, Sequence
from types import CellType, FunctionType, MemberDescriptorType
from typing import Any

import numpy as np
from typing_extensions import override

from fad.array.adapters import adapter_for
from fad.capture.analysis.bytecode import MISSING, contents, understands_bytecode
from fad.capture.analysis.observer import ReadObserver
from fad.capture.analysis.outer_state import ATOMS, COLLECTIONS, CONTAINERS, MAPPINGS, in_slot
from fad.capture.analysis.reachability import has_compiled_base
from fad.core.ownership import Snapshots, same_bits
from fad.core.tracing import Tracer, known_value
from fad.primitives.random.engines import bits_of, engine_of

_SMALL_BYTES = 1 << 14  # below this, comparing bytes beats comparing arrays
_LARGEST_PICKLE = 1 << 16  # bytes
_DEEPEST = 12  # values may contain themselves
_FASTER = {"{0}.get({1}, MISSING)": "{0}[{1}]", "contents({0})": "{0}.cell_contents"}  # where the place is bound


def _alike(a: Any, b: Any) -> bool:
    """Whether a name that was bound again means what it did: 1, 1.0 and True differ, and so do 0.0 and -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return _same_items(a, b)
    if type(a) in (int, str, bytes):
        return a == b
    return type(a) in ATOMS and (a.tobytes() == b.tobytes() if isinstance(a, np.generic) else repr(a) == repr(b))


def _equal_state(a: Any, b: Any, depth: int = _DEEPEST) -> bool:
    """Whether `a` is a value, with an `__eq__` of its own, that holds what `b` does. It runs none of their code."""
    kind: Any = type(a)
    if a is b or kind is not type(b) or kind in ATOMS:
        return _alike(a, b)
    if kind is np.ndarray:
        return a.strides == b.strides and not a.dtype.hasobject and same_bits(a, b)
    if not depth or kind is Tracer or kind.__eq__ is object.__eq__ or has_compiled_base(kind):
        return False
    first, second = _state(a), _state(b)
    return len(first) == len(second) and all(_equal_state(x, y, depth - 1) for x, y in zip(first, second))


def _state(x: Any) -> list[Any]:
    """The items, slots and attributes of a built-in container or an object of a Python class."""
    kind: Any = type(x)
    base: Any = next((base for base in kind.__mro__ if base in CONTAINERS or base in ATOMS), object)
    parts = [*base.items(x)] if base in MAPPINGS else [*base.__iter__(x)] if base in COLLECTIONS else []
    if base in ATOMS and base is not object:  # as for a subclass of float
        parts.append(base.__repr__(x))
    slots = [slot for cls in kind.__mro__ for slot in vars(cls).values() if type(slot) is MemberDescriptorType]
    parts += [in_slot(x, slot) for slot in slots]
    return [*parts, object.__getattribute__(x, "__dict__")] if kind.__dictoffset__ else parts


def _same_items(items: Any, before: Sequence[Any], alike: Callable[[Any, Any], bool] = _alike) -> bool:
    items = [*items]
    if len(items) != len(before):
        return False
    return all(alike(a, b) for a, b in itertools.compress(zip(items, before), map(operator.is_not, items, before)))


def _memory(x: Any) -> np.ndarray:
    return np.frombuffer(bytes(memoryview(x)), np.uint8)


class _Bounded(list[bytes]):
    """A file for a pickle, which gives up on a large one."""

    def write(self, data: bytes) -> None:
        self.append(bytes(data))
        if sum(map(len, self)) > _LARGEST_PICKLE:
            raise OverflowError


def _pickled(x: Any) -> np.ndarray:
    pickle.dump(x, parts := _Bounded())
    return np.frombuffer(b"".join(parts), np.uint8)


class DependencyGuard(ReadObserver):
    """Trace a function inside this context manager. `check()` then gives a test that its reads are unchanged."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._conditions = [] if understands_bytecode() else ["False"]
        self._by_value: dict[int, tuple[int, str]] = {}  # by a condition's position: its holder's id, and a laxer form
        self._subjects = ["the version of Python"] * len(self._conditions)  # what each condition is about
        self._spelled: dict[int, str] = {}  # by an object's id, how the user names it
        self._namespaces: set[int] = set()  # the ids of objects' own dicts
        self._subject = ""
        self._names: dict[int, str] = {}
        self.generators: set[Any] = set()  # the bit generators for which no other can stand in
        self._values: dict[str, Any] = {"roots": (roots := list(roots))}  # a static argument may be keyed by its id
        self._snapshots = Snapshots(shared=True)
        self.arrays: list[Any] = []  # the outer arrays and tracers that were read
        super().__init__(roots)

    def check(self) -> Callable[[], bool]:
        namespace: dict[str, Any] = dict(
            self._values, MISSING=MISSING, alike=_alike, contents=contents, in_slot=in_slot
        )
        namespace |= {"equal_state": _equal_state}
        # Where the function itself writes, it may put an equal value in place of the one that it read, on every call.
        for position, (holder, lax) in self._by_value.items():
            if holder in self.written:
                self._conditions[position] = lax
        # Reading a place may fail in any way once its holder has changed.
        condition = " and ".join(self._conditions) or "True"
        source = f"def holds():\n try: return {condition}\n except Exception: return False"
        exec(compile(source, "<fad.jit guards>", "exec"), namespace)
        holds = namespace.pop("holds")  # or the function and its globals would be a cycle
        holds.conditions = list(zip(self._conditions, self._subjects, strict=True))
        return holds

    def _spelling(self, x: Any) -> str:
        return self._spelled.get(id(x)) or f"a {type(x).__name__} from outside the function"

    def _spell_place(self, holder: Any, key: Any) -> str:
        """How the user would write the place `key` in `holder`."""
        kind, owner = type(holder), self._spelled.get(id(holder), "").strip("`")
        if kind is CellType:
            return self._spelled.get(id(holder), "a variable that the function closes over")
        if type(key) not in ATOMS or key is None:
            return self._spelling(holder)
        if kind in CONTAINERS and owner:
            return f"`{owner}.{key}`" if id(holder) in self._namespaces else f"`{owner}[{key!r}]`"
        return (
            f"`{key}`"
            if kind in CONTAINERS
            else f"`{owner or (holder if issubclass(kind, type) else kind).__name__}.{key}`"
        )

    @override
    def attribute(self, x: Any, name: str) -> None:
        if issubclass(type(x), np.random.BitGenerator):  # such as its `seed_seq`
            self.generators.add(x)
        super().attribute(x, name)

    @override
    def compare(self, x: Any) -> None:
        if engine_of(x) is not None:
            self.generators.add(bits_of(x))
        super().compare(x)

    @override
    def variables(self, f: FunctionType, with_cells: bool) -> list[Any]:
        for name, cell in zip(f.__code__.co_freevars, f.__closure__ or (), strict=True):
            self._spelled.setdefault(id(cell), f"`{name}`")
        return super().variables(f, with_cells)

    def _name(self, value: Any) -> str:
        if type(value) is str or value is None:
            return repr(value)
        name = self._names.setdefault(id(value), f"v{len(self._names)}")
        self._values[name] = value
        return name

    def _require(self, template: str, *values: Any) -> None:
        self._subjects.append(self._subject)
        self._conditions.append(template.format(*map(self._name, values)))

    def _or_by_value(self, holder: Any, template: str, *values: Any) -> None:
        """Give the last condition the form that applies if the function writes to `holder`."""
        self._by_value[len(self._conditions) - 1] = id(holder), template.format(*map(self._name, values))

    @override
    def on_binding(self, expression: str, holder: Any, key: Any, value: Any) -> None:
        self._subject = self._spell_place(holder, key)
        if type(key) is str and key == "__dict__":
            self._namespaces.add(id(value))
            self._spelled.setdefault(id(value), self._spelled.get(id(holder), type(holder).__name__))
        elif type(value) not in ATOMS and self._subject[0] == "`" and (key is not None or type(holder) is CellType):
            self._spelled.setdefault(id(value), self._subject)
        if value is not MISSING:
            expression = _FASTER.get(expression, expression) if type(holder) in (dict, CellType) else expression
            if expression.startswith("getattr") and key.isidentifier() and not keyword.iskeyword(key):
                expression = "{0}." + key
        if type(value) is str:
            self._require(f"alike({expression}, {{2}})", holder, key, value)
        elif value is not MISSING and (type(value) is tuple or type(value) in ATOMS - {bool, type(None), np.ufunc}):
            self._require(f"((now := {expression}) is {{2}} or alike(now, {{2}}))", holder, key, value)
        else:
            self._require(f"{expression} is {{2}}", holder, key, value)
        if value is not MISSING and type(value) not in ATOMS:
            self._or_by_value(
                holder, f"((now := {expression}) is {{2}} or equal_state(now, {{2}}))", holder, key, value
            )

    @override
    def on_contents(self, container: Any) -> None:
        self._subject = f"what {self._spelling(container)} holds"
        base: Any = next((base for base in type(container).__mro__ if base in MAPPINGS), None)
        if base is None:
            parts = [next(vars(b)["__iter__"] for b in type(container).__mro__ if b in COLLECTIONS)]
        for part in (base.keys, base.values) if base else parts:
            values = _same_items, part, container, [*part(container)]
            self._require("{}({}({}), {})", *values)
            self._or_by_value(container, "{}({}({}), {}, equal_state)", *values)

    @override
    def on_outer(self, x: Any, is_foreign: bool) -> None:
        """Operations on arrays have no hooks that report them, so an array counts as read once it has been found."""
        self._subject = f"what {self._spelling(x)} holds"
        if engine_of(x) is not None:
            self.generators.add(bits_of(x))
        if type(x) is Tracer or issubclass(type(x), np.ndarray):
            self.arrays.append(x)
        if type(x) is Tracer:
            if x._owner.ended and (value := known_value(x)) is not None:
                self._require("{}({}({}), {})", same_bits, known_value, x, value.copy())
        elif issubclass(type(x), np.ndarray):
            self._require_same_array(x)

    def _require_same_array(self, x: np.ndarray) -> None:
        if type(x) is not np.ndarray:
            self._require("{0}.shape == {1} and {0}.dtype == {2}", x, x.shape, x.dtype)
            x = np.ndarray.view(x, np.ndarray)
        elif x.base is None and not x.flags.writeable and not x.dtype.hasobject:
            self._require("not {0}.flags.writeable and {0}.shape == {1}", x, x.shape)
            return
        if x.dtype.hasobject:
            self._require("{}({}.ravel().tolist(), {})", _same_items, x, x.ravel().tolist())
            self.escape(x)
        elif x.nbytes < _SMALL_BYTES:
            self._require(
                "{0}.tobytes() == {1} and {0}.shape == {2} and {0}.dtype is {3}", x, x.tobytes(), x.shape, x.dtype
            )
        else:
            self._require("{}({}, {})", same_bits, x, self._snapshots.take(x))

    @override
    def on_compiled_object(self, x: Any) -> None:
        """It is compared by the first that it has of these: its values, its memory, or a small pickle."""
        self._subject = f"what {self._spelling(x)} holds"
        kind = type(x)
        if adapter_for(x):
            self._require("{}({}, {})", _same_frame, x, x.copy(deep=True))
            return
        is_immutable = kind.__hash__ not in (None, object.__hash__) and not hasattr(kind, "__setitem__")
        if is_immutable or callable(x) or issubclass(kind, np.ndarray):
            return
        for state in (
            (np.asarray, _pickled) if hasattr(kind, "__array__") and kind is not np.void else (_memory, _pickled)
        ):
            try:
                before = np.array(state(x))
            except Exception:  # it has no such state, or will not show it
                continue
            self._require("{}({}({}), {})", same_bits, state, x, before)
            return
        if hasattr(kind, "__array__"):
            self.on_unrepeatable(x)

    @override
    def on_unrepeatable(self, x: Any) -> None:
        self._subject = self._spelling(x)
        self._require("False")


def what_changed(is_current: Any) -> str:
    """The subject of the first condition that fails, of a test from `DependencyGuard.check`."""
    for condition, subject in is_current.conditions:
        with contextlib.suppress(Exception):  # reading a place may fail in any way
            if eval(condition, is_current.__globals__, {}):
                continue
        return subject
    return "something that the function reads"


def _same_frame(a: Any, b: Any) -> bool:
    names = [getattr(x, "name", None) if x.ndim == 1 else None for x in (a, b)]
    return a.equals(b) and names[0] == names[1]
