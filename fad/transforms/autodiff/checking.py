"""Checking derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.capture import hooked
from fad.core.arrays import Array
from fad.core.errors import ArgumentError
from fad.transforms.arguments import primal_tuple, results, variables
from fad.transforms.autodiff.forward import jvp
from fad.transforms.autodiff.reverse import vjp

_Flat = Callable[..., list[Array]]


def _random_like(xs: Sequence[Array], rng: np.random.Generator) -> list[Array]:
    def draw(x: Array) -> Array:
        values = rng.normal(size=x.shape) + (1j * rng.normal(size=x.shape) if x.dtype.kind == "c" else 0)
        return np.asarray(values, x.dtype)

    return [draw(x) for x in xs]


def _flat(xs: Sequence[Array]) -> np.ndarray:
    return np.concatenate([np.ravel(x) for x in xs] + [np.zeros(0)])


def _differences(f: _Flat, xs: Sequence[Array], directions: Sequence[Array], step: float) -> np.ndarray:
    """The directional derivative by central differences of fourth order."""

    def at(t: float) -> np.ndarray:
        return _flat(f(*[np.asarray(x + t * d, x.dtype) for x, d in zip(xs, directions, strict=True)]))

    return (8 * (at(step) - at(-step)) - (at(2 * step) - at(-2 * step))) / (12 * step)


def _check(f: _Flat, xs: list[Array], order: int, rtol: float | None, rng: np.random.Generator, name: str) -> None:
    """Compare `jvp` with finite differences and `vjp` with `jvp`, then do the same for those two functions."""
    directions = [
        d * np.maximum(np.abs(x), 0.1).astype(d.real.dtype) for d, x in zip(_random_like(xs, rng), xs, strict=True)
    ]
    out, tangents = jvp(f, xs, directions)
    epsilon = max(float(np.finfo(x.dtype).eps) for x in [*xs, *out])
    tolerance, tangent = epsilon**0.35 if rtol is None else rtol, _flat(tangents)
    errors = []
    for step in epsilon**0.33 * np.array([1, 10, 0.1, 0.01]):  # one of them should suit the function's own scale
        expected = _differences(f, xs, directions, float(step))
        noise = 20 * epsilon / step * np.abs(_flat(out)) + 10 * epsilon
        errors.append(np.linalg.norm(tangent - expected))
        if errors[-1] <= tolerance * np.linalg.norm(expected) + np.linalg.norm(noise) * (step >= epsilon**0.33):
            break
    else:
        raise AssertionError(
            f"jvp of {name} differs from finite differences by {min(errors):.3g}, against a norm of "
            f"{np.linalg.norm(tangent):.3g}"
        )
    weights = _random_like(out, rng)
    forward, reverse = _flat(weights) * tangent, _flat(vjp(f, *xs)[1](weights)) * _flat(directions)
    gap = abs(forward.sum().real - reverse.sum().real)
    if not gap <= epsilon**0.5 * (np.abs(forward).sum() + np.abs(reverse).sum()) + 100 * epsilon:
        raise AssertionError(f"vjp of {name} is not the transpose of its jvp: the two pairings differ by {gap:.3g}")
    if order > 1:
        _check(lambda *a: jvp(f, a, directions)[1], xs, order - 1, rtol, rng, f"jvp of {name}")
        _check(lambda *a: list(vjp(f, *a)[1](weights)), xs, order - 1, rtol, rng, f"vjp of {name}")


def check_grads(f: Callable[..., Any], args: Sequence[Any], order: int = 2, *, rtol: float | None = None) -> None:
    """Raise `AssertionError` unless every mix of `jvp` and `vjp` of `f`, up to `order`, agrees with finite differences.

    It tests along seeded random directions, so `f` must be smooth near `args`.

    >>> fad.testing.check_grads(lambda x, y: np.sin(x) * y, (np.ones(3), 2.0))
    """
    inputs = variables(primal_tuple(args, "args"), "check_grads")
    if order < 1 or not inputs.values:
        raise ArgumentError("check_grads needs an order of at least 1, and an argument to differentiate")

    def flat(*xs: Array) -> list[Array]:
        return results(hooked(f)(*inputs.replaced([x.copy() for x in xs])), "check_grads").values

    if not flat(*inputs.values):
        raise ArgumentError("check_grads needs a function with a floating result, but this one has none")
    _check(flat, inputs.values, order, rtol, np.random.default_rng(0), "f")
