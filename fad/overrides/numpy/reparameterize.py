"""Random draws that depend on traced values, by the reparameterisation trick.

The generator makes a standard draw, which is then shifted and scaled, or draws positions, which index a traced array.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.array.operands import converted, holds_tracer, operand, unsupported
from fad.capture.runtime.libraries import Route, library_call
from fad.capture.runtime.placeholders import TRACED, classify_args
from fad.capture.runtime.random import seeding
from fad.core.overrides import intercepts
from fad.core.tracing import known_value

# For each distribution: its parameters with their standard values, and the formula that transforms a standard draw.
_SHIFTED = ({"loc": 0, "scale": 1}, lambda z, loc, scale: loc + scale * z)
_FAMILIES: dict[str, tuple[dict[str, int], Callable[..., Any]]] = {
    **dict.fromkeys(["normal", "laplace", "logistic", "gumbel"], _SHIFTED),
    "uniform": ({"low": 0, "high": 1}, lambda u, low, high: low + (high - low) * u),
    "exponential": ({"scale": 1}, lambda e, scale: scale * e),
    "lognormal": ({"mean": 0, "sigma": 1}, lambda y, mean, sigma: np.exp(mean + sigma * np.log(y))),
}


def _scaled_draw(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a method of a NumPy generator that is named in `_FAMILIES`."""
    standard, formula = _FAMILIES[f.__name__]
    given = standard | dict(zip([*standard, "size"], args)) | kwargs
    size = given.pop("size", None)
    if len(args) > len(standard) + 1 or given.keys() != standard.keys():
        return f(*args, **kwargs)  # for NumPy's own error
    parameters = {name: converted(x, np.float64) for name, x in given.items()}
    for name in {"scale", "sigma"} & parameters.keys():
        if (value := known_value(parameters[name])) is not None and np.any(value < 0):
            raise ValueError(f"{name} < 0")
    shape = np.broadcast_shapes(*[x.shape for x in parameters.values()])
    unit = f(size=(shape or None) if size is None else size)
    if np.broadcast_shapes(shape, np.shape(unit)) != np.shape(unit):
        raise ValueError(f"the size {size} does not fit parameters of shape {shape}")
    return formula(unit, **parameters)


def _multivariate_normal(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = dict(zip(["mean", "cov", "size", "check_valid", "tol"], args)) | kwargs
    if len(given) < len(args) + len(kwargs) or not given.keys() >= {"mean", "cov"}:
        return f(*args, **kwargs)  # for NumPy's own error
    mean, cov = given.pop("mean"), given.pop("cov")
    mean = converted(mean, np.float64)
    if classify_args([cov]) != TRACED:
        return mean + f(np.zeros(mean.shape), cov, **given)
    if given.get("method") != "cholesky":  # the other factors jump where two variances cross
        raise unsupported("multivariate_normal with a traced cov", "Use a Generator, and pass method='cholesky'")
    shape: tuple[Any, ...] = operand(cov).shape
    unit = f(np.zeros(mean.shape), np.eye(*shape), **given)
    return mean + unit @ np.linalg.cholesky(converted(cov, np.float64)).T


def _selection(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`permutation` and `choice` draw the same positions from an array as from its length."""
    first, *others = ["x", "axis"] if f.__name__ == "permutation" else ["a", "size", "replace", "p", "axis", "shuffle"]
    given = dict(zip([first, *others], args)) | kwargs
    if len(given) < len(args) + len(kwargs) or not holds_tracer(given.get(first)) or not operand(given[first]).shape:
        return f(*args, **kwargs)
    x, axis = operand(given.pop(first)), given.get("axis", 0)
    return np.take(x, f(np.size(x, axis), **(given | {"axis": 0} if axis else given)), axis)


_ROUTES: dict[str, Route] = {
    **dict.fromkeys(_FAMILIES, _scaled_draw),
    **dict.fromkeys(["permutation", "choice"], _selection),
    "multivariate_normal": _multivariate_normal,
}
_SEEDING = "seed default_rng RandomState SeedSequence MT19937 PCG64 PCG64DXSM Philox SFC64"


def _draw(method: Any, route: Route, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    return library_call(method.__get__(generator), route)(*args, **kwargs)


for _kind in (np.random.Generator, np.random.RandomState):
    for _name, _route in _ROUTES.items():
        intercepts(getattr(_kind, _name))(functools.partial(_draw, getattr(_kind, _name), _route))
for _original in (np.random.RandomState.seed, *[getattr(np.random, name) for name in _SEEDING.split()]):
    intercepts(_original)(seeding(_original))
