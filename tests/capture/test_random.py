"""One run of a function that stands for many must not draw random numbers that fad cannot trace."""

import pickle
import random

import numpy as np
import pandas as pd
import pytest

import fad

generator, legacy, python = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)


class Noise:
    def __init__(self):
        self.rng = np.random.default_rng(1)

    def __call__(self):
        return self.rng.normal()


class OwnBits(np.random.PCG64):
    pass


own_bits = np.random.Generator(OwnBits(0))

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
        lambda: generator.spawn(1)[0].random(),
        lambda: generator.bytes(1)[0],
        lambda: generator.bit_generator.random_raw() % 2,
        lambda: own_bits.normal(),
        lambda: python.random(),
        lambda: random.gauss(0, 1),
        lambda: random.Random().random(),
        lambda: pd.Series([1.0, 2.0]).sample(1).iloc[0],
        lambda: np.random.default_rng().bytes(1)[0],
        lambda: [rng := np.random.default_rng(0), fad.fori_loop(0, 2, lambda i, x: rng.random(), 0.0), rng.bytes(1)][1],
    ],
)
def test_a_draw_that_cannot_be_traced_is_refused(transform, draw):
    with pytest.raises(fad.errors.UnsupportedError, match=f"random numbers under {transform}"):
        REPEATING[transform](lambda x: x + draw())


@each_transform
@pytest.mark.parametrize(
    "look",
    [
        lambda: generator.bit_generator.state,
        lambda: np.random.get_state(),
        lambda: legacy.set_state(np.random.RandomState(1).get_state()),
        lambda: generator.bit_generator.jumped(),
        lambda: pickle.loads(pickle.dumps(generator)).random(),
    ],
)
def test_a_traced_state_cannot_be_read_or_set(transform, look):
    with pytest.raises(fad.errors.UnsupportedError, match="state of a generator"):
        REPEATING[transform](lambda x: [look(), x + 1][1])


@each_transform
def test_a_generator_seeded_inside_is_a_constant(transform):
    def f(x):
        noise = Noise()()
        assert type(noise) is float
        return x + noise

    assert REPEATING[transform](f) == 1 + Noise()()


def test_a_derivative_runs_once_and_may_draw():
    assert fad.grad(lambda x: x * random.Random().uniform(2, 2))(1.0) == 2


@each_transform
def test_seeding_a_shared_generator_inside_is_fine(transform):
    def f(x):
        np.random.default_rng()  # never drawn from
        np.random.seed(1), random.seed(2), legacy.seed(3)
        return x + np.random.normal() + random.random() + legacy.normal() + legacy.bytes(1)[0]

    assert REPEATING[transform](f) == pytest.approx(f(1.0))


@fad.custom_jvp
def noisy(x):
    return x + generator.normal()


noisy.defjvp(lambda primals, tangents: (noisy(*primals), tangents[0]))


@pytest.mark.parametrize(
    "call",
    [
        lambda: fad.jit(noisy)(1.0),
        lambda: fad.optim.minimize(lambda x: (x - np.random.normal()) ** 2, 0.0),
        lambda: fad.optim.minimize(lambda x: (x - np.random.default_rng().normal()) ** 2, 0.0),
        lambda: fad.optim.minimize(lambda x, rng: (x - rng.normal()) ** 2, 0.0, (generator,)),
        lambda: fad.solvers.odeint(lambda y, t: y * generator.normal(), np.ones(1), np.arange(2.0)),
        lambda: fad.jit(fad.sparse_jacobian(lambda x: x * generator.normal(size=2)))(np.ones(2)),
    ],
)
def test_a_function_that_fad_runs_as_it_likes_may_not_draw(call):
    with pytest.raises(fad.errors.UnsupportedError, match="any number of times"):
        call()
