"""`minimize` with constraints, inside a differentiated function."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, minimize

import fad
from fad.errors import ConvergenceError, SpecialPointWarning

pytestmark = pytest.mark.filterwarnings("ignore:delta_grad == 0", "ignore:Singular Jacobian")

START = np.array([0.5, 0.9])


def on_a_circle(constraints, method=None, **options):
    """A linear cost, so that all the curvature is the constraint's. For a radius² of `a`, this is `sqrt(a)`."""
    return minimize(lambda x: -3 * x[0] - 4 * x[1], START, method=method, constraints=constraints, **options).x[0] / 0.6


def nearest(constraints=(), method=None, **options):
    return minimize(lambda x: x @ x, START + 2, method=method, constraints=constraints, **options).x[0]


def disc(a):
    return {"type": "ineq", "fun": lambda x: a - x @ x}


def exact_ring(a):
    return NonlinearConstraint(lambda x: x @ x / a, 0.1, 1, lambda x: 2 * x / a, lambda x, v: 2 * v * np.eye(2) / a)


SQUARE_ROOTS = {
    "inequality": lambda a: on_a_circle(disc(a)),
    "equality": lambda a: on_a_circle(
        [{"type": "eq", "fun": lambda x, a: [x @ x - a], "jac": lambda x, a: 2 * x, "args": (a,)}]
    ),
    "idle ones": lambda a: on_a_circle(
        (disc(2 * a), disc(a), {"type": "ineq", "fun": lambda x: x}), bounds=[(0, 9)] * 2
    ),
    "a generator": lambda a: on_a_circle(disc(k * a) for k in (1, 2)),
    "COBYLA": lambda a: on_a_circle(disc(a), "COBYLA", tol=1e-2),
    "a traced limit": lambda a: on_a_circle(NonlinearConstraint(lambda x: x @ x, -np.inf, a)),
    "trust-constr": lambda a: on_a_circle(exact_ring(a), "trust-constr", tol=1e-3),
    "a traced matrix": lambda a: nearest(LinearConstraint([[a**-0.5, a**-0.5]], 2, 2)),
    "a sparse matrix": lambda a: nearest(LinearConstraint(sparse.csr_array([[1.0, 1]]), 2 * a**0.5), "trust-constr"),
    "a traced sparse matrix": lambda a: nearest(LinearConstraint(sparse.csr_array([[1.0, 1]]) / a**0.5, 2)),
    "traced Bounds": lambda a: nearest(bounds=Bounds([a**0.5, -1])),
    "a vertex": lambda a: minimize(
        np.sum, START, bounds=[(None, None), (1, 5)], constraints=LinearConstraint([1, -1], a**0.5 - 1)
    ).x[0],
}


@pytest.mark.parametrize("name", SQUARE_ROOTS)
def test_the_value_is_scipys_and_the_derivatives_are_exact(name):
    f = SQUARE_ROOTS[name]
    (value, slope), (_, curvature) = fad.jvp(fad.value_and_grad(f), (4.0,), (1.0,))
    assert_allclose(value, f(4.0), rtol=1e-6)
    assert_allclose([slope, curvature], [1 / 4, -1 / 32], rtol=1e-8)


def projection(target, budget=1.0, high=None, method=None):
    total = LinearConstraint(np.ones(len(target)), budget, budget)
    start, bounds = np.full(len(target), 0.3), [(0, high)] * len(target)
    return minimize(lambda w: np.sum((w - target) ** 2), start, method=method, bounds=bounds, constraints=total)


def test_the_active_set_may_change_in_a_compiled_batch(run):
    f = run(fad.vmap(fad.jacrev(lambda target: projection(target).x[0])))
    assert_allclose(f(np.array([[1, 0.8, -2], [0.4, 0.3, 0.2]])), [[0.5, -0.5, 0], [2 / 3, -1 / 3, -1 / 3]], atol=1e-9)
    program = pickle.loads(pickle.dumps(fad.make_program(fad.grad(SQUARE_ROOTS["inequality"]))(4.0)))
    assert_allclose(program(1.0), 0.5)


