"""Compiled linear algebra against NumPy: its pivoting, its accuracy, its errors, and what stays out of Python."""

import numpy as np
import pytest
import scipy.linalg

import fad
from fad.backends.llvm import TARGET, has_kernel, library
from fad.backends.llvm.library import products
from fad.backends.loops import make_plan
from fad.backends.loops.plan import HostCall, LibraryCall, While, walk
from fad.backends.passes import simplify
from fad.backends.passes.decomposing import decompose
from fad.primitives.linalg import lapack
from fad.primitives.linalg.compiled import lu_factors
from tests.helpers.matrix_programs import delicate_matrices, random_program

LA = np.linalg
SHAPES = [(1, 1), (7, 2, 2), (3, 3), (37, 3, 3), (2, 5, 4, 4), (9, 6, 6), (8, 8), (9, 9), (2, 3, 13, 13), (71, 71)]


def compiled(f):
    return fad.jit(f, backend="llvm")


def steps_of(f, *args):
    return make_plan(decompose(simplify(fad.make_program(f)(*args)), has_kernel), TARGET).steps


def host_calls(f, *args):
    return [s.equation.primitive.name for s in walk(steps_of(f, *args)) if isinstance(s, HostCall) and not s.rare]


def calls(steps):
    return [step.name for step in walk(steps) if isinstance(step, LibraryCall)]


def everything(a, b):
    spd = a @ a.mT + np.eye(a.shape[-1], dtype=a.dtype)
    factor = LA.cholesky(spd)
    halfway = scipy.linalg.solve_triangular(factor, b, lower=True)
    solutions = LA.solve(a, b), halfway, scipy.linalg.solve_triangular(factor, halfway, "T", lower=True)
    return [*solutions, LA.inv(a), LA.det(a), *LA.slogdet(a), factor, *LA.eigh(a)]


def draw(shape, dtype=float, columns=3):
    """Matrices with singular values between 1/2 and 2, which need pivoting, and right-hand sides."""
    rng = np.random.default_rng(shape)
    u, v = (LA.qr(rng.normal(size=shape)).Q for _ in range(2))
    a = u * 2 ** rng.uniform(-1, 1, shape[-1]) @ v
    return a.astype(dtype), rng.normal(size=(*shape[:-1], columns)).astype(dtype)


def assert_close(got, want, ulps=300):
    for x, y in zip(got, want, strict=True):
        tolerance = ulps * np.finfo(y.dtype).eps * max(np.abs(y).max(), 1)
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance, strict=True)


@pytest.fixture
def without_fallback(monkeypatch):
    """Makes any call of the host fail, so that a result must come from native code."""

    def forbid():
        monkeypatch.setattr("fad.backends.llvm.executable._Host.run", None)

    return forbid


@pytest.mark.parametrize("shape", SHAPES)
def test_values(shape, without_fallback, monkeypatch):
    monkeypatch.setattr(products, "_WORTH_SHARING", 100)
    a, b = draw(shape, "f" if shape[0] == 2 else "d", 70 if shape[0] == 71 else 1 + shape[0] % 4)
    without_fallback()
    assert_close(compiled(everything)(a, b), everything(a, b))


@pytest.mark.parametrize("shape", [(2, 2), (19, 3, 3), (5, 5), (2, 30, 30)])
def test_gradients(shape, without_fallback):
    def f(a, b):
        return sum(np.sum(np.sin(x)) for x in everything(a, b))

    gradient, (a, b) = fad.grad(f, (0, 1)), draw(shape)
    without_fallback()
    assert_close(compiled(gradient)(a, b), gradient(a, b), 1e5)


@pytest.mark.parametrize(("shape", "dtype"), [((1, 1), "D"), ((19, 2, 2), "F"), ((2, 9, 3, 3), "D"), ((6, 6), "D")])
def test_small_complex_matrices(shape, dtype, without_fallback):
    def f(a, b):
        results = LA.solve(a, b), scipy.linalg.solve_triangular(a + 3 * np.eye(len(a.T), dtype=dtype), b), LA.inv(a)
        return [*results, LA.det(a), *LA.slogdet(a)]

    def with_gradients(a, b):
        results, pullback = fad.vjp(f, a, b)
        return [*results, *pullback(results)]

    a, b = draw(shape)
    a, b = (a * np.exp(3j * b[..., :1]) + 0.1j * a.mT).astype(dtype), (b + 1j * b[..., ::-1]).astype(dtype)
    want = with_gradients(a, b)
    without_fallback()
    assert_close(compiled(with_gradients)(a, b), want)


@pytest.mark.parametrize("f", [LA.inv, LA.det], ids=["inv", "det"])
def test_singular_complex_matrices_give_numpys_outcome(f):
    run = compiled(lambda a: f(a))
    for a in degenerate_matrices(3, 40):
        with np.errstate(invalid="ignore"):
            a = a * np.array([1, 1j, 2 - 1j])
        got, want = outcome(run, a), outcome(f, a)
        np.testing.assert_allclose(got, want, 1e-9) if want.dtype.kind == "c" else np.testing.assert_equal(got, want)


