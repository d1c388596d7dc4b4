"""The inline functions against mpmath, with and without fused multiply-adds, and their special values against NumPy."""

import ctypes
import functools
import itertools

import mpmath
import numpy as np
import pytest
from llvmlite import binding, ir

from fad.backends.llvm.vector_math import FUNCTIONS

binding.initialize_all_targets()
binding.initialize_all_asmprinters()

BINARY = {"logaddexp", "logaddexp2", "power", "arctan2", "hypot", "fmod"}
DTYPES = [np.float32, np.float64]

# name: (the exact function, the greatest error allowed in ulp)
EXACT = {
    "exp": (mpmath.exp, 1.2),
    "exp2": (lambda x: 2**x, 1.2),
    "expm1": (mpmath.expm1, 2),
    "logistic": (lambda x: 1 / (1 + mpmath.exp(-x)), 2.5),
    "sinh": (mpmath.sinh, 2),
    "cosh": (mpmath.cosh, 2),
    "tanh": (mpmath.tanh, 2.5),
    "sech2": (lambda x: mpmath.sech(x) ** 2, 2.5),
    "log": (mpmath.log, 1.5),
    "log2": (lambda x: mpmath.log(x, 2), 1.5),
    "log10": (mpmath.log10, 1.5),
    "log1p": (mpmath.log1p, 1.5),
    "sin": (mpmath.sin, 2),
    "cos": (mpmath.cos, 2),
    "arctan": (mpmath.atan, 2),
}
OUTSIDE_NUMPY = {"logistic": lambda x: np.exp(-np.logaddexp(0, -x)), "sech2": lambda x: (1 / np.cosh(x)) ** 2}


def build_module(names, dtype, width):
    """For each name, `void apply_name(i64 count, T* a, T* b, T* out)`, where T has `width` lanes or is a scalar."""
    element = ir.FloatType() if dtype is np.float32 else ir.DoubleType()
    lanes, index = ir.VectorType(element, width) if width else element, ir.IntType(64)
    module = ir.Module()
    for name in names:
        signature = ir.FunctionType(ir.VoidType(), [index] + [element.as_pointer()] * 3)
        function = ir.Function(module, signature, f"apply_{name}")
        entry, loop, end = (function.append_basic_block() for _ in range(3))
        builder = ir.IRBuilder(entry)
        builder.branch(loop)
        builder.position_at_end(loop)
        i = builder.phi(index)
        *sources, target = (builder.bitcast(builder.gep(p, [i]), lanes.as_pointer()) for p in function.args[1:])
        operands = [builder.load(source, align=1) for source in sources[: 1 + (name in BINARY)]]
        builder.store(FUNCTIONS[name](builder, *operands), target, align=1)
        following = builder.add(i, index(width or 1))
        i.add_incoming(index(0), entry)
        i.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, function.args[0]), loop, end)
        ir.IRBuilder(end).ret_void()
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    return parsed


@functools.cache
def engine(dtype, width, native):
    """The baseline x86-64 processor has no fused multiply-add, so `native=False` tests rounding twice."""
    features = binding.get_host_cpu_features().flatten() if native else ""
    machine = binding.Target.from_default_triple().create_target_machine(features=features, jit=True)
    compiled = binding.create_mcjit_compiler(build_module(FUNCTIONS, dtype, width), machine)
    compiled.finalize_object()
    return compiled


def evaluate(name, *operands, width=8, native=True):
    size, dtype = operands[0].size, operands[0].dtype.type
    a, b, out = (np.resize(x, size + 8) for x in (operands[0], operands[-1], operands[0]))
    address = engine(dtype, width, native).get_function_address(f"apply_{name}")
    function = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * 3)(address)
    function(size, a.ctypes.data, b.ctypes.data, out.ctypes.data)
    return out[:size]


