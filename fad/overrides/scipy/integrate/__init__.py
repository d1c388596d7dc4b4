"""`scipy.integrate`."""

import scipy.integrate

from fad.overrides.scipy.borrowing import borrow

borrow(scipy.integrate, "cumulative_simpson romb")
