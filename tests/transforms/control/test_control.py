import numpy as np
import pytest

import fad
from fad.errors import ArgumentError, MutationError, NoValueError
from tests.helpers.memory import peak_bytes
from tests.helpers.random_programs import PYTHON

X = np.array([0.5, 1.0, 2.0])


def power(x, n):
    return fad.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] * x), (0, 1))[1]


def test_reverse_mode_through_while_for_every_length(run):
    g = run(fad.grad(power))
    for n in [*range(20), 333]:
        np.testing.assert_allclose(g(1.01, n), n * 1.01 ** (n - 1))


def test_third_derivative_through_while(run):
    np.testing.assert_allclose(run(fad.jacfwd(fad.grad(fad.grad(power))))(2.0, 5), 60 * 4)


def test_members_of_a_batch_stop_at_different_times(run):
    n = np.array([3, 0, 5])
    np.testing.assert_allclose(run(fad.vmap(fad.grad(power)))(X, n), n * X ** (n - 1.0))


def test_a_branch_that_is_not_taken_cannot_fail(run):
    def pick(x, i):
        return fad.cond(i < 3, lambda: x[i] ** 2, lambda: 0.0)

    assert run(fad.grad(pick))(X, 7).tolist() == [0, 0, 0]
    assert run(fad.vmap(pick, (None, 0)))(X, np.array([7, 2, 9])).tolist() == [0, 4, 0]
    assert run(fad.vmap(pick, (None, 0)))(X, np.array([7, 8, 9])).tolist() == [0, 0, 0]


def test_python_scalars_adopt_the_dtype_of_the_body(run):
    x = X.astype("f4")
    assert run(lambda x: fad.scan(lambda c, v: (c + v, None), 0, x)[0])(x).dtype == np.float32
    assert run(lambda x: fad.fori_loop(0, 3, lambda i, c: c + i * x[i], 0.0))(x).dtype == np.float32


def test_the_program_does_not_grow_with_the_loop():
    def lines(n):
        f = fad.grad(lambda x: fad.fori_loop(0, n, lambda _, c: np.sin(c) * x, x))
        return len(str(fad.make_program(f)(1.0)).splitlines())

    assert lines(3) == lines(10**6)


def test_a_body_may_branch_on_what_it_closes_over(run):
    g = run(fad.grad(lambda a: fad.scan(lambda c, x: (c + (a * a if a > 0 else a) * x, None), 0.0, X)[0]))
    assert [g(2.0), g(-2.0)] == [14, 3.5]


def test_results_are_the_callers_own():
    init = X.copy()
    fad.while_loop(lambda c: False, lambda c: c, init)[:] = 0
    np.testing.assert_array_equal(init, X)


def write_outside(x):
    fad.fori_loop(0, 2, lambda i, c: x.__setitem__(i, 0.0), None)
    return x.sum()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fad.scan(lambda c, x: c, 0.0, X), ArgumentError, "pair"),
        (lambda: fad.scan(lambda c, x: (c, x), 0.0, (X, X[1:])), ArgumentError, r"xs\[0\] gives 3, xs\[1\] gives 2"),
        (lambda: fad.scan(lambda c, x: (c, x), 0.0), ArgumentError, "length"),
        (lambda: fad.scan(lambda c, x: ({"h": c["h"][1:]}, x), {"h": X}, X), ArgumentError, r"carry\['h'\].*f64\[2\]"),
        (lambda: fad.scan(lambda c, x: ([c], x), 0.0, X), ArgumentError, "structure"),
        (lambda: fad.scan(lambda c, x: (c, x if x > 0 else None), 0.0, X), NoValueError, "fad.cond"),
        (lambda: fad.cond(X > 0, np.sin, np.cos, X), ArgumentError, "one boolean"),
        (lambda: fad.cond(True, np.sin, np.sum, X), ArgumentError, r"f64\[3\] if true and f64\[\] if false"),
        (lambda: fad.while_loop(lambda c: c > 0, np.sin, X), ArgumentError, "one boolean"),
        (lambda: fad.fori_loop(0, 2.5, lambda i, c: c, X), ArgumentError, "integers"),
        (lambda: fad.grad(write_outside)(X), MutationError, "outside"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_a_loop_that_fills_its_carry_keeps_only_what_it_read(backend):
    def total(x, loop=fad.fori_loop):
        def step(i, y):
            y[i] = np.sin(y[i - 1]) * x[i]
            return y

        return loop(1, len(x), step, x.copy()).sum()

    x = np.linspace(1, 2, 20)
    fad.testing.check_grads(total, (x,))
    compiled = fad.jit(fad.grad(total), backend=backend)
    np.testing.assert_allclose(compiled(x), fad.grad(total)(x, PYTHON.fori_loop))
    long = np.ones(3000)
    assert peak_bytes(lambda: compiled(long)) < long.size * long.nbytes / 10


@pytest.mark.parametrize("mode", [fad.grad, fad.jacfwd, fad.hessian])
def test_a_checkpointed_function_may_write_to_its_arguments(mode, run):
    def step(state, rate):
        inner = state["u"][1:]
        inner += rate * np.sin(state["u"][:-1])

    def simulate(x, step):
        u = 2 * x
        for _ in range(3):
            step({"u": u}, rate=x[0])
        return u @ u

    np.testing.assert_allclose(run(mode(simulate))(X, fad.checkpoint(step)), mode(simulate)(X, step))


def test_vmap_probes_each_nested_body_only_a_few_times(monkeypatch):
    from fad.transforms.control import rules

    def nested(depth, x):
        return fad.fori_loop(0, 1, lambda _, c: nested(depth - 1, c), x) if depth else 2 * x

    probes, stage = [], rules.stage
    monkeypatch.setattr(rules, "stage", lambda *args: probes.append(1) or stage(*args))
    np.testing.assert_array_equal(fad.vmap(lambda x: nested(6, x))(X), 2 * X)
    assert len(probes) <= 12
