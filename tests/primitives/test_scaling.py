"""The short cuts that large plain arrays take through the chain rule give what the compiled rule gives."""

import numpy as np
import pytest

import fad

FUNCTIONS = [
    lambda x, w: np.sum(np.sin(x) * w),
    lambda x, w: 3 * np.sum((x - w) ** 2 / (1 + w * w)),
    lambda x, w: np.sum(np.where(x > 0, np.sqrt(x) * w, 0)),
    lambda x, w: np.sum(np.where(x > 0, np.log(x) * w[:1].T[:1], x).sum(0) ** 2),
    lambda x, w: np.sum(np.exp(-(x[:, :1] * x * w).sum(1)) ** 2),
    lambda x, w: np.sum(np.max(x * w, 1) ** 2) + np.min(np.abs(x) + w[0]),
    lambda x, w: 0 * np.sum(np.sqrt(np.abs(x)) * w) - np.sum(x * x),
]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("f", FUNCTIONS)
def test_short_cuts(f, dtype):
    rng = np.random.default_rng(0)
    x, w = (rng.normal(size=(700, 9)) / 3).astype(dtype), rng.normal(size=9).astype(dtype)
    x[::7] = 0

    def derivatives(x, w):
        return *fad.grad(f, (0, 1))(x, w), fad.jvp(f, (x, w), (np.sin(x), w))[1]

    with np.errstate(all="ignore"):
        plain = derivatives(x, w)
    for got, want in zip(plain, fad.jit(derivatives)(x, w), strict=True):
        assert np.isfinite(got).all()
        np.testing.assert_allclose(
            got, want, rtol=np.finfo(dtype).eps * 3e3, atol=np.finfo(dtype).eps * 1e3, strict=True
        )


def test_a_tangent_is_never_the_users_own_array():
    def f(t):
        scratch = np.full(5000, 2.0)
        y = (t + base) * scratch
        scratch[:] = 0
        return y

    base = np.zeros(5000)
    np.testing.assert_array_equal(fad.jvp(f, (1.0,), (1.0,))[1], base + 2)
