"""The pass that replaces primitives by their decompositions."""

import numpy as np
import pytest

import fad
from fad.backends.passes import simplify
from fad.backends.passes.decomposing import decompose
from fad.core.errors import BackendError
from fad.core.interpreter import evaluate
from fad.core.ir import all_equations
from fad.core.primitive import PRIMITIVES, Primitive, decomposes

X = np.array([1.0, -2.0, 0.5])


@pytest.fixture
def define():
    """Defines primitives that keep their operand's type, for one test."""
    before = set(PRIMITIVES)
    yield lambda name, impl, **options: Primitive(name, impl, options.pop("abstract", lambda x, **_: x), **options)
    for name in set(PRIMITIVES) - before:
        del PRIMITIVES[name]


def names_after(f, lacking, x=X):
    program = fad.make_program(f)(x)
    result = decompose(simplify(program), lambda equation: equation.primitive.name not in lacking)
    result.check()
    np.testing.assert_allclose(evaluate(result, [x])[0], f(x))
    return {equation.primitive.name for equation in all_equations(result)}


def test_a_primitive_is_decomposed_only_where_it_has_no_kernel(define):
    cube = define("cube", lambda x: x**3)
    decomposes(cube)(lambda x: x * x * x)
    assert names_after(cube, {"cube"}) == {"multiply"}
    assert names_after(cube, set()) == {"cube"}


def test_a_decomposition_may_decline_and_the_next_is_tried(define):
    times = define("times", lambda x, n: x * n)
    decomposes(times)(lambda x, n: x + x if n == 2 else NotImplemented)
    decomposes(times)(lambda x, n: -x if n == -1 and x.ndim else NotImplemented)
    assert names_after(lambda x: times(x, n=2), {"times"}) == {"add"}
    assert names_after(lambda x: times(x, n=-1), {"times"}) == {"negative"}
    assert names_after(lambda x: times(x, n=-1), {"times"}, np.float64(2)) == {"times"}


def test_decompositions_nest_and_are_used_whole_or_not_at_all(define):
    inner, outer = define("inner", np.sin), define("outer", lambda x: np.sin(x) + x)
    decomposes(inner)(np.sin)
    decomposes(outer)(lambda x: inner(x) + x)
    assert names_after(outer, {"outer", "inner"}) == {"sin", "add"}
    assert names_after(outer, {"outer", "inner", "sin"}) == {"outer"}


def test_the_bodies_of_loops_and_branches_are_decomposed(define):
    halves = define("halves", lambda x: [x / 3, x - x / 3], abstract=lambda x: [x, x], multiple=True)
    decomposes(halves)(lambda x: [x / 3, x - x / 3])

    def f(x):
        def step(c, _):
            return fad.cond(c[0] > 0.2, lambda: halves(c)[0], lambda: halves(c)[1]), None

        return fad.while_loop(lambda c: c[0] > 0.01, lambda c: halves(c)[1], fad.scan(step, x, None, length=3)[0])

    names = names_after(f, {"halves"})
    assert {"scan", "while", "cond"} <= names
    assert "halves" not in names


def test_jit_uses_a_decomposition_and_rejects_one_of_the_wrong_type(define):
    right, wrong = define("right", lambda x: pytest.fail("the host was called")), define("wrong", np.sin)
    decomposes(right)(lambda x: x + 1)
    decomposes(wrong)(lambda x: x[0])
    np.testing.assert_array_equal(fad.jit(right, backend="llvm")(X), X + 1)
    with pytest.raises(BackendError, match="the decomposition of wrong gives f64"):
        fad.jit(wrong, backend="llvm")(X)
