"""Why a statement cannot be staged."""

from __future__ import annotations

from typing import Any

from fad.core.context import active_stager
from fad.core.errors import user_line


class Obstacle(BaseException):
    """Ends a speculative run. The statement is then run as plain Python, with guards for its branches.

    If one is met after the statement, the whole function is traced again with nothing staged. It is not an `Exception`,
    and the stager remembers it, so the user's code cannot catch it.
    """

    def __init__(self, reason: str, line: str | None = None) -> None:
        """`reason` completes the sentence "It is not staged, because..."."""
        super().__init__(reason)
        self.reason, self.line = reason, line or user_line()
        stager: Any = active_stager.get()
        if stager is not None:
            stager.obstacle = self

    @classmethod
    def of(cls, error: BaseException) -> Obstacle:
        text = str(error.args[0]).partition(". ")[0] if error.args else ""
        return cls(f"tracing it raised {type(error).__name__}: {text}", getattr(error, "line", None))

    def __str__(self) -> str:
        return f"{self.reason}\n  at {self.line}"


class Mismatch(Obstacle):
    """Two paths, or two iterations, leave values that one traced value cannot stand for."""


def with_reason(error: Exception, obstacle: BaseException) -> Exception:
    """`error`, which says that Python needed a value, with why the function's branches could not be staged."""
    error.add_note(f"Its branches cannot be staged, because {obstacle}")
    return error
