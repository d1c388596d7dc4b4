import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg

import fad
from examples import pde_newton
from fad.errors import ArgumentError, FadWarning, UnsupportedError
from fad.transforms.autodiff import jacobians
from fad.transforms.sparse import compression

X = np.random.default_rng(0).uniform(0.5, 1.5, 40)


@pytest.fixture
def colours(monkeypatch):
    """The number of products of each analysis that has run."""
    counts, colour = [], compression.colour

    def counting(pattern, **options):
        found = colour(pattern, **options)
        counts.append(found.columns.max(initial=-1) + found.rows.max(initial=-1) + 2)
        return found

    monkeypatch.setattr(compression, "colour", counting)
    return counts


def assert_matrix(actual, expected):
    assert type(actual) is scipy.sparse.csr_array
    actual.check_format()
    assert actual.has_canonical_format
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual.toarray(), expected, rtol=1e-10, atol=1e-10)


def five_point(u):
    v = np.pad(u, 1)
    return v[:-2, 1:-1] + v[2:, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:] - 4 * u + np.exp(u)


def test_five_point_residual(colours):
    n, jacobian = 300, fad.sparse_jacobian(five_point)
    second = scipy.sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(n, n))
    for u in np.zeros((n, n)), np.random.default_rng(0).normal(size=(n, n)):
        expected = scipy.sparse.kronsum(second, second) + scipy.sparse.diags_array(np.exp(u).ravel())
        assert jacobian(u).nnz == 5 * n * n - 4 * n
        assert abs(jacobian(u) - expected).max() < 1e-13
    assert len(colours) == 1
    assert colours[0] <= 8


def bordered(x):
    return np.append(np.diff(x) ** 2 * x[0], [np.sum((x - x.mean()) ** 2), np.prod(np.cos(x / 99))])


def margins(x):
    table = x[1:].reshape(12, 12) ** 2
    return np.concatenate([table.sum(0), table.sum(1)]) * x[0]


def arrowhead(x):
    return np.sum((x[1:] ** 2 + x[0] ** 2) ** 2) + np.sum(np.diff(x) ** 4) + x[-1] * np.mean(np.sin(x))


@pytest.mark.parametrize(
    ("sparse", "dense", "f", "most"),
    [
        (fad.sparse_jacobian, fad.jacrev, bordered, 5),
        (fad.sparse_jacobian, fad.jacrev, lambda x: np.cumsum(x**2)[-2:], 2),
        (fad.sparse_jacobian, fad.jacrev, margins, 3),
        (fad.sparse_hessian, fad.hessian, arrowhead, 7),
    ],
)
@pytest.mark.parametrize("chunk", [1 << 22, 300])
def test_dense_rows_and_columns_take_few_colours(sparse, dense, f, most, chunk, colours, monkeypatch):
    x = np.linspace(0.5, 1.5, 145)
    expected = dense(f)(x)
    monkeypatch.setattr(jacobians, "_CHUNK_ELEMENTS", chunk)
    assert_matrix(sparse(f)(x), expected)
    assert colours[0] <= most


@pytest.mark.parametrize("f", [bordered, fad.grad(arrowhead), lambda x: np.cumsum(np.sin(x) / x.sum())[-1:]])
def test_dense_intermediates_take_linear_memory(f):
    x = np.ones(20_000)
    fad.jacobian_sparsity(f)(x[:9])
    tracemalloc.start()
    try:
        fad.jacobian_sparsity(f)(x)
        assert tracemalloc.get_traced_memory()[1] < 2000 * x.size
    finally:
        tracemalloc.stop()


def test_a_rule_may_make_the_hessian_asymmetric():
    skewed = fad.custom_vjp(lambda a, b: a * b)
    skewed.defvjp(lambda a, b: (a * b, (a, b)), lambda ab, g: (g @ ab[1], 3 * g * ab[0]))
    f = lambda x: np.sum(skewed(x[0], x[1:]))
    expected = fad.hessian(f)(X)
    assert expected[1, 0] == 3 * expected[0, 1]
    assert_matrix(fad.sparse_hessian(f)(X), expected)


def branching(x):
    return x[1:] * x[:-1] if x[0] > 0 else np.ones(len(x) - 1) if x[1] > 0 else x[1:] ** 2


