"""Published packages that hold traced values, and compiled helpers."""

import numpy as np
import pytest
from scipy import sparse, spatial
from scipy.optimize import elementwise

import fad
from fad.errors import ArgumentError, FadWarning, UnsupportedError
from tests.helpers.packages import check_gradient

X = np.array([1.3, 0.4, 0.7])
POINTS = np.random.default_rng(3).normal(size=(6, 2))

pytestmark = pytest.mark.filterwarnings("error::fad.errors.FadWarning")


def labelled(x):
    xr = pytest.importorskip("xarray")
    return xr.DataArray(x, coords={"lat": [0, 30, 60]}), xr.DataArray([3.1, np.nan, 1.2], coords={"lat": [60, 30, 0]})


def written(a, data):
    new = data.fillna(0.0) * 2
    new.loc[30] = a[0] ** 2
    new += a.sel(lat=new.lat)
    return (new**2).sum()


XARRAY = {
    "writes": written,
    "a vectorised function": lambda a, data: (a * data).sortby("lat").interpolate_na("lat").prod(),
    "alignment and NaN": lambda a, data: ((a - data) ** 2).mean(),
    "broadcasting": lambda a, data: (np.sin(a) * a.rename(lat="lon")).sum("lat").sel(lon=30).item(),
    "weights": lambda a, data: float((a**2).weighted(np.cos(np.deg2rad(a.lat))).mean()),
    "calculus": lambda a, data: (a.differentiate("lat") ** 2).integrate("lat") + a.cumsum().diff("lat").std(),
    "rolling": lambda a, data: (a**2).rolling(lat=2).mean().sum(),
    "groups": lambda a, data: (a**2).groupby(a.lat > 10).mean().prod(),
    "interpolation": lambda a, data: (a**2).interp(lat=[10.0, 45.0]).sum(),
    "gaps": lambda a, data: (a * data).fillna(a**2).where(a > 0.5, 0).shift(lat=1).max(),
    "a dataset": lambda a, data: a.to_dataset(name="a").assign(b=lambda d: d.a * data).sum().to_array().prod(),
    "a product": lambda a, data: a.dot(a) * a.values[0],
    "a median": lambda a, data: (a * data).median() + a.quantile(0.3),
}


@pytest.mark.parametrize("name", XARRAY)
def test_xarray(name):
    check_gradient(lambda x: XARRAY[name](*labelled(x)), X, compiled=name == "alignment and NaN")


def test_pint():
    units = pytest.importorskip("pint").UnitRegistry()

    def period(x):
        return np.sqrt(np.sum(x[:2] * units.foot) / (9.81 * units("m/s**2"))).m_as("ms") * np.sin(x[2] * units.degree)

    check_gradient(period, X)
    with pytest.raises(ArgumentError, match="Quantity"):
        fad.grad(lambda x: x * units.meter)(1.0)


def test_numba():
    numba = pytest.importorskip("numba")

    @numba.njit
    def fill(x, out):
        for i in numba.prange(len(x)):
            out[i] = np.sin(x[i]) if x[i] > 0.5 else x[i] ** 2
        out += np.ones(3, numba.float64)

    @numba.vectorize
    def softer(a, b):
        return a * b / (a + b)

    def f(x):
        out = np.empty(3)
        fill(x, out)
        return np.sum(softer(out, x))

    check_gradient(f, X)


def test_a_global_that_numba_froze_is_reported():
    scale = np.ones(1)
    scaled = pytest.importorskip("numba").njit(lambda x: scale[0] * x)
    scaled(1.0)
    scale[0] = 2.0
    with pytest.warns(FadWarning, match="another result"):
        fad.grad(scaled)(1.0)


def test_bottleneck():
    bottleneck = pytest.importorskip("bottleneck")
    gaps = np.array([1.0, np.nan, 2.0])
    check_gradient(lambda x: bottleneck.nanstd(x * gaps) + bottleneck.move_mean(x**2, 2)[1:].sum(), X)


def test_numexpr():
    numexpr = pytest.importorskip("numexpr")
    check_gradient(lambda x: numexpr.evaluate("where(x > 0.5, sin(x), x**2)").sum(), X)


def along_a_path(points):
    lengths = spatial.distance.cdist(points, points)
    order = sparse.csgraph.breadth_first_order(lengths < 1.8, 0, return_predecessors=False)
    return np.sum(points[order][1:] * points[order][:-1])


GEOMETRY = {
    "pairs": lambda p: sum(np.sum((p[i] - p[j]) ** 2) for i, j in spatial.KDTree(p).query_pairs(1.5)),
    "neighbours": lambda p: np.sum(spatial.cKDTree(p).query(POINTS + 0.3, k=2)[0]),
    "triangles": lambda p: np.sum(p[spatial.Delaunay(p).simplices].mean(1) ** 2),
    "hull": lambda p: spatial.ConvexHull(p).volume * spatial.ConvexHull(p).area,
    "a graph search": along_a_path,
}


@pytest.mark.parametrize("name", GEOMETRY)
def test_indices_are_found_again_on_each_compiled_call(name):
    f = GEOMETRY[name]
    check_gradient(f, POINTS, compiled=False)
    compiled = fad.jit(fad.grad(f), backend="numpy")
    for points in (POINTS, POINTS[::-1].copy(), POINTS**2):
        np.testing.assert_allclose(compiled(points), fad.grad(f)(points), atol=1e-12)


def test_scipys_elementwise_solvers():
    def f(x):
        root = elementwise.find_root(lambda t, a, b: t**3 + b * t - a, (0.0, 3.0), args=(x[1:], x[0]))
        least = elementwise.find_minimum(lambda t, a, b: np.cosh(t - a) + b * t, (-4.0, 0.0, 4.0), args=x[1:])
        return root.x.prod() + least.f_x

    check_gradient(f, X)
    least = lambda b: elementwise.find_minimum(lambda t, b: np.exp(t) - b * t, (-4.0, 0.0, 4.0), args=(b,)).x
    assert fad.grad(fad.grad(least))(2.0) == pytest.approx(-1 / 4, rel=1e-6)  # it is log(b)
    with pytest.raises(fad.errors.FadError):  # the rule cannot cover a closure
        fad.grad(lambda a: elementwise.find_root(lambda t, b: t - a * b, (0.0, 9.0), args=(a,)).x)(2.0)


def test_a_compiled_routine_that_returns_floats_is_refused():
    with pytest.raises(UnsupportedError, match="Voronoi"):
        fad.grad(lambda p: spatial.Voronoi(p).vertices.sum())(POINTS)
