"""A traced Python int, bool or float gives what the plain one gives: the value, its type, or the same error."""

import contextlib
import datetime
import decimal
import enum
import fractions
import math
import operator
import random
import warnings

import numpy as np
import pytest

import fad
from fad.array.integers import _result_bounds
from fad.core.ir import all_equations

pytestmark = [pytest.mark.uncompiled, pytest.mark.filterwarnings("ignore:Bitwise inversion")]

X = np.array([1.0, 2.0, 3.0])
INTS = [0, 1, -1, 2, -3, 7, 62, 63, 64, 2**31, 3_037_000_500, -(2**32), 2**53 + 1, 2**62, 2**63 - 1, -(2**63), 2**63]
FLOATS = [0.0, 0.5, 2.0, 2.675, 1e200, 2.0**53, math.inf]
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and_", "or_", "xor"]


def outcome(f, *args):
    try:
        with np.errstate(all="ignore"):
            result = f(*args)
    except (ArithmeticError, ValueError, TypeError) as error:
        return next(k for k in (ZeroDivisionError, OverflowError, ValueError, TypeError) if isinstance(error, k))
    return [(type(x), f"{x:.14g}" if type(x) is float else x) for x in fad.tree.leaves(result)]


def checks_in(f, *args):
    return sum(e.primitive.name == "check" for e in all_equations(fad.make_program(f)(*args)))


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
@pytest.mark.parametrize("name", [*ARITHMETIC, "divmod", "lt", "eq"])
def test_binary_operators_on_ints_and_bools(name, backend):
    op, rng = divmod if name == "divmod" else getattr(operator, name), random.Random(0)
    values = [*INTS, True, False]
    seconds = [b for b in values if b < 100] if name in ("pow", "lshift") else values
    both = fad.jit(lambda a, b: op(a, b), backend=backend)
    for a, b in [(True, True), *rng.sample([(a, b) for a in values[:-3] for b in seconds if b != 2**63], 120)]:
        assert outcome(both, a, b) == outcome(op, a, b), (a, b)
    for c in rng.sample(seconds, 3):
        for f, others in ((lambda a, c=c: op(a, c), values), (lambda b, c=c: op(c, b), seconds)):
            compiled = fad.jit(f, backend=backend)
            for x in [x for x in others if type(x) is int]:
                assert outcome(compiled, x) == outcome(f, x), (c, x)


def test_arithmetic_that_fits_stays_compiled():
    calls = []

    def f(a, b):
        calls.append(None)
        return a + b, a - b, a * b, a // b, a % b, a**2, a << 1, -a, abs(a), ~a

    compiled = fad.jit(f)
    results = [compiled(a, b) for a, b in [(3, 4), (-3_037_000_499, 3_037_000_499), (0, -1)]]
    assert len(calls) == 1
    assert results[1] == f(-3_037_000_499, 3_037_000_499)


@pytest.mark.parametrize("name", [*ARITHMETIC[:3], *ARITHMETIC[4:]])
def test_bounds_hold_every_result(name):
    ufunc = {"sub": "subtract", "mul": "multiply", "floordiv": "floor_divide", "mod": "remainder", "pow": "power"}
    ufunc |= {"lshift": "left_shift", "rshift": "right_shift", "and_": "bitwise_and", "or_": "bitwise_or"}
    ufunc, rng = getattr(np, (ufunc | {"xor": "bitwise_xor"}).get(name, name)), random.Random(1)
    for _ in range(200):
        first, second = (tuple(sorted(rng.choices(range(-9, 10), k=2))) for _ in range(2))
        low, high = _result_bounds(ufunc, first, second)
        for a, b in [(rng.randint(*first), rng.randint(*second)) for _ in range(20)]:
            with contextlib.suppress(ZeroDivisionError, ValueError):
                result = getattr(operator, name)(a, b)
                assert type(result) is float or low <= result <= high


UNARY = [
    *(lambda n: -n, lambda n: +n, lambda n: ~n, lambda n: abs(n), lambda n: round(n), lambda n: round(n, -1)),
    *(lambda n: math.floor(n), lambda n: pow(n, 5, 7), lambda n: pow(3, abs(n), 7), lambda n: n.bit_length()),
    *(lambda n: (n.real, n.imag, n.conjugate(), n.numerator, n.denominator), lambda n: n.as_integer_ratio()),
    *(lambda n: (repr(n), f"{n!r} {n} {n:3d}"), lambda n: n == (3,), lambda n: n in (1, (2,)), lambda n: n < [1]),
    *(lambda n: n - [1], lambda n: n < 2.0**53 + 2, lambda n: n == 2.0**53, lambda n: n % 2**64),
]


