"""Kernels that follow one another row by row, and those that must not."""

import numpy as np
import pytest
import scipy.special

import fad
from fad.backends.llvm import TARGET, assemble
from fad.backends.loops import chunks, make_plan, memory
from fad.backends.loops.plan import Kernel
from fad.backends.passes import simplify

OPERATIONS = [
    lambda a, b: np.tanh(a - np.mean(b, 1, keepdims=True)),
    lambda a, b: np.sin(b) / np.sqrt(np.mean(a * a, 1, keepdims=True) + 1),
    lambda a, b: np.exp(a - np.max(a, 1, keepdims=True)) - b,
    lambda a, b: np.cos(a) * np.mean(b, 1),
    lambda a, b: np.tanh(a + np.mean(b, 0)),
    lambda a, b: np.sin(a - np.mean(b)),
    lambda a, b: np.sin(a.T) + np.mean(b, 1, keepdims=True),
    lambda a, b: np.sin(a[::-1] + np.mean(b, 1)[::-1, None]),
    lambda a, b: np.sin(a[:, ::-1] + b[:, :1]),
    lambda a, b: np.sin(a + b[-1]),
    lambda a, b: np.sin(np.roll(a, 1, 0)) * np.min(b, 1, keepdims=True),
    lambda a, b: np.sin(a[np.argmax(b, 1)]),
]


def passes(f, *args):
    """The number of times that the threads go over a large array."""
    steps = make_plan(simplify(fad.make_program(f)(*args)), TARGET).steps
    return sum(isinstance(step, Kernel) and step.chunks > 1 and not step.follows for step in steps)


def layer_norm(x):
    centred = x - np.mean(x, 1, keepdims=True)
    return centred / np.sqrt(np.mean(centred**2, 1, keepdims=True) + 1e-5)


@pytest.mark.parametrize("f", [layer_norm, lambda x: scipy.special.softmax(x, 1)])
def test_reductions_along_rows_take_one_pass(f):
    x = np.random.default_rng(0).normal(size=(301, 200))
    gradient = fad.grad(lambda x: np.sum(np.sin(f(x))))
    assert (passes(f, x), passes(gradient, x)) == (1, 1)
    np.testing.assert_allclose(fad.jit(gradient, backend="llvm")(x), gradient(x), atol=1e-13)


@pytest.mark.parametrize("seed", range(10))
def test_random_programs(seed, monkeypatch):
    """Every other one runs its chunks in turn, so that a chunk that needs a later one is sure to go wrong."""
    monkeypatch.setattr(chunks, "_CHUNK_WORK", 2000)
    monkeypatch.setattr(memory, "_WORTH_SHARING", 64)
    monkeypatch.setattr(assemble, "_WORTH_A_POOL", seed % 2 * 10**12)
    rng = np.random.default_rng(seed)
    picks = [
        (OPERATIONS[rng.integers(3 if rng.random() < 0.4 else len(OPERATIONS))], rng.integers(n + 1)) for n in range(5)
    ]

    def f(x):
        values = [x]
        for operation, other in picks:
            values.append(operation(values[-1], values[other]))
        return values[-1]

    g, x = f if seed % 3 else fad.grad(lambda x: np.sum(f(x) ** 2)), rng.normal(size=[rng.choice([67, 96, 131])] * 2)
    np.testing.assert_allclose(fad.jit(g, backend="llvm")(x), g(x), atol=1e-9)


def test_threads_share_a_long_clearing_and_a_long_copy():
    def f(x, index):
        y = np.zeros_like(x)
        y[index] = 1
        return y, fad.fori_loop(0, 3, lambda _, z: np.roll(z, 1), x)

    x = np.arange(200_003.0)
    np.testing.assert_array_equal(fad.jit(f, backend="llvm")(x, np.array([5, -1])), f(x, np.array([5, -1])))
