"""Densities, quantiles and ratios of gammas have their derivatives where they, or a parameter, reach a boundary."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import fad
from tests.helpers.modes import modes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# The function, the point, and the first two derivatives from inside the domain.
CASES = {
    "binom, one success": (lambda p: stats.binom.pmf(1, 7, p), 0.0, 7, -84),
    "binom, two": (lambda p: stats.binom.pmf(2, 7, p), 0.0, 0, 42),
    "binom, none": (lambda p: stats.binom.pmf(0, 7, p), 0.0, -7, 42),
    "binom, one failure": (lambda p: stats.binom(7, p).pmf(6), 1.0, -7, -84),
    "binom, mean": (lambda p: np.arange(9) @ stats.binom.pmf(np.arange(9), 7, p), 1.0, 7, 0),
    "binom, tail": (lambda p: stats.binom.sf(1, 7, p), 0.0, 0, 42),
    "bernoulli": (lambda p: stats.bernoulli.pmf(0, p), 1.0, -1, 0),
    "poisson": (lambda mu: stats.poisson.pmf(1, mu), 0.0, 1, -2),
    "nbinom": (lambda p: stats.nbinom.pmf(1, 3, p), 1.0, -3, -18),
    "geom": (lambda p: stats.geom.pmf(2, p), 1.0, -1, -2),
    "geom, cdf": (lambda p: stats.geom.cdf(1, p), 1.0, 1, 0),
    "multinomial": (lambda p: stats.multinomial.pmf([1, 2], 3, np.array([p, 1 - p])), 0.0, 3, -12),
    "dirichlet": (lambda x: stats.dirichlet.pdf(np.array([x, 1 - x]), [2.0, 3.0]), 0.0, 12, -48),
    "beta": (lambda x: stats.beta.pdf(x, 3, 2), 1.0, -12, -48),
    "gamma": (lambda x: stats.gamma.pdf(x, 2, scale=0.5), 0.0, 4, -16),
    "chi2": (lambda x: stats.chi2.pdf(x, 4), 0.0, 0.25, -0.25),
    "weibull": (lambda x: stats.weibull_min.pdf(x, 2), 0.0, 2, 0),
    "fisk": (lambda x: stats.fisk.pdf(x, 2), 0.0, 2, 0),
    "rayleigh": (lambda x: stats.rayleigh.pdf(x), 0.0, 1, 0),
    "genpareto": (lambda x: stats.genpareto.pdf(x, -0.5), 2.0, -0.5, 0),
    "genextreme": (lambda x: stats.genextreme.pdf(x, 0.5), 2.0, -0.5, 0),
    "genextreme, exponential": (lambda x: stats.genextreme.pdf(x, 1.0), 1.0, 1, 1),
    "genextreme, its logarithm": (lambda x: stats.genextreme.logpdf(x, 1.0), 1.0, 1, 0),
    "genextreme, lower end": (lambda x: stats.genextreme.pdf(x, -0.5), -2.0, 0, 0),
    "hmean": (lambda x: stats.hmean(np.array([x, 2, 4])), 0.0, 3, -4.5),
    "hmean, two zeros": (lambda x: stats.hmean([x, x, 1.0]), 0.0, 1.5, -1.5),
    "hmean, weighted rows": (
        lambda x: stats.hmean(np.array([[x, 2], [1 + x, 1]]), axis=1, weights=[[1, 3], [1, 1]]).sum(),
        0.0,
        4.5,
        -12.5,
    ),
    "vonmises": (lambda kappa: stats.vonmises.logpdf(0.3, kappa), 0.0, math.cos(0.3), -0.5),
    "quantile": (lambda q: stats.expon.ppf(q, scale=2), 0.0, 2, 2),
    "upper quantile": (lambda q: stats.halfcauchy.isf(q), 1.0, -math.pi / 2, 0),
    "gammainc": (lambda x: special.gammainc(2, x), 0.0, 0, 1),
    "poch": (lambda x: special.poch(x, 3), 0.0, 2, 6),
    "poch of a negative": (lambda x: special.poch(x, 2), -4.0, -7, 2),
    "beta function": (lambda x: special.beta(x, 0.5), -0.5, -2 * math.pi, -8 * math.pi * (1 - math.log(2))),
}


@modes()
@pytest.mark.parametrize("name", CASES)
def test_slope(name, derivative):
    f, x, slope, _ = CASES[name]
    assert_allclose(derivative(lambda x: f(x))(x), slope, atol=1e-12)


@pytest.mark.parametrize("name", CASES)
def test_value_and_curvature(name):
    f, x, _, curvature = CASES[name]
    assert_allclose(fad.value_and_grad(f)(x)[0], f(x), atol=1e-14)
    assert_allclose(fad.hessian(f)(x), curvature, atol=1e-11)


def test_slope_of_a_mass_that_underflows():
    assert_allclose(fad.grad(lambda p: stats.binom.pmf(2, 7, p))(1e-200), 42e-200)
