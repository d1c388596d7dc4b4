import numpy as np
import pytest

import fad
from fad.errors import ArgumentError, UnsupportedError

X = np.array([0.5, 1.0, 2.0])


def foreign(f):
    """`f` as a routine that reads raw memory, and so takes no tracer."""
    return lambda *xs: f(*[np.array(memoryview(x)) for x in xs])


def tripled_by_jvp():
    f = fad.custom_jvp(lambda x: np.sin(x))
    f.defjvp(lambda p, t: (f(*p), 3 * np.cos(p[0]) * t[0]))
    return f


def tripled_by_vjp():
    f = fad.custom_vjp(foreign(np.sin))
    f.defvjp(lambda x: (f(x), x), lambda x, g: (3 * np.cos(x) * g,))
    return f


WRAPPERS = {
    "alone": lambda f: f,
    "vmap": lambda f: lambda x: fad.vmap(f)(np.stack([x, x])).mean(0),
    "scan": lambda f: lambda x: fad.scan(lambda c, _: (f(c), None), x, length=1)[0],
    "cond": lambda f: lambda x: fad.cond(x[0] > 0, f, np.cos, x),
    "checkpoint": fad.checkpoint,
    "jit": fad.jit,
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("make", [tripled_by_jvp, tripled_by_vjp])
def test_the_rule_is_used_everywhere_in_both_modes(make, wrapper, run):
    f = WRAPPERS[wrapper](make())
    value, forward, reverse, second = run(
        lambda x: (f(x), fad.jacfwd(f)(x), fad.jacrev(f)(x), fad.hessian(lambda x: f(x).sum())(x))
    )(X)
    np.testing.assert_allclose(value, np.sin(X))
    np.testing.assert_allclose([forward, reverse], [np.diag(3 * np.cos(X))] * 2)
    np.testing.assert_allclose(second, np.diag(-3 * np.sin(X)))


def test_a_foreign_adjoint(run):
    f = fad.custom_vjp(foreign(np.sin))
    f.defvjp(foreign(lambda x: (np.sin(x), np.cos(x))), foreign(lambda slope, g: (slope * g,)))
    gradient = fad.grad(lambda x: f(x).sum())
    np.testing.assert_allclose(run(fad.vmap(gradient))(np.stack([X, -X])), [np.cos(X)] * 2)
    with pytest.raises(UnsupportedError, match="cannot be traced"):
        run(fad.jacfwd(gradient))(X)


def test_a_simulator_runs_once_for_a_gradient():
    runs = []
    f = fad.custom_vjp(lambda x: runs.append(x) or np.sin(x))
    f.defvjp(lambda x: (f(x), x), lambda x, g: (np.cos(x) * g,))
    assert fad.grad(f)(0.0) == 1
    assert runs == [0.0]


@pytest.mark.parametrize("decorator", [lambda f: f, fad.jit])
def test_pytrees_static_arguments_and_defaults(decorator, run):
    @decorator
    def scaled(op, p, scale=2.0):
        return {"y": scale * op(p["a"], p["b"])}

    f = fad.custom_vjp(scaled, nondiff_argnums=(0,))
    f.defvjp(
        lambda op, p, s: (f(op, p, s), (p, s)), lambda op, r, g: ({"a": r[1] * r[0]["b"] * g["y"], "b": None}, None)
    )
    assert run(fad.grad(lambda p: f(np.multiply, p=p)["y"]))({"a": 3.0, "b": 5.0}) == {"a": 10, "b": 0}


def gain_by_jvp(nondiff):
    f = fad.custom_jvp(lambda x, k: x * k, nondiff)
    f.defjvp(lambda k, p, t: (f(p[0], k), 10 * k * t[0]))
    return f


def gain_by_vjp(nondiff):
    f = fad.custom_vjp(lambda x, k: x * k, nondiff)
    f.defvjp(lambda x, k: (f(x, k), None), lambda k, _, g: (10 * k * g,))
    return f


@pytest.mark.parametrize("gain", [gain_by_jvp, gain_by_vjp])
@pytest.mark.parametrize("mode", [fad.jacfwd, fad.jacrev])
def test_a_nondiff_argument_may_be_batched_or_scanned(gain, mode, run):
    f = gain(-1)
    np.testing.assert_allclose(run(mode(lambda x: fad.vmap(f)(x, X)))(X), np.diag(10 * X))
    assert run(mode(lambda x: fad.scan(lambda c, k: (f(c, k), None), x, X)[0]))(1.0) == 1000
    assert run(mode(lambda x: f(x, fad.stop_gradient(x))))(2.0) == 20
    with pytest.raises(ArgumentError, match="in nondiff_argnums, but is being differentiated"):
        run(mode(lambda x: f(x, x)))(2.0)
    with pytest.raises(ArgumentError, match="has 2 arguments"):
        run(mode(gain((2,))))(2.0, 3.0)


def test_a_jitted_integer_may_size_a_loop_in_a_rule(run):
    f = fad.custom_vjp(lambda n, x: sum(x for _ in range(n)), (0,))
    f.defvjp(lambda n, x: (f(n, x), None), lambda n, _, g: (sum(2 * g for _ in range(n)),))
    slope = run(fad.grad(lambda x, n: fad.fori_loop(0, 2, lambda _, c: f(n, c), x)))
    assert [slope(1.0, n) for n in (2, 3, 2)] == [16, 36, 16]


@pytest.mark.parametrize("many", [fad.vmap, lambda f: lambda x: fad.scan(lambda _, v: (None, f(v)), None, x)[1]])
def test_a_rule_that_runs_once_for_many_may_not_draw(many):
    rng, f = np.random.default_rng(0), fad.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (g + rng.normal(),))
    with pytest.raises(UnsupportedError, match="random numbers"):
        fad.grad(lambda x: many(f)(x).sum())(X)


