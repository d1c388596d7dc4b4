"""Loops that keep the last few elements of an array in registers compute what they would from memory."""

import numpy as np
import pytest

import fad
from fad.backends.llvm import TARGET
from fad.backends.loops import make_plan
from fad.backends.loops.plan import Kernel, While, walk
from fad.backends.loops.recurrences import recurrences_of
from fad.backends.passes import simplify

N = 2100  # more iterations than one call of a kernel runs


def carried(f, x):
    """For each loop that is one kernel, how many elements it keeps in registers."""
    loops = [step for step in walk(make_plan(simplify(fad.make_program(f)(x)), TARGET).steps) if type(step) is While]
    bodies = [loop.body[0].nests[0].body for loop in loops if list(map(type, loop.body)) == [Kernel]]
    return [sum(len(recurrence.carried) for recurrence in recurrences_of(body).values()) for body in bodies]


def filtered(y):
    y = y.copy()
    for t in range(3, len(y)):
        y[t] += 0.5 * y[t - 1] - 0.25 * y[t - 3]
    return np.sum(y**2)


def scattered(y):
    y, targets = y.copy(), np.arange(len(y)) // 2 * 2
    for t in range(1, len(y)):
        y[t] += 0.5 * y[t - 1]
        y[targets[t]] *= 0.5
    return np.sum(y**2)


def test_a_filter_and_its_gradient_keep_their_taps_in_registers():
    assert carried(fad.grad(filtered), np.ones(100)) == [3, 3]


def test_a_write_that_may_hit_the_window_leaves_it_in_memory():
    x = np.cos(np.arange(100.0))
    assert carried(scattered, x) == [0]
    assert fad.jit(scattered)(x) == pytest.approx(scattered(x), rel=1e-13)


@pytest.mark.parametrize("seed", range(12))
def test_random_recurrences(seed):
    rng = np.random.default_rng(seed)
    step, dtype = int(rng.choice([1, -1, 2, -3])), rng.choice([np.float32, np.float64])
    (a, b, c, d, e), far = (rng.integers(-3, 4, 5) * rng.choice([1, step], 5)).tolist(), rng.integers(0, 3 * N, 3 * N)

    def f(y):
        y = y.copy()
        for t in range(10, 3 * N - 10, abs(step))[:N][:: np.sign(step)]:
            y[t + a] = 0.3 * y[t + b] - 0.2 * y[t + c] + 0.1 * y[far[t]] + 0.5
            y[t + d] += 0.1 * y[t + e] + 0.1 * y[20]
        return y

    x, g = rng.normal(size=(2, 3 * N)).astype(dtype)
    tolerance = 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(fad.jit(f)(x), f(x), atol=tolerance)
    pullback = fad.grad(lambda x: f(x) @ g)
    expected = fad.jit(pullback, backend="numpy")(x)
    np.testing.assert_allclose(fad.jit(pullback)(x), expected, rtol=tolerance, atol=10 * tolerance)
