"""Scalar functions over the public interfaces of packages. Each numbered batch was written before fad had tried it."""

import numpy as np

CASES = {}
"""By name: the batch, the package, the function and a point."""

_rng = np.random.default_rng(0)
T = np.linspace(0.1, 3.0, 12)
Y = np.sin(T) + 0.1 * _rng.normal(size=12)
X = _rng.normal(size=(12, 2))
RETURNS = 0.002 + 0.02 * _rng.normal(size=(30, 3))


def case(package, *x):
    def register(f):
        CASES[f.__name__] = (f.__module__.rpartition(".")[2], package, f, np.array(x, dtype=np.float64))
        return f

    return register
