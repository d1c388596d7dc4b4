"""The constructors' overrides, and `fad.numpy` as a drop-in replacement for NumPy."""

import pickle

import numpy as np
import pytest

import fad
import fad.numpy as fnp


def test_every_name_of_numpy_is_there_and_is_not_hidden_by_a_file():
    for name in np.__all__:
        theirs, ours = getattr(np, name), getattr(fnp, name)
        assert callable(ours) == callable(theirs)
        if isinstance(theirs, type):
            assert ours is theirs
    assert fnp.random is np.random and fnp.pi == np.pi
    assert fnp.linalg.LinAlgError is np.linalg.LinAlgError
    assert fnp.fft.fftfreq(4).tolist() == np.fft.fftfreq(4).tolist()
    assert fnp.add.reduce([1, 2]) == 3 and fnp.add.nin == 2
    assert [pickle.loads(pickle.dumps(f)) for f in (fnp.sin, fnp.zeros)] == [fnp.sin, fnp.zeros]
    with pytest.raises(AttributeError):
        fnp.no_such_function  # noqa: B018


def test_random_is_numpys_own_module_however_it_is_imported():
    import fad.numpy.random
    from fad.numpy.random import default_rng

    from fad.numpy import random

    assert fad.numpy.random is random is np.random and default_rng is np.random.default_rng


def test_outside_a_transform_arrays_are_plain():
    made = [fnp.zeros(2), fnp.ones(2), fnp.empty(2), fnp.full(2, 1.0), fnp.eye(2), fnp.array([1.0]), fnp.r_[1, 2]]
    made += [fnp.zeros_like([1.0]), fnp.copy([1.0]), fnp.fromiter(range(2), float), fnp.arange(2), fnp.array(["a"])]
    assert {type(x) for x in made} == {np.ndarray}
    assert fnp.asarray(made[0]) is made[0]


def test_lists_of_tracers_work_in_any_function():
    def f(x):
        return fnp.sum([x, 2 * x]) + fnp.exp([x, 0.0])[0] + fnp.dot([x, x], (1.0, x)) + fnp.mean(a=[[x], [x]])

    assert fad.grad(f)(0.0) == 3 + 1 + 1 + 1


@pytest.mark.parametrize("convert", [fnp.asarray, fnp.asanyarray, fnp.ascontiguousarray, fnp.require])
def test_a_conversion_with_nothing_to_do_gives_the_same_array(convert):
    def f(x):
        assert convert(x) is x and convert(x, float) is x and convert(x, np.float32) is not x
        assert fnp.array(x) is not x and fnp.asfortranarray(x) is not x and fnp.ascontiguousarray(x.T).shape == (3, 2)
        with pytest.raises(ValueError, match="avoid copy"):
            fnp.asarray(x, np.float32, copy=False)
        return x.sum()

    fad.grad(f)(np.ones((2, 3)))


def test_integer_placeholders_index_plain_arrays_and_take_traced_integers():
    def f(x):
        picks = fnp.zeros(2, int)
        picks[1] = np.argmax(x)
        return np.sum(x[picks]) + np.arange(3.0)[fnp.array([1, 2])].sum()

    x = np.array([1.0, 5.0, 2.0])
    for run in (fad.grad(f), fad.jit(fad.grad(f)), lambda x: fad.vmap(fad.grad(f))(x[None])[0]):
        assert run(x).tolist() == [1, 1, 0]


def test_array_copies_a_plain_argument():
    source = np.ones(2)

    def f(x):
        placeholder = fnp.array(source)
        placeholder[0] = x
        return placeholder.sum()

    assert fad.value_and_grad(f)(3.0) == (4.0, 1.0)
    assert source.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: fnp.zeros(-1), ValueError),
        (lambda x: fnp.array([x, [x, x]]), ValueError),
        (lambda x: fnp.array([x], object), fad.errors.UnsupportedError),
        (lambda x: fnp.asarray_chkfinite([x, np.nan]), ValueError),
        (lambda x: fnp.fromiter([x], float, 2), ValueError),
        (lambda x: fnp.require(x, requirements="CF"), ValueError),
    ],
)
def test_bad_arguments(call, error):
    with pytest.raises(error):
        fad.grad(lambda x: call(x).sum())(1.0)
