"""Exponentials, logarithms and trigonometry, as a table of partial derivatives."""

from __future__ import annotations

from typing import Any

import numpy as np

from fad.core.tracing import Array
from fad.primitives.elementwise import Elementwise, elementwise

exp = elementwise(np.exp, lambda out: out)
log = elementwise(np.log, lambda x: 1 / x)
log1p = elementwise(np.log1p, lambda x: 1 / (1 + x))
sin = elementwise(np.sin, lambda x: np.cos(x))
cos = elementwise(np.cos, lambda x: -np.sin(x))


def _sech2(x: Any) -> Any:
    with np.errstate(over="ignore"):
        return np.square(1 / np.cosh(x))


# 1 - tanh(x)**2 would be exactly 0 beyond |x| = 19.
sech2: Elementwise = Elementwise("sech2", _sech2, lambda x, out: -2 * out * np.tanh(x))
tanh = elementwise(np.tanh, lambda x: sech2(x))


def _logistic(x: Any) -> Any:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


logistic: Elementwise = Elementwise("logistic", _logistic, lambda x: 0.25 * sech2(0.5 * x))


def _weight(x: Array, y: Array) -> Array:
    """exp(x) / (exp(x) + exp(y)), with equal infinities as a tie."""
    return logistic(np.where(np.isinf(x) & (x == y), 0, x - y))


logaddexp = elementwise(np.logaddexp, lambda x, y: _weight(x, y), lambda x, y: _weight(y, x))
