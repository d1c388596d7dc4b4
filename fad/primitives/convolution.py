"""Convolution by direct sums: a window of `out[k] = sum(a[i] * b[k - i])`, in any number of dimensions.

`window` has a range of consecutive k for each of the last axes; it may reach beyond the last non-zero result. The axes
before those are a batch, and broadcast. Both cotangents are such windows too, so they cost what the result does.
"""

from __future__ import annotations

import functools
import itertools
import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.primitive import Flags, Params, Primitive
from fad.primitives.absorbing import absorbing_product, flagged
from fad.primitives.elementwise import batch_broadcasting, broadcast_shapes
from fad.primitives.linalg.stacks import total
from fad.primitives.movement import Shape, unbroadcast
from fad.primitives.summation import LONGEST_PRODUCT, is_too_long, widened
from fad.primitives.windows import slice_, window_shape

Window = tuple[range, ...]


def _abstract(a: Array | Type, b: Array | Type, *, window: Window, absorbing: Flags | None = None) -> Type:
    n = len(window)
    return Type((*broadcast_shapes(a.shape[:-n], b.shape[:-n]), *window_shape(window)), a.dtype)


def _of_vectors(a: np.ndarray, b: np.ndarray, window: range) -> np.ndarray:
    """A window of the convolution of two vectors, where `a` is no shorter than `b`."""
    if len(window) >= len(a) and window.start >= 0 and window.stop < len(a) + len(b):
        return np.convolve(a, b)[window.start : window.stop]
    first = window.start - len(b) + 1  # of the elements of `a` that the window reads
    read = np.zeros(window.stop - first, a.dtype)
    read[max(-first, 0) : max(len(a) - first, 0)] = a[max(first, 0) : max(window.stop, 0)]
    return np.convolve(read, b, "valid")


def _by_rows(out: np.ndarray, a: np.ndarray, b: np.ndarray, window: Window) -> None:
    a, b = (np.broadcast_to(x, (*out.shape[:-1], x.shape[-1])) for x in (a, b))
    for row in np.ndindex(out.shape[:-1]):
        out[row] = _of_vectors(a[row], b[row], window[0])


def _overlap(start: int, length: int, size: int) -> tuple[slice, slice]:
    """The intersection of `range(start, start + length)` with an axis of `size`, as a slice of each of the two."""
    low, high = max(start, 0), max(min(start + length, size), start, 0)
    return slice(low - start, high - start), slice(low, high)


def _by_taps(out: np.ndarray, a: np.ndarray, b: np.ndarray, window: Window) -> None:
    n = len(window)
    for tap in np.ndindex(b.shape[-n:]):
        here, there = zip(*[_overlap(w.start - j, len(w), m) for w, j, m in zip(window, tap, a.shape[-n:])])
        out[..., *here] += a[..., *there] * b[..., *tap, *[None] * n]


def _by_results(out: np.ndarray, a: np.ndarray, b: Array, window: Window) -> None:
    n = len(window)
    b, summed = b[..., *[slice(None, None, -1)] * n], string.ascii_letters[:n]
    for place, k in zip(np.ndindex(out.shape[-n:]), itertools.product(*window)):
        here, there = zip(*[_overlap(i - m + 1, m, size) for i, m, size in zip(k, b.shape[-n:], a.shape[-n:])])
        out[..., *place] = np.einsum(f"...{summed},...{summed}->...", a[..., *there], b[..., *here])


def _convolve(a: np.ndarray, b: np.ndarray, *, window: Window, absorbing: Flags | None = None) -> np.ndarray:
    if absorbing:
        return absorbing_product(functools.partial(_convolve, window=window), a, b, absorbing)
    n = len(window)
    if is_too_long(min(math.prod(a.shape[-n:]), math.prod(b.shape[-n:])), a.dtype, LONGEST_PRODUCT):
        return _convolve(widened(a), widened(b), window=window).astype(a.dtype)
    out = np.zeros(*_abstract(a, b, window=window))
    if math.prod(a.shape[-n:]) < math.prod(b.shape[-n:]):
        a, b = b, a
    # Loop in Python over the rows, the taps or the results, whichever are fewest. NumPy vectorises the rest.
    steps = {_by_rows: math.prod(out.shape[:-1])} if n == 1 else {}
    steps |= {_by_taps: math.prod(b.shape[-n:]), _by_results: math.prod(out.shape[-n:])}
    if out.size and a.size and b.size:
        min(steps, key=steps.__getitem__)(out, a, b, window)
    return out


def _batch(size: int, mapped: Flags, *args: Array, **params: Any) -> Array:
    return batch_broadcasting(convolve, mapped, args, params)


def flipped(x: Array, n: int) -> Array:
    """`x` with its last `n` axes reversed."""
    return slice_(x, index=(*map(range, x.shape[:-n]), *[range(m)[::-1] for m in x.shape[-n:]]))


def cotangent(g: Array, shape: Shape, other: Array, window: Window, absorbing: Flags = (True, False)) -> Array:
    """The cotangent of an operand of `shape`, given the cotangent `g` of its convolution with `other`."""
    n = len(window)
    starts = [m - 1 - w.start for m, w in zip(other.shape[-n:], window, strict=True)]
    back = tuple([range(start, start + m) for start, m in zip(starts, shape[-n:], strict=True)])
    return unbroadcast(convolve(g, flipped(other, n), window=back, absorbing=absorbing), shape)


def _derivative_first(params: Params, position: int) -> Flags:
    """The `absorbing` of the convolution of a derivative for the operand at `position` with the other operand."""
    return True, flagged(params, position)[1 - position]


class _Convolve(Primitive):
    differentiable = True

    @override
    def needs(self, needs_grad: Flags) -> tuple[Flags, bool]:
        return needs_grad[::-1], False

    @override
    def jvp(self, tangents: Sequence[Array | None], out: Any, args: Sequence[Array], params: Params) -> Array | None:
        given = [(d, args[1 - i], _derivative_first(params, i)) for i, d in enumerate(tangents) if d is not None]
        return total(*[self(d, other, window=params["window"], absorbing=flags) for d, other, flags in given])

    @override
    def vjp(
        self, g: Array, needs_grad: Flags, out: Any, args: Sequence[Array], params: Params
    ) -> Sequence[Array | None]:
        return [
            cotangent(g, args[i].shape, args[1 - i], params["window"], _derivative_first(params, i))
            if needs_grad[i]
            else None
            for i in (0, 1)
        ]


convolve: Primitive = _Convolve("convolve", _convolve, _abstract, _batch)
