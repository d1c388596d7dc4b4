"""A value that was remembered, printed or derived earlier does not silently lose its derivative."""

import dataclasses
import functools
import math
import pickle
import warnings

import numpy as np
import pytest

import fad
from fad.errors import EscapeError, FadWarning, SpecialPointWarning

X = np.array([0.5, 2.0])
LAST = RESULT = None
GAIN = 2.0


class Memoised:
    def __init__(self):
        self.x, self.key = np.zeros(2), None

    def update(self, x):
        self.x, self.result = x.copy(), np.sum(x**2)

    def by_function(self, x):
        if not np.array_equal(x, self.x):
            self.update(x)
        return self.result

    def by_operator(self, x):
        if np.any(self.x != x):
            self.update(x)
        return self.result

    def by_key(self, x):
        if tuple(x) != self.key:
            self.key, self.result = tuple(x), np.sum(x**2)
        return self.result


def by_global(x):
    global LAST, RESULT
    if LAST is None or not np.allclose(x, LAST):
        LAST, RESULT = x.copy(), np.sum(x**2)
    return RESULT


@pytest.mark.parametrize("name", ["by_function", "by_operator", "by_key", "by_global"])
def test_a_cache_of_the_last_argument(name, run):
    f = getattr(Memoised(), name, by_global)
    f(-X)
    np.testing.assert_array_equal(fad.grad(f)(X), 2 * X)
    with pytest.warns(SpecialPointWarning, match="cache"):
        run(fad.grad(f))(X)
    f(2 * X)
    with pytest.warns(SpecialPointWarning, match="cache"):
        run(fad.grad(f))(2 * X)


def test_a_test_of_convergence_is_no_cache():
    class Heron:
        def __call__(self, a):
            x, self.previous = a, 0.0
            for _ in range(50):
                if x == self.previous:
                    break
                self.previous = x
                x = (x + a / x) / 2
            return x

    assert fad.grad(Heron())(4.0) == pytest.approx(0.25)


def test_a_traced_float_goes_round_an_lru_cache(run):
    @functools.lru_cache
    def weight(x, n):
        return math.exp(n * x)

    @functools.cache
    def power(x, n):
        return power(x, n - 1) + power(x, n - 1) if n else x

    weight(0.0, 2)
    assert run(fad.grad(lambda x: weight(x, n=2) * weight(0.0, 2)))(0.0) == 2
    with pytest.raises(EscapeError, match="cache"):
        run(fad.grad(lambda x: power(x, 60)))(1.0)


def test_jit_guards_what_an_lru_cache_holds():
    table, traces = functools.lru_cache(lambda n: {"w": np.ones(n)}), []
    f = fad.jit(lambda x: traces.append(1) or x * table(2)["w"].sum(), backend="numpy")
    table(3)
    assert f(1.0) == f(1.0) == 2 and len(traces) == 1
    table(2)["w"][0] = 5
    assert f(1.0) == 6


@pytest.mark.parametrize("text", [str, format, lambda x: f"{x}", lambda x: "{}".format(x)])  # noqa: UP032
def test_a_number_is_not_read_back_from_its_text(text, run):
    with pytest.raises(EscapeError, match="text"):
        run(fad.grad(lambda x: float(text(x))))(0.25)


def test_text_is_otherwise_ordinary():
    seen = []
    assert fad.grad(lambda x: seen.append(str(x)) or x * float(f"{x:.1f}"))(0.26) == 0.3
    assert float(seen[0]) == 0.26 and pickle.loads(pickle.dumps(seen)) == ["0.26"]


@dataclasses.dataclass
class Oscillator:
    stiffness: float
    steps: int = 3

    def __post_init__(self):
        self.frequency = math.sqrt(self.stiffness)


@dataclasses.dataclass
class Layer:
    size: int
    bias: float

    def __post_init__(self):
        self.weights = np.ones(self.size)


def test_an_attribute_that_post_init_derived():
    with pytest.warns(FadWarning, match=r"Oscillator.frequency.*\.stiffness"):
        fad.grad(lambda p: p["a"][0].frequency)({"a": [Oscillator(4.0)]})
    warnings.simplefilter("error")
    assert fad.grad(lambda p: p.weights.sum() * p.bias)(Layer(2, 1.0)).bias == 2
    assert fad.grad(lambda k: Oscillator(k).frequency)(4.0) == 0.25


def test_bwd_sees_its_variables_as_they_were_at_the_call(run, monkeypatch):
    calls = 0

    def f(x):
        for k in (2.0, 3.0):

            def bwd(_, g):
                nonlocal calls
                calls += 1
                return (k * g,)  # noqa: B023

            times = fad.custom_vjp(lambda x: k * x)  # noqa: B023
            times.defvjp(lambda x: (k * x, None), bwd)  # noqa: B023
            x = times(x)
        return x

    assert run(fad.grad(f))(1.0) == 6 and calls == 2
    amplified = fad.custom_vjp(lambda x: GAIN * x)
    amplified.defvjp(lambda x: (GAIN * x, None), lambda _, g: (GAIN * g,))
    pullback = fad.vjp(amplified, 1.0)[1]
    monkeypatch.setitem(globals(), "GAIN", 5.0)
    assert pullback(1.0) == (2,)
