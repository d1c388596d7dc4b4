import numpy as np
import pytest

import fad
from fad.transforms.autodiff import jacobians

each_mode = pytest.mark.parametrize("transform", [fad.jacfwd, fad.jacrev, fad.jacobian])
X = np.array([0.5, 1.0, 2.0])


@each_mode
def test_pytrees(transform, run):
    def f(p, c):
        return {"v": p["w"] @ p["x"] * c, "n": np.argmax(p["x"])}, "aux"

    w = np.arange(6.0).reshape(2, 3)
    jacobian, aux = run(transform(f, (0, 1), has_aux=True))({"w": w, "x": X}, 2.0)
    by_p, by_c = jacobian["v"]
    assert (aux, jacobian["n"]) == ("aux", None)
    np.testing.assert_array_equal(by_p["w"], 2 * np.eye(2)[:, :, None] * X, strict=True)
    np.testing.assert_array_equal(by_p["x"], 2 * w)
    np.testing.assert_array_equal(by_c, w @ X)


@each_mode
def test_chunks_with_one_run_of_the_function(transform, run, monkeypatch):
    monkeypatch.setattr(jacobians, "_CHUNK_ELEMENTS", 150)
    calls, x = [], np.linspace(1, 2, 23)

    def f(x):
        calls.append(1)
        return x * np.roll(x, 1) if x[0] > 0 else x

    np.testing.assert_allclose(run(transform(f))(x), np.diag(np.roll(x, 1)) + np.roll(np.diag(x), -1, 1))
    assert len(calls) == 1


def test_the_cheaper_mode_is_chosen():
    def widest(f):
        return max(v.type.size for e in fad.make_program(fad.jacobian(f))(np.ones(50)).equations for v in e.outputs)

    assert widest(lambda x: np.sin(x).sum()) == 50
    assert widest(lambda x: np.sin(np.concatenate([x] * 10))) == 50 * 500


def test_hessian_of_a_pytree_with_a_branch(run):
    hessian = run(fad.hessian(lambda p: np.sum(p[0] ** 3) * p[1] if p[1] > 0 else 0.0))((X, 2.0))
    np.testing.assert_allclose(hessian[0][0], np.diag(12 * X))
    np.testing.assert_allclose([hessian[0][1], hessian[1][0]], [3 * X**2] * 2)
    assert hessian[1][1] == 0


def test_complex_values_pick_their_mode():
    np.testing.assert_allclose(fad.jacobian(lambda x: np.exp(1j * x.sum()))(X), [1j * np.exp(3.5j)] * 3)
    np.testing.assert_allclose(fad.jacobian(lambda z: np.abs(z) * X)(3 + 4j), (0.6 - 0.8j) * X)
    with pytest.raises(fad.errors.ArgumentError, match="real"):
        fad.jacobian(np.exp)(1j)


@each_mode
def test_empty(transform):
    assert transform(lambda x: x.sum() * X)(np.zeros(0)).shape == (3, 0)
    assert transform(lambda x: x[:0])(X).shape == (0, 3)
