"""Random keys select and overwrite what they do in NumPy, whether their arrays are plain or traced."""

import numpy as np
import pytest

import fad
from tests.helpers.mutation import pick, random_key

SHAPES = [(), (4,), (3, 3), (2, 3, 4), (3, 3, 3), (2, 1, 3, 2), (3, 0, 2)]


def cases(count):
    """An array of distinct values, a key, and what NumPy selects or raises."""
    for seed in range(count):
        rng = np.random.default_rng(seed)
        shape = pick(rng, SHAPES)
        x, key = np.arange(np.prod(shape), dtype=float).reshape(shape), random_key(rng, shape, fancy=True)
        try:
            yield x, key, x[key]
        except IndexError as error:
            yield x, key, error


def written(x, key, values):
    y = x.copy()
    y[key] = values
    return y


def assert_equal(got, want, key):
    np.testing.assert_array_equal(got, want, strict=True, err_msg=repr(key))


def test_reads_and_their_gradients():
    for x, key, want in cases(1500):
        if isinstance(want, IndexError):
            with pytest.raises(IndexError):
                fad.vjp(lambda x, key=key: x[key], x)
            continue

        def read(t, x=x, key=key, want=want):
            part = t[key]
            assert isinstance(part, np.ndarray) == isinstance(want, np.ndarray), key
            assert np.shares_memory(part, t) == np.shares_memory(want, x), key
            return part

        got, pull = fad.vjp(read, x)
        total = np.zeros(x.size)
        np.add.at(total, np.ravel(want).astype(int), np.arange(want.size) + 1)
        assert_equal(got, want, key)
        assert_equal(pull(np.arange(1.0, want.size + 1).reshape(want.shape))[0], total.reshape(x.shape), key)


def test_writes_and_their_gradients():
    for x, key, selected in cases(800):
        if isinstance(selected, IndexError):
            continue
        values = np.arange(100.0, 100 + selected.size).reshape(selected.shape)
        want = written(x, key, values)
        got, pull = fad.vjp(lambda x, v, key=key: written(x, key, v), x, values)
        assert_equal(got, want, key)
        # Each result is one of the distinct operands, which with that as its cotangent gets its own value back.
        for gradient, operand in zip(pull(want), (x, values), strict=True):
            assert_equal(gradient, np.where(np.isin(operand, want), operand, 0), key)


@pytest.mark.parametrize("transform", ["jit", "vmap"])
def test_traced_keys(transform):
    for x, key, selected in cases(400):
        entries = key if type(key) is tuple else (key,)
        kinds = "ib" if transform == "jit" else "i"
        places = [i for i, e in enumerate(entries) if isinstance(e, np.ndarray | np.generic) and e.dtype.kind in kinds]
        if isinstance(selected, IndexError) or not places:
            continue

        def f(x, *arrays, entries=entries, places=places):
            key = tuple(dict(zip(places, arrays, strict=True)).get(i, e) for i, e in enumerate(entries))
            return x[key], written(x, key, -1 - x[key])

        args = [x, *[entries[i] for i in places]]
        if transform == "jit":
            got = fad.jit(f, backend="numpy")(*args)
        else:
            got = [y[1] for y in fad.vmap(f)(*[np.stack([0 * a, a]) for a in args])]
        for a, b in zip(got, f(*args), strict=True):
            assert_equal(a, b, key)
