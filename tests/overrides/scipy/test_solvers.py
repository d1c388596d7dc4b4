import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize

import fad
from fad.errors import ConvergenceError, UnsupportedError

CUBE_ROOTS = {
    "brentq": lambda a: optimize.brentq(lambda x: math.pow(x, 3) - a, 0, 5),
    "brenth, args": lambda a: optimize.brenth(lambda x, a: x**3 - a, 0, a, args=(a,)),
    "bisect, full_output": lambda a: optimize.bisect(lambda x: x**3 - a, 0, 5, full_output=True)[1].root,
    "secant": lambda a: optimize.newton(lambda x: x**3 - a, 1.0),
    "halley": lambda a: optimize.newton(
        lambda x: x**3 / a - 1, 1, lambda x: 3 * x * x / a, fprime2=lambda x: 6 * x / a
    ),
    "newton, array": lambda a: optimize.newton(lambda x: x**3 - a, np.ones(2), lambda x: 3 * x * x)[1],
    "root_scalar": lambda a: optimize.root_scalar(lambda x: x**3 - a, bracket=[0, a]).root,
    "root_scalar, pair": lambda a: optimize.root_scalar(lambda x: (x**3 - a, 3 * x * x), x0=1, fprime=True).root,
    "fsolve": lambda a: optimize.fsolve(lambda x: [x[0] - x[1] ** 2, x[0] * x[1] - a], [3, 3], xtol=1e-12)[1],
    "fsolve, full_output": lambda a: optimize.fsolve(lambda x, a: x**3 - a, 1, a, full_output=True)[0][0],
    "root": lambda a: optimize.root(lambda x: (x**3 - a, np.diag(3 * x * x)), [1.0], jac=True, tol=1e-12).x[0],
    "root, lm": lambda a: optimize.root(lambda x: x**3 - a, 1.0, method="lm").x[0],
    "root, krylov": lambda a: optimize.root(lambda x: x**3 - a, np.ones((2, 2)), method="krylov", tol=1e-9).x[0, 1],
    "drop-in": lambda a: fad.scipy.optimize.brentq(lambda x: x**3 - a, 0, 5),
}


@pytest.mark.parametrize("name", CUBE_ROOTS)
def test_root_finders(name):
    f = CUBE_ROOTS[name]
    value, slope = fad.jvp(f, (8.0,), (1.0,))
    assert_allclose(value, f(8.0), rtol=1e-12)
    assert_allclose([slope, fad.grad(f)(8.0), fad.hessian(f)(8.0)], [1 / 12, 1 / 12, -1 / 144], rtol=1e-7)


T, TIGHT = np.linspace(0, 2, 5), {"rtol": 1e-9, "atol": 1e-11}


def spring(t, y, w):
    slope = np.zeros(2)
    slope[0], slope[1] = y[1], -w * w * y[0]
    return slope


def ivp(p, **options):
    return integrate.solve_ivp(spring, (0, 2), [p[1], 0], args=(p[0],), **TIGHT | options)


SPRINGS = {
    "odeint": lambda p: integrate.odeint(lambda y, t: [y[1], -(p[0] ** 2) * y[0]], [p[1], 0], T, **TIGHT)[-1, 0],
    "odeint, options": lambda p: integrate.odeint(
        spring, [p[1], 0], T, (p[0],), lambda t, y, w: [[0, 1], [-w * w, 0]], full_output=True, tfirst=True, **TIGHT
    )[0][-1, 0],
    "own steps": lambda p: ivp(p, method="DOP853").y[0, -1],
    "dense": lambda p: ivp(p, dense_output=True, method="DOP853").sol([2.0, 0.5])[0, 0],
    "LSODA": lambda p: ivp(p, t_eval=T, method="LSODA", atol=[1e-11, 1e-10]).y[0, -1],
    "RK45": lambda p: ivp(p, t_eval=T[1:]).y[0, -1],
    "Radau": lambda p: ivp(p, t_eval=T, method="Radau", rtol=1e-6, jac=lambda t, y, w: [[0, 1], [-w * w, 0]]).y[0, -1],
}


