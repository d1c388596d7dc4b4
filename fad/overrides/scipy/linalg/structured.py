"""Matrices that are built from blocks, or from one row and column."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from fad.array.operands import operand, promoted_arrays
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.primitives.movement import broadcast_to


def _stacked_alike(xs: list[Array], core: int) -> list[Array]:
    """Give each operand at least `core` axes, and broadcast the batch axes before those against each other."""
    xs = [np.reshape(x, (1,) * (core - x.ndim) + x.shape) for x in xs]
    stack = np.broadcast_shapes(*[x.shape[:-core] for x in xs])
    return [broadcast_to(x, stack + x.shape[-core:]) for x in xs]


@implements(scipy.linalg.block_diag)
def block_diag(*arrs: ArrayLike) -> Array:
    blocks, bands, start = _stacked_alike(promoted_arrays(*arrs), 2), [], 0
    width = sum(block.shape[-1] for block in blocks)
    for block in blocks:
        bands.append(np.pad(block, [*[(0, 0)] * (block.ndim - 1), (start, width - start - block.shape[-1])]))
        start += block.shape[-1]
    return np.concatenate(bands, -2)


@implements(scipy.linalg.toeplitz)
def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    c, r = _stacked_alike(promoted_arrays(c, np.conjugate(operand(c)) if r is None else r), 1)
    offsets = np.arange(c.shape[-1])[:, None] - np.arange(r.shape[-1])
    return np.concatenate([c, r], -1)[..., np.where(offsets >= 0, offsets, c.shape[-1] - offsets)]


@implements(scipy.linalg.hankel)
def hankel(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    c, r = map(np.ravel, promoted_arrays(c, np.zeros_like(operand(c)) if r is None else r))
    return np.concatenate([c, r[1:]])[np.arange(len(c))[:, None] + np.arange(len(r))]


@implements(scipy.linalg.circulant)
def circulant(c: ArrayLike) -> Array:
    c = np.atleast_1d(operand(c))
    return toeplitz(c, np.roll(c[..., ::-1], 1, -1))
