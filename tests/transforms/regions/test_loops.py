"""Python's loops under `jit`: which are staged, and that each means what it does in plain Python."""

import collections
import dataclasses
import itertools
import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fad
from fad.core.ir import all_equations
from fad.errors import FadWarning

N = 60
DATA = np.sin(np.arange(N) * 0.37)
RATES = [0.5 + 0.001 * i for i in range(N)]
MATRIX = np.cos(np.arange(N * N).reshape(N, N) * 0.11) / N + np.eye(N)
STARTS = np.cumsum(np.arange(N + 1) % 4)
COLUMNS = (np.arange(STARTS[-1]) * 7) % N
X = np.array([0.9, 0.6, 0.4])
STAGED, UNROLLED = [], []
staged, unrolled = (lambda f, found=found: found.append(f) or f for found in (STAGED, UNROLLED))

Point = collections.namedtuple("Point", "q p")


@dataclasses.dataclass
class Body:
    position: float
    velocity: float


class Slotted:
    __slots__ = ("level", "steps")


@staged
def an_int_becomes_an_array(x):
    total = 0
    for value in DATA:
        total = total + np.sin(x * value)
    return total.sum()


@staged
def the_first_iteration_sees_an_int(x):
    total = 0
    for value in DATA:
        total = 5.0 * x[0] if isinstance(total, int) else np.sin(total) + x[1] * value
    return total


@staged
def swapped_buffers_keep_their_views(x):
    old, new = x.copy(), np.zeros(3)
    first = old[:2]
    for _ in range(N + 1):
        new[:] = 0.99 * old + 0.01 * np.sin(old[::-1])
        old, new = new, old
    return first.sum() + old @ old


@staged
def buffers_swapped_until_convergence(x):
    old, new, change = x[0] * DATA, x[0] * DATA, 1.0
    while change > 1e-3:
        new[1:-1] = 0.3 * (old[2:] + old[:-2]) + x[1]
        change = np.max(np.abs(new - old)[1:-1])
        old, new = new, old
    old[0] = x[2]
    return old @ DATA + new[3]


@staged
def a_view_from_outside_sees_the_writes(x):
    u = x[0] * DATA
    inner = u[1:-1]
    for _ in range(N):
        inner += 0.1 * (u[2:] - u[:-2]) * x[1]
        u *= 0.99
    return u @ u + inner[0]


@staged
def elements_of_views(x):
    grid = np.outer(DATA, x)
    column, flipped = grid[1:, 2], grid.T
    for i in range(N - 1):
        column[i] += np.sin(column[i - 1] + flipped[0, i])
        flipped[1, -i] *= column[i]
    return np.sum(grid**2)


