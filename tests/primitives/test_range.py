"""A partial derivative that is out of range does not spoil a derivative that is in range."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fad
from tests.helpers.modes import modes

# Each is the negative logarithm of something close to exp(-z), so its slope is 1.
CASES = {
    "quotient": lambda z: -np.log(3 / np.exp(z)),
    "broadcast quotient": lambda z: -np.log(np.ones((3, 1), z.dtype) / np.exp(z)).mean(0),
    "reciprocal": lambda z: -np.log(np.reciprocal(np.exp(z))),
    "power": lambda z: -np.log(np.exp(z) ** -1),
    "inverse square": lambda z: -np.log(np.exp(z / 2) ** -2),
    "inverse root": lambda z: -2 * np.log(np.exp(z) ** -0.5),
    "array of exponents": lambda z: -np.log(np.exp(z) ** np.full(z.shape, -1, z.dtype)),
    "traced exponent": lambda z: -np.log(np.exp(z) ** (0 * z - 1)),
    "angle": lambda z: -np.log(np.arctan2(np.exp(-np.abs(z) / 9), np.exp(np.abs(z) * 8 / 9))) * np.sign(z),
    "hypot": lambda z: np.log(np.hypot(np.exp(z), np.exp(z))),
    "norm": lambda z: np.log(fad.numpy.linalg.norm(np.exp(z)[:, None] * np.ones(2, z.dtype), axis=1)),
}


@modes()
@pytest.mark.parametrize("name", CASES)
def test_slope_of_a_logarithm(name, derivative):
    z = np.array([70, -70], np.float32)
    assert_allclose(derivative(lambda z: CASES[name](z).sum())(z), 1, rtol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_large_arrays(name):
    z = np.repeat([600.0, -600.0], 3000)
    assert_allclose(fad.grad(lambda z: CASES[name](z).sum())(z), 1)
    assert_allclose(fad.jvp(CASES[name], (z,), (np.ones_like(z),))[1], 1)


def softmax_loss(z):
    return -np.log(np.exp(z[0]) / np.exp(z).sum())


@modes()
@pytest.mark.parametrize("z", [np.float16([0, 9]), np.float32([1, 60]), np.float32([-75, -60]), np.float64([1, 600])])
def test_softmax_loss(z, derivative):
    assert_allclose(derivative(softmax_loss)(z), [-1, 1], rtol=2e-3)


def test_curvature_of_softmax_loss():
    assert_allclose(fad.hessian(softmax_loss)(np.float32([1, 60])), 0, atol=1e-6)


@modes()
def test_tail_of_arctan(derivative):
    assert_allclose(derivative(lambda x: 1e30 * np.arctan(1e20 * x))(np.float32(1e3)), 1e4, rtol=1e-5)
