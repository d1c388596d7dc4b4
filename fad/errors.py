"""fad's errors and its warning."""

from fad.core.errors import (
    ArgumentError,
    BackendError,
    ConvergenceError,
    EscapeError,
    FadError,
    FadWarning,
    GuardFailed,
    MutationError,
    NaNError,
    NoValueError,
    UnsupportedError,
)

__all__ = [
    "ArgumentError",
    "BackendError",
    "ConvergenceError",
    "EscapeError",
    "FadError",
    "FadWarning",
    "GuardFailed",
    "MutationError",
    "NaNError",
    "NoValueError",
    "UnsupportedError",
]


def __dir__() -> list[str]:
    return __all__
