"""The values that fad's core operations must give, in both modes and on every CPU back end."""

import numpy as np
import pytest

import fad
from tests.helpers.reference_values import CASES, around, leaves, ramp

for axis, sizes in enumerate([(1, 2, 1), (1, 3, 1), (1, 4, 1)]):
    pieces, whole = around(axis, sizes, (5, 10, 15))
    marks, marked = around(axis, sizes, (1, 2, 3))
    cuts = [sizes[0], sizes[0] + sizes[1]]
    CASES[f"concatenate, axis {axis}"] = (lambda *xs, a=axis: np.concatenate(xs, a), pieces, marked, marks)
    CASES[f"split, axis {axis}"] = (lambda x, a=axis, c=cuts: np.split(x, c, a), [whole], marks, [marked])


@pytest.mark.parametrize("name", CASES)
def test_reverse(name, run):
    f, args, cotangent, gradients = CASES[name]

    def pull(args, cotangent):
        value, pullback = fad.vjp(f, *args)
        return value, pullback(cotangent)

    value, got = run(pull)(args, cotangent)
    for a, b in zip([*leaves(value), *got], [*leaves(f(*args)), *gradients], strict=True):
        np.testing.assert_allclose(a, np.asarray(b, float), rtol=1e-12, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_forward(name, run):
    f, args, cotangent, gradients = CASES[name]
    rng = np.random.default_rng(0)
    tangents = [rng.normal(size=a.shape) for a in args]
    pushed = run(lambda p, t: fad.jvp(f, p, t)[1])(tuple(args), tuple(tangents))
    got = sum(np.vdot(c, t) for c, t in zip(leaves(cotangent), leaves(pushed), strict=True))
    np.testing.assert_allclose(got, sum(np.vdot(g, t) for g, t in zip(gradients, tangents)), rtol=1e-10)


def test_fourth_derivative_through_sum_broadcast_and_index(run):
    def f(t):  # (4 t) ** 5
        return np.sum((t * ramp(3))[[0, 0, 1]]) ** 5

    for _ in range(4):
        f = fad.grad(f)
    np.testing.assert_allclose(run(f)(0.5), 4**5 * 120 * 0.5)
