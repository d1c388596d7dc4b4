"""Ways to run on the GPU that `jit` cannot rescue by calling the plain function."""

import numpy as np

import fad
from fad.backends import compile_program


def single(pytree):
    return fad.tree.map(lambda x: np.asarray(x, np.float32) if np.asarray(x).dtype.kind == "f" else x, pytree)


def compiled(f, *args):
    """`f`, traced on `args`, as a function that gives a list of its result's leaves."""
    run = compile_program(fad.make_program(f)(*args), "wgpu")
    return lambda *args: run(*[np.asarray(x)[()] for x in fad.tree.leaves(args)])


def on_gpu(f, *args):
    return compiled(f, *args)(*args)


def assert_agrees(f, *args, tolerance=0.0):
    """The error of each floating result is measured against its largest element."""
    with np.errstate(all="ignore"):
        got, want = on_gpu(f, *args), fad.tree.leaves(f(*args))
    for a, b in zip(got, map(np.asarray, want), strict=True):
        bound = tolerance * np.abs(b[np.isfinite(b)]).max(initial=0) if b.dtype.kind in "fc" else 0
        if bound:
            np.testing.assert_allclose(a, b, rtol=0, atol=bound, strict=True)
        else:
            np.testing.assert_array_equal(a, b, strict=True)


def whole(*shape, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32)
