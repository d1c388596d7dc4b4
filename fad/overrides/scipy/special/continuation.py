"""Derivatives of Gauss's hypergeometric function F(a, b; c; z) with respect to its parameters, on plain vectors.

The power series is summed close to 0, and then continued to `z` by Taylor steps of the differential equation. So no
formula has to be chosen by region, and none is singular where c - a - b is an integer. Each number on the way is a
*jet*: an array of Taylor coefficients in a, b and c, along its first three axes.
"""

from __future__ import annotations

import math

import numpy as np

_MOST_STEPS = 3000


def _times(jet: np.ndarray, factor: np.ndarray, axis: int) -> np.ndarray:
    """The product with the parameter of this axis plus a constant, whose sum has the value `factor`."""
    product = jet * factor
    np.moveaxis(product, axis, 0)[1:] += np.moveaxis(jet, axis, 0)[:-1]
    return product


def _over(jet: np.ndarray, divisor: np.ndarray) -> np.ndarray:
    """The quotient by c plus a constant."""
    quotient = jet / divisor
    for k in range(1, jet.shape[2]):
        quotient[:, :, k] -= quotient[:, :, k - 1] / divisor
    return quotient


def _next_coefficient(jet: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    return _over(_times(_times(jet, a, 0), b, 1), c)


def _matters(term: np.ndarray, total: np.ndarray) -> bool:
    return bool(np.any(np.abs(term) > 1e-18 * np.abs(total)))


def _series(one: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray, z: np.ndarray) -> np.ndarray:
    """F for a small `z`. The terms can grow again while c + n is negative."""
    term, total, least = one, one, np.max(-c, initial=0, where=np.isfinite(c)) + sum(one.shape[:3])
    for n in range(_MOST_STEPS):
        term = _next_coefficient(term, a + n, b + n, c + n) * (z / (n + 1))
        total = total + term
        if n > least and not _matters(term, total):
            break
    return total


def _step(
    f: np.ndarray, slope: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray, z: np.ndarray, h: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """F and its slope at `z + h`, by z (1 - z) F'' + (c - (a + b + 1) z) F' = a b F."""
    before, term = f, slope * h
    f, change, ratio = f + term, 0 * term, h / z / (1 - z)
    for n in range(200):
        drag = _times(term, c + n * (1 - 2 * z) - z, 2) - z * (_times(term, a, 0) + _times(term, b, 1))
        pull = _times(_times(before, a + n, 0), b + n, 1)
        before, term = term, (pull * (h / (n + 1)) - drag) * (ratio / (n + 2))
        f, change = f + term, change + (n + 2) * term
        if n % 4 == 3 and not _matters(np.abs(before) + np.abs(term), np.abs(f) + np.abs(change)):
            break
    return f, slope + change / h


def _continued(one: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray, z: np.ndarray, pace: float) -> np.ndarray:
    """The jet of F, by steps of at most `pace` times the distance to a singular point. It is NaN on the branch cut."""
    is_valid = np.isfinite(a + b + c + z) & ((z.imag != 0) | (z.real < 1))
    a, b, c, z = (np.where(is_valid, x, usual) for x, usual in zip((a, b, c, z), (1, 1, 1, 0), strict=True))
    # Short steps keep the terms from growing, and so from cancelling.
    reach = pace * np.minimum(1, 4 * np.maximum(c, 1) / ((np.abs(a) + 1) * (np.abs(b) + 1)))
    stride = pace * np.minimum(1, 8 / (1 + np.abs(a) + np.abs(b) + np.abs(c)))
    here = z * np.minimum(1, reach / np.abs(z))
    f = _series(one, a, b, c, here)
    slope = _next_coefficient(_series(one, a + 1, b + 1, c + 1, here), a, b, c)
    for _ in range(_MOST_STEPS):
        if not len(on := np.flatnonzero(here != z)):
            break
        start, rest = here[on], z[on] - here[on]
        share = stride[on] * np.minimum(np.abs(start), np.abs(1 - start)) / np.abs(rest)
        here[on] = np.where(share < 1, start + share * rest, z[on])
        f[..., on], slope[..., on] = _step(f[..., on], slope[..., on], a[on], b[on], c[on], start, here[on] - start)
    return np.where(is_valid & (here == z), f, np.nan)


def gauss_derivative(a: np.ndarray, b: np.ndarray, c: np.ndarray, z: np.ndarray, orders: tuple[int, ...]) -> np.ndarray:
    """The derivative of F of these `orders` in a, b, c and z.

    Rounding errors grow where the equation's other solution outgrows F. So the result is NaN unless two paths agree.
    """
    *in_parameters, in_z = orders
    one = np.zeros([n + 1 for n in in_parameters] + [len(z)], z.dtype)
    one[0, 0, 0] = 1
    jets = [_continued(one, a + in_z, b + in_z, c + in_z, z, pace) for pace in (0.5, 0.43)]
    for n in range(in_z):
        jets = [_next_coefficient(jet, a + n, b + n, c + n) for jet in jets]
    first, second = (jet[-1, -1, -1] for jet in jets)
    agree = np.abs(first - second) <= 1e-9 * np.abs(first) + 1e-13 * np.max(np.abs(jets[0]), (0, 1, 2))
    return np.where(agree, first * math.prod(map(math.factorial, in_parameters)), np.nan)
