"""Reductions, sorting and their kin give NumPy's values, shapes and dtypes, whatever the keywords and the data."""

import functools
import itertools

import numpy as np
import pytest

import fad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

rng = np.random.default_rng(0)
CUBE = rng.integers(-3, 4, (3, 4, 2)) / 2  # with ties and zeros
GAPS = np.where(rng.random(CUBE.shape) < 0.3, np.nan, CUBE)
GAPS[1, :, 0] = np.nan
MASK = rng.random((4, 2)) < 0.7
REALS = [CUBE, GAPS, CUBE.astype("f4"), (2 * CUBE).astype("i2")]
NUMBERS = [*REALS, CUBE + 1j * CUBE[::-1], CUBE > 0]
METHODS = [
    "inverted_cdf",
    "averaged_inverted_cdf",
    "closest_observation",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "linear",
    "median_unbiased",
    "normal_unbiased",
    "lower",
    "higher",
    "midpoint",
    "nearest",
]


def agrees(f, *args, reference=None, **options):
    """With every argument traced, `f` gives what it gives on arrays, or raises the same kind of error.

    A `reference` takes the place of `f` on arrays.
    """

    def call(*args):
        return f(*args, **options)

    try:
        want = (reference or f)(*args, **options)
    except (TypeError, ValueError, IndexError, ZeroDivisionError, RuntimeError) as error:
        kind = next(k for k in type(error).__mro__ if k.__module__ == "builtins")
        with pytest.raises(kind):
            fad.make_program(call)(*args)(*args)
        return
    got = fad.make_program(call)(*args)(*args)
    for a, b in zip(fad.tree.leaves(got), fad.tree.leaves(want), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        tolerance = 1e-5 if any(np.asarray(x).dtype == "f4" for x in (b, *args)) else 1e-11
        note = f"{f} {options} {[np.asarray(x).dtype for x in args]}"
        np.testing.assert_allclose(a, b, tolerance, tolerance, strict=True, err_msg=note)


def arctan2_reduceat(x, starts, axis=0):
    """By its definition, since NumPy's own is wrong on processors with AVX-512."""
    if starts.max() >= x.shape[axis]:
        raise IndexError(starts.max())
    rows = np.moveaxis(x.astype(np.arctan2(x, x).dtype), axis, 0)
    spans = zip(starts, [*starts[1:], len(rows)])
    return np.stack([functools.reduce(np.arctan2, rows[a : max(b, a + 1)]) for a, b in spans], axis)


@pytest.mark.parametrize(
    "name",
    [
        "prod",
        "ptp",
        "var",
        "std",
        "average",
        "median",
        "nansum",
        "nanprod",
        "nanmean",
        "nanvar",
        "nanstd",
        "nanmax",
        "nanmin",
        "nanmedian",
    ],
)
def test_reductions(name):
    for x in NUMBERS:
        for axis, keepdims in [(None, False), (1, True), ((2, 0), False), (3, False)]:
            agrees(getattr(np, name), x, axis=axis, keepdims=keepdims)
    agrees(getattr(np, name), np.float64(2))
    agrees(getattr(np, name), np.empty((0, 2)), axis=0)


def test_reductions_with_where_initial_and_ddof():
    for x in REALS:
        for f in (np.prod, np.max, np.nansum, np.nanprod, np.nanmax, np.nanmin):
            agrees(lambda x, m, f=f: f(x, 1, where=m, initial=1), x, MASK)
        for f, ddof in itertools.product((np.var, np.std, np.nanvar, np.nanstd), (0, 1.5, 4)):
            agrees(lambda x, m, f=f, ddof=ddof: f(x, 1, where=m, ddof=ddof), x, MASK)
            agrees(f, x, axis=0, dtype="f8", correction=ddof)
        agrees(np.nanmean, x, axis=1, where=MASK)
        agrees(np.nanargmax, x, axis=1)
        agrees(np.nanargmin, x, keepdims=True)
    agrees(np.var, CUBE, ddof=1, correction=1)


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "nancumsum", "nancumprod", "sort", "argsort"])
def test_along_an_axis(name):
    for x, axis in itertools.product([*NUMBERS, np.float64(2), np.empty((0, 2))], (None, 0, -1)):
        agrees(getattr(np, name), x, axis=axis)


