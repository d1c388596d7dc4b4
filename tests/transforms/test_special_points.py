"""A derivative at a point that the code treats specially comes with a warning, and at any other point with none."""

import contextlib
import itertools
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import fad
from fad.errors import SpecialPointWarning
from fad.transforms.special_points import inspection
from tests.helpers.memory import peak_bytes
from tests.helpers.special_points import QUIET, SPECIAL


@contextlib.contextmanager
def caught():
    found = []
    with warnings.catch_warnings(record=True) as everything:
        warnings.simplefilter("always")
        yield found
    found += [w for w in everything if w.category is SpecialPointWarning]


def on_a_later_call(derivative, backend):
    def run(x):
        compiled = fad.jit(derivative, backend=backend)
        with caught(), contextlib.suppress(AssertionError):  # the other point may fail an input check
            compiled(x + 0.1 * np.arange(1, x.size + 1))
        return compiled(x)

    return run


MODES = {
    "reverse": lambda f, order: fad.grad(f) if order == 1 else fad.hessian(f),
    "forward": lambda f, order: fad.jacfwd(f) if order == 1 else fad.jacfwd(fad.jacfwd(f)),
    "compiled": lambda f, order: fad.jit(MODES["forward"](f, order), backend="numpy"),
    "later": lambda f, order: on_a_later_call(MODES["reverse"](f, order), None),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", SPECIAL)
def test_special_point_gives_one_warning_at_its_line(name, mode):
    f, x, order = SPECIAL[name]
    with caught() as found:
        MODES[mode](f, order)(x)
    assert [w.filename for w in found] == [f.__code__.co_filename]
    assert 0 < found[0].lineno - f.__code__.co_firstlineno < 10


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", QUIET)
def test_no_false_alarm(name, mode):
    f, x, order = QUIET[name]
    with caught() as found:
        MODES[mode](f, order)(x)
    assert not found


@pytest.mark.parametrize("name", [name for name in SPECIAL if "bisection" not in name and name[:2] != "fi"])
def test_quiet_and_right_at_an_ordinary_point(name):
    f, x, _ = SPECIAL[name]
    x = x + 0.3 * np.arange(1, x.size + 1) / x.size
    with caught() as found:
        gradient = fad.grad(f)(x)
    assert not found
    assert_allclose(gradient, [(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(x.size)], atol=1e-6, rtol=1e-6)


def growth(rate):
    safe = np.where(rate == 0, 1, rate)
    return np.where(rate == 0, 12, np.expm1(12 * safe) / safe)


def descend(rate):
    return fad.scan(lambda r, step: (r - step, fad.grad(growth)(r)), rate, np.full(3, 0.25))[1]


def in_a_while_loop(rate):
    return fad.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] + growth(rate)), (0, 0 * rate))[1]


def in_a_long_scan(rate):
    return fad.scan(lambda total, _: (total + growth(rate), None), 0 * rate, length=5000)[0]


NESTED = {
    "vmap_of_grad": (lambda r: fad.vmap(fad.grad(growth))(np.stack([r + 1, r])), 0.0),
    "grad_in_scan": (descend, 0.5),
    "grad_in_cond": (lambda r: fad.cond(r < 1, fad.grad(growth), np.sin, r), 0.0),
    "while_loop": (fad.grad(in_a_while_loop), 0.0),
    "long_scan": (fad.grad(in_a_long_scan), 0.0),
    "vjp": (lambda r: fad.vjp(growth, r)[1](1.0), 0.0),
    "jvp": (lambda r: fad.jvp(growth, (r,), (1.0,)), 0.0),
    "grad_of_grad": (fad.grad(fad.grad(growth)), 0.0),
    "taylor": (lambda r: fad.taylor(lambda x: np.cos(np.abs(x)), r, 1.0, 3), 0.0),
    "float32": (fad.grad(growth), np.float32(0)),
}


