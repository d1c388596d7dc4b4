"""How the work grows with the job, counted in the elements that primitives make and in calls of Python functions."""

import cProfile
import gc
import pstats

import numpy as np
import pytest

import fad
from fad.array import views
from fad.core.primitive import PRIMITIVES
from tests.helpers.memory import peak_bytes

STEPS = 60
MODES = {
    "grad": lambda f, x: fad.grad(f)(x),
    "jvp": lambda f, x: fad.jvp(f, (x,), (x,))[1],
    "hvp": lambda f, x: fad.hvp(f, (x,), (x,)),
    "linearize": lambda f, x: fad.linearize(f, x)[1](x),
    "vmap": lambda f, x: fad.vmap(fad.grad(f))(x[None]),
}


@pytest.fixture
def made(monkeypatch):
    """The sizes of the new arrays that primitives return."""
    sizes = []

    def counted(impl):
        def run(*args, **params):
            out = impl(*args, **params)
            if type(out) is np.ndarray and not any(np.may_share_memory(out, x) for x in args):
                sizes.append(out.size)
            return out

        return run

    for primitive in PRIMITIVES.values():
        monkeypatch.setattr(primitive, "impl", counted(primitive.impl))
    return sizes


def recurrence(view, key):
    def f(x):
        y = 2 * x
        part = view(y)
        for i in range(1, STEPS):
            part[key(i)] = np.sin(part[key(i - 1)]) * x[i]
        return np.sum(y**2)

    return f


RECURRENCES = {
    "rows of a reshape": recurrence(lambda y: y.reshape(-1, 4), lambda i: i),
    "columns of a reshape": recurrence(lambda y: y.reshape(4, -1), lambda i: np.s_[::-2, i]),
    "blocks of a moved axis": recurrence(lambda y: np.moveaxis(y.reshape(2, 3, -1), 2, 0), lambda i: i),
    "lists in a slice": recurrence(lambda y: y[:0:-1], lambda i: [i, -i - 1, i]),
    "lists beside a slice": recurrence(lambda y: y.reshape(-1, 4), lambda i: np.s_[[i, i + 1], 1:]),
    "lists in a transpose": recurrence(lambda y: y.reshape(-1, 4).T, lambda i: np.s_[:, [[i], [i + 2]]]),
    "reads of fresh views": lambda x: sum(x.reshape(-1, 4)[i] @ x.reshape(4, -1).T[i] for i in range(STEPS)),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", RECURRENCES)
def test_a_step_through_a_view_leaves_the_rest_of_the_buffer_alone(name, mode, made, monkeypatch):
    x = np.linspace(0.1, 1, 24_000)
    found = MODES[mode](RECURRENCES[name], x)
    assert sum(made) < STEPS / 2 * x.size
    monkeypatch.setattr(views, "_LARGE", np.inf)
    np.testing.assert_allclose(found, MODES[mode](RECURRENCES[name], x))


def test_an_index_out_of_range_of_a_large_view_raises():
    with pytest.raises(IndexError):
        fad.grad(lambda x: x[:-5][[len(x) - 3]].sum())(np.ones(24_000))


@pytest.mark.parametrize(
    "take_view", [lambda y: y.T, lambda y: y.ravel().reshape(2, 2), lambda y: y.T.T.reshape(4).reshape(2, 2)]
)
def test_views_of_views_do_not_pile_up(take_view):
    def f(x):
        y = x * 1
        for _ in range(1000):
            y = take_view(y)
            y[0, 0] += x[1, 1]
        return y.sum()

    np.testing.assert_allclose(fad.grad(f)(np.ones((2, 2))), [[1, 1], [1, 1001]])


def fill_row(i, y):
    y[i] = np.sin(y[i - 1]) * y[i]
    return y


LOOPS = {
    "python": lambda y: [fill_row(i, y) for i in range(1, len(y))][-1],
    "fori_loop": lambda y: fad.fori_loop(1, len(y), fill_row, y),
    "reshaped": lambda y: fad.fori_loop(1, len(y), lambda i, v: fill_row(i, v.reshape(y.shape)).ravel(), y.ravel()),
    "while_loop": lambda y: fad.while_loop(lambda s: s[0] < len(y), lambda s: (s[0] + 1, fill_row(*s)), (1, y))[1],
}


@pytest.mark.parametrize("mode", ["grad", "hvp"])
@pytest.mark.parametrize("loop", ["fori_loop", "reshaped", "while_loop"])
def test_an_uncompiled_loop_keeps_no_copy_of_its_buffer_for_each_step(loop, mode):
    x = np.linspace(1, 2, 20_000).reshape(200, 100)

    def derivative(loop):
        return MODES[mode](lambda x: np.sum(LOOPS[loop](x.copy()) ** 2), x)

    np.testing.assert_allclose(derivative(loop), derivative("python"))
    assert peak_bytes(lambda: derivative(loop)) < 50 * x.nbytes


READS = {
    "cond": lambda table, i: fad.cond(i % 2 == 0, lambda: table[i, 0] ** 2, lambda: table[i, 1] ** 3),
    "loop": lambda table, i: fad.fori_loop(0, 3, lambda j, total: total + table[i, j] ** 2, 0.0),
    "checkpoint": lambda table, i: fad.checkpoint(lambda: table[i, 0] ** 2)(),
}


@pytest.mark.parametrize("inner", READS)
def test_a_read_deep_inside_a_loop_adds_its_cotangent_in_place(inner):
    def f(table):
        return fad.fori_loop(0, len(table), lambda i, total: total + READS[inner](table, i), 0.0)

    table = np.linspace(1, 2, 50).reshape(10, 5)
    assert "f64[10,5] = add(" not in repr(fad.make_program(fad.grad(f))(table))
    fad.testing.check_grads(f, (table,))


def chain(x):
    for _ in range(50):
        x = np.sin(x)
    return x


@pytest.mark.parametrize(
    ("job", "arrays"),
    [
        (lambda x: fad.taylor(chain, x, x, 2), 20),
        (fad.grad(lambda x: fad.scan(lambda y, _: (np.sin(y), None), x, length=50)[0].sum()), 65),
        (lambda x: [fad.jit(lambda y, table=x * i: y @ table, backend="numpy")(x) for i in range(20)], 10),
    ],
    ids=["taylor", "scan", "a new jit each time"],
)
def test_peak_memory_without_the_cycle_collector(job, arrays):
    x = np.ones(50_000)
    job(x)  # which imports what it needs
    gc.disable()
    try:
        assert peak_bytes(lambda: job(x)) < arrays * x.nbytes
    finally:
        gc.enable()


def calls(job):
    with cProfile.Profile() as profile:
        job()
    return pstats.Stats(profile).total_calls


def squares(p):
    return sum(np.sum(x**2) for x in p.values())


@pytest.mark.parametrize(
    "job",
    [
        fad.grad(squares),
        fad.vmap(lambda p: p),
        lambda p: fad.scan(lambda carry, x: (carry, x), p, p),
        lambda p: fad.optim.adam().update(p, fad.optim.adam().init(p), p),
    ],
)
def test_ten_times_the_leaves(job):
    few, many = ({str(i): np.ones(2) for i in range(n)} for n in (50, 500))
    job(few)
    assert calls(lambda: job(many)) < 12 * calls(lambda: job(few))
