"""`scipy.constants`."""

import scipy.constants

from fad.overrides.scipy.borrowing import borrow

borrow(scipy.constants, "convert_temperature lambda2nu nu2lambda")
