"""Finds the tracers that objects hold. It follows the garbage collector's references, so it runs none of their code."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Iterable
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from fad.core import tree
from fad.core.context import current_trace
from fad.core.ir import Program
from fad.core.tracing import Trace, Tracer
from fad.core.values import SubclassTracer, data_of

PLAIN, PLACEHOLDERS, TRACED = range(3)
"""What objects hold: no tracers, only tracers that hold plain values, or at least one traced value."""

_LEAVES = frozenset({bool, int, float, complex, str, bytes, type(None), CodeType, FrameType, *np.sctypeDict.values()})
_SIZED = frozenset({list, tuple, dict, set, frozenset})
_MOST_OBJECTS = 20_000


def is_live(x: Any) -> bool:
    """Whether a running transform follows the tracer `x`."""
    while type(x) is Tracer:
        if x._view is not None:
            x._view.refresh(x)
        if x._tag is not None and not (x._owner.ended and x._owner.carries_values):
            return True
        if x._owner.follows_constants and not x._owner.ended:
            return True
        x = x._inner
    return False


class Search:
    """A search for tracers, nearest first. It sets aside the functions, classes and modules that it meets."""

    def __init__(self) -> None:
        self.found = PLAIN
        self.definitions: list[Any] = []
        self.seen: dict[int, Any] = {}
        self.count = 0  # of the objects and items that it has met

    def through(self, values: Iterable[Any], most: int = _MOST_OBJECTS) -> bool:
        """Search `values` and what they hold. Returns False if it left some out, so as to meet about `most` in all."""
        seen, is_complete = self.seen, True
        while values:
            holders, parts = [], []
            for x in values:
                if (kind := type(x)) in _LEAVES or id(x) in seen:
                    continue
                if kind is Tracer:
                    self.found = TRACED if is_live(x) else PLACEHOLDERS
                    if self.found == TRACED:
                        return True
                elif kind is np.ndarray:
                    if x.dtype.kind == "O":
                        seen[id(x)] = x
                        parts += x.ravel().tolist()
                elif self.count >= most:
                    return False
                elif kind in _SIZED and len(x) > most:
                    is_complete = False
                else:
                    seen[id(x)] = x
                    self.count += 1 + (len(x) if kind in _SIZED else 3)
                    if kind is FunctionType:
                        self.definitions.append(x)
                        parts += (*(x.__closure__ or ()), x.__defaults__, x.__kwdefaults__, vars(x) or None)
                    elif issubclass(kind, type | ModuleType):
                        self.definitions.append(x)
                    elif kind is weakref.ref:
                        parts.append(x())
                    elif not issubclass(kind, Trace | Program):
                        holders.append(x)
            values = parts + gc.get_referents(*holders)
        return is_complete


def held_by(x: Any) -> int:
    """Whether `x` is `PLAIN`, or holds `PLACEHOLDERS` or anything `TRACED`, at any depth that is quick to search."""
    search = Search()
    search.through((x,))
    return search.found


def retraction(arguments: Any) -> Callable[[], None]:
    """A function that withdraws the refusals made from now on, for when fad finds another way to make a call."""
    traces = {current_trace.get()}
    for x in tree.leaves(arguments):
        x = data_of(x) if type(x) is SubclassTracer else x
        while type(x) is Tracer:
            traces.add(x._owner)
            x = x._inner
    earlier = {trace: trace.escape for trace in traces if trace is not None}

    def retract() -> None:
        for trace, refusal in earlier.items():
            trace.escape = refusal

    return retract
