"""scipy.fft, signal, integrate and spatial: values against SciPy's for every option, and the hard points."""

import itertools

import numpy as np
import pytest

import fad
from fad.scipy import fft, integrate, signal
from fad.scipy.spatial import distance
from tests.table.fourier import MODES
from tests.table.sampled import WEIGHTED


def assert_scipys(f, *shapes):
    rng = np.random.default_rng(0)
    args = [rng.uniform(0.5, 2, shape) for shape in shapes]
    for got, want in zip(*map(fad.tree.leaves, (fad.vjp(f, *args)[0], f(*args))), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-10, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst", "dctn", "idstn"])
def test_trigonometric_transforms(name):
    cases = list(itertools.product(range(1, 5), (None, "ortho", "forward"), (None, False, True)))
    assert_scipys(lambda x: [getattr(fft, name)(x, t, norm=n, orthogonalize=o) for t, n, o in cases], (2, 5))


@pytest.mark.parametrize("name", ["convolve", "correlate", "fftconvolve", "convolve2d", "correlate2d"])
def test_even_odd_and_swapped_shapes(name):
    f = getattr(signal, name)
    extras = {"convolve": ["direct", "fft"], "correlate": ["direct", "fft"], "fftconvolve": [None]}
    cases = list(itertools.product(MODES, extras.get(name, ["fill", "wrap", "symm"])))
    for shapes in itertools.permutations([(1, 2), (2, 3), (3, 4), (4, 4), (5, 9)], 2):
        assert_scipys(lambda a, b: [f(a, b, *case) for case in cases], *shapes)


def test_fftconvolve_broadcasts_the_other_axes():
    for shapes in [((3, 5), (1, 2)), ((1, 5), (4, 2)), ((3, 1), (3, 4)), ((1, 1), (1, 1))]:
        assert_scipys(lambda a, b: [signal.fftconvolve(a, b, mode, axes=1) for mode in MODES], *shapes)


def test_filter_state_of_any_order():
    for nb, na, n in itertools.product((1, 2, 4), (1, 3), (1, 5)):
        assert_scipys(lambda b, a, x, zi: signal.lfilter(b, a, x, 0, zi), nb, na, (n, 2), (max(na, nb) - 1, 1))


@pytest.mark.parametrize("n", range(1, 7))
def test_integrals_of_few_samples(n):
    assert_scipys(lambda y, x: [integrate.simpson(y, x=x), integrate.simpson(y, dx=0.3)], (2, n), n)
    assert_scipys(lambda y, x: integrate.cumulative_trapezoid(y, x, axis=0, initial=0), (n, 2), (n, 2))


@pytest.mark.parametrize("metric", WEIGHTED)
def test_weighted_metrics(metric):
    f, weights = getattr(distance, metric), np.array([1, 0, 2.0])
    assert_scipys(lambda a, b: (distance.cdist(a, b, metric, w=weights), f(a[0], b[0], w=weights)), (2, 3), (4, 3))


@pytest.mark.parametrize("options", [{}, {"metric": "minkowski", "p": 3}, {"metric": "cosine"}])
def test_a_points_distance_from_itself_adds_nothing(options):
    points = np.random.default_rng(0).normal(size=(3, 2))
    for derivative in (fad.grad, fad.jacfwd, fad.hessian, lambda f: fad.jacrev(fad.grad(f))):
        got = derivative(lambda x: np.sum(distance.cdist(x, x, **options)))(points)
        np.testing.assert_allclose(got, derivative(lambda x: 2 * np.sum(distance.pdist(x, **options)))(points))


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: fft.dct(x, 5), ValueError),
        (lambda x: fft.fft(x, plan=1), fad.errors.UnsupportedError),
        (lambda x: signal.convolve(x, x[0]), ValueError),
        (lambda x: signal.convolve(x, x.T, "valid"), ValueError),
        (lambda x: signal.convolve2d(x, x, boundary="mirror"), ValueError),
        (lambda x: signal.lfilter([1], [0, 1], x), ValueError),
        (lambda x: integrate.simpson(x, x=[1, 2]), ValueError),
        (lambda x: distance.cdist(x, x.T), ValueError),
        (lambda x: distance.pdist(x, "jaccard"), fad.errors.UnsupportedError),
        (lambda x: distance.pdist(x, p=3), TypeError),
        (lambda x: distance.squareform(x[:, :2]), ValueError),
    ],
)
def test_bad_input(f, error):
    with pytest.raises(error):
        fad.vjp(f, np.ones((2, 3)))
