"""Checks for functions over other libraries' arrays, and stand-ins for installed packages."""

import linecache
import sys
import textwrap
import types

import numpy as np

import fad


def as_installed(name, source):
    """A module that looks as if pip had installed it."""
    module, source = types.ModuleType(name), textwrap.dedent(source)
    module.__file__ = f"/lib/site-packages/{name}.py"
    linecache.cache[module.__file__] = (len(source), None, source.splitlines(True), module.__file__)
    sys.modules[name] = module
    exec(compile(source, module.__file__, "exec"), vars(module))
    return module


def check_gradient(f, x, compiled=True):
    """The value is the plain function's and the gradient matches differences, eagerly and under `jit`."""
    x = np.asarray(x, float)
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    eager = fad.value_and_grad(f)
    jitted = fad.jit(eager, backend="numpy")
    for point, run in [(x, eager), *[(x, jitted), (x * 1.01, jitted)] * compiled]:
        expected = np.reshape([(f(point + h) - f(point - h)) / 2e-6 for h in steps], x.shape)
        value, gradient = run(point)
        np.testing.assert_allclose(value, f(point.copy()), rtol=1e-9, atol=1e-12)
        np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-7 * (1 + abs(value)))
