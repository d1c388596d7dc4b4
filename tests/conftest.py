import signal
import threading

import pytest

import fad
from fad.core.context import current_trace
from fad.core.values import is_traced
from fad.transforms.jit.wrapper import Jitted

# Names load on first use, and the tests that go through the table of primitives must find it full.
for name in fad.__all__:
    getattr(fad, name)


@pytest.fixture(params=["eager", "numpy", "llvm"])
def run(request):
    """Each way to run a function: as it is, and compiled by either CPU back end with these options."""
    if request.param == "eager":
        return lambda f, **options: f
    return lambda f, **options: fad.jit(f, backend=request.param, **options)


@pytest.fixture
def unrolled(monkeypatch):
    """Python's loops are traced an iteration at a time, as they are wherever they cannot be staged."""
    monkeypatch.setattr("fad.transforms.jit.wrapper.staged", lambda trace, **options: (trace(), False))


@pytest.fixture(autouse=True, scope="session")
def _ctrl_c_raises():
    """A process that was started in the background inherits an ignored SIGINT, which would leave loops endless."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _jit_runs_compiled_code(request, monkeypatch):
    """A test of `jit` proves nothing about a back end if the function ran uncompiled, so that fails the test.

    It is allowed inside another transform, to raise an error at the user's line, and with the mark `uncompiled`.
    """
    if request.node.get_closest_marker("uncompiled"):
        return
    uncompiled, rerun = Jitted._uncompiled, []

    def checked(self, args, kwargs):
        is_nested = current_trace.get() is not None or is_traced(args, kwargs)
        result = uncompiled(self, args, kwargs)
        if not is_nested:
            rerun.append(self)
        return result

    monkeypatch.setattr(Jitted, "_uncompiled", checked)
    request.addfinalizer(lambda: rerun and pytest.fail(f"{rerun[0]} ran uncompiled"))
