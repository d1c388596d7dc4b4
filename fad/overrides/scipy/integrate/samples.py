"""`scipy.integrate`: integrals of sampled values, differentiable with respect to the samples and their positions."""

from __future__ import annotations

import numpy as np
import scipy.integrate

from fad.array.operands import converted, one_axis, operand, result_type
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.primitives.movement import moved


def _samples(y: ArrayLike, x: ArrayLike, axis: int) -> tuple[Array, Array | None]:
    """The values, and the widths between them if `x` is given, with the axis of integration last."""
    y = operand(y)
    axis, last = one_axis(axis, y.ndim), y.ndim - 1
    y = moved(y, axis, last)
    if x is None:
        return y, None
    x = operand(x)
    if x.ndim not in (1, y.ndim):
        raise ValueError("If given, shape of x must be 1-D or the same as y")
    x = x if x.ndim == 1 else moved(x, axis, last)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError("If given, length of x along axis must be the same as y")
    return y, x[..., 1:] - x[..., :-1]


def _trapezoids(y: Array, widths: Array | None, dx: ArrayLike) -> Array:
    return (dx if widths is None else widths) * (y[..., 1:] + y[..., :-1]) / 2.0


@implements(scipy.integrate.trapezoid)
def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1) -> Array:
    return _trapezoids(*_samples(y, x, axis), dx).sum(-1)


@implements(scipy.integrate.cumulative_trapezoid)
def cumulative_trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1, initial: ArrayLike | None = None
) -> Array:
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be `None` or `0`")
    y, widths = _samples(y, x, axis)
    if not y.shape[-1]:
        raise ValueError("At least one point is required")
    totals = np.cumsum(_trapezoids(y, widths, dx), -1)
    totals = totals if initial is None else np.pad(totals, [(0, 0)] * (y.ndim - 1) + [(1, 0)])
    return moved(totals, y.ndim - 1, one_axis(axis, y.ndim))


def _ratio(a: Array, b: Array) -> Array:
    """`a / b`, but 0 where two positions coincide, as in SciPy."""
    return a / np.where(b == 0, np.inf, b)


@implements(scipy.integrate.simpson)
def simpson(y: ArrayLike, x: ArrayLike | None = None, *, dx: ArrayLike = 1.0, axis: int = -1) -> Array:
    y, widths = _samples(y, x, axis)
    # The result's dtype depends on SciPy's release and on the parity of the sample count, so try it on a small input.
    n = min(y.shape[-1], 4 + y.shape[-1] % 2)
    few = np.ones((1,) * (y.ndim - 1) + (n,), y.dtype)
    dtype = scipy.integrate.simpson(few, x=None if widths is None else np.arange(n, dtype=widths.dtype)).dtype
    return converted(_parabolas(y, widths, dx), result_type(dtype, dx))


def _parabolas(y: Array, widths: Array | None, dx: ArrayLike) -> Array:
    """Integrate a parabola over each pair of intervals. An unpaired last interval uses the last three points."""
    n = y.shape[-1]
    if n < 3:
        return _trapezoids(y, widths, dx).sum(-1)
    end = n - 1 + n % 2
    left, middle, right = y[..., : end - 2 : 2], y[..., 1 : end - 1 : 2], y[..., 2:end:2]
    if widths is None:
        total = (left + 4.0 * middle + right).sum(-1) * (dx / 3)
        return total if n % 2 else total + (5 * y[..., -1] + 8 * y[..., -2] - y[..., -3]) * (dx / 12)
    widths = widths.astype(np.float64)
    p, q = widths[..., : end - 2 : 2], widths[..., 1 : end - 1 : 2]
    heights = (2 - _ratio(q, p)) * left + (p + q) * _ratio(p + q, p * q) * middle + (2 - _ratio(p, q)) * right
    total = ((p + q) / 6 * heights).sum(-1)
    if n % 2:
        return total
    p, q = widths[..., -2], widths[..., -1]
    rest = _ratio(2 * q + 3 * p, p + q) * y[..., -1] + _ratio(q + 3 * p, p) * y[..., -2]
    return total + q / 6 * (rest - _ratio(q * q, p * (p + q)) * y[..., -3])
