"""The pattern is exactly that of the dense derivative at a generic point, or where it must be, a known superset."""

import numpy as np
import pytest
import scipy.signal
import scipy.sparse
import scipy.special

import fad
from fad.transforms.sparse import dependence, rules, sets
from tests.helpers.random_programs import SHAPE, random_function
from tests.helpers.rows import ROWS, of_samples

N = 12
BAND = np.triu(np.tril(np.arange(1.0, N * N + 1).reshape(N, N), 1), -2)
SPARSE = scipy.sparse.random_array((7, N), density=0.2, random_state=1)
STACK = np.arange(24.0).reshape(2, 3, 4) % 3


def element_loop(x):
    out = np.zeros(N)
    for i in range(1, N - 1):
        out[i] = x[i - 1] * x[i + 1]
        out[i - 1] += x[i]
    out[3] = 1.0
    return out


def overwritten(x):
    y = x.copy()
    y[[1, 4, 1]] = x[[7, 8, 9]] ** 2
    np.add.at(y, [0, 0, -1, 11], x[2:6])
    return y


def indexed_loop(x):
    def step(i, out):
        out[i] = x[i - 1] * x[2 * i % N]
        return out

    return fad.fori_loop(1, N, step, np.zeros(N))


def repeated(start, x, shift):
    return fad.while_loop(lambda c: c[0] < 4, lambda c: (c[0] + 1, c[1] + np.roll(c[1], shift)), (start, x))[1]


@fad.custom_jvp
def rounded(x):
    return np.round(x)


rounded.defjvp(lambda primals, tangents: (rounded(*primals), np.roll(tangents[0], 1)))
mirrored = fad.custom_vjp(lambda x: x + x.sum())
mirrored.defvjp(lambda x: (mirrored(x), None), lambda _, g: (g[::-1],))

EXACT = {
    "elementwise": lambda x: scipy.special.erf(x) * np.exp(x[::-1]) + np.sinc(x),
    "no derivative": lambda x: np.ceil(x[::-1]) * x + fad.stop_gradient(np.roll(x, 1)) + (x.sum() > 0),
    "constant": lambda x: np.ones(3),
    "empty": lambda x: np.concatenate([x[:0], x[:2] + x[:0].sum()]),
    "constant mask": lambda x: np.where(np.arange(N) % 2, x, x[::-1]) + (np.arange(N) < 3) * np.roll(x, 2),
    "movement": lambda x: np.pad(np.tile(x.reshape(3, 4).T, 2), 1)[::-1, 1::2],
    "gather": lambda x: x.reshape(3, 4)[[0, 2, 2], [1, -1, 0]] * x[[5, 5, 6]],
    "scatter": overwritten,
    "element loop": element_loop,
    "reductions": lambda x: x.reshape(3, 4).sum(0) * x.reshape(4, 3).prod(1),
    "mean": lambda x: np.append(x**2, np.sum((x - x.mean()) ** 2)),
    "constant matrix": lambda x: np.sin(BAND @ x) + x @ BAND,
    "stacked matmul": lambda x: (STACK @ x.reshape(4, 3), x.reshape(2, 3, 2) @ STACK[0, :2]),
    "traced matmul": lambda x: (x.reshape(3, 4) @ x.reshape(4, 3), (np.diag(x) + np.diag(x[1:], 1)) / 3 @ np.sin(x)),
    "sparse product": lambda x: (SPARSE @ x**2, x[:7] @ SPARSE, SPARSE @ np.stack([x, x[::-1]], 1)),
    "cumulative": lambda x: (np.cumsum(x.reshape(2, 6), 1), np.cumprod(x[:7]), np.cumsum(x[::-1])),
    "convolve": lambda x: (np.convolve(x, [1.0, 0.0, 2.0], "same"), np.convolve(x[:8], x[9:])),
    "convolve2d": lambda x: scipy.signal.convolve2d(x.reshape(3, 4), [[0.0, 1.0], [2.0, 3.0]]),
    "fft": lambda x: np.abs(np.fft.fft(x.reshape(4, 3))),
    "solve": lambda x: np.linalg.solve(x[:8].reshape(2, 2, 2) + 3 * np.eye(2), x[8:].reshape(2, 2, 1)),
    "scan": lambda x: fad.scan(lambda c, v: (v, c * v), x[0], x[1:], reverse=True),
    "spreading scan": lambda x: fad.scan(lambda c, _: (c * np.roll(c, 1), c[0]), x, length=3),
    "settled scan": lambda x: fad.scan(lambda c, _: (np.sin(c + c[::-1]), c[:2]), x, length=9),
    "fori_loop": indexed_loop,
    "counted while_loop": lambda x: repeated(0, x, 1),
    "while_loop": lambda x: repeated(x[0] ** 2 / 9, x, 4),
    "checkpoint": fad.checkpoint(lambda x: np.diff(x) ** 2),
    "custom_jvp": lambda x: rounded(x) * x,
    "custom_vjp": lambda x: mirrored(x) * x,
    "vmap": lambda x: fad.vmap(lambda row: row / np.linalg.norm(row))(x.reshape(4, 3)),
}


