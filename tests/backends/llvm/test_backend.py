"""The native back end against the interpreter, and what it promises about memory, errors and threads."""

import pathlib
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fad
from fad.backends import compile_program
from fad.backends.llvm import TARGET, build, runtime
from fad.backends.llvm.assemble import Assembly
from fad.backends.llvm.machine import Processor, compile_objects, host
from fad.backends.llvm.threads import thread_limit
from fad.backends.loops import make_plan
from fad.core.errors import BackendError, GuardFailed
from tests.helpers import complex_programs
from tests.helpers.fusion_programs import SIZES, random_program
from tests.helpers.handwritten import assert_same, interpret, program_of, random_case
from tests.helpers.native import host_calls
from tests.helpers.parallel import parallel_sums

pytestmark = pytest.mark.filterwarnings("error")
ROOT = pathlib.Path(__file__).parents[3]


def assert_runs(run, args, want):
    """Twice, since the second call finds the first one's values in the arena."""
    before = [np.copy(x) for x in args]
    first, second = run(*args), run(*args)
    assert_same(first, want)
    assert_same(second, want)
    assert_same(args, before)
    assert all(x.flags.writeable and x.flags.owndata if x.shape else isinstance(x, np.generic) for x in first)


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("seed", range(35))
def test_random_fusions(seed, sizes):
    program, args, want = random_program(seed, sizes)
    assert_runs(build(program) if seed % 3 else compile_program(program, "llvm"), args, want)


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("seed", range(10))
def test_random_running_totals_convolutions_and_searches_of_permuted_arguments(seed, sizes):
    program, args, want = random_program(seed, sizes, compounds=True)
    orders = [np.random.default_rng(seed).permutation(x.ndim) for x in args]
    permuted = [x.transpose(order).copy().transpose(np.argsort(order)) for x, order in zip(args, orders)]
    run = compile_program(program, "llvm", permuted)
    assert_runs(run, permuted, want)
    assert_same(run(*args), want)


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("seed", range(8))
def test_random_fusions_of_complex_values(seed, sizes):
    program, args, want = random_program(seed, sizes, compounds=seed % 2, kind=complex_programs.Writer)
    complex_programs.assert_same_parts(compile_program(program, "llvm")(*args), want)


@pytest.mark.parametrize("seed", [*range(1000, 1050), 3437])  # the last stores positions that could be overwritten
def test_random_fusions_with_every_rewrite_applied_to_small_arrays(seed, monkeypatch):
    thresholds = {
        "loops.memory._WORTH_SHARING": 1,
        "loops.chunks._CHUNK_WORK": 200,
        "loops.chunks._PARTIAL_COST": 1,
        "loops.fusion._MAX_SCALARS": 7,
        "loops.fusion._MAX_DEPTH": 5,
        "loops.fusion._KERNEL_COST": 0,
        "loops.fusion._LONG_AXIS": 1,
        "loops.bodies._SPARSE_GAIN": 0.5,
        "llvm.tuning._HEAVY": 100,
        "llvm.assemble._WORTH_A_POOL": 0,
        "llvm.assemble._CHUNK_BYTES": 64,
        "llvm.assemble._MANY_KERNELS": 2,
    }
    for name, value in thresholds.items():
        monkeypatch.setattr(f"fad.backends.{name}", value)
    program, args, want = random_program(seed, "odd")
    assert_runs(build(program), args, want)


@pytest.mark.parametrize("seed", range(40))
def test_random_updates_and_control_flow(seed):
    program, args = random_case(seed)
    assert_runs(compile_program(program, "llvm"), args, interpret(program, *args))


def test_inputs_with_any_strides_and_alignment():
    program = program_of(lambda w, x, y: [w.multiply(x, y), x], (5, 40), (5, 40))
    run, x = build(program), np.arange(200.0).reshape(5, 40)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), float, offset=1).reshape(5, 40)
    for y in (np.asfortranarray(x), x[::-1], np.broadcast_to(2.0, (5, 40)), unaligned):
        assert_runs(run, [x, y], [x * y, x])


@pytest.mark.parametrize("dtype", ["f2", "g", "G"])
def test_other_dtypes_move_natively_and_compute_in_numpys_loops(dtype):
    def f(w, x, i):
        moved = w.concatenate(w.roll(w.transpose(x, axes=(1, 0)), shift=2, axis=1), w.gather(x, i, axes=(0,)), axis=0)
        return w.multiply(moved, w.broadcast(np.array(3, dtype), shape=(20, 11)))

    args = [np.arange(121).reshape(11, 11).astype(dtype), np.arange(9)]
    program = program_of(f, *args)
    assert not host_calls(program)
    assert_runs(build(program), args, interpret(program, *args))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(3_000_001,), (3, 700_001), (1500, 1500)])
def test_long_sums_are_as_accurate_as_pairwise_ones(dtype, shape):
    x = np.full(shape, 0.1, dtype)
    (total,) = build(program_of(lambda w, x: w.sum(x, axes=tuple(range(len(shape)))), x))(x)
    assert abs(total / (x.size * np.longdouble(x.flat[0])) - 1) < 8 * np.finfo(dtype).eps


@pytest.mark.parametrize("name", ["gather", "scatter", "scatter_add"])
@pytest.mark.parametrize("shape", [(), (3,), (500,)])
@pytest.mark.parametrize("bad", [50, -51, 2**62, -(2**63)])
def test_an_index_out_of_range_raises_even_if_unused(name, shape, bad):
    def f(w, x, i):
        getattr(w, name)(x, *[np.ones((*shape, 2))] * (name != "gather"), i, axes=(0,))
        return w.gather(x, i, axes=(0,))

    x, index = np.arange(100.0).reshape(50, 2), np.full(shape, -50)
    run, wrong = build(program_of(f, x, index)), index.copy()
    wrong.flat[-1] = bad
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds for axis 0 with size 50"):
        run(x, wrong)
    assert_same(run(x, index), [x[index]])


