"""The shorter reach into a function with no source, as at the plain prompt: the globals that it calls are resolved.

Its code is run with a namespace that looks each name up in the real one, so nothing is copied or changed.
"""

from __future__ import annotations

import dis
import functools
import itertools
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from fad.capture.reads import nested_codes

Path = tuple[str, ...]  # ("np", "linalg", "solve")

_NEED_THE_REAL_GLOBALS = frozenset({"STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "globals", "eval", "exec"})


def _is_callee(chain: list[dis.Instruction], following: dis.Instruction) -> bool:
    """Whether the loads of a dotted name are for a call. The compiler then pushes a NULL, or loads a method."""
    first, last = chain[0], chain[-1]
    if last.opname == "LOAD_METHOD" or "NULL" in last.argrepr.replace(last.argval, ""):
        return True
    return following.opname == "PUSH_NULL" if sys.version_info >= (3, 13) else bool((first.arg or 0) & 1)


@functools.lru_cache(maxsize=1024)
def _plan(code: CodeType) -> dict[Path, bool]:
    """The dotted names that are only ever called (True), and those that only lead to others (False)."""
    called: set[Path] = set()
    used: set[Path] = set()
    words = set()
    for part in nested_codes(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for i, step in enumerate(steps):
            words.add(step.argval if step.opname == "LOAD_GLOBAL" else step.opname)
            if step.opname == "LOAD_GLOBAL":
                later = itertools.islice(steps, i + 1, None)
                chain = [step, *itertools.takewhile(lambda s: s.opname in ("LOAD_ATTR", "LOAD_METHOD"), later)]
                (called if _is_callee(chain, steps[i + len(chain)]) else used).add(tuple(s.argval for s in chain))
    if not words.isdisjoint(_NEED_THE_REAL_GLOBALS):
        return {}
    leading = {path[:n] for path in called | used for n in range(1, len(path))}
    return dict.fromkeys(leading - called - used, False) | dict.fromkeys(called - used - leading, True)


class Namespace(dict[str, Any]):
    def __init__(self, real: dict[str, Any], plan: dict[Path, bool], resolve: Callable[[Any], Any]) -> None:
        super().__init__({name: real[name] for name in ("__name__", "__package__", "__builtins__") if name in real})
        self.real, self._plan, self._resolve = real, plan, resolve

    def __missing__(self, name: str) -> Any:
        builtins = self["__builtins__"]
        source = self.real if name in self.real else builtins if isinstance(builtins, dict) else vars(builtins)
        return self.seen((name,), source[name])

    def seen(self, path: Path, value: Any) -> Any:
        if path not in self._plan:
            return value
        if self._plan[path]:
            return self._resolve(value)
        return Attributes(lambda name: self.seen((*path, name), getattr(value, name)))


class Attributes:
    """Stands for an object while one of its attributes is read."""

    __slots__ = ("read",)

    def __init__(self, read: Callable[[str], Any]) -> None:
        self.read = read

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, "read")(name)


def namespace_for(f: FunctionType, resolve: Callable[[Any], Any]) -> dict[str, Any]:
    """The globals to run `f` with."""
    plan = _plan(f.__code__)
    if not plan or type(f.__globals__) is not dict or "__builtins__" not in f.__globals__:
        return f.__globals__
    return Namespace(f.__globals__, plan, resolve)


def real_globals(f: FunctionType) -> dict[str, Any]:
    return f.__globals__.real if isinstance(f.__globals__, Namespace) else f.__globals__
