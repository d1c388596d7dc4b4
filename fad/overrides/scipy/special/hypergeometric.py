"""Hypergeometric functions: Kummer's, the elliptic integrals and the orthogonal polynomials.

Each is differentiable with respect to its last argument. The derivative is of the same family, with shifted parameters.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fad.core.arrays import Array, ArrayLike
from fad.core.primitive import Rule
from fad.overrides.scipy.special.common import no_derivative, sc
from fad.primitives.elementwise import Elementwise, elementwise


def _by_argument(function: np.ufunc, slope: Rule) -> None:
    fixed = no_derivative(f"scipy.special.{function.__name__} by a parameter")
    elementwise(function, *[fixed] * (function.nin - 1), slope)


def _lowered(function: Callable[..., Any], n: Array, *args: ArrayLike) -> Array:
    """The polynomial of degree n - 1, or 0 where n is 0."""
    return np.where(n == 0, 0, function(np.where(n == 0, n, n - 1), *args))


_by_argument(sc.hyp1f1, lambda x, y, z: x / y * sc.hyp1f1(x + 1, y + 1, z))
_by_argument(sc.eval_hermite, lambda x, y: 2 * x * _lowered(sc.eval_hermite, x, y))
_by_argument(sc.eval_hermitenorm, lambda x, y: x * _lowered(sc.eval_hermitenorm, x, y))
_by_argument(sc.eval_laguerre, lambda x, y: -_lowered(sc.eval_genlaguerre, x, 1.0, y))
_by_argument(sc.eval_genlaguerre, lambda x, y, z: -_lowered(sc.eval_genlaguerre, x, y + 1, z))
_by_argument(sc.eval_gegenbauer, lambda x, y, z: 2 * y * _lowered(sc.eval_gegenbauer, x, y + 1, z))
# A negative degree gives one of the same polynomials.
_by_argument(sc.eval_legendre, lambda x, y: _lowered(sc.eval_gegenbauer, np.maximum(x, -1 - x), 1.5, y))
_by_argument(sc.eval_chebyt, lambda x, y: np.abs(x) * _lowered(sc.eval_gegenbauer, np.abs(x), 1.0, y))


def _elliptic_derivative(a: ArrayLike, n: ArrayLike, m: Any) -> Any:
    """The nth derivative of π/2 F(a, 1/2; 1; m), which is K for a = 1/2 and E for -1/2. It does not cancel at 0."""
    factor = np.pi / 2 * sc.poch(a, n) * sc.poch(0.5, n) / sc.gamma(n + 1)
    return (factor * sc.hyp2f1(a + n, 0.5 + n, 1 + n, m)).astype(m.dtype)


_elliptic: Elementwise = Elementwise(
    "elliptic_derivative", _elliptic_derivative, None, None, lambda x, y, z: _elliptic(x, y + 1, z)
)
elementwise(sc.ellipk, lambda x: _elliptic(np.float64(0.5), np.int64(1), x))
elementwise(sc.ellipe, lambda x: _elliptic(np.float64(-0.5), np.int64(1), x))
