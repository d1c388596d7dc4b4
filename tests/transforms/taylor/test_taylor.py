import math

import mpmath
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import fad
from tests.helpers.random_programs import SHAPE, random_function


def nested(f, x, direction, order):
    found = [f(x)]
    for _ in range(order):
        f = (lambda g: lambda x: fad.jvp(g, (x,), (direction,))[1])(f)
        found.append(f(x))
    return found


def exact(f, x, order):
    with mpmath.workdps(60):
        return [float(d) for d in mpmath.diffs(f, mpmath.mpf(x), order)]


def test_order_20_against_mpmath(run):
    found = run(lambda x: fad.taylor(lambda x: np.exp(np.sin(x)), x, 1.0, 20))(0.7)
    assert_allclose(found, exact(lambda x: mpmath.exp(mpmath.sin(x)), 0.7, 20), rtol=1e-11)


FUNCTIONS = {
    **{
        name: (getattr(np, name), getattr(mpmath, name))
        for name in ["log", "log1p", "expm1", "sqrt", "cbrt", "tan", "tanh", "cosh"]
    },
    **{
        f"arc{name}": (getattr(np, f"arc{name}"), getattr(mpmath, f"a{name}"))
        for name in ["sin", "tan", "sinh", "tanh"]
    },
    "power": (lambda x: x**2.5 + x**-1.5 + 2**x + x**x,) * 2,
    "quotient": (lambda x: (1 + x) / (2 + x * x),) * 2,
    "hypot": (lambda x: np.hypot(x, 1 - x), lambda x: mpmath.hypot(x, 1 - x)),
    "arctan2": (lambda x: np.arctan2(x, 1 - x), lambda x: mpmath.atan2(x, 1 - x)),
    "logaddexp": (lambda x: np.logaddexp(x, -2 * x), lambda x: mpmath.log(mpmath.exp(x) + mpmath.exp(-2 * x))),
    "erf": (scipy.special.erf, mpmath.erf),
    "i0": (np.i0, lambda x: mpmath.besseli(0, x)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_elementwise_against_mpmath(name):
    f, reference = FUNCTIONS[name]
    assert_allclose(fad.taylor(f, 0.3, 1.0, 12), exact(reference, 0.3, 12), rtol=1e-9)


@pytest.mark.parametrize("n", range(7))
def test_whole_powers_at_zero(n, run):
    want = [math.factorial(n) if k == n else 0 for k in range(8)]
    assert run(lambda x: fad.taylor(lambda x: x**n, x, 1.0, 7))(0.0) == want
    assert run(lambda x, n: fad.taylor(lambda x: x**n, x, 1.0, 7))(0.0, float(n)) == want


def test_special_points():
    assert fad.taylor(lambda x: np.sin(x) ** 2, 0.0, 1.0, 4) == [0, 0, 2, 0, -8]
    assert fad.taylor(np.arctan, 0.0, 1.0, 5) == [0, 1, 0, -2, 0, 24]
    assert fad.taylor(lambda x: abs(x**3), -1.0, 1.0, 4) == [1, -3, 6, -6, 0]
    assert fad.taylor(lambda x: x**2 if x > 0 else -x, -1.0, 1.0, 2) == [1, -1, 0]
    with np.errstate(invalid="ignore"):
        assert fad.taylor(lambda x: np.where(x > 0, np.sqrt(x), x * x), -1.0, 1.0, 3) == [1, -2, 2, 0]
    assert fad.taylor(lambda x: np.prod(x), np.array([0.0, 0.0, 2.0]), np.ones(3), 4) == [0, 0, 4, 6, 0]


@pytest.mark.parametrize("seed", range(16))
def test_random_programs_against_nested_jvp(seed):
    f = random_function(seed, fad if seed % 2 else None)
    x, direction = np.random.default_rng(seed).normal(size=(2, *SHAPE))
    assert_allclose(fad.taylor(f, x, direction, 3), nested(f, x, direction, 3), rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.linalg.solve(a, np.sin(a[0])),
        lambda a: np.linalg.inv(a) * np.linalg.det(a),
        lambda a: np.linalg.cholesky(a @ a.T),
        lambda a: np.linalg.eigvalsh(a + a.T),
        lambda a: np.convolve(np.cumprod(a[0]), np.sort(a[1])),
        lambda a: np.abs(np.fft.fft(np.exp(1j * a))),
        fad.checkpoint(lambda a: np.sin(a) @ a),
    ],
)
def test_array_functions_against_nested_jvp(f):
    x, direction = np.random.default_rng(0).normal(size=(2, 3, 3))
    x += 3 * np.eye(3)
    assert_allclose(fad.taylor(f, x, direction, 4), nested(f, x, direction, 4), rtol=1e-8, atol=1e-9)


def test_custom_rules_are_followed():
    doubled = fad.custom_jvp(lambda x: np.exp(x))
    doubled.defjvp(lambda xs, ds: (doubled(*xs), 2 * doubled(*xs) * ds[0]))
    assert fad.taylor(doubled, 0.0, 1.0, 6) == [2**k for k in range(7)]

    def cube(x):
        return fad.fori_loop(0, 3, lambda i, p: p * x, 1.0)

    quartic = fad.custom_vjp(lambda x: x**4)
    quartic.defvjp(lambda x: (x**4, x), lambda x, g: (4 * cube(x) * g,))
    assert fad.taylor(quartic, 1.0, 1.0, 5) == [1, 4, 12, 24, 24, 0]


def test_program_grows_as_a_polynomial():
    def f(x):
        y = fad.scan(lambda c, _: (np.tanh(c) / (2 + np.cos(c)), None), x, length=3)[0]
        return np.linalg.solve(np.eye(2) + np.outer(y, y), np.log(2 + y**3))

    sizes = [str(fad.make_program(lambda x, k=k: fad.taylor(f, x, x, k))(np.ones(2))).count("\n") for k in (6, 12)]
    assert sizes[1] < 5 * sizes[0]


def test_composes(run):
    def fourth(x):
        return fad.taylor(lambda x: np.exp(2 * x), x, 1.0, 4)[4]

    xs = np.array([0.0, 0.5])
    assert_allclose(run(fad.vmap(fad.grad(fourth)))(xs), 32 * np.exp(2 * xs))
    assert_allclose(run(lambda x: fad.taylor(fad.grad(fourth), x, 1.0, 2))(0.0), [32, 64, 128])
    assert_allclose(run(lambda x: fad.taylor(fad.vmap(fad.jit(np.exp)), x, x, 2)[2])(xs), xs**2 * np.exp(xs))
    assert_allclose(run(fad.grad(lambda v: fad.taylor(np.exp, 0.0, v, 3)[3]))(2.0), 12)


def test_pytrees_writes_and_dtypes():
    def f(p):
        y = np.zeros(2, np.float32)
        y[0] = p["a"] * p["b"]
        y[1] += y[0] ** 2
        return {"y": y, "constant": 1.0}

    one = np.float32(1)
    found = fad.taylor(f, {"a": one, "b": one}, {"a": 1.0, "b": 1.0}, 3)
    assert [d["y"].tolist() for d in found] == [[1, 1], [2, 4], [2, 12], [0, 24]]
    assert [(d["y"].dtype, d["constant"]) for d in found[1:]] == [(np.float32, 0)] * 3
    assert fad.taylor(np.exp, 0.0, 1.0, 0) == [1]


@pytest.mark.parametrize(("direction", "order"), [(1.0, -1), (1.0, 2.0), (np.ones(2), 2)])
def test_bad_arguments(direction, order):
    with pytest.raises(fad.errors.ArgumentError):
        fad.taylor(np.sin, 1.0, direction, order)


def test_a_tower_of_rules():
    want = [float(mpmath.polygamma(k, 0.3)) for k in range(12)]
    assert_allclose(fad.taylor(scipy.special.gammaln, 0.3, 1.0, 12)[1:], want, rtol=1e-12)
