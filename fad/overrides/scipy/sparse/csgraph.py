"""`scipy.sparse.csgraph`."""

import scipy.sparse.csgraph

from fad.overrides.scipy.borrowing import borrow

borrow(scipy.sparse.csgraph, "laplacian")