def test_weights_and_covariances():
    w, x = rng.random((2, 3)), rng.normal(size=(3, 5))
    for axis in (None, (2, 0), (0, 2)):
        agrees(lambda x, w, axis=axis: np.average(x, axis, w, True, keepdims=True), CUBE, w)
    agrees(lambda x, w: np.average(x, weights=w), np.ones(2), np.array([1.0, -1.0]))
    for options in ({}, {"rowvar": False}, {"dtype": "f4"}):
        for args in [(x,), (x[0],), (x[0], x[1]), (x, x**2), (x.astype("f4"),), (CUBE,), (x[:, :1],)]:
            agrees(np.cov, *args, **options)
            agrees(np.corrcoef, *args, **options)
    for counts, ddof in itertools.product(([1, 2, 0, 3, 1], [1, -2, 1, 1, 1], [1.5] * 5, [1]), (None, 0, 2)):
        agrees(lambda x, f, a, ddof=ddof: np.cov(x, ddof=ddof, fweights=f, aweights=a), x, np.array(counts), x[0] ** 2)
    agrees(np.cov, x, bias=True)


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "multiply",
        "maximum",
        "fmin",
        "logaddexp",
        "hypot",
        "subtract",
        "arctan2",
        "copysign",
        "logical_and",
        "logical_xor",
        "bitwise_and",
    ],
)
def test_ufunc_methods(name):
    ufunc = getattr(np, name)
    reduceat = arctan2_reduceat if ufunc is np.arctan2 else None
    for x in (CUBE, GAPS, (2 * CUBE).astype("i4"), CUBE > 0) if name != "logaddexp" else (CUBE, GAPS):
        if name in ("hypot", "arctan2", "copysign") and x.dtype.kind != "f":
            continue
        agrees(ufunc.reduce, x)
        agrees(ufunc.reduce, x, axis=None, keepdims=True)
        agrees(ufunc.reduce, x[:1])
        agrees(ufunc.reduce, x[:0])
        agrees(ufunc.reduce, x, axis=1, initial=1)
        agrees(ufunc.reduce, x, axis=1, initial=1, where=MASK)
        agrees(ufunc.accumulate, x, axis=1)
        agrees(ufunc.reduceat, x, np.array([0, 3, 1, 1]), axis=1, reference=reduceat)
    agrees(ufunc.reduceat, REALS[3], np.array([0, 3]), reference=reduceat)


@pytest.mark.parametrize("method", METHODS)
def test_quantiles(method):
    levels = np.arange(9) / 8
    for x in REALS:
        agrees(np.quantile, x, levels, axis=1, method=method)
        agrees(np.nanquantile, x, levels[1:].reshape(2, 4), method=method)
        agrees(np.percentile, x, q=35, axis=(0, 2), keepdims=True, method=method)
        agrees(np.nanpercentile, x, q=[0, 50, 100], axis=1, method=method)
    agrees(np.quantile, CUBE[:1], levels, axis=0, method=method)
    agrees(np.quantile, REALS[3], q=1, method=method)


def test_weighted_and_invalid_quantiles():
    levels = np.arange(5) / 4
    for f, x, w in itertools.product((np.quantile, np.nanquantile), (CUBE, GAPS[::2]), ([1, 2, 1, 4], [1, -1, 1, 1])):
        agrees(
            lambda x, q, w, f=f: f(x, q, 1, method="inverted_cdf", weights=w),
            x,
            levels,
            np.broadcast_to(np.array(w)[:, None], x.shape),
        )
    # An element of no weight is never chosen, which NumPy 2.0 gets wrong at 0.
    weighted = fad.jit(lambda x, w: np.quantile(x, levels, method="inverted_cdf", weights=w))
    np.testing.assert_array_equal(weighted(np.arange(4.0), np.array([0, 1, 1, 0])), [1, 1, 1, 2, 2])
    agrees(np.quantile, CUBE, np.array([0.5, 1.5]))
    agrees(np.percentile, CUBE, q=-1)
    agrees(np.quantile, CUBE, q=0.5, method="best")
    agrees(np.quantile, CUBE + 1j, q=0.5)


def test_sorting_and_searching():
    long = rng.integers(0, 200, (2, 700)).astype(float)
    for x in (long, rng.normal(size=700), GAPS):
        agrees(np.argsort, x, stable=True)
        agrees(np.partition, x, kth=1)
        agrees(np.argpartition, x, kth=[0, -2], axis=None)
    agrees(np.partition, CUBE, kth=2)
    agrees(np.sort, CUBE, kind="bogus")
    agrees(np.lexsort, CUBE, axis=0)
    agrees(np.sort_complex, REALS[3])
    table = np.array([-1, 0, 0, 1.5, np.nan])
    for side in ("left", "right", "middle"):
        agrees(np.searchsorted, table, GAPS, side=side)
    agrees(lambda t, v, s: np.searchsorted(t, v, sorter=s), table[::-1], np.float64(0), np.arange(5)[::-1])
    for bins, right in itertools.product((table[:4], table[3::-1], np.array([0, 2, 1])), (False, True)):
        agrees(np.digitize, GAPS, bins, right=right)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_batch_of_tables(side):
    tables, values = np.sort(GAPS), GAPS[:, ::-1]
    got = fad.vmap(fad.vmap(lambda t, v: np.searchsorted(t, v, side), (0, None)), (None, 0))(tables[:, 0], values)
    np.testing.assert_array_equal(got, [[np.searchsorted(t, v, side) for t in tables[:, 0]] for v in values])


