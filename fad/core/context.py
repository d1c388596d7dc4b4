"""The state of the running thread or task: which traces are active, and whether `debug_nans` is on."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from fad.core.tracing import Trace, Tracer


class StagerInterface(Protocol):
    """Stages Python's loops and branches; see `fad.transforms.regions`. It is told of what it may have to undo."""

    def writing(self, root: Tracer) -> None:
        """The storage `root` is about to be written to."""

    def exporting(self, root: Tracer) -> None:
        """A library is about to get the memory of the placeholder `root`."""

    def refreshing(self, view: Any) -> None:
        """A view has read its value again."""

    def formatting(self) -> None:
        """A traced number that has no value is turned into text."""

    def entering(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """What a transform calls in place of the user's hooked function."""


active_stager: ContextVar[StagerInterface | None] = ContextVar("active_stager", default=None)
"""Set while a function is traced with its loops staged."""

current_trace: ContextVar[Trace | None] = ContextVar("current_trace", default=None)
"""The innermost trace whose function is running."""

staging_scope: ContextVar[Trace | None] = ContextVar("staging_scope", default=None)
"""The innermost trace that records every operation, even one whose operands are all plain arrays."""

no_outer_writes_scope: ContextVar[Trace | None] = ContextVar("no_outer_writes_scope", default=None)
"""The innermost `vmap` or control-flow body.

It is traced once but may run any number of times, so it may not write to arrays made outside it.
"""

debugging_nans: ContextVar[bool] = ContextVar("debugging_nans", default=False)
"""True inside `debug_nans`."""

recording_lines: ContextVar[bool] = ContextVar("recording_lines", default=False)
"""Whether each recorded equation gets the user's line as its `origin`. It slows tracing; `debug_nans` turns it on."""


def explicit_body() -> Trace | None:
    """`no_outer_writes_scope`, past any of Python's own loops and branches, which need not be staged."""
    scope: Any = no_outer_writes_scope.get()
    while scope is not None and scope.is_speculative:
        scope = scope.outer_scope
    return scope
