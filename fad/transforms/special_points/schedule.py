"""Decides when to look closely again. A tie that is structural comes back on every call, and must not slow them all."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from fad.core.errors import Location, warn_special_point
from fad.core.tracing import Tracer

Finding = tuple[str, Location]
"""A warning's message, and the line that it is about."""

findings: ContextVar[list[Finding] | None] = ContextVar("findings", default=None)
"""Where an inspection leaves what it finds, while a `Schedule` is running it."""

_FIRST_LOOKS = 8
_FIRST_COSTLY_LOOKS = 2
_MOST_PATTERNS = 16


def _fingerprint(point: Sequence[Any]) -> int:
    total = 0
    for x in point:
        while type(x) is Tracer:
            x = x._inner
        total = zlib.crc32(np.asarray(x).tobytes(), total)
    return total


class Schedule:
    """The inspections of one function, by *pattern*: a summary of which sites are close, such as their number.

    A pattern is inspected on its first few calls, and then whenever its number of calls doubles. The calls in between
    repeat the last verdict, though at first a warning is repeated only at the very point that it was found at.
    """

    def __init__(self) -> None:
        self._seen: dict[Hashable, tuple[int, list[Finding], int]] = {}
        self._second_looks = 0

    def run(self, pattern: Hashable, point: Sequence[Any], inspect: Callable[[], object], *, is_costly: bool) -> bool:
        """Call `inspect` if it is due, and warn of what it found. Returns whether there was anything."""
        is_known = pattern in self._seen or len(self._seen) < _MOST_PATTERNS
        pattern = pattern if is_known else None  # the rest share one count, and keep no verdict
        calls, found, found_at = self._seen.get(pattern, (0, [], 0))
        calls += 1
        is_due = calls <= (_FIRST_COSTLY_LOOKS if is_costly else _FIRST_LOOKS) or (
            calls >= 128 and calls.bit_count() == 1
        )
        if found and not is_due and self._second_looks < _FIRST_LOOKS and _fingerprint(point) != found_at:
            is_due, self._second_looks = True, self._second_looks + 1
        if is_due:
            token = findings.set(found := [])
            try:
                inspect()
            finally:
                findings.reset(token)
            found_at = _fingerprint(point) if found else 0
        self._seen[pattern] = calls, found if is_known else [], found_at
        for message, location in dict.fromkeys(found):
            warn_special_point(message, location)
        return bool(found)


_schedules: dict[Hashable, Schedule] = {}


def schedule_for(key: Hashable) -> Schedule:
    """The schedule of an uncompiled function, which is known only by a summary of its operations."""
    if len(_schedules) > 1024:
        _schedules.clear()
    return _schedules.get(key) or _schedules.setdefault(key, Schedule())
