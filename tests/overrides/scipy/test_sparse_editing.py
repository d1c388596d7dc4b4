"""Sparse matrices that are assembled, edited and taken apart. Each program must do just what it does in SciPy."""

import copy
import functools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse import linalg as sla

import fad
from fad.errors import MutationError, SpecialPointWarning, UnsupportedError

pytestmark = pytest.mark.filterwarnings(
    "ignore::scipy.sparse.SparseEfficiencyWarning", "ignore:the matrix subclass:PendingDeprecationWarning"
)

X = np.array([0.7, 1.3, 0.9, 1.6])
SPRING = np.array([[1.0, -1.0], [-1.0, 1.0]])
CONSTANT = sparse.csr_array(np.array([[2.0, 0, 1, 0], [0, 3, 0, 0], [-1, 0, 4, 0], [0, 5, 0, 6]]))
ROWS, COLUMNS = np.array([2, 0, 1, 2, 3, 0, 3]), np.array([2, 1, 1, 2, 0, 0, 3])
KINDS = [
    f"{name}_{flavour}" for name in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil") for flavour in ("array", "matrix")
]
WRITABLE = [kind for kind in KINDS if kind[:3] in ("csc", "csr", "dok", "lil")]


def matrix(x, kind="csr_matrix"):
    return getattr(sparse, kind)(sparse.coo_array((np.concatenate([x, x[1:] ** 2]), (ROWS, COLUMNS))))


def described(result):
    """The values of each result, and the names of their classes."""
    values, names = [], []
    for y in result if type(result) in (list, tuple) else [result]:
        values.append(1.0 * (y.toarray() if sparse.issparse(y) else np.asarray(y)))
        names.append(type(y).__name__)
    return values, names


def agrees(f, run=fad.jit):
    """The values, shapes and classes are SciPy's, and the derivatives in both modes match differences."""
    expected, names = described(f(X.copy()))

    def values(x):
        found, found_names = described(f(x))
        assert found_names == names
        return found

    def flat(x):
        return np.concatenate([np.ravel(y) for y in values(x)])

    with warnings.catch_warnings():
        warnings.simplefilter("error", fad.errors.FadWarning)
        fad.tree.map(functools.partial(assert_allclose, atol=1e-13, strict=True), fad.vjp(values, X)[0], expected)
        differences = np.stack([(flat(X + h) - flat(X - h)) / 2e-6 for h in 1e-6 * np.eye(4)], 1)
        for derivative in fad.jacrev(flat), run(fad.jacfwd(flat)):
            assert_allclose(derivative(X), differences, atol=1e-6, rtol=1e-6)


def by_numpy(f):
    return fad.jit(f, backend="numpy")


@pytest.mark.parametrize("kind", KINDS)
def test_arithmetic_and_conversions_in_every_format(kind):
    def f(x):
        a = matrix(x, kind)
        sums = [a + CONSTANT, CONSTANT - a, a + np.outer(x, x), np.ones(4) - a, a + 0]
        products = [a * x[0], a / 2, a @ a, CONSTANT @ a, a.multiply(a.T), a.multiply(x), a * a, a**2, a @ x, x @ a]
        reductions = [a.sum(), a.sum(0), a.mean(1), a.diagonal(-1), a.trace(), a.todense(), a.power(3), abs(a)]
        converted = [a.tocsc(), a.tocoo(), a.tolil(), a.todok(), a.todia(), a.tobsr(), a.copy(), a.T, a.reshape(2, 8)]
        return [*sums, *products, *reductions, *converted, a.tocsr().data, a.tocsr().indices, a.count_nonzero()]

    agrees(f, by_numpy)


@pytest.mark.parametrize("kind", WRITABLE)
def test_assembly_and_boundary_conditions(kind):
    def f(x):
        a = getattr(sparse, kind)((5, 5))
        alias = a
        for e in range(4):
            a[e, e] += x[e]
            a[e, e + 1] -= x[e] ** 2
            a[np.ix_([e, e + 1], [e, e + 1])] += x[e] * SPRING
        a[0, :] = 0
        a[:, 0] = 0
        a[0, 0] = 1
        a[[3, 4], [1, 1]] = x[:2]
        a[2, 1:] = x
        a[3:, 3:] = sparse.diags(x[2:] ** 3)
        a.setdiag(x[0], 3)
        a.setdiag(a.diagonal() * 2)
        a *= x[1]
        a /= 3
        return alias, alias[1, 2], alias[-1, -1], alias[1:3, ::2], alias[[2], :], alias[[1, 2], [2, 3]], alias[2]

    agrees(f, by_numpy)


def scaled_copy(x):
    a = CONSTANT.copy()
    a.data *= x[0]
    b = CONSTANT.tocsc()
    b.data[:4] = x
    c = CONSTANT * 1
    c.data = c.data * x[1]
    return a, b @ x, c.tocoo(), sla.spsolve(c, np.ones(4))


