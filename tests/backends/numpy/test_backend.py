"""The generated NumPy against the interpreter, above all where buffers are shared and overwritten."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fad.backends import compile_program
from fad.core.errors import GuardFailed
from tests.helpers.handwritten import assert_same, interpret, program_of, random_case

pytestmark = pytest.mark.filterwarnings("error")
LARGE = 5000


def agrees(program, *args):
    """Check the results, and all that a back end promises about their memory."""
    run, want = compile_program(program, "numpy"), interpret(program, *args)
    for x in args:
        if x.shape:
            x.flags.writeable = False
    first, second = run(*args), run(*args)
    assert all(isinstance(x, np.ndarray if x.shape else np.generic) for x in first)
    arrays = [x for x in [*first, *second] if x.shape]
    for i, x in enumerate(arrays):
        assert x.flags.writeable
        assert not any(np.may_share_memory(x, other) for other in [*args, *arrays[:i]])
    assert_same(first, want)
    assert_same(second, want)


@pytest.mark.parametrize("seed", range(320))
def test_random_programs(seed):
    program, args = random_case(seed)
    agrees(program, *args)


@pytest.mark.parametrize("dtype", ["f2", "f4", "c16", "i4", "?"])
@pytest.mark.parametrize("size", [3, LARGE])
def test_other_dtypes_and_strided_inputs(dtype, size):
    def f(w, x, s):
        y = w.add(w.multiply(x, x), w.multiply(s, s))
        return [w.set_slice(y, s, index=(1,)), w.cast(y, dtype=np.dtype("c16")), w.max(y, axes=(0,)), x, s]

    x = (np.arange(2 * size) % 5).astype(dtype)[::-2]
    agrees(program_of(f, x, x[0]), x, np.array(x[0]))


CONSUMERS = {
    "result": lambda w, y: y,
    "comparison": lambda w, y: w.equal(y, 0.0),
    "integer": lambda w, y: w.cast(y, dtype=np.dtype(int)),
    "position": lambda w, y: w.argmax(y, axis=0),
    "power": lambda w, y: w.power(1.0, y),
    "later step": lambda w, y: w.scan(
        *(y, y, y),
        body=program_of(lambda w, k, a, b: [w.scale(k, np.inf), w.where(w.equal(a, 0.0), 1.0, a)], y, y, y),
        **{"length": 2, "reverse": False, "n_consts": 1, "n_carry": 2},
    )[1],
}


@pytest.mark.parametrize("size", [4, LARGE])
@pytest.mark.parametrize("consumer", CONSUMERS)
def test_zero_times_infinity_is_zero_even_where_a_nan_would_vanish(consumer, size):
    a, b = np.resize([0.0, 2, np.nan, 3], size), np.resize([np.inf, 1, 0, 2], size)
    agrees(program_of(lambda w, a, b: CONSUMERS[consumer](w, w.scale(a, b)), a, b), a, b)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_sech2_is_accurate_in_the_tails(dtype):
    x = np.append(np.linspace(-40, 40, LARGE), [np.inf, -np.inf, np.nan, 1e4]).astype(dtype)
    agrees(program_of(lambda w, x: w.sech2(x), x), x)


def test_a_long_sum_of_products_is_as_accurate_as_numpy():
    x = np.full(10**6, 0.1, "f4")
    agrees(program_of(lambda w, a, b: w.sum(w.multiply(a, b), axes=(0,)), x, x), x, x)


@pytest.mark.parametrize("count", [(), (3,), (LARGE,)])
@pytest.mark.parametrize(("bad", "width"), [(4, 2), (-5, 2), (4, 9), (-5, 9)])
def test_an_index_out_of_range_raises_and_the_next_call_works(bad, width, count):
    x, good = np.arange(4.0 * width).reshape(4, width), np.full(count, -4)
    read = program_of(lambda w, x, i: w.gather(x, i, axes=(0,)), x, good)
    write = program_of(lambda w, x, i: w.scatter_add(x, np.ones((*count, width)), i, axes=(0,)), x, good)
    for program in (read, write):
        run = compile_program(program, "numpy")
        with pytest.raises(IndexError):
            run(x, np.full(count, bad))
        assert_same(run(x, good), interpret(program, x, good))


def test_a_failed_guard_raises():
    def f(w, x):
        w.guard(w.less(x, 0.0), expected=np.True_)
        return x

    run = compile_program(program_of(f, ()), "numpy")
    assert run(np.float64(-1)) == [-1]
    with pytest.raises(GuardFailed):
        run(np.float64(1))


def peak_bytes(program, *args):
    run = compile_program(program, "numpy")
    tracemalloc.start()
    try:
        run(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_updates_in_a_loop_and_a_branch_share_one_buffer():
    def update(w, x, i):
        row = w.gather(x, i, axes=(0,))
        return w.add_slice(w.scatter(x, w.sin(row), w.add(i, 1), axes=(0,)), row, index=(0, range(1024)))

    def body(w, x, i):
        branches = program_of(lambda w, x, i: x, x, i), program_of(update, x, i)
        return [*w.cond(w.less(i, 5), x, i, branches=branches), w.add(i, 1)]

    def f(w, x):
        return w.scan(w.exp(x), 0, body=program_of(body, x, 0), length=9, reverse=False, n_consts=0, n_carry=2)

    x = np.random.default_rng(0).normal(size=(128, 1024))
    agrees(program_of(f, x), x)
    assert peak_bytes(program_of(f, x), x) < 1.2 * x.nbytes


def test_a_long_chain_needs_no_more_memory_than_a_short_one():
    def f(w, x):
        for _ in range(30):
            x = w.add(w.sin(x), w.roll(x, shift=1, axis=0))
        return x

    x = np.ones(2**16)
    assert peak_bytes(program_of(f, x), x) < 4.2 * x.nbytes


def test_loops_nested_deeper_than_python_allows():
    def nest(depth):
        def f(w, x):
            return (
                w.scan(x, body=nest(depth - 1), length=1, reverse=False, n_consts=0, n_carry=1) if depth else w.sin(x)
            )

        return program_of(f, ())

    agrees(nest(24), np.float64(1))


def test_threads_do_not_share_buffers():
    run = compile_program(program_of(lambda w, x: w.sum(w.add(w.sqrt(x), w.negative(x)), axes=(0,)), (10**5,)), "numpy")
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda k: run(np.full(10**5, float(k * k)))[0], range(40)))
    assert totals == [10**5 * (k - k * k) for k in range(40)]
