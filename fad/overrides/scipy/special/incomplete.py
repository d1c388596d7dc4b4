"""The CDFs of the gamma, beta and t distributions and their inverses, differentiable in the shape parameters too.

A derivative of a CDF with respect to its shape parameters is the integral of the same derivative of the density. One
primitive computes it, to any order, by quadrature over the tail that does not hold the mode. Each distribution is
integrated in a variable `u` whose density is log-concave, so the integrand only falls, and the cost is the same
everywhere.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Type
from fad.core.primitive import Flags, Params, Primitive
from fad.overrides.scipy.special.common import sc
from fad.overrides.scipy.special.gammas import polygamma, polygamma_rise
from fad.overrides.scipy.special.powers import power_times_exp, two_powers_times_exp
from fad.primitives.elementwise import as_dtype, broadcast_shapes, chain, elementwise
from fad.primitives.movement import broadcast_to

Positions = tuple[int, ...]
"""Which derivative: the position of a shape parameter for each differentiation, in ascending order."""


class Gamma:
    """The gamma distribution, integrated in u = log(x). `Beta` and `Student` have the same methods."""

    @staticmethod
    def log_density(a: Array, x: Array) -> Array:
        return sc.xlogy(a - 1, x) - x - sc.gammaln(a)

    @staticmethod
    def density(a: Array, x: Array) -> Array:
        return power_times_exp(a - 1, x, -x - sc.gammaln(a))

    @staticmethod
    def statistic(a: Array, x: Array) -> Any:
        """The function of `x` through which `score` depends on it."""
        return np.log(x)

    @staticmethod
    def score(by: Positions, a: Array, log_x: Array) -> Array:
        """The derivative of the log density with respect to the shape parameters in `by`."""
        return log_x - sc.psi(a) if len(by) == 1 else -polygamma(len(by) - 1, a)

    @staticmethod
    def is_below_mode(a: Array, x: Array) -> Array:
        """Whether `u` lies below its mode."""
        return x < a

    @staticmethod
    def tail(below: Array, a: Array, x: Array) -> Array:
        """The probability beyond `x`, on the side away from that mode."""
        return np.where(below, sc.gammainc(a, x), sc.gammaincc(a, x))

    @staticmethod
    def stretch(a: Array, x: Array) -> Array:
        """dx / du."""
        return x

    @staticmethod
    def moved(step: Array, a: Array, x: Array) -> tuple[Any, Any]:
        """The change in the log density of `u`, and the statistic, at `u + step`."""
        return a * step - x * np.expm1(step), np.log(x) + step


class Beta:
    """The beta distribution, integrated in u = logit(x)."""

    @staticmethod
    def log_density(a: Array, b: Array, x: Array) -> Array:
        return sc.xlogy(a - 1, x) + sc.xlog1py(b - 1, -x) - sc.betaln(a, b)

    @staticmethod
    def density(a: Array, b: Array, x: Array) -> Array:
        return two_powers_times_exp(a - 1, b - 1, x, -sc.betaln(a, b))

    @staticmethod
    def statistic(a: Array, b: Array, x: Array) -> Any:
        return np.log(x), np.log1p(-x)

    @staticmethod
    def score(by: Positions, a: Array, b: Array, logs: tuple[Array, Array]) -> Array:
        if by[0] != by[-1]:
            return polygamma(len(by) - 1, a + b)
        rise = polygamma_rise(len(by) - 1, *((b, a) if by[0] else (a, b)))
        return logs[by[0]] + rise if len(by) == 1 else rise

    @staticmethod
    def is_below_mode(a: Array, b: Array, x: Array) -> Array:
        return x * (a + b) < a

    @staticmethod
    def tail(below: Array, a: Array, b: Array, x: Array) -> Array:
        return np.where(below, sc.betainc(a, b, x), sc.betaincc(a, b, x))

    @staticmethod
    def stretch(a: Array, b: Array, x: Array) -> Array:
        return x * (1 - x)

    @staticmethod
    def moved(step: Array, a: Array, b: Array, x: Array) -> tuple[Any, Any]:
        u = sc.logit(x) + step
        logs = sc.log_expit(u), sc.log_expit(-u)
        return a * (logs[0] - np.log(x)) + b * (logs[1] - np.log1p(-x)), logs


class Student:
    """Student's t distribution, integrated in u = arcsinh(x / sqrt(df))."""

    @staticmethod
    def log_density(df: Array, x: Array) -> Array:
        finite = np.log(sc.poch(df / 2, 0.5) / np.sqrt(np.pi * df)) - (df + 1) / 2 * np.log1p(x * x / df)
        return np.where(np.isinf(df), -0.5 * (x * x + math.log(2 * math.pi)), finite)

    @staticmethod
    def density(df: Array, x: Array) -> Array:
        return np.exp(Student.log_density(df, x))

    @staticmethod
    def statistic(df: Array, x: Array) -> Any:
        return np.log1p(x * x / df)

    @staticmethod
    def score(by: Positions, df: Array, spread: Array) -> Array:
        def of_log(n: int) -> Array:  # the nth derivative of log(df)
            return -math.factorial(n - 1) * (-1 / df) ** n

        def of_spread(n: int) -> Array:
            return of_log(n) * np.expm1(-n * spread) if n else spread

        n = len(by)
        constant = polygamma_rise(n - 1, df / 2, 0.5) / 2**n - of_log(n) / 2
        return constant - (df + 1) / 2 * of_spread(n) - n / 2 * of_spread(n - 1)

    @staticmethod
    def is_below_mode(df: Array, x: Array) -> Array:
        return x < 0

    @staticmethod
    def tail(below: Array, df: Array, x: Array) -> Array:
        return sc.stdtr(df, -np.abs(x))

    @staticmethod
    def stretch(df: Array, x: Array) -> Array:
        return np.hypot(np.sqrt(df), x)

    @staticmethod
    def moved(step: Array, df: Array, x: Array) -> tuple[Any, Any]:
        u = np.abs(np.arcsinh(x / np.sqrt(df)) + step)
        spread = np.where(u < 20, np.log1p(np.sinh(u) ** 2), 2 * u - math.log(4))
        return -df / 2 * (spread - Student.statistic(df, x)), spread


