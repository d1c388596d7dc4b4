"""SciPy's methods for a `Sparse`. Each is also the override of that method of SciPy's own classes."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from fad.array.adapters import ADAPTERS, Adapter
from fad.array.operands import check_cast, converted, unsupported
from fad.capture.analysis.observer import ReadObserver
from fad.capture.runtime.reporting import REPORTS
from fad.core.overrides import implements
from fad.core.sites import switches_for_caller
from fad.overrides.scipy.arguments import by_name
from fad.overrides.scipy.signatures import implements_by_name
from fad.overrides.scipy.sparse import arithmetic, indexing
from fad.overrides.scipy.sparse.arithmetic import mapped
from fad.overrides.scipy.sparse.matrices import (
    CLASSES,
    FORMATS,
    AnySparse,
    Sparse,
    as_sparse,
    is_sparse,
    scipy_class,
    storage_of,
    writable_storage,
)
from fad.overrides.scipy.sparse.storage import LISTED

_KEEP_ZERO = (
    "arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg rint sign sin sinh sqrt tan tanh trunc"
)


def _copy(self: AnySparse) -> AnySparse:
    return as_sparse(storage_of(self).rearranged(lambda numbers: numbers.copy(), is_pure=True))


def asformat(self: AnySparse, format: str | None, copy: bool = False) -> AnySparse:
    if format in (None, self.format):
        return _copy(self) if copy else self
    if format == "coo":
        return as_sparse(storage_of(self).rearranged(lambda numbers: numbers.tocoo(copy), is_pure=True))
    return as_sparse(storage_of(self).in_format(format))


def _options(a: AnySparse, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a method by name, with the defaults of the matrix's class, which vary."""
    return by_name(inspect.signature(getattr(scipy_class(a), name)), (a, *args), kwargs)


def _tobsr(self: AnySparse, *args: Any, **kwargs: Any) -> AnySparse:
    options = _options(self, "tobsr", args, kwargs)
    if self.format == "bsr" and options["blocksize"] in (None, self.blocksize):
        return asformat(self, "bsr", options["copy"])
    return as_sparse(storage_of(self).distinct().rearranged(lambda numbers: numbers.tobsr(options["blocksize"])))


def _tocoo(self: AnySparse, *args: Any, **kwargs: Any) -> AnySparse:
    return asformat(self, "coo", _options(self, "tocoo", args, kwargs)["copy"])


def _converter(format: str) -> Callable[..., AnySparse]:
    return lambda self, copy=False: asformat(self, format, copy)


def _rearranging(name: str) -> Callable[..., AnySparse]:
    def method(self: AnySparse, *args: Any, **kwargs: Any) -> AnySparse:
        call = operator.methodcaller(name, *indexing.plain_key(args), **kwargs)
        return as_sparse(storage_of(self).rearranged(call, is_pure=True))

    return method


def _astype(self: AnySparse, dtype: DTypeLike, casting: str = "unsafe", copy: bool = True) -> AnySparse:
    if self.dtype == np.dtype(dtype):
        return _copy(self) if copy else self
    check_cast(self.dtype, dtype, casting)
    return mapped(self, lambda x: converted(x, dtype))


def _conjugate(self: AnySparse, copy: bool = True) -> AnySparse:
    return mapped(self, np.conj, is_linear=True) if copy or self.dtype.kind == "c" else self


def _eliminate_zeros(self: AnySparse) -> None:
    """Plain zeros go now. Traced ones go when the pattern is next read, and until then they keep their derivatives."""
    storage = writable_storage(self)
    numbers = storage.numbers.copy()
    numbers.eliminate_zeros()
    if numbers.data.size != storage.numbers.data.size:
        storage.become(storage.holding(numbers))
    storage.may_hold_zeros = True


def _sum_duplicates(self: AnySparse) -> None:
    storage = writable_storage(self)
    storage.become(storage.distinct())
    storage.write(lambda numbers: numbers.sum_duplicates())


def _sorted_indices(self: AnySparse) -> AnySparse:
    return as_sparse(storage_of(self).rearranged(lambda numbers: numbers.sorted_indices()))


def _elementwise(f: Callable[[Any], Any], is_linear: bool = False) -> Callable[..., AnySparse]:
    return lambda self: mapped(asformat(self, "csr") if self.format in LISTED else self, f, is_linear=is_linear)


