"""NumPy's functions on arrays whose length is traced. Each fills the padding with a value that leaves no mark."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.core.tracing import as_tracer
from fad.primitives.checks import check_that
from fad.transforms.regions.ragged import (
    FUNCTIONS,
    Extent,
    Ragged,
    as_ragged,
    elementwise,
    moved_to,
    ragged_or_plain,
    refuse,
)
from fad.transforms.regions.ranges import extremes
from fad.transforms.regions.slicing import as_int64, at_least, subscript
from fad.transforms.regions.stager import current_stager

_ALL = slice(None)


def _product(a: Any, b: Any) -> Any:
    a, b = as_ragged(a), as_ragged(b)
    if not (1 <= a.ndim <= 2 and 1 <= b.ndim <= 2):
        refuse("a product of more than two dimensions")
    left, right = a.padded, b.padded
    if (target := min(filter(None, (a.extents[-1], b.extents[0])), key=lambda x: x.size, default=None)) is not None:
        left, right = (
            x.padded if x.extents[axis] is target else moved_to(x.padded, axis, x.extents[axis], target)
            for x, axis in ((a, a.ndim - 1), (b, 0))
        )
        valid = target.valid()
        left = np.where(valid, left, left.dtype.type(0))
        right = np.where(valid.reshape(-1, *[1] * (b.ndim - 1)), right, right.dtype.type(0))
    return ragged_or_plain(left @ right, a.extents[:-1] + b.extents[1:])


def _outer(a: Any, b: Any) -> Any:
    a, b = as_ragged(a), as_ragged(b)
    return Ragged(np.outer(a.padded, b.padded), a.extents + b.extents) if a.ndim == b.ndim == 1 else refuse("outer")


def _axes(x: Ragged, axis: Any) -> list[int]:
    return (
        list(range(x.ndim)) if axis is None else [range(x.ndim)[k] for k in (axis if type(axis) is tuple else [axis])]
    )


def _count(x: Ragged, axes: Sequence[int]) -> Any:
    return math.prod([x.shape[axis] for axis in axes[1:]], start=x.shape[axes[0]])


def _extreme_of(dtype: np.dtype[Any], sign: int) -> Any:
    if dtype.kind not in "fiu":
        refuse(f"an extreme of {dtype}")
    return sign * np.inf if dtype.kind == "f" else np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min


def _reduction(f: Callable[..., Any], identity: Any, *, is_extreme: bool = False) -> Callable[..., Any]:
    def reduce(x: Ragged, axis: Any = None, *, keepdims: bool = False) -> Any:
        axes = _axes(x, axis)
        if is_extreme:
            check_that(_count(x, axes) > 0, f"{f.__name__} of an empty slice or selection", IndexError)
        data = x.filled(_extreme_of(x.dtype, identity) if is_extreme else identity, axes)
        kept = [None if k in axes else extent for k, extent in enumerate(x.extents) if keepdims or k not in axes]
        return ragged_or_plain(f(data, axis=axis, keepdims=keepdims), kept)

    return reduce


_sum = _reduction(np.sum, 0)


def _mean(x: Ragged, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _sum(x if x.dtype.kind in "fc" else x.astype(float), axis, keepdims=keepdims) / _count(x, _axes(x, axis))


def _variance(x: Ragged, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    deviations = x - _mean(x, axis, keepdims=True)
    squares = np.real(deviations * np.conjugate(deviations)) if x.dtype.kind == "c" else deviations * deviations
    freedom = _count(x, _axes(x, axis)) - ddof
    return _sum(squares, axis, keepdims=keepdims) / (freedom * (freedom > 0))


def _position(f: Callable[..., Any], sign: int) -> Callable[..., Any]:
    def position(x: Ragged) -> Any:
        if x.ndim != 1 or (extent := x.extents[0]) is None or extent.mask is not None:
            refuse(f.__name__)
        check_that(extent.length > 0, f"{f.__name__} of an empty slice", IndexError)
        return np.maximum(f(x.filled(_extreme_of(x.dtype, sign), [0])) - extent.start, 0)

    return position


def _cumulative(f: Callable[..., Any], identity: int) -> Callable[..., Any]:
    return lambda x: Ragged(f(x.filled(identity, [0])), x.extents) if x.ndim == 1 else refuse(f.__name__)


def _along(x: Ragged, axis: int, entry: slice) -> Any:
    stager = current_stager()
    assert stager is not None
    return subscript(stager, x, (*[_ALL] * _axes(x, axis)[0], entry))


def _flip(x: Ragged, axis: Any = None) -> Any:
    for k in _axes(x, axis):
        x = _along(x, k, slice(None, None, -1))
    return x


def _diff(x: Ragged, *, axis: int = -1) -> Any:
    if x.dtype.kind == "b":
        refuse("diff of booleans")
    return _along(x, axis, slice(1, None)) - _along(x, axis, slice(-1))


def _trapezoid(y: Ragged, x: Any = None, dx: Any = 1.0) -> Any:
    if y.ndim != 1 or np.ndim(x) > 1:
        refuse("trapezoid in several dimensions")
    heights = _along(y, 0, slice(1, None)) + _along(y, 0, slice(-1))
    return np.sum((dx if x is None else np.diff(x)) * heights / 2.0)


def _norm(x: Ragged, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None and (len(_axes(x, axis)) != 1 or ord not in (1, 2, np.inf)):
        refuse("this norm")
    return _reduction(functools.partial(np.linalg.norm, ord=ord), 0)(x, axis, keepdims=keepdims)


def _skipping_nans(f: Callable[..., Any]) -> Callable[..., Any]:
    reduce = _reduction(f, np.nan)
    return lambda x, *args, **options: reduce(x, *args, **options) if x.dtype.kind == "f" else refuse(f.__name__)


def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = list(zip(inputs.split(","), map(as_ragged, operands), strict=True))
    if "." in inputs or not all(len(set(letters)) == len(letters) == x.ndim for letters, x in terms):
        refuse("these subscripts of einsum")
    if not arrow:
        output = "".join(sorted([letter for letter in inputs if letter != "," and inputs.count(letter) == 1]))
    found = [(letter, extent) for letters, x in terms for letter, extent in zip(letters, x.extents) if extent]
    targets = dict(sorted(found, key=lambda pair: -pair[1].size))  # the smallest for each letter
    padded = []
    for letters, x in terms:
        data = x.padded
        for axis, letter in enumerate(letters):
            if letter in targets and x.extents[axis] is not targets[letter]:
                data = moved_to(data, axis, x.extents[axis], targets[letter])
        padded.append(Ragged(data, list(map(targets.get, letters))).filled(0, range(x.ndim)))
    return ragged_or_plain(np.einsum(f"{inputs}->{output}", *padded, optimize=optimize), list(map(targets.get, output)))


def _like(f: Callable[..., Any]) -> Callable[..., Any]:
    def like(x: Ragged, *args: Any, dtype: Any = None) -> Any:
        if any(map(np.ndim, args[: f is np.full_like])):
            refuse("full_like with an array")
        return Ragged(as_tracer(f(as_tracer(np.zeros(x.padded.shape, x.dtype)), *args, dtype=dtype)), x.extents)

    return like


def _nonzero(x: Any) -> Any:
    """The positions of a vector's true elements."""
    x = as_ragged(x)
    if x.ndim != 1 or (x.extents[0] and x.extents[0].mask is not None):
        refuse("nonzero")
    mask, size = x.filled(0, [0]) != 0, x.padded.size
    positions = np.arange(size) - (x.extents[0].start if x.extents[0] else 0)
    return Ragged(as_tracer(positions), [Extent(size, np.sum(mask), mask=mask)])


