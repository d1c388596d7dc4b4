"""Products of vectors and matrices, all by way of `matmul`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from fad.array.operands import as_shape, one_axis, operand, promoted_arrays
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.primitives import products
from fad.primitives.linalg.stacks import as_row, conjugated
from fad.primitives.movement import flattened, moved, permuted, reshaped, sum_


@implements(np.matmul)
def matmul(a: Array, b: Array) -> Array:
    return products.matmul(a, b)


@implements(np.linalg.matmul)
def _linalg_matmul(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    return products.matmul(*promoted_arrays(x1, x2))


@implements(np.dot)
def dot(a: ArrayLike, b: ArrayLike, out: None = None) -> Array:
    a, b = promoted_arrays(a, b)
    if not a.shape or not b.shape:
        return a * b
    return products.matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.tensordot)
def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> Array:
    a, b = promoted_arrays(a, b)
    pair = axes if np.iterable(axes) else (list(range(-axes, 0)), list(range(axes)))
    summed_a, summed_b = (normalize_axis_tuple(as_shape(given), x.ndim) for given, x in zip(pair, (a, b), strict=True))
    lengths = [a.shape[i] for i in summed_a]
    if lengths != [b.shape[i] for i in summed_b]:
        raise ValueError(f"shape-mismatch for sum: axes {summed_a} of {a.shape} and axes {summed_b} of {b.shape}")
    kept_a, kept_b = ([i for i in range(x.ndim) if i not in summed] for x, summed in ((a, summed_a), (b, summed_b)))
    product = products.matmul(grouped(a, kept_a, summed_a), grouped(b, summed_b, kept_b))
    return reshaped(product, (*[a.shape[i] for i in kept_a], *[b.shape[i] for i in kept_b]))


implements(np.linalg.tensordot)(tensordot)


def grouped(x: Array, *groups: Sequence[int]) -> Array:
    """`x` with each group of axes merged into one."""
    shape = tuple([math.prod(x.shape[axis] for axis in group) for group in groups])
    return reshaped(permuted(x, [axis for group in groups for axis in group]), shape)


@implements(np.inner)
def inner(a: ArrayLike, b: ArrayLike, /) -> Array:
    a, b = promoted_arrays(a, b)
    return tensordot(a, b, (-1, -1)) if a.shape and b.shape else a * b


@implements(np.vdot)
def vdot(a: ArrayLike, b: ArrayLike, /) -> Array:
    a, b = promoted_arrays(a, b)
    return products.matmul(conjugated(flattened(a)), flattened(b))


@implements(np.outer)
def outer(a: ArrayLike, b: ArrayLike, out: None = None) -> Array:
    a, b = promoted_arrays(a, b)
    return reshaped(a, (a.size, 1)) * flattened(b)


@implements(np.linalg.outer)
def _linalg_outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    a, b = promoted_arrays(x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"Input arrays must be one-dimensional, but they have {a.ndim} and {b.ndim} dimensions")
    return outer(a, b)


@implements(np.kron)
def kron(a: ArrayLike, b: ArrayLike) -> Array:
    a, b = promoted_arrays(a, b)
    ndim = max(a.ndim, b.ndim)
    pairs = list(zip(*[(1,) * (ndim - x.ndim) + x.shape for x in (a, b)], strict=True))
    slow = reshaped(a, tuple([n for m, _ in pairs for n in (m, 1)]))
    fast = reshaped(b, tuple([n for _, m in pairs for n in (1, m)]))
    return reshaped(slow * fast, tuple([m * n for m, n in pairs]))


def _check_cores(name: str, a: Array, b: Array, cores: tuple[int, int]) -> None:
    if a.ndim < cores[0] or b.ndim < cores[1]:
        raise ValueError(f"{name}: an operand does not have enough dimensions (shapes {a.shape} and {b.shape})")
    if a.shape[-1] != b.shape[-cores[1]]:
        raise ValueError(f"{name}: shapes {a.shape} and {b.shape} have a mismatch in their core dimension")


@implements(np.vecdot)
def vecdot(a: Array, b: Array) -> Array:
    _check_cores("vecdot", a, b, (1, 1))
    if b.ndim == 1:
        return products.matmul(conjugated(a), b)
    terms = conjugated(a) * b
    return np.any(terms, -1) if terms.dtype.kind == "b" else sum_(terms, axes=(terms.ndim - 1,))


@implements(np.linalg.vecdot)
def _linalg_vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    return vecdot(*[moved(x, one_axis(axis, x.ndim), x.ndim - 1) for x in promoted_arrays(x1, x2)])


@implements(getattr(np, "matvec", None))
def matvec(a: Array, x: Array) -> Array:
    _check_cores("matvec", a, x, (2, 1))
    return vecmat(conjugated(x), products.swapped(a)) if x.ndim > 1 else products.matmul(a, x)


@implements(getattr(np, "vecmat", None))
def vecmat(x: Array, a: Array) -> Array:
    _check_cores("vecmat", x, a, (1, 2))
    rows = products.matmul(as_row(conjugated(x)), a)
    return reshaped(rows, (*rows.shape[:-2], rows.shape[-1]))


@implements(np.cross)
def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = promoted_arrays(a, b)
    if not a.shape or not b.shape:
        raise ValueError("At least one array has zero dimension")
    a, b = moved(a, one_axis(axisa, a.ndim), a.ndim - 1), moved(b, one_axis(axisb, b.ndim), b.ndim - 1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:  # NumPy says whether it takes these lengths, and warns if it should
        np.cross(np.zeros(a.shape[-1]), np.zeros(b.shape[-1]))
        if a.shape[-1] == b.shape[-1]:
            return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
        a, b = (np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, 3 - x.shape[-1])]) for x in (a, b))
    product = np.roll(a * np.roll(b, -1, -1) - np.roll(a, -1, -1) * b, -1, -1)
    return moved(product, product.ndim - 1, one_axis(axisc, product.ndim))


@implements(np.linalg.cross)
def _linalg_cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    a, b = promoted_arrays(x1, x2)
    if a.shape[axis] != 3 or b.shape[axis] != 3:
        raise ValueError(f"Both input arrays must be 3-dimensional vectors, but they are {a.shape} and {b.shape}")
    return cross(a, b, axis=axis)


@implements(np.trace)
def trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None, out: None = None
) -> Array:
    return np.sum(np.diagonal(operand(a), offset, axis1, axis2), -1, dtype)


@implements(np.linalg.trace)
def _linalg_trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    return trace(x, offset, -2, -1, dtype)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[ArrayLike], *, out: None = None) -> Array:
    xs = promoted_arrays(*arrays)
    if len(xs) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(xs) == 2:
        return dot(xs[0], xs[1])
    if any(x.ndim != 2 for x in xs[1:-1]) or not {xs[0].ndim, xs[-1].ndim} <= {1, 2}:
        raise np.linalg.LinAlgError("multi_dot takes matrices, and only the first and last may be vectors")
    sizes = [math.prod(xs[0].shape[:-1]), *[x.shape[0] for x in xs[1:]], math.prod(xs[-1].shape[1:])]
    best = {(i, i + 1): (0, i) for i in range(len(xs))}  # the cost of the product of xs[i:j], and where to split it
    for i, j in ((i, i + length) for length in range(2, len(sizes)) for i in range(len(sizes) - length)):
        best[i, j] = min((best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j))

    def product(i: int, j: int) -> Array:
        return xs[i] if j == i + 1 else products.matmul(product(i, best[i, j][1]), product(best[i, j][1], j))

    return product(0, len(xs))


@implements(np.linalg.matrix_power, aliases=True)
def matrix_power(a: ArrayLike, n: int) -> Array:
    a, n = operand(a), operator.index(n)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"Last 2 dimensions of the array must be square, but its shape is {a.shape}")
    if n == 0:
        return np.full_like(a, np.eye(a.shape[-1], dtype=a.dtype))
    result = a = a if n > 0 else np.linalg.inv(a)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ a if bit == "1" else result @ result
    return result
