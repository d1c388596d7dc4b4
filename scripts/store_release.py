"""Writes the pickles that `tests/test_releases.py` opens. Run it once for each release, with that release installed:

python scripts/store_release.py tests/releases/COMMIT.pickle.xz
"""

import lzma
import pickle
import sys

import numpy as np
from scipy import integrate, optimize, special

import fad

X = np.array([0.5, 1.5, 2.5])


def loops(p):
    final, path = fad.scan(lambda c, t: (np.tanh(c * p[0] + t), c), p[1], np.arange(5.0))
    doubled = fad.while_loop(lambda v: v < 9, lambda v: v * 2, p[2])
    return fad.cond(final > 0, lambda: path.sum(), lambda: -final) + doubled + fad.checkpoint(np.prod)(p)


def algebra(p):
    a = np.eye(3) * 4 + np.outer(p, p)
    a[0, 1:] += p[:2]
    return np.linalg.solve(a, p) @ np.sort(p) + special.gammainc(p, 1.0).sum() + np.abs(np.fft.rfft(p)).max()


def branch(p):
    return {"y": p[::-1].cumsum() if p[0] > 0 else p, "n": (p[[0, 0, 2]] ** 2).mean(), "name": "branch"}


def own_solvers(p):
    root = fad.solvers.root(lambda x: x**3 + x - p[0], 1.0)
    return root + fad.solvers.odeint(lambda y, t: -p[1] * y, p[2], np.array([0.0, 1.0]))[-1]


def scipy_solvers(p):
    return (
        optimize.brentq(lambda x: x**3 - p[0], 0, 2)
        + optimize.minimize(lambda x: np.sum((x - p) ** 2), np.zeros(3)).x[1]
        + integrate.quad(lambda t: np.exp(-p[1] * t), 0, 1)[0]
        + integrate.odeint(lambda y, t: -p[0] * y, 1.0, [0.0, 1.0])[-1, 0]
        + integrate.solve_ivp(lambda t, y: -p[2] * y, (0, 1), [1.0], rtol=1e-9, atol=1e-12).y[0, -1]
    )


# The rules are NumPy's functions, so that the pickles name nothing in this file.
WITH_JVP = fad.custom_jvp(np.sum)
WITH_JVP.defjvp(np.broadcast_arrays)
WITH_VJP = fad.custom_vjp(np.sum)
WITH_VJP.defvjp(np.broadcast_arrays, np.broadcast_arrays)


def cases():
    """Each thing to store, by name, with the arguments to call it on."""
    for f in (loops, algebra, branch, own_solvers, scipy_solvers):
        yield f"program of {f.__name__}", fad.make_program(f)(X), (X,)
    for f in (loops, algebra):
        yield f"program of the gradient of {f.__name__}", fad.make_program(fad.grad(f))(X), (X,)
    for f in (WITH_JVP, WITH_VJP):
        yield type(f).__name__, f, (X,)
        yield f"program of {type(f).__name__}", fad.make_program(f)(X), (X,)
        yield f"program of batched {type(f).__name__}", fad.make_program(fad.vmap(f))(X), (X,)
    derivatives = ["grad", "value_and_grad", "jacobian", "jacfwd", "jacrev", "value_and_jacobian", "hessian"]
    for name in [*derivatives, "jit", "vmap", "checkpoint"]:
        yield name, getattr(fad, name)(np.prod), (X,)
    yield "jit of grad", fad.jit(fad.grad(np.linalg.norm), backend="numpy"), (X,)
    yield "grad of fad.nn", fad.vmap(fad.grad(fad.nn.sigmoid)), (X,)
    yield "grad of fad.numpy", fad.jacobian(fad.numpy.sin), (X,)
    yield "grad of fad.numpy.linalg", fad.grad(fad.numpy.linalg.norm), (X,)
    yield "grad of fad.scipy", fad.grad(fad.scipy.special.logsumexp), (X,)
    yield "distribution of fad.scipy", fad.jacobian(fad.scipy.stats.norm.logpdf), (X,)
    for name, optimiser in {"adam": fad.optim.adam(0.1), "sgd": fad.optim.sgd(0.1, 0.9)}.items():
        yield name, optimiser.update, (X, optimiser.update(X, optimiser.init(X), X)[1], X)


def slopes(name, f):
    """Where a program holds derivative rules, they must open too."""
    return fad.grad(f)(X) if name.endswith(("loops", "solvers")) and "gradient" not in name else None


if __name__ == "__main__":
    stored = {name: (pickle.dumps((f, args), 4), f(*args), slopes(name, f)) for name, f, args in cases()}
    with lzma.open(sys.argv[1], "wb") as file:
        pickle.dump(stored, file, 4)
