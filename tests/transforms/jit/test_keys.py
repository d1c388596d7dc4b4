"""Calls share a compiled program only if their static parts behave alike, and do share one if they are fresh copies."""

import collections
import dataclasses
import datetime
import decimal
import fractions
import pathlib
import threading

import numpy as np
import pytest

import fad

NOON = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)


class Name(str):
    def __new__(cls, text, weight):
        name = super().__new__(cls, text)
        name.weight = weight
        return name

    def __repr__(self):
        return f"Name({self.weight})"


class ByName:
    """Its `==` ignores `weight`."""

    def __init__(self, name, weight, extra=None):
        self.name, self.weight, self.extra = name, weight, extra

    def __eq__(self, other):
        return self.name == other.name

    def __hash__(self):
        return hash(self.name)

    def __repr__(self):
        return f"ByName({self.weight})"

    def method(self):
        pass


class Box:
    def __init__(self, x, static):
        self.x, self.static = x, static


fad.tree.register(Box, lambda box: ([box.x], box.static), lambda static, children: Box(*children, static))

CARRIERS = {
    "static": (lambda v: v, lambda v: v),
    "key": (lambda v: {v: 1.0}, lambda d: next(iter(d))),
    "registered": (lambda v: Box(1.0, v), lambda box: box.static),
    "unhashable": (lambda v: Box(1.0, {"a": [v]}), lambda box: box.static["a"][0]),
}


def jitted(f, carrier):
    return fad.jit(f, static_argnums=0 if carrier == "static" else (), backend="numpy")


def code_of(value):
    return float(int.from_bytes(repr(value).encode()) % 1_000_003)


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize(
    "equals",
    [
        (1, 1.0, True),
        (0.0, -0.0),
        ((1,), (1.0,)),
        (NOON, NOON.astimezone(datetime.timezone(datetime.timedelta(hours=3)))),
        (decimal.Decimal("1.0"), decimal.Decimal("1.00")),
        (frozenset({1}), frozenset({1.0})),
        (frozenset([0, 8]), frozenset([8, 0])),
        (range(0), range(2, 2)),
        ("a", Name("a", 1), Name("a", 2)),
        (ByName("a", 1), ByName("a", 2)),
        (ByName("a", 1, threading.Lock()), ByName("a", 2, threading.Lock())),
    ],
    ids=repr,
)
def test_equal_values_that_differ(equals, carrier):
    wrap, unwrap = CARRIERS[carrier]
    f = jitted(lambda held: code_of(unwrap(held)), carrier)
    assert [f(wrap(value)) for value in equals * 2] == list(map(code_of, equals * 2))


def fresh_values():
    @dataclasses.dataclass(frozen=True)
    class Config:
        sizes: tuple

    class Local(ByName):
        pass

    owner = ByName("a", 1)
    return [
        lambda: Config((1, 2.0)),
        lambda: Local("".join("ab"), 1, code_of),
        lambda: pathlib.Path("a") / "b",
        lambda: owner.method,
        lambda: owner.name.upper,
        lambda: decimal.Decimal("1.0"),
        lambda: fractions.Fraction(1, 3),
        lambda: NOON + datetime.timedelta(1),
        lambda: frozenset({1, 2}),
        lambda: np.dtype([("a", "f8")]),
    ]


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("make", fresh_values())
def test_fresh_values_that_are_alike_trace_once(make, carrier, capsys):
    f = jitted(lambda held: print("traced"), carrier)
    for value in [make() for _ in range(3)]:
        f(CARRIERS[carrier][0](value))
    assert capsys.readouterr().out == "traced\n"


def test_static_data_that_changes():
    class Config:
        scale = 1.0

    for static, read, change in [
        (Config(), lambda c: c.scale, lambda c: setattr(c, "scale", 2.0)),
        ([1.0], lambda c: c[0], lambda c: c.insert(0, 2.0)),
        (ByName("a", 1.0), lambda c: c.weight, lambda c: setattr(c, "weight", 2.0)),
    ]:
        f, box = fad.jit(lambda box, read: box.x * read(box.static), backend="numpy"), Box(1.0, static)
        assert f(box, read) == 1
        change(static)
        assert f(box, read) == 2


def test_the_factory_of_a_defaultdict():
    f, defaults = fad.jit(lambda d: d["a"] * d.default_factory(), backend="numpy"), [2.0]
    d = collections.defaultdict(lambda: defaults[0], a=1.0)
    assert [f(collections.defaultdict(float, a=1.0)), f(d)] == [0, 2]
    defaults[0] = 3.0
    assert f(d) == 3


@pytest.mark.parametrize("make", [lambda: np.ones(2), lambda: np.ones(2, ">f4"), lambda: np.array(1)])
def test_the_same_array_twice_is_the_same_tracer(make, run):
    f, a, b = run(lambda x, rest: 1 * (x is rest["y"]) + 2 * (x is rest["z"])), make(), make()
    cases = [(a, a), (a, b), (b, a), (b, b)]
    assert [f(a, {"y": y, "z": z}) for y, z in cases * 2] == [3, 1, 2, 0] * 2
