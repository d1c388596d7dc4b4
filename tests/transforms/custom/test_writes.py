"""A write to an argument under a custom rule gives the plain function's value, or an error."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fad
from fad.errors import FadWarning, MutationError


def body(u):
    u[0] = 0
    return u.sum()


def untraceable(u):
    memoryview(u)[0] = 0.0
    return u.sum()


@pytest.fixture(params=["jvp calls it", "jvp repeats it", "fwd", "untraceable"])
def clamp(request):
    if request.param == "fwd":
        f = fad.custom_vjp(body)
        f.defvjp(lambda u: (body(u), None), lambda _, g: (g * np.array([0.0, 1, 1]),))
        return f
    f = fad.custom_jvp(untraceable if request.param == "untraceable" else body)
    primal = body if request.param == "jvp repeats it" else f
    f.defjvp(lambda p, t: (primal(p[0]), t[0][1:].sum()))
    return f


X = np.array([1.0, 2.0, 3.0])


@pytest.mark.parametrize("use", [lambda u, v: u @ u, lambda u, v: u[0], lambda u, v: v.sum()])
@pytest.mark.parametrize("transform", [fad.grad, fad.jacfwd, lambda f: lambda x: fad.vmap(f)(x[None])])
def test_a_later_use_is_refused(transform, use, clamp, run):
    def total(x):
        u = x * 1
        earlier_view = u[::-1]
        return clamp(u) + use(u, earlier_view)

    with pytest.raises(MutationError, match="used after"):
        run(transform(total))(X)


def test_a_temporary_may_be_written(clamp, run):
    value, gradient = run(fad.value_and_grad(lambda x: clamp(x * 2) + x @ x))(X)
    assert value == 24
    assert_array_equal(gradient, [2, 6, 8])
    assert_array_equal(run(fad.grad(clamp))(X), [0, 1, 1])


def test_other_elements_and_new_values_may_be_used(clamp, run):
    def total(x):
        rows = np.stack([x, 2 * x, 3 * x])
        result = clamp(rows[0]) + clamp(rows[1]) + rows[2, 0]
        rows[...] = x
        return result + rows.sum()

    value, gradient = run(fad.value_and_grad(total))(X)
    assert value == total(X) == 36
    assert_array_equal(gradient, [6, 6, 6])


def test_a_write_that_involves_nothing_traced_reaches_the_caller(clamp):
    def total(x):
        u = np.ones(3)
        return x * (clamp(u) + u.sum())

    assert fad.grad(total)(1.0) == 4


def fill(x, work):
    work[0] = x
    return 2 * x


@pytest.fixture(params=["jvp", "vjp"])
def filling(request):
    if request.param == "jvp":
        f = fad.custom_jvp(fill)
        f.defjvp(lambda p, t: (f(*p), 2 * t[0]))
    else:
        f = fad.custom_vjp(fill)
        f.defvjp(lambda *args: (f(*args), None), lambda _, g: (2 * g, None))
    return f


@pytest.mark.parametrize("work", [np.zeros(1), [0.0], {0: 0.0}])
def test_a_write_to_an_outer_array_or_a_container_is_dropped_with_a_warning(work, filling, run):
    with pytest.warns(FadWarning, match="nondiff_argnums"):
        assert run(fad.value_and_grad(lambda x: filling(x, work)))(1.5) == (3, 2)
    assert work[0] == 0


@pytest.mark.parametrize("each", [lambda f, x: sum(map(f, x)), lambda f, x: fad.vmap(f)(x).sum()])
def test_a_workspace_may_be_shared_between_calls_with_a_warning(each, filling, run):
    def total(x):
        work = np.zeros(1)
        return each(lambda element: filling(element, work), x)

    with pytest.warns(FadWarning, match="nondiff_argnums"):
        assert_array_equal(run(fad.grad(total))(X), [2, 2, 2])


def test_a_workspace_with_no_derivative_is_the_callers_own():
    g, work = fad.custom_jvp(fill, nondiff_argnums=1), np.zeros(1)
    g.defjvp(lambda work, p, t: (g(*p, work), 2 * t[0]))
    assert fad.grad(g)(1.0, work) == 2 and work[0] == 1


@pytest.mark.parametrize("make", [lambda: np.empty(3), lambda: X.copy()])
def test_a_workspace_that_is_made_for_the_call_may_be_written(make, run):
    @fad.custom_vjp
    def f(x, work):
        work[:] = x
        return work.sum()

    f.defvjp(lambda x, work: (f(x, work), None), lambda _, g: (3 * g, None))
    assert run(fad.value_and_grad(lambda x: f(x, make())))(2.0) == (6, 3)


def test_the_written_argument_is_found_behind_one_with_no_derivative():
    f = fad.custom_jvp(lambda u, scale: body(u), nondiff_argnums=1)
    f.defjvp(lambda scale, p, t: (body(p[0]), t[0][1:].sum()))

    def total(x, use_written):
        u, scale = x * 1, fad.stop_gradient(x)
        return f(u, scale) + (u if use_written else scale).sum()

    assert fad.value_and_grad(total)(X, False)[0] == 11
    with pytest.raises(MutationError):
        fad.grad(total)(X, True)


def test_a_write_that_tracing_did_not_see_is_refused():
    @fad.custom_jvp
    def rectify(u):
        if memoryview(u)[0] < 0:
            u[0] = 0
        return u.sum()

    rectify.defjvp(lambda p, t: (rectify(p[0]), t[0].sum()))
    f = fad.jit(lambda u: rectify(u) + u[0])
    assert f(X) == 7
    with pytest.raises(MutationError, match="left alone"):
        f(-X)
