"""The names that a function's code reads, taken from its bytecode so that no source is needed."""

from __future__ import annotations

import dis
import functools
import re
from types import CodeType
from typing import NamedTuple

from fad.capture.source.code_objects import instructions, nested_codes

_LOADS = {
    "LOAD_GLOBAL": "global",
    "LOAD_NAME": "global",
    "LOAD_FROM_DICT_OR_GLOBALS": "global",
    "LOAD_DEREF": "cell",
    "LOAD_CLASSDEREF": "cell",
    "LOAD_FROM_DICT_OR_DEREF": "cell",
    "LOAD_ATTR": "attribute",
    "LOAD_METHOD": "attribute",
    "LOAD_SUPER_ATTR": "attribute",
    "IMPORT_FROM": "attribute",
}

# What follows the load of a log or a counter, whose value the function never uses.
_KEY = r"LOAD_(?:CONST|FAST|DEREF) "
_ONLY_UPDATED = re.compile(
    rf"""(?x)
      (?:{_KEY}\ BINARY_SUBSCR\ )? LOAD_(?:ATTR|METHOD):(?:append|appendleft|extend)\      # log[key].append(...)
    | LOAD_(?:ATTR|METHOD):add\                                                            # seen.add(...)
    | LOAD_CONST\ BINARY_OP\ (?:STORE_GLOBAL|STORE_DEREF|SWAP\ STORE_ATTR):SAME\           # count += 1
    | {_KEY}\ COPY\ COPY\ BINARY_SUBSCR\ LOAD_CONST\ BINARY_OP\ SWAP\ SWAP\ STORE_SUBSCR\  # counts[key] += 1
    | {_KEY}\ STORE_SUBSCR\                                                                # log[key] = ...
    """
)
_LONGEST_UPDATE = 9  # instructions

_REFLECTION = frozenset(
    {"getattr", "hasattr", "vars", "__dict__", "attrgetter", "methodcaller", "asdict", "astuple", "copy", "deepcopy"}
)


class Reads(NamedTuple):
    """Each name maps to whether its value is used, rather than just appended to or counted up."""

    globals: dict[str, bool]
    cells: dict[str, bool]
    attributes: dict[str, bool]
    imports: list[str]  # a relative one starts with dots
    assigned: set[str]  # the globals and cells that it binds

    @property
    def reflects(self) -> bool:
        """Whether the code may read attributes that it does not name."""
        names = {*self.globals, *self.attributes}
        return not _REFLECTION.isdisjoint(names if "copy" in self.globals else names - {"copy"})


def _spelled(instruction: dis.Instruction, loaded: str) -> str:
    if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return f"{instruction.opname}:{instruction.argval} "
    same = instruction.opname.startswith("STORE_") and instruction.argval == loaded
    return f"{instruction.opname}:SAME " if same else f"{instruction.opname} "


@functools.lru_cache(maxsize=4096)
def reads_of(code: CodeType) -> Reads:
    reads = Reads({}, {}, {}, [], set())
    tables = {"global": reads.globals, "cell": reads.cells, "attribute": reads.attributes}
    for part in nested_codes(code):
        steps = instructions(part)
        for i, step in enumerate(steps):
            if step.opname in _LOADS:
                table, name = tables[_LOADS[step.opname]], step.argval
                after = "".join([_spelled(later, name) for later in steps[i + 1 : i + 1 + _LONGEST_UPDATE]])
                table[name] = table.get(name, False) or not _ONLY_UPDATED.match(after)
            elif step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
                reads.assigned.add(step.argval)
            elif step.opname == "IMPORT_NAME":
                reads.imports.append("." * steps[i - 2].argval + step.argval)
                reads.attributes.update(dict.fromkeys(step.argval.split("."), True))
            elif step.opname == "MATCH_CLASS":
                reads.attributes["__dict__"] = True
    return reads