def flat(f):
    return lambda x: np.concatenate([np.ravel(leaf) for leaf in fad.tree.leaves(f(x))])


def point(seed=0, shape=N):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape)


@pytest.fixture(params=["as it is", "with hubs everywhere"])
def limits(request, monkeypatch):
    if request.param != "as it is":
        monkeypatch.setattr(sets, "_LARGEST_SET", 1)
        monkeypatch.setattr(dependence, "_SLACK", 0)


@pytest.mark.parametrize("name", EXACT)
def test_pattern_is_exact_even_when_found_at_zero(name, limits):
    pattern = fad.jacobian_sparsity(EXACT[name])(np.zeros(N))
    assert pattern.dtype == bool
    assert pattern.has_canonical_format
    np.testing.assert_array_equal(pattern.toarray(), fad.jacrev(flat(EXACT[name]))(point()) != 0)


@pytest.mark.parametrize("name", EXACT)
def test_entries(name):
    expected = fad.jacrev(flat(EXACT[name]))(point())
    np.testing.assert_allclose(fad.sparse_jacobian(EXACT[name])(point()).toarray(), expected, atol=1e-12)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.where(x > 1, x, x[::-1]),
        lambda x: np.maximum(x, x[::-1]),
        lambda x: x.reshape(6, 2).max(1),
        lambda x: np.sort(x.reshape(6, 2)).ravel(),
        lambda x: fad.cond(x[0] > 1, lambda v: v, lambda v: v[::-1], x),
        lambda x: x[np.argmax(x[:2])] * x[4:],
    ],
)
def test_a_choice_by_value_takes_every_side(f, limits):
    pattern = fad.jacobian_sparsity(f)(point()).toarray()
    seen = np.any([fad.jacrev(f)(point(seed)) != 0 for seed in range(12)], axis=0)
    assert (pattern >= seen).all()
    assert (pattern == seen).all() or pattern.all()


def test_a_write_at_a_traced_index_may_land_anywhere():
    def f(x):
        y = x[:8].reshape(4, 2).copy()
        y[np.argmax(x[:4])] = x[8:10]
        return y.ravel()

    jacobian = fad.sparse_jacobian(f)
    for seed in range(4):
        assert jacobian(point(seed)).nnz == 16
        np.testing.assert_array_equal(jacobian(point(seed)).toarray(), fad.jacrev(f)(point(seed)))


def test_a_primitive_with_no_rule_is_dense(monkeypatch):
    monkeypatch.delitem(rules.RULES, "cumsum")
    pattern = fad.jacobian_sparsity(lambda x: np.cumsum(x[:5]))(point()).toarray()
    assert pattern[:, :5].all()
    assert not pattern[:, 5:].any()


@pytest.mark.parametrize("seed", range(24))
def test_random_patterns_hold_at_other_points(seed, limits):
    f = random_function(seed, fad if seed % 2 else None, length=2 + seed % 4)
    pattern = fad.jacobian_sparsity(f)(np.zeros(SHAPE)).toarray()
    for other in range(2):
        assert (pattern >= (fad.jacrev(f)(point(other, SHAPE) - 1).reshape(9, 9) != 0)).all()


@pytest.mark.parametrize("seed", range(100, 110))
def test_random_programs_agree_with_dense_derivatives(seed):
    f = random_function(seed, fad if seed % 2 else None, length=3)
    total = lambda x: np.sum(f(x)[::2] ** 2)
    for sparse, dense in (fad.sparse_jacobian(f), fad.jacrev(f)), (fad.sparse_hessian(total), fad.hessian(total)):
        for x in np.zeros(SHAPE), point(seed, SHAPE) - 1:
            np.testing.assert_allclose(sparse(x).toarray(), dense(x).reshape(9, 9), atol=1e-10)


@pytest.mark.parametrize("row", ROWS, ids=[r.name for r in ROWS])
def test_no_operation_loses_an_entry(row):
    f, xs = of_samples(row, row.draw(0))
    x, unravel = fad.tree.ravel(xs)

    def floating(x):
        leaves = [np.ravel(leaf) for leaf in fad.tree.leaves(f(*unravel(x))) if not isinstance(leaf, str)]
        return np.concatenate([x[:0], *[leaf for leaf in leaves if leaf.dtype.kind in "fc"]])

    assert (fad.jacobian_sparsity(floating)(x).toarray() >= (abs(fad.jacfwd(floating)(x)) > 1e-12)).all()
