"""`scipy.linalg` and `scipy.sparse`, through their drop-ins."""

import numpy as np
import scipy.sparse

import fad
from fad.scipy import linalg as la
from fad.scipy import sparse
from fad.scipy.sparse.linalg import spilu, splu, spsolve
from tests.table import Sample, real, row
from tests.table.linalg import SPIRAL, regular

SPARSE = scipy.sparse.csr_array(np.array([[2, 0, 1], [0, 3, 0], [-1, 0, 4], [0, 5, 0]], np.float32))
FACTORS = splu(SPARSE[[1, 2, 0]].tocsc() * np.complex128(1 + 2j))
BANDS = Sample((4, 4), -0.6, 0.6, lambda x: x + np.array([[0], [3], [0], [0]]))
PIVOTED = Sample((3, 3), -0.6, 0.6, lambda x: x + 3 * np.eye(3)[[1, 2, 0]])


def by_lu(a, b):
    return [la.lu_solve(la.lu_factor(a), b, trans) for trans in range(3)]


def by_diagonals(d, b):
    a = sparse.diags([d, b[1:] / 2], [0, 1], format="csr")
    return a @ b, spsolve(a, b)


def by_incomplete_factors(b):
    """The matrix is traced, but has no derivative."""
    three = fad.stop_gradient(0 * b) + 3
    return spilu(sparse.diags([three, three[1:] / 4], [0, 1], format="csc")).solve(b)


def case(name, *args, **options):
    return row(f"scipy.linalg.{name}", *args, complex=True, **options)


ROWS = [
    case(
        "solve", lambda a, b: [la.solve(a, b, assume_a=s) for s in ("gen", "sym", "her", "pos")], regular(3, 3), real(3)
    ),
    case(
        "solve_triangular",
        lambda a, b: [la.solve_triangular(a, b, k, k > 0, k > 1) for k in range(3)],
        regular(3, 3),
        real(3, 2),
    ),
    case("solve_banded", lambda ab, b: la.solve_banded((2, 1), ab, b), BANDS, real(4, 2)),
    row("scipy.linalg.cholesky", lambda a: (la.cholesky(a), la.cholesky(a, lower=True)), regular(3, 3)),
    row("scipy.linalg.cho_factor", lambda a: (la.cho_factor(a)[0], la.cho_factor(a, True)[0]), regular(3, 3)),
    case("cho_solve", lambda c, b: [la.cho_solve((c, lower), b) for lower in (False, True)], regular(3, 3), real(3)),
    case("lu_factor", lambda a: (la.lu_factor(a), la.lu_factor(a[:2]), la.lu(a[:, :2])), PIVOTED, tolerance=30),
    case("lu_solve", by_lu, PIVOTED, real(3)),
    row("scipy.linalg.inv", la.inv, regular(3, 3)),
    row("scipy.linalg.det", la.det, real(3, 3)),
    row("scipy.linalg.pinv", lambda a: (la.pinv(a, atol=3.5), la.pinvh(a[:3], lower=False)), regular(4, 3)),
    row("scipy.linalg.lstsq", lambda a, b: la.lstsq(a, b)[:2], regular(4, 2), real(4)),
    row("scipy.linalg.norm", lambda a: la.norm(a, axis=0), real(2, 3)),
    case("eigh", lambda a: (la.eigh(a), la.eigh(a, lower=False, subset_by_index=(1, 2))), regular(3, 3), tolerance=10),
    case(
        "eigh, generalised",
        lambda a, b: (la.eigh(a, b), la.eigh(a, b, type=3), la.eigvalsh(a, b, type=2)),
        real(2, 2),
        regular(2, 2),
        tolerance=10,
    ),
    row("scipy.linalg.eig", lambda a: (la.eig(a), la.eigvals(a)), SPIRAL),
    row("scipy.linalg.svd", lambda a: (la.svd(a), la.svdvals(a)), real(3, 2), tolerance=10),
    row("scipy.linalg.qr", lambda a: [la.qr(a, mode=mode) for mode in ("full", "r", "economic", "raw")], real(3, 2)),
    case("expm", la.expm, real(2, 3, 3)),
    case("sqrtm", lambda a: la.sqrtm(a).astype(a.dtype), regular(3, 3)),
    case("logm", lambda a: la.logm(a).astype(a.dtype), regular(2, 2)),
    case("solve_sylvester", la.solve_sylvester, regular(3, 3), regular(2, 2), real(3, 2)),
    case("solve_continuous_lyapunov", la.solve_continuous_lyapunov, regular(2, 2), real(2, 2)),
    row("scipy.linalg.block_diag", lambda a, b: la.block_diag(a, b, a.T, b[0]), real(2, 3), real(2)),
    case(
        "toeplitz", lambda c, r: (la.toeplitz(c), la.toeplitz(c, r), la.hankel(c, r), la.circulant(c)), real(3), real(2)
    ),
    case(
        "solve_continuous_are",
        lambda a, b: la.solve_continuous_are(a, b, *[np.eye(2, dtype=a.dtype)] * 2),
        real(2, 2),
        regular(2, 2),
        tolerance=30,
    ),
    row(
        "scipy.linalg.eigvals, generalised",
        lambda a, b: np.prod(la.eigvals(a, b)),
        regular(2, 2),
        regular(2, 2),
        tolerance=10,
    ),
    row("scipy.sparse.matmul", lambda x: (x @ SPARSE, x[0] @ SPARSE, x[:, :3] @ SPARSE.T), real(2, 4), complex=True),
    row("scipy.sparse.linalg.spsolve", lambda b: (spsolve(SPARSE[:3], b), spsolve(SPARSE[:3].T, b[:, :1])), real(3, 2)),
    row("scipy.linalg.solveh_banded", lambda ab, b: la.solveh_banded(ab[:2], b), BANDS, real(4)),
    row("scipy.sparse.linalg.spilu", by_incomplete_factors, real(3)),
    row("scipy.sparse.diags", by_diagonals, Sample((3,), 2, 3), real(3), complex=True),
    row(
        "scipy.sparse.linalg.splu",
        lambda b: (FACTORS.solve(b + 0j), FACTORS.solve(b[:, 0] + 0j, "H")),
        real(3, 2),
        complex=True,
    ),
]
