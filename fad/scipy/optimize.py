"""`scipy.optimize`. The twins of its solvers need the transforms, and so are in `fad.solvers`."""

from fad.scipy import drop_ins

drop_ins(__name__)
