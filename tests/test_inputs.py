"""Arguments as users really hold them, and mistakes that they really make."""

import collections
import concurrent.futures
import dataclasses

import numpy as np
import pytest
import scipy.optimize

import fad

X = np.arange(1.0, 13).reshape(3, 4) / 10
W = np.arange(12.0).reshape(3, 4)


def f(x):
    return np.sum(W * np.sin(x))


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    out = np.zeros(x.nbytes + 1, "u1")[1:].view("f8").reshape(x.shape)
    out[...] = x
    return out


FORMS = {
    "column-major": np.asfortranarray(X),
    "reversed": X[::-1, ::-1],
    "strided": np.repeat(X, 2, 1)[:, ::2],
    "broadcast": np.broadcast_to(X[0], (3, 4)),
    "read-only": read_only(X),
    "big-endian": X.astype(">f8"),
    "unaligned": unaligned(X),
    "float32": X.astype("f4"),
    "integer": np.arange(12).reshape(3, 4),
    "Python float": 0.3,
    "Python int": 3,
    "NumPy scalar": np.float64(0.3),
    "0-d": np.array(0.3),
}


@pytest.mark.parametrize("form", FORMS)
def test_form_after_a_clean_call(form, run):
    g, x = run(fad.grad(f)), FORMS[form]
    g(X)
    want = W * np.cos(x)
    np.testing.assert_allclose(g(x), want if np.ndim(x) else want.sum(), rtol=1e-6)


def test_empty(run):
    assert run(fad.grad(lambda x: np.sum(x * x)))(np.zeros((0, 3))).shape == (0, 3)


def test_containers_and_keywords(run):
    Pair = collections.namedtuple("Pair", "a b")

    @dataclasses.dataclass
    class Model:
        pair: Pair
        extra: dict

    def loss(m, *, scale):
        return scale * m.pair.a * m.pair.b + np.sum(m.extra["w"] ** 2)

    g = run(fad.grad(loss))(Model(Pair(2.0, 3.0), {"w": np.ones(2), "none": None}), scale=10.0)
    assert (g.pair, list(g.extra["w"]), g.extra["none"]) == (Pair(30.0, 20.0), [2.0, 2.0], None)


def test_pandas_data(run):
    column = pytest.importorskip("pandas").Series([1.0, 2.0, 3.0])
    np.testing.assert_allclose(run(fad.grad(lambda x: np.sum(column * x)))(np.ones(3)), [1, 2, 3])


def test_results_belong_to_the_caller(run):
    g = run(fad.grad(lambda p: np.sum(np.sin(p[0] + p[1]))))
    a, b = g([X, X])
    a += 1
    g([W, W])
    np.testing.assert_allclose([a - 1, b], [np.cos(2 * X)] * 2)


def test_branch_follows_the_value(run):
    g = run(fad.grad(lambda x: x**2 if x > 0 else 3 * x))
    assert [g(2.0), g(-1.0), g(5.0)] == [4.0, 3.0, 10.0]


def test_index_out_of_range(run):
    g = run(fad.grad(lambda x, i: np.sum(x[i] ** 2)))
    np.testing.assert_allclose(g(np.ones(3), np.array([0, -1])), [2, 0, 2])
    with pytest.raises(IndexError):
        g(np.ones(3), np.array([0, 10**9]))


def test_grad_of_a_vector_names_the_remedy(run):
    with pytest.raises(fad.errors.FadError, match="jacobian"):
        run(fad.grad(np.sin))(np.ones(3))


def test_threads_share_a_function(run):
    g = run(fad.grad(lambda x: np.sum(np.exp(x - x.max()) ** 2) * x[0]))
    points = list(np.random.default_rng(0).normal(size=(32, 200_000)))
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        together = list(pool.map(g, points))
    np.testing.assert_allclose(together, [g(x) for x in points], rtol=1e-12)


def test_scipy_minimize(run):
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    found = scipy.optimize.minimize(run(fad.value_and_grad(rosenbrock)), np.zeros(20), jac=True, method="L-BFGS-B")
    np.testing.assert_allclose(found.x, 1, atol=1e-3)
