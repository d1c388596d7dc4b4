"""Iterative solvers, eigenpairs, exponentials and banded matrices, against the same problems solved densely."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse
from scipy.sparse import linalg as sla

import fad
from fad.errors import ConvergenceError, FadWarning, MutationError, SpecialPointWarning, UnsupportedError

N = 6
X, DIRECTION = np.linspace(1.1, 2.3, N), np.cos(np.arange(N))
LOAD = np.linspace(1, 2, N)
DIFFERENCE = sparse.diags_array([1.0, -1.0], offsets=[0, -1], shape=(N, N))
TALL = np.cos(np.arange(9.0 * N).reshape(9, N) ** 2)


def stiffness(x):
    return (DIFFERENCE.T @ sparse.diags_array(x) @ DIFFERENCE).tocsr()


def convection(x):
    return stiffness(x) + sparse.diags_array(x[1:] ** 2 / 4, offsets=1)


def mass(x):
    return sparse.diags_array(1 + x[::-1] ** 2, format="csr")


def agree(f, dense, tolerance=1e-7):
    """`f` has its plain value, and the first and second derivatives of `dense`, in both modes and compiled."""
    weights = np.sin(1 + np.arange(np.size(f(X))))

    def loss(g):
        return lambda x: np.sum(np.abs(np.ravel(g(x)) + 1) ** 2 * weights)

    value, gradient = fad.jit(fad.value_and_grad(loss(f)), backend="numpy")(X)
    expected, curvature = fad.jvp(fad.grad(loss(dense)), (X,), (DIRECTION,))
    slope = lambda x: fad.jvp(loss(f), (x,), (DIRECTION,))[1]
    for found, wanted in [
        (value, loss(f)(X)),
        (gradient, expected),
        (slope(X), expected @ DIRECTION),
        (fad.hvp(loss(f), (X,), (DIRECTION,)), curvature),
        (fad.grad(slope)(X), curvature),
    ]:
        assert_allclose(found, wanted, atol=tolerance * np.abs(wanted).max(), rtol=0)


@pytest.mark.parametrize(
    "name", ["bicg", "bicgstab", "cg", "cgs", "gcrotmk", "gmres", "lgmres", "minres", "qmr", "tfqmr"]
)
def test_each_method(name):
    a = stiffness if name in ("cg", "minres") else convection
    agree(lambda x: getattr(sla, name)(a(x), x**2, rtol=1e-11)[0], lambda x: np.linalg.solve(a(x).toarray(), x**2))


class Convection(sla.LinearOperator):
    def __init__(self, x):
        super().__init__(float, (N, N))
        self.matrix = convection(x)

    def _matvec(self, v):
        return self.matrix @ v


def in_place_stencil(x):
    def matvec(v):
        y = stiffness(x) @ v
        y[:-1] += x[1:] ** 2 / 4 * v[1:]
        return y

    return sla.LinearOperator((N, N), matvec)


def combined(x):
    return sla.aslinearoperator(convection(x) - mass(x)) + x[0] * (sla.aslinearoperator(mass(x).toarray()).T / x[0])


def opaque(v):
    return np.array(memoryview(v), float)


OPERATORS = {
    "dense": lambda x: {"A": convection(x).toarray()},
    "subclass": lambda x: {"A": Convection(x)},
    "closure": lambda x: {"A": in_place_stencil(x), "x0": x},
    "algebra": lambda x: {"A": combined(x)},
    "Jacobi": lambda x: {"A": convection(x), "M": sparse.diags_array(1 / convection(x).diagonal())},
    "ILU": lambda x: {"A": convection(x), "M": sla.LinearOperator((N, N), sla.spilu(convection(x).tocsc()).solve)},
    "opaque": lambda x: {"A": convection(x), "M": sla.LinearOperator((N, N), lambda v: opaque(v) / 3)},
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_and_preconditioners(name):
    agree(
        lambda x: sla.gmres(b=LOAD, rtol=1e-12, **OPERATORS[name](x))[0],
        lambda x: np.linalg.solve(convection(x).toarray(), LOAD),
    )


def pinned(x):
    a = stiffness(x).tolil()
    a[0, :] = 0
    a[0, 0] = 1
    return a.tocsr()


def complex_matrix(x):
    return stiffness(x) + 1j * sparse.diags_array([x[1:], -x[1:]], offsets=[1, -1]) / 9


def damped(x):
    a = TALL * x
    return np.linalg.solve(a.T @ a + x[0] ** 2 * np.eye(N), a.T @ (TALL[:, 0] ** 2 - a @ x)) + x


def moduli(pair):
    w, v = pair
    return np.concatenate([w, np.abs(v).ravel() ** 2])


def lowest(a, m=None, which=slice(2)):
    w, v = linalg.eigh(a.toarray(), m if m is None else m.toarray())
    return moduli((w[which], v[:, which]))


def buckling(x):
    w, v = linalg.eigh(mass(x).toarray(), stiffness(x).toarray())
    return moduli((1 / w[:-3:-1], v[:, :-3:-1]))


def best_rank_two(u, s, vh):
    return (u * s) @ vh


def dense_rank_two(x):
    u, s, vh = np.linalg.svd(TALL + x, full_matrices=False)
    return best_rank_two(u[:, :2], s[:2], vh[:2])


def bands(x, lower=False):
    rows = [x**2 + 4, -x, x[::-1] / 3]
    return np.stack(rows if lower else [np.roll(rows[2], 2), np.roll(rows[1], 1), rows[0]])


def unbanded(x):
    below = np.diag(-x[:-1], -1) + np.diag(x[:1:-1] / 3, -2)
    return below + below.T + np.diag(x**2 + 4)


TIGHT = {"atol": 1e-13, "btol": 1e-13}
PROBLEMS = {
    "cg with rows set": (
        lambda x: sla.cg(pinned(x), x - x[0], rtol=1e-12)[0] + sla.cg(stiffness(X), x, rtol=1e-12)[0],
        lambda x: np.linalg.solve(pinned(x).toarray(), x - x[0]) + np.linalg.solve(stiffness(X).toarray(), x),
    ),
    "complex cg": (
        lambda x: sla.cg(complex_matrix(x), x * 1j + 1, rtol=1e-12)[0],
        lambda x: np.linalg.solve(complex_matrix(x).toarray(), x * 1j + 1),
    ),
    "minres with a shift": (
        lambda x: sla.minres(stiffness(x), LOAD, shift=x[0], rtol=1e-13)[0],
        lambda x: np.linalg.solve(stiffness(x).toarray() - x[0] * np.eye(N), LOAD),
    ),
    "lsqr": (
        lambda x: sla.lsqr(sparse.csr_array(TALL + x), TALL[:, 0] * x[1], **TIGHT)[0],
        lambda x: np.linalg.pinv(TALL + x) @ TALL[:, 0] * x[1],
    ),
    "least norm": (lambda x: sla.lsmr((TALL + x).T, x, maxiter=99, **TIGHT)[0], lambda x: x @ np.linalg.pinv(TALL + x)),
    "damped": (lambda x: sla.lsqr(TALL * x, TALL[:, 0] ** 2, x[0], x0=x, iter_lim=99, **TIGHT)[0], damped),
    "residual": (
        lambda x: sla.lsmr(TALL, TALL[:, 0] ** 2 + x[0], maxiter=99, **TIGHT)[3],
        lambda x: np.linalg.norm((np.eye(9) - TALL @ np.linalg.pinv(TALL)) @ (TALL[:, 0] ** 2 + x[0])),
    ),
    "largest pairs": (lambda x: moduli(sla.eigsh(stiffness(x), 2)), lambda x: lowest(stiffness(x), which=slice(4, 6))),
    "modes": (lambda x: moduli(sla.eigsh(stiffness(x), 2, mass(x), 0)), lambda x: lowest(stiffness(x), mass(x))),
    "buckling": (lambda x: moduli(sla.eigsh(stiffness(x), 2, mass(x), 0.01, mode="buckling")), buckling),
    "values alone": (
        lambda x: sla.eigsh(sla.aslinearoperator(stiffness(x)), 2, which="SA", return_eigenvectors=False),
        lambda x: np.linalg.eigvalsh(stiffness(x).toarray())[1::-1],
    ),
    "complex pair": (
        lambda x: moduli(sla.eigsh(complex_matrix(x), 1)),
        lambda x: lowest(complex_matrix(x), which=slice(5, 6)),
    ),
    "tiny units": (
        lambda x: sla.eigsh(1e-20 * stiffness(x), 1)[1] ** 2,
        lambda x: np.linalg.eigh(stiffness(x).toarray())[1][:, -1] ** 2,
    ),
    "spectral norm": (lambda x: sla.norm(convection(x), 2), lambda x: np.linalg.norm(convection(x).toarray(), 2)),
    "svds": (lambda x: best_rank_two(*sla.svds(sparse.csr_array(TALL + x), 2)), dense_rank_two),
    "exponential": (
        lambda x: sla.expm_multiply(-convection(x), x),
        lambda x: linalg.expm(-convection(x).toarray()) @ x,
    ),
    "exponential in time": (
        lambda x: sla.expm_multiply(-stiffness(x), TALL.T[:, :2], 0.1, x[0], 2),
        lambda x: np.stack([linalg.expm(-t * stiffness(x).toarray()) @ TALL.T[:, :2] for t in (0.1, x[0])]),
    ),
    "triangular": (
        lambda x: (
            sla.spsolve_triangular(sparse.tril(convection(x), format="csr"), x)
            + sla.spsolve_triangular(sparse.triu(convection(x), format="csr"), LOAD, False, unit_diagonal=True)
        ),
        lambda x: (
            linalg.solve_triangular(convection(x).toarray(), x, lower=True)
            + linalg.solve_triangular(convection(x).toarray(), LOAD, unit_diagonal=True)
        ),
    ),
    "solveh_banded": (
        lambda x: linalg.solveh_banded(bands(x), x) + linalg.solveh_banded(bands(x, True), LOAD, lower=True),
        lambda x: np.linalg.solve(unbanded(x), x + LOAD),
    ),
    "banded factors": (
        lambda x: sum(
            linalg.cho_solve_banded((linalg.cholesky_banded(bands(x, k), lower=k), k), x) for k in (False, True)
        ),
        lambda x: 2 * np.linalg.solve(unbanded(x), x),
    ),
    "eig_banded": (lambda x: moduli(linalg.eig_banded(bands(x))), lambda x: moduli(np.linalg.eigh(unbanded(x)))),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_problem(name):
    agree(*PROBLEMS[name])


@pytest.mark.parametrize("name", ["complex cg", "modes", "exponential", "lsqr"])
def test_batches_and_pickles(name):
    f, dense = PROBLEMS[name]
    xs, loss = np.stack([X, X[::-1]]), lambda g: lambda x: np.sum(np.abs(g(x)))
    program = pickle.loads(pickle.dumps(fad.make_program(fad.vmap(loss(f)))(xs)))
    assert_allclose(fad.grad(lambda xs: program(xs).sum())(xs), fad.vmap(fad.grad(loss(dense)))(xs), atol=1e-7)


@pytest.mark.parametrize("lower", [False, True])
def test_banded_results_are_scipys(lower):
    ab = np.cos(np.arange(3 * 70.0).reshape(3, 70))
    ab[0 if lower else 2] += 5
    factor = fad.vjp(lambda ab: linalg.cholesky_banded(ab, lower=lower), ab + 0.1j * (np.abs(ab) < 2))[0]
    assert_allclose(factor, linalg.cholesky_banded(ab + 0.1j * (np.abs(ab) < 2), lower=lower), atol=1e-13)
    pairs = lambda ab: linalg.eig_banded(ab, lower, select="i", select_range=(1, 3))
    for found, expected in zip(fad.vjp(pairs, ab)[0], pairs(ab), strict=True):
        assert_allclose(found, expected, atol=1e-9)
    with pytest.raises(np.linalg.LinAlgError):
        fad.vjp(lambda ab: linalg.solveh_banded(-ab, np.ones(70), lower=lower), ab)


def test_a_derivative_is_one_more_solve_even_from_an_exact_guess():
    iterates = []
    f = lambda x: sla.cg(stiffness(x), LOAD, sla.spsolve(stiffness(X), LOAD), maxiter=1, callback=iterates.append)[0][
        -1
    ]
    assert_allclose(fad.grad(f)(X), fad.grad(lambda x: sla.spsolve(stiffness(x), LOAD)[-1])(X), rtol=1e-4)
    assert not iterates


def test_the_exponential_of_zero_has_a_derivative():
    assert_allclose(
        fad.hessian(lambda t: sla.expm_multiply(t * stiffness(X), LOAD)[0])(0.0),
        (stiffness(X) @ stiffness(X) @ LOAD)[0],
    )


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x: sla.cg(stiffness(x), LOAD, maxiter=2)[0], ConvergenceError, "cg did not converge"),
        (lambda x: sla.lsqr(TALL + x, TALL[:, 0], iter_lim=1)[0], ConvergenceError, "lsqr did not converge"),
        (lambda x: sla.cg(stiffness(x * (X[0] < X)), x - x.mean())[0], ConvergenceError, "for the derivative of cg"),
        (lambda x: sla.eigsh(pinned(x), 1)[0], UnsupportedError, "not symmetric"),
        (lambda x: sla.spilu(stiffness(x).tocsc()).solve(LOAD), UnsupportedError, "spilu"),
        (lambda x: sla.spsolve_triangular(stiffness(x), LOAD), ValueError, "triangular"),
        (lambda x: sla.cg(stiffness(x), LOAD[1:])[0], ValueError, "shape"),
    ],
)
def test_failures(f, error, message):
    with pytest.raises(error, match=message):
        fad.grad(lambda x: f(x).sum())(X)


def test_a_plain_call_inside_a_transform_is_scipys_own():
    assert fad.grad(lambda t: t * sla.cg(stiffness(X), LOAD, maxiter=2)[1])(1.0) == 2


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: sla.cg(a, b, rtol=1e-12)[0],
        lambda a, b: b * sla.cg(a, LOAD, rtol=1e-12)[0],
        lambda a, b: b * sla.eigsh(a, 1)[0],
    ],
)
@pytest.mark.parametrize("read", [lambda v: v, opaque], ids=["traceable", "opaque"])
def test_jit_follows_what_an_outer_operator_reads(f, read):
    matrix = stiffness(X)
    operator = sla.LinearOperator((N, N), lambda v: matrix @ read(v), dtype=float)
    compiled = fad.jit(lambda b: f(operator, b), backend="numpy")
    for _ in range(2):
        assert_allclose(compiled(X), f(operator, X))
        matrix.data *= 2


def test_the_constant_in_the_solution_of_a_singular_laplacian_has_no_derivative():
    def f(x, ground=0):
        a = DIFFERENCE.T @ sparse.diags_array(x * np.append(ground, np.ones(N - 1))) @ DIFFERENCE
        return sla.cg(a, LOAD - LOAD.mean(), M=sparse.diags_array(1 / a.diagonal()), rtol=1e-12)[0] @ LOAD

    for run in (lambda f: f, lambda f: fad.jit(f, backend="numpy")):
        with pytest.warns(SpecialPointWarning, match="up to a constant"):
            run(lambda x: fad.jvp(f, (x,), (DIRECTION,)))(X)
    with pytest.raises(ConvergenceError, match="singular"):
        fad.grad(f)(X)
    assert_allclose(fad.jvp(lambda x: f(x, 1), (X,), (DIRECTION,))[1], fad.grad(f)(X, 1) @ DIRECTION)


def test_a_callback_under_jit():
    def f(x, history=None):
        history = [] if history is None else history
        return sla.cg(stiffness(x), LOAD, callback=history.append)[0] * len(history)

    assert_allclose(fad.vjp(f, X)[0], f(X))
    with pytest.warns(FadWarning, match="callback"):
        fad.jit(f)(X)
    with pytest.raises(UnsupportedError, match="callback"):
        fad.jit(lambda x: sla.cg(stiffness(x), LOAD, callback=lambda y: x @ y))(X)


def test_a_long_stencil_and_its_transpose():
    def total(rate, solve):
        a = sla.LinearOperator((60_000, 60_000), lambda v: 4 * v + rate * (np.roll(v, 1) + np.roll(v, -1)), dtype=float)
        return solve(a, np.cos(np.arange(60_000.0)) + 1, rtol=1e-10)[0].sum()

    for solve in (sla.cg, sla.bicgstab):
        assert_allclose(fad.grad(total)(0.5, solve), -2 / 5 * total(0.5, solve), rtol=1e-8)


def test_an_operator_that_cannot_be_traced():
    def f(x, transposes=True, changes=False):
        a = convection(X).toarray()
        rmatvec = (lambda v: opaque(v) @ a) if transposes else None
        y = sla.gmres(sla.LinearOperator((N, N), lambda v: a @ opaque(v), rmatvec), x, rtol=1e-12)[0]
        a *= 1 + changes
        return y.sum()

    assert_allclose(fad.grad(f)(X), np.linalg.inv(convection(X).toarray()).sum(0))
    with pytest.raises(UnsupportedError, match="rmatvec"):
        fad.grad(f)(X, transposes=False)
    with pytest.raises(MutationError, match="changed"):
        fad.grad(f)(X, changes=True)


@pytest.mark.parametrize("mode", [fad.jacfwd, fad.jacrev])
def test_repeated_eigenvalues(mode):
    def pairs(t, k=3):
        line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(5, 5))
        return sla.eigsh(sparse.kronsum(line, line) + t * sparse.diags_array(np.cos(np.arange(25.0))), k, sigma=0)

    for f in (lambda t: pairs(t)[0].sum(), lambda t: pairs(t)[1][0, 0] ** 2):
        assert_allclose(mode(f)(0.0), (f(1e-6) - f(-1e-6)) / 2e-6, rtol=1e-5)
    assert np.isnan(mode(lambda t: pairs(t)[1][0, 1] ** 2)(0.0))
    assert np.isnan(mode(lambda t: pairs(t, 2)[1][0, 1] ** 2)(0.0))
