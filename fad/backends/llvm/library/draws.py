"""Random draws with no call into Python: a routine runs NumPy's own C samplers, by address, on a state in a buffer.

`numpy.random._generator` exports the functions of `numpy/random/distributions.h`. A `RandomState` has older algorithms
for a few draws, which are not exported and so are written here. Each routine is compared with the generator's method
when it is first used. If they differ, or a function is missing, that draw stays on the host.
"""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.backends.llvm.builder import Function, Value, constant, element_of, i64
from fad.backends.llvm.library.routines import Arguments, Word, address_of, counting
from fad.backends.loops.affine import terms_of
from fad.backends.loops.graph import Graph
from fad.backends.loops.nodes import Node
from fad.backends.loops.plan import Buffer, LibraryCall, Strided
from fad.core.ir import Equation, Type
from fad.primitives.random.draws import Sampler, draw
from fad.primitives.random.engines import Engine
from fad.process.locks import first_use

_DOUBLE, _SINGLE, _INT = np.dtype(np.float64), np.dtype(np.float32), np.dtype(np.int64)
_TINY = 5e-324
_CYCLES = 20  # of one draw
_BINOMIAL_WORDS = 32  # more than its `binomial_t` takes


class _Range(NamedTuple):
    """The values of a parameter that NumPy accepts."""

    least: float = -math.inf
    most: float = math.inf
    allows_nan: bool = True


_ANY, _NOT_NEGATIVE, _POSITIVE = _Range(), _Range(0.0), _Range(_TINY)

_EXPORTED: dict[str, tuple[str, dict[str, _Range], tuple[float, ...]]] = {
    "random": ("standard_uniform", {}, ()),
    "standard_normal": ("standard_normal", {}, ()),
    "standard_exponential": ("standard_exponential", {}, ()),
    "standard_cauchy": ("standard_cauchy", {}, ()),
    **{name: (name, {}, (0.0, 1.0)) for name in ("laplace", "logistic", "gumbel")},
    "rayleigh": ("rayleigh", {}, (1.0,)),
    "standard_gamma": ("standard_gamma", {"shape": _NOT_NEGATIVE}, ()),
    "beta": ("beta", {"a": _POSITIVE, "b": _POSITIVE}, ()),
    "standard_t": ("standard_t", {"df": _POSITIVE}, ()),
    "lognormal": ("lognormal", {"mean": _ANY, "sigma": _NOT_NEGATIVE}, ()),
    "pareto": ("pareto", {"a": _POSITIVE}, ()),
    "power": ("power", {"a": _POSITIVE}, ()),
    "weibull": ("weibull", {"a": _NOT_NEGATIVE}, ()),
    "wald": ("wald", {"mean": _POSITIVE, "scale": _POSITIVE}, ()),
    "poisson": ("poisson", {"lam": _Range(0.0, 2.0**63 - 10 * 2.0**31.5, False)}, ()),
    "geometric": ("geometric", {"p": _Range(_TINY, 1.0, False)}, ()),
    "binomial": ("binomial", {"n": _NOT_NEGATIVE, "p": _Range(0.0, 1.0, False)}, ()),
    "integers": ("bounded_uint64_fill", {"low": _ANY, "high": _ANY}, ()),
    "permutation": ("interval", {}, ()),
    "choice": ("bounded_uint64", {}, ()),
}
"""For a generator's method: the C function after `random_`, its parameters, and constant arguments that follow."""

_UNCHANGED = frozenset({"random", "laplace", "logistic", "gumbel", "poisson", "integers", "permutation"})
"""The methods in which a `RandomState` calls the same C function as a `Generator`."""

_MOST_CHOSEN = 256  # without replacement; each is compared with all the earlier ones
_LEAST_SHUFFLED = 10_000  # from a larger population than this, NumPy takes over a 50th by another algorithm


class _Kind(NamedTuple):
    """What a routine is compiled for."""

    engine: Engine
    method: str
    dtype: np.dtype[Any]
    endpoint: bool


