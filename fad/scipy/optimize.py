"""`scipy.optimize`. The twins of its solvers need the transforms, and so are in `fad.solvers`."""

from typing import Any

import numpy as np
import scipy.optimize

from fad.core.program import Type
from fad.core.tracing import Array
from fad.core.twins import twin
from fad.numpy.operands import inexact
from fad.primitives.elementwise import stop_gradient
from fad.primitives.stacks import stacked
from fad.scipy import drop_ins, suggest
from fad.scipy.linalg.common import each_matrix


@twin(scipy.optimize.rosen)
def rosen(x: Any) -> Array:
    x = inexact(x)
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2, axis=0)


def _pairs_type(costs: Type) -> Type:
    return Type((*costs.shape[:-2], 2, min(costs.shape[-2:])), np.dtype(np.intp))


_assignment = stacked(
    "assignment",
    lambda costs: each_matrix(scipy.optimize.linear_sum_assignment, _pairs_type(costs), costs),
    _pairs_type,
)


@twin(scipy.optimize.linear_sum_assignment)
def linear_sum_assignment(cost_matrix: Any, maximize: bool = False) -> tuple[Array, ...]:
    if (costs := stop_gradient(inexact(cost_matrix))).ndim != 2:
        raise ValueError(f"expected a matrix, but got shape {costs.shape}")
    return tuple(_assignment(-costs if maximize else costs))


suggest("Use least_squares with bounds", scipy.optimize, "lsq_linear nnls")
drop_ins(__name__)
