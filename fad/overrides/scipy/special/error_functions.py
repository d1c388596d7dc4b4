"""The error function, the normal distribution function, their scaled forms and their inverses."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.overrides.scipy.special import error_formulas
from fad.overrides.scipy.special.common import sc
from fad.primitives.elementwise import UFUNCS, Elementwise, elementwise
from fad.primitives.formulas import decomposes_for

_ROOT_2, _ROOT_PI, _ROOT_2_PI = math.sqrt(2), math.sqrt(math.pi), math.sqrt(2 * math.pi)


def _hazard(x: ArrayLike) -> ArrayLike:
    with np.errstate(divide="ignore"):
        return 2 / _ROOT_2_PI / sc.erfcx(x / _ROOT_2)


def _remainder(n: ArrayLike, x: ArrayLike) -> Any:
    """r[n] in Laplace's continued fraction: hazard(x) = x + r[1], and r[n] = n / (x + r[n + 1])."""
    dtype = x.dtype
    n, x = np.broadcast_arrays(n, x.astype(np.float64))
    far, deepest = x > 3, int(n.max(initial=1))
    with np.errstate(all="ignore"):
        r = _hazard(x) - x
        result = np.array(r)
        for k in range(1, deepest):
            r = k / r - x
            np.copyto(result, r, where=n == k + 1)
        if far.any():  # the subtractions cancel there, so work upwards from deep in the fraction instead
            r = 0
            for k in range(deepest + 70, 0, -1):
                r = k / (x + r)
                if k <= deepest:
                    np.copyto(result, r, where=far & (n == k))
    return result.astype(dtype)[()]


# The hazard function: the normal density divided by its upper tail probability. Written in terms of the remainders r,
# its derivatives of all orders are free of cancellation.
hazard = Elementwise("normal_hazard", _hazard, lambda x, out: out * _excess(x))
_excess: Elementwise = Elementwise(  # r[1], which has a decomposition
    "normal_hazard_excess", lambda x: _remainder(1, x), lambda x, out: out * (out - remainder(np.int64(2), x))
)
remainder: Elementwise = Elementwise(
    "normal_hazard_remainder", _remainder, None, lambda x, y, out: out * (out - remainder(x + 1, y))
)


def _normal_density(x: Array) -> Array:
    return np.exp(-0.5 * x * x) / _ROOT_2_PI


def _erfcx_slope(x: Array, out: Array) -> Array:
    if x.dtype.kind == "c":
        return 2 * x * out - 2 / _ROOT_PI
    return -_ROOT_2 * out * _excess(_ROOT_2 * x)


def _log_ndtr_slope(x: Array) -> Array:
    return 2 / _ROOT_2_PI / sc.erfcx(-x / _ROOT_2) if x.dtype.kind == "c" else hazard(-x)


def _dawsn_slope(x: Array, out: Array) -> Array:
    """1 - 2 x dawsn(x), by its asymptotic series where that cancels."""
    w, series = 0.5 * np.square(1 / x), 1
    for odd in range(15, 1, -2):
        series = 1 + odd * w * series
    return np.where(np.abs(x.real) > 25 + np.abs(x.imag), -w * series, 1 - 2 * x * out)


elementwise(sc.erf, lambda x: 2 / _ROOT_PI * np.exp(-x * x))
elementwise(sc.erfc, lambda x: -2 / _ROOT_PI * np.exp(-x * x))
elementwise(sc.erfi, lambda x: 2 / _ROOT_PI * np.exp(x * x))
elementwise(sc.erfcx, _erfcx_slope)
elementwise(sc.dawsn, _dawsn_slope)
elementwise(sc.wofz, lambda x, out: 2j / _ROOT_PI - 2 * x * out)
elementwise(sc.erfinv, lambda out: _ROOT_PI / 2 * np.exp(out * out))
elementwise(sc.erfcinv, lambda out: -_ROOT_PI / 2 * np.exp(out * out))
elementwise(sc.ndtr, _normal_density)
elementwise(sc.log_ndtr, _log_ndtr_slope)
elementwise(sc.ndtri, lambda out: _ROOT_2_PI * np.exp(0.5 * out * out))
elementwise(sc.ndtri_exp, lambda out: 1 / hazard(-out))

for _name in ("erf", "erfc", "erfcx", "ndtr", "log_ndtr"):
    decomposes_for("fd", UFUNCS[getattr(sc, _name)])(getattr(error_formulas, _name))
decomposes_for("fd", hazard)(error_formulas.hazard)
decomposes_for("fd", _excess)(error_formulas.hazard_excess)


@implements(sc.voigt_profile)
def voigt_profile(x: Array, sigma: Array, gamma: Array) -> Array:
    """The Voigt profile, from the Faddeeva function `wofz`. At sigma = 0 it is the Cauchy density."""
    width = _ROOT_2 * np.where(sigma == 0, 1, sigma)
    profile = sc.wofz((x + 1j * gamma) / width).real / (_ROOT_PI * width)
    return np.where(sigma == 0, gamma / (np.pi * np.where(sigma == 0, x * x + gamma * gamma, 1)), profile)[()]
