"""Splines as sums of B-splines, differentiable with respect to the coefficients, the knots and the point."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from scipy import interpolate
from typing_extensions import override

from fad.array.indexing import taken
from fad.array.operands import one_axis, unsupported
from fad.core.arrays import Array, ArrayLike
from fad.core.errors import UnsupportedError
from fad.core.overrides import implements
from fad.overrides.scipy.arguments import doubles, real_doubles
from fad.overrides.scipy.interpolate.curves import Curve, Extrapolation, along, interval_of, samples
from fad.overrides.scipy.linalg.banded import solve_banded
from fad.overrides.scipy.signatures import implements_by_name
from fad.primitives.checks import check_that
from fad.primitives.gather import scatter_add

_FITPACK_TOLERANCE = 1e-3


def _basis(t: Array, k: int, x: Array, nu: int = 0) -> tuple[Array, Array]:
    """The indices and the values of the k + 1 B-splines that are nonzero at each point, with one column for a point.

    In de Boor's recurrence each B-spline feeds two of the next degree. The last `nu` steps differentiate as well.
    """
    first = interval_of(x, t[k : len(t) - k])
    knots = taken(t, first + np.arange(1, 2 * k + 1)[:, None], 0)
    values = np.full((1, len(x)), float(nu <= k))
    for degree in range(1, k + 1):
        left, right = knots[k - degree : k], knots[k : k + degree]
        shares = values / np.where(right == left, np.inf, right - left)
        falling, rising = (-degree, degree) if degree > k - nu else (right - x, x - left)
        values = np.pad(falling * shares, ((0, 1), (0, 0))) + np.pad(rising * shares, ((1, 0), (0, 0)))
    return first + np.arange(k + 1)[:, None], values


class Spline(Curve):
    """A traced `BSpline` of degree `k`, with knots `t`. Coefficients beyond the number of B-splines are ignored."""

    def __init__(self, t: Array, c: Array, k: int, extrapolate: Extrapolation = True, axis: int = 0) -> None:
        self.t, self.c, self.k, self.extrapolate, self.axis = t, c, k, extrapolate, axis

    @property
    def tck(self) -> tuple[Array, Array, int]:
        return self.t, self.c, self.k

    @override
    def ends(self) -> tuple[Array, Array]:
        return self.t[self.k], self.t[-self.k - 1]

    @override
    def values(self, x: Array, nu: int = 0) -> Array:
        numbers, weights = _basis(self.t, self.k, x, nu)
        terms = taken(doubles(self.c), numbers, 0)
        return np.sum(along(weights, terms) * terms, 0)

    @override
    def differentiated(self) -> Spline:
        t, c, k = self.tck
        spans = t[k + 1 : -1] - t[1 : -k - 1]
        check_that(spans > 0, "the spline has too low a degree, or repeated knots, for this derivative")
        return Spline(
            t[1:-1], k * np.diff(c[: len(spans) + 1], axis=0) / along(spans, c), k - 1, self.extrapolate, self.axis
        )

    @override
    def integrated(self) -> Spline:
        t, c, k = self.tck
        spans = t[k + 1 :] - t[: -k - 1]
        c = np.concatenate([np.zeros_like(c[:1]), np.cumsum(c[: len(spans)] * along(spans, c), 0) / (k + 1)])
        return Spline(np.pad(t, 1, "edge"), c, k + 1, self.extrapolate, self.axis)

    @override
    def integrate(self, a: ArrayLike, b: ArrayLike, extrapolate: Extrapolation = None) -> Array:
        if not (self.extrapolate if extrapolate is None else extrapolate):  # the spline then counts as 0 outside
            a, b = np.clip(a, *self.ends()), np.clip(b, *self.ends())
        return super().integrate(a, b, extrapolate)


@implements(interpolate.BSpline)
def bspline(t: ArrayLike, c: ArrayLike, k: int, extrapolate: Extrapolation = True, axis: int = 0) -> Spline:
    t, c, k = real_doubles(t), doubles(c), operator.index(k)
    axis = one_axis(axis, c.ndim)
    if t.ndim != 1 or not 0 <= k < len(t) - k - 1 <= c.shape[axis]:
        raise ValueError(f"knots of shape {t.shape}, {c.shape[axis]} coefficients and degree {k} are inconsistent")
    check_that(np.all(t[1:] >= t[:-1]) & np.all(np.isfinite(t)), "Knots must be finite, and in a non-decreasing order")
    return Spline(t, np.moveaxis(c, axis, 0), k, extrapolate, axis)


@implements(interpolate.splev)
def splev(x: ArrayLike, tck: Any, der: int = 0, ext: int | str = 0) -> Any:
    if isinstance(tck, Spline | interpolate.BSpline):
        if tck.c.ndim > 1 or ext:
            raise ValueError("splev takes a BSpline only with scalar values and ext=0. Call the BSpline itself")
        return Spline(*tck.tck)(x, der)
    t, c, k = tck
    if doubles(c).ndim > 1:  # a parametric curve
        return [splev(x, (t, coordinate, k), der, ext) for coordinate in c]
    spline, x = bspline(t, c, k), real_doubles(x)
    if not 0 <= der <= k:
        raise ValueError(f"0 <= der = {der} <= k = {k} must hold")
    low, high = spline.ends()
    if ext in (1, "zeros"):
        return np.where((x < low) | (x > high), 0, spline(x, der))
    if ext in (2, "raise"):
        check_that(~((x < low) | (x > high)), "Found x value not in the domain")
    elif ext in (3, "const") and not der:
        x = np.clip(x, low, high)
    elif ext not in (0, "extrapolate"):
        raise unsupported(f"ext={ext!r} with der={der}", "Use ext=0, 1 or 2")
    return spline(x, der)


def _conditions(end: Any, like: Array) -> list[tuple[int, Array]]:
    """The orders and the values of the derivatives that one end of `bc_type` fixes."""
    if isinstance(end, str):
        if end not in ("clamped", "natural"):
            raise ValueError(f"Unknown boundary condition: {end}")
        end = [(1 if end == "clamped" else 2, np.zeros(like.shape))]
    return [(operator.index(order), doubles(value).reshape(1, *like.shape)) for order, value in end or ()]


def _default_knots(x: Array, k: int, has_conditions: bool) -> Array:
    """SciPy's default knots. Without boundary conditions, those nearest the ends are left out ("not-a-knot")."""
    if not k:
        return np.concatenate([x, x[-1:]])
    inner = x[1:-1] if has_conditions or k % 2 else (x[1:] + x[:-1]) / 2
    skipped = 0 if has_conditions else k // 2
    return np.pad(np.concatenate([x[:1], inner[skipped : len(inner) - skipped], x[-1:]]), k, "edge")


