"""Notes on how a function was traced and compiled, by the user's lines, which `fad.debug.explain` reports."""

from __future__ import annotations

import collections
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from fad.core.errors import Location, current_location

if TYPE_CHECKING:
    from fad.core.ir import Equation

_MOST_LOOKUPS = 16  # of the line of one kind of equation, since searching the stack is slow
_MOST_GUARDS = 1000


def _kind_of(equation: Equation) -> tuple[Any, ...]:
    """What the passes leave unchanged of most equations."""
    return equation.primitive.name, *[v.type for v in equation.outputs]


class Notes:
    """What is known of one of `jit`'s traces."""

    ALWAYS_FUSED = frozenset(
        {"add", "subtract", "multiply", "divide", "negative", "scale", "square", "sqrt", "exp", "log", "sin", "cos"}
        | {"tanh", "where", "cast", "maximum", "minimum", "less", "greater", "equal", "sum", "stop_gradient"}
        | {"reshape", "transpose", "broadcast", "slice", "set_slice", "add_slice", "embed", "gather", "concatenate"}
    )
    """The commonest primitives, whose lines are not worth finding."""

    def __init__(self) -> None:
        self.remarks: dict[Location, str] = {}
        self.guards: list[tuple[Location, int]] = []  # with a hash of the value that Python branched on
        self.steps: collections.Counter[str] = collections.Counter()  # of the plan, by their kind
        self.host_calls: dict[tuple[str, tuple[Location, ...]], bool] = {}  # each with whether it is in a loop
        self._caller = current_location()
        self._lines: dict[tuple[Any, ...], list[Location]] = {}

    def staged(self, equation: Equation) -> None:
        lines = self._lines.setdefault(_kind_of(equation), [])
        if len(lines) < _MOST_LOOKUPS:
            lines.append(current_location())

    def guarded(self, value: Any) -> None:
        if len(self.guards) < _MOST_GUARDS:
            self.guards.append((current_location(), hash(value.tobytes())))

    def on_host(self, equation: Equation, in_loop: bool) -> None:
        """Compiled code calls back into Python for this equation. Those that a transform made have no line."""
        kind = _kind_of(equation)
        lines = self._lines.get(kind) or [x for other, xs in self._lines.items() if other[0] == kind[0] for x in xs]
        lines = [x for x in dict.fromkeys(x.caller or x for x in lines) if x != (self._caller.caller or self._caller)]
        name = f"{kind[0]} of {equation.params['sampler']}" if "sampler" in equation.params else kind[0]
        self.host_calls[name, tuple(lines)] = in_loop or self.host_calls.get((name, tuple(lines)), False)


current_notes: ContextVar[Notes | None] = ContextVar("current_notes", default=None)
"""Set while `jit` traces and compiles a function."""


def note(text: str, location: Location | None = None) -> None:
    """Remark on a line, by default the running one, as in "loop unrolled: its body prints".

    A line keeps only its latest remark. Outside `jit` this does nothing.
    """
    if (notes := current_notes.get()) is not None:
        notes.remarks[location or current_location()] = text
