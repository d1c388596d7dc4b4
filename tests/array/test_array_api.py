"""Tracers and their namespace against `array-api-strict`, the reference implementation of the Array API standard."""

import inspect
import operator

import numpy as np
import pytest

import fad

strict = pytest.importorskip("array_api_strict")
pytest.importorskip("numpy", "2.1", "the namespace has only those functions of the standard that NumPy has")

A = np.array([[0.9, 0.2, 0.3], [0.2, 0.8, 0.1], [0.3, 0.1, 0.7]])
namespace_of = operator.methodcaller("__array_namespace__")  # compiled, so it has no hooks, like a library with none


def ints(xp, x):
    return xp.astype(10 * x, xp.int64)


SPECIAL = {
    **dict.fromkeys(["concat", "stack"], lambda f, xp, x: f([x, 2 * x], axis=1)),
    **dict.fromkeys(["empty", "ones", "zeros"], lambda f, xp, x: f(x.shape, dtype=x.dtype, device=x.device).shape),
    **dict.fromkeys(["finfo"], lambda f, xp, x: f(x.dtype).eps),
    **dict.fromkeys(["cumulative_sum", "cumulative_prod"], lambda f, xp, x: f(x, axis=1, include_initial=True)),
    **dict.fromkeys(["meshgrid", "broadcast_arrays"], lambda f, xp, x: f(x[0, :], x[1, :1])),
    **dict.fromkeys(["std", "var"], lambda f, xp, x: f(x, axis=0, correction=1, keepdims=True)),
    **dict.fromkeys(["sort", "argsort"], lambda f, xp, x: f(x, axis=0, stable=True)),
    **dict.fromkeys(["fft.fftfreq", "fft.rfftfreq", "eye", "arange"], lambda f, xp, x: f(3, device=x.device)),
    "acosh": lambda f, xp, x: f(1 + x),
    "asarray": lambda f, xp, x: f(x, dtype=xp.float32, device=x.device, copy=True),
    "astype": lambda f, xp, x: f(x, xp.complex64, copy=False, device=x.device),
    "broadcast_shapes": lambda f, xp, x: f(x.shape, (2, 1, 1)),
    "broadcast_to": lambda f, xp, x: f(x, (2, 3, 3)),
    "can_cast": lambda f, xp, x: f(x, xp.float32),
    "clip": lambda f, xp, x: f(x, min=0.25, max=x[0, :] + 0.1),
    "empty_like": lambda f, xp, x: f(x).shape,
    "expand_dims": lambda f, xp, x: f(x, axis=-1),
    "full": lambda f, xp, x: f((2,), 1.5),
    "full_like": lambda f, xp, x: f(x, 1.5),
    "iinfo": lambda f, xp, x: f(ints(xp, x).dtype).max,
    "isdtype": lambda f, xp, x: f(x.dtype, "real floating"),
    "isin": lambda f, xp, x: f(ints(xp, x), ints(xp, x[0, :])),
    "linspace": lambda f, xp, x: f(0.0, 1.0, num=3, device=x.device),
    "moveaxis": lambda f, xp, x: f(x, 0, 1),
    "permute_dims": lambda f, xp, x: f(x, (1, 0)),
    "repeat": lambda f, xp, x: f(x, 2, axis=0),
    "reshape": lambda f, xp, x: f(x, (-1,), copy=True),
    "result_type": lambda f, xp, x: f(x, xp.float32) == xp.float64,
    "roll": lambda f, xp, x: f(x, 1, axis=0),
    "searchsorted": lambda f, xp, x: f(xp.sort(x[0, :]), x[1, :], side="right"),
    "squeeze": lambda f, xp, x: f(x[None, ...], axis=0),
    "take": lambda f, xp, x: f(x, ints(xp, x[0, :]) % 3, axis=1),
    "take_along_axis": lambda f, xp, x: f(x, ints(xp, x) % 3, axis=1),
    "tile": lambda f, xp, x: f(x, (2, 1)),
    "where": lambda f, xp, x: f(x > 0.25, x, 0.0),
    "linalg.eig": lambda f, xp, x: xp.sort(xp.real(f(x).eigenvalues)),
    "linalg.eigvals": lambda f, xp, x: xp.sort(xp.real(f(x))),
    "linalg.matrix_power": lambda f, xp, x: f(x, -2),
    "linalg.outer": lambda f, xp, x: f(x[0, :], x[1, :]),
}
NAMES = [
    prefix + name
    for prefix, module in {"": strict, "linalg.": strict.linalg, "fft.": strict.fft}.items()
    for name in module.__all__
    if inspect.isfunction(getattr(module, name, None)) and "strict" not in name and name[0] != "_"
    if name != "from_dlpack"  # a tracer has no memory to export
]


def call(name, xp, x):
    f = operator.attrgetter(name)(xp)
    if name in SPECIAL:
        return SPECIAL[name](f, xp, x)
    if name.startswith(("bitwise", "logical")):
        x = ints(xp, x) if name[0] == "b" else x > 0.25
    elif name in ("conj", "real", "imag") or (name.startswith("fft.") and "rfft" not in name.replace("irfft", "")):
        x = x if name == "fft.ihfft" else xp.astype(x, xp.complex128) * (1 + 2j)
    parameters = inspect.signature(operator.attrgetter(name)(strict)).parameters.values()
    return f(*[x, x.mT[::-1, :]][: sum(p.default is p.empty and p.kind is p.POSITIONAL_ONLY for p in parameters)])


@pytest.mark.parametrize("name", NAMES)
def test_function(name):
    seen = []
    fad.grad(lambda x: seen.append(call(name, namespace_of(x), x)) or x[0, 0])(A)
    expected = call(name, strict, strict.asarray(A))
    results = [x if isinstance(x, tuple | list) else [x] for x in (seen[0], expected)]
    for got, want in zip(*results, strict=True):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got * 1.0, want * 1.0, atol=1e-12)


def test_members_of_the_array_object():
    members = {name for name in vars(type(strict.asarray(1))) if name[0] != "_" or name[:2] == "__"}
    members -= {"__dlpack__", "__dlpack_device__", "__buffer__", "__release_buffer__", "__annotations__"}  # memory

    def f(x):
        assert not {name for name in members if not hasattr(x, name) and name in dir(np.ndarray)}
        assert namespace_of(x).__array_api_version__ == np.__array_api_version__
        assert namespace_of(x).__array_namespace_info__().default_device() == x.device
        with pytest.raises(ValueError, match="2001"):
            x.__array_namespace__(api_version="2001.01")
        return x.to_device(x.device)[0, 0]

    fad.grad(f)(A)
