"""Views and in-place writes, expressed in pure primitives.

An array and its views share one *storage*: the root tracer, which is not itself a view. A write computes a new value
for the root and increments its version. Each view recomputes its own value when it next finds the version changed.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np
from typing_extensions import override

from fad.array.layout import UNKNOWN, Strides, reshaped_strides, strides_of
from fad.array.operands import operand
from fad.core.arrays import Array, ArrayLike
from fad.core.context import active_stager, no_outer_writes_scope, staging_scope
from fad.core.errors import MutationError
from fad.core.ownership import owns_its_memory
from fad.core.primitive import Params
from fad.core.tracing import ARRAY, Tracer, as_tracer, bind, snapshot
from fad.primitives.checks import check_that
from fad.primitives.gather import gather, index_shape, scatter
from fad.primitives.movement import Shape, permuted, reshaped
from fad.primitives.windows import Window, as_slice, set_slice, slice_, window_shape
from fad.primitives.writes import Write
from fad.process.locks import cached_attribute

Read = Callable[[Any], Array]
Store = Callable[[Any, Array], None]
StridesRule = Callable[[Shape], Shape]  # a view's strides from its parent's

_LARGE = 1 << 14  # below this many elements, a pass over a whole array costs less than computing positions in it
_SPARSE = 64  # how many times smaller than the array a part must be, for the same reason


def root_of(x: Any) -> Any:
    """The array that owns the storage of `x`."""
    return x if x._view is None else x._view.root


class View:
    """How a view derives from its parent. `read(parent)` gives the view's value; `write(parent, new)` stores one."""

    was_indexed = False
    row: int | None = None
    """Set if the view is one of `rows_of` its parent."""

    def __init__(self, parent: Any, read: Read, write: Store | None = None, strides: StridesRule | None = None) -> None:
        self.read, self._write, self._strides = read, write, strides
        self._parent, self._parent_shape, self._root = parent, parent.shape, root_of(parent)
        self.seen = self._root._version

    # Setting an array's `.shape` turns it into a view of its former self, which older views then refer to.
    @property
    def parent(self) -> Any:
        while self._parent.shape != self._parent_shape:
            self._parent = self._parent._view.parent
        return self._parent

    @property
    def root(self) -> Any:
        return root_of(self._root)

    @property
    def writable(self) -> bool:
        return self._write is not None

    def refresh(self, tracer: Tracer) -> None:
        """Recompute the value of `tracer`, this view's tracer, if the storage has been written to."""
        root = root_of(self._root)
        # The value may also have been read again inside a trace that has since ended.
        if self.seen != root._version or tracer._owner.ended:
            new = self.read(self.parent)
            tracer._owner = root._owner
            tracer._become(new)
            self.seen = root._version
            if (stager := active_stager.get()) is not None:
                stager.refreshing(self)

    def write(self, new: Array) -> None:
        assert self._write is not None
        self._write(self.parent, new)

    def locate(self, window: Window) -> Window | None:
        """The window of the parent that holds the same elements in the same shape, if there is one."""
        return None

    def place(self, points: list[Any]) -> list[Any] | None:
        """Map positions in the view to positions in the parent, if possible. `points` has an index array per axis."""
        return None

    @cached_attribute
    def strides(self) -> Strides:
        strides = strides_of(self.parent)
        return strides if strides is UNKNOWN else self.strides_from(strides)

    def strides_from(self, parent: Shape) -> Strides:
        return UNKNOWN if self._strides is None else self._strides(parent)

    def tracer(self) -> Tracer:
        parent = self._parent
        view: Any = self.read(parent)
        if type(view) is not Tracer or view is parent or view._owner.serial < parent._owner.serial:
            view = as_tracer(view, parent._owner)
        view._view, view._kind = self, ARRAY
        if parent._read_only or self._write is None:
            view._read_only = True
        return view


