"""`scipy.sparse`: matrices with a constant pattern, whose entries or whose operands are traced."""

import scipy.sparse.linalg

from fad.overrides.scipy.unsupported import suggest

suggest("Use spsolve", scipy.sparse.linalg, "bicg bicgstab cg gmres lgmres minres qmr spsolve_triangular")
suggest("Use scipy.linalg on .toarray()", scipy.sparse.linalg, "eigs eigsh expm expm_multiply inv lsqr svds")
suggest(
    "Collect the entries in lists for coo_array((entries, (rows, columns)))",
    scipy.sparse,
    "dok_array.__setitem__ lil_array.__setitem__ csr_array.__setitem__ lil_array.__iadd__ lil_array.__isub__",
)
