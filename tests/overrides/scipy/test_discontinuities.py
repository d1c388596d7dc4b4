"""Steps, jumps and singularities in what a solver is given: the derivative is right, or it is refused."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import fad
from fad.errors import ConvergenceError, UnsupportedError
from tests.helpers.modes import modes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
INF = np.inf


def quad(f, low, high, **options):
    return lambda a: integrate.quad(lambda x: f(x, a), low, high, **options)[0]


# The integral as a function of a parameter, a value of that, and the derivative there.
INTEGRALS = {
    "survival": (quad(lambda x, a: stats.norm.sf(x, a, 0.1), 0, 100), 12.0, 1),
    "step on a midpoint": (quad(lambda x, a: special.expit(1e3 * (a - x)), 0, 100), 50.0, 1),
    "step on a quarter": (quad(lambda x, a: special.expit(1e4 * (a - x)), 0, 100), 25.0, 1),
    "step on an end": (quad(lambda x, a: special.expit(1e4 * (a - x)), 0, 100), 0.0, 0.5),
    "very steep step": (quad(lambda x, a: np.tanh(1e7 * (x - a)), 0, 1), 0.37, -2),
    "small step on a slope": (quad(lambda x, a: x + 1e-4 * np.tanh(1e4 * (x - a)), 0, 1), 0.37, -2e-4),
    "two steps": (quad(lambda x, a: special.erf(300 * (x - a)) + special.erf(300 * (x - 3 * a)), 0, 9), 2.2, -8),
    "backwards": (quad(lambda x, a: stats.norm.sf(x, a, 0.01), 100, 0), 12.0, -1),
    "to infinity": (quad(lambda x, a: stats.norm.sf(x, a, 0.01), 0, INF), 12.0, 1),
    "from infinity": (quad(lambda x, a: stats.norm.cdf(x, a, 0.01), -INF, 3), -12.0, -1),
    "whole line": (quad(lambda x, a: np.exp(-x * x) * special.ndtr(1e6 * (a - x)), -INF, INF), 0.0, 1),
    "peak": (quad(lambda x, a: x * stats.norm.pdf(x, a, 0.01), 0, 100, points=[11.9, 12.1]), 12.0, 1),
    "tail that overflows": (quad(lambda x, a: np.exp(0.3 * x) * np.exp(-a * x), 0, INF), 2.5, -1 / 2.2**2),
    "heavy tail": (quad(lambda x, a: x**-a, 1, INF), 1.5, -4),
    "oscillation": (quad(lambda x, a: np.cos(a * x), 0, 1), 40 * np.pi, 1 / (40 * np.pi)),
    "kink": (quad(lambda x, a: abs(x - a), 0, 1), 0.37, -0.26),
    "cusp": (quad(lambda x, a: np.sqrt(abs(x - a)), 0, 1), 0.37, 0.37**0.5 - 0.63**0.5),
    "half disc": (quad(lambda x, a: np.sqrt(np.maximum(a * a - x * x, 0)), -2, 2), 1.3, 1.3 * np.pi),
    "moving ends": (lambda a: integrate.quad(lambda x: np.sqrt(a * a - x * x), -a, a)[0], 1.3, 1.3 * np.pi),
    "fixed jump": (quad(lambda x, a: a * (x - 0.3) / abs(x - 0.3), 0, 1), 2.0, 0.4),
    "fixed jump of no height": (quad(lambda x, a: a * np.sign(x - 0.3), 0, 1), 0.0, 0.4),
    "fixed jump, tiny parameter": (quad(lambda x, a: 1e-18 * np.sign(x - 0.3) / a, 0, 1), 1e-9, -0.4),
    "fixed stairs": (quad(lambda x, a: a * np.floor(x), 0, 4), 2.0, 6),
    "singular end": (quad(lambda x, a: x**a, 0, 1), -0.5, -4),
    "singular upper end": (quad(lambda x, a: a / math.sqrt(1 - x * x), 0, 1), 2.0, np.pi / 2),
    "gamma function": (quad(lambda x, a: x ** (a - 1) * np.exp(-x), 0, INF), 0.5, np.pi**0.5 * special.psi(0.5)),
    "fixed singularity": (quad(lambda x, a: a / np.sqrt(abs(x - 0.36)), 0, 1, points=[0.36]), 2.0, 2.8),
    "removable": (quad(lambda x, a: np.sin(a * x) / x, 0, 1), 2.0, np.sin(2) / 2),
    "cancellation": (quad(lambda x, a: (1 - np.cos(a * x)) / x**2, 0, 1), 2.0, special.sici(2)[0]),
    "Planck": (quad(lambda x, a: x / (np.exp(x / a) - 1), 0, INF), 2.0, 2 * np.pi**2 / 3),
    "float32": (quad(lambda x, a: np.sin((a * x).astype("f4")), 0, 1, epsabs=1e-5), np.float64(np.pi), -2 / np.pi**2),
    "empty": (quad(lambda x, a: a * x, 1, 1), 2.0, 0),
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_derivative_of_an_integral(name):
    f, a, slope = INTEGRALS[name]
    assert_allclose([fad.grad(f)(a), fad.jacfwd(f)(a)], slope, rtol=1e-6)


@modes()
def test_steep_integrand_with_several_parameters(derivative):
    f = quad(lambda x, p: 2 * x * stats.norm.sf(x, *p), 0, 100)  # the mean square
    assert_allclose(derivative(f)(np.array([12.0, 0.05])), [24, 0.1], rtol=1e-6)


def test_curvature_of_a_steep_integral():
    f = quad(lambda x, a: 3 * x * x * stats.norm.sf(x, a, 0.02), 0, 100)
    assert_allclose([fad.hessian(f)(12.0), fad.jit(fad.jacfwd(fad.jacfwd(f)))(12.0)], 72, rtol=1e-6)


SIGNS = {
    "sign": np.sign,
    "quotient": lambda v: v / abs(v),
    "inverted quotient": lambda v: abs(v) / v,
    "root": lambda v: v / np.sqrt(v * v),
    "power": lambda v: v * (v * v) ** -0.5,
    "regularised": lambda v: v / (abs(v) + 1e-15),
    "floor": lambda v: 2 * np.floor(v / 100) + 1,
    "arctan": lambda v: 2 / np.pi * (np.arctan(1 / v) + np.arctan(v)),
    "tanh": lambda v: np.tanh(1e14 * v),
    "clip": lambda v: np.clip(v / 1e-14, -1, 1),
    "logistic": lambda v: 2 * special.expit(1e16 * v) - 1,
}


@pytest.mark.parametrize("height", [1, 1e-6])
@pytest.mark.parametrize("name", SIGNS)
def test_moving_jump_in_an_integrand(name, height):
    with pytest.raises(UnsupportedError, match="jumps"):
        fad.grad(quad(lambda x, a: a * x + height * SIGNS[name](x - a), 0, 1))(0.37)


SINGULAR = {
    "logarithm": quad(lambda x, a: np.log(abs(x - a)), 0, 1, points=[0.37]),
    "unannounced": quad(lambda x, a: np.log((x - a) ** 2), 0, 1, limit=200),
    "pole": quad(lambda x, a: abs(x - a) ** -0.5, 0, 1, points=[0.37]),
    "at a moving end": lambda a: integrate.quad(lambda x: 1 / np.sqrt(a - x), 0, a)[0],
    "at the origin of the whole line": quad(
        lambda x, a: np.exp(-x * x) * (x + 0.37 - a) / abs(x + 0.37 - a), -INF, INF
    ),
}


@modes("llvm")
@pytest.mark.parametrize("name", SINGULAR)
def test_moving_singularity(name, derivative):
    with pytest.raises(UnsupportedError, match="singular"):
        derivative(SINGULAR[name])(0.37)


SOLVERS = {
    "fad": lambda f, v: fad.solvers.odeint(lambda y, t: f(y), v, [0, 2])[1],
    "odeint": lambda f, v: integrate.odeint(lambda y, t: f(y), v, [0, 2])[1, 0],
    "solve_ivp": lambda f, v: integrate.solve_ivp(lambda t, y: f(y), (0, 2), [v]).y[0, -1],
}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", SIGNS)
def test_dry_friction(name, solver):
    with pytest.raises((UnsupportedError, ConvergenceError)):
        fad.grad(lambda v: SOLVERS[solver](lambda y: -1 - 0.3 * SIGNS[name](y), v))(1.1)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("gain", [1e2, 1e4, 1e6, 1e7, 1e8, 1e9, 1e10, 1e12])
def test_smoothed_friction(gain, solver):
    try:
        slope = fad.grad(lambda v: SOLVERS[solver](lambda y: -1 - 0.3 * np.tanh(gain * y), v))(1.1)
    except (UnsupportedError, ConvergenceError):
        assert gain > 1e6
    else:
        assert_allclose(slope, 0.7 / 1.3, rtol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_small_jump_in_a_field(solver):
    with pytest.raises(UnsupportedError, match="jumps"):
        fad.grad(lambda v: SOLVERS[solver](lambda y: -1 - y - 1e-4 * np.sign(y), v))(1.1)


@pytest.mark.parametrize("solver", SOLVERS)
def test_smooth_fields_that_are_watched(solver):
    at_rest = lambda k: SOLVERS[solver](lambda y: 40 * (1 - k * y / abs(y) * y), 3.0)
    assert_allclose(fad.grad(at_rest)(2.0), -0.25, rtol=1e-6)
    draining = lambda v: SOLVERS[solver](lambda y: -y / np.sqrt(y), v)
    assert_allclose(fad.grad(draining)(9.0), 2 / 3, rtol=1e-6)


FINDERS = {
    "brentq": lambda f: optimize.brentq(f, -3, 3),
    "bisect": lambda f: optimize.bisect(f, -3, 3),
    "root_scalar": lambda f: optimize.root_scalar(f, bracket=(-3, 3)).root,
}


@pytest.mark.parametrize("height", [1e-3, 1e-6, 1e-9])
@pytest.mark.parametrize("name", ["sign", "regularised", "floor", "tanh"])
@pytest.mark.parametrize("finder", FINDERS)
def test_root_on_a_jump(finder, name, height):
    with pytest.raises((UnsupportedError, ConvergenceError)):
        fad.grad(lambda a: FINDERS[finder](lambda x: height * SIGNS[name](x - a) + x - 0.5))(0.5)


@modes()
def test_root_on_a_jump_has_a_value_but_no_derivative(derivative):
    f = lambda a: optimize.brentq(lambda x: np.where(x > a, 1e-5, -1e-5) + x - 0.5, -3, 3)
    assert_allclose(fad.jit(f)(0.5), 0.5)
    with pytest.raises(UnsupportedError, match="jumps"):
        derivative(f)(0.5)


ROOTS = {
    "steep": lambda x, a: 1e-3 * np.tanh(1e7 * (x - a)) + x - a,
    "beside a kink": lambda x, a: x - a + 9 * np.maximum(x - a - 1e-9, 0),
    "beside a jump": lambda x, a: x - a + (x > a + 1e-6),
    "cancellation": lambda x, a: (x + 1e8) - 1e8 - a,
    "float32": lambda x, a: (x * np.ones(())).astype("f4") - a * np.ones(()),
}


@pytest.mark.parametrize("name", ROOTS)
def test_true_roots_are_not_refused(name):
    slope = fad.jit(fad.grad(lambda a: optimize.brentq(lambda x: ROOTS[name](x, a), -3, 3)), backend="numpy")
    assert_allclose([slope(a) for a in np.random.default_rng(0).uniform(-2, 2, 100)], 1, rtol=1e-6)


def test_a_loose_tolerance_is_no_jump():
    f = lambda a: optimize.bisect(lambda x: np.exp(x) - a, -3, 3, xtol=1e-2)
    assert_allclose(fad.grad(f)(2.0), 0.5, rtol=1e-2)
