"""The staging version of the hook for calls: built-in functions on traced lengths, and on the rows of a staged list."""

from __future__ import annotations

import collections
import functools
import inspect
import math
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from fad.array.integers import weak_int
from fad.array.operands import converted, operand
from fad.array.rows import is_row
from fad.capture.runtime import hooks
from fad.core.sites import no_sites
from fad.core.tracing import as_tracer
from fad.core.values import MAX_INT, MIN_INT, is_number
from fad.primitives.checks import check_that
from fad.transforms.regions.effects import MUTABLE, check_call, is_draw
from fad.transforms.regions.lists import buffer_for
from fad.transforms.regions.ragged import Extent, Ragged, refuse
from fad.transforms.regions.ranges import extremes
from fad.transforms.regions.session import Session, current_session
from fad.transforms.regions.slicing import as_int64, at_least
from fad.transforms.regions.subscripts import length_of

Special = Callable[..., Any]
"""`special(session, *args)` gives the result of a call, or `NotImplemented` to leave it to the usual hook."""


def _to_int(rounding: Callable[[Any], Any]) -> Special:
    def to_int(session: Session, x: Any, *more: Any) -> Any:
        if more or not session.is_dynamic(x) or x.shape or x.dtype.kind not in "bif":
            return NotImplemented
        if x.dtype.kind == "f":
            with no_sites():
                check_that(
                    np.abs(x) < 2.0**62, "cannot convert a NaN, an infinity or a huge float to int", OverflowError
                )
            x = x if rounding is np.trunc else rounding(x)
        whole = converted(x, np.int64)
        return weak_int(whole, extremes(whole) or (MIN_INT, MAX_INT))

    return to_int


def _len(session: Session, x: Any) -> Any:
    return length_of(session, x) if type(x) is Ragged or id(x) in session.buffers else NotImplemented


def _arange(session: Session, *args: Any) -> Any:
    if len(args) > 2 or not any(map(session.is_dynamic, args)) or np.result_type(*map(operand, args)) != np.int64:
        return NotImplemented
    start, stop = map(as_int64, (0, *args)[-2:])
    if (ends := extremes(length := at_least(stop - start, np.int64(0)))) is None:
        return NotImplemented
    data = as_tracer(start + np.arange(ends[1]))
    return data if ends[0] == ends[1] else Ragged(data, [Extent(ends[1], length)])


def _inspecting(session: Session, x: Any, *more: Any) -> Any:
    return refuse("a test of type") if type(x) is Ragged else NotImplemented


def _block(items: Any) -> Any:
    """A list that a staged loop filled, as one array; `None` for anything else."""
    if type(items) is not list or not items or not is_row(items[-1]) or not all(map(is_number, items)):
        return None
    return operand(items) if len({np.shape(x) for x in items if not is_row(x)} | {items[-1].shape}) == 1 else None


def _of_rows(f: Callable[[Any], Any], ndim: int | None = None) -> Special:
    def special(session: Session, items: Any, *more: Any) -> Any:
        if type(items) is Ragged and f is _total:
            return items.sum(0) if not more else NotImplemented
        block = None if more or not session.has_rows else _block(items)
        return NotImplemented if block is None or block.ndim < (ndim or 0) else f(hooks.escaping(items) and block)

    return special


def _total(block: Any) -> Any:
    return np.sum(block, axis=0, dtype=np.result_type(block.dtype, 0))


_JOINING: dict[Any, Special] = {
    sum: _of_rows(_total),
    np.stack: _of_rows(np.copy),
    np.concatenate: _of_rows(lambda block: block.reshape(-1, *block.shape[2:]).copy(), 2),
    np.vstack: _of_rows(
        lambda block: block.reshape((len(block), -1) if block.ndim < 3 else (-1, *block.shape[2:])).copy()
    ),
}
_SPECULATIVE: dict[Any, Special] = {
    **_JOINING,
    len: _len,
    np.arange: _arange,
    **{f: _to_int(np.trunc) for f in (int, math.trunc)},
    **{math.floor: _to_int(np.floor), math.ceil: _to_int(np.ceil), round: _to_int(np.rint)},
    **dict.fromkeys([isinstance, type, hasattr, getattr], _inspecting),
}
_BY_ID = [{id(f): special for f, special in table.items()} for table in (_JOINING, _SPECULATIVE)]
_MAKERS = frozenset(
    map(id, [*MUTABLE, sorted, iter, zip, map, filter, enumerate, reversed, SimpleNamespace, collections.Counter])
)


def _makes_an_object(f: Any) -> bool:
    if type(f) is BuiltinFunctionType:
        return id(f) in _MAKERS or (type(f.__self__) in MUTABLE and f.__name__ == "copy")
    if isinstance(f, type):
        is_bare = f.__new__ is object.__new__ and type(f).__call__ is type.__call__  # type: ignore[comparison-overlap]
        return id(f) in _MAKERS or f.__module__ == "itertools" or is_bare
    return type(code := getattr(f, "__func__", f)) is FunctionType and bool(
        code.__code__.co_flags & inspect.CO_GENERATOR
    )


def append(session: Session, items: list[Any], values: Any) -> bool:
    """Append each of `values` to the buffer of a list. False if the list is to take them itself."""
    if not values or (buffer := buffer_for(session, items, values[0], appends=True)) is None:
        return False
    for value in values:
        buffer.append(value)
    return True


def _growing(session: Session, method: Any, x: Any, /) -> None:
    values = [x] if method.__name__ == "append" else x if type(x) in (list, tuple) else None
    if not append(session, method.__self__, hooks.opening(values)):
        session.changing(method.__self__)
        hooks.resolve(method)(x)


def _drawing(session: Session, method: Any, callee: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    session.drawing = {id(method.__self__), id(getattr(type(method.__self__), method.__name__))}
    try:
        return callee(*args, **options)
    finally:
        session.drawing = set()


def resolve(f: Any) -> Any:
    session = current_session()
    if session is None or not (session.runs or session.has_rows):
        return hooks.resolve(f)
    if session.runs:
        if type(f) is BuiltinFunctionType and type(f.__self__) is list and f.__name__ in ("append", "extend"):
            return functools.partial(_growing, session, f)
        if is_draw(f):
            return functools.partial(_drawing, session, f, hooks.resolve(f))
        check_call(session, f)
    callee, special = hooks.resolve(f), _BY_ID[bool(session.runs)].get(id(f))

    def specially(*args: Any, **options: Any) -> Any:
        result = NotImplemented if special is None or options or not args else special(session, *args)
        return callee(*args, **options) if result is NotImplemented else result

    def making(*args: Any, **options: Any) -> Any:
        session.created(new := callee(*args, **options))
        return new

    if special is not None:
        return specially
    return making if session.runs and _makes_an_object(f) else callee
