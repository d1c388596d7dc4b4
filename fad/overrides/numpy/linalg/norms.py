"""Norms of vectors and matrices, and condition numbers. At zero, every derivative of a norm is 0."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.array.layout import inherit_order
from fad.array.operands import converted, holds_tracer, inexact, one_axis, sorted_axes
from fad.array.squares import squared_modulus, with_square
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.sites import switches_for_caller
from fad.core.tracing import Tracer, known_value, strip_constant
from fad.core.values import as_result
from fad.overrides.numpy.arguments import Axes
from fad.overrides.numpy.linalg.decompositions import svdvals
from fad.overrides.numpy.linalg.systems import matrices, square_matrices
from fad.primitives.elementwise import stop_gradient, where
from fad.primitives.linalg.resolvent import resolution
from fad.primitives.linalg.solves import inverse_or_nan
from fad.primitives.linalg.stacks import masked, no_derivative_where
from fad.primitives.movement import Shape, kept_shape, permuted, reshaped, sum_


def _sum_of_squares(x: Array, axes: Shape) -> Array:
    return sum_(squared_modulus(x), axes=axes) if axes else squared_modulus(x)


def _scaled_squares(x: Array, factor: Array) -> Array:
    """`abs(factor * x) ** 2`. The parts are scaled apart, since a complex product makes NaN of an infinity."""
    if x.dtype.kind == "c":
        return _scaled_squares(np.real(x), factor) + _scaled_squares(np.imag(x), factor)
    return squared_modulus(x * factor)


def _is_exactly(p: ArrayLike, order: int) -> bool:
    """Whether `p` is the constant `order`. A special case for a traced `p` would drop its derivative."""
    return type(strip_constant(p)) is not Tracer and p == order


@switches_for_caller(order=2)
def root_of_sum(total: Array, p: ArrayLike = 2) -> Array:
    """`total ** (1 / p)`, with derivative 0 at 0."""
    zero = total == 0
    total = where(zero, total.dtype.type(1), total)
    return masked(~zero, np.sqrt(total) if _is_exactly(p, 2) else total ** (1 / p))


@switches_for_caller(order=2)
def _euclidean(x: Array, axes: Shape, keepdims: bool) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        total = _sum_of_squares(x, axes)
    result = _finished(_root_in_range(total, x, axes), x, axes, keepdims)
    return with_square(result, functools.partial(reshaped, total, result.shape))


@switches_for_caller(order=2)
def _root_in_range(total: Array, x: Array, axes: Shape) -> Array:
    limits, known = np.finfo(x.dtype), known_value(total)
    low, high = np.sqrt(limits.tiny), np.sqrt(limits.max)
    if known is not None and ((low < known) & (known < high)).all():
        return np.sqrt(total)
    # Scaling by a power of 2 is exact, and keeps the squares and the second derivative in range.
    factor = total.dtype.type(1)
    for small, large, eighths in ((low, high, 3), (limits.tiny, limits.max, 5)):
        up = np.ldexp(limits.dtype.type(1), limits.maxexp * eighths // 8)
        factor = where(total < small, up, where(total > large, 1 / up, factor))
    squares = _scaled_squares(x, reshaped(factor, kept_shape(x.shape, axes)))
    return root_of_sum(sum_(squares, axes=axes) if axes else squares, 2) / factor


@switches_for_caller(order=2)
def _of_vectors(x: Array, p: ArrayLike, axes: Shape) -> Array:
    if isinstance(p, str):
        raise ValueError(f"Invalid norm order '{p}' for vectors")
    sizes = np.abs(x)
    if p == 0:
        return np.sum(converted(x != 0, sizes.dtype), axes)
    if _is_exactly(p, 1):
        return np.sum(sizes, axes)
    extreme = np.max(sizes, axes, initial=0) if p > 0 else np.min(sizes, axes)
    if abs(p) == np.inf:
        return extreme
    unit, p = stop_gradient(extreme), converted(p, sizes.dtype)
    unit = where((unit > 0) & np.isfinite(unit), unit, unit.dtype.type(1))
    units = reshaped(unit, kept_shape(x.shape, axes))
    # A traced order may be 2, and the square of `abs` would have no curvature at 0.
    powers = squared_modulus(x / units) ** (p / 2) if holds_tracer(p) else (sizes / units) ** p
    return unit * root_of_sum(np.sum(powers, axes), p)


def _singular_values(x: Array) -> Array:
    """The singular values. Those that vanish have the derivative 0, as `abs` does."""
    s = svdvals(x)
    return where(s <= resolution(s), stop_gradient(s), s)


def _of_matrices(x: Array, p: ArrayLike, rows: int, columns: int) -> Array:
    x = permuted(x, [*[axis for axis in range(x.ndim) if axis not in (rows, columns)], rows, columns])
    if p == "nuc":
        return np.sum(_singular_values(x), -1)
    if p not in (1, 2, np.inf, -1, -2, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    candidates = _singular_values(x) if abs(p) == 2 else np.sum(np.abs(x), -2 if abs(p) == 1 else -1)
    return np.max(candidates, -1, initial=0) if p > 0 else np.min(candidates, -1)


def _finished(result: Array, x: Array, axes: Sequence[int], keepdims: bool) -> Array:
    result = as_result(reshaped(result, kept_shape(x.shape, axes)) if keepdims else result)
    if type(result) is Tracer:
        inherit_order(result, [x])
    return result


# With `aliases=True` the result is not copied, so a Euclidean norm keeps its square; `_finished` makes it a new array.
@implements(np.linalg.vector_norm, aliases=True)
@switches_for_caller(order=2)
def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = inexact(x)
    axes = sorted_axes(axis, x.ndim)
    if ord is None or _is_exactly(ord, 2):
        return _euclidean(x, axes, keepdims)
    return _finished(_of_vectors(x, ord, axes), x, axes, keepdims)


@implements(np.linalg.norm, aliases=True)
@switches_for_caller(order=2)
def norm(x: ArrayLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    x = inexact(x)
    given = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
    axes = [one_axis(i, x.ndim) for i in given]
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=tuple(axes), keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    if axes[0] == axes[1]:
        raise ValueError("Duplicate axes given.")
    if ord in (None, "fro", "f"):
        return _euclidean(x, tuple(sorted(axes)), keepdims)
    return _finished(_of_matrices(x, ord, *axes), x, axes, keepdims)


@implements(np.linalg.matrix_norm, aliases=True)
@switches_for_caller(order=2)
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: ArrayLike, p: ArrayLike | None = None) -> Array:
    x = matrices(x)
    if 0 in x.shape[-2:]:
        raise np.linalg.LinAlgError("cond is not defined on empty arrays")
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            s = svdvals(x)
            ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        else:
            ratio = matrix_norm(x, ord=p) * matrix_norm(inverse_or_nan(square_matrices(x)), ord=p)
    singular = np.isnan(ratio) & ~np.any(np.isnan(x), (-2, -1))
    return where(singular, np.inf + no_derivative_where(np.sum(np.real(x), (-2, -1)), singular), ratio)
