"""The part of `scipy.ndimage` that samples an array between its elements, as a sum of B-splines centred on them."""

from __future__ import annotations

import functools
import itertools
import math
import operator

import numpy as np
import scipy.ndimage

from fad.array.operands import unsupported
from fad.core.arrays import Array, ArrayLike
from fad.overrides.scipy.arguments import real_doubles
from fad.primitives.gather import gather

_MARGIN = 12  # what SciPy pads by, in the modes for which its spline filter has no exact boundary


def _weights(fraction: Array, order: int) -> list[Array]:
    """The values of the B-splines that are not 0 at this point of an interval, by de Boor's recurrence."""
    weights: list[Array] = [np.ones(fraction.shape)]
    for k in range(1, order + 1):
        padded = [0, *weights, 0]
        weights = [((fraction + k - i) * padded[i] + (i + 1 - fraction) * padded[i + 1]) / k for i in range(k + 1)]
    return weights


def _folded(i: Array, n: int, mode: str) -> Array:
    """Map indices onto an axis of length `n`, as the boundary `mode` extends it."""
    if mode in ("nearest", "grid-constant"):
        return np.clip(i, 0, n - 1)
    if mode == "grid-wrap":
        return i % n
    period, mirror = (2 * n, 2 * n - 1) if mode in ("reflect", "grid-mirror") else (max(2 * n - 2, 1), 2 * n - 2)
    return np.minimum(i % period, mirror - i % period)


def sample(x: ArrayLike, coordinates: ArrayLike, order: int, mode: str, cval: ArrayLike, prefilter: bool) -> Array:
    """`scipy.ndimage.map_coordinates`, differentiable with respect to both the array and the coordinates."""
    points = list(real_doubles(coordinates))
    if len(points) != x.ndim or not 0 <= order <= 5:
        raise RuntimeError("there must be a row of coordinates for each axis, and an order from 0 to 5")
    if mode not in ("constant", "nearest", "mirror", "reflect", "grid-mirror", "grid-wrap", "grid-constant"):
        raise unsupported(f"interpolating with mode={mode!r}", 'Use another, such as "grid-wrap"')
    prefilter = prefilter and order > 1
    if mode == "grid-constant" or (prefilter and mode == "nearest"):
        margin = _MARGIN if prefilter else 1
        x = np.pad(x, margin, "edge") if mode == "nearest" else np.pad(x - cval, margin) + cval
        points = [p + margin for p in points]
    taps, outside = [], np.False_
    for axis, (p, n) in enumerate(zip(points, x.shape, strict=True)):
        if prefilter:
            matrix = scipy.ndimage.spline_filter1d(np.eye(n), order, mode=mode)
            x = np.moveaxis(np.moveaxis(x, axis, -1) @ matrix, -1, axis)
        outside = outside | (p < 0) | (p > n - 1)
        shifted = p + (1 - order) / 2
        first = np.floor(shifted)
        places = [_folded(first.astype(np.intp) + i, n, mode) for i in range(order + 1)]
        taps.append(list(zip(places, _weights(shifted - first, order), strict=True)))
    terms = [
        math.prod([weight for _, weight in corner]) * gather(x, *[i for i, _ in corner], axes=tuple(range(x.ndim)))
        for corner in itertools.product(*taps)
    ]
    total = functools.reduce(operator.add, terms)
    return np.where(outside, cval, total) if mode == "constant" else total
