"""The compiled special and complex functions: their error against mpmath, and their special values."""

import itertools

import numpy as np
import pytest
from scipy import special

import fad
from fad.backends import compile_program
from tests.helpers.native import host_calls
from tests.helpers.native_functions import COMPLEX, SPECIAL, errors

EDGES = [0.0, -0.0, 1, -1, 2, -2, 0.5, -2.5, 3, np.inf, -np.inf, np.nan]
SPECIAL_UFUNCS = """erf erfc erfcx ndtr log_ndtr gammaln psi betaln expit log_expit logit xlogy xlog1py entr rel_entr
huber i0 i1 i0e i1e"""
COMPLEX_UFUNCS = """add subtract multiply divide power negative conjugate reciprocal square absolute rint sqrt exp exp2
expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh isnan isinf isfinite
equal not_equal less less_equal greater greater_equal maximum minimum fmax fmin"""


@pytest.mark.parametrize("function", SPECIAL + COMPLEX, ids=lambda function: function.name)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_error_in_ulp(function, dtype):
    points, ulps = errors(function, dtype, "llvm", 100)
    assert len(ulps) > 25
    assert ulps.max() <= function.bound, [x[ulps.argmax()] for x in points]


def natively(f, *args):
    program = fad.make_program(lambda *args: f(*args))(*args)
    assert not host_calls(program)
    return compile_program(program, "llvm")(*args)[0]


def grid(values, count):
    return list(np.array(list(itertools.product(values, repeat=count))).T.copy())


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", SPECIAL_UFUNCS.split())
def test_special_values_are_scipys(name, dtype):
    f = getattr(special, name)
    args = grid(np.array(EDGES + [1e30, -1e30] * (name != "betaln"), dtype), f.nin)  # SciPy's betaln loses digits there
    np.testing.assert_allclose(natively(f, *args), f(*args), 50 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize("dtype", ["complex128", "complex64"])
@pytest.mark.parametrize("name", COMPLEX_UFUNCS.split())
def test_complex_special_values_are_numpys(name, dtype):
    """Zeros keep their signs, which pick the side of a branch cut."""
    f = getattr(np, name)
    args = grid(np.array([complex(*parts) for parts in itertools.product(EDGES, EDGES)], dtype), f.nin)
    with np.errstate(all="ignore"):
        got, want = natively(f, *args), f(*args)
    if want.dtype == bool:
        np.testing.assert_array_equal(got, want, strict=True)
        return
    eps, is_finite = np.finfo(dtype).eps, np.isfinite(want)
    np.testing.assert_allclose(got[is_finite], want[is_finite], 50 * eps, 4 * eps, strict=True)
    for x, y in ((got.real, want.real), (got.imag, want.imag)):
        np.testing.assert_allclose(x[~is_finite], y[~is_finite], 50 * eps)
        is_zero = (x == 0) & (y == 0) & np.isfinite(args).all(0)
        np.testing.assert_array_equal(np.signbit(x[is_zero]), np.signbit(y[is_zero]))


@pytest.mark.parametrize("name", ["power", "divide", "reciprocal", "exp2", "expm1", "log1p", "log2"])
def test_complex_functions_that_follow_numpys_formula(name):
    rng, f = np.random.default_rng(0), getattr(np, name)
    args = list(rng.normal(size=(f.nin, 300, 2)).view(complex)[..., 0] * 2.0 ** rng.integers(-3, 3, (f.nin, 300)))
    np.testing.assert_allclose(natively(f, *args), f(*args), 1e-14)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("decimals", [2, -1])
def test_rounding_to_decimals_is_numpys(decimals, dtype):
    x = np.append(np.arange(-300, 300) * 0.5 * 10.0**-decimals, EDGES).astype(dtype)
    np.testing.assert_array_equal(natively(lambda x: np.round(x, decimals), x), np.round(x, decimals), strict=True)


def test_a_complex_array_to_the_power_of_a_half_is_its_square_root():
    z = np.array([-4, complex(-9, -0.0), 2j, complex(1, np.inf)])
    np.testing.assert_array_equal(natively(lambda z: z**0.5, z), [2j, -3j, 1 + 1j, complex(np.inf, np.inf)])
    np.testing.assert_array_equal(natively(lambda z: z**-1, z), [-0.25, -1 / 9, -0.5j, 0])
