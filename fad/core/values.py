"""Conversion of values between user code and fad: what counts as a number, and its canonical form."""

from __future__ import annotations

import array
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.core import tree
from fad.core.arrays import Array, ArrayLike
from fad.core.errors import ArgumentError, UnsupportedError
from fad.core.ir import Type
from fad.core.tracing import ARRAY, SCALAR, WEAK, Kind, Tracer, strip_ended

PYTHON_SCALARS = frozenset({bool, int, float, complex})
MIN_INT, MAX_INT = -(2**63), 2**63 - 1
"""The range of a traced Python int, which is held as an int64."""

_NUMPY_VALUES, _SCALARS = (np.ndarray, np.generic), (np.generic, float)  # a union would be built on each use
_PLAIN_ARRAYS = (np.ndarray, np.memmap, np.recarray)
_HARMLESS_OVERRIDES = frozenset(
    {"__array_finalize__", "__array_priority__", "__class_getitem__", "__doc__", "__module__", "__hash__"}
    | {"__new__", "__init__", "__repr__", "__str__", "__format__", "__dir__"}
    | {"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__copy__", "__deepcopy__", "__setattr__"}
)


class SubclassTracer:
    """Stands in for an instance of a subclass of ndarray whose numbers are a tracer. See `fad.array.subclasses`."""

    __slots__ = ("__dict__", "__weakref__", "_traced_class", "_traced_data")

    def __init__(self, cls: type, data: Tracer) -> None:
        object.__setattr__(self, "_traced_class", cls)
        object.__setattr__(self, "_traced_data", data)


def class_of(x: object) -> type:
    """The type of `x`, or the class that it stands in for if it is a `SubclassTracer`."""
    return object.__getattribute__(x, "_traced_class") if type(x) is SubclassTracer else type(x)


def data_of(x: Any) -> Any:
    """The numbers of an instance of a subclass of ndarray, real or traced, as an array that shares its storage."""
    if type(x) is SubclassTracer:
        return object.__getattribute__(x, "_traced_data")
    return x if type(x) is Tracer or type(x) is np.ndarray else np.ndarray.view(x, np.ndarray)


def is_number(x: object) -> bool:
    """Whether `x` is a scalar or an array of booleans or numbers, traced or not. An int beyond int64 is not."""
    kind = type(x)
    if kind is Tracer or kind in PYTHON_SCALARS:
        return kind is not int or MIN_INT <= x <= MAX_INT  # type: ignore[operator]
    return isinstance(x, _NUMPY_VALUES) and x.dtype.kind in "biufc"


def is_array_like(x: object) -> bool:
    """Whether `x` is a number or converts to an array, as a pandas Series or a `range` does."""
    if is_number(x) or type(x) is int:
        return True
    return isinstance(x, float | range | array.array | memoryview) or hasattr(x, "__array__")


def as_array_if_like(x: Any) -> Any:
    """Convert an array-like, such as a Series, to an array. Numbers and other objects are returned unchanged."""
    return as_value(x) if not is_number(x) and is_array_like(x) else x


_holds_tracer: Callable[[Any], bool] = lambda x: False


def set_holder_test(test: Callable[[Any], bool]) -> None:
    """Set what looks inside other libraries' arrays. `fad.array` has it, and is a higher layer."""
    global _holds_tracer
    _holds_tracer = test


def is_traced(*pytrees: Any) -> bool:
    """Whether any leaf is a tracer, or another library's array that holds one."""
    return any(type(leaf) is Tracer or _holds_tracer(leaf) for leaf in tree.leaves(pytrees))


def is_inexact(x: Array | Type) -> bool:
    """Whether an array or a type is floating or complex, and so can have a derivative."""
    return x.dtype.kind in "fc"


def kind_of(x: object) -> Kind:
    """Whether `x` is, or is a tracer for, a Python scalar, a NumPy scalar or an array."""
    if type(x) is Tracer:
        return x._kind
    return WEAK if type(x) in PYTHON_SCALARS else SCALAR if isinstance(x, _SCALARS) else ARRAY


def as_value(x: ArrayLike) -> Array:
    """A tracer as it is; anything else as a NumPy scalar or an ndarray of numbers in native byte order."""
    kind = type(x)
    if kind is Tracer:
        return x
    if kind is not np.ndarray and kind not in PYTHON_SCALARS:
        _refuse_special_arrays(x)
        if kind is SubclassTracer:
            return data_of(x)
    value = np.asarray(x)
    if value.dtype.kind not in "biufc":
        if kind is int:
            value = np.asarray(x, np.float64)  # too long for int64
            return value[()]
        raise ArgumentError(f"expected numbers, but got {kind.__name__} of dtype {value.dtype}; convert it to floats")
    if not value.dtype.isnative:
        value = value.astype(value.dtype.newbyteorder("="))
    return value if value.ndim else value[()]


def is_instance_if_loaded(x: object, module: str, name: str) -> bool:
    """`isinstance` for a class of a module that may not be imported, or that another thread is still importing."""
    return issubclass(type(x), getattr(sys.modules.get(module), name, ()))


def _refuse_special_arrays(x: Any) -> None:
    """Refuse an array whose numbers alone would mean something else, as an argument or a result of a transform."""
    kind: Any = class_of(x)
    if issubclass(kind, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        if kind is not type(x) and not x.shape and not x.mask:  # as a product of two vectors is
            return
        raise UnsupportedError("a masked array would lose its mask. Use x.filled(), or keep it inside the function")
    if issubclass(kind, np.matrix):
        raise UnsupportedError("an np.matrix would lose the meaning of * and **. Use np.asarray(x), and @ for products")
    if is_instance_if_loaded(x, "scipy.sparse", "sparray") or is_instance_if_loaded(x, "scipy.sparse", "spmatrix"):
        raise UnsupportedError("a sparse matrix cannot be used here. Use matrix @ x, or matrix.toarray()")
    if isinstance(x, np.ndarray) and (name := overridden_member(kind)):
        raise UnsupportedError(f"a {kind.__name__} would lose its own {name}. Use np.asarray(x) if that is fine")


@functools.lru_cache(maxsize=256)
def overridden_member(subclass: type, ignored: str = "") -> str | None:
    """An operator, method or attribute of ndarray that a subclass replaces, so that its values could differ."""
    names = [name for base in subclass.__mro__ if base not in (*_PLAIN_ARRAYS, object) for name in vars(base)]
    names = [name for name in names if name != ignored]
    name = next((name for name in names if name in vars(np.ndarray) and name not in _HARMLESS_OVERRIDES), None)
    return "arithmetic" if name == "__array_ufunc__" else name


def as_result(x: Array) -> Array:
    """`x` as a result that aliases nothing: a new tracer, a NumPy scalar or a fresh, writable array."""
    x = strip_ended(x)
    if type(x) is Tracer:
        return Tracer(x._owner, x._inner, x._tag, x.shape, x.dtype)
    return np.array(x) if x.ndim else x[()]
