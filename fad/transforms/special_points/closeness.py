"""The cheap test: is a switch close to changing sides? It is written in NumPy, so that it can be compiled too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.core.arrays import Array, ArrayLike
from fad.core.primitive import Params, Primitive
from fad.core.sites import COMPARISONS, EXTREMES, FINE, KINKS, ROUNDINGS, TINY
from fad.core.tracing import Tracer

_NEAR = 2e-4
_FEW = 64  # a larger array has elements within `_NEAR` of anything by chance, so it is tested more strictly
_VERY_NEAR = 1e-8


def margin(primitive: Primitive, args: Sequence[Array]) -> Array:
    """The quantity whose sign, or for a rounding whose size, decides which side a switch takes."""
    if primitive.name in COMPARISONS or primitive.name in EXTREMES:
        return args[0] - args[1]
    if primitive.name == "hypot":
        return np.abs(args[0]) + np.abs(args[1])
    return args[1] if primitive.name == "copysign" else args[0]


def _is_number(x: Array) -> bool:
    return type(x) is not Tracer and not x.shape


def _near(a: Array, b: ArrayLike, constant: Sequence[bool]) -> ArrayLike:
    """Whether the operands of an inequality are nearly equal, or one is 0 and the other may be a tolerance."""
    if constant[0] and not constant[1]:
        return _near(b, a, constant[::-1])
    is_few = max(a.size, b.size) <= _FEW
    relative, absolute = (_NEAR, _NEAR) if is_few else (_VERY_NEAR, 0.0)
    if constant[1] and _is_number(b):
        size = abs(float(b))
        if size == np.inf:
            return np.False_
        reach = absolute + size * (2 if size <= TINY else relative)
        if not reach:
            return a == 0
        close = np.abs(a - b if size else a) <= reach
        return close | (a == 0) if is_few and size > TINY else close
    close = (np.abs(a - b) < relative * np.abs(b) + absolute) | (a == 0)
    return close if constant[1] else close | (b == 0)


def is_close(primitive: Primitive, args: Sequence[Array], params: Params, constant: Sequence[bool]) -> ArrayLike:
    """For each element, whether a tiny change of the operands that are not `constant` may switch its side."""
    name, x = primitive.name, args[0]
    if name in ("equal", "not_equal") or (name in COMPARISONS and x.dtype.kind == "c"):
        return x == args[1]
    if name in COMPARISONS:
        return _near(x, args[1], constant)
    if name in ROUNDINGS or (name == "cast" and params["dtype"].kind != "b"):
        digits: Any = args[1] if name == "round_decimal" and _is_number(args[1]) else params.get("decimals", 0)
        return np.abs(x) >= (0 if digits >= 5 else FINE * 10.0 ** min(-int(digits), 30))
    if name in EXTREMES:
        for value, clamp in (args, args[::-1]):
            if _is_number(clamp) and 0 < abs(clamp) <= TINY:
                return np.abs(value) <= abs(clamp)
        return x == args[1]
    if name in KINKS or name in ("cast", "copysign") or x.dtype.kind == "c":
        return margin(primitive, args) == 0
    return _near(x, x.dtype.type(0), (False, True))


def likely_constants(args: Sequence[Array]) -> list[bool]:
    """Which operands to take as constant where that is not known, as in a loop's body: a scalar on the right."""
    return [i > 0 and not x.shape for i, x in enumerate(args)]


def count_close(primitive: Primitive, args: Sequence[Any], params: Params, constant: Sequence[bool]) -> int:
    """How many elements of a switch are close, for plain or batched operands."""
    if primitive.name in COMPARISONS and type(args[0]) is type(args[1]) is np.float64:
        a, b = float(args[0]), float(args[1])
        if abs(a - b) > _NEAR * (3 + abs(b)) and (a or constant[0]) and (b or constant[1]):
            return 0  # the usual case, at a tenth of the cost
    with np.errstate(all="ignore"):
        close = is_close(primitive, args, params, constant)
    while type(close) is Tracer:
        close = close._inner
    return int(np.count_nonzero(close))
