"""`fad.debug`: callbacks run in order and once each, and `explain` says what happened."""

import warnings

import numpy as np
import pytest

import fad
from fad.core.notes import note
from fad.primitives import callbacks

X = np.array([0.5, -1.0, 2.0])


@pytest.fixture
def seen():
    runs = len(callbacks._served)
    yield []
    assert len(callbacks._served) == runs


def test_order_through_loops_and_branches(run, seen):
    log = lambda *args: fad.debug.callback(lambda *given: seen.append(given), *args)

    def body(i, x):
        log("body", i)
        return fad.cond(i % 2 == 0, lambda: log("even", x) or 2 * x, lambda: log("odd") or x)

    def f(x):
        log("start")
        fad.fori_loop(0, 3, body, x)  # its result is not used
        y = fad.while_loop(lambda y: log("test", y) or y < 2, lambda y: y + 1, x)
        log("end", y), log("end", y)

    g = run(f)
    g(1.0), g(1.0)
    loop = [("body", 0), ("even", 1), ("body", 1), ("odd",), ("body", 2), ("even", 2)]
    assert seen == [("start",), *loop, ("test", 1), ("test", 2), ("end", 2), ("end", 2)] * 2


def test_arguments_keep_their_kinds_and_are_copies(run, seen):
    def spoil(n, parts, *, name):
        seen.append((type(n), type(parts["x"]), name))
        parts["x"][:] = 0

    np.testing.assert_equal(run(lambda n, x: fad.debug.callback(spoil, n, {"x": x}, name="a") or n * x)(2, X), 2 * X)
    assert seen == [(int, np.ndarray, "a")]


LOOPS = {
    "scan": lambda f, x: fad.fori_loop(0, 3, lambda i, x: f(x), x),
    "while": lambda f, x: fad.while_loop(lambda x: x < 7, f, x),
    "checkpoint": lambda f, x: fad.checkpoint(lambda x: f(fad.checkpoint(f)(f(x))))(x),
    "cond": lambda f, x: fad.cond(x > 0, lambda: f(f(f(x))), lambda: x),
}


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("transform", [fad.grad, fad.jacfwd, fad.hessian])
def test_a_derivative_does_not_repeat_them(run, seen, loop, transform):
    double = lambda x: fad.debug.callback(seen.append, x) or 2 * x
    run(transform(lambda x: LOOPS[loop](double, x) ** 3))(1.0)
    assert seen == [1, 2, 4]


def test_each_member_calls_only_on_its_own_path(run, seen):
    def f(x):
        fad.debug.callback(seen.append, "start")
        x = fad.cond(x > 0, lambda: fad.debug.callback(seen.append, x) or x, lambda: -8 * x)
        return fad.while_loop(lambda y: y < 3, lambda y: fad.debug.callback(seen.append, -y) or 2 * y, x)

    run(fad.vmap(fad.grad(f)))(X)
    assert seen == ["start"] * 3 + [0.5, 2.0, -0.5, -2.0, -1.0, -2.0]


def test_nested_batches_call_as_nested_loops_would(run, seen):
    run(fad.vmap(fad.vmap(lambda x: fad.debug.callback(seen.append, x) or x)))(np.arange(6.0).reshape(2, 3))
    assert seen == [0, 1, 2, 3, 4, 5]


def test_a_rule_may_show_its_cotangent(run, seen):
    show = fad.custom_vjp(lambda x: x)
    show.defvjp(lambda x: (x, None), lambda _, g: fad.debug.callback(seen.append, g) or (g,))
    run(fad.grad(lambda x: fad.fori_loop(0, 2, lambda i, x: 3 * show(x), x)))(1.0)
    assert seen == [3, 9]


