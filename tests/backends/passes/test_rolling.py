"""Rolling loops up changes no bit of a result, and leaves a program whose length does not depend on theirs."""

import numpy as np
import pytest

import fad
from fad.backends import compile_program
from fad.backends.passes.rolling import roll_up
from fad.core.errors import GuardFailed
from tests.helpers.handwritten import interpret, names

pytestmark = pytest.mark.usefixtures("unrolled")

ROWS = 70


@pytest.fixture(autouse=True)
def _nothing_is_staged(monkeypatch):
    monkeypatch.setattr("fad.transforms.regions.stager.Stager.can_stage", lambda self: False)


@pytest.fixture
def short_loops_too(monkeypatch):
    monkeypatch.setattr("fad.backends.passes.rolling.repeats._MIN_EQUATIONS", 8)
    monkeypatch.setattr("fad.backends.passes.rolling.repeats._MIN_TURNS", 4)


def random_window(rng):
    """A function from the iteration to an index of a `(ROWS, 4, 3)` array."""
    jumps, step = rng.integers(0, ROWS - 8, ROWS), int(rng.integers(1, 4))
    choices = [
        [lambda i: i, lambda i: -1 - i, jumps.__getitem__, lambda i: 5, lambda i: min(i, 1), lambda i: slice(None)],
        [lambda i: i % 4, lambda i: 2, lambda i: slice(None), lambda i: slice(i % 2, i % 2 + 2), lambda i: slice(0)],
        [lambda i: i % 3, lambda i: slice(None), lambda i: slice(None, None, -1), lambda i: slice(1, 3)],
    ]
    choices[0] += [lambda i: slice(i, i + 2 * step, step), lambda i: slice(i + 3, i, -1)]
    entries = [options[rng.integers(len(options))] for options in choices]
    return lambda i: tuple(entry(i) for entry in entries)