METHODS: dict[str, Callable[..., Any]] = {
    **{f"__{name}__": getattr(arithmetic, name) for name in ("add", "sub", "mul", "matmul", "truediv")},
    **{f"__r{name}__": getattr(arithmetic, f"r{name}") for name in ("add", "sub", "mul", "matmul")},
    **{f"__i{name}__": getattr(arithmetic, f"i{name}") for name in ("add", "sub", "mul", "truediv")},
    **{f"__{name}__": arithmetic.comparison(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: getattr(arithmetic, name) for name in ("dot", "multiply", "power", "mean", "toarray", "todense")},
    **{name: getattr(arithmetic, name) for name in ("nonzero", "count_nonzero")},
    **{name: getattr(indexing, name) for name in ("diagonal", "setdiag", "resize")},
    **{name: _rearranging(name) for name in ("transpose", "reshape")},
    **{name: _elementwise(getattr(np, name)) for name in _KEEP_ZERO.split()},
    **{f"to{format}": _converter(format) for format in FORMATS},
    "__abs__": _elementwise(np.abs),
    "__neg__": _elementwise(np.negative, is_linear=True),
    "__pow__": arithmetic.pow_,
    "__getitem__": indexing.getitem,
    "__setitem__": indexing.setitem,
    "asformat": asformat,
    "asfptype": lambda self: _astype(self, np.result_type(self.dtype, np.float32), copy=False),
    "astype": _astype,
    "check_format": lambda self, full_check=True: storage_of(self).numbers.copy().check_format(full_check),
    "conj": _conjugate,
    "conjugate": _conjugate,
    "copy": _copy,
    "eliminate_zeros": _eliminate_zeros,
    "getcol": lambda self, j: indexing.selected(self, lambda numbers: numbers.getcol(indexing.plain_key(j))),
    "getrow": lambda self, i: indexing.selected(self, lambda numbers: numbers.getrow(indexing.plain_key(i))),
    "getH": lambda self: _conjugate(self).transpose(),
    "max": lambda self, axis=None: arithmetic.extreme(np.max, self, axis),
    "min": lambda self, axis=None: arithmetic.extreme(np.min, self, axis),
    "maximum": lambda self, other: arithmetic.clamped(np.maximum, self, other),
    "minimum": lambda self, other: arithmetic.clamped(np.minimum, self, other),
    "prune": lambda self: None,
    "sort_indices": lambda self: writable_storage(self).write(lambda numbers: numbers.sort_indices()),
    "sorted_indices": _sorted_indices,
    "sum": arithmetic.sum_,
    "sum_duplicates": _sum_duplicates,
    "tobsr": _tobsr,
    "tocoo": _tocoo,
    "trace": lambda self, offset=0: np.sum(indexing.diagonal(self, offset)),
}

for _name, _method in METHODS.items():
    setattr(Sparse, _name, _method)
    for _original in {getattr(kind, _name, None) for kind in CLASSES}:
        if type(_original) is not FunctionType:
            continue
        if _name.startswith("__") or _name in ("reshape", "resize", "transpose"):
            implements(_original, aliases=True)(_method)
        else:
            implements_by_name(_original, ignored="copy", refused="explicit out", aliases=True)(_method)
for _name, _member in {
    "T": property(METHODS["transpose"]),
    "mT": property(METHODS["transpose"]),
    "real": property(_elementwise(np.real, is_linear=True)),
    "imag": property(_elementwise(np.imag, is_linear=True)),
    "get": indexing.get,
    "items": indexing.items,
    "values": indexing.values,
    "pop": indexing.pop,
    "setdefault": indexing.setdefault,
    "__delitem__": indexing.delitem,
    "__reversed__": switches_for_caller()(lambda self: reversed(list(self))),
    "__round__": lambda self, ndigits=0: mapped(self, lambda x: np.round(x, ndigits)),
    **dict.fromkeys(("__or__", "__ror__", "__ior__"), lambda self, other: NotImplemented),  # not those of a dict
    "__contains__": indexing.contains,
    "__copy__": lambda self: Sparse(storage_of(self).rearranged(lambda numbers: type(numbers)(numbers), is_pure=True)),
    "__deepcopy__": lambda self, memo: _copy(self),
}.items():
    setattr(Sparse, _name, _member)
implements(scipy.sparse.dok_array.setdefault, aliases=True)(indexing.setdefault)


def _apply_ufunc(ufunc: np.ufunc, args: Sequence[Any]) -> Any:
    """NumPy treats a sparse matrix as an opaque object, and so calls its method or operator."""
    name = {"absolute": "__abs__", "negative": "__neg__"}.get(ufunc.__name__, ufunc.__name__)
    if ufunc is np.matmul:
        return arithmetic.matmul(*args) if is_sparse(args[0]) else arithmetic.rmatmul(*args[::-1])
    if len(args) == 1 and name in METHODS:
        return METHODS[name](*args)
    raise unsupported(f"np.{ufunc.__name__} of a sparse matrix", "Use its operators and methods, or .toarray()")


def _apply_function(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not str(getattr(f, "__module__", "")).startswith("numpy"):
        return NotImplemented
    if f in (np.sum, np.mean, np.max, np.min, np.transpose, np.reshape, np.nonzero):
        return METHODS[f.__name__](*args, **kwargs)
    if f in (np.shape, np.ndim, np.real, np.imag):
        return getattr(args[0], f.__name__)
    if f in (np.iscomplexobj, np.isrealobj, np.isscalar):
        return f(np.empty(0, args[0].dtype))
    raise unsupported(f"np.{f.__name__} of a sparse matrix", "Use its operators and methods, or .toarray()")


@switches_for_caller()
def _attribute(a: Sparse, name: str) -> Any:
    return scipy_class(a) if name == "__class__" else getattr(a, name)


ADAPTERS[Sparse] = Adapter(lambda values, like: values, _apply_ufunc, _apply_function, _attribute)


def _reads_one_element(observer: ReadObserver, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """A search of a matrix that the function made would cost a pass over all its rows, at each element."""
    for x in args[0 if observer.is_outer(args[0]) else 1 :]:
        observer.escape(x)


for _kind in CLASSES:
    if _kind.__name__.startswith(LISTED):
        REPORTS[_kind.__getitem__] = REPORTS[_kind.__setitem__] = _reads_one_element
