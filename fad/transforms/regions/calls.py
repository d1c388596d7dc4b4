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
from fad.array.operands import converted, operand, weak_type
from fad.array.python_scalars import weak
from fad.array.rows import is_row
from fad.capture.runtime import hooks
from fad.core.sites import no_sites
from fad.core.tracing import Tracer, as_tracer
from fad.core.values import MAX_INT, MIN_INT, is_number
from fad.primitives.checks import check_that
from fad.primitives.random.engines import engine_of
from fad.transforms.regions.effects import MUTABLE, check_call, is_draw
from fad.transforms.regions.lists import buffer_for
from fad.transforms.regions.ragged import Ragged, call, refuse
from fad.transforms.regions.ragged_functions import extent_of
from fad.transforms.regions.ranges import extremes
from fad.transforms.regions.slicing import as_int64
from fad.transforms.regions.stager import Stager, current_stager
from fad.transforms.regions.subscripts import getitem, length_of

Special = Callable[..., Any]
"""`special(stager, *args)` gives the result of a call, or `NotImplemented` to leave it to the usual hook."""


def _to_int(rounding: Callable[[Any], Any]) -> Special:
    def to_int(stager: Stager, x: Any, *more: Any) -> Any:
        if more or not stager.is_dynamic(x) or x.shape or x.dtype.kind not in "biuf" or x.dtype == np.uint64:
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


def _len(stager: Stager, x: Any) -> Any:
    return length_of(stager, x) if type(x) is Ragged or id(x) in stager.buffers else NotImplemented


def _arange(stager: Stager, *args: Any) -> Any:
    if len(args) > 2 or not any(map(stager.is_dynamic, args)) or np.result_type(*map(operand, args)) != np.int64:
        return NotImplemented
    start, stop = map(as_int64, (0, *args)[-2:])
    if (extent := extent_of(stop - start)) is None:
        return NotImplemented
    data = as_tracer(start + np.arange(extent.size))
    return data if extremes(extent.length) == (extent.size, extent.size) else Ragged(data, [extent])


def _new_array(f: Callable[..., Any]) -> Special:
    """For `np.zeros` and the like, with a traced length."""

    def special(stager: Stager, shape: Any, *args: Any, **options: Any) -> Any:
        lengths = list(shape) if type(shape) in (tuple, list) else [shape]
        extents = {k: extent_of(n) for k, n in enumerate(lengths) if stager.is_dynamic(n) and not n.shape}
        if not extents or None in extents.values() or (f is np.full and (not args or np.ndim(args[0]))):
            return NotImplemented
        for k, extent in extents.items():
            check_that(as_int64(lengths[k]) >= 0, "negative dimensions are not allowed", IndexError)
            lengths[k] = extent.size  # type: ignore[union-attr]
        return Ragged(
            as_tracer(hooks.resolve(f)(lengths, *args, **options)), list(map(extents.get, range(len(lengths))))
        )

    return special


def _positions(f: Any) -> Special:
    """For `np.nonzero` and the like, on a traced vector."""

    def special(stager: Stager, x: Any, *more: Any) -> Any:
        is_known = not more and stager.is_dynamic(x) and x.ndim == 1 and x.dtype.kind == "b"
        return call(f, x) if is_known else NotImplemented

    return special


def _copying(stager: Stager, x: Any, *more: Any) -> Any:
    return x.copy() if type(x) is Ragged and not more else NotImplemented


def _inspecting(stager: Stager, x: Any, *more: Any) -> Any:
    return refuse("a test of type") if type(x) is Ragged else NotImplemented


def _block(items: Any) -> Any:
    """A list that a staged loop filled, as one array; `None` for anything else."""
    if type(items) is not list or not items or not is_row(items[-1]) or not all(map(is_number, items)):
        return None
    return operand(items) if len({np.shape(x) for x in items if not is_row(x)} | {items[-1].shape}) == 1 else None


def _of_rows(f: Callable[[Any], Any], ndim: int | None = None, *, takes_ragged: bool = False) -> Special:
    def special(stager: Stager, items: Any, *more: Any) -> Any:
        if type(items) is Ragged and takes_ragged and not more:
            return f(items)
        block = None if more or not stager.has_rows else _block(items)
        if block is None or block.ndim < (ndim or 0):
            return NotImplemented
        result = f(hooks.escaping(items) and block)
        return _as_python_number(result) if all(map(weak_type, items)) else result

    return special


def _total(block: Any) -> Any:
    """Python's `sum`. It keeps a small integer dtype, which `np.sum` widens."""
    dtype = np.result_type(block.dtype, 0)
    if dtype == np.int64 and block.dtype.kind == "i":  # these may be Python's ints, which do not wrap around
        check_that(np.abs(np.sum(block.astype(float), axis=0)) < 2.0**62, "a sum exceeds int64", OverflowError)
    return np.sum(block, axis=0).astype(dtype)


