"""Exported operations against NumPy, where ONNX's own meaning differs or is left open."""

import itertools

import numpy as np
import pytest

import fad
from fad.core.primitive import PRIMITIVES
from fad.export.formulas.table import FORMULAS
from fad.export.operators import OPERATORS
from tests.helpers.exported import assert_agrees, exported

NAMES = sorted({*OPERATORS, *FORMULAS} & set(PRIMITIVES) - {"matmul", "ldexp"})
UFUNCS = [ufunc for name in NAMES if isinstance(ufunc := getattr(np, name, None), np.ufunc)]
DTYPES = ["?", "i1", "u1", "i4", "u4", "i8", "f2", "f4", "f8"]


def awkward(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        ends = [info.tiny, info.eps, 1 - info.epsneg, 1 + info.eps, np.log(info.max) + 0.5, info.max, np.inf]
        sizes = np.array([0, 1e-3, 0.1, 0.45, 0.5, 1, 2.5, 3, 8, 30, 1000, *ends], dtype)
        return np.array([*sizes, *-sizes, np.nan], dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    info = np.iinfo(dtype)
    numbers = 0, 1, -1, 2, 7, -7, 8, 31, 32, 63, 64, 2**31 + 5, -(2**32), 2**60 + 1, info.min, info.max
    return np.array([n for n in numbers if info.min <= n <= info.max], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@np.errstate(all="ignore")
def test_ufuncs(dtype):
    x, y = np.array(list(itertools.product(awkward(dtype), repeat=2))).T
    ufuncs = [u for u in UFUNCS if any(types.startswith(x.dtype.char * u.nin + "-") for types in u.types)]
    ufuncs = [u for u in ufuncs if x.dtype.kind == "f" or u not in (np.reciprocal, np.power)]

    def f(x, y):
        return [ufunc(*(x, y)[: ufunc.nin]) for ufunc in ufuncs]

    for ufunc, got, want in zip(ufuncs, exported(f, x, y)(x, y), f(x, y), strict=True):
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want, ufunc.__name__, strict=True)
            continue
        info = np.finfo(want.dtype)
        cancels = ufunc in (np.logaddexp, np.logaddexp2, np.cos, np.tan)  # near their zeros, the error is absolute
        least = 2 * info.eps if cancels else 64 * info.smallest_subnormal
        np.testing.assert_allclose(got, want, 8 * info.eps, least, err_msg=ufunc.__name__)
        if not cancels and ufunc not in (np.maximum, np.minimum, np.fmax, np.fmin):
            np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]), ufunc.__name__)


def test_logarithms_of_powers_are_whole():
    n = np.arange(23.0)
    got = exported(lambda x, y: (np.log2(x), np.log10(y)), n, n)(2**n, 10**n)
    np.testing.assert_array_equal(got, [n, n])


def test_powers_of_integers_and_of_two():
    x, n = np.array([3, -3, 0, 7, -1]), np.array([39, 3, 0, 100, 2**62 + 1])
    assert_agrees(np.power, x, n)
    assert_agrees(np.ldexp, np.array([1e-300, 1e300, 3, 0, 5e-324]), np.array([2000, -2000, -1074, 9000, 2097]))
    with pytest.raises(Exception, match="negative integer powers"):
        exported(np.power, x, n)(x, -n)


@pytest.mark.parametrize("dtype", DTYPES)
@np.errstate(all="ignore")
def test_reductions_and_order(dtype):
    rng = np.random.default_rng(0)
    x = rng.choice(awkward(dtype), (20, 19))

    def f(x):
        order = (
            np.argsort(x, stable=True),
            np.searchsorted(np.sort(x[0]), x),
            np.searchsorted(np.sort(x[1]), x, "right"),
        )
        totals = [] if x.dtype.kind == "f" else [np.sum(x, 1, x.dtype), np.prod(x | True, 0), np.cumsum(x), x @ x.T]
        extremes = [reduce(x, axis) for reduce in (np.max, np.min, np.argmax, np.argmin) for axis in (0, 1)]
        return order, totals, extremes, np.any(x[:2], 0), np.all(x, 1), np.where(x[0], x, x[1])

    assert_agrees(f, x, tolerance=0)


def test_where_keeps_the_sign_of_zero():
    def f(c, a, b):
        return 1 / np.where(c, a, b), 1 / np.where(c, a, 1.0), 1 / np.where(c, -0.0, b)

    with np.errstate(divide="ignore"):
        assert_agrees(f, np.array([True, False, True]), np.array([-0.0, 0, 0]), np.array([0, -0.0, -0.0]))


def test_the_last_write_to_a_position_wins_and_all_additions_count():
    def f(x, i, j):
        written, added = np.zeros((3, 4), like=x), np.zeros((3, 4), like=x)
        written[i, j] = x
        np.add.at(added, (i, j), x)
        return written, added

    rng = np.random.default_rng(0)
    assert_agrees(f, rng.normal(size=5000), rng.integers(-3, 3, 5000), rng.integers(-4, 4, 5000))


@pytest.mark.parametrize("f", [lambda x, i: x[i], lambda x, i: x[0 * i, i], fad.grad(lambda x, i: x[0 * i, i])])
def test_an_index_out_of_range_fails(f):
    run = exported(f, np.ones((3, 3)), 0)
    run(np.ones((3, 3)), -3)
    for i in (3, -4):
        with pytest.raises(Exception, match="bounds"):
            run(np.ones((3, 3)), i)


def test_empty_arrays():
    def f(x, y):
        return x.sum(0), np.all(x), x.T @ x, np.concatenate([x, y]), np.sin(x), y[np.argmax(x, 1)], x.reshape(3, 0)

    assert_agrees(f, np.ones((0, 3)), np.ones((2, 3)))


@pytest.mark.parametrize("product", [np.matmul, lambda a, b: np.convolve(a[:, 0], b[0], "valid")[:, None] * b[0] ** 0])
@np.errstate(all="ignore")
def test_an_unused_nan_does_not_reach_a_gradient(product):
    def f(w, x):
        return np.sum(product(x, w)[1:])

    w, x = np.array([[1.0, 2], [3, 4]]), np.array([[np.nan, np.inf], [1, 2], [3, 4]])
    assert np.isfinite(fad.grad(f)(w, x)).all()
    assert_agrees(fad.grad(f), w, x)


def test_singular_matrices():
    regular, singular = np.array([[0.0, 2], [1, 3]]), np.array([[1.0, 2], [2, 4]])
    assert_agrees(lambda a: (np.linalg.det(a), *np.linalg.slogdet(a)), np.stack([regular, singular, 0 * singular]))
    for f in (np.linalg.inv, np.linalg.cholesky):
        with pytest.raises(Exception, match=f"LinAlgError: {f.__name__}"):
            exported(f, regular)(singular)
