"""Everyday NumPy and SciPy programs, differentiated as they stand."""

import warnings

import numpy as np
import pytest

import fad
from tests.programs import everyday, idioms, structured, tables  # noqa: F401 (the last two add to idioms.PROGRAMS)

PROGRAMS = everyday.PROGRAMS | idioms.PROGRAMS

each_program = pytest.mark.parametrize("name", PROGRAMS)


def differences(f, x, h=1e-5):
    return np.array([(f(x + h * e) - f(x - h * e)) / (2 * h) for e in np.eye(x.size)])


def assert_close(got, want, tolerance):
    assert np.shape(got) == np.shape(want)
    assert np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)


def direction(x):
    return np.random.default_rng(0).normal(size=x.shape)


@each_program
def test_reverse(name):
    f, x = PROGRAMS[name]
    before = x.copy()
    value, gradient = fad.value_and_grad(f)(x)
    assert np.array_equal(x, before)
    assert_close(value, f(x), 1e-10)
    assert_close(gradient, differences(f, x), 1e-5)


@each_program
def test_forward(name):
    f, x = PROGRAMS[name]
    assert_close(fad.jvp(f, (x,), (direction(x),))[1], fad.grad(f)(x) @ direction(x), 1e-8)


@each_program
def test_second_order(name):
    f, x = PROGRAMS[name]
    g, v, h = fad.grad(f), direction(x), 1e-6
    assert_close(fad.jvp(g, (x,), (v,))[1], (g(x + h * v) - g(x - h * v)) / (2 * h), 1e-4)


CATCHES_AN_ERROR = {"guarded_likelihood": pytest.mark.uncompiled}  # the handler runs in Python


@pytest.mark.parametrize("name", [pytest.param(name, marks=CATCHES_AN_ERROR.get(name, ())) for name in PROGRAMS])
def test_compiled(name):
    warnings.simplefilter("error", fad.errors.FadWarning)
    f, x = PROGRAMS[name]
    compiled = fad.jit(fad.grad(f))
    for point in x, x * (1 + 0.05 * direction(x)):
        assert_close(compiled(point), fad.grad(f)(point), 1e-7)
