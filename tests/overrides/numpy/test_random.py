"""Each method of a generator, traced, gives NumPy's numbers and types and leaves NumPy's state."""

import numpy as np
import pytest
import scipy.special
import scipy.stats

import fad

P, COV = np.array([0.2, 0.5, 0.3]), np.array([[2.0, 0.5], [0.5, 1.0]])
TABLE = np.arange(12.0).reshape(4, 3)


def shuffled(rng, x):
    rng.shuffle(x)
    return x


def filled(rng, x):
    rng.standard_normal(out=x)
    return x


def native(rng, a):
    """The draws that both classes make with no call into Python."""
    return [
        *(rng.random(), rng.random(3), rng.standard_normal((2, 3)), rng.standard_exponential(5), rng.normal()),
        *(rng.normal(a, 2 * a), rng.normal(a[0], size=())[()], rng.uniform(-1, a, (2, 3)), rng.exponential(a)),
        *(rng.laplace(a), rng.logistic(1, a), rng.gumbel(a, a), rng.poisson(a * 9), rng.poisson()),
        *(rng.permutation(7), rng.permutation(TABLE), shuffled(rng, a * 1), rng.choice(9), rng.choice(a, 4)),
        *(rng.choice(3, (2, 4), p=P), rng.choice(TABLE[:, 0], p=np.append(a, 1) / (a.sum() + 1))),
        rng.choice(20, 6, replace=False),
    ]


def native_if_new(rng, a):
    return [
        *(rng.gamma(a, 2), rng.standard_gamma(0.3, 4), rng.beta(a, 0.5), rng.chisquare(a), rng.standard_t(a)),
        *(rng.lognormal(1, 2, 3), rng.rayleigh(a), rng.weibull(a), rng.pareto(a), rng.power(a), rng.wald(a, 2)),
        *(rng.binomial(1, 0.4, 5), rng.binomial([3, 400, 9], P), rng.geometric(P), rng.standard_cauchy(2)),
        *(rng.dirichlet(a, 2), rng.dirichlet([1, 2.0])),
    ]


def on_host(rng, a):
    return [
        *(rng.f(a, 3), rng.vonmises(0, a), rng.triangular(0, a, 9), rng.zipf(1 + a), rng.logseries(P)),
        *(rng.noncentral_chisquare(a, 1), rng.negative_binomial(a, 0.5), rng.hypergeometric(5, 6, [1, 2])),
        *(rng.multinomial(10, a / a.sum(), 2), rng.choice(3, 2, False, P), rng.dirichlet([0.01, 0.05])),
    ]


def only_new(rng, a):
    return [
        *(rng.integers(5), rng.integers(-2, 2**40, 3), rng.integers(1, [2, 9], endpoint=True)),
        *(rng.integers(9, size=5, dtype=np.uint8), rng.integers(2**64, dtype=np.uint64), filled(rng, a * 1)),
        *(rng.random(3, np.float32), rng.standard_normal(dtype=np.float32), rng.standard_exponential(2, method="inv")),
        *(rng.permuted(TABLE, axis=1), rng.permuted(a), rng.permutation(TABLE, 1), rng.choice(TABLE, (2, 2), axis=1)),
        *(rng.choice(20_000, 3, False), rng.choice(20_000, 500, False), rng.choice(9, 3, False, shuffle=False)),
        *(rng.multivariate_hypergeometric([3, 4], 2), rng.multinomial([2, 3], P)),
    ]


def only_old(rng, a):
    return [rng.rand(), rng.randn(2, 3), rng.randn(), rng.randint(7), rng.randint(2, 9, 4), rng.random_sample(2)]


def to_rounding(rng, a):
    draws = [rng.lognormal(a, a), rng.multivariate_normal(a[:2], COV, 3), rng.multivariate_normal(a[:2], a[0] * COV)]
    if type(rng) is np.random.Generator:
        draws += [rng.multivariate_normal(a[:2], a[0] * COV, method="cholesky"), rng.dirichlet(a / 50)]
    return draws


def state_of(rng):
    return str(rng.get_state(False) if type(rng) is np.random.RandomState else rng.bit_generator.state)


