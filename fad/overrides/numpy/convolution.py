"""`convolve` and `correlate`. Each `mode` selects a window of the full convolution."""

from __future__ import annotations

import numpy as np

from fad.array.operands import promoted_arrays
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.primitives import convolution
from fad.primitives.movement import reshaped

_NUMBERED_MODES: dict[str | int, str] = {0: "valid", 1: "same", 2: "full"}


def mode_window(mode: str | int, m: int, n: int, *, late: bool = False) -> range:
    """The window of the full convolution that `mode` selects, for operands of lengths `m` and `n`.

    "same" has length `m`. If it cannot be centred exactly, it starts half an element early, or with `late`, late.
    """
    mode = _NUMBERED_MODES.get(mode, mode)
    if mode == "full":
        return range(m + n - 1)
    if mode == "valid":
        return range(min(m, n) - 1, max(m, n))
    if mode == "same":
        start = (n - 1 + late) // 2
        return range(start, start + m)
    raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")


def _convolved(a: Array, v: Array, mode: str | int, *, late: bool = False) -> Array:
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ValueError(f"expected two vectors that are not empty, but got shapes {a.shape} and {v.shape}")
    return convolution.convolve(a, v, window=(mode_window(mode, max(a.size, v.size), min(a.size, v.size), late=late),))


@implements(np.convolve)
def convolve(a: ArrayLike, v: ArrayLike, mode: str | int = "full") -> Array:
    a, v = (reshaped(x, x.shape or (1,)) for x in promoted_arrays(a, v))
    return _convolved(a, v, mode)


@implements(np.correlate)
def correlate(a: ArrayLike, v: ArrayLike, mode: str | int = "valid") -> Array:
    a, v = promoted_arrays(a, v)
    return _convolved(a, np.flip(v.conj()), mode, late=a.size < v.size)
