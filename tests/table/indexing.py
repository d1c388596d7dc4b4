"""Reading and writing parts of an array."""

import numpy as np

from tests.table import real, row

PICKS = np.array([2, 0, 2, -1])
PAIRS = np.array([[0, 1], [1, 1]])


def written(key):
    def write(x, v, *indices):
        y = x + 0 * v.sum()
        y[key(*indices)] = v
        return y

    return write


def accumulated(x):
    x[1:] += x[:-1] * x[0]
    return x


ROWS = [
    row("getitem", lambda x: (x[1], x[::-1, 1:], x[..., None, -1], x[1, 2], x[2:1]), real(3, 4), complex=True),
    row("getitem, array", lambda x, i: (x[i], x[:, i], x[1:, i], x[i, i], x[i, 1]), real(3, 3), PICKS, complex=True),
    row("getitem, arrays apart", lambda x, i: (x[i, :, i], x[0, ::2, i], x[None, :, i, i]), real(2, 3, 2), PAIRS),
    row("getitem, scalar", lambda x, i: (x[i], x[1:, i], x[i, i]), real(3, 3), np.array(-2)),
    row("getitem, mask", lambda x: (x[x > 0], x[:, x[0] > 0]), real(3, 4), dynamic=True),
    row("setitem", written(lambda: np.s_[::-2, 1:]), real(3, 4), real(3), complex=True),
    row("setitem, element", written(lambda: (1, -1)), real(3, 4), real()),
    row("setitem, repeated", written(lambda i: i), real(3, 2), real(4, 2), PICKS, complex=True),
    row("setitem, slice and array", written(lambda i: np.s_[1:, i]), real(3, 3), real(2, 4), PICKS),
    row("setitem, mask", written(lambda m: m), real(4), real(), PICKS > 0),
    row("iadd", accumulated, real(4)),
]
