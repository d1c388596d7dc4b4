"""Subscripts whose result has a traced length: slices with traced bounds, traced masks, and any of a `Ragged`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fad.array.checked import strong
from fad.array.dynamic_slices import dynamic_positions, is_dynamic_slice
from fad.array.indexing import setitem, taken
from fad.array.operands import converted
from fad.array.views import view
from fad.core.context import debugging_nans
from fad.core.tracing import CONSTANT, Tracer, as_tracer, strip_constant
from fad.primitives.checks import check_that
from fad.transforms.regions.ragged import Extent, Ragged, aligned, ragged_or_plain, refuse, window
from fad.transforms.regions.ranges import are_same, differ_by_a_constant, extremes
from fad.transforms.regions.stager import Stager


def is_index(key: Any) -> bool:
    return type(key) is int or (type(key) in (Tracer, np.int64) and not key.shape and key.dtype.kind in "iu")


def _is_mask(entry: Any) -> bool:
    return type(entry) in (Tracer, Ragged) and entry.dtype.kind == "b" and entry.ndim > 0


def _varies(stager: Stager, entry: Any) -> bool:
    if type(entry) is slice:
        return stager.is_dynamic(entry.start) or stager.is_dynamic(entry.stop)
    return type(entry) is Ragged or (_is_mask(entry) and stager.is_dynamic(entry))


def is_ragged_key(stager: Stager, x: Any, key: Any) -> bool:
    return type(x) is Ragged or any(_varies(stager, entry) for entry in (key if type(key) is tuple else (key,)))


def as_int64(x: Any) -> Any:
    """An integer as a NumPy scalar, traced or not. Its arithmetic has no checks."""
    if type(x) is not Tracer:
        return np.int64(operator.index(x))
    if x.shape or x.dtype.kind not in "iu":
        raise TypeError("only integer scalars can be indices")
    return strip_constant(converted(strong(x), np.int64))


def at_least(x: Any, low: Any) -> Any:
    """`max(x, low)`, with no operation if the order is known."""
    ends = extremes(x - low)
    return x if ends and ends[0] >= 0 else np.maximum(x, low)


def _bound(x: Any, n: Any, low: int) -> Any:
    """A slice's bound as a position, from `low` to `n + low`."""
    x = as_int64(x)
    ends = extremes(x)
    if ends is None or ends[0] < 0:
        x = at_least(x + n if ends and ends[1] < 0 else np.where(x < 0, x + n, x)[()], np.int64(low))
    ends = extremes(n + low - x)
    return x if ends and ends[0] >= 0 else np.minimum(x, n + low)


def _window(data: Tracer, axis: int, positions: Any) -> Tracer:
    return view(
        data, lambda x: taken(x, positions, axis), lambda x, new: setitem(x, (*[slice(None)] * axis, positions), new)
    )


def _sliced(data: Any, axis: int, extent: Extent | None, entry: slice) -> tuple[Any, Extent | None]:
    size, step = data.shape[axis], 1 if entry.step is None else operator.index(entry.step)
    whole = extent or Extent(size, np.int64(size))
    n, before = whole.length, (slice(None),) * axis
    if entry.start is None and entry.stop is None and step == 1:
        return data, extent
    is_window = extent is None and is_dynamic_slice(entry) and (step != 1 or extremes(entry.start) is None)
    is_window = is_window and differ_by_a_constant(entry.start, entry.stop)
    if is_window and (positions := dynamic_positions(entry, size)) is not None:
        return _window(data, axis, positions), None
    if abs(step) != 1 or (whole.mask is not None and (entry.start is not None or entry.stop is not None)):
        refuse("this slice")
    if step < 0:
        data = data[(*before, slice(None, None, -1))]
        if whole.mask is not None:
            return data, whole._replace(mask=whole.mask[::-1])
        whole = whole._replace(start=whole.start if extent is None else size - n - whole.start)
    first, last = (
        None if x is None else _bound(x, n, 0) if step > 0 else n - 1 - _bound(x, n, -1)
        for x in (entry.start, entry.stop)
    )
    last = n if last is None else last
    length = last if first is None else at_least(last - first, np.int64(0))
    start = whole.start if first is None else first if extent is None else whole.start + first
    least, most = extremes(length) or (0, size)
    if not most or not size:
        return data[(*before, slice(0))], None
    if least == most:
        return _window(data, axis, window(start, most, size)), None
    if type(start) is not Tracer:
        return data[(*before, slice(start, start + most))], Extent(min(most, size - int(start)), length)
    if 2 * most > size:
        return data, Extent(size, length, start)
    origin = np.minimum(start, size - most)
    return _window(data, axis, window(origin, most, size)), Extent(most, length, start - origin)


def _masked(data: Tracer, axis: int, extents: list[Extent | None], mask: Any) -> tuple[Any, Extent]:
    if type(mask) is Ragged:
        own, theirs = extents[axis], mask.extents[0]
        if mask.ndim != 1 or own is None or theirs is None or not all(map(are_same, own[1:], theirs[1:])):
            refuse("this mask")
        mask = mask.filled(False, [0])
    elif any(extents[axis : axis + mask.ndim]):
        refuse("a mask of fixed length")
    if mask.shape != data.shape[axis : axis + mask.ndim]:
        raise IndexError(f"boolean index of shape {mask.shape} did not match indexed array of shape {data.shape}")
    if mask.ndim > 1:
        flat = (*data.shape[:axis], mask.size, *data.shape[axis + mask.ndim :])
        data = view(data, lambda x: x.reshape(flat), lambda x, new: setitem(x, ..., new.reshape(x.shape)))
    return data, Extent(mask.size, np.sum(mask), mask=mask.flatten())