def constants_written_to(x):
    a, b, c, d = CONSTANT.copy(), sparse.eye(4, format="csr"), sparse.csr_matrix(CONSTANT, copy=True), CONSTANT * 2
    a.setdiag(a.diagonal() + x)
    b.data[:] = x
    c[[1, 2], [1, 2]] += x[:2]
    d[0, :] = x
    return a, b, c, d, sla.spsolve(a, b), b.__class__(d)


def shared_data(x):
    values = x.copy()
    a = sparse.csr_matrix((values, [1, 0, 2, 2], [0, 2, 3, 4]))
    transposed, copied = a.T, copy.deepcopy(a)
    a[0, 0] = 5 * x[3]
    a.data[2] **= 2
    values[3] += x[0]
    a *= 2
    a.sort_indices()
    return a, transposed, copied, values, a.indices


def rows_by_their_pointers(x):
    a = matrix(x) + CONSTANT
    a.data[a.indptr[2] : a.indptr[3]] = 0
    a.eliminate_zeros()
    a.data = 1 / a.data
    return a, a.nnz, a.indptr, *a.nonzero()


def rows_by_their_lists(x):
    a = matrix(x, "lil_matrix")
    a.rows[0], a.data[0] = [0], [1.0]
    a.rows[1].append(3)
    a.data[1].append(x[0] * a.data[3][0])
    a += sparse.diags(x)
    return a.tocsr(), a.nnz


def keys(x):
    a = sparse.dok_array((3, 3))
    a[0, 1], a[2, 2], a[1, 1] = x[0], x[1], 0.0
    a[0, 1] = a.get((0, 1), 0.0) + a.get((1, 0), 2.0)
    a.setdefault((2, 0), x[2])
    a[1, 2] = a.pop((2, 2)) * a.pop((0, 0), 3.0) * a.setdefault((2, 0), 9.0)
    del a[2, 0]
    return a, sum(i * value for (i, _), value in a.items()), len(a), (2, 2) in a


def housekeeping(x):
    a = sparse.coo_matrix((np.concatenate([x, x[1:]]), (ROWS, COLUMNS)))
    before = a.nnz
    a.sum_duplicates()
    b = a.tocsr()
    b.resize(3, 5)
    return before, a.data, a.row, a.col, b, b.getrow(1), b.getcol(2), b.max(), b.min(), b.maximum(b * 0.5), (b > 1).nnz


def product_order(x):
    a = CONSTANT.T @ sparse.diags_array(x) @ CONSTANT
    return a.data, a.indices, a.indptr


def matrices(x):
    a = matrix(x)
    totals, dense = a.sum(1), a.todense()
    column = x[:, None] * 1
    column += totals
    results = [totals.A1, totals.T * dense, dense[1], dense[:, 2], dense[1, 1], dense.I, dense**2, np.ravel(totals)]
    results += [np.multiply(totals, column), column / totals, x * dense, np.exp(totals), dense.sum(0), dense.max()]
    results += [np.hstack([column, totals]), np.dot(x, dense), a * totals, np.sum(dense, 1), np.array(totals), column]
    constant = sparse.csr_matrix(CONSTANT).sum(1)
    return [*results, column / constant, constant * x[None], np.multiply(column, constant), x[None] * constant]


def functions(x):
    a = matrix(x)
    built = [sparse.tril(a), sparse.triu(a, 1, "csr"), sparse.kron(a, SPRING), sparse.kronsum(a, a), *sparse.find(a)]
    built += [sparse.bmat([[a, None], [CONSTANT, a.T]], "csc"), sparse.block_diag([a, np.outer(x, x)]), a.sqrt()]
    norms = [sla.norm(a), sla.norm(a, 1), sla.norm(a, np.inf), sla.norm(a, axis=0), sla.matrix_power(a, 3)]
    return [*built, *norms, np.sum(a), isinstance(a, sparse.spmatrix), isinstance(a, sparse.csc_matrix)]


PROGRAMS = [scaled_copy, shared_data, rows_by_their_pointers, rows_by_their_lists, keys, housekeeping, product_order]


@pytest.mark.parametrize("f", [*PROGRAMS, constants_written_to, matrices, functions], ids=lambda f: f.__name__)
def test_program(f):
    agrees(f, by_numpy)


def cantilever(x):
    a = sparse.lil_array((5, 5))
    for e in range(4):
        for i in range(2):
            for j in range(2):
                a[e + i, e + j] += x[e] * SPRING[i, j]
    a[0, :] = 0
    a[0, 0] = 1
    return sla.spsolve(a.tocsr(), np.ones(5))


def test_second_order_and_batches(run):
    fad.testing.check_grads(cantilever, (X,), order=2)
    assert_allclose(run(fad.vmap(cantilever))(np.stack([X, 2 * X])), [cantilever(X), cantilever(2 * X)])


def test_an_element_write_records_the_same_work_at_any_size():
    def equations(n):
        def f(x):
            a = sparse.lil_array((n, n))
            for i in range(n):
                a[i, i] += x[0]
                a[i, i] += x[1]
            return a[0, 0]

        program = str(fad.make_program(f)(X))
        assert f"[{n}]" not in program
        return program.count("\n")

    assert equations(300) - equations(200) == equations(200) - equations(100)


