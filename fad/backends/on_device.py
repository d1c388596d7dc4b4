"""What `jit` knows of arrays that live in a back end's own memory."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from fad.core.values import as_value


class OnDevice:
    """The base class of device arrays. Their `__array__` copies them to the host."""

    __slots__ = ()

    backend: ClassVar[str]
    """The name of the only back end whose compiled functions accept this array."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def on_host(x: Any) -> Any:
    """A device array as an ndarray or a NumPy scalar, and anything else as it is."""
    return as_value(x) if issubclass(type(x), OnDevice) else x
