"""Each elementwise op and cast on the GPU against NumPy: at awkward values, and over the whole range of float32."""

import itertools

import numpy as np
import pytest

from fad.backends.wgpu import build
from fad.backends.wgpu.operations import DTYPES, computes
from fad.core.primitive import PRIMITIVES
from tests.helpers.handwritten import interpret, program_of

pytestmark = pytest.mark.filterwarnings("error::fad.errors.FadWarning")
F32 = np.dtype(np.float32)
TINY, EPS = np.finfo(F32).tiny, np.finfo(F32).eps
OWN = {"scale": 2, "sech2": 1, "logistic": 1}  # primitives that are no ufuncs, and how many operands they take


def native(dtype):
    """The names of the GPU's ops on `dtype`, with their numbers of operands."""
    ufuncs = [u for name in PRIMITIVES if isinstance(u := getattr(np, name, None), np.ufunc) and not u.signature]
    ops = {u.__name__: u.nin for u in ufuncs if any(t.startswith(dtype.char * u.nin + "-") for t in u.types)}
    return {name: n for name, n in (ops | OWN if dtype == F32 else ops).items() if computes(name, [dtype] * n)}


def both(ops, a, b, reference):
    """Each op's name, its results on the GPU, and NumPy's when computing in the dtype `reference`."""

    def f(w, *operands):
        return [getattr(w, name)(*operands[:n]) for name, n in ops.items()]

    wide = a.astype(reference), b.astype(reference)
    with np.errstate(all="ignore"):
        got, want = build(program_of(f, a, b))(a, b), interpret(program_of(f, *wide), *wide)
        return [(name, x, y.astype(x.dtype)) for name, x, y in zip(ops, got, want, strict=True)]


def pairs(values, dtype):
    return np.array(list(itertools.product(values, values)), dtype).T


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u4", "i8", "u8"])
def test_integers(dtype):
    low, high = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    values = [n for n in (0, 1, -1, 2, 7, -7, 8, 33, 64, low, high, high // 3) if low <= n <= high]
    ops = native(np.dtype(dtype))
    assert len(ops) > 20
    for name, got, want in both(ops, *pairs(values, dtype), dtype):
        np.testing.assert_array_equal(got, want, name)


def test_floats():
    rng = np.random.default_rng(0)
    special = [
        0.0,
        -0.0,
        1,
        -1,
        0.1,
        0.5,
        -2.5,
        2,
        3,
        -3,
        7.5,
        -6,
        89,
        -89,
        1e-20,
        1e30,
        -3e38,
        np.inf,
        -np.inf,
        np.nan,
    ]
    anywhere = rng.choice([-1, 1], (2, 4000)) * 10 ** rng.uniform(-37, 38.5, (2, 4000))
    ordinary = [rng.uniform(-bound, bound, (2, 4000)) for bound in (1, 4, 100)]
    a, b = np.concatenate([pairs(special, F32), anywhere, *ordinary], axis=1, dtype=F32)
    ops = native(F32)
    assert len(ops) > 60
    for name, got, want in both(ops, a, b, np.float64):
        if want.dtype != F32:
            np.testing.assert_array_equal(got, want, name)
            continue
        # logaddexp cancels near 0, and the error of log2 m in a power is multiplied by the exponent.
        floor = 2 * EPS if name.startswith("logaddexp") else 4 * TINY
        rounding = EPS * (4 + np.minimum(np.nan_to_num(abs(b)), 200) * (name == "power"))
        close = np.isclose(got, want, rounding, floor, equal_nan=True)
        assert close.all(), (name, a[~close][:5], b[~close][:5], got[~close][:5], want[~close][:5])
        zeros = (want == 0) & (name not in ("maximum", "minimum", "fmax", "fmin"))
        np.testing.assert_array_equal(np.signbit(got[zeros]), np.signbit(want[zeros]), name)


def test_arithmetic_is_neither_fused_nor_reordered():
    def f(w, a, b):
        c = w.multiply(a, b)
        return [w.subtract(w.add(a, b), a), w.subtract(c, w.multiply(b, b)), w.subtract(a, a), w.subtract(c, c)]

    a, b = np.random.default_rng(0).normal(size=(2, 100)).astype(F32) * np.float32([[1e4], [1]])
    a[0] = np.inf
    program = program_of(f, a, b)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(build(program)(a, b), interpret(program, a, b))


def test_powers_that_float32_can_hold_are_exact():
    a, b = np.float32([[3, -3, -2, 10, 2, 2, 4, -1, 0.5], [2, 5, -3, 7, 100, -100, 0.5, 1001, 20]])
    ((_, got, want),) = both({"power": 2}, a, b, np.float64)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("source", ["?", "i1", "u1", "i4", "u4", "i8", "u8", "f4"])
def test_casts(source):
    x = np.array([0, 1, 2.75, 100, -1, -100.5] if source == "f4" else [0, 1, -1, 200, -70000, 2**31 + 5, -(2**40) - 3])
    x = np.tile(x, 4).astype(source)
    targets = sorted((d for d in DTYPES if source != "f4" or d.kind != "u"), key=str)
    got = build(program_of(lambda w, x: [w.cast(x, dtype=dtype) for dtype in targets], x))(x)
    for y, dtype in zip(got, targets, strict=True):
        np.testing.assert_array_equal(y, x.astype(dtype), strict=True)
