import numpy as np
import pytest

import fad
from fad.errors import ArgumentError, MutationError, NoValueError
from tests.helpers.memory import peak_bytes

A = np.random.default_rng(0).normal(size=(5, 3))


def test_pytree_axes(run):
    f = fad.vmap(lambda p, c: {"y": p["a"] * p["b"] + c, "c": c}, ({"a": 0, "b": 1}, None), {"y": -1, "c": None})
    out = run(f)({"a": A, "b": A.T}, 2.0)
    np.testing.assert_allclose(out["y"], (A * A + 2).T)
    assert out["c"] == 2


def test_nested_and_constant_results(run):
    outer, one = run(fad.vmap(fad.vmap(lambda a, b: (a @ b, 1.0), (None, 0)), (0, None)))(A, A[:4])
    np.testing.assert_allclose(outer, A @ A[:4].T)
    np.testing.assert_array_equal(one, np.ones((5, 4)))


@pytest.mark.parametrize("chunk_size", [1, 2, 5, 9])
def test_chunks(chunk_size, run):
    f = fad.vmap(lambda x, w: np.sin(x) * w, (0, None), 1, chunk_size=chunk_size)
    np.testing.assert_allclose(run(f)(A, A[0]), (np.sin(A) * A[0]).T)
    np.testing.assert_allclose(run(fad.grad(lambda w: f(A, w).sum()))(A[0]), np.sin(A).sum(0))


def test_chunks_bound_memory():
    x, grid = np.ones(400), np.ones(2000)
    assert peak_bytes(lambda: fad.vmap(lambda v: np.sum(v * grid), chunk_size=10)(x)) < 60 * grid.nbytes


def test_an_empty_batch(run):
    assert run(fad.vmap(lambda x: x[1:] * x.sum()))(A[:0]).shape == (0, 2)


def test_a_buffer_made_inside_takes_batched_writes(run):
    def f(x, i, shared):
        buffer = np.zeros_like(shared)
        buffer[i] = x.sum()
        return buffer

    i = np.array([0, 2, 1, 1, 0])
    np.testing.assert_allclose(run(fad.vmap(f, (0, 0, None)))(A, i, A[0]), np.eye(3)[i] * A.sum(1)[:, None])


def test_writing_to_an_outer_array_is_refused():
    def f(total):
        return fad.vmap(lambda row: total.__iadd__(row))(A).sum()

    with pytest.raises(MutationError, match="vmap"):
        fad.grad(f)(np.zeros(3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fad.vmap(np.add)(A, A[:4]), ArgumentError, r"args\[0\] has 5 and args\[1\] has 4"),
        (lambda: fad.vmap(np.add)(A, 1.0), ArgumentError, r"args\[1\].*None"),
        (lambda: fad.vmap(np.add, (0,))(A, A), ArgumentError, "in_axes"),
        (lambda: fad.vmap(np.sin, None)(A), ArgumentError, "nothing to map"),
        (lambda: fad.vmap(np.sin, 0, None)(A), ArgumentError, "out_axes"),
        (lambda: fad.vmap(np.sin, chunk_size=0), ArgumentError, "chunk_size"),
        (lambda: fad.vmap(lambda x: x if x[0] > 0 else x[1:])(A), NoValueError, "different shapes"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_compiled_program_does_not_grow_with_the_number_of_chunks():
    def lines(n):
        return len(str(fad.make_program(fad.vmap(np.sin, chunk_size=2))(np.ones(n))).splitlines())

    assert lines(7) == lines(1001)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("order", "CF")
def test_members_alias_as_they_would_in_a_loop(order, axis, run):
    def f(x):
        x.reshape(-1)[0] = 7
        x.ravel()[1] = 8
        return x

    looped = np.stack([f(x) for x in np.moveaxis(np.ones((2, 2, 2), order=order), axis, 0)])
    np.testing.assert_array_equal(run(fad.vmap(f, axis))(np.ones((2, 2, 2), order=order)), looped)


def test_one_members_error_cannot_be_caught_for_all(run):
    def root_or_zero(x):
        try:
            return np.linalg.cholesky(x.reshape(1, 1))[0, 0]
        except np.linalg.LinAlgError:
            return 0 * x

    f = run(fad.vmap(root_or_zero))
    np.testing.assert_array_equal(f(np.array([4.0, 9.0])), [2, 3])
    with pytest.raises(np.linalg.LinAlgError):
        f(np.array([4.0, -1.0]))


@pytest.mark.parametrize("repeat", [fad.vmap, lambda f: lambda xs: fad.scan(lambda c, x: (c, f(x)), 0.0, xs)])
def test_a_plain_write_to_an_outer_array_is_refused(repeat):
    count = np.zeros(1)

    def numbered(x):
        count[0] += 1
        return count[0] * x

    with pytest.raises(MutationError, match="from outside"):
        repeat(numbered)(A)


def test_python_may_branch_where_all_members_agree(run):
    def f(x):
        if np.any(np.isnan(x)):
            raise ValueError("NaN")
        return np.sum(x[x > 0] ** 2) if x[0] > 0 else -x[0]

    batch = np.array([[1.0, -2.0, 3.0], [2.0, -1.0, 0.5]])
    values, gradients = run(fad.vmap(f)), run(fad.vmap(fad.grad(f)))
    for x in (batch, -batch, np.abs(batch)):
        np.testing.assert_allclose(values(x), [f(row) for row in x])
        np.testing.assert_allclose(gradients(x), [fad.grad(f)(row) for row in x])


def test_a_short_cut_that_all_members_take_is_reported():
    with pytest.warns(fad.errors.SpecialPointWarning):
        fad.vmap(fad.grad(lambda x: 1.0 + 0 * x if x == 0 else np.expm1(x) / x))(np.zeros(2))