def test_a_value_of_zero_keeps_its_derivative():
    def f(x):
        a = sparse.lil_array((2, 2))
        a[0, 1] = x[0]
        b = (a + sparse.diags_array(x)).tocsr()
        b.eliminate_zeros()
        return b.sum()

    assert_array_equal(fad.grad(f)(np.zeros(2)), [2, 1])


def with_doubled_data(a):
    a.data = 2 * a.data
    return a.sum()


@pytest.mark.parametrize("transform", [lambda f: f, by_numpy])
@pytest.mark.parametrize(
    "total",
    [
        lambda a: a.data.sum(),
        lambda a: sum(map(sum, a.tolil().data)),
        lambda a: sum(a.todok().values()),
        lambda a: sum(a[key] for key in a.todok()),
        lambda a: a[0, 0] if (0, 0) in a.todok() else a[1, 1],
        lambda a: a[a.nonzero()].sum(),
        lambda a: sparse.find(a)[2].sum(),
        lambda a: a.sum() / a.nnz,
        with_doubled_data,
    ],
)
def test_a_pattern_that_holds_at_one_point_only_is_reported(total, transform):
    with pytest.warns(SpecialPointWarning):
        transform(fad.grad(lambda x: total(sparse.diags_array(x).tocsr())))(np.array([0.0, 1.0]))


def test_jit_follows_a_pattern_that_changes():
    count = fad.jit(lambda x: x * sparse.csr_array(np.diag(x)).nnz)
    assert [count(x)[0] for x in (np.ones(3), np.array([1.0, 0, 1]))] == [3, 2]


def test_a_matrix_that_outlives_the_transform_is_scipys_own():
    outer = sparse.lil_array((2, 2))

    def f(x):
        outer[0, 1] = 2 * x
        return outer.sum()

    with pytest.raises(MutationError, match="outside"):
        fad.jit(f)(3.0)
    assert fad.grad(f)(3.0) == 2
    assert type(outer) is sparse.lil_array
    assert_array_equal(outer.toarray(), [[0, 6], [0, 0]])
    for kind in ("csr_matrix", "lil_array"):
        returned = fad.jit(functools.partial(matrix, kind=kind))(X)
        assert type(returned) is getattr(sparse, kind)
        assert_allclose(returned.toarray(), matrix(X).toarray())


def test_a_matrix_is_read_and_carried_by_a_loop_but_not_changed_by_it():
    def read(x):
        a = matrix(x)
        a[0, 3] = x[0]
        return fad.fori_loop(0, 2, lambda _, y: a.T @ y + a.data[0], x) + a.data.sum()

    def carried(x, step=lambda _, a: a * 2):
        return fad.fori_loop(0, 2, step, matrix(x)).sum()

    def written(x):
        a = matrix(x, "lil_array")
        return fad.fori_loop(0, 2, lambda _, y: a.__setitem__((0, 0), y) or y, x[0])

    fad.testing.check_grads(read, (X,))
    assert_allclose(fad.grad(carried)(X), 4 * fad.grad(lambda x: matrix(x).sum())(X))
    with pytest.raises(fad.errors.ArgumentError, match="pattern"):
        fad.grad(carried)(X, lambda _, a: a.T.tocsr())
    with pytest.raises(MutationError):
        fad.grad(written)(X)


def test_a_write_that_a_transpose_would_miss_is_refused():
    def f(x):
        a = CONSTANT * 1
        transposed = a.T
        a[0, 0] = x[0]
        return transposed.sum()

    with pytest.raises(MutationError, match="copy"):
        fad.grad(f)(X)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda a: a[4, 0], IndexError),
        (lambda a: a.__setitem__((0, slice(None)), np.ones(3)), ValueError),
        (lambda a: a.tocoo().indptr, AttributeError),
        (lambda a: a + 1, UnsupportedError),
        (lambda a: a == 0, UnsupportedError),
        (lambda a: a.argmax(), UnsupportedError),
        (lambda a: np.asarray(a), UnsupportedError),
        (lambda a: sla.eigs(a, 1), UnsupportedError),
        (lambda a: sparse.csgraph.dijkstra(a), UnsupportedError),
    ],
)
def test_errors(f, error):
    with pytest.raises(error):
        fad.vjp(lambda x: f(matrix(x)), X)


def test_a_pattern_may_change_between_calls_and_within_a_loop_of_pythons():
    def total(x):
        return np.sum(sparse.find(sparse.diags_array(x))[2] ** 2)

    def looped(x):
        result = 0.0
        for i in range(40):
            result = result + total(x * (np.arange(3) != i))
        return result

    for f in (total, looped):
        compiled = fad.jit(f, backend="numpy")
        for x in np.array([[1.0, 2, 3], [0, 2, 3], [1, 0, 0], [3, 2, 1]]):
            assert_allclose(compiled(x), f(x))
