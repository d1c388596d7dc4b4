"""A NaN or an infinity that only unused results depend on does not spoil the derivative of a product."""

import numpy as np
import pytest
import scipy.signal
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import fad
from fad.primitives.products import matmul
from tests.helpers.modes import modes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

PRODUCTS = {
    "matrix times vector": lambda X, w: X @ w,
    "vector times matrix": lambda X, w: w @ X.T,
    "dot": lambda X, w: np.dot(X, w[:, None] * [1.0, 2.0]),
    "einsum": lambda X, w: np.einsum("ij,j,k->ik", X, w, w),
    "stack": lambda X, w: X.reshape(2, -1, 4) @ (w[:, None] * np.ones((2, 1, 3))),
    "vmap": lambda X, w: fad.vmap(lambda x: x @ w)(X),
    "two layers": lambda X, w: np.tanh(X @ np.outer(w, w)) @ w,
    "scan": lambda X, w: fad.scan(lambda c, rows: (c, rows @ w), 0.0, X.reshape(2, -1, 4))[1],
    "complex": lambda X, w: ((X * (1 + 2j)) @ w).real,
    "convolve": lambda X, w: np.convolve(X.ravel(), w, "valid")[::4],
    "correlate2d": lambda X, w: scipy.signal.correlate2d(X, w[None], "valid"),
    "sparse": lambda X, w: scipy.sparse.csr_array(X) @ w,
}


def problem(name, rows):
    """A loss that skips the results of a row with a NaN, and the same loss from finite data and weights of 0."""
    clean = np.random.default_rng(0).normal(size=(rows, 4))
    dirty = clean.copy()
    dirty[1, 2] = np.nan
    used = ~np.isnan(PRODUCTS[name](dirty, W))
    return (
        lambda w: np.nansum((PRODUCTS[name](dirty, w) - 1) ** 2),
        lambda w: np.sum(used * (PRODUCTS[name](clean, w) - 1) ** 2),
    )


W = np.array([0.3, -0.4, 0.2, 0.1])


@modes()
@pytest.mark.parametrize("name", PRODUCTS)
def test_unused_row(name, derivative):
    dirty, clean = problem(name, 40)
    assert_allclose(derivative(dirty)(W), fad.grad(clean)(W))


@pytest.mark.parametrize("name", ["matrix times vector", "two layers", "convolve", "sparse"])
def test_second_derivatives(name):
    dirty, clean = problem(name, 6)
    for second in fad.hessian(dirty), fad.jacrev(fad.grad(dirty)), fad.jit(fad.hessian(dirty)):
        assert_allclose(second(W), fad.hessian(clean)(W))


@modes("reverse")
def test_product_left_to_blas(derivative):
    X, w = np.random.default_rng(0).normal(size=(2, 160, 160))
    want = 2 * X[1:].T @ (X[1:] @ w)
    X[0, 5] = np.inf
    assert_allclose(derivative(lambda w: np.sum((X @ w)[1:] ** 2))(w), want)


@modes()
def test_a_row_that_is_used_still_gives_nan(derivative):
    X = np.array([[1.0, 2.0, -np.inf], [np.nan, 1.0, 3.0]])
    assert_array_equal(derivative(lambda w: np.sum(X @ w))(np.ones(3)), [np.nan, 3, -np.inf])


@modes()
def test_row_of_zeros_with_an_infinite_slope(derivative):
    X = np.array([[1.0, 3.0], [0.0, 0.0]])
    assert_allclose(derivative(lambda w: np.sum(np.sqrt(X @ w)))(np.ones(2)), [0.25, 0.75])


@pytest.mark.parametrize("absorbing", [(True, False), (False, True), (True, True)])
def test_against_the_terms(absorbing):
    a, b = np.random.default_rng(1).choice([0, 0, 0, 1, -2, 3, np.inf, -np.inf, np.nan], (2, 60, 2))
    x, y = a[:, None], b[None]
    absorbed = ((x == 0) & (absorbing[0] | np.isinf(y))) | ((y == 0) & (absorbing[1] | np.isinf(x)))
    product = lambda a, b: matmul(a, b.T, absorbing=absorbing)
    for f in product, fad.jit(product, backend="numpy"), fad.jit(product, backend="llvm"):
        assert_array_equal(f(a, b), np.where(absorbed, 0, x * y).sum(-1))
