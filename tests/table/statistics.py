"""Products, running totals, statistics, sorting, sets, histograms, sampled functions and polynomials."""

import numpy as np

import fad.numpy as fnp  # for the arguments that NumPy does not dispatch on
from tests.table import Sample, positive, real, row

MASK = np.array([[True, False, True], [False, True, True]])
LABELS = np.array([2, 0, 2, 1, 0])


def gaps(x):
    return np.where(MASK, x, np.nan)


def knots(n):
    return Sample((n,), -0.2, 0.2, lambda x: x + np.linspace(-1.5, 1.5, n))


def twice(x):
    return np.concatenate([x, x[:2]])


ROWS = [
    row("prod", lambda x: (np.prod(x), x.prod((0, 2), keepdims=True)), real(2, 3, 2), complex=True),
    row("prod, where and empty", lambda x: (x.prod(1, where=MASK, initial=2.0), x[:0].prod(0)), real(2, 3)),
    row("cumsum", lambda x: (np.cumsum(x), x.cumsum(0)), real(3, 3), complex=True),
    row("cumprod", lambda x: (np.cumprod(x), x.cumprod(0)), real(2, 3), complex=True),
    *[
        row(f.__name__, lambda x, f=f: f(x, axis=0, include_initial=True), real(3, 2))
        for name in ("cumulative_sum", "cumulative_prod")
        if (f := getattr(np, name, None))
    ],
    row("ptp", lambda x: np.ptp(x, 1, keepdims=True), real(2, 3)),
    row("var", lambda x, m: (x.var(0, ddof=1), np.var(x, where=MASK, mean=m)), real(2, 3), real(), complex=True),
    row("std", lambda x: (x.std(), np.std(x, -1, correction=1, keepdims=True)), real(2, 3), complex=True),
    row("average", lambda x, w: np.average(x, 1, w, returned=True), real(2, 3), positive(3), complex=True),
    row("cov", lambda x, y: np.cov(x, y), real(2, 4), real(4), complex=True),
    row("cov, weights", lambda x, w: np.cov(x, None, False, fweights=[1, 3, 2], aweights=w), real(3, 2), positive(3)),
    row("corrcoef", np.corrcoef, real(2, 4), complex=True),
    *[
        row(f.__name__, lambda x, f=f: f(gaps(x), axis=1), real(2, 3))
        for f in (
            *(np.nansum, np.nanprod, np.nancumsum, np.nancumprod, np.nanmean, np.nanvar, np.nanstd),
            *(np.nanmax, np.nanmin, np.nanmedian),
        )
    ],
    row("nanargmax", lambda x: (np.nanargmax(gaps(x), 1), np.nanargmin(gaps(x))), real(2, 3)),
    row("ufunc.reduce", lambda x: [f.reduce(x, 1) for f in (np.add, np.fmax, np.logaddexp, np.subtract)], real(2, 3)),
    row("ufunc.accumulate", lambda x: [f.accumulate(x) for f in (np.maximum, np.logaddexp, np.divide)], positive(5)),
    row("ufunc.reduceat", lambda x: [f.reduceat(x, [0, 3, 1, 2], 1) for f in (np.add, np.minimum)], real(2, 5)),
    row("sort", lambda x: (np.sort(x, 0), np.sort(x, None), np.argsort(x)), real(3, 3), complex=True),
    row("sort_complex", np.sort_complex, real(4), complex=True),
    row("partition", lambda x: (np.partition(x, [1, -2], 0), x.argpartition(1)), real(5, 2)),
    row("lexsort", lambda x, k: np.lexsort((x, k)), real(5), LABELS),
    row(
        "searchsorted",
        lambda t, x: (np.searchsorted(t, x), np.digitize(x, t[::-1]), np.isin(x, t)),
        knots(4),
        real(2, 3),
    ),
    row("median", lambda x: (np.median(x), np.median(x, 1, keepdims=True)), real(2, 3), complex=True),
    row("quantile", lambda x, q: np.quantile(x, q, 0), real(4, 2), Sample((3,), 0.05, 0.95)),
    row(
        "quantile, weights",
        lambda x, w: np.quantile(x, 0.4, 1, method="inverted_cdf", weights=w),
        real(2, 3),
        positive(3),
    ),
    row("percentile", lambda x: [np.percentile(x, 30, method=m) for m in ("linear", "nearest", "hazen")], real(2, 3)),
    row("nanquantile", lambda x, q: np.nanquantile(gaps(x), q, 1), real(2, 3), Sample((2,), 0.05, 0.95)),
    row("nanpercentile", lambda x: np.nanpercentile(gaps(x), [10, 60]), real(2, 3)),
    row("unique", lambda x: np.unique(twice(x), True, True, True), real(3), dynamic=True, complex=True),
    row("union1d", lambda x, y: np.union1d(twice(x), y), real(3), real(2), dynamic=True),
    row("intersect1d", lambda x: np.intersect1d(x[:3], x[1:], return_indices=True), real(5), dynamic=True),
    row("setdiff1d", lambda x: np.setdiff1d(x[:3], x[2:]), real(5), dynamic=True),
    row("setxor1d", lambda x: np.setxor1d(x[:3], x[2:]), real(5), dynamic=True),
    row("bincount", lambda k, w: np.bincount(k, w, minlength=4), LABELS, real(5)),
    row("histogram", lambda x, w: np.histogram(x, 3, density=True, weights=w), real(6), positive(6)),
    row("histogram, edges", lambda x, e, w: np.histogram(x, e, weights=w), real(6), knots(4), real(6)),
    row("histogram2d", lambda x, w: np.histogram2d(*x, (2, 3), density=True, weights=w), real(2, 5), positive(5)),
    row("histogramdd", lambda x, w: np.histogramdd(x, 2, [(-1, 2), None, None], weights=w), real(5, 3), real(5)),
    row("histogram_bin_edges", lambda x: np.histogram_bin_edges(x, "scott"), real(9), dynamic=True),
    row("diff", lambda x, c: (np.diff(x, 2), np.diff(x, axis=0, prepend=c)), real(2, 4), real(), complex=True),
    row("ediff1d", lambda x, c: np.ediff1d(x, c, [1.0, 2.0]), real(2, 2), real()),
    row("gradient", lambda y, h, t: np.gradient(y, h, t, edge_order=2), real(3, 4), positive(), knots(4)),
    row("trapezoid", lambda y, t: (np.trapezoid(y, t, axis=0), np.trapezoid(y, dx=0.5)), real(3, 2), knots(3)),
    row("interp", np.interp, real(2, 3), knots(4), real(4)),
    row("interp, ends", lambda x, f: np.interp(x, [-1, 0, 1], f[:3], f[3], 2.0), real(6), real(4)),
    row(
        "interp, period", lambda x, t, p: fnp.interp(x, t, np.sin(t) + 1j * t, period=p), real(3), knots(3), positive()
    ),
    row("unwrap", lambda x, p: fnp.unwrap(x, axis=0, period=p), real(4, 2), positive()),
    row("vander", lambda x: (np.vander(x), np.vander(x, 4, True)), real(3), complex=True),
    row("polyval", np.polyval, real(3), real(2, 2), complex=True),
    *[row(f.__name__, f, real(4), positive(2)) for f in (np.polyadd, np.polysub, np.polymul)],
    row("polydiv", lambda u, v: [p[-2:] for p in np.polydiv(u, v)], real(4), positive(3), complex=True),
    row("polyder", lambda p: np.polyder(p, 2), real(4)),
    row("polyint", lambda p, k: fnp.polyint(p, 2, k), real(3), real(2)),
    row("poly", np.poly, real(3), complex=True),
    row("poly, matrix", np.poly, real(3, 3), complex=True),
    row("roots", lambda p: np.roots(p) + 0j, positive(4), complex=True),
    row("polyfit", lambda x, y, w: np.polyfit(x, y, 2, w=w, cov=True), knots(5), real(5, 2), positive(5)),
]
