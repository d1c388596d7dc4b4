"""The tracers that a custom rule closes over. The rule may run after the `vmap` or loop that made them has ended."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from fad.capture.analysis.reachability import reachable_tracers
from fad.core.arrays import Array
from fad.core.tracing import Tracer, as_tracer


def closed_over(f: object) -> list[Tracer]:
    """The tracers reachable from a function or its rules that will have no value once their trace has ended."""
    return [x for x in reachable_tracers([f]) if not (x._owner.ended or x._owner.carries_values)]


@contextlib.contextmanager
def rebinding(tracers: Sequence[Tracer], values: Sequence[Array]) -> Iterator[None]:
    """Within the block, each tracer takes the value beside it in `values`."""
    before = [(x._owner, x._inner, x._tag, x._view) for x in tracers]
    for x, new in zip(tracers, list(map(as_tracer, values)), strict=True):
        x._owner, x._inner, x._tag, x._view = new._owner, new._inner, new._tag, None
    try:
        yield
    finally:
        for x, state in zip(tracers, before, strict=True):
            x._owner, x._inner, x._tag, x._view = state
