"""Introspection in hooked code: a tracer answers as the array or scalar that it represents would.

The one class `Tracer` represents both arrays and scalars, so its true answers could send user code down another branch.
"""

from __future__ import annotations

import functools
from typing import Any

from fad.array.operands import unsupported
from fad.core.tracing import WEAK, Tracer


@functools.cache
def _attributes(kind: type) -> frozenset[str]:
    return frozenset(dir(kind))


def lacks(x: object, name: str) -> bool:
    """Whether `x` is a tracer for a type that has no attribute `name`."""
    return type(x) is Tracer and name not in _attributes(x.__class__)


def retyping(x: Any) -> Any:
    """The hook on `x` in an assignment to `x.dtype` or `x.strides`, which is refused for a tracer."""
    if type(x) is Tracer:
        raise unsupported("setting .dtype or .strides", "Use .astype, .reshape or sliding_window_view")
    return x


def singleton(x: Any) -> Any:
    """The hook on `x` in `x is True` or `x is False`. It makes a traced Python bool concrete."""
    return bool(x) if type(x) is Tracer and x._kind is WEAK and x.dtype.kind == "b" else x
