"""Random loop nests give the values of plain Python, and the gradients of uncompiled code."""

import runpy
import warnings

import numpy as np
import pytest

import fad
from fad.core.ir import all_equations
from fad.errors import FadWarning
from tests.helpers.loop_programs import LoopProgram


def check(seed, folder):
    """Check one program, and say whether any of its loops was staged."""
    path = folder / f"loops_{seed}.py"
    path.write_text(LoopProgram(seed).source)
    f, points = runpy.run_path(str(path))["f"], np.random.default_rng(seed).uniform(-1, 1, (3, 3))
    compiled = fad.jit(fad.value_and_grad(f), backend="numpy" if seed % 4 else "llvm")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FadWarning)
        for x in points:
            value, gradient = compiled(x)
            np.testing.assert_allclose(value, f(x), rtol=1e-9, atol=1e-11)
            np.testing.assert_allclose(gradient, fad.grad(f)(x), rtol=1e-7, atol=1e-9)
        if seed % 3 == 0:
            np.testing.assert_allclose(fad.vmap(f)(points), list(map(f, points)), rtol=1e-9, atol=1e-11)
        return any(e.primitive.name in ("scan", "while") for e in all_equations(fad.make_program(f)(points[0])))


@pytest.mark.parametrize("batch", range(4))
def test_random_loop_nests(batch, tmp_path, monkeypatch):
    monkeypatch.setattr("fad.transforms.regions.paths._MOST_RERUNS", 500)  # a nest that forks for ever gives up sooner
    assert sum(check(seed, tmp_path) for seed in range(8 * batch, 8 * batch + 8)) >= 4
