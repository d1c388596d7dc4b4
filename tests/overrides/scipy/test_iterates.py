"""What the callback of a traced solver is given."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.sparse import linalg

import fad
from fad.errors import FadWarning, UnsupportedError

A, P = np.diag([1.0, 2, 4]) + 0.3, np.array([1.0, 0.5, 2])


def cost(p):
    return lambda x: x @ A @ x / 2 - p @ x


SOLVERS = {
    "cg": lambda p, see: linalg.cg(A, p, rtol=1e-10, callback=see)[0],
    "gmres": lambda p, see: linalg.gmres(A, p, rtol=1e-10, callback=see, callback_type="pr_norm")[0],
    "minimize": lambda p, see: optimize.minimize(cost(p), np.zeros(3), callback=lambda x: see(x)).x,
    "report": lambda p, see: (
        optimize.minimize(cost(p), np.zeros(3), callback=lambda intermediate_result: see(intermediate_result.fun)).x
    ),
    "root": lambda p, see: optimize.root(lambda x: A @ x - p, P, method="broyden1", callback=lambda x, f: see(x)).x,
}
each_solver = pytest.mark.parametrize("solve", SOLVERS.values(), ids=SOLVERS)


@each_solver
def test_iterates_may_be_logged(solve):
    def f(p, kept, sizes):
        return solve(p, lambda x: kept.append(x) or sizes.append(math.sqrt(np.sum(x * x))))[0]

    f(P, *(plain := ([], [])))
    for mode in (fad.grad, fad.jacfwd):
        logs = [], []
        assert_allclose(mode(lambda p, logs=logs: f(p, *logs))(P), np.linalg.inv(A)[0], atol=1e-8)
        for found, expected in zip(logs, plain, strict=True):
            assert_allclose(found, expected, atol=1e-5)


@each_solver
def test_an_iterate_is_not_taken_for_a_constant(solve):
    def f(p, treat=lambda x: x):
        kept = []
        return solve(p, lambda x: kept.append(np.sum(x)))[0] + treat(kept[0])

    with pytest.raises(UnsupportedError, match="gave its callback"):
        fad.grad(f)(P)
    assert np.isnan(fad.jvp(f, (P,), (P,))[1])
    assert_allclose(fad.grad(f)(P, fad.stop_gradient), np.linalg.inv(A)[0], atol=1e-8)


def test_a_callback_may_write_to_a_plain_array():
    log = np.zeros(3)

    def see(x):
        log[:] = x

    with pytest.warns(FadWarning, match="count as constants"):
        assert_allclose(fad.grad(lambda p: SOLVERS["minimize"](p, see)[0])(P), np.linalg.inv(A)[0], atol=1e-8)
    assert_allclose(log, np.linalg.solve(A, P), atol=1e-4)
    with pytest.warns(FadWarning, match="count as constants"), pytest.raises(fad.errors.EscapeError):
        fad.grad(lambda p: SOLVERS["minimize"](p, lambda x: see(p))[0])(P)


def counting(p, solve=SOLVERS["cg"]):
    kept = []
    return solve(p, kept.append)[0] * len(kept)


def test_a_count_that_would_be_wrong_gives_a_warning():
    with pytest.warns(FadWarning, match="callback"):
        fad.vmap(counting)(np.stack([P, 2 * P]))
    with pytest.warns(FadWarning, match="callback"):
        fad.jit(lambda p: counting(p, SOLVERS["minimize"]), backend="numpy")(P)
