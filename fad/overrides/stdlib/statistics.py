"""`statistics`. Its means and variances are NumPy's, and the rest is traced from its own source."""

from __future__ import annotations

import functools
import statistics
from types import FunctionType

import numpy as np

from fad.capture.runtime.callees import installed
from fad.core.overrides import FALLBACKS
from fad.overrides.stdlib.math import override_for_iterables

for _mean in (statistics.fmean, statistics.mean):
    override_for_iterables(_mean, np.mean)
for _original, _formula, _ddof in [
    (statistics.pvariance, np.var, 0),
    (statistics.variance, np.var, 1),
    (statistics.pstdev, np.std, 0),
    (statistics.stdev, np.std, 1),
]:
    override_for_iterables(_original, functools.partial(_formula, ddof=_ddof))

FALLBACKS["statistics"] = lambda f: installed(f, trusted=True) if isinstance(f, FunctionType | type) else f
