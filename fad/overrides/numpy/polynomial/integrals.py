"""Integrals in `np.polynomial`, which return a series whose one coefficient is 0 as it is, and so lose its slope."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import polynomial as p

from fad.array.operands import holds_tracer, operand
from fad.capture.runtime.callees import installed
from fad.core.overrides import intercepts


def _integrating(integral: Callable[..., Any]) -> Callable[..., Any]:
    """A traced constant is integrated as a series of two terms, which takes no short cut."""

    def call(c: Any, m: Any = 1, k: Any = (), lbnd: Any = 0, scl: Any = 1, axis: Any = 0) -> Any:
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