@pytest.mark.parametrize("n", [2, 3, 4, 10])
def test_second_derivatives_of_a_determinant(n):
    def f(a):
        return fad.jvp(fad.grad(LA.det), (a,), (np.cos(a),))

    a, run = draw((n, n))[0], compiled(f)
    assert_close(run(a), f(a))
    a[1] = a[0]
    assert_close(run(a), f(a))


@pytest.mark.parametrize("n", [3, 12])
@pytest.mark.parametrize(("left", "right"), [((), (5,)), ((1,), (2, 3)), ((4, 1), (3,)), ((5,), ())])
def test_stacks_broadcast(n, left, right):
    def f(a, b):
        x, pullback = fad.vjp(LA.solve, a, b)
        return [x, *pullback(x), scipy.linalg.solve_triangular(a + 3 * np.eye(n), b)]

    a, b = draw((*left, n, n))[0], draw((*right, n, n))[1]
    assert_close(compiled(f)(a, b), f(a, b))


def outcome(f, *args):
    try:
        with np.errstate(all="ignore"):
            return np.asarray(f(*args))
    except LA.LinAlgError as error:
        return np.asarray(str(error))


def degenerate_matrices(n, count):
    """Singular matrices of whole numbers, in which rounding decides whether a pivot is zero, and non-finite ones."""
    rng = np.random.default_rng(n)
    for number in range(count):
        left = rng.integers(-9, 10, (n, n - 1)).astype(float)
        a = left @ (left.T if number % 2 else rng.integers(-9, 10, (n - 1, n)))
        if number % 5 == 0:
            a[np.diag_indices(n)] += 1
            a[rng.integers(n), 0] = rng.choice([np.nan, np.inf])
        yield a


@pytest.mark.parametrize("n", [2, 3, 6, 11])
@pytest.mark.parametrize("f", [LA.inv, LA.det, lambda a: LA.slogdet(a)[1], LA.cholesky], ids=range(4))
def test_singular_and_non_finite_matrices_give_what_numpy_gives(f, n):
    run, stack = compiled(lambda a: f(a)), np.stack([np.eye(n)] * 6)
    for stack[4] in degenerate_matrices(n, 60):
        got, want = outcome(run, stack), outcome(f, stack)
        assert got.dtype == want.dtype
        if want.dtype.kind != "f":
            assert got == want
        else:
            np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-9 * np.abs(want[np.isfinite(want)]).max())


@pytest.mark.parametrize("seed", [*range(12), 17, 46])
def test_random_programs(seed):
    """The tolerance is from how far the uncompiled result moves when the matrix moves by a few ulp."""
    rng = np.random.default_rng(seed)
    f, n = random_program(rng), rng.choice([2, 3, 4, 5, 8, 9, 17, 37])
    run, a, b = compiled(f), np.stack([np.diag(np.arange(1.0, n + 1))] * 3), rng.normal(size=(3, n, 2))
    for name, a[1] in delicate_matrices(rng, n):
        got, want = outcome(run, a, b), outcome(f, a, b)
        if "U" in (got.dtype.kind, want.dtype.kind):
            assert got.tolist() == want.tolist(), name
            continue
        finite = np.isfinite(want)
        np.testing.assert_array_equal(np.isfinite(got), finite, name)
        nearby = [outcome(f, a * (1 + 1e-15 * rng.normal(size=a.shape)), b) for _ in range(3)]
        for k in range(3):
            spreads = [x[k][finite[k]] - want[k][finite[k]] for x in nearby if x.dtype.kind == "f"]
            spread = np.nan_to_num(np.abs(spreads), nan=np.inf).max(initial=0)
            tolerance = 100 * float(spread) + 1e-13 * np.abs(want[k][finite[k]]).max(initial=0)
            assert np.all(np.abs(got[k][finite[k]] - want[k][finite[k]]) <= tolerance), name


@pytest.mark.parametrize("n", [9, 33, 70, 130])
def test_pivots_are_those_of_lapack(n):
    a = np.random.default_rng(n).normal(size=(2, n, n))
    a[1, :, 0] = np.sign(a[1, :, 0])  # a tie, which the first row wins
    lu, order, sign = compiled(lambda a: lu_factors(a))(a)
    permutation, lower, upper = scipy.linalg.lu(a, p_indices=True)
    np.testing.assert_array_equal(order, np.argsort(permutation))
    np.testing.assert_array_equal(sign, LA.det(np.eye(n)[order]))
    np.testing.assert_allclose(lu, np.tril(lower, -1) + upper, atol=1e-11)


@pytest.mark.parametrize("n", [3, 25])
@pytest.mark.parametrize("lower", [True, False])
def test_a_zero_on_a_triangles_diagonal_raises(n, lower):
    def f(a, b):
        return fad.jvp(lambda b: scipy.linalg.solve_triangular(a, b, lower=lower), (b,), (b,))

    a = np.ones((n, n))
    a[1, 1] = 0
    for run in (f, compiled(f)):
        with pytest.raises(LA.LinAlgError):
            run(a, np.zeros(n))


