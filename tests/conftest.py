import pytest

import fad


@pytest.fixture(params=["eager", "numpy", "llvm"])
def run(request):
    """Each way to run a function: as it is, and compiled by either CPU back end."""
    return (lambda f: f) if request.param == "eager" else lambda f: fad.jit(f, backend=request.param)