def _extreme(position: Callable[[Any], Any], worst: float) -> Callable[[Any], Any]:
    """Python's `min` or `max` of a vector: the first of equal elements, and a NaN only if it comes first."""

    def extreme(x: Any) -> Any:
        if x.ndim != 1 or x.dtype.kind not in "fiu":
            return NotImplemented
        if x.dtype.kind != "f":
            return getitem(x, position(x))
        return getitem(x, np.where(np.isnan(getitem(x, 0)), 0, position(np.where(np.isnan(x), worst, x)))[()])

    return extreme


def _as_python_number(x: Any) -> Any:
    """The result of a built-in function on Python's numbers, from that on an array of them."""
    if isinstance(x, np.generic):
        return weak(x) if type(x) is Tracer else x.item()
    return x


_JOINING: dict[Any, Special] = {
    sum: _of_rows(_total, takes_ragged=True),
    min: _of_rows(_extreme(np.argmin, np.inf), takes_ragged=True),
    max: _of_rows(_extreme(np.argmax, -np.inf), takes_ragged=True),
    np.stack: _of_rows(np.copy),
    np.concatenate: _of_rows(lambda block: block.reshape(-1, *block.shape[2:]).copy(), 2),
    np.vstack: _of_rows(
        lambda block: block.reshape((len(block), -1) if block.ndim < 3 else (-1, *block.shape[2:])).copy()
    ),
}
_CREATING = (np.zeros, np.ones, np.empty, np.full)
_SPECULATIVE: dict[Any, Special] = {
    **_JOINING,
    len: _len,
    np.arange: _arange,
    np.array: _copying,
    **{f: _new_array(f) for f in _CREATING},
    **{f: _positions(f) for f in (np.where, np.nonzero, np.flatnonzero)},
    **{f: _to_int(np.trunc) for f in (int, math.trunc)},
    **{math.floor: _to_int(np.floor), math.ceil: _to_int(np.ceil), round: _to_int(np.rint)},
    **dict.fromkeys([isinstance, type, hasattr, getattr], _inspecting),
}
_OF_PADDED_LISTS = (sum, min, max, np.sum, np.prod, np.mean, np.min, np.max, np.var, np.std, np.array)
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


def append(stager: Stager, items: list[Any], values: Any) -> bool:
    """Append each of `values` to the buffer of a list. False if the list is to take them itself."""
    if not values or (buffer := buffer_for(stager, items, values[0], appends=True)) is None:
        return False
    for value in values:
        buffer.append(value)
    return True


def _growing(stager: Stager, method: Any, x: Any, /) -> None:
    values = [x] if method.__name__ == "append" else x if type(x) in (list, tuple) else None
    if not append(stager, method.__self__, hooks.opening(values)):
        stager.changing(method.__self__)
        hooks.resolve(method)(x)


def _drawing(stager: Stager, method: Any, callee: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    before, owner = stager.drawing, method.__self__
    generator = [x for x in [options.get("random_state")] if engine_of(x) is not None]
    stager.drawing = before | set(map(id, [owner, getattr(type(owner), method.__name__), *generator]))
    try:
        return callee(*args, **options)
    finally:
        stager.drawing = before


def resolve(f: Any) -> Any:
    stager = current_stager()
    if stager is None or not (stager.runs or stager.has_rows):
        return hooks.resolve(f)
    if stager.runs:
        if type(f) is BuiltinFunctionType and type(f.__self__) is list and f.__name__ in ("append", "extend"):
            return functools.partial(_growing, stager, f)
        if is_draw(f):
            return functools.partial(_drawing, stager, f, hooks.resolve(f))
        check_call(stager, f)
        if stager.buffers and takes_padded(f):
            return functools.partial(_reducing, stager, f)
    return _resolved(stager, f)


def takes_padded(f: Any) -> bool:
    """Whether `f` gives the same for a list of numbers as for a padded array of them."""
    return any(f is known for known in _OF_PADDED_LISTS)


def of_padded(stager: Stager, f: Any, array: Ragged, is_weak: bool) -> Any:
    """`f(items)`, from the items as a padded array. If it `is_weak`, they are Python's numbers."""
    result = _SPECULATIVE[f](stager, array) if f in _SPECULATIVE else f(array)
    return _as_python_number(result) if is_weak and f in (sum, min, max) else result


def _reducing(stager: Stager, f: Any, /, *args: Any, **options: Any) -> Any:
    buffer = stager.buffers.get(id(args[0])) if len(args) == 1 and not options else None
    if buffer is None or not buffer.can_pad():
        return _resolved(stager, f)(*args, **options)
    return of_padded(stager, f, *buffer.padded())


def _resolved(stager: Stager, f: Any) -> Any:
    callee, special = hooks.resolve(f), _BY_ID[bool(stager.runs)].get(id(f))

    def specially(*args: Any, **options: Any) -> Any:
        is_known = special is not None and args and (not options or f in _CREATING)
        result = special(stager, *args, **options) if is_known else NotImplemented  # type: ignore[misc]
        return callee(*args, **options) if result is NotImplemented else result

    def making(*args: Any, **options: Any) -> Any:
        stager.created(new := callee(*args, **options))
        return new

    if special is not None:
        return specially
    return making if stager.runs and _makes_an_object(f) else callee
