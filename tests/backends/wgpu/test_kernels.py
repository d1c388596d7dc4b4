"""Reductions, products, indexing, control flow and the device's limits, in real shaders."""

import warnings

import numpy as np
import pytest

import fad
from fad.backends import compile_program
from fad.backends.wgpu import build, passes
from fad.backends.wgpu.device import the_device
from fad.errors import BackendError, FadWarning, GuardFailed
from tests.helpers import complex_programs, fusion_programs
from tests.helpers.gpu import assert_agrees, compiled, on_gpu, whole
from tests.helpers.native_functions import COMPLEX, SPECIAL, errors

pytestmark = pytest.mark.filterwarnings("error::fad.errors.FadWarning")


@pytest.mark.parametrize("sizes", fusion_programs.SIZES)
@pytest.mark.parametrize("seed", range(8))
def test_random_fusions(seed, sizes, monkeypatch):
    choose = fusion_programs.Writer.choose
    narrow = lambda x: {"f8": "f4", "c16": "c8"}.get(x, x) if isinstance(x, str) else x
    monkeypatch.setattr(fusion_programs.Writer, "choose", lambda self, options: narrow(choose(self, options)))
    monkeypatch.setattr("fad.backends.wgpu.executable.refuse_double", lambda type: None)
    kind = complex_programs.Writer if seed == 7 else fusion_programs.Writer
    program, args, want = fusion_programs.random_program(seed, sizes, compounds=seed >= 6, kind=kind)
    with warnings.catch_warnings(action="ignore", category=FadWarning):  # some values are in double precision
        run = build(program) if seed < 6 else compile_program(program, "wgpu")
    for _ in range(2):  # the second call finds the first one's temporaries
        complex_programs.assert_same_parts(run(*args), want)


