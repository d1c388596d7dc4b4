"""What every row of the rule table must pass."""

import itertools
import pickle

import numpy as np
import pytest

import fad
from tests.helpers.rows import ROWS, assert_same, of_samples, plain, with_derivatives
from tests.table import Sample

each_row = pytest.mark.parametrize("row", ROWS, ids=[r.name for r in ROWS])
CASES = [(r, d) for r in ROWS for d in ("float64", "float32", "complex128")[: 2 + r.complex]]
each_case = pytest.mark.parametrize(("row", "dtype"), CASES, ids=[f"{r.name}-{d}" for r, d in CASES])


@each_case
def test_value_shape_and_dtype_are_numpys(row, dtype):
    args = row.draw(0, dtype)
    f, xs = of_samples(row, args)
    want = plain(row)(*args)
    assert_same(fad.vjp(f, *xs)[0], want, row, dtype)
    assert_same(fad.make_program(row.f)(*args)(*args), want, row, dtype)
    assert_same(args, row.draw(0, dtype), row)


@each_case
def test_derivatives(row, dtype):
    if dtype == "float32":  # too coarse for differences, so float64 at the same point is the reference
        args = row.draw(0, dtype)
        wide = [a.astype("f8") if isinstance(s, Sample) else a for a, s in zip(args, row.args, strict=True)]
        got, want = with_derivatives(row)(*args), with_derivatives(row)(*wide)
        assert [g.dtype for g in got[2]] == [np.float32] * len(got[2])
        assert_same(got, fad.tree.map(lambda w, g: np.asarray(w, np.asarray(g).dtype), want, got), row, dtype)
    else:
        f, xs = of_samples(row, row.draw(0, dtype))
        if any(np.asarray(y).dtype.kind in "fc" for y in fad.tree.leaves(f(*xs))):
            fad.testing.check_grads(f, xs, order=2, rtol=3e-6 * row.tolerance)
        else:
            assert not any(g.any() for g in with_derivatives(row)(*row.draw(0, dtype))[2])


@each_row
def test_each_argument_alone(row):
    """The others are then plain constants, and the rules meet symbolic zeros."""
    f, xs = of_samples(row, row.draw(0))
    directions = [np.cos(3 * x) for x in xs]
    tangent = fad.jvp(f, xs, directions)[1]
    assert_same(fad.linearize(f, *xs)[1](*directions), tangent, row)
    for i, cotangent in enumerate(fad.vjp(f, *xs)[1](tangent) if len(xs) > 1 else ()):

        def alone(x, i=i):
            return f(*xs[:i], x, *xs[i + 1 :])

        only = [d if k == i else np.zeros_like(d) for k, d in enumerate(directions)]
        assert_same(fad.jvp(alone, (xs[i],), (directions[i],))[1], fad.jvp(f, xs, only)[1], row)
        assert_same(fad.vjp(alone, xs[i])[1](tangent)[0], cotangent, row)


@each_row
def test_vmap_against_a_loop(row):
    run, batch = with_derivatives(row), [row.draw(seed) for seed in range(3)]
    for k, arg in enumerate(row.args):
        if not isinstance(arg, Sample) and arg.ndim:
            batch[1][k] = np.ascontiguousarray(arg[..., ::-1])
    if row.dynamic:  # the members have to agree on the shape of the result
        batch = [batch[0]] * 3
    choices = list(itertools.product((0, -1, None), repeat=len(row.args)))[:-1]
    for axes in choices if len(choices) < 9 else [c for c in choices if not {0, -1} <= set(c)]:
        calls = [[batch[0 if axis is None else n][k] for k, axis in enumerate(axes)] for n in range(3)]
        stacked = [
            xs[0] if a is None else np.stack(xs, a) for xs, a in zip(zip(*calls, strict=True), axes, strict=True)
        ]
        want = fad.tree.map(lambda *leaves: np.stack(leaves), *[run(*call) for call in calls])
        assert_same(fad.vmap(run, axes)(*stacked), want, row)


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
@each_case
def test_back_end_against_the_interpreter(row, dtype, backend):
    run = with_derivatives(row)
    compiled = fad.jit(run, backend=backend)
    for seed in (0, 1):
        args = row.draw(seed, dtype)
        assert_same(compiled(*args), run(*args), row, dtype)
    assert compiled._variants, "its guards failed at once, so jit only interpreted it"


@each_row
def test_program_pickles(row):
    args = row.draw(0)
    program = pickle.loads(pickle.dumps(fad.make_program(with_derivatives(row))(*args)))
    assert_same(program(*args), with_derivatives(row)(*args), row)
