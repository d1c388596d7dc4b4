"""The traced values that a custom rule closes over. It may run after their `vmap` or loop has ended."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from fad.capture.analysis.reachability import reachable_tracers
from fad.core.arrays import Array
from fad.core.tracing import Tracer, as_tracer


def closed_over(f: Any) -> list[Tracer]:
    """The tracers within reach of a function or its rules, that will have no value once their trace has ended."""
    return [x for x in reachable_tracers([f]) if not (x._owner.ended or x._owner.carries_values)]


@contextlib.contextmanager
def standing_in(tracers: Sequence[Tracer], values: Sequence[Array]) -> Iterator[None]:
    """Make each tracer stand for another value, for a time."""
    before = [(x._owner, x._inner, x._tag, x._view) for x in tracers]
    for x, new in zip(tracers, list(map(as_tracer, values)), strict=True):
        x._owner, x._inner, x._tag, x._view = new._owner, new._inner, new._tag, None
    try:
        yield
    finally:
        for x, state in zip(tracers, before, strict=True):
            x._owner, x._inner, x._tag, x._view = state
