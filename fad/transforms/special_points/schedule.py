"""Decides when to look closely again. A tie that is structural comes back on every call, and must not slow them all."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextvars import ContextVar

from fad.core.errors import Location, warn_special_point

Finding = tuple[str, Location]
"""A warning's message, and the line that it is about."""

findings: ContextVar[list[Finding] | None] = ContextVar("findings", default=None)
"""Where an inspection leaves what it finds, while a `Schedule` is running it."""

_FIRST_LOOKS = 8
_FIRST_COSTLY_LOOKS = 2
_MOST_PATTERNS = 16


class Schedule:
    """The inspections of one function, by *pattern*: a summary of which sites are close, such as their number.

    A pattern is inspected on its first few calls, and then whenever its number of calls doubles. The calls in between
    repeat the last verdict.
    """

    def __init__(self) -> None:
        self._seen: dict[Hashable, tuple[int, list[Finding]]] = {}

    def run(self, pattern: Hashable, inspect: Callable[[], object], *, is_costly: bool = False) -> bool:
        """Call `inspect` if it is due, and warn of what it found. Returns whether there was anything."""
        is_known = pattern in self._seen or len(self._seen) < _MOST_PATTERNS
        pattern = pattern if is_known else None  # the rest share one count, and keep no verdict
        calls, found = self._seen.get(pattern, (0, []))
        calls += 1
        if calls <= (_FIRST_COSTLY_LOOKS if is_costly else _FIRST_LOOKS) or (calls >= 128 and calls.bit_count() == 1):
            token = findings.set(found := [])
            try:
                inspect()
            finally:
                findings.reset(token)
        self._seen[pattern] = calls, found if is_known else []
        for message, location in dict.fromkeys(found):
            warn_special_point(message, location)
        return bool(found)


_schedules: dict[Hashable, Schedule] = {}


def schedule_for(key: Hashable) -> Schedule:
    """The schedule of an uncompiled function, which is known only by a summary of its operations."""
    if len(_schedules) > 1024:
        _schedules.clear()
    return _schedules.get(key) or _schedules.setdefault(key, Schedule())