def random_statement(rng, depth):
    """A function from the iteration and the state to the next vector. Its values stay small, so rounding does too."""
    lag, window, odd_turn = int(rng.choice([1, 1, 2, 3, 5, 9])), random_window(rng), rng.choice([0, 1, 2, 4, 11])
    numbers, order = rng.integers(-2, 3, (ROWS, 3)) / 4, rng.integers(0, 8, ROWS)

    def write(i, past, x, buffer):
        buffer[window(i)] = np.sin(buffer[window(i + 1)] + past[-1][0])
        return past[-1]

    def accumulate(i, past, x, buffer):
        buffer[window(i)] += past[-1][1] / 8
        return past[-1]

    def inner_loop(i, past, x, buffer):
        for j in range(14):
            past.append(inner(j, past, x, buffer))
        return past[-lag]

    statements = [
        write,
        accumulate,
        lambda i, past, x, buffer: np.sin(past[-1] + past[-lag]),
        lambda i, past, x, buffer: np.where(past[-1] > 0.3, past[-lag], past[-1] * past[-2]),
        lambda i, past, x, buffer: np.sin(past[-1] * numbers[i] + numbers[i, 0]),
        lambda i, past, x, buffer: np.sin(past[-1] + np.mean(np.append(buffer[window(i)], 1))),
        lambda i, past, x, buffer: np.sin(past[-1] + np.sum(x[window(i)]) / 50),
        lambda i, past, x, buffer: np.sin(past[-1] @ np.cos(x[0, :3].T) / 3),
        lambda i, past, x, buffer: np.sin(past[-1] * np.cos(x[1, 1] + (i == odd_turn))),
        lambda i, past, x, buffer: np.sin(past[-1] + past[i] - past[-1 - order[i]] * (lag == 9)),
        lambda i, past, x, buffer: np.sin(past[-1] + past[9 + i // 2]),
        lambda i, past, x, buffer: np.cos(past[-1]) if i == odd_turn or i % lag == 1 else past[-1],
        lambda i, past, x, buffer: fad.cond(past[-1][0] > 0, np.sin, lambda y: y / (2 + (i == odd_turn)), past[-lag]),
        lambda i, past, x, buffer: fad.checkpoint(lambda y: np.sin(y + x[min(i, odd_turn), 0]))(past[-1]),
        lambda i, past, x, buffer: np.sin(past[-1]) if past[-1][0] < 99 else None,
    ]
    if not depth:
        inner = random_statement(rng, 1)
        statements.append(inner_loop)
    return statements[rng.integers(len(statements))]


def random_loops(seed):
    rng = np.random.default_rng(seed)
    loops = [
        ([random_statement(rng, 0) for _ in range(rng.integers(1, 5))], rng.integers(12, 26))
        for _ in range(rng.integers(1, 4))
    ]
    kept, axis = slice(rng.choice([0, 12, -3, -1]), None, rng.choice([1, 1, 2, 7])), int(rng.integers(2))

    def f(x):
        past, buffer = list(x[:10, 0]), x.copy()
        for statements, iterations in loops:
            for i in range(iterations):
                for statement in statements:
                    past.append(statement(i, past, x, buffer))
        joined = np.stack(past[kept], axis) if seed % 3 else np.concatenate(past[kept][::-1])
        return np.sum(joined * np.arange(joined.size).reshape(joined.shape)) + np.sum(buffer**2), past[len(past) // 2]

    x = rng.normal(size=(ROWS, 4, 3))
    return fad.make_program(fad.value_and_grad(f, has_aux=True))(x), x


@pytest.mark.parametrize("seed", range(12))
def test_random_loops(seed, short_loops_too):
    program, x = random_loops(seed)
    rolled, want = roll_up(program, 10), interpret(program, x)
    rolled.check()
    for got in (interpret(rolled, x), compile_program(rolled, ["llvm", "llvm", "numpy"][seed % 3])(x)):
        for a, b in zip(got, want, strict=True):
            np.testing.assert_allclose(a, b, rtol=0, atol=1e-12 * np.max(np.abs(b)), strict=True)


def chain(x, n):
    for _ in range(n):
        x = np.sin(x) + 0.1
    return np.sum(x)


def element_writes(x, n):
    x, y = np.resize(x, n), np.zeros(n)
    for i in range(2, n):
        y[i] = 0.5 * y[i - 1] - y[i - 2] / i + x[i] ** 2
    return np.sum(y)


def trajectory(x, n):
    path = [x, 2 * x]
    for _ in range(n):
        path.append(np.sin(path[-1]) - path[-2] / 2)
    return np.sum(np.stack(path, axis=1) ** 2)


def long_loop_in_a_scan(x, n):
    return fad.scan(lambda c, _: (chain(x * c, n), None), 1.0, None, length=2)[0]


def nested(x, n):
    for _ in range(n // 25):
        x = np.cos(x * chain(x[0], 120))
    return np.sum(x)


@pytest.mark.parametrize("f", [chain, element_writes, trajectory, long_loop_in_a_scan, nested])
def test_the_length_does_not_depend_on_the_number_of_iterations(f):
    def length(program):
        return sum(1 + sum(map(length, equation.subprograms())) for equation in program.equations)

    x = np.array([0.3, 0.5, 0.7])
    short, long = (length(roll_up(fad.make_program(fad.grad(lambda x: f(x, n)))(x), 100)) for n in (500, 800))  # noqa: B023
    assert long < short + 100 < 2000
    gradient = fad.grad(lambda x: f(x, 500))
    np.testing.assert_allclose(fad.jit(gradient)(x), gradient(x), rtol=1e-10)


def test_what_every_iteration_computes_alike_is_computed_before_the_loop():
    def f(a, x):
        for _ in range(100):
            x = np.tanh(np.linalg.inv(a).T @ x)
        return np.sum(x)

    rolled = roll_up(fad.make_program(fad.grad(f, 1))(np.eye(50), np.ones(50)), 100)
    bodies = [names(body) for equation in rolled.equations for body in equation.subprograms()]
    assert len(bodies) == 2
    assert not {"inv", "transpose"} & {*bodies[0], *bodies[1]}


def test_a_loop_over_separate_arguments_stacks_them():
    def f(x, weights):
        for w in weights:
            x = chain(w @ x, 5) * x
        return x

    x, weights = np.ones(3), list(np.random.default_rng(0).normal(size=(40, 3, 3)) / 3)
    rolled = roll_up(fad.make_program(f)(x, weights), 100)
    assert "scan" in names(rolled)
    np.testing.assert_allclose(compile_program(rolled)(x, *weights)[0], f(x, weights), rtol=1e-12)


def test_a_loop_whose_stacks_would_be_large_stays_unrolled():
    assert "scan" not in names(roll_up(fad.make_program(fad.grad(lambda x: chain(x, 200)))(np.ones(5000)), 100))


def test_guards_and_index_checks_hold_in_every_iteration():
    def f(x, index):
        total = 0.0
        for i in range(300):
            total = total + (x[index[i]] if x[i] > 0 else 0)
        return total

    x, index = np.ones(300), np.arange(300)
    program = fad.make_program(f)(x, index)
    assert "scan" in names(roll_up(program, 100))
    run = compile_program(program, "llvm")
    assert run(x, index) == [300]
    with pytest.raises(GuardFailed):
        run(np.where(index == 150, -1.0, x), np.where(index == 150, 300, index))
    with pytest.raises(IndexError, match="index 300"):
        run(x, np.where(index == 150, 300, index))
