"""Linear algebra at the points where the textbook's formulas break down."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fad
from fad.transforms.autodiff.checking import check_grads

la = np.linalg
MODES = fad.jacfwd, fad.jacrev
both_modes = pytest.mark.parametrize("mode", MODES)
both_fields = pytest.mark.parametrize("dtype", [float, complex])


def normal(shape, dtype=float, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imaginary if dtype is complex else real


def with_singular_values(values, shape, dtype=float):
    u, v = (la.qr(normal((n, len(values)), dtype, seed)).Q for seed, n in enumerate(shape))
    return u * values @ v.conj().T


def with_eigenvalues(values, dtype=float):
    q = la.qr(normal((len(values),) * 2, dtype)).Q
    return q * values @ q.conj().T


def second_derivatives(f, x):
    return [outer(inner(f))(x) for outer in MODES for inner in MODES]


def along_a_line(f, a):
    """`f` as a function of two steps from `a`, so that differences do not depend on the size of its entries."""
    steps = normal((2, *a.shape), complex if np.iscomplexobj(a) else float, seed=7)
    return lambda t: f(a + (t[0] - 1) * steps[0] + (t[1] - 1) * steps[1]), (np.ones(2),)


@pytest.mark.parametrize(
    ("shape", "order"),
    [*[((3,), p) for p in (None, 1, 1.5, 3, 0.5, np.inf)], *[((2, 3), p) for p in ("fro", "nuc", 2, 1)]],
)
def test_a_norm_at_zero_has_zero_derivatives(shape, order):
    def f(x):
        return la.norm(x, order)

    for derivative in [mode(f)(np.zeros(shape)) for mode in MODES] + second_derivatives(f, np.zeros(shape)):
        assert not derivative.any()


@pytest.mark.parametrize("square", [lambda n: n**2, lambda n: n * n, np.square, lambda n: np.power(n, 2.0)])
def test_a_squared_norm_keeps_its_curvature_at_zero(square):
    for hessian in second_derivatives(lambda x: np.sum(square(la.norm(x[None], axis=1))), np.zeros(2)):
        assert_array_equal(hessian, 2 * np.eye(2))


@pytest.mark.parametrize("order", [1.0, 2.0])
def test_a_norm_has_a_derivative_in_its_order_where_that_has_a_formula_of_its_own(order):
    check_grads(la.norm, (np.array([3.0, -4]), order))


def test_a_traced_order_of_2_keeps_the_curvature_at_a_zero_element():
    assert_allclose(fad.jit(fad.hessian(la.norm))(np.array([2.0, 0]), 2.0), [[0, 0], [0, 0.5]], atol=1e-15)


@both_fields
def test_the_weights_of_eigenvectors_at_a_diagonal_matrix(dtype):
    check_grads(*along_a_line(lambda a: abs(la.eigh(a)[1]) ** 2, np.diag([1, 2, 4]).astype(dtype)))


def test_a_squared_modulus_is_of_the_value_at_the_time():
    def f(x):
        size = np.abs(x)
        x[0] = 5
        return np.sum(size**2)

    for hessian in second_derivatives(f, np.zeros(2)):
        assert_array_equal(hessian, 2 * np.eye(2))


def test_a_norm_that_is_written_to_forgets_its_square():
    def f(x):
        lengths = la.norm(x, axis=1)
        lengths[1:] = 0
        return np.sum(lengths**2)

    assert_allclose(fad.grad(f)(np.ones((2, 2))), [[2, 2], [0, 0]])


@both_modes
@pytest.mark.parametrize(("size", "dtype"), [(1e200, "f8"), (1e-200, "f8"), (1e30, "f4"), (1e-30, "f4")])
def test_norms_keep_their_range(mode, size, dtype):
    x = np.array([3 * size, -4 * size], dtype)
    for wrap in (lambda f: f, fad.jit):
        assert_allclose(wrap(mode(la.norm))(x), [0.6, -0.8], rtol=1e-6)
    assert_allclose(mode(lambda x: la.norm(x, 3))(x), np.array([9, -16]) / 91 ** (2 / 3), rtol=1e-5)
    curvature, milder = np.array([[16, 12], [12, 9]]) / 125, size**0.5
    assert_allclose(mode(fad.grad(la.norm))(x) * size, curvature, rtol=1e-5)
    assert_allclose(np.array(second_derivatives(la.norm, x / milder)) * milder, [curvature] * 4, rtol=1e-5)


def leibniz(a):
    orders = np.array(list(itertools.permutations(range(len(a)))))
    return np.prod(a[np.arange(len(a)), orders], 1) @ la.det(np.eye(len(a))[orders])


@both_fields
@pytest.mark.parametrize("values", [[3, 2, 1, 0], [3, 3, 0, 0], [2, 0, 0, 0], [0, 0, 0, 0], [1, 0, 0], [1, 1, 1, 1e-9]])
def test_det_at_singular_matrices_to_third_order(values, dtype):
    a = with_singular_values(values, (len(values),) * 2, dtype)
    (f, x), (reference, _) = along_a_line(la.det, a), along_a_line(leibniz, a)
    for mode in (fad.jacfwd, fad.jacrev, fad.jacrev):
        f, reference = (mode(lambda t, g=g: np.real((1 + 2j) * g(t))) for g in (f, reference))
        assert_allclose(f(*x), reference(*x), atol=1e-11)


@pytest.mark.filterwarnings("ignore:invalid value encountered in det")
def test_det_of_a_stack_with_singular_tiny_and_nan_members():
    stack = np.stack([np.diag(d) for d in ([1, 2, 3, 0], [1e-90] * 4, [1e20, 1, 1, 1e-20], [np.nan] * 4)])
    gradient = fad.grad(lambda a: np.sum(la.det(a)))(stack)
    assert_allclose(gradient[:3], [np.diag(d) for d in ([0, 0, 0, 6], [1e-270] * 4, [1e-20, 1, 1, 1e20])], rtol=1e-12)
    assert np.isnan(gradient[3]).all()


def test_a_singular_slogdet_is_nan_and_spoils_no_other():
    stack = np.stack([2 * np.eye(2), np.ones((2, 2))])
    assert np.isnan(fad.grad(lambda a: la.slogdet(a).logabsdet)(stack[1])).all()
    assert_array_equal(fad.grad(lambda a: la.slogdet(a)[1][0])(stack), [np.eye(2) / 2, np.zeros((2, 2))])


@both_fields
@pytest.mark.parametrize("rotated", [False, True])
def test_a_simple_eigenpair_beside_repeated_ones(dtype, rotated):
    def f(a):
        w, v = la.eigh(a)
        return w[-1], np.outer(v[:, -1], v[:, -1].conj())

    values = [2.0, 2, 2, 7]
    check_grads(*along_a_line(f, with_eigenvalues(values, dtype) if rotated else np.diag(values).astype(dtype)), 3)


@pytest.mark.parametrize("coupling", [0, 1], ids=["diagonalisable", "defective"])
@pytest.mark.parametrize("rotated", [False, True])
def test_a_simple_eigenpair_of_a_general_matrix(coupling, rotated):
    def f(a):
        w, v = la.eig(a)
        top = np.argmax(w.real)
        return w[top].real, np.abs(v[:, top]) ** 2

    a, basis = np.array([[2.0, coupling, 1], [0, 2, 3], [0, 0, 7]]), normal((3, 3)) if rotated else np.eye(3)
    check_grads(*along_a_line(f, basis @ a @ la.inv(basis)))


@both_fields
@pytest.mark.parametrize("shape", [(3, 3), (5, 3), (3, 4)])
@pytest.mark.parametrize("values", [[5, 2, 2], [5, 0, 0]])
def test_a_simple_singular_triple_beside_repeated_ones(values, shape, dtype):
    def f(a):
        u, s, vh = la.svd(a)
        return s[0], np.outer(u[:, 0], vh[0]), la.norm(a, 2)

    check_grads(*along_a_line(f, with_singular_values(values, shape, dtype)))
    check_grads(*along_a_line(f, np.eye(*shape, dtype=dtype) * np.resize(values, shape[1])))


@pytest.mark.parametrize(("shape", "values"), [((5, 3), [3, 2, 0]), ((3, 3), [3, 2, 0]), ((2, 3), [3, 3])])
def test_the_null_vector_of_an_exact_fit(shape, values):
    check_grads(*along_a_line(lambda a: la.svd(a).Vh[-1] ** 2, with_singular_values(values, shape)), 1)


@both_modes
@pytest.mark.parametrize("spectrum", [la.eigvalsh, la.svdvals, lambda a: la.eigvals(a).real])
def test_a_symmetric_function_of_repeated_values(mode, spectrum):
    for a in (np.eye(3), with_eigenvalues([2, 2, 5])):
        assert_allclose(mode(lambda a: np.sum(np.log(spectrum((a + a.T) / 2))))(a), la.inv(a), atol=1e-12)


@both_fields
@pytest.mark.parametrize("shape", [(3, 3), (5, 3), (3, 4)])
@pytest.mark.parametrize("values", [[5, 5, 2], [5, 5, 0]])
def test_the_subspace_of_a_repeated_value(values, shape, dtype):
    def f(a):
        (u, _, vh), v = la.svd(a), la.eigh(a @ a.conj().T)[1][:, -2:]
        return np.abs(u[:, :2] @ vh[:2] + (v @ v.conj().T)[:, :1] + u[:, :2] @ u[0, :2, None].conj()) ** 2

    line, (origin,) = along_a_line(f, with_singular_values(values, shape, dtype))
    differences = [(line(origin + h) - line(origin - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    assert_allclose(fad.jacrev(line)(origin), np.stack(differences, -1), atol=1e-7)
    slope = fad.grad(lambda t: line(t)[1, 1])
    curvature = [(slope(origin + h) - slope(origin - h)) / 2e-4 for h in 1e-4 * np.eye(2)]
    assert_allclose(fad.jacrev(slope)(origin), curvature, rtol=1e-5, atol=1e-6)


def test_curvature_at_repeated_values():
    a, step = with_eigenvalues([0, 0, 3]), normal((3, 3))
    for shifted in second_derivatives(lambda t: np.sum(np.log(la.eigvalsh(a + t * np.eye(3)))), 1.0):
        assert_allclose(shifted, -2 - 1 / 16)
    check_grads(lambda t: np.sum(np.exp(la.eigvalsh(a + t * step))), (0.0,))
    for spectrum in (la.eigvalsh, la.svdvals):
        check_grads(lambda a, f=spectrum: np.sum((f(a) - 1) ** 2), (np.eye(2),))


@both_modes
def test_what_has_no_derivative_is_nan(mode):
    a, step = with_eigenvalues([2, 2, 7]), normal((3, 3))

    for f in (lambda a: la.eigh(a)[1][:, 0], lambda a: la.svd(a).U[:, -1], lambda a: la.eig(a)[1].real):
        assert np.isnan(mode(lambda t, f=f: np.sum(f(a + t * step)))(0.0))
    assert np.isnan(mode(lambda t: la.eigvals(np.array([[1, 1], [0, 1]]) + t * step[:2, :2])[0].real)(0.0))
    assert np.isnan(mode(lambda a: la.cond(a, 1))(np.ones((2, 2)))).all()
    assert np.isnan(mode(lambda t: la.qr(np.eye(3, 2) * [1, 0] + t * step[:, :2]).Q[2, 1])(0.0))


def by_eigh(f, a):
    w, v = la.eigh((a + a.T) / 2)
    return v * f(w) @ v.T


def by_eig(f, a):
    w, v = la.eig(a)
    return np.real(v * f(w) @ la.inv(v))


def by_svd(f, a):
    u, s, vh = la.svd(a, full_matrices=False)
    return u * f(s) @ vh


@pytest.mark.parametrize("spectral", [by_eigh, by_eig, by_svd])
@pytest.mark.parametrize(
    ("values", "weights"), [([1.0, 1, 1], normal((3, 3))), ([1.0, 1, 1], 1), ([1.0, 1, 2], normal((3, 3)))]
)
def test_a_matrix_function_that_is_zero_at_a_repeated_value(spectral, values, weights):
    check_grads(*along_a_line(lambda a: np.sum(weights * spectral(np.log, a)), np.diag(values)), 1)


def test_a_singular_value_of_zero_that_multiplies_its_vector():
    check_grads(lambda a: np.sum(by_svd(np.tanh, a)), (np.eye(3, 2) * [2, 0],), 1)


@pytest.mark.parametrize(
    ("f", "values"),
    [
        (lambda a: by_eigh(lambda w: np.maximum(w, 0), a), [-1.0, -1, 2]),
        (lambda a: by_svd(lambda s: np.maximum(s - 1, 0), a), [3.0, 0, 0]),
        (lambda a: np.sum(by_eigh(np.log, a) ** 2), [1.0, 1, 1]),
        (lambda a: np.where(a[0, 0] < 2, a, by_eigh(np.log, a)), [1.0, 1, 1]),
        (lambda a: np.log(la.eigh(a)[0]).sum(), [1.0, 1, 1]),
        (lambda a: (lambda w, v: w[-1] / w.sum() * (v[:, -1] @ [1, 2, 3]) ** 2)(*la.eigh(a)), [0.0, 0, 2]),
    ],
    ids=["projection", "threshold", "flat", "unselected", "values alone", "explained variance"],
)
def test_repeated_values_that_do_not_meet_their_vectors(f, values):
    line, (origin,) = along_a_line(f, np.diag(values))
    differences = [(line(origin + h) - line(origin - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    assert_allclose(fad.jacrev(line)(origin), np.stack(differences, -1), atol=1e-7)


@both_modes
@pytest.mark.parametrize("n", [2, 3, 5])
@pytest.mark.parametrize("corner", [0, 1e-10, 1e-6])
def test_near_a_jordan_block_large_derivatives_cancel_or_are_nan(mode, n, corner):
    basis = normal((n, n))
    a = basis @ (np.eye(n) + np.eye(n, k=1) + corner * np.eye(n, k=1 - n)) @ la.inv(basis)
    product = mode(lambda a: np.prod(la.eigvals(a)).real)(a)
    total = mode(lambda p: np.sum(np.roots(p)).real)(np.poly(np.ones(n)) + corner * np.eye(n + 1)[-1])
    if corner:
        assert_allclose(product, la.det(a) * la.inv(a).T, atol=1e-6)
        assert_allclose(total, [-n, -1, *[0] * (n - 1)], atol=1e-6)
    else:
        assert np.isnan(product).any()
        assert np.isnan(total).any()


@both_modes
def test_eigenvalues_of_a_badly_scaled_matrix(mode):
    assert_allclose(mode(lambda a: la.eigvals(a)[0].real)(np.array([[1, 1e12], [0, 2]])), [[1, 0], [-1e12, 0]])


@both_modes
def test_a_slope_of_zero_does_not_hide_a_defective_eigenvalue(mode):
    assert np.isnan(mode(lambda a: np.prod(la.eigvals(a)).real)(np.eye(2, k=1))).any()


@both_modes
@pytest.mark.parametrize("f", [la.cholesky, la.eigvalsh, lambda a: la.eigh(a)[1], lambda a: la.pinv(a, hermitian=True)])
def test_the_unread_triangle_gets_zero_even_if_it_is_nan(mode, f):
    a = np.array([[4, np.nan], [2, 5]])
    jacobian = mode(f)(a)
    assert not jacobian[..., 0, 1].any()
    assert_allclose(jacobian, mode(f)(np.nan_to_num(a)))


@both_fields
@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (4, 3), (5, 3), (7, 5), (3, 4), (2, 5), (3, 5)])
def test_vectors_follow_lapacks_choices_in_every_shape(shape, dtype):
    check_grads(*along_a_line(lambda a: (la.svd(a), la.qr(a, "complete"), la.qr(a, "raw")), normal(shape, dtype)), 1)


@both_fields
@pytest.mark.parametrize("a", [np.eye(3, 1), np.eye(5, 2) * [1, 2], np.array([[1, 1], [0, 2], [0, 3], [0, 4]])])
def test_the_completion_of_columns_that_need_no_reflection(a, dtype):
    def f(a):
        rests = la.qr(a, "complete").Q[:, a.shape[1] :], la.svd(a).U[:, a.shape[1] :]
        return [rest @ rest.conj().T for rest in rests]

    check_grads(*along_a_line(f, a.astype(dtype)))


@both_fields
@pytest.mark.parametrize("shape", [(4, 3), (3, 3), (3, 5)])
def test_pinv_and_lstsq_with_rank_deficiency(shape, dtype):
    def of_rank_two(left, right):
        return la.pinv(left @ right, 1e-10), la.lstsq(left @ right, np.ones(shape[0]), 1e-10)[0]

    check_grads(of_rank_two, (normal((shape[0], 2), dtype), normal((2, shape[1]), dtype, 1)))
    for values in ([3, 3, 1], [3, 1, 1], [3, 0, 0]):  # the cutoff drops values that are not zero, or would not stay so
        check_grads(*along_a_line(lambda a: la.pinv(a, 0.5), with_singular_values(values, shape, dtype)))


@both_modes
@pytest.mark.parametrize("size", [1e-120, 1e120])
def test_pinv_keeps_its_range(mode, size):
    a = normal((3, 2))
    assert_allclose(mode(la.pinv)(size * a) * size * size, mode(la.pinv)(a))


def test_results_have_numpys_types():
    def f(a):
        for function in (la.eig, la.eigh, la.qr, la.svd, la.slogdet):
            assert type(function(a)) is type(function(np.eye(2)))
        assert la.lstsq(np.ones((3, 1)) * a[0], np.ones(3))[1].shape == (0,)
        return la.eigvals(a)

    for run in (lambda a: fad.vjp(f, a)[0], fad.jit(f)):
        for a in (np.diag([1.0, 2]), np.array([[0.0, 1], [-1, 0]])):
            assert_allclose(run(a), la.eigvals(a), strict=True)
    assert fad.vmap(la.eigvals)(np.ones((1, 2, 2))).dtype == complex


@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2)])
def test_empty_matrices(shape):
    for f in (la.inv, la.det, la.slogdet, la.cholesky, la.eigh, la.eig, la.svd, la.qr, la.pinv, la.matrix_norm):
        value, pull = fad.vjp(f, np.zeros(shape))
        assert fad.tree.map(np.shape, value) == fad.tree.map(np.shape, f(np.zeros(shape)))
        assert pull(fad.jvp(f, (np.zeros(shape),), (np.zeros(shape),))[1])[0].shape == shape


def test_triangular_solves_of_several_blocks():
    a = normal((60, 60))
    check_grads(*along_a_line(lambda a: (la.cholesky(a), la.qr(a).R), a + 60 * np.eye(60)), 1)


@pytest.mark.parametrize(
    "f", [la.inv, la.cholesky, lambda a: la.solve(a, a), lambda a: la.det(a[0]), lambda a: la.eig(a[:1])]
)
def test_failures_are_linalg_errors(f):
    for run in (lambda a: fad.vjp(f, a), fad.jit(f)):
        with pytest.raises(la.LinAlgError):
            run(np.ones((2, 2)))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_signs_and_norms_of_infinite_complex_numbers(dtype):
    parts = [np.inf, -np.inf, np.nan, 2, 0]
    z = np.array([complex(a, b) for a in parts for b in parts], dtype)
    for f in (np.sign, lambda z: la.norm(z[:, None], axis=1)):
        for found in (fad.jit(f)(z), fad.vjp(f, z)[0]):
            assert found.dtype == f(z).dtype
            assert_allclose(found, f(z), rtol=1e-6)


def test_eigvalsh_fails_where_numpys_does():
    a = np.diag([np.inf] * 3) + 0.1
    try:
        expected = la.eigvalsh(a)
    except la.LinAlgError:
        with pytest.raises(la.LinAlgError):
            fad.jit(la.eigvalsh)(a)
    else:  # LAPACKs differ
        assert_allclose(fad.jit(la.eigvalsh)(a), expected)