def test_sets():
    for x in [*NUMBERS, np.empty(0), np.float64(1)]:
        agrees(lambda x: np.unique(x, True, True, True), x)
        agrees(np.unique, x, equal_nan=False)
        agrees(lambda x: (np.unique_all(x), np.unique_counts(x).counts, np.unique_inverse(x).values), x)
        agrees(lambda x: np.sort(np.unique_values(x)), x)
        for other in (GAPS[0, 0], np.array([1, 7, 1, 0]), np.empty(0)):
            for f in (np.union1d, np.setdiff1d, np.setxor1d, np.isin):
                agrees(f, x, other)
            agrees(np.intersect1d, x, other, return_indices=True)
    agrees(lambda x: np.unique(x, True, False, True, axis=1), CUBE[:, [2, 0, 2, 1, 0]])
    for f in (np.setdiff1d, np.setxor1d, np.intersect1d):
        agrees(f, np.array([3.0, 1, 2]), np.array([2.0, 5]), assume_unique=True)


def test_histograms():
    for x in (CUBE, CUBE.astype("f4"), REALS[3], GAPS, np.ones(3), np.empty(0)):
        for bins, limits in itertools.product((6, "auto", [-1, 0, 0.5, 1], 0, [1, 0]), (None, (-1, 1), (1, 0))):
            agrees(np.histogram, x, bins=bins, range=limits)
        agrees(lambda x, w: np.histogram(x, 3, (0, 1), True, w), x, np.ones_like(x))
    for points in (CUBE.reshape(-1, 2), CUBE.reshape(-1, 2).astype("f4")):
        for bins in (3, [2, 3], [[-1, 0, 1], 2], [-1, 0, 1]):
            agrees(np.histogramdd, points, bins=bins, density=True)
            agrees(np.histogram2d, *points.T, bins=bins, range=[(-1, 1), (0, 2)])
    agrees(np.histogramdd, CUBE.ravel())
    for labels in ([3, 0, 3], [1, -1, 0], [0.5, 1, 1]):
        agrees(np.bincount, np.array(labels))
        agrees(np.bincount, np.array(labels), np.ones(3, "f4"), minlength=2)


def test_sampled_functions():
    t = np.array([0.0, 0.5, 2.0, 2.25])
    for x in NUMBERS:
        agrees(np.diff, x, n=2, axis=1, append=1)
        agrees(np.ediff1d, x, to_begin=[1, 2], to_end=0.5)
        agrees(lambda y, t: np.trapezoid(y, t, axis=1), x, t)
        agrees(np.trapezoid, x, x)
    for x, order in itertools.product(NUMBERS[:5], (1, 2)):
        agrees(np.gradient, x, edge_order=order)
        agrees(lambda x, order=order: np.gradient(x, 0.5, np.arange(4), axis=(0, 1), edge_order=order), x)
    for x, order in itertools.product((CUBE, REALS[2], REALS[3]), (1, 2)):
        agrees(np.gradient, x, t, axis=1, edge_order=order)
    for x, period, discont in itertools.product(REALS, (2, 3, 1.0), (None, 1.75)):
        agrees(np.unwrap, x, period=period, discont=discont, axis=1)
    points = np.array([-np.inf, -1, 0, 0.25, 0.5, 1, 2, 2.25, 3, np.nan])
    for fp in (t**2, np.array([-np.inf, 1, np.inf, np.inf]), np.array([1, np.nan, 2, 3]), t + 1j, np.arange(3)):
        agrees(np.interp, points, t, fp)
        agrees(np.interp, points, t, fp, left=7, right=-7)
    agrees(np.interp, points, np.array([0, 1, 1, 2]), t)
    agrees(np.interp, points, t[:1], t[:1], left=3)
    agrees(np.interp, points[1:], t, t, period=-1.1)
    agrees(np.interp, np.float32(1), t, t, period=0)


def test_polynomials():
    for p in (np.array([2.0, -3, 0, 1.5]), np.array([2, 1, 3], "f4"), np.array([1, 2]), np.array([1j, 2, 1])):
        for f in (np.polyadd, np.polysub, np.polymul, np.polydiv, np.polyval):
            agrees(f, p, np.array([2, 0.25, 3], "f4"))
        for m in (0, 1, 5, -1):
            agrees(np.polyder, p, m=m)
            agrees(np.polyint, p, m=m, k=2)
            agrees(np.vander, p, N=m)
        agrees(np.poly, p)
        for padding in ((0, 0), (1, 2)):
            agrees(np.roots, np.pad(p, padding))
    for p in (np.zeros(2), np.ones(1), np.ones((2, 2))):
        agrees(np.roots, p)
    for matrix in (np.eye(3), CUBE[:, :3, 0], CUBE[:, :3, 0].astype("f4"), np.diag([1j, -1j]), CUBE[0]):
        agrees(np.poly, matrix)
    for x, options in itertools.product(
        (np.arange(4), np.arange(4, dtype="f4") ** 2), ({}, {"full": True}, {"cov": "unscaled"}, {"cov": True})
    ):
        agrees(np.polyfit, x, CUBE[0], deg=1, **options)
        agrees(np.polyfit, x, CUBE[0, :, 0], deg=3, w=[1, 2, 2, 1], **options)
    agrees(np.poly, np.array([1 + 2j, 3, 1 - 2j]))
    agrees(lambda x: np.poly1d([1, 2, 3])(x), CUBE)
