import dataclasses
import gc
import multiprocessing
import pickle

import numpy as np
import pytest

import fad
from fad.errors import ArgumentError, EscapeError, UnsupportedError
from tests.helpers.memory import peak_bytes

X = np.array([0.5, 1.0, 2.0])


def cube(x):
    """The sum of cubes."""
    return np.sum(x**3)


@fad.grad
def decorated(x):
    return np.sum(x**3)


def chain(n):
    def f(x):
        for _ in range(n):
            x = np.sin(x)
        return x

    return f


def test_argnums_and_aux(run):
    f = fad.value_and_grad(lambda x, n, y: (np.sum(x * y) * n, {"x": 2 * x, "note": "kept"}), (2, 0), has_aux=True)
    (value, aux), (dy, dx) = run(f)(X, 2, 3.0)
    assert (value, dy, aux["note"]) == (21, 7, "kept")
    assert type(aux["x"]) is np.ndarray
    np.testing.assert_array_equal([dx, aux["x"]], [[6, 6, 6], 2 * X])


def test_static_leaves_get_none(run):
    g = run(fad.grad(lambda p: p["w"] ** p["n"] * len(p["name"])))({"w": 2.0, "n": 3, "name": "ab", "on": True})
    assert g == {"w": 24.0, "n": None, "name": None, "on": None}
    assert list(g) == ["w", "n", "name", "on"]


def test_hvp_of_several_arguments(run):
    dx, dy = run(lambda p, t: fad.hvp(lambda x, y: x * x * y, p, t))((2.0, 3.0), (1.0, 10.0))
    assert (dx, dy) == (46, 4)


def test_linearize_runs_the_function_once():
    calls = []
    value, derivative = fad.linearize(lambda x: calls.append(x) or np.sin(x) * x[0], X)
    np.testing.assert_allclose(derivative(np.ones(3)), np.cos(X) * X[0] + np.sin(X))
    np.testing.assert_allclose(fad.linear_transpose(derivative, X)(value)[0], fad.vjp(derivative, X)[1](value)[0])
    assert len(calls) == 1


def test_linear_transpose_of_a_scan():
    running_sum = lambda x: fad.scan(lambda c, v: (c + v, c + v), 0.0, x)[1]
    np.testing.assert_array_equal(fad.linear_transpose(running_sum, X)(X)[0], [3.5, 3, 2])


def test_stop_gradient_holds_at_every_level(run):
    assert run(fad.grad(fad.grad(lambda x: x * x * fad.stop_gradient(x))))(3.0) == 6
    assert fad.grad(lambda x: x * float(fad.stop_gradient(x)))(3.0) == 3


def test_pullback_survives_writes_to_everything_the_caller_holds():
    x, w = X.copy(), X.copy()
    value, pullback = fad.vjp(lambda x: np.exp(x * x * w), x)
    x[:], w[:], value[:] = 0, 0, 0
    for _ in range(2):
        (g,) = pullback(np.ones(3))
        np.testing.assert_allclose(g, 2 * X**2 * np.exp(X**3))
        g[:] = 0


def test_writes_to_an_argument_stay_inside(run):
    def f(x):
        x[0] = 10
        x *= x
        return x.sum()

    x = X.copy()
    np.testing.assert_array_equal(run(fad.grad(f))(x), [0, 2, 4])
    np.testing.assert_array_equal(x, X)


def test_logged_values_are_usable_afterwards():
    log = []
    fad.grad(lambda x: log.append(2 * x) or x.sum())(X)
    np.testing.assert_array_equal(np.array(log), [2 * X])
    assert float(log[0][0]) == 1
    assert type(log[0] + 1) is np.ndarray


def test_kinds(run):
    def f(weak, scalar, array):
        assert [isinstance(weak, float), isinstance(scalar, np.float32), isinstance(array, np.ndarray)] == [True] * 3
        assert [np.isscalar(x) for x in (weak, array, array[0])] == [True, False, True]
        assert [(weak * weak * array).dtype, (np.sin(weak) * array).dtype] == [np.float32, np.float64]
        before, first = weak, array[0]
        weak += 1
        first += 1
        return before * array[0] * scalar

    assert run(fad.grad(f, (0, 1, 2)))(2.0, np.float32(3), np.ones(2, "f4"))[0] == 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fad.grad(lambda x: (x, x))(1.0), ArgumentError, "has_aux"),
        (lambda: fad.grad(lambda x: None)(1.0), ArgumentError, "return"),
        (lambda: fad.grad(lambda x: x * 1j)(1.0), ArgumentError, "real"),
        (lambda: fad.grad(cube, 1)(X), ArgumentError, "argnums includes 1"),
        (lambda: fad.grad(cube, (0, -1))(X), ArgumentError, "twice"),
        (lambda: fad.grad(cube, "x"), ArgumentError, "argnums"),
        (lambda: fad.grad(cube(X)), ArgumentError, "function"),
        (lambda: fad.grad(cube)("1"), ArgumentError, "str"),
        (lambda: fad.grad(cube, has_aux=True)(X), ArgumentError, "pair"),
        (lambda: fad.jvp(cube, X, X), ArgumentError, r"\(x,\)"),
        (lambda: fad.jvp(cube, ({"w": X},), ({"w": X[1:]},)), ArgumentError, r"tangents\[0\]\['w'\].*\(3,\)"),
        (lambda: fad.jvp(cube, ({"w": X},), ({"b": X},)), ArgumentError, r"tangents\[0\].*structure"),
        (lambda: fad.vjp(lambda x: [x, x], X)[1]([X, 1.0]), ArgumentError, r"cotangent\[1\]"),
        (lambda: fad.linear_transpose(np.sin, X), ArgumentError, "linear.*sin"),
        (lambda: fad.grad(cube)(np.ma.masked_less(X, 1)), UnsupportedError, "mask"),
        (lambda: fad.grad(cube)(np.eye(2).view(np.matrix)), UnsupportedError, "matrix"),
        (lambda: fad.grad(lambda x: np.packbits(x))(X), UnsupportedError, "packbits"),
        (lambda: fad.grad(lambda x: x.sum(axes=0))(X), UnsupportedError, "axes"),
    ],
)
def test_bad_input_names_the_cause_and_the_line(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert "test_derivatives.py, line" in str(caught.value)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: x + np.ones(4), ValueError),
        (lambda x: x @ np.ones(4), ValueError),
        (lambda x: x.reshape(2, -1), ValueError),
        (lambda x: x.sum(1), np.exceptions.AxisError),
        (lambda x: x[3], IndexError),
        (lambda x: x[[0, 5]], IndexError),
        (lambda x: x[0, 0], IndexError),
        (lambda x: x[x], IndexError),
    ],
)
def test_shape_and_index_errors_are_numpys(f, error, run):
    with pytest.raises(error):
        run(fad.grad(lambda x: np.sum(f(x))))(X)


