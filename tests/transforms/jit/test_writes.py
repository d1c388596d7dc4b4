"""Writes to the arguments of a jitted function reach the caller, are dropped with a warning, or are refused."""

import dataclasses
import functools
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fad
from fad.errors import ArgumentError, FadWarning, MutationError

pytestmark = pytest.mark.filterwarnings("error::fad.errors.FadWarning")
MODES = [None, False, True]


@pytest.fixture(params=["numpy", "llvm"])
def in_place(request):
    return functools.partial(fad.jit, backend=request.param, in_place=True)


def ramp(*shape):
    return np.arange(1.0, 1 + np.prod(shape or 3)).reshape(shape or 3)


def upwind(u, dt):
    u[1:] -= dt * (u[1:] - u[:-1])


def add_then_dot(a, b):
    a += 1
    return np.sum(a * b)


@dataclasses.dataclass
class State:
    u: np.ndarray
    t: float = 0.0


class Plain:
    def __init__(self):
        self.u, self.log = ramp(), []


@pytest.mark.parametrize(
    "make",
    [
        ramp,
        lambda: ramp(8)[::-2],
        lambda: ramp(3, 4).T,
        lambda: ramp(4, 4)[1:, ::2],
        lambda: ramp().astype(">f8"),
        lambda: ramp().astype("f4"),
        lambda: ramp().view(np.recarray),
    ],
)
def test_a_write_reaches_any_array(make, in_place):
    step, u, expected = in_place(upwind), make(), make()
    for _ in range(3):
        step(u, 0.25)
        upwind(expected, 0.25)
        assert_allclose(u, expected)
    if u.base is not None:
        assert_allclose(u.base, expected.base)


def test_one_variant_serves_both_byte_orders(in_place):
    step = in_place(upwind)
    for u in (ramp(), ramp().astype(">f8"), ramp()):
        step(u, 0.5)
        assert_array_equal(u, [1, 1.5, 2.5])


def test_writes_in_containers_keywords_and_views(in_place):
    def f(state, pair, *, count):
        state["s"].u.reshape(1, 3).T[0] = 9
        np.multiply(pair[0], 2, out=pair[1])
        count += 1
        return state["s"].u.sum()

    g, state, pair, count = in_place(f), {"s": State(ramp()), "name": "a"}, [ramp(), np.zeros(3)], np.array(0)
    assert [g(state, pair, count=count) for _ in range(2)] == [14, 14]
    assert_array_equal([state["s"].u, *pair], [[9, 2, 3], [1, 2, 3], [2, 4, 6]])
    assert count == 2


def test_a_returned_argument_is_the_callers_own(in_place):
    @in_place
    def step(old, new):
        new[:] = 2 * old
        return new, old, new + 0

    a, b = ramp(), np.zeros(3)
    for _ in range(2):
        first, second, fresh = step(a, b)
        assert first is b and second is a and not np.shares_memory(fresh, b)


def test_a_write_on_one_branch_only(in_place):
    @in_place
    def f(u):
        if u[0] > 0:
            u *= -1

    u = ramp()
    f(u)
    u.flags.writeable = False
    f(u)
    assert_array_equal(u, -ramp())


def test_a_failed_call_changes_nothing(in_place):
    @in_place
    def f(u, v, i):
        u += 1
        v[i] = 0

    u, v = ramp(), ramp()
    for _ in range(2):  # before and after it is compiled
        with pytest.raises(IndexError):
            f(u, v, np.array([7]))
        with pytest.raises(MutationError, match="`v`, which is read-only"):
            f(u, np.broadcast_to(v, 3), np.array([0]))
        assert_array_equal([u, v], [ramp(), ramp()])
        f(ramp(), ramp(), np.array([0]))


@pytest.mark.uncompiled
def test_a_call_that_runs_uncompiled_writes_once(in_place):
    @in_place
    def f(u, i):
        u += 1
        try:
            return u[i].sum()
        except IndexError:
            return -1.0

    u = ramp()
    assert [f(u, np.array([i])) for i in (0, 7)] == [2, -1]
    assert_array_equal(u, ramp() + 2)


def test_writes_under_debug_nans(in_place):
    u = ramp()
    with fad.debug_nans():
        in_place(upwind)(u, 0.5)
    assert_array_equal(u, [1, 1.5, 2.5])


def test_a_method_and_a_pickle_keep_the_option():
    class Solver:
        @fad.jit(in_place=True, static_argnames="n")
        def step(self, u, n):
            u[:n] = 0

    u = ramp()
    Solver().step(u, 1)
    pickle.loads(pickle.dumps(fad.jit(upwind, in_place=True)))(u, 0.5)
    assert_array_equal(u, [0, 1, 2.5])
    with pytest.raises(ArgumentError, match="in_place"):
        fad.jit(upwind, in_place="u")


