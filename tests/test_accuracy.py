"""Every elementwise derivative against mpmath, on a sample of the points behind docs/reference/accuracy.md."""

import pytest

from tests.helpers.accuracy import CASES, DTYPES, errors


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", CASES, ids=[case.name for case in CASES])
def test_within_8_ulp(case, dtype):
    points, ulps = errors(case, dtype, 500)
    assert len(points[0]) > 300
    assert ulps.max() <= 8, [x[ulps.max(axis=0).argmax()] for x in points]
