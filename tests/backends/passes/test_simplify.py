"""The shared passes: what they remove, and what they must keep."""

import numpy as np
import pytest

from fad.backends.passes import simplify
from fad.core.errors import GuardFailed
from fad.core.ir import Literal
from tests.helpers.handwritten import assert_same, interpret, names, program_of, random_case

EDGES = np.array([[0.0, -0.0, 1.0, -1.0], [np.inf, -np.inf, np.nan, 2.5], [1e-300, -3e200, 1.7e308, -0.3]])
SHAPE = EDGES.shape


def checked(program, *args):
    simple = simplify(program)
    simple.check()
    assert_same(interpret(simple, *args), interpret(program, *args))
    return simple


@pytest.mark.parametrize("seed", range(160))
def test_random_programs_keep_their_results(seed):
    program, args = random_case(seed)
    checked(program, *args)


REWRITES = {
    "times one": (lambda w, x: w.multiply(w.stop_gradient(x), np.ones(SHAPE)), []),
    "times zero stays": (lambda w, x: w.multiply(x, 0.0), ["multiply"]),
    "minus itself stays": (lambda w, x: w.subtract(x, x), ["subtract"]),
    "plus zero stays": (lambda w, x: w.divide(1.0, w.add(x, 0.0)), ["add", "divide"]),
    "scale by a number": (lambda w, x: w.scale(3.0, x), ["multiply"]),
    "scale by zero": (lambda w, x: w.scale(x, 0.0), ["broadcast"]),
    "scale by infinity stays": (lambda w, x: w.scale(x, np.inf), ["scale"]),
    "scale by a mask stays": (lambda w, x: w.scale(x, np.array([1.0, 0, 1, 0])), ["scale"]),
    "constant factors": (lambda w, x: w.negative(w.multiply(100.0, w.multiply(x, 2.0))), ["multiply"]),
    "factors that undo overflow stay": (lambda w, x: w.multiply(w.multiply(x, 4.0), 0.25), ["multiply"] * 2),
    "adding a negative": (lambda w, x: w.add(w.negative(w.sin(x)), x), ["sin", "subtract"]),
    "division by two": (lambda w, x: w.divide(x, 2.0), ["multiply"]),
    "division by zero stays": (lambda w, x: w.divide(x, 0.0), ["divide"]),
    "opposite reciprocals": (
        lambda w, x: w.maximum(w.divide(1.0, x), w.divide(-1.0, x)),
        ["divide", "negative", "maximum"],
    ),
    "common parts": (lambda w, x: w.maximum(w.add(x, 2.0), w.add(2.0, x)), ["add", "maximum"]),
    "constants": (lambda w, x: w.add(x, w.exp(w.add(np.arange(4.0), 1.0))), ["add"]),
    "broadcasts sink": (
        lambda w, x: w.exp(w.transpose(w.broadcast(x, shape=(5, 3, 4)), axes=(2, 0, 1))),
        ["reshape", "transpose", "exp", "broadcast"],
    ),
    "a sum of copies": (lambda w, x: w.sum(w.broadcast(x, shape=(5, 3, 4)), axes=(0,)), ["multiply"]),
    "a sum of negatives": (lambda w, x: w.divide(1.0, w.sum(w.negative(x), axes=(1,))), ["sum", "subtract", "divide"]),
    "reshapes": (lambda w, x: w.reshape(w.reshape(x, shape=(12,)), shape=(2, 6)), ["reshape"]),
    "transposes": (lambda w, x: w.transpose(w.transpose(x, axes=(1, 0)), axes=(1, 0)), []),
    "an outer product": (lambda w, x: w.matmul(w.reshape(x, shape=(12, 1)), [[2.0, 0.0]]), ["reshape", "multiply"]),
    "a stack of products": (
        lambda w, x: w.matmul(w.reshape(x, shape=(3, 2, 2)), np.eye(2)),
        ["reshape", "matmul", "reshape"],
    ),
    "a whole window": (lambda w, x: w.add_slice(w.sin(x), x, index=(range(3), range(4))), ["sin", "add"]),
}


@pytest.mark.parametrize("case", REWRITES)
def test_rewrite(case):
    f, expected = REWRITES[case]
    assert names(checked(program_of(f, EDGES), EDGES)) == expected


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 6, 16, -1, -2, -3, 1.5, 2.5, -0.5, -1.5])
def test_small_powers_become_products(exponent):
    assert "power" not in names(checked(program_of(lambda w, x: w.power(x, float(exponent)), EDGES), EDGES))


@pytest.mark.parametrize("exponents", [range(12), [3, 0, -2, 16, -1], [1, 17, 18, 35, 0, 20]], ids=str)
def test_a_table_of_whole_powers_is_made_of_products(exponents):
    x = np.append(EDGES, np.linspace(-1.7, 1.9, 20))[:, None]
    simple = checked(program_of(lambda w, x: w.power(x, np.array(exponents, float)), x), x)
    assert all(e.outputs[0].type.shape == x.shape for e in simple.equations if e.primitive.name == "power")


