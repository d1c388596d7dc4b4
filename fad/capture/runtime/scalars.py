"""The hooks that `fad.capture.source.scalars` adds: for `case True`, and for code that handles arithmetic errors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from typing_extensions import override

from fad.array.checked import catching, check_error_state
from fad.array.mixed import settled as settled
from fad.capture.runtime.inspection import singleton
from fad.core.tracing import staging_observer


class _Singleton(type):
    """A class whose instances are one bool, traced or not."""

    value: bool

    @override
    def __instancecheck__(cls, x: Any) -> bool:
        return singleton(x) is cls.value


IsTrue, IsFalse = _Singleton("IsTrue", (), {"value": True}), _Singleton("IsFalse", (), {"value": False})


class Catching:
    """The body of a `try` that has handlers. Operations in it raise the errors that they would on plain values."""

    __slots__ = ("_tokens",)

    def __enter__(self) -> None:
        self._tokens = catching.set(True), staging_observer.set(check_error_state)

    def __exit__(self, *error: object) -> None:
        catching.reset(self._tokens[0])
        staging_observer.reset(self._tokens[1])


@contextlib.contextmanager
def _suppressing(manager: contextlib.suppress) -> Iterator[None]:
    with manager, Catching():
        yield


@contextlib.contextmanager
def _observing(manager: np.errstate) -> Iterator[None]:
    token = staging_observer.set(check_error_state)
    try:
        with manager:
            yield
    finally:
        staging_observer.reset(token)


def error_handling(manager: Any) -> Any:
    """The hook on the object of a `with` statement, for `contextlib.suppress` and `np.errstate`."""
    kind = type(manager)
    return (
        _suppressing(manager)
        if kind is contextlib.suppress
        else _observing(manager)
        if kind is np.errstate
        else manager
    )
