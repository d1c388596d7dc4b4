"""Placeholder arrays, and sharing their memory with code that knows nothing of tracers.

A placeholder array is a tracer that holds a plain array until a traced value is written to it.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
from typing_extensions import override

from fad.array.layout import laid_out, memory_order, strides_of
from fad.array.views import View, assign, root_of
from fad.core.arrays import Array, ArrayLike
from fad.core.context import active_stager
from fad.core.errors import MutationError
from fad.core.ownership import is_sole_holder
from fad.core.tracing import ARRAY, CONSTANT, Tracer, strip_constant, strip_ended


def is_placeholder(x: Any) -> bool:
    """Whether `x` is a traced array, or a view of one, into which nothing traced has been written."""
    if type(x) is not Tracer or x._kind is not ARRAY or not (root := root_of(x)).shape:
        return False
    return type(strip_constant(root)) is not Tracer and (x is root or type(strip_constant(x)) is not Tracer)


class _Export:
    """The `base` of an exported array and of all its views, so it lives exactly as long as any of them does."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.__array_interface__ = array, array.__array_interface__


class _SharedMemory(View):
    """Makes a placeholder a view of its exported memory for as long as other arrays share it and may change it."""

    def __init__(self, placeholder: Any) -> None:
        self.memory, self.exports = placeholder._inner, weakref.WeakSet[_Export]()
        parent: Any = CONSTANT.lift(placeholder._inner)
        parent._layout = placeholder._layout
        super().__init__(parent, lambda x: x, assign, lambda strides: strides)
        self._placeholder = placeholder

    root = property(lambda self: self._placeholder)

    @override
    def refresh(self, tracer: Tracer) -> None:
        if self.exports:
            tracer._inner = self.memory.copy("K")
        else:
            tracer._view, tracer._inner = None, self.memory

    @override
    def write(self, new: Array) -> None:
        self.refresh(self.root)
        if not self.exports:
            assign(self.root, new)
        elif type(value := strip_constant(new)) is not Tracer:
            self.memory[...] = value
        else:
            raise MutationError(
                "a traced value is written into an array whose memory a library still holds, where it would not be "
                "seen. Give the library a copy"
            )


def memory_of(x: Any) -> np.ndarray:
    """The ndarray under a placeholder, for an immediate read or write. It is copied first if it is shared."""
    root = root_of(x)
    if (stager := active_stager.get()) is not None:
        stager.exporting(root)
    shared = root._view
    if x is not root:  # drop the view's cached value, so that it does not count as a reference
        x._inner, x._tag, x._view.seen = None, None, -1
    if shared is not None:
        root._view, root._inner = None, shared.memory
    else:
        root._owner, root._inner, root._tag = CONSTANT, strip_constant(root), None
        if not is_sole_holder(root, "_inner") or _is_out_of_order(root):
            root._inner = laid_out(root._inner, root._layout)
    root._version += 1
    array = np.asarray(strip_ended(x))
    root._view = shared
    if x._read_only or (x is not root and not np.may_share_memory(array, root._inner)):
        array = array.view()
        array.flags.writeable = False
    return array


def _is_out_of_order(x: Any) -> bool:
    """Whether the value's actual memory order differs from the tracer's layout, as it may after a write."""
    return len(x.shape) > 1 and memory_order(x) not in (None, memory_order(strip_constant(x)))


def value_in_order(x: Any) -> np.ndarray:
    """A placeholder's value for an immediate read, in its declared layout, so NumPy's results get the right order."""
    value: ArrayLike = strip_constant(x)
    return laid_out(value, strides_of(x)) if _is_out_of_order(x) else value


def export_memory(x: Any) -> np.ndarray:
    """The memory of a placeholder as an ndarray that the caller may keep. Plain writes to either show in both."""
    export, root = _Export(memory_of(x)), root_of(x)
    root._view = root._view or _SharedMemory(root)
    root._view.exports.add(export)
    return np.asarray(export)
