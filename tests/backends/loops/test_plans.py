"""What fusion and the memory plan promise, read from the plans that they make."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import fad
from fad.backends.llvm import TARGET
from fad.backends.loops import make_plan
from fad.backends.loops.plan import Copy, HostCall, Kernel, LibraryCall, While, walk
from fad.backends.passes import simplify

N = 1000


def plan_of(f, *shapes):
    """The plan of `f`, after checking that it runs right. A shape stands for random values."""
    rng = np.random.default_rng(0)
    args = [rng.random(x) if type(x) is tuple else x for x in shapes]
    for got, want in zip(*map(fad.tree.leaves, [fad.jit(f, backend="llvm")(*args), f(*args)]), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-9)
    return make_plan(simplify(fad.make_program(f)(*args)), TARGET)


def steps(plan, kind):
    return [step for step in walk(plan.steps) if isinstance(step, kind)]


def loops(plan):
    return [[nest.extents for nest in kernel.nests] for kernel in steps(plan, Kernel) if kernel.nests[0].extents]


def count(plan, name):
    return sum(op.name == name for kernel in steps(plan, Kernel) for nest in kernel.nests for op in nest.body)


def test_the_gradient_of_slices_is_one_kernel_cut_at_its_edges():
    plan = plan_of(fad.grad(lambda x: np.sum((x[1:] - x[:-1] ** 2) ** 2)), (N,))
    assert loops(plan) == [[(1,), (N - 2,), (1,)]]
    assert plan.arena_bytes == 0


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x.T[::-1, 3:],
        lambda x: np.roll(x, 3, 0) + np.roll(x, -1, 1),
        lambda x: np.pad(x, 2),
        lambda x: np.concatenate([x, -x, x[:5]]),
        lambda x: np.broadcast_to(x, (7, *x.shape)),
        lambda x: (x * x).reshape(5, 8, 30),
    ],
)
def test_movement_never_copies(move):
    assert plan_of(lambda x, y: move(x) + y, (40, 30), move(np.ones((40, 30))).shape).arena_bytes == 0


def test_a_costly_value_is_stored_and_a_cheap_one_recomputed():
    def centred(f):
        return lambda x: f(x) - np.sum(f(x))

    assert count(plan_of(centred(np.exp), (N,)), "exp") == 1
    assert plan_of(centred(lambda x: x + 1), (N,)).arena_bytes < N


def test_siblings_share_a_loop_and_contiguous_axes_merge():
    plan = plan_of(lambda x: (np.sum(np.sin(x)), np.max(np.sin(x)), np.sin(x) + 1), (20, 10, 3))
    assert loops(plan) == [[(600,)]]
    assert count(plan, "sin") == 1


def test_a_short_axis_is_unrolled_and_pairs_are_never_stored():
    plan = plan_of(fad.grad(lambda x: np.sum(np.exp(-np.sum((x[:, None] - x) ** 2, axis=2)))), (100, 3))
    assert count(plan, "exp") == 1
    assert plan.arena_bytes < 100 * 100 * 8


def test_gathers_and_scatters_fuse_with_their_arithmetic():
    index = np.random.default_rng(1).integers(50, size=(2, 30_000))
    plan = plan_of(fad.grad(lambda x, i, j: np.sum(np.sum(x[i] * x[j], axis=1) ** 2)), (50, 16), *index)
    assert plan.arena_bytes < 30_000 * 16 * 8 / 2


def test_only_constant_indices_that_are_in_range_go_unchecked():
    index = np.arange(N)[::-1].copy()
    assert count(plan_of(lambda x: x[index], (N,)), "check") == 0
    assert count(plan_of(lambda x: x[index - 1], (N,)), "check") == 0
    with pytest.raises(IndexError):
        fad.jit(lambda x: fad.scan(lambda c, i: (c + x[i + 1], None), 0.0, index)[0])(np.ones(N))


def test_an_index_is_checked_once():
    assert count(plan_of(fad.grad(lambda x, i: np.sum(x[i] ** 2)), (N,), np.arange(50)), "check") == 1


SPARSE = scipy.sparse.random(30, 40, 0.2, "csr", random_state=0)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.cumsum(x, axis=0),
        lambda x: np.cumprod(x, axis=1),
        lambda x: np.logaddexp.accumulate(x[0]),
        lambda x: np.convolve(x[0], x[1, :5], "same"),
        lambda x: np.interp(x, np.linspace(0, 1, 7), x[0, :7]),
        lambda x: SPARSE @ x,
        lambda x: SPARSE.T @ x[0],
    ],
)
def test_what_needs_no_host_call(f):
    assert not steps(plan_of(fad.value_and_grad(lambda x: np.sum(f(x) ** 2)), (40, 30)), HostCall)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_an_infinite_tap_reaches_only_the_results_that_it_is_a_term_of(mode):
    plan_of(lambda x, taps: np.convolve(x, taps, mode), (50,), np.array([np.inf, 1, 2, 3, np.inf]))


def test_a_temporary_with_short_rows_is_stored_by_columns():
    plan = plan_of(lambda x: np.exp(x) / np.sum(np.exp(x), 0), (N, 5))
    stores = [op for kernel in steps(plan, Kernel) for op in kernel.nests[0].body if op.name == "store"]
    assert sorted(factor for _, factor in stores[0].offset.terms) == [1, N]


def test_a_wide_convolutions_gradient_is_not_cut_at_every_window():
    plan = plan_of(fad.grad(lambda x, w: np.sum(np.sin(fad.nn.conv2d(x, w)))), (2, 3, 20, 19), (4, 3, 5, 6))
    assert max(map(len, loops(plan))) == 1


def test_a_transposed_argument_is_not_copied():
    f, x = fad.jit(lambda x: x @ np.arange(500.0)), np.random.default_rng(0).random((500, 400)).T
    np.testing.assert_allclose(f(x), x @ np.arange(500.0))
    tracemalloc.start()
    f(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_the_zeros_of_a_jacobians_unit_vectors_are_folded():
    plan = plan_of(fad.jacfwd(lambda b, t: sum(b[i] * np.exp(b[i + 1] * t) for i in (0, 2, 4))), (6,), (N,))
    assert loops(plan)[-1] == [(N,)]


def test_tiny_arrays_need_no_loop_and_no_memory():
    plan = plan_of(fad.grad(lambda a: np.sum(np.tanh(a @ a.T) @ a[:, 0])), (3, 3))
    assert (loops(plan), plan.arena_bytes) == ([], 0)


@pytest.mark.parametrize("row", [(), (20,)])
def test_writes_take_over_their_buffer(row):
    def f(x):
        y = x.copy()
        for i in range(1, 20):
            y[i] = np.sin(y[i - 1]) * y[i]
        return np.sum(y * y)

    whole = N * np.prod(row, dtype=int)
    assert sum(extents == [(whole,)] for extents in loops(plan_of(fad.grad(f), (N, *row)))) <= 3


def test_a_write_in_a_branch_of_a_loop_takes_over_its_buffer():
    def step(y, i):
        def written(y):
            y = y.copy()
            y[i] = y[i - 1] + 1
            return y

        return fad.cond(y[i] > 0.5, written, lambda y: y, y), None

    plan = plan_of(lambda x: fad.scan(step, x, np.arange(30))[0], (N,))
    assert loops(plan) == [[(N,)]]
    assert not steps(plan, Copy)


@pytest.mark.parametrize("n", [5000, 5003, 300_001])
def test_elementwise_kernels_work_in_place_and_in_the_outputs(n):
    def softmax(x):
        e = np.exp(x - np.max(x))
        e = np.sin(e / np.sum(e))
        return e / np.sum(e), e * np.max(e)

    assert plan_of(softmax, (n,)).arena_bytes < n * 8 / 4


def test_temporaries_share_the_arena():
    def f(x):
        for _ in range(30):
            x = np.exp(x - np.max(x))
        return x

    assert plan_of(f, (N,)).arena_bytes < 3 * N * 8


@pytest.mark.parametrize(
    ("a", "b", "calls"),
    [((8, 8), (8, 8), 0), ((3, 17, 20), (20, 19), 0), ((901, 70), (70,), 0), ((200, 200), (200, 200), 1)],
)
@pytest.mark.parametrize("layout", [lambda x: x, lambda x: x.T.copy().T, lambda x: x[::-1]])
def test_only_large_products_are_calls(a, b, calls, layout):
    assert len(steps(plan_of(lambda a, b: layout(a) @ layout(b), a, b), HostCall | LibraryCall)) == calls


@pytest.mark.parametrize("length", [1, 2, 3, 7])
@pytest.mark.parametrize(
    ("step", "copies"),
    [
        (lambda a, b, c: (b, np.roll(b, 1) - a, c), False),
        (lambda a, b, c: (b, c, np.roll(a, 1) + b * c), False),
        (lambda a, b, c: (b, a, np.roll(c, 1) + a), False),
        (lambda a, b, c: (c, np.roll(b, 1) + a, np.roll(c, 1) - a), False),
        (lambda a, b, c: (b, b, a + c), True),
    ],
)
def test_carries_rotate_through_their_buffers(step, copies, length):
    def f(*state):
        return fad.scan(lambda state, _: (step(*state), state[0][0]), state, None, length=length)

    (loop,) = steps(plan_of(f, *[(3 * N,)] * 3), While)
    assert copies or not any(isinstance(step, Copy) for step in loop.body)


@pytest.mark.parametrize("shape", [(3,), (N,)])
def test_a_scans_code_does_not_depend_on_its_length(shape):
    def scanned(length):
        def f(x):
            return fad.scan(lambda c, _: (np.sin(c) + np.roll(c, 1) / 2, None), x, None, length=length)[0]

        return plan_of(f, shape)

    assert repr(scanned(4)).count("\n") == repr(scanned(41)).count("\n")
    assert not [step for loop in scanned(4).steps for step in getattr(loop, "body", []) if isinstance(step, Copy)]
