"""Seeded random programs of linear algebra, and matrices on which factorisations are delicate."""

import numpy as np
import scipy.linalg

import fad

LA = np.linalg

# These are exact, so that every system factors the same matrix.
ARRANGEMENTS = [lambda a: a, lambda a: a.mT, lambda a: a[..., ::-1, ::-1], lambda a: a + a.mT, lambda a: 2 * a]

OPERATIONS = [
    lambda a, b: LA.solve(a, b),
    lambda a, b: LA.solve(a.mT, b[..., :1]),
    lambda a, b: LA.inv(a),
    lambda a, b: LA.det(a),
    lambda a, b: np.multiply(*LA.slogdet(a)),
    lambda a, b: LA.cholesky(a),
    lambda a, b: LA.cholesky(a, upper=True),
    lambda a, b: LA.eigh(a).eigenvalues,
    lambda a, b: LA.matrix_power(a, -1) @ b,
    lambda a, b: scipy.linalg.solve_triangular(a, b, check_finite=False),
    lambda a, b: scipy.linalg.solve_triangular(a, b, "T", lower=True, unit_diagonal=True, check_finite=False),
    lambda a, b: scipy.linalg.cho_solve((LA.cholesky(a), True), b, check_finite=False),
]

TRANSFORMS = [
    lambda f: f,
    lambda f: f,
    fad.vmap,
    lambda f: lambda a, b: fad.scan(lambda _, x: (None, f(*x)), None, (a, b))[1],
    lambda f: fad.grad(lambda a, b: np.sum(f(a, b))),
    lambda f: lambda a, b: fad.jvp(f, (a, b), (np.ones_like(a), b))[1],
]


def random_program(rng):
    """A function of a stack of square matrices and one of right-hand sides."""
    arrange, operation, transform = (
        items[rng.integers(len(items))] for items in (ARRANGEMENTS, OPERATIONS, TRANSFORMS)
    )
    return transform(lambda a, b: operation(arrange(a), b))


def delicate_matrices(rng, n):
    """Matrices with a name for each. About half are symmetric and, but for their flaw, positive definite."""
    u = LA.qr(rng.normal(size=(n, n))).Q
    v = u if rng.integers(2) else LA.qr(rng.normal(size=(n, n))).Q
    sound, (i, j) = u * rng.uniform(1, 2, n) @ v.T, rng.permutation(n)[:2]
    whole, scales = rng.integers(-5, 6, (n, n - 1)).astype(float), 2.0 ** rng.integers(-20, 20, n)

    def changed(index, value):
        a = sound.copy()
        a[index] = value
        return a

    yield "sound", sound
    yield "ill-conditioned", u * np.logspace(0, -rng.uniform(3, 11), n) @ v.T
    yield "badly scaled", scales[:, None] * sound * scales
    yield "tiny", sound * 1e-150
    yield "huge", sound * 1e150
    yield "a permutation", np.eye(n)[rng.permutation(n)]
    yield "tied pivots", np.tril(-np.ones((n, n)), -1) + np.eye(n)
    yield "singular", whole @ whole.T
    yield "equal rows", changed(i, sound[j])
    yield "a zero column", changed(np.s_[:, i], 0)
    yield "zero", np.zeros((n, n))
    yield "NaN", changed((i, j), np.nan)
    yield "infinite", changed((i, i), np.inf)
