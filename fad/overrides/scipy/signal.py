"""`scipy.signal`: convolution and correlation, by direct sums or by FFT, and linear filters."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import scipy.fft
import scipy.signal
from typing_extensions import override

from fad.array.operands import inexact, one_axis, operand, promoted_arrays, sorted_axes, unsupported
from fad.core import tree
from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Type
from fad.core.overrides import implements
from fad.core.primitive import Flags, Params, Primitive
from fad.overrides.numpy import fft
from fad.overrides.numpy.convolution import mode_window
from fad.overrides.scipy.arguments import Axes, real_doubles
from fad.overrides.scipy.borrowing import borrow
from fad.overrides.scipy.signatures import RELEASE, implements_by_name
from fad.primitives import convolution
from fad.primitives.checks import check_that
from fad.primitives.convolution import Window, flipped
from fad.primitives.elementwise import batch_broadcasting, broadcast_shapes, stop_gradient
from fad.primitives.linalg.stacks import stacked
from fad.primitives.movement import broadcast_to, moved, reshaped, unbroadcast
from fad.primitives.rules import zeros
from fad.primitives.windows import slice_, with_length

_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "circular": "wrap", "symm": "symmetric", "symmetric": "symmetric"}


def _operands(in1: ArrayLike, in2: ArrayLike) -> list[Array]:
    a, b = promoted_arrays(in1, in2)
    if a.ndim != b.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    return [a, b]


def _window(mode: str, a: Sequence[int], b: Sequence[int], *, late: bool = False) -> Window:
    if mode == "valid" and np.less(a, b).any() and np.greater(a, b).any():
        raise ValueError("For 'valid' mode, one must be at least as large as the other in every dimension")
    if 0 in (*a, *b):
        raise ValueError("cannot convolve an empty array")
    return tuple([mode_window(mode, m, n, late=late) for m, n in zip(a, b, strict=True)])


@implements(scipy.signal.fftconvolve, scipy.signal.oaconvolve)
def fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Axes = None) -> Array:
    a, b = map(inexact, _operands(in1, in2))
    # Along an axis where either has length 1, convolving is broadcasting.
    axes = [axis for axis in sorted_axes(axes, a.ndim) if 1 not in (a.shape[axis], b.shape[axis])]
    lengths = [[x.shape[axis] for axis in axes] for x in (a, b)]
    window, is_real = dict(zip(axes, _window(mode, *lengths), strict=True)), a.dtype.kind != "c"
    fast = [scipy.fft.next_fast_len(m + n - 1, is_real) for m, n in zip(*lengths, strict=True)]
    there, back = (fft.IN_DIMENSIONS[name] for name in (("rfftn", "irfftn") if is_real else ("fftn", "ifftn")))
    full = back(there(a, fast, axes) * there(b, fast, axes), fast, axes)
    others = [mode_window(mode, m, n - m + 1) if mode == "same" else range(n) for m, n in zip(a.shape, full.shape)]
    return slice_(full, index=tuple([window.get(axis, other) for axis, other in enumerate(others)]))


@implements(scipy.signal.convolve)
def convolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Array:
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'")
    a, b = _operands(in1, in2)
    if not a.shape:
        return a * b
    window = _window(mode, a.shape, b.shape)
    if a.dtype.kind not in "fc":
        method = "direct"  # exact, as SciPy's result is after rounding
    elif method == "auto":
        method = scipy.signal.choose_conv_method(zeros(a), zeros(b), mode)  # for floats it goes by the shapes alone
    return fftconvolve(a, b, mode) if method == "fft" else convolution.convolve(a, b, window=window)


@implements(scipy.signal.correlate)
def correlate(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Array:
    return convolve(in1, np.flip(operand(in2).conj()), mode, method)


def _in_two_dimensions(
    in1: ArrayLike, in2: ArrayLike, mode: str, boundary: str, fillvalue: ArrayLike, *, late: bool
) -> Array:
    a, b = _operands(in1, in2)
    if a.ndim != 2:
        raise ValueError("the inputs must both be 2-D arrays")
    if boundary not in _BOUNDARIES:
        raise ValueError("Acceptable boundary flags are 'fill', 'circular' (or 'wrap'), and 'symmetric' (or 'symm')")
    window = _window(mode, a.shape, b.shape, late=late)
    if mode != "valid" and (boundary != "fill" or type(fillvalue) not in (int, float) or fillvalue != 0):
        widths = [(n - 1 - w.start, w.stop - m) for w, m, n in zip(window, a.shape, b.shape, strict=True)]
        if boundary == "fill":
            a = np.where(np.pad(np.ones(a.shape, bool), widths), np.pad(a, widths), operand(fillvalue).astype(a.dtype))
        else:
            a = np.pad(a, widths, _BOUNDARIES[boundary])  # type: ignore[call-overload]
        window = _window("valid", a.shape, b.shape)
    return convolution.convolve(a, b, window=window)


@implements(scipy.signal.convolve2d)
def convolve2d(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", boundary: str = "fill", fillvalue: ArrayLike = 0
) -> Array:
    return _in_two_dimensions(in1, in2, mode, boundary, fillvalue, late=False)


@implements(scipy.signal.correlate2d)
def correlate2d(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", boundary: str = "fill", fillvalue: ArrayLike = 0
) -> Array:
    return _in_two_dimensions(in1, np.flip(operand(in2).conj()), mode, boundary, fillvalue, late=True)


def _causal(taps: Array, x: Array) -> Array:
    return convolution.convolve(x, taps, window=(range(x.shape[-1]),))


def _deconvolve(a: Any, x: Any) -> Any:
    if a.ndim == 1:
        return scipy.signal.lfilter(np.ones(1, a.dtype), a, x) if x.size else x
    out = np.empty(*_deconvolved_type(a, x))
    a, x = (np.broadcast_to(z, (*out.shape[:-1], z.shape[-1])) for z in (a, x))
    for row in np.ndindex(out.shape[:-1]):  # SciPy takes one filter at a time
        out[row] = _deconvolve(a[row], x[row])
    return out


def _deconvolved_type(a: Type, x: Type) -> Type:
    return Type((*broadcast_shapes(a.shape[:-1], x.shape[:-1]), x.shape[-1]), x.dtype)


class _Deconvolve(Primitive):
    """The `y` for which `_causal(a, y)` is `x`: a triangular Toeplitz solve, whose transpose runs backwards in time."""

    differentiable = True

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return (True, False), needs_grad[0]

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Array, args: Sequence[Array], params: Params) -> Array:
        da, dx = tangents
        return self(args[0], dx if da is None else -_causal(da, out) if dx is None else dx - _causal(da, out))

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Array, args: Sequence[Array], params: Params
    ) -> Sequence[Array | None]:
        a, x = args
        g = flipped(self(a, flipped(g, 1)), 1)
        return (
            -convolution.cotangent(g, a.shape, out, (range(x.shape[-1]),)) if needs_grad[0] else None,
            unbroadcast(g, x.shape) if needs_grad[1] else None,
        )


deconvolve: Primitive = _Deconvolve(
    "deconvolve",
    _deconvolve,
    _deconvolved_type,
    lambda size, mapped, *args: batch_broadcasting(deconvolve, mapped, args, {}),
)


@implements(scipy.signal.lfilter)
def lfilter(b: ArrayLike, a: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike | None = None) -> Any:
    b, a, x, *state = map(inexact, promoted_arrays(b, a, x, *([] if zi is None else [zi])))
    b, a = (reshaped(taps, taps.shape or (1,)) for taps in (b, a))
    if a.ndim != 1 or b.ndim != 1 or not a.size or not b.size:
        raise ValueError("the coefficients b and a must be vectors that are not empty")
    if type(a) is np.ndarray and a[0] == 0:
        raise ValueError("the first coefficient of a must not be 0")
    axis, last = one_axis(axis, x.ndim), x.ndim - 1
    b, a, x = b / a[0], a / a[0], moved(x, axis, last)
    n, order = x.shape[-1], max(a.size, b.size) - 1
    if zi is None:
        return moved(_causal(b, x) if a.size == 1 else deconvolve(a, _causal(b, x)), last, axis)
    if state[0].ndim != x.ndim or state[0].shape[axis] != order:
        raise ValueError(f"Unexpected shape for zi: expected {x.ndim} axes, and length {order} along axis {axis}")
    # The filter's state holds what earlier samples contribute to the next `order` terms of b * x - a * y.
    start = broadcast_to(moved(state[0], axis, last), (*x.shape[:-1], order))
    driven = convolution.convolve(x, b, window=(range(n + order),)) + with_length(start, n + order, last)
    y = deconvolve(a, driven[..., :n])
    final = driven[..., n:] - convolution.convolve(y, a, window=(range(n, n + order),))
    return moved(y, last, axis), moved(final, last, axis)


@implements(scipy.signal.lfilter_zi)
def lfilter_zi(b: ArrayLike, a: ArrayLike) -> Array:
    """The filter's steady state: the state that a constant input of 1 leaves unchanged."""
    b, a = map(np.atleast_1d, map(inexact, promoted_arrays(b, a)))
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError("the coefficients b and a must be vectors")
    if RELEASE < (1, 18) and type(a) is np.ndarray and a.any():
        a = np.trim_zeros(a, "f")
    check_that(a[0] != 0, "the first coefficient of a must not be 0")
    check_that(np.sum(a) != 0, "the filter has no steady state, since sum(a) is 0", np.linalg.LinAlgError)
    b, a = (with_length(taps / a[0], max(a.size, b.size), 0) for taps in (b, a))
    return np.cumsum((b - a * np.sum(b) / np.sum(a))[:0:-1])[::-1]


