"""Fourier transforms and convolution."""

import numpy as np
from numpy import fft

from tests.table import real, row

MODES = "full", "same", "valid"


def along_one_axis(f):
    return lambda x: (f(x), f(x, 5, 0, "ortho"), f(x, n=3, norm="forward"))


def along_several(f):
    return lambda x: (f(x), f(x, (4, 3), (2, 0), "ortho"))


def in_each_mode(f):
    return lambda a, v: [f(*pair, mode) for mode in MODES for pair in ((a, v), (v, a))]


ROWS = [
    *[
        row(f"fft.{name}{suffix}", cases(getattr(fft, name + suffix)), real(*shape), complex=name != "rfft")
        for name in ("fft", "ifft", "rfft", "irfft")
        for suffix, cases, shape in [
            ("", along_one_axis, (2, 4)),
            ("2", lambda f: f, (2, 3, 3)),
            ("n", along_several, (2, 2, 3)),
        ]
    ],
    row("fft.hfft", along_one_axis(fft.hfft), real(2, 4), complex=True),
    row("fft.ihfft", along_one_axis(fft.ihfft), real(2, 4)),
    *[row(f"fft.{f.__name__}", lambda x, f=f: (f(x), f(x, 0)), real(3, 4)) for f in (fft.fftshift, fft.ifftshift)],
    *[row(f.__name__, in_each_mode(f), real(5), real(2), complex=True) for f in (np.convolve, np.correlate)],
]
