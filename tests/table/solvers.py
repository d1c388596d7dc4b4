"""The solvers. Their results are only as exact as their tolerances."""

import numpy as np

from fad import solvers
from fad.scipy import optimize
from tests.table import positive, real, row


def relaxed(a):
    """With enough unknowns for a sparse Jacobian."""
    tolerance = np.finfo(a.dtype).eps ** 0.7
    start = np.ones(33, a.dtype)
    return solvers.odeint(lambda y, t: -a * y, start, [0, 0.1], rtol=tolerance, atol=tolerance, method="stiff")[1, 0]


ROWS = [
    row("scipy.optimize.rosen", optimize.rosen, real(3, 2)),
    row(
        "solvers.root", lambda a: solvers.root(lambda x, a: x**3 + x - a, np.ones_like(a), a), positive(2), tolerance=10
    ),
    row("solvers.odeint", relaxed, positive(), tolerance=1000),
]