def test_any_index_into_an_empty_axis_raises():
    run = build(program_of(lambda w, x, i: w.gather(x, i, axes=(0,)), (0,), np.int64(0)))
    with pytest.raises(IndexError):
        run(np.empty(0), np.int64(0))


def test_a_failed_check_raises_its_own_error():
    run = build(program_of(lambda w, x: [*w.check(w.less(x, 1.0), error=KeyError, message="too large"), x], (40,)))
    with pytest.raises(KeyError, match="too large"):
        run(np.arange(40.0))
    assert_same(run(np.zeros(40)), [np.zeros(40)])


def count_up(w, start, stop):
    test = program_of(lambda w, stop, n: w.not_equal(n, stop), (), ())
    return w.while_(stop, start, test=test, body=program_of(lambda w, stop, n: w.add(n, 1.0), (), ()), n_consts=1)


def test_a_guard_runs_before_what_could_fail_or_never_end():
    def f(w, x, stop, i):
        w.guard(w.less(x, 0.0), expected=np.zeros(40, bool))
        w.guard(w.less(stop, 0.0), expected=np.False_)
        return [w.gather(x, i, axes=(0,)), *count_up(w, 0.0, stop)]

    run, x = build(program_of(f, (40,), (), np.int64(0))), np.arange(40.0)
    for args in [(x - 1, np.float64(0.5), np.int64(99)), (x, np.float64(-1), np.int64(99))]:
        with pytest.raises(GuardFailed):
            run(*args)
    assert run(x, np.float64(3), np.int64(7)) == [7, 3]


def test_ctrl_c_stops_an_endless_loop_and_the_next_call_works():
    run = build(program_of(count_up, (), ()))
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()  # which needs the GIL
    with pytest.raises(KeyboardInterrupt):
        run(np.float64(0), np.float64(-1))
    assert run(np.float64(0), np.float64(5e6)) == [5e6]


def test_many_threads_call_at_once():
    run, x = parallel_sums()
    want = [run(x + n) for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for n, got in enumerate(pool.map(lambda n: run(x + n % 4), range(40))):
            assert all(map(np.array_equal, got, want[n % 4]))


def test_sums_do_not_depend_on_the_thread_count_or_on_a_fork():
    script = """
import os
from tests.helpers.parallel import parallel_sums
run, x = parallel_sums()
report = lambda: print(b"".join(y.tobytes() for y in run(x)).hex(), flush=True)
report()
for threads in ["1", "2"] * hasattr(os, "fork"):
    if not os.fork():
        os.environ["FAD_NUM_THREADS"] = threads
        report()
        os._exit(0)
    assert os.wait()[1] == 0
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, check=True, timeout=120)
    assert len(set(done.stdout.split())) == 1


def test_the_thread_limit(monkeypatch):
    monkeypatch.setenv("FAD_NUM_THREADS", "1")
    assert thread_limit() == 1
    for setting in ("0", "many"):
        monkeypatch.setenv("FAD_NUM_THREADS", setting)
        with pytest.raises(BackendError, match="FAD_NUM_THREADS"):
            thread_limit()


def test_equal_kernels_are_compiled_once():
    def functions(steps):
        def f(w, x):
            for step in range(steps):
                x = w.subtract(w.exp(w.multiply(x, step + 2.0)), w.sum(x, axes=(0,)))
            return x

        return len(Assembly(make_plan(program_of(f, (100,)), TARGET), host()).codes)

    assert functions(200) == functions(50) < 5


@pytest.mark.parametrize("shape", [(), (3,), (40,)])
def test_a_long_chain(shape):
    def f(w, x):
        for _ in range(3000):
            x = w.add(w.sin(x), 0.1)
        return x

    program, x = program_of(f, shape), np.ones(shape)[()]
    assert_same(build(program)(x), interpret(program, x))


@pytest.mark.parametrize(
    "processor",
    [Processor("aarch64-unknown-linux-gnu", "generic", "+neon"), Processor("x86_64-unknown-linux-gnu", "x86-64", "")],
)
def test_code_generates_for_other_processors(processor):
    assert compile_objects(runtime.functions(processor), {}, processor)
    for seed in range(6):
        objects = Assembly(make_plan(random_program(seed, "large")[0], TARGET), processor).compile()
        machine = {"aarch64": 183, "x86_64": 62}[processor.triple.partition("-")[0]]
        assert all(data[:4] == b"\x7fELF" and data[18] == machine for data in objects)


@pytest.mark.parametrize("shape", [(17,), (18,), (3, 33), (2, 2, 47)])
@pytest.mark.parametrize("total", [np.cumsum, np.cumprod, np.maximum.accumulate])
def test_running_totals_of_any_length(total, shape):
    rng = np.random.default_rng(0)
    x, weights = rng.uniform(0.5, 1.5, shape), rng.normal(size=shape)
    x.flat[11] = 0

    def f(x):
        return *fad.jvp(lambda x: total(x, -1), (x,), (weights,)), fad.grad(lambda x: np.sum(weights * total(x, -1)))(x)

    np.testing.assert_allclose(fad.jit(f, backend="llvm")(x), f(x), rtol=1e-10, atol=1e-12)
