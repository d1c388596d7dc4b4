"""scipy.interpolate: values against SciPy's for every option. The rule table has the derivatives."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, optimize

import fad
from fad.errors import UnsupportedError
from tests.helpers.scipy_values import assert_scipys

X = np.array([0.0, 0.4, 1.1, 1.5, 2.3, 3.0, 3.2])
Y = np.random.default_rng(0).normal(size=(2, 7, 3))
INSIDE, ANYWHERE = np.array([0.0, 0.2, 1.1, 1.3, 2.9, 3.2]), np.array([[-0.5, 0.0, 0.7], [1.5, 3.2, 4.0]])


def uses(f, q):
    values = [f(q), f(q[0, 2]), f(q, 1), f(q, nu=2, extrapolate=False), f(q, extrapolate="periodic")]
    values.append(f(q, getattr(f, "k", 3) + 1))
    areas = [f.integrate(q[0, 0], q[1, 0], way) for way in (None, False)] + [f.integrate(9, q[0, 0], "periodic")]
    return values, areas, f.derivative()(q), f.antiderivative(2)(q)


ENDS = ["not-a-knot", "natural", "clamped", ((1, 0.3), "not-a-knot"), ((2, -1), (2, 0.5))]


@pytest.mark.parametrize("n", [2, 3, 4, 7])
def test_cubics(n):
    for ends in ENDS:
        assert_scipys(lambda x, y, q, e=ends: interpolate.CubicSpline(x, y, 0, e)(q), X[:n], Y[0, :n, 0], ANYWHERE)

    def periodic(x, y, q):
        return uses(interpolate.CubicSpline(x, np.concatenate([y[:, 1:], y[:, 1:2]], 1), 1, "periodic"), q)

    assert_scipys(periodic, X[:n], Y[:, :n], ANYWHERE + 0.01)
    assert_scipys(lambda x, y, q: interpolate.PchipInterpolator(x, y, -2)(q), X[:n], np.round(2 * Y[:, :n]), ANYWHERE)


SPLINES = {
    "CubicSpline": lambda x, y: interpolate.CubicSpline(x, y, 1),
    "complex": lambda x, y: interpolate.CubicSpline(x, y[0] + 1j * y[1], extrapolate=False),
    "Hermite": lambda x, y: interpolate.CubicHermiteSpline(x, y, y**2, axis=-2),
    "PPoly": lambda x, y: interpolate.PPoly(y[:, 1:], x),
    "BSpline": lambda x, y: interpolate.BSpline(x, y, 2, axis=1),
    "natural": lambda x, y: interpolate.make_interp_spline(x, y[0], bc_type="natural"),
    "conditions": lambda x, y: interpolate.make_interp_spline(x, y[0], bc_type=([(1, y[1, 0]), (2, y[1, 1])], None)),
    "knots": lambda x, y: interpolate.make_interp_spline(x, y[0], 2, [-1, -1, -1, 1, 1.4, 2, 2.5, 4, 4, 4]),
    **{f"degree {k}": lambda x, y, k=k: interpolate.make_interp_spline(x, y, k, axis=1) for k in range(1, 6)},
    "drop-in": lambda x, y: fad.scipy.interpolate.CubicSpline(x, y[0]),
}


@pytest.mark.parametrize("name", SPLINES)
def test_splines(name):
    assert_scipys(lambda x, y, q: uses(SPLINES[name](x, y), q), X, Y, ANYWHERE + 0.01)
    assert_scipys(lambda x, y, q: SPLINES[name](x, y)(q, extrapolate=False), X, Y, INSIDE)


@pytest.mark.parametrize("kind", ["linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", "cubic", 2])
def test_interp1d(kind):
    def f(x, y, q):
        fills = ["extrapolate", np.nan, (y[0, 0, 0], 2)]
        tables = [interpolate.interp1d(x, y, kind, 1, bounds_error=False, fill_value=fill) for fill in fills]
        return [table(q) for table in tables], interpolate.interp1d(x, y[0, :, 0], kind)(q[0, 2])

    for dtype in (np.float64, np.float32):
        assert_scipys(f, X[::-1].astype(dtype), Y.astype(dtype), np.append(ANYWHERE, [[0.2], [0.4]], 1).astype(dtype))


def test_fitpack_splines_at_traced_points():
    tck, smooth = interpolate.splrep(X, Y[0, :, 0]), interpolate.UnivariateSpline(X, Y[0, :, 0], s=1, ext="const")
    curve = interpolate.splprep(Y[:, :, 0], u=X, s=0)[0]
    cases = [(0, 0), (1, 1), (0, 3)]
    assert_scipys(lambda q: [interpolate.splev(q, t, *case) for t in (tck, curve) for case in cases], ANYWHERE)
    assert_scipys(lambda q: (smooth(q), smooth(q, 1, "zeros"), interpolate.Akima1DInterpolator(X, Y[0])(q)), ANYWHERE)


@pytest.mark.parametrize(("method", "fill"), list(itertools.product(["linear", "nearest"], [None, 0.5])))
def test_grids(method, fill):
    def f(x, values, q):
        grid = interpolate.RegularGridInterpolator(([4, 1], x), values, method, False, fill)
        points = [(q, q[0]), (q[0, 0], 1), q[:, :2], [q[1, 0], 1]]
        return [grid(p) for p in points], interpolate.interpn([x], values[0, :, 0], q[0], method, False, fill)

    assert_scipys(f, X, Y, ANYWHERE)


def test_later_writes_do_not_reach_an_interpolator():
    def f(y):
        x = np.arange(7.0)
        made = [kind(x, y) for kind in (interpolate.interp1d, interpolate.CubicSpline, interpolate.make_interp_spline)]
        made.append(interpolate.interp1d(x, y, assume_sorted=True))
        x += 1
        y *= 2
        return sum(g(2.0) for g in made)

    assert_allclose(fad.grad(f)(X), 4 * np.eye(7)[2], atol=1e-14)


def test_a_table_that_changes_is_seen_by_jit():
    table = interpolate.CubicSpline(X, X**2)
    slope = fad.jit(fad.grad(lambda q: table(q)))
    assert_allclose(slope(1.0), 2)
    table.c[...] *= 3
    assert_allclose(slope(1.0), 6)


def test_inside_solvers(run):
    forcing = interpolate.interp1d(X, 2 * X, "quadratic")

    def f(a):
        square = interpolate.CubicSpline(X, a * X**2)
        driven = integrate.solve_ivp(lambda t, y: a * forcing(t), (0, 2), [0.0]).y[0, -1]
        return driven + integrate.quad(square, 0, 3)[0] + optimize.brentq(lambda x: square(x) - 1, 0, 3)

    assert_allclose(run(fad.grad(f))(1.0), 4 + 9 - 0.5, rtol=1e-7)


def test_a_step_in_a_table_that_moves_is_refused():
    def f(switch):
        dose = interpolate.interp1d([0, switch, 9], [1, 0, 0], "previous")
        return integrate.odeint(lambda y, t: dose(t), 0, [0, 3])[1, 0]

    with pytest.raises(UnsupportedError, match="jumps"):
        fad.grad(f)(1.234)


def test_a_drop_in_with_plain_values_is_scipys_class():
    spline = pickle.loads(pickle.dumps(fad.scipy.interpolate.CubicSpline(X, X**2 - 1)))
    assert isinstance(spline, interpolate.CubicSpline)
    assert_allclose(spline.roots(extrapolate=False), [1])
    assert_allclose(fad.grad(lambda q: sum(map(spline, [q])))(2.0), 4)


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda y: interpolate.interp1d(X, y)(4), ValueError, "outside"),
        (lambda y: interpolate.interp1d(X[1:], y), ValueError, "as long as"),
        (lambda y: interpolate.interpn([X], X, y + 9), ValueError, "out of bounds"),
        (lambda y: interpolate.CubicSpline(-y, y), ValueError, "increasing"),
        (lambda y: interpolate.CubicSpline(X, y * np.nan), ValueError, "finite"),
        (lambda y: interpolate.CubicSpline(X, y, bc_type="free"), ValueError, "bc_type"),
        (lambda y: interpolate.CubicSpline(X, y, bc_type="periodic"), ValueError, "same"),
        (lambda y: interpolate.make_interp_spline(X[:3], y[:3]), ValueError, "knots"),
        (lambda y: interpolate.BSpline(X, y[:2], 2), ValueError, "inconsistent"),
        (lambda y: interpolate.CubicSpline(X, y).roots(), UnsupportedError, "brentq"),
        (lambda y: interpolate.UnivariateSpline(X, 9 * np.sin(9 * y)), UnsupportedError, "inner knots"),
        (lambda y: interpolate.BarycentricInterpolator(X, X)(y), UnsupportedError, "Barycentric.*CubicSpline"),
        (lambda y: interpolate.interpn([X], y, [1], "cubic"), UnsupportedError, "make_interp_spline"),
        (lambda y: interpolate.griddata(X, y, 1.0), UnsupportedError, "RegularGridInterpolator"),
    ],
)
def test_bad_input_and_refusals(f, error, message, run):
    with pytest.raises(error, match=message):
        run(fad.grad(lambda y: [f(y), y[0]][1]))(X)


@pytest.mark.parametrize(("n", "k", "s"), [(4, 3, None), (7, 3, None), (7, 1, 20.0)])
def test_a_smoothing_spline_that_is_one_polynomial(n, k, s):
    f = lambda x, y: interpolate.UnivariateSpline(x, y, k=k, s=s)(ANYWHERE)
    args = X[:n], Y[0, :n, 0]
    assert_allclose(fad.jit(f, backend="numpy")(*args), f(*args), rtol=1e-11)
    fad.testing.check_grads(f, args, order=1)
