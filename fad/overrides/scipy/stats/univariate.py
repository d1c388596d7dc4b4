"""The methods of a univariate distribution: location and scale, the ends of the support, and invalid parameters.

Whatever the formulas give outside the support is replaced by selection, so it never reaches a derivative.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from fad.array.operands import operand
from fad.core.arrays import Array, ArrayLike
from fad.core.tracing import Tracer
from fad.overrides.scipy.arguments import real_doubles
from fad.overrides.scipy.stats import densities, distributions
from fad.overrides.scipy.stats.distributions import Distribution
from fad.primitives.checks import check_that
from fad.primitives.elementwise import broadcast_shapes, stop_gradient
from fad.primitives.movement import broadcast_to

FORMULAS = distributions.FORMULAS | densities.FORMULAS

# For the class of each supported distribution: SciPy's own instance of it, and fad's formulas.
STOCK = {type(stock := getattr(stats, name)): (stock, formulas) for name, formulas in FORMULAS.items()}

# SciPy's methods, each with the formula that it needs.
METHODS = {
    **dict.fromkeys(("pdf", "logpdf", "pmf", "logpmf"), "log_density"),
    **{name: name for name in ("cdf", "sf", "logcdf", "logsf", "ppf", "isf", "mean", "var", "entropy")},
    **{"std": "var", "median": "ppf", "interval": "ppf"},
}


def _replaced(x: ArrayLike, mask: ArrayLike, value: float) -> Array:
    return x if type(mask) is not Tracer and not np.any(mask) else np.where(mask, value, x)


def covers(distribution: stats.rv_continuous | stats.rv_discrete, method: str) -> bool:
    """Whether fad has formulas for this method. They do not fit a subclass, or an instance with another support."""
    stock, formulas = STOCK.get(type(distribution), (None, None))
    same = stock is not None and (distribution.a, distribution.b) == (stock.a, stock.b)
    return same and hasattr(formulas, METHODS.get(method, ""))


def evaluate(
    distribution: stats.rv_continuous | stats.rv_discrete, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Call a method for which `covers` holds, with the arguments that SciPy's method takes."""
    discrete = isinstance(distribution, stats.rv_discrete)
    if method in ("mean", "var", "std", "median", "entropy"):
        points = []
    elif args:
        points, args = [args[0]], args[1:]
    else:
        name = {"ppf": "q", "isf": "q", "interval": "confidence"}.get(method, "k" if discrete else "x")
        if name not in kwargs:
            raise TypeError(f"{method}() missing 1 required positional argument: {name!r}")
        points = [kwargs.pop(name)]
    with np.errstate(all="ignore"):
        member = _Member(STOCK[type(distribution)][1], discrete, *distribution._parse_args(*args, **kwargs))
        points = [real_doubles(x) for x in points]
        if method == "interval":
            (confidence,) = points
            check_that(~((confidence < 0) | (confidence > 1)), "alpha must be between 0 and 1 inclusive")
            return tuple([member.finished(member.ppf(q), q) for q in ((1 - confidence) / 2, (1 + confidence) / 2)])
        return member.finished(getattr(member, method)(*points), *points)


class _Member:
    """One member of a location-scale family. Its methods are SciPy's, for valid parameters."""

    def __init__(
        self, formulas: Any, discrete: bool, shapes: tuple[Any, ...], loc: ArrayLike, scale: ArrayLike
    ) -> None:
        self.formulas, self.discrete = formulas(*map(real_doubles, shapes)), discrete
        self.loc, self.scale = real_doubles(loc), real_doubles(scale)
        self.low, self.high = self.formulas.support

    def finished(self, result: ArrayLike, *points: Array) -> Array:
        """`result` in the shape of all the arguments together, and NaN where a parameter is invalid."""
        valid = functools.reduce(operator.and_, self.formulas.conditions(), (self.scale > 0) & (self.loc == self.loc))
        shape = broadcast_shapes(*[x.shape for x in (*points, *self.formulas.shapes, self.loc, self.scale)])
        return broadcast_to(operand(_replaced(result, ~valid, np.nan)), shape)[()]

    def _standard(self, x: Array) -> Array:
        plain = lambda x, value: type(x) is not Tracer and not x.shape and x == value
        shifted = x if plain(self.loc, 0) else x - self.loc
        return shifted if plain(self.scale, 1) else shifted / self.scale

    def _inside(self, z: Array, outside: ArrayLike) -> Array:
        """`z` where the formulas apply, and a harmless point elsewhere."""
        return _replaced(np.floor(z), outside, 0) if self.discrete else _replaced(z, outside, 0.5)

    def _placed(self, x: Array) -> tuple[Array, ArrayLike]:
        """The point at which to take the standard density, and whether `x` is outside the support."""
        z, outside = self._standard(x), np.False_
        if self.discrete:
            outside = z > np.floor(z)
        if self.formulas.support is not Distribution.support:
            beyond = np.greater_equal if self.formulas.open else np.greater
            outside = outside | beyond(self.low, z) | beyond(z, self.high)
        return self._inside(z, outside), outside

    def logpdf(self, x: Array) -> Array:
        z, outside = self._placed(x)
        return _replaced(self.formulas.log_density(z) - np.log(self.scale), outside, -np.inf)

    def pdf(self, x: Array) -> Array:
        if not hasattr(self.formulas, "density"):
            return np.exp(self.logpdf(x))
        z, outside = self._placed(x)
        return _replaced(self.formulas.density(z) / self.scale, outside, 0)

    logpmf, pmf = logpdf, pdf

    def _tail(self, formula: Callable[..., Any], x: Array, before: float, after: float) -> Array:
        z = self._standard(x)
        below, above = z < self.low if self.discrete else z <= self.low, z >= self.high
        return _replaced(_replaced(formula(self._inside(z, below | above)), below, before), above, after)

    cdf = lambda self, x: self._tail(self.formulas.cdf, x, 0, 1)
    sf = lambda self, x: self._tail(self.formulas.sf, x, 1, 0)
    logcdf = lambda self, x: self._tail(self.formulas.logcdf, x, -np.inf, 0)
    logsf = lambda self, x: self._tail(self.formulas.logsf, x, 0, -np.inf)

    def _quantile(self, formula: Callable[..., Any], q: Array, at_zero: float, at_one: float) -> Array:
        z = formula(_replaced(q, (q < 0) | (q > 1), 0.5))
        for level, end in (0, at_zero), (1, at_one):  # where the formula reaches a finite end, it has its slope too
            found = stop_gradient(z)
            z = _replaced(z, (stop_gradient(q) == level) & ((found != end) | np.isinf(found)), end)
        return _replaced(z * self.scale + self.loc, (q < 0) | (q > 1), np.nan)

    ppf = lambda self, q: self._quantile(self.formulas.ppf, q, self.low, self.high)
    isf = lambda self, q: self._quantile(self.formulas.isf, q, self.high, self.low)
    median = lambda self: self.ppf(np.float64(0.5))
    mean = lambda self: self.formulas.mean() * self.scale + self.loc
    var = lambda self: self.formulas.var() * self.scale**2
    std = lambda self: np.sqrt(self.formulas.var()) * self.scale
    entropy = lambda self: self.formulas.entropy() + np.log(self.scale)
