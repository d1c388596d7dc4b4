"""`rvs` gives SciPy's numbers when it is traced, and has derivatives."""

import numpy as np
import pytest
from scipy import stats

import fad
from fad.overrides.scipy.stats import sampling, univariate

COV = np.array([[2.0, 0.5], [0.5, 1.0]])
SHAPES = {"bernoulli": (0.4,), "binom": (5, 0.4), "nbinom": (5, 0.4), "geom": (0.4,), "betabinom": (5, 1.2, 2.0)}
FAMILIES = {kind.__name__.removesuffix("_gen") for kind in sampling._TRACED_SAMPLERS} | univariate.FORMULAS.keys()


def same_state(a, b):
    return a.bit_generator.state == b.bit_generator.state


@pytest.mark.parametrize("name", sorted(FAMILIES | {"lomax", "rice"}))
def test_univariate_draws_are_scipys(name):
    family = getattr(stats, name)
    shapes = SHAPES.get(name, (2.0, 3.0)[: family.numargs])

    def f(rng, loc, *given):
        return family.rvs(*given, loc, size=3, random_state=rng), family(*shapes, loc=loc).rvs(random_state=rng)

    first, second = np.random.default_rng(0), np.random.default_rng(0)
    for found, expected in zip(fad.jit(f, backend="numpy")(first, 1, *shapes), f(second, 1, *shapes), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12, strict=True)
    assert same_state(first, second)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, a: stats.multivariate_normal.rvs(a, COV, 3, rng),
        lambda rng, a: stats.multivariate_normal(a, a[0] * COV).rvs(random_state=rng),
        lambda rng, a: stats.multivariate_normal.rvs(a, stats.Covariance.from_diagonal([1, 2]), 2, rng),
        lambda rng, a: stats.multivariate_t.rvs(a, COV, a[1], size=2, random_state=rng),
        lambda rng, a: stats.dirichlet.rvs(a, random_state=rng),
        lambda rng, a: stats.dirichlet(a, seed=rng).rvs(2),
        lambda rng, a: stats.wishart(3, COV).rvs(2, rng) * stats.ortho_group.rvs(2, random_state=rng),
        lambda rng, a: stats.gamma(a, scale=a).rvs((3, 2), rng) + stats.norm.rvs(a, random_state=7),
        lambda rng, a: fad.scipy.stats.norm.rvs(0, 1, 2, random_state=rng) + stats.norm.rvs(a, 0, random_state=rng),
    ],
)
def test_other_calls(draw):
    first, second, a, jitted = np.random.default_rng(0), np.random.default_rng(0), np.array([1.5, 2.5]), fad.jit(draw)
    for _ in range(2):
        np.testing.assert_allclose(jitted(first, a), draw(second, a), rtol=1e-12, strict=True)
    assert same_state(first, second)


def test_the_default_generator_and_a_traced_seed(run):
    f = lambda seed: stats.t.rvs(3) + stats.norm(1).rvs() + stats.uniform.rvs(random_state=seed)
    np.random.seed(0)
    expected = [f(1), f(2)]
    np.random.seed(0)
    assert list(map(run(f), (1, 2))) == expected


@pytest.mark.parametrize("name", ["gamma", "beta", "t", "chi2", "chi", "lognorm", "weibull_min", "invgamma", "lomax"])
def test_a_draw_keeps_its_quantile(name):
    family = getattr(stats, name)
    law = lambda a: family(*[a, 2.0][: family.numargs], loc=a, scale=a)
    x, slope = fad.jvp(lambda a: law(a).rvs(4, np.random.default_rng(0)), (3.0,), (1.0,))
    levels = law(3.0).cdf(x)
    np.testing.assert_allclose(slope, (law(3.0001).ppf(levels) - law(2.9999).ppf(levels)) / 2e-4, rtol=1e-5)


def test_the_mean_derivative_with_respect_to_a_covariance():
    def product(r):
        x = stats.multivariate_normal.rvs([0, 0], np.eye(2) + r * (1 - np.eye(2)), 5000, np.random.default_rng(0))
        return np.mean(x[:, 0] * x[:, 1])

    assert fad.grad(product)(0.0) == pytest.approx(1, abs=0.06)


def test_a_sampler_that_is_not_known_to_be_smooth_has_no_derivative():
    with pytest.raises(fad.errors.UnsupportedError, match="no derivative"):
        fad.grad(lambda b: stats.geninvgauss.rvs(1.0, b, random_state=0))(1.0)


@pytest.mark.parametrize("draw", [lambda a: stats.gamma.rvs(-a), lambda a: stats.norm.rvs(0, -a), stats.rice.rvs])
def test_bad_parameters(draw):
    with pytest.raises(ValueError, match="Domain error"):
        fad.jit(draw, backend="numpy")(1.0 if draw != stats.rice.rvs else -1.0)
