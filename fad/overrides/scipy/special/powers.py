"""A power of a number that may be 0, times a factor that is given by its logarithm: the form of many densities.

As `exp(xlogy(k, p) + rest)` its derivative at `p = 0` would be zero times infinity. Here each derivative with respect
to `p` has the same form with a lower power, so `binom.pmf(1, n, p)` has its slope of `n` there.
"""

from __future__ import annotations

import numpy as np

from fad.core.arrays import Array, ArrayLike
from fad.core.primitive import decomposes
from fad.overrides.scipy.arguments import real_doubles
from fad.overrides.scipy.special.common import sc
from fad.primitives.elementwise import Elementwise, chain, stop_gradient

_power_times_exp: Elementwise = Elementwise(
    "power_times_exp",
    lambda k, p, rest: np.exp(sc.xlogy(k, p) + rest),
    lambda y, out: chain(out, np.log(y)),
    lambda x, y, z: chain(x, _power_times_exp(x - 1, y, z)),
    lambda out: out,
)
decomposes(_power_times_exp)(_power_times_exp.impl)


def power_times_exp(k: ArrayLike, p: ArrayLike, rest: ArrayLike) -> Array:
    """`p**k * exp(rest)` in float64."""
    return _power_times_exp(*[real_doubles(x) for x in (k, p, rest)])


def two_powers_times_exp(k: ArrayLike, m: ArrayLike, p: Array, rest: ArrayLike) -> Array:
    """`p**k * (1 - p)**m * exp(rest)` in float64. Only the smaller base can be 0, and the other joins `rest`."""
    low = stop_gradient(p) < 0.5
    smaller = np.where(low, p, 1 - p)
    return power_times_exp(np.where(low, k, m), smaller, rest + sc.xlog1py(np.where(low, m, k), -smaller))