@pytest.mark.parametrize("start", [lambda x: x.copy(), lambda x: np.ones(3), lambda x: np.zeros((2, 3))[1]])
def test_writes_reach_the_caller_inside_other_transforms(start, run):
    def loss(step, x):
        u = start(x)
        for _ in range(3):
            step(u, x)
        return u @ u

    def step(u, x):
        u += np.sin(u) + x

    expected = fad.grad(loss, 1)(step, ramp())
    assert_allclose(run(fad.grad(functools.partial(loss, fad.jit(step, in_place=True))))(ramp()), expected)


@pytest.mark.parametrize("chunk_size", [None, 2])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("wrap", [lambda f: f, functools.partial])
def test_vmap_writes_each_member(wrap, axis, chunk_size, in_place):
    u, expected = ramp(5, 5) ** 2, ramp(5, 5) ** 2
    step = fad.vmap(wrap(in_place(upwind)), (axis, None), chunk_size=chunk_size)
    for _ in range(2):
        step(u, 0.25)
        for member in np.moveaxis(expected, axis, 0):
            upwind(member, 0.25)
    assert_allclose(u, expected)


def test_vmap_inside_in_place_warns():
    with pytest.warns(FadWarning, match=r"vmap\(jit\(f, in_place=True\)\)"):
        fad.jit(fad.vmap(upwind, (0, None)), in_place=True)(ramp(2, 3), 0.5)


def test_grad_writes_to_the_other_arguments(in_place):
    u = ramp()
    assert_array_equal(fad.grad(in_place(add_then_dot), 1)(u, ramp()), [2, 3, 4])
    assert_array_equal(u, [2, 3, 4])


@pytest.mark.parametrize("derivative", [lambda f, *xs: fad.grad(f)(*xs), lambda f, *xs: fad.vjp(f, *xs)[1](1.0)[0]])
def test_a_derivative_warns_that_it_cannot_write_to_its_variable(derivative):
    u = ramp()
    with pytest.warns(FadWarning, match="in_place=True cannot apply to `a`"):
        assert_array_equal(derivative(fad.jit(add_then_dot, in_place=True), u, ramp()), ramp())
    assert_array_equal(u, ramp())


def test_the_default_drops_a_write_and_warns_once():
    step, u = fad.jit(upwind), ramp()
    with pytest.warns(FadWarning, match="`u`.*in_place=True") as caught:
        step(u, 0.1), step(u, 0.1), step(ramp(4), 0.1)
    assert len(caught) == 1 and caught[0].filename == __file__
    fad.jit(upwind, in_place=False)(u, 0.1)
    assert_array_equal(u, ramp())


@pytest.mark.parametrize("traced", [True, False])
def test_the_default_warns_inside_another_transform(traced):
    step = fad.jit(lambda u, x: upwind(u, 0.5))

    def loss(x):
        u = x * 1 if traced else ramp()
        step(u, x)
        return u @ x

    with pytest.warns(FadWarning, match="`u`.*in_place") as caught:
        assert [fad.value_and_grad(loss)(ramp())[0] for _ in range(2)] == [14, 14]
    assert len(caught) == 1


def test_writes_to_a_differentiated_argument_or_a_scalar_do_not_warn():
    def f(x, scale):
        scale *= 2
        x *= scale
        return x.sum()

    for g in (fad.jit(fad.grad(f)), fad.grad(fad.jit(f))):
        assert_array_equal(g(ramp(), 1.0), [2, 2, 2])


def advance(state):
    state["t"] += 1


CHANGES = [
    (advance, lambda: {"t": 0.0}, "state"),
    (lambda items: items[0].append(1.0), lambda: ([],), r"items\[0\]"),
    (lambda obj: setattr(obj, "t", obj.t + 1), lambda: State(ramp()), "obj"),
    (lambda d: d.pop("a"), lambda: {"a": ramp()}, "d"),
    (lambda pair: pair.reverse(), lambda: [ramp(), ramp()], "pair"),
]


@pytest.mark.parametrize(("f", "make", "name"), CHANGES)
def test_a_change_to_a_container_is_a_write(f, make, name):
    with pytest.warns(FadWarning, match=f"`{name}`.*in_place"):
        fad.jit(f)(make())
    with pytest.raises(MutationError, match=f"`{name}`"):
        fad.jit(f, in_place=True)(make())
    fad.jit(f, in_place=False)(make())


