"""Derivatives of reductions, sorting and their kin at zeros, ties, knots and NaN, in both modes and at higher order."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAN, INF = np.nan, np.inf
MODES = (fad.jacfwd, fad.jacrev)


def has_derivatives(f, x, *expected):
    """The first derivatives of `f` at `x` are as given in every mix of modes, and compiled. `None` skips an order."""
    x = np.array(x, float)
    for order, want in enumerate(expected, 1):
        for modes in itertools.product(MODES, repeat=order) if want is not None else ():
            derivative = f
            for mode in modes:
                derivative = mode(derivative)
            assert_allclose(derivative(x), want, rtol=1e-12, atol=1e-14 * (np.abs(want).max() or 1))
    for mode in MODES:
        assert_allclose(fad.jit(mode(f))(x), mode(f)(x), rtol=1e-12, atol=1e-14)


def derivative_of_product(x, order):
    result = np.zeros((len(x),) * order)
    for left_out in itertools.permutations(range(len(x)), order):
        result[left_out] = math.prod(np.delete(x, left_out))
    return result


@pytest.mark.parametrize("x", [[2, 0, 5, 3], [0, 3, 0, 2, 7], [0, 0, 0], [0]])
def test_products_with_zeros(x):
    has_derivatives(np.prod, x, *[derivative_of_product(x, order) for order in (1, 2, 3)])
    running = [[np.pad(derivative_of_product(x[:n], k), (0, len(x) - n)) for n in range(1, len(x) + 1)] for k in (1, 2)]
    has_derivatives(np.cumprod, x, *running)


def test_products_that_underflow():
    has_derivatives(np.prod, [1e-200, 2e-200], [2e-200, 1e-200])
    has_derivatives(lambda x: np.cumprod(x)[1], [1e-200, 2e-200, NAN, INF], [2e-200, 1e-200, 0, 0])


@pytest.mark.parametrize("n", [2, 7, 64, 1001])
def test_running_product_of_any_length(n):
    x, weights = np.random.default_rng(n).uniform(0.9, 1.1, (2, n))
    terms = weights * np.cumprod(x)
    gradient, want = fad.grad(lambda x: weights @ np.cumprod(x)[:n]), np.cumsum(terms[::-1])[::-1] / x
    assert_allclose(gradient(x), want)
    assert_allclose(gradient(np.append(x, 0)), np.append(want, 0))


def test_running_extremes_share_ties_as_max_does():
    x = [1, 3, 3, 2, 3, 4]
    want = [fad.grad(lambda x, n=n: np.max(x[:n]))(np.array(x, float)) for n in range(1, 7)]
    has_derivatives(np.maximum.accumulate, x, want, np.zeros((6, 6, 6)))
    has_derivatives(lambda x: np.fmin.accumulate(x)[1:], [NAN, 2, NAN, 1], [[0, 1, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]])


@pytest.mark.parametrize("f", [np.logaddexp.reduce, lambda x: np.logaddexp.accumulate(x)[-1]])
def test_log_sum_with_empty_components(f):
    p = np.array([0, 0, 0.25, 0, 0.75])
    has_derivatives(f, np.log(p), p, np.diag(p) - np.outer(p, p))


@pytest.mark.parametrize("x", [[3], [2, 2, 2]])
@pytest.mark.parametrize("f", [np.std, np.nanstd])
def test_no_spread(f, x):
    n = len(x)
    has_derivatives(f, x, np.zeros(n), np.zeros((n, n)))
    has_derivatives(np.var, x, np.zeros(n), 2 / n * (np.eye(n) - 1 / n))


def test_correlation_keeps_its_curvature_when_perfect():
    x, y = np.array([0.1, 0.7, 1.3, 0.2]), np.array([1.0, -2, 0.5, 3])
    c = np.cov(x, y)
    for scale in (1, 3, 7, 11):
        has_derivatives(lambda t, k=scale: np.corrcoef(k * x, x + t * y)[0, 1], 0, 0, -np.linalg.det(c) / c[0, 0] ** 2)


@pytest.mark.parametrize(
    "name", ["sum", "prod", "cumsum", "cumprod", "mean", "var", "std", "max", "min", "median", "quantile", "percentile"]
)
def test_nan_reaches_no_derivative(name):
    """It also passes through a nonlinear step first, and fills a row that nobody uses."""
    data, kept = np.array([[1, NAN, 4, 2.5], [NAN] * 4]), [0, 2, 3]
    extra = (0.3,) if name.endswith("ile") else ()

    def skipping(x):
        return np.ravel(getattr(np, "nan" + name)(np.sin(x * data), *extra, axis=1)[0])[-1] ** 2

    def without(x):
        return np.ravel(getattr(np, name)(np.sin(x[kept] * data[0, kept]), *extra))[-1] ** 2

    x = np.array([0.3, 0.4, 0.5, 0.6])
    has_derivatives(skipping, x, fad.grad(without)(x), fad.hessian(without)(x))


@pytest.mark.parametrize("f", [np.prod, np.var, np.std, lambda x, **where: np.max(x, initial=0, **where)])
def test_where_hides_nan_and_infinity(f):
    want = [*fad.grad(f)(np.array([2.0, 5.0])), 0, 0]
    has_derivatives(lambda x: f(x, where=np.array([True, True, False, False])), [2, 5, NAN, INF], want)


def test_ties_keep_their_order():
    x = [2, 1, 2, 1]
    has_derivatives(np.sort, x, np.eye(4)[[1, 3, 0, 2]])
    has_derivatives(np.median, x, [0.5, 0, 0, 0.5])
    has_derivatives(np.unique, x, np.eye(4)[[1, 0]])
    for rearranged in (np.sort, lambda x: np.partition(x, 2)):
        has_derivatives(lambda x, f=rearranged: np.sum(f(x) ** 2), x, 2 * np.array(x), 2 * np.eye(4))


def test_sorting_in_place_reaches_the_base():
    def f(x):
        y = x.copy()
        y[1:].sort()
        y[:2].partition(0)
        return y

    has_derivatives(f, [5, 3, 1], np.eye(3)[[2, 0, 1]])


def test_quantile_on_an_element_takes_the_next_slope():
    has_derivatives(lambda q: np.quantile(np.array([7.0, 1, 3]), q), [0, 0.5, 1], np.diag([4, 8, 8]))
    has_derivatives(np.median, [INF, 1, -INF], [0, 1, 0])


def test_fixed_shapes_need_no_guard():
    def f(x, q):
        statistics = np.nanquantile(x, q), np.median(x), np.average(x, weights=x), np.partition(x, 1)
        return statistics, np.histogram(x, 3, weights=x), np.interp(q, np.sort(x), x), np.isin(q, x), np.unwrap(x)

    assert "guard" not in str(fad.make_program(f)(np.arange(1.0, 5), 0.3))


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_checks_on_values_run_on_every_call(backend):
    f = fad.jit(fad.vmap(fad.grad(np.quantile), (None, 0)), backend=backend)
    assert_allclose(f(np.array([1.0, 2]), np.array([0.25])), [[0.75, 0.25]])
    with pytest.raises(ValueError, match=r"range \[0, 1\]"):
        f(np.array([1.0, 2]), np.array([1.25]))


def test_bincount_under_vmap_needs_room():
    labels = np.array([[0, 1], [2, 2]])
    assert_allclose(fad.vmap(lambda k: np.bincount(k, minlength=3))(labels), [[1, 1, 0], [0, 0, 2]])
    with pytest.raises(ValueError, match="minlength"):
        fad.vmap(lambda k: np.bincount(k, minlength=2))(labels)
    assert_allclose(fad.jit(lambda k: np.bincount(k, minlength=2))(labels[1]), [0, 0, 2])


def test_interp_on_knots_and_outside():
    xp, fp = np.array([0.0, 1, 3]), np.array([0.0, 2, 8])
    has_derivatives(lambda x: np.interp(x, xp, fp), [-INF, 0, 1, 3, 4], np.diag([0, 2, 3, 3, 0]))
    has_derivatives(lambda f: np.interp([0.5, 1], xp, f), [1, 2, NAN], [[0.5, 0.5, 0], [0, 1, 0]])
    has_derivatives(lambda t: np.interp(0.5, t, [0, 2, 5, 6]), [0, 1, 1, 2], [-1, -1, 0, 0])


def test_gradient_by_evenly_spaced_coordinates():
    fad.testing.check_grads(lambda t: np.gradient(np.array([1.0, 4, 2, 8]), t), (np.arange(4.0),), order=2)


def test_a_leading_zero_keeps_its_derivative():
    has_derivatives(lambda p: np.polyval(np.polymul(p, [1, 1]), 2.0), [0, 0, 1], [12, 6, 3])
    has_derivatives(lambda u: np.polyval(np.polydiv(u, [1, 0, 1])[1], 2.0), [1, 0, 1], [-1, 2, 1])
    has_derivatives(lambda x: np.vander(x, 3)[0], [0], [[0], [1], [0]], [[[2]], [[0]], [[0]]])


@pytest.mark.parametrize("matrix", [np.eye(3), np.eye(3, k=1), np.eye(3) + np.eye(3, k=1), np.diag([0.0, 1, 3])])
def test_characteristic_polynomial_is_smooth_at_repeated_eigenvalues(matrix):
    def by_hand(a):
        return np.stack([-np.trace(a), (np.trace(a) ** 2 - np.trace(a @ a)) / 2, -a[0] @ np.cross(a[1], a[2])])

    has_derivatives(lambda a: np.poly(a)[1:], matrix, fad.jacfwd(by_hand)(matrix), fad.hessian(by_hand)(matrix))


def test_characteristic_polynomial_of_a_wide_spectrum():
    values = 10.0 ** np.arange(-3, 5)
    assert_allclose(fad.grad(lambda a: np.poly(a)[-1])(np.diag(values)), np.diag(values.prod() / values))


def test_roots_at_zero_and_beside_repeated_ones():
    has_derivatives(lambda p: np.roots(p)[1], [0, 1, -2, 0], [0, 0, 0, 0.5])
    has_derivatives(lambda p: np.roots(p)[0], [1, -2, 0, 0], [-2, -1, -0.5, -0.25])


def test_polyfit_warns_of_a_poor_fit():
    with pytest.warns(np.exceptions.RankWarning):
        fad.grad(lambda y: np.polyfit([1.0, 1.0], y, 1)[0])(np.ones(2))


POINTS = np.array([0.3, -1.4, 2.0])
SERIES = np.polynomial


@pytest.mark.parametrize(
    "f",
    [
        lambda c: np.poly1d(c)(POINTS),
        lambda c: (np.poly1d([c[0], c[1], c[2]]) * np.poly1d([1, 2])).deriv()(POINTS),
        lambda c: (SERIES.Polynomial(c) * SERIES.Polynomial([1, 2]) + 1)(POINTS),
        lambda c: SERIES.Legendre(c).convert(kind=SERIES.Hermite)(POINTS),
        lambda c: SERIES.chebyshev.chebval(POINTS, SERIES.chebyshev.poly2cheb(c)),
        lambda c: SERIES.laguerre.lagval(POINTS, SERIES.laguerre.lagmulx(c[:1])),
    ],
)
def test_coefficients_that_are_zero_keep_their_derivative(f):
    slopes = np.stack([f(unit) - f(0 * unit) for unit in np.eye(3)], -1)
    for mode in (*MODES, lambda f: fad.jit(fad.jacrev(f))):
        for c in (np.zeros(3), np.array([0.0, 2, 0])):
            np.testing.assert_allclose(mode(f)(c), slopes, atol=1e-12)
