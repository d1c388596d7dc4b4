"""Ways to change state between two calls. After each, a jitted function gives what the plain one does.

A case is a generator: it yields the function, and then yields after each change.
"""

import abc
import array
import builtins
import collections
import configparser
import contextlib
import copy
import ctypes
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import heapq
import importlib
import io
import json
import math
import mmap
import operator
import os
import pathlib
import queue
import re
import string
import struct
import sys
import types
import typing
import warnings
import weakref
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.constants
import scipy.integrate
import scipy.interpolate
import scipy.stats

import fad

CASES = {}
SCALE = 1.0


def case(f):
    CASES[f.__name__] = f
    return f


class Box:
    def __init__(self, **fields):
        vars(self).update(fields)


@contextlib.contextmanager
def scale_changed():
    with mock.patch.dict(globals(), SCALE=3.0):
        yield


def by_global(f):
    """A case in which the function, however it gets there, reads `SCALE`."""
    yield f
    with scale_changed():
        yield


@case
def environment_variable():
    yield lambda x: x * float(os.environ.get("FAD_TEST_SCALE", "1"))
    with mock.patch.dict(os.environ, FAD_TEST_SCALE="3"):
        yield


@case
def getenv():
    yield lambda x: x * float(os.getenv("FAD_TEST_SCALE", "1"))
    with mock.patch.dict(os.environ, FAD_TEST_SCALE="3"):
        yield


@case
def through_globals():
    yield from by_global(lambda x: x * globals()["SC" + "ALE"])


@case
def through_eval():
    yield from by_global(lambda x: x * eval("SCALE + 1"))


@case
def through_sys_modules():
    yield from by_global(lambda x: x * sys.modules[__name__].SCALE)


@case
def through_import_module():
    yield from by_global(lambda x: x * importlib.import_module(__name__).SCALE)


@case
def attribute_of_math():
    yield lambda x: x * math.tau
    with mock.patch.object(math, "tau", 3.0):
        yield


@case
def table_of_scipy():
    yield lambda x: x * scipy.constants.value("standard acceleration of gravity")
    with mock.patch.dict(scipy.constants.physical_constants, {"standard acceleration of gravity": (1.6, "", 0)}):
        yield


@case
def patched_numpy_function():
    yield lambda x: np.cbrt(x)
    with mock.patch.object(np, "cbrt", np.square):
        yield


@case
def new_builtin():
    with mock.patch.object(builtins, "fad_test_scale", 1.0, create=True):
        yield lambda x: x * fad_test_scale  # noqa: F821
        builtins.fad_test_scale = 3.0
        yield


@case
def class_of_an_instance():
    class Slow:
        def speed(self):
            return 1.0

    class Fast:
        def speed(self):
            return 3.0

    body = Slow()
    yield lambda x: x * body.speed()
    body.__class__ = Fast
    yield


@case
def bases_of_a_class():
    class Slow(Box):
        speed = 1.0

    class Fast(Box):
        speed = 3.0

    class Car(Slow):
        pass

    yield lambda x: x * Car().speed
    Car.__bases__ = (Fast,)
    yield


@case
def override_added_to_a_subclass():
    class Base:
        def rate(self):
            return 1.0

    class Child(Base):
        pass

    child = Child()
    yield lambda x: x * child.rate()
    Child.rate = lambda self: 3.0
    yield


@case
def method_hidden_by_an_attribute():
    class Model:
        def rate(self):
            return 1.0

    model = Model()
    yield lambda x: x * model.rate()
    model.rate = lambda: 3.0
    yield


@case
def base_method_through_super():
    class Base:
        def rate(self):
            return 1.0

    class Child(Base):
        def rate(self):
            return super().rate() + 1

    yield lambda x: x * Child().rate()
    Base.rate = lambda self: 3.0
    yield


@case
def deleted_attribute():
    box = Box(damping=0.5)
    yield lambda x: x * (box.damping if hasattr(box, "damping") else 1.0)
    del box.damping
    yield


@case
def replaced_namespace():
    box = Box(a=1.0)
    yield lambda x: x * box.a
    box.__dict__ = {"a": 3.0}
    yield


@case
def sum_of_vars():
    box = Box(a=1.0)
    yield lambda x: x * sum(vars(box).values())
    box.b = 2.0
    yield


@case
def descriptor():
    class Scaled:
        factor = 1.0

        def __get__(self, instance, owner):
            return self.factor * instance.raw

    class Sensor:
        reading, raw = Scaled(), 2.0

    sensor = Sensor()
    yield lambda x: x * sensor.reading
    vars(Sensor)["reading"].factor = 3.0
    yield


@case
def getattr_fallback():
    table = {"a": 1.0}

    class Lookup:
        def __getattr__(self, name):
            return table[name]

    lookup = Lookup()
    yield lambda x: x * lookup.a
    table["a"] = 3.0
    yield


