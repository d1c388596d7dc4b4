"""The keywords, corner cases and errors of the functions that arrange elements are NumPy's."""

import numpy as np
import pytest

import fad
import fad.numpy as fnp


def after(write):
    return lambda np, x: write(np, x) or x


def at(ufunc, key, *values):
    return after(lambda np, x: getattr(np, ufunc).at(x, key, *values))


REPEATS = ([0, 2, 0, 0, -3, 1, 0], [1, 1, 1, 1, 1, 0, 3])
SEVEN = np.array([2, 1, 3, 1, 2, 9, 4])
MODES = ["constant", "edge", "linear_ramp", "maximum", "mean", "median", "minimum", "reflect", "symmetric", "wrap"]

# Each takes NumPy or fad.numpy, and an array of shape (3, 4).
CASES = [
    *[lambda np, x, m=m: [np.pad(x, w, m) for w in (0, 2, (3, 0), ((1, 9), (4, 2)), ((1,), (2,)))] for m in MODES],
    *[lambda np, x, m=m: [np.pad(x[:1, 0], 3, m), np.pad(x[:0], ((0, 0), (1, 2)), m)] for m in MODES],
    *[
        lambda np, x, m=m: [np.pad(y, w, m, reflect_type="odd") for y in (x, x[:1]) for w in (2, (9, 1), (0, 11))]
        for m in ("reflect", "symmetric")
    ],
    lambda np, x: np.pad(x, 2, "mean", stat_length=((1, 2), (9, 3))),
    lambda np, x: np.pad(x, 2, "linear_ramp", end_values=((1, -20), (5, 7))),
    lambda np, x: np.pad(x, 1, constant_values=((1, 2), (3, 4))),
    lambda np, x: np.pad(x, -1),
    lambda np, x: np.pad(x, 1.5),
    lambda np, x: np.pad(x, 1, "edge", constant_values=1),
    lambda np, x: np.pad(x, 1, "nearest"),
    lambda np, x: np.pad(x[:0], 1, "wrap"),
    lambda np, x: [np.take(x, 5), np.take(x, [], 1), np.take(x, [True, False]), np.take(x, [[0, -1]], -1)],
    lambda np, x: np.take(x, 12),
    lambda np, x: np.take(x, np.ones(2)),
    lambda np, x: np.take(x, 1, mode="bounce"),
    lambda np, x: np.take_along_axis(x, np.array([[1, 0, 3]]), 1),
    lambda np, x: np.take_along_axis(x, np.array([11, 0]), None),
    lambda np, x: np.take_along_axis(x, np.array([1]), 1),
    lambda np, x: [np.choose([0, 2, 1, 0], x), np.choose([-4, 9, 1, 0], x, mode="clip"), np.choose(1, list(x[0]))],
    lambda np, x: np.choose([0, -1, 1, 0], x),
    lambda np, x: [np.select([x[0] > 3], [x]), np.select([x > 3, True], [1, 2], 3)],
    lambda np, x: np.select([x], [x]),
    lambda np, x: np.compress([0, 0, 0, 1], x, 0),
    lambda np, x: [
        np.delete(x, -1, 0),
        np.delete(x, [], 1),
        np.delete(x, [True, False, True], 0),
        np.delete(x, [1, 1]),
    ],
    lambda np, x: np.delete(x, 3, 0),
    lambda np, x: [np.insert(x, i, v, 1) for i, v in [(4, 2.5), ([1], x[:, :2]), (1, x.T[:2]), (slice(2), [7, 8])]],
    lambda np, x: np.insert(x, 13, 0),
    lambda np, x: [np.repeat(x, 0, 1), np.repeat(x, [2], 0), np.repeat(x[0, 0], 3)],
    lambda np, x: np.repeat(x, -1),
    lambda np, x: np.repeat(x, [1, 2], 0),
    lambda np, x: [np.tile(x, 0), np.tile(x, ()), np.tile(x[0, 0], (2, 2)), np.resize(x[:0], 3), np.resize(x, (0, 2))],
    lambda np, x: [np.trim_zeros(np.pad(x[0], 2), t) for t in ("f", "b", "FB")] + [np.trim_zeros(0 * x[0])],
    lambda np, x: [f(x, k) for f in (np.diag, np.diagonal, np.tril, np.triu) for k in range(-4, 6)],
    lambda np, x: [np.diag(x[0, :0], 2), np.diag(x[0, :1]), np.diagonal(x[:, :1]), np.diagonal(x, 1, 1, 0)],
    lambda np, x: np.diagonal(x[0]),
    lambda np, x: np.diagonal(x, 0, 1, -1),
    lambda np, x: np.diag(x[None]),
    lambda np, x: [np.block(x), np.block([[[x[0]]], [[x[1]]]]), np.block([x, x]), np.block([[x[0, 0], 1], [2, 3]])],
    lambda np, x: np.block([x, [x]]),
    lambda np, x: np.block([(x, x)]),
    lambda np, x: [np.vstack(x), np.hstack(x), np.column_stack(x), np.append(x[0, 0], [1, 2.5])],
    lambda np, x: np.vsplit(x[0], 2),
    lambda np, x: np.fliplr(x[0]),
    lambda np, x: np.rot90(x, 1, (0, -2)),
    lambda np, x: [np.roll(x, [1, 2], 0), np.roll(x, -7, (0, 1)), np.roll(x[:0], 1, 0), np.roll(x[0, 0], 1)],
    lambda np, x: [np.linspace(x[0], 9, n, e, True) for n in (0, 2, 5) for e in (True, False) if n],
    lambda np, x: [np.linspace(x[0, 0], 9, n) for n in (0, 1)] + [np.linspace(-x[0], x[1], 4, dtype=int, axis=-1)],
    lambda np, x: np.linspace(x, 1, -1),
    lambda np, x: [np.logspace(x[0], 2, 3, False, [[2], [3]], axis=1), np.geomspace(x[0], 1, 3, False, complex)],
    lambda np, x: np.geomspace(0 * x, 1),
    lambda np, x: [*np.meshgrid(x[0], [1, 2], x[:2, :2]), *np.meshgrid(x), *np.meshgrid(x[0], x[1], copy=False)],
    lambda np, x: [*np.ix_(x[0] > 3, [1, 2]), *np.unravel_index(np.argmax(x, 0), (2, 2), "F"), np.argwhere(x[0, 0])],
    lambda np, x: np.unravel_index(np.argmax(x), (1, 1)),
    lambda np, x: np.ravel_multi_index((np.argmax(x, 0), -1), (2, 3), ("clip", "wrap"), "F"),
    lambda np, x: np.lib.stride_tricks.sliding_window_view(x, (2, 2, 0), (1, 1, 0)),
    lambda np, x: np.lib.stride_tricks.sliding_window_view(x, 5, 1),
    lambda np, x: np.lib.stride_tricks.as_strided(x.T),
    lambda np, x: np.lib.stride_tricks.as_strided(x, (2, 3)),
    lambda np, x: np.lib.stride_tricks.as_strided(x, (0, 3), (8, 8)),
    lambda np, x: np.lib.stride_tricks.as_strided(x, (), ()),
    lambda np, x: np.lib.stride_tricks.as_strided(x, (2, 3), (8,)),
    lambda np, x: [np.apply_along_axis(np.sum, 1, x), np.apply_along_axis(lambda v: [v[0], 1], 0, x)],
    lambda np, x: np.apply_along_axis(np.sum, 0, x[0]),
    lambda np, x: [
        np.piecewise(x, [x > 3, x > 6], [lambda v, k: k * v, -1], 2),
        np.piecewise(x[0, 0], True, [np.square]),
    ],
    lambda np, x: [
        np.piecewise(x, [x > 3], [f]) for f in (lambda v: v / len(v), lambda v: np.arange(v.size), np.cumsum)
    ],
    lambda np, x: np.piecewise(x, [x > 3], [1, 2, 3]),
    lambda np, x: [np.arange(x[0, 0]), np.arange(1, x[1, 1], 1.5), np.arange(x[0, 0], 0, -2, dtype=np.float32)],
    lambda np, x: [np.r_["0,2", x[0], x[1]], np.r_["-1", x, x], np.c_[x, [1, 2, 3]], np.r_[: x[0, 0], 0.5]],
    lambda np, x: [np.add.outer(x, [1, 2]), np.multiply.outer(2, x), np.less.outer(x[0], x[1])],
    lambda np, x: [x.flat[3], x.T.flat[-2], x.T.flat[2:7], x.flat[[[0], [5]]], list(x.T.flat), np.sum(x.flat)],
    lambda np, x: x.flat[12],
    lambda np, x: [x.T.flat > 4, x.flat == 4, np.fromfunction(lambda i, j: i * x + j, x.shape, like=x)],
    after(lambda np, x: setattr(x.T, "flat", [1, 2, 3, 4, 5])),
    after(lambda np, x: np.copyto(x, 2.5)),
    after(lambda np, x: np.copyto(x, x[::-1] * 1.5, "unsafe", x > 4)),
    after(lambda np, x: np.put(x, [-20, 3, 30], [1, 2], "clip") or np.put(x, [0], [])),
    after(lambda np, x: np.put(x, 12, 0)),
    after(lambda np, x: np.putmask(x.T, x > 4, [1, 2, 3, 4, 5]) or np.place(x.T, x < 4, [7, 8])),
    after(lambda np, x: np.place(x, x > 4, [])),
    after(lambda np, x: np.putmask(x, [True], 0)),
    after(lambda np, x: np.fill_diagonal(x, [1, 2]) or np.fill_diagonal(x.T, 0)),
    after(
        lambda np, x: np.fill_diagonal(x.reshape(6, 2), 0) or np.fill_diagonal(x.reshape(-1)[:8].reshape(2, 2, 2), 1)
    ),
    after(lambda np, x: np.put_along_axis(x, np.array([5, 1]), [0, -1], None)),
    after(lambda np, x: x.sort(0) or x[1].partition(0) or x.resize(2, 6) or x[1].fill(0)),
    *[at(name, REPEATS, SEVEN) for name in ("add", "subtract", "multiply", "maximum", "minimum", "floor_divide")],
    at("multiply", REPEATS, 1.5),
    at("add", REPEATS, -0.5),
    at("negative", REPEATS),
    at("add", np.s_[1:, 2], 1),
    at("maximum", np.array([True, False, True]), 6),
    at("add", [3], 1),
]


