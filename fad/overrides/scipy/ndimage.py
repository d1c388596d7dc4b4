"""The linear filters of `scipy.ndimage`. Each extends the array past its edges and then correlates it with weights."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy.ndimage
from numpy.lib.array_utils import normalize_axis_tuple

from fad.array.dispatch import store
from fad.array.operands import converted, one_axis, operand
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import F, implements
from fad.overrides.scipy.arguments import Axes, by_name, doubles
from fad.overrides.scipy.resampling import sample
from fad.overrides.scipy.unsupported import suggest, untraced
from fad.primitives import convolution
from fad.primitives.checks import can_branch_on

_PADDINGS = {"reflect": "symmetric", "constant": "constant", "nearest": "edge", "mirror": "reflect", "wrap": "wrap"}
_PADDINGS |= {"grid-mirror": "symmetric", "grid-constant": "constant", "grid-wrap": "wrap"}
_LARGEST_STENCIL = 32  # a filter with at most this many constant weights is a sum of slices, which a compiler can fuse


def _filter(function: F) -> F:
    """Register `function` as the override of the `scipy.ndimage` filter of the same name.

    It is passed the input in double precision, and the other arguments by name, with SciPy's defaults filled in.
    """
    original = getattr(scipy.ndimage, function.__name__)
    signature = inspect.signature(original)

    @implements(original)
    def call(*args: Any, **kwargs: Any) -> Array:
        options = by_name(signature, args, kwargs)
        x, output = operand(options.pop("input")), options.pop("output")
        is_array = isinstance(output, np.ndarray)
        dtype = x.dtype if output is None else output.dtype if is_array else np.dtype(output)
        if dtype.kind not in "fc":  # SciPy truncates after each pass
            name = f"scipy.ndimage.{function.__name__} with an integer result"
            return untraced(original, name, "Convert the input to floats")(*args, **kwargs)
        result = function(doubles(x), **options)
        if is_array and output.shape != result.shape:
            raise RuntimeError("output shape not correct")
        dtype = np.result_type(dtype, np.complex64) if result.dtype.kind == "c" else dtype
        return store(output, result) if is_array else converted(result, dtype)

    return function


def _per_axis(x: Array, axes: Axes, *settings: Any) -> Iterable[tuple[Any, ...]]:
    """A tuple `(axis, *settings)` for each filtered axis. A setting is one value for all axes, or a sequence."""
    axes = range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim)
    is_shared = [isinstance(s, str) or not (isinstance(s, Sequence) or np.ndim(s)) for s in settings]
    columns = [[s] * len(axes) if shared else s for s, shared in zip(settings, is_shared, strict=True)]
    if any(len(column) != len(axes) for column in columns):
        raise RuntimeError("sequence argument must have length equal to input rank")
    return zip(axes, *columns, strict=True)


def _weighted_sums(padded: Array, weights: Array, shape: tuple[int, ...]) -> ArrayLike:
    """Correlate the last axes of `padded` with `weights`. `shape` gives the lengths of those axes in the result."""
    if type(weights) is np.ndarray and 0 < np.count_nonzero(weights) <= _LARGEST_STENCIL:
        windows = {tuple(i): [slice(a, a + n) for a, n in zip(i, shape, strict=True)] for i in np.argwhere(weights)}
        return functools.reduce(operator.add, [weights[i] * padded[..., *window] for i, window in windows.items()])
    window = tuple([range(m - 1, m - 1 + n) for m, n in zip(weights.shape, shape, strict=True)])
    dtype = np.result_type(padded.dtype, weights.dtype)
    return convolution.convolve(converted(padded, dtype), converted(np.flip(weights), dtype), window=window)


def _correlated(
    x: Array, weights: ArrayLike, mode: str, cval: ArrayLike, origin: int | Sequence[int], axes: Axes, *, flip: bool
) -> Array:
    weights, origins = doubles(weights), dict(sorted(_per_axis(x, axes, origin)))
    if weights.ndim != len(origins) or not weights.size:
        raise RuntimeError(f"the weights have shape {weights.shape}, but {len(origins)} axes are filtered")
    if mode not in _PADDINGS:
        raise RuntimeError("boundary mode not supported")
    widths = [(0, 0)] * x.ndim
    for (axis, offset), n in zip(origins.items(), weights.shape, strict=True):
        if not 0 <= (before := n // 2 + int(offset)) < n:
            raise ValueError("Invalid origin; it must lie between -(n // 2) and (n - 1) // 2, for n weights")
        widths[axis] = (n - 1 - before, before) if flip else (before, n - 1 - before)
    if not x.size or not origins:
        return x if origins else x * weights
    if _PADDINGS[mode] == "constant" and not (type(cval) in (int, float) and not cval):
        padded = np.pad(x, widths) + np.where(np.pad(np.ones(x.shape, bool), widths), 0, doubles(cval))
    else:
        padded = np.pad(x, widths, _PADDINGS[mode])  # type: ignore[call-overload]
    axes, last = list(origins), range(-len(origins), 0)
    weights, shape = np.flip(weights) if flip else weights.conj(), tuple([x.shape[axis] for axis in axes])
    return np.moveaxis(_weighted_sums(np.moveaxis(padded, axes, last), weights, shape), last, axes)


@_filter
def correlate(
    x: Array, weights: ArrayLike, mode: str, cval: ArrayLike, origin: int | Sequence[int], axes: Axes
) -> Array:
    return _correlated(x, weights, mode, cval, origin, axes, flip=False)


@_filter
def convolve(
    x: Array, weights: ArrayLike, mode: str, cval: ArrayLike, origin: int | Sequence[int], axes: Axes
) -> Array:
    return _correlated(x, weights, mode, cval, origin, axes, flip=True)


@_filter
def correlate1d(x: Array, weights: ArrayLike, axis: int, mode: str, cval: ArrayLike, origin: int = 0) -> Array:
    return correlate(x, weights, mode, cval, origin, axis)


@_filter
def convolve1d(x: Array, weights: ArrayLike, axis: int, mode: str, cval: ArrayLike, origin: int) -> Array:
    return convolve(x, weights, mode, cval, origin, axis)


@_filter
def uniform_filter1d(x: Array, size: int, axis: int, mode: str, cval: ArrayLike, origin: int) -> Array:
    return correlate1d(x, np.ones(size), axis, mode, cval, origin) / size


@_filter
def uniform_filter(
    x: Array,
    size: int | Sequence[int],
    mode: str | Sequence[str],
    cval: ArrayLike,
    origin: int | Sequence[int],
    axes: Axes,
) -> Array:
    for axis, n, edges, offset in _per_axis(x, axes, size, mode, origin):
        x = uniform_filter1d(x, int(n), axis, edges, cval, offset) if n > 1 else x
    return x


@_filter
def gaussian_filter1d(
    x: Array, sigma: ArrayLike, axis: int, order: int, mode: str, cval: ArrayLike, truncate: float, radius: int | None
) -> Array:
    """A traced `sigma` decides the number of weights, unless `radius` is given."""
    radius = int(truncate * sigma + 0.5) if radius is None else operator.index(radius)
    if radius < 0 or order < 0:
        raise ValueError("the radius and the order must not be negative")
    z = np.arange(-radius, radius + 1) / doubles(sigma)
    gaussian, lower = np.exp(-0.5 * z * z), 0
    hermite: ArrayLike = 1
    for n in range(order):  # the nth derivative of a Gaussian is that Gaussian times a Hermite polynomial
        hermite, lower = z * hermite - n * lower, hermite
    return correlate1d(x, hermite * gaussian / (np.sum(gaussian) * sigma**order), axis, mode, cval)


@_filter
def gaussian_filter(
    x: Array,
    sigma: ArrayLike,
    order: int | Sequence[int],
    mode: str | Sequence[str],
    cval: ArrayLike,
    axes: Axes,
    truncate: float = 4.0,
    radius: int | Sequence[int | None] | None = None,
) -> Array:
    for axis, width, n, edges, reach in _per_axis(x, axes, sigma, order, mode, radius):
        if can_branch_on(width):
            x = gaussian_filter1d(x, width, axis, n, edges, cval, truncate, reach) if width > 1e-15 else x
        else:
            x = np.where(width > 1e-15, gaussian_filter1d(x, width, axis, n, edges, cval, truncate, reach), x)
    return x


@_filter
def laplace(x: Array, mode: str | Sequence[str], cval: ArrayLike, axes: Axes) -> Array:
    terms = [correlate1d(x, [1, -2, 1], axis, edges, cval) for axis, edges in _per_axis(x, axes, mode)]
    return functools.reduce(operator.add, terms or [x])


@_filter
def gaussian_laplace(
    x: Array, sigma: ArrayLike, mode: str | Sequence[str], cval: ArrayLike, axes: Axes, **options: Any
) -> Array:
    sigmas = dict(_per_axis(x, axes, sigma))
    widths, orders = [sigmas.get(axis, 0) for axis in range(x.ndim)], 2 * np.eye(x.ndim, dtype=int)
    terms = [
        gaussian_filter(x, widths, orders[i], edges, cval, None, **options) for i, edges in _per_axis(x, axes, mode)
    ]
    return functools.reduce(operator.add, terms or [x])


def _edges(x: Array, axis: int, mode: str | Sequence[str], cval: ArrayLike, smoothing: list[int]) -> Array:
    """A central difference along one axis, smoothed along the others."""
    modes, axis = dict(_per_axis(x, None, mode)), one_axis(axis, x.ndim)
    x = correlate1d(x, [-1, 0, 1], axis, modes.pop(axis), cval)
    for other, edges in modes.items():
        x = correlate1d(x, smoothing, other, edges, cval)
    return x


@_filter
def sobel(x: Array, axis: int, mode: str | Sequence[str], cval: ArrayLike) -> Array:
    return _edges(x, axis, mode, cval, [1, 2, 1])


@_filter
def prewitt(x: Array, axis: int, mode: str | Sequence[str], cval: ArrayLike) -> Array:
    return _edges(x, axis, mode, cval, [1, 1, 1])


@_filter
def map_coordinates(x: Array, coordinates: ArrayLike, **options: Any) -> Array:
    return sample(x, coordinates, **options)


@_filter
def shift(x: Array, shift: ArrayLike, **options: Any) -> Array:
    return affine_transform(x, np.ones(x.ndim), -doubles(shift), None, **options)


@_filter
def affine_transform(
    x: Array, matrix: ArrayLike, offset: ArrayLike, output_shape: Sequence[int] | None, **options: Any
) -> Array:
    matrix, n = doubles(matrix), x.ndim
    if matrix.shape in ((n, n + 1), (n + 1, n + 1)):  # in homogeneous coordinates
        matrix, offset = matrix[:n, :n], matrix[:n, n]
    places = np.moveaxis(np.indices(x.shape if output_shape is None else output_shape), 0, -1)
    points = (places * matrix if matrix.ndim == 1 else places @ matrix.T) + doubles(offset)
    return sample(x, np.moveaxis(points, -1, 0), **options)


suggest("Use affine_transform", scipy.ndimage, "rotate zoom")
suggest(
    "Reduce the windows of np.lib.stride_tricks.sliding_window_view, after np.pad",
    scipy.ndimage,
    "generic_filter maximum_filter maximum_filter1d median_filter minimum_filter minimum_filter1d percentile_filter",
)
