"""Whole models: their inputs and outputs, their loops and checks, and what is refused."""

import collections
import itertools
import sys

import convnet
import numpy as np
import pytest
import spirals

import fad
from fad.core.ir import Type
from fad.core.staging import stage
from fad.errors import ArgumentError, BackendError, UnsupportedError
from fad.export import to_onnx
from fad.primitives.control import ScanParams, scan_p
from tests.helpers.exported import assert_agrees, exported, onnx

X = np.array([0.5, -1.0, 2.0])


def operators(graph):
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from operators(attribute.g)


def test_a_trained_network_and_its_training_step(tmp_path):
    rng = np.random.default_rng(0)
    (x, labels), (held_out, answers) = spirals.spirals(rng, 450), spirals.spirals(rng, 450)
    params = [(rng.normal(size=(m, n)) / np.sqrt(m), np.zeros(n)) for m, n in itertools.pairwise(spirals.LAYERS)]
    state = spirals.optimiser.init(params)
    for _ in range(600):
        _, params, state = spirals.step(params, state, x, labels)
    run = exported(lambda x: spirals.scores(params, x), x)
    (scores,) = run(held_out)
    np.testing.assert_allclose(scores, spirals.scores(params, held_out), 1e-12, 1e-12)
    assert np.mean(scores.argmax(1) == answers) > 0.9
    assert set(operators(run.model.graph)) == {"MatMul", "Add", "Tanh", "Identity"}
    onnx.save(run.model, tmp_path / "spirals.onnx")
    assert onnx.load(tmp_path / "spirals.onnx") == run.model
    assert_agrees(spirals.step, params, state, x, labels, tolerance=1e-9)


def test_a_convolutional_network_in_single_precision():
    rng = np.random.default_rng(0)
    params = [(rng.standard_normal(shape, "f4") / 8, np.zeros(shape[0], "f4")) for shape in convnet.SHAPES]
    images = rng.random((4, 1, 8, 8), "f4")
    assert_agrees(fad.value_and_grad(convnet.loss), params, images, np.arange(4), tolerance=1e-4)


def newton(a):
    return fad.while_loop(lambda x: np.abs(x * x - a) > 1e-12, lambda x: (x + a / x) / 2, a)


def pendulum(angle, steps):
    return fad.fori_loop(0, steps, lambda i, s: (s[0] + 0.01 * s[1], s[1] - 0.01 * np.sin(s[0])), (angle, 0.0))[0]


@pytest.mark.parametrize(
    ("f", "calls"),
    [
        (newton, [(2.0,), (0.3,), (1e3,)]),
        (pendulum, [(1.0, 3), (0.5, 0), (2.0, 700)]),
        (lambda angle: pendulum(angle, 300), [(1.0,), (2.0,)]),
    ],
)
def test_a_gradient_through_a_loop_follows_the_inputs(f, calls):
    g = fad.value_and_grad(f)
    run = exported(g, *calls[0])
    assert "Loop" in operators(run.model.graph)
    for args in calls:
        np.testing.assert_allclose(run(*args), g(*args), 1e-12)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_counted_scan(reverse):
    body, _ = stage(lambda c, x: [2 * c + x[0], c * x, (c + 1j) * x], [Type((), X.dtype), Type((2,), X.dtype)], "body")

    def f(xs, count):
        return scan_p.apply([np.float64(1), xs, count], ScanParams(body, 4, reverse, 0, 1, counted=True))

    xs = np.arange(8.0).reshape(4, 2)
    run = exported(f, xs, np.int64(2))
    for count in np.arange(5):
        (carry, ys, zs), want = run(xs, count), f(xs, count)
        assert (carry, ys.shape, zs.shape) == (want[0], (4, 2), (4, 2, 2))
        np.testing.assert_array_equal(ys[:count], want[1][:count])
        np.testing.assert_array_equal(zs[:count] @ [1, 1j], want[2][:count])


def test_only_the_branch_that_is_taken_runs():
    def f(x, i):
        return fad.cond(i < 3, lambda: x[i], lambda: np.sum(x))

    run = exported(f, X, 0)
    assert "If" in operators(run.model.graph)
    assert [run(X, i)[0] for i in (2, 7)] == [2.0, 1.5]


def test_pythons_own_branches_and_loops_hold_every_path():
    def f(x):
        if x < 0:
            return x * x
        while x > 1:
            x = x / 2
        return x

    run = exported(fad.value_and_grad(f), 0.5)
    assert [tuple(run(x)) for x in (0.5, -3.0, 6.0)] == [(0.5, 1), (9, -6), (0.75, 0.125)]


