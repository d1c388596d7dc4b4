"""The compiled gradients of programs made of Python's own loops, each at two lengths and in a process of its own.

    python -m benchmarks.loops [NAME ...]

A later call is the mean over points that move by 1%, as an optimiser's do, so tracing again would count. It is given in
plain NumPy evaluations of the function. If JAX is installed, some programs are also timed with `fori_loop` or `scan`.
"""

import importlib.util
import multiprocessing
import statistics
import sys
import time

import numpy as np

from benchmarks.loops import kernels, models

PROGRAMS = {make.__name__: make for make in models.PROGRAMS + kernels.PROGRAMS}
SHORT, LONG = 1, 10


def seconds(f, x):
    start = time.perf_counter()
    np.asarray(f(x))
    return time.perf_counter() - start


def measure(name, k, in_jax=False):
    """The seconds of the first call, of a later one, and of a plain evaluation. Raises if the gradient is wrong."""
    rng = np.random.default_rng(0)
    f, x = PROGRAMS[name](k, rng)
    if in_jax:
        import jax as library

        library.config.update("jax_enable_x64", True)
        gradient = library.jit(library.grad(kernels.IN_JAX[name](k, np.random.default_rng(0), library)))
    else:
        import fad as library

        gradient = library.jit(library.grad(f))
    library.jit(library.grad(lambda x: (x * x).sum()))(np.ones(2))  # loads the compiler
    first, _ = seconds(gradient, x), gradient(x)
    points = [x * (1 + 0.01 * rng.uniform(-1, 1, x.shape)) for _ in range(10)]
    later = statistics.mean([seconds(gradient, point) for point in points])
    v, h = x * rng.uniform(0.5, 1, x.shape), 1e-8
    np.testing.assert_allclose(np.sum(gradient(x) * v), (f(x + h * v) - f(x - h * v)) / (2 * h), rtol=1e-3)
    return first, later, min(seconds(f, x) for _ in range(2))


def apart(*args):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, args)


def main(names):
    print("| Program | First call, s | At ten times the length | Later call, in plain evaluations |\n|---|--:|--:|--:|")
    found = {}
    for name in names:
        short, (first, later, plain) = apart(name, SHORT), found.setdefault(name, apart(name, LONG))
        print(f"| `{name}` | {short[0]:.2f} | {first:.2f} | {later / plain:.3f} |", flush=True)
    print(f"| Geometric mean | | | {statistics.geometric_mean(x[1] / x[2] for x in found.values()):.3f} |")
    if importlib.util.find_spec("jax") and (both := [name for name in names if name in kernels.IN_JAX]):
        print("\n| As fast as `jax.jit` | First call | Later calls |\n|---|--:|--:|")
        for name in both:
            theirs = apart(name, LONG, True)
            print(f"| `{name}` | {theirs[0] / found[name][0]:.1f}x | {theirs[1] / found[name][1]:.1f}x |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(PROGRAMS))
