"""The state behind `debug_nans`: whether it is on, and which line of the user's code is to blame."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np

from fad.core.arrays import Array
from fad.core.context import debugging_nans, recording_lines
from fad.core.errors import user_line

_blamed: ContextVar[str | None] = ContextVar("blamed", default=None)


def origin() -> str | None:
    """Under `with_lines`, the line of user code that the current operation comes from; otherwise `None`."""
    return (_blamed.get() or user_line()) if recording_lines.get() else None


@contextlib.contextmanager
def with_lines() -> Iterator[None]:
    """Give each equation that is recorded in this block the user's line as its `origin`."""
    token = recording_lines.set(True)
    try:
        yield
    finally:
        recording_lines.reset(token)


@contextlib.contextmanager
def attributed_to(line: str) -> Iterator[None]:
    """Attribute the operations in this block to a line that was recorded earlier, as for an equation run later."""
    token = _blamed.set(line)
    try:
        yield
    finally:
        _blamed.reset(token)


@contextlib.contextmanager
def debug_nans() -> Iterator[None]:
    """Within this block, the first traced operation to make a NaN, forward or backward, raises `NaNError`.

    Inside the block, `jit` interprets its programs instead of running compiled code.

    >>> with fad.debug_nans(), np.errstate(invalid="ignore"):
    ...     fad.grad(lambda x: np.log(x - 2))(1.0)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    fad.core.errors.NaNError: log made a NaN
      at ...np.log(x - 2)...
    """
    token = debugging_nans.set(True)
    try:
        with with_lines():
            yield
    finally:
        debugging_nans.reset(token)


def has_nan(x: Array) -> bool:
    return x.dtype.kind in "fc" and bool(np.isnan(x).any())
