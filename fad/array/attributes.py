"""The attributes that describe or change a traced array's memory (`.strides`, `.flags`, `.view`), and `.flat`."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fad.array import views
from fad.array.complex_views import as_complex, as_pairs
from fad.array.indexing import cycled, select
from fad.array.layout import UNKNOWN, is_contiguous, strides_of
from fad.array.operands import Flat, as_shape, converted, unsupported
from fad.array.subclasses import new_instance
from fad.array.views import flat_view, root_of, view_as
from fad.core.arrays import Array
from fad.core.tracing import ARRAY, Tracer, snapshot
from fad.primitives.movement import Shape

_REAL_AND_COMPLEX = ({"f", "F"}, {"d", "D"})


class FlatIterator(Flat):
    """`x.flat`."""

    def __init__(self, base: Any) -> None:
        self.base, self.index = base, 0

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> FlatIterator:
        return self

    def __next__(self) -> Array:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    @property
    def coords(self) -> Shape:
        return tuple(map(int, np.unravel_index(self.index, self.base.shape)))

    def _element(self, key: int) -> Shape:
        return tuple(map(int, np.unravel_index(range(len(self))[key], self.base.shape)))

    def __getitem__(self, key: Any) -> Array:
        if type(key) is int:
            return self.base[self._element(key)]
        part = flat_view(self.base)[key]
        return snapshot(part) if type(part) is Tracer else part

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) is int:
            self.base[self._element(key)] = value
        elif (values := converted(value, self.base.dtype)).size:
            shape = select((len(self),), key).shape if values.shape else ()
            flat_view(self.base)[key] = cycled(values, shape)

    def _compared(self, comparison: Any, other: Any) -> Array:
        return comparison(self.copy(), other)

    def copy(self) -> Array:
        return self.base.flatten()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.copy(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return self.__array_function__(getattr(ufunc, method), (), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not any(x is self for x in args):
            raise unsupported("passing .flat in a list or by keyword", "Use .ravel()")
        copy = self.base.flatten()
        copy._read_only = True  # a write to it would be lost
        return function(*[copy if x is self else x for x in args], **kwargs)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(FlatIterator, f"__{_name}__", functools.partialmethod(FlatIterator._compared, getattr(operator, _name)))


def _known_strides(x: Tracer) -> Shape:
    if (steps := strides_of(x)) is not UNKNOWN:
        return steps
    raise unsupported("asking for the memory order of this array, which is not known,", "Call .copy() first")


def strides(x: Tracer) -> Shape:
    return tuple([stride * x.dtype.itemsize for stride in _known_strides(x)])


def base(x: Tracer) -> Tracer | None:
    return None if x._view is None else root_of(x)


class Flags:
    """`x.flags`."""

    __slots__ = ("_array",)

    aligned, writebackifcopy = True, False
    c_contiguous = contiguous = property(lambda self: self._is_contiguous(1))
    f_contiguous = fortran = property(lambda self: self._is_contiguous(-1))
    forc = property(lambda self: self.c_contiguous or self.f_contiguous)
    fnc = property(lambda self: self.f_contiguous and not self.c_contiguous)
    owndata = property(lambda self: self._array._view is None)
    writeable = behaved = property(lambda self: not self._array._read_only, lambda self, on: setflags(self._array, on))

    def __init__(self, array: Tracer) -> None:
        self._array = array

    def _is_contiguous(self, step: int) -> bool:
        return is_contiguous(self._array.shape[::step], _known_strides(self._array)[::step])

    def __getitem__(self, key: str) -> bool:
        return getattr(self, self._attribute(key))

    def __setitem__(self, key: str, value: bool) -> None:
        setattr(self, self._attribute(key), value)

    def _attribute(self, key: str) -> str:
        short = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable", "O": "owndata", "A": "aligned"}
        name = short.get(key, key.lower())
        if not hasattr(Flags, name):
            raise KeyError("Unknown flag")
        return name


def setflags(x: Tracer, write: bool | None = None, align: bool | None = None, uic: bool | None = None) -> None:
    if align is False or uic:
        raise unsupported("setting a flag other than `write`", "Leave it out")
    if write and x._view is not None and (not x._view.writable or x._view.parent._read_only):
        raise unsupported("making this read-only view writable", "Write to the array that it is a view of")
    if write is not None:
        x._read_only = not write


def view(x: Tracer, dtype: Any = None, type: Any = None) -> Array:
    if type is None and isinstance(dtype, builtins.type) and issubclass(dtype, np.ndarray):
        dtype, type = None, dtype
    if type not in (None, np.ndarray):
        return new_instance(type, view(x, dtype), x)
    dtype = x.dtype if dtype is None else np.dtype(dtype)
    if dtype == x.dtype:
        return view_as(x, x.shape) if x._kind is ARRAY else snapshot(x)
    if not dtype.isnative or {dtype.char, x.dtype.char} not in _REAL_AND_COMPLEX:
        raise unsupported("viewing an array as another type", "Use .astype, or .real and .imag")
    if not x.shape or (x.shape[-1] > 1 and strides_of(x) is not UNKNOWN and strides_of(x)[-1] != 1):
        raise ValueError("To change to a dtype of a different size, the last axis must be contiguous")
    if dtype.kind == "c" and x.shape[-1] % 2:
        raise ValueError("To view real numbers as complex ones, the last axis must have an even length")
    return as_complex(x) if dtype.kind == "c" else as_pairs(x)


def set_shape(x: Tracer, shape: Any) -> None:
    if x._kind is not ARRAY:
        raise AttributeError("attribute 'shape' of a scalar is not writable")
    new: Any = np.reshape(x, shape)  # a tracer, though NumPy's stubs say ndarray
    if new._view is None:
        _known_strides(x)
        raise AttributeError("Incompatible shape for in-place modification. Use `.reshape()` to make a copy.")
    views.set_shape(x, new.shape)


def resize(x: Tracer, *shape: Any, refcheck: bool = True) -> None:
    lengths = as_shape(shape[0] if len(shape) == 1 else shape)
    if math.prod(lengths) != x.size or not x.flags.c_contiguous:
        raise unsupported("resizing in place to another size, or out of C order", "Use np.resize or np.pad")
    set_shape(x, lengths)