class _Words(NamedTuple):
    streams: Any
    count: Any  # of the numbers from each stream
    length: Any  # of a permutation, or of a choice
    population: Any
    function: Any


def _exported(name: str) -> int | None:
    try:
        function = getattr(ctypes.CDLL(np.random._generator.__file__), f"random_{name}")
    except (OSError, AttributeError):
        return None
    return ctypes.cast(function, ctypes.c_void_p).value


# The older algorithms. Each takes a `bitgen_t`, after which stands the address of the normal draw in reserve.


def _uniform(f: Function, bitgen: Word) -> Value:
    return f.call(bitgen.word(3).pointer.name, "double", 0, bitgen.word(0).value)


def _polar_normal() -> Function:
    """Marsaglia's polar method, which makes two at a time."""
    f = Function("double", "i64")
    bitgen = Word(f, f.parameters[0])
    flag = bitgen.word(5).pointer
    reserve = f.at(flag, 1)
    with f.when(f.compare("ne", f.load(flag, "i32"), 0)):
        kept = f.load(reserve, "double")
        f.store(flag, constant("i32", 0))
        f.store(reserve, constant("double", 0))
        f.leave(kept)
    with f.forever():
        x, y = (f.binary("fsub", f.binary("fmul", _uniform(f, bitgen), 2.0), 1.0) for _ in range(2))
        square = f.binary("fadd", f.binary("fmul", x, x), f.binary("fmul", y, y))
        with f.when(f.binary("and", f.compare("olt", square, 1.0), f.compare("one", square, 0.0))):
            logarithm = f.call("@log", "double", 0, square)
            factor = f.intrinsic("sqrt", f.binary("fdiv", f.binary("fmul", logarithm, -2.0), square))
            f.store(flag, constant("i32", 1))
            f.store(reserve, f.binary("fmul", factor, x))
            f.leave(f.binary("fmul", factor, y))
    f.finish(constant("double", 0))
    return f


def _inverted_exponential() -> Function:
    f = Function("double", "i64")
    complement = f.binary("fsub", constant("double", 1), _uniform(f, Word(f, f.parameters[0])))
    f.finish(f.binary("fmul", f.call("@log", "double", 0, complement), -1.0))
    return f


_OLDER = {"standard_normal": _polar_normal, "standard_exponential": _inverted_exponential}


def _stack_words(f: Function, count: int) -> Word:
    """The address of so many words on the stack, aligned for 128-bit integers."""
    return Word(f, f.convert("ptrtoint", f.new("ptr", 0, f"alloca [{count} x i64], align 16"), "i64"))


def _swap(f: Function, out: Word, i: Word, j: Word) -> None:
    first, second = out.word(i), out.word(j)
    f.store((out + i * 8).pointer, second.value)
    f.store((out + j * 8).pointer, first.value)


def _positions(f: Function, kind: _Kind, w: _Words, bitgen: Word, out: Word) -> None:
    """A permutation by Fisher and Yates's shuffle, or a choice without replacement by Floyd's algorithm and that."""

    def up_to(most: Word) -> Word:
        return w.function.call(bitgen, most) if kind.method == "permutation" else w.function.call(bitgen, 0, most, 0, 0)

    with counting(f, 0, w.length) as i:
        place = (out + i * 8).pointer
        f.store(place, i.value)
        if kind.method == "choice":
            most = w.population - w.length + i
            f.store(place, (chosen := up_to(most)).value)
            with counting(f, 0, i) as earlier, f.when(out.word(earlier).equals(chosen)):
                f.store(place, most.value)
    with counting(f, 1, w.length) as step:
        _swap(f, out, w.length - step, up_to(w.length - step))


def _is_invalid(f: Function, x: Value, allowed: _Range) -> Value:
    x, order = x if x.element == "double" else f.convert("sitofp", x, "double"), "o" if allowed.allows_nan else "u"
    return f.binary("or", f.compare(f"{order}lt", x, allowed.least), f.compare(f"{order}gt", x, allowed.most))


