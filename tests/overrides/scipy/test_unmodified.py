"""SciPy's own special functions and distributions in the user's code, reached by the call-site hooks."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
from scipy.special import gammaln, logsumexp, softmax
from scipy.stats import norm

import fad
from fad.errors import UnsupportedError

DATA = np.array([0.3, 1.1, 2.4])
PRIOR = scipy.stats.gamma(2.0, scale=3.0)
PROPOSAL = scipy.stats.multivariate_normal([0.0, 1.0], [[2.0, 0.3], [0.3, 1.0]])
WEIGHTS = scipy.stats.dirichlet([2.0, 3.0])
LOG_DENSITY = scipy.stats.t.logpdf


def special_functions(v):
    return gammaln(v).sum() + logsumexp([v[0], 2 * v[1]]) + scipy.special.polygamma(1, v[0]) + gammaln([v[1], 2])[0]


def unfrozen(v):
    return norm.logpdf(DATA, loc=v[0], scale=v[1]).sum() + LOG_DENSITY(DATA, df=v[1]).sum()


def frozen_outside(v):
    return PRIOR.logsf(v[0]) + PROPOSAL.logpdf(v) + WEIGHTS.logpdf(softmax(v))


def frozen_inside(v):
    distributions = [scipy.stats.lognorm(v[0], scale=v[1]), scipy.stats.beta.freeze(*v, 0, 3)]
    counts = scipy.stats.poisson(mu=v[0])
    return sum(dist.logpdf(DATA).sum() + dist.mean() for dist in distributions) + counts.cdf(2) + norm(0, 2).pdf(v[0])


def multivariate_inside(v):
    cov = np.eye(2)
    cov[1, 0] = cov[0, 1] = v[0] / 2
    dist = scipy.stats.multivariate_normal(mean=[v[1], 0], cov=cov)
    return dist.logpdf(DATA[:2]) + dist.mean[0] + scipy.stats.dirichlet.logpdf([0.4, 0.6], v)


def constant_placeholders(v):
    scale = np.zeros(3)
    scale += 2
    return v[0] * scipy.stats.gumbel_l(scale=scale).pdf(DATA).sum() * scipy.stats.wald.cdf(scale).sum()


@pytest.mark.parametrize(
    "f", [special_functions, unfrozen, frozen_outside, frozen_inside, multivariate_inside, constant_placeholders]
)
def test_value_and_gradient(run, f):
    v = np.array([0.7, 1.6])
    value, gradient = run(fad.value_and_grad(f))(v)
    assert value == pytest.approx(f(v), rel=1e-12)
    np.testing.assert_allclose(gradient, [(f(v + h) - f(v - h)) / 2e-6 for h in 1e-6 * np.eye(2)], rtol=1e-7, atol=1e-8)


def test_scipys_function_is_the_one_transformed():
    assert fad.grad(gammaln)(1.0) == pytest.approx(-np.euler_gamma)
    assert fad.grad(norm.logpdf)(2.0) == -2
    assert fad.grad(logsumexp)(np.zeros(2)).tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (lambda x: scipy.special.kelvin(x)[0].real, "kelvin"),
        (lambda x: scipy.special.spence(x), "spence"),
        (lambda x: scipy.stats.vonmises.cdf(x, 1), "vonmises.cdf"),
        (lambda x: scipy.stats.gumbel_l(x).logpdf(1), "gumbel_l.logpdf"),
        (lambda x: norm.fit([x, 1])[0], "norm.fit"),
    ],
)
def test_anything_else_is_refused_by_name(f, name):
    with pytest.raises(UnsupportedError, match=f"{name}.*custom_jvp"):
        fad.grad(f)(2.0)