def test_a_change_to_a_static_object_is_a_write():
    def f(obj, x):
        obj.u = obj.u + x

    with pytest.warns(FadWarning, match="`obj`"):
        fad.jit(f)(Plain(), 1.0)
    for g in (f, lambda obj, x: obj.log.append("called")):
        with pytest.raises(MutationError, match="`obj`"):
            fad.jit(g, in_place=True)(Plain(), 1.0)


def test_other_changes_that_in_place_cannot_make():
    with pytest.raises(MutationError, match="shape"):
        fad.jit(lambda u: setattr(u, "shape", (1, 3)), in_place=True)(ramp())
    with pytest.raises(MutationError, match="`state`"):
        fad.vmap(functools.partial(fad.jit(advance, in_place=True)))({"t": ramp()})


def test_a_changed_container_that_is_passed_twice_is_refused():
    f, state = fad.jit(lambda a, b: (advance(a), b["t"])[1], in_place=False), {"t": 0.0}
    assert f(state, dict(state)) == 0
    with pytest.raises(MutationError, match="another place"):
        f(state, state)


@pytest.mark.parametrize("mode", MODES)
class TestOverlap:
    @pytest.fixture(autouse=True)
    def _quiet(self):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*in_place", FadWarning)
            yield

    @pytest.mark.parametrize("make", [ramp, lambda: ramp().astype(">f8"), lambda: np.array(2.0)])
    def test_the_same_array_twice_is_one_array(self, mode, make):
        f = fad.jit(add_then_dot, in_place=mode)
        for _ in range(2):
            u, v = make(), make()
            assert f(make(), make()) == add_then_dot(make(), make())
            assert f(u, u) == add_then_dot(v, v)
            assert_array_equal(u, v if mode else make())

    def test_overlap_is_checked_on_every_call(self, mode):
        f, u = fad.jit(add_then_dot, in_place=mode), ramp(6)
        for _ in range(2):
            with pytest.raises(MutationError, match="`a`, which shares memory with `b`"):
                f(u[:3], u[1:4])
            assert_array_equal(u, ramp(6))
            w = ramp(6)
            assert f(w[:3], w[3:]) == 47
        assert f(u[::2], u[1::2]) == 56

    def test_overlap_among_many_arguments(self, mode):
        def f(parts):
            for part in parts:
                part += 1

        g, u = fad.jit(f, in_place=mode), np.zeros(40)
        g([u[i : i + 2] for i in range(0, 40, 2)])
        assert_array_equal(u, bool(mode))
        with pytest.raises(MutationError, match="shares memory"):
            g([u[i : i + 2] for i in [*range(0, 38, 2), 7]])

    def test_overlap_with_a_closed_over_array(self, mode):
        held = ramp(4)
        f = fad.jit(lambda a: add_then_dot(a, held[:3]), in_place=mode)
        assert f(ramp()) == 20
        with pytest.raises(MutationError, match="outside its arguments"):
            f(held[1:])

    def test_overlap_with_a_closed_over_array_inside_another_transform(self, mode):
        def loss(u):
            return fad.jit(lambda a: add_then_dot(a, u), in_place=mode)(u)

        if mode:
            assert fad.value_and_grad(loss)(ramp())[0] == 29
        else:
            with pytest.raises(MutationError, match="outside its arguments"):
                fad.grad(loss)(ramp())

    def test_an_attribute_that_is_passed_overlaps_only_if_it_is_also_read(self, mode):
        obj = Plain()
        assert fad.jit(lambda obj, a: add_then_dot(a, len(obj.log) + 1), in_place=mode)(obj, obj.u) == 9
        with pytest.raises(MutationError, match="outside its arguments"):
            fad.jit(lambda obj, a: add_then_dot(a, obj.u), in_place=mode)(obj, obj.u)

    def test_an_array_that_overlaps_itself(self, mode):
        with pytest.raises(MutationError, match="itself"):
            fad.jit(upwind, in_place=mode)(np.lib.stride_tricks.as_strided(ramp(4), (2, 3), (8, 8)), 0.5)

    def test_overlap_inside_another_transform(self, mode):
        f = fad.jit(add_then_dot, in_place=mode)
        assert fad.value_and_grad(lambda u: f(u, u))(ramp())[0] == 29
        assert fad.value_and_grad(lambda u: f(u[:3], u[3:]))(ramp(6))[0] == 47
        mirrored = fad.value_and_grad(lambda u: f(u, u[::-1]))
        if mode:
            assert mirrored(ramp())[0] == 25
        else:
            with pytest.raises(MutationError, match="shares memory"):
                mirrored(ramp())
