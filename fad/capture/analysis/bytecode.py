"""The names that a function's code reads, taken from its bytecode so that no source is needed."""

from __future__ import annotations

import dis
import functools
from types import CellType, CodeType
from typing import Any, NamedTuple

from fad.capture.source.code_objects import instructions, nested_codes

MISSING: Any = object()
"""Stands for the value of a name that is not bound."""

_NAMES_NO_GLOBAL = ("STORE_", "DELETE_", "IMPORT_NAME")
_ATTRIBUTES = frozenset({"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"})
_REFLECTION = frozenset({"globals", "vars", "eval", "exec", "getattr", "__dict__", "attrgetter", "modules"})


class Reads(NamedTuple):
    """What a function and the functions nested in it may read. Each of these is a superset."""

    globals: frozenset[str]
    attributes: frozenset[str]
    imports: tuple[tuple[str, tuple[str, ...]], ...]
    """Each imported module, with leading dots if it is relative, and the names that are taken from it."""
    assigned: frozenset[str]
    """The globals and cells that it binds."""
    counters: frozenset[str]
    """The globals and cells that it reads only to add a constant to them, as in `calls += 1`."""

    @property
    def reflects(self) -> bool:
        """Whether the code may read names that it does not spell out."""
        return not (_REFLECTION.isdisjoint(self.globals) and _REFLECTION.isdisjoint(self.attributes))


def _counts_up(steps: list[dis.Instruction]) -> bool:
    """Whether these instructions are `name = name <op> constant`. An unknown spelling only counts as a read."""
    return (
        len(steps) == 4
        and steps[1].opname in ("LOAD_CONST", "LOAD_SMALL_INT")
        and steps[2].opname == "BINARY_OP"
        and steps[3].opname in ("STORE_GLOBAL", "STORE_DEREF")
        and steps[3].argval == steps[0].argval
    )


@functools.lru_cache(maxsize=4096)
def reads_of(code: CodeType) -> Reads:
    """An instruction that takes a name, and that this module does not know, is taken to read a global."""
    globals_, attributes, assigned, counted, used = (set[str]() for _ in range(5))
    imports = []
    for part in nested_codes(code):
        steps = instructions(part)
        for i, step in enumerate(steps):
            name = step.argval
            if step.opname in _ATTRIBUTES:
                attributes.add(name)
            elif step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
                assigned.add(name)
            elif step.opname == "IMPORT_NAME":
                level, names = steps[i - 2].argval, steps[i - 1].argval
                imports.append(("." * level + name, names if type(names) is tuple else ()))
            elif step.opcode in dis.hasname and not step.opname.startswith(_NAMES_NO_GLOBAL):
                globals_.add(name)
                (counted if _counts_up(steps[i : i + 4]) else used).add(name)
            elif step.opname.endswith("DEREF"):
                (counted if _counts_up(steps[i : i + 4]) else used).add(name)
    counters = frozenset(counted - used)
    return Reads(frozenset(globals_), frozenset(attributes), tuple(imports), frozenset(assigned), counters)


_SAMPLE = """
def f(cell):
    def g():
        global written
        from package import imported
        written = read.attribute.method(called(), cell, lambda: nested)
"""


@functools.cache
def understands_bytecode() -> bool:
    """Whether `reads_of` is right about a sample. Bytecode changes with each Python, and this one may be untested."""
    try:
        reads = reads_of(compile(_SAMPLE, "<fad.sample>", "exec"))
    except (TypeError, IndexError):
        return False
    return (
        reads.globals >= {"read", "called", "nested"}
        and reads.attributes >= {"attribute", "method"}
        and reads.imports == (("package", ("imported",)),)
        and "written" in reads.assigned
        and not reads.counters
    )


def contents(cell: CellType) -> Any:
    """The value in a closure's cell, or `MISSING`."""
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING
