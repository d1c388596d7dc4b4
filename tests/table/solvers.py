"""The solvers. Their results are only as exact as their tolerances."""

import numpy as np

from fad import solvers
from fad.scipy import optimize
from tests.table import positive, real, row

ROWS = [
    row("scipy.optimize.rosen", optimize.rosen, real(3, 2)),
    row(
        "solvers.root", lambda a: solvers.root(lambda x, a: x**3 + x - a, np.ones_like(a), a), positive(2), tolerance=10
    ),
]
