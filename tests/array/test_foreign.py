"""Another library's array keeps its meaning beside a tracer, or is refused. It is converted only where NumPy would."""

import operator

import numpy as np
import pytest

import fad
from fad.errors import ArgumentError, FadWarning, UnsupportedError

X = np.array([1.0, 2.0, 3.0])
DATA = np.array([0.5, 4.0, 2.0])


class Bare:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)

    def sum(self):
        return 100 * np.sum(self.values)  # shows that the type survived


def numbers(x):
    return [numbers(part) for part in x] if type(x) is list else x.values if isinstance(x, Bare) else x


class WithUfuncs(Bare, np.lib.mixins.NDArrayOperatorsMixin):
    def __array_ufunc__(self, ufunc, method, *args, **options):
        return type(self)(getattr(ufunc, method)(*map(numbers, args), **options))


class WithFunctions(WithUfuncs):
    def __array_function__(self, function, types, args, kwargs):
        if not all(issubclass(kind, np.ndarray | Bare) for kind in types):
            return NotImplemented
        return WithFunctions(function(*map(numbers, args), **kwargs))


class Reflecting(Bare):
    def __rmul__(self, other):
        return Bare(other * self.values)

    def __gt__(self, other):
        return Bare(1.0 * (self.values > other))


class WithPriority(Reflecting):
    __array_priority__ = 10


class Wrapping(Bare):
    def __array_wrap__(self, array, context=None, return_scalar=False):
        return Bare(array)


class Declining(Bare):
    def __array_ufunc__(self, *args, **options):
        return NotImplemented

    __array_function__ = __array_ufunc__


def in_place(x, other):
    y = x * np.ones(3)
    y *= other
    return y


USES = {
    "mul": lambda x, other: x * other,
    "rsub": lambda x, other: other - x,
    "lt": lambda x, other: operator.lt(x, other),
    "imul": in_place,
    "ufunc": lambda x, other: np.hypot(x, other),
    "outer": lambda x, other: np.multiply.outer(x, other),
    "dot": lambda x, other: np.dot(x, other),
    "method": lambda x, other: (x * np.ones(3)).dot(other),
    "where": lambda x, other: np.where(DATA > 1, x, other),
    "stack": lambda x, other: np.stack([x * np.ones(3), other]),
    "clip": lambda x, other: np.clip(x, other, 3.5),
    "solve": lambda x, other: np.linalg.solve(x * np.eye(3), other),
    "polyval": lambda x, other: np.polynomial.polynomial.polyval(other, x * np.ones(3)),
}


@pytest.mark.parametrize("kind", [Bare, WithUfuncs, WithFunctions, Reflecting, WithPriority, Wrapping])
@pytest.mark.parametrize("use", USES)
def test_the_plain_result(use, kind):
    other = kind(DATA)

    def f(x):
        return 1.0 * USES[use](x, other).sum()

    for x in (X, X[1], 2.0):
        try:
            expected = f(x)
        except TypeError:
            continue
        for transformed in (lambda x: fad.value_and_grad(f)(x)[0], fad.jit(f, backend="numpy")):
            assert transformed(x) == pytest.approx(expected)


def test_methods_have_numpys_names():
    def f(x):
        methods = [name for name in dir(x) if name[0] != "_" and callable(getattr(np.ndarray, name))]
        assert {name for name in methods if getattr(x, name).__name__ != name} == {"conj"}
        return x.sum()

    fad.grad(f)(X)


def test_the_derivative_passes_through(run):
    other = WithFunctions(DATA)
    np.testing.assert_allclose(run(fad.grad(lambda x: (x * other).sum() + np.dot(other, x).sum()))(X), 200 * DATA)


@pytest.mark.parametrize("use", ["mul", "ufunc", "dot", "stack"])
def test_an_error_where_every_type_declines(use):
    with pytest.raises(UnsupportedError, match=r"np\.asarray"):
        fad.grad(lambda x: USES[use](x, Declining(DATA)).sum())(X)


class Tensor(Wrapping):
    """Like PyTorch's and JAX's: it outranks ndarray, and its operators cannot take a tracer."""

    __array_priority__ = 1000
    __dlpack__ = None

    def __rmul__(self, other):
        raise TypeError("not a tensor")


@pytest.mark.parametrize("use", ["mul", "rsub", "imul", "ufunc", "solve"])
def test_a_tensor_is_converted_with_a_warning(use, run):
    def gradient(other):
        return run(fad.grad(lambda x: USES[use](x, other).sum()))(X)

    with pytest.warns(FadWarning, match="Tensor gives a NumPy array"):
        np.testing.assert_allclose(gradient(Tensor(DATA)), gradient(DATA))


def test_a_dask_array_is_converted():
    lazy = pytest.importorskip("dask.array").from_array(DATA)
    np.testing.assert_array_equal(fad.grad(lambda x: (x * lazy).sum() + np.dot(lazy, x))(X), 2 * DATA)


def test_the_array_namespace_is_numpy():
    np.testing.assert_allclose(fad.grad(lambda x: x.__array_namespace__().sum(x * x))(X), 2 * X)


def test_a_subclass_is_converted_where_nothing_is_lost(tmp_path):
    class Tagged(np.ndarray):
        def __array_finalize__(self, parent):
            self.tag = None

    class Summing(np.ndarray):
        sum = None

    def written(x):
        y = x.copy()
        y[:] = DATA.view(Summing)
        return y @ x

    mapped = np.memmap(tmp_path / "data", float, "w+", shape=3)
    mapped[:] = DATA
    for other in (mapped, DATA.view(Tagged)):
        np.testing.assert_array_equal(fad.grad(lambda x, other=other: (x * other).sum())(X), DATA)
    np.testing.assert_array_equal(fad.grad(written)(X), DATA)


@pytest.mark.parametrize(
    "transform",
    [fad.grad(np.sum), fad.vmap(np.sin), lambda xs: fad.scan(lambda total, x: (total + x, None), 0.0, xs)[0]],
)
def test_arguments(transform):
    np.testing.assert_array_equal(transform(Bare(X)), transform(X))
    with pytest.warns(FadWarning, match="WithPriority"):
        np.testing.assert_array_equal(transform(WithPriority(X)), transform(X))
    with pytest.raises(ArgumentError, match="WithUfuncs"):
        transform(WithUfuncs(X))


@pytest.mark.parametrize("use", ["mul", "lt", "ufunc", "dot", "stack"])
@pytest.mark.parametrize("kind", [Bare, WithFunctions])
def test_jit_follows_a_change(use, kind):
    other = kind(DATA.copy())

    def f(x):
        return 1.0 * USES[use](x, other).sum()

    compiled = fad.jit(f, backend="numpy")
    compiled(X)
    other.values[0] = 7.0
    assert compiled(X) == pytest.approx(f(X))
