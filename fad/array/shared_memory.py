"""Traced arrays that hold only plain values so far, and lending their memory to code that knows nothing of tracers."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from fad.array.layout import laid_out, memory_order, strides_of
from fad.array.views import View, assign, root_of
from fad.core.arrays import Array
from fad.core.errors import MutationError
from fad.core.ownership import is_sole_holder
from fad.core.tracing import ARRAY, CONSTANT, Tracer, strip_constant, strip_ended


def is_placeholder(x: Any) -> bool:
    """Whether `x` is a traced array, or a view of one, into which nothing traced has been written."""
    if type(x) is not Tracer or x._kind is not ARRAY or not (root := root_of(x)).shape:
        return False
    return type(strip_constant(root)) is not Tracer and (x is root or type(strip_constant(x)) is not Tracer)


class _Export:
    """The `base` of a lent array and of all views of that, so it lives exactly as long as one of them does."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.__array_interface__ = array, array.__array_interface__


class _SharedMemory(View):
    """While other arrays share a buffer's memory, and may change it, the buffer is a view of that memory."""

    def __init__(self, buffer: Any) -> None:
        self.memory, self.borrowers = buffer._inner, weakref.WeakSet[_Export]()
        stand_in: Any = CONSTANT.lift(buffer._inner)
        stand_in._layout = buffer._layout
        super().__init__(stand_in, lambda x: x, assign, lambda strides: strides)
        self._buffer = buffer

    root = property(lambda self: self._buffer)

    def refresh(self, tracer: Tracer) -> None:
        if self.borrowers:
            tracer._inner = self.memory.copy("K")
        else:
            tracer._view, tracer._inner = None, self.memory

    def write(self, new: Array) -> None:
        self.refresh(self.root)
        if not self.borrowers:
            assign(self.root, new)
        elif type(value := strip_constant(new)) is not Tracer:
            self.memory[...] = value
        else:
            raise MutationError(
                "a traced value is written into an array whose memory a library still holds, where it would not be "
                "seen. Give the library a copy"
            )


def memory_of(x: Any) -> np.ndarray:
    """The ndarray under a buffer, to be read or written at once. No other value shares it."""
    root = root_of(x)
    loan = root._view
    if x is not root:  # its old value must not count as a holder
        x._inner, x._tag, x._view.seen = None, None, -1
    if loan is not None:
        root._view, root._inner = None, loan.memory
    else:
        root._owner, root._inner, root._tag = CONSTANT, strip_constant(root), None
        if not is_sole_holder(root, "_inner") or _is_out_of_order(root):
            root._inner = laid_out(root._inner, root._layout)
    root._version += 1
    array = np.asarray(strip_ended(x))
    root._view = loan
    if x._read_only or (x is not root and not np.may_share_memory(array, root._inner)):
        array = array.view()
        array.flags.writeable = False
    return array


def _is_out_of_order(x: Any) -> bool:
    """Whether the value lies in memory otherwise than the tracer claims, as it may after a write."""
    return len(x.shape) > 1 and memory_order(x) not in (None, memory_order(strip_constant(x)))


def value_in_order(x: Any) -> np.ndarray:
    """The value of a buffer, to be read at once, such that NumPy's results get the memory order that they should."""
    return laid_out(strip_constant(x), strides_of(x)) if _is_out_of_order(x) else strip_constant(x)


def export_memory(x: Any) -> np.ndarray:
    """The memory of a buffer, which the borrower may keep."""
    borrower, root = _Export(memory_of(x)), root_of(x)
    root._view = root._view or _SharedMemory(root)
    root._view.borrowers.add(borrower)
    return np.asarray(borrower)
