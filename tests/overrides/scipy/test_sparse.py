"""Sparse matrices whose entries or whose operands are traced."""

import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import factorized, splu, spsolve

import fad

DENSE = np.array([[2, 0, 1], [0, 3, 0]])
FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")


@pytest.mark.parametrize("kind", [f"{name}_{flavour}" for name in FORMATS for flavour in ("array", "matrix")])
def test_every_format_on_either_side(kind):
    a = getattr(sparse, kind)(DENSE)

    def f(x):
        products = [a @ x, a.dot(x), x @ a.T, (a @ x[:, None])[:, 0], (x[None] @ a.T)[0]]
        return [*products, a * x, x * a.T] if kind.endswith("matrix") else products

    for mode in (fad.jacfwd, fad.jacrev):
        for jacobian in mode(f)(np.ones(3)):
            assert_array_equal(jacobian, DENSE)


def test_a_huge_matrix_is_never_made_dense():
    a, x = sparse.eye(300_000, format="csr") * 2, np.ones(300_000)
    assert_array_equal(fad.hvp(lambda x: x @ (a @ x), (x,), (x,)), 4 * x)


def test_later_changes_to_the_matrix_do_not_reach_the_derivative():
    def f(x):
        a = sparse.csr_array(DENSE[:, :2].astype(float))
        total = np.sum(a @ x) + np.sum(spsolve(a, x))
        a.data *= 10
        return total + np.sum(x @ a)

    for gradient in (fad.grad(f), fad.jit(fad.grad(f))):
        assert_allclose(gradient(np.ones(2)), [22 + 1 / 2, 33 + 1 / 3])


def test_jit_sees_a_matrix_that_changes_between_calls():
    a = sparse.csr_array(DENSE.astype(float))
    f = fad.jit(lambda x: a @ x)
    assert_array_equal(f(np.ones(3)), [3, 3])
    a.data *= 2
    assert_array_equal(f(np.ones(3)), [6, 6])


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.dia_matrix])
def test_a_traced_number_times_a_sparse_matrix(kind):
    a, fixed = kind(DENSE), np.arange(3.0)

    def f(x):
        return x[0] * a @ x, -(a * x[1]) / 2 @ fixed, fixed @ (2 * (a / x[2])).T, x @ (x[0] * a).T, (x[0] * a).toarray()

    x = np.array([1.0, 2, 3])
    for got, want in zip(fad.jit(f)(x), f(x), strict=True):
        assert_allclose(got, want)
    fad.testing.check_grads(f, (x,))


SECOND_DIFFERENCE = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (4, 4))
GRADIENT = sparse.diags_array([-1.0, 1.0], offsets=[-1, 0], shape=(4, 3))
ROWS, COLUMNS, LOAD = np.array([0, 1, 2, 2]), [1, 0, 2, 2], np.array([1.0, -2, 3, 0.5])
FACTORS = splu(sparse.csc_array(np.eye(4)[[2, 0, 3, 1]] * 3 + SECOND_DIFFERENCE.toarray()))


def assembled(x):
    rows, columns, entries = [], [], []
    for i in range(3):
        rows, columns = [*rows, i, i, i + 1, i + 1], [*columns, i, i + 1, i, i + 1]
        entries += [x[i], -x[i], -x[i], x[i]]
    return sparse.coo_matrix((entries, (rows, columns))).tocsr()


def implicit_steps(x):
    step, u = splu((sparse.identity(4) + x[0] * SECOND_DIFFERENCE).tocsc()), LOAD
    for _ in range(2):
        u = step.solve(u)
    return u


