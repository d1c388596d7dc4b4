"""Every distribution and method against SciPy, inside and outside the support, and its derivatives."""

import itertools
import pickle

import numpy as np
import pytest
import scipy.stats

import fad
from fad.errors import UnsupportedError
from fad.overrides.scipy.stats.methods import DropIn
from fad.scipy import stats

CONTINUOUS = {
    **dict.fromkeys(["norm", "expon", "uniform", "laplace", "cauchy", "logistic", "halfnorm"], ()),
    **dict.fromkeys(["halfcauchy", "rayleigh", "gumbel_r"], ()),
    **dict.fromkeys(["t", "gamma", "chi2", "lognorm", "weibull_min", "invgamma"], (2.6,)),
    "beta": (2.6, 0.7),
}
DISCRETE = {"poisson": (2.6,), "binom": (5.0, 0.3), "bernoulli": (0.3,), "nbinom": (2.6, 0.3)}
SHAPES = CONTINUOUS | DISCRETE
TAILS = ["cdf", "sf", "logcdf", "logsf"]
POINTS = np.array([-np.inf, -30, -1, 0, 1e-9, 0.3, 0.5, 0.9, 1, 2, 2.5, 5, 6, 25, np.nan])
PARAMETERS = np.array([-1, 0, 0.3, 1, 2, 5, 7.5, np.nan])


def methods(name):
    """Those that take a point, and those that do not."""
    if name in DISCRETE:
        return ["pmf", "logpmf", *TAILS], ["mean", "var", "std"] + ["entropy"] * (name == "bernoulli")
    return ["pdf", "logpdf", *TAILS, "ppf", "isf"], ["mean", "var", "std", "median", "entropy"]


def everything(library, name, x, *parameters):
    dist, (at_point, summaries) = getattr(library, name), methods(name)
    results = {method: getattr(dist, method)(x, *parameters) for method in at_point}
    return results | {method: getattr(dist, method)(*parameters) for method in summaries}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", SHAPES)
def test_values_are_scipys(name):
    placements = [(0.0,), (1.0,)] if name in DISCRETE else [(0.0, 1.0), (-1.0, 2.0), (0.0, 0.0), (0.0, -1.0)]
    grid = itertools.product(*[PARAMETERS] * len(SHAPES[name]), placements)
    args = [POINTS[:, None], *np.array([(*shapes, *placement) for *shapes, placement in grid]).T]
    want = everything(scipy.stats, name, *args)
    if name in DISCRETE:  # past the support, SciPy's logcdf alone overlooks invalid parameters
        want["logcdf"][np.isnan(want["cdf"])] = np.nan
    f = lambda *args: everything(stats, name, *args)
    for got in (fad.vjp(f, *args)[0], fad.make_program(f)(*args)(*args)):
        for method in want:
            np.testing.assert_allclose(got[method], want[method], 1e-10, 1e-14, err_msg=method, strict=True)


@pytest.mark.parametrize("name", SHAPES)
def test_derivatives(name):
    if name in DISCRETE:
        *fixed, last = SHAPES[name]
        free = [*fixed, last] if name == "nbinom" else [last]
        f = lambda *free: everything(
            stats, name, np.array([0, 0 if name == "bernoulli" else 3]), *fixed[: len(SHAPES[name]) - len(free)], *free
        )
    else:
        free = [np.array([0.2, 0.8]), *SHAPES[name], -0.1, 1.3]
        f = lambda *free: everything(stats, name, *free)
    finite = [method for method, value in f(*free).items() if np.isfinite(value).all()]
    fad.testing.check_grads(lambda *free: [value for method, value in f(*free).items() if method in finite], free, 2)


@pytest.mark.parametrize("name", SHAPES)
def test_no_nan_leaks_from_outside_the_support_or_from_invalid_parameters(name):
    x = np.array([-np.inf, -7, -2, 0.25, 1, 40, np.inf, np.nan])[:, None]
    *fixed, last = SHAPES[name] if name in DISCRETE else (*SHAPES[name], 0.125, 1.5)

    def total(parameter):
        results = everything(stats, name, x, *fixed, parameter * np.array([1, -1, 0 if name in CONTINUOUS else -2]))
        return sum(np.where(np.isfinite(value), value, 0).sum() for value in results.values())

    slopes = [fad.grad(total)(last), fad.jvp(total, (last,), (1.0,))[1], fad.grad(fad.grad(total))(last)]
    assert np.isfinite(slopes).all()
    assert slopes[0] == pytest.approx(slopes[1])


def test_far_tails_of_the_normal(run):
    value, slope = run(fad.value_and_grad(lambda x: stats.norm.logsf(x, loc=1, scale=2)))(2001.0)
    assert value == pytest.approx(scipy.stats.norm.logsf(1000), rel=1e-14)
    assert slope == pytest.approx(-(1000 + 1e-3 - 2e-9) / 2, rel=1e-14)


def test_student_with_infinite_df(run):
    f = lambda x: stats.t.logpdf(x, np.inf) + stats.t.cdf(x, np.inf)
    assert run(fad.grad(f))(0.5) == pytest.approx(scipy.stats.norm.pdf(0.5) - 0.5)


def test_freezing(run):
    prior = stats.gamma(2.0, scale=3.0)

    def f(v):
        dist = stats.norm(v[0], scale=v[1])
        return dist.logpdf(1.0) + prior.logpdf(x=v[1]) + dist.std() + dist.interval(0.5)[0] - dist.ppf(q=0.25)

    np.testing.assert_allclose(run(fad.grad(f))(np.array([0.0, 2.0])), [1 / 4, 1 / 8 - 1 / 2 + 1 / 2 - 1 / 3 + 1])


