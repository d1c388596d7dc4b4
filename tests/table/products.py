"""Products of vectors, matrices and tensors."""

import warnings

import numpy as np

from tests.table import real, row

la = np.linalg


def planar_cross(a, b):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return np.cross(a, b[:2]), np.cross(a, b), np.cross(b, a, axisc=0)


def written_through_einsum(x, y):
    np.einsum("iji->ji", x)[...] *= y
    np.einsum("ijk->kij", x)[0] += 1
    return x


ROWS = [
    row(
        "einsum",
        lambda a, b: [
            np.einsum(s, a, b) for s in ("bij,bjk->kbi", "bij,cjk", "...ij,...ji", "bii,bjk->k", "bij,bij->b")
        ],
        real(2, 3, 3),
        real(2, 3, 3),
        complex=True,
    ),
    row(
        "einsum, stretched and many",
        lambda a, b, c: (np.einsum("ij,jk,k,->i", a, b, c, 2.0), np.einsum(a, [..., 1], b, [1, 0], [0, ...])),
        real(2, 1),
        real(3, 4),
        real(4),
    ),
    row("einsum, views", written_through_einsum, real(2, 3, 2), real(3, 2)),
    row(
        "tensordot", lambda a, b: [np.tensordot(a, b, n) for n in (0, 1, ([2, 0], [0, -1]))], real(2, 1, 3), real(3, 2)
    ),
    row("linalg.tensordot", la.tensordot, real(2, 2, 3), real(2, 3)),
    row("linalg.matmul", la.matmul, real(2, 3), real(3)),
    row("inner", lambda a, b: (np.inner(a, b), np.inner(a[0, 0], b)), real(2, 3), real(4, 3), complex=True),
    row("outer", np.outer, real(2, 2), real(3), complex=True),
    row("linalg.outer", la.outer, real(2), real(3)),
    row("kron", lambda a, b: (np.kron(a, b), np.kron(b, a), np.kron(a, a)), real(2, 3), real(2), complex=True),
    row("cross", lambda a, b: (np.cross(a, b, axisa=0, axisc=0), np.cross(b, a.T)), real(3, 2), real(3), complex=True),
    row("linalg.cross", lambda a, b: la.cross(a, b, axis=0), real(3, 2), real(3, 1)),
    row("trace", lambda a: (np.trace(a), a.trace(1, 2, 0), np.trace(a, -1, 1, 2)), real(2, 3, 3)),
    row("linalg.trace", lambda a: la.trace(a, offset=1), real(2, 3, 3)),
    row("vdot", np.vdot, real(2, 3), real(3, 2), complex=True),
    row(
        "vecdot",
        lambda a, b: (np.vecdot(a, b), np.vecdot(b, a), np.vecdot(a, a, axis=0, keepdims=True)),
        real(2, 3),
        real(3),
        complex=True,
    ),
    row("matmul, axes", lambda a, b: np.matmul(a, b, axes=[(2, 0), (0, 1), (2, 0)]), real(3, 2, 4), real(3, 5)),
    row("linalg.vecdot", lambda a, b: la.vecdot(a, b, axis=0), real(3, 2), real(3)),
    row(
        "linalg.multi_dot", lambda a, x: (la.multi_dot([a, a.T, a]), la.multi_dot([x, a.T, a, x])), real(2, 3), real(3)
    ),
    row("linalg.matrix_power", lambda a: [la.matrix_power(a, n) for n in (0, 1, 6, -3)], real(2, 2, 2), tolerance=30),
]
if hasattr(np, "matvec"):
    ROWS += [
        row("matvec", lambda a, x: (np.matvec(a, x), np.matvec(a, x[0])), real(2, 4, 3), real(2, 3), complex=True),
        row("vecmat", np.vecmat, real(2, 3), real(3, 4), complex=True),
    ]
if np.lib.NumpyVersion(np.__version__) < "2.5.0":
    ROWS.append(row("cross, planar", planar_cross, real(4, 2), real(3)))
