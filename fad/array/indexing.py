"""`x[key]` and `x[key] = value`: NumPy's basic, integer-array and boolean indexing.

A basic index becomes a *window*, which has an int or a `range` for each axis. An advanced index becomes a gather or a
scatter.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fad.array.dynamic_slices import dynamic_positions, is_dynamic_slice
from fad.array.foreign import FAMILIAR, is_foreign
from fad.array.layout import dense_strides, inherit_order
from fad.array.operands import converted, element, holds_tracer, operand
from fad.array.views import (
    WindowView,
    assign,
    is_small_part,
    read_at,
    read_window,
    view,
    view_as,
    write_at,
    write_window,
)
from fad.core.arrays import Array, ArrayLike
from fad.core.tracing import ARRAY, Tracer, as_tracer, concrete, snapshot, strip_constant
from fad.primitives.elementwise import broadcast_shapes, where
from fad.primitives.gather import INDEX, index_shape, scatter, true_positions
from fad.primitives.movement import Shape, broadcast_to, flattened, permuted, reshaped
from fad.primitives.windows import Window, slice_, window_shape
from fad.primitives.writes import Write


class Selection(NamedTuple):
    """A parsed key."""

    source: Shape  # the indexed array's shape, with an axis of length 1 for each scalar boolean
    window: Window  # the basic part of the key; it spans the whole of each axis that `arrays` index
    arrays: dict[int, Array]  # the advanced indices by axis; if there are any, the integers count among them
    outer: Shape  # the result's shape without the axes that the advanced indices produce
    place: int  # where in `outer` those axes go
    is_view: bool

    @property
    def shape(self) -> Shape:
        return self.outer[: self.place] + index_shape(list(self.arrays.values())) + self.outer[self.place :]


def nonzero(a: ArrayLike) -> tuple[Array, ...]:
    mask = strip_constant(converted(a, np.bool_))
    if not holds_tracer(mask) or not mask.shape:
        return np.nonzero(mask if mask.shape else np.True_)
    flat = true_positions(flattened(mask), count=int(concrete(np.sum(mask))))
    if len(mask.shape) == 1:
        return (flat,)
    return tuple(flat // math.prod(mask.shape[axis + 1 :]) % max(n, 1) for axis, n in enumerate(mask.shape))


def _entry(entry: Any) -> Any:
    """One entry of a key, as None, Ellipsis, a slice, an int, or an array of integers or booleans."""
    if entry is None or entry is Ellipsis or type(entry) in (slice, int):
        return entry
    if holds_tracer(entry):
        entry = strip_constant(operand(entry))
    if type(entry) is not Tracer:
        if not isinstance(entry, np.ndarray | bool | np.bool_) and hasattr(entry, "__index__"):
            return operator.index(entry)
        array = np.asarray(entry)
        entry = array.astype(INDEX) if not array.size and not isinstance(entry, np.ndarray) else array
    if entry.dtype.kind not in "biu":
        raise IndexError("only integers, slices, ellipsis, None and integer or boolean arrays are valid indices")
    return entry


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, np.ndarray | Tracer) and entry.dtype.kind == "b"


def _axes_used(entries: Sequence[Any]) -> int:
    return sum(len(e.shape) if _is_mask(e) else e is not None and e is not Ellipsis for e in entries)


def _position(i: int, axis: int, n: int) -> int:
    if not -n <= i < n:
        raise IndexError(f"index {i} is out of bounds for axis {axis} with size {n}")
    return i + n if i < 0 else i


def select(shape: Shape, key: Any) -> Selection:
    """Parse `key` as an index into an array of this shape."""
    entries = [_entry(entry) for entry in (key if type(key) is tuple else (key,))]
    used = _axes_used(entries)
    ellipses = sum(e is Ellipsis for e in entries)
    if used > len(shape):
        raise IndexError(f"too many indices for array: array is {len(shape)}-dimensional, but {used} were indexed")
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    spanned = len(shape) - used
    window: list[int | range] = []
    arrays: dict[int, ArrayLike] = {}
    outer: list[int] = []
    picks: list[tuple[int, int]] = []  # for each integer or array: its number among the entries, and its place
    for number, entry in enumerate(entries if ellipses else [*entries, Ellipsis]):
        axis = len(window)
        if entry is None:
            outer.append(1)
        elif entry is Ellipsis or type(entry) is slice:
            whole = map(range, shape[axis : axis + spanned])
            window += whole if entry is Ellipsis else [range(shape[axis])[entry]]
            outer += window_shape(tuple(window[axis:]))
        elif type(entry) is int:
            picks.append((number, len(outer)))
            window.append(_position(entry, axis, shape[axis]))
        else:
            picks.append((number, len(outer)))
            if _is_mask(entry) and not entry.shape:  # a scalar boolean masks a new axis of length 1
                shape, entry = (*shape[:axis], 1, *shape[axis:]), reshaped(entry, (1,))
            for index in _mask_positions(entry, shape, axis) if _is_mask(entry) else [entry]:
                arrays[len(window)] = converted(snapshot(index) if type(index) is Tracer else index, INDEX)
                window.append(range(shape[len(window)]))
    if arrays:
        arrays |= {axis: np.int64(i) for axis, i in enumerate(window) if isinstance(i, int)}
        window = [range(n) if axis in arrays else window[axis] for axis, n in enumerate(shape)]
    # As in NumPy, the advanced indices' axes stay in place if those indices are adjacent, and otherwise go first.
    place = picks[0][1] if arrays and picks[-1][0] - picks[0][0] == len(picks) - 1 else 0
    # A traced scalar is an integer to NumPy, so it gives a view.
    copies = any(isinstance(e, np.ndarray) or _is_mask(e) for e in entries)
    is_view = not copies and bool(outer or ellipses)
    return Selection(shape, tuple(window), dict(sorted(arrays.items())), tuple(outer), place, is_view)


def _mask_positions(mask: Array, shape: Shape, axis: int) -> tuple[Array, ...]:
    if any(m not in (0, n) for m, n in zip(mask.shape, shape[axis:], strict=False)):
        raise IndexError(f"boolean index of shape {mask.shape} did not match indexed array of shape {shape}")
    return nonzero(mask)


def _all_indices(selection: Selection, shape: Shape) -> dict[int, Array]:
    """The advanced indices, plus an index array for each slice up to the last one that does not span its axis."""
    sliced = [axis for axis in range(len(shape)) if axis not in selection.arrays]
    while sliced and selection.window[sliced[-1]] == range(shape[sliced[-1]]):
        sliced.pop()
    indices = {axis: reshaped(i, i.shape + (1,) * len(sliced)) for axis, i in selection.arrays.items()}
    for after, axis in enumerate(reversed(sliced)):
        indices[axis] = np.array(selection.window[axis], INDEX).reshape(-1, *[1] * after)
    return dict(sorted(indices.items()))


def _gather_order(selection: Selection) -> list[int]:
    """The result's axes in the order that gather and scatter use: those of the advanced indices first."""
    ndim = len(selection.shape)
    theirs = range(selection.place, selection.place + ndim - len(selection.outer))
    return [*theirs, *(axis for axis in range(ndim) if axis not in theirs)]


