"""Fallback for functions with no source: patch the bytecode so that calls of globals go through `resolve`.

Where the code loads a global in order to call it or one of its attributes, the global's name is replaced by one such as
`np.linalg.solve()`. The function then runs with a `Namespace` as its globals, which resolves such names and looks all
others up in the real globals.
"""

from __future__ import annotations

import dis
import functools
import itertools
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from fad.capture.source.code_objects import instructions, nested_codes

_NEED_THE_REAL_GLOBALS = frozenset({"STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "globals", "eval", "exec"})
_MOST_NAMES = 128  # a higher index would not fit the instruction's argument byte, of which one bit is a flag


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


@functools.cache
def _can_patch() -> bool:
    """Whether a sample is patched as it should be. Bytecode changes with each Python, and this one may be untested."""
    sample = eval("lambda: (f(x), x.bit_length(), x.real)").__code__
    patched = _renamed(sample)
    steps = instructions(patched)
    # It is read before it is run, since wrong bytecode can crash the process.
    if [step.opname for step in steps] != [step.opname for step in instructions(sample)]:
        return False
    if [step.argval for step in steps if step.opname == "LOAD_GLOBAL"] != ["f()", "x", "x.bit_length()", "x"]:
        return False
    try:
        return FunctionType(patched, Namespace({"f": abs, "x": -4}, lambda f: lambda *args: [f(*args)]))() == (
            [4],
            [3],
            -4,
        )
    except NameError:  # the interpreter does not ask `Namespace.__missing__`
        return False


def with_callees_named(code: CodeType) -> CodeType | None:
    """The patched code to run in a `Namespace`; `None` if the code needs its real globals, or cannot be patched."""
    steps = [step for part in nested_codes(code) for step in instructions(part)]
    words = {step.argval if step.opname == "LOAD_GLOBAL" else step.opname for step in steps}
    return _renamed(code) if words.isdisjoint(_NEED_THE_REAL_GLOBALS) and _can_patch() else None


class Namespace(dict[str, Any]):
    """The globals of a patched function. A name that ends in `()` gives the resolved callee."""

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
        """`resolve(x)`, or a proxy for `x` that resolves the callee, which is `steps` attributes further on."""
        return Attributes(x, lambda x, name: self._callee(getattr(x, name), steps - 1)) if steps else self._resolve(x)


class Attributes:
    """A proxy for `x` in one attribute access, which calls `read(x, name)` or `write(x, name, value)`."""

    __slots__ = ("parts",)

    def __init__(self, x: Any, read: Callable[[Any, str], Any], write: Callable[..., None] = setattr) -> None:
        object.__setattr__(self, "parts", (x, read, write))

    def __getattribute__(self, name: str) -> Any:
        x, read, _ = object.__getattribute__(self, "parts")
        return read(x, name)

    def __setattr__(self, name: str, value: Any) -> None:
        x, _, write = object.__getattribute__(self, "parts")
        write(x, name, value)