def extent_of(length: Any) -> Extent | None:
    """For a new axis of a traced length. `None` if nothing bounds that."""
    length = at_least(as_int64(length), np.int64(0))
    return Extent(ends[1], length) if (ends := extremes(length)) is not None else None


_VERSIONS: dict[Any, Callable[..., Any]] = {
    np.sum: _sum,
    np.prod: _reduction(np.prod, 1),
    np.any: _reduction(np.any, 0),
    np.all: _reduction(np.all, 1),
    np.count_nonzero: _reduction(np.count_nonzero, 0),
    np.linalg.norm: _norm,
    **{f: _skipping_nans(f) for f in (np.nansum, np.nanmean, np.nanprod)},
    **dict.fromkeys([np.max, np.amax], _reduction(np.max, -1, is_extreme=True)),
    **dict.fromkeys([np.min, np.amin], _reduction(np.min, 1, is_extreme=True)),
    np.mean: _mean,
    np.var: _variance,
    np.std: lambda *args, **options: np.sqrt(_variance(*args, **options)),
    np.argmax: _position(np.argmax, -1),
    np.argmin: _position(np.argmin, 1),
    np.cumsum: _cumulative(np.cumsum, 0),
    np.cumprod: _cumulative(np.cumprod, 1),
    np.diff: _diff,
    np.trapezoid: _trapezoid,
    np.flip: _flip,
    np.transpose: operator.attrgetter("T"),
    **dict.fromkeys([np.dot, np.matmul], _product),
    np.vdot: lambda a, b: _product(np.conjugate(a), b) if np.ndim(a) == np.ndim(b) == 1 else refuse("vdot"),
    np.einsum: _einsum,
    np.inner: lambda a, b: _product(a, b.T),
    np.outer: _outer,
    np.where: lambda condition, *values: (
        elementwise(np.where, condition, *values) if values else (_nonzero(condition),)
    ),
    np.nonzero: lambda x: (_nonzero(x),),
    np.flatnonzero: _nonzero,
    **{f: _like(f) for f in (np.zeros_like, np.ones_like, np.empty_like, np.full_like)},
    **{f: functools.partial(elementwise, f) for f in (np.clip, np.real, np.imag, np.copy, np.sinc, np.angle)},
    **{f: operator.attrgetter(f.__name__) for f in (np.shape, np.size, np.ndim)},
}
FUNCTIONS.update(_VERSIONS)
