"""`jit` follows whatever its function reads from outside, and does not trace again without need."""

import collections
import contextvars
import dataclasses
import functools
import importlib
import itertools
import sys
import threading
import types
import warnings
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import fad
from fad.capture import hooked
from fad.transforms.jit.guards import DependencyGuard

RATE = 2.0
CALLS = 0


def jit(f, **options):
    return fad.jit(f, backend="numpy", **options)


def scaled(x):
    return RATE * x


ruled = fad.custom_jvp(lambda x: x)
ruled.defjvp(lambda primals, tangents: (primals[0], RATE * tangents[0]))


class Model:
    gain = 1.0

    def __init__(self):
        self.weight, self.history, self.calls = 2.0, [], 0

    @property
    def rate(self):
        return RATE

    def loss(self, x):
        self.calls += 1
        return self.gain * self.weight * self.rate * x

    __call__ = loss


@dataclasses.dataclass
class Point:
    x: float

    def moved(self):
        return self.x * RATE


@pytest.mark.parametrize(
    "f",
    [
        scaled,
        lambda x: scaled(x),
        lambda x: sum(RATE * x for _ in range(2)),
        lambda x, helper=scaled: helper(x),
        lambda x, *, helpers={"a": [scaled]}: helpers["a"][0](x),
        functools.partial(lambda helper, x: helper(x), scaled),
        fad.grad(lambda x: scaled(x) ** 2),
        jit(scaled),
        fad.grad(ruled),
        fad.checkpoint(scaled),
        fad.jacfwd(scaled),
        lambda x: fad.scan(lambda c, _: (scaled(c), None), x, length=2)[0],
        lambda x: fad.vmap(scaled)(x * np.ones(2))[0],
        Model(),
        Model().loss,
        lambda x: Model().loss(x),
        lambda x: Point(x).moved(),
    ],
)
def test_a_global_is_followed(f, monkeypatch):
    compiled = jit(f)
    before = compiled(3.0)
    monkeypatch.setitem(globals(), "RATE", 5.0)
    assert compiled(3.0) == f(3.0) != before


def test_methods_of_an_argument_are_followed(monkeypatch):
    compiled = jit(lambda p: p.moved())
    assert compiled(Point(1.0)) == 2
    monkeypatch.setitem(globals(), "RATE", 5.0)
    assert compiled(Point(1.0)) == 5


class Slotted:
    __slots__ = ("a",)

    def __init__(self):
        self.a = 1.0


def _module():
    module = types.ModuleType("settings")
    module.a = 1.0
    return module


CHANGES = {
    "array": (lambda: np.ones(3), lambda s: s[0], lambda s: s.fill(4)),
    "large array": (lambda: np.ones(5000), lambda s: s.sum(), lambda s: s.__setitem__(-1, 4)),
    "read-only view": (lambda: np.broadcast_to(np.ones(1), 3), lambda s: s[0], lambda s: s.base.fill(4)),
    "list": (lambda: [1.0], lambda s: sum(s), lambda s: s.append(3.0)),
    "nested": (lambda: {"a": ([1.0],)}, lambda s: s["a"][0][0], lambda s: s["a"][0].__setitem__(0, 4.0)),
    "deque": (lambda: collections.deque([1.0], 1), lambda s: s[0], lambda s: s.append(4.0)),
    "chain": (lambda: collections.ChainMap({"a": 1.0}), lambda s: s["a"], lambda s: s.update(a=4.0)),
    "objects": (lambda: np.array([1.0], object), lambda s: s[0], lambda s: s.fill(4.0)),
    "namespace": (lambda: types.SimpleNamespace(a=1.0), lambda s: s.a, lambda s: setattr(s, "a", 4.0)),
    "getattr": (Model, lambda s: getattr(s, "ext" + "ra", 1.0), lambda s: setattr(s, "extra", 4.0)),
    "hidden class attribute": (Model, lambda s: s.gain, lambda s: setattr(s, "gain", 4.0)),
    "class attribute": (lambda: type("Sub", (Model,), {})(), lambda s: s.gain, lambda s: setattr(type(s), "gain", 4.0)),
    "UserDict": (lambda: collections.UserDict(a=1.0), lambda s: s["a"], lambda s: s.update(a=4.0)),
    "ChainMap": (lambda: collections.ChainMap({"a": 1.0}), lambda s: s["a"], lambda s: s.update(a=4.0)),
    "slot": (Slotted, lambda s: s.a, lambda s: setattr(s, "a", 4.0)),
    "module": (_module, lambda s: s.a, lambda s: setattr(s, "a", 4.0)),
    "frame": (lambda: pd.DataFrame({"a": [1.0]}), lambda s: s["a"].sum(), lambda s: s.__setitem__("a", 4.0)),
    "sparse": (lambda: scipy.sparse.csr_array(np.eye(2)), lambda s: s.sum(), lambda s: s.data.fill(4)),
    "sign of zero": (lambda: [0.0], lambda s: np.copysign(1, s[0]), lambda s: s.__setitem__(0, -0.0)),
}


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("static", [False, True])
def test_a_change_of_contents_is_noticed(name, static):
    make, read, change = CHANGES[name]
    state, traces = make(), []

    def f(x, state):
        traces.append(1)
        return x * read(state)

    compiled = functools.partial(jit(f, static_argnums=1), state=state) if static else jit(lambda x: f(x, state))
    before = compiled(2.0)
    assert compiled(2.0) == before and len(traces) == 1
    change(state)
    assert compiled(2.0) == 2 * read(state) != before


