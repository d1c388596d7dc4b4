"""Piecewise polynomials, and the cubics among them that pass through given values with given slopes."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate
from typing_extensions import override

from fad.array.indexing import taken
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.overrides.scipy.arguments import doubles, real_doubles
from fad.overrides.scipy.interpolate.curves import Curve, Extrapolation, along, interval_of, samples
from fad.overrides.scipy.linalg.banded import solve_banded
from fad.primitives.checks import check_that

_NAMED_ENDS = {"clamped": 1, "natural": 2}  # the order of the derivative that is 0


def _horner(c: Array, offsets: Array) -> Array:
    total = c[0]
    for coefficient in c[1:]:
        total = total * along(offsets, total) + coefficient
    return total


class Piecewise(Curve):
    """On interval `i`, the polynomial in the distance from `x[i]` whose coefficients are `c[:, i]`, highest first."""

    def __init__(self, c: Array, x: Array, extrapolate: Extrapolation, axis: int) -> None:
        check_that(x[1:] >= x[:-1], "on traced arrays, the breakpoints of a piecewise polynomial must increase")
        self.c, self.x, self.extrapolate, self.axis = c, x, extrapolate is None or extrapolate, axis

    @override
    def ends(self) -> tuple[Array, Array]:
        return self.x[0], self.x[-1]

    @override
    def values(self, x: Array, nu: int = 0) -> Array:
        if nu:
            return self.derivative(nu).values(x)
        i = interval_of(x, self.x)
        return _horner(taken(self.c, i, 1), x - taken(self.x, i, 0))

    @override
    def differentiated(self) -> Piecewise:
        powers = along(np.arange(len(self.c) - 1, 0, -1), self.c)
        c = self.c[:-1] * powers if len(powers) else np.zeros_like(self.c)
        return Piecewise(c, self.x, self.extrapolate, self.axis)

    @override
    def integrated(self) -> Piecewise:
        c, widths = self.c / along(np.arange(len(self.c), 0, -1), self.c), np.diff(self.x)
        areas = _horner(c, widths) * along(widths, c[0])
        before = np.concatenate([np.zeros_like(areas[:1]), np.cumsum(areas[:-1], 0)])
        return Piecewise(np.concatenate([c, before[None]]), self.x, self.extrapolate, self.axis)


@implements(interpolate.PPoly)
def ppoly(c: ArrayLike, x: ArrayLike, extrapolate: Extrapolation = None, axis: int = 0) -> Piecewise:
    c, x = doubles(c), real_doubles(x)
    if not 0 <= axis < c.ndim - 1 or x.shape != (c.shape[axis + 1] + 1,) or 0 in c.shape[axis : axis + 2]:
        raise ValueError(f"coefficients of shape {c.shape} do not fit breakpoints of shape {x.shape} on axis {axis}")
    return Piecewise(np.moveaxis(c, (axis, axis + 1), (0, 1)), x, extrapolate, axis)


def _chords(x: Array, y: Array) -> tuple[Array, Array]:
    """The width and the mean slope of each interval."""
    if len(x) < 2:
        raise ValueError("`x` must contain at least 2 elements")
    widths = along(np.diff(x), y)
    return widths, np.diff(y, axis=0) / widths


def _hermite(x: Array, y: Array, slopes: Array, extrapolate: Extrapolation, axis: int) -> Piecewise:
    h, chords = _chords(x, y)
    left, right = slopes[:-1] - chords, slopes[1:] - chords
    c = np.stack([(left + right) / (h * h), -(2 * left + right) / h, slopes[:-1], y[:-1]])
    return Piecewise(c, x, extrapolate, axis)


@implements(interpolate.CubicHermiteSpline)
def cubic_hermite_spline(
    x: ArrayLike, y: ArrayLike, dydx: ArrayLike, axis: int = 0, extrapolate: Extrapolation = None
) -> Piecewise:
    if (dydx := doubles(dydx)).shape != doubles(y).shape:
        raise ValueError("The shapes of `y` and `dydx` must be identical")
    x, y, axis = samples(x, y, axis)
    return _hermite(x, y, np.moveaxis(dydx, axis, 0), extrapolate, axis)


def _monotone_end(h: Array, chords: Array) -> Array:
    """The first slope of the parabola through three points, limited so that the cubic does not overshoot."""
    slope = chords[0] + (chords[0] - chords[1]) * h[0] / (h[0] + h[1])
    limited = np.where(np.abs(slope) > 3 * np.abs(chords[0]), 3 * chords[0], slope)
    return np.where(np.sign(slope) == np.sign(chords[0]), limited, 0)[None]


@implements(interpolate.PchipInterpolator)
def pchip(x: ArrayLike, y: ArrayLike, axis: int = 0, extrapolate: Extrapolation = None) -> Piecewise:
    """The slope at a point is a weighted harmonic mean of the secant slopes on either side, or 0 at an extremum."""
    x, y, axis = samples(x, real_doubles(y), axis)
    h, chords = _chords(x, y)
    if len(h) == 1:
        return _hermite(x, y, np.concatenate([chords, chords]), extrapolate, axis)
    monotone = np.sign(chords[:-1]) * np.sign(chords[1:]) > 0
    before, after = np.where(monotone, chords[:-1], 1), np.where(monotone, chords[1:], 1)
    mean = 3 * (h[:-1] + h[1:]) / ((h[:-1] + 2 * h[1:]) / before + (2 * h[:-1] + h[1:]) / after)
    slopes = [_monotone_end(h, chords), np.where(monotone, mean, 0), _monotone_end(h[::-1], chords[::-1])]
    return _hermite(x, y, np.concatenate(slopes), extrapolate, axis)


def _end_equation(condition: Any, h: Array, chords: Array) -> tuple[Any, Any, Array]:
    """A boundary condition as `(p, q, r)` in the equation `p * outermost slope + q * next slope = r`.

    The widths `h` are signed, and run from that end inwards.
    """
    if condition == "not-a-knot":
        if len(h) == 1:
            return 1, 0, chords[0]
        share = h[0] / (h[0] + h[1])
        return 1 - share, 1, (2 + share) * (1 - share) * chords[0] + share * share * chords[1]
    order, value = (_NAMED_ENDS.get(condition), 0 * chords[0]) if isinstance(condition, str) else condition
    if order not in (1, 2) or (value := doubles(value)).shape != chords.shape[1:]:
        raise ValueError("an end of bc_type must be a name, or an order of 1 or 2 and a value like those of `y`")
    return (1, 0, value) if order == 1 else (2, 1, 3 * chords[0] - h[0] * value / 2)


def _smooth_slopes(h: Array, chords: Array, left: Any, right: Any) -> Array:
    """The slopes that make the second derivative continuous: a tridiagonal system."""
    if len(h) == 2 and left == right == "not-a-knot":  # the two conditions coincide, so fit a parabola
        left = right = 2, 2 * (chords[1] - chords[0]) / (h[0] + h[1])
    first, last = _end_equation(left, h, chords), _end_equation(right, -h[::-1], chords[::-1])
    above = np.hstack([0, first[1], h[:-1]])
    diagonal = np.hstack([first[0], 2 * (h[:-1] + h[1:]), last[0]])
    below = np.hstack([h[1:], last[1], 0])
    inner = 3 * (along(h[1:], chords) * chords[:-1] + along(h[:-1], chords) * chords[1:])
    sums = np.concatenate([first[2][None], inner, last[2][None]])
    bands = np.stack([above, diagonal, below])
    return solve_banded((1, 1), bands, sums.reshape(len(sums), -1), check_finite=False).reshape(sums.shape)


def _periodic_slopes(h: Array, chords: Array) -> Array:
    """The slopes of a periodic spline.

    They are affine in the slope that the two ends share, which is chosen to make the second derivative periodic too.
    """
    level = _smooth_slopes(h, chords, "clamped", "clamped")
    unit = _smooth_slopes(h, np.zeros(len(h)), (1, 1), (1, 1))
    mismatch = h[0] * (3 * chords[-1] - level[-2]) + h[-1] * (3 * chords[0] - level[1])
    return level + along(unit, level) * mismatch / (h[0] * (2 + unit[-2]) + h[-1] * (2 + unit[1]))


@implements(interpolate.CubicSpline)
def cubic_spline(
    x: ArrayLike, y: ArrayLike, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Extrapolation = None
) -> Piecewise:
    x, y, axis = samples(x, y, axis)
    h, chords = np.diff(x), _chords(x, y)[1]
    if bc_type != "periodic":
        left, right = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
        return _hermite(x, y, _smooth_slopes(h, chords, left, right), extrapolate, axis)
    check_that(np.isclose(y[0], y[-1], 1e-15, 1e-15), "a periodic spline must begin and end with the same `y`")
    return _hermite(x, y, _periodic_slopes(h, chords), "periodic" if extrapolate is None else extrapolate, axis)
