"""Choosing and shuffling. The generator draws the positions that it would for the array, which then index it."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from fad.array.operands import as_shape, converted, holds_tracer, one_axis, operand
from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.tracing import concrete
from fad.core.values import as_result
from fad.overrides.numpy.random.distributions import drawn
from fad.overrides.numpy.random.methods import is_legacy, like, overrides_method, plain, sample, trial_generator
from fad.primitives.checks import check_that
from fad.primitives.elementwise import stop_gradient
from fad.primitives.gather import gather
from fad.primitives.movement import Shape
from fad.primitives.random.draws import Sampler

_INDEX = np.dtype(np.int64)


def _order(generator: Any, n: int) -> Array:
    return sample(generator, Sampler("permutation", (), (("x", n),), broadcasts=False), [], Type((n,), _INDEX))


def _taken(x: Any, positions: Array, axis: int) -> Array:
    """`np.take`, which NumPy would not hand over if only the positions were traced."""
    if x.dtype.kind not in "biufc":
        return np.take(x, concrete(positions), axis)
    front = gather(np.moveaxis(x, axis, 0), positions, axes=(0,))
    return as_result(np.moveaxis(front, tuple(range(positions.ndim)), tuple(range(axis, axis + positions.ndim))))


def _population(x: Any) -> Any:
    """An array that may hold any objects. To pick one of those, Python needs the position's value."""
    return operand(x) if holds_tracer(x) else np.asarray(x)


@overrides_method("permutation")
def permutation(generator: Any, name: str, /, x: Any, axis: Any = 0) -> Array:
    if not (x := _population(x)).shape:
        return _order(generator, max(operator.index(x), 0))
    axis = one_axis(axis, x.ndim)
    return _taken(x, _order(generator, x.shape[axis]), axis)


@overrides_method("shuffle")
def shuffle(generator: Any, name: str, /, x: Any, axis: Any = 0) -> None:
    if not isinstance(x, np.ndarray):
        for i, item in enumerate([x[i] for i in concrete(_order(generator, len(x)))]):
            x[i] = item
    else:
        x[...] = permutation(generator, name, x, axis)


@overrides_method("permuted")
def permuted(generator: Any, name: str, /, x: Any, *, axis: Any = None, out: Any = None) -> Array:
    x, axis = _population(x), plain(axis)
    sampler = Sampler("permuted", ("x",), (("axis", axis),), broadcasts=False)
    positions = sample(generator, sampler, [np.arange(x.size).reshape(x.shape)], Type(x.shape, _INDEX))
    result = _taken(x.reshape(-1), positions, 0)
    if out is None:
        return result
    out[...] = result
    return out


def _by_probabilities(generator: Any, shape: Shape, p: Array) -> Array:
    tolerance = np.sqrt(np.finfo(p.dtype if p.dtype.kind == "f" else np.float64).eps)
    p = stop_gradient(converted(p, np.float64))
    cdf = np.cumsum(p)
    check_that(p >= 0, "Probabilities are not non-negative, or contain NaN")
    check_that(np.abs(cdf[-1] - 1) <= max(tolerance, np.finfo(float).eps ** 0.5), "Probabilities do not sum to 1")
    return np.searchsorted(cdf / cdf[-1], drawn(generator, "random", shape), side="right")


@overrides_method("choice")
def choice(
    generator: Any,
    name: str,
    /,
    a: Any,
    size: Any = None,
    replace: Any = True,
    p: Any = None,
    axis: Any = 0,
    shuffle: Any = True,
) -> Any:
    a, shape = _population(a), () if size is None else as_shape(size)
    p, axis = None if p is None else operand(p), one_axis(axis, a.ndim) if a.shape else 0
    method = "randint" if is_legacy(generator) else "integers"
    if not a.shape and a.dtype.kind in "iu" and replace and p is None and math.prod(shape):  # `a` may stay traced
        return _as_chosen(
            generator, drawn(generator, method, shape, _INDEX, low=operand(0), high=converted(a, _INDEX)), size
        )
    n = a.shape[axis] if a.shape else operator.index(a)
    if is_legacy(generator) and a.ndim > 1:
        raise ValueError("a must be 1-dimensional")
    if n <= 0 < math.prod(shape) or (not replace and math.prod(shape) > n):
        trial_generator(generator).choice(n, shape, False)  # for NumPy's own error
    if p is not None and p.shape != (n,):
        raise ValueError("p must be 1-dimensional, and a and p must have the same size")
    if replace and p is not None:
        positions = _by_probabilities(generator, shape, p)
    elif replace:
        positions = drawn(generator, method, shape, _INDEX, low=operand(0), high=operand(n))
    elif is_legacy(generator) and p is None:
        positions = _order(generator, n)[: math.prod(shape)].reshape(shape)
    else:
        options = {"a": n, "size": shape, "replace": False} | ({} if shuffle else {"shuffle": False})
        sampler = Sampler("choice", () if p is None else ("p",), tuple(options.items()), broadcasts=False)
        positions = sample(generator, sampler, [] if p is None else [p], Type(shape, _INDEX))
    return _taken(a, positions, axis) if a.shape else _as_chosen(generator, positions, size)


def _as_chosen(generator: Any, positions: Array, size: Any) -> Any:
    return like(
        positions, None if positions.shape else trial_generator(generator).choice(1, None if size is None else ())
    )
