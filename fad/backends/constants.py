"""Shares the large constants that compilation makes, such as a folded `2 * data`, or a copy of `data.T` in C order.

`jit` compiles a function once for each shape, and each compilation would otherwise keep an equal array of its own.
"""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Hashable

import numpy as np

from fad.process.locks import first_use

_WORTH_SHARING = 1 << 14  # bytes

_interned: weakref.WeakValueDictionary[Hashable, np.ndarray] = weakref.WeakValueDictionary()


def fingerprint(x: np.ndarray) -> Hashable:
    """Equal for arrays with the same layout and the same bits."""
    return x.dtype, x.shape, x.strides, hashlib.sha256(x.ravel("K").view(np.uint8).data).digest()


def interned(x: np.ndarray, *sources: np.ndarray) -> np.ndarray:
    """An array equal to `x`, which was computed from `sources`: one that is already in use, if there is one."""
    if x.nbytes < _WORTH_SHARING or x.dtype.hasobject or any(np.may_share_memory(x, source) for source in sources):
        return x
    key = fingerprint(x)
    with first_use:
        if (known := _interned.get(key)) is None:
            # A copy, so that it owns its memory: views then keep it alive, and nothing else can change it.
            known = _interned[key] = x.copy("K")
            known.flags.writeable = False
    return known
