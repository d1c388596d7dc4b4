"""A gradient copies no large array if nothing can change one, and is right whichever way one is changed."""

import operator
import tracemalloc

import numpy as np
import pytest

import fad
from fad.capture.analysis.purity import changes_no_array

ROWS, COLUMNS = 2000, 50


def softplus(z: np.ndarray, floor=0.0) -> np.ndarray:
    """An annotated helper."""
    return np.logaddexp(floor, z)


def regression(w, data):
    return np.mean(softplus(data @ w)) + np.sum(np.dot(data, w).clip(0, 1), 0)


def layers(w, data):
    for scale in [1.0, 2.0]:
        if scale > 1:
            w = np.tanh(w * scale)
    return sum(np.linalg.norm(part.T @ (part @ w)) for part in (data[:1000], data[1000:]))


@pytest.mark.parametrize("f", [regression, layers, lambda w, data: np.max(data.dot(w))])
def test_the_data_is_not_copied(f):
    data = np.random.default_rng(0).normal(size=(ROWS, COLUMNS))
    gradient, w = fad.grad(f), data[0] / 10
    expected = fad.vjp(f, w, data)[1](1.0)[0]
    np.testing.assert_allclose(gradient(w, data), expected)
    tracemalloc.start()
    try:
        gradient(w, data)
        assert tracemalloc.get_traced_memory()[1] < data.nbytes / 2
    finally:
        tracemalloc.stop()


def by_item(a):
    a[...] = 0


def by_operator(a):
    a *= 0


def by_attribute(a):
    a.real = 0


def by_loop_target(a):
    for a[...] in [0]:
        pass


def by_import(a):
    from operator import imul

    imul(a, 0)


def by_inner_function(a):
    def inner():
        a[:] = 0

    inner()


def by_shadowing(a):
    np = a[:1, :1] * 0
    np.dot(a[:1], a[:1])
    return [np.max(0, row) for row in a for np in [a[:1] * 0]]


def by_default(a, change=by_item):
    change(a)


class Eraser:
    def __rsub__(self, a):
        a.fill(0)

    __array_ufunc__ = None


ERASER, ZEROS = Eraser(), np.zeros((ROWS, COLUMNS))
CHANGES = [
    *(by_item, by_operator, by_attribute, by_loop_target, by_import, by_inner_function, by_shadowing, by_default),
    lambda a: a.fill(0),
    lambda a: np.copyto(a, 0),
    lambda a: np.multiply(a, 0, a),
    lambda a: np.multiply(a, 0, out=a),
    lambda a: np.multiply(*(a, 0, a)),
    lambda a: np.multiply(a, 0, **{"out": a}),
    lambda a: np.sin(ZEROS, a),
    lambda a: np.sum(ZEROS[None], 0, None, a),
    lambda a: ZEROS[None].sum(0, None, a),
    lambda a: ZEROS.dot(ZEROS[:COLUMNS], a),
    lambda a: ZEROS.clip(0, 0, a),
    lambda a: np.clip(a, 0, 0, a),
    lambda a: [np.multiply][0](a, 0, a),
    lambda a: np.multiply.at(a, slice(None), 0),
    lambda a: operator.imul(a, 0),
    lambda a: a - ERASER,
    lambda a: max([a], key=by_item),
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_never_overlooked(change):
    def f(w, data):
        return (np.sum(data @ w), change(data))[0]

    data = np.ones((ROWS, COLUMNS))
    np.testing.assert_array_equal(fad.grad(f)(np.ones(COLUMNS), data), ROWS)
    assert not data.any()


def test_the_proof_follows_the_values_of_each_call():
    def f(step, a):
        return step(a)

    assert changes_no_array(f, (softplus, ZEROS))
    assert not changes_no_array(f, (by_item, ZEROS))
    assert not changes_no_array(f, (softplus, np.array([ERASER])))
    assert not changes_no_array(f, (softplus, [*[0.0] * 5000, ERASER]))


def test_a_spared_argument_is_not_the_result():
    x = np.ones(ROWS * COLUMNS)
    for f in (lambda w, x: np.sum(w * x), lambda w, x: np.sum(w * x) + np.sum(w[1:] * x[1:]) + np.sum(w * w)):
        assert not np.shares_memory(fad.grad(f)(x, x), x)
        assert (x == 1).all()
