"""Reverse mode through loops: counted scans, what is saved of each iteration, and checkpointing."""

import numpy as np
import pytest

import fad
from fad.core.ir import all_equations
from fad.errors import ArgumentError
from fad.transforms.control.scan import plain_scan


def largest_array(f, *args):
    return max(v.type.size for e in all_equations(fad.make_program(f)(*args)) for v in e.outputs)


def counted(x, count, reverse=False):
    return plain_scan(lambda c, row: (np.sin(c) * row + x[0], None), x[1], x, count=count, reverse=reverse)[0]


def uncounted(x, count, reverse=False):
    c = x[1]
    for row in x[:count][:: -1 if reverse else 1]:
        c = np.sin(c) * row + x[0]
    return c


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_a_counted_scan_runs_its_leading_rows(backend, reverse):
    x, counts = np.linspace(0.5, 1.5, 6), np.array([0, 6, 1, 4])
    for transform in (lambda f: f, fad.grad, fad.hessian):
        expected = [transform(uncounted)(x, n, reverse) for n in counts.tolist()]
        f = transform(lambda x, n: counted(x, n, reverse))
        compiled = fad.jit(f, backend=backend)
        np.testing.assert_allclose([compiled(x, n) for n in counts], expected, atol=1e-14)
        np.testing.assert_allclose(fad.jit(fad.vmap(f, (None, 0)), backend=backend)(x, counts), expected, atol=1e-14)


def table(x, loop=fad.fori_loop, cond=fad.cond):
    def row(i, t):
        def write(j, t):
            t[i, j] = np.sin(t[i - 1, j]) * x[j] + 0.5 * t[i, j - 1]
            return t

        return loop(1, len(x), lambda j, t: cond(x[j] > 0.2, write, lambda j, t: t, j, t), t)

    return np.sum(loop(1, len(x), row, np.ones((len(x), len(x))) * x[0]) ** 2)


def python_loop(start, stop, body, value):
    for i in range(start, stop):
        value = body(i, value)
    return value


def python_cond(predicate, yes, no, *operands):
    return (yes if predicate else no)(*operands)


def test_only_the_reads_of_a_buffer_are_saved_through_inner_loops_and_branches():
    x = np.linspace(0.1, 1, 12)
    np.testing.assert_allclose(fad.jit(fad.grad(table))(x), fad.grad(table)(x, python_loop, python_cond))
    np.testing.assert_allclose(
        fad.jit(fad.jacrev(fad.grad(table)))(x), fad.hessian(table)(x, python_loop, python_cond), atol=1e-12
    )
    assert largest_array(fad.grad(table), np.ones(100)) <= 100 * 100


def diffuse(u, weights):
    def step(u, weight):
        u = u + 0.1 * weight * np.sin(np.roll(u, 1) - u)
        return u, u[3]

    u, probes = fad.scan(step, u, weights)
    return np.sum(u**2) + np.sum(probes**2)


def test_a_long_loop_is_checkpointed_past_the_budget(monkeypatch):
    args = np.sin(np.arange(2000.0)), np.linspace(0.5, 1, 403)
    gradient = fad.grad(diffuse, (0, 1))
    expected = fad.jit(gradient)(*args)
    assert largest_array(gradient, *args) == 403 * 2000
    monkeypatch.setenv("FAD_LOOP_MEMORY", "1")
    assert largest_array(gradient, *args) * 8 < 2**20
    for found, wanted in zip(fad.jit(gradient)(*args), expected):
        np.testing.assert_allclose(found, wanted, rtol=1e-12, atol=1e-14)
    monkeypatch.setenv("FAD_LOOP_MEMORY", "1 GB")
    with pytest.raises(ArgumentError, match="FAD_LOOP_MEMORY"):
        fad.jit(gradient)(*args)


@pytest.mark.parametrize("steps", [0, 1, 63, 64, 65, 300])
def test_a_while_loop_is_reversed_in_chunks(steps):
    def f(x, steps, loop=fad.fori_loop):
        return loop(0, steps, lambda i, y: np.sin(y) + x * 0.1 + i * 0.01, x)

    expected = fad.grad(f)(0.3, steps, python_loop)
    gradients = fad.vmap(fad.grad(f), (None, 0))(0.3, np.array([steps, 2]))
    np.testing.assert_allclose(gradients[0], expected)