@pytest.mark.parametrize("chunk", [1 << 22, 1])
@pytest.mark.parametrize("f", [branching, fad.checkpoint(branching)])
def test_a_change_of_branch_or_shape_finds_a_new_pattern(f, chunk, colours, monkeypatch):
    monkeypatch.setattr(jacobians, "_CHUNK_ELEMENTS", chunk)
    jacobian, sparsity = fad.sparse_jacobian(f), fad.jacobian_sparsity(f)
    for x in 2 * [np.array([-1.0, 2, 3]), X[:3], -X[:3], X[:5]]:
        expected = fad.jacfwd(branching)(x)
        assert_matrix(jacobian(x), expected)
        np.testing.assert_array_equal(sparsity(x).toarray(), expected != 0)
    assert len(colours) == 4


@pytest.mark.uncompiled
def test_the_pattern_is_still_general_when_too_many_branches_run_uncompiled():
    sparsity = fad.jacobian_sparsity(lambda x, k: x * np.roll(x, k))
    with pytest.warns(FadWarning, match="different paths"):
        assert [sparsity(np.zeros(12), k).nnz for k in range(1, 12)] == [24] * 11


def test_a_change_of_a_constant_finds_a_new_pattern():
    dense, sparse = np.eye(3), scipy.sparse.csr_array(np.eye(3))
    jacobian = fad.sparse_jacobian(lambda x: dense @ x + sparse @ x)
    assert jacobian(X[:3]).nnz == 3
    dense[0, 2] = 5
    assert_matrix(jacobian(X[:3]), dense + sparse.toarray())
    sparse.indices[2] = 0
    assert_matrix(jacobian(X[:3]), dense + sparse.toarray())


def test_zeros_of_other_arguments_are_not_structure(colours):
    jacobian = fad.sparse_jacobian(lambda x, weights, mask, *, c: c * weights * x + np.where(mask, x[::-1], 0))
    assert_matrix(jacobian(X[:4], np.zeros(4), np.zeros(4, bool), c=0), np.zeros((4, 4)))
    assert_matrix(jacobian(X[:4], np.ones(4), np.ones(4, bool), c=2), 2 * np.eye(4) + np.eye(4)[::-1])
    assert len(colours) == 1


def test_index_arguments_are_guarded_by_content(colours):
    def f(x, edges, counts):
        return np.bincount(edges[0], counts * np.sin(x[edges[1]]), len(x))

    jacobian, edges = fad.sparse_jacobian(f), np.array([[0, 1, 1], [5, 6, 7]])
    for counts, last in ([1, 0, 3], 7), ([4, 5, 6], 7), ([4, 5, 6], 9):
        edges[1, 2] = last
        assert jacobian(X, edges, np.array(counts)).nnz == 3
        assert_matrix(jacobian(X, edges, np.array(counts)), fad.jacrev(f)(X, edges, np.array(counts)))
    assert len(colours) == 2
    edges[1, 2] = 99
    with pytest.raises(IndexError):
        jacobian(X, edges, np.array(counts))


def test_the_bound_of_a_loop_is_guarded():
    f = lambda x, steps: fad.fori_loop(0, steps, lambda _, u: u * np.roll(u, 1), x)
    jacobian = fad.sparse_jacobian(f)
    for steps in 1, 3, 0, 1:
        assert jacobian(X, steps).nnz == (steps + 1) * len(X)
        assert_matrix(jacobian(X, steps), fad.jacrev(f)(X, steps))


def test_a_sparse_matrix_may_be_an_argument():
    jacobian = fad.sparse_jacobian(lambda x, matrix: matrix @ x)
    for k in 0, 1:
        assert_matrix(jacobian(X[:4], scipy.sparse.eye_array(4, k=k, format="csr")), np.eye(4, k=k))


def test_rules_that_have_only_one_mode():
    opaque = lambda v: np.frombuffer(v.tobytes()) * 2
    backward, forward, clipped = fad.custom_vjp(opaque), fad.custom_jvp(opaque), fad.custom_vjp(lambda x: x)
    backward.defvjp(lambda x: (backward(x), None), lambda _, g: (opaque(g),))
    forward.defjvp(lambda primals, tangents: (forward(*primals), opaque(*tangents)))
    clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    assert_matrix(fad.sparse_jacobian(lambda x: backward(x[:3]))(X), 2 * np.eye(3, 40))
    assert_matrix(fad.sparse_jacobian(lambda x: forward(x)[:3])(X), 2 * np.eye(3, 40))
    assert_matrix(fad.sparse_jacobian(lambda x: 5 * clipped(x)[1:])(X), np.eye(40)[1:])


