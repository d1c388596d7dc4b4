"""Ownership of arrays: when one must be copied to preserve its value, and when it may be overwritten in place."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, MutableMapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy import ndarray  # for hot paths, since a look-up on `np` is slow

from fad.core.arrays import Array
from fad.core.tracing import Tracer, snapshot

_SMALL_BYTES = 1024  # below this, a copy is cheaper than looking for an earlier one
_LARGE_BYTES = 1 << 17  # below this, a copy is cheaper than proving that none is needed
_SHARED_COPIES: weakref.WeakValueDictionary[tuple[Any, ...], np.ndarray] = weakref.WeakValueDictionary()


class Snapshots:
    """Saves the current values of operands against later writes by user code. Unchanged arrays share one copy."""

    def __init__(self, nothing_changes: Callable[[], bool] = lambda: False, *, shared: bool = False) -> None:
        """`nothing_changes()` says that no array will be mutated. It is called once, at the first large array.

        `shared` snapshots use one copy between them, as the many programs of one jitted function should.
        """
        self._copies: MutableMapping[tuple[Any, ...], np.ndarray] = _SHARED_COPIES if shared else {}
        self._ask = nothing_changes
        self._nothing_changes: bool | None = None

    def can_spare(self, x: object) -> bool:
        """Whether the copy of `x` can be skipped: it is large, and is certain not to be mutated."""
        if type(x) is not np.ndarray or x.nbytes < _LARGE_BYTES:
            return False
        if self._nothing_changes is None:
            self._nothing_changes = self._ask()
        return self._nothing_changes

    def take(self, x: Array) -> Array:
        """The current value of `x`, which later writes to `x` will not affect."""
        if type(x) is Tracer:
            return snapshot(x)
        if type(x) is not ndarray or (x.base is None and not x.flags.writeable):
            return x
        if x.nbytes < _SMALL_BYTES:
            return _read_only_copy(x)
        if self.can_spare(x):
            return x
        # By address, not identity: `A.T` in a loop is a new object each time.
        key = (x.__array_interface__["data"][0], x.shape, x.strides, x.dtype)
        copy = self._copies.get(key)
        if copy is None or not same_bits(x, copy):
            copy = self._copies[key] = _read_only_copy(x)
        return copy


def compact(x: np.ndarray) -> np.ndarray:
    """`x` with each broadcast axis cut to length 1."""
    return x[tuple(slice(None) if stride else slice(1) for stride in x.strides)] if 0 in x.strides else x


def _read_only_copy(x: np.ndarray) -> np.ndarray:
    copy = compact(x).copy(order="K")
    copy.setflags(write=False)
    return copy if copy.shape == x.shape else np.broadcast_to(copy, x.shape)


def same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two arrays are identical: NaN equals NaN, and 0.0 differs from -0.0."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.nbytes < 16 * _SMALL_BYTES or a.itemsize not in (1, 2, 4, 8) or a.dtype.hasobject:
        return a.tobytes() == b.tobytes()
    bits = f"u{a.itemsize}"
    return bool((compact(a).view(bits) == compact(b).view(bits)).all())


def _references(holder: object, attribute: str) -> int:
    return sys.getrefcount(getattr(holder, attribute))


def _item_references(container: Any, key: Any) -> int:
    return sys.getrefcount(container[key])


def _count_when_held_once() -> int:
    """What `_references` gives for an array that only its holder refers to; 0 if counts cannot be relied on.

    The interpreter adds to a count, and may borrow a reference without counting it. So this checks that each other way
    to hold an array does raise the count. If one does not, no array is ever overwritten, and each write makes a copy.
    """
    holder = SimpleNamespace(value=np.zeros(2))
    alone = _references(holder, "value")

    def count(_: object) -> int:
        return _references(holder, "value")

    def in_a_variable() -> int:
        variable = holder.value
        return min(count(None), count(variable))

    others = in_a_variable(), count(holder.value), count([holder.value]), count(holder.value[1:])
    return alone if min(others) > alone == _references(holder, "value") else 0


_HELD_ONCE = _count_when_held_once()
_IN_ONE_CONTAINER = _item_references([np.zeros(2)], 0)


def may_be_unaliased(container: Any, key: Any) -> bool:
    """False if something else certainly refers to `container[key]`. True is only a hint, and proves nothing."""
    return _item_references(container, key) <= _IN_ONE_CONTAINER


def is_sole_holder(holder: object, attribute: str) -> bool:
    """Whether `holder.attribute` is the only reference to its array, which may then be overwritten in place.

    The views of an ndarray refer to it, so its reference count covers them too.
    """
    if _references(holder, attribute) > _HELD_ONCE:
        return False
    x = getattr(holder, attribute)
    if type(x) is Tracer:
        return owns_its_memory(x)
    return type(x) is ndarray and x.base is None and x.flags.writeable


def owns_its_memory(x: Tracer) -> bool:
    """Whether the tracer holds the only reference to each of its arrays, such as its primal and its tangent."""
    return all(is_sole_holder(x, part) for part in x._owner.parts(x))