@pytest.mark.parametrize(("dtype", "transform"), [(float, "vjp"), (np.float32, "jit"), (int, "jit")])
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"case {CASES.index(case)}")
def test_against_numpy(case, dtype, transform):
    x = np.array([[4, 1, 7, 3], [2, 8, 5, 11], [9, 6, 12, 10]], dtype)

    def run():
        f = lambda x: case(fnp, x)
        return fad.vjp(f, x)[0] if transform == "vjp" else fad.jit(f, backend="numpy")(x)

    try:
        want = case(np, x.copy())
    except (ValueError, IndexError, TypeError) as error:
        with pytest.raises(next(kind for kind in (ValueError, IndexError, TypeError) if isinstance(error, kind))):
            run()
        return
    for a, b in zip(fad.tree.leaves(run()), fad.tree.leaves(want), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5 if dtype is np.float32 else 1e-13, strict=True)


def test_products_at_repeated_indices_with_zeros():
    def product(v):
        a = fnp.ones(2)
        np.multiply.at(a, [0, 1, 0, 1, 0], v)
        return a.sum()

    v = np.array([2.0, 0.0, 0.0, 0.0, 5.0])
    assert fad.grad(product)(v).tolist() == [0, 0, 10, 0, 0]
    assert fad.hvp(product, (v,), (np.ones(5),)).tolist() == [5, 1, 7, 1, 2]


