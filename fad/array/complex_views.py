"""Views of a complex array as pairs of real numbers, and back."""

from __future__ import annotations

import numpy as np

from fad.array.views import assign, view
from fad.core.arrays import Array
from fad.core.tracing import Tracer
from fad.primitives.arithmetic import from_parts, imaginary_part
from fad.primitives.elementwise import as_dtype
from fad.primitives.movement import Shape, reshaped


def real_part(x: Array) -> Array:
    return as_dtype(x, np.finfo(x.dtype).dtype)


def part_strides(strides: Shape) -> Shape:
    """The strides of `z.real` or `z.imag`, in real elements, given those of `z` in complex elements."""
    return tuple([2 * stride for stride in strides])


def as_pairs(x: Tracer) -> Array:
    """A view of a complex array in which the real and imaginary parts alternate along the last axis."""
    return view(x, _interleaved, lambda x, new: assign(x, _paired(new)), lambda s: (*part_strides(s[:-1]), 1))


def as_complex(x: Tracer) -> Array:
    """The inverse of `as_pairs`."""
    return view(x, _paired, lambda x, new: assign(x, _interleaved(new)), lambda s: (*[n // 2 for n in s[:-1]], 1))


def _interleaved(z: Array) -> Array:
    return reshaped(np.stack([real_part(z), imaginary_part(z)], -1), (*z.shape[:-1], 2 * z.shape[-1]))


def _paired(x: Array) -> Array:
    return from_parts(x[..., ::2], x[..., 1::2])
