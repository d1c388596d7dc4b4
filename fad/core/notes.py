"""Notes on how a function was traced, by the user's lines, which `fad.debug.explain` reports."""

from __future__ import annotations

from contextvars import ContextVar

from fad.core.errors import Location, current_location


class Notes:
    """What is known of one of `jit`'s traces."""

    def __init__(self) -> None:
        self.remarks: dict[Location, str] = {}


current_notes: ContextVar[Notes | None] = ContextVar("current_notes", default=None)
"""Set while `jit` traces and compiles a function."""


def note(text: str, location: Location | None = None) -> None:
    """Remark on a line, by default the running one, as in "loop unrolled: its body prints".

    A line keeps only its latest remark. Outside `jit` this does nothing.
    """
    if (notes := current_notes.get()) is not None:
        notes.remarks[location or current_location()] = text
