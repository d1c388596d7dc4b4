"""Eigenpairs of tiny real symmetric matrices by cyclic Jacobi rotations, for a compiler.

Each entry is an array over the stack and there is no branch, so the code vectorises. The signs of the vectors are not
LAPACK's, so this serves only `eigvalsh` and its derivatives, which do not depend on them.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.staging import StagingTrace
from fad.primitives.control import ScanParams, scan_p

SWEEPS = {2: 1, 3: 5, 4: 7}
"""By the side of a matrix: two more than most need. Convergence is quadratic."""

Entries = dict[tuple[int, int], Any]


def eigenpairs_by_rotations(a: Array) -> list[Array]:
    """The values in ascending order, and the vectors. Those are NaN unless the rotations have converged."""
    n, one = a.shape[-1], np.ones(a.shape[:-2], a.dtype)
    upper = [(i, j) for i in range(n) for j in range(i, n)]
    square = [(i, j) for i in range(n) for j in range(n)]

    def unpacked(state: list[Any]) -> tuple[Entries, Entries]:
        return dict(zip(upper, state)), dict(zip(square, state[len(upper) :]))

    start = [*(a[..., i, j] for i, j in upper), *(one * (i == j) for i, j in square)]
    with StagingTrace("a sweep of Jacobi rotations") as trace:
        b, v = unpacked([trace.new_input(Type(one.shape, a.dtype)) for _ in start])
        for p, q in itertools.combinations(range(n), 2):
            _rotate(b, v, p, q, n)
        sweep, _ = trace.finish([*b.values(), *v.values()])
    b, v = unpacked(scan_p.apply(start, ScanParams(sweep, SWEEPS[n], False, 0, len(start))))

    size, rest = (sum(np.abs(x) for (i, j), x in b.items() if (i == j) == diagonal) for diagonal in (True, False))
    v[0, 0] = np.where((rest <= np.finfo(a.dtype).eps * size) & np.isfinite(size), v[0, 0], np.nan)
    columns = [[b[j, j], *(v[i, j] for i in range(n))] for j in range(n)]
    for p, q in itertools.combinations(range(n), 2):  # a selection sort
        pairs, ordered = list(zip(columns[p], columns[q])), columns[p][0] <= columns[q][0]
        columns[p], columns[q] = ([np.where(ordered, pair[k], pair[1 - k]) for pair in pairs] for k in range(2))
    values, *rows = (np.stack(row, -1) for row in zip(*columns))
    return [values, np.stack(rows, -2)]


def _rotate(b: Entries, v: Entries, p: int, q: int, n: int) -> None:
    """Make `b[p, q]` zero by the smaller of the two rotations that do. `b` holds the upper triangle."""
    corner, eps = b[p, q], np.finfo(b[p, q].dtype).eps
    cotangent = (0.5 * b[q, q] - 0.5 * b[p, p]) / corner  # of twice the angle
    tangent = np.copysign(1, cotangent) / (np.abs(cotangent) + np.sqrt(cotangent * cotangent + 1))
    # Dropping a negligible entry avoids both 0 / 0 and slow arithmetic on subnormal numbers.
    tangent = np.where(np.abs(corner) <= eps**2 * np.abs(b[p, p]) + eps**2 * np.abs(b[q, q]), 0, tangent)
    cosine = 1 / np.sqrt(tangent * tangent + 1)
    sine = tangent * cosine
    b[p, p], b[q, q], b[p, q] = b[p, p] - tangent * corner, b[q, q] + tangent * corner, 0 * corner
    others = [(b, (min(k, p), max(k, p)), (min(k, q), max(k, q))) for k in range(n) if k not in (p, q)]
    for entries, i, j in [*others, *((v, (k, p), (k, q)) for k in range(n))]:
        entries[i], entries[j] = cosine * entries[i] - sine * entries[j], sine * entries[i] + cosine * entries[j]
