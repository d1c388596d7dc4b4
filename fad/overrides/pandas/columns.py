"""A pandas extension array that holds traced values, so that pandas itself handles labels, alignment and defaults.

An operation that pandas does not do through the array's methods calls `__array__`, which refuses to drop a derivative.
"""

from __future__ import annotations

import builtins
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from fad.array.operands import converted, operand, unsupported
from fad.core.arrays import Array, ArrayLike
from fad.core.errors import EscapeError
from fad.core.tracing import Tracer, concrete, snapshot, strip_constant

REMEDY = "Take the traced values out with .to_numpy(), and go on in NumPy"
_REDUCTIONS = frozenset({"sum", "prod", "mean", "median", "min", "max", "var", "std", "any", "all"})
_NEUTRAL = {
    "cumsum": (np.add, 0),
    "cumprod": (np.multiply, 1),
    "cummin": (np.fmin, np.nan),
    "cummax": (np.fmax, np.nan),
}


@dataclasses.dataclass(frozen=True, repr=False)
class TracedType(pd.api.extensions.ExtensionDtype):
    numpy_dtype: np.dtype[Any]

    _is_numeric = True
    _is_boolean = property(lambda self: self.kind == "b")
    kind = property(lambda self: self.numpy_dtype.kind)
    name = property(lambda self: f"traced[{self.numpy_dtype}]")
    type = property(lambda self: self.numpy_dtype.type)

    @classmethod
    def construct_array_type(cls) -> builtins.type[Column]:
        return Column

    @classmethod
    def construct_from_string(cls, string: str) -> NoReturn:
        raise TypeError(f"Cannot construct a 'TracedType' from {string!r}")

    def _get_common_dtype(self, dtypes: Sequence[Any]) -> TracedType | None:
        plain = [getattr(dtype, "numpy_dtype", dtype) for dtype in dtypes]
        return TracedType(np.result_type(*plain)) if all(dtype.kind in "biufc" for dtype in plain) else None


def column(x: Array) -> Column | np.ndarray:
    """A vector as pandas should hold it: a plain array unless it is traced, and unaffected by later writes to `x`."""
    value = strip_constant(x)
    return Column(snapshot(x)) if type(x) is Tracer and type(value) is Tracer else np.array(value)


def _numbers(x: ArrayLike) -> ArrayLike:
    return x.numbers if type(x) is Column else x


def reduced(x: Array, name: str, skipna: bool, min_count: int = 0, **options: Any) -> Array:
    """A reduction along the last axis, with pandas' semantics. The caller passes pandas' default for `ddof`."""
    if name not in _REDUCTIONS:
        raise unsupported(f"pandas' .{name}()", REMEDY)
    if x.dtype.kind not in "fc" or not skipna:
        result = getattr(np, name)(x, axis=-1, **options)
    elif name in ("any", "all"):
        result = getattr(np, name)(np.where(np.isnan(x), name == "all", x != 0), axis=-1)
    else:
        result = getattr(np, "nan" + name)(x, axis=-1, **options)
    return np.where(np.sum(x == x, axis=-1) < min_count, np.nan, result)[()] if min_count > 0 else result