def _element(extent: Extent, index: Any) -> Any:
    index = as_int64(index)
    check_that((index >= -extent.length) & (index < extent.length), "an index is out of a slice's bounds", IndexError)
    index = np.where(index < 0, index + extent.length, index)[()]
    return extent.start + index if extent.mask is None else np.argmax(np.cumsum(extent.mask) > index)


def is_index_array(x: Any, key: Any) -> bool:
    """Whether `key` is integers of a traced number, for the first axis of an array of fixed shape."""
    return type(key) is Ragged and key.dtype.kind in "iu" and type(x) is not Ragged and bool(x.shape and x.shape[0])


def _scatter(x: Any, key: Ragged, value: Any) -> None:
    """`x[key] = value` for an index array. The padding is written to a spare row."""
    n = x.shape[0]
    check_that(np.all((key >= -n) & (key < n)), "an index is out of bounds", IndexError)
    target = Ragged(np.zeros((*key.padded.shape, *x.shape[1:]), x.dtype), [*key.extents, *[None] * (x.ndim - 1)])
    (_, new), _ = aligned([target, value], keeps_first=True)
    longer = as_tracer(np.concatenate([x, np.zeros((1, *x.shape[1:]), x.dtype)]))
    longer[(key.astype(np.int64) % n).filled(n, range(key.ndim))] = new
    x[...] = longer[:n]


def subscript(stager: Stager, x: Any, key: Any, *, to_write: bool = False) -> Any:
    """`x[key]`. With `to_write`, a selection by a mask is a view too."""
    if debugging_nans.get():
        refuse("debug_nans")
    if type(x) is np.ndarray:
        x = CONSTANT.lift(x)
        x._read_only = True
    data, extents = (x.padded, list(x.extents)) if type(x) is Ragged else (x, list[Extent | None]([None] * x.ndim))
    entries = list(key) if type(key) is tuple else [key]
    if is_index_array(x, key) and not to_write:
        return Ragged(taken(data, key.filled(0, range(key.ndim)), 0), [*key.extents, *extents[1:]])
    used = sum(entry.ndim if _is_mask(entry) else entry is not None and entry is not Ellipsis for entry in entries)
    for number in [k for k, entry in enumerate(entries) if entry is Ellipsis][:1]:
        entries[number : number + 1] = [slice(None)] * (len(extents) - used)
    is_scalar = [type(e) is not slice and e is not None and not _is_mask(e) for e in entries]
    masks = sum(map(_is_mask, entries))
    if any(s and (type(e) in (Ragged, bool, list) or np.ndim(e)) for s, e in zip(is_scalar, entries)) or masks > 1:
        refuse("an array of indices")
    if masks and any(is_scalar) and any(type(e) is slice or e is None for e in entries):
        refuse("a mask beside an index and a slice")  # NumPy may then move the mask's axis first
    data, extents, later = _with_fixed_entries(stager, data, extents, entries)
    for axis, entry in reversed(later):
        if type(entry) is slice:
            data, extents[axis] = _sliced(data, axis, extents[axis], entry)
        else:
            data, extent = _masked(data, axis, extents, entry)
            extents[axis : axis + entry.ndim] = [extent]
    return ragged_or_plain(data.copy() if masks and not to_write else data, extents)


def _with_fixed_entries(
    stager: Stager, data: Any, extents: list[Extent | None], entries: list[Any]
) -> tuple[Any, list[Extent | None], list[tuple[int, Any]]]:
    """Apply the entries that need no padding. Also gives each of the others, with its axis in the result."""
    rest, key, kept, later = iter(extents), list[Any](), list[Any](), []
    for entry in entries:
        own = [None] if entry is None else [next(rest, None) for _ in range(entry.ndim if _is_mask(entry) else 1)]
        if _is_mask(entry) or (type(entry) is slice and (own[0] or _varies(stager, entry))):
            later.append((len(kept), entry))
            key += [slice(None)] * len(own)
            kept += own
        elif entry is None or type(entry) is slice:
            key.append(entry)
            kept.append(None)
        else:
            key.append(entry if own[0] is None else _element(own[0], entry))
    is_whole = len(key) <= data.ndim and all(type(entry) is slice and entry == slice(None) for entry in key)
    return data if is_whole else data[tuple(key)], [*kept, *rest], later


def _element_key(x: Ragged, key: Any) -> tuple[Any, ...] | None:
    """For the key of one element of `x`, that of its data."""
    entries = key if type(key) is tuple else (key,)
    if len(entries) != x.ndim or not all(map(is_index, entries)):
        return None
    return tuple([k if extent is None else _element(extent, k) for extent, k in zip(x.extents, entries, strict=True)])


def store(stager: Stager, x: Any, key: Any, value: Any) -> None:
    """`x[key] = value`."""
    if type(x) is Tracer and _is_mask(key) and type(key) is Tracer and type(value) is not Ragged and not np.ndim(value):
        x[key] = value
    elif type(x) is Tracer and is_index_array(x, key):
        _scatter(x, key, value)
    elif type(x) is Ragged and type(value) is not Ragged and (positions := _element_key(x, key)) is not None:
        x.padded[positions] = value
    elif type(part := subscript(stager, x, key, to_write=True)) is Ragged:
        part.assign(value)
    elif isinstance(part, np.ndarray) and type(value) is not Ragged:
        part[...] = value
    else:
        refuse("this assignment")