@pytest.mark.parametrize("name", SPRINGS)
def test_integrators(name):
    f, p = SPRINGS[name], np.array([1.3, 0.8])
    value, gradient = fad.value_and_grad(f)(p)
    assert_allclose(value, f(p), rtol=1e-11)
    assert_allclose(gradient, [-1.6 * np.sin(2.6), np.cos(2.6)], rtol=1e-5)


def test_the_users_tolerance_gives_the_value():
    def f(k):
        return integrate.solve_ivp(lambda t, y: -k * y**2, (0, 9), [1.0], method="RK23", rtol=0.1)

    found = fad.jvp(lambda k: (f(k).t, f(k).y), (2.0,), (1.0,))[0]
    assert_allclose(found[0], f(2.0).t, rtol=1e-12)
    assert_allclose(found[1], f(2.0).y, rtol=1e-12)


def test_closures_compiled_and_batched(run):
    def f(a):
        decayed = integrate.odeint(lambda y, t: -a * y if t > 1 else 0, 1.0, [0, 2], tcrit=[1], **TIGHT)[1, 0]
        return decayed + optimize.brentq(lambda x: x * x - a, 0, 9) + integrate.quad(lambda x: a * x, 0, 2)[0]

    a = np.array([0.5, 2.0])
    assert_allclose(run(fad.vmap(fad.grad(f)))(a), -np.exp(-a) + 0.5 / np.sqrt(a) + 2, rtol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(fad.make_program(f)(1.0)))(2.0), f(2.0))


def test_times_and_second_order(run):
    def f(p):
        return integrate.solve_ivp(lambda t, y: p[0] * t * y, p[1:], [1.0], method="DOP853", **TIGHT).y[0, -1]

    p = np.array([0.4, 1.5, -0.5])
    assert_allclose(run(fad.hessian(f))(p), fad.hessian(lambda p: np.exp(p[0] * (p[2] ** 2 - p[1] ** 2) / 2))(p), 1e-6)


def flight(speed, floor=0.0, **options):
    """A ball thrown at 45 degrees where g is 2. It has a summit and a landing, and never meets the wall."""

    def landing(t, y):
        return y[1] - floor

    landing.terminal, landing.direction = True, -1
    events = [lambda t, y: y[2], landing, lambda t, y: y[0] - 99]
    return integrate.solve_ivp(lambda t, y: [speed, y[2], -2], (0, 50), [0, 0, speed], events=events, **options)


@pytest.mark.parametrize("t_eval", [None, np.array([0.5, 1, 40])])
def test_events_are_reported_as_by_scipy(t_eval):
    def f(speed):
        found = flight(speed, t_eval=t_eval)
        return found.t, found.y, found.t_events, found.y_events, found.status, found.nfev

    program = pickle.loads(pickle.dumps(fad.make_program(f)(3.0)))
    for got in (fad.jit(f)(3.0), program(3.0)):
        fad.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-12, strict=True), got, f(3.0))


def test_the_time_of_an_event_has_derivatives(run):
    def f(speed):
        found = flight(speed, dense_output=True)
        at_end = [found.t[-1], found.y[0, -1], found.y_events[1][0, 0], found.sol(found.t[-1] / 2)[1]]
        return np.array([*at_end, found.y_events[0][0, 1]])

    assert_allclose(run(fad.jacrev(f))(3.0), [1, 6, 6, 1.5, 1.5])
    assert_allclose(fad.jacfwd(fad.jacfwd(f))(3.0), [0, 2, 2, 0.5, 0.5], atol=1e-9)
    assert_allclose(run(fad.grad(lambda floor: flight(3.0, floor).t[-1]))(0.0), -1 / 3)


def test_an_event_that_recurs_until_a_count():
    def f(w):
        def crossing(t, y, w):
            return y[0]

        crossing.terminal = 3
        return integrate.solve_ivp(spring, (0, -99), [1, 0], "DOP853", events=crossing, args=(w,), **TIGHT).t_events[0]

    assert_allclose(fad.jacrev(f)(2.0), np.pi * np.array([0.5, 1.5, 2.5]) / 4, rtol=1e-7)


