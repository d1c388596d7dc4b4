"""Idioms in staged loops, on which a padded array, a copied container or a widened number could differ from Python."""

import itertools
import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fad

N = 24
DATA = np.sin(np.arange(N) * 0.37 + 0.1)
GAPS = np.where(np.arange(N) % 7 == 5, np.nan, DATA)
MATRIX = np.cos(np.arange(N * N).reshape(N, N) * 0.11) / N + np.eye(N)
POINTS = np.array([[0.9, 0.6, 0.4], [0.3, -0.7, 1.4]])
STAGED, OTHERS = [], []
staged, other = (lambda f, found=found: found.append(f) or f for found in (STAGED, OTHERS))


@staged
def constants_written_to_elements(x):
    counts, marks, total = np.zeros(2), np.array([0]), 0.0
    for value in DATA:
        counts[0] += 1
        if value * x[0] > 0.1:
            marks[0] = 3
        total += x[1] * counts[0] * marks[0]
    return total + x[2] * counts[0]


@staged
def functions_of_slices(x):
    u, total = x[0] * DATA, 0.0
    for i in range(1, N):
        total += np.flip(u[:i]) @ DATA[-i:] + np.sum(np.diff(u[i:]) ** 2) + np.flip(MATRIX[:i, i:])[0, -1]
        total += np.trapezoid(u[:i], DATA[:i]) + np.trapezoid(u[i:], dx=x[1]) + np.nanmean(GAPS[:i]) * x[2]
        total += np.linalg.norm(u[:i], 1) + np.linalg.norm(u[i:], np.inf) + np.vdot(1j * u[:i], u[-i:].conj()).imag
        total += np.einsum("i,ij,j", u[:i], MATRIX[:i, i:], u[i:]) + np.einsum("ij,j->i", MATRIX[i:, -i:], u[:i])[0]
    return total


@staged
def new_arrays_whose_length_varies(x):
    u, total = x[0] * DATA, 0.0
    for i in range(1, N):
        weights, table, unit = np.ones(i), np.zeros((i, 2), dtype=float), np.zeros_like(u[i:])
        weights[0], table[:, 1], unit[0] = x[1], u[:i], x[0]
        weights[-1] *= 3
        total += weights @ np.full(i, x[2]) + table.sum() + unit @ u[i:] + np.full_like(weights, 2).sum()
    return total


