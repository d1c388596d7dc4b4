"""Banded systems, in LAPACK's storage: `ab[u + i - j, j]` is the entry (i, j). No dense matrix is formed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.linalg
from typing_extensions import override

from fad.core.arrays import Array, ArrayLike
from fad.core.primitive import Params
from fad.overrides.numpy.linalg.systems import solved
from fad.overrides.scipy.linalg.common import checked, each_matrix, implements_lapack
from fad.primitives.linalg.solves import Solve, each_system
from fad.primitives.movement import broadcast_to
from fad.primitives.products import swapped


def _shifted(x: Array, down: int) -> Array:
    """The rows moved down, or up, with zeros coming in."""
    n = x.shape[-2]
    down = max(-n, min(n, down))
    kept = x[..., : n - down, :] if down > 0 else x[..., -down:, :]
    return np.pad(kept, [*[(0, 0)] * (x.ndim - 2), (max(down, 0), max(-down, 0)), (0, 0)])


def _diagonals(ab: Array, upper: int) -> list[tuple[int, Array]]:
    """For each stored diagonal, its offset i - j and its entries as a column."""
    return [(k - upper, swapped(ab[..., k : k + 1, :])) for k in range(ab.shape[-2])]


def _solve(ab: np.ndarray, b: np.ndarray, *, lower: int, upper: int) -> Array:
    def one(ab: np.ndarray, b: np.ndarray) -> np.ndarray:
        return scipy.linalg.solve_banded((lower, upper), ab, b, check_finite=False)

    return each_system(lambda ab, b: each_matrix(one, b, broadcast_to(ab, b.shape[:-2] + ab.shape[-2:]), b), ab, b)


class _BandedSolve(Solve):
    @override
    def times(self, a: Array, x: Array, params: Params) -> Array:
        terms = [_shifted(diagonal * x, offset) for offset, diagonal in _diagonals(a, params["upper"])]
        return sum(terms[1:], terms[0])

    @override
    def outer(self, y: Array, x: Array, params: Params) -> Array:
        offsets = range(-params["upper"], params["lower"] + 1)
        return np.stack([np.sum(_shifted(y, -offset) * x, -1) for offset in offsets], -2)

    @override
    def transposed_solve(self, a: Array, b: Array, params: Params) -> Array:
        columns = [_shifted(diagonal, offset) for offset, diagonal in _diagonals(a, params["upper"])]
        return self(swapped(np.concatenate(columns[::-1], -1)), b, lower=params["upper"], upper=params["lower"])


_banded_solve = _BandedSolve("banded_solve", _solve)


@implements_lapack(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: Sequence[int],
    ab: ArrayLike,
    b: ArrayLike,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    (lower, upper), (ab, b) = map(int, l_and_u), checked(check_finite, ab, b)
    if ab.shape[-2:-1] != (lower + upper + 1,):
        raise ValueError(f"{lower} lower and {upper} upper diagonals do not fit an array of shape {ab.shape}")
    return solved(_banded_solve, ab, b, lower=lower, upper=upper)
