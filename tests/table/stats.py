"""scipy.stats, through the drop-ins. tests/scipy/test_stats.py has every distribution and method."""

import numpy as np

from fad.scipy import stats
from tests.table import Sample, positive, real, row

COUNTS = np.array([0, 2, 7])


def continuous(name, *shapes):
    def f(x, *parameters):
        dist = getattr(stats, name)
        return dist.logpdf(x, *parameters), dist(*parameters).logcdf(x)

    return row(f"scipy.stats.{name}", f, Sample((4,), -0.5, 1.5), *shapes, tolerance=10)


def multivariate_normal(x, mean, root):
    cov = root @ root.T + np.eye(2)
    return stats.multivariate_normal.logpdf(x, mean, cov), stats.multivariate_normal(mean, cov).entropy()


def dirichlet(x, alpha):
    return stats.dirichlet.logpdf(x, alpha), stats.dirichlet(alpha).entropy()


ROWS = [
    continuous("norm", real(), positive(4)),
    continuous("t", positive(4)),
    row("scipy.stats.gamma", stats.gamma.pdf, real(4), positive(2, 1)),
    row("scipy.stats.poisson", lambda k, mu: (stats.poisson.pmf(k, mu), stats.poisson.sf(k, mu)), COUNTS, positive()),
    row("scipy.stats.multivariate_normal", multivariate_normal, real(3, 2), real(2), real(2, 2)),
    row(
        "scipy.stats.entropy",
        lambda p, q: (stats.entropy(p, base=2), stats.entropy(p, q, axis=1)),
        positive(2, 3),
        positive(3),
    ),
    row("scipy.stats.zscore", lambda x: (stats.zscore(x), stats.zscore(x, None, 1)), real(3, 2)),
    row("scipy.stats.dirichlet", dirichlet, Sample((2, 2), 0.1, 0.4), positive(3)),
]