@pytest.mark.parametrize("exponent", [1, 2, 3, 4, 7, -1, -2, -5])
def test_small_complex_powers_become_products(exponent):
    z = np.array([0, 1, -1j, 0.3 - 2j, 1e200, complex(np.inf, 1), complex(2, np.nan), complex(np.inf, -np.inf)])
    assert "power" not in names(checked(program_of(lambda w, z: w.power(z, complex(exponent)), z), z))


def test_a_negative_power_of_an_integer_still_raises():
    with pytest.raises(ValueError, match="negative"):
        interpret(simplify(program_of(lambda w, n: w.power(n, -1), np.arange(3))), np.arange(3))


def test_large_broadcasts_are_never_written_out():
    def f(w, x):
        return w.add(w.exp(w.broadcast(2.0, shape=(10**5, 10**5))), w.multiply(np.arange(1e5)[:, None], np.arange(1e5)))

    literals = [a for e in simplify(program_of(f, ())).equations for a in e.inputs if isinstance(a, Literal)]
    assert max(a.type.size for a in literals) == 10**5


def test_a_barrier_keeps_equal_work_apart():
    program = program_of(lambda w, x: w.add(w.exp(x), w.exp(*w.barrier(x))), EDGES)
    assert names(checked(program, EDGES)).count("exp") == 2


def test_guards_stay_in_order():
    def f(w, x, i):
        w.guard(w.less(i, 3), expected=np.True_)
        return w.gather(x, i, axes=(0,))

    with pytest.raises(GuardFailed):
        interpret(simplify(program_of(f, EDGES, 0)), EDGES, np.int64(7))


def test_an_unused_gather_still_checks_its_index_but_needs_no_data():
    def f(w, x, i):
        w.gather(w.exp(x), i, axes=(1,))
        return x

    simple = checked(program_of(f, EDGES, [0, 0]), EDGES, np.array([3, -4]))
    assert names(simple) == ["gather"]
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        interpret(simple, EDGES, np.array([0, 4]))


def test_an_unused_gather_goes_if_its_index_is_known_or_checked_elsewhere():
    def f(w, x, i):
        w.gather(x, i, axes=(0,))
        w.gather(x, [2, -3], axes=(0,))
        return w.scatter_add(x, np.ones(4), i, axes=(0,))

    assert names(simplify(program_of(f, EDGES, 0))) == ["broadcast", "scatter_add"]


def scan(w, body, consts, carry, xs, length=3):
    program = program_of(body, *consts, *carry, *[x.type.shape[1:] for x in xs])
    counts = {"n_consts": len(consts), "n_carry": len(carry)}
    return w.scan(*consts, *carry, *xs, body=program, length=length, reverse=False, **counts)


def test_scan_loses_what_is_unused_and_what_does_not_vary():
    def body(w, used, unused, a, b, c, row):
        return [w.add(a, b), w.multiply(b, w.exp(used)), w.add(c, unused), w.sin(row)]

    simple = checked(
        program_of(lambda w, x, s: scan(w, body, [s, s], [s, s, s], [x])[0], EDGES, ()), EDGES, np.float64(2)
    )
    assert names(simple) == ["exp", "scan"]
    loop = simple.equations[1]
    assert (len(loop.inputs), len(loop.outputs), names(loop.params["body"])) == (3, 2, ["add", "multiply"])


def test_what_can_fail_stays_inside_a_loop_that_never_runs():
    def body(w, x, i, total):
        return w.add(total, w.gather(x, i, axes=(0,)))

    program = program_of(lambda w, x, i: scan(w, body, [x, i], [0.0], [], length=0), (3,), 0)
    assert names(checked(program, np.ones(3), np.int64(9))) == ["scan"]


def test_an_unused_loop_keeps_only_its_index_checks():
    def body(w, x, i):
        w.exp(w.gather(x, i, axes=(0,)))
        return w.add(i, 1)

    def f(w, x, i):
        scan(w, body, [x], [i], [])
        scan(w, lambda w, y: w.exp(y), [], [x], [])
        return x

    simple = simplify(program_of(f, (3,), 0))
    assert [names(loop.params["body"]) for loop in simple.equations] == [["gather", "add"]]
    with pytest.raises(IndexError):
        interpret(simple, np.ones(3), np.int64(1))


def test_a_known_branch_is_inlined_and_a_failing_constant_is_left_for_the_run():
    safe = program_of(lambda w, x: w.sin(x), ())
    failing = program_of(lambda w, x: w.gather(np.arange(2.0), 5, axes=(0,)), ())
    assert names(simplify(program_of(lambda w, x: w.cond(False, x, branches=(safe, failing)), ()))) == ["sin"]
    program = program_of(lambda w, x: w.cond(w.less(x, 0.0), x, branches=(safe, failing)), ())
    with pytest.raises(IndexError):
        interpret(checked(program, np.float64(1)), np.float64(-1))
