"""Introspection in hooked code: a tracer answers as the array or scalar that it represents would.

The one class `Tracer` represents both arrays and scalars, so its true answers could send user code down another branch.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from fad.array.operands import unsupported
from fad.array.shared_memory import is_placeholder
from fad.capture.analysis.observer import observers
from fad.core.errors import is_fads, warn
from fad.core.ownership import same_bits
from fad.core.tracing import WEAK, Tracer, known_value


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
    """`x`, made concrete if it is a traced Python bool, so that it can be compared by identity."""
    return bool(x) if type(x) is Tracer and x._kind is WEAK and x.dtype.kind == "b" else x


def _may_stand_for(x: Any, array: Any) -> bool:
    """Whether the tracer `x` may be what a transform made of `array`, in this call or a later one of compiled code."""
    if type(x) is not Tracer or type(array) is not np.ndarray or is_placeholder(x):
        return False
    if (x.shape, x.dtype) != (array.shape, array.dtype):
        return False
    value = known_value(x)
    return any(observer.is_outer(array) for observer in observers.get()) if value is None else same_bits(value, array)


def _is_in_scipy() -> bool:
    frame: Any = sys._getframe(1)
    while is_fads(frame):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith("scipy.")


def identical(a: Any, b: Any) -> bool:
    """The hook on `a is b`."""
    if a is b or (type(a) is not Tracer and type(b) is not Tracer):
        return a is b
    # SciPy tests identity only to spare work, as `csd` does when it is given one signal twice.
    if (_may_stand_for(a, b) or _may_stand_for(b, a)) and not _is_in_scipy():
        warn(
            "`is` compares a traced array with a plain one, which gives False even if the caller passed that very "
            "array. Pass a flag that says so, or compare with np.array_equal"
        )
    return singleton(a) is singleton(b)
