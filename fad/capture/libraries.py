"""Calling a function that is not the user's: as it is, on the memory of buffers, or through its twin."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.capture.buffers import BUFFERS, PLAIN, as_buffer, claim_result, survey, unwrapped
from fad.core.tracing import Tracer
from fad.numpy.loans import lend

Route = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
"""`route(f, args, kwargs)` calls `f`, or what stands in for it, on traced arguments."""


def library_call(f: Any, route: Route, *, views: bool = False, allocates: bool = False) -> Callable[..., Any]:
    """`f` for hooked code. With `views`, `route` also makes views of buffers; if `f` `allocates`, it gives buffers."""

    def call(*args: Any, **kwargs: Any) -> Any:
        found = max(survey(args), survey(kwargs.values())) if kwargs else survey(args)
        if found == PLAIN:
            return claim_result(f(*args, **kwargs)) if allocates else f(*args, **kwargs)
        if found == BUFFERS:
            result, is_view = _on_memory(f, args, kwargs)
            if not (views and is_view):
                return as_buffer(result) if allocates and not is_view else result
            del result
        return route(f, args, kwargs)

    return call


def _on_memory(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, bool]:
    """The result of `f` on the buffers' memory, and whether it keeps hold of any."""
    loans: dict[int, tuple[Tracer, np.ndarray]] = {}

    def array_of(buffer: Tracer) -> np.ndarray:
        if id(buffer) not in loans:
            loans[id(buffer)] = buffer, lend(buffer)
        return loans[id(buffer)][1]

    result = f(*unwrapped(args, array_of), **unwrapped(kwargs, array_of))
    result = next((buffer for buffer, array in loans.values() if array is result), result)  # as with out=
    lent = [weakref.ref(array) for _, array in loans.values()]
    loans.clear()
    return result, any(array() is not None for array in lent)
