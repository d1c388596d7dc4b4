"""The rows of the rule table, and the ways to run one."""

import itertools

import numpy as np

import fad
from tests.table import Sample, all_rows

ROWS = all_rows()


def assert_same(got, want, row, dtype="float64"):
    got, want = fad.tree.leaves(got), fad.tree.leaves(want)
    assert len(got) == len(want)
    tolerance = row.tolerance * (3e-4 if dtype == "float32" else 1e-10)
    for a, b in zip(map(np.asarray, got), map(np.asarray, want), strict=True):
        size = np.abs(b[np.isfinite(b)].astype(complex)).max(initial=0.01)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * size, strict=True)


def plain(row):
    """The row's function on copies, since some rows write to their arguments."""
    return lambda *args: row.f(*[a.copy() for a in args])


def of_samples(row, args):
    """The row as a function of its floating arguments alone, and those."""
    floating = [isinstance(a, Sample) for a in row.args]

    def f(*xs):
        supply = iter(xs)
        return plain(row)(*[next(supply) if is_float else a for a, is_float in zip(args, floating, strict=True)])

    return f, list(itertools.compress(args, floating))


def with_derivatives(row):
    """The value, a tangent and the cotangents: one function that uses all of a row's rules."""

    def run(*args):
        f, xs = of_samples(row, args)
        value, tangent = fad.jvp(f, xs, [np.cos(3 * x) for x in xs])
        return value, tangent, fad.vjp(f, *xs)[1](tangent)

    return run
