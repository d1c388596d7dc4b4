"""The GPU against the CPU in float32: the rule table, the reference values and the benchmark workloads."""

import random

import numpy as np
import pytest

import fad
from benchmarks import standard, systems
from tests.helpers.gpu import assert_agrees, on_gpu, single
from tests.helpers.reference_values import CASES, leaves
from tests.helpers.rows import ROWS, assert_same, with_derivatives

without_the_host = pytest.mark.filterwarnings("error::fad.errors.FadWarning")
SAMPLED_ROWS = 30


def pytest_generate_tests(metafunc):
    if "row" in metafunc.fixturenames:
        rows = ROWS if metafunc.config.getoption("all_gpu_rows") else random.Random(0).sample(ROWS, SAMPLED_ROWS)
        metafunc.parametrize("row", rows, ids=[row.name for row in rows])


@pytest.mark.filterwarnings("ignore:there is no GPU kernel:fad.errors.FadWarning")
def test_rule_table(row):
    run, args = with_derivatives(row), row.draw(0, "float32")
    assert_same(on_gpu(run, *args), run(*args), row, "float32")


@without_the_host
@pytest.mark.parametrize("name", CASES)
def test_reference_values(name):
    f, args, cotangent, gradients = CASES[name]
    if name == "divide, huge":  # as near to the end of float32's range as it is to that of float64
        args, gradients = [x / 1e170 for x in args], [x * 1e170 for x in gradients]
    args, cotangent = single(args), single(cotangent)
    tangents = [np.cos(3 * x) for x in args]

    def both_modes(args, cotangent, tangents):
        value, pullback = fad.vjp(f, *args)
        return value, pullback(cotangent), fad.jvp(f, args, tangents)[1]

    want = [*leaves(f(*args)), *gradients, *leaves(fad.jvp(f, args, tangents)[1])]
    for a, b in zip(on_gpu(both_modes, args, cotangent, tangents), want, strict=True):
        np.testing.assert_allclose(a, np.asarray(b, np.float32), rtol=1e-5, strict=True)


@without_the_host
@pytest.mark.parametrize("workload", standard.WORKLOADS, ids=lambda workload: workload.__name__)
def test_workloads_need_no_host(workload):
    f, args = workload(systems.fad_jit("wgpu"))
    assert_agrees(f, *single(args), tolerance=2e-5)
