"""Operations on a `Series` or a `DataFrame` that holds traced values, or is combined with them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fad.array.adapters import adapter_for
from fad.array.operands import holds_tracer, inexact, operand, unsupported
from fad.core import tree
from fad.core.arrays import Array, ArrayLike
from fad.core.errors import warn
from fad.core.tracing import Tracer
from fad.overrides.pandas.columns import REMEDY, Column, TracedType, column
from fad.overrides.pandas.windows import WINDOWS

_TABLES = (pd.Series, pd.DataFrame)
_ELEMENTWISE = frozenset(
    {"add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "clip", "fillna", "mask", "where"}
)


def _traced_values(x: Any) -> Any:
    """The values of a numeric pandas object as one array, if a running transform traces any; otherwise `x`."""
    dtypes = list(x.dtypes) if type(x) is pd.DataFrame else [x.dtype]
    if TracedType not in map(type, dtypes) or any(dtype.kind not in "biufc" for dtype in dtypes):
        return x
    arrays = [part.array for _, part in x.items()] if x.ndim == 2 else [getattr(x, "array", x)]
    parts = [part.numbers if type(part) is Column else np.asarray(part) for part in arrays]
    if not any(type(part) is Tracer and not part._owner.ended for part in parts):
        return x
    return np.stack(parts, axis=1) if x.ndim == 2 else parts[0].copy()


tree.WRAPPERS.update(dict.fromkeys([*_TABLES, Column], _traced_values))


def labelled(x: Array, index: Any = None, columns: Any = None, name: Any = None) -> pd.Series | pd.DataFrame:
    """A vector as a series, or a matrix as a frame."""
    if x.ndim == 1:
        return pd.Series(column(x), index, name=name)
    frame = pd.DataFrame({i: column(x[:, i]) for i in range(x.shape[1])}, index)
    return frame if columns is None else frame.set_axis(columns, axis=1)


def labelled_like(x: Array, table: Any) -> Any:
    """`x` with the index and the columns or name of `table`."""
    if not isinstance(table, _TABLES):  # an Index
        return x
    if x.shape != table.shape:
        raise ValueError(f"a result of shape {x.shape} does not fit the labels of a pandas object of {table.shape}")
    return labelled(x, table.index, name=table.name) if table.ndim == 1 else labelled(x, *table.axes)


def _product(a: Any, b: Any) -> Any:
    """`a @ b`. Between two pandas objects the inner labels are matched."""
    left, right = isinstance(a, _TABLES), isinstance(b, _TABLES)
    if left and right:
        if set(a.axes[-1]) != set(b.index):
            raise ValueError("matrices are not aligned")
        b = b.reindex(a.axes[-1])
    result = np.matmul(operand(a), operand(b))
    rows, columns = a.index if left and a.ndim == 2 else None, b.columns if right and b.ndim == 2 else None
    if rows is None and columns is None:
        return result
    return labelled(result, rows, columns) if result.ndim == 2 else labelled(result, columns if rows is None else rows)


def apply_labelled(ufunc: np.ufunc, args: Sequence[Any]) -> Any:
    """A ufunc of operands among which are pandas objects. Those are aligned, and the result has their labels."""
    if ufunc is np.matmul:
        return _product(*args)
    args = list(map(_not_nullable, args))
    tables = [x for x in args if isinstance(x, _TABLES)]
    if len({x.ndim for x in tables}) > 1:
        return ufunc(*map(_able_to_hold, args))
    like = tables[0] if tables else None
    for other in tables[1:]:
        like = like.align(other)[0]  # type: ignore[union-attr]
    aligned = [x.reindex_like(like) if len(tables) > 1 and isinstance(x, _TABLES) else x for x in args]
    results = ufunc(*[operand(x) if isinstance(x, (*_TABLES, pd.Index, list)) else x for x in aligned])
    return tuple([labelled_like(x, like) for x in results]) if ufunc.nout > 1 else labelled_like(results, like)


def _each_column(f: Callable[[pd.Series], pd.Series], frame: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([f(part) for _, part in frame.items()], axis=1).set_axis(frame.columns, axis=1)


def _is_nullable(dtype: Any) -> bool:
    return getattr(dtype, "na_value", None) is pd.NA and dtype.kind in "iuf"


def _not_nullable(x: Any) -> Any:
    """A pandas object with NumPy's dtypes in place of nullable ones, whose masks a traced column cannot keep."""
    if isinstance(x, pd.DataFrame) and any(map(_is_nullable, x.dtypes)):
        return _each_column(_not_nullable, x)
    if not isinstance(x, pd.Series) or not _is_nullable(x.dtype):
        return x
    if not x.hasnans:
        return x.astype(x.dtype.numpy_dtype)
    warn(
        "pd.NA counts as NaN beside a traced value, so comparing it gives True or False, not NA. Drop it first, or "
        "convert the column with .astype(float)"
    )
    return x.astype(x.dtype.numpy_dtype if x.dtype.kind == "f" else np.float64)


