"""Matrices that are built from blocks, or from one row and column."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from fad.array.operands import operand, promoted_arrays
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.overrides.scipy.linalg.common import broadcast_stacks
from fad.overrides.scipy.signatures import RELEASE


def _column_and_row(c: ArrayLike, r: ArrayLike, batched_since: tuple[int, int]) -> list[Array]:
    """Before the release `batched_since`, SciPy flattens these. From then on, their leading axes are batch axes."""
    vectors = promoted_arrays(c, r)
    return broadcast_stacks(vectors, 1) if batched_since <= RELEASE else [np.ravel(x) for x in vectors]


@implements(scipy.linalg.block_diag)
def block_diag(*arrs: ArrayLike) -> Array:
    blocks, bands, start = broadcast_stacks(promoted_arrays(*arrs), 2), [], 0
    width = sum(block.shape[-1] for block in blocks)
    for block in blocks:
        bands.append(np.pad(block, [*[(0, 0)] * (block.ndim - 1), (start, width - start - block.shape[-1])]))
        start += block.shape[-1]
    return np.concatenate(bands, -2)


@implements(scipy.linalg.toeplitz)
def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    c, r = _column_and_row(c, np.conjugate(operand(c)) if r is None else r, batched_since=(1, 17))
    return _toeplitz(c, r)


def _toeplitz(c: Array, r: Array) -> Array:
    offsets = np.arange(c.shape[-1])[:, None] - np.arange(r.shape[-1])
    return np.concatenate([c, r], -1)[..., np.where(offsets >= 0, offsets, c.shape[-1] - offsets)]


@implements(scipy.linalg.hankel)
def hankel(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    c, r = _column_and_row(c, np.zeros_like(operand(c)) if r is None else r, batched_since=(1, 19))
    return np.concatenate([c, r[..., 1:]], -1)[..., np.arange(c.shape[-1])[:, None] + np.arange(r.shape[-1])]


@implements(scipy.linalg.circulant)
def circulant(c: ArrayLike) -> Array:
    c = np.atleast_1d(operand(c))
    return _toeplitz(c, np.roll(c[..., ::-1], 1, -1))