@case
def getattribute():
    class Anything:
        def __getattribute__(self, name):
            return SCALE

    anything = Anything()
    yield from by_global(lambda x: x * anything.a)


@case
def comparison_operator():
    class Level(Box):
        def __lt__(self, other):
            return self.height < other

    level = Level(height=1)
    yield lambda x: x if level < 2 else -x
    level.height = 3
    yield


@case
def truth_of_an_object():
    class Switch(Box):
        def __bool__(self):
            return self.on

    switch = Switch(on=True)
    yield lambda x: x if switch else -x
    switch.on = False
    yield


@case
def formatted_object():
    class Name(Box):
        def __format__(self, spec):
            return self.text

    name = Name(text="a")
    yield lambda x: x * len(f"{name}")
    name.text = "abc"
    yield


@case
def template_with_an_attribute():
    box = Box(a="1")
    yield lambda x: x * int("{0.a}".format(box))  # noqa: UP030, UP032
    box.a = "3"
    yield


@case
def object_as_an_index():
    class Position(Box):
        def __index__(self):
            return self.i

    position = Position(i=0)
    yield lambda x: x * np.arange(1.0, 4.0)[position]
    position.i = 2
    yield


@case
def object_as_an_array():
    class Samples(Box):
        def __array__(self, dtype=None, copy=None):
            return np.array(self.numbers)

    samples = Samples(numbers=[1.0])
    yield lambda x: x * np.sum(samples)
    samples.numbers.append(2.0)
    yield


@case
def nested_unpacking():
    pairs = [("a", [1.0, 2.0])]

    def f(x):
        for _, (gain, offset) in pairs:
            x = gain * x + offset
        return x

    yield f
    pairs[0][1][1] = 5.0
    yield


@case
def starred_arguments():
    terms, options = [1.0], {"b": 1.0}
    yield lambda x: x * (lambda *terms, b: sum(terms) + b)(*terms, **options)
    terms.append(2.0)
    yield
    options["b"] = 7.0
    yield


@case
def pattern():
    box = Box(mode="on")

    def f(x):
        match box:
            case Box(mode="on"):
                return x
        return -x

    yield f
    box.mode = "off"
    yield


@case
def list_written_into_an_array():
    row = [1.0, 2.0]

    def f(x):
        a = np.zeros(2)
        a[:] = row
        return x * a.sum()

    yield f
    row[0] = 5.0
    yield


@case
def list_as_an_index():
    chosen = [0]
    yield lambda x: (x * np.arange(1.0, 4.0))[chosen].sum()
    chosen.append(2)
    yield


@case
def list_as_a_shape():
    shape = [2, 3]
    yield lambda x: (x * np.arange(6.0)).reshape(shape)[0].sum()
    shape.reverse()
    yield


@case
def lists_from_a_generator():
    box = Box(rows=[[1.0], [2.0]])
    yield lambda x: x * np.sum(max(row for row in box.rows))
    box.rows[1][0] = 5.0
    yield


@case
def outer_list_in_a_new_one():
    row = [1.0]
    yield lambda x: x * np.array([row, [2.0]]).sum()
    row[0] = 5.0
    yield


@case
def order_of_a_dict():
    table = collections.OrderedDict(a=1.0, b=2.0)
    yield lambda x: x * next(iter(table.values()))
    table.move_to_end("a")
    yield


@case
def membership():
    frozen = {"a"}
    yield lambda x: x if "b" in frozen else -x
    frozen.add("b")
    yield


@case
def default_factory():
    table = collections.defaultdict(lambda: SCALE)
    yield from by_global(lambda x: x * table.default_factory())


@case
def counter():
    counts = collections.Counter("aab")
    yield lambda x: x * counts.most_common(1)[0][1]
    counts.update("aaa")
    yield


@case
def heap():
    items = [3.0, 5.0]
    yield lambda x: x * heapq.nsmallest(1, items)[0]
    heapq.heappush(items, 1.0)
    yield


@case
def waiting_queue():
    waiting = queue.Queue()
    yield lambda x: x * (waiting.qsize() + 1)
    waiting.put(1)
    yield


@case
def weak_dictionary():
    first, second = Box(a=1.0), Box(a=3.0)
    table = weakref.WeakValueDictionary(key=first)
    yield lambda x: x * table["key"].a
    table["key"] = second
    yield


@case
def weak_proxy():
    box = Box(a=1.0)
    proxy = weakref.proxy(box)
    yield lambda x: x * proxy.a
    box.a = 3.0
    yield


@case
def mapping_proxy():
    table = {"a": 1.0}
    view = types.MappingProxyType(table)
    yield lambda x: x * view["a"]
    table["a"] = 3.0
    yield


