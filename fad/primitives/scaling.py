"""The chain rule's product on plain arrays, with as few passes over memory and as few allocations as possible."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy import ndarray  # for hot paths, since a look-up on `np` is slow

from fad.core.arrays import Array, ArrayLike
from fad.core.ownership import compact, is_sole_holder
from fad.primitives.movement import Shape
from fad.primitives.rows import UNSPLIT
from fad.primitives.rules import Cell
from fad.primitives.summation import is_too_long

LARGE = 4096
"""The number of elements from which a pass over an array costs more than working out how to avoid it."""


def may_hold_nan(x: np.ndarray) -> bool:
    """One pass with no temporary: a sum is NaN if any term is. BLAS is quickest until it starts its threads."""
    flat = x if x.ndim == 1 else x.ravel("K")
    total = flat.dot(flat) if flat.size < 10_000 else np.einsum("i->", flat)
    return total != total


def _is_ordinary(x: Array) -> bool:
    """Whether `x` is one finite number other than 0, whose products need no check."""
    return x.ndim == 0 and 0 < abs(x) < np.inf


def scaled(a: ArrayLike, b: ArrayLike) -> Any:
    """`a * b`, but 0 where either factor is 0, even if the other is infinite or NaN."""
    product = a * b
    if type(product) is not ndarray:
        return product if product == product or (a != 0 and b != 0) else product.dtype.type(0)
    if (product.size <= LARGE or not (_is_ordinary(b) or _is_ordinary(a))) and may_hold_nan(product):
        product[(a == 0) | (b == 0)] = 0
    return product


def negated(d: Array) -> Array:
    """`-d`. A large broadcast array stays a broadcast."""
    if type(d) is ndarray and d.size > LARGE and 0 in d.strides:
        return np.broadcast_to(-compact(d), d.shape)
    return -d


def quick_product(d: np.ndarray, factor: Cell, summed_to: Shape | None) -> Array | None:
    """`scaled(d, factor.value)`, perhaps summed to the shape `summed_to`, or `None` if no fast path applies.

    It may overwrite the factor's memory, and then leaves the cell empty.
    """
    if not issubclass(type(factor.value), np.ndarray | np.generic) or factor.value.dtype != d.dtype:
        return None
    reusable, shape = is_sole_holder(factor, "value"), factor.value.shape
    full = d.shape if shape == d.shape or not shape else np.broadcast_shapes(d.shape, shape)
    if summed_to is not None and summed_to != full:
        return _summed_product(d, factor.value, full, summed_to)
    # The cotangent of a sum is a broadcast, and need not be written out.
    small = compact(d) if any(d.strides) else d.flat[0]
    if summed_to is not None and small.ndim == 0 and small == 1:  # in forward mode the factor may be the user's
        return factor.value if shape == full else np.broadcast_to(factor.value, full)
    if not reusable or shape != full:
        product = scaled(small, factor.value)
        return product if product.shape == full else np.broadcast_to(product, full)
    product, factor.value = factor.value, None
    product *= small
    return product if _is_ordinary(small) or not may_hold_nan(product) else None


def _summed_product(d: np.ndarray, factor: Array, full: Shape, shape: Shape) -> Array | None:
    """The product summed to `shape` by one einsum, or `None` where that would be much less accurate than `sum`.

    `sum` adds pairwise along the trailing axes only, so einsum is as good unless those are long, or the dtype is too
    narrow for the number of terms.
    """
    ndim = len(full)
    padded = (1,) * (ndim - len(shape)) + shape
    kept = [axis for axis in range(ndim) if padded[axis] == full[axis]]
    if not kept or d.dtype.kind != "f" or math.prod(full[kept[-1] + 1 :]) > (UNSPLIT if d.itemsize < 8 else 1024):
        return None
    if is_too_long(math.prod(full) // math.prod(shape), d.dtype):
        return None
    total = np.einsum(np.broadcast_to(d, full), range(ndim), np.broadcast_to(factor, full), range(ndim), kept)
    return None if may_hold_nan(total) else total.reshape(shape)
