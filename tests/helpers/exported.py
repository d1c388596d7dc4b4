"""Running an exported function on ONNX Runtime."""

import numpy as np
import pytest

import fad

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def stored(x):
    """An array as a model takes and gives it: a complex one has a last axis of its two parts."""
    x = np.asarray(x)
    return np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x


def exported(f, *args):
    """A function like `f` that runs its model, with the runtime's default optimisations, and returns a flat list."""
    model = fad.export.to_onnx(f, *args)
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def run(*args):
        return session.run(None, {x.name: stored(a) for x, a in zip(model.graph.input, fad.tree.leaves(args))})

    run.model = model
    return run


def assert_agrees(f, *args, tolerance=1e-12):
    for got, want in zip(exported(f, *args)(*args), fad.tree.leaves(f(*args)), strict=True):
        if tolerance and got.dtype.kind == "f":
            size = np.abs(got[np.isfinite(got)]).max(initial=0)
            np.testing.assert_allclose(got, stored(want), tolerance, tolerance * min(size, 1), strict=True)
        else:
            np.testing.assert_array_equal(got, stored(want), strict=True)