def _routine(kind: _Kind) -> Function:
    """Its arrays are the states, which it advances in place, the numbers, and the parameters."""
    engine, method, (_, ranges, fixed) = kind.engine, kind.method, _EXPORTED[kind.method]
    arguments = Arguments(2 + len(ranges))
    f, w, (states, numbers, *parameters) = arguments.f, arguments.record(_Words), arguments.arrays
    strides, functions = [arguments.word() for _ in ranges], [arguments.word() for _ in range(4)]
    n_words, size = engine.type.size, kind.dtype.itemsize
    bitgen, cache = _stack_words(f, 6), _stack_words(f, _BINOMIAL_WORDS)
    copy = _stack_words(f, n_words + 1) + engine.offset % 16 if engine.pointers else None
    for i, function in enumerate(functions, 1):
        f.store(f.at(bitgen.pointer, i), function.value)
    f.store(cache.pointer, i64(0))

    def element(number: Word) -> None:
        elements = ["i64" if name in ("n", "low", "high") else "double" for name in ranges]
        values = [f.load((x + number * stride).pointer, e) for x, stride, e in zip(parameters, strides, elements)]
        faults = [_is_invalid(f, x, allowed) for x, allowed in zip(values, ranges.values()) if allowed is not _ANY]
        if method == "integers":
            faults = [f.compare("sgt" if kind.endpoint else "sge", *values)]
        for fault in faults:
            with f.when(fault):
                f.leave(arguments.status.value)
        place = numbers + number * size
        if method == "integers":
            span = f.binary("sub", f.binary("sub", values[1], values[0]), int(not kind.endpoint))
            w.function.call(bitgen, Word(f, values[0]), Word(f, span), 1, int(engine.legacy), place)
            return
        if method == "binomial":
            values = [values[1], values[0], cache.value]
        values += [constant("double", x) for x in fixed]
        f.store(place.pointer, f.call(w.function.pointer.name, element_of(kind.dtype), 0, bitgen.value, *values))

    with counting(f, 0, w.streams) as stream:
        given = states + stream * (8 * n_words)
        state = given if copy is None else copy
        for i in range(n_words) if copy is not None else ():
            word = state + engine.pointers[i] if i in engine.pointers else given.word(i)
            f.store(f.at(state.pointer, i), word.value)
        f.store(bitgen.pointer, state.value)
        f.store(f.at(bitgen.pointer, 5), (state + 8 * (n_words - 2)).value)
        with counting(f, stream * w.count, (stream + 1) * w.count, w.length) as number:
            if method in ("permutation", "choice"):
                _positions(f, kind, w, bitgen, numbers + number * size)
            else:
                element(number)
        for i in range(n_words) if copy is not None else ():
            if i not in engine.pointers:
                f.store(f.at(given.pointer, i), state.word(i).value)
    f.finish(i64(0))
    return f


def _function_of(kind: _Kind) -> int | None:
    if kind.engine.legacy and kind.method not in _UNCHANGED:
        return address_of(_OLDER[kind.method]) if kind.method in _OLDER else None
    return _exported(_EXPORTED[kind.method][0] + "_f" * (kind.dtype == _SINGLE))


def _bit_functions(engine: Engine) -> list[int]:
    """The four function pointers of the class's `bitgen_t`."""
    bits = engine.kind(0)
    return np.frombuffer(ctypes.string_at(bits.ctypes.bit_generator, 40), np.int64)[1:].tolist()


_TRIALS: dict[str, list[float]] = {"p": [0.02, 0.3, 0.8], "n": [1, 7, 500], "low": [-3, 0, 5], "high": [4, 2**40, 6]}
_TRIAL = [0.4, 1.0, 25.0]  # values of any other parameter, on each side of where the algorithms change


