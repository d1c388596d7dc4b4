"""Views of the real and imaginary parts of a complex array."""

from __future__ import annotations

from typing import Any

import numpy as np

from fad.core.tracing import ARRAY, Array, Tracer
from fad.core.twins import twin
from fad.numpy.operands import operand
from fad.numpy.views import assign, view
from fad.primitives.arithmetic import from_parts, imaginary_part
from fad.primitives.elementwise import as_dtype
from fad.primitives.movement import Shape, broadcast_to, reshaped


def _real_part(x: Array) -> Array:
    return as_dtype(x, np.finfo(x.dtype).dtype)


def _part_strides(strides: Shape) -> Shape:
    return tuple([2 * stride for stride in strides])


@twin(np.real, aliases=True)
def real(val: Any) -> Array:
    x = operand(val)
    if x.dtype.kind != "c":
        return x
    if x.kind is not ARRAY:
        return _real_part(x)
    return view(x, _real_part, lambda x, new: assign(x, from_parts(new, imaginary_part(x))), _part_strides)


@twin(np.imag, aliases=True)
def imag(val: Any) -> Array:
    x = operand(val)
    if x.dtype.kind != "c":
        return view(x, lambda x: broadcast_to(x.dtype.type(0), x.shape))
    if x.kind is not ARRAY:
        return imaginary_part(x)
    return view(x, imaginary_part, lambda x, new: assign(x, from_parts(_real_part(x), new)), _part_strides)


def as_pairs(x: Tracer) -> Array:
    """A view of a complex array in which the real and imaginary parts alternate along the last axis."""
    return view(x, _interleaved, lambda x, new: assign(x, _paired(new)), lambda s: (*_part_strides(s[:-1]), 1))


def as_complex(x: Tracer) -> Array:
    """The opposite of `as_pairs`."""
    return view(x, _paired, lambda x, new: assign(x, _interleaved(new)), lambda s: (*[n // 2 for n in s[:-1]], 1))


def _interleaved(z: Array) -> Array:
    return reshaped(np.stack([_real_part(z), imaginary_part(z)], -1), (*z.shape[:-1], 2 * z.shape[-1]))


def _paired(x: Array) -> Array:
    return from_parts(x[..., ::2], x[..., 1::2])
