"""The errors that fad raises. Each names the line of the user's code that caused it."""

from __future__ import annotations

import linecache
import os
import sys
import warnings
from types import FrameType

from fad.core.context import current_trace

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_LIBRARIES = frozenset({"numpy", "scipy", "pandas", "matplotlib", "contextlib", "functools", "logging", "copy"})


def user_frame() -> FrameType | None:
    """The innermost running frame that belongs neither to fad nor to a library whose functions fad overrides.

    Code that fad generates counts as fad's, and is compiled with a file name such as `<fad.jit>`.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        file = frame.f_code.co_filename
        is_generated = file.startswith("<fad.") or (file == "<string>" and package == "fad")  # as by `dataclass`
        if package not in _LIBRARIES and not file.startswith(_PACKAGE) and not is_generated:
            return frame
        frame = frame.f_back
    return None


def user_line() -> str:
    """The location and source text of the user's current line, for an error message."""
    frame = user_frame()
    if frame is None:
        return "an unknown line"
    file, number = frame.f_code.co_filename, frame.f_lineno
    source = linecache.getline(file, number).strip()
    return f"{file}, line {number}" + (f": {source}" if source else "")


def warn(message: str) -> None:
    """Issue a `FadWarning` that points at the user's line."""
    target, level = user_frame(), 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame is not target:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FadWarning, stacklevel=level)


class FadError(Exception):
    """The base of fad's own errors. Shape and index errors keep NumPy's types instead."""

    def __init__(self, message: str = "", line: str | None = None) -> None:
        super().__init__(message)
        self.line = line or user_line()

    def __str__(self) -> str:
        return f"{self.args[0]}\n  at {self.line}"


class ArgumentError(FadError, TypeError, ValueError):
    """A transform was given, or a function returned, something of the wrong type, shape or structure."""


class _Refusal(FadError):
    """An error that only tracing causes. If user code catches it, the trace raises it again on exit."""

    def __init__(self, message: str = "", line: str | None = None) -> None:
        super().__init__(message, line)
        if (trace := current_trace.get()) is not None:
            trace.refuse(self)


class UnsupportedError(_Refusal, TypeError, NotImplementedError):
    """A traced value reached a function, keyword or kind of array that fad cannot trace."""


class EscapeError(FadError, TypeError):
    """A traced value was turned into a plain number or array, which would drop its derivative."""


class NoValueError(FadError, TypeError):
    """Python needed the concrete value of a tracer that has no single value, as under `vmap` or inside `scan`."""


class MutationError(_Refusal, ValueError):
    """An in-place write cannot be traced with the semantics that it has in NumPy."""


class BackendError(FadError, RuntimeError):
    """A back end is unknown, absent or unable to run the program."""


class NaNError(FadError, FloatingPointError):
    """An operation made a NaN under `debug_nans`."""


class ConvergenceError(FadError, RuntimeError):
    """A solver did not reach a solution, or reached one that has no derivative."""


class GuardFailed(FadError):
    """A `Program` met inputs that take another branch than the one it recorded."""

    def __init__(self, message: str = "", line: str | None = None) -> None:
        # jit catches these on every call that changes branch, so the stack is not searched.
        super().__init__(
            message or "these inputs take another branch than the recorded one; trace again, or use fad.jit",
            line or "a guard of the program",
        )


class FadWarning(UserWarning):
    """fad did less than was asked, such as running a function uncompiled, or did something slightly different."""
