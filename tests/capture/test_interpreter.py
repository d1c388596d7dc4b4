"""What fad assumes of CPython: reference counts, bytecode, and the safe path where an assumption fails."""

import array
import dataclasses
import subprocess
import sys
import types

import numpy as np
import pytest

import fad
from fad.capture.analysis import bytecode
from fad.capture.source import sourceless
from fad.core import ownership
from fad.errors import EscapeError, FadError, FadWarning

X = np.array([1.0, 2.0, 3.0])


def normalise(v):
    v /= np.linalg.norm(v)
    return v.sum()


def with_a_helper_that_writes(x):
    w = np.cumsum([1.0, 2.0, 3.0])
    total = normalise(w)
    return w @ x + total


@pytest.mark.parametrize("wrap", [lambda f: f, fad.jit], ids=["uncompiled", "jit"])
def test_a_helpers_write_reaches_its_caller(wrap):
    """From Python 3.14 the helper's argument is a borrowed reference, which no count shows."""
    assert wrap(fad.value_and_grad(with_a_helper_that_writes))(X)[0] == pytest.approx(with_a_helper_that_writes(X))


def test_a_helpers_traced_write_is_not_lost():
    def put(out, x):
        out[0] = 5 * x[0]

    def f(x):
        w = np.cumsum([1.0, 2.0, 3.0])
        put(w, x)
        return w @ x

    try:
        gradient = fad.grad(f)(X)
    except EscapeError:
        return
    np.testing.assert_allclose(gradient, [10, 3, 6])


@dataclasses.dataclass
class State:
    u: np.ndarray


@pytest.mark.parametrize("holder", [State, types.SimpleNamespace])
def test_a_fresh_array_in_an_object_takes_a_traced_write(holder):
    def f(x):
        state = holder(u=np.cumsum([1.0, 2.0, 3.0]))
        state.u[0] = x[0]
        return state.u @ x

    np.testing.assert_allclose(fad.grad(f)(X), [2, 3, 6])


UNDER_A_DEBUGGER = """
import sys
def debugger(frame, event, argument):
    if frame.f_globals.get("__name__", "").startswith("fad."):
        frame.f_locals
        return debugger
sys.settrace(debugger)
import fad
fad.grad
sys.settrace(None)
from tests.capture.test_interpreter import X, with_a_helper_that_writes as f
print(fad.value_and_grad(f)(X)[0] - f(X))
"""


def test_importing_under_a_debugger_that_holds_references(pytestconfig):
    done = subprocess.run(
        [sys.executable, "-c", UNDER_A_DEBUGGER], cwd=pytestconfig.rootpath, capture_output=True, text=True, check=True
    )
    assert abs(float(done.stdout)) < 1e-12


def test_this_python_passes_the_checks():
    assert bytecode.understands_bytecode()
    assert sourceless._can_patch()
    assert ownership._HELD_ONCE > 0


def test_counts_that_miss_a_reference_are_not_used(monkeypatch):
    monkeypatch.setattr(sys, "getrefcount", lambda x: 2)
    assert ownership._count_when_held_once() == 0


@pytest.fixture
def checked_again():
    caches = bytecode.understands_bytecode, bytecode.reads_of, sourceless._can_patch
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


@pytest.mark.uncompiled
@pytest.mark.filterwarnings("ignore::fad.errors.FadWarning")
def test_jit_traces_every_call_if_it_cannot_read_the_bytecode(checked_again, monkeypatch):
    monkeypatch.setattr(bytecode, "instructions", lambda code: [])
    namespace = {"rate": 2.0}
    f = fad.jit(eval("lambda x: rate * x", namespace), backend="numpy")
    assert f(1.0) == 2.0
    namespace["rate"] = 3.0
    assert f(1.0) == 3.0


def test_bytecode_is_not_patched_if_calls_are_spelled_in_another_way(checked_again, monkeypatch):
    monkeypatch.setattr(sourceless, "_is_callee", lambda chain, following: True)
    assert fad.grad(eval("lambda x: np.sin(x) * np.pi", {"np": np}))(0.0) == np.pi
    with pytest.raises(FadError):
        fad.grad(eval("lambda x: np.array([x, x]).sum()", {"np": np}))(0.0)


def test_a_method_that_knows_its_defining_class_is_followed():
    """Such a method's type is a subclass of that of other built-in methods."""
    values = array.array("d", [1.0])
    reduce = values.__reduce_ex__
    assert type(reduce) is not types.BuiltinMethodType
    f = fad.jit(lambda x: x * reduce(2)[1][1][0], backend="numpy")
    assert f(1.0) == 1.0
    values[0] = 2.0
    assert f(1.0) == 2.0


def test_an_unset_slot_does_not_run_getattr():
    class Lazy:
        __slots__ = ("cache", "scale")

        def __getattr__(self, name):
            return self.cache[name]

    (lazy := Lazy()).scale = 2.0
    f = fad.jit(eval("lambda x: lazy.scale * x", {"lazy": lazy}), backend="numpy")
    assert f(1.0) == 2.0
    lazy.scale = 3.0
    assert f(1.0) == 3.0


class TestIdentity:
    def test_two_traced_flags(self):
        f = fad.jit(lambda x, a, b: x if a is b else -x, backend="numpy")
        assert [f(1.0, True, True), f(1.0, True, False), f(1.0, False, False)] == [1.0, -1.0, 1.0]

    def test_an_argument_that_is_also_passed_undifferentiated(self):
        with pytest.warns(FadWarning, match="`is` compares"):
            fad.grad(lambda a, b: a @ b + (a is b))(X, X)

    def test_an_argument_and_a_global(self):
        with pytest.warns(FadWarning, match="`is` compares"):
            fad.jit(lambda a: a if a is not X else 0 * a, backend="numpy")(2 * X)

    @pytest.mark.filterwarnings("error")
    def test_other_arrays_are_quiet(self):
        np.testing.assert_allclose(fad.grad(lambda a, b: a @ b + (a is b))(X, 2 * X), 2 * X)
