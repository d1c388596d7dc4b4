"""Products that leave a scan: the results stay the same, and the loop keeps only its recurrence."""

import numpy as np
import pytest

import fad
from fad.backends.passes import fission, simplify
from fad.core.ir import all_equations
from tests.helpers.random_programs import SHAPE, random_function

CELLS = {  # each with the products that its two loops must keep
    "rows": (lambda w, u, h, x: np.tanh(h @ w + x @ u), 2),
    "vectors": (lambda w, u, h, x: np.tanh(w @ h[0] + u @ x[1]) * h, 2),
    "transposed": (lambda w, u, h, x: np.tanh(h @ w.T + np.sin(x)[::-1] @ u.T), 2),
    "joined": (lambda w, u, h, x: np.tanh(np.hstack([h, x])[:, 5:22] @ w + u[0]), 2),
    "twice": (lambda w, u, h, x: np.tanh(np.sin(h @ w) @ w + x * u[0]), 4),
    "with itself": (lambda w, u, h, x: np.tanh(h @ w + (x @ x.T) @ x @ u), None),
}


def gradient_of(cell, reverse=False):
    def loss(w, u, h, xs):
        return np.sum(fad.scan(lambda h, x: (cell(w, u, h, x),) * 2, h, xs, reverse=reverse)[1] ** 2)

    return fad.grad(loss, (0, 1, 2))


def arguments():
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) / 4 for shape in [(17, 17), (17, 17), (3, 17), (6, 3, 17)]]


def products_in_loops(f, *args):
    program = fission.move_products_out_of_scans(simplify(fad.make_program(f)(*args)))
    bodies = [body for equation in program.equations for body in equation.subprograms()]
    return sum(e.primitive.name == "matmul" for body in bodies for e in all_equations(body))


@pytest.mark.parametrize("name", CELLS)
def test_gradients_of_recurrent_cells(name):
    (cell, kept), args = CELLS[name], arguments()
    gradient = gradient_of(cell, reverse=len(name) % 2)
    assert kept in (None, products_in_loops(gradient, *args))
    for got, want in zip(fad.jit(gradient)(*args), gradient(*args), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-12)


@pytest.mark.parametrize("cell", [lambda w, u, h, x: h + x @ w, lambda w, u, h, x: h + w @ x[0]])
def test_a_zero_cotangent_still_absorbs_nan(cell):
    def loss(w, h, xs):
        return np.sum(fad.scan(lambda h, x: (cell(w, w, h, x),) * 2, h, xs)[1][:3])

    w, _, h, xs = arguments()
    want = fad.grad(loss)(w, h, xs)
    xs[4] = np.nan
    np.testing.assert_allclose(fad.jit(fad.grad(loss))(w, h, xs), want, atol=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_random_cells(seed, monkeypatch):
    monkeypatch.setattr(fission, "_LEAST_MATRIX", 1)
    rng = np.random.default_rng(seed)
    first, second = (random_function(2 * seed + k, length=3) for k in range(2))
    products = [lambda x, w: x @ w, lambda x, w: w @ x, lambda x, w: x @ w.T + w @ x[0], lambda x, w: x[1] @ w * x]
    left, right = rng.choice(products, 2)
    gradient = gradient_of(lambda w, u, h, x: np.sin(second(left(h, w) + right(first(x), u))), seed % 2)
    args = [rng.normal(size=shape) / 2 for shape in [SHAPE, SHAPE, SHAPE, (4, *SHAPE)]]
    f = gradient if seed % 4 else lambda w, *rest: fad.jvp(lambda w: gradient(w, *rest), (w,), (w.T,))[1]
    np.testing.assert_allclose(fad.jit(f, backend="numpy")(*args), f(*args), rtol=1e-9, atol=1e-11)


def test_a_sum_that_the_loop_reads_or_that_the_user_wrote_stays():
    def f(w, xs):
        return fad.scan(lambda total, x: (total + x.T @ x, None), w, xs)[0]

    def read(w, xs):
        return fad.scan(lambda total, x: (total + fad.grad(lambda v: np.sum((x @ v) ** 2))(total), None), w, xs)[0]

    w, _, _, xs = arguments()
    assert (products_in_loops(f, w, xs), products_in_loops(read, w, xs)) == (1, 2)


def test_stacks_keep_to_a_budget(monkeypatch):
    monkeypatch.setattr(fission, "_MOST_BYTES", 1000)
    assert products_in_loops(gradient_of(CELLS["rows"][0]), *arguments()) == 7
