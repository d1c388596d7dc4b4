"""Looking values up in a table: `interp1d` along one axis, and `RegularGridInterpolator` along several."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from scipy import interpolate

from fad.array.indexing import taken
from fad.array.operands import converted, inexact, one_axis, operand, unsupported
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.values import as_result
from fad.overrides.scipy.arguments import real_doubles
from fad.overrides.scipy.interpolate.bsplines import Spline, make_interp_spline
from fad.overrides.scipy.interpolate.curves import along, arranged, interval_of
from fad.overrides.scipy.signatures import implements_by_name
from fad.primitives.checks import check_that
from fad.primitives.gather import gather

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}


def _located(x: Array, knots: Array, side: Literal["left", "right"] = "right") -> tuple[Array, Array]:
    """The interval of each point, and the fraction of it that lies before the point."""
    i = interval_of(x, knots, side)
    start = taken(knots, i, 0)
    return i, (x - start) / (taken(knots, i + 1, 0) - start)


def _extrapolates(fill_value: object) -> bool:
    return isinstance(fill_value, str) and fill_value == "extrapolate"


@dataclasses.dataclass(eq=False)
class Table:
    """A traced `interp1d`. `kind` is the name of a method, or the spline to use."""

    x: Array
    y: ArrayLike
    kind: str | Spline
    axis: int
    bounds_error: bool
    fill_value: Any

    @classmethod
    def like(cls, f: interpolate.interp1d) -> Table:
        kind = Spline(*f._spline.tck) if f._kind == "spline" else f._kind
        return cls(f.x, f.y, kind, f.axis, f.bounds_error, f.fill_value)

    def _values(self, x: Array, y: Array) -> ArrayLike:
        if isinstance(self.kind, Spline):
            return self.kind.values(real_doubles(x)).reshape(len(x), *y.shape[1:])
        if self.kind in ("nearest", "nearest-up"):
            middles = self.x[:-1] / 2 + self.x[1:] / 2
            return taken(y, np.searchsorted(middles, x, "left" if self.kind == "nearest" else "right"), 0)
        if self.kind in ("previous", "next"):
            i = np.searchsorted(self.x, x, "right") - 1 if self.kind == "previous" else np.searchsorted(self.x, x)
            values = taken(y, np.clip(i, 0, len(y) - 1), 0)
            return np.where(along((i < 0) | (i == len(y)), values), np.nan, values)
        if y.ndim == 1 and y.dtype == np.float64 and not _extrapolates(self.fill_value):
            return np.interp(x, self.x, y)  # SciPy calls this too, which matters at a repeated position
        interval, fraction = _located(x, self.x, "left")
        start = taken(y, interval, 0)
        return start + along(fraction, start) * (taken(y, interval + 1, 0) - start)

    def __call__(self, x: ArrayLike) -> Array:
        x = inexact(x)
        points = x.ravel()
        values = self._values(points, np.moveaxis(self.y, self.axis, 0))
        below, above = points < self.x[0], points > self.x[-1]
        if self.bounds_error:
            check_that(~(below | above), "A value in x_new is outside the interpolation range")
        elif not _extrapolates(self.fill_value):
            fills = self.fill_value if isinstance(self.fill_value, tuple) else (self.fill_value,) * 2
            for outside, fill in zip((below, above), fills, strict=True):
                fill = np.broadcast_to(converted(np.nan if fill is None else fill, values.dtype), values.shape)
                values = np.where(along(outside, values), fill, values)
        return arranged(values, x.shape, self.axis)


@implements(interpolate.interp1d)
def interp1d(
    x: ArrayLike,
    y: ArrayLike,
    kind: Any = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: bool | None = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> Table:
    x, y = operand(x), inexact(y)
    axis = one_axis(axis, y.ndim)
    if x.shape != (y.shape[axis],) or not x.size:
        raise ValueError("x must be a vector that is not empty, and as long as y along the interpolation axis")
    if not assume_sorted:
        order = np.argsort(x, kind="stable")
        x, y = taken(x, order, 0), taken(y, order, axis)
    elif copy:
        x, y = as_result(x), as_result(y)
    if kind in _DEGREES or isinstance(kind, int):
        kind = make_interp_spline(x, y, _DEGREES.get(kind, kind), axis=axis, check_finite=False)
    elif kind not in ("linear", "nearest", "nearest-up", "previous", "next"):
        raise NotImplementedError(f"{kind} is unsupported: Use fitpack routines for other types.")
    if bounds_error and _extrapolates(fill_value):
        raise ValueError("Cannot extrapolate and raise at the same time.")
    return Table(x, y, kind, axis, not _extrapolates(fill_value) if bounds_error is None else bounds_error, fill_value)


@implements_by_name(interpolate.RegularGridInterpolator, refused="solver solver_args")
class Grid:
    """A traced `RegularGridInterpolator`."""

    def __init__(
        self,
        points: Sequence[ArrayLike],
        values: ArrayLike,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: ArrayLike | None = np.nan,
    ) -> None:
        self.grid, self.values = tuple([real_doubles(axis) for axis in points]), inexact(values)
        self.method, self.bounds_error, self.fill_value = method, bounds_error, fill_value
        if [axis.shape for axis in self.grid] != [(n,) for n in self.values.shape[: len(self.grid)]]:
            raise ValueError(f"the points must be one vector for each leading axis of the values, {self.values.shape}")
        for steps in map(np.diff, self.grid):
            check_that(np.all(steps > 0) | np.all(steps < 0), "The points must be strictly ascending or descending")

    def _coordinates(self, xi: ArrayLike) -> Array:
        """The points, with their coordinates on the first axis."""
        n = len(self.grid)
        if isinstance(xi, tuple) and len(xi) > 1:
            xi = np.stack(np.broadcast_arrays(*map(operand, xi)), -1)
        else:
            xi = operand(xi[0] if isinstance(xi, tuple) else xi)
            xi = xi.reshape(-1, n) if xi.ndim == 1 else xi
        if xi.shape[-1:] != (n,):
            raise ValueError(f"the sample points have shape {xi.shape}, but the grid has {n} dimensions")
        xi = real_doubles(xi)
        return np.moveaxis(xi, -1, 0)

    def __call__(self, xi: ArrayLike, method: str | None = None, *, nu: Sequence[int] | None = None) -> Array:
        if nu is not None:
            raise unsupported("the argument nu= of a grid interpolator", "Differentiate the call with fad.grad")
        if (method := method or self.method) not in ("linear", "nearest"):
            raise unsupported(f"the method {method!r} on a grid", "Use make_interp_spline along each axis in turn")
        xi = self._coordinates(xi)
        neighbours = [_neighbours(x, axis, method) for x, axis in zip(xi, self.grid, strict=True)]
        total: ArrayLike = 0
        for corner in itertools.product(*neighbours):
            indices, weights = zip(*corner, strict=True)
            values = gather(inexact(self.values), *indices, axes=tuple(range(len(indices))))
            total = total + (values * along(operand(math.prod(weights)), values) if method == "linear" else values)
        inside = np.all(np.stack([(x >= axis.min()) & (x <= axis.max()) for x, axis in zip(xi, self.grid)]), 0)
        if self.bounds_error:
            check_that(inside, "One of the requested xi is out of bounds")
        elif self.fill_value is not None:
            total = np.where(along(inside, total), total, converted(self.fill_value, total.dtype))
        return as_result(np.where(along(np.any(np.isnan(xi), 0), total), np.nan, total))


def _neighbours(x: Array, axis: Array, method: str) -> list[tuple[Array, ArrayLike]]:
    """Along one axis of a grid, the indices of the nodes that contribute to the values at `x`, each with its weight."""
    if len(axis) == 1:
        return [(np.zeros(x.shape, np.intp), np.ones(x.shape))]
    order = np.argsort(axis)
    i, fraction = _located(x, taken(axis, order, 0))
    before, after = taken(order, i, 0), taken(order, i + 1, 0)
    if method == "nearest":
        return [(np.where(fraction <= 0.5, before, after), 1)]
    return [(before, 1 - fraction), (after, fraction)]


@implements(interpolate.interpn)
def interpn(
    points: Sequence[ArrayLike],
    values: ArrayLike,
    xi: ArrayLike,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: ArrayLike | None = np.nan,
) -> Array:
    return Grid(points, values, method, bounds_error, fill_value)(xi)
