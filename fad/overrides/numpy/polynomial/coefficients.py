"""The steps at which `np.polynomial` drops coefficients that are 0. A traced one has a derivative, so here it stays.

The rest of that package is plain Python over NumPy's core, and is traced as it stands.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import polynomial as p

from fad.array.operands import inexact
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements


def _times_x(original: Callable[..., Any], c: ArrayLike) -> Array:
    """A series multiplied by x. That is linear in the coefficients, and NumPy's own function gives its matrix."""
    c = np.atleast_1d(inexact(c))
    if c.ndim != 1 or not c.size:
        raise ValueError("Coefficient array is empty or not 1-d")
    rows = [np.pad(original(unit), (0, len(c) - 1 - i)) for i, unit in enumerate(np.eye(len(c)))]
    return c @ np.array(rows, c.dtype)


implements(p.polyutils.trimseq, aliases=True)(lambda seq: seq)
for _original in (
    *(p.polynomial.polymulx, p.chebyshev.chebmulx, p.legendre.legmulx),
    *(p.laguerre.lagmulx, p.hermite.hermmulx, p.hermite_e.hermemulx),
):
    implements(_original)(functools.partial(_times_x, _original))
