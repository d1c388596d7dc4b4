"""`scipy.linalg` for traced values.

The `overwrite_*` keywords only give leave to overwrite, which is never taken.
"""

import scipy.linalg

from fad.scipy import drop_ins, suggest
from fad.scipy.linalg import banded, decompositions, functions, structured, systems  # noqa: F401

suggest("Use solve_banded", scipy.linalg, "cho_solve_banded cholesky_banded solveh_banded")
suggest("Use solve on the matrix from toeplitz", scipy.linalg, "solve_toeplitz")
suggest("Use eigh on the dense matrix", scipy.linalg, "eig_banded")
drop_ins(__name__)
