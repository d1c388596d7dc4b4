"""Views, aliases and writes behave as NumPy's do, or are refused."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import fad
import fad.numpy as fnp
from fad.array.layout import UNKNOWN, strides_of
from fad.core.tracing import Tracer
from fad.errors import EscapeError, MutationError, UnsupportedError
from tests.helpers.mutation import random_program
from tests.table import all_rows


def arguments(seed, order):
    rng = np.random.default_rng(seed)
    return rng.uniform(-1, 1, (3, 4)), np.array(rng.uniform(-1, 1, (2, 3, 2)), order=order)


def assert_strides(traced, plain):
    if isinstance(traced, Tracer) and np.ndim(plain) > 1 and plain.size and strides_of(traced) is not UNKNOWN:
        extended = np.array(plain.shape) > 1
        assert np.array(traced.strides)[extended].tolist() == np.array(plain.strides)[extended].tolist()


def first_of_batch(f):
    return lambda *args: [y[0] for y in fad.vmap(f)(*[np.stack([x, -x]) for x in args])]


TRANSFORMS = {
    "vjp": (lambda f: lambda *args: fad.vjp(f, *args)[0], 200),
    "jvp": (lambda f: lambda *args: fad.jvp(f, args, args)[0], 60),
    "vmap": (first_of_batch, 60),
    "jit, numpy": (lambda f: fad.jit(f, backend="numpy", in_place=False), 40),
    "jit": (lambda f: fad.jit(f, in_place=False), 15),
}


def run_programs(check, seeds):
    """Where NumPy's memory order is not known a program may be refused, but that must be rare."""
    refused = 0
    for seed in seeds:
        try:
            check(seed)
        except (MutationError, UnsupportedError) as error:
            assert "order" in str(error)
            refused += 1
        except EscapeError:  # a plain result of constants, held in a list, cannot take a traced write
            refused += 1
    assert refused <= 1 + len(seeds) / 10


@pytest.mark.parametrize("name", TRANSFORMS)
def test_random_programs_give_numpys_values(name):
    transform, count = TRANSFORMS[name]

    def check(seed):
        order = "C" if name == "vmap" else "CF"[seed % 2]
        program, args = random_program(seed), arguments(seed, order)
        want, refusals = program(*arguments(seed, order))

        def checked(*xs):
            pool, log = program(*xs)
            assert log.tolist() == refusals.tolist(), seed
            for traced, plain in zip(pool, want, strict=True):
                assert_strides(traced, plain)
            return pool

        for got, expected in zip(transform(checked)(*args), want, strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-12, strict=True, err_msg=f"seed {seed}")
        assert all(map(np.array_equal, args, arguments(seed, order)))

    run_programs(check, range(1000 * len(name), 1000 * len(name) + count))


def test_random_programs_have_the_gradient_of_finite_differences():
    def check(seed):
        def loss(x, y):
            pool = random_program(seed)(x.copy(), y.copy("F" if seed % 2 else "C"))[0]
            return sum(np.sum(np.sin(z + np.arange(z.size).reshape(z.shape))) for z in pool)

        args, steps = arguments(seed, "C"), arguments(seed + 1, "C")
        ahead, behind = (loss(*[x + h * d for x, d in zip(args, steps, strict=True)]) for h in (1e-6, -1e-6))
        slope = pytest.approx((ahead - behind) / 2e-6, rel=1e-5, abs=1e-6)
        assert fad.jvp(loss, args, steps)[1] == slope, seed
        gradient = fad.grad(loss, (0, 1))
        for run in (gradient, first_of_batch(gradient), fad.jit(gradient, backend="numpy" if seed % 8 else None)):
            assert sum(map(np.vdot, run(*args), steps)) == slope, seed

    run_programs(check, range(40))


def is_numpys(row):
    return hasattr(np, row.name.split(",")[0].split(".")[0])


@pytest.mark.parametrize("order", "CF")
def test_results_have_numpys_memory_order_or_an_unknown_one(order):
    for row in filter(is_numpys, all_rows()):
        want = fad.tree.leaves(row.f(*[np.array(x, order=order) for x in row.draw(0)]))

        def checked(*xs, row=row, want=want):
            for traced, plain in zip(fad.tree.leaves(row.f(*xs)), want, strict=True):
                try:
                    assert_strides(traced, plain)
                except AssertionError as error:
                    raise AssertionError(f"{row.name}: add it to layout.REORDERING") from error

        fad.make_program(checked)(*[np.array(x, order=order) for x in row.draw(0)])


@pytest.mark.parametrize("product", [np.dot, np.inner, lambda a, b: np.tensordot(a, b, 1)])
def test_a_product_of_transposes_is_in_c_order(product):
    f = lambda x: product(x.T, x.T).ravel("K") * product(x.T, x.T).flags.c_contiguous
    x = np.arange(9.0).reshape(3, 3)
    np.testing.assert_array_equal(fad.vjp(f, x)[0], f(x))


