"""Draws from a generator that the function seeds, which are smooth functions of their parameters."""

import numpy as np

from tests.table import positive, row


def _seeded(x):
    return np.random.default_rng(np.int64(1) + (np.sum(x) < 0))


ROWS = [
    row("random.normal", lambda x: _seeded(x).normal(x, x).astype(x.dtype), positive(3)),
    row("random.weibull", lambda x: _seeded(x).weibull(1 + x).astype(x.dtype), positive(3)),
    row("random.pareto", lambda x: _seeded(x).pareto(2 + x).astype(x.dtype), positive(3)),
]
