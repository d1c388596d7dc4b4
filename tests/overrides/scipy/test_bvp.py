"""`solve_bvp` inside a differentiated function."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_bvp

import fad
from fad.errors import ConvergenceError, UnsupportedError

MESH = np.linspace(0, 1, 6)
ONES = np.ones((2, 6))


def held(second, left=0.0, right=0.0, mesh=MESH, guess=0 * ONES, **options):
    """Solve `y'' = second(x, y)`, with `y` given at both ends."""
    equation = lambda x, y: np.vstack([y[1], second(x, y[0])])
    return solve_bvp(equation, lambda a, b: [a[0] - left, b[0] - right], mesh, guess, **options)


def fin(k, **options):
    return held(lambda x, y: k * k * y, 1, 1, **options).sol(0.5)[0]


def frequency(length, exact=False):
    """An eigenvalue, on a range that is traced."""
    jacobians = {
        "fun_jac": lambda x, y, p: (
            np.array([[0, 1], [-(p[0] ** 2), 0]])[..., None] + 0 * x,
            np.array([[0 * x], [-2 * p[0] * y[0]]]),
        ),
        "bc_jac": lambda a, b, p: ([[1, 0], [0, 0], [0, 1]], [[0, 0], [1, 0], [0, 0]], np.zeros((3, 1))),
    }
    equation, ends = lambda x, y, p: [y[1], -(p[0] ** 2) * y[0]], lambda a, b, p: np.array([a[0], b[0], a[1] - 1])
    guess = [np.sin(3 * MESH), np.cos(3 * MESH)]
    return solve_bvp(equation, ends, length * MESH, guess, [2], **jacobians if exact else {}).p[0]


def centre_of_a_ball(k):
    equation, ends = lambda x, y: [y[1], k * k * y[0]], lambda a, b: [a[1], b[0] - 1]
    return solve_bvp(equation, ends, MESH, ONES.copy(), S=[[0, 0], [0, -2]]).y[0, 0]


PROBLEMS = {
    "in the equation": (fin, lambda k: 1 / np.cosh(k / 2)),
    "many nodes allowed": (lambda k: fin(k, max_nodes=10**7, tol=1e-8), lambda k: 1 / np.cosh(k / 2)),
    "in the conditions alone": (
        lambda k: held(lambda x, y: 6 * y * y, k**-2, (k + 1) ** -2).yp[0, -1],
        lambda k: -2 * (k + 1) ** -3,
    ),
    "an eigenvalue": (frequency, lambda k: np.pi / k),
    "Jacobians": (lambda k: frequency(k, exact=True), lambda k: np.pi / k),
    "a singular term": (centre_of_a_ball, lambda k: k / np.sinh(k)),
    "complex": (
        lambda k: held(lambda x, y: 1j * k * y, 1, 1, guess=ONES + 0j).sol(0.5)[0].imag,
        lambda k: (1 / np.cosh(np.sqrt(1j * k) / 2)).imag,
    ),
    "a traced point": (lambda k: held(lambda x, y: k + 0 * x).sol(k / 4, 1)[0], lambda k: k * (k / 4 - 0.5)),
    "the solution is 0, on a mesh that suits nothing else": (
        lambda k: held(lambda x, y: (k - 1.5) * k * np.sin(10 * np.pi * x)).sol(0.05)[0] * 1e3,
        lambda k: -(k - 1.5) * k * 10 / np.pi**2,
    ),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_value_is_scipys_and_the_derivatives_are_the_true_solutions(name):
    f, exact = PROBLEMS[name]
    (value, slope), (forward, curvature) = fad.jvp(fad.value_and_grad(f), (1.5,), (1.0,))
    assert_allclose(value, f(1.5), rtol=1e-9, atol=1e-12)
    assert_allclose([slope, forward, curvature], [fad.grad(exact)(1.5)] * 2 + [fad.hessian(exact)(1.5)], rtol=1e-6)


def test_a_compiled_batch_does_not_depend_on_scipys_mesh():
    k, gradient = np.array([0.5, 9.0]), fad.grad(PROBLEMS["in the equation"][1])
    assert_allclose(fad.jit(fad.vmap(fad.grad(fin)))(k), fad.vmap(gradient)(k))
    assert_allclose(pickle.loads(pickle.dumps(fad.make_program(fad.grad(fin))(0.5)))(9.0), gradient(9.0))


def test_the_report():
    def report(k):
        found = held(lambda x, y: k * np.exp(y), 1, 2)
        return [found[key] for key in ("x", "y", "yp", "rms_residuals", "niter", "status")] + [found.sol(MESH**2)]

    compiled = fad.jit(report, backend="numpy")
    for k in 0.1, 5.0:
        for got, want in zip(compiled(k), report(k), strict=True):
            assert_allclose(got, want, atol=1e-10)


def test_a_kink_has_a_first_derivative_only():
    f = lambda a: held(lambda x, y: np.abs(x - a)).sol(0.0, 1)[0]
    assert_allclose(fad.grad(f)(0.3), 0.7**2 - 0.5, atol=1e-3)
    with pytest.raises(UnsupportedError, match="jumps"):
        fad.hessian(f)(0.3)


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda a: held(lambda x, y: -9 * a * np.exp(y)), ConvergenceError, "solve_bvp failed"),
        (lambda a: held(lambda x, y: 1e-4 * (x < a / 3)), UnsupportedError, "jumps"),
        (lambda a: held(lambda x, y: 1e9 * y, a - 1), ConvergenceError, "not its derivative"),
        (lambda a: held(lambda x, y: a * (x - x.mean())), UnsupportedError, "each column"),
        (lambda a: solve_bvp(lambda x, y: a * y, lambda p, q: p[:1], MESH, ONES), ValueError, "`bc` return"),
        (lambda a: solve_bvp(lambda x, y: 0 * y, lambda p, q: a * (p - q), MESH, ONES), ConvergenceError, "ingular"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_failures(f, error, message):
    with pytest.raises(error, match=message):
        fad.grad(lambda a: f(a).sol(0.5)[0])(1.0)
