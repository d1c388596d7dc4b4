"""Compiled functions share their arenas and their large constants."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fad
from fad.backends import compile_program
from fad.backends.arenas import idle_frames
from fad.backends.constants import interned
from fad.core.ir import Literal, Program

backends = pytest.mark.parametrize("backend", ["llvm", "numpy"])
N, MEGABYTE = 1 << 17, 1 << 20  # N floats take a megabyte


@pytest.fixture
def bytes_in_arrays():
    def measure():
        gc.collect()
        arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
        return sum(trace.size for trace in arrays.traces)

    tracemalloc.start()
    yield measure
    tracemalloc.stop()


def with_temporaries(x):
    return np.sum(np.sort(np.sin(x)) * np.cos(x))


def compiled(f, x, backend):
    run = compile_program(fad.make_program(f)(x), backend)
    np.testing.assert_allclose(run(x)[0], f(x), rtol=1e-9)
    return run


@backends
def test_shapes_share_an_arena_that_is_freed_with_the_last_of_them(backend, bytes_in_arrays):
    compiled(with_temporaries, np.ones(10), backend)
    runs = [compiled(with_temporaries, np.ones(4 * N + 1000), backend)]
    one = bytes_in_arrays()
    runs += [compiled(with_temporaries, np.ones(4 * N + 1000 * n), backend) for n in range(2, 6)]
    assert 4 * MEGABYTE < one < bytes_in_arrays() < 1.1 * one
    assert runs[0](np.zeros(4 * N + 1000)) == [0]  # in an arena that has grown since
    del runs
    assert bytes_in_arrays() < MEGABYTE


@backends
def test_functions_that_share_an_arena_run_in_many_threads(backend):
    xs = [np.linspace(0, n, 20_000 + n) for n in range(4)]
    runs = [compiled(with_temporaries, x, backend) for x in xs]
    expected = [run(x) for run, x in zip(runs, xs)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: runs[n % 4](xs[n % 4]), range(80))) == expected * 20


def test_a_nested_call_gets_another_arena():
    outer, inner = (idle_frames(MEGABYTE + 1, lambda arena: [arena]) for _ in range(2))
    outer.append(first := outer.pop())
    assert inner.pop()[0] is first[0]
    assert not np.shares_memory(outer.pop()[0], first[0])


@backends
@pytest.mark.parametrize(
    ("use", "order", "copies"),
    [(lambda a: a, "C", 0), (lambda a: a, "F", 1), (lambda a: a.T, "C", 1), (lambda a: 3 * a, "C", 1)],
    ids=["plain", "fortran", "transposed", "folded"],
)
def test_a_large_constant_is_not_copied_for_each_shape(backend, use, order, copies, bytes_in_arrays):
    data = np.arange(1024.0**2).reshape(1024, 1024).copy(order)
    data.flags.writeable = False
    inner = fad.make_program(lambda x, a: np.sum(np.sum(x) + use(a), axis=0))
    before, runs = bytes_in_arrays(), []
    for n in range(2, 6):
        program = inner(np.ones(n), data)
        runs.append(compile_program(with_last_input_fixed(program, data), backend))
        np.testing.assert_allclose(runs[-1](np.ones(n))[0], np.sum(n + use(data), axis=0))
    workspaces = backend == "numpy"
    assert bytes_in_arrays() - before < (copies + workspaces + 0.5) * data.nbytes


def with_last_input_fixed(program, value):
    *inputs, last = program.inputs
    literal = Literal(value)
    equations = [e._replace(inputs=tuple(literal if x is last else x for x in e.inputs)) for e in program.equations]
    return Program(inputs, equations, program.outputs)


def test_only_identical_constants_are_shared():
    zeros = interned(np.zeros(N))
    assert interned(np.zeros(N)) is zeros
    for other in (-np.zeros(N), np.zeros(N, np.int64), np.zeros((2, N // 2)), np.eye(1, N, 12345)[0]):
        shared = interned(other)
        assert (shared.dtype, shared.shape, shared.tobytes()) == (other.dtype, other.shape, other.tobytes())
