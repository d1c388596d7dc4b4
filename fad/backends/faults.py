"""Reports an exception inside the compiler as a `BackendError`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from fad.core.errors import BackendError, FadError


@contextlib.contextmanager
def reporting_faults(backend: str) -> Iterator[None]:
    """Wraps a compilation, since a bare `IndexError` from the compiler would look like the user's own error."""
    try:
        yield
    except (FadError, MemoryError, Warning):
        raise
    except Exception as error:
        raise BackendError(
            f"the {backend!r} back end failed to compile this function ({type(error).__name__}: {error}). This is a "
            "bug in fad. Until it is fixed, choose another back end or leave out jit"
        ) from error
