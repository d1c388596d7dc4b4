"""Derivatives of a draw with respect to the parameters of its distribution, by implicit reparameterisation.

A draw `x` is taken to move with a parameter so that its quantile stays fixed: dx = -dF(x) / f(x), for the CDF `F` and
the density `f`. That needs only the number that was drawn, so the sampler may reject as many as it likes. Each
primitive here takes the draw and the parameters, and returns the draw.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.errors import UnsupportedError
from fad.core.overrides import load_overrides
from fad.core.primitive import PRIMITIVES, decomposes
from fad.primitives.elementwise import Elementwise, chain


def _moving(name: str, *partials: Callable[..., Any]) -> Elementwise:
    primitive = Elementwise(f"{name}_draw", lambda x, *_: x.copy(), None, *partials)
    decomposes(primitive)(lambda x, *_: x)
    return primitive


def _slope(name: str, *args: Array) -> Array:
    """Apply one of the primitives that are defined beside SciPy's incomplete gamma and beta functions."""
    try:
        importlib.import_module("scipy.special")
    except ImportError:
        raise UnsupportedError("the derivative of this draw needs SciPy's special functions. Install scipy") from None
    load_overrides()
    return PRIMITIVES[name](*args)


def _of_root(y: Array, out: Array) -> Array:
    """For a draw that is a standard one to the power `1 / y`."""
    return chain(-out / y, np.log(out))


def _refusing(name: str, message: str) -> Elementwise:
    def refuse() -> Array:
        raise UnsupportedError(message)

    return _moving(name, refuse)


MOVING = {
    "standard_gamma": _moving("gamma", lambda y, out: _slope("gamma_slope", y, out)),
    "standard_t": _moving("student", lambda y, out: _slope("student_slope", y, out)),
    "beta": _moving(
        "beta",
        lambda y, z, out: _slope("beta_slope_by_a", y, z, out),
        lambda y, z, out: _slope("beta_slope_by_b", y, z, out),
    ),
    **dict.fromkeys(["weibull", "power"], _moving("root", _of_root)),
    "pareto": _moving("pareto", lambda y, out: -(1 + out) * np.log1p(out) / y),
}
"""By the name of the generator's method."""

without_derivative = _refusing(
    "fixed",
    "this distribution's draws have no derivative with respect to its parameters. Write the draw in terms of normal, "
    "uniform, gamma or beta draws, or pass the parameters through fad.stop_gradient",
)
"""For any other continuous distribution, and one of its parameters."""

without_covariance_derivative = _refusing(
    "fixed_normal",
    "multivariate_normal has no derivative with respect to cov by this method. Use a Generator, and pass "
    "method='cholesky'",
)
