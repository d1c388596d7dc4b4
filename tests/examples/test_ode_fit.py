import re

import numpy as np

from examples import ode_fit


def test_the_error_bars_cover_the_true_rates(capsys):
    ode_fit.main(n_times=12)
    rates, errors = np.array(re.findall(r"([\d.]+) ± ([\d.]+)", capsys.readouterr().out), float).T
    assert np.all(np.abs(rates - ode_fit.TRUE_RATES) < 3 * errors)
    assert np.all(errors < 0.1 * rates)