@pytest.mark.parametrize("gap", [1e-7, -1e-7])
@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
def test_a_limit_that_is_barely_active_or_barely_idle(method, gap):
    slope = fad.grad(lambda budget: projection(np.array([0.6, 0.4, gap]), budget, None, method).x[0])(1.0)
    assert_allclose(slope, 1 / 3 if gap > 0 else 1 / 2)


@pytest.mark.parametrize(("method", "field"), [("SLSQP", "multipliers"), ("trust-constr", "v")])
def test_multipliers(method, field):
    def multipliers(a):
        constraints = [disc(a), {"type": "eq", "fun": lambda x: x[0] - 2 * x[1]}]
        found = minimize(lambda x: -x[0], START, method=method, bounds=[(0, 9)] * 2, constraints=constraints, tol=1e-9)
        return np.hstack(found[field])

    value, tangent = fad.jvp(multipliers, (4.0,), (1.0,))
    assert_allclose(value, multipliers(4.0), atol=1e-3)
    assert_allclose(tangent, np.where(np.isclose(value**2, 0.05), -value / 8, 0), atol=1e-9)
    assert tangent.any()


DEGENERATE = {
    "a bound that holds nothing": (lambda a: projection(np.array([0.6, 0.4, a - 1])).x[0], None),
    "a bound alone": (lambda a: minimize(lambda x: np.exp(x) - a * x, 1, bounds=[(0, 2)]).x[0], None),
    "a constraint that holds nothing": (lambda a: nearest({"type": "ineq", "fun": lambda x: x.sum() + 1 - a}), None),
    "a constraint twice": (lambda a: on_a_circle([disc(a), disc(a)]), 0.5),
    "a corner of the simplex": (lambda a: projection(np.array([3 * a, 0.5, 0]), 1, 1).x[0], 0),
}


@pytest.mark.parametrize("name", DEGENERATE)
def test_a_degenerate_active_set_is_reported(name):
    f, slope = DEGENERATE[name]
    assert_allclose(fad.jit(f, backend="numpy")(1.0), f(1.0), atol=1e-6)  # the value alone is fine
    with pytest.warns(SpecialPointWarning, match="degenerate"):
        found = fad.jit(fad.grad(f), backend="numpy")(1.0)
    assert slope is None or found == pytest.approx(slope)


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda a: on_a_circle(disc(-a)), ConvergenceError, "stopped"),
        (lambda a: on_a_circle(LinearConstraint([3, 4], ub=a)), ConvergenceError, "isolated"),
        (lambda a: nearest({"type": "ineq", "fun": lambda x: x[0] - abs(x[1]) - a}), ConvergenceError, "kink"),
        (lambda a: minimize(lambda x: a * x @ x, START, method="CG", constraints=disc(a)), ValueError, "ignore"),
        (lambda a: minimize(lambda x: a * x @ x, START, constraints={"type": "eq"}), ValueError, "no function"),
    ],
)
@pytest.mark.filterwarnings("ignore:Method CG cannot handle")
def test_failures(f, error, message):
    with pytest.raises(error, match=message):
        fad.grad(f)(2.0)


def test_with_nothing_traced_the_call_is_scipys():
    assert fad.grad(lambda a: a * minimize(np.sum, START, constraints=disc(2.0)).njev)(1.0) > 1


@pytest.mark.parametrize("n", [3, 400])
def test_a_saddle_gives_a_warning_unless_a_limit_blocks_the_way_down(n):
    weights, start = np.linspace(1, 5, n - 1), np.zeros(n)

    def slope(method="L-BFGS-B", **options):
        def f(a):
            cost = lambda x: (x[0] ** 2 - 1) ** 2 + weights @ (x[1:] - a) ** 2
            return minimize(cost, start, method=method, jac=fad.grad(cost), **options).x[1]

        return fad.grad(f)(0.5)

    first, last = (LinearConstraint(sparse.eye_array(1, n, k=k, format="csr"), 0, 0) for k in (0, n - 1))
    for options in ({}, {"method": "trust-constr", "constraints": last}):
        with pytest.warns(SpecialPointWarning, match="saddle"):
            slope(**options)
    assert_allclose([slope(bounds=[(0, 0)] + [(None, None)] * (n - 1)), slope("trust-constr", constraints=first)], 1)
