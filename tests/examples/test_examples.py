"""The examples, at a small size, against answers found without fad."""

import numpy as np
import pytest
import scipy.optimize
from PIL import Image
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from examples import bigram, convnet, curve_fit, gaussian_process, inverse_heat, spirals, topology


@pytest.fixture
def picture(tmp_path):
    path = tmp_path / "picture.png"
    yield path
    with Image.open(path) as image:
        assert np.ptp(image) > 0


def test_curve_fit_matches_scipy(picture):
    params, covariance = curve_fit.main(picture)
    t, y = curve_fit.readings(40)
    expected, expected_covariance = scipy.optimize.curve_fit(
        lambda t, *p: curve_fit.model(p, t), t, y, curve_fit.TRUTH, np.full(40, curve_fit.NOISE), absolute_sigma=True
    )
    np.testing.assert_allclose(params, expected, rtol=1e-4)
    np.testing.assert_allclose(covariance, expected_covariance, rtol=1e-3, atol=1e-6)


def test_gaussian_process_matches_scikit_learn(picture):
    logs = gaussian_process.main(picture, n=30)
    reference = GaussianProcessRegressor(ConstantKernel() * RBF() + WhiteKernel(0.1)).fit(
        *gaussian_process.readings(30)
    )
    found = [2 * logs["scale"], logs["length"], 2 * logs["noise"]]
    np.testing.assert_allclose(found, reference.kernel_.theta, atol=1e-3)


def test_spirals_are_separated(picture):
    assert spirals.main(picture, steps=300) > 0.95


def test_convnet_reads_held_out_digits(picture):
    assert convnet.main(picture, epochs=4) > 0.9


def test_bigram_reaches_the_loss_of_counting(picture):
    reached, least = bigram.main(picture, length=3000)
    assert least <= reached < least + 0.01


def test_inverse_heat_recovers_the_conductivity(picture):
    found, truth = inverse_heat.main(picture, cells=18, steps=200)
    np.testing.assert_allclose(found, truth, rtol=0.1)


def test_topology_stiffens_a_cantilever(picture):
    bending, shear = 4 * (40 / 8) ** 3, 1.2 * 2.6 * 40 / 8  # Timoshenko's formula for a solid beam
    np.testing.assert_allclose(topology.compliance(np.ones((40, 8))), bending + shear, rtol=0.02)
    design, history = topology.main(picture, (30, 16), steps=25)
    np.testing.assert_allclose(topology.density(design).mean(), topology.FRACTION, rtol=1e-3)
    assert history[-1] < history[0] / 3
