"""Optimisers for pytrees of parameters, as pure functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fad.array.operands import converted, weak_type
from fad.capture import hooked
from fad.core.arrays import Array, ArrayLike
from fad.core.context import current_trace
from fad.core.errors import ArgumentError, warn
from fad.core.tree import flatten, leaves
from fad.primitives.checks import check_that
from fad.transforms.arguments import variables

_Rate = float | Callable[[Any], Any]


def warn_of_ints(params: Any, name: str) -> None:
    """A Python int in a container has no gradient, but `{"bias": 0}` was most likely meant to have one."""
    values, structure = flatten(params)
    paths = [path for path, x in zip(structure.paths(), values, strict=True) if path and weak_type(x) is int]
    if paths:
        warn(
            f"{name} does not vary the Python ints among the parameters, at {', '.join(paths)}. Write a variable as a "
            "float, such as 0.0, and keep constants in another argument"
        )


def _rate_at(learning_rate: _Rate, step: Array) -> ArrayLike:
    if not callable(learning_rate):
        return learning_rate
    return (learning_rate if current_trace.get() is None else hooked(learning_rate))(step)


def _widened(x: Array) -> Array:
    """`x` in at least float32. In float16 the squares of small gradients, and Adam's `eps`, would round to 0."""
    return converted(x, np.promote_types(x.dtype, np.float32))


class _Optimiser:
    def __init__(self, learning_rate: _Rate, n_moments: int, direction: Callable[..., Any]) -> None:
        """`direction(step, g, *moments)` gives one array's step before the learning rate, and its new moments."""
        self.learning_rate, self.n_moments, self.direction = learning_rate, n_moments, direction

    def __iter__(self) -> Iterator[Any]:
        return iter((self.init, self.update))

    def init(self, params: Any) -> Any:
        warn_of_ints(params, "the optimiser")
        values = map(_widened, variables((params,), "an optimiser").values)
        return np.int64(0), [tuple(np.zeros_like(x)[()] for _ in range(self.n_moments)) for x in values]

    def update(self, grads: Any, state: Any, params: Any) -> tuple[Any, Any]:
        found = variables((params,), "an optimiser")
        if list(map(np.shape, leaves(state))) != [(), *(x.shape for x in found.values for _ in range(self.n_moments))]:
            raise ArgumentError(
                "the state does not belong to these parameters. Make it with this optimiser's init(params), and call "
                "update(grads, state, params)"
            )
        step, moments = state
        rate = _rate_at(self.learning_rate, step)
        values, new_moments = [], []
        for x, g, old in zip(found.values, found.matching((grads,), "grads"), moments, strict=True):
            change, *new = self.direction(step + 1, np.conjugate(_widened(g)), *old)
            values.append(x - converted(converted(rate, change.real.dtype) * change, x.dtype))
            new_moments.append(tuple(new))
        return found.replaced(values)[0], (step + 1, new_moments)


def _with_momentum(momentum: float, step: Array, g: Array, velocity: Array) -> tuple[Array, Array]:
    velocity = converted(momentum, g.dtype) * velocity + g
    return velocity, velocity


def _adam_direction(
    b1: float, b2: float, eps: float, step: Array, g: Array, mean: Array, square: Array
) -> tuple[Array, Array, Array]:
    def like(x: ArrayLike) -> Array:
        return converted(x, g.real.dtype)

    mean = like(b1) * mean + like(1 - b1) * g
    square = like(b2) * square + like(1 - b2) * (g * np.conjugate(g))
    return mean / like(1 - b1**step) / (np.sqrt(square.real / like(1 - b2**step)) + like(eps)), mean, square


def sgd(learning_rate: _Rate, momentum: float = 0.0) -> _Optimiser:
    """Gradient descent with momentum. The rate may be a function of the step, which counts from 0.

    An optimiser has `init(params) -> state` and `update(grads, state, params) -> (params, state)`.

    >>> optimiser = fad.optim.sgd(0.25)
    >>> params = {"w": 2.0}
    >>> optimiser.update({"w": 4.0}, optimiser.init(params), params)[0]
    {'w': np.float64(1.0)}
    """
    return _Optimiser(learning_rate, 1, functools.partial(_with_momentum, momentum))


def adam(learning_rate: _Rate = 1e-3, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> _Optimiser:
    """Adam (Kingma and Ba, 2015), used like `sgd`.

    >>> optimiser = fad.optim.adam(0.1)
    >>> optimiser.update(np.array([5.0, -0.01]), optimiser.init(np.zeros(2)), np.zeros(2))[0].round(4)
    array([-0.1,  0.1])
    """
    for rate in (b1, b2):
        check_that((rate >= 0) & (rate < 1), "b1 and b2 must be at least 0 and less than 1", ArgumentError)
    return _Optimiser(learning_rate, 2, functools.partial(_adam_direction, b1, b2, eps))