def arguments(name, dtype):
    """Finite arguments in the function's domain: ordinary ones, every magnitude, and those known to be hard."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    magnitudes = np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp - 1, 200))
    ordinary = np.concatenate([rng.uniform(-1, 1, 300), rng.uniform(-20, 20, 200)])
    if name in ("sin", "cos"):
        near_zeros = np.rint(np.exp2(rng.uniform(0, 24, 400))) * (np.pi / 2)
        parts = [ordinary, magnitudes, -magnitudes, near_zeros, [29 * np.pi / 2]]
    elif name == "arctan":
        parts = [ordinary, 2 * ordinary, magnitudes]
    elif name == "log1p":
        parts = [ordinary[ordinary > -1], magnitudes, -magnitudes[magnitudes < 0.9]]
    elif name in ("log", "log2", "log10"):
        parts = [np.abs(ordinary), magnitudes, 1 + ordinary * 1e-4]
    else:
        unit = {"exp2": 1, "sech2": np.log(2) / 2}.get(name, np.log(2))
        underflow, overflow = info.minexp - rng.uniform(0, info.nmant + 4, 100), info.maxexp + rng.uniform(-2, 2, 100)
        parts = [ordinary, ordinary * 30, magnitudes[magnitudes < 1], unit * underflow, unit * overflow]
    return np.concatenate(parts).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", EXACT)
def test_error_in_ulp(name, dtype):
    function, bound = EXACT[name]
    x = arguments(name, dtype)
    with mpmath.workprec(120), np.errstate(over="ignore"):
        exact = [function(mpmath.mpf(float(v))) for v in x]
        rounded = np.array([float(v) for v in exact]).astype(dtype)
        finite = np.isfinite(rounded)
        for native in (True, False):
            got = evaluate(name, x, native=native)
            np.testing.assert_array_equal(got[~finite], rounded[~finite])
            cases = itertools.compress(zip(x, got, exact, rounded), finite)
            error, worst = max((abs(float(g) - e) / float(np.spacing(abs(r))), v) for v, g, e, r in cases)
            assert error <= bound, f"{float(error):.2f} ulp at {worst!r}"


@pytest.mark.parametrize("width", [0, 3, 8])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values_match_numpy(name, dtype, width):
    info = np.finfo(dtype)
    positive = np.array([0, info.smallest_subnormal, info.tiny, 0.3, 1, 2, 7.5, 1e4, 1e30, info.max, np.inf], dtype)
    values = np.concatenate([positive, -positive, np.array([np.nan], dtype)])
    operands = [grid.ravel() for grid in np.meshgrid(values, values)] if name in BINARY else [values]
    with np.errstate(all="ignore"):
        want = (OUTSIDE_NUMPY.get(name) or getattr(np, name))(*operands)
    got = evaluate(name, *operands, width=width)
    np.testing.assert_allclose(got, want, rtol=8 * info.eps)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["logaddexp", "logaddexp2"])
def test_logaddexp_is_accurate_for_any_gap(name, dtype):
    gap = np.exp(np.random.default_rng(0).uniform(-20, 4, 300)).astype(dtype)
    base = mpmath.e if name == "logaddexp" else 2
    with mpmath.workprec(200):
        want = [float(mpmath.log(1 + base ** -mpmath.mpf(float(g)), base)) for g in gap]
    np.testing.assert_allclose(evaluate(name, -gap, np.zeros_like(gap)), want, rtol=2 * np.finfo(dtype).eps)


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("dtype", DTYPES)
def test_whole_powers_are_exact(dtype, native):
    info = np.finfo(dtype)
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(dtype(1), n)
    np.testing.assert_array_equal(evaluate("exp2", n.astype(dtype), native=native), powers)
    np.testing.assert_array_equal(evaluate("log2", powers, native=native), n)
    tens = np.array([float(f"1e{k}") for k in range(-30, 31)], dtype)
    np.testing.assert_array_equal(evaluate("log10", tens, native=native), np.arange(-30, 31))


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_a_huge_lane_leaves_its_neighbours_alone(name):
    x = np.random.default_rng(0).uniform(-10, 10, 400)
    mixed = np.where(np.arange(400) % 4 == 0, 1e22, x)
    np.testing.assert_array_equal(evaluate(name, mixed)[mixed == x], evaluate(name, x)[mixed == x])


@pytest.mark.parametrize("dtype", DTYPES)
def test_generates_for_aarch64(dtype):
    machine = binding.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
    assert "fmla" in machine.emit_assembly(build_module(FUNCTIONS, dtype, 4))
