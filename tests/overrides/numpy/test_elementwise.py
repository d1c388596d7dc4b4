"""Elementwise functions at their hard points: in both modes, compiled or not, and at second order."""

import math

import mpmath as mp
import numpy as np
import pytest

import fad

inf, nan, pi = np.inf, np.nan, np.pi
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def forward(f, argnum=0):
    def slope(*args):
        x = args[argnum]
        return fad.jvp(lambda x: f(*args[:argnum], x, *args[argnum + 1 :]), (x,), (np.ones_like(x),))[1]

    return slope


def reverse(f, argnum=0):
    return fad.grad(lambda *args: np.sum(f(*args)).real, argnum)


def assert_everywhere(f, args, want):
    args = [np.array(x, float) for x in args]
    for run in (f, fad.jit(f, backend="numpy"), fad.jit(f, backend="llvm")):
        for got in run(*args):
            np.testing.assert_allclose(got, want, rtol=1e-14)


# name: (function, arguments, its partial derivative with respect to each)
SLOPES = {
    "power at 0": (np.power, [[0] * 6, [0, 0.3, 0.5, 1, 2, -1]], [[0, inf, inf, 1, 0, -inf], [0, 0, 0, 0, 0, -inf]]),
    "power out of range": (lambda x: x**2.5, [[1e-200, 1e200]], [[2.5e-300, 2.5e300]]),
    "fixed small power": (lambda x: x**0.3, [[0, inf]], [[inf, 0]]),
    "fixed negative power": (lambda x: x**-1, [[0, -0.0, inf, -2]], [[-inf, -inf, 0, -0.25]]),
    "zeroth power": (lambda x: x**0, [[0, inf, nan, -2]], [[0, 0, 0, 0]]),
    "cbrt": (np.cbrt, [[0, -8, inf]], [[inf, 1 / 12, 0]]),
    "hypot": (np.hypot, [[0, -inf, 1.2e308, 1.5e-323], [0, 2, 1.6e308, 2e-323]], [[0, -1, 0.6, 0.6], [0, 0, 0.8, 0.8]]),
    "arctan2": (np.arctan2, [[0, inf, 0, 3e-200], [0, 1, -2, 4e-200]], [[0, 0, -0.5, 1.6e199], [0, 0, 0, -1.2e199]]),
    "arcsin": (np.arcsin, [[1, -1]], [[inf, inf]]),
    "arccosh": (np.arccosh, [[1, 1e300, inf]], [[inf, 1e-300, 0]]),
    "arctan": (np.arctan, [[inf, 0]], [[0, 1]]),
    "arcsinh": (np.arcsinh, [[-inf, 4e200]], [[0, 2.5e-201]]),
    "tanh": (np.tanh, [[inf, -1e3]], [[0, 0]]),
    "i0": (np.i0, [[0, 1e-300]], [[0, 5e-301]]),
    **{
        f.__name__: (f, [[-inf, inf, -inf, 1e300], [-inf, inf, 1, 1]], [[0.5, 0.5, 0, 1], [0.5, 0.5, 1, 0]])
        for f in (np.logaddexp, np.logaddexp2)
    },
    "fmax": (np.fmax, [[1, nan, 1, 2], [1, 0, nan, 1]], [[0.5, 0, 1, 1], [0.5, 1, 0, 0]]),
    "fmin": (np.fmin, [[1, nan, 1, 2], [1, 0, nan, 1]], [[0.5, 0, 1, 0], [0.5, 1, 0, 1]]),
    "fmod": (np.fmod, [[1, -7, 2], [0.1, 2, inf]], [[1, 1, 1], [-9, 3, 0]]),
    "remainder": (np.remainder, [[1, -7], [0.1, 2]], [[1, 1], [-9, 4]]),
    "copysign": (np.copysign, [[-2, 0, 2], [1, 1, -0.0]], [[-1, 0, -1], [0, 0, 0]]),
    "heaviside": (np.heaviside, [[-1, 0, 1], [nan, 0.5, nan]], [[0, 0, 0], [0, 1, 0]]),
    "modf": (lambda x: np.modf(x)[0], [[2, -0.5, inf]], [[1, 1, 0]]),
    "frexp": (lambda x: np.frexp(x)[0], [[8, -0.1, 0]], [[1 / 16, 8, 1]]),
    "angle": (lambda x, y: np.angle(x + 1j * y), [[0, 0], [0, 2]], [[0, -0.5], [0, 0]]),
    "nan_to_num": (lambda x: np.nan_to_num(np.log(x)), [[0, -1, 2, inf]], [[0, 0, 0.5, 0]]),
}