@pytest.mark.parametrize("f", UNARY)
def test_functions_of_one_int(f):
    compiled = fad.jit(f, backend="numpy")
    for n in [3, 25, True, -(2**63), 2**53 + 1, 2**63 - 1, 2**70]:
        assert outcome(compiled, n) == outcome(f, n), n


class Level(enum.IntEnum):
    HIGH = 2


@pytest.mark.parametrize("n", [3, True, np.int64(3)])
@pytest.mark.parametrize(
    "f",
    [
        lambda n: [0.5] * n,
        lambda n: n * (1, n),
        lambda n: "ab" * n,
        lambda n: n * Level.HIGH,
        lambda n: np.sum(n == (3, 4)),
    ],
)
def test_beside_sequences_and_enums(f, n):
    assert outcome(fad.jit(f, backend="numpy"), n) == outcome(f, n)


@pytest.mark.parametrize("other", [fractions.Fraction(1, 3), decimal.Decimal("0.1"), datetime.timedelta(hours=5)])
def test_beside_the_standard_library(other):
    def f(n):
        return str(n * other), str(other * n), str(other / n), n == other

    compiled = fad.jit(f, backend="numpy")
    assert [compiled(n) for n in (3, 4)] == [f(3), f(4)]


def test_a_float_beside_a_fraction(run):
    assert run(fad.grad(lambda x: x * fractions.Fraction(1, 4) + fractions.Fraction(1, 2) * x))(1.0) == 0.75


def test_a_numpy_scalar_repeats_a_list_of_tracers():
    assert fad.grad(lambda x: len(np.int64(3) * [x]) * x)(1.0) == 3


def test_round_is_pythons(run):
    f, rng = run(fad.value_and_grad(lambda x, digits: round(x, digits) * x)), random.Random(2)
    for x, digits in [(2.675, 2), *[((rng.randrange(9999) + 0.5) / 10**d, d) for d in (-2, 0, 1, 2, 3, 25) * 9]]:
        assert f(x, digits) == (round(x, digits) * x, round(x, digits))


def test_a_python_int_must_fit_a_narrow_dtype():
    pixels = np.array([10, 200], np.uint8)
    clip, add = fad.jit(lambda x, top: np.clip(x, 0, top)), fad.jit(lambda x, n: x + n)
    assert clip(pixels, 100).tolist() == [10, 100]
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":  # before, NumPy's own clip raised
        assert clip(pixels, 256).tolist() == [10, 200]
    assert add(pixels, 5).tolist() == [15, 205]
    for n in (256, -1):
        with pytest.raises(OverflowError):
            add(pixels, n)


def test_tracing_stops_at_an_overflow():
    def f(n):
        assert n**3 > 0
        return float(n**3)

    assert fad.jit(f)(2_400_000) == f(2_400_000)


@pytest.mark.filterwarnings("ignore:overflow")
def test_overflow_is_an_error_in_loops_and_under_vmap(run):
    with pytest.raises(OverflowError, match="exceeds int64"):
        run(lambda: fad.fori_loop(1, 30, lambda i, product: product * i, 1))()
    with pytest.raises(OverflowError, match="exceeds int64"):
        run(fad.vmap(lambda n: n.item() ** 3))(np.array([1, 3_000_000]))


