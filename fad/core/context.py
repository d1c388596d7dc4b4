"""The state of the running thread or task: which traces are active, and whether `debug_nans` is on."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fad.core.tracing import Trace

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
