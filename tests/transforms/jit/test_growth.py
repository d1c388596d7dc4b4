"""Watching what a function reads costs work and memory in proportion to what it reads."""

import bisect
import itertools
import sys
import tracemalloc

import numpy as np
import pytest

import fad


def steps(job):
    """How many calls and returns `job` makes. Unlike its time, that is the same on every run."""
    counter = itertools.count()
    sys.setprofile(lambda frame, event, argument: next(counter))
    try:
        job()
    finally:
        sys.setprofile(None)
    return next(counter)


def long_list_as_an_argument(n):
    knots = [float(i) for i in range(n)]
    return lambda: fad.grad(lambda x: x * sum(bisect.bisect(knots, i + 0.5) for i in range(n)))(1.0)


def one_of_many_arrays(n):
    batches = [np.ones(3) for _ in range(n)]
    return lambda: [fad.vmap(lambda v, i=i: v * batches[i][0])(np.ones(3)) for i in range(n)]


def every_item_of_a_table(n):
    table = {i: [float(i)] for i in range(n)}
    return lambda: fad.jit(lambda x: x * sum(table[i][0] for i in range(n)), backend="numpy")(1.0)


@pytest.mark.parametrize("make", [long_list_as_an_argument, one_of_many_arrays, every_item_of_a_table])
def test_work_is_linear(make):
    make(2)()
    assert steps(make(400)) < 5 * steps(make(100))


def test_shapes_share_their_copy_of_outer_data():
    data = np.ones(250_000)
    f = fad.jit(lambda batch: batch.sum() * data[0], backend="numpy")
    f(np.ones(1))
    tracemalloc.start()
    try:
        assert [f(np.ones(n)) for n in range(2, 10)] == [*range(2, 10)]
        assert tracemalloc.get_traced_memory()[0] < data.nbytes
    finally:
        tracemalloc.stop()
