import numpy as np
import pytest

import fad


@pytest.mark.parametrize(("f", "args", "order"), [(np.argmax, (np.ones(2),), 1), (np.sin, (1.0,), 0), (len, ({},), 1)])
def test_check_grads_refuses_to_check_nothing(f, args, order):
    with pytest.raises(fad.errors.ArgumentError, match="check_grads needs"):
        fad.testing.check_grads(f, args, order)
