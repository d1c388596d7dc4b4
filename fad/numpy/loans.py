"""Traced arrays that hold only plain values so far, and lending their memory to code that knows nothing of tracers."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from fad.core.errors import MutationError
from fad.core.ownership import is_sole_holder
from fad.core.tracing import ARRAY, CONSTANT, Array, Tracer, live, released
from fad.numpy.layout import laid_out, memory_order, strides_of
from fad.numpy.views import View, assign, root_of


def is_buffer(x: Any) -> bool:
    """Whether `x` is a traced array, or a view of one, into which nothing traced has been written."""
    if type(x) is not Tracer or x.kind is not ARRAY or not (root := root_of(x)).shape:
        return False
    return type(released(root)) is not Tracer and (x is root or type(released(x)) is not Tracer)


class _Borrower:
    """The `base` of a lent array and of all views of that, so it lives exactly as long as one of them does."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.__array_interface__ = array, array.__array_interface__


class _Loan(View):
    """While other arrays share a buffer's memory, and may change it, the buffer is a view of that memory."""

    def __init__(self, buffer: Any) -> None:
        self.memory, self.borrowers = buffer.value, weakref.WeakSet[_Borrower]()
        stand_in: Any = CONSTANT.lift(buffer.value)
        stand_in.layout = buffer.layout
        super().__init__(stand_in, lambda x: x, assign, lambda strides: strides)
        self._buffer = buffer

    root = property(lambda self: self._buffer)

    def refresh(self, tracer: Tracer) -> None:
        if self.borrowers:
            tracer.value = self.memory.copy("K")
        else:
            tracer.viewing, tracer.value = None, self.memory

    def write(self, new: Array) -> None:
        self.refresh(self.root)
        if not self.borrowers:
            assign(self.root, new)
        elif type(value := released(new)) is not Tracer:
            self.memory[...] = value
        else:
            raise MutationError(
                "a traced value is written into an array whose memory a library still holds, where it would not be "
                "seen. Give the library a copy"
            )


def memory_of(x: Any) -> np.ndarray:
    """The ndarray under a buffer, to be read or written at once. No other value shares it."""
    root = root_of(x)
    loan = root.viewing
    if x is not root:  # its old value must not count as a holder
        x.value, x.tag, x.viewing.seen = None, None, -1
    if loan is not None:
        root.viewing, root.value = None, loan.memory
    else:
        root.owner, root.value, root.tag = CONSTANT, released(root), None
        if not is_sole_holder(root, "value") or _is_out_of_order(root):
            root.value = laid_out(root.value, root.layout)
    root.version += 1
    array = np.asarray(live(x))
    root.viewing = loan
    if x.read_only or (x is not root and not np.may_share_memory(array, root.value)):
        array = array.view()
        array.flags.writeable = False
    return array


def _is_out_of_order(x: Any) -> bool:
    """Whether the value lies in memory otherwise than the tracer claims, as it may after a write."""
    return len(x.shape) > 1 and memory_order(x) not in (None, memory_order(released(x)))


def value_in_order(x: Any) -> np.ndarray:
    """The value of a buffer, to be read at once, such that NumPy's results get the memory order that they should."""
    return laid_out(released(x), strides_of(x)) if _is_out_of_order(x) else released(x)


def lend(x: Any) -> np.ndarray:
    """The memory of a buffer, which the borrower may keep."""
    borrower, root = _Borrower(memory_of(x)), root_of(x)
    root.viewing = root.viewing or _Loan(root)
    root.viewing.borrowers.add(borrower)
    return np.asarray(borrower)
