"""Integrals in `np.polynomial`. NumPy returns the series `[0]` unchanged, which would drop a traced 0's derivative."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import polynomial as p

from fad.array.operands import holds_tracer, operand
from fad.capture.runtime.callees import installed
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import intercepts


def _integrating(integral: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `integral` to pad a traced series of one term to two, for which NumPy has no such special case."""

    def call(
        c: ArrayLike, m: int = 1, k: ArrayLike = (), lbnd: ArrayLike = 0, scl: ArrayLike = 1, axis: int = 0
    ) -> Array:
        if not holds_tracer(c) or np.size(series := np.atleast_1d(operand(c)), axis) != 1:
            return integral(c, m, k, lbnd, scl, axis)
        padded = np.concatenate([series, np.zeros(series.shape, series.dtype)], axis)
        return np.delete(integral(padded, m, k, lbnd, scl, axis), -1, axis)

    return call


for _original in (
    *(p.polynomial.polyint, p.chebyshev.chebint, p.legendre.legint),
    *(p.laguerre.lagint, p.hermite.hermint, p.hermite_e.hermeint),
):
    intercepts(_original)(_integrating(installed(_original)))