def _able_to_hold(x: Any) -> Any:
    """A pandas object with its numeric columns converted to `Column`, so that they can hold traced values."""
    if isinstance(x, pd.DataFrame):
        return _each_column(_able_to_hold, x)
    x = _not_nullable(x)
    is_plain = isinstance(x, pd.Series) and isinstance(x.dtype, np.dtype) and x.dtype.kind in "iufc"
    return x.astype(TracedType(x.dtype)) if is_plain else x


def _for_pandas(x: Any) -> Any:
    """An argument with each traced vector wrapped as a column, or pandas would read its memory as an ndarray's."""
    if type(x) is dict:
        return {key: _for_pandas(value) for key, value in x.items()}
    if type(x) in tree.WRAPPERS or not holds_tracer(x) or (type(x) is not Tracer and any(map(adapter_for, x))):
        return x
    values = operand(x)
    if values.ndim != 1:
        return x
    return column(values) if values.dtype.kind in "fc" else np.array(values)  # the latter is a mask or positions


def _spread(x: Any, table: Any) -> Any:
    """An argument of an elementwise operation on `table`. A traced scalar or array gets the table's labels."""
    if type(x) is Tracer and x.dtype.kind in "fc" and x.shape in ((), table.shape):
        return labelled_like(np.broadcast_to(operand(x), table.shape), table)
    return _for_pandas(x)


def with_columns(x: Any) -> Any:
    """`x` with its object columns of traced scalars, which `apply` produces, converted to traced columns."""
    if isinstance(x, pd.DataFrame) and any(part.dtype == object and Tracer in map(type, part) for _, part in x.items()):
        return _each_column(with_columns, x)
    if isinstance(x, pd.Series) and x.dtype == object and Tracer in map(type, x):
        return labelled_like(operand(list(x)), x) if all(np.ndim(item) == 0 for item in x) else x
    return x


def _construct(cls: Any, data: Any = None, index: Any = None, *args: Any, **options: Any) -> Any:
    is_matrix = type(data) is Tracer or (type(data) is list and all(type(row) in (list, Tracer) for row in data))
    if cls is pd.DataFrame and is_matrix and not args and options.keys() <= {"columns"}:
        return labelled(operand(data).reshape(len(data), -1), index, **options)
    return with_columns(cls(_for_pandas(data), index, *args, **options))


def _between_columns(frame: pd.DataFrame, name: str, options: dict[str, Any]) -> pd.DataFrame:
    """A frame's `cov` or `corr`. Each pair of columns leaves out its own gaps."""
    values = inexact(frame)
    if options.keys() - {"ddof"}:
        raise unsupported(f"this form of pandas' .{name}()", REMEDY)
    if np.all(np.isfinite(values)):
        matrix = np.cov(values.T, **options) if name == "cov" else np.corrcoef(values.T, **options)
        return labelled(np.atleast_2d(matrix), frame.columns, frame.columns)
    columns = [part for _, part in frame.items()]
    return labelled(operand([[getattr(a, name)(b) for b in columns] for a in columns]), frame.columns, frame.columns)


