"""When a sum has too many terms for its precision.

Added one after another, n terms lose up to n / 2 ulp: 1% for four million in float32, and in float16 a count stops at
2048. So a long sum in a narrow dtype is split into blocks, or is taken in a wider dtype. float64 has digits to spare.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

LONGEST_RUN = 1024
"""The most terms that are added one after another in single precision."""

LONGEST_PRODUCT = 16384
"""The most terms in one sum of products in single precision. Library routines keep several running totals."""

WIDER: dict[str, np.dtype[Any]] = {"e": np.dtype(np.float32), "f": np.dtype(np.float64), "F": np.dtype(np.complex128)}
"""For the character of each narrow dtype, the next wider one."""


def is_too_long(terms: int, dtype: np.dtype[Any], limit: int = LONGEST_RUN) -> bool:
    """Whether adding this many terms one after another in `dtype` would lose too many digits."""
    return terms > 2 if dtype.char == "e" else terms > limit and dtype.char in WIDER


def widened(x: np.ndarray) -> np.ndarray:
    """`x` in double precision."""
    return x.astype(np.promote_types(x.dtype, np.float64))


def outer_terms(shape: tuple[int, ...], axes: tuple[int, ...]) -> int:
    """The number of terms of a sum along its outer axes: those that come before a kept axis that is longer than 1.

    NumPy adds pairwise along the others only.
    """
    last_kept = max((axis for axis, n in enumerate(shape) if n > 1 and axis not in axes), default=0)
    return math.prod(shape[axis] for axis in axes if axis < last_kept)
