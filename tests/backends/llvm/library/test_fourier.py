"""The Fourier routine, and the decompositions that lead to it, against NumPy in higher precision."""

import numpy as np
import pytest

import fad
from fad.backends import compile_program
from tests.helpers.native import host_calls


def signal(shape, dtype):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def assert_accurate(f, x):
    """The root mean square error of a transform grows very slowly with its length."""
    program = fad.make_program(f)(x)
    assert not host_calls(program)
    wide = x.astype(np.promote_types(x.dtype, np.longdouble))
    results = compile_program(program, "llvm", [x])(x)
    for got, plain, want in zip(results, *map(fad.tree.leaves, (f(x), f(wide))), strict=True):
        assert (got.shape, got.dtype) == (plain.shape, plain.dtype)
        assert np.linalg.norm(got - want) <= 3 * np.finfo(got.dtype).eps * np.linalg.norm(want)
    return results


@pytest.mark.parametrize("dtype", ["c16", "c8"])
def test_every_radix_in_every_place(dtype):
    lengths = 1, 2, 3, 4, 5, 7, 8, 11, 13, 16, 18, 30, 49, 64, 100, 143, 360
    assert_accurate(lambda x: [np.fft.fft(x[:, :n]) for n in lengths], signal((11, 360), dtype))


@pytest.mark.parametrize("shape", [(512,), (2, 1000), (6000, 3), (3, 1 << 17)])
def test_long_and_lone_lines_are_split(shape):
    axis = int(np.argmax(shape))
    assert_accurate(lambda x: [np.fft.fft(x, axis=axis), np.fft.ifft(x, axis=axis, norm="ortho")], signal(shape, "c16"))


def test_any_axis_of_any_view_with_each_norm():
    def f(x):
        views = x, x[::-1, ::2, ::-1], x.transpose(2, 0, 1), np.broadcast_to(x[:, :1], x.shape)
        norms = "backward", "ortho", "forward"
        return [g(v, axis=k, norm=norms[k]) for v in views for k in range(3) for g in (np.fft.fft, np.fft.ifft)]

    assert_accurate(f, np.asfortranarray(signal((6, 20, 9), "c16")))


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("shape", [(2, 1), (3, 2), (5, 12, 15), (3, 18), (100, 128), (1, 6000)])
def test_real_transforms(shape, dtype):
    def f(x):
        spectrum = x[..., : shape[-1] // 2 + 1] * (1 + 2j)
        return [np.fft.rfft(x), np.fft.rfft2(x), np.fft.irfft(spectrum, shape[-1]), np.fft.irfft2(spectrum, shape[-2:])]

    half = assert_accurate(f, signal(shape, dtype))[0]
    assert not half[..., [0, -1] if shape[-1] % 2 == 0 else [0]].imag.any()


@pytest.mark.parametrize("dtype", ["c16", "c8"])
@pytest.mark.parametrize("n", [17, 34, 37, 289, 2018])
def test_lengths_with_large_factors(n, dtype):
    def f(x):
        half = np.fft.rfft(x.real, axis=0, norm="ortho")
        return [np.fft.fft2(x), np.fft.ifft(x, axis=0), half, np.fft.irfft(x[: len(half)], n, 0, "forward")]

    assert_accurate(f, signal((n, 3), dtype))


def test_a_huge_prime_length_goes_to_numpy_in_one_call():
    assert host_calls(fad.make_program(np.fft.fft2)(signal((2, 65537), "c16"))) == ["fftn"]


def test_a_nan_stays_in_its_line_and_ignored_parts_are_ignored():
    x = signal((9, 9), "c16")
    x[2, 3], x.imag[4, 0], x.imag[5, -1] = np.nan, np.inf, np.nan
    got = fad.jit(np.fft.irfft, backend="llvm")(x)
    np.testing.assert_allclose(got, np.fft.irfft(x), atol=1e-15)
    assert np.flatnonzero(np.isnan(got).any(1)).tolist() == [2]
