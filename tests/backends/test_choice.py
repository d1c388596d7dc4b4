"""Which back end runs."""

import sys

import pytest

from fad import backends
from fad.core.errors import BackendError, FadWarning


@pytest.fixture
def without_llvmlite(monkeypatch):
    monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    backends.backend._default_backend.cache_clear()
    yield
    backends.backend._default_backend.cache_clear()


def test_llvm_is_the_default():
    assert [backends.resolve_backend(name) for name in (None, "llvm", "numpy")] == ["llvm", "llvm", "numpy"]


def test_without_llvmlite_the_default_is_numpy_with_one_warning(without_llvmlite):
    with pytest.warns(FadWarning, match="'jit' extra") as caught:
        assert [backends.resolve_backend(None) for _ in range(2)] == ["numpy", "numpy"]
    assert [warning.filename for warning in caught] == [__file__]


def test_asking_for_an_absent_back_end_raises(without_llvmlite):
    with pytest.raises(BackendError, match="'jit' extra"):
        backends.resolve_backend("llvm")


@pytest.mark.parametrize("name", ["LLVM", "", 3, ["numpy"]])
def test_an_unknown_back_end_raises(name):
    with pytest.raises(BackendError, match="'llvm', 'numpy'"):
        backends.resolve_backend(name)
