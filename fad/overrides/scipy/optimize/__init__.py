"""`scipy.optimize`."""

import scipy.optimize

from fad.overrides.scipy.borrowing import borrow

borrow(scipy.optimize, "rosen_der")
