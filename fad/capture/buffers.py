"""Arrays that may be written a traced value later. Until then NumPy itself computes with them, so nothing is recorded."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fad.core.tracing import CONSTANT, Tracer, released
from fad.numpy.creation import writable
from fad.numpy.loans import is_buffer, memory_of
from fad.numpy.views import check_writable, root_of

PLAIN, BUFFERS, TRACED = range(3)
"""What some arguments hold: no tracers, only ones with plain values, or something that a transform follows."""

_NESTING = frozenset({Tracer, list, tuple, dict, slice})
_DEEPEST = 8  # lists may contain themselves


def survey(values: Iterable[Any], depth: int = 0) -> int:
    found = PLAIN
    for x in values:
        kind = type(x)
        if kind is Tracer:
            if (x.tag is not None and not x.trace.ended) or type(released(x)) is Tracer:
                return TRACED
            found = BUFFERS
        elif kind in _NESTING or isinstance(x, tuple):
            parts = x.values() if kind is dict else (x.start, x.stop, x.step) if kind is slice else x
            if depth < _DEEPEST and not _NESTING.isdisjoint(map(type, parts)):
                found = max(found, survey(parts, depth + 1))
                if found == TRACED:
                    return TRACED
    return found


def unwrapped(x: Any, array_of: Callable[[Tracer], np.ndarray]) -> Any:
    """`x`, in which `survey` found nothing traced, with plain values for its tracers."""
    kind = type(x)
    if kind is Tracer:
        if is_buffer(x):
            return array_of(x)
        value = released(x).copy()
        return np.asarray(value) if isinstance(x, np.ndarray) else value if isinstance(x, np.generic) else value.item()
    if kind is slice or not survey([x]):
        return x
    if kind is dict:
        return {key: unwrapped(value, array_of) for key, value in x.items()}
    return getattr(kind, "_make", kind)([unwrapped(item, array_of) for item in x])


def as_buffer(new: Any) -> Any:
    """An array that nothing else refers to, as a buffer if a transform is running."""
    return writable(new, CONSTANT) if type(new) is np.ndarray and new.ndim and new.flags.writeable else new


def _references(x: Any) -> int:
    return sys.getrefcount(x)


def _measure() -> tuple[int, int, int]:
    named = np.ones(2)[:1]
    return _references(np.ones(2)), _references(named), sys.getrefcount(named.base)


# Measured, since what the interpreter itself adds to a count depends on its version.
_UNNAMED, _NAMED_ONCE, _ONE_VIEW = _measure()


def _claim(limit: int) -> Callable[[Any], Any]:
    def claim(x: Any) -> Any:
        if type(x) is not np.ndarray or sys.getrefcount(x) > limit:
            return x
        if x.base is None:
            return as_buffer(x)
        alone = type(x.base) is np.ndarray and x.base.base is None and sys.getrefcount(x.base) <= _ONE_VIEW
        return as_buffer(x) if alone and x.flags.forc else x

    return claim


claim_result, claim_variable = _claim(_UNNAMED), _claim(_NAMED_ONCE)
"""A plain array as a buffer, if it has no alias that would miss a write: no other name, holder or view."""


class _Target:
    """Stands for a buffer on the left of an assignment to its items."""

    __slots__ = ("buffer",)

    def __init__(self, buffer: Tracer) -> None:
        self.buffer: Any = buffer

    def __getitem__(self, key: Any) -> Any:
        return self.buffer[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        found = survey((key, value))
        if found != TRACED and is_buffer(self.buffer):
            check_writable(root_of(self.buffer))
            key, value = unwrapped((key, value), lambda x: released(x).copy()) if found else (key, value)
            if (memory := memory_of(self.buffer)).flags.writeable:
                memory[key] = value
                return
            del memory
        self.buffer[key] = value


def target(x: Any) -> Any:
    return _Target(x) if type(x) is Tracer and x.tag is None else x
