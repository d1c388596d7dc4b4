"""Plain arrays that later receive a traced value: every alias sees the write, or there is a clear error."""

import copy
import ctypes
import dataclasses
import linecache
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.linalg.blas
import scipy.special

import fad
from fad.errors import EscapeError, MutationError

CONSTANT = np.arange(1.0, 7).reshape(2, 3) / 7
WEIGHTS = np.cos(np.arange(6.0))


def made_by_helper():
    return CONSTANT + 1


def fill(array, value):
    array[0] = value


MAKERS = """np.zeros((2, 3)); np.ones((3, 2)).T; np.eye(2, 3); CONSTANT.copy(); 2 * np.ones((2, 3)); made_by_helper()
np.full((2, 3), 0.5, order="F"); CONSTANT * 2; np.zeros_like(CONSTANT); np.linspace(0, 1, 6).reshape(2, 3)
np.array(CONSTANT); {b}.copy(); {b} + 1; np.sin({b}); np.array({b}); np.zeros_like(x, shape=(2, 3))"""
VIEWS = """{b}; {b}[::-1]; {b}.T; {b}[..., 1:]; {b}.reshape(-1); np.asarray({b}); np.ravel({b}); {b}.ravel("F")
np.atleast_2d({b}); np.transpose({b})[:]; {b}.view(); np.array_split({b}, 2)[0]"""
WRITES = """{b}[...] = {v}; {b}[:1] = {v}; {b} += {v}; {b} *= {v}; {b}[:1] -= {v}; {b}.fill({v}); {b}.flat[:1] = {v}
np.add({b}, {v}, out={b}); np.copyto({b}, {v}); {b}[{b} > 0.55] = {v}; fill({b}[None], {v}); rng.random(out={b}[...])
np.add.at({b}[None], [0, 0], {v}); np.cumsum({b}, 0, out={b}); {b}.clip(0.21, 0.93, out={b})
{b}.T[...] = {b}.T * {v}"""
VALUES = "0.25; x[0]; x[1] * x[0]; {c}.sum() / 9; np.sum(x[0] * {c})"


def random_program(seed):
    rng = np.random.default_rng(seed)
    names, lines = ["a0"], ["rng = np.random.default_rng(0)", "a0 = np.ones((2, 3))"]

    def pick(options):
        choice = rng.choice(options.replace("\n", "; ").split("; "))
        return choice.format(b=rng.choice(names[-3:]), c=rng.choice(names), v=options is WRITES and f"({pick(VALUES)})")

    for _ in range(12):
        if rng.random() < 0.5:
            lines.append(pick(WRITES))
        else:
            lines.append(f"a{len(names)} = {pick(MAKERS if rng.random() < 0.4 else VIEWS)}")
            names.append(f"a{len(names)}")
    lines.append(f"return x[0] + sum(WEIGHTS[: a.size] @ a.flatten() for a in [{', '.join(names)}])")
    source = "def program(x):\n" + "".join(f"    {line}\n" for line in lines)
    filename, namespace = f"<program {seed}>", dict(globals())
    linecache.cache[filename] = len(source), None, source.splitlines(True), filename
    exec(compile(source, filename, "exec"), namespace)
    return namespace["program"], source


def check_random_program(seed):
    """Whether the program could be checked; NumPy itself refuses some."""
    f, source = random_program(seed)
    x = np.array([0.3137, 0.8171])
    try:
        value = f(x)
    except ValueError:
        return False
    differences = [(f(x + 1e-6 * e) - f(x - 1e-6 * e)) / 2e-6 for e in np.eye(2)]
    for transformed in fad.value_and_grad(f), fad.jit(fad.value_and_grad(f), backend="numpy"):
        try:
            got = transformed(x)
        except ValueError as error:  # the generator cannot fill a traced array, or a memory order is not known
            assert "Supplied output array" in str(error) or "memory order" in str(error), source
            return False
        np.testing.assert_allclose(got[0], value, rtol=1e-10, err_msg=source)
        np.testing.assert_allclose(got[1], differences, rtol=1e-5, atol=1e-6, err_msg=source)
    return True


def test_random_writes_views_and_aliases():
    before = CONSTANT.copy()
    assert sum(map(check_random_program, range(80))) > 50
    assert np.array_equal(CONSTANT, before)


