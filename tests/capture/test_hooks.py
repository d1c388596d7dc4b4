"""Hooked code reaches the calls that NumPy's protocols miss, and otherwise does just what the original does."""

import cmath
import dataclasses
import functools
import logging
import math
import operator
import statistics
import sys
import traceback
import types

import numpy as np
import pytest
import scipy.interpolate
import scipy.special

import fad
from fad.capture import hooked
from fad.errors import EscapeError, UnsupportedError

TABLE = np.arange(12.0).reshape(4, 3)
TOTAL = 0


def slope(f, x, h=1e-6):
    return (f(x + h) - f(x - h)) / (2 * h)


def helper(x):
    return math.sin(x)


class Wave:
    def __init__(self, x):
        self.__value = math.sin(x)

    def __new__(cls, x):
        math.cos(x)
        return super().__new__(cls)

    def __call__(self):
        return self.__value

    def __add__(self, other):
        return Wave(math.exp(self()) + (other() if isinstance(other, Wave) else other))

    __radd__ = __add__

    def __getitem__(self, key):
        return math.exp(key * self())

    def __setitem__(self, key, value):
        self.__value = math.exp(value)

    def __iter__(self):
        yield math.exp(self())

    @functools.cached_property
    def cached(self):
        return math.exp(self())

    @staticmethod
    def static(x):
        return math.exp(x)


class Lazy:
    def __getattr__(self, name):
        return 2.0

    @property
    def angle(self):
        return math.atan(self.slope)

    @angle.setter
    def angle(self, value):
        self.slope = math.tan(value) ** 2

    @property
    def absent(self):
        raise AttributeError


def by_name(x):
    lazy = Lazy()
    for name in ["angle"]:
        setattr(lazy, name, x)
        return getattr(lazy, name) * lazy.absent


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: float
    scale: dataclasses.InitVar[float] = 2.0

    def __post_init__(self, scale):
        object.__setattr__(self, "x", math.exp(self.x) * scale)


@functools.singledispatch
def dispatched(x):
    return math.exp(x)


def with_item(x):
    wave = Wave(x)
    wave[0] = x
    wave += 1.0
    return wave()


@pytest.mark.parametrize(
    "f",
    [
        math.sin,
        helper,
        functools.partial(math.atan2, 0.3),
        lambda x: types.SimpleNamespace(f=helper).f(x),
        lambda x: Wave(x)(),
        lambda x: (1.0 + Wave(x) + Wave(x))(),
        lambda x: (x + Wave(x))(),
        lambda x: sum([Wave(x), Wave(2 * x)])(),
        lambda x: operator.add(Wave(x), 1)(),
        lambda x: Wave(x)[x] + Wave(x).cached + Wave.static(x),
        lambda x: next(y for y in Wave(x)),
        with_item,
        by_name,
        dispatched,
        lambda x: x * (2 if type(np.ones(2) * x) is type(np.ones(2)) is np.ndarray else 3),
        lambda x: Frozen(x).x * len(vars(Frozen(x))),
        lambda x: sum(map(helper, [x, 2 * x])) + sorted([x, 2 * x], key=helper)[0],
        lambda x: np.sum([x, x * x]) + np.exp([x, 1])[0] + (np.ones(2) @ [x, 1]) + np.add.reduce((x, x)),
        lambda x: TABLE.dot(np.r_[x, 1, x])[1] + TABLE.clip(x, 5).sum(),
        lambda x: np.float32(x).astype(float) * 0 + np.float64(x) ** 2,
        lambda x: np.vectorize(lambda a, b: a * math.exp(x) if a > 1 else b)(TABLE, b=x).sum(),
        lambda x: np.random.default_rng(0).uniform(x, [2, 3]).sum() + np.random.RandomState(0).lognormal(x, sigma=x),
        lambda x: np.random.default_rng(0).permutation(x**TABLE, axis=1)[0] @ [1, 2, 3],
        lambda x: np.random.RandomState(0).choice([x, x * x, 2], 5, p=[0.5, 0.3, 0.2]).sum(),
        lambda x: np.random.default_rng(0).multivariate_normal([x, x * x], [[2, 1], [1, 2]], 3).prod(),
        lambda x: np.random.default_rng(0).multivariate_normal([0, 1], [[2, x], [x, 1]], method="cholesky")[1],
        lambda x: statistics.stdev([x, 1, 2]) + statistics.mean([x, x * x]),
        lambda x: cmath.polar(cmath.sqrt(complex(x, 2 * x)))[0] + cmath.rect(x, x).imag,
    ],
)
def test_reach(f, run):
    value, gradient = run(fad.value_and_grad(f))(0.4)
    assert value == pytest.approx(f(0.4), rel=1e-12)
    assert gradient == pytest.approx(slope(f, 0.4), rel=1e-6)


