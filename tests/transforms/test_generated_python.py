"""On random Python whose outer state changes between calls, a transform gives the plain result or a FadError."""

import collections
import importlib.util

import numpy as np
import pytest

import fad
from fad.errors import FadError
from tests.helpers.python_programs import PRELUDE, Program

CALLS = 5
SEEDS_IN_A_BATCH = 10


def load(source, path):
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def finite_differences(f, x, t, n):
    """The gradient with respect to `x` and `t`, as one vector. None if a jump or a kink is too close to tell."""
    point = np.append(x, t)
    at = lambda z: f(z[:3].copy(), float(z[3]), n)
    coarse, fine = (np.array([at(point + d) - at(point - d) for d in h * np.eye(4)]) / (2 * h) for h in (4e-6, 1e-6))
    return fine if np.allclose(coarse, fine, rtol=1e-6, atol=1e-6) else None


def transforms_of(f, backend, direction):
    """For each transform, a function of `(x, t, n)` and a matrix. It gives the value, and the matrix @ the gradient."""
    value_and_grad = fad.value_and_grad(f, argnums=(0, 1))
    compiled, compiled_gradient = fad.jit(f, backend=backend), fad.jit(value_and_grad, backend=backend)
    flat = lambda result: (result[0], np.append(*result[1]))
    jvp = lambda x, t, n: fad.jvp(lambda x, t: f(x, t, n), (x, t), (direction[:3], float(direction[3])))
    return {
        "value_and_grad": (lambda *args: flat(value_and_grad(*args)), np.eye(4)),
        "jvp": (jvp, direction),
        "jit": (lambda *args: (compiled(*args), np.zeros(0)), np.zeros((0, 4))),
        "jit(value_and_grad)": (lambda *args: flat(compiled_gradient(*args)), np.eye(4)),
    }


def check(seed, folder):
    """Check one program. Returns how many calls of each transform gave a value and derivative that were confirmed."""
    program, rng = Program(seed), np.random.default_rng(seed)
    module = load(program.source, folder / f"generated_{seed}.py")
    transforms = transforms_of(module.f, "numpy" if seed % 3 else "llvm", rng.normal(size=4))
    confirmed, history = collections.Counter(), []
    try:
        for call in range(CALLS):
            # Mostly the arguments stay the same, so that only the change of state can make `jit` trace again.
            if call in (0, CALLS - 2):
                x, t, n = rng.uniform(-1, 1, 3), float(rng.uniform(-1, 1)), int(rng.integers(-2, 6))
                history.append(f"x, t, n = np.array({x.tolist()}), {t}, {n}")
            else:
                history.append(program.change())
                exec(history[-1], vars(module))
            expected, gradient = module.f(x, t, n), finite_differences(module.f, x, t, n)
            for name, (transformed, matrix) in transforms.items():
                try:
                    value, derivative = transformed(x, t, n)
                except FadError:
                    continue
                np.testing.assert_allclose(value, expected, rtol=1e-10, atol=1e-10, err_msg=name)
                if gradient is not None:
                    np.testing.assert_allclose(derivative, matrix @ gradient, rtol=1e-5, atol=1e-5, err_msg=name)
                    confirmed[name] += 1
            assert module.f(x, t, n) == expected, "a transform changed an argument or the outer state"
    except Exception as error:
        source, steps = program.source.removeprefix(PRELUDE), "\n".join(history)
        report = f"seed {seed}, in {module.__file__}:{source}# One line before each call:\n{steps}"
        raise AssertionError(report) from error
    return {name: confirmed[name] for name in transforms}


@pytest.mark.uncompiled  # a division of ints by zero runs again uncompiled
@pytest.mark.parametrize("batch", range(4))
def test_a_transform_gives_the_plain_result_or_an_error(batch, tmp_path):
    confirmed = collections.Counter()
    for seed in range(batch * SEEDS_IN_A_BATCH, (batch + 1) * SEEDS_IN_A_BATCH):
        confirmed.update(check(seed, tmp_path))
    assert min(confirmed.values()) >= 0.85 * CALLS * SEEDS_IN_A_BATCH, f"too many calls were refused: {confirmed}"


def test_a_seed_that_asks_for_the_type_of_a_minimum(tmp_path):
    check(161, tmp_path)