def test_setting_the_shape_keeps_older_views_and_other_names():
    def f(x):
        y = 1 * x
        other_name, tail = y, y[2:]
        y.shape = (2, -1)
        y[1, 0] = x[0] ** 2
        tail[0] = x[1] ** 3
        y.shape = 3, 2
        tail *= 2
        return other_name, tail

    x = np.arange(2.0, 8.0)
    for got, want in zip(fad.jit(f)(x), f(x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    assert fad.grad(lambda x: f(x)[1].sum())(x).tolist() == [8, 54, 0, 0, 2, 2]
    with pytest.raises(AttributeError, match="Incompatible shape"):
        fad.grad(lambda x: setattr(x.T, "shape", 6))(np.ones((2, 3)))


def test_flags_base_and_overlap():
    def facts(x):
        x = x.copy()
        views = [x, x.T, x[:, ::2], x[1], x[:, 1], x.diagonal(), np.broadcast_to(x, (2, 3, 3)), x[[0, 1]], x.view()]
        flags = [[v.flags[key] for key in ("C", "F_CONTIGUOUS", "W", "OWNDATA")] for v in views]
        overlaps = [[np.shares_memory(a, b) for a in views] for b in views]
        return flags, overlaps, [v.base is x for v in views], [v.strides for v in views]

    x = np.ones((3, 3))
    assert fad.grad(lambda x: (x.sum(), str(facts(x))), has_aux=True)(x)[1] == str(facts(x))


def test_a_locked_array_and_its_views_refuse_writes():
    def f(x):
        x.flags.writeable = False
        for target in (x, x[1:], x[1:][1:], x.T):
            with pytest.raises(ValueError, match="read-only"):
                target[0] = 1
        x.setflags(write=True)
        x[0] = 0
        return x.sum()

    assert fad.grad(f)(np.ones(3)).tolist() == [0, 1, 1]


def test_writes_to_one_part_of_a_complex_array_leave_the_other():
    def f(z):
        z.imag = np.inf
        z.real[0] *= 3
        return z.real.sum()

    value, gradient = fad.value_and_grad(f)(np.array([1 + 1j, 2 + 1j]))
    assert value == 5 and gradient.tolist() == [3, 1]


def test_a_write_that_numpy_might_or_might_not_share_is_refused():
    def f(x):
        mixed = np.concatenate([x.T, x])
        first, second = mixed.reshape(-1), mixed.ravel()
        del mixed
        first[0] = 0
        return second.sum()

    with pytest.raises(MutationError, match="memory order"):
        fad.grad(f)(np.ones((2, 2)))


@pytest.mark.parametrize(
    "write",
    [
        lambda plain, x: np.copyto(plain, x),
        lambda plain, x: np.putmask(plain, x > 0, x),
        lambda plain, x: np.add.at(plain, [0, 0], x),
        lambda plain, x: fnp.put(plain, [0, 1], x),
    ],
)
def test_a_traced_write_to_a_plain_array_is_refused(write):
    plain = np.zeros(2)
    with pytest.raises(EscapeError):
        fad.grad(lambda x: write(plain, x) or x.sum())(np.ones(2))
    assert not plain.any()


def test_a_product_of_transposed_stacks_does_not_claim_c_order():
    x = np.ones((2, 3, 2, 2))
    for axes in [(1, 0, 2, 3), (0, 2, 1, 3), (3, 2, 1, 0)]:
        fad.vjp(lambda t, axes=axes: assert_strides(*[y.transpose(axes) @ np.eye(2) for y in (t, x)]), x)


def test_a_difference_of_order_zero_is_the_array_itself(run):
    def f(x):
        np.diff(x, 0)[0] = 0
        return np.sum(x)

    np.testing.assert_array_equal(run(fad.grad(f))(np.ones(2)), [0, 1])


def test_an_integer_array_takes_traced_floats(run):
    def f(x):
        counts = np.zeros(2, int)
        counts[:] = 3 * x
        return counts @ x

    np.testing.assert_array_equal(run(fad.grad(f))(np.array([0.5, -1.5])), [1, -4])


@pytest.mark.parametrize(
    "squares",
    [
        lambda x: x.flat * x.ravel(),
        lambda x: x.ravel() * x.flat,
        lambda x: [v * x[index] for index, v in np.ndenumerate(x)],
        lambda x: np.fromiter((v * v for v in x.flat), float),
    ],
)
def test_iterators_over_the_elements(squares, run):
    x = np.arange(6.0).reshape(3, 2).T
    np.testing.assert_array_equal(run(fad.grad(lambda x: np.sum(squares(x))))(x), 2 * x)


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (lambda x: as_strided(x, (5,), (8,)), UnsupportedError),
        (lambda x: as_strided(x, (2,), (4,)), UnsupportedError),
        (lambda x: as_strided(x[::2], (2,), (8,)), UnsupportedError),
        (lambda x: as_strided(x, (2, 2), (8, 8)).fill(0), ValueError),
        (lambda x: x[::2].view(complex), ValueError),
        (lambda x: x[:3].view(complex), ValueError),
        (lambda x: x.view(np.complex64), UnsupportedError),
    ],
)
def test_views_of_raw_memory_that_are_refused(step, error):
    with pytest.raises(error):
        fad.vjp(step, np.arange(4.0))
