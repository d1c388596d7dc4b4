"""A compiled program that is large enough to use threads."""

import numpy as np

from fad.backends.llvm import build
from tests.helpers.handwritten import program_of


def parallel_sums():
    def f(w, x):
        y = w.sin(x)
        return [w.sum(y, axes=(0, 1)), w.sum(y, axes=(0,)), w.sum(y, axes=(1,))]

    return build(program_of(f, (900, 301))), np.random.default_rng(0).normal(size=(900, 301))
