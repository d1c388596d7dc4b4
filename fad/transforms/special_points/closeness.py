"""The cheap test: is a switch close to changing sides? It is written in NumPy, so that it can be compiled too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.core.arrays import Array, ArrayLike
from fad.core.primitive import Params, Primitive
from fad.core.sites import COMPARISONS, EXTREMES, FINE, KINKS, ROUNDINGS, TINY
from fad.core.tracing import Tracer

_NEAR = 2e-4
_VERY_NEAR = 2e-6
_EXACT = frozenset({"equal", "not_equal"})
_INEQUALITIES = COMPARISONS - _EXACT
_FEW = 64  # more elements have some within `_NEAR` of anything by chance, so they are tested strictly


def margin(primitive: Primitive, args: Sequence[Array]) -> Array:
    """The quantity whose sign, or for a rounding whose size, decides which side a switch takes."""
    if primitive.name in COMPARISONS or primitive.name in EXTREMES:
        return args[0] - args[1]
    if primitive.name == "hypot":
        return np.abs(args[0]) + np.abs(args[1])
    return args[1] if primitive.name == "copysign" else args[0]


def _is_number(x: Array) -> bool:
    return type(x) is not Tracer and not x.shape


def _near(a: Array, b: ArrayLike, is_strict: bool, repeats: int = 1) -> ArrayLike:
    """Whether the operands of an inequality are nearly equal."""
    if _is_number(a) and not _is_number(b):
        a, b = b, a
    is_few = max(a.size, b.size) <= _FEW
    if is_few and not is_strict:
        if not _is_number(b):
            return np.abs(a - b) < _NEAR * (1 + np.abs(b))
        size = abs(float(b))
        return np.abs(a) <= (3 * size or _NEAR) if size <= TINY else np.abs(a - b) < _NEAR * (1 + size)
    gap = _VERY_NEAR * min(_FEW / (max(a.size, b.size, 1) * repeats), 1)  # so that chance meets it seldom in all
    if not _is_number(b):
        return np.abs(a - b) <= gap
    bound = float(b)
    tolerance = abs(math.remainder(bound, 1)) if math.isfinite(bound) else 0
    if 0 < tolerance <= TINY:  # as in `angle < 1e-9` or `cosine > 1 - 1e-9`
        return np.abs(a - b if abs(bound) > TINY else a) <= 3 * tolerance
    if is_few:  # a bisection ends this near, though seldom on the point
        return np.abs(a - b) <= gap
    return np.False_ if bound else a == b


def is_close(
    primitive: Primitive, args: Sequence[Array], params: Params, *, is_strict: bool = False, repeats: int = 1
) -> ArrayLike:
    """For each element, whether a tiny change of the operands may switch its side.

    A strict test looks only for ties and tolerances. It is cheaper, and is seldom met by chance, even if
    a loop `repeats` it.
    """
    name, x = primitive.name, args[0]
    if name in _EXACT or (name in COMPARISONS and x.dtype.kind == "c"):
        return x == args[1]
    if name in COMPARISONS:
        return _near(x, args[1], is_strict, repeats)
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
    return _near(x, x.dtype.type(0), is_strict, repeats)


_quietly_close = np.errstate(all="ignore")(is_close)


def count_close(primitive: Primitive, args: Sequence[Any], params: Params) -> int:
    """How many elements of a switch are close, for plain or batched operands."""
    if primitive.name in _INEQUALITIES and type(args[0]) is type(args[1]) is np.float64:  # as `_near`, but far quicker
        a, b = float(args[0]), float(args[1])
        return abs(a) <= 3 * abs(b) if 0 < abs(b) <= TINY else abs(a - b) < _NEAR * (1 + abs(b))
    if primitive.name in _INEQUALITIES and args[0].dtype.kind == "f" and _is_number(b := args[1]) and math.isfinite(b):
        close = _near(args[0], b, is_strict=False)  # which can give no floating-point warning
    else:
        close = _quietly_close(primitive, args, params)
    while type(close) is Tracer:
        close = close._inner
    return int(np.count_nonzero(close)) if close.shape else int(bool(close))


def count_zeros(primitive: Primitive, x: Any) -> int:
    """How many of a few lengths that are being compared are 0. The other operand may be a relative tolerance."""
    if primitive.name not in _INEQUALITIES or x.size > _FEW:
        return 0
    while type(x) is Tracer:
        x = x._inner
    return x.size - np.count_nonzero(x) if x.shape else not x