@implements(scipy.signal.sosfilt)
def sosfilt(sos: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike | None = None) -> Any:
    sos, states = np.atleast_2d(operand(sos)), []
    if sos.shape[1:] != (6,) or (zi is not None and len(zi) != len(sos)):
        raise ValueError("sos must have shape (n_sections, 6), and zi must have a state for each section")
    check_that(sos[:, 3] == 1, "sos[:, 3] should be all ones")
    for i, section in enumerate(sos):
        x = lfilter(section[:3], section[3:], x, axis, None if zi is None else zi[i])
        if zi is not None:
            x, state = x
            states.append(state)
    return x if zi is None else (x, np.stack(states))


def _peak_mask(x: np.ndarray, **conditions: Any) -> np.ndarray:
    mask = np.zeros(x.shape, bool)
    for row in np.ndindex(x.shape[:-1]):
        mask[row][scipy.signal.find_peaks(x[row], **conditions)[0]] = True
    return mask


_peaks = stacked("peaks", _peak_mask, lambda x, **conditions: Type(x.shape, np.dtype(bool)))


class _PeakProperties(dict[str, Array]):
    def __missing__(self, name: str) -> NoReturn:
        raise unsupported(f"the property {name!r} of peaks", "Work it out from the signal, at their positions")


@implements_by_name(scipy.signal.find_peaks, aliases=True)
def find_peaks(x: ArrayLike, height: ArrayLike | None = None, **conditions: Any) -> tuple[Array, dict[str, Array]]:
    x, conditions = real_doubles(x), conditions | {"height": height}
    if x.ndim != 1 or not all(isinstance(c, numbers.Real | None) for c in tree.leaves(conditions)):
        raise unsupported("this call of find_peaks", "Pass a vector, and plain numbers for the conditions")
    peaks = np.flatnonzero(_peaks(stop_gradient(x), **conditions))
    return peaks, _PeakProperties({} if height is None else {"peak_heights": x[peaks]})


@implements(scipy.signal.normalize)
def normalize(b: ArrayLike, a: ArrayLike) -> tuple[Array, Array]:
    """Unlike SciPy's `normalize`, this keeps the leading zeros of a traced numerator, which may have derivatives."""
    b, a = np.atleast_1d(operand(b)), np.atleast_1d(operand(a))
    if type(b) is np.ndarray:
        b = scipy.signal.normalize(b, 1)[0]
    if type(a) is np.ndarray:
        a = np.trim_zeros(a, "f")
    else:
        check_that(a[:1] != 0, "a traced denominator starts with 0, where its order changes. Leave that term out")
    if a.ndim != 1 or not a.size or b.ndim > 2:
        raise ValueError("the denominator must be a vector that is not 0, and the numerator a vector or a matrix")
    return (b[0] if b.shape[:-1] == (1,) else b) / a[0], a / a[0]


borrow(scipy.signal, "freqresp lsim")
