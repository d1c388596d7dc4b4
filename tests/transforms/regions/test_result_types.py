"""Functions whose dtype or shape depends on values give NumPy's result in Python's own loops and branches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fad

X = np.array([1.0, 2, 3])
STEPS = {
    "eigvals": lambda x: np.linalg.eigvals(np.diag(x) + np.tri(3, k=-1)).max(),
    "roots": lambda x: np.roots([1, -5 * x[0], x[1]]).max(),
    "no leading term": lambda x: np.roots([0 * x[0], 2, x[1]]).max(),
    "emath": lambda x: np.emath.sqrt(x).sum(),
    "poly": lambda x: np.poly(x[0] * np.array([1j, -1j]))[2],
    "lstsq": lambda x: x[0] + np.linalg.lstsq(np.outer(x, [1, 0]), X[::-1])[1].sum(),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_in_a_loop_and_in_a_branch(step):
    def looped(x):
        total = 0.0
        for i in range(24):
            total = total + step(x * (1 + i / 100))
        return total

    def branched(x):
        if x[0] > 1.5:
            return step(x)
        return 2 * step(x)

    for f in (looped, branched):
        compiled = fad.jit(f, backend="numpy")
        for x in (X, 2 * X):
            assert_allclose(compiled(x), f(x), strict=True)


@pytest.mark.uncompiled
def test_a_bincount_may_outgrow_its_minlength():
    def f(x):
        total = 0.0
        for i in range(24):
            total = total + np.bincount((x * (2 + i / 100)).astype(int), x, minlength=3)[-1]
        return total

    compiled = fad.jit(f, backend="numpy")
    for x in (X / 10, X, X):
        assert_allclose(compiled(x), f(x))
