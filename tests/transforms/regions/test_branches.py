"""Python's branches on traced values, under `jit` and `vmap` and in the bodies of loops and solvers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fad
from fad.errors import NoValueError

BATCH = np.array([[1.0, 0.3], [5.0, 0.3], [90.0, 0.1], [1.5, 0.2]])


def friction(x):
    if np.any(x < 0):
        raise ValueError(f"negative: {x}")
    if x[0] < 2:
        return 64 / x[0]
    factor, change = x[1], 1.0
    while abs(change) > 1e-12:
        change = 1 / (1 + np.log(x[0] + factor)) - factor
        factor += change
    return factor


def piecewise(x):
    if x[0] > 50 or not x[1] > 0.25:
        y = 0
    elif 1.2 < x[0] < 9 and x[1]:
        y = np.sqrt(x[0] - 1.2)
    else:
        y = x[0] ** 2
    return y + (x[1] if y > 1.5 else -x[1]) + sum(v for v in x if v > 0.25)


def writes_on_one_branch(x):
    y = x * 2
    if x[0] > 2:
        y[1] = np.log(x[0] - 2)
        y = y + 1
    y[0] *= x[1]
    return y.sum()


def aliases_on_one_branch(x):
    a, b = x * 2, x * 3
    chosen = a if x[0] > 2 else b
    chosen[0] = 0.0
    return a.sum() + 10 * b.sum()


def lengths_differ(x):
    return np.sum(np.linspace(0, x[1], int(x[0]) + 1) ** 2) + len({True: "ab", False: "c"}[bool(x[0] > 2)])


def a_handler_catches(x):
    try:
        return friction(x - 0.25)
    except ValueError:
        return x[0] ** 2


def masked(x):
    return x[x > 0.25].mean() + x[: int(x[0]) % 2 + 1].sum()


def recursive(x):
    return x[0] * x[1] if x[0] < 2 else recursive(x * 0.5) + 1


FUNCTIONS = [friction, piecewise, writes_on_one_branch, masked]
SPLIT = [aliases_on_one_branch, lengths_differ, a_handler_catches, recursive]
POINTS = BATCH + 0.013


@pytest.mark.parametrize("f", FUNCTIONS + SPLIT)
def test_vmap(f, run):
    for g in f, fad.grad(f):
        assert_allclose(run(fad.vmap(g))(POINTS), [g(x) for x in POINTS], rtol=1e-9)
    total = lambda batch: fad.vmap(f)(batch).sum()
    assert_allclose(run(fad.grad(total))(POINTS), [fad.grad(f)(x) for x in POINTS], rtol=1e-9)


@pytest.mark.parametrize("f", FUNCTIONS)
def test_jit_traces_twice_at_most(f):
    compiled = fad.jit(fad.value_and_grad(f))
    for x in POINTS:
        assert_allclose(np.append(*compiled(x)), np.append(f(x), fad.grad(f)(x)), rtol=1e-9)
    assert fad.debug.explain(compiled).count("\ntrace ") <= 2


@pytest.mark.parametrize("f", FUNCTIONS)
def test_the_body_of_scan(f, run):
    def total(batch):
        return fad.scan(lambda carry, x: (carry + f(x), None), 0.0, batch)[0]

    assert_allclose(run(fad.grad(total))(POINTS), [fad.grad(f)(x) for x in POINTS], rtol=1e-9)


def test_a_member_that_raises_stops_the_batch(run):
    with pytest.raises(ValueError, match="negative"):
        run(fad.vmap(friction))(BATCH * [[1], [1], [-1], [1]])
    with pytest.raises(ValueError, match="negative"):
        run(lambda xs: fad.scan(lambda c, x: (c, friction(x)), None, xs)[1])(BATCH * [[1], [1], [-1], [1]])


def test_nested_batches():
    batches = np.array([POINTS, POINTS[::-1] * 1.1])
    for f in piecewise, lengths_differ:
        assert_allclose(fad.vmap(fad.vmap(f))(batches), [[f(x) for x in batch] for batch in batches])


def test_a_branch_that_is_not_taken_has_no_effect(capsys):
    def f(x):
        if x[0] > 1000:
            print("large")
        return x[1] if x[0] > 2 else 0.0

    assert_allclose(fad.vmap(f)(BATCH), [0, 0.3, 0.1, 0])
    assert not capsys.readouterr().out
    with pytest.raises(NoValueError) as caught:
        fad.scan(lambda c, x: (c, f(x)), None, BATCH)
    assert "calls print" in caught.value.__notes__[0] and not capsys.readouterr().out


def test_a_solvers_function_may_have_side_effects():
    seen = []

    def rate(y, t):
        seen.append(next(iter([1])))
        return -y if t < 1 else -2 * y

    assert_allclose(fad.solvers.odeint(rate, 1.0, [0.0, 2.0])[-1], np.exp(-3), rtol=1e-4)
    assert seen