MATRICES = {
    "diags": lambda x: sparse.diags([-x[1:], 2 * x, 1.0], [-1, 0, 2]),
    "one diagonal": lambda x: sparse.diags_array(x, offsets=1, format="csr") / 3,
    "numbers": lambda x: sparse.diags([x[0], 1.0], [0, -1], shape=(3, 4)).T,
    "spdiags": lambda x: sparse.spdiags(np.stack([x, x * x]), [0, 1], 4, 4),
    "dia": lambda x: sparse.dia_array((np.stack([x, x * x]), [0, 1]), shape=(4, 4)),
    "repeated places": lambda x: sparse.csr_array((x, (ROWS, COLUMNS)), shape=(3, 4)),
    "compressed": lambda x: sparse.csc_matrix((x, COLUMNS, [0, 2, 3, 4])),
    "dense": lambda x: sparse.csr_array(np.outer(x, x)),
    "sums": lambda x: SECOND_DIFFERENCE - sum([sparse.diags(x), x[0] * SECOND_DIFFERENCE]) + SECOND_DIFFERENCE,
    "products": lambda x: GRADIENT.T @ sparse.diags(x) @ GRADIENT,
    "the older *": lambda x: SECOND_DIFFERENCE * sparse.diags(x) * assembled(x),
    "the newer *": lambda x: (sparse.csr_array(assembled(x)) * x).multiply(x[:, None]),
    "slices": lambda x: assembled(x)[1:, ::-1][[0, 2]][:, LOAD > 0],
    "np.ix_": lambda x: assembled(x)[np.ix_([3, 1, 1], [0, 2])],
}
SOLUTIONS = {
    "spsolve": lambda x: spsolve(assembled(x)[1:, 1:], LOAD[1:]),
    "both sides": lambda x: spsolve(sparse.csc_matrix(SECOND_DIFFERENCE + sparse.diags(x[1:], 1)), np.outer(x, LOAD)),
    "splu": implicit_steps,
    "factorized": lambda x: factorized(sparse.diags([x, x[1:]], [0, 1], format="csc"))(x * x),
    "constant factors": lambda x: FACTORS.solve(x * FACTORS.solve(x, "T")),
}


def uses(name):
    def f(x):
        a = MATRICES[name](x)
        return a.toarray(), a @ np.arange(a.shape[1]), x[0] * np.ones((2, a.shape[0])) @ -a, a.diagonal()

    return SOLUTIONS.get(name, f)


@pytest.mark.parametrize("name", MATRICES | SOLUTIONS)
def test_traced_entries(name):
    f, xs = uses(name), np.array([[0.7, 1.3, 0.9, 1.6], [1.1, 0.4, 2.0, 0.5]])
    program = pickle.loads(pickle.dumps(fad.make_program(fad.vmap(f))(xs)))
    for got in (fad.vjp(f, xs[1])[0], fad.jit(f)(xs[1]), fad.tree.map(lambda y: y[1], program(xs))):
        fad.tree.map(functools.partial(assert_allclose, atol=1e-13, strict=True), got, f(xs[1]))
    fad.testing.check_grads(f, (xs[0],), order=2)


def test_a_matrix_that_is_summed_in_parts(run):
    def f(x, kind=sparse.csr_array):
        total, other = kind(np.eye(4)), kind(np.eye(4))
        total += sparse.diags_array(x)
        other -= sparse.diags_array(x**2)
        total -= other
        return total @ LOAD

    assert_allclose(run(fad.jacrev(f))(LOAD), np.diag((1 + 2 * LOAD) * LOAD))
    assert_allclose(fad.jacrev(f)(LOAD, sparse.lil_array), np.diag((1 + 2 * LOAD) * LOAD))


@pytest.mark.parametrize(
    "f", [lambda x: x @ GRADIENT.T, lambda x: GRADIENT @ sparse.diags(x), lambda x: FACTORS.solve(x[1:])]
)
def test_shapes_that_do_not_match(f):
    with pytest.raises(ValueError, match="shape"):
        fad.vjp(f, LOAD)


def test_a_singular_system_gives_scipys_warning_and_nan():
    with pytest.warns(sparse.linalg.MatrixRankWarning):
        assert np.isnan(fad.vjp(lambda x: spsolve(sparse.diags(x * [1, 1, 0, 1], format="csc"), x), LOAD)[0]).all()


def test_factors_inside_a_loop(run):
    def f(c):
        step = factorized((sparse.identity(4) + c * SECOND_DIFFERENCE).tocsc())
        return fad.fori_loop(0, 2, lambda _, u: step(u), LOAD)

    assert_allclose(run(fad.jacrev(f))(0.7), fad.jacfwd(implicit_steps)(np.array([0.7]))[:, 0])


@pytest.mark.parametrize("factors", [lambda x: FACTORS, lambda x: splu(sparse.diags(x, format="csc"))])
def test_a_solve_by_factors_keeps_the_mask_of_its_right_side(factors, run):
    f, x = lambda x: factors(x).solve(np.ma.array(x * x, mask=[0, 1, 0, 0])).sum(), np.arange(1.0, 5)
    value, gradient = run(fad.value_and_grad(f))(x)
    assert value == pytest.approx(f(x))
    assert gradient == pytest.approx([(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(4)], abs=1e-7)
