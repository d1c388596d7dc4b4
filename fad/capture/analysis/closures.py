"""Snapshots a function's free variables and globals, for a call that happens later."""

from __future__ import annotations

from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from fad.capture.analysis.bytecode import MISSING, contents, reads_of
from fad.capture.source.recompiling import copy_of, original_code


def as_it_is_now(f: Any) -> Callable[[], Any]:
    """Returns a function that gives `f` later, with the current values of the cells and globals that it only reads."""
    if type(f) is not FunctionType:
        return lambda: f
    reads, cells = reads_of(original_code(f.__code__)), dict(zip(f.__code__.co_freevars, f.__closure__ or ()))

    def variables() -> dict[str, Any]:
        found = {name: f.__globals__.get(name, MISSING) for name in reads.globals}
        return found | {name: contents(cell) for name, cell in cells.items()}

    then = {name: x for name, x in variables().items() if name not in reads.assigned and x is not MISSING}

    def later() -> Any:
        rebound = {name: then[name] for name, x in variables().items() if then.get(name, x) is not x}
        if not rebound:
            return f
        closure = tuple([CellType(rebound.pop(name)) if name in rebound else cell for name, cell in cells.items()])
        needs_own_globals = rebound and reads.assigned.isdisjoint(f.__code__.co_names)  # a copy would lose its writes
        return copy_of(f, f.__code__, f.__globals__ | rebound if needs_own_globals else f.__globals__, closure)

    return later