@implements(interpolate.make_interp_spline)
def make_interp_spline(
    x: ArrayLike,
    y: ArrayLike,
    k: int = 3,
    t: ArrayLike | None = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Spline:
    if bc_type == "periodic":
        raise unsupported("a periodic make_interp_spline", 'Use CubicSpline(x, y, bc_type="periodic")')
    (x, y, axis), k = samples(x, y, axis, check_finite), operator.index(k)
    ends = (None, None) if bc_type in (None, "not-a-knot") else (bc_type,) * 2 if isinstance(bc_type, str) else bc_type
    left, right = (_conditions(end, y[0]) for end in ends)
    if t is None and k in (0, 1) and not left + right:
        return Spline(_default_knots(x, k, False), y, k, axis=axis)
    t = _default_knots(x, k, bool(left + right)) if t is None else real_doubles(t)
    c = np.concatenate([*[value for _, value in left], y, *[value for _, value in right]])
    if len(c) != len(t) - k - 1:
        raise ValueError(f"{len(t)} knots of degree {k} need {len(t) - k - 1} values and derivatives, not {len(c)}")
    spline = bspline(t, c, k)
    check_that((x[0] >= spline.ends()[0]) & (x[-1] <= spline.ends()[1]), "`x` reaches beyond the knots")
    rows = [*[_basis(t, k, x[:1], n) for n, _ in left], _basis(t, k, x), *[_basis(t, k, x[-1:], n) for n, _ in right]]
    columns, entries = (np.concatenate(part, 1) for part in zip(*rows, strict=True))
    diagonals = k + np.arange(len(c)) - columns
    check_that((diagonals >= 0) & (diagonals <= 2 * k), "Collocation matrix is singular", np.linalg.LinAlgError)
    bands = scatter_add(np.zeros((2 * k + 1, len(c))), entries, diagonals, columns, axes=(0, 1))
    return Spline(
        t, solve_banded((k, k), bands, c.reshape(len(c), -1), check_finite=False).reshape(c.shape), k, axis=axis
    )


def _smoothing_polynomial(x: ArrayLike, y: ArrayLike, k: int, s: ArrayLike) -> Spline:
    """FITPACK's smoothing spline, where that is the least-squares polynomial: its squared residuals are within `s`.

    Otherwise FITPACK searches for knots and stops at a loose tolerance, so its result has no useful derivative.
    """
    x, y, k = real_doubles(x), real_doubles(y), operator.index(k)
    if x.ndim != 1 or x.shape != y.shape or not 1 <= k <= min(5, len(x) - 1):
        raise ValueError(f"a spline of degree {k}, from 1 to 5, needs vectors `x` and `y` of one length above that")
    rises = x[1:] > x[:-1]
    check_that(np.all(x[1:] >= x[:-1]) & (np.sum(rises) >= k), f"`x` must be increasing, with {k + 1} distinct values")
    t = np.repeat(np.stack([x[0], x[-1]]), k + 1)
    design = _basis(t, k, x)[1].T
    c = np.linalg.lstsq(design, y)[0]
    check_that(
        np.sum((design @ c - y) ** 2) < (1 + _FITPACK_TOLERANCE) * s,
        "a smoothing spline that needs inner knots is not supported on traced arrays. Pass s=0, or fit the "
        "coefficients of a BSpline by least squares",
        UnsupportedError,
    )
    return Spline(t, c, k)


@implements_by_name(interpolate.splrep, ignored="quiet", refused="w xb xe task t full_output per")
def splrep(x: ArrayLike, y: ArrayLike, *, k: int = 3, s: ArrayLike | None = None) -> tuple[Array, Array, int]:
    t, c, k = (_smoothing_polynomial(x, y, k, s) if s else make_interp_spline(x, y, k)).tck
    return t, np.pad(c, (0, k + 1)), k


@implements_by_name(interpolate.InterpolatedUnivariateSpline, ignored="check_finite", refused="w bbox ext")
def _interpolated_spline(x: ArrayLike, y: ArrayLike, k: int = 3) -> Spline:
    return Spline(*splrep(x, y, k=k))


@implements_by_name(interpolate.UnivariateSpline, ignored="check_finite", refused="w bbox ext")
def _univariate_spline(x: ArrayLike, y: ArrayLike, k: int = 3, s: ArrayLike | None = None) -> Spline:
    """Unlike `splrep`, this smooths by default."""
    return Spline(*splrep(x, y, k=k, s=len(x) if s is None else s))


@implements(interpolate.RectBivariateSpline.__call__)
def _surface(
    self: interpolate.RectBivariateSpline, x: ArrayLike, y: ArrayLike, dx: int = 0, dy: int = 0, grid: bool = True
) -> Array:
    """Evaluate a bivariate spline at traced points. As in SciPy, points beyond the knots are clipped to them."""
    (*knots, c), x, y = self.tck, real_doubles(x), real_doubles(y)
    points = np.meshgrid(x, y, indexing="ij") if grid else np.broadcast_arrays(x, y)
    (i, u), (j, v) = (
        _basis(t, k, np.clip(p.ravel(), t[0], t[-1]), nu)
        for t, k, p, nu in zip(knots, self.degrees, points, (dx, dy), strict=True)
    )
    terms = taken(c, i[:, None] * (len(knots[1]) - self.degrees[1] - 1) + j, 0)
    return np.sum(u[:, None] * v * terms, (0, 1)).reshape(points[0].shape)


implements(interpolate.RectBivariateSpline.ev)(lambda self, xi, yi, dx=0, dy=0: _surface(self, xi, yi, dx, dy, False))