class WindowView(View):
    def __init__(self, parent: Tracer, window: Window) -> None:
        super().__init__(parent, lambda x: read_window(x, window), lambda x, new: write_window(x, window, new))
        self.window = window

    @override
    def locate(self, window: Window) -> Window:
        inner = iter(window)
        return tuple([_within(e, next(inner)) if isinstance(e, range) else e for e in self.window])

    @override
    def place(self, points: list[Any]) -> list[Any]:
        inner = iter(points)
        return [e.start + e.step * next(inner) if isinstance(e, range) else np.int64(e) for e in self.window]

    @override
    def strides_from(self, parent: Shape) -> Strides:
        return tuple(s * e.step for s, e in zip(parent, self.window, strict=True) if isinstance(e, range))


def _within(outer: range, inner: int | range) -> int | range:
    return outer[as_slice(inner)] if isinstance(inner, range) else outer[inner]


class TransposeView(View):
    def __init__(self, parent: Tracer, axes: Shape) -> None:
        self.axes = axes
        self.inverse = inverse = sorted(range(len(axes)), key=axes.__getitem__)
        super().__init__(parent, lambda x: permuted(x, axes), lambda x, new: assign(x, permuted(new, inverse)))

    @override
    def locate(self, window: Window) -> Window | None:
        return tuple([window[axis] for axis in self.inverse]) if len(window_shape(window)) < 2 else None

    @override
    def place(self, points: list[Any]) -> list[Any]:
        return [points[axis] for axis in self.inverse]

    @override
    def strides_from(self, parent: Shape) -> Strides:
        return tuple(parent[axis] for axis in self.axes)


class ReshapeView(View):
    def __init__(self, parent: Tracer, shape: Shape) -> None:
        super().__init__(parent, lambda x: reshaped(x, shape), lambda x, new: assign(x, reshaped(new, x.shape)))
        self.shape = shape

    @override
    def locate(self, window: Window) -> Window | None:
        if window_shape(window) or not window or not self.parent.shape:
            return None
        return tuple([i.item() for i in self.place(list(window))])

    @override
    def place(self, points: list[Any]) -> list[Any]:
        positions = np.ravel_multi_index(points, self.shape)
        return [i.reshape(positions.shape) for i in np.unravel_index(positions.ravel(), self.parent.shape)]

    @override
    def strides_from(self, parent: Shape) -> Strides:
        return reshaped_strides(self.parent.shape, parent, self.shape)


def reshape_view(x: Any, shape: Shape) -> Tracer:
    """A reshaped view. Successive reshapes are merged, or a loop that reshapes to and fro would build a long chain."""
    return ReshapeView(x._view.parent if type(x._view) is ReshapeView and not x._read_only else x, shape).tracer()


def transpose_view(x: Any, axes: Shape) -> Tracer:
    if type(x._view) is TransposeView and not x._read_only:
        x, axes = x._view.parent, tuple([x._view.axes[axis] for axis in axes])
    return reshape_view(x, x.shape) if list(axes) == sorted(axes) else TransposeView(x, axes).tracer()


@overload
def view(x: Tracer, read: Read, write: Store | None = None, strides: StridesRule | None = None) -> Tracer: ...
@overload
def view(x: Array, read: Read, write: Store | None = None, strides: StridesRule | None = None) -> Array: ...
def view(x: Array, read: Read, write: Store | None = None, strides: StridesRule | None = None) -> Array:
    """`read(x)` as a view, which follows later writes to `x`. Without `write` it is read-only."""
    if type(x) is not Tracer:
        return read(x)
    return View(x if x._kind is ARRAY else as_array(x), read, write, strides).tracer()


def as_array(x: Tracer) -> Tracer:
    """A copy of `x` that is an array, even if `x` is a scalar."""
    x = snapshot(x)
    x._kind = ARRAY
    return x


def maybe_view(x: Any, result: Array) -> Tracer:
    """`result`, which NumPy might have made a view of `x` or a copy. While both are alive, writing to either raises."""
    root, alias = root_of(x), as_tracer(result, x._owner)
    alias._layout = UNKNOWN
    # All the arrays that may overlap share one list, so each sees those that are added later.
    aliases = root._may_alias or [weakref.ref(root)]
    aliases[:] = [*[ref for ref in aliases if ref() is not None], weakref.ref(alias)]
    root._may_alias = alias._may_alias = aliases
    return alias


