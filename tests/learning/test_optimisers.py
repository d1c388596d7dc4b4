import math

import numpy as np
import pytest

import fad

START = {"w": np.array([1.0, -2.0], "f4"), "b": 0.5, "layers": 2}


def loss(p):
    return np.sum((p["w"] - 3) ** 2) + p["b"] ** 2 * p["layers"]


def trained(optimiser, run, steps):
    step = run(lambda params, state: optimiser.update(fad.grad(loss)(params), state, params))
    with pytest.warns(fad.errors.FadWarning, match=r"does not vary the Python ints .* at \['layers'\]\."):
        params, state = START, optimiser.init(START)
    for _ in range(steps):
        params, state = step(params, state)
    return params


def test_momentum_follows_its_recurrence(run):
    b, velocity = 0.5, 0.0
    for step in range(5):
        velocity = 0.9 * velocity + 4 * b
        b -= 0.1 / (1 + step) * velocity
    np.testing.assert_allclose(trained(fad.optim.sgd(lambda step: 0.1 / (1 + step), 0.9), run, 5)["b"], b)


def test_adam_follows_its_recurrence_and_keeps_types(run):
    b, m, v = 0.5, 0.0, 0.0
    for t in range(1, 6):
        m, v = 0.9 * m + 0.1 * 4 * b, 0.999 * v + 0.001 * (4 * b) ** 2
        b -= 0.1 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    params = trained(fad.optim.adam(0.1), run, 5)
    np.testing.assert_allclose(params["b"], b)
    assert (params["w"].dtype, params["layers"]) == (np.float32, 2)


def cosine_schedule(step):
    return 1 + math.cos(math.pi * step / 3)


def test_a_schedule_may_use_math(run):
    optimiser, x = fad.optim.sgd(cosine_schedule), 0  # an int on its own is a variable
    state, update = optimiser.init(x), run(optimiser.update)
    for _ in range(3):
        x, state = update(1.0, state, x)
    assert x == pytest.approx(-4)


def test_complex_parameters_go_downhill():
    optimiser, z = fad.optim.sgd(0.5), 1 + 1j
    assert optimiser.update(fad.grad(lambda z: abs(z - 2j) ** 2)(z), optimiser.init(z), z)[0] == pytest.approx(2j)


@pytest.mark.parametrize("method", ["L-BFGS-B", "BFGS", "Newton-CG", "trust-exact", "trust-krylov"])
def test_minimize(method):
    def rosenbrock(p, a):
        return a * (p["y"][0] - p["x"] ** 2) ** 2 + (1 - p["x"]) ** 2

    found = fad.optim.minimize(rosenbrock, {"x": 0.0, "y": np.zeros(1)}, (10.0,), method=method, tol=1e-10).x
    np.testing.assert_allclose([found["x"], *found["y"]], 1, atol=1e-4)


def test_minimize_passes_bounds_and_shows_progress(capsys):
    assert fad.optim.minimize(lambda x: (x - 3) ** 2, 0.0, bounds=[(0, 1)], progress=True).x == 1
    assert "best value 9" in capsys.readouterr().out


def test_minimize_keeps_to_constraints():
    constraint = {"type": "eq", "fun": lambda x: x[0] + x[1] - 2}
    found = fad.optim.minimize(lambda x: x @ x, np.zeros(2), method="SLSQP", constraints=constraint).x
    np.testing.assert_allclose(found, [1, 1], atol=1e-6)
    with pytest.raises(fad.errors.ArgumentError, match="would ignore the constraints"):
        fad.optim.minimize(lambda x: x @ x, np.zeros(2), constraints=[constraint])


def test_minimize_varies_a_list_of_ints():
    found = fad.optim.minimize(lambda p: (p[0] - 3) ** 2 + (p[1] - 1) ** 2, [0, 0.5], method=None).x
    np.testing.assert_allclose(found, [3, 1], atol=1e-5)


def test_minimize_warns_of_ints_that_it_holds_fixed():
    with pytest.warns(fad.errors.FadWarning, match="does not vary the Python ints"):
        assert fad.optim.minimize(loss, START).x["layers"] == 2


def test_a_state_of_other_parameters_is_refused(run):
    optimiser, x = fad.optim.adam(), np.ones(3)
    for arguments in [(x, optimiser.init(np.ones((3, 1))), x), (x, x, optimiser.init(x))]:
        with pytest.raises(fad.errors.ArgumentError, match="state does not belong"):
            run(optimiser.update)(*arguments)
