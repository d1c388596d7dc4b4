"""Random draws with a traced location or scale: the generator gives a standard draw, to be shifted and scaled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fad.core.tracing import known_value
from fad.numpy.operands import converted

# A distribution's parameters with their standard values, and a draw in terms of the standard one.
_SHIFTED = ({"loc": 0, "scale": 1}, lambda z, loc, scale: loc + scale * z)
FAMILIES: dict[str, tuple[dict[str, int], Callable[..., Any]]] = {
    **dict.fromkeys(["normal", "laplace", "logistic", "gumbel"], _SHIFTED),
    "uniform": ({"low": 0, "high": 1}, lambda u, low, high: low + (high - low) * u),
    "exponential": ({"scale": 1}, lambda e, scale: scale * e),
    "lognormal": ({"mean": 0, "sigma": 1}, lambda y, mean, sigma: np.exp(mean + sigma * np.log(y))),
}


def draw(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a method of a NumPy generator that is named in `FAMILIES`."""
    standard, formula = FAMILIES[f.__name__]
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