def set_shape(x: Any, shape: Shape) -> None:
    """Turn `x` into a reshaped view of itself."""
    check_writable(root_of(x))
    former: Any = snapshot(x)
    for field in ("_view", "_born", "_version", "_layout", "_may_alias", "_read_only", "_square"):
        setattr(former, field, getattr(x, field))
    new = ReshapeView(former, shape).tracer()
    x._view, x._shape, x._owner, x._inner, x._tag = new._view, shape, new._owner, new._inner, new._tag


def _check_not_read_only(target: Any) -> None:
    if target._read_only:
        raise ValueError("assignment destination is read-only")


def outer_write(transform: str) -> MutationError:
    """The error for a write, inside the body of `transform`, to an array that was created outside it."""
    return MutationError(
        f"a function under {transform} writes to an array from outside it, which cannot mean what it does in a "
        "Python loop. Write to a copy, and return it"
    )


def check_writable(root: Any) -> None:
    """Raise `MutationError` if a write to this storage could not be given NumPy's semantics."""
    scope: Any = no_outer_writes_scope.get()
    while scope is not None and scope.is_speculative:  # it follows such writes
        scope = scope.outer_scope
    if scope is not None and not scope.ended and root._born < scope.serial:
        raise outer_write(scope.name)
    if root._may_alias and any(ref() is not None and ref() is not root for ref in root._may_alias):
        raise MutationError(
            "this array was reshaped when its memory order was not known, so NumPy might or might not share this write "
            "between it and the reshaped one. Call .copy() before reshaping"
        )
    if root._holds_ints is not None and root._holds_ints():
        raise MutationError(
            "this array was made of Python ints, such as the 0 of max(0, t), so NumPy would truncate what is written "
            "to it. Make it with dtype=float, or write 0.0"
        )
    if (stager := active_stager.get()) is not None:
        stager.writing(root)


def assign(target: Any, new: Array) -> None:
    """`target[...] = new`, where `new` already has the target's shape and dtype."""
    _check_not_read_only(target)
    if target._view is not None:
        target._view.write(new)
        return
    check_writable(target)
    target._become(new if type(new) is Tracer else new.copy())
    target._version += 1


def is_small_part(shape: Shape, whole: Shape) -> bool:
    """Whether a part is small enough to access by index arrays. Never when staging: a compiler makes views free."""
    size = math.prod(whole)
    return size >= _LARGE and 0 < _SPARSE * math.prod(shape) < size and staging_scope.get() is None


def _window_indices(window: Window) -> list[Any]:
    arrays = iter(np.ix_(*[np.arange(e.start, e.stop, e.step) for e in window if isinstance(e, range)]))
    return [next(arrays) if isinstance(e, range) else np.int64(e) for e in window]


def _is_in_a_body() -> bool:
    """Whether a loop or a branch is being recorded. There, one element of a view must not cost a pass over it all."""
    scope = no_outer_writes_scope.get()
    return scope is not None and scope is staging_scope.get()


def _wrapped(index: Any, axis: int, n: int) -> Any:
    check_that((index >= -n) & (index < n), f"an index is out of bounds for axis {axis} with size {n}", IndexError)
    return np.where(index < 0, index + n, index)[()]


def _points(x: Any, indices: Sequence[Array], axes: Shape) -> list[Any] | None:
    """An index array per axis for a gather from a view, if the indices are few, plain and in range; else `None`."""
    rest = {axis: n for axis, n in enumerate(x.shape) if axis not in axes}
    if not rest and not index_shape(indices) and type(x._view) in (WindowView, TransposeView) and _is_in_a_body():
        return [_wrapped(index, axis, x.shape[axis]) for axis, index in sorted(zip(axes, indices), key=lambda p: p[0])]
    if not is_small_part(index_shape(indices) + tuple(rest.values()), x.shape):
        return None
    points = dict(zip(rest, _window_indices(tuple(map(range, rest.values()))), strict=True))
    for axis, index in zip(axes, indices, strict=True):
        if type(index) is Tracer or not -x.shape[axis] <= index.min() <= index.max() < x.shape[axis]:
            return None
        points[axis] = (index % x.shape[axis]).reshape(index.shape + (1,) * len(rest))
    return [points[axis] for axis in range(len(x.shape))]


