"""`sinc` and `i0`, whose derivatives have no formula in NumPy's functions that holds at 0.

For each, one primitive computes the nth derivative for any `order`, and its own derivative is the next order.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fad.core.arrays import Array
from fad.primitives.elementwise import chain
from fad.primitives.rules import Nonlinear


def _nth_derivative(
    function: Callable[[Array], Array], derivative: Callable[[np.ndarray, int], np.ndarray]
) -> Nonlinear:
    """The primitive for `function` and its derivatives. `derivative(x, order)` gets a vector in float64 or better."""

    def impl(x: Array, *, order: int) -> Array:
        if order == 0:
            return np.asarray(function(x), x.dtype)[()]
        with np.errstate(all="ignore"):
            flat = derivative(np.ravel(x).astype(np.promote_types(x.dtype, np.float64)), order)
            return flat.astype(x.dtype).reshape(x.shape)[()]

    primitive: Nonlinear = Nonlinear(
        function.__name__,
        impl,
        lambda x, order: x,
        lambda size, mapped, x, order: primitive(x, order=order),
        "x",
        lambda x, dx, order: chain(dx, primitive(x, order=order + 1)),
    )
    return primitive


def _sinc_derivative(x: np.ndarray, order: int) -> np.ndarray:
    """With u = πx, the k-th derivative g[k] of sin(u) / u obeys `u g[k] + k g[k-1] = sin(u + kπ/2)`.

    The recurrence is stable for increasing k at large |u|, and for decreasing k at small |u|, where the error of an
    arbitrary starting value soon decays.
    """
    whole = np.rint(x.real)
    rest, sign = x - whole, 1 - 2 * (whole % 2)  # exact, which πx is not
    sine = sign * np.sin(np.pi * rest)
    cosine = sign * np.sin(np.pi * (0.5 - np.where(rest.real < 0, -rest, rest)))
    waves = np.stack([sine, cosine, -sine, -cosine])

    result = sine / x  # π g[k], since πx may overflow
    for k in range(1, order + 1):
        result = (waves[k % 4] - k / np.pi * result) / x

    near = np.abs(x) < (order + 1) / np.pi
    u, waves, g = np.pi * x[near], waves[:, near], 0
    for k in range(3 * order + 25, order, -1):
        g = (waves[k % 4] - u * g) / k
    result[near] = np.pi * g
    return result * np.pi ** (order - 1)


_BLOCK = 1024  # elements whose integrands are held at once


def _i0_derivative(x: np.ndarray, order: int) -> np.ndarray:
    """The mean of `cos(t)**order * exp(x cos(t))` over a period, by the midpoint rule, which converges geometrically.

    Folded onto a quarter period and divided by `exp(|x|)`, every term is positive and no exponent is large.
    """

    def scaled(size: np.ndarray, nodes: int) -> np.ndarray:
        t = (np.arange(nodes) + 0.5) * (np.pi / 2 / nodes)
        peak, mirrored = np.exp(-2 * size * np.sin(t / 2) ** 2), np.expm1(-2 * size * np.cos(t))
        return np.mean(np.cos(t) ** order * peak * (-mirrored if order % 2 else 2 + mirrored), axis=1)

    size, result = np.minimum(np.abs(x), 1e4), np.empty_like(x)
    for chosen, nodes in ((size <= 30, 16), (~(size <= 30), 64)):  # the peak narrows as |x| grows
        blocks = np.array_split(size[chosen, None], x.size // _BLOCK + 1)
        result[chosen] = np.concatenate([scaled(block, nodes + order) for block in blocks])
    half = np.exp(size / 2)
    result = result * half * (half / 2)
    return np.copysign(result, x) if order % 2 else result


sinc = _nth_derivative(np.sinc, _sinc_derivative)
i0 = _nth_derivative(np.i0, _i0_derivative)