@pytest.mark.parametrize("n", [1, 16, 700])
def test_cumulative_operations_and_their_gradients(n):
    def f(x):
        sums, pullback = fad.vjp(lambda x: np.cumsum(x, 0), x)
        signs = np.where(x < 0, -1, np.float32(1))
        return sums, pullback(x), np.maximum.accumulate(x), fad.grad(lambda x: np.cumprod(x, 0).sum())(signs)

    x = whole(n, 3)
    x[n // 2, 1], x[-1, 2] = np.nan, np.inf  # neither may reach an earlier result
    assert_agrees(f, x)


def test_convolutions_and_their_gradients():
    def f(x, taps):
        return np.sum(np.convolve(x, taps, "same") * x) + np.sum(np.correlate(x, taps[:5]) ** 2)

    assert_agrees(lambda x, taps: (np.convolve(x, taps), fad.grad(f, (0, 1))(x, taps)), whole(300), whole(90, seed=1))


def test_fourier_transforms():
    assert_agrees(lambda x: (np.fft.rfft2(x), np.fft.irfft(x[:, :9], axis=1)), whole(37, 12), tolerance=1e-6)


@pytest.mark.parametrize("name", ["erfc", "gammaln", "sqrt"])
def test_error_of_a_formula(name):
    (function,) = (function for function in SPECIAL + COMPLEX if function.name == name)
    assert errors(function, "float32", "wgpu", 100)[1].max() <= function.bound


@pytest.mark.parametrize("shape", [(3, 20_011), (20_011, 40), (7, 130, 9)])
def test_reductions_of_one_array_along_different_axes(shape):
    x = whole(*shape)
    x.flat[77] = np.nan
    assert_agrees(lambda x: (x.sum(0), x.max(-1), (x > 0).sum(), x.argmin(0), (x < 4).all(1), x.min()), x)


def test_a_long_sum_is_accurate():
    (total,) = on_gpu(np.sum, np.full(3_000_000, 0.1, np.float32))
    np.testing.assert_allclose(total, 300_000, rtol=2e-6)


def test_more_terms_than_a_shader_counts(monkeypatch):
    monkeypatch.setattr(passes, "_MAX_TERMS", 20_000)
    assert_agrees(lambda x: np.abs(x[:, None] - x).sum(), whole(300))
    with pytest.raises(BackendError, match="30,000 terms"):
        on_gpu(np.sum, whole(30_000))


@pytest.mark.parametrize(
    ("left", "right"), [((33, 70), (70, 65)), ((2, 1, 40, 31), (3, 31, 37)), ((5, 70_001), (70_001, 6))]
)
def test_tiled_products(left, right):
    a, b = whole(*left), whole(*right, seed=1)
    a.flat[-1] = np.inf
    assert_agrees(lambda a, b: (a @ b, b.mT[..., ::-1, :] @ a.mT), a, b)


@pytest.mark.parametrize("dtype", ["f4", "i1", "i8"])
def test_scatters_with_repeated_indices(dtype):
    def f(x, i, v):
        added, written = x.copy(), x.copy()
        np.add.at(added, i, v)
        written[i] = v
        return added, written, x[i]

    index = np.random.default_rng(0).integers(-7, 6, 5000)
    assert_agrees(f, whole(9, 5).astype(dtype), index, whole(5000, 5, seed=1).astype(dtype))


@pytest.mark.parametrize("bad", [50, -51, 2**32, -(2**40)])
def test_an_index_out_of_range(bad):
    x, index = whole(50), np.arange(40)
    run = compiled(fad.value_and_grad(lambda x, i: x[i].sum()), x, index)
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds for axis 0 with size 50"):
        run(x, np.where(index == 33, bad, index))
    assert run(x, index)[0] == x[:40].sum()


@pytest.mark.parametrize("length", [0, 1, 4, 7])
def test_scan_and_its_gradient(length):
    def f(x, rows):
        last, ys = fad.scan(lambda c, row: (np.roll(c, 1) * 0.5 + row, c.sum()), x, rows, reverse=True)
        return (last * last).sum() + ys.sum()

    assert_agrees(fad.value_and_grad(f, (0, 1)), whole(40), whole(length, 40), tolerance=1e-6)


def test_a_scan_does_not_wait_for_the_device(monkeypatch):
    x, reads, read = whole(40), [], the_device().read
    run = compiled(lambda x: fad.scan(lambda c, _: (np.roll(c, 1) + 1, None), x, None, length=51)[0], x)
    monkeypatch.setattr(the_device(), "read", lambda spans: reads.append(spans) or read(spans))
    np.testing.assert_array_equal(run(x)[0], np.roll(x, 51) + 51)
    assert len(reads) <= 2


def test_while_and_cond_with_python_floats():
    def f(x, step):
        def body(x):
            return fad.cond(x.sum() % 2 > 0, lambda x: x + step * 2, lambda x: np.roll(x, 1) + (1 - step), x)

        return fad.while_loop(lambda x: x.max() < 20 * step, body, x)

    for step in (0.25, 0.75):
        assert_agrees(f, whole(31), step)


def test_a_guard_stops_the_run_before_an_endless_loop():
    def f(x):
        return fad.while_loop(lambda x: x < 100, lambda x: x * 2, x) if x > 0 else x

    run = compiled(f, np.float32(3))
    with pytest.raises(GuardFailed):
        run(np.float32(-3))
    assert run(np.float32(5)) == [160]


def test_more_workgroups_than_one_row_holds():
    x = np.arange(passes.THREADS * the_device().max_groups + 1000, dtype=np.int32)
    assert_agrees(lambda x: x[::-1] + 1, x)


def test_a_ragged_grid_of_workgroups(monkeypatch):
    monkeypatch.setattr(the_device(), "max_groups", 4)
    assert_agrees(lambda a: (a @ a, a.sum(1)), whole(70, 70))


@pytest.mark.parametrize("shape", [(), (300,)])
def test_more_operands_than_bindings(shape, monkeypatch):
    monkeypatch.setattr(the_device(), "max_bindings", 8)  # WebGPU's least
    arrays = [whole(*shape, seed=seed) for seed in range(40)]
    assert_agrees(lambda xs: [sum(xs), *(x * xs[0] for x in xs[:11]), xs[1] > xs[2]], arrays)


def test_arrays_past_the_limit(monkeypatch):
    monkeypatch.setattr(the_device(), "max_bytes", 4000)
    assert_agrees(lambda x: (x + 1, x - 1), whole(1000))
    for attempt in (lambda: fad.to_device(whole(1001)), lambda: on_gpu(lambda x: np.outer(x, x), whole(40))):
        with pytest.raises(BackendError, match="limit of 4,000 bytes"):
            attempt()


def test_empty_and_strided_arguments():
    assert_agrees(lambda x, e: (x.T, e + 1, e.sum(0), e.T @ e, x), whole(6, 8)[::-1, ::2], whole(0, 3))


def test_equal_kernels_share_a_pipeline():
    assert_agrees(lambda x: x * 3 + x[::-1], whole(100))
    misses = the_device().pipeline.cache_info().misses
    assert_agrees(lambda x: x * 5 + x[::-1], whole(700))
    assert the_device().pipeline.cache_info().misses == misses


def test_the_host_computes_what_has_no_kernel():
    def f(x):
        return np.sort(x[::-2] * 2) + np.sort(x[1::2]), np.argsort(x, stable=True)[::-1], x.astype(np.float16)[3:]

    with pytest.warns(FadWarning, match="no GPU kernel for .*sort") as caught:
        assert_agrees(f, whole(64), tolerance=1e-6)
    assert len(caught) == 1


def test_float64_constants_keep_their_precision_on_the_host():
    with pytest.warns(FadWarning, match="multiply in float64.*Cast NumPy's float64 constants to float32"):
        assert_agrees(lambda x: np.exp(x * np.linspace(1e-300, 100, 30)), whole(30))
