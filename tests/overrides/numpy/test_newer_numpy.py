"""The keywords and result types that changed within NumPy 2 follow the installed release."""

import itertools

import numpy as np
import pytest

import fad
import fad.numpy as fnp

X = np.array([[1.5, -2.0, 0.0, 1.5], [3.0, np.nan, 4.0, 3.0]])


def since(version):
    return pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < version, reason=f"needs NumPy {version}")


def outcome(f, x):
    try:
        result = np.asarray(f(x))
    except (TypeError, ValueError) as error:
        return TypeError if isinstance(error, TypeError) else ValueError
    return result.dtype, result.shape, repr((result + 0 if result.dtype.kind != "b" else result).tolist())


def agrees(f, x):
    """Compiled, `f` gives NumPy's result, or raises NumPy's kind of error."""
    assert outcome(fad.jit(f), x) == outcome(f, x), x


@pytest.mark.parametrize("descending", [True, False])
@pytest.mark.parametrize("options", [{}, {"stable": True}, {"axis": 0}, {"kind": "stable"}], ids=str)
def test_descending(descending, options):
    def in_place(x):
        x = x.copy()
        x.sort(descending=descending, **options)
        return x

    for x in (X, X + 1j * X[::-1], X > 0, np.arange(1200, dtype="u1").reshape(2, -1)):
        agrees(lambda x: np.sort(x, descending=descending, **options), x)
        agrees(lambda x: x.argsort(descending=descending, **options), x)
        agrees(in_place, x)


@pytest.mark.parametrize("descending", [True, False])
@pytest.mark.parametrize("options", [{}, {"axis": 0}], ids=str)
@pytest.mark.parametrize("f", [np.partition, np.argpartition])
def test_a_descending_partition(f, options, descending):
    for x in (X, X > 0, np.arange(1200, dtype="u1").reshape(2, -1)):
        agrees(lambda x: f(x, 1, descending=descending, **options), x)


@since("2.5.0")
def test_a_descending_sort_keeps_ties_in_order():
    def f(x):
        return np.sort(x, descending=True) @ np.array([1.0, 2, 3, 4])

    x = np.array([[1.5, -2.0, 0.0, 1.5], [0.0, 1, 2, 3]])
    np.testing.assert_array_equal(fad.grad(f)(x[0]), [1, 4, 3, 2])
    np.testing.assert_array_equal(fad.jit(fad.vmap(fad.grad(f)))(x), [[1, 4, 3, 2], [4, 3, 2, 1]])


@pytest.mark.parametrize(("ndmin", "ndmax"), [(0, 0), (0, 1), (0, 2), (3, 3), (3, 2), (0, -1)])
def test_ndmax(ndmin, ndmax):
    for nest in (lambda x: x, lambda x: [x[0], x[1]], lambda x: [[x[0, 0], 1.0]], lambda x: [[1.0, 2.0]]):
        agrees(lambda x, nest=nest: fnp.array(nest(x), ndmin=ndmin, ndmax=ndmax), X)


@since("2.4.0")
def test_ndmax_makes_plain_object_arrays_inside_a_transform():
    assert fad.grad(lambda x: x * np.array([[1, 2], [3, 4]], object, ndmax=1).size)(1.0) == 2


@since("2.4.0")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("source", "target"), list(itertools.permutations("?bBqQfdFD", 2)))
def test_same_value_casting(source, target):
    def cast(x):
        return x.astype(target, casting="same_value")

    program = fad.make_program(cast)(np.zeros(1, source))
    for value in (0, 1, -1, 200, 2**24 + 1, 2**53 + 1, 2**63 - 1, -(2**63), 2**63, 2**64 - 1):
        x = np.array([value]).astype(source)
        assert outcome(program, x) == outcome(cast, x), x
    for value in (0.5, 0.1, 1e300, np.inf, np.nan, 1j, 0.1j) if source in "fdFD" else ():
        x = np.array([value]).astype(source)
        assert outcome(program, x) == outcome(cast, x), x


@since("2.4.0")
def test_same_value_casting_has_a_derivative_and_is_checked_on_every_call():
    f = fad.jit(fad.grad(lambda x: np.sum(x.astype("f4", casting="same_value") ** 2)))
    np.testing.assert_array_equal(f(np.array([0.5, 2.0])), [1, 4])
    with pytest.raises(ValueError, match="same_value"):
        f(np.array([0.1, 2.0]))


@since("2.5.0")
@pytest.mark.parametrize("length", [3, 4])
def test_check_bounds(length):
    agrees(lambda x: fnp.lib.stride_tricks.as_strided(x, (length, 2), (8, 8), check_bounds=True), X[0].copy())


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.count_nonzero(x) * np.ones(1, "f4"),
        lambda x: np.count_nonzero(x, axis=0) * np.ones(1, "f4"),
        lambda x: np.linalg.matrix_rank(x) * np.ones(1, "f4"),
    ],
)
def test_a_count_is_a_python_int_where_numpys_is(f):
    agrees(f, X[0])


def test_parameters_go_by_numpys_names():
    agrees(lambda x: x.clip(0, max=1), X)
    agrees(lambda x: x.clip(max=1), X)
    assert fad.grad(lambda x: x[0] * len(np.array_repr(arr=x)))(X[0])[0] == len(repr(X[0]))
