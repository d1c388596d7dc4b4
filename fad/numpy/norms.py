"""Norms of vectors and matrices, and condition numbers. At zero, every derivative of a norm is 0."""

from __future__ import annotations

from typing import Any

import numpy as np

from fad.core.tracing import Array, known_value
from fad.core.twins import twin
from fad.numpy.decompositions import svdvals
from fad.numpy.operands import converted, inexact, one_axis, sorted_axes
from fad.numpy.systems import matrices, square_matrices
from fad.primitives.elementwise import stop_gradient, where
from fad.primitives.movement import Shape, kept_shape, permuted, reshaped, sum_
from fad.primitives.resolvent import resolution
from fad.primitives.solves import inverse_or_nan
from fad.primitives.stacks import masked, no_derivative_where


def _sum_of_squares(x: Array, axes: Shape) -> Array:
    squares = np.square(np.real(x)) + np.square(np.imag(x)) if x.dtype.kind == "c" else np.square(x)
    return sum_(squares, axes=axes) if axes else squares


def _root(total: Array, p: Any) -> Array:
    zero = total == 0
    total = where(zero, total.dtype.type(1), total)
    return masked(~zero, np.sqrt(total) if p == 2 else total ** (1 / p))


def _euclidean(x: Array, axes: Shape) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        total = _sum_of_squares(x, axes)
    limits, known = np.finfo(x.dtype), known_value(total)
    low, high = np.sqrt(limits.tiny), np.sqrt(limits.max)
    if known is not None and ((low < known) & (known < high)).all():
        return np.sqrt(total)
    # Scaling by a power of 2 is exact, and keeps the squares and the second derivative in range.
    up, one = np.ldexp(limits.dtype.type(1), limits.maxexp * 5 // 8), limits.dtype.type(1)
    factor = where(total < low, up, where(total > high, 1 / up, one))
    return _root(_sum_of_squares(x * reshaped(factor, kept_shape(x.shape, axes)), axes), 2) / factor


def _of_vectors(x: Array, p: Any, axes: Shape) -> Array:
    if isinstance(p, str):
        raise ValueError(f"Invalid norm order '{p}' for vectors")
    if p is None or p == 2:
        return _euclidean(x, axes)
    sizes = np.abs(x)
    if p == 0 or p == 1:
        return np.sum(sizes if p == 1 else converted(x != 0, sizes.dtype), axes)
    extreme = np.max(sizes, axes, initial=0) if p > 0 else np.min(sizes, axes)
    if abs(p) == np.inf:
        return extreme
    unit, p = stop_gradient(extreme), converted(p, sizes.dtype)
    unit = where((unit > 0) & np.isfinite(unit), unit, unit.dtype.type(1))
    return unit * _root(np.sum((sizes / reshaped(unit, kept_shape(x.shape, axes))) ** p, axes), p)


def _singular_values(x: Array) -> Array:
    """With the derivative of `abs` at those that vanish."""
    s = svdvals(x)
    return where(s <= resolution(s), stop_gradient(s), s)


def _of_matrices(x: Array, p: Any, rows: int, columns: int) -> Array:
    if rows == columns:
        raise ValueError("Duplicate axes given.")
    if p in (None, "fro", "f"):
        return _euclidean(x, tuple(sorted((rows, columns))))
    x = permuted(x, [*[axis for axis in range(x.ndim) if axis not in (rows, columns)], rows, columns])
    if p == "nuc":
        return np.sum(_singular_values(x), -1)
    if p not in (1, 2, np.inf, -1, -2, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    candidates = _singular_values(x) if abs(p) == 2 else np.sum(np.abs(x), -2 if abs(p) == 1 else -1)
    return np.max(candidates, -1, initial=0) if p > 0 else np.min(candidates, -1)


@twin(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = inexact(x)
    axes = sorted_axes(axis, x.ndim)
    result = _of_vectors(x, ord, axes)
    return reshaped(result, kept_shape(x.shape, axes)) if keepdims else result


@twin(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = inexact(x)
    axes = [one_axis(i, x.ndim) for i in (range(x.ndim) if axis is None else axis if type(axis) is tuple else [axis])]
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    result = _of_matrices(x, ord, *axes)
    return reshaped(result, kept_shape(x.shape, axes)) if keepdims else result


@twin(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


@twin(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Array:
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
    return no_derivative_where(where(singular, ratio.dtype.type(np.inf), ratio), singular)