@pytest.mark.parametrize("transform", [lambda f: f, fad.jit, lambda f: lambda x: fad.vmap(f)(x[None])[0]])
@pytest.mark.parametrize(
    "root",
    [
        lambda x: np.piecewise(x, [x > 0], [np.sqrt]),
        lambda x: np.select([x > 0], [np.sqrt(x)]),
        lambda x: np.choose(x > 0, [0.0, np.sqrt(x)]),
        lambda x: np.tril(np.sqrt(x[::-1]))[0],
    ],
)
def test_unselected_nans_do_not_reach_the_gradient(root, transform):
    with np.errstate(invalid="ignore"):
        assert transform(fad.grad(lambda x: root(x).sum()))(np.array([-1.0, 0.0, 4.0])).tolist() == [0, 0, 0.25]


def test_a_traced_shift_or_place_needs_no_guard():
    program = fad.make_program(lambda x, k: (np.roll(x, k), np.delete(x, k), np.insert(x, k, 9)))(np.arange(3.0), 0)
    assert [y.tolist() for y in program(np.arange(3.0), -1)] == [[1, 2, 0], [0, 1], [0, 1, 9, 2]]
    with pytest.raises(IndexError):
        program(np.arange(3.0), 3)


def test_apply_along_axis_of_plain_data_and_a_function_that_closes_over_a_tracer():
    data = np.arange(6.0).reshape(3, 2)

    def f(w):
        assert fnp.apply_along_axis(lambda row: "ab"[int(row[0]) % 2], 0, data).tolist() == ["a", "b"]
        return fnp.apply_along_axis(lambda row: row @ w, 1, data).sum()

    assert fad.grad(f)(np.ones(2)).tolist() == [6, 9]


def test_questions_about_types_and_printing():
    def answers(x):
        return str([np.can_cast(x, "f4"), np.common_type(x), np.array2string(x, precision=1), np.array_repr(x)])

    x = np.array([1.25, 2.0])
    assert fad.grad(lambda x: (x.sum(), answers(x)), has_aux=True)(x)[1] == answers(x)


def test_ties_in_maximum_at_are_split_equally(run):
    def f(a, v):
        a = a.copy()
        np.maximum.at(a, [0, 0, 1, 0, 1], v)
        return np.sum(a * [6, 2, 1], where=np.isfinite(a))

    a, v = np.array([0.0, 2.0, -np.inf]), np.array([1.0, 1.0, 2.0, 1.0, 0.0])
    assert [g.tolist() for g in run(fad.grad(f, (0, 1)))(a, v)] == [[0, 1, 0], [2, 2, 1, 2, 0]]
    assert run(lambda a, v: fad.jvp(f, (a, v), (np.ones(3), np.arange(5.0))))(a, v) == (10, 11)