def test_members_that_are_idle_under_vmap_fail_no_check(run):
    def quotient(n):
        return fad.cond(n != 0, lambda: 12 // n.item(), lambda: 0)

    def growth(n):
        return fad.fori_loop(0, n[0], lambda i, product: product * n[1].item(), 1)

    assert run(fad.vmap(quotient))(np.array([0, 3])).tolist() == [0, 4]
    assert run(fad.vmap(growth))(np.array([[1, 2**40], [5, 2]])).tolist() == [2**40, 32]


def test_a_counter_needs_no_checks():
    def total(x, stop=50):
        return fad.fori_loop(0, stop, lambda i, s: s + x * ((2 * i + 1) ** 2 // (i + 1) % 7 + 2 ** (i % 9) - i), x)

    assert checks_in(total, 1.0) == 0
    assert checks_in(lambda x, n: fad.fori_loop(0, n, lambda i, s: s + x * (2 * i + 1), x), 1.0, 5) == 0
    assert total(1.0) == 1 + sum((2 * i + 1) ** 2 // (i + 1) % 7 + 2 ** (i % 9) - i for i in range(50))


def test_fads_own_code_negates_as_numpy_does(run):
    with pytest.raises(ValueError, match="negative"):
        run(fad.grad(lambda w: np.cov(X[:1], aweights=[w])))(-1.0)
    assert run(fad.grad(lambda x: x * ~(x > 0)))(1.0) == -2


class Agreeable:
    def __eq__(self, other):
        return True


def test_match_on_bools(run):
    def f(a, other):
        match {"signs": (a > 0, other)}, a > 5:
            case {"signs": (True, True)}, _:
                return 2 * a
            case {"signs": (True, _)}, False | None:
                return 3 * a
            case _:
                return 5 * a

    slope = run(fad.grad(f))
    cases = [(1.0, True), (1.0, False), (1.0, 1), (1.0, np.True_), (1.0, Agreeable()), (6.0, False), (-1.0, True)]
    assert [slope(*case) for case in cases] == [f(*case) / case[0] for case in cases]


FAILING = [
    *(lambda x: 1 / x, lambda x: 1 // x, lambda x: 1 % x, lambda x: x**-1, lambda x: x**2, lambda x: 10.0**x),
    *(lambda x: x * x, lambda x: math.log(x), lambda x: math.sqrt(x - 1), lambda x: math.exp(x), lambda x: math.sin(x)),
    *(lambda x: math.pow(x, -1), lambda x: math.ldexp(x, 900), lambda x: int(x - x) + 0.0),
]


@pytest.mark.parametrize("risky", FAILING)
def test_errors_of_python_floats_can_be_caught(risky, run):
    def f(x):
        try:
            return risky(x)
        except ZeroDivisionError:
            return -1.0
        except OverflowError:
            return -2.0
        except ValueError:
            return -3.0

    value = run(lambda x: fad.jvp(f, (x,), (1.0,))[0])
    for x in [2.0, *FLOATS]:
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(value(x), f(x), 1e-14, err_msg=str(x))


def test_errors_can_be_suppressed(run):
    def f(x):
        with contextlib.suppress(ZeroDivisionError):
            return 1 / x
        return 3 * x

    slope = run(fad.grad(f))
    assert [slope(2.0), slope(0.0)] == [-0.25, 3]


def test_floats_do_not_raise_outside_a_try(run):
    def steps():
        try:
            yield
        except KeyError:
            yield

    def f(x):
        for _ in steps():
            y = 1 / x
        return y

    with np.errstate(all="ignore"):
        assert run(fad.grad(f))(0.0) == -np.inf
        assert np.isnan(fad.jit(lambda x: math.sqrt(x))(-1.0))


@pytest.mark.parametrize("error", ["all", "divide", "over", "invalid", "under"])
def test_errstate(error, run):
    def f(x):
        try:
            with np.errstate(**{"all": "ignore", error: "raise"}):
                return np.sum(np.log(x[:1]) + np.exp(x[1:]))
        except FloatingPointError:
            return np.sum(x)

    value = run(lambda x: fad.value_and_grad(f)(x)[0])
    for x in np.array([[1.0, 1], [0, 1], [-1, 1], [1, 1000], [1, -1000]]):
        np.testing.assert_allclose(value(x), f(x), 1e-14)


def test_one_members_error_is_not_caught_for_all():
    def f(x):
        try:
            return math.log(x)
        except ValueError:
            return 0.0

    np.testing.assert_allclose(fad.vmap(f)(X), np.log(X))
    with pytest.raises(FloatingPointError, match=r"fad\.cond"), np.errstate(all="ignore"):
        fad.vmap(f)(X - 2)


def test_complex_of_two_reals():
    with warnings.catch_warnings(action="error"):
        assert fad.grad(lambda x: abs(complex(x, 4.0)))(3.0) == pytest.approx(0.6)


def test_a_tracer_has_no_attributes_of_its_own():
    def f(x):
        for value in (x, x[0], x[0].item()):
            assert set(dir(value)) <= set(dir(value.__class__))
        with pytest.raises(AttributeError):
            x.is_integer  # noqa: B018
        with pytest.raises(AttributeError):
            x[0].item().bit_length  # noqa: B018
        return x.sum()

    fad.grad(f)(X)


def test_a_loop_negates_its_flags_with_a_tilde(run):
    def count(start):
        return fad.while_loop(lambda s: ~s[1] & (s[0] < 99), lambda s: (s[0] + 1, s[0] > 3), (start, False))[0]

    assert run(count)(0) == 5
    assert run(lambda x: fad.fori_loop(0, 5, lambda i, total: total + np.where(~(i > 1), x, 0), 0.0))(1.0) == 2
    assert run(lambda x: fad.scan(lambda on, _: (~on, on), True, length=3)[1])(0).tolist() == [True, False, True]


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_a_loop_may_divide_by_a_counter_of_zero_and_drop_the_result(run):
    assert run(lambda x: fad.fori_loop(0, 3, lambda i, total: total + np.where(i > 0, 1 / i, 0), x))(0.0) == 1.5


def test_a_list_is_an_array_where_python_would_raise(run):
    def guarded(x):
        try:
            return np.sum(x - [1.0, 2.0])
        except TypeError:
            return 5 * x

    for x in (2.0, np.float64(2.0)):
        assert run(fad.grad(lambda x: np.sum(x * [1.0, 2.0] + ((3, 4) - x))))(x) == 1
    assert run(fad.grad(guarded))(2.0) == 5


def by_pattern(t, n):
    match n, min(t, n):
        case int(), float(w):
            return 2 * w
    match max(1, t):
        case int(k):
            return t * len([0] * k)
    return 3 * t


@pytest.mark.parametrize(
    "f",
    [
        by_pattern,
        lambda t, n: t * isinstance(min(t, n), float),
        lambda t, n: t * isinstance(-abs(2 * max(0, t) - n) // 1, int),
        lambda t, n: t * (type(min(max(t, 0), 1) + max(n, t)) is int),
        lambda t, n: t * isinstance(max(t, 1) ** n, int),
        lambda t, n: t * isinstance(max(0, t) / 1 + 1, int),
        lambda t, n: t * isinstance(max(0, np.float64(t), 0.25), int) + isinstance(max(np.float64(t), 1), int),
    ],
)
def test_min_and_max_keep_the_type_of_the_number_that_wins(f):
    compiled, gradient = fad.jit(f, backend="numpy"), fad.jit(fad.grad(f), backend="numpy")
    for args in [(0.5, -1), (0.5, 2), (-0.5, 2), (3.5, 4), (3.5, 2)]:
        assert compiled(*args) == f(*args) and gradient(*args) == fad.grad(f)(*args)


@pytest.mark.uncompiled
@pytest.mark.parametrize(
    "make", [lambda n: np.full(2, n), lambda n: np.array([[n], [1]]), lambda n: np.asarray([n, -n])]
)
@pytest.mark.parametrize("steps", [1, 30])
def test_a_write_to_an_array_that_would_hold_ints_is_right_or_refused(make, steps):
    def f(t):
        total = 0.0
        for _ in range(steps):
            array = make(max(0, t))
            array[:1] = 0.75
            total = total + array.sum() * t
        return total

    compiled = fad.jit(f, backend="numpy")
    assert compiled(1.5) == f(1.5)
    with pytest.raises(fad.errors.MutationError, match="dtype=float"):
        compiled(-1.5)
    assert "guard" not in str(fad.make_program(lambda t: make(max(0, t)))(0.5))


def test_max_needs_no_guard_unless_its_type_matters():
    f = lambda t: max(0, t) * isinstance(max(0, t), int | float)
    assert "guard" not in str(fad.make_program(f)(0.5))
    assert fad.vmap(lambda t: isinstance(max(0, t), int))(np.array([-1.0, 1.0])).tolist() == [True, False]


def test_outer_promotes_a_python_scalar_as_the_installed_numpy_does():
    f = lambda t, x: (np.multiply.outer(t, x), np.subtract.outer(x, 2))
    args = 2.0, X.astype(np.float32)
    for got, expected in zip(fad.vjp(f, *args)[0], f(*args), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