@pytest.mark.uncompiled
def test_another_attempt_does_not_repeat_them(seen):
    def f(x, i):
        y = fad.fori_loop(0, 2, lambda k, y: fad.debug.callback(seen.append, y) or 2 * y, x)
        fad.debug.callback(seen.append, "positive" if y > 0 else "negative")
        try:
            return (y * X)[i]
        except IndexError:
            fad.debug.callback(seen.append, "caught")

    calls, jitted = [(1.0, 0), (-1.0, 0), (1.0, 0), (1.0, 7), (-1.0, 7)], fad.jit(f)
    for g in (f, jitted):
        for args in calls:
            g(*args)
    assert seen[len(seen) // 2 :] == seen[: len(seen) // 2]


def test_an_inspection_of_a_special_point_does_not_repeat_them(run, seen):
    def f(x):
        return fad.fori_loop(0, 2, lambda i, y: fad.debug.callback(seen.append, i) or np.maximum(y, 0), x)

    run(fad.grad(f))(0.0)
    assert seen == [0, 1]


@pytest.mark.parametrize("error", [KeyError, ZeroDivisionError])
@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_an_error_of_the_callback_reaches_the_caller(backend, error, seen):
    def fail(x):
        seen.append(x)
        raise error

    jitted = fad.jit(lambda x: fad.debug.callback(fail, x), backend=backend)
    for _ in range(2):
        with pytest.raises(error):
            jitted(1.0)
    assert seen == [1, 1]


def test_a_callback_may_use_fad_and_change_what_it_likes(seen):
    inner = fad.jit(lambda x: fad.debug.callback(seen.append, -x) or x + 1, backend="numpy")
    outer = fad.jit(lambda x: fad.debug.callback(lambda x: seen.append(inner(x)), x))
    outer(1.0), outer(5.0)
    assert seen == [-1, 2, -5, 6]
    assert "1 trace," in fad.debug.explain(outer)


def test_print(run, capsys):
    run(lambda x: fad.fori_loop(0, 2, lambda i, x: fad.debug.print("{}: {x}", i, x=x) or x + 1, x))(np.zeros(2))
    assert capsys.readouterr().out == "0: [0. 0.]\n1: [1. 1.]\n"


def test_an_f_string_warns_only_where_it_has_no_value(capsys):
    def f(x):
        fad.debug.print(f"x = {x:.1f}")
        return x

    fad.grad(f)(2.0)
    assert capsys.readouterr().out == "x = 2.0\n"
    with pytest.warns(fad.errors.FadWarning, match="f-string"):
        fad.jit(f)(2.0)


@pytest.mark.parametrize(
    "call", [lambda: fad.debug.print(X), lambda: fad.debug.callback(X), lambda: fad.debug.explain(len)]
)
def test_bad_arguments(call):
    with pytest.raises(fad.errors.ArgumentError):
        call()


class Model:
    beta, weights = 0.0, np.ones(3)


model, settings = Model(), {"rate": 0}


def energy(x, mode=None):
    return model.beta * np.sum(x) * settings["rate"] + np.sum(model.weights)


CHANGES = {
    "`model.beta` changed.*as an argument": lambda f, i: setattr(model, "beta", i / 7) or f(X),
    r"`settings\['rate'\]` changed": lambda f, i: settings.update(rate=i) or f(X),
    "what `Model.weights` holds changed": lambda f, i: model.weights.fill(i) or f(X),
    "the shape of `x` changed.*Pad": lambda f, i: f(np.ones(i + 1)),
    "the static argument `mode` changed": lambda f, i: f(X, mode=lambda: i),
    "the containers among the arguments changed": lambda f, i: f([1.0] * (i + 1)),
}


@pytest.mark.parametrize("reason", CHANGES)
def test_one_warning_for_a_function_that_keeps_tracing(reason):
    jitted = fad.jit(energy, backend="numpy")
    with pytest.warns(fad.errors.FadWarning, match=reason) as caught:
        [CHANGES[reason](jitted, i) for i in range(24)]
    assert [warning.filename for warning in caught] == [__file__]
    report = fad.debug.explain(jitted)
    assert report.startswith("energy: 24 traces")
    assert "\n23 traces: " in report
    assert len(report.splitlines()) < 10


def test_a_few_shapes_are_no_cause_for_a_warning():
    jitted = fad.jit(np.sum, backend="numpy")
    with warnings.catch_warnings(action="error"):
        for i in range(40):
            jitted(np.ones(2 ** (i % 8)))


def test_explain_names_causes_and_lines():
    scale = 1.0

    def f(x):
        note("a remark")
        if x[0] > 0:
            x = fad.fori_loop(0, 3, lambda i, x: np.linalg.eigvals(np.diag(x)).real, x)
        return x * scale

    jitted = fad.jit(f)
    assert "not traced yet" in fad.debug.explain(jitted)
    jitted(X), jitted(-X), jitted(X.astype(np.float32))
    scale = 2.0
    jitted(-X), fad.jacfwd(jitted)(-X)
    report, line = fad.debug.explain(jitted), f.__code__.co_firstlineno
    for expected in [
        "f: 4 traces",
        f'test_debug.py:{line + 1} `note("a remark")`: a remark',
        f"Python needed a value that has changed at {__file__}, line {line + 2}: if x[0] > 0:",
        f"test_debug.py:{line + 3} `x = fad.fori_loop",
        "runs in Python, inside a loop",
        "the type of `x` changed from f64[3] to f32[3]",
        "`scale` changed",
        "jacfwd(f): 1 trace",
    ]:
        assert expected in report