def compare(f, make, backend, rtol=0):
    plain, traced, jitted = make(), make(), fad.jit(f, backend=backend)
    for a in ([0.4, 1.0, 3.5], [2.0, 0.1, 1.5]):
        for expected, found in zip(f(plain, np.array(a)), jitted(traced, np.array(a)), strict=True):
            assert type(found) is type(expected)
            np.testing.assert_allclose(found, expected, rtol=rtol, strict=True)
        assert state_of(traced) == state_of(plain)
    assert "1 trace," in fad.debug.explain(jitted)
    return jitted


NEW, OLD = lambda: np.random.default_rng(3), lambda: np.random.RandomState(3)


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
@pytest.mark.parametrize(
    ("f", "make"),
    [(f, make) for f in (native, native_if_new, on_host, to_rounding) for make in (NEW, OLD)]
    + [(only_new, NEW), (only_old, OLD)],
)
def test_numbers_types_and_state(f, make, backend):
    report = fad.debug.explain(compare(f, make, backend, 1e-13 * (f is to_rounding)))
    if f in (native, only_old) or (f, make) == (native_if_new, NEW):
        assert "runs in Python" not in report


@pytest.mark.parametrize("bits", ["PCG64DXSM", "MT19937", "Philox", "SFC64"])
@pytest.mark.parametrize("kind", [np.random.Generator, np.random.RandomState])
def test_each_bit_generator(bits, kind):
    def f(rng, a):
        return [rng.normal(a), rng.choice(5, 3), fad.fori_loop(0, 700, lambda i, x: x + rng.standard_normal(), a)]

    def plain(rng, a):
        return [rng.normal(a), rng.choice(5, 3), sum((rng.standard_normal() for _ in range(700)), a)]

    first, second = (kind(getattr(np.random, bits)(1)) for _ in range(2))
    jitted = fad.jit(f)
    np.testing.assert_equal(jitted(first, P), plain(second, P))
    assert state_of(first) == state_of(second)
    assert "runs in Python" not in fad.debug.explain(jitted)


def test_the_functions_of_np_random(run):
    def f(x):
        return x + np.random.randn(3) * np.random.rand() + np.random.ranf() + np.random.normal(x)

    np.random.seed(4)
    expected = [f(P), f(P), np.random.randn()]
    np.random.seed(4)
    g = run(f)
    np.testing.assert_equal([g(P), g(P), np.random.randn()], expected)


def test_a_scalar_draw_does_not_widen_float32(run):
    rng = np.random.default_rng(0)
    assert run(lambda x: x * rng.normal())(np.ones(2, np.float32)).dtype == np.float32


@pytest.mark.parametrize(
    "bad",
    [
        lambda rng, a: rng.normal(0, -a),
        lambda rng, a: rng.gamma(-a),
        lambda rng, a: rng.beta(1, 0 * a),
        lambda rng, a: rng.poisson(np.nan * a),
        lambda rng, a: rng.binomial(3, 2 * a),
        lambda rng, a: rng.integers(3, a.astype(int)),
        lambda rng, a: rng.zipf(a),
        lambda rng, a: rng.normal(a, size=3),
        lambda rng, a: rng.choice(2, p=a),
        lambda rng, a: rng.choice(a, 3, replace=False),
        lambda rng, a: rng.dirichlet(-a),
    ],
)
def test_bad_parameters_raise_as_in_numpy(run, bad):
    with pytest.raises(ValueError):
        run(bad)(np.random.default_rng(0), np.ones(2))


def test_an_unknown_keyword_raises_as_in_numpy(run):
    with pytest.raises(TypeError, match="keyword"):
        run(lambda rng, a: rng.normal(a, sigma=1))(np.random.default_rng(0), 1.0)


