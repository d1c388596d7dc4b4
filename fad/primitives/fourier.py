"""Discrete Fourier transforms, along one axis or several. Each is linear, and its transpose is another of them.

All decompose into complex transforms along one axis, so a target needs a kernel for those alone.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.primitive import Rule, decomposes
from fad.primitives.elementwise import as_dtype, conjugate
from fad.primitives.formulas import decomposes_for
from fad.primitives.movement import Shape, concatenate, shifted
from fad.primitives.rules import Linear, unary_linear

#: For each `norm`, the one under which the opposite transform is scaled by the same factor.
OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _transform(name: str, impl: Rule, abstract: Rule, transpose: Rule) -> Linear:
    """Its parameters are `norm`, and either `axis` or `axes`, which are all different. The last may be a real one."""

    def batch(size: int, x: Array, **params: Any) -> Array:
        return primitive(
            x, **params | ({"axes": shifted(params["axes"])} if "axes" in params else {"axis": params["axis"] + 1})
        )

    primitive = unary_linear(name, impl, abstract, batch, transpose)
    return primitive


def _last(params: dict[str, Any]) -> int:
    return params["axes"][-1] if "axes" in params else params["axis"]


def _resized(x: Array | Type, axis: int, n: int, dtype: np.dtype[Any]) -> Type:
    return Type((*x.shape[:axis], n, *x.shape[axis + 1 :]), dtype)


def _spectrum_type(x: Array | Type, **params: Any) -> Type:
    return _resized(x, _last(params), x.shape[_last(params)] // 2 + 1, np.result_type(x.dtype, 1j))


def _signal_type(x: Type, n: int, **params: Any) -> Type:
    return _resized(x, _last(params), n, np.finfo(x.dtype).dtype)


def _multiplicity(n: int, real: Array | Type, axis: int) -> np.ndarray:
    """How often each of `rfft`'s frequencies occurs in the whole spectrum of length `n`."""
    counts = np.ones(n // 2 + 1, np.finfo(real.dtype).dtype)
    counts[1 : (n + 1) // 2] = 2
    return counts.reshape(-1, *[1] * (len(real.shape) - axis - 1))


def _rfft_transpose(g: Array, x: Type, norm: str, **params: Any) -> Array:
    axis, inverse = _last(params), irfftn if "axes" in params else irfft
    n = x.shape[axis]
    return inverse(conjugate(g) * (1 / _multiplicity(n, x, axis)), n=n, **params, norm=OPPOSITE_NORM[norm])


def _irfft_transpose(g: Array, x: Type, n: int, norm: str, **params: Any) -> Array:
    forward = rfftn if "axes" in params else rfft
    return conjugate(forward(g, **params, norm=OPPOSITE_NORM[norm])) * _multiplicity(n, g, _last(params))


def _in_one_array(function: Rule, abstract: Rule) -> Rule:
    """Given `out`, NumPy does every pass after the first in place."""
    return lambda x, **params: function(x, **params, out=np.empty(*abstract(x, **params)))


def _same_type(x: Array | Type, **params: Any) -> Type:
    return Type(x.shape, x.dtype)


def _irfftn(x: np.ndarray, *, n: int, axes: Shape, norm: Any) -> np.ndarray:
    return np.fft.irfft(ifftn.impl(x, axes=axes[:-1], norm=norm), n, axes[-1], norm)


# These take complex operands. Their matrices are symmetric, so each is its own transpose.
fft: Linear = _transform("fft", np.fft.fft, _same_type, lambda g, x, **params: fft(g, **params))
ifft: Linear = _transform("ifft", np.fft.ifft, _same_type, lambda g, x, **params: ifft(g, **params))
fftn: Linear = _transform(
    "fftn", _in_one_array(np.fft.fftn, _same_type), _same_type, lambda g, x, **params: fftn(g, **params)
)
ifftn: Linear = _transform(
    "ifftn", _in_one_array(np.fft.ifftn, _same_type), _same_type, lambda g, x, **params: ifftn(g, **params)
)

rfft: Linear = _transform("rfft", np.fft.rfft, _spectrum_type, _rfft_transpose)
rfftn: Linear = _transform("rfftn", _in_one_array(np.fft.rfftn, _spectrum_type), _spectrum_type, _rfft_transpose)
# Their operand has exactly n // 2 + 1 frequencies along the last axis.
irfft: Linear = _transform("irfft", np.fft.irfft, _signal_type, _irfft_transpose)
irfftn: Linear = _transform("irfftn", _irfftn, _signal_type, _irfft_transpose)


def _axis_by_axis(transform: Linear, x: Array, axes: Shape, norm: str) -> Array:
    return functools.reduce(lambda y, axis: transform(y, axis=axis, norm=norm), axes[::-1], x)


decomposes(fftn)(functools.partial(_axis_by_axis, fft))
decomposes(ifftn)(functools.partial(_axis_by_axis, ifft))
decomposes(rfftn)(lambda x, axes, norm: _axis_by_axis(fft, rfft(x, axis=axes[-1], norm=norm), axes[:-1], norm))
decomposes(irfftn)(
    lambda x, n, axes, norm: irfft(_axis_by_axis(ifft, x, axes[:-1], norm), n=n, axis=axes[-1], norm=norm)
)


def _real_at_the_ends(spectrum: Array, n: int, axis: int) -> Array:
    """Half a spectrum, without an imaginary part at the frequencies that are their own mirror images."""
    real = as_dtype(as_dtype(spectrum, np.finfo(spectrum.dtype).dtype), spectrum.dtype)
    return np.where(_multiplicity(n, spectrum, axis) == 1, real, spectrum)


@decomposes_for("fd", rfft)
def _half_of_the_spectrum(x: Array, axis: int, norm: str) -> Array:
    n, whole = x.shape[axis], fft(as_dtype(x, np.result_type(x.dtype, 1j)), axis=axis, norm=norm)
    return _real_at_the_ends(whole[(slice(None),) * axis + (slice(n // 2 + 1),)], n, axis)


@decomposes_for("FD", irfft)
def _from_the_whole_spectrum(x: Array, n: int, axis: int, norm: str) -> Array:
    mirrored = conjugate(x[(slice(None),) * axis + (slice((n - 1) // 2, 0, -1),)])
    whole = concatenate(_real_at_the_ends(x, n, axis), mirrored, axis=axis)
    return as_dtype(ifft(whole, axis=axis, norm=norm), np.finfo(x.dtype).dtype)
