"""SciPy's functions of signals and of points: fft, signal, integrate and spatial."""

import numpy as np
from scipy.spatial import KDTree

from fad.overrides.scipy.namespace import drop_in
from fad.scipy import fft, integrate, optimize, signal
from fad.scipy.spatial import distance
from tests.table import Sample, positive, real, row
from tests.table.fourier import MODES

WEIGHTED = [
    "euclidean",
    "sqeuclidean",
    "cityblock",
    "chebyshev",
    "minkowski",
    "cosine",
    "correlation",
    "canberra",
    "braycurtis",
]


def grid(*shape):
    return Sample(shape, 0.3, 1.0, lambda steps: np.cumsum(steps, 0))


def named(module, function, case, *args, **options):
    f = getattr(module, function)
    return row(f"{module.__name__.removeprefix('fad.')}.{function}", lambda *xs: case(f, *xs), *args, **options)


def each_type(f, x):
    return [f(x, 1), f(x, 2, 4, 0, "forward"), f(x, 3), f(x, 4, norm="ortho")]


def each_boundary(f, a, b, fill):
    cases = [("same", "fill", fill), ("full", "wrap"), ("same", "symm"), ("same",), ("valid",)]
    return [f(a + 0 * fill, b, *case) for case in cases]


def each_spacing(f, y, x):
    return f(y, x=x, axis=0), f(y[1:], x=x[1:], axis=0), f(y, dx=0.3), f(y[:, :3].T, dx=0.5), f(y[:2], x=y[1:3])


def each_metric(f, *points):
    plain = [f(*points, metric) for metric in [*WEIGHTED, "seuclidean", "mahalanobis"]]
    return plain, f(*points, "minkowski", p=3), f(*points, distance.cityblock)


ROWS = [
    named(fft, "fft", lambda f, x: (f(x, 5, 0, "ortho", True, 2), fft.ifft2(x=x, workers=1)), real(2, 3), complex=True),
    named(fft, "rfft", lambda f, x: (fft.irfft(f(x) ** 2, 3), fft.fftshift(fft.rfftn(x, (3, 4)))), real(2, 3)),
    named(fft, "fftfreq", lambda f, d: (f(4, d), fft.rfftfreq(5, d=d)), positive()),
    named(fft, "hfftn", lambda f, x: (f(x), fft.ihfft2(x.real, norm="forward")), real(3, 3), complex=True),
    *[named(fft, name, each_type, real(2, 3), complex=True) for name in ("dct", "idst")],
    named(fft, "dctn", lambda f, x: (f(x), fft.idstn(x, 3, (4,), norm="ortho", orthogonalize=False)), real(2, 3)),
    *[
        named(signal, name, lambda f, a, b: [f(a, b, mode) for mode in MODES], real(2, 2), real(3, 4), complex=True)
        for name in ("convolve", "correlate", "fftconvolve")
    ],
    *[named(signal, name, each_boundary, real(3, 4), real(2, 3), real()) for name in ("convolve2d", "correlate2d")],
    named(
        signal,
        "lfilter",
        lambda f, b, a, x: (f(b, a, x, 0), f(b, a[:1], x), f(b, a, x, zi=x[:, :2])),
        *(real(2), Sample((3,), 1, 2), real(2, 4)),
        complex=True,
    ),
    *[
        named(integrate, name, each_spacing, grid(5, 4), grid(5), tolerance=10)
        for name in ("trapezoid", "cumulative_trapezoid", "simpson")
    ],
    row("scipy.signal.find_peaks", lambda x: x[signal.find_peaks(x)[0]], real(12), dynamic=True),
    row("scipy.optimize.linear_sum_assignment", lambda c: c[optimize.linear_sum_assignment(c)], real(3, 4)),
    row("scipy.spatial.KDTree.query", lambda x: drop_in(KDTree.query, "query")(KDTree(np.eye(3, 2)), x), real(4, 2)),
    named(distance, "cdist", each_metric, real(2, 3), real(4, 3)),
    named(distance, "pdist", lambda f, x, w: [f(x, m, w=w) for m in WEIGHTED[::3]], real(4, 3), positive(3)),
    named(distance, "squareform", lambda f, x: (f(x), f(2 * f(x), checks=False)), real(6)),
]
