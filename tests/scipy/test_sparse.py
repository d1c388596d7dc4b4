"""Constant sparse matrices against traced arrays."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import spsolve

import fad

DENSE = np.array([[2, 0, 1], [0, 3, 0]])
FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")


@pytest.mark.parametrize("kind", [f"{name}_{flavour}" for name in FORMATS for flavour in ("array", "matrix")])
def test_every_format_on_either_side(kind):
    a = getattr(scipy.sparse, kind)(DENSE)

    def f(x):
        products = [a @ x, a.dot(x), x @ a.T, (a @ x[:, None])[:, 0], (x[None] @ a.T)[0]]
        return [*products, a * x, x * a.T] if kind.endswith("matrix") else products

    for mode in (fad.jacfwd, fad.jacrev):
        for jacobian in mode(f)(np.ones(3)):
            assert_array_equal(jacobian, DENSE)


def test_a_huge_matrix_is_never_made_dense():
    a, x = scipy.sparse.eye(300_000, format="csr") * 2, np.ones(300_000)
    assert_array_equal(fad.hvp(lambda x: x @ (a @ x), (x,), (x,)), 4 * x)


def test_later_changes_to_the_matrix_do_not_reach_the_derivative():
    def f(x):
        a = scipy.sparse.csr_array(DENSE[:, :2].astype(float))
        total = np.sum(a @ x) + np.sum(spsolve(a, x))
        a.data *= 10
        return total + np.sum(x @ a)

    for gradient in (fad.grad(f), fad.jit(fad.grad(f))):
        assert_allclose(gradient(np.ones(2)), [22 + 1 / 2, 33 + 1 / 3])


def test_jit_sees_a_matrix_that_changes_between_calls():
    a = scipy.sparse.csr_array(DENSE.astype(float))
    f = fad.jit(lambda x: a @ x)
    assert_array_equal(f(np.ones(3)), [3, 3])
    a.data *= 2
    assert_array_equal(f(np.ones(3)), [6, 6])


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.dia_matrix])
def test_a_traced_number_times_a_sparse_matrix(kind):
    a, fixed = kind(DENSE), np.arange(3.0)

    def f(x):
        return x[0] * a @ x, -(a * x[1]) / 2 @ fixed, fixed @ (2 * (a / x[2])).T, x @ (x[0] * a).T, (x[0] * a).toarray()

    x = np.array([1.0, 2, 3])
    for got, want in zip(fad.jit(f)(x), f(x), strict=True):
        assert_allclose(got, want)
    fad.testing.check_grads(f, (x,))


def test_what_would_be_a_traced_sparse_matrix_is_refused():
    array, matrix = scipy.sparse.csr_array(DENSE), scipy.sparse.csr_matrix(DENSE)
    for f in (lambda x: array * x, lambda x: x * array, lambda x: matrix - x[0] * matrix, lambda x: matrix.multiply(x)):
        with pytest.raises(fad.errors.UnsupportedError, match="sparse"):
            fad.vjp(f, np.ones(3))
    with pytest.raises(ValueError, match="dimension mismatch"):
        fad.vjp(lambda x: x @ array, np.ones(3))
