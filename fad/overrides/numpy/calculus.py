"""Differences, integrals and interpolation of sampled functions."""

from __future__ import annotations

import operator

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fad.array.dispatch import unalias
from fad.array.operands import check_cast, converted, inexact, one_axis, operand, promoted, weak_type
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.tracing import Tracer
from fad.overrides.numpy.arguments import Axes
from fad.overrides.numpy.cumulative import along
from fad.overrides.numpy.joining import concatenate
from fad.overrides.numpy.sorting import picked, searchsorted, stable_order
from fad.primitives.checks import check_that
from fad.primitives.cumulative import padded
from fad.primitives.elementwise import chain
from fad.primitives.gather import gather
from fad.primitives.movement import broadcast_to, flattened, reshaped


def _neighbours(x: Array, axis: int) -> tuple[Array, Array]:
    """`x` without its last element along an axis, and without its first."""
    before = (slice(None),) * one_axis(axis, x.ndim)
    return x[*before, :-1], x[*before, 1:]


@implements(np.diff, aliases=True)
def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike | None = None, append: ArrayLike | None = None
) -> Array:
    x = operand(a)
    if (n := operator.index(n)) < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    if n == 0:
        return a
    if not x.shape:
        raise ValueError("diff requires input that is at least one dimensional")
    if prepend is not None or append is not None:
        axis = one_axis(axis, x.ndim)
        parts = [operand(part) for part in (prepend, x, append) if part is not None]
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        x = concatenate([part if part.shape else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        earlier, later = _neighbours(x, axis)
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return unalias(x, np.diff, (a, prepend, append))


@implements(np.ediff1d)
def ediff1d(ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None) -> Array:
    x = flattened(operand(ary))
    return concatenate([p for p in (to_begin, x[1:] - x[:-1], to_end) if p is not None], None, dtype=x.dtype)


def _slopes(f: Array, step: ArrayLike, edge_order: int) -> Array:
    """Second-order differences along the last axis, for one `step` or one for each interval."""
    if f.shape[-1] <= edge_order:
        raise ValueError("Shape of array too small to calculate a numerical gradient; edge_order + 1 are required")
    secants = diff(f) / step
    first, last = secants[..., :1], secants[..., -1:]
    if np.ndim(step):  # the parabola through three points has the secants' slopes at the middles of their intervals
        bends = diff(secants) / (step[:-1] + step[1:])
        inner, ends = secants[..., :-1] + bends * step[:-1], (bends[..., :1] * step[0], bends[..., -1:] * step[-1])
    else:
        inner = (f[..., 2:] - f[..., :-2]) / (2.0 * step)
        ends = (diff(secants[..., :2]) / 2, diff(secants[..., -2:]) / 2) if edge_order == 2 else (0, 0)
    if edge_order == 2:
        first, last = first - ends[0], last + ends[1]
    return converted(concatenate([first, inner, last], -1), f.dtype)


def _steps(spacing: ArrayLike, n: int) -> ArrayLike:
    """One spacing for an axis of length `n`, or from unevenly spaced coordinates, one for each interval."""
    if not np.ndim(spacing := spacing if weak_type(spacing) else inexact(spacing)):
        return spacing
    if spacing.shape != (n,):
        raise ValueError("distances must be scalars, or 1d and match the length of the corresponding dimension")
    steps = diff(spacing)
    # Traced coordinates that happen to be evenly spaced still each have a derivative of their own.
    return steps[0] if type(steps) is not Tracer and n > 1 and np.all(steps == steps[0]) else steps


@implements(np.gradient)
def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int = 1) -> Array | tuple[Array, ...]:
    x = inexact(f)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not operand(spacings[0]).shape:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments: give one spacing, or one for each axis")
    if edge_order not in (1, 2):
        raise ValueError("'edge_order' must be 1 or 2")

    def partial(axis: int, spacing: ArrayLike) -> Array:
        return along(lambda rows: _slopes(rows, _steps(spacing, x.shape[axis]), edge_order), x, axis)

    results = tuple(map(partial, axes, spacings))
    return results[0] if len(axes) == 1 else results


@implements(np.trapezoid, vars(np).get("trapz"))
def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1) -> Array:
    y = operand(y)
    if x is None:
        widths = dx if weak_type(dx) else operand(dx)
    elif (x := operand(x)).ndim == 1:
        widths = diff(x)
        widths = reshaped(widths, widths.shape + (1,) * (y.ndim - 1 - one_axis(axis, y.ndim)))
    else:
        widths = diff(x, axis=axis)
    left, right = _neighbours(y, axis)
    return np.sum(widths * (left + right) / 2.0, axis)