Family = Any
"""One of the classes `Gamma`, `Beta` and `Student`, whose methods take different numbers of shape parameters."""


def _relative_derivative(family: Family, by: Positions, shapes: Sequence[Array], statistic: Any) -> Array:
    """A derivative of the density, divided by the density: Leibniz's rule on density' = density * score."""
    score = functools.cache(lambda by: family.score(by, *shapes, statistic))

    @functools.cache
    def ratio(by: Positions) -> ArrayLike:
        if not by:
            return 1
        first, rest = by[:1], by[1:]
        return sum(
            score(first + tuple(itertools.compress(rest, taken)))
            * ratio(tuple([i for i, gone in zip(rest, taken) if not gone]))
            for taken in itertools.product((True, False), repeat=len(rest))
        )

    return ratio(by)


_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(96)
_NEGLIGIBLE = -55.0  # the log of the density's fall at which the integral is cut off
_BLOCK = 1024  # elements at a time, each with all its nodes


def tail_nodes(family: Family, direction: Any, args: Sequence[Any]) -> tuple[Any, Any, Any]:
    """A quadrature over the tail in `u`: a common factor, and at each node the weight and the statistic.

    The weights include the density, relative to that at the point.
    """
    reach = np.full(direction.shape, 2.0**60)
    for halvings in 2.0 ** np.arange(6, -5, -1):  # a bisection for the exponent of the cut-off
        nearer = reach * 2.0**-halvings
        reach = np.where(family.moved(direction * nearer, *args)[0] > _NEGLIGIBLE, reach, nearer)
    # The distance is 2 expm1(t): even steps close by, where the density bends, and growing ones in a long tail.
    length = np.log1p(reach / 2)
    t = length * (_NODES[:, None] + 1) / 2
    fall, statistic = family.moved(direction * 2 * np.expm1(t), *args)
    return length, _WEIGHTS[:, None] * np.exp(fall + t), statistic


def _integrate(family: Family, by: Positions, args: Sequence[Any]) -> Any:
    below = family.is_below_mode(*args)
    probability, direction = family.tail(below, *args), np.where(below, -1.0, 1.0)
    _, weights, statistic = tail_nodes(family, direction, args)
    mean = np.sum(weights * _relative_derivative(family, by, args[:-1], statistic), axis=0) / weights.sum(axis=0)
    underflows = (probability == 0) & (np.min(args[:-1], axis=0) > 0)  # a shape of 0 has no derivative, and gets NaN
    return np.where(underflows, 0, -direction * probability * mean)


