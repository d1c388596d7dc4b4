"""Each native elementwise op and cast against NumPy, on the awkward values of every dtype."""

import itertools

import numpy as np
import pytest

from fad.backends.llvm import TARGET, build
from fad.backends.llvm.operations import _RULES
from fad.backends.llvm.vector_math import FUNCTIONS
from fad.backends.loops import make_plan
from fad.core.ir import Equation, Program, Type, Var
from fad.core.primitive import PRIMITIVES, Primitive
from tests.helpers.handwritten import assert_same, interpret, program_of

DTYPES = ["?", "i1", "i4", "i8", "u1", "u8", "f4", "f8"]


def awkward(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.array([0.0, -0.0, 1, -1, 0.1, 0.5, -2.5, 3, 7.5, -6, 1e30, np.inf, -np.inf, np.nan], dtype)
    if dtype.kind == "b":
        return np.array([False, True] * 3)
    limits = np.iinfo(dtype)
    return np.array([n for n in (0, 1, -1, 2, 7, -7, 8, 33, 64, limits.min, limits.max) if n >= limits.min], dtype)


def bare_primitive(ufunc):
    """Back ends know a primitive by its name alone, so this needs none of the real one's rules."""
    primitive = object.__new__(Primitive)
    primitive.name, primitive.impl, primitive.elementwise = ufunc.__name__, ufunc, True
    return primitive


def ufuncs_of(dtype):
    names = {*_RULES[dtype.kind], *(FUNCTIONS if dtype.kind == "f" else [])}
    ufuncs = [getattr(np, name) for name in sorted(names) if isinstance(getattr(np, name, None), np.ufunc)]
    return [ufunc for ufunc in ufuncs if any(types.startswith(dtype.char * ufunc.nin + "-") for types in ufunc.types)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_ufuncs(dtype, in_a_loop):
    values, ufuncs = awkward(dtype), ufuncs_of(np.dtype(dtype))
    pairs = np.array(list(itertools.product(values, values))).T.copy()
    inputs = [Var(Type(pairs.shape[1:] if in_a_loop else (), values.dtype)) for _ in pairs]
    with np.errstate(all="ignore"):
        want = [ufunc(*pairs[: ufunc.nin]) for ufunc in ufuncs]
    outputs = [Var(Type(inputs[0].type.shape, x.dtype)) for x in want]
    equations = [Equation(bare_primitive(u), tuple(inputs[: u.nin]), (v,), {}) for u, v in zip(ufuncs, outputs)]
    program = Program(inputs, equations, outputs)
    assert "host" not in repr(make_plan(program, TARGET))
    run = build(program)
    got = run(*pairs) if in_a_loop else map(np.array, zip(*(run(*pair) for pair in pairs.T)))
    for ufunc, x, y in zip(ufuncs, got, want):
        rounds = ufunc.__name__ in FUNCTIONS and y.dtype.kind == "f"
        np.testing.assert_allclose(x, y, 8 * np.finfo(y.dtype).eps) if rounds else np.testing.assert_equal(x, y, ufunc)
        if y.dtype.kind == "f" and ufunc.__name__ not in ("maximum", "minimum", "fmax", "fmin"):
            np.testing.assert_array_equal(np.signbit(x[y == 0]), np.signbit(y[y == 0]), ufunc)


@pytest.mark.parametrize("source", [*DTYPES, "f2", "c8"])
def test_casts(source):
    x = np.tile([0, 1, 2.75, 100, 127], 7).astype(source)
    signed = np.tile([0, -1, 2.75, -100.5, 127], 7).astype(source if np.dtype(source).kind in "if" else "i2")

    def f(w, x, signed):
        anywhere = [w.cast(x, dtype=np.dtype(dtype)) for dtype in [*DTYPES, "i2", "u2", "u4", "f2", "c16"]]
        return anywhere + [w.cast(signed, dtype=np.dtype(dtype)) for dtype in ["?", "i1", "i8", "f4", "f8"]]

    program = program_of(f, x, signed)
    assert_same(build(program)(x, signed), interpret(program, x, signed))


@pytest.mark.parametrize("shape", [(), (21,)])
def test_scale_is_zero_where_a_factor_is(shape):
    run = build(program_of(lambda w, a, b: w.scale(a, b), shape, shape))
    for a, b, want in [(0, np.inf, 0), (np.nan, 0, 0), (np.nan, 2, np.nan), (np.inf, -2, -np.inf), (3, 2, 6)]:
        np.testing.assert_array_equal(run(np.full(shape, float(a)), np.full(shape, float(b)))[0], want)


def test_a_value_is_the_same_in_every_kernel_that_recomputes_it():
    def f(w, x):
        y = w.add(w.multiply(w.tanh(x), x), w.exp(x))
        return [y, *(w.slice(w.add(w.multiply(w.tanh(x), x), w.exp(x)), index=(n,)) for n in range(3))]

    run = build(program_of(f, (50,)))
    for x in np.random.default_rng(0).normal(size=(20, 50)):
        vector, *scalars = run(x)
        assert list(vector[:3]) == scalars


def test_every_native_name_is_a_ufunc_or_a_primitive():
    names = {name for rules in _RULES.values() for name in rules} - {"clamp"}
    assert all(name in PRIMITIVES or isinstance(getattr(np, name), np.ufunc) for name in names)
