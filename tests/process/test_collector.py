"""The cycle collector is on whenever the user's code may be running."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fad
from fad.backends import numpy as numpy_backend


@pytest.fixture
def while_compiling(monkeypatch):
    """Whether the collector was on in each compilation."""
    seen, build = [], numpy_backend.build
    monkeypatch.setattr(numpy_backend, "build", lambda program: seen.append(gc.isenabled()) or build(program))
    return seen


def test_it_is_on_during_a_long_trace():
    seen = set()

    def f(x):
        for _ in range(25_000):
            x = np.sin(x)
        seen.add(gc.isenabled())
        return x

    fad.make_program(f)(1.0)
    assert seen == {True}


def test_it_is_on_during_a_compilation_beside_another_thread(while_compiling):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(fad.jit(np.sin, backend="numpy"), 1.0).result()
    assert while_compiling == [True]


@pytest.mark.parametrize("enabled", [True, False])
def test_a_lone_thread_pauses_it_to_compile_and_leaves_it_as_it_was(enabled, while_compiling, monkeypatch):
    monkeypatch.setattr("threading.active_count", lambda: 1)
    (gc.enable if enabled else gc.disable)()
    try:
        fad.jit(np.sin, backend="numpy")(1.0)
        assert while_compiling == [False]
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
