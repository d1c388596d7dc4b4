"""`scipy.sparse`: matrices with a constant pattern, whose entries or whose operands are traced."""

import scipy.sparse.linalg

from fad.scipy import drop_ins, suggest
from fad.scipy.sparse import constructors, matrices, systems  # noqa: F401

suggest("Use spsolve", scipy.sparse.linalg, "bicg bicgstab cg gmres lgmres minres qmr spsolve_triangular")
drop_ins(__name__, "linalg")
