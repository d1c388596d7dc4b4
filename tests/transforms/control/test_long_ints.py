"""A Python int beyond int64 stays exact while it stays the same, and is otherwise a float."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fad
from fad.errors import ArgumentError

LONG = 10**20 + 1
X = np.array([3.0, 1.0, 2.0])


def test_a_carry_that_the_body_makes_a_float(run):
    def least(x):
        return fad.fori_loop(0, 3, lambda i, best: np.minimum(best, x[i]), LONG)

    assert_array_equal(run(fad.grad(least))(X), [0, 1, 0])
    assert fad.while_loop(lambda c: c > 2, lambda c: c / 10, LONG) == 1
    best, earlier = fad.scan(lambda best, x: (np.minimum(best, x), best), LONG, X.astype(np.float32))
    assert best == 1 and best.dtype == np.float32
    assert_array_equal(earlier, np.float32([1e20, 3, 1]))


def test_a_carry_that_stays_the_same_is_exact():
    def step(i, carry):
        total, seed, scale = carry
        return total + seed % 10, seed, scale * 0.5

    assert fad.fori_loop(0, 3, step, (0, LONG, LONG)) == (3, LONG, 1.25e19)


@pytest.mark.parametrize("step", [lambda i, c: c + 1, lambda i, c: c % 7])
def test_integer_arithmetic_on_a_carry_is_refused(step):
    with pytest.raises(ArgumentError, match="beyond int64"):
        fad.fori_loop(0, 3, step, LONG)


def test_results_of_a_body():
    carry, ys = fad.scan(lambda c, x: (LONG, LONG), 0.0, X)
    assert carry == 1e20
    assert_array_equal(ys, [1e20] * 3)


def test_results_of_branches(run):
    penalised = run(lambda x: fad.cond(x > 0, lambda: (x, LONG), lambda: (LONG, LONG)))
    assert penalised(2.0) == (2, LONG) and penalised(-2.0) == (1e20, LONG)
