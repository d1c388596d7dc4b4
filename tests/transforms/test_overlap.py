"""A transform copies its arguments, so it refuses a write to one that overlaps another."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fad
from fad.errors import MutationError
from fad.transforms.overlap import find_overlap


def f(a, b):
    a += 1
    return np.sum(a * b)


TRANSFORMED = {
    "grad of both": fad.grad(f, (0, 1)),
    "grad": fad.grad(f),
    "grad with a keyword": lambda a, b: fad.grad(f)(a, b=b),
    "grad with a container": lambda a, b: fad.grad(lambda a, d: f(a, d["b"][0]))(a, {"b": [b]}),
    "jacfwd": fad.jacfwd(f),
    "hessian": fad.hessian(f),
    "jvp": lambda a, b: fad.jvp(f, (a, b), (a, b)),
    "vjp": lambda a, b: fad.vjp(f, a, b)[0],
    "vmap": fad.vmap(f),
    "vmap with a shared argument": fad.vmap(f, (0, None)),
    "vmap of grad": fad.vmap(fad.grad(f)),
    "checkpoint": fad.grad(fad.checkpoint(f), (0, 1)),
}


@pytest.mark.parametrize("name", TRANSFORMED)
@pytest.mark.parametrize("other", [lambda u: u, lambda u: u[::-1]])
def test_a_write_to_an_overlapping_argument_is_refused(name, other, run):
    g, u = run(TRANSFORMED[name]), np.arange(4.0).reshape(2, 2)
    g(u, other(u.copy()))
    with pytest.raises(MutationError, match="shares memory"):
        g(u, other(u))
    assert_array_equal(u, [[0, 1], [2, 3]])


def test_overlapping_arguments_may_be_read(run):
    u = np.arange(3.0)
    assert_array_equal(run(fad.grad(np.dot, (0, 1)))(u, u[::-1]), [u[::-1], u])


def test_separate_parts_of_a_traced_array_may_be_written(run):
    g = run(lambda u: fad.grad(f)(u.T[0], u.reshape(-1)[1::2]))
    assert_array_equal(g(np.arange(4.0).reshape(2, 2)), [1, 3])


def test_an_argument_that_is_not_differentiated_may_contain_itself():
    loop = [np.ones(2)]
    loop.append(loop)
    assert_array_equal(fad.grad(lambda a, b: f(a, b[0]))(np.ones(2), loop), [1, 1])


def test_checkpoint_refuses_a_write_to_an_array_that_it_is_given_twice():
    with pytest.raises(MutationError, match="shares memory"):
        fad.grad(lambda u: fad.checkpoint(f)(u, u))(np.ones(2))


def test_control_flow_works_on_copies(run):
    def g(x):
        u = x * 1
        fad.cond(x[0] > 0, lambda a: f(a, 1), np.sum, u)
        fad.scan(lambda carry, row: (carry, f(carry, 1) + f(row, 1)), u, u[None])
        return u

    assert_array_equal(run(g)(np.ones(2)), [1, 1])


def test_the_search_agrees_with_numpy():
    rng, memory = np.random.default_rng(0), np.zeros(600)
    for _ in range(200):
        arrays = [memory[i : i + 6 : rng.integers(1, 4)] for i in rng.integers(0, 590, rng.integers(2, 20))]
        written = rng.permutation(len(arrays))[:6].tolist()
        pairs = [(i, j) for i in written for j, x in enumerate(arrays) if i != j and np.shares_memory(arrays[i], x)]
        assert find_overlap(arrays, written) in (pairs or [None])
