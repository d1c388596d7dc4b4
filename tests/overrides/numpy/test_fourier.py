"""Fourier transforms and convolution, beyond their rows in the table."""

import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.signal

import fad
from fad.primitives.convolution import convolve


@pytest.mark.parametrize("f", [np.convolve, np.correlate])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_every_pair_of_lengths(f, mode):
    rng = np.random.default_rng(0)
    for m, n in itertools.product(range(1, 7), repeat=2):
        a, v = rng.normal(size=m), rng.normal(size=n)
        value, pull = fad.vjp(lambda a, v: f(a, v, mode), a, v)
        g = rng.normal(size=value.shape)
        np.testing.assert_allclose(value, f(a, v, mode))
        np.testing.assert_allclose(pull(g)[0], [g @ f(e, v, mode) for e in np.eye(m)])
        np.testing.assert_allclose(pull(g)[1], [g @ f(a, e, mode) for e in np.eye(n)])


def test_any_window_of_any_batch():
    rng = np.random.default_rng(0)
    for _ in range(300):
        ndim, batch = rng.integers(1, 3), rng.choice([1, 7])
        a, b = (rng.normal(size=(size, *rng.integers(1, 6, ndim))) for size in (batch, 1))
        window = tuple(range(start, start + rng.integers(7)) for start in rng.integers(-7, 12, ndim))
        full = np.pad(scipy.signal.convolve(a, b, method="direct"), [(0, 0)] + [(0, 30)] * ndim)
        want = full[:, *np.ix_(*map(list, window))]
        np.testing.assert_allclose(convolve(a, b, window=window), want, atol=1e-13)


@pytest.mark.parametrize("mode", ["full", "same"])
def test_an_infinite_tap_meets_no_padding(mode):
    a, v = np.arange(1.0, 6), np.array([1, 2, np.inf])
    np.testing.assert_array_equal(fad.vjp(lambda a: np.convolve(a, v, mode), a)[0], np.convolve(a, v, mode))


def test_a_long_signal_takes_linear_memory():
    signal, taps = np.ones(100_000), np.ones(200)
    tracemalloc.start()
    by_signal, by_taps = fad.grad(lambda a, v: np.sum(np.convolve(a, v)), (0, 1))(signal, taps)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (by_signal == taps.size).all() and (by_taps == signal.size).all()
    assert peak < 12 * signal.nbytes


@pytest.mark.parametrize("n", [1, 2, 5, 6])
def test_a_round_trip_is_the_identity(n):
    for jacobian in (fad.jacfwd, fad.jacrev):
        got = jacobian(lambda x: np.fft.irfft(np.fft.rfft(x), n))(np.ones(n))
        np.testing.assert_allclose(got, np.eye(n), atol=1e-15)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: np.fft.fft(x, 0), ValueError),
        (lambda x: np.fft.fft(x, norm="unit"), ValueError),
        (lambda x: np.fft.fft(x, axis=1), IndexError),
        (lambda x: np.fft.rfft(1j * x), TypeError),
        (lambda x: np.fft.fftn(x, (2, 2), (0,)), ValueError),
        (lambda x: np.convolve(x, x[:0]), ValueError),
        (lambda x: np.convolve(x[None], x), ValueError),
        (lambda x: np.correlate(x, x, "middle"), ValueError),
    ],
)
def test_bad_input(f, error):
    with pytest.raises(error):
        fad.make_program(f)(np.ones(4))
