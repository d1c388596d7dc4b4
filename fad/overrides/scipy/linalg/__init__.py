"""`scipy.linalg` for traced values.

The `overwrite_*` keywords permit overwriting an argument but do not require it, so the overrides ignore them.
"""

import scipy.linalg

from fad.overrides.scipy.unsupported import suggest

suggest("Use solve_banded", scipy.linalg, "cho_solve_banded cholesky_banded solveh_banded")
suggest("Use solve on the matrix from toeplitz", scipy.linalg, "solve_toeplitz")
