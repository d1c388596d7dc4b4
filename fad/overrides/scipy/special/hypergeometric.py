"""Hypergeometric functions: Gauss's, the confluent ones and the orthogonal polynomials.

The derivative with respect to the last argument is of the same family, with shifted parameters.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.core.arrays import Array, ArrayLike
from fad.core.primitive import Rule
from fad.overrides.scipy.special.common import no_derivative, sc
from fad.overrides.scipy.special.continuation import gauss_derivative
from fad.overrides.scipy.special.partials import ByPartials, by_partials, in_blocks, raised
from fad.primitives.elementwise import chain, elementwise


def _by_argument(function: np.ufunc, slope: Rule) -> None:
    fixed = no_derivative(f"scipy.special.{function.__name__} by a parameter")
    elementwise(function, *[fixed] * (function.nin - 1), slope)


def _lowered(function: Callable[..., Any], n: Array, *args: ArrayLike) -> Array:
    """The polynomial of degree n - 1, or 0 where n is 0."""
    return np.where(n == 0, 0, function(np.where(n == 0, n, n - 1), *args))


_by_argument(sc.hyp1f1, lambda x, y, z: x / y * sc.hyp1f1(x + 1, y + 1, z))
_by_argument(sc.hyp0f1, lambda x, y: sc.hyp0f1(x + 1, y) / x)
_by_argument(sc.hyperu, lambda x, y, z: chain(sc.hyperu(x + 1, y + 1, z), -x))
_by_argument(sc.eval_hermite, lambda x, y: 2 * x * _lowered(sc.eval_hermite, x, y))
_by_argument(sc.eval_hermitenorm, lambda x, y: x * _lowered(sc.eval_hermitenorm, x, y))
_by_argument(sc.eval_laguerre, lambda x, y: -_lowered(sc.eval_genlaguerre, x, 1.0, y))
_by_argument(sc.eval_genlaguerre, lambda x, y, z: -_lowered(sc.eval_genlaguerre, x, y + 1, z))
_by_argument(sc.eval_gegenbauer, lambda x, y, z: 2 * y * _lowered(sc.eval_gegenbauer, x, y + 1, z))
# A negative degree gives one of the same polynomials.
_by_argument(sc.eval_legendre, lambda x, y: _lowered(sc.eval_gegenbauer, np.maximum(x, -1 - x), 1.5, y))
_by_argument(sc.eval_chebyt, lambda x, y: np.abs(x) * _lowered(sc.eval_gegenbauer, np.abs(x), 1.0, y))


@by_partials(sc.hyp2f1)
def _hyp2f1(i: int, out: Sequence[Array], a: Array, b: Array, c: Array, z: Array) -> Sequence[Array]:
    if i < 3:
        return _gauss_derivative(a, b, c, z, orders=raised((0, 0, 0, 0), i))
    return [chain(sc.hyp2f1(a + 1, b + 1, c + 1, z), a * b / c)]


_gauss_derivative: ByPartials = ByPartials(
    "hyp2f1_derivative",
    in_blocks(gauss_derivative),
    lambda i, out, *args, orders: _gauss_derivative(*args, orders=raised(orders, i)),
)