def test_an_infinite_entry_spoils_no_other():
    jacobian = fad.sparse_jacobian(lambda x: np.sqrt(x[1:]) + x[:-1])
    assert_matrix(jacobian(np.array([1.0, 0.0, 4.0])), [[1, np.inf, 0], [0, 1, 0.25]])


def test_pytrees_are_laid_end_to_end():
    f = lambda p, s: [p["b"] * s, p["a"] ** 2, 0]
    expected = [[0, 5, 0, 2], [0, 0, 5, 3], [2, 0, 0, 0], [0, 0, 0, 0]]
    assert_matrix(fad.sparse_jacobian(f, (0, 1))({"a": 1.0, "b": np.array([2, 3])}, 5.0), expected)
    assert_matrix(fad.sparse_hessian(lambda a, b: a * b @ b, (1, 0))(2.0, np.array([3.0])), [[4, 6], [6, 0]])


def test_dtypes_and_empty_shapes():
    assert fad.sparse_jacobian(bordered)(X.astype(np.float32)).dtype == np.float32
    assert_matrix(fad.sparse_jacobian(lambda x: np.exp(1j * x.sum()))(X), np.full((1, 40), 1j * np.exp(1j * X.sum())))
    assert_matrix(fad.sparse_jacobian(np.sin)(0), [[1]])
    assert_matrix(fad.sparse_jacobian(lambda x: x[:0])(X), np.zeros((0, 40)))
    assert_matrix(fad.sparse_jacobian(np.sum)(X[:0]), np.zeros((1, 0)))
    assert_matrix(fad.sparse_hessian(np.sum)(X), np.zeros((40, 40)))


def test_results_and_arguments_belong_to_the_caller():
    def f(x, scratch):
        scratch += 1
        x *= scratch
        return x

    jacobian, x, scratch = fad.sparse_jacobian(f), np.ones(3), np.arange(-1.0, 2.0)
    for _ in range(2):
        matrix = jacobian(x, scratch)
        assert matrix.nnz == 3
        assert_matrix(matrix, np.diag([0, 1, 2]))
        matrix.eliminate_zeros()
        matrix.data[:] = 9
    assert x.tolist() == [1, 1, 1]


def test_it_pickles():
    jacobian = fad.sparse_jacobian(bordered)
    assert_matrix(pickle.loads(pickle.dumps(jacobian))(X), jacobian(X).toarray())


def test_scipy_solvers_take_the_results():
    residual = lambda x: np.concatenate([10 * (x[1:] - x[:-1] ** 2), 1 - x])
    fit = scipy.optimize.least_squares(residual, X, fad.sparse_jacobian(residual))
    np.testing.assert_allclose(fit.x, 1, atol=1e-5)
    decay = lambda t, y, rate: -rate * y**2
    for method in "BDF", "Radau":
        jacobian = fad.sparse_jacobian(decay, argnums=1)
        path = scipy.integrate.solve_ivp(decay, (0, 1), X, method, jac=jacobian, args=(50.0,), rtol=1e-7, atol=1e-9)
        np.testing.assert_allclose(path.y[:, -1], X / (1 + 50 * X), rtol=1e-4)
    hessian = fad.sparse_hessian(lambda x: np.sum(x**3))
    np.testing.assert_allclose(scipy.sparse.linalg.spsolve(hessian(X), X), 1 / 6)


def test_errors():
    with pytest.raises(ArgumentError, match="real arguments"):
        fad.sparse_jacobian(np.sin)(X + 1j)
    with pytest.raises(ArgumentError, match="one real number"):
        fad.sparse_hessian(np.sin)(X)
    with pytest.raises(ArgumentError, match="argnums"):
        fad.jacobian_sparsity(np.sin, 1)(X)
    with pytest.raises(ArgumentError, match="function"):
        fad.sparse_jacobian(X)
    for transform in fad.grad, fad.jit, fad.vmap:
        with pytest.raises(UnsupportedError, match="outside other transforms"):
            transform(lambda x: fad.sparse_jacobian(np.sin)(x).sum())(X)


def test_scipy_is_needed_only_on_use():
    code = "import sys, fad; assert 'scipy' not in sys.modules; sys.modules['scipy'] = None; fad.sparse_jacobian(abs)"
    assert (
        "Install the 'scipy' extra"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


def test_newton_example(capsys):
    u = pde_newton.main(size=20)
    assert np.abs(pde_newton.residual(u, 12.0)).max() < 1e-8
    assert u.max() > 0.5
    assert "step 7" not in capsys.readouterr().out
