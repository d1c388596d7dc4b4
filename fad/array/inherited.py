"""What ndarray's compiled methods and attributes do on an instance of a subclass, when something is traced."""

from __future__ import annotations

import builtins
import dataclasses
import functools
import importlib
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.array.dispatch import call_override
from fad.array.foreign import dispatch_ufunc, inherited_function, inherited_ufunc, numbers_of, operator_by_ufunc
from fad.array.operands import operand, unsupported
from fad.array.operators import ARITHMETIC, COMPARISON_OPERATORS, UNARY
from fad.array.subclasses import as_array_kind, call_member, is_subclass, new_instance, resolved
from fad.array.views import root_of
from fad.core.tracing import ARRAY, Tracer
from fad.core.values import class_of, data_of

_IN_PYTHON = {"sum": "_sum", "prod": "_prod", "max": "_amax", "min": "_amin", "any": "_any", "all": "_all"}
_IN_PYTHON |= {"mean": "_mean", "var": "_var", "std": "_std", "clip": "_clip"}
"""The methods that NumPy writes in Python, over ufuncs, with their names in `numpy._core._methods`."""

_KEEP_THE_CLASS = frozenset(
    {"T", "mT", "real", "imag", "reshape", "ravel", "flatten", "transpose", "swapaxes", "squeeze", "diagonal", "copy"}
    | {"take", "repeat", "compress", "choose", "round", "argsort", "argpartition", "argmax", "argmin", "astype"}
    | {"__getitem__", "__copy__", "__deepcopy__"}
)
"""The members whose array results are of the instance's class. Those of all others are plain arrays."""


@dataclasses.dataclass(frozen=True)
class _Address:
    """Stands for the address of a tracer's storage. It can be compared, but no compiled code takes it for a pointer."""

    storage: int


def _like(x: Any, result: Any) -> Any:
    is_array = type(result) is np.ndarray or (type(result) is Tracer and result._kind is ARRAY)
    return new_instance(class_of(x), result, x) if is_array else result


def attribute(x: Any, name: str) -> Any:
    """An attribute that the instance `x` inherits from ndarray."""
    if name == "__array_interface__":  # masked arrays compare addresses, to learn whether two share their memory
        return {"data": (_Address(id(root_of(data_of(x)))), False), "shape": x.shape, "typestr": x.dtype.str}
    if name == "__array_priority__":
        return 0.0
    if name == "real" and data_of(x).dtype.kind != "c":
        return x
    value = getattr(data_of(x), name)
    return _like(x, value) if name in _KEEP_THE_CLASS else value


def set_attribute(x: Any, name: str, value: Any) -> None:
    if name in ("dtype", "strides"):
        if value != getattr(data_of(x), name):
            raise unsupported(f"setting .{name}", "Use .astype, .reshape or sliding_window_view")
    else:
        setattr(data_of(x), name, numbers_of(value))


