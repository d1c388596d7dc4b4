"""The functions of `scipy.optimize` that take no callback."""

from __future__ import annotations

import numpy as np
import scipy.optimize

from fad.array.operands import inexact
from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Type
from fad.core.overrides import implements
from fad.overrides.scipy.linalg.common import each_matrix
from fad.overrides.scipy.unsupported import suggest
from fad.primitives.elementwise import stop_gradient
from fad.primitives.linalg.stacks import stacked


@implements(scipy.optimize.rosen)
def rosen(x: ArrayLike) -> Array:
    x = inexact(x)
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2, axis=0)


def _pairs_type(costs: Type) -> Type:
    return Type((*costs.shape[:-2], 2, min(costs.shape[-2:])), np.dtype(np.intp))


_assignment = stacked(
    "assignment",
    lambda costs: each_matrix(scipy.optimize.linear_sum_assignment, _pairs_type(costs), costs),
    _pairs_type,
)


@implements(scipy.optimize.linear_sum_assignment)
def linear_sum_assignment(cost_matrix: ArrayLike, maximize: bool = False) -> tuple[Array, ...]:
    if (costs := stop_gradient(inexact(cost_matrix))).ndim != 2:
        raise ValueError(f"expected a matrix, but got shape {costs.shape}")
    return tuple(_assignment(-costs if maximize else costs))


suggest("Use least_squares with bounds", scipy.optimize, "lsq_linear nnls")
