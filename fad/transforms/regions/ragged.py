"""Arrays whose length is traced, such as `x[:i]` and `x[mask]`: a padded array, and the part of it that is valid.

Only ufuncs and the functions of `ragged_functions` are known to ignore the padding. Any other use is an obstacle.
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
from fad.array.operands import operand, result_type, weak_type
from fad.array.operators import ARITHMETIC, COMPARISON_OPERATORS
from fad.array.ufuncs import COMPARISONS
from fad.core.tracing import Tracer, as_tracer
from fad.primitives.checks import check_that
from fad.transforms.regions.obstacles import Obstacle
from fad.transforms.regions.ranges import are_same, extremes
from fad.transforms.regions.stager import current_stager

_ZERO = np.int64(0)
_OF_CONTAINERS = ("len", "iter", "getitem", "setitem", "contains")
_CONVERSIONS = ("array", "bool", "float", "int", "index", "format", "str")
_QUIET = (np.add, np.subtract, np.multiply)

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""The version for `Ragged` operands of each NumPy function that has one. `ragged_functions` fills it."""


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


def call(f: Any, /, *args: Any, **options: Any) -> Any:
    """A NumPy function on operands of which some are `Ragged`."""
    return FUNCTIONS[f](*args, **options) if f in FUNCTIONS else refuse(f.__name__)


class Ragged:
    """The array `padded`, with an `Extent` for each axis that has padding. It may be a view, and then takes writes."""

    __slots__ = ("extents", "padded")
    _is_ragged = True
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, data: Any, extents: Sequence[Extent | None]) -> None:
        self.padded, self.extents = data, tuple(extents)

    __class__ = property(lambda self: np.ndarray)  # type: ignore[assignment]
    """What `match` and `singledispatch` see."""
    dtype = property(lambda self: self.padded.dtype)
    ndim = property(lambda self: len(self.extents))
    size = property(lambda self: math.prod(self.shape))
    T = property(lambda self: Ragged(self.padded.T, self.extents[::-1]))
    real = property(lambda self: Ragged(self.padded.real, self.extents))
    imag = property(lambda self: Ragged(self.padded.imag, self.extents))

    @property
    def shape(self) -> tuple[Any, ...]:
        pairs = zip(self.padded.shape, self.extents, strict=True)
        return tuple([n if extent is None else weak_int(extent.length, (0, n)) for n, extent in pairs])

    def valid(self, axes: Sequence[int]) -> Any:
        """Where the elements are valid along these axes, in a shape that broadcasts with `padded`."""
        extents = [(axis, extent) for axis in axes if (extent := self.extents[axis]) is not None]
        masks = [extent.valid().reshape(-1, *[1] * (self.ndim - 1 - axis)) for axis, extent in extents]
        return functools.reduce(operator.and_, masks) if masks else None

    def filled(self, value: Any, axes: Sequence[int]) -> Any:
        valid = self.valid(axes)
        return self.padded if valid is None else np.where(valid, self.padded, self.dtype.type(value))

    def assign(self, value: Any) -> None:
        """`self[...] = value`."""
        (_, new), _ = aligned([self, value], keeps_first=True)
        self.padded[...] = np.where(self.valid(range(self.ndim)), operand(new).astype(self.dtype), self.padded)

    def copy(self) -> Ragged:
        return Ragged(self.padded.copy(), self.extents)

    def conjugate(self) -> Ragged:
        return Ragged(self.padded.conjugate(), self.extents) if self.dtype.kind == "c" else self

    conj = conjugate

    def astype(self, dtype: Any) -> Ragged:
        return Ragged(self.padded.astype(dtype), self.extents)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout != 1 or (ufunc.signature and ufunc is not np.matmul):
            refuse(f"this call of {ufunc.__name__}")
        return FUNCTIONS[ufunc](*args) if ufunc is np.matmul else _applied(ufunc, *args)

    def __array_function__(self, f: Any, types: Any, args: Any, options: Any) -> Any:
        return call(f, *args, **options)

    def __getattr__(self, name: str) -> Any:
        if (f := getattr(np, name, None)) is not None and name[0] != "_" and f in FUNCTIONS:
            return functools.partial(call, f, self)
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(name)


def ragged_or_plain(data: Any, extents: Sequence[Extent | None]) -> Any:
    return Ragged(as_tracer(data) if type(data) is not Tracer else data, extents) if any(extents) else data


def as_ragged(x: Any) -> Ragged:
    return x if type(x) is Ragged else Ragged(data := operand(x), [None] * len(data.shape))


def moved_to(data: Any, axis: int, own: Extent | None, target: Extent) -> Any:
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
    arrays = {i: as_ragged(x) for i, x in enumerate(args) if x is not None and not weak_type(x)}
    values = [arrays[i].padded if i in arrays else x for i, x in enumerate(args)]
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
                values[i] = moved_to(values[i], arrays[i].ndim + axis, extent, target)
    return values, extents


def elementwise(f: Callable[..., Any], *args: Any) -> Any:
    values, extents = aligned(args)
    return ragged_or_plain(f(*values), extents)


def _applied(ufunc: np.ufunc, *args: Any, operation: Any = None, keeps_first: bool = False) -> Any:
    """A call of a ufunc. Where its padding could raise an error or give a warning, that is replaced by ones."""
    values, extents = aligned(args, keeps_first=keeps_first)
    stager = current_stager()
    is_silent = stager is not None and stager.is_compiled and "raise" not in np.geterr().values()
    may_raise = ufunc is np.power and result_type(*values).kind in "iu"
    if any(extents) and (may_raise or not (is_silent or ufunc in _QUIET or ufunc in COMPARISONS)):
        valid = Ragged(None, extents).valid(range(len(extents)))
        values = [x if weak_type(x) or not x.shape else np.where(valid, x, x.dtype.type(1)) for x in values]
    return ragged_or_plain((operation or ufunc)(*values), extents)


def _operator(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[..., Any]:
    return lambda x, *other: x.__array_ufunc__(ufunc, "__call__", *((*other, x) if reflected else (x, *other)))


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    def update(x: Ragged, other: Any) -> Ragged:
        new = _applied(ufunc, x, other, keeps_first=True)
        if ufunc is np.matmul or not np.can_cast(new.dtype, x.dtype, "same_kind"):
            refuse("this update")
        x.assign(new)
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
Ragged.__pow__ = lambda x, y: _applied(np.power, x, y, operation=operator.pow)  # type: ignore[operator]
for _name in (*_OF_CONTAINERS, *_CONVERSIONS):
    setattr(Ragged, f"__{_name}__", lambda *_, name=_name, **__: refuse(f"__{name}__"))
