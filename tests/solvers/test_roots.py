import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fad
from fad.errors import ArgumentError, ConvergenceError
from fad.solvers import fixed_point, root

CUBE_ROOTS = {
    "parameter": lambda a: root(lambda x, a: x**3 - a, 1.0, a),
    "closure": lambda a: root(lambda x: x**3 - a, a),
    "fixed point": lambda a: fixed_point(lambda x: np.sqrt(a / x), 1),
    "nested": lambda a: root(lambda x: fixed_point(lambda y: y / 2 + x**3 / 2, 0.0) - a, 1.0),
}


@pytest.mark.parametrize("name", CUBE_ROOTS)
def test_both_modes_and_second_order(name, run):
    f, a = CUBE_ROOTS[name], np.array([8.0, 0.2])
    each = run(fad.vmap(lambda a: (*fad.jvp(f, (a,), (1.0,)), fad.grad(f)(a), fad.grad(fad.grad(f))(a))))(a)
    x = np.cbrt(a)
    assert_allclose(each, [x, x / (3 * a), x / (3 * a), -2 * x / (9 * a * a)], rtol=1e-12)


def test_other_orders_of_transforms():
    f = CUBE_ROOTS["closure"]
    assert_allclose(fad.hessian(lambda a: fad.vmap(f)(a).sum())(np.ones(2)), -2 / 9 * np.eye(2))
    assert_allclose(fad.taylor(f, 8.0, 1.0, 8), fad.taylor(np.cbrt, 8.0, 1.0, 8), rtol=1e-12)
    assert_allclose(pickle.loads(pickle.dumps(fad.make_program(fad.grad(f))(1.0)))(8.0), 1 / 12)
    assert f(np.float32(8)).dtype == fad.grad(f)(np.float32(8)).dtype == np.float32


def test_a_start_at_the_root_does_not_hide_the_derivative():
    assert fad.grad(lambda a: root(lambda x: x - a, 2.0))(2.0) == 1
    assert fad.grad(lambda a: fixed_point(lambda x: x / 2 + a, 0.0))(0.0) == 2
    assert fad.grad(lambda x0: root(lambda x: x * x - 2, x0))(1.0) == 0


def test_unsymmetric_system_in_a_pytree(run):
    def solve(a, b):
        x = root(lambda x: a @ np.append(x["u"], x["v"]) - b, {"u": np.zeros(2), "v": 0})
        return np.append(x["u"], x["v"])

    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(3, 3)), rng.normal(size=3)
    for mode in (fad.jacfwd, fad.jacrev):
        for got, want in zip(run(mode(solve, (0, 1)))(a, b), mode(np.linalg.solve, (0, 1))(a, b), strict=True):
            assert_allclose(got, want, rtol=1e-10)


def test_complex_unknowns():
    fad.testing.check_grads(lambda a: root(lambda z: z * z + 0.1 * np.conj(z) - a, 1j), (-2 + 1j,))


@pytest.mark.parametrize(
    ("residual", "x0", "want"),
    [
        (np.arctan, 10.0, 0),  # undamped steps diverge
        (lambda x: np.log(x) + 20, 1.0, np.exp(-20)),  # a full step leaves the domain
        (lambda x: x * x - 1e-30, 1.0, 1e-15),
        (lambda x: 1e-200 * (x - 1e9), 0.0, 1e9),
        (lambda x: x - 2 if x > 0 else 3 * x - 2, -1.0, 2),
    ],
)
def test_awkward_roots(residual, x0, want):
    assert_allclose(root(residual, x0), want, rtol=1e-13, atol=1e-300)


def test_bad_scaling_is_not_singularity():
    matrix = np.array([[1e-12, 2e6], [3, -1e18]])
    assert_allclose(
        fad.jacobian(lambda b: root(lambda x: matrix @ x - b, np.zeros(2)))(np.ones(2)), np.linalg.inv(matrix)
    )


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda a: root(lambda x: x * x + 1 + a, 0.7), "residual is 1"),
        (lambda a: root(lambda x: x * x - 2 - a, 0.0), "singular.*residual is 2"),
        (lambda a: fixed_point(lambda x: 3 * x + 1 + a, 1.0), "did not converge.*residual is"),
        (fad.grad(lambda a: root(lambda x: x * x - a, 1.0)), "singular.*residual is"),
        (fad.grad(lambda a: root(lambda x: x**3 - a, 0.0)), "singular.*residual is 0"),
    ],
)
def test_failures_give_the_residual(f, message, run):
    with pytest.raises(ConvergenceError, match=message):
        run(f)(0.0)


def test_one_failure_in_a_batch(run):
    with pytest.raises(ConvergenceError, match="residual is 5"):
        run(fad.vmap(lambda a: root(lambda x: x * x - a, 0.7)))(np.array([4.0, -5.0, 9.0]))


@pytest.mark.parametrize(
    "call",
    [
        lambda: root(lambda x: x[:1], np.ones(2)),
        lambda: root(lambda x: None, 1.0),
        lambda: root(lambda x: x + 1j, 1.0),
        lambda: root(np.sin, "one"),
        lambda: fixed_point(lambda x: x.T, np.ones((2, 3))),
        lambda: fixed_point(lambda x: {"b": x["a"]}, {"a": 1.0}),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(ArgumentError):
        call()