def test_a_swallowed_escape_fails_the_trace(run):
    def f(x):
        try:
            return x.__float__()
        except TypeError:
            return 0.0

    with pytest.raises(EscapeError):
        run(fad.grad(f))(1.0)


def test_the_next_call_works_after_an_interrupt(run):
    interrupts = iter([True, False])

    def f(x):
        y = x * x
        if next(interrupts):
            raise KeyboardInterrupt
        return y

    g = run(fad.grad(f))
    with pytest.raises(KeyboardInterrupt):
        g(3.0)
    assert g(3.0) == 6


def test_forward_mode_keeps_no_history_and_reverse_one_array_a_step():
    x = np.ones(20_000)
    assert peak_bytes(lambda: fad.jvp(chain(100), (x,), (x,))) < 20 * x.nbytes
    assert peak_bytes(lambda: fad.grad(lambda x: chain(100)(x).sum())(x)) < 115 * x.nbytes


def test_nothing_waits_for_the_cycle_collector():
    x, g = np.ones(20_000), fad.grad(lambda x: chain(5)(x[1:]).sum())
    gc.disable()
    try:
        assert peak_bytes(lambda: all(g(x)[1] for _ in range(100))) < 30 * x.nbytes
    finally:
        gc.enable()


def test_checkpointed_blocks_peak_under_a_fifth():
    x = np.ones(20_000)

    def gradient(block):
        def f(x):
            for _ in range(20):
                x = block(x)
            return x.sum()

        return fad.grad(f)

    plain, saving = gradient(chain(20)), gradient(fad.checkpoint(chain(20)))
    np.testing.assert_allclose(saving(x), plain(x))
    assert peak_bytes(lambda: saving(x)) < peak_bytes(lambda: plain(x)) / 5


def test_checkpoint_may_branch(run):
    g = run(fad.grad(fad.checkpoint(lambda x: x**2 if x > 0 else -x)))
    assert [g(3.0), g(-3.0)] == [6, -1]


@pytest.mark.parametrize("mode", ["value", "reverse", "forward", "scan"])
def test_debug_nans_names_the_operation_and_the_line(mode, run):
    def f(x):
        y = x - 1
        root = np.sqrt(y)
        return root * y

    call, message = {
        "value": (lambda: run(fad.grad(f))(0.0), "sqrt made a NaN"),
        "reverse": (lambda: run(fad.grad(f))(1.0), "derivative of sqrt"),
        "forward": (lambda: run(lambda x: fad.jvp(f, (x,), (0.0,)))(1.0), "chain rule"),
        "scan": (lambda: run(lambda xs: fad.scan(lambda c, x: (c, f(x)), 0, xs))(X), "sqrt made a NaN"),
    }[mode]
    with np.errstate(all="ignore"):
        with fad.debug_nans(), pytest.raises(fad.errors.NaNError, match=message) as caught:
            call()
        call()
    assert "root = np.sqrt(y)" in str(caught.value)


def test_check_grads_catches_a_wrong_rule():
    wrong = fad.custom_jvp(lambda x: np.sin(x))
    wrong.defjvp(lambda p, t: (wrong(*p), 1.001 * np.cos(p[0]) * t[0]))
    with pytest.raises(AssertionError, match="finite differences"):
        fad.testing.check_grads(wrong, (X,), order=1)
    wrong.defjvp(lambda p, t: (wrong(*p), np.cos(fad.stop_gradient(p[0])) * t[0]))
    fad.testing.check_grads(wrong, (X,), order=1)
    with pytest.raises(AssertionError, match="jvp of jvp"):
        fad.testing.check_grads(wrong, (X,), order=2)


@pytest.mark.parametrize(
    "transform", [fad.grad, fad.jit, fad.vmap, fad.hessian, fad.checkpoint, fad.value_and_jacobian]
)
def test_transformed_functions_keep_their_name_and_pickle(transform):
    f = transform(cube)
    assert (f.__name__, f.__doc__) == ("cube", cube.__doc__)
    np.testing.assert_equal(pickle.loads(pickle.dumps(f))(X), f(X))


def test_decorated_functions_and_methods():
    @dataclasses.dataclass
    class Line:
        slope: float

        @fad.jit
        def at(self, x):
            return self.slope * x

    assert Line(2.0).at(3.0) == 6
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(fad.jit(fad.grad(np.sin)), [0.0]) == [1]


def test_the_masked_elements_of_a_constant_are_left_out():
    masked = np.ma.masked_less(X, 1)
    for f in (lambda x: np.sum(x * masked), lambda x: np.sum(masked * x)):
        np.testing.assert_array_equal(fad.grad(f)(X), np.where(X < 1, 0, X))
