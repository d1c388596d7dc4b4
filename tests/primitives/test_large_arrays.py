"""The short cuts for large arrays give what NumPy's own operations do."""

import itertools

import numpy as np
import pytest

import fad
from fad.primitives.rows import difference, summed

SHAPES = [(700, 1), (700, 2), (40, 30, 3), (9, 40, 4), (30, 15, 10), (5, 20, 17), (9, 128), (9, 129), (3, 4, 20, 5)]


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("shape", SHAPES)
@np.errstate(invalid="ignore")
def test_sums_over_any_axes(shape, dtype):
    x = np.random.default_rng(0).integers(-9, 9, (2 * shape[0], *shape[1:])).astype(dtype)
    x.flat[[5, 600, 1200]] = np.inf, np.nan, -np.inf
    for n in range(1, x.ndim + 1):
        for axes in itertools.combinations(range(x.ndim), n):
            np.testing.assert_array_equal(summed(x, axes=axes), np.sum(x, axes), strict=True)


def test_a_sum_of_negative_zeros():
    x = np.full((600, 3), -0.0)
    assert np.array_equal(np.signbit(summed(x, axes=(1,))), np.signbit(np.einsum("ij->i", x)))


@pytest.mark.parametrize("left", [(50, 1, 3), (2, 50, 1, 3), (50, 1, 1), (50, 40, 3)])
@pytest.mark.parametrize("right", [(1, 40, 3), (40, 3), (3,), (40, 1), (50, 40, 3), (1, 1, 1, 1, 40, 3)])
def test_differences_of_all_pairs(left, right):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=left), rng.normal(size=right)
    a.setflags(write=False)
    np.testing.assert_array_equal(difference(a, b), a - b, strict=True)


@pytest.mark.parametrize("axis", [None, 0, 1, (0, 2)])
@pytest.mark.parametrize("flaw", ["none", "tie", "nan and tie"])
@pytest.mark.parametrize("extreme", [np.max, np.min])
def test_the_extremes_of_a_large_array(extreme, flaw, axis):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 10, 20)).transpose(2, 1, 0)
    if flaw != "none":
        x[:2, :2, 0] = 9 if extreme is np.max else -9
    if flaw == "nan and tie":
        x[7, 7, 7:9] = np.nan
    out = extreme(x, axis, keepdims=True)
    weights, winners = rng.normal(size=out.shape), x == out
    expected = 2 + weights * winners / np.maximum(winners.sum(axis, keepdims=True), 1)
    gradient = fad.grad(lambda x: np.sum(extreme(x, axis, keepdims=True) * weights) + 2 * np.sum(x))(x)
    known = np.broadcast_to(~np.isnan(out), x.shape)
    np.testing.assert_allclose(gradient[known], expected[known])


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("columns", [2, 5, 8, 12])
def test_the_gradient_of_repeated_rows(columns, dtype):
    rng = np.random.default_rng(0)
    rows, weights = rng.integers(-20, 20, 400), rng.integers(-9, 9, (400, columns)).astype(dtype)
    weights[3, 1] = np.inf
    expected = np.zeros((20, columns), dtype)
    np.add.at(expected, rows, weights)
    gradient = fad.grad(lambda table: np.sum(table[rows] * weights))(np.ones((20, columns), dtype))
    np.testing.assert_array_equal(gradient, expected, strict=True)


def test_a_float32_gradient_over_many_short_rows_keeps_its_digits():
    x, weights = np.random.default_rng(0).uniform(1, 2, (2, 4, 20_000, 16)).astype("f")
    gradient = fad.grad(lambda w: np.sum(weights * (x * w)))(np.ones((4, 1, 1), "f"))
    np.testing.assert_allclose(gradient, np.sum(x.astype("d") * weights, (1, 2), keepdims=True), rtol=3e-7)
