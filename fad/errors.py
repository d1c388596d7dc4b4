"""fad's errors and its warnings."""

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
    SpecialPointWarning,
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
    "SpecialPointWarning",
    "UnsupportedError",
]


def __dir__() -> list[str]:
    return __all__