@pytest.mark.parametrize("backend", ["uncompiled", "numpy", None])
@pytest.mark.parametrize("name", NESTED)
def test_inside_other_transforms(name, backend):
    f, x = NESTED[name]
    f = f if backend == "uncompiled" else fad.jit(f, backend=backend)
    with caught() as found:
        f(x + 0.125)
    assert not found
    with caught() as found:
        f(x)
    assert len(found) == 1


@pytest.mark.parametrize("sparse", [fad.sparse_jacobian(growth), fad.sparse_hessian(lambda x: growth(x).sum())])
def test_sparse_derivatives(sparse):
    sparse(np.ones(2))
    with pytest.warns(SpecialPointWarning):
        sparse(np.arange(2.0))


def test_under_debug_nans():
    with fad.debug_nans(), pytest.warns(SpecialPointWarning):
        fad.jit(fad.grad(growth))(0.0)


@pytest.mark.parametrize(
    "solve",
    [
        lambda rate: fad.solvers.root(lambda x: x**3 - growth(rate), 2.0),
        lambda rate: solve_ivp(lambda t, y: growth(rate) - y, (0, 1), [0.0], rtol=1e-8).y[0, -1],
    ],
)
def test_in_the_function_of_a_solver(solve, run):
    gradient = run(fad.grad(solve))
    gradient(0.125)
    with pytest.warns(SpecialPointWarning):
        gradient(0.0)


def test_a_direction_that_keeps_the_special_value_is_quiet():
    f, x, _ = SPECIAL["annuity"]
    with caught() as found:
        assert fad.jvp(f, (x,), (np.array([0.0, 1.0]),))[1] == 10
    assert not found


@pytest.mark.parametrize("transform", [fad.grad, fad.jacfwd, lambda f: fad.jit(fad.grad(f))])
def test_the_function_runs_once(transform, capsys):
    def f(x):
        print("called")
        return growth(x) if x != 0 else 12.0

    with pytest.warns(SpecialPointWarning):
        transform(f)(0.0)
    assert capsys.readouterr().out == "called\n"


@pytest.mark.parametrize("compile_", [lambda f: f, fad.jit])
def test_a_tie_that_recurs_is_seldom_inspected_and_keeps_its_verdict(compile_, monkeypatch):
    looks, look = itertools.count(), inspection._look
    monkeypatch.setattr(inspection, "_look", lambda *args: (next(looks), look(*args))[1])
    gradient = compile_(fad.grad(lambda x: np.sin(np.cos(np.tan(growth(x))))))
    for _ in range(40):
        with pytest.warns(SpecialPointWarning):
            gradient(0.0)
    assert 0 < next(looks) <= 8


def test_a_warning_is_not_repeated_once_the_point_has_moved(run):
    gradient = run(fad.grad(lambda x: np.where(abs(x - 1e6) <= 1e-8 * x, 1e6, x)))
    for _ in range(10):
        with pytest.warns(SpecialPointWarning):
            gradient(1e6)
    assert gradient(2e6) == 1


def test_a_program_shows_no_inspection():
    program = fad.make_program(descend)(0.5)
    assert "inspect" not in str(program)
    assert_allclose(pickle.loads(pickle.dumps(program))(1.0), descend(1.0))


def test_a_close_comparison_still_acts_as_an_array():
    def f(x):
        mask, table = x == 0, np.zeros(3)
        table[:] = mask * 2.0
        assert isinstance(mask, np.ndarray)
        assert float(mask.mean()) == 1 / 3
        return np.sum(x**2), (mask, table)

    mask, table = fad.grad(f, has_aux=True)(np.arange(3.0))[1]
    assert (type(mask), mask.tolist(), table.tolist()) == (np.ndarray, [True, False, False], [2, 0, 0])


def test_the_constants_of_a_long_loop_are_not_kept():
    def f(x):
        for i in range(200):
            x = x + np.full(50_000, float(i))
        return x.sum()

    assert peak_bytes(lambda: fad.grad(f)(np.ones(50_000))) < 8e6
