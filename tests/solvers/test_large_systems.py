"""Roots and minima with too many unknowns for a dense matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import fad
from fad.errors import ConvergenceError
from fad.solvers import fixed_point, host_jacobian, root
from tests.helpers.memory import peak_bytes

N = 3000
START, TARGET = np.full(N, 0.9), np.full(N, 2.0)


def ring(u, s):
    """For a constant `s` its root has `u + u**3 = s`, as the others have."""
    return 3 * u + u**3 - np.roll(u, 1) - np.roll(u, -1) - s


def energy(u, s):
    return np.sum((u - np.roll(u, 1)) ** 2 / 2 + u**2 / 2 + u**4 / 4 - s * u)


def hessian(u, s):
    return sparse.diags([-1.0, -1.0, 3 + 3 * u * u, -1.0, -1.0], [1 - N, -1, 0, 1, N - 1], shape=(N, N)).tocsr()


def block(u, s):
    return u + u**3 + sum(2 * u - np.roll(u, 1, i) - np.roll(u, -1, i) for i in range(3)) - s.reshape(u.shape)


SOLUTIONS = {
    "a band": lambda s: root(ring, START, s),
    "three dimensions": lambda s: root(block, START.reshape(15, 20, 10), s),
    "a dense part": lambda s: root(lambda u: ring(u, s) + u - u.mean(), START),
    "a convolution": lambda s: root(lambda u: np.fft.irfft(np.fft.rfft(u) * np.linspace(1, 9, 1501)) + u**3 - s, START),
    "fixed_point": lambda s: fixed_point(lambda u: u - ring(u, s) / 8, START),
    "krylov": lambda s: optimize.root(ring, START, s, "krylov", options={"fatol": 1e-11}).x,
    "L-BFGS-B": lambda s: optimize.minimize(energy, START, s, jac=ring, bounds=optimize.Bounds(0, 9)).x,
    "Newton-CG": lambda s: optimize.minimize(energy, START, s, "Newton-CG", ring, hessian).x,
    "least_squares": lambda s: optimize.least_squares(ring, START, hessian, args=(s,)).x,
}


@pytest.mark.parametrize("name", SOLUTIONS)
def test_no_dense_matrix_is_formed(name):
    def check():
        gradient, product = fad.jvp(fad.grad(lambda s: SOLUTIONS[name](s).sum()), (TARGET,), (np.ones(N),))
        assert_allclose(gradient, 1 / 4, rtol=1e-7)
        assert_allclose(product, -6 / 64, rtol=1e-7)

    assert peak_bytes(check) < 36e6  # half of one


def test_a_compiled_batch():
    gradients = fad.jit(fad.vmap(fad.grad(lambda s: root(ring, START, s).sum())))(np.array([2.0, 10.0]))
    assert_allclose(gradients, [N / 4, N / 13])


def test_many_bounds_and_a_constraint():
    def moment(budget):
        target, total = np.tile([2.0, -2.0], N // 2), optimize.LinearConstraint(sparse.csr_array([START]), ub=budget)
        cost, curvature = lambda x: (np.sum((x - target) ** 2), 2 * (x - target)), lambda x: 2 * sparse.eye_array(N)
        options = {"hess": curvature, "bounds": optimize.Bounds(0), "constraints": total, "tol": 1e-4}
        return optimize.minimize(cost, START, method="trust-constr", jac=True, **options).x[:2] * START.sum()

    assert_allclose(fad.jvp(moment, (START.sum() / 2,), (1.0,))[1], [2, 0], atol=1e-9)


def test_the_jacobian_of_a_large_fit_is_there_on_request():
    found = lambda s: optimize.least_squares(lambda x: s * x - 1, np.ones(301), lambda x: s * np.eye(301))
    assert fad.grad(lambda s: np.trace(found(s).jac))(2.0) == pytest.approx(301)


def test_a_singular_jacobian():
    with pytest.raises(ConvergenceError, match="singular"):
        fad.grad(lambda s: root(lambda u: s * (2 * u - np.roll(u, 1) - np.roll(u, -1)), START).sum())(1.0)


def test_an_iteration_that_does_not_converge(monkeypatch):
    monkeypatch.setattr(host_jacobian, "_ROUNDS", [(sparse.linalg.bicgstab, {"maxiter": 1})])
    monkeypatch.setattr(host_jacobian, "_LAST_RESORT", 0)
    with pytest.raises(ConvergenceError):
        SOLUTIONS["a convolution"](TARGET + np.cos(np.arange(N)))
