"""Slices whose bounds are a loop's counter or a member of a batch."""

import numpy as np
import pytest

import fad
from fad.errors import NoValueError

X = np.random.default_rng(0).normal(size=(6, 7))
TABLE = np.cos(X)


def writes(x, i):
    y = x.copy()
    y[i : i + 2] = np.sin(x[:2])
    y[1, i : i + 3] *= y[0, i + 1 : i + 4]
    return y


def writes_through_a_view(x, i):
    y = np.zeros(x.shape)
    part = y[:, i : i + 2]
    y[0] = x[0]
    part += x[:, :2] ** 2
    return y + part.sum()


PROGRAMS = {
    "rows": lambda x, i: x[i : i + 2],
    "centred": lambda x, i: x[i + 1 - 1 : i + 1 + 2, 0],
    "blocks": lambda x, i: x[2 * i : 2 * (i + 1)],
    "two axes": lambda x, i: x[i : i + 2, i + 1 : i + 4],
    "with a counter": lambda x, i: x[i, i : i + 2],
    "with an array": lambda x, i: x[None, [0, 3, 1], i : i + 2],
    "after an ellipsis": lambda x, i: x[..., i : i + 5 : 2, None],
    "from the end": lambda x, i: x[-3 - i : -1 - i],
    "looked up": lambda x, i: x[np.array([3, 0, 1])[i] : np.array([3, 0, 1])[i] + 2],
    "plain table": lambda x, i: TABLE[i : i + 2] * x[0],
    "writes": writes,
    "writes through a view": writes_through_a_view,
}

LOOPS = {
    "fori_loop": lambda term: fad.fori_loop(0, 3, lambda i, total: total + term(i), 0.0),
    "vmap": lambda term: fad.vmap(term)(np.arange(3)).sum(),
    "vmap in scan": lambda term: fad.scan(lambda _, i: (None, fad.vmap(term)(i)), None, np.arange(3)[None])[1].sum(),
    "cond in scan": lambda term: fad.fori_loop(0, 9, lambda i, t: fad.cond(i < 3, lambda: t + term(i), lambda: t), 0.0),
}


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_same_as_a_python_loop(name, loop):
    def f(x, over):
        def term(i):
            part = PROGRAMS[name](x, i)
            return np.sum(np.sin(part) * np.arange(part.size).reshape(part.shape))

        return over(term)

    value, gradient = fad.value_and_grad(f)(X, lambda term: sum(map(term, range(3))))
    for both in fad.value_and_grad(f), fad.jit(fad.value_and_grad(f), backend="numpy"):
        found = both(X, LOOPS[loop])
        np.testing.assert_allclose(found[0], value)
        np.testing.assert_allclose(found[1], gradient, atol=1e-12)


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
@pytest.mark.uncompiled
def test_a_width_that_is_an_argument(backend):
    f = fad.jit(lambda x, w: fad.fori_loop(0, 2, lambda i, t: t + x[i * w : (i + 1) * w].sum(), 0.0), backend=backend)
    np.testing.assert_allclose([f(X, 2), f(X, 3)], [X[:4].sum(), X.sum()])


@pytest.mark.parametrize("loop", ["fori_loop", "vmap"])
@pytest.mark.parametrize("shift", [-1, 3])
def test_a_slice_that_numpy_would_cut_short_raises(loop, shift):
    with pytest.raises(IndexError, match="keep its length of 2"):
        LOOPS[loop](lambda i: X[i + shift : i + shift + 2].sum())


def test_a_slice_that_grows_raises():
    with pytest.raises(NoValueError, match=r"np\.arange"):
        LOOPS["fori_loop"](lambda i: np.median(X[i : 2 * i]))
    with pytest.raises(IndexError, match="keep its length"):
        LOOPS["vmap"](lambda i: X[i : 2 * i + 1].sum())


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_jit_traces_one_minibatch_for_all_that_fit(backend):
    data, weights, traced = np.arange(43.0), np.cos(np.arange(43.0)), []

    def loss(w, data, i):
        traced.append(None)
        return np.sum(np.sin(w * data[i : i + 4]) * weights[i : i + 4])

    gradient, starts = fad.jit(fad.grad(loss), backend=backend), [*range(0, 43, 4), -6, -4, -45]
    found = [gradient(0.5, data, i) for i in starts]
    assert len(traced) == 2  # the second pads, and so serves every start at which the slice is cut short
    np.testing.assert_allclose(found, [fad.grad(loss)(0.5, data, i) for i in starts])


def test_jit_guards_bounds_that_do_not_move_together():
    f = fad.jit(lambda x, a, b: x[a : b + 1], backend="numpy")
    for a, b in (1, 1), (2, 2), (1, 3), (3, 1):
        np.testing.assert_array_equal(f(X, a, b), X[a : b + 1])


def test_a_plain_array_can_still_be_written_between_traced_bounds():
    def f(x, a, b):
        weights = np.random.default_rng(0).normal(size=6)
        weights[a : a + 2] += 1
        weights[a:b].sort()
        return weights @ x

    np.testing.assert_allclose(fad.jit(f, backend="numpy")(X, 1, 5), f(X, 1, 5))