@case
def defaults_of_a_function():
    def rate(a=1.0, *, b=1.0):
        return a + b

    yield lambda x: x * rate()
    rate.__defaults__ = (3.0,)
    yield
    rate.__kwdefaults__["b"] = 7.0
    yield


@case
def code_of_a_function():
    def rate():
        return 1.0

    yield lambda x: x * rate()
    rate.__code__ = (lambda: 3.0).__code__
    yield


@case
def keywords_of_a_partial():
    rate = functools.partial(lambda a: a, a=1.0)
    yield lambda x: x * rate()
    rate.keywords["a"] = 3.0
    yield


@case
def cleared_cache():
    @functools.cache
    def rate():
        return SCALE

    yield lambda x: x * rate()
    with scale_changed():
        rate.cache_clear()
        yield


@case
def forgotten_cached_property():
    class Model(Box):
        @functools.cached_property
        def rate(self):
            return 2 * self.a

    model = Model(a=1.0)
    yield lambda x: x * model.rate
    model.a = 3.0
    del model.rate
    yield


@case
def new_registration():
    @functools.singledispatch
    def rate(kind):
        return 1.0

    yield lambda x: x * rate(1)
    rate.register(int, lambda kind: 3.0)
    yield


@case
def dispatching_method():
    class Model(Box):
        @functools.singledispatchmethod
        def rate(self, kind):
            return self.a

    model = Model(a=1.0)
    yield lambda x: x * model.rate(1)
    model.a = 3.0
    yield


@case
def member_of_an_enum():
    class Material(enum.Enum):
        STEEL = 1

    Material.STEEL.density = 1.0
    yield lambda x: x * Material(1).density
    Material.STEEL.density = 3.0
    yield


@case
def virtual_subclass():
    class Rigid(abc.ABC):  # noqa: B024
        pass

    box = Box()
    yield lambda x: x if isinstance(box, Rigid) else -x
    Rigid.register(Box)
    yield


@case
def runtime_protocol():
    @typing.runtime_checkable
    class Damped(typing.Protocol):
        damping: float

    box = Box()
    yield lambda x: x if isinstance(box, Damped) else -x
    box.damping = 1.0
    yield


@case
def default_of_a_dataclass():
    shared = Box(a=1.0)

    @dataclasses.dataclass
    class Model:
        config: Box = shared

    yield lambda x: x * Model().config.a
    shared.a = 3.0
    yield


@case
def replaced_dataclass():
    @dataclasses.dataclass(slots=True)
    class Config:
        a: float
        b: float

    config = Config(1.0, 1.0)
    yield lambda x: x * dataclasses.replace(config, b=2.0).a
    config.a = 3.0
    yield


@case
def deep_copy():
    box = Box(inner=Box(a=1.0))
    yield lambda x: x * copy.deepcopy(box).inner.a
    box.inner.a = 3.0
    yield


@case
def dumped_as_json():
    settings = {"a": [1]}
    yield lambda x: x * len(json.dumps(settings))
    settings["a"].append(2)
    yield


@case
def parsed_configuration():
    parser = configparser.ConfigParser()
    parser["model"] = {"a": "1"}
    yield lambda x: x * parser.getfloat("model", "a")
    parser["model"]["a"] = "3"
    yield


@case
def text_in_memory():
    text = io.StringIO("1")
    yield lambda x: x * float(text.getvalue())
    text.write("3")
    yield


@case
def decimal_context():
    context = decimal.Context(prec=2)
    yield lambda x: x * float(context.divide(1, 3))
    context.prec = 5
    yield


@case
def packed_bytes():
    memory = bytearray(struct.pack("d", 1.0))
    yield lambda x: x * np.frombuffer(memory)[0]
    struct.pack_into("d", memory, 0, 3.0)
    yield


@case
def view_of_memory():
    numbers = array.array("d", [1.0])
    view = memoryview(numbers)
    yield lambda x: x * view[0]
    numbers[0] = 3.0
    yield


@case
def mapped_memory():
    memory = mmap.mmap(-1, 8)
    yield lambda x: x * (memory[0] + 1)
    memory[0] = 2
    yield


@case
def c_value():
    value, row = ctypes.c_double(1.0), (ctypes.c_double * 2)(1.0, 1.0)
    yield lambda x: x * value.value * row[1]
    value.value = 3.0
    yield
    row[1] = 5.0
    yield


@case
def mask_of_an_array():
    data = np.ma.array([1.0, 2.0], mask=[False, False])
    yield lambda x: x * data.sum()
    data[1] = np.ma.masked
    yield


@case
def reshaped_array():
    data = np.arange(1.0, 5.0)
    yield lambda x: x * np.sum(data[0])
    data.resize(2, 2)
    yield