def in_blocks(integral: Callable[[list[Any]], Any], args: Sequence[Any]) -> Any:
    """Apply a function of float64 vectors to plain arrays of one type, a part at a time."""
    flat, result = [np.ravel(x).astype(np.float64) for x in args], np.empty(args[0].size, args[0].dtype)
    with np.errstate(all="ignore"):
        for start in range(0, result.size, _BLOCK):
            result[start : start + _BLOCK] = integral([x[start : start + _BLOCK] for x in flat])
    return result.reshape(args[0].shape)[()]


def _shape_derivative(*args: Any, law: Family, by: Positions) -> Any:
    return in_blocks(functools.partial(_integrate, law, by), args)


class _ShapeDerivative(Primitive):
    """A derivative of a CDF with respect to shape parameters.

    The operands are the shape parameters and the point, all of one type. The parameter `law` is the distribution's
    class, and `by` says which derivative it is.
    """

    differentiable = True

    def __init__(self) -> None:
        def batch(size: int, mapped: Flags, *args: Array, **params: Any) -> Array:
            return self(*[x if m else broadcast_to(x, (size, *x.shape)) for x, m in zip(args, mapped)], **params)

        super().__init__("cdf_shape_derivative", _shape_derivative, lambda x, *_, **params: Type(*x), batch)

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return (True,) * len(needs_grad), False

    def _partial(self, i: int, args: Sequence[Array], law: Family, by: Positions) -> Array:
        if i < len(args) - 1:
            return self(*args, law=law, by=tuple(sorted((*by, i))))
        return chain(_density(law, *args), _relative_derivative(law, by, args[:-1], law.statistic(*args)))

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Array, args: Sequence[Array], params: Params) -> Array:
        terms = [chain(d, self._partial(i, args, **params)) for i, d in enumerate(tangents) if d is not None]
        return sum(terms[1:], terms[0])

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Array, args: Sequence[Array], params: Params
    ) -> Sequence[Array | None]:
        return [chain(g, self._partial(i, args, **params)) if want else None for i, want in enumerate(needs_grad)]


_primitive = _ShapeDerivative()


def _by_shape(family: Family, position: int, *args: Array) -> Array:
    shape = broadcast_shapes(*[x.shape for x in args])
    return _primitive(*[broadcast_to(as_dtype(x, args[0].dtype), shape) for x in args], law=family, by=(position,))


def _density(family: Family, *args: Array) -> Array:
    """The density, computed in float64 since the terms of its logarithm nearly cancel."""
    wide = [as_dtype(x, np.float64) for x in args]
    return as_dtype(np.where(np.isinf(wide[-1]), 0, family.density(*wide)), args[0].dtype)


def _of_one_shape(family: Family, sign: int, function: np.ufunc, inverse: np.ufunc) -> None:
    """Register a CDF with one shape parameter, and its inverse. `sign` is -1 for an upper tail.

    The partial derivatives of the inverse follow from function(a, inverse(a, p)) = p.
    """
    elementwise(function, lambda x, y: sign * _by_shape(family, 0, x, y), lambda x, y: sign * _density(family, x, y))
    elementwise(
        inverse,
        lambda x, out: chain(_by_shape(family, 0, x, out), -1 / _density(family, x, out)),
        lambda x, out: sign / _density(family, x, out),
    )


def _of_two_shapes(family: Family, sign: int, function: np.ufunc, inverse: np.ufunc) -> None:
    elementwise(
        function,
        lambda x, y, z: sign * _by_shape(family, 0, x, y, z),
        lambda x, y, z: sign * _by_shape(family, 1, x, y, z),
        lambda x, y, z: sign * _density(family, x, y, z),
    )
    elementwise(
        inverse,
        lambda x, y, out: chain(_by_shape(family, 0, x, y, out), -1 / _density(family, x, y, out)),
        lambda x, y, out: chain(_by_shape(family, 1, x, y, out), -1 / _density(family, x, y, out)),
        lambda x, y, out: sign / _density(family, x, y, out),
    )


_of_one_shape(Gamma, 1, sc.gammainc, sc.gammaincinv)
_of_one_shape(Gamma, -1, sc.gammaincc, sc.gammainccinv)
_of_one_shape(Student, 1, sc.stdtr, sc.stdtrit)
_of_two_shapes(Beta, 1, sc.betainc, sc.betaincinv)
_of_two_shapes(Beta, -1, sc.betaincc, sc.betainccinv)
