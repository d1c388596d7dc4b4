"""`np.fft`: cuts or pads the operand as NumPy does, and binds the transform along one axis or several."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from fad.array.operands import as_shape, converted, inexact, one_axis, operand
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.overrides.numpy.arguments import ShapeLike
from fad.primitives import fourier
from fad.primitives.windows import with_length

Transform = Callable[..., Array]


def checked_norm(norm: str | None) -> str:
    if norm is not None and norm not in fourier.OPPOSITE_NORM:
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward"')
    return norm or "backward"


def _length(n: int) -> int:
    if operator.index(n) < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified")
    return operator.index(n)


def _real_length(spectrum: Array, n: int | None, axis: int) -> int:
    return _length(2 * (spectrum.shape[one_axis(axis, spectrum.ndim)] - 1) if n is None else n)


def _real(x: Array) -> Array:
    if x.dtype.kind == "c":
        raise TypeError("rfft and its kin need a real input. Use fft, or take the real part first")
    return x


def prepared(a: ArrayLike, n: int | None, axis: int, least: type) -> tuple[Array, int]:
    """The operand, cut or padded to length `n` and promoted to at least the dtype `least`, and the normalised axis."""
    x = inexact(a)
    axis = one_axis(axis, x.ndim)
    x = with_length(x, _length(x.shape[axis] if n is None else n), axis)
    return converted(x, np.promote_types(x.dtype, least)), axis


@implements(np.fft.fft)
def fft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: None = None) -> Array:
    x, axis = prepared(a, n, axis, np.complex64)
    return fourier.fft(x, axis=axis, norm=checked_norm(norm))


@implements(np.fft.ifft)
def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: None = None) -> Array:
    x, axis = prepared(a, n, axis, np.complex64)
    return fourier.ifft(x, axis=axis, norm=checked_norm(norm))


@implements(np.fft.rfft)
def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: None = None) -> Array:
    x, axis = prepared(a, n, axis, np.float32)
    return fourier.rfft(_real(x), axis=axis, norm=checked_norm(norm))


@implements(np.fft.irfft)
def irfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: None = None) -> Array:
    a = operand(a)
    n = _real_length(a, n, axis)
    x, axis = prepared(a, n // 2 + 1, axis, np.complex64)
    return fourier.irfft(x, n=n, axis=axis, norm=checked_norm(norm))


@implements(np.fft.hfft)
def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: None = None) -> Array:
    return irfft(np.conjugate(inexact(a)), n, axis, fourier.OPPOSITE_NORM[checked_norm(norm)])


@implements(np.fft.ihfft)
def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: None = None) -> Array:
    return np.conjugate(rfft(a, n, axis, fourier.OPPOSITE_NORM[checked_norm(norm)]))


def lengths_and_axes(x: Array, s: ShapeLike | None, axes: ShapeLike | None) -> list[tuple[int | None, int]]:
    """What `s` and `axes` ask for, as a length and an axis for each step."""
    axes = range(-(x.ndim if s is None else np.size(s)), 0) if axes is None else as_shape(axes)
    lengths = [None] * len(axes) if s is None else np.atleast_1d(s).tolist()
    if len(lengths) != len(axes):
        raise ValueError("Shape and axes have different lengths")
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(lengths, axes, strict=True)]


def _at_once(last: Transform, x: Array, pairs: list[tuple[int | None, int]], norm: str) -> Array:
    """The transform along several different axes, which is `last` along the last of them."""
    if last is hfft:
        return _at_once(irfft, np.conjugate(inexact(x)), pairs, fourier.OPPOSITE_NORM[norm])
    if last is ihfft:
        return np.conjugate(_at_once(rfft, x, pairs, fourier.OPPOSITE_NORM[norm]))
    axes, params = tuple(one_axis(axis, x.ndim) for _, axis in pairs), {}
    if last is irfft:
        params["n"] = _real_length(x, *pairs[-1])
        pairs = [*pairs[:-1], (params["n"] // 2 + 1, axes[-1])]
    for n, axis in pairs:
        x = prepared(x, n, axis, np.float32 if last is rfft else np.complex64)[0]
    primitive = getattr(fourier, f"{last.__name__}n")
    return primitive(_real(x) if last is rfft else x, **params, axes=axes, norm=norm)


def _in_dimensions(last: Transform, others: Transform, default_axes: tuple[int, ...] | None = None) -> Transform:
    """The multidimensional transform that applies `last` along the last of its axes and `others` along the rest."""

    def transform(
        a: ArrayLike,
        s: ShapeLike | None = None,
        axes: ShapeLike | None = default_axes,
        norm: str | None = None,
        out: None = None,
    ) -> Array:
        x = operand(a)
        pairs = lengths_and_axes(x, s, axes)
        if 1 < len(pairs) == len({one_axis(axis, x.ndim) for _, axis in pairs}):
            return _at_once(last, x, pairs, checked_norm(norm))
        steps = [(last if k == len(pairs) else others, *pair) for k, pair in enumerate(pairs, 1)]
        for step, n, axis in steps if last in (irfft, hfft) else steps[::-1]:  # a real result must come last
            x = step(x, n, axis, norm)
        return x

    return transform


_OTHER_AXES: dict[Transform, Transform] = {fft: fft, ifft: ifft, rfft: fft, irfft: ifft, hfft: fft, ihfft: ifft}

#: The n-dimensional and two-dimensional transforms by name, such as "fftn". Only SciPy has the Hermitian ones.
IN_DIMENSIONS = {
    last.__name__ + suffix: _in_dimensions(last, others, axes)
    for last, others in _OTHER_AXES.items()
    for suffix, axes in [("n", None), ("2", (-2, -1))]
}
for _name, _transform in IN_DIMENSIONS.items():
    implements(getattr(np.fft, _name, None))(_transform)


def _rolled_by_half(x: Array, axes: ShapeLike | None, direction: int) -> Array:
    axes = tuple(range(x.ndim)) if axes is None else as_shape(axes)
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


@implements(np.fft.fftshift)
def fftshift(x: ArrayLike, axes: ShapeLike | None = None) -> Array:
    return _rolled_by_half(operand(x), axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: ArrayLike, axes: ShapeLike | None = None) -> Array:
    return _rolled_by_half(operand(x), axes, -1)