def _make_room(table: Any, key: Any) -> None:
    """Convert a series, or one column of a frame, so that a traced value can be written to part of it."""
    if isinstance(table, pd.Series) and isinstance(table.dtype, np.dtype) and table.dtype.kind in "fc":
        table._update_inplace(_able_to_hold(table))  # nothing public changes the type of a series in place
    elif isinstance(table, pd.DataFrame) and type(key) is tuple and type(key[-1]) is str and table.columns.nlevels == 1:
        table[key[-1]] = _able_to_hold(table.get(key[-1], pd.Series(np.nan, table.index)))


def _set_columns(frame: pd.DataFrame, key: Any, values: Array) -> None:
    """`frame[key] = values` for a traced matrix, which pandas would take for an ndarray and keep as it is."""
    if isinstance(key, slice) and key != slice(None):
        raise unsupported("writing a traced matrix to some rows of a frame", "Write one column at a time")
    names = frame.columns if isinstance(key, slice) else key if isinstance(key, list | pd.Index) else [key]
    if len(names) != values.shape[1]:
        raise ValueError("Columns must be same length as key")
    for name, part in zip(list(names), values.T, strict=True):
        frame[name] = column(part)


def attribute(x: Any, name: str) -> Any:
    """An attribute of a pandas object. For `.values` and `.T`, pandas would copy traced columns into an ndarray."""
    if name not in ("values", "T") or (values := _traced_values(x)) is x:
        return getattr(x, name)
    return values if name == "values" else labelled(values.T, x.columns, x.index) if x.ndim == 2 else x


def call_pandas(f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a function, method or class of pandas with traced arguments."""
    name = getattr(f, "__name__", "").strip("_")
    if f is pd.Series or f is pd.DataFrame:
        return _construct(f, *args, **kwargs)
    if name == "setitem" and type(args[0]) is pd.DataFrame and type(args[2]) is Tracer and args[2].ndim == 2:
        return _set_columns(*args)
    if name == "setitem" and holds_tracer(args[2]):
        _make_room(args[0] if isinstance(args[0], _TABLES) else getattr(args[0], "obj", None), args[1])  # as for .loc
    if not args or not isinstance(table := args[0], _TABLES):
        return f(*map(_for_pandas, args), **_for_pandas(kwargs))
    if name in ("dot", "matmul", "rmatmul") and not kwargs:
        return _product(*(args[::-1] if name == "rmatmul" else args))
    if name == "to_numpy" and len(args) == 1 and kwargs.keys() <= {"dtype", "copy"}:
        values: ArrayLike = operand(table)
        return np.astype(values, kwargs.get("dtype") or values.dtype)
    if name == "transpose" and table.ndim == 2:
        return attribute(table, "T")
    if name in WINDOWS:
        return WINDOWS[name](functools.partial(labelled_like, table=table), *args, **kwargs)
    if name in ("cov", "corr") and table.ndim == 2 and len(args) == 1:
        return _between_columns(table, name, kwargs)
    convert: Callable[[Any], Any] = _for_pandas
    if name in _ELEMENTWISE or name[1:] in _ELEMENTWISE:  # as in __radd__ and __iadd__
        convert = functools.partial(_spread, table=table)
        args = (table, *map(_not_nullable, args[1:]))
        if not kwargs.get("inplace") and not f.__name__.startswith("__i"):
            table = _able_to_hold(table)
    elif table.ndim == 2 and (name == "assign" or (name == "setitem" and type(args[1]) is str)):
        convert = functools.partial(_spread, table=pd.Series(0, table.index))
    return f(table, *map(convert, args[1:]), **{key: convert(value) for key, value in kwargs.items()})
