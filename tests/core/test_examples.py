"""The values that a trace computes for its guards take bounded memory, and are right after they have been evicted."""

import tracemalloc

import numpy as np
import pytest

import fad
from fad.core import examples

STEPS = [str(k) for k in range(200)]  # a loop over text is unrolled


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(examples, "_FIRST_BUDGET", 1 << 18)


@pytest.mark.parametrize("every", [1, len(STEPS)])
def test_guards_do_not_keep_every_intermediate_array(every):
    def f(x):
        for step in STEPS:
            x = np.sin(x) + 0.1
            if int(step) % every == every - 1 and x.sum() < 0:
                x = -x
        return x

    x = np.linspace(0, 1, 40_000)
    jitted = fad.jit(f, backend="numpy")
    jitted(x[:10])
    tracemalloc.start()
    try:
        got, peak = jitted(x), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(got, f(x), rtol=1e-13)
    assert peak < 50 * x.nbytes


def test_a_branch_on_an_evicted_value_sees_the_same_draws():
    def f(x, rng):
        history, signs = {}, []
        for step in STEPS[:40]:
            history[step] = x = np.sin(x) + rng.normal(size=x.shape)
            signs.append("+" if x.sum() > 0 else "-")
        again = ["+" if history[step].mean() > 0 else "-" for step in reversed(history)]
        assert again[::-1] == signs
        return x * signs.count("+")

    x = np.linspace(-1, 1, 10_000)
    got = fad.jit(f, backend="numpy")(x, np.random.default_rng(0))
    np.testing.assert_allclose(got, f(x, np.random.default_rng(0)), atol=1e-12)
