"""The rule table and random programs on ONNX Runtime."""

import re
import zlib

import numpy as np
import pytest

import fad
from fad.core.interpreter import evaluate
from tests.helpers.exported import assert_agrees, exported, stored
from tests.helpers.fusion_programs import SIZES, random_program
from tests.helpers.random_programs import random_function
from tests.helpers.rows import ROWS, assert_same, with_derivatives

# What the manual lists as covered. A row may be refused only for another primitive.
COVERED = """
    absolute accumulate add add_slice all any arccos arccosh arcsin arcsinh arctan arctan2 arctanh argmax argmin argsort
    barrier bitwise_and bitwise_or bitwise_xor broadcast cast cbrt ceil chain_matmul check cholesky cofactors complex
    concatenate cond conjugate convolve copysign cos cosh cumsum det divide embed equal erf erfc erfcx exp exp2 expm1
    fft fftn floor floor_divide fmax fmin fmod gammaln gather greater greater_equal hypot ifft ifftn imag inv invert
    irfft irfftn isfinite isinf isnan last_writes ldexp left_shift less less_equal log log10 log1p log2 log_ndtr
    logaddexp logaddexp2 logical_and logical_not logical_or logical_xor logistic matmul max maximum min minimum multiply
    ndtr negative not_equal power prod psi reciprocal recurrence remainder reshape rfft rfftn right_shift rint roll
    round scale scan scatter scatter_add searchsorted sech2 set_slice sign signbit sin sinh slice slogdet solve
    sparse_matmul sqrt square subtract sum tan tanh transpose trunc where while
"""
ONE_IN = {"float64": 4, "float32": 20, "complex128": 10}  # without --all-onnx-rows


def pytest_generate_tests(metafunc):
    if "row" in metafunc.fixturenames:
        cases = [(r, d) for r in ROWS for d in list(ONE_IN)[: 2 + r.complex]]
        if not metafunc.config.getoption("all_onnx_rows"):
            cases = [(r, d) for r, d in cases if zlib.crc32(f"{r.name}-{d}".encode()) % ONE_IN[d] == 0]
        metafunc.parametrize(("row", "dtype"), cases, ids=[f"{r.name}-{d}" for r, d in cases])


def test_rule_table(row, dtype):
    f = with_derivatives(row)
    try:
        run = exported(f, *row.draw(0, dtype))
    except fad.errors.UnsupportedError as error:
        name, operands = re.match(r"to_onnx cannot export (?:a )?(\w+)(\(c)?", str(error)).groups()
        assert operands or name not in COVERED.split()
        assert "to_onnx" not in error.line
    else:
        args = row.draw(1, dtype)
        assert_same(run(*args), list(map(stored, fad.tree.leaves(f(*args)))), row, dtype)


@pytest.mark.parametrize("seed", range(8))
def test_gradients_through_random_loops_and_branches(seed):
    f, x = random_function(seed, fad), np.random.default_rng(seed).normal(size=(3, 3))
    assert_agrees(fad.value_and_grad(lambda x: np.sum(np.sin(f(x)))), x, tolerance=1e-9)


@pytest.mark.parametrize("seed", range(20))
@np.errstate(all="ignore")
def test_random_programs(seed):
    program, args, _ = random_program(seed, next(iter(SIZES)), compounds=True)
    assert_agrees(lambda *xs: evaluate(program, xs), *args, tolerance=1e-3)
