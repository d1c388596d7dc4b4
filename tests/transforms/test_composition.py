"""Random programs under random stacks of transforms, against references that use nothing of fad."""

import numpy as np
import pytest

import fad
from tests.helpers.random_programs import PYTHON, SHAPE, random_function

WEIGHTS, DIRECTION = np.random.default_rng(0).normal(size=(2, *SHAPE)) / 2
OFFSETS = np.random.default_rng(1).normal(size=(2, *SHAPE)) / 4


def slope(f, x, direction, h):
    return (f(x + h * direction) - f(x - h * direction)) / (2 * h)


def plain_gradient(f, h):
    units = np.eye(WEIGHTS.size).reshape(-1, *SHAPE)
    return lambda x: np.array([np.sum(WEIGHTS * slope(f, x, e, h)) for e in units]).reshape(SHAPE)


# Each takes a function from a 3 x 3 array to another, and gives one: by fad, and by loops and differences.
TRANSFORMS = {
    "grad": (lambda f: fad.grad(lambda x: np.sum(WEIGHTS * f(x))), plain_gradient),
    "jvp": (
        lambda f: lambda x: fad.jvp(f, (x,), (DIRECTION,))[1],
        lambda f, h: lambda x: slope(f, x, DIRECTION.astype(x.dtype), h),
    ),
    "vmap": (
        lambda f: lambda x: fad.vmap(f)(x + OFFSETS).sum(0),
        lambda f, h: lambda x: sum(f(x + offset) for offset in OFFSETS),
    ),
    "jit": (fad.jit, lambda f, h: f),
    "checkpoint": (fad.checkpoint, lambda f, h: f),
}


def point(seed):
    return np.random.default_rng(seed).normal(size=SHAPE)


@pytest.mark.parametrize("seed", range(40))
def test_interpreter_back_ends_and_differences_agree(seed):
    f, x = random_function(seed, length=10), point(seed)
    both = fad.value_and_grad(lambda x: np.sum(WEIGHTS * f(x)))
    value, gradient = both(x)
    np.testing.assert_allclose(value, np.sum(WEIGHTS * f(x)), rtol=1e-12)
    np.testing.assert_allclose(gradient, plain_gradient(f, 1e-6)(x), rtol=1e-5, atol=1e-7)
    for other in fad.make_program(both)(x), fad.jit(both, backend="numpy"), fad.jit(both, backend="llvm"):
        np.testing.assert_allclose(np.append(*other(x)), np.append(value, gradient), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("seed", range(60))
def test_stack_of_transforms(seed):
    names = np.random.default_rng(seed).choice(list(TRANSFORMS), 1 + seed % 3 + (seed % 6 == 0))
    order = sum(name in ("grad", "jvp") for name in names)
    f, reference, x = random_function(seed, fad, 4), random_function(seed, PYTHON, 4), point(seed)
    for name in names:
        f, reference = TRANSFORMS[name][0](f), TRANSFORMS[name][1](reference, [0, 1e-6, 3e-5, 3e-4][order])
    want = reference(x)
    tolerance = [1e-10, 1e-6, 1e-4, 3e-3][order] * (np.abs(want).max() + 0.1)
    for g in f, fad.jit(f, backend="numpy"), fad.jit(f, backend="llvm"):
        np.testing.assert_allclose(g(x), want, rtol=0, atol=tolerance, err_msg=str(names))