@staged
def lists_and_dicts(x):
    history, totals = [x[0]], {"even": 0.0, "odd": 0.0}
    for i, rate in enumerate(RATES):
        history.append(np.tanh(rate * history[-1] + x[1] * history[i // 2]))
        totals["odd" if i % 2 else "even"] += history[-1]
    return np.array(history).var() + x[2] * totals["odd"] - totals["even"] + len(history) + sum(history) + history[7]


@staged
def a_list_of_arrays_and_tuples(x):
    path, marks, u = [], [], x
    for t in range(N):
        u = np.sin(u) + 0.1
        path.append(u)
        marks += [(t, u[0])]
    return np.stack(path)[::7].sum() + np.vstack(path)[3, 1] + np.concatenate(path)[5] + marks[9][0] * marks[9][1]


@staged
def a_list_as_an_array(x):
    y = [0] * N
    for i in range(1, N):
        y[i] = np.sin(y[i - 1] + x[0])
    return y[-1] + y[5] * x[1]


@staged
def a_list_of_some_items(x):
    kept = []
    for value in DATA:
        if value * x[0] > 0.3:
            kept.append(value * x[1])
    return np.mean(kept) + len(kept)


@staged
def objects_replaced_and_changed(x):
    point, body, state = Point(x[0], 0.0), Body(x[1], 0.0), Slotted()
    state.level, state.steps = 0.0, 0
    for _ in range(N):
        point = Point(point.q + 0.1 * point.p, point.p - 0.1 * np.sin(point.q))
        body = Body(body.position + 0.1 * body.velocity, body.velocity - x[2] * body.position)
        state.level += point.q * body.position
        state.steps += 1
    return state.level * len(f"{state.steps}") + point.p


@staged
def break_else_and_counter(x):
    level = x[0]
    for i in range(N):  # noqa: B007
        level = level * 0.97 + 0.001 * x[1]
        if level < 0.3:
            break
    else:
        level = 100 * level
    return level * x[2] + 0.01 * i


@staged
def return_from_a_nest(x):
    total = 0.0
    for value in DATA:
        if value < -0.5:
            continue
        for rate in RATES:
            total += x[0] * value * rate
            if total > 100 * x[2]:
                return total * x[2]
    return -total


@staged
def a_search_with_no_first_value(x):
    best, where = np.inf, None
    for i in range(N):
        if (cost := (DATA[i] - x[0]) ** 2) < best:
            best, where = cost, i
    return best + DATA[where] * x[1]


@staged
def a_while_loop_with_a_plain_clock(x):
    t, u, times = 0.0, x[0], []
    while t < 3:
        u, t = u - 0.05 * np.sin(u * x[1] + t), t + 0.05
        times.append(t)
    return u * len(f"{t:.2f}") + np.interp(1.0, times, times)


@staged
def triangular_solves(x):
    a, y = MATRIX * x[0], np.zeros(N)
    for i in range(N):
        s = 0
        for j in range(i):
            s += a[i, j] * y[j]
        y[i] = (x[1] - s) / a[i, i]
    for i in reversed(range(N)):
        y[i] = (y[i] - np.dot(a[i, i + 1 :], y[i + 1 :])) / a[i, i]
    return y @ DATA


@staged
def elimination_with_pivoting(x):
    a = MATRIX[::-1] + x[0] * np.outer(DATA, DATA) / N
    for k in range(N - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return np.sum(np.log(np.abs(np.diag(a))))


@staged
def slices_of_every_kind(x):
    u = x[0] * DATA + x[1]
    for i in range(1, N):
        window = u[max(0, i - 5) : i]
        u[i] -= x[2] * (u[:i] @ DATA[i - 1 :: -1]) / N + 0.01 * (
            np.max(u[i:]) + window.mean() + window[-1] / len(window)
        )
        u[i] += 0.01 * (np.sum(u[-i:][::-1] * np.arange(i)) / N**2 + u[i : i + 3].var() + np.linalg.norm(u[:i]))
    return u @ u


@staged
def sparse_rows(x):
    values, v, y = np.sin(x[0] * COLUMNS), x[1] * DATA, np.zeros(N)
    for i in range(N):
        y[i] = values[STARTS[i] : STARTS[i + 1]] @ v[COLUMNS[STARTS[i] : STARTS[i + 1]]]
        for k in range(STARTS[i], STARTS[i + 1]):
            y[COLUMNS[k]] += values[k] * v[i]
    return y @ y


@staged
def masks(x):
    u, total = x[0] * DATA + 1, 0.0
    for edge in np.linspace(0.31, 1.5, N):
        inside = u < edge
        total += np.log(u[inside]).mean() + (u[inside] * DATA[inside]).std() * x[1]
        u[inside] = u[inside] * 1.001
    return total


@staged
def comprehensions(x):
    pairs = [np.sin(x[0] * a) * b for a, b in zip(DATA, RATES) for _ in range(2)]
    return np.sum(np.array(pairs) ** 2) + sum(p * x[1] ** (k % 3) for k, p in enumerate(pairs) if k % 5)


@staged
def other_headers(x):
    total = 0.0
    for (i, j), (a, b) in zip(itertools.product(range(8), range(7)), itertools.pairwise(RATES)):
        total = np.sin(total + x[0] * i) * a + j * b
    for i, j in np.ndindex(6, 9):
        total += MATRIX[i, j] * x[1]
    return total


@staged
def a_table_at_a_computed_index(x):
    position = x[0]
    for _ in range(N):
        cell = int(position * 7) % N
        position += 0.1 + 0.05 * DATA[cell] * x[1] + 0.01 * RATES[math.floor(position)]
    return position


@staged
def a_helper_with_a_nonlocal(x):
    calls, level = 0, x[0]

    def rate(y):
        nonlocal calls
        calls += 1
        if y > 0.5:
            return -y * x[1]
        return x[2]

    for _ in range(N):
        level += 0.1 * rate(level + 0.05 * rate(level))
    return level + len(str(calls))


@unrolled
def late_binding(x):
    terms = []
    for i in range(N):
        terms.append(lambda: i * x[0])  # noqa: B023
    return (terms[0]() + terms[5]()) * x[1]


@unrolled
def a_caught_error(x):
    total = 0.0
    for i in range(N):
        try:
            total += x[i] ** 2
        except IndexError:
            total += 0.01 * x[0]
    return total


@unrolled
def a_list_of_one_array(x):
    u, seen = x.copy(), []
    for _ in range(N):
        u += 0.01 * np.sin(u)
        seen.append(u)
    return np.sum(seen[0] * seen[-1])


@unrolled
def the_last_item_is_written_afterwards(x):
    u, seen = x, []
    for _ in range(N):
        u = np.sin(u) + 0.1
        seen.append(u)
    u[0] = 5.0
    return np.sum(seen[-1])


@unrolled
def the_first_array_is_written_and_dropped(x):
    first = u = x.copy()
    for _ in range(N):
        u[0] = np.sin(u[1])
        u = u + 0.01
    return first.sum() + u.sum()


@unrolled
def an_iterator_from_outside(x):
    rates, total = iter(RATES), 0.0
    for _ in range(N):
        total += next(rates) * x[0]
    return total


@unrolled
def keys_made_of_the_counter(x):
    weights, total = {f"w{i}": i * x[0] for i in range(N)}, 0.0
    for i in range(N):
        total += weights.get(f"w{i}", 0.0) ** 2
    return total


@unrolled
def a_plain_array_is_written(x):
    counts, total = DATA.copy()[::2], 0.0
    alias = counts
    for _ in range(N):
        np.add(alias, 1, out=alias)
        total += x[0] * counts[0]
    return total


@unrolled
def an_int_outgrows_int64(x):
    factorial, total = 1, 0.0
    for k in range(1, N):
        factorial *= k
        total += x[0] ** k / factorial
    return total


@unrolled
def a_list_grows_as_it_is_read(x):
    queue, total = list(RATES), 0.0
    for rate in queue:
        total += rate * x[0]
        if len(queue) < N + 9:
            queue.append(2 * rate)
    return total


@unrolled
def a_custom_rule_closes_over_a_variable(x):
    slope = 1.0

    @fad.custom_jvp
    def scaled(y):
        return slope * y

    scaled.defjvp(lambda ys, ts: (slope * ys[0], slope * ts[0]))
    total = 0.0
    for _ in range(N):
        slope *= 0.99
        total += scaled(x[0])
    return total


def size(f, *args):
    return sum(1 for _ in all_equations(fad.make_program(f)(*args)))


def has_loop(f, *args):
    return any(e.primitive.name in ("scan", "while") for e in fad.make_program(f)(*args).equations)


@pytest.mark.parametrize("f", STAGED + UNROLLED)
def test_the_meaning_is_pythons(f):
    compiled = fad.jit(fad.value_and_grad(f), backend="llvm" if f in STAGED else "numpy")
    with warnings.catch_warnings():
        warnings.simplefilter("error", FadWarning)
        for x in X, X * [0.98, 1.03, 1.01]:
            value, gradient = compiled(x)
            assert_allclose(value, f(x), rtol=1e-10)
            assert_allclose(gradient, fad.grad(f)(x), rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize("f", STAGED)
def test_the_loop_is_staged(f):
    assert has_loop(f, X) and size(f, X) < 3 * N


def test_other_transforms_of_a_staged_loop():
    points = np.array([X, X[::-1]])
    for f in triangular_solves, break_else_and_counter, lists_and_dicts:
        assert_allclose(fad.jit(fad.hessian(f), backend="numpy")(X), fad.hessian(f)(X), rtol=1e-8, atol=1e-10)
        assert_allclose(fad.jit(fad.vmap(f), backend="numpy")(points), list(map(f, points)))


def test_a_side_effect_happens_once_for_each_iteration(capsys):
    def f(x):
        for i in range(N):
            x = np.sin(x)
            if i % 25 == 0:
                print(i)
        return x

    assert_allclose(fad.jit(f)(X), fad.jit(f, backend="numpy")(X))
    assert capsys.readouterr().out.split() == ["0", "25", "50"] * 2


def test_a_slow_unrolled_loop_gets_one_warning(capsys):
    def f(x):
        for i in range(5200):
            x = np.sin(x) + 0.1
            print(i)
        return x

    with pytest.warns(FadWarning, match=r"(?s)unrolled.*calls print.*print\(i\)") as caught:
        fad.make_program(f)(1.0)
    assert [w.lineno for w in caught] == [f.__code__.co_firstlineno + 1]


def test_an_error_is_raised_from_its_own_line():
    def f(x):
        for i in range(N):
            x = x - 0.1
            if x < 0:
                raise KeyError(f"step {i}")
        return x

    compiled = fad.jit(f)
    assert compiled(7.0) == pytest.approx(1.0)
    with pytest.raises(KeyError, match="step 10"):
        compiled(1.05)
    with pytest.raises(KeyError):
        fad.make_program(f)(7.0)(1.05)


def test_a_length_from_an_argument_is_traced_twice_at_most():
    def f(x, n):
        for _ in range(n):
            x = np.sin(x)
        return x

    compiled = fad.jit(fad.grad(lambda x, n: f(x, n)))
    for n in range(0, 40, 3):
        assert_allclose(compiled(0.5, n), fad.grad(f)(0.5, n))
    assert "2 traces" in fad.debug.explain(compiled)


def test_explain_names_a_loop_whose_items_have_no_index():
    def f(x):
        for _ in dict.fromkeys(range(N)):
            x = np.sin(x)
        return x

    compiled = fad.jit(f)
    assert_allclose(compiled(0.5), f(0.5))
    assert "loop unrolled, because it iterates over an object of type dict" in fad.debug.explain(compiled)


def test_draws_in_a_staged_loop_are_those_of_plain_code():
    def walk(x, rng):
        for _ in range(N):
            x = x + rng.normal() * 0.1
            if x > 0.5:
                x = x - rng.random()
        return x

    a, b = np.random.default_rng(1), np.random.default_rng(1)
    compiled = fad.jit(walk)
    assert_allclose([compiled(0.3, a) for _ in range(3)], [walk(0.3, b) for _ in range(3)])
    assert a.random() == b.random() and "loop staged" in fad.debug.explain(compiled)


def test_a_short_cut_in_a_staged_loop_is_reported():
    def value(rate):
        total = 0.0
        for years in range(1, 400):
            total += years if rate == 0 else (1 - (1 + rate) ** -years) / rate
        return total

    gradient = fad.jit(fad.grad(value))
    gradient(0.05)
    with pytest.warns(fad.errors.SpecialPointWarning, match="rate == 0"):
        gradient(0.0)


def test_writes_to_an_argument_reach_the_caller():
    def relax(u):
        for _ in range(N):
            for i in range(1, len(u) - 1):
                u[i] = 0.5 * (u[i - 1] + u[i + 1])

    u, expected = DATA.copy(), DATA.copy()
    fad.jit(relax, in_place=True)(u), relax(expected)
    assert_allclose(u, expected)
