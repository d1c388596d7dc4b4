"""How a point of the gamma, beta or t distribution moves with a shape parameter if its quantile stays fixed.

That is `-dF / f`, for the CDF `F` and the density `f`, and it is the derivative of a random draw. The quadrature of
`incomplete` gives the ratio directly, with no CDF and no density, so it compiles to fused loops.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.primitive import decomposes
from fad.overrides.scipy.special.incomplete import Beta, Family, Gamma, Student, in_blocks, tail_nodes
from fad.primitives.elementwise import Elementwise, as_dtype, stop_gradient
from fad.transforms.autodiff.forward import push_forward


def _integral(family: Family, position: int, args: list[Array]) -> Array:
    """For vectors of float64. A point that has been rounded to an end of the support does not move."""
    direction = np.where(family.is_below_mode(*map(stop_gradient, args)), -1.0, 1.0)
    length, weights, statistic = tail_nodes(family, direction, args)
    total = np.sum(weights * family.score((position,), *args[:-1], statistic), axis=0)
    return np.where(stop_gradient(stretch := family.stretch(*args)) == 0, 0.0, direction * stretch * length * total)


def _slope(name: str, family: Family, position: int, count: int) -> Elementwise:
    def traced(*args: Array) -> Array:
        args = np.broadcast_arrays(*args)
        flat = _integral(family, position, [as_dtype(x, np.float64).reshape(-1) for x in args])
        return as_dtype(flat, args[0].dtype).reshape(args[0].shape)

    def by_operand(i: int, *args: Array) -> Any:
        tangents = [np.ones(x.shape, x.dtype)[()] if j == i else None for j, x in enumerate(args)]
        return push_forward(lambda *xs: [traced(*xs)], args, tangents)[1][0]

    def partial(i: int) -> Callable[..., Array]:
        return (lambda x, y: by_operand(i, x, y)) if count == 2 else lambda x, y, z: by_operand(i, x, y, z)

    integral = functools.partial(_integral, family, position)
    primitive = Elementwise(
        name, lambda *args: in_blocks(integral, np.broadcast_arrays(*args)), *map(partial, range(count))
    )
    decomposes(primitive)(traced)
    return primitive


# `fad.primitives.random.derivatives` finds these by their names. Each takes the shape parameters, and then the point.
_slope("gamma_slope", Gamma, 0, 2)
_slope("student_slope", Student, 0, 2)
_slope("beta_slope_by_a", Beta, 0, 3)
_slope("beta_slope_by_b", Beta, 1, 3)
