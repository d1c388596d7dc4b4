"""`np.linalg`."""

import numpy as np

from tests.table import Sample, real, row

la = np.linalg


def regular(*shape):
    """Well conditioned, with eigenvalues far apart, and positive definite whichever triangle is read."""
    return Sample(shape, -0.6, 0.6, lambda x: x + np.eye(*shape[-2:]) * (2.5 + 2 * np.arange(shape[-1])))


SPIRAL = Sample((3, 3), -0.3, 0.3, lambda x: x + np.array([[1, -4, 0], [1, 1, 0], [0, 0, 5]]))
ORDERS = (1, np.inf, -1, -np.inf, 2, -2)


def at_a_tie(x, decompose, combine):
    return combine(*decompose(np.diag(x[[0, 0, 1]] / 8 + np.array([2, 2, 1], x.dtype))))


ROWS = [
    row(
        "linalg.solve",
        lambda a, b: (la.solve(a, b), la.solve(a, b[:, 0]), la.solve(a[0], a)),
        regular(2, 3, 3),
        real(3, 2),
        complex=True,
    ),
    row("linalg.inv", la.inv, regular(2, 3, 3), complex=True),
    row("linalg.det", lambda a: [la.det(a[..., :n, :n]) for n in range(5)], real(2, 4, 4), complex=True),
    row("linalg.slogdet", la.slogdet, regular(2, 3, 3), complex=True),
    row("linalg.tensorsolve", lambda a, b: la.tensorsolve(a.reshape(2, 2, 4), b, (0, 1)), regular(4, 4), real(4)),
    row("linalg.tensorinv", lambda a: la.tensorinv(a.reshape(4, 2, 2), 1), regular(4, 4)),
    row(
        "linalg.pinv",
        lambda a: (la.pinv(a), la.pinv(a.mT, 0.5), la.pinv(a[:, :3], hermitian=True)),
        regular(2, 4, 3),
        complex=True,
    ),
    row(
        "linalg.lstsq", lambda a, b: (la.lstsq(a, b), la.lstsq(a.T, b[:2, 0])), regular(4, 2), real(4, 2), complex=True
    ),
    row(
        "linalg.matrix_rank",
        lambda a: (la.matrix_rank(a), la.matrix_rank(a, 3.5), la.matrix_rank(a, rtol=0.5)),
        regular(2, 4, 3),
    ),
    row("linalg.cholesky", lambda a: (la.cholesky(a), la.cholesky(a, upper=True)), regular(2, 3, 3), complex=True),
    row(
        "linalg.qr", lambda a: (la.qr(a), la.qr(a.mT), la.qr(a, "complete"), la.qr(a, "r")), real(2, 4, 2), complex=True
    ),
    row("linalg.qr, raw", lambda a: (la.qr(a, "raw"), la.qr(a.T, "raw")), real(3, 2), complex=True),
    row("linalg.eigh, vectors alone", lambda a: la.eigh(a)[1], regular(2, 3, 3), complex=True, tolerance=10),
    row("linalg.eigh", lambda a: (la.eigh(a), la.eigh(a, "U")), regular(2, 3, 3), complex=True, tolerance=10),
    row("linalg.eigh, tied", lambda x: at_a_tie(x, la.eigh, lambda w, v: v * np.exp(w) @ v.T), real(2), tolerance=100),
    row(
        "linalg.eig, tied",
        lambda x: at_a_tie(x, la.eig, lambda w, v: np.real(v * np.exp(w) @ la.inv(v))),
        real(2),
        tolerance=100,
    ),
    row("linalg.svd, tied", lambda x: at_a_tie(x, la.svd, lambda u, s, vh: u * s**2 @ vh), real(2), tolerance=100),
    row("linalg.eigvalsh", la.eigvalsh, regular(3, 3), complex=True),
    row("linalg.eig", la.eig, SPIRAL, complex=True),
    row("linalg.eigvals", la.eigvals, SPIRAL, complex=True),
    row(
        "linalg.svd",
        lambda a: (la.svd(a), la.svd(a.mT, False), la.svd(a[:, :2])),
        real(2, 4, 2),
        complex=True,
        tolerance=10,
    ),
    row("linalg.svd, nearly square", la.svd, real(4, 6), complex=True, tolerance=10),
    row("linalg.svd, hermitian", lambda a: la.svd(a, hermitian=True), real(3, 3), tolerance=10),
    row("linalg.svdvals", la.svdvals, real(2, 2, 3), complex=True),
    row(
        "linalg.norm",
        lambda a: (la.norm(a), la.norm(a, axis=1, keepdims=True), la.norm(a, 1, (2, 0))),
        real(2, 3, 2),
        complex=True,
    ),
    row(
        "linalg.vector_norm",
        lambda a: [la.vector_norm(a, axis=(0, 2), ord=p) for p in (*ORDERS, 0, 3, 0.5)],
        real(2, 3, 2),
        complex=True,
    ),
    row("linalg.norm, by its order", lambda a, p: la.norm(a, p, 1), real(2, 3), Sample((), 1, 3), dynamic=True),
    row(
        "linalg.matrix_norm",
        lambda a: [la.matrix_norm(a, ord=p) for p in (*ORDERS, "fro", "nuc")],
        real(2, 3, 2),
        complex=True,
    ),
    row(
        "linalg.cond", lambda a: [np.real(la.cond(a, p)) for p in (None, -2, 1, "fro")], regular(2, 3, 3), complex=True
    ),
]
