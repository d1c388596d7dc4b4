import gc
import pickle
import warnings
import weakref

import numpy as np
import pytest

import fad
from fad.errors import ArgumentError, EscapeError, FadWarning, GuardFailed

X = np.array([0.5, -1.0, 2.0])


@pytest.fixture
def traces(monkeypatch):
    """The programs that jit compiles."""
    from fad.transforms.jit import wrapper

    programs, compile_program = [], wrapper.compile_watched
    monkeypatch.setattr(wrapper, "compile_watched", lambda p, *more: programs.append(p) or compile_program(p, *more))
    return programs


def test_one_trace_for_each_type_and_branch(traces):
    f = fad.jit(lambda x: x * 2 if x.sum() > 0 else x)
    for x in X, 3 * X, -X, X, -2 * X, X[:2], X.astype("f4"):
        np.testing.assert_array_equal(f(x), f.__wrapped__(x), strict=True)
    assert len(traces) == 4


@pytest.mark.uncompiled
def test_too_many_branches_warn_once_and_stay_right(traces):
    f = fad.jit(lambda x, n: np.sum(np.full(n, x)))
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

    g = run(f, in_place=False)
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
@pytest.mark.uncompiled
def test_an_error_reaches_the_functions_own_handler(f, first, run):
    compiled = run(f)
    for sign in (first, -first, first):
        np.testing.assert_allclose(compiled(sign * np.eye(2)), f(sign * np.eye(2)))


def test_the_text_of_an_integer_is_its_value(run):
    weights = {"layer1": 2.0, "layer2": 3.0}
    f = run(lambda x, i: x * weights.get(f"layer{i}", 0.0) * weights.get("layer" + str(i), 0.0))
    assert [f(1.0, i) for i in (1, 2, 3, 1)] == [4, 9, 0, 4]


@pytest.mark.uncompiled
def test_a_power_of_python_ints_does_not_wrap_around(run):
    f = run(lambda x, n: x * 2**n)
    assert [f(1.0, n) for n in (3, 63, 70, -1)] == [8, 2.0**63, 2.0**70, 0.5]


def polynomial(x, n=3):
    return np.sum(x**n) if x[0] > 0 else -np.sum(x)


STACKS = [
    fad.grad,
    fad.value_and_grad,
    fad.jacfwd,
    fad.value_and_jacobian,
    fad.hessian,
    lambda f: fad.jacrev(fad.grad(fad.checkpoint(f))),
]


@pytest.mark.parametrize("stack", STACKS)
def test_a_transform_of_a_jitted_function_is_compiled_once_for_each_branch(stack, traces):
    f = fad.jit(polynomial, static_argnames="n", backend="numpy")
    for x, n in (X, 3), (2 * X, 3), (-X, 3), (X, 2), (-3 * X, 3):
        fad.tree.map(np.testing.assert_allclose, stack(f)(x, n), stack(polynomial)(x, n))
    assert len(traces) == 3


def test_options_of_a_transform_over_jit_are_told_apart(traces):
    f, m = fad.jit(lambda x, y: (np.sum(x * y * y), {"x": x})), np.arange(9.0).reshape(3, 3)
    for argnums, expected in (0, X * X), (1, 2 * m[1] * X), ([0], [X * X]):
        gradient, aux = fad.grad(f, argnums, has_aux=True)(m[1], X)
        np.testing.assert_array_equal(gradient, expected, strict=True)
        np.testing.assert_array_equal(aux["x"], m[1])
    for axis in 0, 1, 0:
        each = fad.vmap(fad.grad(f, 1, has_aux=True), (axis, None))(m, X)[0]
        np.testing.assert_array_equal(each, 2 * np.moveaxis(m, axis, 0) * X)
    assert len(traces) == 5


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness

    @fad.jit(static_argnums=2)
    def energy(self, x, n):
        return self.stiffness * np.sum(x.reshape(n, -1) ** 2)


def test_a_transform_of_a_jitted_method(traces):
    soft, hard = Spring(1.0), Spring(5.0)
    for spring in soft, hard, soft:
        np.testing.assert_array_equal(fad.grad(spring.energy)(X, 3), 2 * spring.stiffness * X)
    assert len(traces) == 2
    soft.stiffness = 2.0
    np.testing.assert_array_equal(fad.grad(soft.energy)(X, n=1), 4 * X)
    np.testing.assert_array_equal(fad.vmap(fad.grad(hard.energy), (0, None))(X[None], 3), [10 * X])
    np.testing.assert_array_equal(fad.grad(Spring.energy, 1)(hard, X, 1), 10 * X)
    assert len(traces) == 5


def test_old_static_arguments_are_let_go(monkeypatch):
    monkeypatch.setattr("fad.transforms.jit.wrapper._MAX_KEYS", 2)
    force, springs = fad.jit(lambda spring, x: spring.stiffness * x), [Spring(k) for k in range(4)]
    assert [force(spring, 2.0) for spring in springs] == [0, 2, 4, 6]
    springs = list(map(weakref.ref, springs))
    gc.collect()
    assert [spring() is None for spring in springs] == [True, True, False, False]


def test_a_transform_over_jit_pickles_nests_and_reports_errors():
    gradient = fad.grad(fad.jit(polynomial, 1))
    np.testing.assert_array_equal(gradient(X, 2), 2 * X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(gradient))(X, 2), 2 * X)
    np.testing.assert_array_equal(fad.jvp(lambda x: gradient(x, 2), (X,), (X,))[1], 2 * X)
    np.testing.assert_array_equal(fad.make_program(fad.jit(polynomial))(X)(2 * X), polynomial(2 * X))
    np.testing.assert_array_equal(fad.sparse_hessian(fad.jit(polynomial))(X).toarray(), np.diag(6 * X))
    with pytest.raises(ArgumentError, match="one real number"):
        fad.grad(fad.jit(np.sin))(X)
    with pytest.raises(IndexError):
        fad.grad(fad.jit(lambda x, i: x[i]))(X, 3)
