"""Cumulative operations in a logarithmic number of parallel steps, for a target that cannot run a loop in order."""

from __future__ import annotations

from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.primitive import decomposes
from fad.primitives.cumulative import EXTREMES, accumulate, cumsum, padded, recurrence
from fad.primitives.elementwise import UFUNCS, scale
from fad.primitives.movement import reshaped, sum_
from fad.primitives.windows import with_length

_BLOCK = 16  # each result sums up to this many neighbours itself
_ASSOCIATIVE = (np.add, np.multiply, np.logaddexp, *EXTREMES)


@decomposes(cumsum)
def _by_blocks(x: Array, reverse: bool) -> Array:
    """The sum so far within a block, plus the cumulative sum of the totals of the blocks before it."""
    if reverse:
        return _by_blocks(x[..., ::-1], False)[..., ::-1]
    *batch, n = x.shape
    if n <= _BLOCK:
        return sum_(np.where(np.tri(n, dtype=bool), x[..., None, :], x.dtype.type(0)), axes=(x.ndim,))
    count = -(-n // _BLOCK)
    blocks = reshaped(with_length(x, count * _BLOCK, x.ndim - 1), (*batch, count, _BLOCK))
    before = padded(_by_blocks(sum_(blocks[..., :-1, :], axes=(x.ndim,)), False), 0)
    return reshaped(_by_blocks(blocks, False) + before[..., None], (*batch, count * _BLOCK))[..., :n]


def _reaches(n: int) -> list[int]:
    """Hillis and Steele's scan: each step doubles the number of earlier elements that a result covers."""
    return [2**k for k in range((n - 1).bit_length())]


@decomposes(accumulate)
def _by_doubling(x: Array, ufunc: np.ufunc) -> Any:
    if ufunc not in _ASSOCIATIVE:
        return NotImplemented
    for reach in _reaches(x.shape[-1]):
        x = np.concatenate([x[..., :reach], UFUNCS[ufunc](x[..., :-reach], x[..., reach:])], -1)
    return x


@decomposes(recurrence)
def _by_doubling_links(links: Array, terms: Array, reverse: bool) -> Array:
    if reverse:
        return _by_doubling_links(links[..., ::-1], terms[..., ::-1], False)[..., ::-1]
    for reach in _reaches(terms.shape[-1]):  # links[i] leads from element i to element i + reach
        terms = np.concatenate([terms[..., :reach], scale(links, terms[..., :-reach]) + terms[..., reach:]], -1)
        links = scale(links[..., :-reach], links[..., reach:])
    return terms
