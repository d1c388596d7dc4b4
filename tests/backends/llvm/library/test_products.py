"""The product routines against NumPy, for every edge of their tiles, blocks and tasks."""

import numpy as np
import pytest

import fad
from fad.backends.llvm import TARGET
from fad.backends.llvm.library import products, tiles
from fad.backends.llvm.machine import Processor, compile_objects, host
from fad.backends.loops import make_plan

VIEWS = [  # each takes a matrix of twice the size, inside the program
    lambda x, m, n: x[..., 1 : m + 1, 2 : n + 2],
    lambda x, m, n: np.swapaxes(x, -1, -2)[..., :m, :n],
    lambda x, m, n: x[..., : 2 * m : 2, : 2 * n : 2],
    lambda x, m, n: x[..., m:0:-1, n:0:-1],
    lambda x, m, n: np.broadcast_to(x[..., :1, :n], (*x.shape[:-2], m, n)),
]
STACKS = [((), ()), ((), ()), ((3,), (3,)), ((2, 1), (3,)), ((), (2,))]


def whole_numbers(rng, dtype, *shape):
    """Their sums are exact in any order."""
    return rng.integers(-4, 5, shape).astype(dtype)


def calls(f, *args):
    return repr(make_plan(fad.make_program(f)(*args), TARGET)).count("call matmul")


@pytest.mark.parametrize("seed", range(40))
def test_random_shapes_and_strides(seed, monkeypatch):
    monkeypatch.setattr(products, "_DEEPEST", 24)
    monkeypatch.setattr(products, "_WORTH_SHARING", 100)
    monkeypatch.setattr(products, "thread_limit", lambda: 1 + seed % 5)
    rng = np.random.default_rng(seed)
    m, k, n = int(rng.integers(60, 90)), int(rng.choice([5, 7, 24, 25, 61])), int(rng.integers(100, 140))
    m, n = (m, n) if seed % 4 else (m * n // 7, 7 + seed)
    left, right = (VIEWS[i] for i in rng.integers(len(VIEWS), size=2))
    sides = 2 * max(m, k) + 2, 2 * max(k, n) + 2
    stacks = STACKS[seed % len(STACKS) * bool(seed % 4)]
    a, b = (whole_numbers(rng, "fd"[seed % 3 > 0], *stack, side, side) for stack, side in zip(stacks, sides))

    def f(a, b):
        return left(a, m, k) @ right(b, k, n)

    assert calls(f, a, b) == 1
    np.testing.assert_array_equal(fad.jit(f, backend="llvm")(a, b), f(a, b), strict=True)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("where", [(0, 0), (150, 77), (199, 99)])
def test_a_zero_cotangent_absorbs_what_is_not_finite(where, bad):
    rng = np.random.default_rng(0)
    x, w = whole_numbers(rng, "d", 200, 100), whole_numbers(rng, "d", 100, 70)
    used = np.arange(200) != where[0]
    gradient = fad.jit(fad.grad(lambda w, x: np.sum((x @ w)[used])), backend="llvm")
    want = np.broadcast_to(x[used].sum(0)[:, None], w.shape)
    np.testing.assert_array_equal(gradient(w, x), want)
    x[where] = bad
    np.testing.assert_array_equal(gradient(w, x), want)


@pytest.mark.parametrize("shape", [(75, 33), (2, 41, 130), (130, 130)])
def test_a_symmetric_product_is_half_computed_and_mirrored(shape, monkeypatch):
    monkeypatch.setattr(products, "_LEAST_SYMMETRIC", 10)
    monkeypatch.setattr(products, "_DEEPEST", 24)
    monkeypatch.setattr(products, "thread_limit", lambda: shape[-1] % 7)
    a = whole_numbers(np.random.default_rng(0), "d", *shape)
    for f, halved in [(lambda a: a @ a.mT, 1), (lambda a: a.mT @ a, 1), (lambda a: a[..., 1:] @ a[..., :-1].mT, 0)]:
        assert ("where" in repr(make_plan(fad.make_program(f)(a), TARGET))) == halved
        np.testing.assert_array_equal(fad.jit(f, backend="llvm")(a), f(a), strict=True)


def test_a_long_sum_in_single_precision_is_added_in_blocks():
    a = np.full((16, 16000), 0.1, "f")
    got = fad.jit(lambda a: a @ a.T, backend="llvm")(a)
    np.testing.assert_allclose(got, 16000 * float(a[0, 0]) ** 2, rtol=5e-6)


@pytest.mark.parametrize("features", ["", "+avx,+avx2,+fma"])
def test_tiles_for_narrower_registers(features, monkeypatch):
    narrow = host()._replace(features=features)
    monkeypatch.setattr(products, "host", lambda: narrow)
    rng = np.random.default_rng(0)
    a, b = whole_numbers(rng, "f", 53, 47), whole_numbers(rng, "f", 47, 47)
    got = fad.jit(lambda a, b: (a @ b, a @ b.T), backend="llvm")(a, b)
    np.testing.assert_array_equal(got, (a @ b, a @ b.T))


def test_code_generates_for_arm():
    arm = Processor("aarch64-unknown-linux-gnu", "generic", "+neon")
    tile = tiles.choose_tile(np.dtype("d"), 600, 800, arm)
    assert (tile.lanes, tile.rows, tile.vectors) == (2, 6, 4)
    assert compile_objects({"multiply": products._multiply_panel(tile), "run": products._run_tasks()}, {}, arm)
