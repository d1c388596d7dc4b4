"""Banded systems, in LAPACK's storage: `ab[u + i - j, j]` is the entry (i, j)."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg
from typing_extensions import override

from fad.array.operands import unsupported
from fad.core.arrays import Array, ArrayLike
from fad.core.ir import type_of
from fad.core.primitive import Params
from fad.overrides.numpy.linalg.systems import solved
from fad.overrides.scipy.linalg.common import checked, each_matrix, implements_lapack
from fad.overrides.scipy.linalg.decompositions import eigh
from fad.overrides.scipy.solver_calls import Host
from fad.primitives.elementwise import stop_gradient
from fad.primitives.linalg.solves import Solve, each_system, solve
from fad.primitives.linalg.stacks import adjoint, conjugated
from fad.primitives.movement import broadcast_to, moved
from fad.primitives.products import swapped
from fad.transforms.control.scan import plain_scan

_SMALLEST_BLOCK = 32  # for a narrow band, smaller blocks would only make the loop longer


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


def _triangle(ab: Array) -> Array:
    if ab.ndim < 2:
        raise ValueError(f"a banded matrix needs an array with a row for each diagonal, not one of shape {ab.shape}")
    return ab


def _adjoint(ab: Array, lower: bool) -> Array:
    """The conjugate transpose of a triangular band, which is the other triangle."""
    columns = [_shifted(diagonal, offset) for offset, diagonal in _diagonals(ab, 0 if lower else ab.shape[-2] - 1)]
    return conjugated(swapped(np.concatenate(columns[::-1], -1)))


def _solve_definite(ab: np.ndarray, b: np.ndarray, *, lower: int, upper: int) -> Array:
    def one(ab: np.ndarray, b: np.ndarray) -> np.ndarray:
        return scipy.linalg.solveh_banded(ab[: upper + 1], b, check_finite=False)

    return each_system(lambda ab, b: each_matrix(one, b, broadcast_to(ab, b.shape[:-2] + ab.shape[-2:]), b), ab, b)


_definite_banded_solve = _BandedSolve("definite_banded_solve", _solve_definite)


@implements_lapack(scipy.linalg.solveh_banded, ignored="overwrite_ab")
def solveh_banded(ab: ArrayLike, b: ArrayLike, lower: bool = False, check_finite: bool = True) -> Array:
    ab, b = checked(check_finite, ab, b)
    above, below = (_adjoint(_triangle(ab), True), ab) if lower else (ab, _adjoint(_triangle(ab), False))
    both = np.concatenate([above[..., :-1, :], np.real(below[..., :1, :]), below[..., 1:, :]], -2)
    width = ab.shape[-2] - 1
    return solved(_definite_banded_solve, both, b, lower=width, upper=width)


@implements_lapack(scipy.linalg.cho_solve_banded)
def cho_solve_banded(cb_and_lower: tuple[ArrayLike, bool], b: ArrayLike, check_finite: bool = True) -> Array:
    (factor, b), lower = checked(check_finite, cb_and_lower[0], b), bool(cb_and_lower[1])
    first, second = (
        (factor, _adjoint(_triangle(factor), True)) if lower else (_adjoint(_triangle(factor), False), factor)
    )
    y = solved(_banded_solve, first, b[:, None] if b.ndim == 1 else b, lower=factor.shape[-2] - 1, upper=0)
    x = solved(_banded_solve, second, y, lower=0, upper=factor.shape[-2] - 1)
    return x[..., 0] if b.ndim == 1 else x


def _elements(below: Array, rows: np.ndarray, columns: np.ndarray) -> Array:
    """Elements of the lower triangular matrix with this band, continued as the identity past its end."""
    (bands, n), offsets = below.shape[-2:], rows - columns
    is_stored = (offsets >= 0) & (offsets < bands) & (rows < n)
    stored = below[..., np.where(is_stored, offsets, 0), np.where(is_stored, columns, 0)]
    return np.where(is_stored, stored, (offsets == 0).astype(below.dtype))


def _next_blocks(coupling: Array, blocks: tuple[Array, Array]) -> tuple[Array, Array]:
    """One block column of a block bidiagonal Cholesky factor, from the block to the left of its diagonal."""
    diagonal, beneath = blocks
    factor = np.linalg.cholesky(diagonal - coupling @ adjoint(coupling))
    coupling = adjoint(solve(factor, adjoint(beneath), form="lower"))
    return coupling, np.concatenate([factor, coupling], -2)


@implements_lapack(scipy.linalg.cholesky_banded, ignored="overwrite_ab")
def cholesky_banded(ab: ArrayLike, lower: bool = False, check_finite: bool = True) -> Array:
    """Factorises by dense blocks at least as wide as the band, so memory stays in proportion to the band."""
    ab = _triangle(checked(check_finite, ab)[0])
    below, (bands, n) = ab if lower else _adjoint(ab, False), ab.shape[-2:]
    size = max(bands - 1, min(n, _SMALLEST_BLOCK), 1)
    starts, within = np.arange(0, n, size)[:, None, None], np.arange(size)
    blocks = [_elements(below, starts + down + within[:, None], starts + within) for down in (0, size)]
    first = np.zeros((*ab.shape[:-2], size, size), ab.dtype)
    factors = np.moveaxis(plain_scan(_next_blocks, first, tuple(moved(x, x.ndim - 3, 0) for x in blocks))[1], 0, -3)
    offsets, columns = np.arange(bands)[:, None], np.arange(n)
    band = factors[..., columns // size, columns % size + offsets, columns % size]
    is_used = columns + offsets < n if lower else columns + offsets >= bands - 1
    return np.where(is_used, band if lower else _adjoint(band, True), ab)  # LAPACK leaves the corner as it was


def _vectors(a_band: np.ndarray, **options: Any) -> list[np.ndarray]:
    return [scipy.linalg.eig_banded(a_band, check_finite=False, **options)[1]]


@implements_lapack(scipy.linalg.eig_banded, ignored="overwrite_a_band max_ev")
def eig_banded(
    a_band: ArrayLike,
    lower: bool = False,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Sequence[Any] | None = None,
    check_finite: bool = True,
) -> Any:
    """Calls `eigh` on the dense matrix, and gives each vector the sign that the banded routine chooses."""
    ab = _triangle(checked(check_finite, a_band)[0])
    places = np.arange(ab.shape[-1])
    dense = _elements(ab if lower else _adjoint(ab, False), places[:, None], places)
    kind = {"a": None, "all": None, "i": "index", "index": "index", "v": "value", "value": "value"}[select]
    subset: dict[str, Any] = {f"subset_by_{kind}": select_range} if kind else {}
    found = eigh(dense, eigvals_only=eigvals_only, check_finite=False, **subset)
    if eigvals_only:
        return found
    if ab.dtype.kind == "c":
        raise unsupported("eig_banded with complex vectors", "Use scipy.linalg.eigh on the dense matrix")
    w, v = found
    routine = functools.partial(_vectors, lower=lower, select=select, select_range=select_range)
    (chosen,) = Host(routine, [type_of(v)], "eig_banded").bind(stop_gradient(ab))
    return w, np.where(np.sum(stop_gradient(v) * chosen, -2, keepdims=True) < 0, -v, v)


@implements_lapack(scipy.linalg.eigvals_banded, ignored="overwrite_a_band")
def eigvals_banded(
    a_band: ArrayLike,
    lower: bool = False,
    select: str = "a",
    select_range: Sequence[Any] | None = None,
    check_finite: bool = True,
) -> Array:
    return eig_banded(a_band, lower, True, select, select_range, check_finite)
