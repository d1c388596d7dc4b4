import pickle
import warnings

import numpy as np
import pytest

import fad
from fad.errors import ArgumentError, EscapeError, FadWarning, GuardFailed

X = np.array([0.5, -1.0, 2.0])


@pytest.fixture
def traces(monkeypatch):
    """The programs that jit compiles."""
    from fad.transforms import jit

    programs, compile_program = [], jit.compile_program
    monkeypatch.setattr(jit, "compile_program", lambda p, backend: programs.append(p) or compile_program(p, backend))
    return programs


def test_one_trace_for_each_type_and_branch(traces):
    f = fad.jit(lambda x: x * 2 if x.sum() > 0 else x)
    for x in X, 3 * X, -X, X, -2 * X, X[:2], X.astype("f4"):
        np.testing.assert_array_equal(f(x), f.__wrapped__(x), strict=True)
    assert len(traces) == 4


def test_too_many_branches_warn_once_and_stay_right(traces):
    f = fad.jit(lambda x, n: sum(x for _ in range(n)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [f(2.0, n) for n in range(1, 13)] == list(range(2, 26, 2))
    assert [w.category for w in caught] == [FadWarning]
    assert len(traces) == 8


def test_nothing_fails_ahead_of_its_guard(run):
    f = run(lambda x, i: x[i] if i < len(x) else -x[0])
    assert [f(X, 2), f(X, 10**6)] == [2, -0.5]


def test_static_arguments(traces):
    f = fad.jit(lambda x, n, mode="up": x * n if mode == "up" else x / n, static_argnums=1)
    assert [f(6.0, 2), f(6.0, n=2), f(6.0, 3, mode="down"), f(8.0, 2)] == [12, 12, 2, 16]
    assert len(traces) == 3
    assert type(fad.jit(lambda n: n, static_argnames="n")(True)) is bool
    with pytest.raises(ArgumentError, match="no such argument"):
        fad.jit(lambda x: x, static_argnames="y")


def test_layout_of_an_argument_decides_what_is_a_view(run):
    def f(x):
        x.reshape(-1)[0] = 7
        return x

    g = run(f)
    assert [g(np.ones((2, 2)))[0, 0], g(np.ones((2, 2), order="F"))[0, 0]] == [7, 1]


def test_inside_other_transforms_and_over_their_values():
    assert fad.grad(fad.jit(lambda x: x**3))(2.0) == 12
    assert fad.grad(lambda x: fad.jit(lambda y: x * x * y)(3.0))(2.0) == 12
    np.testing.assert_array_equal(fad.vmap(fad.jit(np.negative))(X), -X)


def test_a_leaked_tracer_is_an_error():
    leaked = []
    fad.jit(lambda x: leaked.append(x) or x)(X)
    with pytest.raises(EscapeError, match="after jit has returned"):
        leaked[0] + 1


def test_an_opaque_result_is_refused():
    with pytest.raises(ArgumentError, match="returned a function"):
        fad.jit(lambda x: lambda: x)(X)


def test_program_prints_runs_and_pickles():
    program = fad.make_program(lambda p, scale: {"y": p["x"][::-1] * scale})({"x": X}, scale=2.0)
    assert str(program).splitlines() == [
        "program(a:f64[3], b:f64[]):",
        "  c:f64[3] = slice[index=(2::-1)](a)",
        "  d:f64[3] = multiply(c, b)",
        "  return d",
    ]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(program))({"x": X}, scale=3)["y"], 3 * X[::-1])
    np.testing.assert_array_equal(fad.grad(lambda x: program({"x": x}, scale=3.0)["y"][0])(X), [0, 0, 3])
    with pytest.raises(ArgumentError, match=r"f64\[3\], but got f64\[2\]"):
        program({"x": X[:2]}, scale=3.0)


def test_a_program_on_its_own_raises_on_a_failed_guard():
    program = fad.make_program(lambda x: x if x > 0 else -x)(1.0)
    assert program(2.0) == 2
    with pytest.raises(GuardFailed):
        program(-2.0)


def test_the_checker_finds_broken_programs():
    program = fad.make_program(lambda x: np.sum(np.sin(x)))(X)
    first, second = program.equations
    for equations in [second, first], [first, first, second], [first, second._replace(params={"axes": ()})]:
        with pytest.raises(TypeError, match="equation"):
            type(program)(program.inputs, equations, program.outputs).check()


def is_definite(a):
    try:
        np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return 0.0
    return 1.0


def log_det_with_jitter(a):
    try:
        factor = np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        factor = np.linalg.cholesky(a + 3 * np.eye(2))
    return 2 * np.sum(np.log(np.diag(factor)))


def branches_on_what_may_fail(a):
    try:
        return 1.0 if np.linalg.cholesky(a)[0, 0] > 0.5 else 2.0
    except np.linalg.LinAlgError:
        return 3.0


def after_the_largest(a):
    try:
        return a[1, np.argmax(a[0]) + 1]
    except IndexError:
        return 7.0


@pytest.mark.parametrize(
    "f", [is_definite, fad.grad(log_det_with_jitter), branches_on_what_may_fail, after_the_largest]
)
@pytest.mark.parametrize("first", [1, -1])
def test_an_error_reaches_the_functions_own_handler(f, first, run):
    compiled = run(f)
    for sign in (first, -first, first):
        np.testing.assert_allclose(compiled(sign * np.eye(2)), f(sign * np.eye(2)))


def test_the_text_of_an_integer_is_its_value(run):
    weights = {"layer1": 2.0, "layer2": 3.0}
    f = run(lambda x, i: x * weights.get(f"layer{i}", 0.0) * weights.get("layer" + str(i), 0.0))
    assert [f(1.0, i) for i in (1, 2, 3, 1)] == [4, 9, 0, 4]


def test_a_power_of_python_ints_does_not_wrap_around(run):
    f = run(lambda x, n: x * 2**n)
    assert [f(1.0, n) for n in (3, 63, 70, -1)] == [8, 2.0**63, 2.0**70, 0.5]
