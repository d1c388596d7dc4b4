"""scipy.ndimage: values against SciPy's for every option. The rule table has the derivatives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import fad
from fad.errors import UnsupportedError
from tests.helpers.scipy_values import assert_scipys

RNG = np.random.default_rng(0)
IMAGE, KERNEL = RNG.normal(size=(4, 3, 5)), RNG.normal(size=(2, 3, 4))


@pytest.mark.parametrize("mode", ["reflect", "constant", "nearest", "mirror", "wrap", "grid-constant"])
def test_each_filter(mode):
    def f(x, w, cval):
        edges = {"mode": mode, "cval": cval}
        return [
            *[g(x, w, origin=(-1, 1, 0), **edges) for g in (ndimage.correlate, ndimage.convolve)],
            *[g(x, w[0, 0], 1, origin=-2, **edges) for g in (ndimage.correlate1d, ndimage.convolve1d)],
            ndimage.convolve(x, w[0], axes=(0, 2), origin=(1, -1), **edges),
            ndimage.uniform_filter(x, (4, 1, 7), origin=(1, 0, -2), **edges),
            ndimage.uniform_filter1d(x, 2, **edges),
            ndimage.gaussian_filter(x, (0.7, 0, 5), (1, 1, 3), **edges),
            ndimage.gaussian_filter(x, 1 + w[0, 0, :2] ** 2, axes=(2, 0), radius=(3, None), truncate=2, **edges),
            ndimage.gaussian_filter1d(x[:, :1], 2, 1, order=2, **edges),
            ndimage.gaussian_laplace(x, 0.8, truncate=3, axes=(0, 1), **edges),
            ndimage.laplace(x, mode=[mode, "wrap", mode], cval=cval),
            *[g(x, 1, **edges) for g in (ndimage.sobel, ndimage.prewitt)],
        ]

    assert_scipys(f, IMAGE, KERNEL, 0.7)


def test_dtypes_and_outputs():
    def f(x, w):
        out = np.zeros(x.shape)
        ndimage.laplace(x, out)
        ndimage.gaussian_filter(out, 1, output=out)
        single, imaginary = x.astype(np.float32), w + 1j * w**2
        return [
            out,
            ndimage.convolve(single, w),
            ndimage.convolve(np.arange(60).reshape(x.shape), w, np.dtype(float)),
            *[g(single, imaginary) for g in (ndimage.convolve, ndimage.correlate)],
            ndimage.correlate1d(x + 1j, imaginary[0, 0], mode="constant", cval=2j),
        ]

    assert_scipys(f, IMAGE, KERNEL)


def test_a_zero_weight_does_not_spread_nan():
    assert_scipys(lambda x: ndimage.convolve(x, [[0, 1, 0], [1, -4, 1], [0, 1, 0]]), np.diag([1, np.nan, 2, 3]))


def test_a_width_has_a_derivative(run):
    def blurred(sigma, **options):
        return ndimage.gaussian_filter(IMAGE, sigma, **options)[0, 0, 0]

    for sigma in (0.7, 1.2):
        assert_allclose(run(fad.grad(blurred))(sigma), (blurred(sigma + 1e-6) - blurred(sigma - 1e-6)) / 2e-6, 1e-6)
    sigmas = np.array([0.5, 1.0])
    assert_allclose(run(fad.vmap(lambda s: blurred(s, radius=2)))(sigmas), [blurred(s, radius=2) for s in sigmas])


def test_integers_are_filtered_by_scipy(run):
    counts = np.array([3, 1, 4, 1, 5])
    assert run(lambda n: ndimage.uniform_filter(n, 3))(counts).tolist() == ndimage.uniform_filter(counts, 3).tolist()


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x: ndimage.convolve(x, [1, 2]), RuntimeError, "weights"),
        (lambda x: ndimage.laplace(x, mode="edge"), RuntimeError, "mode"),
        (lambda x: ndimage.gaussian_filter(x, (1, 2)), RuntimeError, "length"),
        (lambda x: ndimage.uniform_filter(x, 3, origin=2), ValueError, "origin"),
        (lambda x: ndimage.convolve(np.ones(x.shape, int), x), UnsupportedError, "integer.*floats"),
        (lambda x: ndimage.median_filter(x, 3), UnsupportedError, "median_filter.*sliding_window_view"),
        (lambda x: ndimage.zoom(x, 2), UnsupportedError, "zoom.*RegularGridInterpolator"),
    ],
)
def test_bad_input_and_refusals(f, error, message):
    with pytest.raises(error, match=message):
        fad.vjp(f, IMAGE)