def test_stiff_equation_at_an_equilibrium():
    def f(c):
        return integrate.solve_ivp(lambda t, y: -1e6 * (y - c * np.cos(t)), (0, 1), [0], "BDF", [1], rtol=1e-7).y[0, 0]

    assert_allclose(fad.grad(f)(0.0), np.cos(1), rtol=1e-4)


def test_quad():
    def f(p):
        return integrate.quad(lambda x: math.exp(-p[0] * x), p[1], np.inf)[0]

    p = np.array([2.0, 0.3])
    assert_allclose(fad.hessian(f)(p), fad.hessian(lambda p: np.exp(-p[0] * p[1]) / p[0])(p), rtol=1e-8)


def test_with_nothing_traced_scipy_has_the_call(run):
    found = []

    def falling():
        def landed(t, y):
            return y[0]

        return integrate.solve_ivp(lambda t, y: np.array([y[1], -float(str(9.8))]), (0, 2), np.ones(2), events=landed)

    def f(x):
        found.append(falling())
        return x

    run(fad.grad(f))(1.0)
    assert type(found[0]) is type(falling())
    assert_array_equal(found[0].t_events, falling().t_events)
    assert_array_equal(found[0].y, falling().y)


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda a: optimize.fsolve(lambda x: x * x + a, 1.0)[0], ConvergenceError, "residual is 2"),
        (lambda a: optimize.root(lambda x: x * x + a, 1.0, method="lm").x[0], ConvergenceError, "residual is 2"),
        (lambda a: optimize.brentq(lambda x: 1.0 if x > a else a - 3, 0, 5), ConvergenceError, "residual is 1"),
        (lambda a: optimize.brentq(lambda x: x * x + a, 0, 5), ValueError, "different signs"),
        (lambda a: integrate.odeint(lambda y, t: a * y * y, 1, [0, 2])[1, 0], ConvergenceError, "odeint.* failed"),
        (lambda a: integrate.solve_ivp(lambda t, y: a * y * y, (0, 2), [1]).y[0, -1], ConvergenceError, "step size"),
        (lambda a: integrate.quad(lambda x: a, 0, 1, weight="sin", wvar=1)[0], UnsupportedError, "weight"),
    ],
)
def test_failures_and_refusals(f, error, message, run):
    with pytest.raises(error, match=message):
        run(fad.grad(f))(2.0)


INTEGRALS = {
    "fad": lambda f: fad.solvers.odeint(lambda y, t: f(t), 0.0, [0, 3])[1],
    "odeint": lambda f: integrate.odeint(lambda y, t: f(t), 0.0, [0, 3])[1, 0],
    "solve_ivp": lambda f: integrate.solve_ivp(lambda t, y: f(t), (0, 3), [0.0], rtol=1e-6).y[0, -1],
    "quad": lambda f: integrate.quad(f, 0, 3)[0],
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_a_jump_that_moves_is_refused_and_a_kink_is_not(name):
    integral = INTEGRALS[name]
    for switch in (lambda s, t: 1.0 if t < s else 2.0, lambda s, t: np.where(t < s, s, -s)):
        with pytest.raises(UnsupportedError, match="jumps"):
            fad.grad(lambda s, switch=switch: integral(lambda t: switch(s, t)))(1.234)
    assert_allclose(fad.grad(lambda s: integral(lambda t: 0 if t < s else t - s))(1.234), 1.234 - 3, rtol=1e-3)
    assert_allclose(fad.grad(lambda s: integral(lambda t: s if t < 1.234 else 0))(2.0), 1.234, rtol=1e-3)


def test_a_jump_is_found_at_loose_tolerances():
    def recovered(day):
        def epidemic(t, y):
            infections = (0.5 if t < day else 0.2) * y[0] * y[1]
            return [-infections, infections - 0.1 * y[1], 0.1 * y[1]]

        return integrate.solve_ivp(epidemic, (0, 60), [0.99, 0.01, 0], t_eval=[60]).y[2, 0]

    with pytest.raises(UnsupportedError, match="jumps"):
        fad.grad(recovered)(20.0)
