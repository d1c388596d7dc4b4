"""Products in which zero absorbs NaN, and the factorisations, as loops over the columns of a stack of matrices."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.primitive import Flags, Primitive
from fad.export.formulas.elementwise import absorbing_multiply
from fad.export.formulas.table import FLOAT, formula
from fad.primitives.absorbing import without_absorbed_terms
from fad.primitives.checks import check_that
from fad.primitives.elementwise import as_dtype
from fad.primitives.gather import gather, scatter_add
from fad.primitives.linalg.compiled import lu_factors
from fad.primitives.linalg.stacks import diagonal_of
from fad.primitives.movement import broadcast_to
from fad.primitives.products import matmul, swapped
from fad.primitives.sorting import searchsorted
from fad.transforms.control.cond import cond
from fad.transforms.control.scan import plain_scan


@formula("matmul")
def _absorbing_matmul(a: Any, b: Any, absorbing: Flags | None = None) -> Any:
    if absorbing is None:
        return NotImplemented
    plain = matmul(a, b)
    return cond(np.isnan(np.sum(plain)), lambda: without_absorbed_terms(plain, matmul, a, b, absorbing), lambda: plain)


formula("chain_matmul")(partial(matmul, absorbing=(True, True)))


@formula("sparse_matmul")
def _sparse_matmul(
    x: Array, *csr: Array, shape: tuple[int, int], transposed: bool, absorbing: Flags | None = None
) -> Array:
    entries, columns, starts = csr[0], *[as_dtype(i, np.int64) for i in csr[1:]]
    rows = searchsorted(starts, np.arange(len(entries)), side="right") - 1
    targets, sources = (columns, rows) if transposed else (rows, columns)
    terms = absorbing_multiply(gather(x, sources, axes=(0,)), entries[:, *[None] * (x.ndim - 1)], absorbing)
    return scatter_add(broadcast_to(x.dtype.type(0), (shape[transposed], *x.shape[1:])), terms, targets, axes=(0,))


@formula("confirmed")
def _confirmed(sound: Array, *args: Array, count: int, primitive: Primitive, params: Any) -> list[Array]:
    """Other targets hand such a case to NumPy, which raises or gives results that are not finite."""
    message = f"{primitive.name} met a matrix that is singular, not positive definite or not finite"
    check_that(sound, message, np.linalg.LinAlgError)
    return list(args[:count])


def _rows(a: Array, order: Array) -> Array:
    """Each matrix of a stack, with its rows in an order of its own."""
    stack = np.indices((*a.shape[:-2], 1), sparse=True)[:-1]
    return gather(a, *stack, order, axes=tuple(range(a.ndim - 1)))


@formula("lu_factors", FLOAT)
def _lu_factors(a: Array) -> Any:
    """A column that has no pivot is left as it is, so the determinant of a singular matrix is 0."""
    positions = np.arange(a.shape[-1])

    def eliminate(state: tuple[Array, Array, Array], k: Array) -> Any:
        (lu, order, sign), later = state, positions > k
        chosen = np.argmax(np.where(positions >= k, np.abs(lu[..., k]), -1), -1)[..., None]
        exchange = np.where(positions == k, chosen, np.where(positions == chosen, k, positions))
        lu, order = _rows(lu, exchange), _rows(order[..., None], exchange)[..., 0]
        row = lu[..., k, :][..., None, :]
        pivot = row[..., k][..., None]
        factors = lu[..., k][..., None] / np.where(pivot == 0, 1, pivot)
        below = np.where(later, lu - factors * row, np.where(positions == k, factors, lu))
        return (np.where(later[:, None], below, lu), order, np.where(chosen[..., 0] == k, sign, -sign)), None

    start = a, broadcast_to(positions, a.shape[:-1]), np.ones(a.shape[:-2], a.dtype)
    return plain_scan(eliminate, start, positions)[0]


@formula("substitute", FLOAT)
def _substitute(a: Array, b: Array, lower: bool, unit: bool = False) -> Array:
    positions = np.arange(a.shape[-1])[:, None]

    def eliminate(x: Array, k: Array) -> Any:
        column, row = a[..., k][..., None], x[..., k, :]
        row = (row if unit else row / column[..., k, :])[..., None, :]
        is_pending = positions > k if lower else positions < k
        return np.where(is_pending, x - column * row, np.where(positions == k, row, x)), None

    start = broadcast_to(b, np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:])
    return plain_scan(eliminate, start, positions[:, 0], reverse=not lower)[0]


@formula("lu_solve")
def _lu_solve(lu: Array, order: Array, b: Array, transposed: bool) -> Array:
    if transposed:
        x = _substitute(swapped(lu), _substitute(swapped(lu), b, lower=True), lower=False, unit=True)
        return _rows(x, np.argsort(order))
    b = broadcast_to(b, np.broadcast_shapes(lu.shape[:-2], b.shape[:-2]) + b.shape[-2:])
    return _substitute(lu, _substitute(lu, _rows(b, order), lower=True, unit=True), lower=False)


@formula("cholesky_factor", FLOAT)
def _cholesky_factor(a: Array) -> Array:
    positions = np.arange(a.shape[-1])

    def eliminate(rest: Array, k: Array) -> Any:
        column = np.where(positions >= k, rest[..., k] / np.sqrt(rest[..., k][..., k])[..., None], 0)
        return rest - column[..., None] * column[..., None, :], column

    return np.moveaxis(plain_scan(eliminate, a, positions)[1], 0, -1)


@formula("slogdet", FLOAT)
def _slogdet(a: Array) -> list[Array]:
    """The shared decomposition leaves a singular matrix to NumPy."""
    lu, _, sign = lu_factors(as_dtype(a, np.float64))
    pivots = diagonal_of(lu)
    return [as_dtype(x, a.dtype) for x in (sign * np.prod(np.sign(pivots), -1), np.sum(np.log(np.abs(pivots)), -1))]


@formula("det", FLOAT)
def _det(a: Array) -> Array:
    sign, logarithm = _slogdet(as_dtype(a, np.float64))
    return as_dtype(sign * np.exp(logarithm), a.dtype)