CURVATURES = {
    "arcsin": (np.arcsin, [1e-20, 0], [1e-20, 0]),
    "arctanh": (np.arctanh, [1e-20, 0], [2e-20, 0]),
    "arctan": (np.arctan, [0, 1e-20, 1e100], [0, -2e-20, -2e-300]),
    "arcsinh": (np.arcsinh, [0, 1e-20, 1e100], [0, -1e-20, -1e-200]),
    "expm1": (np.expm1, [-100], [math.exp(-100)]),
    "tanh": (np.tanh, [30], [-8 * math.exp(-60)]),
    "powers at 0": (lambda x: x ** np.arange(4.0), [0] * 4, [0, 0, 2, 0]),
    "logaddexp": (lambda x: np.logaddexp(x, 1.0), [1, 101, -inf], [0.25, math.exp(-100), 0]),
    "logaddexp2": (lambda x: np.logaddexp2(x, 1.0), [1, -inf], [math.log(2) / 4, 0]),
    "hypot": (lambda x: np.hypot(x, 2.0), [0, 2], [0.5, 32**-0.5]),
    "sinc": (np.sinc, [0, 1e-200, 1], [-(pi**2) / 3, -(pi**2) / 3, 2]),
}


@pytest.mark.parametrize("name", SLOPES)
def test_slope(name):
    f, args, want = SLOPES[name]
    modes = forward, reverse
    assert_everywhere(lambda *a: [np.stack([mode(f, i)(*a) for i in range(len(a))]) for mode in modes], args, want)


@pytest.mark.parametrize("name", CURVATURES)
def test_curvature(name):
    f, x, want = CURVATURES[name]
    modes = forward, reverse
    assert_everywhere(lambda x: [outer(inner(f))(x) for outer in modes for inner in modes], [x], want)


UNARY = [np.arcsin, np.arccos, np.arccosh, np.arctanh, np.arctan, np.arcsinh, np.log2, np.cbrt, np.reciprocal, np.sinc]
BINARY = [np.power, np.hypot, np.arctan2, np.logaddexp, np.logaddexp2, np.fmod, np.remainder, np.copysign]


@pytest.mark.parametrize("f", [*UNARY, np.i0, np.tan, np.cosh, *BINARY], ids=lambda f: f.__name__)
def test_unused_values_do_not_leak(f):
    x = np.array([0, 1, -1, 3, -3, inf, -inf, nan])

    def unused(x):
        return np.where(np.zeros(8, bool), f(x, x[::-1] * x) if f in BINARY else f(x), 0)

    for derivative in (forward(unused), reverse(unused), reverse(reverse(unused)), forward(reverse(unused))):
        np.testing.assert_array_equal(derivative(x), 0)


@pytest.mark.parametrize(("f", "exact"), [(np.sinc, mp.sincpi), (np.i0, lambda x: mp.besseli(0, x))])
def test_every_order_at_and_near_zero(f, exact):
    x = np.array([0, 1e-9, -1e-3, 0.3, -0.9, 1.7, 2.4, 31.2])
    with mp.workdps(50):
        want = np.array([list(mp.diffs(exact, point, 7)) for point in x], float).T
    for order in range(1, 8):
        f = (forward if order % 2 else reverse)(f)
        np.testing.assert_allclose(f(x), want[order], rtol=1e-13, atol=1e-40)


