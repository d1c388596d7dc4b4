"""`np.shares_memory` and `np.may_share_memory`."""

from __future__ import annotations

import numpy as np

from fad.array.operands import unsupported
from fad.array.views import root_of, viewable
from fad.core.arrays import ArrayLike
from fad.core.overrides import implements
from fad.core.tracing import ARRAY, Tracer, concrete


def _addresses(x: Tracer) -> ArrayLike:
    """Each element's position in the storage that `x` views, counted from 1. A complex element has two."""
    if x._view is not None:
        return x._view.read(viewable(_addresses(x._view.parent)))
    places = np.arange(1.0, x.size + 1).reshape(x.shape)
    return places + 1j * (places + x.size) if x.dtype.kind == "c" else places


@implements(np.shares_memory, np.may_share_memory)
def shares_memory(a: ArrayLike, b: ArrayLike, max_work: int | None = None) -> bool:
    if not all(type(x) is Tracer and x._kind is ARRAY for x in (a, b)):
        return False
    if root_of(a) is not root_of(b):
        if any(ref() is root_of(b) for ref in root_of(a)._may_alias):
            raise unsupported("asking whether arrays of unknown memory order overlap", "Call .copy() first")
        return False
    first, second = (np.append(x.real, x.imag) for x in (concrete(_addresses(a)), concrete(_addresses(b))))
    return bool(np.intersect1d(first, second).any())