def _on_data(name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    out = kwargs.get("out")
    args, kwargs = numbers_of(args), {key: numbers_of(value) for key, value in kwargs.items()}
    data = data_of(x)
    result = getattr(data, name)(*args, **kwargs) if type(data) is Tracer else _on_plain(name, data, args, kwargs)
    if out is not None:
        return out
    if name == "astype" and not kwargs.get("subok", True):
        return result
    if result is data and name in ("astype", "round", "squeeze"):
        return x
    return _like(x, result) if name in _KEEP_THE_CLASS else result


def _on_plain(name: str, data: np.ndarray, args: Any, kwargs: Any) -> Any:
    """The numbers are plain, but an argument or an attribute is traced."""
    if name == "__getitem__":
        return resolved(operator.getitem)(data, *args)
    return resolved(getattr(data, name))(*args, **kwargs)


def _view(x: Any, dtype: Any = None, type: Any = None) -> Any:
    if type is None and isinstance(dtype, builtins.type) and issubclass(dtype, np.ndarray):
        dtype, type = None, dtype
    data = data_of(x)
    return new_instance(type or class_of(x), data.view() if dtype is None else data.view(dtype), x)


def _wrap(x: Any, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
    return array if class_of(array) is class_of(x) else new_instance(class_of(x), numbers_of(array), x)


def _accumulating(ufunc: np.ufunc) -> Callable[..., Any]:
    def method(x: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        x = _on_data("ravel", x) if axis is None or not x.ndim else x
        return dispatch_ufunc(
            ufunc, "accumulate", (x,), {"axis": -1 if axis is None else axis, "dtype": dtype, "out": out}
        )

    return method


def _trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Any:
    diagonal = _on_data("diagonal", x, offset, axis1, axis2)
    total = dispatch_ufunc(np.add, "reduce", (diagonal,), {"axis": -1, "dtype": dtype, "out": out})
    return total if np.shape(total) or out is not None else numbers_of(total)[()]


def _conjugate(x: Any) -> Any:
    return dispatch_ufunc(np.conjugate, "__call__", (x,), {}) if x.dtype.kind == "c" else x


def _items(x: Any) -> Any:
    if not data_of(x).shape:
        raise TypeError("iteration over a 0-d array")
    return map(functools.partial(call_member, x, "__getitem__"), range(len(data_of(x))))


def _set_item(x: Any, key: Any, value: Any) -> None:
    parts = key if type(key) is tuple else (key,)
    is_view = slice in map(type, parts) and all(type(part) in (slice, int, type(...), type(None)) for part in parts)
    if is_view:  # NumPy then writes to what the class's own `__getitem__` gives, such as a column of a matrix
        x, key = call_member(x, "__getitem__", key), ...
    data_of(x)[numbers_of(key)] = value


def _power(x: Any, exponent: Any, modulus: None = None) -> Any:
    """NumPy takes some powers by other ufuncs, which a subclass sees."""
    shortcuts = {2: np.square} | ({-1: np.reciprocal, 0.5: np.sqrt} if x.dtype.kind in "fc" else {})
    if (type(exponent) is int or (type(exponent) is float and exponent == 0.5)) and exponent in shortcuts:
        return dispatch_ufunc(shortcuts[exponent], "__call__", (x,), {})
    return operator_by_ufunc(np.power, x, exponent)


def _operators() -> dict[str, Callable[..., Any]]:
    methods: dict[str, Callable[..., Any]] = {}
    for name, ufunc in itertools.chain(ARITHMETIC.items(), [(n, u) for n, (u, _) in COMPARISON_OPERATORS.items()]):
        methods[f"__{name}__"] = functools.partial(operator_by_ufunc, ufunc)
    for name, ufunc in ARITHMETIC.items():
        methods[f"__r{name}__"] = lambda x, other, ufunc=ufunc: dispatch_ufunc(ufunc, "__call__", (other, x), {})
        methods[f"__i{name}__"] = functools.partial(operator_by_ufunc, ufunc, in_place=True)
    for name, ufunc in UNARY.items():
        methods[f"__{name}__"] = lambda x, ufunc=ufunc: dispatch_ufunc(ufunc, "__call__", (x,), {})
    return methods


_METHODS: dict[str, Callable[..., Any]] = _operators() | {
    "view": _view,
    "_set_shape": lambda x, shape: set_attribute(x, "shape", shape),  # newer NumPy's own way to assign to `.shape`
    "cumsum": _accumulating(np.add),
    "cumprod": _accumulating(np.multiply),
    "trace": _trace,
    "conj": _conjugate,
    "conjugate": _conjugate,
    "dot": lambda *args, **kwargs: inherited_function(None, np.dot, (), args, kwargs),
    "__pow__": _power,
    "__iter__": _items,
    "__setitem__": _set_item,
    "__float__": lambda x: resolved(float)(data_of(x)),
    "__complex__": lambda x: resolved(complex)(data_of(x)),
    "__array__": lambda x, dtype=None, /, copy=None: call_override(np.array, (data_of(x), dtype), {"copy": copy}),
    "__array_finalize__": lambda x, template: None,
    "__array_wrap__": _wrap,
    "__array_ufunc__": inherited_ufunc,
    "__array_function__": inherited_function,
}


@functools.cache
def method(name: str) -> Callable[..., Any]:
    """ndarray's method `name`, as a function of an instance and the other arguments."""
    if name in _IN_PYTHON:
        function = getattr(importlib.import_module("numpy._core._methods"), _IN_PYTHON[name])
        return lambda *args, **kwargs: resolved(function)(*args, **kwargs)
    return _METHODS.get(name) or functools.partial(_on_data, name)


def construct(
    cls: type,
    shape: Any,
    dtype: Any = float,
    buffer: Any = None,
    offset: int = 0,
    strides: Any = None,
    order: Any = None,
) -> Any:
    """`np.ndarray.__new__` on a traced buffer, which is how `np.matrix` makes its instances."""
    data: Any = as_array_kind(operand(buffer))
    if offset or strides is not None or data.dtype != dtype:
        raise unsupported("an array that reinterprets the memory of another", "Use .reshape and .view(cls)")
    data = data.ravel("K").reshape(shape, order=order or "C")
    return new_instance(cls, data, None) if is_subclass(cls) else data
