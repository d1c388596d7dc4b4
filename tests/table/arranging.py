"""Shapes, joining, selection, padding, grids and the functions that write in place."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import fad.numpy as fnp
from tests.table import positive, real, row

PICKS = np.array([2, 0, 2, -1])
PAIRS = np.array([[0, 1], [1, 1]])
MASK = np.array([[True, False, True], [False, True, True]])
ONE = np.array(1)


def writing(write):
    """Write to an array that is traced whichever argument is."""

    def run(x, v, *others):
        y = x + 0 * v.sum()
        write(y, v, *others)
        return y

    return run


def strided(x):
    y = x.copy()
    rows, columns = y.strides
    patches = fnp.lib.stride_tricks.as_strided(y, (2, 3, 2, 2), y.strides * 2)
    fnp.lib.stride_tricks.as_strided(y, (3,), (rows + columns,))[1:] *= x[0, 1]
    return patches, fnp.lib.stride_tricks.as_strided(y[::-1, 1:], (2, 3), (0, -rows))


def reinterpreted(x):
    y = x.copy()
    z = y.view(np.result_type(y, 1j))
    z[0] *= z[1]
    z.view(y.dtype)[:, 1] += x[:, 0]
    return y, z


def mirror_sum(line, widths, axis, options):
    line[: widths[0]] = line.sum() * options["scale"]


def smooth(x):
    return np.piecewise(x, [x < -1, x > 0.5], [np.sin, lambda x: np.exp(x) * x, 2.0])


ROWS = [
    row("atleast_1d", lambda x: np.atleast_1d(x, x[0]), real(2)),
    row("atleast_2d", lambda x: (np.atleast_2d(x), np.atleast_2d(x[0])), real(2)),
    row("atleast_3d", lambda x: np.atleast_3d(x, x[0], x[0, 0]), real(2, 3)),
    row("broadcast_arrays", np.broadcast_arrays, real(2, 1), real(3)),
    row("fliplr", np.fliplr, real(2, 3)),
    row("flipud", np.flipud, real(2, 3)),
    row("rot90", lambda x: [np.rot90(x, k, (2, 0)) for k in range(-1, 3)], real(2, 2, 3)),
    row("rollaxis", lambda x: (np.rollaxis(x, 2), np.rollaxis(x, 0, 3)), real(2, 3, 2)),
    row("matrix_transpose", lambda x: (np.matrix_transpose(x), np.linalg.matrix_transpose(x), x.mT), real(2, 2, 3)),
    row("vstack", lambda x, y: np.vstack([x, y]), real(2, 3), real(3), complex=True),
    row("hstack", lambda x: (np.hstack([x, x]), np.hstack([x[0], x[1, 1], 2.0], dtype=x.dtype)), real(2, 3)),
    row("dstack", lambda x: (np.dstack([x, x * x]), np.dstack(x)), real(2, 3)),
    row("column_stack", lambda x, y: np.column_stack([x, y]), real(2, 3), real(2)),
    row("append", lambda x, y: (np.append(x, y), np.append(x, y[None], 0)), real(2, 3), real(3)),
    row("block", lambda x, y: (np.block([[x, x], [y, y[:2], y[0]]]), np.block([y, y[0]])), real(2, 3), real(3)),
    row("vsplit", lambda x: np.vsplit(x, 2), real(2, 3)),
    row("hsplit", lambda x: np.hsplit(x, [1]) + np.hsplit(x[0], 3), real(2, 3)),
    row("dsplit", lambda x: np.dsplit(x, 2), real(1, 2, 2)),
    row("unstack", lambda x: np.unstack(x, axis=1) if hasattr(np, "unstack") else x, real(3, 2)),
    row("roll, traced shift", lambda x, k: (np.roll(x, k), np.roll(x, (k, 2), (0, 1))), real(3, 3), ONE),
    row("take", lambda x, i: (x.take(i), x.take(i, 1), np.take(x, 3 * i, 0, mode="wrap")), real(2, 3), PICKS),
    row("take, clip", lambda x, i: np.take(x, [i, 2 * i], -1, mode="clip"), real(2, 3), PICKS, complex=True),
    row("take_along_axis", lambda x, i: np.take_along_axis(x, i, 1), real(2, 3), PAIRS, complex=True),
    row("choose", lambda x, i: (np.choose(i, x), np.choose(3 * i, [x[0], 1.5], mode="wrap")), real(2, 2), PAIRS),
    row("select", lambda x, y: np.select([x > 1, x > 0], [x * y, 3.0], y), real(2, 3), real(3)),
    row("compress", lambda x: (np.compress([1, 0, 1], x, 1), x.compress([False, True])), real(2, 3)),
    row("extract", lambda x: np.extract(x > 0, x), real(2, 3), dynamic=True),
    row("trim_zeros", lambda x: np.trim_zeros(np.pad(x, (1, 2))), real(3), dynamic=True),
    row(
        "delete", lambda x, i: (np.delete(x, [0, 2], 1), np.delete(x, np.s_[::2]), np.delete(x, -i, 0)), real(2, 3), ONE
    ),
    row("insert", lambda x, v: (np.insert(x, [2, 0], v, 1), np.insert(x, 1, v, 1)), real(2, 3), real(2)),
    row("insert, traced place", lambda x, v, i: np.insert(x, -i, v), real(3), real(2), ONE),
    row("repeat", lambda x: (np.repeat(x, 2), x.repeat(2, 0), np.repeat(x, [1, 0, 2], 1)), real(2, 3), complex=True),
    row("tile", lambda x: (np.tile(x, 2), np.tile(x, (2, 1, 2))), real(2, 3)),
    row("resize", lambda x: (np.resize(x, (2, 4)), np.resize(x, 4)), real(2, 3)),
    row("flatnonzero", lambda x: (np.flatnonzero(x > 0), np.argwhere(x > 0)), real(2, 3), dynamic=True),
    row("count_nonzero", lambda x: (np.count_nonzero(x > 0, 1), np.count_nonzero(x, 0, keepdims=True)), real(2, 3)),
    row("ix_", lambda x, i: x[np.ix_([1, 0], i)], real(2, 3), PICKS),
    row("unravel_index", lambda x: np.ravel_multi_index(np.unravel_index(x.argmax(), x.shape), (2, 4)), real(2, 3)),
    row("diagonal", lambda x: (x.diagonal(), np.diagonal(x, 1, 2, 0), np.diagonal(x, -5)), real(3, 2, 3)),
    row("trace, method", lambda x: x.trace(1), real(3, 3)),
    row("linalg.diagonal", lambda x: np.linalg.diagonal(x, offset=-1), real(2, 3, 3)),
    row("diag", lambda x: (np.diag(x, 1), np.diag(x[0]), np.diag(x[1], -1)), real(2, 3), complex=True),
    row("diagflat", lambda x: np.diagflat(x, 1), real(2, 2)),
    row("tril", lambda x: (np.tril(x), np.tril(x[0, 0], -1), x[0][np.tril_indices_from(x[0])]), real(2, 2, 3)),
    row("triu", lambda x, k: (np.triu(x), np.triu(x, k)), real(3, 3), ONE),
    row(
        "lib.stride_tricks.sliding_window_view",
        lambda x: (sliding_window_view(x, (2, 3)), sliding_window_view(x, 9, 1)),
        real(2, 10),
    ),
    row("pad, statistics", lambda x: [np.pad(x, (1, 2), m) for m in ("maximum", "minimum", "mean")], real(2, 3)),
    row("pad, median", lambda x: np.pad(x, 1, "median", stat_length=(3, 2)), real(4)),
    row("pad, ramp", lambda x, c: fnp.pad(x, (2, 1), "linear_ramp", end_values=c), real(2, 2), real(2)),
    row("pad, odd", lambda x: [np.pad(x, (1, 7), m, reflect_type="odd") for m in ("reflect", "symmetric")], real(3)),
    row("pad, function", lambda x: np.pad(x, 1, mirror_sum, scale=2), real(1, 2)),
    row("linspace", lambda a, b: (np.linspace(a, b, 3, axis=1), np.linspace(0, b, 3, False, True)), real(2), real()),
    row("logspace", lambda a, b: (np.logspace(a, 1, 3), np.logspace(0, a[0], 3, base=b)), real(2), positive(2)),
    row("geomspace", lambda a, b: np.geomspace(-a, -b, 4, axis=-1), positive(2), positive(), complex=True),
    row(
        "meshgrid", lambda x, y: (*np.meshgrid(x, y), *np.meshgrid(x, y, sparse=True, indexing="ij")), real(2), real(3)
    ),
    row("apply_along_axis", lambda x: np.apply_along_axis(lambda v, k: v[:, None] * v[k:], 0, x, 1), real(3, 2)),
    row("apply_over_axes", lambda x: np.apply_over_axes(np.sum, x, (0, -1)), real(2, 3, 2)),
    row("piecewise", smooth, real(2, 3)),
    row("piecewise, centred", lambda x: np.piecewise(x, x > -1, [lambda v: v - v.mean()]), real(5), dynamic=True),
    row("copyto", writing(lambda y, v, m: np.copyto(y, v, where=m)), real(2, 3), real(3), MASK),
    row("put", writing(lambda y, v, i: y.T.put(i, v)), real(2, 3), real(3), PICKS),
    row("putmask", writing(lambda y, v, m: np.putmask(y, m, v)), real(2, 3), real(4), MASK),
    row("place", writing(lambda y, v, m: np.place(y, m, v)), real(2, 3), real(3), MASK),
    row("fill_diagonal", writing(lambda y, v: np.fill_diagonal(y, v, wrap=True)), real(5, 2), real(3)),
    row("put_along_axis", writing(lambda y, v, i: np.put_along_axis(y, i, v, 1)), real(2, 3), real(2), PAIRS),
    *[
        row(
            f"ufunc.at, {f.__name__}", writing(lambda y, v, i, f=f: f.at(y, np.s_[:, i], v)), real(2, 3), real(4), PICKS
        )
        for f in (np.add, np.subtract, np.multiply, np.maximum, np.minimum)
    ],
    row("ufunc.at, divide", writing(lambda y, v: np.divide.at(y, PICKS, v)), real(3), positive(4)),
    row("ufunc.outer", lambda x, y: (np.subtract.outer(x, y), np.maximum.outer(y, y[0])), real(2, 2), real(3)),
    row("lib.stride_tricks.as_strided", strided, real(3, 4), complex=True),
    row("view, complex", reinterpreted, real(2, 4)),
    row("flat", writing(lambda y, v: y.T.flat.__setitem__(np.s_[1:], v * y.flat[-1])), real(2, 3), real(2)),
    row("sort, in place", writing(lambda y, v: y[:, ::-1].sort()), real(2, 3), real()),
    row("logical_and", lambda x: [f(x > 0, x > 1) for f in (np.logical_and, np.logical_or, np.logical_xor)], real(4)),
    row("logical_not", lambda x: np.logical_not(x > 0), real(4)),
    row("left_shift", lambda x, i: (i << x.argmax(), i >> 1, i ^ x.argmin()), real(3), PICKS),
    row("getitem, scalar mask", lambda x: (x[True], x[:, False], x[0, True, [1, 2]], x[..., np.True_]), real(2, 3)),
]
