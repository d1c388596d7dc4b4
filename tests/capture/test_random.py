"""One run of a function that stands for many must not draw random numbers."""

import random

import numpy as np
import pytest
import scipy.stats
from numpy.random import rand

import fad

generator, legacy, python = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)


class Noise:
    def __init__(self):
        self.rng = np.random.default_rng(1)

    def __call__(self):
        return self.rng.normal()


REPEATING = {
    "jit": lambda f: fad.jit(f, backend="numpy")(1.0),
    "vmap": lambda f: fad.vmap(f)(np.ones(2))[0],
    "scan": lambda f: fad.scan(lambda c, _: (f(c), None), 1.0, length=1)[0],
    "while_loop": lambda f: fad.while_loop(lambda c: c == 1, f, 1.0),
}
each_transform = pytest.mark.parametrize("transform", REPEATING)


@each_transform
@pytest.mark.parametrize(
    "draw",
    [
        generator.normal,
        lambda: generator.spawn(1)[0].random(),
        lambda: legacy.normal(),
        lambda: python.random(),
        lambda: np.random.normal(),
        lambda: rand(),
        lambda: random.gauss(0, 1),
        lambda: scipy.stats.norm.rvs(),
        Noise(),
    ],
)
def test_a_draw_is_refused(transform, draw):
    with pytest.raises(fad.errors.UnsupportedError, match=f"random numbers under {transform}"):
        REPEATING[transform](lambda x: x + draw())


@each_transform
def test_a_generator_seeded_inside_is_a_constant(transform):
    assert REPEATING[transform](lambda x: x + Noise()()) == 1 + Noise()()


def test_a_derivative_runs_once_and_may_draw():
    rng = np.random.default_rng(5)
    assert fad.grad(lambda x: x * rng.normal())(1.0) == np.random.default_rng(5).normal()


@each_transform
@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.default_rng().normal(),
        lambda: np.random.Generator(np.random.PCG64()).normal(),
        lambda: random.Random().random(),
        lambda: np.random.seed() or np.random.normal(),
        lambda: [np.random.normal(), np.random.seed(0)][0],
    ],
)
def test_a_draw_that_no_seed_fixes_is_refused(transform, draw):
    with pytest.raises(fad.errors.UnsupportedError, match="random numbers"):
        REPEATING[transform](lambda x: x + draw())


@each_transform
def test_seeding_a_shared_generator_inside_is_fine(transform):
    def f(x):
        np.random.default_rng()  # never drawn from
        np.random.seed(1), random.seed(2), legacy.seed(3)
        return x + np.random.normal() + random.random() + legacy.normal()

    assert REPEATING[transform](f) == pytest.approx(f(1.0))
