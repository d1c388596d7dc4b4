"""Times one program at one length."""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.loops import kernels, models

PROGRAMS = {make.__name__: make for make in models.PROGRAMS + kernels.PROGRAMS}
ROUNDS = 3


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
    """Each figure of `measure` at its best over several new processes."""
    rounds = []
    for _ in range(ROUNDS):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rounds.append(pool.submit(measure, *args).result())
    return np.min(rounds, axis=0)
