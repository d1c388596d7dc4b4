"""Rewrites `abs(x)**2` and `norm(x)**2` as sums of squares, which have a second derivative at 0."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fad.core.arrays import Array
from fad.core.tracing import Tracer, bind, snapshot
from fad.core.values import as_result
from fad.primitives import arithmetic
from fad.primitives.elementwise import NO_PARAMS


def squared_modulus(x: Array) -> Array:
    return np.square(np.real(x)) + np.square(np.imag(x)) if x.dtype.kind == "c" else arithmetic.square(x)


def with_square(root: Array, square: Callable[[], Array]) -> Array:
    """Attach to `root`, a result of `abs` or `norm`, a function that computes its square without the square root."""
    if type(root) is Tracer:
        root._square = square
    return root


def known_square(x: object) -> Callable[[], Array] | None:
    """The function that `with_square` attached to `x`, unless `x` has been written to since."""
    return x._square if type(x) is Tracer and not x._version else None


def snapshot_with_square(x: Tracer) -> Tracer:
    square, copy = known_square(x), snapshot(x)
    copy._square = square
    return copy


def squared(x: Array) -> Array:
    """`x**2`. For `abs(y)` or `norm(y)` it is a sum of squares: the chain rule would lose the curvature at 0."""
    if (known := known_square(x)) is not None:
        return as_result(known())
    return bind(arithmetic.square, (x,), NO_PARAMS)