@staged
def positions_of_a_mask(x):
    u, total = x[0] * DATA, 0.0
    for i in range(1, N):
        (found,) = np.where(u > 0.1 * DATA[i])
        u[found] *= 0.95
        u[np.arange(i) // 2] += 0.01 * DATA[:i]
        total += u[found[1]] * found[-1] + len(found) + u[np.flatnonzero(u < 0)].sum() + np.nonzero(u[i:] < 0)[0].sum()
    return total + u @ DATA


@staged
def padding_raises_nothing(x):
    total = 0.0
    for i in range(1, N):
        total += x[0] * np.sum(2 ** (i - np.arange(N)[:i])) / 2**i + np.sum(np.log(x[2] * (i - np.arange(i))))
    return total


@staged
def reductions_of_comprehensions(x):
    u, total = x[0] * DATA, 0.0
    for i in range(1, N):
        total += max(u[j] * DATA[i] for j in range(i)) + min([GAPS[j] + x[1] for j in range(i)])
        total += np.prod([1 + 0.1 * u[j] for j in range(N) if j != i]) + math.prod(1 + 0.1 * v for v in u[:i])
        total += any(u[j] > 0.25 for j in range(i)) * x[1] + all(u[j] > 0 for j in range(i)) * x[2]
    return total


@staged
def reductions_of_a_growing_list(x):
    seen, total = [], 0.0
    for value in DATA:
        seen.append(value * x[0])
        total += sum(seen) * np.mean(seen) + max(seen)
    return total + min(seen)


@staged
def sums_keep_a_small_dtype(x):
    codes, total = np.full(N, 200, np.uint8), 0.0
    with np.errstate(over="ignore"):
        for i in range(1, N):
            total += x[0] * sum(codes[:i]) + x[1] * int(codes[i])
        return total + x[2] * sum([code + (x[0] > 9) for code in codes])


@staged
def a_slice_is_an_array(x):
    u, total = x[0] * DATA, 0.0
    for i in range(1, N):
        match u[:i]:
            case np.ndarray():
                total += x[1]
    return total


@staged
def an_endless_count(x):
    level = x[2]
    for i in itertools.count(3, 2):  # noqa: B007
        level *= 0.9
        if level < 0.01:
            break
    return level * i


@staged
def an_adaptive_step(x):
    times, levels = [0.0], [x[2]]
    t = 0.0
    while t < 1.5:
        step = 0.05 / (1 + abs(levels[-1]))
        t += step
        times.append(t)
        levels.append(levels[-1] * (1 - step * x[0]))
    return np.trapezoid(levels, times) + len(times)


@staged
def draws_from_scipy(x):
    rng, gamma, total = np.random.default_rng(0), stats.gamma(2.0), 0.0
    for _ in range(N):
        total = 0.9 * total + stats.norm.rvs(x[0], random_state=rng) * gamma.rvs(random_state=rng)
    return total


@other
def generators_stay_lazy(x):
    def max(terms):
        return next(terms)

    values = iter(DATA)
    found = any(value > 0.5 for value in values) + all(1 / (k - 30) < 0 and k < 27 for k in range(50))
    return found * x[0] + next(values) + max(x[1] * k for k in itertools.count(2))


@other
def items_that_are_read_ahead(x):
    u, items, total = x[0] * DATA, [x[1] * value for value in DATA], 0.0
    for i, (a, b) in enumerate(itertools.pairwise(u)):
        u[i + 1] = a + b
    for i, (a, b) in enumerate(itertools.pairwise(items)):
        items[i + 1] = a + b
    for a, b in itertools.product(u[:6], u[:6]):
        u *= 0.9
        total += a * b
    return total + items[-1]


@other
def a_replaced_list_has_another_name(x):
    state = first = [x[0]]
    total = 0.0
    for _ in range(N):
        first[0] += 1
        total += state[0]
        state = [0.5 * state[0]]
    return total


@other
def a_list_may_not_have_been_replaced(x):
    total = 0.0
    for i in range(N):
        state = first = [x[0]]
        for _ in range(i):
            state = [state[0] - 1]
        first[0] = 7.0
        total += state[0] * x[1]
    return total


def either(a, b, use):
    def mixed(x):
        total = 0.0
        for value in DATA:
            total += x[1] * use(a(x) if value * x[0] > 0.1 else b(x))
        return total

    return other(mixed)


either(lambda x: 2**60 + 1, lambda x: 0.5, lambda k: k % 2)
either(lambda x: 2**60 + int(x[0] > 0), lambda x: 0.5, lambda k: k % 2)
either(lambda x: x[0] > 0, lambda x: 0.5, lambda k: k + k)
either(lambda x: 1j * x[0], lambda x: -x[2], np.iscomplexobj)


@other
def large_ints_in_lists(x):
    total = 0.0
    for k in [1, 2.5, 2**60 + 1] * 8:
        total += x[0] * (k % 2)
    return total


@other
def the_first_iteration_has_more_precision(x):
    total, scale = 0.0, 1e-50
    for value in DATA.astype(np.float32):
        total += x[0] * float(scale > 0)
        scale = value
    return total


@pytest.mark.parametrize("f", STAGED + OTHERS)
def test_the_meaning_is_pythons(f):
    compiled = fad.jit(fad.value_and_grad(f), backend="numpy")
    for n, x in enumerate(POINTS):
        value, gradient = compiled(x)
        assert_allclose(value, f(x), rtol=1e-10)
        assert_allclose(gradient, fad.grad(f)(x), rtol=1e-8, atol=1e-11)
        if f in STAGED and not n:
            report = fad.debug.explain(compiled)
            assert "loop staged" in report and "unrolled" not in report


@pytest.mark.uncompiled
def test_a_sum_of_python_ints_does_not_wrap_around():
    assert fad.jit(lambda x: sum([int(x > 0) * 2**62 for _ in DATA]) / 2**62)(1.0) == N


def test_plain_numbers_in_an_outer_list_stay_plain():
    steps = [-1]

    def f(x):
        for i in range(N):
            steps.append(2 * i)
            steps.append(2 * i + 1)
            x = np.sin(x)
        return x

    compiled = fad.jit(f, backend="numpy")
    compiled(0.5)
    assert steps == list(range(-1, 2 * N)) and set(map(type, steps)) == {int}
    assert "loop staged" in fad.debug.explain(compiled)


def test_padding_gives_no_warning_uncompiled():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_allclose(
            fad.make_program(padding_raises_nothing)(POINTS[0])(POINTS[1]), padding_raises_nothing(POINTS[1])
        )


def test_a_while_loop_may_append_more_than_it_has_room_for():
    def f(x):
        path = []
        while x[0] < 600:
            x = x + 1
            path.append(x)
        return len(path) + path[-1][0]

    compiled = fad.jit(f, backend="numpy")  # there is room for 512 such rows
    assert [compiled(np.full(8192, start)) for start in (0.5, 500.5)] == [1200.5, 700.5]


def test_a_progress_bar_does_not_stop_staging():
    tqdm = type("tqdm", (), {"__module__": "tqdm.std", "__new__": lambda _, items, desc: iter(items)})

    def f(x):
        for i, value in enumerate(tqdm(DATA, desc="steps")):
            x = np.sin(x + value) + i / N
        return x

    compiled = fad.jit(f)
    assert compiled(0.5) == pytest.approx(f(0.5)) and "loop staged" in fad.debug.explain(compiled)
