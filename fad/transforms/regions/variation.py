"""What a traced value depends on. That decides whether a guard can give Python its value."""

from __future__ import annotations

import enum
from typing import Any

from fad.core.ir import Var
from fad.core.staging import StagingTrace
from fad.core.tracing import Tracer, strip_constant


class Level(enum.IntEnum):
    CONSTANT = 0
    """The same in every call, perhaps behind a guard."""
    DISCRETE = 1
    """Depends on the integer and boolean arguments of `jit`."""
    DATA = 2
    """Depends on its other arguments."""
    UNKNOWN = 3
    """Has no single value: it differs between iterations, or between the members of a batch."""


def innermost_staged(x: Any) -> Any:
    """`x` without the derivatives around it: plain, or a tracer of a staging trace or of `vmap`."""
    x = strip_constant(x)
    while type(x) is Tracer and x._owner.carries_values:
        x = strip_constant(x._inner)
    return x


class Variation:
    """The levels of the variables of the running traces, found on demand."""

    def __init__(self) -> None:
        self._levels: dict[Var, Level] = {}

    def of(self, x: Any) -> Level:
        x = innermost_staged(x) if type(x) is Tracer else x
        if type(x) is not Tracer:
            return Level.CONSTANT
        if not isinstance(x._owner, StagingTrace):
            return Level.UNKNOWN
        return self._of_variable(x._tag, x._owner) if type(x._tag) is Var else Level.CONSTANT

    def _of_variable(self, target: Var, trace: StagingTrace) -> Level:
        levels, pending = self._levels, [target]
        while pending:
            var = pending[-1]
            if trace.is_guarded(var):
                levels[var] = Level.CONSTANT
            elif var in levels:
                pass
            elif (equation := trace.producer(var)) is None:
                levels[var] = self._of_input(var, trace)
            else:
                operands = [a for a in equation.inputs if type(a) is Var]
                if unknown := [a for a in operands if a not in levels]:
                    pending += unknown
                    continue
                levels[var] = max([levels[a] for a in operands], default=Level.CONSTANT)
            pending.pop()
        return levels[target]

    def _of_input(self, var: Var, trace: StagingTrace) -> Level:
        if (outer := trace.captured_as(var)) is not None:
            return self.of(outer)
        if not trace.has_example(var):
            return Level.UNKNOWN
        return Level.DISCRETE if var.type.dtype.kind in "bi" else Level.DATA
