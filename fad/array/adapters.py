"""Adapters for other libraries' arrays, which can hold traced values and keep semantics such as pandas' labels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.core.arrays import Array
from fad.core.overrides import load_overrides
from fad.core.tracing import Tracer


class Adapter(NamedTuple):
    """How traced values work with one library's arrays."""

    wrap_like: Callable[[Array, Any], Any]
    """`wrap_like(values, like)` is the library's array with these values, and the metadata of `like`."""
    apply_ufunc: Callable[[np.ufunc, Sequence[Any]], Any]
    apply_function: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
    """Calls a NumPy function whose first argument is such an array. `NotImplemented` leaves it to the override."""
    attribute: Callable[[Any, str], Any]


ADAPTERS: dict[type, Adapter] = {}


def adapter_for(x: object) -> Adapter | None:
    kind = type(x)
    if kind is Tracer or kind is np.ndarray or not hasattr(kind, "__array_ufunc__"):
        return None
    load_overrides()
    return next((ADAPTERS[base] for base in kind.__mro__ if base in ADAPTERS), None)