@pytest.mark.parametrize("f", [np.arcsin, np.arccos, np.arccosh, np.arcsinh, np.arctan, np.arctanh, np.tan, np.tanh])
def test_complex_slope_in_each_quadrant_and_far_out(f):
    z = np.outer([1, 1j, -1, -1j], [0.3 + 0.2j, 3 + 0.1j, 0.1 + 2j, 30 + 25j]).ravel()
    exact = getattr(mp, f.__name__.replace("arc", "a"))
    with mp.workdps(60):
        np.testing.assert_allclose(forward(f)(z), [complex(mp.diff(exact, point)) for point in z], rtol=1e-13)
    assert np.isfinite(forward(f)(z * 1e200)).all()


@pytest.mark.parametrize("f", [np.arcsin, np.arccos, np.arccosh])
def test_slope_along_either_side_of_a_cut(f):
    z = np.array([complex(x, zero) for x in (2, -2) for zero in (0.0, -0.0)])
    np.testing.assert_allclose(forward(f)(z), forward(f)(z + 1e-12j * np.copysign(1, z.imag)), rtol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_special_values_and_dtypes_are_numpys(dtype):
    x = np.array([-3, 0, 2, 15] if dtype == "int16" else [-2, -0.0, 0.5, 2.675, inf, -inf, nan], dtype)

    def run(x):
        unary = np.fabs, np.degrees, np.radians, np.sinc, np.i0, np.angle, np.nan_to_num, np.fix, np.round
        return [*[f(x) for f in unary], *np.modf(x), *np.frexp(x), np.heaviside(x, 0.5), np.round(x, -1)]

    for got, want in zip(fad.jit(run)(x), run(x), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6, strict=True)
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.filterwarnings("ignore::fad.errors.SpecialPointWarning")  # the branch holds only at this point
def test_closeness_is_a_python_bool_to_branch_on():
    def f(x):
        assert isinstance(np.allclose(x, x), bool)
        return np.sum(2 * x if np.allclose(x, [1, 2]) and not np.array_equal(x, None) else 3 * x)

    for run in (fad.grad(f), fad.jit(fad.grad(f))):
        assert [run(np.array([1.0, end])).tolist() for end in (2, 2.1)] == [[2, 2], [3, 3]]


def test_clip_returns_an_array_of_its_own():
    def f(x):
        np.clip(x, None, None)[0] = 0
        return np.sum(x)

    assert fad.grad(f)(np.ones(2)).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: np.i0(1j * x), TypeError),
        (lambda x: np.cbrt(1j * x), TypeError),
        (lambda x: np.ldexp(x, x), TypeError),
        (lambda x: np.round(x, 0.5), TypeError),
        (lambda x: np.nan_to_num(x, nan=np.ones((3, 2))), ValueError),
    ],
)
def test_bad_input(f, error):
    with pytest.raises(error):
        fad.vjp(f, np.ones(2))


def test_a_squared_hypotenuse_or_deviation_keeps_its_curvature_at_zero(run):
    np.testing.assert_array_equal(run(fad.hessian(lambda x: np.hypot(*x) ** 2))(np.zeros(2)), 2 * np.eye(2))
    np.testing.assert_array_equal(run(fad.hessian(lambda x: x.std() ** 2))(np.ones(2)), np.eye(2) - 0.5)


def test_emath_stays_real_where_it_can():
    for run in (lambda x: fad.vjp(np.emath.sqrt, x)[0], fad.jit(np.emath.sqrt)):
        for x in (np.array([4.0, 1]), np.array([4.0, -1])):
            np.testing.assert_array_equal(run(x), np.emath.sqrt(x), strict=True)


@pytest.mark.filterwarnings("ignore::fad.errors.SpecialPointWarning")  # the branch holds only at this point
def test_questions_about_shapes_and_whole_numbers():
    def f(x):
        return x * np.broadcast(x, np.ones((2, 3))).size * (1 if x.is_integer() else 2)

    for slope in (fad.grad(f), fad.jit(fad.grad(f))):
        assert [slope(2.0), slope(2.5), slope(np.inf)] == [6, 12, 12]
