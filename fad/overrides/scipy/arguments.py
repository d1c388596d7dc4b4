"""Converts arguments as SciPy does, which is mostly to double precision, and binds them to their names."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fad.array.operands import converted, operand, unsupported
from fad.core.arrays import Array, ArrayLike

Axes = int | Sequence[int] | None
"""One axis, several, or `None` for all of them."""


def doubles(x: ArrayLike) -> Array:
    """`x` as an array of float64, or of complex128 if it is complex."""
    x = operand(x)
    return converted(x, np.complex128 if x.dtype.kind == "c" else np.float64)


def real_doubles(x: ArrayLike) -> Array:
    """`x` as an array of float64. A complex `x` is refused."""
    if (x := doubles(x)).dtype.kind == "c":
        raise unsupported("a complex value for this argument", "Pass its real part")
    return x


def by_name(signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All the arguments of a call by parameter name, defaults included."""
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(zip(signature.parameters, bound.args, strict=False)) | bound.kwargs
