import signal
import threading

import pytest

import fad

# Names load on first use, and the tests that go through the table of primitives must find it full.
for name in fad.__all__:
    getattr(fad, name)


@pytest.fixture(params=["eager", "numpy", "llvm"])
def run(request):
    """Each way to run a function: as it is, and compiled by either CPU back end."""
    return (lambda f: f) if request.param == "eager" else lambda f: fad.jit(f, backend=request.param)


@pytest.fixture(autouse=True, scope="session")
def _ctrl_c_raises():
    """A process that was started in the background inherits an ignored SIGINT, which would leave loops endless."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)
