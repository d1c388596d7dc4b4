"""Code that asks what a value is takes the same branch on a tracer as on the value itself."""

import contextlib
import numbers
import typing
from collections import abc

import numpy as np
import pytest

import fad
from fad.errors import UnsupportedError

X = np.array([0.5, -1.0])


@typing.runtime_checkable
class Shaped(typing.Protocol):
    shape: tuple


def answers(x):
    classes = (abc.Iterable, abc.Sized, abc.Hashable, numbers.Real, (list, np.ndarray), float | int)
    names = ("__len__", "__iter__", "shape", "tobytes", "value", "kind", "__name__")
    return [
        *[isinstance(v, kind) for v in (x, x[0], float(x[0])) for kind in classes],
        *[hasattr(v, name) for v in (x, x[0], float(x[0])) for name in names],
        isinstance(x, Shaped),
        getattr(x[0], "tag", None) is None,
    ]


def test_types_and_attributes(run):
    def score(x):
        return x[0] * np.array(answers(x), float)

    np.testing.assert_array_equal(run(fad.jacfwd(score))(X)[:, 0], answers(X))


def unboxed_by_trying(x):
    try:
        return x.value
    except AttributeError:
        return x


@pytest.mark.parametrize(
    "unboxed", [unboxed_by_trying, lambda x: getattr(x, "value", x), lambda x: x.value if hasattr(x, "value") else x]
)
def test_unboxing_keeps_the_derivative(unboxed, run):
    np.testing.assert_array_equal(run(fad.grad(lambda x: np.sum(unboxed(x) ** 2)))(X), 2 * X)


def test_python_bools_are_singletons(run):
    f = run(fad.grad(lambda x, flag: x * (2 if flag is True else 3) * (5 if (x > 0) is not False else 7)))
    assert [f(1.0, True), f(1.0, False), f(-1.0, True), f(1.0, np.True_)] == [10, 15, 14, 15]


def test_python_bools_add_up(run):
    f = run(fad.grad(lambda x: x * ((x > 0) + (x > 1)) + x * ((x > 0) - (x < 0))))
    assert [f(2.0), f(0.5), f(-1.0)] == [3, 2, -1]


def test_setting_the_dtype_is_refused():
    def f(x):
        x.dtype = np.dtype(complex)
        return np.sum(abs(x))

    with pytest.raises(UnsupportedError, match=r"\.astype"):
        fad.grad(f)(X)


@pytest.mark.parametrize("f", [np.sum, np.mean, np.max, lambda a: np.dot(a, a)])
def test_numpy_makes_a_float64_of_a_python_float(f, run):
    assert run(lambda a: fad.jvp(lambda a: np.float32(1) * f(a), (a,), (1.0,))[0])(0.5).dtype == np.float64


def test_a_debugger_may_read_every_attribute():
    def f(x):
        for name in dir(x):
            with contextlib.suppress(Exception):
                getattr(x, name)
        return np.sum(x)

    np.testing.assert_array_equal(fad.grad(f)(X), [1, 1])


@pytest.mark.filterwarnings("error")
def test_scipys_own_tests_of_identity_are_quiet():
    from scipy import signal

    x, y = np.random.default_rng(0).normal(size=(2, 32))
    f = lambda x: signal.coherence(x, y, nperseg=8)[1]
    np.testing.assert_allclose(fad.jit(f, backend="numpy")(x), f(x))