UNARY = (
    "acos asin asinh atan atanh cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs gamma lgamma log log10 log1p log2"
)
UNARY += " radians sin sinh sqrt tan tanh"


@pytest.mark.parametrize(
    "f",
    [getattr(math, name) for name in UNARY.split()]
    + [
        lambda x: math.log(3, x) + math.pow(x, 2) + math.hypot(x, 1, 2) + math.copysign(x, -1) + math.acosh(1 + x),
        lambda x: math.fmod(3, x) + math.remainder(3, x + 0.3) + math.modf(7 * x)[0] + x * math.floor(7 * x),
        lambda x: math.ldexp(math.frexp(9 * x)[0] ** 2, math.frexp(9 * x)[1]) + math.ldexp(x, 3),
        lambda x: x * (math.isfinite(x) + math.isnan(x) + math.isclose(x, 0.41, rel_tol=0.1)),
    ],
)
def test_math(f):
    value, gradient = fad.value_and_grad(f)(0.4)
    assert value == pytest.approx(f(0.4), rel=1e-13)
    assert gradient == pytest.approx(slope(f, 0.4), rel=1e-6)


def test_math_gives_python_scalars_and_errors():
    def f(x):
        assert isinstance(math.exp(x[0]), float) and (float(x[0]) * x).dtype == np.float32
        try:
            return math.log(-x[0])
        except ValueError:
            return 3 * x[0]

    assert fad.grad(f)(np.ones(1, np.float32)) == 3


def test_min_and_max_select_without_a_value():
    f = lambda x: max(0, x, x * x) + min([x, 1.0])
    points = np.array([-1.5, 0.5, 2.0])
    assert fad.vmap(fad.grad(f))(points).tolist() == [fad.grad(f)(x) for x in points] == [-2, 2, 4]


def test_a_plain_table_takes_a_traced_index():
    assert fad.vmap(lambda i: TABLE[i, ::2] + TABLE.take(i))(np.array([3, 0])).tolist() == [[12, 14], [0, 2]]
    with pytest.raises(ValueError, match="read-only"):
        fad.vmap(lambda i: TABLE[i].fill(0))(np.array([3, 0]))


def test_text(caplog):
    seen = []

    def f(x):
        seen.append("%.2f%% %d" % (x, 3))  # noqa: UP031
        logging.getLogger("fit").warning("x=%(x).1f", {"x": x})
        return x

    fad.grad(f)(0.5)
    fad.jit(f, backend="numpy")(0.5)
    assert seen == ["0.50% 3", "Traced<f64[]>% 3"]
    assert caplog.messages == ["x=0.5", "x=Traced<f64[]>"]
    assert {(r.funcName, r.lineno) for r in caplog.records} == {("f", f.__code__.co_firstlineno + 2)}


@pytest.mark.parametrize("options", [{}, {"slots": True}, {"frozen": True}, {"kw_only": True}])
def test_a_dataclass_is_made_as_it_would_be(options):
    @dataclasses.dataclass
    class Base:
        a: float = 1.0
        offset: dataclasses.InitVar[float] = 5.0

    @dataclasses.dataclass(**options)
    class Record(*([] if options else [Base])):
        b: list = dataclasses.field(default_factory=list)
        c: int = dataclasses.field(default=2, init=False)
        scale: dataclasses.InitVar[float] = 3.0

        def __post_init__(self, *given):
            self.b.extend(given)

    for make in (
        lambda: Record(),
        lambda: Record(scale=7, b=[0]),
        lambda: dataclasses.replace(Record(), b=[1], scale=2),
    ):
        made, plain = hooked(make)(), make()
        assert made == plain and getattr(made, "__dict__", None) == getattr(plain, "__dict__", None)
    with pytest.raises(TypeError, match="unexpected keyword"):
        hooked(lambda: Record(c=1))()


