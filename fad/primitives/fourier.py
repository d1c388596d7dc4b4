"""Discrete Fourier transforms along one axis. Each is linear, and its transpose is another of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.primitive import Rule
from fad.primitives.elementwise import conjugate
from fad.primitives.rules import Linear, unary_linear

#: For each `norm`, the one under which the opposite transform is scaled by the same factor.
OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _along_axis(function: Rule, abstract: Rule, transpose: Rule) -> Linear:
    def batch(size: int, x: Array, axis: int, **params: Any) -> Array:
        return primitive(x, axis=axis + 1, **params)

    primitive = unary_linear(function.__name__, function, abstract, batch, transpose)
    return primitive


def _resized(x: Type, axis: int, n: int, dtype: np.dtype[Any]) -> Type:
    return Type((*x.shape[:axis], n, *x.shape[axis + 1 :]), dtype)


def _multiplicity(n: int, real: Array | Type, axis: int) -> Array:
    """How often each of `rfft`'s frequencies occurs in the whole spectrum of length `n`."""
    counts = np.ones(n // 2 + 1, real.dtype)
    counts[1 : (n + 1) // 2] = 2
    return counts.reshape(-1, *[1] * (len(real.shape) - axis - 1))


def _rfft_transpose(g: Array, x: Type, axis: int, norm: str) -> Array:
    n = x.shape[axis]
    return irfft(conjugate(g) * (1 / _multiplicity(n, x, axis)), n=n, axis=axis, norm=OPPOSITE_NORM[norm])


def _irfft_transpose(g: Array, x: Type, n: int, axis: int, norm: str) -> Array:
    return conjugate(rfft(g, axis=axis, norm=OPPOSITE_NORM[norm])) * _multiplicity(n, g, axis)


# These two take complex operands. Their matrices are symmetric, so each is its own transpose.
fft: Linear = _along_axis(np.fft.fft, lambda x, **params: x, lambda g, x, **params: fft(g, **params))
ifft: Linear = _along_axis(np.fft.ifft, lambda x, **params: x, lambda g, x, **params: ifft(g, **params))

rfft: Linear = _along_axis(
    np.fft.rfft,
    lambda x, axis, norm: _resized(x, axis, x.shape[axis] // 2 + 1, np.result_type(x.dtype, 1j)),
    _rfft_transpose,
)
# Its operand has exactly n // 2 + 1 frequencies.
irfft: Linear = _along_axis(
    np.fft.irfft, lambda x, n, axis, norm: _resized(x, axis, n, np.finfo(x.dtype).dtype), _irfft_transpose
)
