"""The base class and helpers of the one-dimensional interpolators, which store the interpolation axis first."""

from __future__ import annotations

import operator
from typing import Any, Literal, NoReturn

import numpy as np

from fad.array.operands import one_axis, unsupported
from fad.core.arrays import Array, ArrayLike
from fad.core.values import as_result
from fad.overrides.scipy.arguments import doubles, real_doubles
from fad.primitives.checks import check_that
from fad.primitives.movement import Shape

Extrapolation = bool | str | None
"""Whether to extrapolate, or "periodic". `None` asks for the default."""


def along(vector: Array, like: Array) -> Array:
    """`vector` with the trailing axes that let it broadcast against `like`."""
    return vector.reshape(vector.shape + (1,) * (like.ndim - vector.ndim))


def interval_of(x: Array, knots: Array, side: Literal["left", "right"] = "right") -> Array:
    """The index of the knot interval that contains each point. A point outside the knots gets the nearest interval."""
    return np.searchsorted(knots[1:-1], x, side)


def arranged(values: ArrayLike, shape: Shape, axis: int) -> Array:
    """Lay out values at flattened points as SciPy does: the points' `shape` replaces the interpolation `axis`."""
    values = np.moveaxis(values, 0, axis)
    return as_result(values.reshape(values.shape[:axis] + shape + values.shape[axis + 1 :]))


def samples(x: ArrayLike, y: ArrayLike, axis: int, check_finite: bool = True) -> tuple[Array, Array, int]:
    """Validate and copy the data. Returns `x`, `y` with the interpolation axis first, and the normalised `axis`."""
    x, y = as_result(real_doubles(x)), as_result(doubles(y))
    axis = one_axis(axis, y.ndim)
    if x.shape != (y.shape[axis],):
        raise ValueError(f"`x` of shape {x.shape} must be a vector as long as axis {axis} of `y`, of shape {y.shape}")
    if check_finite:
        check_that(np.all(np.isfinite(x)) & np.all(np.isfinite(y)), "`x` and `y` must contain only finite values")
    check_that(x[1:] > x[:-1], "`x` must be strictly increasing")
    return x, np.moveaxis(y, axis, 0), axis


class Curve:
    """A spline between two `ends`. `extrapolate` is a boolean or "periodic"."""

    extrapolate: Extrapolation
    axis: int

    def ends(self) -> tuple[Array, Array]:
        raise NotImplementedError

    def values(self, x: Array, nu: int = 0) -> Array:
        """The `nu`th derivative at a vector of points. Beyond the ends, the outermost pieces are extrapolated."""
        raise NotImplementedError

    def differentiated(self) -> Curve:
        raise NotImplementedError

    def integrated(self) -> Curve:
        raise NotImplementedError

    def __call__(self, x: ArrayLike, nu: int = 0, extrapolate: Extrapolation = None) -> Array:
        if operator.index(nu) < 0:
            raise ValueError("the order of a derivative cannot be negative")
        x, (low, high) = real_doubles(x), self.ends()
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        points = low + (x.ravel() - low) % (high - low) if extrapolate == "periodic" else x.ravel()
        values = self.values(points, nu)
        if not extrapolate:
            values = np.where(along((points >= low) & (points <= high), values), values, np.nan)
        return arranged(values, x.shape, self.axis)

    def derivative(self, nu: int = 1) -> Curve:
        if nu < 0:
            return self.antiderivative(-nu)
        return self.differentiated().derivative(nu - 1) if nu else self

    def antiderivative(self, nu: int = 1) -> Curve:
        if nu <= 0:
            return self.derivative(-nu)
        curve = self.integrated()
        curve.extrapolate = self.extrapolate != "periodic" and self.extrapolate
        return curve.antiderivative(nu - 1)

    def integrate(self, a: ArrayLike, b: ArrayLike, extrapolate: Extrapolation = None) -> Array:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        area, (low, high) = self.integrated(), self.ends()

        def up_to(x: Array) -> Array:
            if extrapolate != "periodic":
                return area(x, extrapolate=extrapolate)
            periods, rest = np.divmod(x - low, high - low)
            return periods * (area(high, 0, True) - area(low, 0, True)) + area(low + rest, 0, True)

        return up_to(real_doubles(b)) - up_to(real_doubles(a))

    def roots(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise unsupported("finding all the roots of a spline", "Find each with scipy.optimize.brentq")

    solve = roots
