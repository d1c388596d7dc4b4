"""The patterns of published packages, each in a small package that looks installed."""

import numpy as np
import pytest

import fad
from fad.errors import FadError
from tests.helpers.packages import as_installed, check_gradient

X = np.array([1.3, 0.4, 0.7])

pytestmark = pytest.mark.filterwarnings("error::fad.errors.FadWarning")

shop = as_installed(
    "shop",
    """
    import collections
    import dataclasses
    import functools
    import struct

    import numpy as np

    class Spring:
        def __init__(self, stiffness):
            self.stiffness = stiffness

    class Chain:
        def __init__(self, *springs):
            self.springs = springs

        def compliance(self):
            return np.sum(1 / np.array([spring.stiffness for spring in self.springs]))

    def tabulate(function, points):
        table = np.zeros(len(points))
        for i, point in enumerate(points):
            table[i] = function(point)
        return table

    SETTINGS, TABLE = {}, [0.5 * i for i in range(5000)]

    def _gain():
        return np.array([TABLE[2], SETTINGS["gain"]]).prod()

    def configured():
        return TABLE[2] * _gain()

    class Number:
        def __get__(self, instance, kind=None):
            return instance.__dict__["number"]

        def __set__(self, instance, value):
            instance.__dict__["number"] = float(value)

    class OnlySets:
        def __set__(self, instance, value):
            instance.__dict__["sides"] = np.array(value)

    class Shape:
        radius, sides = Number(), OnlySets()

        def __setattr__(self, name, value):
            super().__setattr__(name, value)

        def __lt__(self, other):
            return np.array([self.radius])[0] < getattr(other, "radius", other)

    class Record:
        __slots__ = ("fields", "spare")

        def __init__(self, **fields):
            self.fields = fields

        def __getattr__(self, name):
            return np.asarray(self.fields[name])

    class Cell:
        def __init__(self, vectors):
            self.vectors = vectors

        def __array__(self, dtype=None, copy=None):
            return self.vectors.__array__()

        def _scaled(self, sign, factor):
            return sign * factor * np.asarray(self)

        __rmatmul__ = property(lambda self: np.asarray(self).__rmatmul__)
        __mul__ = functools.partialmethod(_scaled, 1)

    class Mesh:
        def __init__(self, points):
            self.points = points

        def __hash__(self):
            return hash(self.points.tobytes())

    def area(mesh, cache):
        if hash(mesh) not in cache:
            cache[hash(mesh)] = np.sum(mesh.points**2)
        return cache[hash(mesh)]

    @dataclasses.dataclass(frozen=True)
    class Unit:
        factor: float

    UNITS = collections.ChainMap({"m": Unit(1.0)})

    def in_metres(x, name):
        UNITS["km"] = Unit(1e3)
        return x * UNITS[name].factor

    class Signal(np.ndarray):
        def __getitem__(self, key):
            return super().__getitem__(key)

    def from_text(x):
        return eval(f"2 * {[x]}[0]")

    def packed(x):
        return len(struct.pack("d", x)) * x
    """,
)


def in_a_global(x):
    shop.SETTINGS["gain"] = x[0] * x[1]
    try:
        return shop.configured()
    finally:
        shop.SETTINGS.clear()


def through_descriptors(x):
    small, large = shop.Shape(), shop.Shape()
    small.radius, large.radius, large.sides = x[1], x[0], [x[2], 1.0]
    return large.sides[0] * (small.radius**2 if small < large and x[0] > small else 0.0)


def cached_by_hash(x):
    cache, mesh = {}, shop.Mesh(x * 1.0)
    total = shop.area(mesh, cache) + shop.area(mesh, cache) + shop.area(shop.Mesh(2 * x - x), cache)
    mesh.points[0] = x[1]
    return total * shop.area(mesh, cache)


PATTERNS = {
    "nested objects": lambda x: shop.Chain(shop.Spring(x[0]), shop.Spring(x[1])).compliance(),
    "a callback": lambda x: np.sum(shop.tabulate(lambda t: x[0] * np.exp(-x[1] * t), X)),
    "a global": in_a_global,
    "descriptors and a comparison": through_descriptors,
    "slots and __getattr__": lambda x: shop.Record(sides=[x[0], x[1]]).sides.prod(),
    "special methods from descriptors": lambda x: np.sum(shop.Cell(x) * x) + (1, 2, 3) @ shop.Cell(x),
    "an array-like in linalg": lambda x: np.linalg.inv(shop.Cell(np.diag(x))).sum(),
    "a cache by hash": cached_by_hash,
    "a table that is rewritten": lambda x: np.sum(shop.in_metres(x, "km") ** 2),
    "a result of a subclass": lambda x: (x**2).view(shop.Signal).sum(),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_pattern(name):
    check_gradient(PATTERNS[name], X)


def test_a_result_of_a_subclass_under_vmap():
    np.testing.assert_allclose(fad.vmap(PATTERNS["a result of a subclass"])(np.stack([X, 2 * X])), [X @ X, 4 * X @ X])


def test_an_equal_value_is_no_hit_in_a_cache():
    def f(x):
        cache = {}
        return shop.area(shop.Mesh(x), cache) + shop.area(shop.Mesh(2 * x - X), cache)

    np.testing.assert_allclose(fad.grad(f)(X), 6 * X)


def test_an_equal_entry_does_not_make_jit_trace_again():
    traces = []

    def f(x):
        traces.append(None)
        return shop.in_metres(x, "m")

    compiled = fad.jit(f, backend="numpy")
    for _ in range(5):
        compiled(X)
    assert len(traces) <= 2
    shop.UNITS["m"] = shop.Unit(2.0)
    np.testing.assert_allclose(compiled(X), 2 * X)


def test_an_error_names_the_users_line_and_then_the_packages():
    with pytest.raises(FadError, match=r"(?s)call of shop's packed.*custom_jvp.*test_packages\.py.*shop\.py"):
        fad.grad(lambda x: shop.packed(x))(1.0)


def test_a_package_that_evaluates_the_text_of_a_traced_value_is_refused(run):
    with pytest.raises(FadError, match="call of shop's from_text"):
        run(fad.grad(lambda x: shop.from_text(x)))(1.0)


def test_code_that_can_meet_no_tracer_runs_without_hooks():
    probe = as_installed("probe", "import sys\ndef code(x):\n    return sys._getframe().f_code")
    seen = []

    def f(x):
        seen.extend([probe.code(X), probe.code([{"deep": x}])])
        return x

    fad.grad(f)(1.0)
    assert seen[0] is probe.code.__code__ and seen[1] is not probe.code.__code__
