"""Derivatives of scipy.special against mpmath, in the tails and at the points where the usual formulas fail."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special

import fad
from fad.errors import UnsupportedError
from fad.scipy import special


def lower_gamma(a, x):
    return mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def upper_gamma(a, x):
    return mp.gammainc(a, x, regularized=True)


def lower_beta(a, b, x):
    series = mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
    return x**a * (1 - x) ** b / (a * mp.beta(a, b)) * series


def student(df, t):
    tail = lower_beta(df / 2, mp.mpf(0.5), df / (df + t * t)) / 2
    return tail if t < 0 else 1 - tail


def log_ndtr(x):
    return mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x))


def boxcox(x, power):
    return mp.log(x) * mp.hyp1f1(1, 2, power * mp.log(x))


def of_order(name, order):
    return lambda x: getattr(special, name)(order, x)


def spherical(bessel, n):
    return lambda x: mp.sqrt(mp.pi / (2 * abs(x))) * bessel(n + 0.5, abs(x)) * mp.sign(x) ** n


def result(name, i):
    return lambda *x: getattr(special, name)(*x)[i]


def harmonic(theta, phi):
    return special.sph_harm_y(5, -2, theta, phi).imag


# The function, its definition in mpmath, and the points.
CASES = {
    "gamma": (special.gamma, mp.gamma, [1e-8, -2.5, 150.0]),
    "gammaln": (special.gammaln, lambda x: mp.re(mp.loggamma(x)), [1e-20, -3.3, 1e12]),
    "rgamma": (special.rgamma, mp.rgamma, [0.0, -3.0, -7.25, 40.0]),
    "polygamma": (of_order("polygamma", 2), lambda x: mp.psi(2, x), [1e-3, -1.25, 1e6]),
    "betaln": (special.betaln, lambda a, b: mp.log(mp.beta(a, b)), [(1e10, 2.0), (101.0, 0.5), (1e-6, 3.0)]),
    "poch": (special.poch, mp.rf, [(1e9, 0.5), (2.5, -1.25), (200.0, -150.5)]),
    "binom": (special.binom, mp.binomial, [(2.0, 3.0), (4.5, -2.0), (1e8, 2.0), (-1.5, 2.0)]),
    "zeta": (special.zeta, mp.zeta, [-12.5, -2.0, -0.4, 0.0, 1.001, 30.0]),
    "zeta, Hurwitz": (special.zeta, mp.zeta, [(1.5, 0.01), (20.0, 30.0), (3.0, 1e5)]),
    "erfc": (special.erfc, mp.erfc, [-3.0, 25.0]),
    "erfcx": (special.erfcx, lambda x: mp.erfc(x) * mp.exp(x * x), [-10.0, 0.0, 2.1, 2.2, 1e8]),
    "dawsn": (special.dawsn, lambda x: mp.sqrt(mp.pi) / 2 * mp.erfi(x) * mp.exp(-x * x), [0.5, 24.0, -26.0, 1e7]),
    "erfinv": (special.erfinv, mp.erfinv, [0.25, 1 - 1e-12]),
    "log_ndtr": (special.log_ndtr, log_ndtr, [-1e9, -40.0, -3.1, -2.9, 30.0]),
    "expit": (special.expit, lambda x: 1 / (1 + mp.exp(-x)), [-600.0, 60.0]),
    "log_expit": (special.log_expit, lambda x: -mp.log1p(mp.exp(-x)), [-60.0, 0.0, 600.0]),
    "exprel": (special.exprel, lambda x: mp.hyp1f1(1, 2, x), [-1e6, -1.5, 0.0, 1e-9, 600.0]),
    "boxcox": (special.boxcox, boxcox, [(3.0, 0.0), (0.2, 1e-10), (1e-8, 2.0), (50.0, -3.0)]),
    "lambertw": (lambda x: special.lambertw(x).real, mp.lambertw, [-0.3, 0.0, 1e9]),
    "ellipk": (special.ellipk, mp.ellipk, [-50.0, 0.0, 1e-9, 0.999]),
    "ellipe": (special.ellipe, mp.ellipe, [-50.0, 0.0, 1e-9, 0.999]),
    "ellipkinc": (
        special.ellipkinc,
        mp.ellipf,
        [(0.7, 0.0), (1.2, 1.0), (np.pi / 2, 0.5), (-8.0, 0.999), (2.0, -40.0)],
    ),
    "ellipeinc": (special.ellipeinc, mp.ellipe, [(0.7, 1e-9), (1.2, 1.0), (1e-5, 0.5), (-8.0, 0.999), (2.0, -40.0)]),
    "ellipkm1": (special.ellipkm1, lambda p: mp.ellipk(1 - p), [1e-30, 1.0, 9.0]),
    "ellipj, sn": (result("ellipj", 0), lambda u, m: mp.ellipfun("sn", u, m).real, [(0.4, 1e-3), (-9.0, 0.9)]),
    "ellipj, dn": (result("ellipj", 2), lambda u, m: mp.ellipfun("dn", u, m).real, [(0.4, 1e-3), (-9.0, 0.9)]),
    "elliprc": (special.elliprc, mp.elliprc, [(2.0, 2.0), (1e-9, 3.0)]),
    "elliprf": (special.elliprf, mp.elliprf, [(1.0, 1.0, 1.0), (1e-12, 2.0, 1e9)]),
    "elliprd": (lambda y, z: special.elliprd(0, y, z), lambda y, z: mp.elliprd(0, y, z), [(2.0, 2.0), (1e-6, 1e4)]),
    "elliprg": (special.elliprg, mp.elliprg, [(0.5, 0.5, 30.0)]),
    "elliprj": (special.elliprj, mp.elliprj, [(0.5, 2.0, 2.0, 1e-3)]),
    "hyp0f1": (of_order("hyp0f1", 1.5), lambda x: mp.hyp0f1(1.5, x), [-40.0, 0.0]),
    "hyp2f1": (
        special.hyp2f1,
        mp.hyp2f1,
        [(0.5, 1.5, 2.25, 0.3), (-3.0, 1.5, 2.5, -7.0), (1.1, 0.7, -2.5, 0.999), (12.5, 9.1, 30.3, -0.9)],
    ),
    "airy, Ai": (result("airy", 0), mp.airyai, [-30.0, 0.5, 40.0]),
    "airy, Bi'": (result("airy", 3), lambda x: mp.airybi(x, 1), [-30.0, 0.5, 40.0]),
    "airye": (result("airye", 0), lambda x: mp.airyai(x) * mp.exp(2 * x**1.5 / 3), [0.5, 8.0]),
    "fresnel": (result("fresnel", 0), mp.fresnels, [1e-6, -20.3]),
    "sici, Si": (result("sici", 0), mp.si, [1e-7, -2.0, 300.0]),
    "sici, Ci": (result("sici", 1), lambda x: mp.ci(abs(x)), [1e-7, -2.0, 300.0]),
    "shichi": (result("shichi", 0), mp.shi, [1e-7, -2.0, 300.0]),
    "sph_harm_y": (harmonic, lambda *x: mp.spherharm(5, -2, *x).imag, [(1e-5, 0.3), (2.0, -4.0), (-1.0, 1.0)]),
    "eval_legendre": (of_order("eval_legendre", -6), lambda x: mp.legendre(5, x), [-1.0, 1e-7, 0.3, 4.0]),
    "eval_chebyt": (of_order("eval_chebyt", 2.5), lambda x: mp.chebyt(2.5, x), [-0.5, 1.0]),
    "j1": (special.j1, lambda x: mp.besselj(1, x), [1e-9, -80.0]),
    "yv": (of_order("yv", 2.5), lambda x: mp.bessely(2.5, x), [1e-3, 300.0]),
    "i0e": (special.i0e, lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [-2.0, 140.0, -160.0, 1e12]),
    "i1e": (special.i1e, lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [-2.0, 170.0, 1e12]),
    "ive": (of_order("ive", 3.0), lambda x: mp.besseli(3, x) * mp.exp(-x), [0.1, 280.0, 290.0, 1e8]),
    "kve": (of_order("kve", 0.25), lambda x: mp.besselk(0.25, x) * mp.exp(x), [1e-4, 160.0, 1e8]),
    "kv": (special.kv, mp.besselk, [(0.3, 1e-9), (-2.5, 1.5), (40.5, 0.01), (1.25, 60.0)]),
    "spherical_jn": (of_order("spherical_jn", 1), spherical(mp.besselj, 1), [1e-3, -2.0, 50.0]),
    "gammainc": (special.gammainc, lower_gamma, [(1e-4, 1e-9), (1e-4, 2e-4), (0.5, 0.4), (3.0, 1e-40), (3e3, 2950.0)]),
    "gammaincc": (special.gammaincc, upper_gamma, [(0.01, 5.0), (2.5, 2.5), (4.5, 600.0), (300.5, 340.0)]),
    "betainc": (
        special.betainc,
        lower_beta,
        [(1e-3, 2e-3, 0.3), (1e-3, 4.5, 1e-3), (2.5, 3.25, 1e-30), (0.5, 0.75, 0.99), (900.0, 2000.5, 0.3)],
    ),
    "betaincc": (special.betaincc, lambda a, b, x: lower_beta(b, a, 1 - x), [(3.5, 40.25, 0.999), (50.5, 0.25, 0.9)]),
    "stdtr": (special.stdtr, student, [(0.3, -1e8), (3.5, 0.5), (5.0, -40.0), (300.5, -8.0)]),
}
POINTS = [(name, point) for name, (_, _, points) in CASES.items() for point in points]


def exact_derivatives(function, point):
    """The gradient and the Hessian, by central differences of 90 digits."""

    def slope(f, i):
        h = mp.mpf(10) ** -20 * (abs(point[i]) or 1)
        return lambda *x: (f(*x[:i], x[i] + h, *x[i + 1 :]) - f(*x[:i], x[i] - h, *x[i + 1 :])) / (2 * h)

    with mp.workdps(90):
        x, axes = [mp.mpf(x) for x in point], range(len(point))
        hessian = [[float(slope(slope(function, i), j)(*x)) for i in axes] for j in axes]
        return [float(slope(function, i)(*x)) for i in axes], hessian


@pytest.mark.parametrize(("name", "point"), POINTS, ids=str)
def test_first_and_second_derivatives(name, point):
    (function, reference, _), point = CASES[name], np.atleast_1d(point)
    gradient, hessian = exact_derivatives(reference, point.tolist())
    f = lambda x: function(*x)
    for mode in (fad.jacfwd, fad.jacrev):
        np.testing.assert_allclose(mode(f)(point), gradient, rtol=2e-11, atol=1e-300)
        np.testing.assert_allclose(mode(mode(f))(point), hessian, rtol=2e-9, atol=1e-300)


def test_any_order_in_the_shape_parameters():
    f = lambda a: special.betainc(a, 2 * a, 0.3)
    with mp.workdps(40):
        want = float(mp.diff(lambda a: lower_beta(a, 2 * a, mp.mpf(0.3)), 1.7, 4))
    assert fad.grad(fad.grad(fad.grad(fad.grad(f))))(1.7) == pytest.approx(want, rel=1e-10)


@pytest.mark.parametrize(
    ("function", "inverse", "shapes"),
    [
        (special.gammainc, special.gammaincinv, [2.5]),
        (special.gammaincc, special.gammainccinv, [0.3]),
        (special.betainc, special.betaincinv, [4.0, 0.5]),
        (special.ndtr, special.ndtri, []),
        (lambda x: special.erfc(x), special.erfcinv, []),
    ],
)
def test_an_inverse_undoes_its_function_far_in_the_tail(function, inverse, shapes):
    def round_trip(v):
        return np.log(function(*v[1:], inverse(*v[1:], np.exp(v[0]))))

    np.testing.assert_allclose(fad.grad(round_trip)(np.array([-200.0, *shapes])), [1] + [0] * len(shapes), atol=1e-9)


def test_shape_derivatives_vanish_at_the_ends(run):
    by_shape = fad.grad(
        lambda a: special.gammainc(a, np.array([0, np.inf])) @ [1, 2] + special.betainc(a, a, [0, 1]).sum()
    )
    assert run(by_shape)(1.5) == 0 == run(fad.grad(by_shape))(1.5)


@pytest.mark.parametrize("repetition", [False, True])
def test_comb_outside_its_range(run, repetition):
    if repetition:
        pytest.importorskip("scipy", "1.17", reason="older SciPy has other values there")
    n, k = np.array([[0.0], [0.5], [3.0]]), np.array([-1.0, 1.0, 2.5, 4.0])
    want = scipy.special.comb(n, k, repetition=repetition)
    np.testing.assert_allclose(run(lambda n, k: special.comb(n, k, repetition=repetition))(n, k), want)
    assert run(lambda n: special.comb(n, 0, repetition=repetition))(n).tolist() == [[1]] * 3


@pytest.mark.parametrize("diff_n", [0, 1, 2])
@pytest.mark.parametrize("name", ["sph_harm_y", "sph_harm_y_all", "sph_legendre_p", "sph_legendre_p_all"])
def test_spherical_harmonics_are_scipys_at_the_poles_too(name, diff_n):
    def f(theta):
        return getattr(scipy.special, name)(3, 1, theta, *[[[0.4], [2.0]]] * ("harm" in name), diff_n=diff_n)

    theta = np.array([0.0, 0.3, np.pi, 4.0])
    same = lambda found, want: np.testing.assert_allclose(found, want, atol=1e-13, strict=True)
    fad.tree.map(same, fad.vjp(f, theta)[0], f(theta))


def test_gauss_has_no_derivative_in_a_parameter_where_it_cannot_be_trusted():
    by_a = fad.grad(lambda a, b, c, z: special.hyp2f1(a, b, c, z))
    assert np.isnan([by_a(0.5, 1.5, 2.5, 3.0), by_a(0.5, 1.5, -2.0, 0.3), by_a(9.5, 1.0, 1.0, -1e6)]).all()
    assert by_a(0.0, 1.0, 1.0, -1e6) == pytest.approx(-np.log1p(1e6), rel=1e-12)
    assert fad.grad(lambda z: special.hyp2f1(0, 5, 1, z))(1.0) == 0


def test_student_at_its_centre():
    hessian = fad.hessian(lambda v: special.stdtr(*v))(np.array([4.0, 0.0]))
    mixed = float(mp.diff(lambda df: mp.rf(df / 2, 0.5) / mp.sqrt(mp.pi * df), 4))
    np.testing.assert_allclose(hessian, [[0, mixed], [mixed, 0]], atol=1e-14)


def test_a_zero_weight_hides_the_logarithm(run):
    weights = np.array([0.0, 2.0])
    assert run(fad.grad(lambda p: special.xlogy(weights, p).sum()))(np.array([0.0, 0.5])).tolist() == [0, 4]
    assert run(fad.grad(lambda q: special.rel_entr(weights, q).sum()))(np.array([0.0, 0.5])).tolist() == [0, -4]


def test_logsumexp_at_the_extremes(run):
    a = np.array([[-np.inf, -np.inf], [0, -50], [1e4, 1e4], [-np.inf, -1e4], [np.inf, 0], [np.nan, 0]])
    np.testing.assert_allclose(run(lambda a: special.logsumexp(a, 1))(a), scipy.special.logsumexp(a, 1), rtol=1e-14)
    gradient = run(fad.grad(lambda a: special.logsumexp(a, 1).sum()))(a[:4])
    np.testing.assert_allclose(gradient, [[0, 0], [1, np.exp(-50)], [0.5, 0.5], [0, 1]], rtol=1e-14)
    np.testing.assert_allclose(run(fad.hessian(special.logsumexp))(np.ones(2)), [[0.25, -0.25], [-0.25, 0.25]])
    assert run(special.logsumexp)(np.zeros(0)) == -np.inf
    assert run(fad.grad(special.logsumexp))(3.0) == 1


def test_logsumexp_with_a_zero_weight(run):
    by_weight = fad.grad(lambda b: special.logsumexp([1.0, 0.0], b=b))
    np.testing.assert_allclose(run(by_weight)(np.array([0.0, 2.0])), [np.e / 2, 0.5])
    value, gradient = run(fad.value_and_grad(lambda a: special.logsumexp(a, b=[0, 1])))(np.array([1e4, 2.0]))
    assert (value, gradient.tolist()) == (2, [0, 1])


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: special.jv(x, 1.0), "scipy.special.jv by its order"),
        (lambda x: special.polygamma(x, 1.0), "polygamma by its order"),
        (lambda x: special.digamma(x + 1j).real, "complex"),
        (lambda x: special.ive(1, x + 1j).real, "complex"),
        (lambda x: special.comb(x, 1, exact=True), "comb with exact=True"),
        (lambda x: special.hyperu(x, 2, 3), "hyperu by a parameter"),
        (lambda x: special.elliprd(x + 1j, 1, 2).real, "complex"),
    ],
)
def test_what_has_no_derivative_is_refused_by_name(f, message):
    with pytest.raises(UnsupportedError, match=f"{message}.*custom_jvp"):
        fad.grad(f)(2.0)


def test_multigammaln_checks_its_domain(run):
    with pytest.raises(ValueError, match="multigammaln needs"):
        run(fad.grad(lambda a: special.multigammaln(a, 4)))(1.5)
