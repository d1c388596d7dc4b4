"""Compiled gradients through stiff equations: beside a plain solve by SciPy, and beside diffrax if it is installed.

The exit status is 1 if a gradient disagrees with finite differences.
"""

import functools
import importlib.util
import sys
import timeit

import numpy as np
from scipy import integrate, sparse

import fad

RATES, TIMES = np.array([0.04, 3e7, 1e4]), np.array([0, 1, 1e2, 1e4])


def seconds(f, *args):
    f(*args)
    once = timeit.timeit(lambda: f(*args), number=1)
    calls = max(1, int(0.02 / once))
    return min(timeit.repeat(lambda: f(*args), number=calls, repeat=5)) / calls


def diffusion(parameters):
    """Growth and diffusion along a line, with a conductivity between each two cells."""
    n = parameters + 1

    def rate(t, u, conductivity):
        flux, change = conductivity * np.diff(u) * n * n, u * (1 - u)
        change[:-1] += flux
        change[1:] -= flux
        return change

    start, band = np.exp(-50 * np.linspace(-0.5, 0.5, n) ** 2), sparse.diags([1.0, 1, 1], [-1, 0, 1], (n, n))
    options = {"BDF": {"jac_sparsity": band}, "odeint": {"ml": 1, "mu": 1}}
    return rate, start, np.array([0, 0.1, 1]), np.full(parameters, 0.1), options


def kinetics(parameters):
    """Random reactions `A + B -> C + D`, with rate constants over six decades."""
    rng, n = np.random.default_rng(0), 2 * int(parameters**0.5)
    a, b, c, d = rng.integers(n, size=(4, parameters))
    eye = np.eye(n)
    stoichiometry = eye[:, c] + eye[:, d] - eye[:, a] - eye[:, b]

    def rate(t, y, constants):
        return stoichiometry @ (constants * y[a] * y[b])

    times, constants = np.append(0, np.geomspace(1e-4, 1, 20)), 10 ** rng.uniform(-1, 5, parameters)
    return rate, np.linspace(0.1, 1, n), times, constants, {"BDF": {}, "odeint": {}}


def cost_in_solves(problem, parameters, solver):
    """The time of a gradient as a multiple of one plain solve, and its error along one direction."""
    rate, start, times, x, options = problem(parameters)

    def loss(x, solver=solver, rtol=1e-8):
        given = {"args": (x,), "rtol": rtol, "atol": rtol / 100, **options[solver]}
        if solver == "odeint":
            return np.sum(integrate.odeint(rate, start, times, tfirst=True, mxstep=10**5, **given) ** 2)
        return np.sum(integrate.solve_ivp(rate, (0, times[-1]), start, solver, times, **given).y ** 2)

    gradient, step = fad.jit(fad.grad(loss)), 1e-4 * x * np.linspace(0, 1, parameters)
    difference = (loss(x + step, "odeint", 1e-12) - loss(x - step, "odeint", 1e-12)) / 2
    return seconds(gradient, x) / seconds(loss, x), abs(gradient(x) @ step / difference - 1)


def robertson(xp, y, k):
    a, b, c = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return xp.stack([c - a, a - b - c, b])


def fad_gradients():
    """Each maps a tolerance to the gradient of `y[0]` at the end, with respect to the logarithms of the rates."""

    def end(p, rtol):
        field = lambda y, t: robertson(np, y, np.exp(p))
        return fad.solvers.odeint(field, np.eye(3)[0], TIMES, rtol=rtol, atol=rtol / 1e3, method="stiff")[-1, 0]

    return {"fad": lambda rtol: fad.jit(fad.grad(functools.partial(end, rtol=rtol)))}


def diffrax_gradients():
    import diffrax
    import jax

    jax.config.update("jax_enable_x64", True)

    def end(adjoint, p, rtol):
        term = diffrax.ODETerm(lambda t, y, k: robertson(jax.numpy, y, k))
        options = {"saveat": diffrax.SaveAt(ts=TIMES), "stepsize_controller": diffrax.PIDController(rtol, rtol / 1e3)}
        solve = functools.partial(diffrax.diffeqsolve, term, diffrax.Kvaerno5(), 0, TIMES[-1], None, **options)
        return solve(jax.numpy.eye(3)[0], jax.numpy.exp(p), adjoint=adjoint).ys[-1, 0]

    def at_tolerance(gradient, rtol):
        return lambda p: gradient(p, rtol).block_until_ready()

    gradients = {
        "diffrax, reverse": jax.grad(functools.partial(end, diffrax.RecursiveCheckpointAdjoint())),
        "diffrax, forward": jax.jacfwd(functools.partial(end, diffrax.ForwardMode())),
    }
    return {name: functools.partial(at_tolerance, jax.jit(gradient)) for name, gradient in gradients.items()}


def robertson_reference():
    """By differences of the fourth order, with neither system."""

    def end(p):
        field = lambda y, t: robertson(np, y, RATES * np.exp(p))
        return integrate.odeint(field, [1, 0, 0], TIMES, rtol=1e-13, atol=1e-18, mxstep=10**5)[-1, 0]

    return np.array([(8 * (end(h) - end(-h)) - end(2 * h) + end(-2 * h)) / 0.12 for h in 0.01 * np.eye(3)])


def main():
    worst = 0
    print("A gradient, in plain solves")
    for problem in diffusion, kinetics:
        for solver in "BDF", "odeint":
            for parameters in 60, 600:
                ratio, error = cost_in_solves(problem, parameters, solver)
                print(f"{problem.__name__:10}{solver:7}{parameters:4} parameters {ratio:5.1f}   error {error:.0e}")
                worst = np.maximum(worst, error)
    print("\nRobertson's problem, at the loosest tolerance that gives each accuracy")
    exact, point = robertson_reference(), np.log(RATES)
    systems = fad_gradients() | (diffrax_gradients() if importlib.util.find_spec("diffrax") else {})
    for name, at_tolerance in systems.items():
        wanted = [1e-4, 1e-7]
        for rtol in 10.0 ** -np.arange(2, 13):
            gradient = at_tolerance(float(rtol))
            error = np.abs(gradient(point) / exact - 1).max()
            while wanted and error <= wanted[0]:
                time = 1e3 * seconds(gradient, point)
                print(f"{name:17} within {wanted.pop(0):.0e}: rtol {rtol:.0e}, error {error:.0e}, {time:6.2f} ms")
            if not wanted:
                break
        else:
            print(f"! {name} never came within {wanted[0]:.0e}")
            worst = np.inf
    return int(not worst < 1e-4)


if __name__ == "__main__":
    sys.exit(main())
