"""The constructors, through `fad.numpy` and `like=`."""

import numpy as np

import fad.numpy as fnp
from tests.table import Sample, real, row


def placeholders(x):
    made = [fnp.zeros((2, 2), x.dtype), fnp.ones((2, 2), x.dtype, "F"), fnp.eye(2, dtype=x.dtype)]
    made += [fnp.identity(2, x.dtype), fnp.array([[1, 2], [3, 4]], x.dtype), fnp.zeros_like(np.eye(2, dtype=x.dtype))]
    for placeholder in made:
        placeholder[0] += x
    return made


ROWS = [
    row("array", lambda x: (fnp.array([[x[0], 1], x[1:]]), np.array(x, ndmin=2, like=x)), real(3), complex=True),
    *[
        row(f.__name__, lambda x, f=f: (f(x.T), f([x[0, 0], x[1, 1]]), f(x[0, 0], complex)), real(2, 3))
        for f in (fnp.asarray, fnp.asanyarray, fnp.ascontiguousarray, fnp.asfortranarray)
    ],
    row("require", lambda x: (fnp.require(x, requirements="FO"), np.require(x, complex, ["W"], like=x)), real(2, 3)),
    row("full", lambda x: (fnp.full((2, 3), x), np.full(2, x[0], complex, like=x)), real(3)),
    row("zeros, as placeholders", placeholders, real(2)),
    row("fromiter", lambda x: fnp.fromiter((v * v for v in x), x.dtype, 2), real(3)),
    row("arange", lambda x: fnp.arange(x[0], x[0] + 2.5 * x[1], x[1]), Sample((2,), 0.5, 1.5), dynamic=True),
    row("r_", lambda x: (fnp.r_[0.5, x, x[0], 1 : x[1] : 3j], fnp.c_[x, x], fnp.r_["1,2,0", x, x]), real(3)),
]