def _gathered(x: Array, selection: Selection) -> Array:
    x, arrays = reshaped(x, selection.source), selection.arrays
    if not any(i.shape for i in arrays.values()) or is_small_part(selection.shape, window_shape(selection.window)):
        arrays = _all_indices(selection, x.shape)
    elif selection.window != tuple(map(range, x.shape)):
        x = read_window(x, selection.window) if type(x) is Tracer else slice_(x, index=selection.window)
    shape, order = selection.shape, _gather_order(selection)
    gathered = reshaped(read_at(x, list(arrays.values()), tuple(arrays)), tuple([shape[axis] for axis in order]))
    return permuted(gathered, sorted(range(len(order)), key=order.__getitem__))


def scatter_into(x: Tracer, selection: Selection, value: Array, primitive: Write = scatter) -> None:
    """Write `value`, which has the selection's shape, through an advanced index. `scatter_add` accumulates it."""
    x = x if x.shape == selection.source else view_as(x, selection.source)
    indices = _all_indices(selection, x.shape)
    shape = index_shape(list(indices.values())) + tuple(n for axis, n in enumerate(x.shape) if axis not in indices)
    value = reshaped(permuted(value, _gather_order(selection)), shape)
    write_at(x, primitive, value, list(indices.values()), tuple(indices))


def _simple_window(shape: Shape, key: Any) -> Window | None:
    """Fast path: the window for a key of only ints and slices, or `None` for any other key."""
    if len(shape) == 1 and type(key) is int:
        return (_position(key, 0, shape[0]),)
    key = key if type(key) is tuple else (key,)
    if len(key) > len(shape) or not shape:
        return None
    window: list[int | range] = list(map(range, shape))
    for axis, entry in enumerate(key):
        if type(entry) is slice and type(entry.start) is not Tracer:
            window[axis] = range(shape[axis])[entry]
        elif type(entry) is int:
            window[axis] = _position(entry, axis, shape[axis])
        else:
            return None
    return tuple(window)


def _window_view(x: Tracer, window: Window) -> Tracer:
    if type(x._view) is WindowView and not x._read_only:
        x, window = x._view.parent, x._view.locate(window)
    return WindowView(x, window).tracer()


def _narrowed(x: Tracer, key: Any) -> tuple[Tracer, Any] | None:
    """Apply the key's first dynamic slice, if any. Returns an array and a key that select the same without it."""
    key = key if type(key) is tuple else (key,)
    number = next(
        (number for number, entry in enumerate(key) if type(entry) is slice and is_dynamic_slice(entry)), None
    )
    if number is None:
        return None
    whole = (*key[:number], slice(None), *key[number + 1 :])
    entries = list(map(_entry, whole))
    after_ellipsis = any(e is Ellipsis for e in entries[:number])
    axis = len(x.shape) - _axes_used(entries[number:]) if after_ellipsis else _axes_used(entries[:number])
    if not 0 <= axis < len(x.shape):
        return x, whole  # which raises NumPy's error for too many indices
    positions, step = dynamic_positions(key[number], x.shape[axis]), key[number].step or 1
    if positions is None:
        guarded = slice(operator.index(key[number].start), operator.index(key[number].stop), step)
        return x, (*key[:number], guarded, *key[number + 1 :])
    part = view(
        x,
        lambda x: taken(x, positions, axis),
        lambda x, new: setitem(x, (*[slice(None)] * axis, positions), new),
        lambda strides: (*strides[:axis], strides[axis] * step, *strides[axis + 1 :]),
    )
    return part, whole


