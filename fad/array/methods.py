"""Makes a `Tracer` behave as the array or scalar that it represents: its protocols, attributes and methods."""

from __future__ import annotations

import importlib
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fad.array import attributes, conversions, dispatch, indexing, inherited
from fad.array.checked import require
from fad.array.foreign import FAMILIAR, foreign_among, inherited_function, numbers_of
from fad.array.integers import int_operation, weak_int
from fad.array.operands import check_device, unsupported
from fad.array.operators import operator_methods
from fad.array.python_scalars import SCALAR_ATTRIBUTES, is_integral, rounded, scalar_attribute, weak
from fad.array.subclasses import is_subclass
from fad.core.arrays import Array, ArrayLike
from fad.core.tracing import ARRAY, WEAK, Tracer, as_tracer, snapshot, strip_constant
from fad.core.values import MAX_INT

# Methods that are the NumPy function of the same name, with the array first.
_FUNCTIONS = (
    *("all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "cumprod", "cumsum", "diagonal"),
    *("dot", "max", "mean", "min", "nonzero", "prod", "put", "ravel", "repeat", "round", "searchsorted", "squeeze"),
    *("std", "sum", "swapaxes", "take", "trace", "var"),
)
_EXPORTS = ("dump", "dumps", "tobytes", "tofile")


def _forwarded(name: str) -> Callable[..., Any]:
    function = getattr(np, name)

    def method(self: Tracer, *args: Any, **kwargs: Any) -> Any:
        if (kwargs or not FAMILIAR.issuperset(map(type, args))) and foreign_among((*args, *kwargs.values())):
            if name == "dot" and any(is_subclass(type(x)) for x in args):
                return inherited_function(None, function, (), (self, *args), kwargs)
            args, kwargs = numbers_of(args), {key: numbers_of(x) for key, x in kwargs.items()}  # there is no dispatch
        return dispatch.call_override(function, (self, *args), kwargs)

    method.__name__ = method.__qualname__ = name  # pint chooses the units of a result by this name
    return method


def _part(x: Tracer, part: Callable[[Any], Any]) -> Any:
    """The real or imaginary part, or the conjugate. That of a Python scalar is a Python scalar."""
    if x._kind is not WEAK:
        return part(x)
    if is_integral(x):
        return weak_int(np.int64(0), (0, 0)) if part is np.imag else int_operation(np.positive, x)
    return weak(as_tracer(part(x)))


def _sizes(args: tuple[Any, ...]) -> Any:
    """`reshape` and `transpose` take their numbers as one argument or as several."""
    return args[0] if len(args) == 1 else args


class _ArrayBehaviour:
    """The members that are copied onto `Tracer`, whose own module cannot depend on NumPy's overrides."""

    __array_ufunc__ = dispatch.array_ufunc
    __array_function__ = dispatch.array_function
    __array_priority__ = 1000.0
    __pandas_priority__ = 5000
    __getitem__, __setitem__ = indexing.getitem, indexing.setitem

    __array__ = conversions.plain_array
    __bool__, __int__, __index__ = conversions.to_bool, conversions.to_int, conversions.to_index
    __float__, __complex__, __hash__ = conversions.to_float, conversions.to_complex, conversions.to_hash
    __str__, __format__, __repr__ = conversions.to_text, conversions.to_text, conversions.to_repr
    __reduce_ex__ = conversions.reduce_for_pickle

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    T = property(lambda self: np.transpose(self))
    mT = property(lambda self: np.swapaxes(self, -1, -2))
    real = property(lambda self: _part(self, np.real), lambda self, new: np.real(self).__setitem__(..., new))
    imag = property(lambda self: _part(self, np.imag), lambda self, new: np.imag(self).__setitem__(..., new))

    shape = property(operator.attrgetter("_shape"), attributes.set_shape)
    flat = property(attributes.FlatIterator, lambda self, new: self.flat.__setitem__(..., new))
    flags, strides, base = property(attributes.Flags), property(attributes.strides), property(attributes.base)
    setflags, view, resize = attributes.setflags, attributes.view, attributes.resize
    device = "cpu"

    def __len__(self: Any) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self: Any) -> Iterator[Array]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(self.shape[0]))

    def __dir__(self: Any) -> list[str]:
        """Omits unsupported attributes: debuggers read every one that is listed, and that would fail the trace."""
        return [name for name in dir(self.__class__) if name not in MISSING and hasattr(Tracer, name)]

    def __array_namespace__(self: Any, /, *, api_version: str | None = None) -> Any:
        """`fad.numpy`, whose functions need no hooks. It is imported by name, since it is a higher layer."""
        np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]  # NumPy checks the version
        return importlib.import_module("fad.numpy")

    def __array_wrap__(self: Any, array: Any, context: Any = None, return_scalar: bool = False, /) -> Array:
        return numbers_of(array)[()] if return_scalar and not array.shape else numbers_of(array)

    def __contains__(self: Any, value: ArrayLike) -> bool:
        return bool(np.any(self == value))

    def __copy__(self: Any, memo: Any = None) -> Array:
        return self.copy("K")

    __deepcopy__ = __copy__

    def __round__(self: Any, digits: int | None = None) -> Any:
        if self._kind is WEAK:
            return rounded(self, digits)
        return int(np.rint(self) if self.dtype.kind in "fc" else self) if digits is None else np.round(self, digits)

    def __floor__(self: Any) -> int:
        return int(np.floor(self) if self.dtype.kind in "fc" else self)

    def __ceil__(self: Any) -> int:
        return int(np.ceil(self) if self.dtype.kind in "fc" else self)

    def __trunc__(self: Any) -> int:
        return int(self)

    def reshape(self: Any, *shape: Any, **options: Any) -> Array:
        return dispatch.call_override(np.reshape, (self, _sizes(shape)), options)

    def transpose(self: Any, *axes: Any) -> Array:
        return np.transpose(self, _sizes(axes) if axes else None)

    def flatten(self: Any, order: Any = "C") -> Array:
        return snapshot(self.ravel(order))

    def copy(self: Any, order: Any = "C") -> Array:
        return np.copy(self, order) if self._kind is ARRAY else snapshot(self)

    def astype(self: Any, dtype: DTypeLike, *args: Any, **options: Any) -> Array:
        return dispatch.call_override(np.astype, (self, dtype, *args), options)

    def clip(self: Any, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Array:
        if foreign_among((min, max, out)):
            return inherited.method("clip")(self, min, max, out, **options)
        return dispatch.call_override(np.clip, (self, min, max, out), options)

    def conjugate(self: Any) -> Array:
        return _part(self, np.conjugate) if self.dtype.kind == "c" or is_integral(self) else self

    conj = conjugate

    def fill(self: Any, value: ArrayLike) -> None:
        self[...] = value

    def sort(self: Any, axis: int = -1, *args: Any, **options: Any) -> None:
        self[...] = np.sort(self, operator.index(axis), *args, **options)

    def partition(self: Any, kth: Any, axis: int = -1, *args: Any, **options: Any) -> None:
        self[...] = np.partition(self, kth, operator.index(axis), *args, **options)

    def compress(self: Any, condition: ArrayLike, *args: Any, **options: Any) -> Array:
        return np.compress(condition, self, *args, **options)

    def to_device(self: Any, device: Any, /, *, stream: None = None) -> Array:
        check_device(device)
        return self

    def item(self: Any, *position: Any) -> Any:
        """A traced Python scalar, so that the derivative is kept."""
        where = _sizes(position)
        if not position and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        element = self[where] if type(where) is tuple and where else self.flatten()[where if position else 0]
        if type(value := strip_constant(element)) is not Tracer:
            return value.item()
        if self.dtype.kind not in "iu":
            return weak(snapshot(element.astype(type(self.dtype.type(0).item()))))
        if (limits := np.iinfo(self.dtype)).max > MAX_INT:
            require(element <= np.uint64(MAX_INT), OverflowError, "a traced Python int cannot exceed int64")
        return weak_int(element.astype(np.int64), (limits.min, limits.max))

    def tolist(self: Any) -> Any:
        return [row.tolist() for row in self] if self.shape else self.item()


def _missing(name: str) -> property:
    """A property for an unsupported attribute of ndarray. It works only on a tracer with no derivative to lose."""

    def get(self: Tracer) -> Any:
        if not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if self._owner.ended or (name in _EXPORTS and self.dtype.kind in "biu"):
            return getattr(conversions.plain_array(self), name)
        if name == "tobytes" and conversions.is_hashing():
            return lambda order="C": conversions.identity_of(self)
        raise unsupported(f"the attribute .{name}", "Use the NumPy function that does the same")

    return property(get)


MISSING = frozenset(
    name
    for name in dir(np.ndarray)
    if not name.startswith("_") and name not in {*_FUNCTIONS, *vars(_ArrayBehaviour), *Tracer.__slots__}
)
"""The attributes of ndarray that a tracer does not support."""


def install_array_behaviour() -> None:
    """Give `Tracer` its operators, methods and attributes."""
    bookkeeping = ("__module__", "__doc__", "__dict__", "__weakref__", "__qualname__", "__firstlineno__")
    members: dict[str, Any] = operator_methods() | {name: _forwarded(name) for name in _FUNCTIONS}
    members |= {name: scalar_attribute(name) for name in SCALAR_ATTRIBUTES}
    members |= {name: member for name, member in vars(_ArrayBehaviour).items() if name not in bookkeeping}
    for name, member in (members | {name: _missing(name) for name in MISSING}).items():
        setattr(Tracer, name, member)
