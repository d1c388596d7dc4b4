"""Smooth functions of tied eigenvalues and singular values, against finite differences."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import fad
from fad.errors import SpecialPointWarning

la = np.linalg
EYE, ORIGIN, NEARBY = np.eye(3), np.zeros(2), np.array([0.01, 0.02])
WEIGHTS = np.random.default_rng(0).normal(size=(3, 3))
ROTATION = la.qr(WEIGHTS.T).Q
SHEAR = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, 0]])


def with_eigenvalues(*values):
    return ROTATION * np.array(values, float) @ ROTATION.T


def function_of(f, a, eigh=la.eigh):
    w, v = eigh((a + a.T) / 2)
    return v * f(w) @ v.T


def logm(a):
    return function_of(np.log, a)[0, 1]


def sqrtm(a):
    return np.sum(WEIGHTS * function_of(np.sqrt, a))


def from_separate_calls(a):
    return (la.eigh(a)[1] * np.sqrt(la.eigvalsh(a)) @ la.eigh(a)[1].T)[0, 1]


def by_eig(a):
    w, v = la.eig(a)
    return np.real(v * np.log(w) @ la.inv(v))[0, 1]


def propagator(a):
    w, v = la.eigh(a + a.T + 1j * (a - a.T))
    return np.real((1 + 2j) * (v * np.exp(-1j * w) @ v.conj().T)[0, 1])


def ogden(f):
    stretches = np.sqrt(la.eigvalsh(f.T @ f))
    return np.sum(stretches**1.3 + stretches**-2) + (np.prod(stretches) - 1) ** 2


def corotated(f):
    u, s, vh = la.svd(f)
    if la.det(u @ vh) < 0:
        u[:, -1] *= -1
    return np.sum((f - u @ vh) ** 2) + (np.prod(s) - 1) ** 2 + (u @ vh)[0, 1]


def accumulated(a):
    (w, v), total = la.eigh(a), np.zeros((3, 3))
    for i in range(3):
        total[:] += np.log(w[i]) * np.outer(v[:, i], v[:, i])
    return total[0, 1]


def projector(a):
    v = la.eigh(a)[1][:, :2]
    return np.sum(WEIGHTS * (v @ v.T))


def quadratic_form(a):
    w, v = la.eigh(a)
    return np.sum(np.log(w) * (v.T @ WEIGHTS[0]) ** 2)


def by_rayleigh_quotients(a):
    v = la.eigh(a + a.T)[1]
    return (v * np.log(np.diag(v.T @ a @ v)) @ v.T)[0, 1]


CASES = {
    "logm": (logm, EYE),
    "sqrtm within rounding": (sqrtm, with_eigenvalues(1, 1 + 1e-13, 2)),
    "sqrtm near a tie": (sqrtm, with_eigenvalues(1, 1 + 1e-8, 2)),
    "expm1 of zeros": (lambda a: np.sum(WEIGHTS * function_of(np.expm1, a)), 0 * EYE),
    "exp of a small tie": (lambda a: function_of(np.exp, a)[0, 1], 1e-9 * EYE),
    "sqrt of a small tie": (lambda a: 1e10 * function_of(np.sqrt, 1e-20 * a)[0, 1], EYE),
    "exp of rounding errors": (lambda f: function_of(np.exp, f.T @ f - EYE)[0, 1], ROTATION),
    "an ordinary matrix in small units": (lambda a: function_of(np.log, 1e-15 * a)[0, 1], with_eigenvalues(1, 2, 3)),
    "separate calls": (from_separate_calls, EYE),
    "nested": (lambda a: logm(function_of(np.sqrt, a)), EYE),
    "scipy": (lambda a: function_of(np.log, a, scipy.linalg.eigh)[0, 1], with_eigenvalues(2, 2, 1)),
    "eig": (by_eig, EYE),
    "complex": (propagator, EYE),
    "ogden": (ogden, ROTATION),
    "hencky": (lambda f: np.sum(np.log(la.svdvals(f)) ** 2), EYE),
    "corotated": (corotated, EYE),
    "writes": (accumulated, EYE),
    "projector": (projector, with_eigenvalues(1, 1, 3)),
    "quadratic form": (quadratic_form, EYE),
}


def on_a_plane(f, a):
    return lambda t: f(a + t[0] * SHEAR + t[1] * WEIGHTS)


def differences(f, h=1e-3):
    return lambda t: np.array([8 * (f(t + e) - f(t - e)) - f(t + 2 * e) + f(t - 2 * e) for e in h * np.eye(2)]) / 12 / h


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(name):
    f = on_a_plane(*CASES[name])
    gradient, hessian = differences(f)(ORIGIN), differences(differences(f), 1.3e-3)(ORIGIN)
    value, pushforward = fad.linearize(f, ORIGIN)
    assert_allclose(value, f(ORIGIN), rtol=1e-14)
    for found in fad.grad(f)(ORIGIN), fad.jacfwd(f)(ORIGIN), [pushforward(e) for e in np.eye(2)]:
        assert_allclose(found, gradient, rtol=1e-7, atol=1e-8)
    for found in fad.hessian(f)(ORIGIN), fad.jacrev(fad.jacfwd(f))(ORIGIN):
        assert_allclose(found, hessian, rtol=1e-6, atol=1e-6)
    assert_allclose(fad.taylor(f, ORIGIN, np.eye(2)[0], 2)[2], hessian[0, 0], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(("name", "transform"), [("logm", fad.grad), ("eig", fad.jacfwd), ("hencky", fad.hessian)])
def test_a_compiled_or_batched_function_meets_a_tie(name, transform):
    derivative = transform(on_a_plane(*CASES[name]))
    points, compiled = np.stack([NEARBY, ORIGIN, NEARBY]), fad.jit(derivative)
    expected = [derivative(t) for t in points]
    for found in [compiled(t) for t in points], fad.vmap(derivative)(points):
        assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("mode", [fad.jacfwd, fad.jacrev])
def test_float32(mode):
    assert_allclose(mode(logm)(EYE.astype("f4")), SHEAR / 2, atol=2e-4)
    found = mode(fad.grad(ogden))(ROTATION.astype("f4"))
    assert found.dtype == np.float32
    assert_allclose(found, fad.hessian(ogden)(ROTATION), atol=5e-3)


def test_the_function_runs_once():
    calls = []
    fad.hessian(lambda a: calls.append(1) or logm(a))(EYE)
    assert calls == [1]


@pytest.mark.parametrize("mode", [fad.jacfwd, fad.jacrev])
def test_a_derivative_that_depends_on_the_basis_is_nan(mode):
    assert np.isnan(mode(lambda t: by_rayleigh_quotients(EYE + t * SHEAR))(0.0))
    assert np.isnan(mode(fad.grad(lambda t: la.eigvalsh(EYE + t * SHEAR)[0]))(0.0))


def test_the_values_alone_need_no_guard():
    program = fad.make_program(fad.grad(ogden))(EYE + 0.1 * WEIGHTS)
    assert_allclose(program(EYE), -0.7 * EYE)


def test_a_single_vector_of_nearly_equal_values():
    def f(t, gap):
        return la.eigh(np.diag([1, 1 + gap, 3]) + t * SHEAR)[1][1, 0]

    assert_allclose(abs(fad.grad(f)(0.0, 5e-7)), 2e6)
    with pytest.warns(SpecialPointWarning, match="nearly equal"):
        assert_allclose(abs(fad.grad(f)(0.0, 2.0**-40)), 2.0**40)


def test_a_tie_in_the_body_of_a_loop():
    def total(f):
        return fad.jit(fad.grad(lambda stack: fad.scan(lambda sum_, a: (sum_ + f(a), None), 0.0, stack)[0]))

    distinct, tied = (np.stack([with_eigenvalues(1, w, 3)] * 20) for w in (2, 1))
    assert_allclose(total(projector)(tied)[0], fad.grad(projector)(tied[0]), atol=1e-9)
    gradient = total(logm)
    assert_array_equal(np.isfinite(gradient(distinct)), True)
    with pytest.warns(SpecialPointWarning, match="body of a loop"):
        gradient(tied)
