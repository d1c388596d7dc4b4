"""`scipy.sparse`: matrices with a constant pattern, whose entries or whose operands are traced, and their solvers."""

import scipy.sparse.linalg

from fad.overrides.scipy.unsupported import suggest

suggest("Use eigsh if the matrices are symmetric", scipy.sparse.linalg, "eigs lobpcg")
suggest("Use expm_multiply, or scipy.linalg.expm on .toarray()", scipy.sparse.linalg, "expm")
suggest("Use spsolve, or scipy.linalg.inv on .toarray()", scipy.sparse.linalg, "inv")
