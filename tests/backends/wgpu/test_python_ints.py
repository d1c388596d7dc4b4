"""The checks on Python ints run on the GPU, with no call to the host."""

import numpy as np
import pytest

import fad
from tests.helpers.gpu import compiled

pytestmark = pytest.mark.filterwarnings("error::fad.errors.FadWarning")


def test_checked_arithmetic_in_a_loop():
    def f(factor, divisor):
        return fad.fori_loop(0, 3, lambda i, n: abs(-n) * factor + (n << 1) - i // divisor, 1)

    run = compiled(f, 3, 1)
    assert run(2**20, 2) == [np.int64(f(2**20, 2))]
    with pytest.raises(OverflowError):
        run(2**21, 2)
    with pytest.raises(ZeroDivisionError):
        run(3, 0)