def checked(label):
    return fad.nn.cross_entropy(X[None], np.reshape(label, 1))


PLACES = {
    "straight": lambda x, i: checked(i),
    "unused": lambda x, i: (checked(i), x)[1],
    "branch": lambda x, i: fad.cond(i > 0, lambda: (checked(i), x)[1], lambda: x),
    "scan": lambda x, i: (fad.scan(lambda c, k: (c, (checked(k * i), None)[1]), None, np.array([1, 0])), x[0])[1],
    "test of a loop": lambda x, i: fad.while_loop(lambda k: checked(k * i) * 0 + k < 1, lambda k: k + 1, np.int64(0)),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_failed_check_stops_the_model_with_its_message(place):
    run = exported(PLACES[place], X, np.int64(1))
    np.testing.assert_allclose(run(X, 2)[0], PLACES[place](X, np.int64(2)))
    with pytest.raises(Exception, match=r"IndexError: labels must be in range\(3\)"):
        run(X, 3)


def names(model):
    return [x.name for x in model.graph.input], [y.name for y in model.graph.output]


def test_names():
    Pair = collections.namedtuple("Pair", "low high")

    def f(params, mode, output, v0, params_w, *rest):
        return {"loss": params["w"] * v0, "mode": mode, "range": Pair(output, output), "same": 1.0}

    args = {"w": X, "layers": [X, Pair(X, None)]}, "text", X, 2, X, X, True
    assert names(to_onnx(f, *args)) == (
        ["params_layers_0", "params_layers_1_low", "params_w", "output", "v0", "params_w_", "rest_0", "rest_1"],
        ["output_loss", "output_range_low", "output_range_high", "output_same"],
    )
    onnx.checker.check_model(to_onnx(f, *args), full_check=True)
    assert names(to_onnx(fad.jit(fad.vmap(fad.grad(lambda output: output))), X)) == (["output"], ["output_"])
    assert names(to_onnx(lambda: X)) == ([], ["output"])


def test_the_model_keeps_a_copy_and_the_arguments_are_unchanged():
    weights, x = X.copy(), X.copy()

    def f(x):
        y = x.copy()
        y[0] = 7
        return y * weights

    run = exported(f, x)
    weights[:] = 0
    np.testing.assert_array_equal(run(x)[0], [3.5, 1, 4])
    np.testing.assert_array_equal(x, X)


def with_guard(x):
    y = np.sin(x)
    return y[y > 0]


def with_eigenvalues(x):
    _unused = np.linalg.eigvalsh(np.diag(np.resize(2 * x, 5)))
    return np.linalg.eigvalsh(np.diag(np.resize(x, 6)))


@fad.custom_vjp
def foreign(x):
    return np.array(x.tobytes().count(0), float)


foreign.defvjp(lambda x: (foreign(x), x), lambda x, g: (g * x,))


def with_callback(x):
    return fad.scan(lambda c, _: (c + foreign(c), None), x, length=2)[0]


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (with_guard, r"(?s)a guard.*np.where.*return y\[y > 0\]"),
        (with_eigenvalues, r"(?s)eigh\(f64\[6,6\]\).*return np.linalg.eigvalsh"),
        (fad.grad(lambda x: np.sum(np.i0(x))), r"(?s)i0\(f64\[3\]\).*np.i0\(x\).*in the derivative of i0"),
        (lambda x: x + np.random.normal(size=3), r"(?s)a random draw.*x \+ np.random.normal"),
        (lambda x: (fad.debug.print("{}", x), x)[1], r"(?s)a print.*fad.debug.print"),
        (with_callback, r"(?s)a callback.*c \+ foreign\(c\)"),
    ],
)
def test_a_refusal_names_the_operation_and_its_line(f, message):
    with pytest.raises(UnsupportedError, match=message):
        to_onnx(f, X)


def test_bad_calls():
    with pytest.raises(ArgumentError, match="needs a function"):
        to_onnx(X, np.sin)
    with pytest.raises(ArgumentError, match="no array"):
        to_onnx(lambda x: None, X)
    with pytest.raises(ArgumentError, match="enclosing transform"):
        fad.grad(lambda y: to_onnx(lambda x: x * y, X))(1.0)
    if np.finfo(np.longdouble).bits > 64:
        with pytest.raises(UnsupportedError, match="export x, since ONNX has no float"):
            to_onnx(lambda x: x, X.astype(np.longdouble))


def test_without_onnx_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(BackendError, match=r"\[onnx\]"):
        to_onnx(np.sin, X)
