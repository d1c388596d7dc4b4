"""`scipy.optimize`. The twins of its solvers need the transforms, and so are in `fad.solvers`."""

from typing import Any

import numpy as np
import scipy.optimize

from fad.core.tracing import Array
from fad.core.twins import twin
from fad.numpy.operands import inexact
from fad.scipy import drop_ins, suggest


@twin(scipy.optimize.rosen)
def rosen(x: Any) -> Array:
    x = inexact(x)
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2, axis=0)


suggest("Use least_squares with bounds", scipy.optimize, "lsq_linear nnls")
suggest(
    "Pass it fad.stop_gradient(costs), and index the costs with its result", scipy.optimize, "linear_sum_assignment"
)
drop_ins(__name__)
