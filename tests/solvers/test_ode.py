import numpy as np
import pytest
from numpy.testing import assert_allclose

import fad
from fad.errors import ArgumentError, ConvergenceError, NoValueError
from fad.solvers import odeint


def driven(p):
    """`y' = -k y + c t`, with the rate, the drive, the initial state and all three times in `p`."""
    return odeint(lambda y, t, k: -k * y + p[1] * t, p[2], p[3:], p[0], rtol=1e-10, atol=1e-10)


def driven_exactly(p):
    k, c, y0, t = p[0], p[1], p[2], p[3:]
    line = c * (t / k - 1 / k**2)
    return line + (y0 - line[0]) * np.exp(-k * (t - t[0]))


POINT = np.array([0.7, 1.3, 2.0, 0.5, 1.0, 2.5])


@pytest.mark.parametrize("mode", [fad.jacfwd, fad.jacrev])
def test_sensitivities_to_everything(mode, run):
    jacobian = run(mode(driven))
    for times in ([0.5, 1.0, 2.5], [2.0, 1.0, -0.5], [1.0, 1.0, 1.0]):
        p = np.append(POINT[:3], times)
        assert_allclose(jacobian(p), mode(driven_exactly)(p), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(("outer", "inner"), [(fad.jacfwd, fad.jacfwd), (fad.jacfwd, fad.grad), (fad.jacrev, fad.grad)])
def test_second_order(outer, inner):
    want = fad.hessian(lambda p: driven_exactly(p)[-1] ** 2)(POINT)
    assert_allclose(outer(inner(lambda p: driven(p)[-1] ** 2))(POINT), want, rtol=1e-7, atol=1e-7)


def test_a_batch_of_pytrees(run):
    def position(w):
        found = odeint(lambda s, t: {"x": s["v"], "v": -w * w * s["x"]}, {"x": 1, "v": 0}, np.linspace(0, 2, 5))
        return found["x"][-1]

    w = np.array([0.1, 1.0, 7.0])
    assert_allclose(run(fad.vmap(fad.value_and_grad(position)))(w), [np.cos(2 * w), -2 * np.sin(2 * w)], atol=1e-6)


@pytest.mark.parametrize("n", [1, 70], ids=["columns", "adjoint"])
def test_sensitivities_at_an_equilibrium(n, run):
    """The solution is 0 throughout, and alone would be crossed in a few huge steps."""

    def end(p):
        return odeint(lambda y, t: np.array([y[1], -25 * y[0] + p.mean() + p[0] ** 2 * np.cos(9 * t)]), [0, 0], [0, 3])[
            0
        ][1]

    gradient, product = run(lambda p: fad.jvp(fad.grad(end), (p,), (np.ones(n),)))(np.zeros(n))
    assert_allclose(gradient, (1 - np.cos(15)) / 25 / n, rtol=1e-5)
    assert_allclose(product[0], 2 * (np.cos(27) - np.cos(15)) / (25 - 81), rtol=1e-5)


def test_many_inputs_that_decay_fast(run):
    rates, y0, t = np.linspace(0.1, 60, 40), np.cos(np.arange(40)), np.array([0.2, 0.3, 2.0])
    got = run(fad.grad(lambda *a: np.sum(odeint(lambda y, t: -a[0] * y, a[1], a[2]) ** 2), (0, 1, 2)))(rates, y0, t)
    want = fad.grad(lambda k, y, t: np.sum((y * np.exp(-np.outer(t - t[0], k))) ** 2), (0, 1, 2))(rates, y0, t)
    assert_allclose(np.concatenate(got), np.concatenate(want), atol=1e-6)


def test_tiny_tangents_keep_their_accuracy():
    tangent = fad.jvp(lambda y0: odeint(lambda y, t: -y, y0, [0, 5.0])[1], (0.0,), (1e-30,))[1]
    assert_allclose(tangent, 1e-30 * np.exp(-5), rtol=1e-5)


def test_dtypes():
    def end(k):
        return odeint(lambda y, t: k * y, np.ones((), np.result_type(k)), [0, 1], rtol=1e-6)[1]

    value, slope = fad.value_and_grad(end)(np.float32(1))
    assert value.dtype == slope.dtype == np.float32
    assert_allclose([value, slope], np.e, rtol=1e-5)
    assert_allclose(fad.grad(lambda k: end(k).real)(1 + 2j), np.exp(1 + 2j), rtol=1e-5)


def test_python_branches(run):
    def end(rates):
        def f(y, t):
            if y < -100:
                raise ValueError("overdrawn")
            return rates[0] if t < 1 else rates[1] if 1 <= t < 3 else 0

        return odeint(f, 1.0, [0, 4])[1]

    assert_allclose(run(fad.grad(end))(np.array([1.0, 2.0])), [1, 2], atol=1e-5)
    with pytest.raises(ValueError, match="overdrawn"):
        run(end)(np.array([-300.0, 0.0]))


def test_a_table_of_inputs():
    def end(table):
        return odeint(lambda y, t: table[np.floor(t).astype(int)], 0.0, [0, 2.5])[1]

    assert_allclose(fad.grad(end)(np.array([1.0, 3.0, 2.0])), [1, 1, 0.5], rtol=1e-5)


def test_failures(run):
    with pytest.raises(ConvergenceError, match=r"collapsed at t = (1|0\.99999).*residual"):
        run(lambda y0: odeint(lambda y, t: y * y, y0, [0, 2]))(1.0)
    with pytest.raises(ConvergenceError, match="sensitivities"):
        run(fad.grad(lambda y0: odeint(lambda y, t: np.sqrt(y), y0, [0, 2])[1]))(0.0)
    with pytest.raises(ArgumentError, match="increase"):
        run(lambda t: odeint(lambda y, t: y, 1.0, t))(np.array([0, 2.0, 1.0]))


def test_bad_arguments():
    for f, t, options in [(np.add, 1.0, {}), (np.add, [0, 1], {"rtol": -1}), (lambda y, t: [y, y], [0, 1], {})]:
        with pytest.raises(ArgumentError):
            odeint(f, 1.0, t, **options)

    def wrapped(y, t):
        while t > 1:
            t -= 1
        return t

    assert odeint(wrapped, 1.0, [0, 2.5])[-1] == pytest.approx(2.125, rel=1e-5)
    with pytest.raises(NoValueError, match="while_loop"):
        odeint(lambda y, t: np.sum(np.ones(int(t))), 1.0, [0, 1])


def test_a_jump_in_the_state_is_refused(run):
    def end(y0, span):
        return odeint(lambda y, t: 1.0 if y < 1 else 2.0, y0, np.stack([0, span]))[1]

    gradient = run(fad.grad(end))
    assert_allclose(gradient(0.2, 0.5), 1)
    with pytest.raises(fad.errors.UnsupportedError, match="jumps"):
        gradient(0.2, 2.0)
