"""Noticing that something which a traced function read from outside its arguments has changed since.

What the walk finds is written as one Python expression, such as `h0['rate'] is v0 and h1.tobytes() == v1`.
"""

from __future__ import annotations

import array
import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fad.array.adapters import adapter_for
from fad.capture.analysis.reachability import COLLECTIONS, MAPPINGS, MISSING, Reachability, contents
from fad.capture.runtime.memos import on_cached
from fad.core.ownership import same_bits
from fad.core.tracing import Tracer, known_value

_SMALL_BYTES = 1 << 14  # below this, comparing bytes beats comparing arrays
_SHORT = 12  # items; up to this many are checked faster one by one
_SCALARS = (int, float, complex, str, bytes, np.number, np.bool_)


def _alike(a: Any, b: Any) -> bool:
    """Whether a name that was bound again means what it did: 1, 1.0 and True differ, and so do 0.0 and -0.0."""
    if type(a) is not type(b) or type(a) is Tracer:
        return a is b
    if type(a) is tuple:
        return _same_items(a, b)
    if isinstance(a, np.generic):
        return a.tobytes() == b.tobytes()
    return a is b or (type(a) in _SCALARS and a == b and (type(a) is int or repr(a) == repr(b)))


def _same_items(items: Any, before: Sequence[Any]) -> bool:
    return len(items) == len(before) and (all(map(operator.is_, items, before)) or all(map(_alike, items, before)))


class DependencyGuard(Reachability):
    """Build it just before tracing. `holds()` then tells whether all that `roots` can read is still as it was."""

    holds: Callable[[], bool]

    def __init__(self, roots: Sequence[Any]) -> None:
        self._conditions: dict[tuple[str, int], str] = {}
        self._names: dict[str, Any] = {
            "roots": roots,  # a static argument may be known by its id alone, and so must stay alive
            "MISSING": MISSING,
            "alike": _alike,
            "contents": contents,
            "known_value": known_value,
            "same_bits": same_bits,
            "same_items": _same_items,
        }
        super().__init__(roots)
        condition = " and ".join(self._conditions.values()) or "True"
        unbound = (
            "(KeyError, ValueError, TypeError)"  # a global was deleted, a cell emptied, or a tracer left in a frame
        )
        source = f"def holds():\n try: return {condition}\n except {unbound}: return False"
        exec(compile(source, "<fad.guard>", "exec"), self._names)
        self.holds = self._names.pop("holds")  # or the function and its globals would be a cycle

    @contextlib.contextmanager
    def following_caches(self) -> Iterator[None]:
        """Watch too what the function takes from an `lru_cache` while it is traced. The walk cannot look into one."""
        checks = {0: self.holds}

        def add(result: Any) -> None:
            if id(result) not in checks and not issubclass(type(result), _SCALARS):
                checks[id(result)] = DependencyGuard([result]).holds

        token = on_cached.set(add)
        try:
            yield
        finally:
            on_cached.reset(token)
        if len(checks) > 1:
            self.holds = lambda: all(check() for check in checks.values())

    def _require(self, template: str, *values: Any) -> None:
        if (template, id(values[0])) not in self._conditions:
            names = [f"v{len(self._names) + i}" for i in range(len(values))]
            self._names.update(zip(names, values, strict=True))
            self._conditions[template, id(values[0])] = template.format(*names)

    def binding(self, expression: str, holder: Any, value: Any) -> None:
        expression = expression.replace("{}", "{0}")
        if issubclass(type(value), (*_SCALARS, tuple)):
            self._require(f"((now := {expression}) is {{1}} or alike(now, {{1}}))", holder, value)
        else:
            self._require(f"{expression} is {{1}}", holder, value)

    def found(self, x: Any) -> None:
        kind = type(x)
        if kind is Tracer:
            if x._owner.ended and (value := known_value(x)) is not None:
                self._require("same_bits(known_value({}), {})", x, value.copy())
        elif issubclass(kind, np.ndarray):
            self._found_array(x)
        elif kind is dict and len(x) <= _SHORT and all(type(key) is str and key.isidentifier() for key in x):
            self._require("[*{}] == {}", x, [*x])
            for key, value in x.items():
                self.binding(f"{{}}[{key!r}]", x, value)
        elif issubclass(kind, MAPPINGS):
            self._require("same_items({0}.values(), {1}) and same_items({0}, {2})", x, [*x.values()], [*x])
        elif issubclass(kind, COLLECTIONS):
            if kind is list and len(x) <= _SHORT:
                self._require(f"len({{}}) == {len(x)}", x)
                for i, item in enumerate(x):
                    self.binding(f"{{}}[{i}]", x, item)
            elif not issubclass(kind, tuple | frozenset):
                self._require("same_items({}, {})", x, list(x))
        elif issubclass(kind, bytearray | array.array):
            self._require("bytes({}) == {}", x, bytes(x))
        elif adapter_for(x):
            self._require("{}.equals({})", x, x.copy(deep=True))
        elif issubclass(kind, Iterator) and not self._steps and not hasattr(kind, "write"):
            self._require("False", x)  # there is no telling what it will give next

    def _found_array(self, x: np.ndarray) -> None:
        if x.base is None and not x.flags.writeable:
            self._require("not {}.flags.writeable", x)
        elif x.dtype.kind == "O":
            self._require("same_items({}.ravel(), {})", x, x.ravel().tolist())
        elif x.nbytes < _SMALL_BYTES:
            plain = np.asarray(x)
            self._require("{0}.tobytes() == {1} and {0}.shape == {2}", plain, plain.tobytes(), x.shape)
        else:
            self._require("same_bits({}, {})", np.asarray(x), np.array(x))