def getitem(x: Tracer, key: Any) -> Array:
    if (window := _simple_window(x.shape, key)) is not None:
        return _window_view(x, window) if range in map(type, window) else read_window(x, window)
    if narrowed := _narrowed(x, key):
        return getitem(*narrowed)
    selection = select(x.shape, key)
    if not selection.arrays:
        if not selection.is_view:
            return read_window(x, selection.window)
        whole = selection.window == tuple(map(range, x.shape))
        return view_as(x if whole else _window_view(x, selection.window), selection.outer)
    if selection.is_view:
        read, strides = functools.partial(_gathered, selection=selection), functools.partial(_view_strides, selection)
        return view(x, read, lambda x, new: scatter_into(x, selection, new), strides)
    result: Any = as_tracer(_gathered(x, selection), x._owner)
    if any(e is Ellipsis for e in (key if type(key) is tuple else ())):
        result._kind = ARRAY
    if len(result.shape) > 1:
        if selection.place:
            result._layout = dense_strides(result.shape, _gather_order(selection))
        inherit_order(result, [x, key])
    return result


def _view_strides(selection: Selection, parent: Shape) -> Shape:
    """The strides of the view for a key whose advanced indices are traced scalars. Those of length-1 axes are free."""
    entries = [(parent[axis], e) for axis, e in enumerate(selection.window) if axis not in selection.arrays]
    strides = iter([stride * e.step for stride, e in entries if isinstance(e, range) and len(e) != 1])
    return tuple([next(strides) if n != 1 else 1 for n in selection.outer])


def taken(x: Array, positions: ArrayLike, axis: int) -> Array:
    """`np.take(x, positions, axis)`, where either operand may be plain or traced."""
    positions = converted(positions, INDEX)
    new = len(positions.shape)
    result = read_at(x, [positions], (axis,))
    return permuted(result, [*range(new, new + axis), *range(new), *range(new + axis, len(result.shape))])


def cut(x: Array, axis: int, part: slice) -> Array:
    """A slice of an operand along one axis, as a value and not as a view."""
    return slice_(x, index=tuple([range(n)[part] if i == axis else range(n) for i, n in enumerate(x.shape)]))


def fitted(value: ArrayLike, shape: Shape, dtype: DTypeLike) -> Array:
    """`value` cast and broadcast as NumPy would to assign it to an array of this shape and dtype."""
    value = converted(value, dtype)
    if value.shape == shape:
        return value
    extra = max(len(value.shape) - len(shape), 0)
    if any(n not in (1, m) for n, m in zip(value.shape[::-1], shape[::-1] + (1,) * extra, strict=False)):
        raise ValueError(f"could not broadcast input array from shape {value.shape} into shape {shape}")
    return broadcast_to(reshaped(value, value.shape[extra:]), shape)


def setitem(x: Tracer, key: Any, value: ArrayLike) -> None:
    if x._kind is not ARRAY:
        raise TypeError("a scalar does not support item assignment")
    if type(value) not in FAMILIAR and is_foreign(value) and not select(x.shape, key).shape:
        value = element(value)
    if (window := _simple_window(x.shape, key)) is not None:
        source = value._view if type(value) is Tracer else None
        # After `x[a:b] += y` has written through the view, Python stores that view where it already is.
        if not (type(source) is WindowView and source.parent is x and source.window == window):
            write_window(x, window, fitted(value, window_shape(window), x.dtype))
        return
    if narrowed := _narrowed(x, key):
        setitem(*narrowed, value)
        return
    mask: Any = _entry(key) if type(key) is not tuple else None
    if _is_mask(mask) and (type(mask) is Tracer or not mask.shape) and mask.shape == x.shape[: len(mask.shape)]:
        rest, value = x.shape[len(mask.shape) :], converted(value, x.dtype)
        if len(value.shape) <= len(rest) and broadcast_shapes(value.shape, rest) == rest:
            # The same value goes to every selected position, so their number need not be known.
            assign(x, where(reshaped(mask, mask.shape + (1,) * len(rest)), value, x))
            return
    selection = select(x.shape, key)
    value = fitted(value, selection.shape, x.dtype)
    if selection.arrays:
        scatter_into(x, selection, value)
    else:
        write_window(x, selection.window, reshaped(value, window_shape(selection.window)))


def cycled(x: Array, shape: Shape) -> Array:
    """The elements of `x`, which must not be empty, repeated cyclically to fill `shape`, as in `np.resize`."""
    size = math.prod(shape)
    if x.size == 1:
        return broadcast_to(reshaped(x, ()), shape)
    return reshaped(x if x.size == size else cut(np.tile(flattened(x), -(-size // x.size)), 0, slice(size)), shape)
