"""SciPy's minimisers and fits inside a differentiated function."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import fad
from fad.errors import ConvergenceError, UnsupportedError


def bowl(x, a):
    """Least at (log a, log a)."""
    return np.exp(x[0]) - a * x[0] + (x[1] - x[0]) ** 2


def misfit(x, a):
    return [np.exp(x[0]) - a, x[1] - x[0]]


def guarded_misfit(x, a):
    if x[0] > 50:
        raise OverflowError
    return [*misfit(x, a), 0]


LOGARITHMS = {
    "BFGS": lambda a: optimize.minimize(bowl, [0, 0], a).x[1],
    "Nelder-Mead": lambda a: optimize.minimize(lambda x: bowl(x, a), [1, 1], method="Nelder-Mead").x[1],
    "idle bounds": lambda a: optimize.minimize(bowl, [0, 0], (a,), bounds=[(0, None), (None, a)]).x[1],
    "held by a bound": lambda a: optimize.minimize(bowl, [0, 0], (9,), bounds=[(0, np.log(a)), (-9, 9)]).x[1],
    "value and gradient": lambda a: optimize.minimize(fad.value_and_grad(bowl), np.ones(2), (a,), jac=True).x[0],
    "hess": lambda a: optimize.minimize(bowl, [0, 0], (a,), "trust-exact", fad.grad(bowl), fad.hessian(bowl)).x[0],
    "scalar": lambda a: optimize.minimize_scalar(lambda x: np.exp(x) - a * x, (0, a)).x,
    "scalar, at a bound": lambda a: optimize.minimize_scalar(np.exp, bounds=(np.log(a), 3)).x,
    "least_squares": lambda a: optimize.least_squares(misfit, [0, 0], kwargs={"a": a}).x[1],
    "lm, jac": lambda a: optimize.least_squares(misfit, [0, 0], "cs", method="lm", args=[a]).x[1],
    "at a bound": lambda a: optimize.least_squares(misfit, [2, 2], bounds=([np.log(a), 0], 9), args=[1]).x[1],
    "a branch that raises": lambda a: optimize.least_squares(guarded_misfit, [0, 0], args=[a]).x[1],
    "curve_fit": lambda a: optimize.curve_fit(lambda t, p: t * np.exp(p), [1, 2], [a, 2 * a])[0][0],
}


@pytest.mark.parametrize("name", LOGARITHMS)
def test_the_value_is_scipys_and_the_derivatives_are_exact(name):
    f = LOGARITHMS[name]
    value, slope = fad.jvp(f, (2.0,), (1.0,))
    assert_allclose(value, f(2.0), rtol=1e-7)
    assert_allclose([slope, fad.hessian(f)(2.0)], [1 / 2, -1 / 4], rtol=1e-9)


T = np.linspace(0, 3, 7)
Y = 2 * np.exp(-0.7 * T) + 0.1 * np.sin(9 * T)
TIGHT = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-14)


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def decay_jacobian(t, height, rate):
    return np.stack([np.exp(-rate * t), -t * decay(t, height, rate)], 1)


@pytest.mark.parametrize(
    "options",
    [
        lambda y: {},
        lambda y: {"sigma": 0.1 + y**2, "absolute_sigma": True, "p0": [y[0], 1]},
        lambda y: {"sigma": np.eye(7) + 0.1 * np.outer(y, y), "bounds": (0, [9, np.inf])},
        lambda y: {"bounds": optimize.Bounds(0, [9, 0.5])},
        *[
            lambda y, k=k: {"method": "trf", "loss": k, "f_scale": 0.09}
            for k in ("soft_l1", "huber", "cauchy", "arctan")
        ],
    ],
)
def test_a_fit_with_residuals_and_its_covariance(options):
    def fit(s):
        y = Y + s * np.cos(T)
        best, covariance = optimize.curve_fit(decay, T + s * T**2, y, jac=decay_jacobian, **TIGHT, **options(y))
        return np.append(best, covariance)

    value, tangent = fad.jvp(fit, (0.0,), (1.0,))
    assert_allclose(value, fit(0.0), rtol=1e-5)
    assert_allclose(tangent, (fit(1e-4) - fit(-1e-4)) / 2e-4, rtol=1e-3, atol=1e-5)


def test_the_report_of_least_squares():
    def report(y):
        found = optimize.least_squares(lambda p: decay(T, *p) - y, [1, 1], lambda p: decay_jacobian(T, *p))
        return [found[key] for key in ("x", "cost", "fun", "jac", "grad", "nfev", "status")]

    for got, want in zip(fad.jit(report)(Y), report(Y), strict=True):
        assert_allclose(got, want, atol=1e-12)
    assert_allclose(fad.grad(lambda y: report(y)[1])(Y), -report(Y)[2], atol=1e-5)  # the envelope theorem


def test_compiled_batched_and_pickled(run):
    def f(a):
        return LOGARITHMS["idle bounds"](a) + LOGARITHMS["curve_fit"](a)

    assert_allclose(run(fad.vmap(fad.grad(f)))(np.array([2.0, 4.0])), [1, 0.5])
    assert_allclose(pickle.loads(pickle.dumps(fad.make_program(f)(2.0)))(3.0), 2 * np.log(3), rtol=1e-4)


def test_a_fit_through_a_differential_equation():
    def model(t, rate):
        return integrate.odeint(lambda y, t: -rate * y, 1.0, t)[:, 0]

    assert_allclose(fad.grad(lambda k: optimize.curve_fit(model, T, np.exp(-k * k * T))[0][0])(0.8), 1.6, rtol=1e-5)


def test_with_nothing_traced_curve_fit_counts_the_parameters():
    assert_allclose(fad.grad(lambda a: a @ optimize.curve_fit(decay, T, Y)[0])(np.ones(2)), [2, 0.7], rtol=0.1)


def test_unknowns_of_very_different_sizes():
    lengths = np.linspace(400e-9, 700e-9, 30)
    line = lambda x, height, centre, width: height * np.exp(-(((x - centre) / width) ** 2))
    counts = line(lengths, 3e5, 550e-9, 40e-9) + 1e3 * np.sin(np.arange(30))
    centre = lambda shift: optimize.curve_fit(line, lengths + shift, counts, [2e5, 540e-9, 50e-9])[0][1]
    assert_allclose(fad.grad(centre)(0.0), 1)
    kinked = lambda x, a: (x[0] - 1e7) ** 2 + (x[1] - a) ** 2 + 0.03 * abs(x[1])
    with pytest.raises(ConvergenceError, match="kink"):
        fad.grad(lambda a: optimize.minimize(kinked, [1e7, 1], (a,), "Nelder-Mead").x[1])(0.01)


@pytest.mark.filterwarnings("ignore:Method BFGS cannot handle bounds")
@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda a: optimize.minimize_scalar(lambda x: (x - a) ** 2 + 9 * abs(x)), ConvergenceError, "kink"),
        (lambda a: optimize.minimize(lambda x: (x.sum() - a) ** 2, [0, 0]), ConvergenceError, "isolated"),
        (lambda a: optimize.minimize(lambda x: 1e-9 * bowl(x, a), [0, 0]), ConvergenceError, "tolerances"),
        (lambda a: optimize.minimize(bowl, [0, 0], a, options={"maxiter": 1}), ConvergenceError, "iterations"),
        (lambda a: optimize.least_squares(misfit, [0, 0], args=[a], loss=abs), UnsupportedError, "loss"),
        (lambda a: optimize.curve_fit(decay, T, a * Y, nan_policy="omit"), UnsupportedError, "nan_policy"),
        (lambda a: optimize.curve_fit(decay, T, a * Y * np.nan), ValueError, "NaN"),
        (lambda a: optimize.golden(lambda x: np.exp(x) - a * x), UnsupportedError, "Use minimize_scalar"),
        (lambda a: optimize.leastsq(misfit, [0, 0], (a,)), UnsupportedError, "Use least_squares"),
    ],
)
def test_failures_and_refusals(f, error, message):
    with pytest.raises(error, match=message):
        fad.jvp(f, (2.0,), (1.0,))


def test_a_refused_minimiser_is_scipys_if_nothing_is_traced():
    assert_allclose(fad.grad(lambda b: b * optimize.golden(lambda x: np.exp(x) - 2 * x))(1.0), np.log(2))


ON_A_KINK = {
    "that moves": lambda a, size: optimize.minimize_scalar(lambda x: 1 + (x - 0.5) ** 2 + size * abs(x - a - 0.5)).x,
    "that is fixed": lambda a, size: optimize.minimize_scalar(lambda x: (x - a) ** 2 + size * abs(x)).x,
    "at the start": lambda a, size: optimize.minimize(
        lambda x: (x[0] - 1) ** 2 + (x[1] - a) ** 2 + size * abs(x[1]), [1.0, 0.0]
    ).x[1],
    "between unknowns": lambda a, size: optimize.minimize(
        lambda x: (x[0] + a) ** 2 + (x[1] - a) ** 2 + size * abs(x[1] - x[0]), [0.0, 0.0]
    ).x[1],
}


@pytest.mark.parametrize("size", [1.0, 1e-8])
@pytest.mark.parametrize("name", ON_A_KINK)
def test_a_minimum_on_a_kink_of_any_size_is_refused(name, size):
    with pytest.raises(ConvergenceError, match="kink"):
        fad.grad(ON_A_KINK[name])(0.0, size)


def test_a_minimum_beside_a_kink_is_not():
    assert fad.grad(ON_A_KINK["that is fixed"])(1e-5, 1e-8) == pytest.approx(1)


@pytest.mark.parametrize("high", [0.69, 0.3])
def test_bounds_that_the_method_ignores_hold_nothing(high):
    f = lambda a: optimize.minimize(bowl, [0.0, 0.0], (a,), "BFGS", bounds=[(None, high), (None, None)]).x[0]
    with pytest.warns(RuntimeWarning, match="cannot handle bounds"):
        assert_allclose(fad.grad(f)(2.0), 0.5)


@pytest.mark.filterwarnings("ignore:Method BFGS cannot handle")
def test_bounds_that_the_method_ignores_are_ignored():
    f = lambda a: optimize.minimize(bowl, [0, 0], a, "BFGS", bounds=[(-1, 0)] * 2, tol=1e-7).x
    value, slope = fad.jvp(f, (2.0,), (1.0,))
    assert value.max() > 0
    np.testing.assert_allclose(value, f(2.0), atol=1e-5)
    np.testing.assert_allclose(slope, (f(2.01) - f(1.99)) / 0.02, atol=1e-3)