def _drop_value(view: Any) -> None:
    """Drop the cached value of a view, so that its storage can be overwritten in place."""
    view._inner, view._tag, view._view.seen = None, None, -1


def _read_points(x: Any, points: list[Any]) -> Array:
    while x._view is not None and (placed := x._view.place(points)) is not None:
        x, points = x._view.parent, placed
    return gather(x, *points, axes=tuple(range(len(points))))


def _write_points(target: Any, primitive: Write, new: Array, points: list[Any]) -> None:
    new = snapshot(new) if type(new) is Tracer else new
    while target._view is not None and (placed := target._view.place(points)) is not None:
        _drop_value(target)
        target, points = target._view.parent, placed
    write(target, primitive, (new, *points), {"axes": tuple(range(len(points)))})


def _may_be_read_once(view: Any) -> bool:
    """Whether this may be the only read of the view's value. Going through the view would cost a dense cotangent."""
    first, view.was_indexed = not view.was_indexed, True
    return first or view.root._version > 0


def read_at(x: Any, indices: Sequence[Array], axes: Shape) -> Array:
    """`gather`, which reads a few elements of a large view straight from its storage."""
    if (
        type(x) is Tracer
        and x._view
        and (_is_in_a_body() or _may_be_read_once(x._view))
        and (points := _points(x, indices, axes))
    ):
        return _read_points(x, points)
    return gather(x, *indices, axes=axes)


def write_at(target: Any, primitive: Write, new: Array, indices: Sequence[Array], axes: Shape) -> None:
    """`write` for a scatter, which writes a few elements of a large view straight to its storage."""
    _check_not_read_only(target)
    if target._view and (points := _points(target, indices, axes)):
        _write_points(target, primitive, new, points)
    else:
        write(target, primitive, (new, *indices), {"axes": axes})


def read_window(x: Any, window: Window) -> Array:
    while x._view is not None:
        if (located := x._view.locate(window)) is None:
            if _may_be_read_once(x._view) and is_small_part(window_shape(window), x.shape):
                return _read_points(x, _window_indices(window))
            break
        x, window = x._view.parent, located
    return bind(slice_, (x,), {"index": window})


def write_window(target: Any, window: Window, new: Array) -> None:
    _check_not_read_only(target)
    new = snapshot(new) if type(new) is Tracer else new
    while target._view is not None and (located := target._view.locate(window)) is not None:
        _drop_value(target)
        target, window = target._view.parent, located
    if window == tuple(map(range, target.shape)):
        assign(target, new)
    elif target._view is not None and is_small_part(new.shape, target.shape):
        _write_points(target, scatter, new, _window_indices(window))
    else:
        write(target, set_slice, (new,), {"index": window})


def write(target: Any, primitive: Write, operands: Sequence[Array], params: Params) -> None:
    """Apply a writing primitive to `target`, in place if nothing else refers to its memory."""
    _check_not_read_only(target)
    operands = [snapshot(x) if x is target else x for x in operands]
    if target._view is not None:
        target._view.write(bind(primitive, (target, *operands), params))
        return
    check_writable(target)
    target._become(bind(primitive.in_place if owns_its_memory(target) else primitive, (target, *operands), params))
    target._version += 1


def viewable(a: ArrayLike) -> Any:
    """An argument as a traced array to take views of. A scalar has no memory to share, so it is copied."""
    x = operand(a)
    if type(x) is not Tracer:
        x = as_tracer(x.copy())
    return x if x._kind is ARRAY else as_array(x)


def view_as(a: ArrayLike, shape: Shape) -> Any:
    """A reshaped view, for a shape that is known to need no copy, as when axes of length 1 are added or removed."""
    return reshape_view(viewable(a), shape)


def flat_view(x: Any) -> Any:
    """The elements in C order as a view, even where NumPy has no such array. It must not reach the user."""
    return view_as(x, (math.prod(x.shape),))