def test_python_means_what_it_did():
    calls = []

    def note(x):
        calls.append(x)
        return x

    def f(x, /, *rest, scale: float = 2, **options):
        """A docstring."""
        global TOTAL
        TOTAL += 1
        items = alias = [1, 2, 3]
        items += [4]
        items[note(0)] += note(5)
        first, *items[2:] = note("ab")
        del items[1]
        match options:
            case {"kind": np.float64.__name__ | -1}:
                first = "%s!" % first  # noqa: UP031

        class Local:
            size: int = len(alias) + 1

        return x * scale, alias, first, Local.size, sorted(locals()), f"{-x=}", [y := 3, y**2], rest

    plain, order = f(1, 2, kind=-1), calls.copy()
    before = TOTAL
    assert hooked(f).__code__ is not f.__code__
    assert hooked(f)(1, 2, kind=-1) == plain
    assert calls == order * 2 and before + 1 == TOTAL


def test_tracebacks_and_debuggers_see_the_users_lines():
    def f(x):
        y = np.array([x, 1.0])
        z = y[0] + helper(x)
        return {}[z.shape]

    def lines(call):
        seen, previous = [], sys.gettrace()

        def tracer(frame, event, _):
            if frame.f_code.co_name == "f" and frame.f_code.co_filename == __file__:
                seen.append((event, frame.f_lineno))
                return tracer

        sys.settrace(tracer)
        try:
            with pytest.raises(KeyError) as caught:
                call(1.0)
        finally:
            sys.settrace(previous)
        return seen, [frame.line for frame in traceback.extract_tb(caught.tb) if frame.name == "f"]

    assert lines(fad.grad(f)) == lines(f)


def test_a_closure_made_under_a_transform_is_ordinary_afterwards():
    made = []
    fad.grad(lambda x: made.append(lambda: 2 * np.zeros(2).copy()) or x)(1.0)
    assert type(made[0]()) is np.ndarray


@pytest.mark.parametrize(
    "f, name",
    [
        (lambda x: scipy.special.pbdv(0.5, x)[0], "pbdv"),
        (lambda x: scipy.interpolate.BPoly([[x], [1]], [0, 1])(0.5), "scipy.interpolate.*__call__"),
        (lambda x: scipy.interpolate.BPoly([[0], [1]], [0, 1])(x), "scipy.interpolate.*__call__"),
        (lambda x: scipy.interpolate.krogh_interpolate([0, 1], [0, 1], x), "scipy.interpolate.krogh_interpolate"),
    ],
)
def test_other_scipy_functions_are_named(f, name):
    with pytest.raises(UnsupportedError, match=f"{name}.*custom_jvp"):
        fad.grad(f)(0.5)


def test_a_swallowed_escape_still_fails():
    def f(x):
        try:
            return math.nextafter(x, 2)
        except TypeError:
            return x

    with pytest.raises(EscapeError, match="nextafter"):
        fad.grad(f)(1.0)


def test_a_function_with_a_custom_rule_sees_plain_arrays(run):
    @fad.custom_jvp
    def routine(x):
        work = np.zeros(2)
        memoryview(work)[0] = memoryview(x)[0] ** 2
        return work

    routine.defjvp(lambda xs, ts: (routine(*xs), np.array([2 * xs[0][0] * ts[0][0], 0])))
    assert run(fad.grad(lambda x: routine(np.array([x, 1])).sum()))(3.0) == 6


def test_sum_adds_each_item_as_it_is_yielded(run):
    def partial_sums(x):
        total = np.zeros(1)
        for _ in range(3):
            total += x
            yield total

    assert run(fad.grad(lambda x: sum(partial_sums(x))[0]))(1.0) == 1 + 2 + 3


@pytest.mark.parametrize("step", [lambda x: x.view(np.int64), lambda x: x.tobytes()])
def test_a_swallowed_refusal_still_fails(step, run):
    def objective(x):
        try:
            step(x)
        except Exception:
            return 1e10
        return np.sum(x)

    with pytest.raises(UnsupportedError):
        run(fad.grad(objective))(np.ones(2))
