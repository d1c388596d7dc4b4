"""Ufuncs whose own loops are called by address."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special

import fad
from fad.backends import compile_program
from fad.backends.llvm.library import ufuncs
from fad.primitives.elementwise import Elementwise
from tests.helpers.native import host_calls


def compiled(f, *args, on_the_host=()):
    program = fad.make_program(f)(*args)
    assert host_calls(program) == list(on_the_host)
    return compile_program(program, "llvm")


def mixture(x, n):
    return [
        special.gammainc(x[..., :1], x[::-1]),
        special.betainc(2.0, x.T, 0.25),
        special.j0(x[0, 0]),
        special.wofz(x * 1j),
        special.eval_hermite(n, x.astype(float)),
        np.gcd(n, 6),
        np.nextafter(x[:0], 1),
    ]


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (301, 41)])
def test_results_are_the_librarys_own(shape, dtype):
    x, n = np.random.default_rng(0).uniform(-1, 9, shape).astype(dtype), np.arange(shape[1])
    run = compiled(mixture, x, n)
    with ThreadPoolExecutor(3) as pool:
        for results in pool.map(lambda _: run(x, n), range(3)):
            for got, want in zip(results, mixture(x, n), strict=True):
                np.testing.assert_array_equal(got, want, strict=True)


def test_a_loop_needs_no_host_between_its_steps():
    def f(x):
        return fad.scan(lambda c, x: (special.j0(c + x), c), 0.5, x)[1]

    x = np.linspace(0, 1, 50)
    np.testing.assert_array_equal(compiled(f, x)(x)[0], f(x))


@pytest.mark.parametrize(("size", "place"), [(3, 1), (100_000, 0), (100_000, -1)])
def test_an_exception_in_any_thread_reaches_the_caller(size, place):
    """This loop warns of an order that is not whole, and the filter makes that an exception."""
    n, x = np.ones(size), np.ones(size)
    run = compiled(lambda n, x: special.yn(n, x), n, x)
    want = run(n, x)[0]
    n[place] = 1.5
    with warnings.catch_warnings(action="error"):
        for _ in range(3):
            with pytest.raises(RuntimeWarning, match="truncated"):
                run(n, x)
        np.testing.assert_array_equal(run(x, x)[0], want)


def test_the_host_computes_what_has_no_loop_for_its_dtypes():
    x, root = np.arange(5, dtype=np.int32), Elementwise("root_of_an_int", np.sqrt)
    np.testing.assert_array_equal(compiled(lambda x: root(x), x, on_the_host=[root.name])(x)[0], np.sqrt(x))


def test_an_unknown_layout_of_numpys_is_not_read(monkeypatch):
    monkeypatch.setattr(ufuncs, "_CAPSULE", "a later one")
    monkeypatch.setattr(ufuncs, "_loop_of", ufuncs._loop_of.__wrapped__)
    x = np.arange(4.0)
    np.testing.assert_array_equal(compiled(lambda x: special.y1(x), x, on_the_host=["y1"])(x)[0], special.y1(x))
