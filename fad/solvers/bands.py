"""Gaussian elimination in a narrow band, as two loops that compile to native code.

It does not pivot, so it is only for matrices that speed up an iteration which checks its own convergence.
"""

from __future__ import annotations

from typing import Any

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.primitives.rules import zeros
from fad.transforms.control.scan import plain_scan

Pair = tuple[Array, Array]
"""The real and imaginary parts of an array."""


def _times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _less(a: Pair, b: Pair, c: Pair) -> Pair:
    """`a - b * c`."""
    real, imaginary = _times(b, c)
    return a[0] - real, a[1] - imaginary


def solve_band(band: Pair, b: Pair) -> Pair:
    """Solve complex systems of half-width `w`, in which element `(i, j)` is `band[i, w + j - i]`.

    The second axis of `b` numbers the right-hand sides. Any later axes of both number the systems.
    """
    width = band[0].shape[1] // 2

    def eliminate(above: Any, given: Any) -> Any:
        """Reduce a row by the `width` rows above it, and divide it by its pivot."""
        (real, imaginary), side = given
        row = [(real[k], imaginary[k]) for k in range(2 * width + 1)]
        for k, (upper, reduced) in enumerate(above):
            row[k + 1 : k + 1 + width] = [_less(x, row[k], u) for x, u in zip(row[k + 1 :], upper, strict=False)]
            side = _less(side, row[k], reduced)
        real, imaginary = row[width]
        scale = 1 / (real * real + imaginary * imaginary)
        inverse = real * scale, -imaginary * scale
        done = [_times(x, inverse) for x in row[width + 1 :]], _times(side, inverse)
        return [*above, done][1:], done

    def substitute(below: Any, given: Any) -> Any:
        upper, x = given
        for u, known in zip(upper, below, strict=True):
            x = _less(x, u, known)
        return [x, *below][:-1], x

    entry, side = ((zeros(Type(shape, b[0].dtype)),) * 2 for shape in (band[0].shape[2:], b[0].shape[1:]))
    rows = plain_scan(eliminate, [([entry] * width, side)] * width, (band, b))[1]
    return plain_scan(substitute, [side] * width, rows, reverse=True)[1]
