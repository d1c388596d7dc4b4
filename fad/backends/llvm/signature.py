"""Splits a kernel into what its code depends on and what is handed to it, so that equal kernels are compiled once.

For example, the iterations of an unrolled loop differ only in their buffers and constants.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Hashable

from fad.backends.loops.affine import constant_of, terms_of
from fad.backends.loops.plan import Buffer, ErrorMaker, Kernel, Op

ARENA, CULPRIT = 0, 1  # the first slots of a call's `bases`; a failed check leaves the bad value in CULPRIT

Locate = Callable[[Buffer], tuple[int, int]]


class Signature:
    """Kernels with equal `key`s have the same code, and differ in their `operands`.

    `locate` gives a buffer's slot in `bases` and its byte offset, and `status_of` the number that a failed check
    returns. Loops always take their pointers as operands. A `general` kernel also takes its floating constants as
    operands, and the addresses that a straight-line body accesses. `blank` buffers hold the neutral values that their
    sums start from.
    """

    def __init__(
        self,
        kernel: Kernel,
        locate: Locate,
        status_of: Callable[[ErrorMaker], int],
        general: bool,
        blank: Collection[Buffer],
    ) -> None:
        self.locate, self.general = locate, general
        self.operands: list[int] = []
        self.words: dict[Hashable, int] = {}  # where the operands hold each number, status and place
        self.pointers: dict[Hashable, tuple[int, int]] = {}  # likewise for each pointer of a loop, with its offset
        self.buffers: dict[Buffer, int] = {}
        describe = self._pointer if kernel.nests[0].extents else self._place
        parts: list[Hashable] = [kernel.ordered, kernel.axis, kernel.chunks, kernel.in_place, general]
        for extents, body in kernel.nests:
            parts.append(extents)
            for op in body:
                if op.buffer is not None:
                    parts.append((op.name, op.dtype, op.args, op.detail, describe(op, op.buffer)))
                elif op.name == "check":
                    parts.append((op.args, self._word(op.detail, status_of(op.detail))))
                elif general and op.name == "constant" and op.dtype.char in "fd":
                    number = int.from_bytes(op.detail.ljust(8, b"\0"), sys.byteorder, signed=True)
                    parts.append((op.dtype, self._word(op, number)))
                else:
                    parts.append(op)
        self.key = (*parts, *((buffer.size, buffer in blank) for buffer in self.buffers))

    def _word(self, key: Hashable, word: int) -> int:
        position = self.words.setdefault(key, len(self.operands))
        if position == len(self.operands):
            self.operands.append(word)
        return position

    def _place(self, op: Op, buffer: Buffer) -> tuple[int, int]:
        slot, start = place = self.place(op)
        return (slot, self._word(place, start)) if self.general else place

    def place(self, op: Op) -> tuple[int, int]:
        """The slot and byte offset of an access, with all counters at 0."""
        assert op.buffer is not None
        slot, start = self.locate(op.buffer)
        return slot, start + constant_of(op.offset) * op.dtype.itemsize

    def _pointer(self, op: Op, buffer: Buffer) -> tuple[Hashable, ...]:
        terms, offset = terms_of(op.offset), constant_of(op.offset)
        if (buffer, terms) not in self.pointers:
            self.pointers[buffer, terms] = len(self.operands), offset
            self.operands += self.place(op)
        return self.buffers.setdefault(buffer, len(self.buffers)), terms, offset - self.pointers[buffer, terms][1]
