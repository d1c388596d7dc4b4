"""The implicit method, and the adjoint with checkpoints that it shares with SciPy's solvers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, sparse

import fad
from fad.errors import ArgumentError, ConvergenceError, FadWarning, UnsupportedError
from fad.solvers import checkpointing, odeint, radau
from tests.helpers.memory import peak_bytes

TIMES = np.array([0, 0.01, 0.01, 1])


def stiff(f, y0, t=TIMES, **options):
    return odeint(f, y0, t, method="stiff", **options)


def chain(n, reach):
    """Diffusion, in which each cell is also joined to the one that is `reach` away."""
    coupling = sum(np.eye(n, k=k) for k in (1, -1, reach, -reach))
    return 300 * (coupling - np.diag(coupling.sum(0)))


MATRICES = {"tiny": chain(4, 1), "inverted": chain(14, 3), "narrow": chain(40, 1), "on the host": chain(110, 10)}


def linear(solve, matrix):
    """A loss through `y' = (matrix - diag(k)) y`, and the same from the exponential."""
    start, coupling = np.cos(np.arange(len(matrix))), sparse.csr_array(matrix)
    return (
        lambda k: np.sum(np.abs(solve(lambda y, t: coupling @ y - k * y, start + 0 * k)[1:]) ** 2),
        lambda k: sum(np.sum(np.abs(linalg.expm(t * (matrix - np.diag(k))) @ start) ** 2) for t in TIMES[1:]),
    )


@pytest.mark.parametrize(("name", "unit"), [*[(name, 1) for name in MATRICES], ("tiny", 1 + 2j)])
def test_each_way_to_solve_the_linear_systems(name, unit, monkeypatch):
    if unit != 1:  # with no iterations, every step of the adjoint falls back on the exact system
        monkeypatch.setattr(radau, "_MOST_IN_ADJOINT", 0)
    (f, exact), k = linear(stiff, MATRICES[name]), unit * np.linspace(1, 2, len(MATRICES[name]))
    for got, want in zip(fad.jit(fad.value_and_grad(f))(k), fad.value_and_grad(exact)(k), strict=True):
        assert_allclose(got, want, atol=1e-7)


def test_a_batch_and_second_order():
    (f, exact), k = linear(stiff, MATRICES["tiny"]), np.array([[1.0, 2, 3, 4], [1e5, 0, 0, 1]])
    product = lambda f: fad.vmap(lambda k: fad.jvp(fad.grad(f), (k,), (np.arange(4.0),)))
    assert_allclose(fad.jit(product(f))(k), product(exact)(k), atol=1e-7)


def test_robertsons_problem():
    def field(y, t, k):
        a, b, c = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return np.array([c - a, a - b - c, b])

    def end(solve, p, **options):
        return solve(lambda y, t: field(y, t, np.exp(p)), np.eye(3)[0], [0, 1e8], **options)[1, 0]

    p, tight = np.log([0.04, 3e7, 1e4]), {"rtol": 1e-12, "atol": 1e-18, "mxstep": 10**5}
    want = [end(integrate.odeint, p + h, **tight) - end(integrate.odeint, p - h, **tight) for h in 5e-4 * np.eye(3)]
    assert_allclose(fad.jit(fad.grad(lambda p: end(stiff, p, atol=1e-13)))(p), 1e3 * np.array(want), rtol=1e-5)


def test_stiffness_that_starts_and_stops_at_a_kink():
    def loss(solve, p, **options):
        contact = lambda y, t: p * np.cos(t) - 1e5 * np.maximum(y - 0.5, 0) - 0.1 * np.roll(y, 1)
        return np.sum(solve(contact, np.zeros(4), np.linspace(0, 10, 7), **options) ** 2)

    p, exact = np.linspace(0.7, 2, 4), lambda p: loss(integrate.odeint, p, rtol=1e-12, atol=1e-13, mxstep=10**6)
    value, gradient = fad.jit(fad.value_and_grad(lambda p: loss(stiff, p, rtol=1e-3, atol=1e-5)))(p)
    assert_allclose([value, gradient.sum()], [exact(p), (exact(p + 1e-5) - exact(p - 1e-5)) / 2e-5], rtol=1e-3)


SCIPYS = {
    "BDF": lambda f, y0: (
        integrate.solve_ivp(lambda t, y: f(y, t), (0, 1), y0, "BDF", dense_output=True, rtol=1e-8, atol=1e-9)
        .sol(TIMES)
        .T
    ),
    "odeint": lambda f, y0: integrate.odeint(f, y0, TIMES),
}


@pytest.mark.parametrize("name", SCIPYS)
def test_the_adjoint_of_scipys_solvers(name, monkeypatch):
    (f, exact), k = linear(SCIPYS[name], MATRICES["tiny"]), np.arange(4.0)
    monkeypatch.setattr("fad.solvers.ode_sensitivity.Flow.by_columns", None)
    assert_allclose(fad.grad(f)(k), fad.grad(exact)(k), atol=1e-6)


def test_going_back_through_many_segments(monkeypatch):
    monkeypatch.setattr(checkpointing, "_LONGEST", 16)
    w, t = np.linspace(1, 9, 70), np.linspace(0, 10, 9)
    f = lambda w: np.sum(odeint(lambda y, t: (y[1], -w * w * y[0]), (1 + 0 * w, 0 * w), t)[0])
    assert_allclose(fad.jit(fad.grad(f))(w), -np.sin(np.outer(w, t)) @ t, atol=1e-5)


def test_an_adjoint_that_strays_from_scipys_solution_is_not_used():
    def chaotic(p):
        lorenz = lambda t, y: [p[0] * (y[1] - y[0]), y[0] * (p[1] - y[2]) - y[1], y[0] * y[1] - p[2] * y[2]]
        return integrate.solve_ivp(lorenz, (0, 12), [p[3], 7, 20], t_eval=[12]).y[0, 0]

    p = np.array([10, 28, 8 / 3, 5])
    with pytest.warns(FadWarning, match="strayed"):
        assert_allclose(fad.grad(chaotic)(p), fad.jacfwd(chaotic)(p), rtol=1e-6)


N = 1000
BAND = sparse.diags([1.0, -2, 1], [-1, 0, 1], shape=(N, N)).tocsr() * N**2


@pytest.mark.parametrize(
    "options",
    [{"method": "LSODA", "lband": 1, "uband": 1}, {"jac_sparsity": BAND}, {"jac": lambda t, y: BAND}],
    ids=["band", "pattern", "jac"],
)
def test_sensitivities_keep_a_sparse_jacobian(options):
    mode = np.sin(np.pi * np.arange(1, N + 1) / (N + 1))

    def middle(c):
        given = {"method": "BDF", "t_eval": [0.1], "rtol": 1e-5, "atol": np.full(N, 1e-7)} | options
        return integrate.solve_ivp(lambda t, y: c * (BAND @ y), (0, 0.1), mode, **given).y[N // 2, 0]

    exponent = 0.1 * (BAND @ mode)[0] / mode[0]
    check = lambda: assert_allclose(fad.jvp(middle, (1.0,), (1.0,))[1], exponent * np.exp(exponent), rtol=1e-3)
    assert peak_bytes(check) < 24e6  # a dense Jacobian with the tangents takes 32 MB


def test_failures():
    with pytest.raises(ArgumentError, match="stiff"):
        odeint(np.add, 1.0, TIMES, method="BDF")
    with pytest.raises(ConvergenceError, match="collapsed"):
        fad.jit(lambda y0: stiff(lambda y, t: y * y, y0))(2.0)
    with pytest.raises(UnsupportedError, match="jumps"):
        fad.jit(fad.grad(lambda y0: stiff(lambda y, t: 1.0 + (y > 1), y0)[-1].sum()))(np.linspace(0.1, 0.4, 4))


def test_tangents_are_accurate_after_a_spike():
    def f(p, rtol=1e-4):
        field = lambda y, t: [y[1], 100 * (1 - y[0] ** 2) * y[1] - p * y[0]]
        return integrate.odeint(field, [2.0, 0.0], [0, 150.0], rtol=rtol, atol=rtol / 100, mxstep=10**5)[-1, 0]

    assert_allclose(fad.grad(f)(1.0), (f(1 + 1e-4, 1e-11) - f(1 - 1e-4, 1e-11)) / 2e-4, rtol=2e-3)


@pytest.mark.parametrize(("times", "options"), [([0, 3.7, 10], {"tcrit": [3.7, 10]}), ([0, 10], {"hmax": 0.01})])
def test_the_adjoint_finds_a_pulse_that_only_a_sensitivity_has(times, options):
    def f(p):
        field = lambda y, t: np.sum(p) * np.exp(-(((t - 3.7) / 0.01) ** 2)) - y / 10
        return integrate.odeint(field, [1.0], times, mxstep=10**4, **options)[-1, 0]

    assert_allclose(fad.grad(f)(np.zeros(5)), np.sqrt(np.pi) * 0.01 * np.exp(-0.63), rtol=1e-4)