QUANTILES = {
    "gamma": (lambda rng, a: rng.gamma(a, 2.0, 5), lambda a: scipy.stats.gamma(a, scale=2)),
    "beta a": (lambda rng, a: rng.beta(a, 1.5, 5), lambda a: scipy.stats.beta(a, 1.5)),
    "beta b": (lambda rng, a: rng.beta(2.0, a, 5), lambda a: scipy.stats.beta(2, a)),
    "student": (lambda rng, a: rng.standard_t(a, 5), scipy.stats.t),
    "chisquare": (lambda rng, a: rng.chisquare(a, 5), scipy.stats.chi2),
    "weibull": (lambda rng, a: rng.weibull(a, 5), scipy.stats.weibull_min),
    "pareto": (lambda rng, a: rng.pareto(a, 5), scipy.stats.lomax),
    "power": (lambda rng, a: rng.power(a, 5), scipy.stats.powerlaw),
}


@pytest.mark.parametrize("name", QUANTILES)
@pytest.mark.parametrize("a", [0.6, 7.0])
def test_a_draw_keeps_its_quantile(name, a):
    draw, law = QUANTILES[name]
    f = lambda a: draw(np.random.default_rng(0), a)
    levels, h = law(a).cdf(f(a)), 1e-3 * a
    below, at, above = (law(a + step).ppf(levels) for step in (-h, 0, h))
    for derivative in (fad.jacfwd(f), fad.jit(fad.jacrev(f), backend="numpy")):
        np.testing.assert_allclose(derivative(a), (above - below) / (2 * h), rtol=2e-4)
    np.testing.assert_allclose(fad.jacfwd(fad.jacfwd(f))(a), (above - 2 * at + below) / h**2, rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("draw", "cdf", "law"),
    [
        (lambda rng, a: rng.standard_gamma(a), scipy.special.gammainc, scipy.stats.gamma),
        (lambda rng, a: rng.standard_t(a), scipy.special.stdtr, scipy.stats.t),
        (lambda rng, a: rng.beta(a, 3), lambda a, x: scipy.special.betainc(a, 3, x), lambda a: scipy.stats.beta(a, 3)),
    ],
)
def test_compiled_derivatives_over_a_wide_range(draw, cdf, law):
    a = np.geomspace(0.05, 1e5, 200)
    jitted = fad.jit(lambda a, rng: fad.jvp(lambda a: draw(rng, a), (a,), (np.ones(200),)))
    x, slope = jitted(a, np.random.default_rng(0))
    expected = -fad.grad(lambda a: np.sum(cdf(a, x)))(a) / law(a).pdf(x)
    np.testing.assert_allclose(slope, expected, rtol=1e-8)
    assert "runs in Python" not in fad.debug.explain(jitted)


@pytest.mark.parametrize("alpha", [[0.5, 2.0, 4.0], [0.09, 0.05, 0.07]])
def test_the_mean_derivative_of_a_dirichlet_draw(alpha):
    alpha, rng = np.array(alpha), np.random.default_rng(0)
    expected = fad.grad(lambda a: a[0] / a.sum())(alpha)
    found = fad.grad(lambda a: np.mean(rng.dirichlet(a, 4000)[:, 0]))(alpha)
    np.testing.assert_allclose(found, expected, atol=0.12 * np.abs(expected).max())


def test_a_gamma_draw_that_underflows_has_a_finite_derivative():
    x, slope = fad.jvp(lambda a: np.random.default_rng(0).gamma(a, size=200), (1e-3,), (1.0,))
    assert (x == 0).any()
    assert np.isfinite(slope).all()


@pytest.mark.parametrize(
    "draw", [lambda rng, a: rng.vonmises(0, a), lambda rng, a: rng.multivariate_normal([0, 0], a * COV)[0]]
)
def test_a_missing_derivative_is_refused(run, draw):
    with pytest.raises(fad.errors.UnsupportedError, match="no derivative"):
        run(fad.grad(draw, 1))(np.random.default_rng(0), 1.0)


def test_a_routine_that_disagrees_with_numpy_is_not_used(monkeypatch):
    from fad.backends.llvm.library import draws as library

    monkeypatch.setitem(library._EXPORTED, "standard_cauchy", ("standard_normal", {}, ()))
    monkeypatch.setattr(library, "_verified", library._verified.__wrapped__)
    jitted = compare(lambda rng, a: [rng.standard_cauchy(3)], NEW, "llvm")
    assert "draw of standard_cauchy runs in Python" in fad.debug.explain(jitted)
