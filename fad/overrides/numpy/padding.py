"""`np.pad`. Each mode extends one axis at a time, so the corners come from the axes padded before."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fad.array.creation import new_array
from fad.array.indexing import cut, taken
from fad.array.operands import converted, one_axis, operand
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import implements
from fad.core.tracing import concrete
from fad.primitives.movement import broadcast_to, concatenate
from fad.primitives.windows import embed

_STATISTICS: dict[str, Callable[..., Array]] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
_OPTION = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(["edge", "empty", "wrap"]),
    **dict.fromkeys(["reflect", "symmetric"], "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
}
_REVERSED = slice(None, None, -1)


def _widths(pad_width: ArrayLike, ndim: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        by_axis = {one_axis(axis, ndim): pair for axis, pair in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(ndim)]
    widths = concrete(operand(pad_width))
    if widths.dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if np.any(widths < 0):
        raise ValueError("index can't contain negative values")
    return _pairs(widths, ndim).tolist()


def _pairs(values: Array, ndim: int) -> Array:
    """A value for each end of each axis."""
    return np.broadcast_to(values, (ndim, 2))


@implements(np.pad)
def pad(
    array: ArrayLike, pad_width: ArrayLike, mode: str | Callable[..., object] = "constant", **options: Any
) -> Array:
    x = operand(array)
    widths = _widths(pad_width, x.ndim)
    if callable(mode):
        return _by_function(x, widths, mode, options)
    if mode not in _OPTION:
        raise ValueError(f"mode '{mode}' is not supported")
    if others := options.keys() - {_OPTION[mode]}:
        raise ValueError(f"unsupported keyword arguments for mode '{mode}': {others}")
    option = next(iter(options.values()), None)
    if mode in ("constant", "empty") and option is None:
        return _with_zeros(x, widths)
    if mode in ("constant", "linear_ramp", *_STATISTICS) and option is not None:
        option = _pairs(operand(option), x.ndim)
    for axis, pair in enumerate(widths):
        if mode != "constant" and not x.shape[axis] and any(pair):
            raise ValueError(f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'")
        if mode in ("reflect", "symmetric") and option == "odd":
            x = _odd_reflection(x, axis, pair, skip=mode == "reflect")
        elif any(pair):
            sides = [_margin(x, axis, end, pair[end], mode, option) for end in (0, 1)]
            x = concatenate(sides[0], x, sides[1], axis=axis)
    return x


def _with_zeros(x: Array, widths: list[list[int]]) -> Array:
    index = tuple(range(before, before + n) for n, (before, _) in zip(x.shape, widths, strict=True))
    return embed(x, index=index, shape=tuple(n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)))


def _by_function(x: Array, widths: list[list[int]], function: Callable[..., object], options: dict[str, Any]) -> Array:
    padded: ArrayLike = new_array(_with_zeros(x, widths), x, "C")
    for axis, pair in enumerate(widths):
        lines = np.moveaxis(padded, axis, -1)
        for position in np.ndindex(lines.shape[:-1]):
            function(lines[*position, ...], tuple(pair), axis, options)
    return padded


def _outermost(x: Array, axis: int, end: int, count: int) -> Array:
    """The first `count` elements along the axis if `end` is 0, and the last `count` if it is 1."""
    return cut(x, axis, slice(max(x.shape[axis] - count, 0), None) if end else slice(count))


def _margin(x: Array, axis: int, end: int, width: int, mode: str, option: Any) -> Array:
    """The padding before the axis if `end` is 0, and after it if `end` is 1."""
    n, shape = x.shape[axis], (*x.shape[:axis], width, *x.shape[axis + 1 :])
    if mode == "constant":
        return broadcast_to(converted(option[axis, end], x.dtype), shape)
    if mode == "edge" or not width:
        return broadcast_to(_outermost(x, axis, end, min(width, 1)), shape)
    if mode == "linear_ramp":
        edge, far = np.squeeze(_outermost(x, axis, end, 1), axis), 0 if option is None else option[axis, end]
        ramp = np.linspace(far, edge, width, endpoint=False, dtype=x.dtype, axis=axis)
        return cut(ramp, axis, _REVERSED) if end else ramp
    if mode in _STATISTICS:
        length = n if option is None else int(np.round(option[axis, end]))
        if length < 0:
            raise ValueError("index can't contain negative values")
        value = _STATISTICS[mode](_outermost(x, axis, end, length), axis, keepdims=True)
        rounded = np.rint(value) if x.dtype.kind in "iu" and value.dtype.kind == "f" else value
        return broadcast_to(converted(rounded, x.dtype), shape)
    if width >= n:  # NumPy pads the positions, and they select the values
        positions = np.pad(np.arange(n), width, mode)  # type: ignore[call-overload]
        return taken(x, positions[-width:] if end else positions[:width], axis)
    if mode == "wrap":
        return _outermost(x, axis, 1 - end, width)
    return _mirrored(x, axis, end, width, skip=mode == "reflect")


def _mirrored(x: Array, axis: int, end: int, width: int, skip: bool) -> Array:
    """The elements next to one end in reverse, with or without the outermost."""
    return cut(_outermost(_outermost(x, axis, end, width + skip), axis, 1 - end, width), axis, _REVERSED)


def _odd_reflection(x: Array, axis: int, pair: list[int], skip: bool) -> Array:
    """Point reflections in the outermost elements, repeated until the margins are full."""
    span = x.shape[axis] - skip
    if x.shape[axis] == 1:
        return concatenate(*[_margin(x, axis, 0, width, "edge", None) for width in (pair[0], 1, pair[1])], axis=axis)
    for end, width in enumerate(pair):
        for done in range(0, width, max(span, 1)):
            margin = 2 * _outermost(x, axis, end, 1) - _mirrored(x, axis, end, min(span, width - done), skip)
            x = concatenate(x, margin, axis=axis) if end else concatenate(margin, x, axis=axis)
    return x
