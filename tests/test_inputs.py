"""Arguments as users really hold them, and mistakes that they really make."""

import array
import collections
import concurrent.futures
import dataclasses
import pickle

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


class Metres(float):
    pass


ARRAY_LIKES = {
    "range": lambda: range(1, 4),
    "array.array": lambda: array.array("d", [1, 2, 3]),
    "Series": lambda: pytest.importorskip("pandas").Series([1.0, 2.0, 3.0], index=[7, 8, 9]),
}
ON_A_VECTOR = {
    "grad": fad.grad(lambda x: np.sum(np.sin(x))),
    "vmap": fad.vmap(np.sin),
    "scan": lambda x: fad.scan(lambda total, a: (total + a, total), 0.0, x)[1],
    "cotangent": lambda x: fad.vjp(np.sin, np.ones(3))[1](x),
    "root": lambda x: fad.solvers.root(lambda y: y**2 - 2, x),
    "odeint": lambda x: fad.solvers.odeint(lambda y, t: -y, x, [0.0, 1.0]),
}


@pytest.mark.parametrize("use", ON_A_VECTOR)
@pytest.mark.parametrize("form", ARRAY_LIKES)
def test_what_stands_for_an_array(form, use):
    np.testing.assert_allclose(ON_A_VECTOR[use](ARRAY_LIKES[form]()), ON_A_VECTOR[use](np.arange(1.0, 4)))


def test_a_subclass_of_float_has_a_gradient(run):
    assert run(fad.grad(lambda p: p["length"] ** 2))({"length": Metres(3)}) == {"length": 6.0}


def test_a_tangent_may_be_a_list():
    np.testing.assert_allclose(fad.jvp(np.sin, (X,), (W.tolist(),))[1], W * np.cos(X))
    np.testing.assert_allclose(fad.grad(lambda t: fad.jvp(np.sum, (np.ones(2),), ([t, 2 * t],))[1])(1.0), 3)


def test_a_tangent_for_a_static_int_warns():
    with pytest.warns(fad.errors.FadWarning, match=r"tangents\[0\]\[0\] has no effect.*Write 2\.0"):
        fad.jvp(lambda p: p[0] * p[1], ([2, 3.0],), ([1.0, 0.0],))


def test_options_in_other_forms():
    assert fad.jit(lambda x, n: x * n, static_argnums=np.int64(1), static_argnames=None)(2.0, 3) == 6
    assert fad.vmap(lambda x: (x, x), out_axes=[0, 1])(X)[1].shape == (4, 3)


def test_adam_in_float16_survives_pickling_and_a_zero_gradient():
    optimiser, x = pickle.loads(pickle.dumps(fad.optim.adam(0.25))), np.ones(2, np.float16)
    new, _ = optimiser.update(np.array([0, 1e-4], np.float16), optimiser.init(x), x)
    assert new.dtype == np.float16
    np.testing.assert_allclose(new, [1, 0.75], rtol=1e-3)


MISTAKES = {
    "carry enters the body of fori_loop as f64": lambda: fad.fori_loop(0, 3, lambda i, x: x + X, 0.0),
    r"carry\['a'\] enters the body of fori_loop": lambda: fad.fori_loop(0, 3, lambda i, p: {"a": X}, {"a": 0.0}),
    "fori_loop returns is None; is a `return` missing": lambda: fad.fori_loop(0, 3, lambda i, x: None, 0.0),
    "condition of while_loop is None": lambda: fad.while_loop(lambda x: None, lambda x: x, 0.0),
    "scan expected a function, but got float": lambda: fad.scan(0.0, lambda c, x: (c, c), X),
    "cond expected a function": lambda: fad.cond(True, 1.0, 2.0),
    r"Pass np.array\(xs\)": lambda: fad.scan(lambda c, x: (c, c), 0.0, [1.0, 2.0]),
    "dtype object; convert it to floats": lambda: fad.grad(f)(X.astype(object)),
    "should be an array of shape": lambda: fad.jvp(np.sin, (X,), ([[1.0], [1.0, 2.0]],)),
    "chunk_size must be a positive int": lambda: fad.vmap(f, chunk_size=1.5),
    "b1 and b2 must be": lambda: fad.optim.adam(b1=1.0),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_with_its_line(message):
    with pytest.raises(fad.errors.ArgumentError, match=message) as caught:
        MISTAKES[message]()
    assert "test_inputs.py" in caught.value.line
