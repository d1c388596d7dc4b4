"""Discrete Fourier transforms, along one axis or several. Each is linear, and its transpose is another of them.

All decompose into complex transforms along one axis, so a target needs a kernel for those alone. Those decompose
in turn, into shorter or more convenient ones and at last into sums.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.primitive import Rule, decomposes
from fad.primitives.elementwise import as_dtype, conjugate
from fad.primitives.formulas import decomposes_for
from fad.primitives.movement import Shape, concatenate, reshaped, shifted
from fad.primitives.rules import Linear, unary_linear
from fad.primitives.windows import with_length

#: For each `norm`, the one under which the opposite transform is scaled by the same factor.
OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}

RADICES = (13, 11, 7, 5, 3, 4, 2)
"""A target's own transform is expected to take the products of these."""
_LONGEST_DIRECT = 32  # beyond this, a prime length is quicker as a convolution
_LONGEST_CHIRP = 1 << 16  # beyond this, a call to the host costs nothing in comparison, and needs no tables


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


def roots_of_unity(k: np.ndarray, n: int) -> np.ndarray:
    """`exp(-2πi k / n)`. Whole quarter turns are taken out in integers, so the angle that is rounded is small."""
    quarters = (8 * k + n) // (2 * n)
    return np.exp(-0.5j * np.pi * ((4 * k - quarters * n) / n)) * np.array([1, -1j, -1, 1j])[quarters % 4]


def small_factors(n: int) -> tuple[int, ...]:
    """The factors of `n` that are among `RADICES`, in that order."""
    found = []
    for radix in RADICES:
        while n % radix == 0:
            found.append(radix)
            n //= radix
    return tuple(found)


def nearest_to_the_root(n: int) -> int:
    return next(divisor for divisor in range(math.isqrt(n), 0, -1) if n % divisor == 0)


def scale_of(inverse: bool, norm: str, n: int) -> float:
    return n ** {"ortho": -0.5, "backward" if inverse else "forward": -1.0}.get(norm, 0.0)


def _by_other_lengths(inverse: bool, x: Any, axis: int, norm: str) -> Any:
    """Cooley and Tukey's split of a composite length; for one without small factors, a sum or a convolution."""
    n, sign = x.shape[axis], -1 if inverse else 1
    smooth, scale = math.prod(small_factors(n)), scale_of(inverse, norm, n)
    rows = nearest_to_the_root(n) if smooth == n else smooth
    if n // smooth > _LONGEST_CHIRP:
        return NotImplemented
    x = np.moveaxis(x, axis, -1)
    if n <= (_LONGEST_DIRECT if rows == 1 else 4):
        matrix = scale * roots_of_unity(sign * np.outer(range(n), range(n)), n)
        y = x @ matrix.astype(x.dtype)
    elif rows == 1:
        y = _by_chirps(x, sign, scale)
    else:
        unscaled = functools.partial(ifft, norm="forward") if inverse else functools.partial(fft, norm="backward")
        twiddles = scale * roots_of_unity(sign * np.outer(range(rows), range(n // rows)), n)
        y = unscaled(reshaped(x, (*x.shape[:-1], *twiddles.shape)), axis=x.ndim - 1) * twiddles.astype(x.dtype)
        y = reshaped(np.swapaxes(unscaled(y, axis=x.ndim), -1, -2), x.shape)
    return np.moveaxis(y, -1, axis)


def _by_chirps(x: Array, sign: int, scale: float) -> Array:
    """Bluestein's method: since `2jk = j² + k² - (k - j)²`, the transform is a convolution between two chirps."""
    n, axis = x.shape[-1], x.ndim - 1
    length = min(m << ((2 * n - 2) // m).bit_length() for m in (1, 3, 5))
    chirp = roots_of_unity(sign * np.arange(n) ** 2, 2 * n)
    response = np.fft.fft(np.concatenate([chirp, np.zeros(length - 2 * n + 1), chirp[:0:-1]]).conj()) * (scale / length)
    spectrum = fft(with_length(x * chirp.astype(x.dtype), length, axis), axis=axis, norm="backward")
    return ifft(spectrum * response.astype(x.dtype), axis=axis, norm="forward")[..., :n] * chirp.astype(x.dtype)


decomposes_for("FD", fft)(functools.partial(_by_other_lengths, False))
decomposes_for("FD", ifft)(functools.partial(_by_other_lengths, True))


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
