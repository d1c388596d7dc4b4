"""Small problems that differentiation libraries are known to get wrong, one of each kind."""

import math
import threading

import numpy as np
from numpy import polynomial

import fad

CASES = {}


def case(expected, rtol=1e-9):
    def register(run):
        CASES[run.__name__] = run, expected, rtol
        return run

    return register


def arr(values):
    return np.array(values, dtype=np.float64)


def ramp(*shape):
    """1, 2, 3, ... in the given shape: weights that tell every position apart."""
    return np.arange(1.0, math.prod(shape) + 1).reshape(shape)


def with_item_size(values):
    """Append the bytes per element, so that a plain numeric comparison checks the dtype too."""
    values = np.asarray(values)
    return [*values.ravel(), values.dtype.itemsize]


@case([0.0, 1 + math.log(0.5), 1 + math.log(2)])
def where_guards_p_log_p():
    return fad.grad(lambda p: np.sum(np.where(p > 0, p * np.log(p), 0.0)))(arr([0, 0.5, 2]))


@case(14.0)
def nansum_skips_missing_observation():
    times, seen = arr([1, 2, 3]), arr([1, np.nan, 4])
    return fad.grad(lambda slope: np.nansum((slope * times - seen) ** 2))(2.0)


@case([1.0, 2.0, 3.0])
def norm_penalty_at_its_centre():
    centre = arr([0.5, -1, 2])
    return fad.grad(lambda x: np.linalg.norm(x - centre) + np.sum(ramp(3) * x))(centre.copy())


@case([[0, 0, 12], [0, 0, 8 * math.log(2)]])
def power_zero_base_both_arguments():
    return fad.grad(lambda b, e: np.sum(b**e), argnums=(0, 1))(arr([0, 0, 2]), arr([0, 2.5, 3]))


@case([[0, 10, 0], [0, 0, 0], [8, 4, 2]])
def prod_rows_with_one_two_and_no_zeros():
    return fad.grad(lambda m: np.sum(np.prod(m, axis=1)))(arr([[2, 0, 5], [0, 3, 0], [1, 2, 4]]))


@case([0.0, -(math.pi**2) / 3])
def sinc_slope_and_curvature_at_zero():
    slope = fad.grad(lambda x: np.sinc(x))
    return [slope(0.0), fad.grad(slope)(0.0)]


@case([0, 0, 0.25, 0.75])
def log_mixture_with_two_empty_components():
    log_weight = arr([-np.inf, -np.inf, math.log(0.25), math.log(0.75)])

    def log_mixture(x):
        term = x + log_weight
        return np.logaddexp(np.logaddexp(term[0], term[1]), np.logaddexp(term[2], term[3]))

    return fad.grad(log_mixture)(np.zeros(4))


@case([[1, 1, 1], [0, 2, 2]])
def max_over_axis_with_ties():
    return fad.grad(lambda m: np.sum(arr([3, 4]) * np.max(m, axis=1)))(arr([[2, 2, 2], [1, 5, 5]]))


@case([-1, 0, 3])
def abs_at_zero():
    return fad.grad(lambda x: np.sum(ramp(3) * np.abs(x)))(arr([-2, 0, 3]))


@case(1 / math.cosh(24) ** 2)
def tanh_far_tail():
    return fad.grad(lambda x: np.tanh(x))(-24.0)


@case(2.5e-201)
def arcsinh_of_huge_value():
    return fad.grad(lambda x: np.arcsinh(x))(4e200)


@case([[20, -8, -8], [-20, 8, 8], [-20, 8, 8]])
def det_gradient_is_cofactor_matrix():
    return fad.grad(lambda m: np.linalg.det(m))(arr([[4, 2, 8], [2, 3, 2], [2, -1, 6]]))


@case(6.0)
def eigh_simple_vector_beside_repeated_pair():
    """The top eigenvector is isolated, so this is smooth; squaring removes its sign."""
    start = np.diag(arr([2, 2, 7]))
    step = arr([[1, 4, 1], [4, -2, 2], [1, 2, 3]])

    def overlap(t):
        top = np.linalg.eigh(start + t * step)[1][:, -1]
        return np.sum(ramp(3) * top) ** 2

    return fad.grad(overlap)(0.0)


@case([[1 / 16, 0], [-1 / 4, 1 / 4]])
def cholesky_of_lower_storage():
    return fad.grad(lambda m: np.linalg.cholesky(m)[1, 1])(arr([[4, 0], [2, 5]]))


@case([[[1, 2, 3], [0, 0, 0]], [[0, 0, 0], [1, 2, 3]]])
def einsum_partial_trace():
    return fad.grad(lambda t: np.einsum("aab,b->", t, ramp(3)))(ramp(2, 2, 3))


@case([10, 0, 1101])
def gather_same_entry_three_times():
    picks = np.array([2, 0, 2, -1])
    return fad.grad(lambda x: np.sum(arr([1, 10, 100, 1000]) * x[picks]))(ramp(3))


@case([[[1, 5], [2, 6]], [[3, 7], [4, 8]]])
def transpose_with_negative_entry():
    w = ramp(2, 2, 2)
    return fad.grad(lambda t: np.sum(w * np.transpose(t, (-1, 0, 1))))(np.ones((2, 2, 2)))


@case([5, 5, 3])
def where_broadcasts_a_row():
    keep = np.array([[True, False, True], [True, True, False]])
    return fad.grad(lambda row: np.sum(ramp(2, 3) * np.where(keep, row, 0.0)))(np.ones(3))


@case([1, 6, 4], rtol=1e-6)
def float32_gradient_with_float64_constant():
    x = np.array([0.5, 1.5], dtype=np.float32)
    return with_item_size(fad.grad(lambda x: np.sum(ramp(2) * x * x))(x))