def test_a_module_imported_inside_is_followed(monkeypatch):
    monkeypatch.setitem(sys.modules, "settings", module := _module())

    @jit
    def f(x):
        from settings import a

        return a * x

    assert f(1.0) == 1
    module.a = 4.0
    assert f(1.0) == 4


def test_the_first_use_of_one_of_fads_names_is_no_change(monkeypatch):
    monkeypatch.delitem(vars(fad), "stop_gradient")
    traces = []
    f = jit(lambda x: (traces.append(1), fad.stop_gradient(x))[1])
    assert f(1.0) == f(1.0) == 1
    assert traces == [1]


def test_state_deep_in_an_installed_package_is_followed(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    helpers = "".join(f"rate{i} = 1\ndef f{i}(): return rate{i} + f{i + 1}()\n" for i in range(100))
    (folder / "vast.py").write_text(helpers + "def f100(): return 0\n")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setitem(sys.modules, "vast", vast := importlib.import_module("vast"))
    compiled = jit(lambda x: x * vast.f0())
    assert compiled(1.0) == 100
    vast.rate99 = 2
    assert compiled(1.0) == 101


def guard_of(f, *args):
    with DependencyGuard([f]) as guard:
        hooked(f)(*args)
    return guard.check()


def test_a_cell_is_followed_by_value_and_type():
    a = float("1.5")
    holds = guard_of(lambda: a)  # noqa: F821 (it is deleted below)
    a = float("1.5")
    assert holds()
    a = np.float32(1.5)
    assert not holds()
    a = 1.5
    assert holds()
    del a
    assert not holds()


def test_logs_and_counters_do_not_cause_traces():
    log, counts, n, model = [], {"f": 0}, 0, Model()

    @jit
    def f(x):
        global CALLS
        nonlocal n
        CALLS += 1
        n = n + 1
        counts["f"] += 1
        log.append("traced")
        return model(x)

    for _ in range(3):
        model.history.append(f(1.0))
    assert (n, counts["f"], len(log), model.calls) == (1, 1, 1, 1)


def test_a_cache_settles():
    cache, traces = {}, []

    @jit
    def f(x):
        traces.append(1)
        if "a" not in cache:
            cache["a"] = 3.0
        return cache["a"] * x

    assert [f(1.0) for _ in range(4)] == [3.0] * 4
    assert len(traces) == 2


def test_state_that_reaches_the_result_is_never_frozen():
    n, steps = 0, itertools.count(1)

    def counting(x):
        nonlocal n
        n += 1
        return n * x

    for f in jit(counting), jit(lambda x: next(steps) * x):
        with pytest.warns(fad.errors.FadWarning, match="on every call"):
            assert [f(1.0) for _ in range(4)] == [1, 2, 3, 4]


def test_reads_that_look_like_logging_are_followed():
    rate, n = 1.0, 1

    def stored(x):
        table, key = {}, 0
        table[key] = rate
        return table[key] * x

    def swapped(x):
        nonlocal n
        n, following = 1, n + 1
        return following * x

    guards = guard_of(stored, 1.0), guard_of(swapped, 1.0)
    rate = n = 2
    assert not any(holds() for holds in guards)


def test_a_custom_rule_and_a_view_of_a_dict_are_followed():
    gains = {"a": 1.0}
    values, identity = gains.values(), fad.custom_jvp(lambda x: x)
    identity.defjvp(lambda primals, tangents: (primals[0], sum(values) * tangents[0]))
    slope = jit(fad.grad(identity))
    assert slope(1.0) == 1
    gains["a"] = 4.0
    assert slope(1.0) == 4


def test_state_behind_a_thread_local_a_context_variable_or_a_weak_reference():
    local, variable, weights = threading.local(), contextvars.ContextVar("rate", default=1.0), np.ones(1)
    local.rate, reference = 1.0, weakref.ref(weights)
    f = fad.jit(lambda x: x * local.rate * variable.get() * reference()[0], backend="numpy")
    seen = [f(1.0)]
    for change in lambda: setattr(local, "rate", 2.0), lambda: variable.set(3.0), lambda: weights.fill(5.0):
        change()
        seen.append(f(1.0))
    assert seen == [1, 2, 6, 30]


def test_setting_and_restoring_numpys_error_state_is_no_change():
    traces = []

    def f(x):
        traces.append(None)
        before = seterr(all="ignore")
        y = x if before["divide"] == "warn" else -x
        seterr(**before)
        return y

    seterr, compiled = np.seterr, jit(f)
    with np.errstate(all="warn"):
        assert [compiled(1.0) for _ in range(4)] == [1] * 4 and len(traces) == 1
    with np.errstate(all="ignore"):
        assert compiled(1.0) == -1


def test_filtering_warnings_for_a_while_is_no_change():
    traces = []

    def f(x):
        traces.append(None)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.filterwarnings("ignore", "overflow")
            return 2 * x

    compiled = jit(f)
    assert [compiled(1.0) for _ in range(4)] == [2] * 4 and len(traces) == 1


def test_a_function_of_numpys_costs_one_comparison_a_call():
    def comparisons(f):
        with DependencyGuard([f]) as guard:
            fad.make_program(f)(np.ones(3))
        return len(guard._conditions)

    assert comparisons(lambda x: np.sum(x)) == comparisons(lambda x: np.sin(x))
