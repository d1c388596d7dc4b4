"""A fault in a back end is reported, and never hidden by running the function uncompiled."""

import importlib

import numpy as np
import pytest

import fad
from fad.errors import BackendError, FadWarning

X = np.ones(3, np.float32)


def break_build(monkeypatch, backend, build):
    monkeypatch.setattr(importlib.import_module(f"fad.backends.{backend}"), "build", build)


def raising(error):
    def fail(*_):
        raise error("a fault")

    return fail


@pytest.mark.parametrize("error", [IndexError, OverflowError, FloatingPointError, np.linalg.LinAlgError, KeyError])
@pytest.mark.parametrize("backend", ["llvm", "numpy", "wgpu"])
def test_a_fault_while_compiling_is_an_error(monkeypatch, backend, error):
    if backend == "wgpu":
        pytest.importorskip("wgpu")
    break_build(monkeypatch, backend, raising(error))
    with pytest.raises(BackendError, match=f"{backend}.*a fault") as caught:
        fad.jit(np.sin, backend=backend)(X)
    assert type(caught.value.__cause__) is error


@pytest.mark.uncompiled
def test_an_error_that_only_compiled_code_raises_gets_a_warning(monkeypatch):
    break_build(monkeypatch, "numpy", lambda program: raising(IndexError))
    compiled = fad.jit(np.sin, backend="numpy")
    for _ in range(2):
        with pytest.warns(FadWarning, match="interpreter does not"):
            np.testing.assert_array_equal(compiled(X), np.sin(X))


@pytest.mark.uncompiled
@pytest.mark.filterwarnings("error")
def test_an_error_of_the_users_may_be_caught_quietly():
    def element(x, i):
        try:
            return x[i]
        except IndexError:
            return -x[0]

    compiled = fad.jit(element)
    assert [compiled(X, i) for i in (1, 7, 8)] == [1, -1, -1]


def test_an_error_inside_generated_code_names_the_users_line():
    optimize = pytest.importorskip("scipy.optimize")
    with pytest.raises(fad.errors.FadError) as caught:
        fad.grad(lambda a: optimize.brentq(lambda x: np.where(x > a, 1.0, -1.0) + 0.1 * x, -3, 3))(0.5)
    assert caught.value.line.startswith(__file__)
