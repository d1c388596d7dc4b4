"""`scipy.fft`: NumPy's transforms under SciPy's signatures, and the cosine and sine transforms."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.fft

from fad.array.operands import operand, unsupported
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.overrides.numpy import fft
from fad.overrides.numpy.fft import Transform
from fad.overrides.scipy.arguments import Axes
from fad.overrides.scipy.signatures import implements_by_name
from fad.primitives.fourier import OPPOSITE_NORM
from fad.primitives.rules import Linear, unary_linear


def _with_hints(transform: Transform) -> Transform:
    """Give a NumPy transform SciPy's signature, which adds performance hints that cannot change the result."""

    def hinted(
        x: ArrayLike,
        *args: Any,
        overwrite_x: bool = False,
        workers: int | None = None,
        plan: object = None,
        **options: Any,
    ) -> Array:
        if plan is not None:
            raise unsupported("a precomputed plan")
        return transform(x, *args[:3], **options)

    return hinted


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    implements(getattr(scipy.fft, _name))(_with_hints(getattr(fft, _name)))
for _name, _transform in fft.IN_DIMENSIONS.items():
    implements(getattr(scipy.fft, _name))(_with_hints(_transform))
implements(scipy.fft.fftshift)(fft.fftshift)
implements(scipy.fft.ifftshift)(fft.ifftshift)
implements_by_name(scipy.fft.fftfreq, refused="xp device")(lambda n, d=1.0: np.fft.fftfreq(operator.index(n)) / d)
implements_by_name(scipy.fft.rfftfreq, refused="xp device")(lambda n, d=1.0: np.fft.rfftfreq(operator.index(n)) / d)

_INVERSE_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}
#: For each family and type, the end elements that `orthogonalize` scales: the input's by √2, the result's by 1 / √2.
_ENDS: dict[tuple[str, int], tuple[list[int], list[int]]] = {
    ("dct", 1): ([0, -1], [0, -1]),
    ("dct", 2): ([], [0]),
    ("dct", 3): ([0], []),
    ("dst", 2): ([], [-1]),
    ("dst", 3): ([-1], []),
}

# The orthonormal DCT or DST. Its matrix is orthogonal, so the transpose rule is the inverse transform.
_orthogonal: Linear = unary_linear(
    "trigonometric_transform",
    lambda x, family, type, axis: getattr(scipy.fft, family)(x, type, axis=axis, norm="ortho"),
    lambda x, **params: x,
    lambda size, x, axis, **params: _orthogonal(x, axis=axis + 1, **params),
    lambda g, x, type, **params: _orthogonal(g, type=_INVERSE_TYPE[type], **params),
)


def _weighted(x: Array, axis: int, ends: list[int], weight: float) -> Array:
    weights = np.ones(x.shape[axis], np.finfo(x.dtype).dtype)
    weights[ends] = weight
    return x * weights.reshape(-1, *[1] * (x.ndim - axis - 1)) if ends else x


def _trigonometric(family: str, inverse: bool) -> tuple[Transform, Transform]:
    """The overrides of a DCT or DST: the one-dimensional transform, and the n-dimensional one."""

    def one(
        x: ArrayLike,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> Array:
        if type not in _INVERSE_TYPE:
            raise ValueError(f"invalid {family.upper()} type {type}; it must be 1, 2, 3 or 4")
        (x, axis), norm = fft.prepared(x, n, axis, np.float32), fft.checked_norm(norm)
        type, norm = (_INVERSE_TYPE[type], OPPOSITE_NORM[norm]) if inverse else (type, norm)
        period = 2 * (x.shape[axis] + (0 if type != 1 else -1 if family == "dct" else 1))
        if not period:
            raise ValueError("a DCT of type 1 needs at least 2 points")
        orthogonalize = norm == "ortho" if orthogonalize is None else orthogonalize
        before, after = ([], []) if orthogonalize else _ENDS.get((family, type), ([], []))
        x = _orthogonal(_weighted(x, axis, before, math.sqrt(0.5)), family=family, type=type, axis=axis)
        x = _weighted(x, axis, after, math.sqrt(2))
        return x if norm == "ortho" else x * period ** (0.5 if norm == "backward" else -0.5)

    def several(
        x: ArrayLike, type: int = 2, s: Sequence[int] | int | None = None, axes: Axes = None, *args: Any, **options: Any
    ) -> Array:
        x = operand(x)
        for n, axis in fft.lengths_and_axes(x, s, axes):
            x = one(x, type, n, axis, *args, **options)
        return x

    return one, several


for _name in ("dct", "idct", "dst", "idst"):
    for _suffix, _transform in zip(("", "n"), _trigonometric(_name[-3:], _name[0] == "i"), strict=True):
        implements(getattr(scipy.fft, _name + _suffix))(_transform)
