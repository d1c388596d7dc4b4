"""The distributions that draw each element for its own parameters.

Those that NumPy computes from a standard draw are computed in the same way here, which gives their derivatives. The
others are drawn as they are, and `fad.primitives.random.derivatives` says how the draw moves with its parameters.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fad.array.operands import as_shape, check_cast, converted, operand
from fad.capture.runtime.callees import resolve
from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.overrides import intercepts
from fad.core.values import is_inexact
from fad.overrides.numpy.random.methods import (
    is_legacy,
    is_traced,
    like,
    overrides_method,
    plain,
    sample,
    trial_generator,
)
from fad.primitives.checks import check_that
from fad.primitives.movement import Shape
from fad.primitives.random.derivatives import MOVING, without_derivative
from fad.primitives.random.draws import Sampler

_SIGNATURES = {
    name: signature.split()
    for names, signature in {
        "random standard_normal": "size dtype out",
        "standard_exponential": "size dtype method out",
        "standard_gamma": "shape size dtype out",
        "random_sample standard_cauchy": "size",
        "integers": "low high size dtype endpoint",
        "randint": "low high size dtype",
        "uniform": "low high size",
        "normal laplace logistic gumbel": "loc scale size",
        "lognormal": "mean sigma size",
        "exponential rayleigh": "scale size",
        "gamma": "shape scale size",
        "beta": "a b size",
        "chisquare standard_t": "df size",
        "f": "dfnum dfden size",
        "noncentral_chisquare": "df nonc size",
        "noncentral_f": "dfnum dfden nonc size",
        "pareto power weibull zipf": "a size",
        "triangular": "left mode right size",
        "vonmises": "mu kappa size",
        "wald": "mean scale size",
        "binomial negative_binomial": "n p size",
        "geometric logseries": "p size",
        "poisson": "lam size",
        "hypergeometric": "ngood nbad nsample size",
    }.items()
    for name in names.split()
}
_OPTIONS = frozenset({"size", "dtype", "method", "endpoint", "out"})
_DEFAULTS = {"low": 0.0, "high": 1.0, "loc": 0.0, "scale": 1.0, "mean": 0.0, "sigma": 1.0, "lam": 1.0}
_VALID = {"p": 0.5, "low": 0, "high": 1, "a": 2, "right": 2}  # 1 is a valid value of any other parameter
_COUNTS = frozenset({"integers", "randint", "hypergeometric"})  # whose parameters are all integers


def drawn(generator: Any, name: str, shape: Shape, dtype: Any = np.float64, /, *options: Any, **given: Array) -> Array:
    """A draw by the method `name`, with its derivatives with respect to the parameters that are `given`."""
    sampler = Sampler(name, tuple(given), options)
    x = sample(generator, sampler, list(given.values()), Type(shape, np.dtype(dtype)))
    if not is_traced(*given.values()) or not is_inexact(x):
        return x
    parameters = [converted(parameter, x.dtype) for parameter in given.values()]
    if name in MOVING:
        return MOVING[name](x, *parameters)
    for parameter in parameters:
        x = without_derivative(x, parameter)
    return x


def _times(scale: Array, name: str = "scale") -> Callable[[Array], Array]:
    """Multiplication by a scale. That is checked at once, since NumPy draws nothing if it is negative."""
    check_that(~(scale < 0), f"{name} < 0")
    return lambda x: x if not is_traced(scale) and np.all(scale == 1) else scale * x


def _shifted(standard: str) -> Callable[..., Array]:
    return lambda g, shape, loc, scale: loc + _times(scale)(drawn(g, standard, shape))


def _uniform(generator: Any, shape: Shape, low: Array, high: Array) -> Array:
    check_that(np.isfinite(span := high - low), "high - low range exceeds valid bounds", OverflowError)
    if is_legacy(generator):
        return low + span * drawn(generator, "random", shape)
    return low + _times(span, "high - low")(drawn(generator, "random", shape))


def _chisquare(generator: Any, shape: Shape, df: Array) -> Array:
    check_that(~(df <= 0), "df <= 0")
    return 2.0 * drawn(generator, "standard_gamma", shape, shape=df / 2.0)


def _lognormal(generator: Any, shape: Shape, mean: Array, sigma: Array) -> Array:
    if not is_traced(mean, sigma):  # NumPy's own exponential gives the very same bits
        return drawn(generator, "lognormal", shape, mean=mean, sigma=sigma)
    return np.exp(mean + _times(sigma, "sigma")(drawn(generator, "standard_normal", shape)))


def _gamma(generator: Any, size: Shape, /, shape: Array, scale: Array) -> Array:
    return _times(scale)(drawn(generator, "standard_gamma", size, shape=shape))


_FORMULAS: dict[str, Callable[..., Array]] = {
    "normal": _shifted("standard_normal"),
    **{name: _shifted(name) for name in ("laplace", "logistic", "gumbel")},
    "uniform": _uniform,
    "exponential": lambda g, shape, scale: _times(scale)(drawn(g, "standard_exponential", shape)),
    "rayleigh": lambda g, shape, scale: _times(scale)(drawn(g, "rayleigh", shape)),
    "lognormal": _lognormal,
    "gamma": _gamma,
    "chisquare": _chisquare,
}


def _parameter(name: str, key: str, x: Any) -> Array:
    if name in _COUNTS:
        return operand(np.uint64(x) if type(x) is int and 2**63 <= x < 2**64 else x)
    dtype = np.dtype(np.int64 if (name, key) == ("binomial", "n") else np.float64)
    if (x := operand(x)).shape or x.dtype.kind == "c":
        check_cast(x.dtype, dtype, "safe")
    return converted(x, dtype)


@overrides_method(*_SIGNATURES)
def distribution(generator: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    signature, method = _SIGNATURES[name], getattr(trial_generator(generator), name)
    given = dict(zip(signature, args)) | kwargs
    if len(given) < len(args) + len(kwargs):
        raise TypeError(f"{name}() got too many arguments, or two values for one")
    size, out = given.pop("size", None), given.pop("out", None)
    if name in ("integers", "randint") and "low" in given:
        if given.get("high") is None:
            given["low"], given["high"] = 0, given["low"]
        if (
            type(given["high"]) is int
            and given["high"] == 2**64
            and not (given.get("endpoint") or is_legacy(generator))
        ):
            given |= {"high": 2**64 - 1, "endpoint": True}
    options = {key: plain(x) for key, x in given.items() if key in _OPTIONS}
    valid = {key: _VALID.get(key, 1) for key in given if key not in options}
    trial = method(**valid, **options, size=None if size is None and out is None else ())
    dtype = method(**valid, **options, size=0).dtype
    parameters = {
        key: _parameter(name, key, given.get(key, _DEFAULTS.get(key))) for key in signature if key not in _OPTIONS
    }
    common = np.broadcast_shapes(*[x.shape for x in parameters.values()])
    shape = as_shape(size) if size is not None else common if out is None else out.shape
    if np.broadcast_shapes(common, shape) != shape or (out is not None and out.shape != shape):
        raise ValueError(f"the size {shape} does not fit parameters of shape {common}, or the array `out`")
    if name in _FORMULAS:
        x = _FORMULAS[name](generator, shape, **parameters)
    else:
        x = drawn(
            generator, "random" if name == "random_sample" else name, shape, dtype, *options.items(), **parameters
        )
    if out is None:
        return like(x, trial if not shape else None)
    if out.dtype != dtype:
        raise TypeError(f"Supplied output array has the wrong type. Expected {dtype}, got {out.dtype}")
    if not out.flags.c_contiguous:
        if not out.flags.f_contiguous or size is not None or common:
            raise ValueError("Supplied output array must be contiguous, and in C order if a size or an array is given")
        x = x.reshape(shape[::-1]).T  # NumPy fills it in the order of memory
    out[...] = x
    return out


@overrides_method("rand", "randn")
def _with_dimensions(generator: Any, name: str, /, *shape: Any) -> Any:
    return distribution(generator, "random" if name == "rand" else "standard_normal", shape or None)


@intercepts(np.random.ranf, np.random.sample)
def _other_name_of_random(*args: Any, **kwargs: Any) -> Any:
    return resolve(np.random.random_sample)(*args, **kwargs)
