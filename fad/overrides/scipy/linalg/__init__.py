"""`scipy.linalg` for traced values.

The `overwrite_*` keywords permit overwriting an argument but do not require it, so the overrides ignore them.
"""

import scipy.linalg

from fad.overrides.scipy.borrowing import borrow
from fad.overrides.scipy.unsupported import suggest

suggest("Use solve_banded", scipy.linalg, "cho_solve_banded cholesky_banded solveh_banded")
suggest("Use solve on the matrix from toeplitz", scipy.linalg, "solve_toeplitz")
suggest("Use eigh on the dense matrix", scipy.linalg, "eig_banded")

borrow(
    scipy.linalg,
    """companion convolution_matrix coshm cosm diagsvd khatri_rao leslie matmul_toeplitz null_space orth
    orthogonal_procrustes polar sinhm sinm solve_circulant subspace_angles""",
)
