"""Views of the real and imaginary parts of a complex array."""

from __future__ import annotations

import numpy as np

from fad.array.complex_views import part_strides, real_part
from fad.array.operands import operand
from fad.array.views import assign, view
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.tracing import ARRAY
from fad.core.values import kind_of
from fad.primitives.arithmetic import from_parts, imaginary_part
from fad.primitives.movement import broadcast_to


@implements(np.real, aliases=True)
def real(val: ArrayLike) -> Array:
    x = operand(val)
    if x.dtype.kind != "c":
        return x
    if kind_of(x) is not ARRAY:
        return real_part(x)
    return view(x, real_part, lambda x, new: assign(x, from_parts(new, imaginary_part(x))), part_strides)


@implements(np.imag, aliases=True)
def imag(val: ArrayLike) -> Array:
    x = operand(val)
    if x.dtype.kind != "c":
        return view(x, lambda x: broadcast_to(x.dtype.type(0), x.shape))
    if kind_of(x) is not ARRAY:
        return imaginary_part(x)
    return view(x, imaginary_part, lambda x, new: assign(x, from_parts(real_part(x), new)), part_strides)