@functools.cache
def _verified(kind: _Kind, sampler: Sampler) -> tuple[int, int, list[int]] | None:
    """The routine, its sampler and the bit generator's functions, if together they draw what NumPy draws."""
    if (function := _function_of(kind)) is None:
        return None
    engine, count, length = kind.engine, 120, 1 if sampler.broadcasts else 120
    routine, functions = address_of(_routine, kind), _bit_functions(engine)
    parameters = [np.resize(_TRIALS.get(name, _TRIAL), count) for name in sampler.names]
    states, numbers, result = engine.words(engine.new(0)), np.zeros(count, kind.dtype), Type((count,), kind.dtype)
    expected = draw.impl(states, False, *parameters, engine=engine, sampler=sampler, result=result, repeats=0)
    bases = np.array([x.ctypes.data for x in (states, numbers, *parameters)], np.int64)
    places = [word for slot in range(len(bases)) for word in (slot, 0)]
    words = np.array([*places, -1, *_Words(1, count, length, 200, function), *[8] * len(parameters), *functions])
    call: Callable[..., int] = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(routine)
    call(bases.ctypes.data, words.ctypes.data, 0)
    return (routine, function, functions) if all(map(np.array_equal, expected, (states, numbers))) else None


def _trial_sampler(sampler: Sampler, dtype: np.dtype[Any], dtypes: list[np.dtype[Any]]) -> Sampler | None:
    """The sampler to verify a routine with, if there may be a routine for this one."""
    method, options = sampler.method, dict(sampler.options)
    if method == "permutation":
        return sampler._replace(options=(("x", 120),))
    if method == "choice":
        count = math.prod(options["size"])
        is_floyd = options["a"] <= _LEAST_SHUFFLED or count <= options["a"] // 50
        suits = is_floyd and count <= _MOST_CHOSEN and not sampler.names and "shuffle" not in options
        return sampler._replace(options=(("a", 200), ("size", 120), ("replace", False))) if suits else None
    if method in ("integers", "randint"):
        return sampler if {dtype, *dtypes} == {_INT} else None
    is_supported = dtype in (_DOUBLE, _INT) or (dtype == _SINGLE and not dtypes)
    return sampler if method in _EXPORTED and is_supported and options.get("method", "zig") == "zig" else None


def lower_draw(graph: Graph, equation: Equation, operands: list[Node]) -> Sequence[Node] | None:
    """The next states and the numbers, or `None` if the host must draw them."""
    engine, sampler, result, repeats = (equation.params[name] for name in ("engine", "sampler", "result", "repeats"))
    states, _, *parameters = operands
    if not result.size or (trial := _trial_sampler(sampler, result.dtype, [x.dtype for x in parameters])) is None:
        return None
    method, options = "integers" if sampler.method == "randint" else sampler.method, dict(sampler.options)
    kind = _Kind(engine, method, result.dtype, bool(options.get("endpoint")))
    with first_use:
        found = _verified(kind, trial) if tuple(_EXPORTED[method][1]) == sampler.names else None
    if found is None:
        return None
    routine, function, functions = found
    streams = states.size // engine.type.size
    length = 1 if sampler.broadcasts else math.prod(result.shape[len(states.shape) - 1 + repeats :])
    uniform = [not terms_of(graph.layout(x)[1]) for x in parameters]
    given = [
        graph.layout(x) if is_uniform else (graph.memory(graph.broadcast(x, result.shape)), 0)
        for x, is_uniform in zip(parameters, uniform)
    ]
    words = _Words(streams, result.size // streams, length, options.get("a", 0), function)
    message = "low >= high" if method == "integers" else f"a parameter of {method} is out of range"

    def make(inputs: list[Buffer], results: list[Buffer]) -> LibraryCall:
        arrays = [Strided(buffer, (), 0) for buffer in results]
        arrays += [Strided(buffer, (), offset) for buffer, (_, offset) in zip(inputs[1:], given)]
        every = [*words, *[0 if is_uniform else 8 for is_uniform in uniform], *functions]
        return LibraryCall(method, routine, arrays, every, _CYCLES * result.size, error=lambda _: ValueError(message))

    types = [Type(states.shape, states.dtype), result]
    return graph.call(make, [graph.memory(states), *[base for base, _ in given]], types, taken=1)