@dataclasses.dataclass
class State:
    level: np.ndarray


class Plate:
    def __init__(self):
        self.level = CONSTANT + 1


def raised(state, x):
    state.level += x
    return np.sum(state.level**2)


def in_containers(x):
    rows, named = [CONSTANT * 1 for _ in range(2)], {"a": CONSTANT * 1}
    rows[0][1] = x
    named["a"] *= x
    return np.sum(rows[0] * named["a"] * rows[1])


TEMPLATE = Plate()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: raised(State(CONSTANT + 1), x),
        lambda x: raised(Plate(), x),
        lambda x: raised(copy.deepcopy([TEMPLATE])[0], x),
        in_containers,
    ],
)
def test_new_arrays_in_objects_and_containers(f):
    assert fad.grad(f)(0.5) == pytest.approx((f(0.6) - f(0.4)) / 0.2)
    assert type(TEMPLATE.level) is np.ndarray and np.array_equal(TEMPLATE.level, CONSTANT + 1)


def into_global(x):
    CONSTANT[0, 0] = x
    return x


def into_alias_of_global(x):
    row = CONSTANT[0]
    row += x
    return x


def into_one_of_two_names(x):
    a = CONSTANT * 2
    b = max([a], key=len)
    b += x
    return a.sum()


def into_argument(x, a=CONSTANT):
    a *= x
    return x


@pytest.mark.parametrize("f", [into_global, into_alias_of_global, into_one_of_two_names, into_argument])
def test_an_array_that_others_hold_is_refused_and_unchanged(f):
    before = CONSTANT.copy()
    with pytest.raises(EscapeError, match="plain array"):
        fad.grad(f)(3.0)
    assert np.array_equal(CONSTANT, before)


def test_code_that_never_meets_a_tracer_keeps_working(run):
    def constants():
        a, b = np.zeros(4), np.ones((2, 2), order="F")
        np.random.default_rng(0).random(out=a[1:])
        np.random.default_rng(0).shuffle(a)
        pointer = a.ctypes.data_as(ctypes.POINTER(ctypes.c_double))
        a[0] = 7
        pointer[1] = pointer[0] + 1
        del pointer
        scipy.linalg.blas.dger(1.0, a[:2], a[2:], a=b, overwrite_a=True)
        with np.nditer(b, op_flags=["readwrite"]) as cursor:
            for item in cursor:
                item += 1
        labelled = (pd.Series([1.0, 2.0], ["p", "q"]) * np.ones(2))["q"]
        return a, b.sum() + labelled + scipy.special.ellipk(0.1 * np.ones(1))[0] + pickle.loads(pickle.dumps(b))[0, 0]

    def f(x):
        a, c = constants()
        a[2] = x
        return c * np.sum(a * a)

    value, gradient = run(fad.value_and_grad(f))(2.0)
    assert value == pytest.approx(f(2.0)) and gradient == pytest.approx(4 * constants()[1])


def test_plain_work_on_a_placeholder_is_not_recorded():
    def f(x):
        a = np.zeros((5, 5))
        for i in range(5):
            a[i, :] = i
            a[i][i] += 1
        a += 2 * np.eye(5)
        return x * np.linalg.inv(a.T.copy()).max()

    assert len(fad.make_program(f)(1.0).equations) == 1


def test_a_traced_write_is_refused_while_a_library_holds_the_memory():
    def f(x):
        a = np.zeros(2)
        held = memoryview(a)
        a[0] = x
        return held[0]

    with pytest.raises(MutationError, match="library still holds"):
        fad.grad(f)(1.0)


def test_a_mapped_function_may_not_write_to_an_outer_placeholder():
    def f(x):
        count = np.zeros(1)
        return fad.vmap(lambda y: fill(count, count[0] + 1) or y)(x).sum()

    with pytest.raises(MutationError):
        fad.grad(f)(np.ones(2))


def test_placeholders_are_returned_as_plain_arrays(run):
    _, aux = run(fad.grad(lambda x: (x, [np.zeros(2), np.eye(2)[0]]), has_aux=True))(1.0)
    assert [type(a) for a in aux] == [np.ndarray] * 2
