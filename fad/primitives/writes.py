"""What the primitives that write into an array share: an in-place variant, and sparse cotangents.

A write is functional: it returns a new array. When nothing else refers to the old one, its memory is reused, so that a
write, and the cotangent of a read, cost only as much as the window that they touch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.ownership import is_sole_holder
from fad.core.primitive import Flags, Params, Rule
from fad.core.tracing import Tracer, bind, is_observed
from fad.primitives.elementwise import add
from fad.primitives.rules import Cell, Deferred, Linear


class Write(Linear):
    """The functional write `primitive(buffer, v, *indices)`, defined by `store`, which does the same in place.

    `batch(size, mapped, *args, **params)` gives the operands and the params of the batched write.
    """

    in_place: Write

    def __init__(self, name: str, store: Rule, batch: Rule, transpose: Rule, pure: Write | None = None) -> None:
        def impl(buffer: np.ndarray, *args: Array, **params: Any) -> Array:
            # Even the in-place variant may have to copy: a rule may have replaced the donated array with a broadcast.
            if pure is None or buffer.base is not None or not buffer.flags.writeable:
                buffer = np.array(buffer, order="C")
            store(buffer, *args, **params)
            return buffer if buffer.ndim else buffer[()]

        def batched(size: int, mapped: Flags, *args: Array, **params: Any) -> Array:
            return bind(self, *batch(size, mapped, *args, **params))

        super().__init__(name, impl, lambda buffer, *args, **params: buffer, batched, transpose, slice(2))
        self.store = store
        if pure is None:
            self.in_place = Write(name + "_in_place", store, batch, transpose, self)
        else:
            self.recorded_as = pure

    def onto(self, buffer: Cell, operands: Sequence[Array], params: Params) -> Array:
        """Write to the buffer in a cell, in place if nothing else holds it."""
        if not is_sole_holder(buffer, "value"):
            return bind(self, (buffer.value, *operands), params)
        array = buffer.value
        if type(array) is Tracer or not array.ndim or Tracer in map(type, operands) or is_observed():
            return bind(self.in_place, (array, *operands), params)
        self.store(array, *operands, **params)  # what `bind` would come to, for each element that a loop reads
        return array


class Sparse(Deferred):
    """A cotangent that is zero outside one window. `dense()` writes it out."""

    def __init__(self, write: Write, operands: Sequence[Array], params: Params, dense: Callable[[], Array]) -> None:
        self.write, self.operands, self.params, self.dense = write, operands, params, dense

    @override
    def added_to(self, total: Cell) -> Array:
        return self.dense() if total.value is None else self.write.onto(total, self.operands, self.params)


class Erased(Deferred):
    """The cotangent of an array before a write: its cotangent after the write, with zeros over the window."""

    def __init__(self, g: Array, write: Write, operands: Sequence[Array], params: Params) -> None:
        self.g, self.write, self.operands, self.params = Cell(g), write, operands, params

    @override
    def added_to(self, total: Cell) -> Array:
        erased = self.write.onto(self.g, self.operands, self.params)
        return erased if total.value is None else add(total.value, erased)
