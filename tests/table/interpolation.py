"""scipy.interpolate and scipy.ndimage."""

import numpy as np

from fad.scipy import interpolate, ndimage
from tests.table import Sample, real
from tests.table.sampled import grid, named

CURVE = grid(5), real(5, 2), Sample((3,), 0, 4)

ROWS = [
    named(
        interpolate, "CubicSpline", lambda f, x, y, q: f(x, y, 0, ("not-a-knot", (2, y[0])))(q), *CURVE, tolerance=100
    ),
    named(interpolate, "PchipInterpolator", lambda f, x, y, q: f(x, y)(q, 1), *CURVE, tolerance=100),
    named(interpolate, "make_interp_spline", lambda f, x, y, q: f(x, y, 2).antiderivative()(q), *CURVE, tolerance=100),
    named(interpolate, "interp1d", lambda f, x, y, q: f(x, y.T, fill_value="extrapolate")(q), *CURVE, tolerance=10),
    named(
        interpolate,
        "interpn",
        lambda f, x, y, q: f((x, [4, 0]), y, (q, q[0]), bounds_error=False, fill_value=None),
        *CURVE,
        tolerance=10,
    ),
    named(
        ndimage,
        "convolve",
        lambda f, x, w, c: (f(x, w), f(x, w, mode="constant", cval=c)),
        real(3, 4),
        real(2, 3),
        real(),
    ),
    named(ndimage, "gaussian_filter", lambda f, x, s: f(x, np.exp(s / 4), (0, 1), radius=2), real(3, 4), real()),
    named(ndimage, "laplace", lambda f, x: (f(x), ndimage.uniform_filter(x, 2, mode="wrap")), real(3, 4), complex=True),
]
