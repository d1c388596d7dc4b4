"""`np.shares_memory` and `np.may_share_memory`."""

from __future__ import annotations

from typing import Any

import numpy as np

from fad.array.operands import unsupported
from fad.array.views import root_of, viewable
from fad.core.arrays import Array
from fad.core.overrides import implements
from fad.core.tracing import ARRAY, Tracer, concrete


def _addresses(x: Any) -> Array:
    """For each element of `x`, its place in the buffer, counted from 1. A complex element has two."""
    if x._view is not None:
        return x._view.read(viewable(_addresses(x._view.parent)))
    places = np.arange(1.0, x.size + 1).reshape(x.shape)
    return places + 1j * (places + x.size) if x.dtype.kind == "c" else places


@implements(np.shares_memory, np.may_share_memory)
def shares_memory(a: Any, b: Any, max_work: Any = None) -> bool:
    if not all(type(x) is Tracer and x._kind is ARRAY for x in (a, b)):
        return False
    if root_of(a) is not root_of(b):
        if any(ref() is root_of(b) for ref in root_of(a)._may_alias):
            raise unsupported("asking whether arrays of unknown memory order overlap", "Call .copy() first")
        return False
    first, second = (np.append(x.real, x.imag) for x in (concrete(_addresses(a)), concrete(_addresses(b))))
    return bool(np.intersect1d(first, second).any())
