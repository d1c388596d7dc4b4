"""The state behind `debug_nans`: whether it is on, and which line of the user's code is to blame."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from fad.core.errors import NaNError, user_line

watching: ContextVar[bool] = ContextVar("watching", default=False)
_blamed: ContextVar[str | None] = ContextVar("blamed", default=None)


def origin() -> str | None:
    """The user's line that the running operation comes from, if NaNs are being watched for."""
    return (_blamed.get() or user_line()) if watching.get() else None


@contextlib.contextmanager
def attributed_to(line: str) -> Iterator[None]:
    """Blame what runs inside on a line that was noted earlier."""
    token = _blamed.set(line)
    try:
        yield
    finally:
        _blamed.reset(token)


@contextlib.contextmanager
def debug_nans() -> Iterator[None]:
    """Within this block, the first traced operation to make a NaN, forward or backward, raises `NaNError`.

    Compiled functions are interpreted meanwhile.

    >>> with fad.debug_nans(), np.errstate(invalid="ignore"):
    ...     fad.grad(lambda x: np.log(x - 2))(1.0)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    fad.core.errors.NaNError: log made a NaN
      at ...np.log(x - 2)...
    """
    token = watching.set(True)
    try:
        yield
    finally:
        watching.reset(token)


def _has_nan(x: Any) -> bool:
    return x.dtype.kind in "fc" and bool(np.isnan(x).any())


def check(name: str, args: Sequence[Any], results: Sequence[Any]) -> None:
    """Raise if an operation made a NaN: its results have one where its operands do not explain it."""
    if name == "scale":  # its zero hides what the plain product would show, and its factors come from plain NumPy
        with np.errstate(all="ignore"):
            if _has_nan(args[0] * args[1]):
                raise NaNError("the chain rule met a NaN, or zero times infinity (otherwise taken as 0)", origin())
    elif any(map(_has_nan, results)) and not any(map(_has_nan, args)):
        raise NaNError(f"{name} made a NaN", origin())
