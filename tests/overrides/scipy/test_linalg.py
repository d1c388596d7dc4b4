"""`scipy.linalg`'s keywords and hard points."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import fad
from fad.scipy import linalg as la
from fad.testing import check_grads

A, B = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 4, 4)) + np.diag([2.0, 3, 4, 6])
STRUCTURES = ("diagonal", "tridiagonal", "upper triangular", "lower triangular", "banded", "sym", "pos")
recent = pytest.mark.skipif(np.lib.NumpyVersion(scipy.__version__) < "1.17.0", reason="SciPy lacks these forms")

CALLS = [
    *[pytest.param(lambda a, s=s: la.solve(a, B, lower=True, assume_a=s), marks=recent) for s in STRUCTURES],
    *[pytest.param(lambda a, s=s: la.solve(a, B, assume_a=s, transposed=True), marks=recent) for s in STRUCTURES],
    *[pytest.param(lambda a, s=s: la.inv(a, assume_a=s), marks=recent) for s in ("pos", "upper triangular")],
    pytest.param(lambda a: la.cho_solve(la.cho_factor(np.stack([a, 2 * a])), B), marks=recent),
    pytest.param(lambda a: la.lu_solve(la.lu_factor(np.stack([a, a[::-1]])), B[0]), marks=recent),
    pytest.param(lambda a: la.solve_banded((0, 1), np.stack([a[:2], a[2:]]) + 2, B), marks=recent),
    lambda a: la.solve(a[0, 0], a[1]),
    lambda a: la.solve_banded((2, 1), a[:, :1] + 1, B[0, :1]),
    lambda a: la.lu(a[[2, 0, 3, 1]], permute_l=True),
    lambda a: la.lu(a[[2, 0, 3, 1]], p_indices=True),
    *[lambda a, d=d: la.eigh(a, driver=d) for d in ("ev", "evd", "evx")],
    *[lambda a, k=k: la.eigh(a, B[::-1, ::-1], type=k, lower=False) for k in (1, 2, 3)],
    lambda a: la.eigh(a, B[::-1, ::-1], subset_by_index=(0, 1)),
    lambda a: la.eigh(a, subset_by_value=(2.5, 5)),
    lambda a: la.eigh(a, subset_by_value=(20, 50)),
    lambda a: la.logm(a),
    lambda a: la.sqrtm(a - 3.5 * np.eye(4)),
    lambda a: la.expm(10 * (a - a.T)),
    *[lambda a, m=m: la.solve_discrete_lyapunov(a * (0.1 + 0.05j), B, m) for m in ("direct", "bilinear")],
]


@pytest.mark.parametrize("f", CALLS)
def test_values_are_scipys_and_derivatives_follow(f):
    for got, want in zip(fad.tree.leaves(fad.vjp(f, A)[0]), fad.tree.leaves(f(A)), strict=True):
        assert_allclose(got, want, atol=1e-12, strict=True)
    check_grads(f, (A,), 1)


@pytest.mark.parametrize("f", [la.expm, la.sqrtm, la.logm])
@pytest.mark.parametrize("a", [np.eye(2), np.array([[2.0, 1], [0, 2]])], ids=["repeated", "defective"])
def test_matrix_functions_need_no_eigenvectors(f, a):
    check_grads(f, (a,))


def test_expm_at_zero_and_along_tiny_and_huge_directions():
    check_grads(la.expm, (np.zeros((2, 2)),), 3)
    for size in (1e-200, 1e200):
        assert_allclose(fad.jvp(la.expm, (A,), (size * A,))[1] / size, A @ la.expm(A))


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
def test_the_root_of_a_singular_matrix_has_no_derivative():
    assert np.isnan(fad.grad(lambda a: np.sum(la.sqrtm(a)))(np.diag([1.0, 0]))).all()


def test_a_complex_root_is_refused_where_its_dtype_cannot_be_known():
    with pytest.raises(ValueError, match="astype"):
        fad.vmap(la.sqrtm)(np.stack([A, -A]))


def test_a_write_that_depends_on_scipys_memory_order_is_refused():
    def f(a):
        factor = la.cholesky(a)
        factor.ravel()[0] = 0
        return factor

    with pytest.raises(fad.errors.MutationError):
        fad.vjp(f, A)


def test_check_finite():
    a = np.array([[4, np.nan], [2, 5]])
    for run in (lambda f: fad.vjp(f, a), lambda f: fad.jit(f)(a)):
        with pytest.raises(ValueError, match="infs or NaNs"):
            run(lambda a: la.cholesky(a, lower=True))
    gradient = fad.grad(lambda a: la.cho_solve(la.cho_factor(a, True, check_finite=False), [1, 0], False, False)[1])(a)
    assert_allclose(gradient, np.array([[10, 0], [-24, 8]]) / 256)