def closing_over(x, a):
    f = fad.custom_jvp(lambda v: a * v)
    f.defjvp(lambda p, t: (f(*p), 10 * a * t[0]))
    return f(x)


def test_closures(run):
    np.testing.assert_array_equal(run(fad.vmap(fad.grad(closing_over)))(X, X), 10 * X)
    with pytest.raises(ArgumentError, match="closes over"):
        run(fad.grad(closing_over, (0, 1)))(1.0, 2.0)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda p, t: t[0], "jvp rule of wave must return a pair"),
        (lambda p, t: (np.sin(p[0]), t[0][1:]), r"tangent from the jvp rule of wave should have shape \(3,\)"),
        (lambda p, t: (np.sin(p[0]), [t[0]]), "tangent from the jvp rule of wave"),
        (lambda p, t: (np.sin(p[0]), t[0] ** 2), "jvp rule of wave needs a linear function"),
        ((lambda x: (np.sin(x), x), lambda x, g: g), "bwd rule of wave must return a tuple"),
        ((lambda x: (np.sin(x), x), lambda x, g: (g, g)), "bwd rule of wave must return .* each of 1 arguments"),
        ((lambda x: (np.sin(x), x), lambda x, g: (g.sum(),)), r"bwd rule of wave\[0\] should have shape \(3,\)"),
        (None, "no rule yet"),
    ],
)
def test_a_bad_rule_is_named(rule, message, run):
    def wave(x):
        return np.sin(x)

    f = fad.custom_vjp(wave) if type(rule) is tuple else fad.custom_jvp(wave)
    if rule is not None:
        f.defvjp(*rule) if type(rule) is tuple else f.defjvp(rule)
    with pytest.raises(ArgumentError, match=message):
        run(fad.grad(lambda x: f(x).sum()))(X)


def _scaling_by_vjp(a):
    f = fad.custom_vjp(np.sin)
    f.defvjp(lambda x: (np.sin(x), np.cos(x)), lambda slope, g: (a * slope * g,))
    return f


def _scaling_by_jvp(a):
    f = fad.custom_jvp(lambda x: a * np.sin(x))
    f.defjvp(lambda xs, ts: (f(*xs), a * np.cos(xs[0]) * ts[0]))
    return f


_OVER = {
    "vmap": lambda f, a, x: fad.vmap(f)(a, x),
    "scan": lambda f, a, x: fad.scan(lambda _, pair: (None, f(*pair)), None, (a, x))[1],
    "vmap in scan": lambda f, a, x: fad.scan(lambda _, pair: (None, fad.vmap(f)(*pair)), None, (a[None], x[None]))[1],
    "checkpoint in vmap": lambda f, a, x: fad.vmap(fad.checkpoint(f))(a, x),
}


@pytest.mark.parametrize("over", _OVER)
@pytest.mark.parametrize("scaling", [_scaling_by_vjp, _scaling_by_jvp])
def test_a_rule_may_close_over_a_mapped_or_scanned_value(scaling, over):
    a, x = np.array([2.0, -3.0, 5.0]), np.array([0.3, 0.5, 0.9])

    def f(x):
        return np.sum(_OVER[over](lambda a, x: scaling(a)(x), a, x))

    for gradient in fad.grad(f), fad.jacfwd(f), fad.jit(fad.grad(f), backend="numpy"):
        np.testing.assert_allclose(gradient(x), a * np.cos(x))
    np.testing.assert_allclose(fad.hessian(f)(x), np.diag(-a * np.sin(x)))
