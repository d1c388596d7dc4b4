"""Arrays whose length is traced, such as `x[:i]` and `x[mask]`: a padded array, and the part of it that is valid.

Only the operations that are listed here are known to ignore the padding. Any other use is an obstacle.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fad.array.indexing import taken
from fad.array.integers import weak_int
from fad.array.operands import operand, weak_type
from fad.array.operators import ARITHMETIC, COMPARISON_OPERATORS
from fad.core.tracing import Tracer, as_tracer
from fad.primitives.checks import check_that
from fad.transforms.regions.obstacles import Obstacle
from fad.transforms.regions.ranges import are_same, extremes

_ZERO = np.int64(0)


class Extent(NamedTuple):
    """The valid part of an axis of `size` elements: `length` of them, from `start` on or where `mask` is true."""

    size: int
    length: Any
    start: Any = _ZERO
    mask: Any = None

    def valid(self) -> Any:
        if self.mask is not None:
            return self.mask
        positions = np.arange(self.size)
        if self.start is _ZERO:
            return positions < self.length
        return (positions >= self.start) & (positions < self.start + self.length)


def window(start: Any, length: int, size: int) -> Any:
    """`length` positions from `start`, moved if need be to lie within `size`, so that a compiler needs no check."""
    return np.minimum(np.maximum(start, 0), size - length) + np.arange(length)


def refuse(what: str) -> NoReturn:
    raise Obstacle(f"it uses {what} on a slice or a selection whose length varies")


class Ragged:
    """`data` with an `Extent` for each axis that is padded. If `data` is a view, writes go through to its array."""

    __slots__ = ("data", "extents")
    _is_ragged = True
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, data: Any, extents: Sequence[Extent | None]) -> None:
        self.data, self.extents = data, tuple(extents)

    dtype = property(lambda self: self.data.dtype)
    ndim = property(lambda self: len(self.extents))
    size = property(lambda self: math.prod(self.shape))
    T = property(lambda self: Ragged(self.data.T, self.extents[::-1]))
    real = property(lambda self: Ragged(self.data.real, self.extents))
    imag = property(lambda self: Ragged(self.data.imag, self.extents))

    @property
    def shape(self) -> tuple[Any, ...]:
        pairs = zip(self.data.shape, self.extents, strict=True)
        return tuple([n if extent is None else weak_int(extent.length, (0, n)) for n, extent in pairs])

    def valid(self, axes: Sequence[int]) -> Any:
        """Where the elements are valid along these axes, in a shape that broadcasts with `data`."""
        extents = [(axis, extent) for axis in axes if (extent := self.extents[axis]) is not None]
        masks = [extent.valid().reshape(-1, *[1] * (self.ndim - 1 - axis)) for axis, extent in extents]
        return functools.reduce(operator.and_, masks) if masks else None

    def filled(self, value: Any, axes: Sequence[int]) -> Any:
        valid = self.valid(axes)
        return self.data if valid is None else np.where(valid, self.data, self.dtype.type(value))

    def assign(self, value: Any) -> None:
        """`self[...] = value`."""
        (_, new), _ = aligned([self, value], keeps_first=True)
        self.data[...] = np.where(self.valid(range(self.ndim)), operand(new).astype(self.dtype), self.data)

    def copy(self) -> Ragged:
        return Ragged(self.data.copy(), self.extents)

    def astype(self, dtype: Any) -> Ragged:
        return Ragged(self.data.astype(dtype), self.extents)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout != 1 or (ufunc.signature and ufunc is not np.matmul):
            refuse(f"this call of {ufunc.__name__}")
        return _product(*args) if ufunc is np.matmul else _elementwise(ufunc, *args)

    def __array_function__(self, f: Any, types: Any, args: Any, options: Any) -> Any:
        if f not in FUNCTIONS:
            refuse(f.__name__)
        return FUNCTIONS[f](*args, **options)

    def __getattr__(self, name: str) -> Any:
        if (f := getattr(np, name, None)) is not None and name[0] != "_" and f in FUNCTIONS:
            return functools.partial(FUNCTIONS[f], self)
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(name)


def ragged_or_plain(data: Any, extents: Sequence[Extent | None]) -> Any:
    return Ragged(as_tracer(data) if type(data) is not Tracer else data, extents) if any(extents) else data


def _as_ragged(x: Any) -> Ragged:
    return x if type(x) is Ragged else Ragged(data := operand(x), [None] * len(data.shape))


def _moved_to(data: Any, axis: int, own: Extent | None, target: Extent) -> Any:
    """`data` with the valid part of an axis where that of `target` is. The two must be of one length."""
    own = own or Extent(data.shape[axis], np.int64(data.shape[axis]))
    if (own.mask is None) != (target.mask is None) or (own.mask is not None and own.size != target.size):
        refuse("another array")
    sizes = (own.length, target.length) if own.mask is None else (own.mask, target.mask)
    if not are_same(*sizes):
        check_that(sizes[0] == sizes[1], "two slices or selections whose lengths vary do not match", IndexError)
    if own.size == target.size and are_same(own.start, target.start):
        return data
    shift = own.start - target.start
    least, most = extremes(shift) or (-target.size, own.size)
    before, after = max(-least, 0), max(most + target.size - own.size, 0)
    padding = [np.zeros((*data.shape[:axis], n, *data.shape[axis + 1 :]), data.dtype) for n in (before, after)]
    padded = np.concatenate([padding[0], data, padding[1]], axis) if before or after else data
    return taken(padded, window(shift + before, target.size, padded.shape[axis]), axis)


def aligned(args: Sequence[Any], *, keeps_first: bool = False) -> tuple[list[Any], list[Extent | None]]:
    """The padded operands of an elementwise operation, and the extents of its result."""
    arrays = {i: _as_ragged(x) for i, x in enumerate(args) if x is not None and not weak_type(x)}
    values = [arrays[i].data if i in arrays else x for i, x in enumerate(args)]
    extents: list[Extent | None] = []
    for axis in range(-max(x.ndim for x in arrays.values()), 0):
        own = {i: x.extents[axis] for i, x in arrays.items() if x.ndim >= -axis}
        padded = list(filter(None, own.values()))
        target = min(padded, key=lambda extent: extent.size, default=None)
        if keeps_first and target is not None:
            target = own.get(0) or refuse("an array of fixed length")
        extents.append(target)
        for i, extent in own.items():
            if target is not None and extent is not target and (extent or values[i].shape[axis] != 1):
                values[i] = _moved_to(values[i], arrays[i].ndim + axis, extent, target)
    return values, extents


def _elementwise(f: Callable[..., Any], *args: Any) -> Any:
    values, extents = aligned(args)
    return ragged_or_plain(f(*values), extents)


def _product(a: Any, b: Any) -> Any:
    a, b = _as_ragged(a), _as_ragged(b)
    if not (1 <= a.ndim <= 2 and 1 <= b.ndim <= 2):
        refuse("a product of more than two dimensions")
    left, right = a.data, b.data
    if (target := min(filter(None, (a.extents[-1], b.extents[0])), key=lambda x: x.size, default=None)) is not None:
        left, right = (
            x.data if x.extents[axis] is target else _moved_to(x.data, axis, x.extents[axis], target)
            for x, axis in ((a, a.ndim - 1), (b, 0))
        )
        valid = target.valid()
        left = np.where(valid, left, left.dtype.type(0))
        right = np.where(valid.reshape(-1, *[1] * (b.ndim - 1)), right, right.dtype.type(0))
    return ragged_or_plain(left @ right, a.extents[:-1] + b.extents[1:])


def _outer(a: Any, b: Any) -> Any:
    a, b = _as_ragged(a), _as_ragged(b)
    return Ragged(np.outer(a.data, b.data), a.extents + b.extents) if a.ndim == b.ndim == 1 else refuse("outer")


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


def _reduction(f: Callable[..., Any], identity: int, *, is_extreme: bool = False) -> Callable[..., Any]:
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


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.sum: _sum,
    np.prod: _reduction(np.prod, 1),
    np.any: _reduction(np.any, 0),
    np.all: _reduction(np.all, 1),
    np.count_nonzero: _reduction(np.count_nonzero, 0),
    np.linalg.norm: lambda x, *, axis=None: _reduction(np.linalg.norm, 0)(x, axis),
    **dict.fromkeys([np.max, np.amax], _reduction(np.max, -1, is_extreme=True)),
    **dict.fromkeys([np.min, np.amin], _reduction(np.min, 1, is_extreme=True)),
    np.mean: _mean,
    np.var: _variance,
    np.std: lambda *args, **options: np.sqrt(_variance(*args, **options)),
    np.argmax: _position(np.argmax, -1),
    np.argmin: _position(np.argmin, 1),
    np.cumsum: _cumulative(np.cumsum, 0),
    np.cumprod: _cumulative(np.cumprod, 1),
    np.dot: _product,
    np.inner: lambda a, b: _product(a, b.T),
    np.outer: _outer,
    np.where: lambda condition, a, b: _elementwise(np.where, condition, a, b),
    **{f: functools.partial(_elementwise, f) for f in (np.clip, np.real, np.imag, np.copy)},
    **{f: operator.attrgetter(f.__name__) for f in (np.shape, np.size, np.ndim)},
}


def _operator(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[..., Any]:
    return lambda x, *other: x.__array_ufunc__(ufunc, "__call__", *((*other, x) if reflected else (x, *other)))


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    def update(x: Ragged, other: Any) -> Ragged:
        values, _ = aligned([x, other], keeps_first=True)
        new = ufunc(*values)
        if ufunc is np.matmul or not np.can_cast(new.dtype, x.dtype, "same_kind"):
            refuse("this update")
        x.assign(Ragged(new, x.extents))
        return x

    return update


for _name, _ufunc in ARITHMETIC.items():
    setattr(Ragged, f"__{_name}__", _operator(_ufunc))
    setattr(Ragged, f"__r{_name}__", _operator(_ufunc, reflected=True))
    setattr(Ragged, f"__i{_name}__", _in_place(_ufunc))
for _name, _ufunc in {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}.items():
    setattr(Ragged, f"__{_name}__", _operator(_ufunc))
for _name, (_ufunc, _) in COMPARISON_OPERATORS.items():
    setattr(Ragged, f"__{_name}__", _operator(_ufunc))
Ragged.__pow__ = lambda x, y: _elementwise(operator.pow, x, y)  # type: ignore[operator]
for _name in (
    "array",
    "bool",
    "len",
    "iter",
    "getitem",
    "setitem",
    "contains",
    "float",
    "int",
    "index",
    "format",
    "str",
):
    setattr(Ragged, f"__{_name}__", lambda *_, name=_name, **__: refuse(f"__{name}__"))
