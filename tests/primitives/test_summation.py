"""Long sums of tangents and cotangents keep their digits in float32 and float16."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import fad
from fad.primitives.rows import summed
from tests.helpers.modes import modes

# Each adds up `n` copies of `c` times each element of `w`. The array `c` has the shape `(n, len(w))`.
SUMS = {
    "bias": lambda w, c: ((c + w) * c).astype(float),
    "gain": lambda w, c: (c * w).astype(float),
    "transposed": lambda w, c: (c.T * w[:, None]).astype(float),
    "several axes": lambda w, c: (c.reshape(50, 20, -1, len(w)) * w).astype(float),
    "sum of rows": lambda w, c: (c * w).sum(0).astype(float),
    "tile": lambda w, c: (np.tile(w, len(c)) * c.ravel()).astype(float),
    "lookup": lambda w, c: (w[np.indices(c.shape)[1]] * c).astype(float),
    "lookup of rows": lambda w, c: (w[None][np.zeros(len(c), int)] * c).astype(float),
    "matrix times vector": lambda w, c: (c @ w).astype(float),
    "matrix times matrix": lambda w, c: (c @ np.diag(w)).astype(float),
    "cumsum": lambda w, c: (np.cumsum(np.pad(w[None], ((0, len(c) - 1), (0, 0))), 0) * c).astype(float),
    "convolution": lambda w, c: np.convolve(np.pad(c[:, 0], (0, len(w) - 1), "edge"), w, "valid").astype(float),
}


@modes("reverse")
@pytest.mark.parametrize(("dtype", "n", "rtol"), [("f4", 300_000, 5e-5), ("f2", 5000, 2e-3)])
@pytest.mark.parametrize("name", SUMS)
def test_many_rows(name, dtype, n, rtol, derivative):
    c = np.full((n, 3), 0.3, dtype)
    got = derivative(lambda w, c: SUMS[name](w, c).sum())(np.ones(3, dtype), c)
    assert got.dtype == dtype
    assert_allclose(got, n * float(c[0, 0]), rtol=rtol)


@modes("forward")
def test_tangent_of_a_sum_of_rows(derivative):
    c = np.full((300_000, 3), 0.3, "f4")
    assert_allclose(derivative(lambda w, c: (c * w).sum(0))(np.float32(1), c), 90_000, rtol=2e-5)


@modes("reverse")
def test_sparse_product(derivative):
    matrix = scipy.sparse.csr_array(np.full((300_000, 2), 0.3, "f4"))
    assert_allclose(derivative(lambda w: (matrix @ w).sum())(np.ones(2, "f4")), 90_000, rtol=2e-5)


def test_lookup_in_a_large_table():
    got = fad.grad(lambda w: w[np.full(3000, -7)].astype(float).sum())(np.ones(50_000, "f2"))
    assert got[-7] == got.sum() == 3000


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1), (1, 2), (0, 2), (0, 1, 2)])
def test_sums_in_stages(axes):
    x = np.random.default_rng(0).random((3, 2 * 1031, 6), "f4")
    for y in x, x[:, ::2, ::-2], x.transpose(1, 0, 2), x.T, np.broadcast_to(x[:1, :, :1], x.shape):
        assert_allclose(summed(y, axes=axes), y.sum(axes, float).astype("f4"), rtol=1e-5, strict=True)


LOOPS = {
    "scan": lambda step, n: fad.scan(lambda total, _: (step(total), None), np.float64(0), length=n)[0],
    "while": lambda step, n: fad.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, step(s[1])), (0, np.float64(0)))[
        1
    ],
}


@modes("reverse")
@pytest.mark.parametrize(("dtype", "n", "rtol"), [("f4", 10_000, 1e-6), ("f2", 3000, 2e-3)])
@pytest.mark.parametrize("name", LOOPS)
def test_loop(name, dtype, n, rtol, derivative):
    c = np.full(2, 0.3, dtype)
    f = lambda w: LOOPS[name](lambda total: total + (c * w).astype(float).sum(), n)
    assert_allclose(derivative(f)(np.ones(2, dtype)), n * float(c[0]), rtol=rtol)


@modes("reverse")
def test_parameter_passed_on_in_the_carry(derivative):
    rows = np.full((10_000, 2), 0.3, "f4")
    f = lambda w: fad.scan(lambda w, row: (w, row @ w), w, rows)[1].sum()
    assert_allclose(derivative(f)(np.ones(2, "f4")), 3000, rtol=1e-6)


def test_loop_with_an_infinite_cotangent():
    f = lambda w: fad.scan(lambda total, _: (total + np.sqrt(w), None), np.float16(0), length=9)[0]
    assert fad.grad(f)(np.float16(0)) == np.inf


@pytest.mark.parametrize("read", [lambda w: w.sum(), lambda w: w[0] + w[1]])
@pytest.mark.parametrize(("dtype", "n", "rtol"), [("f4", 10_000, 2e-5), ("f2", 2500, 1e-3)])
def test_python_loop(read, dtype, n, rtol):
    def f(w):
        w = w * 1
        return sum(0.3 * read(w).astype(float) for _ in range(n))

    assert_allclose(fad.grad(f)(np.ones(2, dtype)), 0.3 * n, rtol=rtol)