@case
def objects_in_an_array():
    boxes = np.array([Box(a=1.0)])
    yield lambda x: x * boxes[0].a
    boxes[0].a = 3.0
    yield


@case
def coefficients_of_a_polynomial():
    p, q = np.polynomial.Polynomial([1.0, 2.0]), np.poly1d([1.0, 2.0])
    yield lambda x: x * p(2.0) * q(2.0)
    p.coef[0] = 3.0
    yield
    q[0] = 7.0
    yield


@case
def name_of_a_series():
    series = pd.Series([1.0], name="a")
    yield lambda x: x * len(series.name)
    series.name = "abc"
    yield


@case
def parameter_of_a_frozen_distribution():
    frozen = scipy.stats.norm(scale=1.0)
    yield lambda x: frozen.logpdf(x)
    frozen.kwds["scale"] = 3.0
    yield


@case
def coefficients_of_a_spline():
    spline = scipy.interpolate.CubicSpline([0, 1, 2, 3], [0, 1, 4, 9])
    yield lambda x: x * spline(1.5)
    spline.c *= 3
    yield


@case
def integrand():
    box = Box(a=1.0)
    yield lambda x: x * scipy.integrate.quad(lambda t: box.a * t, 0, 1)[0]
    box.a = 3.0
    yield


@case
def callback_of_compiled_code():
    box = Box(text="1")
    yield lambda x: x * float(re.sub("a", lambda match: box.text, "a"))
    box.text = "3"
    yield


@case
def method_caller():
    class Model(Box):
        def rate(self):
            return self.a * SCALE

    rate, model = operator.methodcaller("rate"), Model(a=1.0)
    yield from by_global(lambda x: x * rate(model))


@case
def function_with_no_source():
    names = {"box": Box(a=1.0)}
    exec("def f(x): return x * box.a", names)
    yield names["f"]
    names["box"].a = 3.0
    yield


@case
def decorator_applied_inside():
    def scaled(f):
        return lambda x: SCALE * f(x)

    def f(x):
        @scaled
        def inner(x):
            return x

        return inner(x)

    yield from by_global(f)


@case
def context_manager():
    class Units(Box):
        def __enter__(self):
            return self.a

        def __exit__(self, *error):
            pass

    units = Units(a=1.0)

    def f(x):
        with units as a, contextlib.nullcontext(units) as same:
            return x * a * same.a

    yield f
    units.a = 3.0
    yield


@case
def returned_container():
    extras = {"a": [1.0]}
    yield lambda x: (x, extras)
    extras["a"][0] = 3.0
    yield


@case
def carry_of_a_loop():
    start = {"a": 1.0}
    yield lambda x: fad.fori_loop(0, 2, lambda i, c: {"a": c["a"] * x}, start)
    start["a"] = 3.0
    yield


@case
def rate_of_an_optimiser():
    optimiser = fad.optim.sgd(0.1)
    yield lambda x: optimiser.update(x, optimiser.init(x), x)[0]
    optimiser.learning_rate = 0.3
    yield


@case
def rule_defined_again():
    f = fad.custom_jvp(lambda x: x)
    f.defjvp(lambda primals, tangents: (primals[0], tangents[0]))
    yield fad.grad(f)
    f.defjvp(lambda primals, tangents: (primals[0], 3 * tangents[0]))
    yield


@case
def objects_of_the_standard_library():
    box = Box(
        when=datetime.timedelta(1), share=fractions.Fraction(1), path=pathlib.Path("a"), form=string.Template("$a")
    )
    yield lambda x: x * box.when.days * float(box.share) * len(box.path.name) * len(box.form.substitute(a="a"))
    box.form.template = "$a$a$a"
    yield


def assert_same(got, want):
    np.testing.assert_allclose(fad.tree.leaves(got), fad.tree.leaves(want))


@pytest.mark.parametrize("name", CASES)
def test_a_change_is_followed(name):
    steps = CASES[name]()
    compiled = fad.jit(f := next(steps), backend="numpy")
    for _ in range(2):
        assert_same(before := compiled(2.0), f(2.0))
    after = None
    for _ in steps:
        after = f(2.0)
        assert not np.allclose(fad.tree.leaves(after), fad.tree.leaves(before)), "nothing has changed"
        assert_same(before := compiled(2.0), after)
    assert after is not None


@pytest.mark.parametrize("name", CASES)
def test_with_no_change_it_stays_compiled(name, monkeypatch):
    compiled = fad.jit(next(steps := CASES[name]()), backend="numpy")
    with warnings.catch_warnings():
        warnings.simplefilter("error", fad.errors.FadWarning)
        for _ in range(3):
            compiled(2.0)
    monkeypatch.setattr(type(compiled), "_compile_and_run", None)
    compiled(2.0)
    steps.close()