@pytest.mark.parametrize("n", [4, 8, 40])
def test_ill_conditioned_systems_are_solved_backward_stably(n, without_fallback):
    rng = np.random.default_rng(0)
    u, v = (LA.qr(rng.normal(size=(50, n, n))).Q for _ in range(2))
    a, b = u * np.logspace(0, -9, n) @ v, rng.normal(size=(50, n, 1))
    without_fallback()
    x = compiled(lambda a, b: LA.solve(a, b))(a, b)
    assert np.all(LA.norm(a @ x - b, axis=(1, 2)) < 2 * np.finfo(float).eps * LA.norm(x, axis=(1, 2)))


@pytest.mark.parametrize("n", [2, 3, 4])
def test_tiny_eigenvalues_are_inline_and_accurate(n, without_fallback):
    rng = np.random.default_rng(n)
    u, w = LA.qr(rng.normal(size=(6, 3000, n, n))).Q, rng.normal(size=(6, 3000, n))
    w[1] *= 10.0 ** rng.integers(-18, 1, w[1].shape)
    w[2], w[3] = np.round(w[2]), 1 + 1e-9 * w[3]
    w[4] *= 10.0 ** rng.integers(-290, 290, (3000, 1))
    u[5] = np.eye(n)
    a = u * w[..., None, :] @ u.mT
    assert not calls(steps_of(LA.eigvalsh, a))
    without_fallback()
    got = compiled(lambda a: LA.eigvalsh(a, "U"))(a)
    assert np.all(np.abs(got - np.sort(w)) <= 10 * np.finfo(float).eps * np.abs(w).max(-1, keepdims=True))
    np.testing.assert_array_equal(got[5], np.sort(w[5]))


@pytest.mark.parametrize(
    "a", [np.eye(3), np.diag([2.0, 1, 2]), np.ones((3, 3)), np.arange(9.0).reshape(3, 3), np.eye(3) * np.nan]
)
def test_derivatives_of_tiny_eigenvalues(a):
    def f(a):
        return np.stack(fad.jvp(fad.grad(lambda a: np.sum(np.sin(LA.eigvalsh(a)))), (a,), (np.cos(a),)))

    got, want = outcome(compiled(f), a), outcome(f, a)
    assert got == want if want.dtype.kind == "U" else np.allclose(got, want, atol=1e-12, equal_nan=True)


def test_single_precision_is_solved_in_double_as_numpy_does():
    a, b = scipy.linalg.hilbert(5).astype("f"), np.ones(5, "f")
    np.testing.assert_allclose(compiled(lambda a, b: LA.solve(a, b))(a, b), LA.solve(a, b), rtol=2e-7)


def test_a_determinant_whose_partial_products_leave_the_range():
    run = compiled(lambda a: LA.det(a))
    for diagonal in ([1e-200, 1e-200, 1e200, 1e200], [1e200, 1e200, 1e-200, 1e-200]):
        assert run(np.diag(diagonal)) == pytest.approx(1)


def test_a_derivative_and_a_determinant_reuse_the_factors():
    def f(a, b):
        return np.sum(LA.solve(a, b) ** 2) + LA.slogdet(a)[1]

    assert calls(steps_of(fad.grad(f), *draw((20, 20)))).count("lu") == 1


def test_a_loop_factors_a_constant_matrix_once_and_calls_no_python():
    def f(a, b):
        return np.sum(fad.scan(lambda x, _: (np.tanh(LA.solve(a, x)), None), b, None, length=5)[0])

    gradient, (a, b) = fad.grad(f, (0, 1)), draw((20, 20))
    steps = steps_of(gradient, a, b)
    assert calls(steps).count("lu") == 1
    assert "lu" not in calls([step for step in steps if isinstance(step, While)])
    assert not host_calls(gradient, a, b)
    assert_close(compiled(gradient)(a, b), gradient(a, b))


def test_a_loop_that_never_runs_does_not_raise_for_a_singular_matrix():
    def f(a, x):
        return fad.while_loop(lambda x: x[0] > 0, lambda x: LA.inv(a) @ x, x)

    assert not compiled(f)(np.zeros((3, 3)), np.zeros(3)).any()


@pytest.mark.parametrize("source", ["numpy", "scipy", None])
def test_each_source_of_lapack(source, monkeypatch):
    """The shapes differ, since decompositions are cached."""
    find = {"numpy": lapack._from_numpy, "scipy": lapack._from_scipy, None: lambda name: None}[source]
    monkeypatch.setattr(lapack, "routine", find)
    monkeypatch.setattr(library.factors, "routine", find)
    monkeypatch.setattr(library, "_LARGEST_OWN", 10)
    n = 21 + len(str(source)) + 3 * (source == "scipy")
    a, b = draw((2, n, n))
    assert (set(calls(steps_of(everything, a, b))) >= {"dgetrf", "dpotrf", "dsyevd"}) == bool(find("dgetrf"))
    assert_close(compiled(everything)(a, b), everything(a, b))
    assert_close(fad.jvp(everything, (a, b), (a, b))[0], everything(a, b))
    with pytest.raises(LA.LinAlgError, match="not positive definite"):
        compiled(lambda a: LA.cholesky(a))(a)
