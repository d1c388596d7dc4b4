"""`scipy.spatial`."""

import scipy.spatial

from fad.overrides.scipy.borrowing import borrow

borrow(scipy.spatial, "distance.jensenshannon procrustes")