def test_plain_calls_are_scipys_own():
    dist = pickle.loads(pickle.dumps(stats.gamma(2.0)))
    assert dist.rvs(random_state=0) == scipy.stats.gamma(2.0).rvs(random_state=0)
    assert (dist.args, stats.gamma.name, stats.norm.fit([1.0, 3.0])) == ((2.0,), "gamma", (2, 1))


COV = np.array([[2.0, 99.0], [0.5, 1.0]])  # the upper triangle is not read


@pytest.mark.parametrize(
    ("x", "mean", "cov"),
    [
        ((2,), (2,), COV),
        ((3, 1, 2), (2,), COV),
        ((), (2,), 2.0),
        ((3, 2), (2,), [2.0, 3.0]),
        ((4,), (), 2.0),
        ((1, 2), None, COV),
    ],
)
def test_multivariate_normal_takes_scipys_shapes(x, mean, cov):
    rng = np.random.default_rng(0)
    x, mean, cov = rng.normal(size=x), mean if mean is None else rng.normal(size=mean), np.array(cov)
    want = scipy.stats.multivariate_normal.pdf(x, mean, cov)
    dist = stats.multivariate_normal
    for f, arg in [
        (lambda cov: dist.pdf(x, mean, cov=cov), cov),
        (lambda cov: dist(mean, cov, allow_singular=True).pdf(x), cov),
        (dist(mean, cov).pdf, x),
    ]:
        np.testing.assert_allclose(fad.vjp(f, arg)[0], want, rtol=1e-12, strict=True)
        fad.testing.check_grads(f, [arg], 1)


def test_dirichlet(run):
    x, alpha = np.array([0.2, 0.3, 0.5]), np.array([0.5, 2.0, 3.0])
    summary = lambda dist: (dist.pdf(x), dist.logpdf(x[:2]), dist.mean(), dist.var(), dist.entropy())
    for got, want in zip(run(lambda a: summary(stats.dirichlet(a)))(alpha), summary(scipy.stats.dirichlet(alpha))):
        np.testing.assert_allclose(got, want, rtol=1e-13, strict=True)
    by_point = run(fad.grad(stats.dirichlet(alpha).logpdf))
    np.testing.assert_allclose(by_point(x), (alpha - 1) / x)
    with pytest.raises(ValueError, match="simplex"):
        by_point(2 * x)


class Narrowed(type(scipy.stats.norm)):
    def _logpdf(self, x):
        return -x * x


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: stats.vonmises.cdf(x, 1.0), "scipy.stats.vonmises.cdf"),
        (lambda x: stats.gumbel_l(x).cdf(1.0), "scipy.stats.gumbel_l.cdf"),
        (lambda x: stats.poisson.ppf(0.5, x), "scipy.stats.poisson.ppf"),
        (lambda x: stats.multivariate_normal.cdf([x, x], [0, 0]), "scipy.stats.multivariate_normal.cdf"),
        (lambda x: stats.multivariate_normal([x, x]).cdf([0, 0]), "scipy.stats.multivariate_normal.cdf"),
        (lambda x: stats.invwishart.logpdf(x, 3, 1.0), "scipy.stats.invwishart.logpdf"),
        (lambda x: DropIn(Narrowed(name="narrowed")).logpdf(x), "narrowed.logpdf"),
    ],
)
def test_anything_else_is_refused_by_name(f, message):
    with pytest.raises(UnsupportedError, match=f"{message}.*custom_jvp"):
        fad.grad(f)(2.0)


def test_a_singular_covariance_needs_leave():
    with pytest.raises(np.linalg.LinAlgError):
        fad.grad(lambda x: stats.multivariate_normal.logpdf([x, x], None, np.ones((2, 2))))(1.0)
    with pytest.raises(ValueError, match="semidefinite"):
        fad.grad(lambda x: stats.multivariate_normal.logpdf([x, x], None, np.diag([1, -1]), True))(1.0)


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_a_singular_covariance_has_its_derivatives_at_constant_rank(rank):
    def f(factor, library=stats):
        cov, x = factor @ factor.T, np.cos(np.arange(3.0 * rank)).reshape(3, rank) @ factor.T
        normal = library.multivariate_normal
        density = normal(factor[:, 0], cov, allow_singular=True).logpdf(x)
        return np.hstack([density, normal.entropy(None, cov), library.multivariate_t.logpdf(x, None, cov, 3)])

    factors = np.stack([np.eye(4, rank), np.eye(4, rank) + np.sin(np.arange(4.0 * rank) ** 2).reshape(4, rank)])
    want = [f(factor, scipy.stats) for factor in factors]
    np.testing.assert_allclose(fad.jit(fad.vmap(f))(factors), want, rtol=1e-12)
    for factor in factors:  # the first has repeated eigenvalues
        fad.testing.check_grads(f, [factor], 2)


def test_a_singular_normal_is_zero_outside_its_support():
    points = np.array([[1.0, 0.0, 1e-6], [1.0, 0.1, 0.0]])
    covariance = scipy.stats.Covariance.from_diagonal([2.0, 0.0, 1e-12])  # SciPy takes its rank to be 2
    value, pullback = fad.vjp(stats.multivariate_normal(None, covariance).logpdf, points)
    np.testing.assert_allclose(value, scipy.stats.multivariate_normal(None, covariance).logpdf(points))
    np.testing.assert_allclose(pullback(np.ones(2))[0], [[-0.5, 0, -1e6], [0, 0, 0]])