class Column(pd.api.extensions.ExtensionArray, np.lib.mixins.NDArrayOperatorsMixin):
    __eq__, __ne__ = np.lib.mixins.NDArrayOperatorsMixin.__eq__, np.lib.mixins.NDArrayOperatorsMixin.__ne__
    dtype = property(lambda self: TracedType(self.numbers.dtype))
    nbytes = property(lambda self: self.numbers.nbytes)

    def __init__(self, numbers: Array) -> None:
        self.numbers = numbers  # never written to, so that columns may share it

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> Column:
        x = operand(list(scalars) if getattr(scalars, "dtype", None) == np.dtype(object) else scalars)
        return cls((x if dtype is None else converted(x, dtype.numpy_dtype)).copy())

    @classmethod
    def _from_scalars(cls, scalars: Any, *, dtype: Any) -> Column:
        """A column of the results of a user's function, which need not have this column's dtype."""
        return cls._from_sequence(scalars)

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence[Column]) -> Column:
        return cls(np.concatenate([part.numbers for part in to_concat]))

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.numbers.tolist())

    def _position(self, key: Any) -> Any:
        return key if isinstance(key, tuple) else pd.api.indexers.check_array_indexer(self, key)

    def __getitem__(self, key: Any) -> Any:
        part = self.numbers[self._position(key)]
        return Column(part) if part.shape else part

    def __setitem__(self, key: Any, value: Any) -> None:
        value = np.nan if value is None else _numbers(value)
        dtype = np.result_type(self.numbers.dtype, value if type(value) in (int, float) else operand(value).dtype)
        if dtype.kind != self.numbers.dtype.kind:
            raise TypeError(f"Invalid value for dtype {self.numbers.dtype}")
        written = np.zeros(len(self), bool)
        written[self._position(key)] = True
        sources = np.zeros(len(self), np.intp)
        new = converted(value, self.numbers.dtype).ravel()
        sources[self._position(key)] = np.arange(new.size) if new.size != 1 else 0
        self.numbers = np.where(written, new[sources], self.numbers) if new.size else self.numbers

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        x = strip_constant(self.numbers)
        if type(x) is Tracer and x.dtype.kind in "fc":
            raise x._owner.refuse(EscapeError(f"this use of pandas would drop a derivative. {REMEDY}"))
        return np.array(concrete(x), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, out: Any = None, **options: Any) -> Any:
        if any(isinstance(x, pd.Series | pd.DataFrame | pd.Index) for x in args):
            return NotImplemented
        if method != "__call__" or options or out is not None:
            raise unsupported(f"this call of {ufunc.__name__} on a pandas object", REMEDY)
        results = ufunc(*map(_numbers, args))
        return tuple(map(column, results)) if ufunc.nout > 1 else column(results) if results.shape else results

    def to_numpy(
        self, dtype: DTypeLike | None = None, copy: bool = False, na_value: Any = pd.api.extensions.no_default
    ) -> Array:
        x = self.numbers if na_value is pd.api.extensions.no_default else self.fillna(na_value).numbers
        return x.astype(x.dtype if dtype is None else dtype)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        dtype = pd.api.types.pandas_dtype(dtype)
        if type(dtype) is TracedType:
            return Column(converted(self.numbers, dtype.numpy_dtype))
        if isinstance(dtype, np.dtype) and dtype.kind in "biufc":
            return column(converted(self.numbers, dtype))
        return pd.array(np.asarray(self)).astype(dtype)

    def copy(self) -> Column:
        return Column(self.numbers)

    def isna(self) -> np.ndarray:
        return np.array(concrete(self.numbers != self.numbers))

    def equals(self, other: object) -> bool:
        return type(other) is Column and bool(np.array_equal(self.numbers, other.numbers, equal_nan=True))

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: ArrayLike | None = None) -> Column:
        indices, x = np.asarray(indices, np.intp), self.numbers
        if allow_fill and (indices < 0).any():  # -1 then picks the fill
            fill = np.nan if fill_value is None else fill_value
            x = np.append(x, converted(fill, np.result_type(x.dtype, fill)))
        return Column(x[indices])

    def shift(self, periods: int = 1, fill_value: ArrayLike | None = None) -> Column:
        sources = np.arange(len(self)) - periods
        sources[(sources < 0) | (sources >= len(self))] = -1
        return self.take(sources, allow_fill=True, fill_value=fill_value)

    def fillna(self, value: Any, limit: int | None = None, copy: bool = True, **_: None) -> Column:
        if limit is not None or not copy:
            return super().fillna(value, limit=limit, copy=copy)
        return Column(np.where(self.numbers != self.numbers, _numbers(value), self.numbers))

    def _pad_or_backfill(
        self, *, method: str, limit: int | None = None, limit_area: str | None = None, copy: bool = True
    ) -> Column:
        places = pd.Series(np.where(self.isna(), np.nan, np.arange(len(self))))
        sources = (places.ffill if method in ("pad", "ffill") else places.bfill)(limit=limit, limit_area=limit_area)
        filled = self if not copy else self.copy()
        filled.numbers = self.take(sources.fillna(-1), allow_fill=True).numbers
        return filled

    def map(self, mapper: Any, na_action: Any = None) -> Any:
        if na_action is not None or not callable(mapper):
            return pd.Series(np.asarray(self)).map(mapper, na_action).array
        return column(operand([mapper(x) for x in self]))

    def interpolate(self, **options: Any) -> Column:
        raise unsupported("pandas' .interpolate()", REMEDY)

    def round(self, decimals: int = 0, *_: Any) -> Column | np.ndarray:
        return column(np.round(self.numbers, decimals))

    def searchsorted(self, value: Any, side: Any = "left", sorter: Any = None) -> Any:
        return concrete(np.searchsorted(self.numbers, operand(_numbers(value)), side, sorter))

    def _values_for_argsort(self) -> np.ndarray:
        return np.array(concrete(np.searchsorted(np.sort(self.numbers), self.numbers)))

    def _quantile(self, qs: np.ndarray, interpolation: Any) -> Column:
        return Column(np.nanquantile(self.numbers, qs, method=interpolation))

    def _reduce(self, name: str, *, skipna: bool = True, keepdims: bool = False, **options: Any) -> Any:
        result = reduced(self.numbers, name, skipna, **options)
        return Column(result.reshape(1)) if keepdims else result

    def _accumulate(self, name: str, *, skipna: bool = True, **_: None) -> Column | np.ndarray:
        """NumPy passes `dtype` and `out`, which pandas has checked to be `None`."""
        x, (ufunc, neutral) = self.numbers, _NEUTRAL[name]
        if x.dtype.kind not in "fc":
            return column(ufunc.accumulate(x))
        missing = np.isnan(x)
        result = ufunc.accumulate(np.where(missing, neutral, x))
        return column(np.where(missing if skipna else np.cumsum(missing) > 0, np.nan, result))

    def _groupby_op(self, *, how: str, ngroups: int, ids: np.ndarray, has_dropped_na: bool, **options: Any) -> Column:
        """Groups of one size are reduced together, as the rows of a matrix. pandas reduces a frame's rows so, too."""
        order = np.argsort(ids, kind="stable")[np.sum(ids < 0) :]
        sizes = np.bincount(ids[order], minlength=ngroups)
        starts, skipna = np.cumsum(sizes) - sizes, options.pop("skipna", True)
        results = [
            reduced(self.numbers[order[starts[sizes == size, None] + np.arange(size)]], how, skipna, **options)
            for size in np.unique(sizes)
        ]
        return Column(np.concatenate(results)[np.argsort(np.argsort(sizes, kind="stable"))])
