"""Graph colouring: choosing the matrix-vector products that give every entry of a sparse matrix.

Columns that share no row can have one colour: the product with the sum of their unit vectors holds them side by side.
A row with k entries forces k colours, so a few long rows are instead coloured as rows, and found by products with the
transpose.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

_PULL_COST = 1.5  # the cost of a product with the transpose (a VJP), where a JVP costs 1
_SECOND_PASS_COST = 2  # the fixed cost of using both kinds of product, in the same unit


class Colouring(NamedTuple):
    """The colour of each column and of each row, or -1. An entry comes from its row's product if `from_row`."""

    columns: np.ndarray
    rows: np.ndarray
    from_row: np.ndarray


def _colour_columns(pattern: csr_array) -> np.ndarray:
    """Greedy colouring: each column gets the first colour that none of its rows has. An empty column gets -1."""
    by_column = pattern.tocsc()
    rows, taken = by_column.indices.data, [0] * pattern.shape[0]  # a bit for each colour that a row has
    colours = []
    for start, stop in itertools.pairwise(by_column.indptr.data):
        forbidden, own_rows = 0, rows[start:stop].tolist()
        for row in own_rows:
            forbidden |= taken[row]
        bit = ~forbidden & (forbidden + 1)
        for row in own_rows:
            taken[row] |= bit
        colours.append(bit.bit_length() - 1 if own_rows else -1)
    return np.array(colours, np.int32)


def _long_rows(pattern: csr_array, short_cost: float, long_cost: float) -> tuple[float, np.ndarray]:
    """The estimated cost of the best split, and which rows it colours as rows.

    The short rows need at least a colour for each entry of the longest, and the long rows as many as share a column.
    """
    lengths = np.diff(pattern.indptr)
    best = short_cost * lengths.max(initial=0), np.zeros(len(lengths), bool)
    magnitudes = np.frexp(lengths)[1]
    for magnitude in np.flatnonzero(np.bincount(magnitudes))[:-1]:
        long = magnitudes > magnitude
        crossings = np.bincount(pattern.indices[long.repeat(lengths)]).max()
        cost = short_cost * lengths[~long].max() + long_cost * crossings + _SECOND_PASS_COST
        best = (cost, long) if cost < best[0] else best
    return best


def _split(pattern: csr_array, long: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The colours of the columns within the short rows, and those of the long rows."""
    rows = np.full(len(long), -1, np.int32)
    rows[long] = _colour_columns(pattern[long].T)
    return _colour_columns(pattern[~long] if long.any() else pattern), rows


def colour(pattern: csr_array, *, two_sided: bool) -> Colouring:
    """Colour the columns and, if `two_sided`, a few long rows; or the rows and a few long columns, if cheaper."""
    lengths = np.diff(pattern.indptr)
    long = np.zeros(len(lengths), bool)
    if two_sided:
        transposed = pattern.T.tocsr()
        cost, long = _long_rows(pattern, 1, _PULL_COST)
        other_cost, long_columns = _long_rows(transposed, _PULL_COST, 1)
        if other_cost + _SECOND_PASS_COST < cost:
            rows, columns = _split(transposed, long_columns)
            return Colouring(columns, rows, ~long_columns[pattern.indices])
    return Colouring(*_split(pattern, long), long.repeat(lengths))