@case([(3 - 4j) / 13, -12j / 13])
def complex_norm_gradient():
    return fad.grad(lambda z: np.linalg.norm(z))(np.array([3 + 4j, 12j]))


@case([25, 16, 6])
def fill_zeros_like_by_recurrence():
    def total(x):  # x0 + x0 x1 + x0 x1 x2
        out = np.zeros_like(x)
        out[0] = x[0]
        for i in (1, 2):
            out[i] = out[i - 1] * x[i]
        return np.sum(out)

    return fad.grad(total)(arr([2, 3, 7]))


@case([8, 12])
def augmented_add_seen_through_second_name():
    def total(x):
        state = 2 * x
        other_name = state
        state += x * x
        return np.sum(other_name)

    return fad.grad(total)(arr([3, 5]))


@case([6, 6])
def scratch_buffer_refilled_in_loop():
    def total(x):
        scratch, result = np.empty(2), 0.0
        for level in (1.0, 2.0, 3.0):
            scratch[:] = level
            result = result + np.sum(x * scratch)
        return result

    return fad.grad(total)(arr([1, 1]))


@case([[3, 2], [1, -1]])
def array_built_from_list_of_entries():
    return fad.jacrev(lambda x: np.array([x[0] * x[1], x[0] - x[1]], dtype=float))(arr([2, 3]))


@case(13.5)
def inner_grad_closes_over_its_own_point():
    return fad.grad(lambda x: x * fad.grad(lambda y: x * y * y)(x))(1.5)  # 2 x**3


@case((1 + 0.7 / 3000) ** 2999)
def compound_growth_3000_steps():
    def balance(rate):
        factor, amount = 1 + rate / 3000, 1.0
        for _ in range(3000):
            amount = amount * factor
        return amount

    return fad.grad(balance)(0.7)


@case([4.0, 27.0])
def other_thread_finishes_mid_trace():
    """The helper's trace starts first and ends while ours is open; only then do we nest."""
    entered, release, results = threading.Event(), threading.Event(), []

    def cube(x):
        entered.set()
        release.wait(5)
        return x**3

    helper = threading.Thread(target=lambda: results.append(fad.grad(cube)(3.0)), daemon=True)

    def outer(x):  # x**2
        release.set()
        helper.join(5)
        return x * fad.grad(lambda y: x * y)(5.0)

    helper.start()
    entered.wait(5)
    ours = fad.grad(outer)(2.0)
    helper.join(5)
    return [ours, *results]


@case([2.0, 2.0, 2.0, 2.0])
def curvature_at_an_exact_fit():
    modes = fad.jacfwd, fad.jacrev
    return [outer(inner(lambda x: np.sin(x) ** 2))(0.0) for outer in modes for inner in modes]


def curvatures(f, x):
    """The second derivative in each pair of modes, and compiled."""
    modes = fad.jacfwd, fad.jacrev
    return [*[outer(inner(f))(x) for outer in modes for inner in modes], fad.jit(fad.hessian(f))(x)]


@case([[1e-18] * 5, [1e-18] * 5], rtol=1e-11)
def hypot_curvature_far_along_one_leg():
    return [curvatures(lambda x: np.hypot(x, 1), 1e6), curvatures(lambda x: np.hypot(1, x), -1e6)]


@case([np.eye(2)] * 5)
def hypot_at_the_origin_adds_no_curvature():
    return curvatures(lambda x: np.hypot(*x) + x @ x / 2, np.zeros(2))


@case([np.diag([10, 8, 6])] * 5)
def squares_of_every_kind_of_length_at_zero():
    def total(x):
        lengths = math.fabs(x[0]), math.hypot(*x[:2]), math.hypot(*x), math.dist(x, [0, 0, 0])
        return sum(length**2 for length in lengths) + np.sum(np.fabs(x) ** 2)

    return curvatures(total, np.zeros(3))


@case([-6.0, -6.0])
def eigh_projector_onto_repeated_pair():
    """It is the identity less the projector onto the top vector."""
    start, step = np.diag(arr([2, 2, 7])), arr([[1, 4, 1], [4, -2, 2], [1, 2, 3]])
    slope = fad.grad(lambda t: np.sum((ramp(3) @ np.linalg.eigh(start + t * step)[1][:, :2]) ** 2))
    return [slope(0.0), fad.jit(slope)(0.0)]


@case([[[0, -1, -2], [1, 0, -1], [2, 1, 0]], np.zeros((3, 3))])
def nearest_rotation_at_the_identity():
    def overlap(m, weights):
        u, _, vh = np.linalg.svd(m)
        return np.sum(weights * (u @ vh))

    return [fad.grad(overlap)(np.eye(3), weights) for weights in (ramp(3, 3), ramp(3, 3) + ramp(3, 3).T)]


@case([2.0] * 6)
def integrals_of_a_constant_series_that_is_zero():
    kinds = ("Polynomial", "Chebyshev", "Legendre", "Laguerre", "Hermite", "HermiteE")
    slope = fad.grad(lambda c, kind: getattr(polynomial, kind)(c).integ(2)(2.0))
    return [slope(np.zeros(1), kind)[0] for kind in kinds]


@case([[1, 3], [2, 6]])
def polynomial_surface_by_its_coefficients():
    return fad.grad(lambda c: polynomial.polynomial.polyval2d(2.0, 3.0, c))(np.zeros((2, 2)))


@case([2.5, 8, 4.5, 5])
def nan_reductions_of_a_scaled_record():
    record = arr([1, np.nan, 4])
    reductions = np.nanmedian, np.nanprod, np.nanvar, np.nansum
    return [fad.grad(lambda s, f=f: f(s * record))(1.0) for f in reductions]
