"""Comparing traced calls with SciPy's own values."""

import numpy as np
from numpy.testing import assert_allclose

import fad


def assert_scipys(f, *args):
    """With each argument alone traced, so that SciPy's own objects meet traced points too."""
    for i, x in enumerate(args):
        found = fad.vjp(lambda x, i=i: f(*args[:i], x, *args[i + 1 :]), x)[0]
        for got, want in zip(fad.tree.leaves(found), fad.tree.leaves(f(*args)), strict=True):
            rtol = 1e-5 if want.dtype == np.float32 else 1e-9
            assert_allclose(got, want, rtol=rtol, atol=rtol, strict=True)
