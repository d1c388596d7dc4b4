"""LU factorisations, on the host, of matrices that share a sparsity pattern. This module needs SciPy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from fad.process.locks import cached_attribute

Solve = Callable[[np.ndarray, bool], np.ndarray]
"""`solve(b, transposed)`, for a vector or for columns. Transposing conjugates too. A singular matrix gives NaN."""

_NARROW = 24  # the half-width up to which LAPACK's banded routines beat SuperLU
_ITERATIVE_COST = 10_000  # of a Krylov solve for each unknown, in the units of `Layout.fills_in`


def singular(b: np.ndarray, transposed: bool) -> np.ndarray:
    return np.full_like(b, np.nan)


def factorised_dense(matrix: np.ndarray) -> Solve:
    """The solver for a matrix, which it overwrites."""
    factor, solve = linalg.get_lapack_funcs(("getrf", "getrs"), (matrix,))
    lu, pivots, info = factor(matrix, overwrite_a=True)
    return singular if info else lambda b, transposed: solve(lu, pivots, b, 2 * transposed)[0]


def _narrowest(pattern: sparse.csr_array) -> tuple[int, np.ndarray]:
    """The half-width of the pattern's band, in an order of the unknowns that makes it narrow; and that order."""
    rows, columns = pattern.nonzero()

    def width(order: np.ndarray) -> int:
        ranks = np.argsort(order)
        return int(np.abs(ranks[rows] - ranks[columns]).max(initial=0))

    orders = [np.arange(pattern.shape[0]), *([csgraph.reverse_cuthill_mckee(pattern)] if pattern.nnz else [])]
    return min([(width(order), order) for order in orders], key=lambda pair: pair[0])


class Layout:
    """A pattern in CSR order. A square one is factorised in the storage that suits it: banded, dense or sparse."""

    def __init__(self, pattern: sparse.csr_array) -> None:
        self.pattern, self.n = pattern, pattern.shape[0]
        self.rows, self.columns = np.arange(self.n).repeat(np.diff(pattern.indptr)), pattern.indices
        self.is_dense = 8 * pattern.nnz > self.n**2
        is_narrowed = not self.is_dense and pattern.shape[1] == self.n
        band: tuple[int, np.ndarray] = _narrowest(pattern) if is_narrowed else (self.n, np.arange(self.n))
        self.width, self.order = band
        self.ranks, self.is_banded = np.argsort(self.order), self.width <= _NARROW

    @cached_attribute
    def _is_long(self) -> np.ndarray:
        """Which rows or columns have a good part of all the entries, as that of a constraint on a sum does."""
        lengths = np.maximum(np.diff(self.pattern.indptr), np.bincount(self.columns, minlength=self.n))
        return lengths > 5 * self.n**0.5

    @cached_attribute
    def fills_in(self) -> bool:
        """Whether the factors would dwarf the matrix, as on a large mesh in three dimensions.

        Elimination costs the cube of the largest separator, which is about as large as the band is wide.
        """
        if self.is_dense or self.width**3 <= _ITERATIVE_COST * self.n:
            return False
        return _narrowest(self.pattern[~self._is_long][:, ~self._is_long])[0] ** 3 > _ITERATIVE_COST * self.n

    def matrix(self, entries: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((entries, self.columns, self.pattern.indptr), self.pattern.shape)

    def factorised(self, entries: np.ndarray, shift: complex = 0.0) -> Solve:
        """The solver for the matrix with these entries, plus `shift` on the diagonal. It works in double precision."""
        entries = entries.astype(complex if isinstance(shift, complex) else float, copy=False)
        return (self._banded if self.is_banded else self._dense if self.is_dense else self._sparse)(entries, shift)

    def equilibrated(self, entries: np.ndarray) -> Solve:
        """The solver for a real matrix whose equations may have any units."""
        # A long row would fill all the others if it became a pivot early, so it is scaled down.
        sizes = np.bincount(self.rows, np.abs(entries), self.n) * np.where(self._is_long, 1e3, 1)
        if not sizes.all():
            return singular
        solve = self.factorised(entries / sizes[self.rows])
        return lambda b, transposed: solve(b.astype(float), True) / sizes if transposed else solve(b / sizes, False)

    @cached_attribute
    def _places_in_band(self) -> np.ndarray:
        rows, columns = self.ranks[self.rows], self.ranks[self.columns]
        return columns * (3 * self.width + 1) + 2 * self.width + rows - columns

    def _banded(self, entries: np.ndarray, shift: complex) -> Solve:
        width, order, ranks = self.width, self.order, self.ranks
        band = np.zeros((self.n, 3 * width + 1), entries.dtype)
        band.ravel()[self._places_in_band] = entries
        band[:, 2 * width] += shift
        factor, solve = linalg.get_lapack_funcs(("gbtrf", "gbtrs"), (band,))
        lu, pivots, info = factor(band.T, width, width, overwrite_ab=True)
        return singular if info else lambda b, t: solve(lu, width, width, b[order], pivots, 2 * t)[0][ranks]

    def _dense(self, entries: np.ndarray, shift: complex) -> Solve:
        matrix = self.matrix(entries).toarray("F")
        matrix[np.diag_indices(self.n)] += shift
        return factorised_dense(matrix)

    def _sparse(self, entries: np.ndarray, shift: complex) -> Solve:
        matrix = self.matrix(entries)
        try:
            lu = splu((matrix + shift * sparse.eye_array(self.n) if shift else matrix).tocsc())
        except RuntimeError:
            return singular
        return lambda b, transposed: lu.solve(b, "H" if transposed else "N")
