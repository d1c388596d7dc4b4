"""The shorter reach into a function with no source, as at the plain prompt: the globals that it calls are resolved.

Where its code loads a global in order to call it or a member of it, the name is changed to `np.linalg.solve()`, say.
It is run with a namespace that understands such names, and looks all others up in the real one.
"""

from __future__ import annotations

import dis
import itertools
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from fad.capture.source.code_objects import instructions, nested_codes

_NEED_THE_REAL_GLOBALS = frozenset({"STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "globals", "eval", "exec"})
_MOST_NAMES = 128  # a further one would not fit the instruction's one byte, of which a bit is a flag


def _is_callee(chain: list[dis.Instruction], following: dis.Instruction) -> bool:
    """Whether the loads of a dotted name are for a call. The compiler then pushes a NULL, or loads a method."""
    first, last = chain[0], chain[-1]
    if last.opname == "LOAD_METHOD" or "NULL" in last.argrepr.replace(last.argval, ""):
        return True
    return following.opname == "PUSH_NULL" if sys.version_info >= (3, 13) else bool((first.arg or 0) & 1)


def _renamed(code: CodeType) -> CodeType:
    steps, names, bytecode = instructions(code), list(code.co_names), bytearray(code.co_code)
    for i, step in enumerate(steps):
        if step.opname == "LOAD_GLOBAL" and len(names) < _MOST_NAMES:
            later = itertools.islice(steps, i + 1, None)
            chain = [step, *itertools.takewhile(lambda s: s.opname in ("LOAD_ATTR", "LOAD_METHOD"), later)]
            if _is_callee(chain, steps[i + len(chain)]):
                if (name := ".".join([link.argval for link in chain]) + "()") not in names:
                    names.append(name)
                bytecode[step.offset + 1] = names.index(name) << 1 | bytecode[step.offset + 1] & 1
    constants = tuple([_renamed(c) if isinstance(c, CodeType) else c for c in code.co_consts])
    return code.replace(co_code=bytes(bytecode), co_names=tuple(names), co_consts=constants)


def with_callees_named(code: CodeType) -> CodeType | None:
    """The code to run in a `Namespace`, unless it needs its real globals."""
    steps = [step for part in nested_codes(code) for step in instructions(part)]
    words = {step.argval if step.opname == "LOAD_GLOBAL" else step.opname for step in steps}
    return _renamed(code) if words.isdisjoint(_NEED_THE_REAL_GLOBALS) else None


class Namespace(dict[str, Any]):
    def __init__(self, real: dict[str, Any], resolve: Callable[[Any], Any]) -> None:
        super().__init__({name: real[name] for name in ("__name__", "__package__", "__builtins__") if name in real})
        self.real, self._resolve = real, resolve

    def __missing__(self, name: str) -> Any:
        first, *path = name.removesuffix("()").split(".")
        builtins = self.get("__builtins__", __builtins__)
        source = self.real if first in self.real else builtins if isinstance(builtins, dict) else vars(builtins)
        if first not in source:
            raise NameError(f"name {first!r} is not defined", name=first)
        return self._callee(source[first], len(path)) if name.endswith("()") else source[first]

    def _callee(self, x: Any, steps: int) -> Any:
        """What stands for `x`, from which the callee is this many attributes away."""
        return Attributes(x, lambda x, name: self._callee(getattr(x, name), steps - 1)) if steps else self._resolve(x)


class Attributes:
    """Stands for an object while one of its attributes is read or set."""

    __slots__ = ("parts",)

    def __init__(self, x: Any, read: Callable[[Any, str], Any], write: Callable[..., None] = setattr) -> None:
        object.__setattr__(self, "parts", (x, read, write))

    def __getattribute__(self, name: str) -> Any:
        x, read, _ = object.__getattribute__(self, "parts")
        return read(x, name)

    def __setattr__(self, name: str, value: Any) -> None:
        x, _, write = object.__getattribute__(self, "parts")
        write(x, name, value)