@implements(np.unwrap)
def unwrap(p: ArrayLike, discont: ArrayLike | None = None, axis: int = -1, *, period: ArrayLike = 2 * np.pi) -> Array:
    x, period = promoted(operand(p), period)
    whole = x.dtype.kind not in "fc"
    half = period // 2 if whole else period / 2

    def unwrapped(rows: Array) -> Array:
        jumps = diff(rows)
        periods = (jumps + half) // period
        # A jump of exactly half a period keeps its sign.
        periods = periods - (((jumps + half) % period == 0) & (jumps > 0) & (2 * half == period))
        periods = np.where(np.abs(jumps) < (period / 2 if discont is None else discont), 0, periods)
        return rows - period * padded(np.cumsum(periods, -1, x.dtype), 0)

    return along(unwrapped, x, one_axis(axis, x.ndim))


def _periodic(x: Array, xp: Array, fp: Array, period: Array) -> tuple[Array, Array, Array]:
    """The same problem within one period, with a knot beyond each end."""
    check_that(period != 0, "period must be a non-zero value")
    period = np.abs(period)
    order = stable_order(xp % period)
    xp, fp = picked(xp % period, order), picked(fp, order)
    return x % period, concatenate([xp[-1:] - period, xp, xp[:1] + period]), concatenate([fp[-1:], fp, fp[:1]])


def _on_segments(x: Array, xp: Array, fp: Array) -> Array:
    """The line from the knot at or before each `x`, so that the value at a knot is exact."""
    widths = diff(xp)
    slopes = np.where(widths == 0, 0, diff(fp) / widths)
    knot = searchsorted(xp[1:], x, "right")
    start, value, slope, following = (
        gather(table, knot, axes=(0,))
        for table in (xp, fp, concatenate([slopes, slopes[-1:]]), concatenate([fp[1:], fp[-1:]]))
    )
    line = np.where(np.isinf(value) & (x != start), value + following, value + chain(x - start, slope))
    return np.where(np.isnan(x), np.nan, line)


@implements(np.interp)
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: ArrayLike | None = None,
) -> Array:
    """On a knot the slope is that of the segment to its right, and on the last knot that of the last segment."""
    x, xp, fp = operand(x), operand(xp), operand(fp)
    for real in (x, xp):
        check_cast(real.dtype, np.float64, "same_kind")
    x, xp = converted(x, np.float64), converted(xp, np.float64)
    fp = converted(fp, np.complex128 if fp.dtype.kind == "c" else np.float64)
    if xp.ndim != 1 or fp.shape != xp.shape or not xp.size:
        raise ValueError(f"xp and fp must be 1-D, of one length and not empty, but have shapes {xp.shape}, {fp.shape}")
    if period is not None:
        (x, xp, fp), left, right = _periodic(x, xp, fp, converted(period, np.float64)), None, None
    with np.errstate(all="ignore"):
        inside = _on_segments(x, xp, fp) if xp.size > 1 else fp[0]
    left, right = (fp[end] if given is None else converted(given, fp.dtype) for end, given in ((0, left), (-1, right)))
    return np.where(x < xp[0], left, np.where(x > xp[-1], right, inside))[()]
