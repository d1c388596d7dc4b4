"""Questions that hooked code asks about a value. A tracer answers as the array or scalar that it stands for would.

One class serves for both, and has attributes of its own, so its true answers would send the code down another branch.
"""

from __future__ import annotations

import functools
from typing import Any

from fad.array.operands import unsupported
from fad.core.tracing import WEAK, Tracer


@functools.cache
def _attributes(kind: type) -> frozenset[str]:
    return frozenset(dir(kind))


def lacks(x: Any, name: str) -> bool:
    return type(x) is Tracer and name not in _attributes(x.__class__)


def unboxing(x: Any) -> Any:
    """What `.value` is read from. Code that unboxes a quantity must not get a tracer's own, which has no derivative."""
    if type(x) is Tracer:
        raise AttributeError(f"{x.__class__.__name__!r} object has no attribute 'value'")
    return x


def retyping(x: Any) -> Any:
    """What `.dtype` or `.strides` is set on."""
    if type(x) is Tracer:
        raise unsupported("setting .dtype or .strides", "Use .astype, .reshape or sliding_window_view")
    return x


def singleton(x: Any) -> Any:
    """What is compared with `True` or `False` by identity."""
    return bool(x) if type(x) is Tracer and x._kind is WEAK and x.dtype.kind == "b" else x
